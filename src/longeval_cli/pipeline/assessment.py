"""What a build says of its snapshots: the baselines, what is due, and the report."""

import shlex
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from longeval_cli.analysis.report import write_report
from longeval_cli.analysis.report.standings import Scored, Standing, score
from longeval_cli.evaluation import Evaluator
from longeval_cli.pipeline.corrections import corrections
from longeval_cli.pipeline.ledger import Ledger, checksums
from longeval_cli.pipeline.output import Output
from longeval_cli.pipeline.plan import Plan
from longeval_cli.retrieval.baselines import retrieve
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.support.files import read_json, sha256, write_json
from longeval_cli.support.progress import notice

MEASURES = ("ndcg_cut_10", "map", "recip_rank")


@dataclass(frozen=True)
class BuiltSnapshot:
    snapshot: str
    queries: int
    qrels_pairs: int
    documents: int
    scores: dict[str, dict[str, float]]  # by baseline and measure
    estimates: dict[str, float]  # of nDCG@10, the highest first; they are provisional
    best: str | None  # only if its lead survives the holes
    settle: str | None  # the command that draws pairs to judge, if the lead is open
    version: int
    published: bool
    corrections: list[str]  # what a published snapshot is yet to be revised for


class Assessment:
    def __init__(self, plan: Plan, output: Output, ledger: Ledger) -> None:
        self.plan, self.collection, self.output, self.ledger = plan, plan.collection, output, ledger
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
            means, standing = self._baselines(snapshot), self._standing(snapshot)
            built.append(
                BuiltSnapshot(
                    name,
                    len(snapshot.queries),
                    sum(map(len, snapshot.qrels.values())),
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
            with self.output.writing([report]):
                write_report(release, report, runs=self.runs, scored=self.scored)

        self.ledger.step("report", (manifests, runs), partial(checksums, report), write)

    def _standing(self, snapshot: Snapshot) -> Standing:
        name, qrels = snapshot.name, snapshot.qrels_path
        if not (runs := self.runs.get(name)):
            return Standing({})
        path = self.output.private / name / "standing.json"

        def estimate() -> None:
            self.scored |= score({snapshot: runs}, {}, qrels)
            write_json(path, msgspec.to_builtins(self.scored[name].standing()))

        inputs = sha256(snapshot.folder / MANIFEST), {m: sha256(r) for m, r in runs.items()}
        self.ledger.step(f"{name}: estimate", inputs, partial(checksums, path), estimate)
        standing = msgspec.convert(read_json(path), Standing)
        order = sorted(standing.scores.items(), key=lambda each: (-each[1].mean, each[0]))
        return replace(standing, scores=dict(order))

    def _baselines(self, snapshot: Snapshot) -> dict[str, dict[str, float]]:
        name, models = snapshot.name, self.collection.baselines
        self.output.remove_runs(name, keep=models)
        if not models:
            return {}
        with self.output.writing(paths := self.output.runs(name)):
            found = retrieve(snapshot.folder, paths[0].parent, models=models)
        self.runs[name] = found.runs
        if len(found.reused) < len(found.runs):
            self.ledger.announce(f"{name}: retrieve")
        if len(found.queries_without_results) == found.queries:  # an empty run cannot be scored
            return {model: dict.fromkeys(MEASURES, 0.0) for model in found.runs}
        evaluator = Evaluator(snapshot.qrels_path, MEASURES, complete=True)
        means = {model: evaluator.evaluate(run).mean for model, run in found.runs.items()}
        return {model: {m: float(mean[m]) for m in MEASURES} for model, mean in means.items()}
