"""Running the plan on the stored log, and keeping its summary for every later stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace

from longeval_cli.config.filters import GATE_LEVELS, AnyFilter, Filter, Level, Strong, as_filter
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.selection import verdicts
from longeval_cli.selection.classifiers.manual import check_stored_reviews
from longeval_cli.selection.counts import Counts
from longeval_cli.selection.funnel import CAP, Remaining, require_some
from longeval_cli.selection.plan import Check, Plan, classifiers_of
from longeval_cli.selection.summary import Summary, describe, with_least_users
from longeval_cli.store import cache, log, segments
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, StaleError
from longeval_cli.support.terminal import notice


def summarize(db: Database, snapshot_filter: AnyFilter, need_clicks: bool = False) -> Summary:
    """The filter's summary. The log is read only if something before the gate has changed."""
    snapshot_filter = as_filter(snapshot_filter)
    if need_clicks:
        require_click_types(snapshot_filter)
    early, late = _phases(db, snapshot_filter)
    summary = _reviewed(gate_summary(db, early), snapshot_filter, late)
    if need_clicks:
        require_some(summary.funnel, snapshot_filter.source, "clicks")
        require_capped(summary, snapshot_filter)
    return summary


@contextmanager
def selecting(db: Database, snapshot_filter: AnyFilter) -> Iterator[tuple[Plan, Summary]]:
    """The queries and clicks that `summarize` selects, while their sessions are still at hand."""
    require_click_types(snapshot_filter := as_filter(snapshot_filter))
    log.require_searches(db)
    early, late = _phases(db, snapshot_filter)
    with open_plan(db, early) as plan:
        selected = _reviewed(plan.selection, snapshot_filter, late)
        require_some(selected.funnel, snapshot_filter.source, "clicks")
        yield plan, selected


def _phases(db: Database, snapshot_filter: Filter) -> tuple[Filter, list[Check]]:
    """The filter up to its privacy gate, and the rules that come after that."""
    log.require_whole(db)
    check_stored_reviews(db, snapshot_filter)
    early = verdicts.before_gate(db, snapshot_filter)
    late = (rule for rule in snapshot_filter.rules if rule not in early.rules)
    return early, [verdicts.load_check(db, snapshot_filter, rule) for rule in late]


def _reviewed(selected: Summary, snapshot_filter: Filter, late: Sequence[Check]) -> Summary:
    parameters = dict(selected.selection["classifiers"])
    for check in late:
        selected = selected.narrowed(str(check.rule), check.passes(selected.queries["query_id"]))
        parameters[check.rule.classifier] = check.parameters
    require_some(selected.funnel, snapshot_filter.source)
    return replace(selected, selection=describe(snapshot_filter, parameters))


def gate_summary(db: Database, early: Filter) -> Summary:
    """Of a filter from `before_gate`: the stored summary if nothing has changed, else a new one."""
    digest, cap = verdicts.gate_digest(db, early), early.max_searches_per_user
    entry = cache.get(db, cache.SUMMARIES + early.snapshot, digest)
    if entry and entry.details["selection"].get(CAP, cap) == cap:
        funnel = tuple(Remaining(**step) for step in entry.details["funnel"])
        counts = Counts(*(entry.parts[field.name] for field in fields(Counts)))
        summary = Summary(entry.details["selection"], funnel, entry.parts["queries"], counts)
    elif log.is_aggregated(db):
        raise StaleError(
            f"{db.name} holds no aggregate for {early.source} as it is now, and no searches to "
            "make one from. Run `longeval-cli aggregate` with this filter."
        )
    else:
        with open_plan(db, early) as plan:
            keep_summary(db, early, digest, summary := plan.summary())
    require_some(summary.funnel, early.source)
    return summary if "clickers" in summary.queries.column_names else with_least_users(summary)


def keep_summary(db: Database, early: Filter, digest: str, summary: Summary) -> None:
    """Unless its inputs changed meanwhile: it must not bring back a user who was just forgotten."""
    details = {"selection": summary.selection, "funnel": [*map(vars, summary.funnel)]}
    parts = {"queries": summary.queries, **vars(summary.counts)}
    with db.writing():
        if verdicts.gate_digest(db, early) != digest:
            raise StaleError("The log changed while it was being read. Run this command again.")
        cache.put(db, cache.SUMMARIES + early.snapshot, digest, details, parts)


@contextmanager
def open_plan(db: Database, early: Filter, levels: Sequence[Level] = GATE_LEVELS) -> Iterator[Plan]:
    """With the filter's rules at these `levels`."""
    from longeval_cli.engine.duck import open_duckdb  # slow to load, and a kept summary needs none

    checks = verdicts.load_rules(db, early, *levels)
    check_click_types(segments.view(db).interaction_types, early)
    with open_duckdb() as engine:
        engine.join_as_written()
        engine.load(verdicts.view_for(db, early, classifiers_of(checks)))
        yield Plan(engine, early, checks)


def require_capped(summary: Summary, snapshot_filter: Filter) -> None:
    """Before labels are made."""
    cap = snapshot_filter.max_searches_per_user
    if cap and all(step.step != f"{CAP} {cap}" for step in summary.funnel):
        raise StaleError(
            f"Version 0.1.0 made the aggregate for {snapshot_filter.source}, and counted all of a "
            "user's repeated searches, so one person could decide a label. Run `longeval-cli "
            f"aggregate` again or, to keep those counts, add `{CAP}: null` to the filter."
        )


def require_click_types(snapshot_filter: Filter) -> None:
    if not snapshot_filter.click_types:
        raise InputError(
            f"{snapshot_filter.source} must say which interactions are clicks: add a line such as "
            "`click_types: [click]`. `longeval-cli database-status` lists the log's types."
        )


def check_click_types(present: dict[str, int], snapshot_filter: Filter) -> None:
    """A type that the log lacks is an error whenever it could be a slip for one that it has."""
    clicks, strong = snapshot_filter.click_types, (snapshot_filter.strong or Strong()).types
    if IMPRESSION in (*clicks, *strong):
        raise InputError(f"{snapshot_filter.source}: an impression is a showing, not a click type.")
    for what, named in (("click type", clicks), ("strong type", strong)):
        absent = ", ".join(repr(kind) for kind in named if kind not in present)
        problem = f"{snapshot_filter.source}: no interaction has the {what} {absent}."
        if absent and present.keys() - {*clicks, *named, IMPRESSION}:
            listed = ", ".join(f"{kind or '(no type)'} ({n:,})" for kind, n in present.items())
            raise InputError(f"{problem} The log has: {listed}.")
        if absent:
            notice(problem)
