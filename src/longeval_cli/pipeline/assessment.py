"""What a build says of its snapshots: the baselines, what is due, and the report."""

import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from longeval_cli.analysis.report import write_report
from longeval_cli.analysis.report.release import Scored, Standing, score
from longeval_cli.evaluation import Evaluator
from longeval_cli.pipeline.project import Project
from longeval_cli.pipeline.workspace import checksums
from longeval_cli.retrieval.baselines import retrieve
from longeval_cli.retrieval.live import retrieve_engine
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.files import sha256
from longeval_cli.support.terminal import logger, notice

MEASURES = ("ndcg_cut_10", "map", "recip_rank")
Means = dict[str, dict[str, float]]  # by system and measure


@dataclass(frozen=True)
class BuiltSnapshot:
    snapshot: str
    queries: int
    qrels_pairs: int
    documents: int
    scores: Means
    estimates: dict[str, float]  # of nDCG@10, the highest first; they are provisional
    best: str | None  # only if its lead survives the holes
    settle: str | None  # the command that draws pairs to judge, if the lead is open
    version: int
    published: bool
    corrections: list[str]  # what a published snapshot is yet to be revised for


@dataclass(frozen=True)
class Built:
    """Where a build wrote, what it says of each snapshot, and the steps that it redid."""

    release: Path
    report: Path
    snapshots: list[BuiltSnapshot]
    redone: list[str]

    def to_table(self) -> pa.Table:
        """A row for each snapshot and system: its estimate of nDCG@10, and its mean scores."""
        rows = [
            {"snapshot": each.snapshot, "system": system, "estimate": mean, **each.scores[system]}
            for each in self.snapshots
            for system, mean in each.estimates.items()
        ]
        figures = dict.fromkeys(("estimate", *MEASURES), "float64")
        return pa.Table.from_pylist(rows, pa.schema({"snapshot": "str", "system": "str"} | figures))


def assess(project: Project, names: list[str]) -> Built:
    """Run the systems on each snapshot's newest version, score them, and write the report."""
    output, steps, built = project.output, project.steps, []
    runs: dict[str, dict[str, Path]] = {}
    scored: dict[str, Scored] = {}  # what the report need not estimate again

    def figures(snapshot: Snapshot, own: dict[str, Path]) -> tuple[int, int, Means, Standing]:
        sizes = len(snapshot.queries), sum(map(len, snapshot.qrels.values()))
        if not own:
            return *sizes, {}, Standing({})
        steps.announce(f"{snapshot.name}: estimate")
        scored.update(score({snapshot: own}, {}, snapshot.qrels_path))
        return *sizes, _means(snapshot, own), scored[snapshot.name].standing()

    for name in names:
        published = project.published.get(name)
        snapshot, due = _newest(project, published) if published else (output.open_draft(name), [])
        if own := _run_systems(project, snapshot):
            runs[name] = own
        inputs = sha256(snapshot.folder / MANIFEST), {n: sha256(run) for n, run in own.items()}
        kind, compute = tuple[int, int, Means, Standing], partial(figures, snapshot, own)
        queries, pairs, means, standing = steps.figures(f"{name}: estimate", inputs, kind, compute)
        order = sorted((-each.mean, system) for system, each in standing.scores.items())
        estimates = {system: standing.scores[system].mean for _, system in order}
        settle = standing.settle(output.root / "retrieval", name, snapshot.folder)
        sizes = queries, pairs, snapshot.document_count
        state = snapshot.version, snapshot is published, due
        built.append(BuiltSnapshot(name, *sizes, means, estimates, standing.best, settle, *state))

    def report() -> None:
        with output.writing(path := output.report):
            write_report(output.release, path, runs=runs, scored=scored, remember=steps.figures)

    manifests = [*map(sha256, sorted(output.release.glob(f"[!.]*/{MANIFEST}")))]
    digests = {name: {n: sha256(run) for n, run in own.items()} for name, own in runs.items()}
    steps.run("report", (manifests, digests), partial(checksums, output.report), report)
    return Built(output.release, output.report, built, steps.done)


def _newest(project: Project, published: Snapshot) -> tuple[Snapshot, list[str]]:
    """The draft of its revision if there is one, and what it is to be revised for."""
    name, output, newest = published.name, project.output, published
    due = project.corrections(published, project.record.newest[name].basis).describe()
    where = shlex.join((str(project.collection.path), name, "--output", str(output.root)))
    todo = f"Run: longeval-cli revise {where} --reason TEXT"
    if project.revision(name):
        newest = output.open_draft(project.next_version(name))
        todo = f"Its revision is a draft. To seal it: longeval-cli publish {where}"
    if due:
        notice(f"{published.folder.name} is published, and {'; '.join(due)}. {todo}")
    elif newest is not published:
        notice(todo)
    if name in project.collection.withheld and not published.is_withheld:
        notice(f"{name} is published with its qrels. Leave it out of `withhold_snapshots`.")
    return newest, due


def _run_systems(project: Project, snapshot: Snapshot) -> dict[str, Path]:
    """The run files of the baselines and of the engines' variants."""
    collection, output, steps = project.collection, project.output, project.steps
    name, models, dense = snapshot.name, collection.baselines, collection.dense_model
    paths, folder = output.runs(name), output.root / "retrieval" / name
    variants = [each for engine in collection.systems for each in engine.variants]
    output.remove_runs(name, keep=(*models, *variants))

    def run_baselines() -> None:
        run = partial(retrieve, models=models, analysis=collection.analysis, dense_model=dense)
        with output.writing(*paths):
            found = run(snapshot.folder, folder, embeddings=output.private)
        if len(found.reused) < len(found.runs):
            steps.announce(f"{name}: retrieve")
            fields = ", ".join(found.fields) or "nothing"
            new = f"; new embeddings: {found.embedded:,}" if found.embedded else ""
            logger.info(f"{name}: indexed {fields} as {collection.analysis.language}{new}")

    if models:
        weights = checksums(dense) if isinstance(dense, Path) else dense
        inputs = sha256(snapshot.folder / MANIFEST), models, collection.analysis, weights
        step = f"{name}: retrieve"
        steps.run(step, inputs, lambda: [*map(checksums, paths)], run_baselines, quiet=True)
    for engine in collection.systems:
        with output.writing(*(folder / "runs" / variant for variant in engine.variants)):
            found = retrieve_engine(snapshot.folder, folder, engine, keep=True)
        if found.asked:
            steps.announce(f"{name}: ask {', '.join(found.runs)}")
    return {each: folder / "runs" / each / "run.txt" for each in (*models, *variants)}


def _means(snapshot: Snapshot, runs: dict[str, Path]) -> Means:
    """A system that finds nothing leaves an empty file, which the evaluator refuses."""
    evaluator = Evaluator(snapshot.qrels_path, MEASURES, complete=True)
    means = {name: evaluator.evaluate(run).mean for name, run in runs.items() if run.stat().st_size}
    return {n: {m: float(means[n][m]) if n in means else 0.0 for m in MEASURES} for n in runs}
