"""A filter's rules, joined to the verdicts that they test. Missing or stale verdicts are errors."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Level, Rule, label_key
from longeval_cli.store import documents, log
from longeval_cli.store.database import Database
from longeval_cli.store.verdicts import VerdictSet, read_verdicts, verdict_sets
from longeval_cli.support.columns import Column, Flags, Lookup, among, first_of_each
from longeval_cli.support.errors import StaleError, some
from longeval_cli.support.files import Json, fingerprint
from longeval_cli.support.progress import notice

Input = Literal["log", "dates", "clicks", "summary", "documents"]

_WHAT_CHANGED = {
    "log": "the log has changed since",
    "dates": "they were computed for other dates",
    "clicks": "they were computed for another snapshot, other click types or other rules",
    "summary": "the log, or the filter up to its privacy gate, has changed since",
    "documents": "the documents have changed since",
}


@dataclass(frozen=True)
class Check:
    """A rule, with the subjects that have a verdict that matches it."""

    rule: Rule
    parameters: Json
    matching: pa.Array

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.matching)

    def passes(self, subjects: Column) -> Flags:
        matched = self._lookup.find(subjects) >= 0
        return ~matched if self.rule.kind == "exclude" else matched


def check_from(rule: Rule, parameters: Json, verdicts: pa.Table) -> Check:
    return Check(rule, parameters, pc.unique(verdicts["subject"].filter(matches(rule, verdicts))))


def matches(rule: Rule, verdicts: pa.Table) -> Flags | Column:
    if rule.labels:
        labels = pc.unique(verdicts["label"]).to_pylist()
        return among(verdicts["label"], [x for x in labels if label_key(x) in rule.labels])
    compare = pc.greater_equal if rule.kind == "min" else pc.less_equal
    return compare(verdicts["value"], rule.bound).fill_null(False)


def load_rules(db: Database, snapshot_filter: Filter, *levels: Level) -> list[Check]:
    return load_checks(db, snapshot_filter, snapshot_filter.rules_at(*levels))


def load_checks(db: Database, snapshot_filter: Filter, rules: Iterable[Rule]) -> list[Check]:
    """For some of the filter's rules. Whether their verdicts are stale depends on the whole."""
    checks = []
    for rule in rules:
        sets = visible(db, snapshot_filter, rule)
        tested = "label" if rule.labels else "value"
        verdicts = pa.concat_tables(read_verdicts(db, found, "subject", tested) for found in sets)
        if rule.kind != "exclude" and len(sets) > 1:  # a global `keep` must not undo a `remove`
            verdicts = first_of_each(verdicts, ["subject"])
        check = check_from(rule, sets[0].parameters, verdicts)
        if rule.labels and verdicts.num_rows and not len(check.matching):
            labels = sorted(pc.unique(verdicts["label"]).to_pylist())
            if not {*labels, *rule.labels} <= {"0", "1"}:
                notice(f"No verdict matches `{rule}`. The labels in use are {some(labels, 8)}.")
        checks.append(check)
    return checks


def current(db: Database, snapshot_filter: Filter, name: str, stored_for: str) -> object:
    """The present state of one of the inputs that verdicts can depend on."""
    if name == "log":
        return log.revision(db)
    if name == "dates":
        return [snapshot_filter.start, snapshot_filter.end]
    if name == "documents":
        return documents.state(db, stored_for)
    if name == "summary":
        # Imported here, since the summary in turn depends on the verdicts before the gate.
        from longeval_cli.selection.phases import before_gate, gate_basis

        return fingerprint(log.revision(db), gate_basis(db, before_gate(db, snapshot_filter)))
    rules = rules_state(db, snapshot_filter, *SEARCH_LEVELS)
    return fingerprint(snapshot_filter.snapshot, snapshot_filter.click_types, rules)


def rules_state(db: Database, snapshot_filter: Filter, *levels: Level) -> list[object]:
    """Changes whenever the rules at these levels, or their verdicts, do."""
    return [
        (rule, [(found.digest, found.parameters) for found in visible(db, snapshot_filter, rule)])
        for rule in snapshot_filter.rules_at(*levels)
    ]


def staleness(db: Database, snapshot_filter: Filter, found: VerdictSet) -> str | None:
    """Why these verdicts cannot serve the filter, or None if they can."""
    if not found.complete:
        return "they come from a trial with --limit"
    for name, then in found.basis.items():
        whole_log = name == "dates" and then == [None, None] and not found.snapshot
        if not whole_log and then != current(db, snapshot_filter, name, found.snapshot):
            return _WHAT_CHANGED[name]
    return None


def visible(db: Database, snapshot_filter: Filter, rule: Rule) -> list[VerdictSet]:
    """The snapshot's own verdicts for the rule, then the global ones if those are current."""
    named = [found for found in verdict_sets(db) if found.name == rule.classifier]
    scopes = dict.fromkeys([snapshot_filter.snapshot, ""])
    at_level = [found for found in named if found.level == rule.level]
    sets = [found for scope in scopes for found in at_level if found.snapshot == scope]
    needs = f"{snapshot_filter.source}: the rule `{rule}` needs verdicts of {rule.classifier!r}"
    if named and not at_level:
        raise StaleError(
            f"{needs}, which classifies {named[0].level}. Move the rule under `{named[0].level}:`, "
            f"then run: {_command(snapshot_filter, named[0].origin)}"
        )
    if at_level and not sets:
        command = _command(snapshot_filter, at_level[0].origin)
        raise StaleError(f"{needs}, which has run for other snapshots only. Run: {command}")
    if not sets:
        raise StaleError(
            f"{needs}, which has not run. Run: {_command(snapshot_filter, '')}\n"
            "Add --classifier FILE if it is not a built-in one."
        )
    if why := staleness(db, snapshot_filter, sets[0]):
        command = _command(snapshot_filter, sets[0].origin)
        raise StaleError(f"{needs}, and those are stale: {why}. Run: {command}")
    return sets[:1] + [found for found in sets[1:] if not staleness(db, snapshot_filter, found)]


def _command(snapshot_filter: Filter, origin: str) -> str:
    plugin = f" --classifier {shlex.quote(origin)}" if origin else ""
    return f"longeval-cli classify{plugin} --filter {shlex.quote(snapshot_filter.source)}"
