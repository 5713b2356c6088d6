"""What a build says of its snapshots: the baselines, what is due, and the report."""

import shlex
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from longeval_cli.analysis.report import write_report
from longeval_cli.analysis.report.release import Scored, Standing, score
from longeval_cli.evaluation import Evaluator
from longeval_cli.pipeline.corrections import corrections
from longeval_cli.pipeline.output import Output, Steps, checksums
from longeval_cli.pipeline.plan import Plan
from longeval_cli.retrieval.baselines import retrieve
from longeval_cli.retrieval.live import retrieve_engine
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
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


class Assessment:
    def __init__(self, plan: Plan, output: Output, steps: Steps) -> None:
        self.plan, self.collection, self.output, self.steps = plan, plan.collection, output, steps
        self.runs: dict[str, dict[str, Path]] = {}
        self.scored: dict[str, Scored] = {}

    def assess(self) -> list[BuiltSnapshot]:
        """Run the baselines on each snapshot's newest version, and say what is due in it."""
        built = []
        for name in self.plan.names:
            published, due = self.plan.published.get(name), []
            if published:
                revised = self.plan.revision(name)
                revising = (
                    revised in self.output.drafts and (self.output.release / revised).exists()
                )
                snapshot = self.output.open_draft(revised) if revising else published
                due = self._corrections(published, snapshot)
            else:
                snapshot = open_snapshot(self.output.release / name, self.plan.withheld(name))
            queries, pairs = self._sizes(snapshot)
            means = self._baselines(snapshot) | self._systems(snapshot)
            standing = self._standing(snapshot)
            built.append(
                BuiltSnapshot(
                    name,
                    queries,
                    pairs,
                    snapshot.document_count,
                    means,
                    {model: each.mean for model, each in standing.scores.items()},
                    standing.best,
                    standing.settle(self.output.root / "retrieval", name, snapshot.folder),
                    snapshot.version,
                    snapshot is published,
                    due,
                )
            )
        return built

    def _sizes(self, snapshot: Snapshot) -> tuple[int, int]:
        return self.steps.figures(
            f"{snapshot.name}: sizes",
            sha256(snapshot.folder / MANIFEST),
            tuple[int, int],
            lambda: (len(snapshot.queries), sum(map(len, snapshot.qrels.values()))),
        )

    def _corrections(self, published: Snapshot, newest: Snapshot) -> list[str]:
        record, name = self.plan.record, published.name
        due = corrections(
            self.collection,
            self.plan.classifiers,
            published,
            record.newest[name].basis,
            record.content.forgotten,
        ).describe()
        where = (str(self.collection.path), name, "--output", str(self.output.root))
        if newest is not published:
            todo = f"Its revision is a draft. To seal it: longeval-cli publish {shlex.join(where)}"
        else:
            todo = f"Run: longeval-cli revise {shlex.join(where)} --reason TEXT"
        if due:
            notice(f"{published.folder.name} is published, and {'; '.join(due)}. {todo}")
        elif newest is not published:
            notice(todo)
        if self.collection.withholds(name) and not published.is_withheld:
            notice(f"{name} is published with its qrels. Leave it out of `withhold_snapshots`.")
        return due

    def write_report(self) -> None:
        release, report = self.output.release, self.output.report
        manifests = [sha256(path) for path in sorted(release.glob(f"[!.]*/{MANIFEST}"))]
        runs = {
            name: {model: sha256(run) for model, run in each.items()}
            for name, each in self.runs.items()
        }

        def write() -> None:
            remember = self.steps.figures
            with self.output.writing([report]):
                write_report(release, report, runs=self.runs, scored=self.scored, remember=remember)

        self.steps.run("report", (manifests, runs), partial(checksums, report), write)

    def _standing(self, snapshot: Snapshot) -> Standing:
        name = snapshot.name
        if not (runs := self.runs.get(name)):
            return Standing({})

        def estimate() -> Standing:
            self.steps.announce(f"{name}: estimate")
            self.scored |= score({snapshot: runs}, {}, snapshot.qrels_path)
            return self.scored[name].standing()

        inputs = sha256(snapshot.folder / MANIFEST), {m: sha256(r) for m, r in runs.items()}
        standing = self.steps.figures(f"{name}: estimate", inputs, Standing, estimate)
        order = sorted(standing.scores.items(), key=lambda each: (-each[1].mean, each[0]))
        return replace(standing, scores=dict(order))

    def _systems(self, snapshot: Snapshot) -> Means:
        name, output = snapshot.name, self.output
        runs: dict[str, Path] = {}
        folder = output.root / "retrieval" / name
        for engine in self.collection.systems:
            paths = [folder / "runs" / variant for variant in engine.variants]
            for path in paths:
                output.require_unchanged(path)
            with output.writing(paths):
                found = retrieve_engine(snapshot.folder, folder, engine, keep=True)
            if found.asked:
                self.steps.announce(f"{name}: ask {', '.join(found.runs)}")
            runs |= found.runs
        if not runs:
            return {}
        self.runs.setdefault(name, {}).update(runs)
        return self._means("means of systems", snapshot, runs)

    def _baselines(self, snapshot: Snapshot) -> Means:
        name, models = snapshot.name, self.collection.baselines
        variants = [each for engine in self.collection.systems for each in engine.variants]
        self.output.remove_runs(name, keep=(*models, *variants))
        if not models:
            return {}
        paths = self.output.runs(name)
        self.runs[name] = {model: paths[0].parent / "runs" / model / "run.txt" for model in models}
        analysis, dense = self.collection.analysis, self.collection.dense_model
        weights = checksums(dense) if isinstance(dense, Path) else dense
        inputs = sha256(snapshot.folder / MANIFEST), models, analysis, weights

        def state() -> object:
            return [checksums(path) for path in paths]

        if not self.steps.is_done(f"{name}: retrieve", inputs, state()):
            with self.output.writing(paths):
                found = retrieve(
                    snapshot.folder,
                    paths[0].parent,
                    models=models,
                    analysis=analysis,
                    dense_model=dense,
                    embeddings=self.output.private,
                )
            if len(found.reused) < len(found.runs):
                self.steps.announce(f"{name}: retrieve")
                fields = ", ".join(found.fields) or "nothing"
                new = f"; new embeddings: {found.embedded:,}" if found.embedded else ""
                logger.info(f"{name}: indexed {fields} as {analysis.language}{new}")
            self.steps.mark_done(f"{name}: retrieve", inputs, state())
        return self._means("means", snapshot, self.runs[name])

    def _means(self, step: str, snapshot: Snapshot, runs: dict[str, Path]) -> Means:
        inputs = sha256(snapshot.folder / MANIFEST), {n: sha256(run) for n, run in runs.items()}
        compute = partial(_evaluate, snapshot, runs)
        return self.steps.figures(f"{snapshot.name}: {step}", inputs, Means, compute)


def _evaluate(snapshot: Snapshot, runs: dict[str, Path]) -> Means:
    if not any(run.stat().st_size for run in runs.values()):  # an empty run cannot be scored
        return {model: dict.fromkeys(MEASURES, 0.0) for model in runs}
    evaluator = Evaluator(snapshot.qrels_path, MEASURES, complete=True)
    means = {model: evaluator.evaluate(run).mean for model, run in runs.items()}
    return {model: {m: float(mean[m]) for m in MEASURES} for model, mean in means.items()}
