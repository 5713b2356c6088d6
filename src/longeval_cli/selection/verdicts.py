"""What the database knows of a filter's classifiers. Missing or stale verdicts are errors.

A `VerdictSet` declares a classifier: its `basis` names the inputs that it reads. The cache holds
the digest that those had. For a built-in one on the log, the set has its settings and no verdicts.
"""

import shlex
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Level, Rule
from longeval_cli.selection import personal_data
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier
from longeval_cli.selection.classifiers.registry import IN_PLAN
from longeval_cli.selection.funnel import CAP
from longeval_cli.selection.rules import Check, matching, up_to_gate
from longeval_cli.store import cache, documents, log, segments
from longeval_cli.store.database import Database
from longeval_cli.store.results import VerdictSet, read_verdicts, verdict_sets, write_verdicts
from longeval_cli.support.columns import Column, Lookup, among, first_of_each, rows
from longeval_cli.support.errors import StaleError, some
from longeval_cli.support.files import fingerprint
from longeval_cli.support.query_ids import merged_id, query_id
from longeval_cli.support.terminal import notice

ALL_DATES = [None, None]

_INPUTS = {
    "documents": "the documents have",
    "summary": "the log, or the filter up to its privacy gate, has",
    "log": "the log has",
}


def before_gate(db: Database, snapshot_filter: Filter) -> Filter:
    """The filter with only those query rules whose classifiers declare that they read the log."""
    declared = [
        found
        for found in verdict_sets(db)
        if found.level == "queries" and found.snapshot in ("", snapshot_filter.snapshot)
    ]
    on_the_log = {found.name for found in declared if "log" in found.basis}
    on_the_log |= IN_PLAN.keys() - {found.name for found in declared}
    # The summary cannot depend on verdicts that are computed from it.
    on_the_log -= {found.name for found in declared if "summary" in found.basis}
    key = cache.SUMMARIES + snapshot_filter.snapshot
    if log.is_aggregated(db) and (made := cache.peek(db, key)):
        on_the_log |= made.details["selection"]["classifiers"].keys()
    return up_to_gate(snapshot_filter, on_the_log)


def gate_digest(db: Database, early: Filter) -> str:
    """Changes with all that the summary of a filter from `before_gate` is computed from."""
    unlisted: list[object] = [personal_data.VERSION] * (early.privacy.personal_data == "drop")
    unlisted += early.context  # `describe` leaves out its values
    if log.is_aggregated(db):
        # `gate_summary` compares the cap, which an aggregate of 0.1.0 lacks.
        return fingerprint({k: v for k, v in early.describe().items() if k != CAP}, *unlisted)
    rules = early.rules_at(*SEARCH_LEVELS, "queries")
    planned = (_planned(found) for rule in rules for found in visible(db, early, rule))
    logged = view_for(db, early, filter(None, planned)).digest
    state = rules_state(db, early, *SEARCH_LEVELS, "queries")
    return fingerprint(logged, early.describe(), state, *unlisted)


def view_for(
    db: Database, snapshot_filter: Filter, classifiers: Iterable[Classifier] = ()
) -> segments.LogView:
    """As much of the log as the plan needs to run these classifiers for the filter."""
    if any(each.spans_dates for each in classifiers):
        return segments.view(db)
    return segments.view(db, snapshot_filter.start, snapshot_filter.end)


def rules_state(db: Database, snapshot_filter: Filter, *levels: Level) -> list[object]:
    """Changes whenever the rules at these levels, or their verdicts, do."""
    return [
        (rule, [(found.digest, found.parameters) for found in visible(db, snapshot_filter, rule)])
        for rule in snapshot_filter.rules_at(*levels)
    ]


def load_rules(db: Database, snapshot_filter: Filter, *levels: Level) -> list[Check]:
    return [load_check(db, snapshot_filter, rule) for rule in snapshot_filter.rules_at(*levels)]


def load_check(db: Database, snapshot_filter: Filter, rule: Rule) -> Check:
    sets = visible(db, snapshot_filter, rule)
    if rule.kind != "exclude" and any(map(_planned, sets)):
        sets = sets[:1]
    planned = tuple(filter(None, map(_planned, sets)))
    labels, matched = {label for each in planned for label in each.labels}, None
    if stored := [found for found in sets if not _planned(found)]:
        tested = "label" if rule.labels else "value"
        verdicts = pa.concat_tables(read_verdicts(db, found, "subject", tested) for found in stored)
        if rule.kind != "exclude" and len(sets) > 1:  # a global `keep` must not undo a `remove`
            verdicts = first_of_each(verdicts, "subject")
        matched = matching(rule, verdicts)
        if rule.level == "queries" and snapshot_filter.merge_queries:
            # One spelling is enough to drop a merged query, whichever kind of rule does it.
            merged = _merged_ids(db, snapshot_filter, verdicts["subject"])
            fits = among(verdicts["subject"], matched)
            vetoed = merged.filter(~fits & (rule.kind != "exclude"))
            matched = merged.filter(fits & ~among(merged, vetoed)).unique()
        if rule.labels and not len(matched):
            labels.update(verdicts["label"].unique().to_pylist())
    used = {*labels, *rule.labels}
    if rule.labels and labels and labels.isdisjoint(rule.labels) and not used <= {"0", "1"}:
        notice(f"No verdict matches `{rule}`. The labels in use are {some(sorted(labels), 8)}.")
    return Check(rule, sets[0].parameters, matched, planned)


def _merged_ids(db: Database, snapshot_filter: Filter, subjects: Column) -> pa.Array:
    """A verdict may be from before its query was merged."""
    spellings = log.read_spellings(db)
    judged = rows(spellings.filter(among(spellings["query_id"], subjects)))
    ids = {own: merged_id(text, snapshot_filter.merge_queries) for own, text in judged}
    return pa.array([ids.get(each, each) for each in subjects.to_pylist()], pa.string())


def labels_of(db: Database, found: VerdictSet, queries: pa.Table) -> pa.Table:
    """subject and label, for those of a summary's `queries` that have a verdict."""
    if isinstance(classifier := _planned(found), RowClassifier):
        named = queries.rename_columns({"query_id": "id", "query": "text"})
        return pa.concat_tables(classifier.judge(named)).select(["subject", "label"])
    table = read_verdicts(db, found, "subject", "label")
    # A merged query that has no verdict of its own takes that of its text.
    ids, judged = queries["query_id"], Lookup(table["subject"])
    row = judged.find(ids).copy()
    missing = np.flatnonzero(row < 0)
    texts = queries["query"].take(missing).to_pylist()
    row[missing] = judged.find(pa.array(map(query_id, texts), pa.string()))
    return pa.table({"subject": ids.filter(row >= 0), "label": table["label"].take(row[row >= 0])})


def visible(db: Database, snapshot_filter: Filter, rule: Rule) -> list[VerdictSet]:
    """The snapshot's own verdicts for the rule, then the global ones if those are current."""
    named = [found for found in verdict_sets(db) if found.name == rule.classifier]
    scopes = dict.fromkeys([snapshot_filter.snapshot, ""])
    at_level = [found for found in named if found.level == rule.level]
    sets = [found for scope in scopes for found in at_level if found.snapshot == scope]
    default = IN_PLAN.get(rule.classifier)
    # Where a plug-in has set up a built-in for another snapshot, the defaults would be a guess.
    if default and not sets and not any(found.origin for found in at_level):
        named = [declaration(default(), snapshot_filter, rule.classifier), *named]
        sets = at_level = [found for found in named[:1] if found.level == rule.level]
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


def declaration(
    classifier: Classifier, snapshot_filter: Filter, built_in: str | None = None
) -> VerdictSet:
    """The set that running the classifier gives, but for the digest of any stored verdicts."""
    basis: dict[str, object] = dict.fromkeys(classifier.inputs)
    dates = [snapshot_filter.start, snapshot_filter.end]
    # A row is the same whatever the dates, so a snapshot needs no verdicts outside its own.
    own_rows = "log" in basis and snapshot_filter.snapshot and not classifier.spans_dates
    if "dates" in basis or own_rows:
        basis["dates"] = dates
        if "log" in basis and snapshot_filter.merge_queries and not built_in:
            basis["merge"] = [*snapshot_filter.merge_queries]
    parameters, digest = classifier.parameters(), ""
    if built_in:
        parameters = IN_PLAN[built_in].parameters(classifier)
        basis["built_in"], digest = built_in, f"{built_in} {_is_global(dates, snapshot_filter)}"
    name, snapshot, origin = classifier.name, snapshot_filter.snapshot, classifier.origin
    return VerdictSet(classifier.level, name, snapshot, parameters, origin, "", basis, True, digest)


def _is_global(dates: object, owner: Filter | VerdictSet) -> bool:
    return dates == ALL_DATES and not owner.snapshot


def _planned(found: VerdictSet) -> Classifier | None:
    """The built-in classifier that the set stands for. A global one sees the whole log."""
    if "built_in" not in found.basis:
        return None
    classifier = IN_PLAN[found.basis["built_in"]](**found.parameters)
    classifier.name = found.name
    if _is_global(found.basis.get("dates"), found):
        classifier.reads = ("log",)
    return classifier


def staleness(db: Database, snapshot_filter: Filter, found: VerdictSet) -> str | None:
    """Why these verdicts cannot serve the filter, or None if they can."""
    inputs = [name for name in _INPUTS if name in found.basis]
    if "built_in" in found.basis:
        return None
    if not found.complete:
        return "they come from a trial with --limit"
    dates = [snapshot_filter.start, snapshot_filter.end]
    if found.basis.get("dates", dates) != dates and not _is_global(found.basis["dates"], found):
        return "they were computed for other dates"
    follows_filter = "merge" in found.basis or (
        found.snapshot and {"log", "dates"} <= {*found.basis}
    )
    if follows_filter and found.basis.get("merge", []) != [*snapshot_filter.merge_queries]:
        return "they were computed with other `merge_queries`"
    if inputs and not cache.get(db, _key(found), inputs_digest(db, snapshot_filter, found)):
        return f"{_INPUTS[inputs[0]]} changed since"
    return None


def inputs_digest(db: Database, snapshot_filter: Filter, found: VerdictSet) -> str:
    """Of the present state of what the verdicts are computed from."""
    if "documents" in found.basis:
        return fingerprint(documents.state(db, found.snapshot))
    if "summary" in found.basis:
        return gate_digest(db, before_gate(db, snapshot_filter))
    if "log" in found.basis:
        return fingerprint(segments.view(db, *found.basis.get("dates", ALL_DATES)).digest)
    return ""


def store(db: Database, found: VerdictSet, inputs: str, verdicts: pa.Table) -> None:
    """Replace the set, whose verdicts came from inputs with this digest."""
    with db.writing():
        write_verdicts(db, found, verdicts)
        cache.put(db, _key(found), inputs, {})


def _key(found: VerdictSet) -> str:
    return f"verdicts/{found.level}/{found.snapshot}/{found.name}"
