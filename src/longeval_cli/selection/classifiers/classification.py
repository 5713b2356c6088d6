"""`classify`: running classifiers, and storing their verdicts or their settings."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache as once
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli import __version__
from longeval_cli.config import filters
from longeval_cli.config.filters import AnyFilter, Filter, Level
from longeval_cli.selection import summaries, verdicts
from longeval_cli.selection.classifiers import base, registry
from longeval_cli.selection.classifiers.base import Classifier, SummaryClassifier
from longeval_cli.store import cache, documents, log, results
from longeval_cli.store.database import Database
from longeval_cli.support import plugins
from longeval_cli.support.columns import ROWS_AT_ONCE, first_of_each, hash_text, numbers, rows
from longeval_cli.support.errors import InputError, PluginError, StaleError, one_of, some
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.hashes import mix
from longeval_cli.support.query_ids import merged_id
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import to_datetime

_LABELS = "SELECT label, count(*) FROM (FROM {} WHERE label IS NOT NULL LIMIT {}) GROUP BY label"
_LABELS_SHOWN = 5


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
    classifiers: registry.AnyClassifiers = (),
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
    classifiers = registry.as_classifiers(classifiers)
    if snapshot_filter is None and (late := [c.name for c in classifiers if "summary" in c.inputs]):
        raise InputError(
            f"{late[0]!r} judges the queries that a filter selects, within its dates. "
            "Add --filter FILE."
        )
    snapshot_filter = filters.as_filter(snapshot_filter)
    log.require_whole(db)
    run = _Run(db, snapshot_filter, batch_size, limit, skip_current)
    classifiers = classifiers or [*run.built_ins()]
    _check(classifiers, snapshot_filter)
    if log.is_aggregated(db) and (names := [c.name for c in classifiers if "log" in c.inputs]):
        notice(
            f"Skipped {some(names, 10)}: {db.name} holds no searches to classify. "
            "`longeval-cli aggregate --classifier` runs such classifiers."
        )
        classifiers = [each for each in classifiers if "log" not in each.inputs]
    planned = [each for each in classifiers if registry.planned_as(each)]
    last = [each for each in classifiers if "summary" in each.inputs]
    first = [each for each in classifiers if each not in planned + last]
    with plugins.guard():
        return [*run.stored(first), *run.in_plan(planned), *run.stored(last)]


def _check(classifiers: Sequence[Classifier], snapshot_filter: Filter) -> None:
    names = [(each.level, each.name) for each in classifiers if not each.accumulates]
    if twice := [name for level, name in names if names.count((level, name)) > 1]:
        raise PluginError(f"Two classifiers are named {twice[0]!r}. Give one another name.")
    known = {each.name: each.labels for each in classifiers if isinstance(each, SummaryClassifier)}
    for rule in snapshot_filter.rules_at("queries"):  # a misspelt label would exclude nothing
        labels = known.get(rule.classifier, rule.labels)
        if unknown := [label for label in rule.labels if label not in labels]:
            raise InputError(
                f"{snapshot_filter.source}: {rule.classifier!r} has no label {unknown[0]!r}. "
                f"{one_of(unknown[0], labels)}"
            )


@dataclass(frozen=True)
class _Run:
    db: Database
    filter: Filter
    batch_size: int
    limit: int | None
    skip_current: bool

    def built_ins(self) -> Iterator[Classifier]:
        """A built-in must not replace verdicts that a plug-in computed with other settings."""
        for each in registry.built_ins_for(self.filter):
            old = _stored(self.db, each, self.filter.snapshot)
            if not old and "summary" in each.inputs:  # a plug-in may have taken its name
                old = _stored(self.db, each, "")
            if old and old.origin and old.parameters != each.parameters():
                notice(
                    f"{old.name!r} is left as {old.origin} computed it, with its own settings. "
                    f"For the default settings, add: --classifier {old.name}"
                )
            else:
                yield each

    def stored(self, classifiers: Sequence[Classifier]) -> Iterator[Classified]:
        db = self.db
        summary = once(lambda: summaries.gate_summary(db, verdicts.before_gate(db, self.filter)))
        for each in classifiers:
            new = replace(verdicts.declaration(each, self.filter), recipe=recipe_of(each))
            old = _stored(db, each, self.filter.snapshot)
            is_current = (
                old is not None
                and (old.recipe, old.basis.get("dates")) == (new.recipe, new.basis.get("dates"))
                and not verdicts.staleness(db, self.filter, old)
            )
            if self.skip_current and is_current and not each.accumulates:
                continue
            inputs = verdicts.inputs_digest(db, self.filter, new)
            read = partial(self._rows, "log" in new.basis and "dates" not in new.basis)
            scope = base.Scope(self.filter, read, self._known_queries, summary)
            table = base.verdict_table(each, each.verdicts(scope), self.limit)
            yield Classified.of(each, table.group_by("label").aggregate([([], "count_all")]))
            trial = self.limit is not None and not each.accumulates
            if old and (trial or each.accumulates):
                table = pa.concat_tables([table, results.read_verdicts(db, old)])
            table = first_of_each(table, "subject")
            new = replace(new, complete=is_current or not trial, digest=_digest(table))
            with db.writing():  # or a user who was just forgotten could come back
                if verdicts.inputs_digest(db, self.filter, new) != inputs:
                    raise StaleError(f"What {new.name!r} read has changed. Run this command again.")
                results.write_verdicts(db, new, table)
                cache.put(db, new.key, inputs, {})

    def in_plan(self, classifiers: Sequence[Classifier]) -> Iterator[Classified]:
        """Store their settings, and count their labels in the pass that makes the summary."""
        db, wanted = self.db, []
        for each in classifiers:
            new = verdicts.declaration(each, self.filter)
            if new != _stored(db, each, new.snapshot) or not self.skip_current:
                wanted.append(each)
                if self.limit is None:
                    results.write_verdicts(db, new, results.VERDICTS.empty_table())
        if not wanted:
            return
        early = verdicts.before_gate(db, self.filter)
        try:
            digest, levels = verdicts.gate_digest(db, early), filters.GATE_LEVELS
        except StaleError:  # a plug-in has yet to run
            on_queries = any(each.level == "queries" for each in wanted)
            digest, levels = "", filters.SEARCH_LEVELS if on_queries else ()
        kept = cache.peek(db, cache.SUMMARIES + early.snapshot)
        with summaries.open_plan(db, early, levels) as plan:
            for each in wanted:
                labels = _LABELS.format(plan.verdicts(each), int(self.limit or 0) or "ALL")
                yield Classified.of(each, plan.engine.fetch(labels))
            if digest and early.snapshot and not self.limit and (not kept or kept.digest != digest):
                summaries.keep_summary(db, early, digest, plan.summary())

    def _rows(self, all_dates: bool, level: Level) -> Iterator[object]:
        """Each reading has an engine of its own, since a classifier may interleave several."""
        if level == "documents":
            ids = documents.version_ids(self.db, self.filter.snapshot)
            yield from map(_document_view, documents.read_versions(self.db, ids))
            return
        log.require_searches(self.db)
        dated = replace(self.filter, click_types=(), strong=None)  # rows are of every type
        if all_dates or self.filter == Filter():
            # The whole log has no gate, so a query's text there is its commonest spelling.
            dated = Filter(privacy=filters.Privacy(min_users=1))
        with summaries.open_plan(self.db, dated, levels=()) as plan:
            for batch in plan.rows(level):
                yield from base.views(level, pa.table(batch), self.batch_size)

    def _known_queries(self) -> set[str]:
        spellings, ways = log.read_spellings(self.db), self.filter.merge_queries
        merged = (merged_id(text, ways) for text in spellings["query"].to_pylist()) if ways else ()
        return {*spellings["query_id"].to_pylist(), *merged}


def _document_view(of: documents.Version) -> base.DocumentView:
    date = None if of.published_at is None else to_datetime(of.published_at)
    length, details = len(of.full_text or ""), json.loads(of.details)
    return base.DocumentView(of.doc_id, of.title, of.abstract, date, length, details, of.version)


def recipe_of(classifier: Classifier) -> str:
    code = classifier.origin and sha256(Path(classifier.origin))
    return fingerprint(__version__, type(classifier).__name__, code, classifier.parameters())


def _digest(table: pa.Table) -> str:
    hashes = mix(mix(hash_text(table["subject"])) ^ hash_text(table["label"]))
    values = numbers(table["value"].fill_null(np.inf)).view(np.uint64)
    return f"{int(mix(hashes ^ values).sum()):x}"


def _stored(db: Database, each: Classifier, snapshot: str) -> results.VerdictSet | None:
    found = results.verdict_sets(db, level=each.level, name=each.name, snapshot=snapshot)
    return found[0] if found else None
