"""From the log to a snapshot's scores, for a draft and for a revision alike."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from longeval_cli.config.filters import Filter
from longeval_cli.labels.qrels import make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.training import train
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.reviews import apply_sheets
from longeval_cli.pipeline.steps import Steps, checksums
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import classify
from longeval_cli.selection.classifiers.registry import BUILT_IN, built_ins_for
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.query_labels import check_name
from longeval_cli.store import log
from longeval_cli.store.database import Database


def labellers(collection: Collection, given: list[Classifier]) -> list[Classifier]:
    """The built-in classifiers that `query_labels` asks for."""
    levels = [(each.name, each.level) for each in given]
    for name in collection.query_labels:
        check_name(name, levels, " Each of `query_labels` is built in, or among `classifiers`.")
    wanted = set(collection.query_labels) - {each.name for each in given}
    return [kind() for name, kind in BUILT_IN.items() if name in wanted]


def classifiers_for(
    db: Database, snapshot_filter: Filter, given: list[Classifier], labellers: list[Classifier]
) -> list[Classifier]:
    classifiers = [*given, *built_ins_for(snapshot_filter, given)]
    taken = {each.name for each in classifiers}
    classifiers += [each for each in labellers if each.name not in taken]
    if log.is_aggregated(db):  # the cluster has run the others
        return [each for each in classifiers if "log" not in each.inputs]
    return classifiers


@dataclass(frozen=True)
class Labelling:
    db: Database
    collection: Collection
    steps: Steps
    private: Path
    own_database: bool

    def classify(self, snapshot_filter: Filter, classifiers: list[Classifier]) -> None:
        if self.own_database and (whole := [each for each in classifiers if each.accumulates]):
            rescue = self.private / "missing-labels.tsv"
            apply_sheets(self.db, snapshot_filter, whole, rescue)
            classifiers = [each for each in classifiers if not each.accumulates]
        if classifiers:
            ran = classify(self.db, classifiers, snapshot_filter, skip_current=True)
            sheets = {each.name for each in classifiers if each.accumulates}  # these always run
            if names := [each.name for each in ran if each.name not in sheets]:
                self.steps.announce(f"{snapshot_filter.snapshot}: classify ({', '.join(names)})")

    def files(self, snapshot: str) -> tuple[Path, Path]:
        return self.private / snapshot / "scores.parquet", self.private / snapshot / "qrels.trec"

    def label(self, snapshot_filter: Filter, summary: Summary) -> tuple[Path, Path]:
        name, labels = snapshot_filter.snapshot, self.collection.labels
        model, engine = self.collection.model, self.collection.engine
        scores, qrels = self.files(name)
        self.steps.run(
            f"{name}: train",
            (summary.digest, summary.selection, model, engine, *self.collection.curve),
            partial(checksums, scores),
            lambda: train(
                self.db,
                snapshot_filter,
                scores,
                model=model,
                engine=engine,
                check=False,
                examination=self.collection.examination,
            ),
        )
        held = self.collection.held_out(name, summary.queries["query_id"].to_pylist())
        self.steps.run(
            f"{name}: label",
            (checksums(scores), labels, held),
            partial(checksums, qrels),
            lambda: write_qrels(make_qrels(read_scores(scores), labels, held_out=held), qrels),
        )
        return scores, qrels
