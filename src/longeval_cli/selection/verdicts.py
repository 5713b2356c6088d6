"""What the database knows of a filter's classifiers. Missing or stale verdicts are errors.

A `VerdictSet` declares a classifier: its `basis` names the inputs that it reads. The cache holds
the digest that those had. For a built-in one on the log, the set has its settings and no verdicts.
"""

import shlex
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import GATE_LEVELS, Filter, Level, Rule, label_key
from longeval_cli.selection import personal_data
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier
from longeval_cli.selection.classifiers.registry import IN_PLAN, planned_as
from longeval_cli.selection.funnel import CAP
from longeval_cli.selection.plan import Check
from longeval_cli.store import cache, documents, log, segments
from longeval_cli.store.database import Database
from longeval_cli.store.results import VerdictSet, read_verdicts, sets_for, verdict_sets
from longeval_cli.support.columns import among, first_of_each, rows
from longeval_cli.support.errors import StaleError, some
from longeval_cli.support.files import fingerprint
from longeval_cli.support.query_ids import merged_id, query_id
from longeval_cli.support.terminal import notice

_ALL_DATES = [None, None]
_INPUTS = {
    "documents": "the documents have",
    "summary": "the log, or the filter up to its privacy gate, has",
    "log": "the log has",
}


def before_gate(db: Database, snapshot_filter: Filter) -> Filter:
    """The filter with only those query rules whose classifiers declare that they read the log."""
    declared = sets_for(db, snapshot_filter.snapshot, level="queries")
    on_the_log = {found.name for found in declared if "log" in found.basis}
    on_the_log |= IN_PLAN.keys() - {found.name for found in declared}
    # The summary cannot depend on verdicts that are computed from it.
    on_the_log -= {found.name for found in declared if "summary" in found.basis}
    key = cache.SUMMARIES + snapshot_filter.snapshot
    if log.is_aggregated(db) and (made := cache.peek(db, key)):
        on_the_log |= made.details["selection"]["classifiers"].keys()
    return snapshot_filter.with_query_rules_on(on_the_log)


def gate_digest(db: Database, early: Filter) -> str:
    """Changes with all that the summary of a filter from `before_gate` is computed from."""
    unlisted: list[object] = [personal_data.VERSION] * (early.privacy.personal_data == "drop")
    unlisted += early.context  # `describe` leaves out its values
    if log.is_aggregated(db):
        # `gate_summary` compares the cap, which an aggregate of 0.1.0 lacks.
        return fingerprint({k: v for k, v in early.describe().items() if k != CAP}, *unlisted)
    sets = (found for rule in early.rules_at(*GATE_LEVELS) for found in visible(db, early, rule))
    logged = view_for(db, early, filter(None, map(_planned, sets))).digest
    return fingerprint(logged, early.describe(), rules_state(db, early, *GATE_LEVELS), *unlisted)


def view_for(
    db: Database, snapshot_filter: Filter, classifiers: Iterable[Classifier]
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
    sets, excludes = visible(db, snapshot_filter, rule), rule.kind == "exclude"
    if not excludes and any(map(_planned, sets)):
        sets = sets[:1]
    planned = tuple(filter(None, map(_planned, sets)))
    labels, matched = {label for each in planned for label in each.labels}, None
    if stored := [found for found in sets if not _planned(found)]:
        tested = "label" if rule.labels else "value"
        verdicts = pa.concat_tables(read_verdicts(db, found, "subject", tested) for found in stored)
        if not excludes and len(sets) > 1:  # a global `keep` must not undo a `remove`
            verdicts = first_of_each(verdicts, "subject")
        if rule.labels:
            given = verdicts["label"].unique().to_pylist()
            fits = among(verdicts["label"], [x for x in given if label_key(x) in rule.labels])
            labels.update(map(label_key, given))
        else:
            values = verdicts["value"].to_numpy()  # a null is NaN, and fits no bound
            fits = values >= rule.bound if rule.kind == "min" else values <= rule.bound
        subjects = verdicts["subject"]
        if rule.level == "queries" and (ways := snapshot_filter.merge_queries):
            # A verdict may be from before its query was merged. One spelling is enough to drop
            # the merged query, whichever kind of rule does it.
            spellings = log.read_spellings(db)
            judged = rows(spellings.filter(among(spellings["query_id"], subjects)))
            ids = {own: merged_id(text, ways) for own, text in judged}
            subjects = pa.array([ids.get(each, each) for each in subjects.to_pylist()], pa.string())
            fits = fits if excludes else ~among(subjects, subjects.filter(~fits))
        matched = subjects.filter(fits).unique()
    are_flags = {*labels, *rule.labels} <= {"0", "1"}
    if rule.labels and labels and labels.isdisjoint(rule.labels) and not are_flags:
        notice(f"No verdict matches `{rule}`. The labels in use are {some(sorted(labels), 8)}.")
    return Check(rule, sets[0].parameters, matched, planned)


def labels_of(db: Database, found: VerdictSet, queries: pa.Table) -> pa.Table:
    """subject and label, for those of a summary's `queries` that have a verdict."""
    if isinstance(classifier := _planned(found), RowClassifier):
        named = queries.rename_columns({"query_id": "id", "query": "text"})
        return classifier.judge(named).select(["subject", "label"])
    given, ids = read_verdicts(db, found, "subject", "label"), queries["query_id"]
    # A merged query that has no verdict of its own takes that of its text.
    of_texts = pa.array(map(query_id, queries["query"].to_pylist()), pa.string())
    row = pc.coalesce(*(pc.index_in(each, given["subject"]) for each in (ids, of_texts)))
    return pa.table({"subject": ids, "label": given["label"].take(row)}).drop_null()


def visible(db: Database, snapshot_filter: Filter, rule: Rule) -> list[VerdictSet]:
    """The snapshot's own verdicts for the rule, then the global ones if those are current."""
    name, source = rule.classifier, snapshot_filter.source
    anywhere = verdict_sets(db, level=rule.level, name=name)
    sets = sets_for(db, snapshot_filter.snapshot, level=rule.level, name=name)
    # Where a plug-in has set up a built-in for another snapshot, the defaults would be a guess.
    if name in IN_PLAN and not sets and not any(found.origin for found in anywhere):
        sets = [declaration(IN_PLAN[name](), snapshot_filter)]
    first = next(iter(sets or anywhere or verdict_sets(db, name=name)), None)
    if not first:
        problem = "which has not run (add --classifier FILE if it is not a built-in one). Run"
    elif first.level != rule.level:
        problem = f"which classifies {first.level}. Move the rule under `{first.level}:`, then run"
    elif not sets:
        problem = "which has run for other snapshots only. Run"
    elif why := staleness(db, snapshot_filter, first):
        problem = f"and those are stale: {why}. Run"
    else:
        return [first, *(found for found in sets[1:] if not staleness(db, snapshot_filter, found))]
    plugin = f" --classifier {shlex.quote(first.origin)}" if first and first.origin else ""
    raise StaleError(
        f"{source}: the rule `{rule}` needs verdicts of {name!r}, {problem}: "
        f"longeval-cli classify{plugin} --filter {shlex.quote(source)}"
    )


def declaration(classifier: Classifier, snapshot_filter: Filter) -> VerdictSet:
    """The set that running the classifier gives, but for the digest of any stored verdicts."""
    basis: dict[str, object] = dict.fromkeys(classifier.inputs)
    built_in, dates = planned_as(classifier), [snapshot_filter.start, snapshot_filter.end]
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
    return dates == _ALL_DATES and not owner.snapshot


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
    basis, dates = found.basis, [snapshot_filter.start, snapshot_filter.end]
    if "built_in" in basis:
        return None
    if not found.complete:
        return "they come from a trial with --limit"
    if basis.get("dates", dates) != dates and not _is_global(basis["dates"], found):
        return "they were computed for other dates"
    follows_filter = "merge" in basis or (found.snapshot and {"log", "dates"} <= basis.keys())
    if follows_filter and basis.get("merge", []) != [*snapshot_filter.merge_queries]:
        return "they were computed with other `merge_queries`"
    inputs = [words for name, words in _INPUTS.items() if name in basis]
    if inputs and not cache.get(db, found.key, inputs_digest(db, snapshot_filter, found)):
        return f"{inputs[0]} changed since"
    return None


def inputs_digest(db: Database, snapshot_filter: Filter, found: VerdictSet) -> str:
    """Of the present state of what the verdicts are computed from."""
    if "documents" in found.basis:
        return fingerprint(documents.state(db, found.snapshot))
    if "summary" in found.basis:
        return gate_digest(db, before_gate(db, snapshot_filter))
    if "log" in found.basis:
        return fingerprint(segments.view(db, *found.basis.get("dates", _ALL_DATES)).digest)
    return ""
