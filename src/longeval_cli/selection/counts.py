"""Query sessions, and the integer counts that they reduce to. Pure, and the same in any order.

This is the plan's last step, and it also counts a click export. It is a batch function because SQL
takes several times as long to open every ranking.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from longeval_cli.support import columns
from longeval_cli.support.arrays import Flags, Ints, places_within, run_sums
from longeval_cli.support.columns import numbers, run_starts, whole
from longeval_cli.support.times import DAY

FOLDS = 10  # a session is held out when its draw divides by this
SAMPLE_PER_QUERY = 2000
UNKNOWN_RANK = 0  # in every cell of a log without rankings
BITS = 62  # the plan gives the clicks down to this place as `bits`, and the others as `places`

CELLS = pa.schema(
    {"pair": pa.int32(), "rank": pa.int16(), "previous_click": pa.int16(), "held_out": pa.bool_()}
    | dict.fromkeys(("impressions", "clicks"), pa.int32())
)
VOLUME = pa.schema(dict.fromkeys(("query", "day", "sessions", "clicks"), pa.int32()))

# The tables of `Counts`, and perhaps `viewers`: for each `pair`, enough of those who saw it.
Tables = dict[str, pa.Table]
# The `Tables` of some sessions of the queries from `lowest` to `highest`, as Arrow's bytes.
PARTS = pa.schema(
    dict.fromkeys(("lowest", "highest"), pa.int32())
    | dict.fromkeys(("pairs", "cells", "sample", "volume", "viewers"), pa.binary())
)
_SESSIONS_PER_PART = 8000
_CELLS_BEFORE_MERGING = 2_000_000
# For each signal, columns of `Counts.pairs`: the clickers who could give it, those who did, and
# those who did on any result of the query.
SIGNALS = {
    "types": ("visitors", "acted", "acted_on_query"),
    "dwell": ("timed", "stayed", "stayed_on_query"),
}


@dataclass(frozen=True)
class QuerySessions:
    """Displayed rankings with their clicks. The items of all sessions lie end to end.

    A click on a document that is shown twice belongs to its first showing.
    """

    query: Ints  # per session: a row in some table of queries that is sorted by id
    time: Ints
    draw: Ints  # a hash of the search id, below 2**63
    length: Ints  # at least 1
    doc_id: pa.Array  # per item
    rank: Ints  # from 1, rising within a session, with gaps where a result is unknown
    clicked: Flags


@dataclass(frozen=True)
class Counts:
    """All that a click model needs. Every table is sorted by its leading columns.

    pairs:  query, doc_id; and from the plan the users who were shown it, counted up to `min_users`,
            and the filter's `SIGNALS`
    cells:  pair, rank, previous_click (the rank of the nearest click above, or 0), held_out;
            impressions, clicks
    sample: query, draw; and the lists pairs, ranks, clicks. A query's sessions with the
            `SAMPLE_PER_QUERY` lowest draws, for models that need whole sessions.
    volume: query, day (since 1970); sessions, clicks

    `pair` is a row of `pairs`. A document's second showing in one ranking is left out.
    """

    pairs: pa.Table
    cells: pa.Table
    sample: pa.Table
    volume: pa.Table

    def renumbered(self, new_query: Ints) -> Self:
        """With query `q` as `new_query[q]`, which keeps the order, or dropped where that is -1."""

        def kept(table: pa.Table, column: str, new: Ints) -> pa.Table:
            codes = new[numbers(table[column])].astype(np.int32)
            return table.set_column(0, column, [codes]).filter(codes >= 0)

        stays = new_query[numbers(self.pairs["query"])] >= 0
        new_pair = np.where(stays, np.cumsum(stays) - 1, -1).astype(np.int32)
        return type(self)(
            kept(self.pairs, "query", new_query),
            kept(self.cells, "pair", new_pair),
            with_pairs(kept(self.sample, "query", new_query), new_pair),
            kept(self.volume, "query", new_query),
        )


def unpacked(sessions: pa.Table | pa.RecordBatch) -> QuerySessions:
    """The plan's `sessions`, with an entry for each displayed result."""
    rankings, places = whole(sessions["ranking"]), whole(sessions["places"])
    doc_id, length = rankings.flatten(), numbers(rankings.value_lengths())
    rank = places_within(length) + np.repeat(numbers(sessions["first_rank"]), length)
    starts, clicks = np.cumsum(length) - length, numbers(places.value_lengths().fill_null(0))
    clicked = np.zeros(len(doc_id), bool)
    clicked[np.repeat(starts, clicks) + numbers(places.flatten()) - 1] = True
    bits = numbers(sessions["bits"]).astype(np.int64)
    for place in range(int(bits.max(initial=0)).bit_length()):
        clicked[starts[bits >> place & 1 > 0] + place] = True
    known = ~columns.is_empty(doc_id)
    if not known.all():
        length = np.add.reduceat(known, starts, dtype=np.int32)
        doc_id, rank, clicked = doc_id.filter(known), rank[known], clicked[known]
    draw = (columns.hash_text(sessions["search_id"]) >> np.uint64(1)).astype(np.int64)
    query, time = numbers(sessions["query"]), numbers(sessions["time"])
    return QuerySessions(query, time, draw, length, doc_id, rank, clicked)


def in_parts(sessions: pa.Table, enough: int) -> pa.Table:
    """Count a batch of the plan's `sessions`. If it is sorted by query, few `PARTS` overlap.

    Neighbouring queries are counted together, so their documents fit the CPU's cache.
    """
    query = numbers(sessions["query"])
    starts = np.flatnonzero(run_starts(query))
    # The first and the last query may go on in other batches, so each is a part of its own.
    cuts = {0, *starts[1:2], *starts[run_starts(starts // _SESSIONS_PER_PART)], starts[-1]}
    rows = []
    for start, end in pairwise([*sorted(cuts), len(query)]):
        shown = _showings(unpacked(sessions[start:end]))
        person = pa.array(columns.hash_text(sessions["person"][start:end])).dictionary_encode()
        seen_by = person.take(whole(shown["sample"]["pairs"]).value_parent_indices())
        tables = _added(shown) | {"viewers": _viewers(shown["cells"]["pair"], seen_by, enough)}
        row = {name: columns.to_bytes(table).to_pybytes() for name, table in tables.items()}
        rows.append(row | {"lowest": query[start:end].min(), "highest": query[start:end].max()})
    return pa.Table.from_pylist(rows, PARTS)


def from_parts(parts: pa.Table, enough: int) -> Counts:
    """Add up what `in_parts` made. Only parts that share a query are merged, and then freed."""
    groups: list[list[pa.Table]] = []
    reached = -1
    for row in np.argsort(numbers(parts["lowest"])).tolist():
        if parts["lowest"][row].as_py() > reached:
            groups.append([])
        groups[-1].append(parts.slice(row, 1))
        reached = max(reached, parts["highest"][row].as_py())
    del parts
    taken = (_with_users(groups.pop(0), enough) for _ in range(len(groups)))
    return Counts(**_joined(taken)) if groups else count_all(())


def _with_users(group: Sequence[pa.Table], enough: int) -> Tables:
    names = PARTS.names[2:]
    parts = [{name: columns.from_bytes(p[name][0].as_buffer()) for name in names} for p in group]
    tables = _merged(parts) if parts[1:] else parts[0]
    viewers = tables.pop("viewers")
    if parts[1:]:  # a person may be in several
        viewers = _viewers(viewers["pair"], viewers["person"], enough)
    users = np.bincount(numbers(viewers["pair"])).astype(np.int32)
    return tables | {"pairs": tables["pairs"].append_column("users", [users])}


def _viewers(pair: columns.Column, person: columns.Column, enough: int) -> pa.Table:
    """By pair, up to `enough` distinct persons."""
    code, people = columns.encode(person)
    keys = np.sort(numbers(pair).astype(np.int64) << 32 | code)
    keys = keys[run_starts(keys)]
    keys = keys[places_within(np.bincount(keys >> 32)) < enough]
    return pa.table({"pair": np.int32(keys >> 32), "person": people.take(keys & 0xFFFFFFFF)})


def count_all(batches: Iterable[QuerySessions]) -> Counts:
    """The counts of all these sessions, in memory that follows the result and not the log."""
    none = np.zeros(0, np.int64)
    empty = QuerySessions(none, none, none, none, pa.array([], pa.string()), none, none > 0)
    parts = [_showings(empty)]
    for batch in batches:
        parts.append(_showings(batch, in_order=False))
        waiting = sum(len(part["cells"]) for part in parts[1:])
        if waiting > max(len(parts[0]["cells"]), _CELLS_BEFORE_MERGING):
            parts = [_merged(parts)]
    return Counts(**_merged(parts))


def _showings(sessions: QuerySessions, *, in_order: bool = True) -> Tables:
    """Not yet added up: a cell for each showing, and each session in `sample` and `volume`."""
    query, draw = sessions.query.astype(np.int32), sessions.draw.astype(np.int64)
    session = np.repeat(np.arange(len(query)), sessions.length)
    pair, pairs = _numbered(query[session], sessions.doc_id, in_order=in_order)
    rank, clicked, keys = sessions.rank.astype(np.int16), sessions.clicked, session << 32 | pair
    if not run_starts(np.sort(keys)).all():
        first = np.sort(np.unique(keys, return_index=True)[1])
        session, pair, rank, clicked = session[first], pair[first], rank[first], clicked[first]
    latest_click = np.maximum.accumulate(session << 15 | rank * clicked) & 0x7FFF
    previous_click = np.roll(latest_click, 1) * ~run_starts(session)
    ones, clicks = np.ones_like(pair), clicked.astype(np.int32)
    cells = [pair, rank, previous_click, (draw % FOLDS == 0)[session], ones, clicks]
    offsets = np.searchsorted(session, np.arange(len(query) + 1)).astype(np.int32)
    lists = [pa.ListArray.from_arrays(offsets, values) for values in (pair, rank, clicked)]
    day, per_session = sessions.time // DAY, np.add.reduceat(clicks, offsets[:-1])
    return {
        "pairs": pairs,
        "cells": pa.table(cells, schema=CELLS),
        "sample": pa.table([query, draw, *lists], ["query", "draw", "pairs", "ranks", "clicks"]),
        "volume": pa.table([query, day, np.ones_like(query), per_session], schema=VOLUME),
    }


def _numbered(query: Ints, doc_id: columns.Column, *, in_order: bool) -> tuple[Ints, pa.Table]:
    """The number of each row's pair, and the distinct pairs. Putting them in order is slow."""
    encode = columns.encode_sorted if in_order else columns.encode
    doc, doc_ids = encode(doc_id)
    pair, keys = encode(pa.array(query.astype(np.int64) << 32 | doc))
    query, doc = numbers(keys) >> 32, numbers(keys) & 0xFFFFFFFF
    return pair, pa.table({"query": query.astype(np.int32), "doc_id": doc_ids.take(doc)})


def _added(tables: Tables) -> Tables:
    sample = tables["sample"]
    query, by_draw = numbers(sample["query"]), np.argsort(numbers(sample["draw"]))
    order = by_draw[np.argsort(query[by_draw], kind="stable")]
    return tables | {
        "cells": totals(tables["cells"], keys=4),
        "sample": sample.take(order[places_within(np.bincount(query)) < SAMPLE_PER_QUERY]),
        "volume": totals(tables["volume"], keys=2),
    }


def totals(table: pa.Table, keys: int) -> pa.Table:
    """Sorted by its first `keys` columns, which fit 63 bits, with equal rows added up."""
    key, bits = np.zeros(len(table), np.int64), len(table).bit_length()
    for column in map(numbers, table.columns[:keys]):  # one at a time, to spare memory
        key *= int(column.max(initial=0)) - int(column.min(initial=0)) + 1
        key += column
    if np.abs(key).max(initial=0) >> (63 - bits):
        order = np.argsort(key)
    else:  # there is room for the row's number, and plain sorting is several times as quick
        order = np.sort(key << bits | np.arange(len(key))) & ((1 << bits) - 1)
    starts = np.flatnonzero(run_starts(key[order]))
    first = order[starts]
    distinct = (numbers(column)[first] for column in table.columns[:keys])
    sums = (run_sums(numbers(column)[order], starts) for column in table.columns[keys:])
    return pa.table([*distinct, *sums], schema=table.schema)


def _merged(parts: Sequence[Tables]) -> Tables:
    """Add up parts whose queries are numbered alike."""
    joined = _joined(parts)
    query, doc_id = joined["pairs"].columns
    new_pair, pairs = _numbered(numbers(query), doc_id, in_order=True)
    return _added(_moved(joined, new_pair) | {"pairs": pairs})


def _joined(parts: Iterable[Tables]) -> Tables:
    """End to end. That is their sum if each part's queries come after those of the one before."""
    moved, start = [], 0
    for part in parts:
        moved.append(_moved(part, np.arange(start, start + len(part["pairs"]), dtype=np.int32)))
        start += len(part["pairs"])
    return {name: pa.concat_tables(part[name] for part in moved) for name in moved[0]}


def _moved(tables: Tables, new_pair: Ints) -> Tables:
    """With `new_pair[p]` wherever they refer to pair `p`."""
    moved = tables | {"sample": with_pairs(tables["sample"], new_pair)}
    for name in tables.keys() & {"cells", "viewers"}:
        moved[name] = tables[name].set_column(0, "pair", [new_pair[numbers(tables[name]["pair"])]])
    return moved


def with_pairs(sample: pa.Table, new_pair: Ints) -> pa.Table:
    lists = whole(sample["pairs"])
    offsets = numbers(lists.offsets)
    renumbered = pa.ListArray.from_arrays(offsets - offsets[0], new_pair[numbers(lists.flatten())])
    return sample.set_column(2, "pairs", [renumbered])
