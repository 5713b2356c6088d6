"""Running a filter over the stored log. Every later stage reads what this selects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.columns import Ints, hash_text, numbers, run_starts, total_by
from longeval_cli.config.filters import SEARCH_LEVELS, Filter
from longeval_cli.errors import InputError
from longeval_cli.files import Json, fingerprint
from longeval_cli.ingest.records import IMPRESSION
from longeval_cli.progress import notice
from longeval_cli.selection.counts import Counts, concatenate, count_all
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.gate import aliases, final_totals, narrow, require_some
from longeval_cli.selection.reading import PAGE, LogReader
from longeval_cli.selection.rules import Check, load_rules, rules_state
from longeval_cli.selection.screening import Screened, screen, unpacked
from longeval_cli.selection.summary import Summary, load_summary, save_summary
from longeval_cli.spool import Spool, Ticket, regrouped, spooling
from longeval_cli.store import log
from longeval_cli.store.database import Database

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
    """The filter's summary: the stored one if nothing has changed, else a new one."""
    if need_clicks:
        require_click_types(snapshot_filter)
    log.require_whole(db)
    rules = rules_state(db, snapshot_filter, *SEARCH_LEVELS, "queries")
    basis = fingerprint(log.revision(db), snapshot_filter.describe(), rules)
    summary = load_summary(db, snapshot_filter.snapshot, basis)
    if summary is None:
        with selecting(db, snapshot_filter) as selected:
            counts = selected.counts()
        summary = Summary(selected.selection, selected.funnel, selected.queries, counts)
        save_summary(db, snapshot_filter.snapshot, basis, summary)
    if need_clicks:
        require_some(summary.funnel, snapshot_filter, "clicks")
    return summary


@contextmanager
def selecting(db: Database, snapshot_filter: Filter, page: int = PAGE) -> Iterator[Selected]:
    reader = LogReader(db, page)
    checks = load_rules(db, snapshot_filter, *SEARCH_LEVELS)
    query_checks = load_rules(db, snapshot_filter, "queries")
    check_click_types(log.interaction_types(db), snapshot_filter)
    totals = _Totals(reader.queries, f"{snapshot_filter.privacy.count_by}_id")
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
        require_some(funnel, snapshot_filter)
        queries = final_totals(table, snapshot_filter).filter(keep)
        del reader, totals, table, batch, screened  # the caller needs the memory
        new_query = np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32)
        description = describe(snapshot_filter, [*checks, *query_checks])
        yield Selected(description, tuple(funnel), queries, spool, tickets, new_query)


def describe(snapshot_filter: Filter, checks: Sequence[Check]) -> Json:
    parameters = {check.rule.classifier: check.parameters for check in checks}
    return snapshot_filter.describe() | {"classifiers": dict(sorted(parameters.items()))}


def require_click_types(snapshot_filter: Filter) -> None:
    if not snapshot_filter.click_types:
        raise InputError(
            f"{snapshot_filter.source} must say which interactions are clicks: add a line such as "
            "`click_types: [click]`. `longeval-cli database-status` lists the log's types."
        )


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


class _Totals:
    """Sums of the tallies, and distinct users, per query."""

    def __init__(self, queries: pa.Table, who: str) -> None:
        self._queries, self._who = queries, who
        self._sums: dict[str, Ints] = defaultdict(lambda: np.zeros(queries.num_rows, np.int64))
        self._users: list[Ints] = []
        self._aliases: list[pa.Table] = []
        self._bits = 63 - queries.num_rows.bit_length()

    def add(self, screened: Screened) -> None:
        searches, kept = screened.batch.searches, screened.searches[-1]
        query = numbers(searches["query"])
        for name, values in screened.tallies().items():
            self._sums[name] += total_by(query, values, self._queries.num_rows)
        self._users.append((query.astype(np.int64) << self._bits | self._hash(searches))[kept])
        if self._who == "user_id":
            self._aliases.append(aliases(searches))

    def _hash(self, searches: pa.Table, column: str = "") -> Ints:
        """Two users whose hashes agree count as one, which can only make the gate stricter."""
        hashes = hash_text(searches[column or self._who]) >> np.uint64(64 - self._bits)
        return hashes.astype(np.int64)

    def table(self) -> pa.Table:
        keys = np.concatenate(self._users)
        if self._aliases and (known := aliases(pa.concat_tables(self._aliases))).num_rows:
            user = keys & (1 << self._bits) - 1
            row = numbers(pc.index_in(user, value_set=pa.array(self._hash(known))).fill_null(-1))
            keys += np.where(row < 0, 0, self._hash(known, "known_as")[row] - user)
        keys.sort()
        users = np.bincount(keys[run_starts(keys)] >> self._bits, minlength=self._queries.num_rows)
        columns = dict(zip(self._queries.column_names, self._queries.columns, strict=True))
        return pa.table(columns | {"users": users} | self._sums)
