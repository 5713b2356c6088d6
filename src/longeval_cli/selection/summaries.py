"""Running the plan on the stored log, and keeping its summary for every later stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import TypeVar

from longeval_cli.config.filters import SEARCH_LEVELS, AnyFilter, Filter, Strong, as_filter
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.selection.classifiers.manual import check_stored_reviews
from longeval_cli.selection.counts import Counts
from longeval_cli.selection.funnel import CAP, Remaining, require_some
from longeval_cli.selection.plan import Plan
from longeval_cli.selection.rules import Check
from longeval_cli.selection.summary import Selection, Summary, describe, with_least_users
from longeval_cli.selection.verdicts import (
    before_gate,
    gate_digest,
    load_check,
    load_rules,
    view_for,
)
from longeval_cli.store import cache, log
from longeval_cli.store.database import Database
from longeval_cli.store.segments import LogView
from longeval_cli.support.errors import InputError, StaleError
from longeval_cli.support.terminal import notice

Selected = TypeVar("Selected", bound=Selection)


def summarize(db: Database, snapshot_filter: AnyFilter, need_clicks: bool = False) -> Summary:
    """The filter's summary. The log is read only if something before the gate has changed."""
    snapshot_filter = as_filter(snapshot_filter)
    if need_clicks:
        require_click_types(snapshot_filter)
    early, late = _phases(db, snapshot_filter)
    summary = _reviewed(gate_summary(db, early), snapshot_filter, late, need_clicks)
    if need_clicks:
        require_capped(summary, snapshot_filter)
    return summary


def require_capped(summary: Summary, snapshot_filter: Filter) -> None:
    """Before labels are made."""
    cap = snapshot_filter.max_searches_per_user
    if cap and all(step.step != f"{CAP} {cap}" for step in summary.funnel):
        raise StaleError(
            f"Version 0.1.0 made the aggregate for {snapshot_filter.source}, and counted all of a "
            "user's repeated searches, so one person could decide a label. Run `longeval-cli "
            f"aggregate` again or, to keep those counts, add `{CAP}: null` to the filter."
        )


def gate_summary(db: Database, early: Filter) -> Summary:
    """Of a filter from `before_gate`: the stored summary if nothing has changed, else a new one."""
    digest, cap = gate_digest(db, early), early.max_searches_per_user
    entry = cache.get(db, cache.SUMMARIES + early.snapshot, digest)
    if entry and entry.details["selection"].get(CAP, cap) == cap:
        funnel = tuple(Remaining(**step) for step in entry.details["funnel"])
        counts = Counts(*(entry.parts[field.name] for field in fields(Counts)))
        summary = Summary(entry.details["selection"], funnel, entry.parts["queries"], counts)
        if "clickers" not in summary.queries.column_names:
            summary = with_least_users(summary)
    elif log.is_aggregated(db):
        raise StaleError(
            f"{db.name} holds no aggregate for {early.source} as it is now, and no searches to "
            "make one from. Run `longeval-cli aggregate` with this filter."
        )
    else:
        with _gate_plan(db, early) as plan:
            summary = plan.summary()
        keep_summary(db, early, digest, summary)
    require_some(summary.funnel, early)
    return summary


def keep_summary(db: Database, early: Filter, digest: str, summary: Summary) -> None:
    """Unless its inputs changed meanwhile: it must not bring back a user who was just forgotten."""
    details = {"selection": summary.selection, "funnel": [*map(vars, summary.funnel)]}
    parts = {"queries": summary.queries, **vars(summary.counts)}
    with db.writing():
        if gate_digest(db, early) != digest:
            raise StaleError("The log changed while it was being read. Run this command again.")
        cache.put(db, cache.SUMMARIES + early.snapshot, digest, details, parts)


def save_aggregate(db: Database, early: Filter, summary: Summary) -> None:
    """Into a database that is marked as aggregated. Verdicts on the earlier summary go stale."""
    with db.writing():
        keep_summary(db, early, gate_digest(db, early), summary)
        for scope in {early.snapshot, ""}:
            cache.clear(db, f"verdicts/queries/{scope}/")


@contextmanager
def selecting(db: Database, snapshot_filter: AnyFilter) -> Iterator[tuple[Plan, Selection]]:
    """The queries and clicks that `summarize` selects, while their sessions are still at hand."""
    require_click_types(snapshot_filter := as_filter(snapshot_filter))
    log.require_searches(db)
    early, late = _phases(db, snapshot_filter)
    with _gate_plan(db, early) as plan:
        yield plan, _reviewed(plan.selection(), snapshot_filter, late, need_clicks=True)


@contextmanager
def open_plan(
    view: LogView, snapshot_filter: Filter, checks: Sequence[Check] = ()
) -> Iterator[Plan]:
    from longeval_cli.engine.duck import open_duckdb  # slow to load, and a kept summary needs none

    with open_duckdb() as engine:
        engine.join_as_written()
        engine.load(view)
        yield Plan(engine, snapshot_filter, checks)


@contextmanager
def _gate_plan(db: Database, early: Filter) -> Iterator[Plan]:
    checks = load_rules(db, early, *SEARCH_LEVELS, "queries")
    check_click_types(log.interaction_types(db), early)
    view = view_for(db, early, (each for check in checks for each in check.classifiers))
    with open_plan(view, early, checks) as plan:
        yield plan


def _phases(db: Database, snapshot_filter: Filter) -> tuple[Filter, list[Check]]:
    """The filter up to its privacy gate, and the rules that come after that."""
    log.require_whole(db)
    check_stored_reviews(db, snapshot_filter)
    early = before_gate(db, snapshot_filter)
    late = (rule for rule in snapshot_filter.rules if rule not in early.rules)
    return early, [load_check(db, snapshot_filter, rule) for rule in late]


def _reviewed(
    selected: Selected, snapshot_filter: Filter, late: Sequence[Check], need_clicks: bool
) -> Selected:
    parameters = dict(selected.selection["classifiers"])
    for check in late:
        selected = selected.narrowed(str(check.rule), check.passes(selected.queries["query_id"]))
        parameters[check.rule.classifier] = check.parameters
    require_some(selected.funnel, snapshot_filter)
    if need_clicks:
        require_some(selected.funnel, snapshot_filter, "clicks")
    return replace(selected, selection=describe(snapshot_filter, parameters))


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
