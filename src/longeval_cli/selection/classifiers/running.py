"""Running classifiers, and storing their verdicts with what those were computed from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli import __version__
from longeval_cli.config.filters import Filter
from longeval_cli.selection.classifiers.base import Classifier, SummaryClassifier
from longeval_cli.selection.classifiers.registry import built_ins_for
from longeval_cli.selection.classifiers.scope import Scope
from longeval_cli.selection.reading import PAGE
from longeval_cli.selection.rules import current
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.store.verdicts import (
    VERDICTS,
    VerdictSet,
    read_verdicts,
    verdict_sets,
    write_verdicts,
)
from longeval_cli.support import plugins
from longeval_cli.support.columns import first_of_each, hash_text, numbers
from longeval_cli.support.errors import InputError, PluginError, one_of, some
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.hashing import mix
from longeval_cli.support.progress import notice
from longeval_cli.support.spool import spooling

_LABELS_SHOWN = 5


@dataclass(frozen=True)
class Classified:
    name: str
    level: str
    verdicts: int
    commonest_labels: dict[str, int]


def classify(
    db: Database,
    classifiers: Sequence[Classifier] = (),
    snapshot_filter: Filter | None = None,
    *,
    batch_size: int = PAGE,
    limit: int | None = None,
    skip_current: bool = False,
) -> list[Classified]:
    """Run `classifiers`, or if there are none, the built-in ones that the filter names.

    Those that count under the filter's rules run after the others, and those that read its summary
    last. Each replaces its verdicts for the filter's snapshot, or its global ones without a filter.
    With `limit` it only adds to them.
    """
    if snapshot_filter is None and (late := [c.name for c in classifiers if "summary" in c.inputs]):
        raise InputError(
            f"{late[0]!r} judges the queries that a filter selects, within its dates. "
            "Add --filter FILE."
        )
    snapshot_filter = snapshot_filter or Filter()
    log.require_whole(db)
    classifiers = classifiers or _built_ins(db, snapshot_filter)
    names = [(each.level, each.name) for each in classifiers if not each.accumulates]
    if twice := [name for level, name in names if names.count((level, name)) > 1]:
        raise PluginError(f"Two classifiers are named {twice[0]!r}. Give one another name.")
    _check_labels(classifiers, snapshot_filter)
    if log.is_aggregated(db):
        classifiers = _without_log_readers(db, classifiers)
    results = []
    with spooling() as spool, plugins.guard():
        scope = Scope(db, snapshot_filter, spool, batch_size)
        for classifier in sorted(classifiers, key=_turn):
            new = describe_run(db, classifier, snapshot_filter)
            old = _stored(db, classifier, snapshot_filter)
            is_current = old is not None and replace(old, digest="", origin=new.origin) == new
            if skip_current and is_current and not classifier.accumulates:
                continue
            table = _gather(classifier.verdicts(scope), limit)
            results.append(Classified(new.name, new.level, table.num_rows, _commonest(table)))
            trial = limit is not None and not classifier.accumulates
            if old and (trial or classifier.accumulates):
                table = pa.concat_tables([table, read_verdicts(db, old)])
            store(db, replace(new, complete=is_current or not trial), table)
    return results


def _check_labels(classifiers: Sequence[Classifier], snapshot_filter: Filter) -> None:
    """A misspelt label would exclude nothing."""
    known = {each.name: each.labels for each in classifiers if isinstance(each, SummaryClassifier)}
    for rule in snapshot_filter.rules_at("queries"):
        labels = known.get(rule.classifier, rule.labels)
        if unknown := [label for label in rule.labels if label not in labels]:
            raise InputError(
                f"{snapshot_filter.source}: {rule.classifier!r} has no label {unknown[0]!r}. "
                f"{one_of(unknown[0], labels)}"
            )


def _turn(classifier: Classifier) -> tuple[bool, bool]:
    return "summary" in classifier.inputs, "clicks" in classifier.inputs


def describe_run(db: Database, classifier: Classifier, snapshot_filter: Filter) -> VerdictSet:
    snapshot, parameters = snapshot_filter.snapshot, classifier.parameters()
    return VerdictSet(
        classifier.level,
        classifier.name,
        snapshot,
        parameters,
        classifier.origin,
        recipe=recipe_of(classifier),
        basis={name: current(db, snapshot_filter, name, snapshot) for name in classifier.inputs},
        complete=True,
        digest="",
    )


def recipe_of(classifier: Classifier) -> str:
    code = classifier.origin and sha256(Path(classifier.origin))
    return fingerprint(__version__, type(classifier).__name__, code, classifier.parameters())


def store(db: Database, new: VerdictSet, verdicts: pa.Table) -> None:
    """Of several verdicts on one subject, the first stays."""
    verdicts = first_of_each(verdicts, ["subject"])
    hashes = mix(mix(hash_text(verdicts["subject"])) ^ hash_text(verdicts["label"]))
    values = numbers(verdicts["value"].fill_null(np.inf)).view(np.uint64)
    write_verdicts(db, replace(new, digest=f"{int(mix(hashes ^ values).sum()):x}"), verdicts)


def _stored(db: Database, classifier: Classifier, snapshot_filter: Filter) -> VerdictSet | None:
    key = (classifier.level, classifier.name, snapshot_filter.snapshot)
    return next((s for s in verdict_sets(db) if (s.level, s.name, s.snapshot) == key), None)


def _built_ins(db: Database, snapshot_filter: Filter) -> list[Classifier]:
    """A built-in must not replace verdicts that a plug-in computed with other settings."""
    chosen = []
    for classifier in built_ins_for(snapshot_filter):
        old = _stored(db, classifier, snapshot_filter)
        if not old and "summary" in classifier.inputs:  # a plug-in may have taken its name
            old = _stored(db, classifier, Filter())
        if old and old.origin and old.parameters != classifier.parameters():
            notice(
                f"{old.name!r} is left as {old.origin} computed it, with its own settings. "
                f"For the default settings, add: --classifier {old.name}"
            )
        else:
            chosen.append(classifier)
    return chosen


def _without_log_readers(db: Database, classifiers: Sequence[Classifier]) -> list[Classifier]:
    if names := [each.name for each in classifiers if "log" in each.inputs]:
        notice(
            f"Skipped {some(names, 10)}: {db.name} holds no searches to classify. "
            "`longeval-cli aggregate --classifier` runs such classifiers."
        )
    return [each for each in classifiers if "log" not in each.inputs]


def _gather(tables: Iterable[pa.Table], limit: int | None) -> pa.Table:
    parts, size = [VERDICTS.empty_table()], 0
    for table in tables:
        parts.append(table)
        size += table.num_rows
        if limit is not None and size >= limit:
            break
    return pa.concat_tables(parts).slice(0, limit)


def _commonest(verdicts: pa.Table) -> dict[str, int]:
    counted = [tuple(row.values()) for row in pc.value_counts(verdicts["label"]).to_pylist()]
    return dict(sorted(counted, key=lambda row: (-row[1], row[0]))[:_LABELS_SHOWN])
