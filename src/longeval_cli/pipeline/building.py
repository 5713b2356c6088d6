"""The stages, in order."""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from longeval_cli.analysis.report import write_report
from longeval_cli.analysis.report.standings import Scored, Standing, score
from longeval_cli.classify.base import Classifier
from longeval_cli.classify.registry import BUILT_IN, built_ins_for, load_classifiers
from longeval_cli.classify.running import classify
from longeval_cli.config.filters import Filter
from longeval_cli.evaluation import Evaluator
from longeval_cli.files import read_json, sha256, write_json
from longeval_cli.labels.qrels import make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.training import train
from longeval_cli.pipeline.collection import Collection, load_collection
from longeval_cli.pipeline.corpus import Corpus
from longeval_cli.pipeline.ledger import Ledger, checksums
from longeval_cli.pipeline.logs import Logs
from longeval_cli.pipeline.reviews import apply_sheets
from longeval_cli.progress import notice
from longeval_cli.retrieval.baselines import remove_baselines, retrieve
from longeval_cli.selection.rules import rules_state
from longeval_cli.selection.select import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.export import export_snapshot
from longeval_cli.snapshot.manifest import MANIFEST, QRELS
from longeval_cli.snapshot.query_labels import check_name, label_sources
from longeval_cli.snapshot.reader import open_snapshot
from longeval_cli.snapshot.topics.registry import load_topic_generator
from longeval_cli.snapshot.withholding import LABELS, remove_withheld, withheld_folder
from longeval_cli.store import documents, log
from longeval_cli.store.database import Database, open_database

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


@dataclass(frozen=True)
class Built:
    release: Path
    report: Path
    snapshots: list[BuiltSnapshot]
    redone: list[str]


def build(
    collection: Path | str,
    output: Path | str,
    *,
    database_url: str | None = None,
    spark_master: str | None = None,
) -> Built:
    """Write `release/<snapshot>/`, `retrieval/<snapshot>/runs/` and `report.html` in `output`.

    Without `database_url` the build keeps a database of its own in `output/private`, which holds
    exactly the logs that the collection names. From any other database nothing is removed.
    With `spark_master`, the logs are aggregated there, and not imported.
    """
    settings, output = load_collection(Path(collection)), Path(output)
    own_url = f"sqlite:///{output / 'private' / 'longeval.sqlite3'}"
    with open_database(database_url or own_url) as db:
        run = _Build(db, settings, output, own_database=not database_url)
        logs = Logs(db, settings, run.ledger, may_clear=not database_url)
        if spark_master:
            logs.aggregate(run.classifiers, spark_master)
        else:
            logs.import_new(rejects=output / "private" / "rejects.tsv")
        run.remove_withdrawn()
        run.remove_stale_labels()
        snapshots: list[BuiltSnapshot] = []
        for snapshot_filter in settings.snapshots:
            extends = snapshots[-1].snapshot if snapshots and settings.documents.extend else None
            snapshots.append(run.snapshot(snapshot_filter, extends))
    run.write_report()
    return Built(output / "release", run.report, snapshots, run.ledger.done)


def _labellers(collection: Collection, given: list[Classifier]) -> list[Classifier]:
    """The built-in classifiers that `query_labels` asks for."""
    levels = [(each.name, each.level) for each in given]
    for name in collection.query_labels:
        check_name(name, levels, " Each of `query_labels` is built in, or among `classifiers`.")
    wanted = set(collection.query_labels) - {each.name for each in given}
    return [kind() for name, kind in BUILT_IN.items() if name in wanted]


class _Build:
    def __init__(
        self, db: Database, collection: Collection, output: Path, *, own_database: bool
    ) -> None:
        self.db, self.collection, self.output = db, collection, output
        self.own_database = own_database
        self.ledger = Ledger(output / "private" / "ledger.json")
        self.report = output / "report.html"
        self.runs: dict[str, dict[str, Path]] = {}
        self.scored: dict[str, Scored] = {}
        # Loaded first, so that a mistake in one shows before the long stages.
        self.classifiers = [c for name in collection.classifiers for c in load_classifiers(name)]
        self.labellers = _labellers(collection, self.classifiers)
        self.corpus = Corpus(db, collection, self.ledger)
        self.topics = None
        if collection.topics:
            self.topics = load_topic_generator(collection.topic_generator)
        self.withheld = {
            name: withheld_folder(output / "release", folder, name)
            for name, folder in collection.withheld.items()
        }

    def remove_withdrawn(self) -> None:
        """Remove what earlier builds made for snapshots that are gone, or that have other dates."""
        wanted = {each.snapshot: [each.start, each.end] for each in self.collection.snapshots}
        for name, dates in self.ledger.entries.get("snapshots", {}).items():
            if wanted.get(name) != dates:
                notice(
                    f"Removed the snapshot {name}, which the collection does not have as it was."
                )
                self.report.unlink(missing_ok=True)
                shutil.rmtree(self.output / "release" / name, ignore_errors=True)
                remove_baselines(self.output / "retrieval" / name)
        self.ledger.set("snapshots", wanted)

    def remove_stale_labels(self) -> None:
        """Remove labels that this build withheld earlier, where the collection no longer does."""
        here = str(self.output.resolve())  # a copy of the output must not remove the original's
        folders = [str(folder.resolve()) for folder in self.withheld.values()]
        for folder in self.ledger.entries.get("withheld", {}).get(here, ()):
            if folder not in folders:
                notice(f"Removed the labels in {folder}, which are no longer withheld there.")
                remove_withheld(Path(folder))
        self.ledger.set("withheld", {here: folders})

    def snapshot(self, snapshot_filter: Filter, extends: str | None) -> BuiltSnapshot:
        db, collection, name = self.db, self.collection, snapshot_filter.snapshot
        classifiers = [*self.classifiers, *built_ins_for(snapshot_filter, self.classifiers)]
        taken = {each.name for each in classifiers}
        classifiers += [each for each in self.labellers if each.name not in taken]
        if log.is_aggregated(db):  # the cluster has run the others
            classifiers = [each for each in classifiers if "log" not in each.inputs]
        self._classify(snapshot_filter, [c for c in classifiers if c.level != "documents"])
        sources = label_sources(db, snapshot_filter, collection.query_labels)
        summary = summarize(db, snapshot_filter, need_clicks=True)
        scores, qrels = self._label(snapshot_filter, summary)
        self.corpus.collect(snapshot_filter, summary, qrels, extends)
        self._classify(snapshot_filter, [c for c in classifiers if c.level == "documents"])
        folder, withheld = self.output / "release" / name, self.withheld.get(name)
        inputs = (
            (collection.name, collection.licence, bool(withheld)),
            self.topics and (self.topics.name, self.topics.kind, self.topics.version),
            (replace(snapshot_filter, path=None), collection.labels, collection.documents),
            (sha256(scores), summary.funnel, summary.queries["query"].to_pylist()),
            (documents.read_members(db, name), rules_state(db, snapshot_filter, "documents")),
            {n: [(s.digest, s.recipe) for s in sets] for n, sets in sources.items()},
            summary.queries["searches"].to_pylist(),
        )

        def export() -> None:
            # Should the build fail later, no report may show what has now left the release.
            self.report.unlink(missing_ok=True)
            export_snapshot(
                db,
                snapshot_filter,
                folder.parent,
                scores,
                collection.labels,
                documents=True,
                drop_missing_documents=collection.documents.drop_missing,
                name=collection.name,
                licence=collection.licence,
                withhold_qrels=collection.withheld.get(name),
                topic_generator=self.topics,
                topic_cache=self.output / "private" / "topic-cache",
                query_labels=collection.query_labels,
                replace=True,
                exported_with=[each.snapshot for each in collection.snapshots],
            )

        self.ledger.step(
            f"{name}: export",
            inputs,
            lambda: (checksums(folder), withheld and checksums(withheld)),
            export,
        )
        counts = read_json(withheld / LABELS if withheld else folder / MANIFEST)["counts"]
        means = self._baselines(folder, (withheld or folder) / QRELS)
        standing = self._standing(folder, (withheld or folder) / QRELS)
        return BuiltSnapshot(
            name,
            counts["queries"],
            counts["qrels_pairs"],
            counts["documents"],
            means,
            {model: each.mean for model, each in standing.scores.items()},
            standing.best,
            standing.settle(self.output / "retrieval", folder),
        )

    def write_report(self) -> None:
        release = self.output / "release"
        manifests = [sha256(path) for path in sorted(release.glob(f"[!.]*/{MANIFEST}"))]
        runs = {
            name: {model: sha256(run) for model, run in each.items()}
            for name, each in self.runs.items()
        }
        self.ledger.step(
            "report",
            (manifests, runs),
            partial(checksums, self.report),
            partial(write_report, release, self.report, runs=self.runs, scored=self.scored),
        )

    def _classify(self, snapshot_filter: Filter, classifiers: list[Classifier]) -> None:
        if self.own_database and (whole := [each for each in classifiers if each.accumulates]):
            rescue = self.output / "private" / "missing-labels.tsv"
            apply_sheets(self.db, snapshot_filter, whole, rescue)
            classifiers = [each for each in classifiers if not each.accumulates]
        if classifiers:
            ran = classify(self.db, classifiers, snapshot_filter, skip_current=True)
            sheets = {each.name for each in classifiers if each.accumulates}  # these always run
            if names := [each.name for each in ran if each.name not in sheets]:
                self.ledger.announce(f"{snapshot_filter.snapshot}: classify ({', '.join(names)})")

    def _label(self, snapshot_filter: Filter, summary: Summary) -> tuple[Path, Path]:
        name, labels = snapshot_filter.snapshot, self.collection.labels
        model, engine = self.collection.model, self.collection.engine
        scores, qrels = (
            self.output / "private" / name / f for f in ("scores.parquet", "qrels.trec")
        )
        trained = self.ledger.step(
            f"{name}: train",
            (summary.digest, summary.selection, model, engine),
            partial(checksums, scores),
            lambda: train(
                self.db, snapshot_filter, scores, model=model, engine=engine, check=False
            ),
        )
        self.ledger.step(
            f"{name}: label",
            (trained, labels),
            partial(checksums, qrels),
            lambda: write_qrels(make_qrels(read_scores(scores), labels), qrels),
        )
        return scores, qrels

    def _standing(self, folder: Path, qrels: Path) -> Standing:
        if not (runs := self.runs.get(folder.name)):
            return Standing({})
        path = self.output / "private" / folder.name / "standing.json"

        def estimate() -> None:
            self.scored |= score({open_snapshot(folder): runs}, {}, qrels)
            write_json(path, msgspec.to_builtins(self.scored[folder.name].standing()))

        inputs = sha256(folder / MANIFEST), sha256(qrels), {m: sha256(r) for m, r in runs.items()}
        self.ledger.step(f"{folder.name}: estimate", inputs, partial(checksums, path), estimate)
        standing = msgspec.convert(read_json(path), Standing)
        order = sorted(standing.scores.items(), key=lambda each: (-each[1].mean, each[0]))
        return replace(standing, scores=dict(order))

    def _baselines(self, folder: Path, qrels: Path) -> dict[str, dict[str, float]]:
        output = self.output / "retrieval" / folder.name
        remove_baselines(output, keep=self.collection.baselines)
        if not self.collection.baselines:
            return {}
        found = retrieve(folder, output, models=self.collection.baselines)
        self.runs[folder.name] = found.runs
        if len(found.reused) < len(found.runs):
            self.ledger.announce(f"{folder.name}: retrieve")
        if len(found.queries_without_results) == found.queries:  # an empty run cannot be scored
            return {model: dict.fromkeys(MEASURES, 0.0) for model in found.runs}
        evaluator = Evaluator(qrels, MEASURES, complete=True)
        means = {model: evaluator.evaluate(run).mean for model, run in found.runs.items()}
        return {model: {m: float(mean[m]) for m in MEASURES} for model, mean in means.items()}
