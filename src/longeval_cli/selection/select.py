"""Running a filter over the stored log. Every later stage reads what this selects."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, Filter
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.selection.counts import Counts, concatenate, count_all
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.gate import final_totals, narrow, require_some, review
from longeval_cli.selection.phases import before_gate, checks_after_gate, gate_basis
from longeval_cli.selection.reading import PAGE, LogReader
from longeval_cli.selection.reviews import check_stored_reviews
from longeval_cli.selection.rules import Check, load_rules
from longeval_cli.selection.screening import screen, unpacked
from longeval_cli.selection.summary import Summary, load_summary, save_summary
from longeval_cli.selection.totals import Totals
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Flags, Ints, numbers
from longeval_cli.support.errors import InputError, StaleError
from longeval_cli.support.files import Json
from longeval_cli.support.progress import notice
from longeval_cli.support.spool import Spool, Ticket, regrouped, spooling

_SEARCHES_PER_GROUP = 16_000
_MOST_GROUPS = 400


@dataclass(frozen=True)
class Selected:
    """A selection while its sessions are still at hand. The fields are those of `Summary`."""

    selection: Json
    funnel: tuple[Step, ...]
    queries: pa.Table
    _spool: Spool
    _tickets: list[Ticket]
    _new_query: Ints

    def sessions(self) -> Iterator[pa.Table]:
        """Batches of `Screened.sessions`, whose `query` is a row of `queries`."""
        for table in map(self._spool.get, self._tickets):
            query = self._new_query[numbers(table["query"])]
            yield table.set_column(2, "query", [query]).filter(query >= 0)

    def counts(self) -> Counts:
        """A few queries at a time: their documents fit the CPU's cache, and nothing is merged."""
        searches = np.cumsum(numbers(self.queries["searches"]))
        size = max(_SEARCHES_PER_GROUP, searches[-1] // _MOST_GROUPS)
        group = (searches // size).astype(np.int16)
        tables = (table.drop_columns("session_id") for table in self.sessions())
        groups = regrouped((table, group[numbers(table["query"])]) for table in tables)
        return concatenate(count_all(map(unpacked, batches)) for batches in groups)


def summarize(db: Database, snapshot_filter: Filter, need_clicks: bool = False) -> Summary:
    """The filter's summary. The log is read only if something before the gate has changed."""
    if need_clicks:
        require_click_types(snapshot_filter)
    log.require_whole(db)
    check_stored_reviews(db, snapshot_filter)
    early = before_gate(db, snapshot_filter)
    late = checks_after_gate(db, snapshot_filter, early)
    gated = gate_summary(db, early)
    steps, keep = review(gated.queries, late)
    require_some(funnel := (*gated.funnel, *steps), snapshot_filter)
    if need_clicks:
        require_some(funnel, snapshot_filter, "clicks")
    selection = describe(snapshot_filter, gated.selection["classifiers"] | _parameters(late))
    if keep.all():
        return replace(gated, selection=selection, funnel=funnel)
    counts = gated.counts.renumbered(_renumbering(keep))
    return Summary(selection, funnel, gated.queries.filter(keep), counts)


def gate_summary(db: Database, early: Filter) -> Summary:
    """Of a filter from `before_gate`: the stored summary if nothing has changed, else a new one."""
    basis = gate_basis(db, early)
    if summary := load_summary(db, early.snapshot, basis):
        return summary
    if log.is_aggregated(db):
        raise StaleError(
            f"{db.name} holds no aggregate for {early.source} as it is now, and no searches to "
            "make one from. Run `longeval-cli aggregate` with this filter."
        )
    with _selecting(db, early, PAGE) as selected:
        counts = selected.counts()
    summary = Summary(selected.selection, selected.funnel, selected.queries, counts)
    save_summary(db, early.snapshot, basis, summary)
    return summary


def selecting(
    db: Database, snapshot_filter: Filter, page: int = PAGE
) -> AbstractContextManager[Selected]:
    check_stored_reviews(db, snapshot_filter)
    return _selecting(db, snapshot_filter, page)


@contextmanager
def _selecting(db: Database, snapshot_filter: Filter, page: int) -> Iterator[Selected]:
    log.require_searches(db)
    reader, early = LogReader(db, page), before_gate(db, snapshot_filter)
    checks = load_rules(db, early, *SEARCH_LEVELS)
    query_checks = load_rules(db, early, "queries")
    late = checks_after_gate(db, snapshot_filter, early)
    check_stored_click_types(db, snapshot_filter)
    totals = Totals(reader.queries, f"{snapshot_filter.privacy.count_by}_id")
    with spooling() as spool:
        tickets = []
        for batch in reader.batches(snapshot_filter.start, snapshot_filter.end):
            screened = screen(batch, snapshot_filter.click_types, checks)
            totals.add(screened)
            tickets.append(spool.put(screened.sessions()))
        if not tickets:
            require_some([Step("dates", 0, 0, 0)], snapshot_filter)
        table = totals.table()
        funnel, keep = narrow(table, snapshot_filter, query_checks)
        queries = final_totals(table, snapshot_filter).filter(keep)
        steps, reviewed = review(queries, late)
        require_some(funnel := [*funnel, *steps], snapshot_filter)
        keep[np.flatnonzero(keep)], queries = reviewed, queries.filter(reviewed)
        del reader, totals, table, batch, screened  # the caller needs the memory
        selection = describe(snapshot_filter, _parameters([*checks, *query_checks, *late]))
        yield Selected(selection, tuple(funnel), queries, spool, tickets, _renumbering(keep))


def describe(snapshot_filter: Filter, parameters: dict[str, Json]) -> Json:
    """A manifest's `selection`, given the parameters of the classifiers by their names."""
    return snapshot_filter.describe() | {"classifiers": dict(sorted(parameters.items()))}


def _parameters(checks: Sequence[Check]) -> dict[str, Json]:
    return {check.rule.classifier: check.parameters for check in checks}


def _renumbering(keep: Flags) -> Ints:
    return np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32)


def require_click_types(snapshot_filter: Filter) -> None:
    if not snapshot_filter.click_types:
        raise InputError(
            f"{snapshot_filter.source} must say which interactions are clicks: add a line such as "
            "`click_types: [click]`. `longeval-cli database-status` lists the log's types."
        )


def check_stored_click_types(db: Database, snapshot_filter: Filter) -> None:
    """Counting the types reads every interaction, so that is done only if one is missing."""
    wanted = snapshot_filter.click_types
    if IMPRESSION in wanted or not all(log.has_interaction_type(db, kind) for kind in wanted):
        check_click_types(log.interaction_types(db), snapshot_filter)


def check_click_types(present: dict[str, int], snapshot_filter: Filter) -> None:
    """A type that the log lacks is an error whenever it could be a slip for one that it has."""
    absent = ", ".join(repr(kind) for kind in snapshot_filter.click_types if kind not in present)
    problem = f"{snapshot_filter.source}: no interaction has the click type {absent}."
    if IMPRESSION in snapshot_filter.click_types:
        raise InputError(f"{snapshot_filter.source}: an impression is a showing, not a click type.")
    if absent and present.keys() - {*snapshot_filter.click_types, IMPRESSION}:
        listed = ", ".join(f"{kind or '(no type)'} ({n:,})" for kind, n in present.items())
        raise InputError(f"{problem} The log has: {listed}.")
    if absent:
        notice(problem)
