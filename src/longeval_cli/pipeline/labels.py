"""From the log to a snapshot's scores, for a draft and for a revision alike.

A build's review sheets hold all of their labels, so that a fresh build releases the same.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from longeval_cli.config.filters import Filter
from longeval_cli.labels.qrels import make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.trainer import train
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.output import Steps, checksums
from longeval_cli.selection.classifiers import manual
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import classify
from longeval_cli.selection.classifiers.registry import BUILT_IN, built_ins_for
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.query_labels import check_name
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.store.results import VERDICTS, read_verdicts, verdict_sets, write_verdicts
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.sheets import write_sheet


class _Sheet(manual.ManualLabelsClassifier):
    """A sheet that may name, by text alone, queries whose log has been rotated away."""

    def __init__(self, sheet: manual.ManualLabelsClassifier, earlier: Set[str]) -> None:
        vars(self).update(vars(sheet))
        self._earlier = earlier

    def read(self, known: set[str] | None = None) -> dict[str, tuple[int, str]]:
        return super().read(None if known is None else known | self._earlier)


def knowing(classifiers: Sequence[Classifier], earlier: Set[str]) -> list[Classifier]:
    """The classifiers, with sheets that know the queries `earlier` besides those of the log."""
    plain = manual.ManualLabelsClassifier
    return [_Sheet(c, earlier) if earlier and type(c) is plain else c for c in classifiers]


def sheet_labels(classifiers: Sequence[Classifier]) -> list[dict[str, str]]:
    """Each sheet's labels, by query id."""
    sheets = (each for each in classifiers if isinstance(each, manual.ManualLabelsClassifier))
    return [{query: label for query, (_, label) in sheet.read().items()} for sheet in sheets]


def reviewed_queries(classifiers: Sequence[Classifier]) -> set[str]:
    return {query for labels in sheet_labels(classifiers) for query in labels}


def removed_queries(
    filters: Sequence[Filter], classifiers: Sequence[Classifier], snapshot: str
) -> set[str]:
    """By the snapshot's own filter, or by any if the collection no longer lists that."""
    own = [each for each in filters if each.snapshot == snapshot]
    distinct = {each.rules: each for each in own or filters}.values()
    return {query for each in distinct for query in manual.removed_queries(each, classifiers)}


def apply_sheets(
    db: Database, snapshot_filter: Filter, sheets: Sequence[Classifier], rescue: Path
) -> None:
    """Store the sheets' labels. If earlier ones have gone, write those to `rescue`, and refuse.

    Keeping them would leave a new snapshot without them, and dropping them would release queries
    that a reviewer removed.
    """
    keys = {(each.level, each.name, snapshot_filter.snapshot) for each in sheets}
    stored = [s for s in verdict_sets(db) if (s.level, s.name, s.snapshot) in keys]
    with db.writing():
        earlier = [(found, _labels(read_verdicts(db, found))) for found in stored]
        for found in stored:
            write_verdicts(db, found, VERDICTS.empty_table())
        classify(db, sheets, snapshot_filter)
        for found, labels in earlier:
            if gone := labels.keys() - _labels(read_verdicts(db, found)).keys():
                _refuse(db, found.name, {key: labels[key] for key in sorted(gone)}, rescue)


def _labels(verdicts: pa.Table) -> dict[str, str]:
    return dict(rows(verdicts.select(["subject", "label"])))


def _refuse(db: Database, name: str, labels: dict[str, str], rescue: Path) -> None:
    """A query that has left the log needs no label."""
    texts = {key: text for key, text in rows(log.read_spellings(db)) if key in labels}
    if texts:
        lost = ((key, text, labels[key]) for key, text in texts.items())
        write_sheet(rescue, ["query_id", "query", "manual_label"], lost)
        raise InputError(
            f"The review sheets no longer give the {name!r} label that an earlier build had for "
            f"{some(texts.values())}. Copy the rows of {rescue} into a sheet. "
            "To take a label back, write another, such as `keep`."
        )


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
