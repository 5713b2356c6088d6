"""Query sessions, and the integer counts that they reduce to. Pure, and the same in any order.

This is the plan's last step, and it also counts a click export. It is a batch function because SQL
takes several times as long to open every ranking.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.support.columns import (
    Flags,
    Ints,
    encode_sorted,
    from_bytes,
    hash_text,
    inverse,
    is_empty,
    numbers,
    places_within,
    run_starts,
    to_bytes,
    whole,
)
from longeval_cli.support.times import DAY

FOLDS = 10  # a session is held out when its draw divides by this
SAMPLE_PER_QUERY = 2000
UNKNOWN_RANK = 0  # in every cell of a log without rankings
BITS = 62  # the plan gives the clicks down to this place as `bits`, and the others as `places`

# The `Counts` of some sessions of the queries from `lowest` to `highest`, as Arrow's bytes.
PARTS = pa.schema(
    dict.fromkeys(("lowest", "highest"), pa.int32())
    | dict.fromkeys(("pairs", "cells", "sample", "volume", "viewers"), pa.binary())
)
_SESSIONS_PER_PART = 8000
_CELLS_BEFORE_MERGING = 2_000_000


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
            and the filter's `people.SIGNALS`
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
    known = ~is_empty(doc_id)
    if not known.all():
        length = np.add.reduceat(known, starts, dtype=np.int32)
        doc_id, rank, clicked = doc_id.filter(known), rank[known], clicked[known]
    draw = (hash_text(sessions["search_id"]) >> np.uint64(1)).astype(np.int64)
    query, time = numbers(sessions["query"]), numbers(sessions["time"])
    return QuerySessions(query, time, draw, length, doc_id, rank, clicked)


def in_parts(sessions: pa.Table, enough: int) -> pa.Table:
    """Count a batch of the plan's `sessions`. If it is sorted by query, few `PARTS` overlap."""
    query = numbers(sessions["query"])
    starts = np.flatnonzero(run_starts(query))
    # The first and the last query may go on in other batches, so each is a part of its own.
    cuts = {0, *starts[1:2], *starts[run_starts(starts // _SESSIONS_PER_PART)], starts[-1]}
    rows = []
    for start, end in pairwise([*sorted(cuts), len(query)]):
        part = unpacked(sessions[start:end])
        counted, session, pair = _count(part)
        people = hash_text(sessions["person"][start:end])
        tables = (*vars(counted).values(), _viewers(pair, people, session, enough))
        packed = (to_bytes(table).to_pybytes() for table in tables)
        rows.append((query[start:end].min(), query[start:end].max(), *packed))
    return pa.table([*map(list, zip(*rows, strict=True))], schema=PARTS)


def _viewers(pair: Ints, people: Ints, seen_by: Ints | slice, enough: int) -> pa.Table:
    """By pair, up to `enough` of the people who saw it: `people[seen_by]`, one for each `pair`."""
    distinct, person = np.unique(people, return_inverse=True)
    keys = np.sort(pair.astype(np.int64) << 32 | person[seen_by])
    keys = keys[run_starts(keys)]
    keys = keys[places_within(np.bincount(keys >> 32)) < enough]
    return pa.table({"pair": (keys >> 32).astype(np.int32), "person": distinct[keys & 0xFFFFFFFF]})


def _with_users(group: Sequence[Sequence[pa.Table]], enough: int) -> Counts:
    """Merge parts that share queries. A person may be in several."""
    parts, viewers = [Counts(*tables[:-1]) for tables in group], [tables[-1] for tables in group]
    merged, pair = parts[0], numbers(viewers[0]["pair"])
    if len(parts) > 1:
        merged, new_pairs = _merge(parts)
        moved = [new[numbers(v["pair"])] for v, new in zip(viewers, new_pairs, strict=False)]
        people = numbers(pa.concat_tables(viewers)["person"])
        pair = numbers(_viewers(np.concatenate(moved), people, slice(None), enough)["pair"])
    users = np.bincount(pair).astype(np.int32)
    return replace(merged, pairs=merged.pairs.append_column("users", [users]))


def from_parts(parts: pa.Table, enough: int) -> Counts:
    """Add up what `in_parts` made of each batch. Each part is freed once it is added."""
    groups: deque[list[pa.Table]] = deque()
    reached = -1
    for row in np.argsort(numbers(parts["lowest"])).tolist():
        if parts["lowest"][row].as_py() > reached:
            groups.append([])
        groups[-1].append(parts.slice(row, 1))
        reached = max(reached, parts["highest"][row].as_py())
    del parts

    def tables(part: pa.Table) -> list[pa.Table]:
        return [from_bytes(column[0].as_buffer()) for column in part.columns[2:]]

    taken = (groups.popleft() for _ in range(len(groups)))
    return _concatenate(_with_users([*map(tables, group)], enough) for group in taken)


def count(sessions: QuerySessions) -> Counts:
    """The counts of one batch."""
    return _count(sessions)[0]


def _count(sessions: QuerySessions) -> tuple[Counts, Ints, Ints]:
    """With the session and the pair of each showing."""
    session = np.repeat(np.arange(len(sessions.query), dtype=np.int32), sessions.length)
    doc, doc_ids = encode_sorted(sessions.doc_id)
    pair, keys = encode_sorted(pa.array(sessions.query.astype(np.int64)[session] << 32 | doc))
    pairs = pa.table(
        {
            "query": (numbers(keys) >> 32).astype(np.int32),
            "doc_id": doc_ids.take(numbers(keys) & 0xFFFFFFFF),
        }
    )
    first = _first_showings(session, pair)
    session, pair = session[first], pair[first]
    rank, clicked = sessions.rank[first].astype(np.int16), sessions.clicked[first]
    lengths = np.bincount(session, minlength=len(sessions.query))
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    held_out = (sessions.draw % FOLDS == 0)[session]
    cell = _cell_keys(pair, rank, _previous_clicks(session, rank, clicked), held_out)
    marked = np.sort(cell << 1 | clicked)
    starts = np.flatnonzero(run_starts(marked >> 1))
    impressions = np.diff(starts, append=len(marked))
    cells = _cells(marked[starts] >> 1, impressions, _sums(marked & 1, starts))
    lists = {"pairs": pair, "ranks": rank, "clicks": clicked}
    sample = pa.table(
        {"query": sessions.query.astype(np.int32), "draw": sessions.draw.astype(np.int64)}
        | {name: pa.ListArray.from_arrays(offsets, values) for name, values in lists.items()}
    )
    clicks = _sums(clicked, offsets[:-1])
    volume = _volume(sessions.query, sessions.time // DAY, np.ones_like(clicks), clicks)
    return Counts(pairs, cells, lowest_draws(sample), volume), session, pair


def merge(parts: Sequence[Counts]) -> Counts:
    """Add up counts whose queries are numbered alike."""
    return parts[0] if len(parts) == 1 else _merge(parts)[0]


def _merge(parts: Sequence[Counts]) -> tuple[Counts, list[Ints]]:
    """With the new numbers of each part's pairs."""
    listed = pa.concat_tables(part.pairs for part in parts).combine_chunks()
    order = numbers(pc.sort_indices(listed, [(n, "ascending") for n in listed.column_names]))
    ordered = listed.take(order)
    starts = run_starts(numbers(ordered["query"]), ordered["doc_id"])
    renumber = (np.cumsum(starts, dtype=np.int32) - 1)[inverse(order)]
    new_pairs = np.split(renumber, np.cumsum([part.pairs.num_rows for part in parts]))
    moved = list(zip(parts, new_pairs, strict=False))
    volume = pa.concat_tables(part.volume for part in parts)
    return Counts(
        ordered.filter(starts),
        _merge_cells([(part.cells, new) for part, new in moved]),
        lowest_draws(pa.concat_tables(with_pairs(part.sample, new) for part, new in moved)),
        _volume(*map(numbers, volume.columns)),
    ), new_pairs


def count_all(batches: Iterable[QuerySessions]) -> Counts:
    """`merge` of each batch's `count`, in memory that follows the result and not the log."""
    parts: list[Counts] = []
    for batch in batches:
        parts.append(count(batch))
        waiting = sum(part.cells.num_rows for part in parts[1:])
        if waiting > max(parts[0].cells.num_rows, _CELLS_BEFORE_MERGING):
            parts = [merge(parts)]
    none = np.zeros(0, np.int64)
    empty = QuerySessions(none, none, none, none, pa.array([], pa.string()), none, none > 0)
    return merge(parts or [count(empty)])


def _concatenate(parts: Iterable[Counts]) -> Counts:
    """`merge`, where each part's queries all come after those of the part before."""
    empty = count_all(())
    no_pairs = empty.pairs.append_column("users", pa.array([], pa.int32()))
    shifted, pairs = [replace(empty, pairs=no_pairs)], 0
    for part in parts:
        new_pair = np.arange(pairs, pairs + part.pairs.num_rows, dtype=np.int32)
        cells = part.cells.set_column(0, "pair", [new_pair[numbers(part.cells["pair"])]])
        shifted.append(Counts(part.pairs, cells, with_pairs(part.sample, new_pair), part.volume))
        pairs += part.pairs.num_rows
    tables = zip(*(vars(part).values() for part in shifted), strict=True)
    return Counts(*map(pa.concat_tables, tables))


def lowest_draws(sample: pa.Table) -> pa.Table:
    query = numbers(sample["query"])
    by_draw = np.argsort(numbers(sample["draw"]))
    order = by_draw[np.argsort(query[by_draw], kind="stable")]
    return sample.take(order[places_within(np.bincount(query)) < SAMPLE_PER_QUERY])


def _first_showings(session: Ints, pair: Ints) -> Ints | slice:
    keys = session.astype(np.int64) << 32 | pair
    if run_starts(np.sort(keys)).all():
        return slice(None)
    return np.sort(np.unique(keys, return_index=True)[1])


def _previous_clicks(session: Ints, rank: Ints, clicked: Flags) -> Ints:
    latest = np.maximum.accumulate(session.astype(np.int64) << 15 | rank * clicked)
    previous = np.zeros(len(rank), np.int16)
    previous[1:] = (latest[:-1] & 0x7FFF) * (session[1:] == session[:-1])
    return previous


def _cell_keys(pair: Ints, rank: Ints, previous_click: Ints, held_out: Flags) -> Ints:
    place = rank.astype(np.int32) << 16 | previous_click.astype(np.int32) << 1 | held_out
    keys: Ints = pair.astype(np.int64) << 31 | place
    return keys


def _cells(keys: Ints, impressions: Ints, clicks: Ints) -> pa.Table:
    return pa.table(
        {
            "pair": (keys >> 31).astype(np.int32),
            "rank": (keys >> 16 & 0x7FFF).astype(np.int16),
            "previous_click": (keys >> 1 & 0x7FFF).astype(np.int16),
            "held_out": (keys & 1).astype(bool),
            "impressions": impressions.astype(np.int32),
            "clicks": clicks.astype(np.int32),
        }
    )


def _merge_cells(parts: Sequence[tuple[pa.Table, Ints]]) -> pa.Table:
    keys = np.concatenate(
        [
            _cell_keys(new[numbers(cells["pair"])], *map(numbers, cells.columns[1:4]))
            for cells, new in parts
        ]
    )
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(run_starts(keys))
    totals = (
        _sums(np.concatenate([numbers(cells[name]) for cells, _ in parts])[order], starts)
        for name in ("impressions", "clicks")
    )
    return _cells(keys[starts], *totals)


def _volume(query: Ints, day: Ints, sessions: Ints, clicks: Ints) -> pa.Table:
    order = np.argsort(query.astype(np.int64) * 2**32 + day)
    query, day = query[order], day[order]
    starts = np.flatnonzero(run_starts(query, day))
    return pa.table(
        {
            "query": query[starts].astype(np.int32),
            "day": day[starts].astype(np.int32),
            "sessions": _sums(sessions[order], starts),
            "clicks": _sums(clicks[order], starts),
        }
    )


def _sums(values: Ints, starts: Ints) -> Ints:
    totals: Ints = np.add.reduceat(values, starts, dtype=np.int32)
    return totals


def with_pairs(sample: pa.Table, new_pair: Ints) -> pa.Table:
    lists = whole(sample["pairs"])
    offsets = numbers(lists.offsets)
    renumbered = pa.ListArray.from_arrays(offsets - offsets[0], new_pair[numbers(lists.flatten())])
    return sample.set_column(2, "pairs", [renumbered])
