"""`classify`: running classifiers, and storing their verdicts or their settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache as once
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli import __version__
from longeval_cli.config.filters import SEARCH_LEVELS, AnyFilter, Filter, Level, Privacy, as_filter
from longeval_cli.selection import summaries, verdicts
from longeval_cli.selection.classifiers.base import Classifier, Scope, SummaryClassifier
from longeval_cli.selection.classifiers.registry import (
    AnyClassifiers,
    as_classifiers,
    built_ins_for,
    planned_as,
)
from longeval_cli.selection.rules import Check
from longeval_cli.store import bulk, cache, documents, log
from longeval_cli.store.database import Database
from longeval_cli.store.results import VERDICTS, VerdictSet, read_verdicts, verdict_sets
from longeval_cli.support import plugins
from longeval_cli.support.columns import ROWS_AT_ONCE, first_of_each, hash_text, numbers, rows
from longeval_cli.support.errors import InputError, PluginError, StaleError, one_of, some
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.hashing import mix
from longeval_cli.support.query_ids import merged_id
from longeval_cli.support.terminal import notice

_WHOLE_LOG = Filter(privacy=Privacy(min_users=1))
_LABELS_SHOWN = 5
_DOCUMENTS_AT_ONCE = 1000


@dataclass(frozen=True)
class Classified:
    name: str
    level: str
    verdicts: int  # the rows that have a label
    commonest_labels: dict[str, int]

    @classmethod
    def of(cls, classifier: Classifier, labels: pa.Table) -> "Classified":
        """`labels` has each label, and how often it was given."""
        counted = Counter(dict(sorted(rows(labels))))
        commonest = dict(counted.most_common(_LABELS_SHOWN))
        return cls(classifier.name, classifier.level, counted.total(), commonest)


def classify(
    db: Database,
    classifiers: AnyClassifiers = (),
    snapshot_filter: AnyFilter | None = None,
    *,
    batch_size: int = ROWS_AT_ONCE,
    limit: int | None = None,
    skip_current: bool = False,
) -> list[Classified]:
    """Run `classifiers`, or if there are none, the built-in ones that the filter names.

    Each replaces its verdicts for the filter's snapshot, or its global ones without a filter. With
    `limit` it only adds to them. The built-in ones on the log run after the others, in the plan,
    and those that read its summary last.
    """
    classifiers = as_classifiers(classifiers)
    if snapshot_filter is None and (late := [c.name for c in classifiers if "summary" in c.inputs]):
        raise InputError(
            f"{late[0]!r} judges the queries that a filter selects, within its dates. "
            "Add --filter FILE."
        )
    snapshot_filter = as_filter(snapshot_filter)
    log.require_whole(db)
    classifiers = classifiers or _built_ins(db, snapshot_filter)
    names = [(each.level, each.name) for each in classifiers if not each.accumulates]
    if twice := [name for level, name in names if names.count((level, name)) > 1]:
        raise PluginError(f"Two classifiers are named {twice[0]!r}. Give one another name.")
    _check_labels(classifiers, snapshot_filter)
    if log.is_aggregated(db):
        classifiers = _without_log_readers(db, classifiers)
    planned = [each for each in classifiers if planned_as(each)]
    last = [each for each in classifiers if "summary" in each.inputs]
    first = [each for each in classifiers if each not in planned + last]
    run = _Run(db, snapshot_filter, batch_size, limit, skip_current)
    with plugins.guard():
        return [*run.stored(first), *run.in_plan(planned), *run.stored(last)]


@dataclass(frozen=True)
class _Run:
    db: Database
    filter: Filter
    batch_size: int
    limit: int | None
    skip_current: bool

    def stored(self, classifiers: Sequence[Classifier]) -> Iterator[Classified]:
        db = self.db
        summary = once(lambda: summaries.gate_summary(db, verdicts.before_gate(db, self.filter)))
        for classifier in classifiers:
            new = replace(
                verdicts.declaration(classifier, self.filter), recipe=recipe_of(classifier)
            )
            old = _stored(db, classifier, self.filter)
            is_current = (
                old is not None
                and (old.recipe, old.basis.get("dates")) == (new.recipe, new.basis.get("dates"))
                and not verdicts.staleness(db, self.filter, old)
            )
            if self.skip_current and is_current and not classifier.accumulates:
                continue
            inputs = verdicts.inputs_digest(db, self.filter, new)
            read = partial(self._rows, "log" in new.basis and "dates" not in new.basis)
            scope = Scope(self.filter, read, partial(_known_queries, db, self.filter), summary)
            table = _gather(classifier.verdicts(scope), self.limit)
            yield Classified.of(classifier, table.group_by("label").aggregate([([], "count_all")]))
            trial = self.limit is not None and not classifier.accumulates
            if old and (trial or classifier.accumulates):
                table = pa.concat_tables([table, read_verdicts(db, old)])
            table = first_of_each(table, "subject")
            new = replace(new, complete=is_current or not trial, digest=_digest(table))
            with db.writing():  # or a user who was just forgotten could come back
                if verdicts.inputs_digest(db, self.filter, new) != inputs:
                    raise StaleError(f"What {new.name!r} read has changed. Run this command again.")
                verdicts.store(db, new, inputs, table)

    def in_plan(self, classifiers: Sequence[Classifier]) -> list[Classified]:
        """Store their settings, and count their labels in the pass that makes the summary."""
        db, wanted = self.db, []
        for classifier in classifiers:
            new = verdicts.declaration(classifier, self.filter, planned_as(classifier))
            if new != _stored(db, classifier, self.filter) or not self.skip_current:
                wanted.append(classifier)
                if self.limit is None:
                    verdicts.store(db, new, "", VERDICTS.empty_table())
        if not wanted:
            return []
        early = verdicts.before_gate(db, self.filter)
        checks, digest = self._checks(early, any(each.level == "queries" for each in wanted))
        judges = [each for check in checks for each in check.classifiers]
        summary, limit = None, "" if self.limit is None else f"LIMIT {self.limit:d}"
        with summaries.open_plan(verdicts.view_for(db, early, judges), early, checks) as plan:
            results = [
                Classified.of(each, plan.engine.fetch(_LABELS.format(plan.verdicts(each), limit)))
                for each in wanted
            ]
            if digest:
                summary = plan.summary()
        if digest and summary:
            summaries.keep_summary(db, early, digest, summary)
        return results

    def _checks(self, early: Filter, on_queries: bool) -> tuple[list[Check], str | None]:
        """The rules that can run already, and the summary's digest if that is to be made too."""
        db = self.db
        summaries.check_click_types(log.interaction_types(db), early)
        try:
            digest = verdicts.gate_digest(db, early)
        except StaleError:  # a plug-in has yet to run
            digest = None
        kept = cache.peek(db, cache.SUMMARIES + early.snapshot)
        if digest and early.snapshot and not self.limit and not (kept and kept.digest == digest):
            return verdicts.load_rules(db, early, *SEARCH_LEVELS, "queries"), digest
        return verdicts.load_rules(db, early, *SEARCH_LEVELS) if on_queries else [], None

    def _rows(self, all_dates: bool, level: Level) -> Iterator[pa.Table]:
        """Each reading has an engine of its own, since a classifier may interleave several."""
        if level == "documents":
            yield from _document_rows(self.db, self.filter.snapshot)
            return
        log.require_searches(self.db)
        # The whole log has no gate, so a query's text there is its commonest spelling.
        dated = self.filter if self.filter != Filter() and not all_dates else _WHOLE_LOG
        with summaries.open_plan(verdicts.view_for(self.db, dated), dated) as plan:
            for batch in plan.engine.batches(f"{plan.rows(level)} ORDER BY id"):
                yield from map(pa.table, pa.table(batch).to_batches(self.batch_size))


_LABELS = """
    SELECT label, count(*) FROM (SELECT label FROM {} WHERE label IS NOT NULL {}) GROUP BY label
"""


def _known_queries(db: Database, snapshot_filter: Filter) -> set[str]:
    spellings, ways = log.read_spellings(db), snapshot_filter.merge_queries
    merged = (merged_id(text, ways) for text in spellings["query"].to_pylist()) if ways else ()
    return {*spellings["query_id"].to_pylist(), *merged}


def _document_rows(db: Database, snapshot: str) -> Iterator[pa.Table]:
    ids = documents.version_ids(db, snapshot)
    for chunk in bulk.chunks(documents.read_versions(db, ids), _DOCUMENTS_AT_ONCE):
        yield pa.Table.from_pylist(
            [
                each._asdict()
                | {
                    "id": each.doc_id,
                    "full_text": None,
                    "full_text_length": len(each.full_text or ""),
                }
                for each in chunk
            ]
        )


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


def recipe_of(classifier: Classifier) -> str:
    code = classifier.origin and sha256(Path(classifier.origin))
    return fingerprint(__version__, type(classifier).__name__, code, classifier.parameters())


def _digest(table: pa.Table) -> str:
    hashes = mix(mix(hash_text(table["subject"])) ^ hash_text(table["label"]))
    values = numbers(table["value"].fill_null(np.inf)).view(np.uint64)
    return f"{int(mix(hashes ^ values).sum()):x}"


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
