"""Joining interactions to their searches. Pure functions of one batch."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.logs.records import IMPRESSION, MAX_RANKING
from longeval_cli.support.columns import (
    Ints,
    among,
    first_of_each,
    is_empty,
    numbers,
    run_starts,
    whole,
)


@dataclass(frozen=True)
class Linked:
    """Searches, and all their interactions but the impressions.

    searches: the stored columns, and known_as: another user id that its interactions give, or
              null. An empty place in a ranking is a result that is not known.
    interactions: search (a row of `searches`), doc_id, type, time, and slot: the document's first
                  place in the ranking, from 0, or -1 if the search did not show it.
    """

    searches: pa.Table
    interactions: pa.Table

    def of_interactions(self, column: str) -> pa.Array:
        """A column of the searches, for each interaction."""
        return whole(self.searches[column].take(self.interactions["search"]))

    def interaction_ids(self) -> pa.Array:
        rows = self.interactions
        parts = (rows["doc_id"], rows["type"], rows["time"].cast(pa.string()))
        return whole(pc.binary_join_element_wise(self.of_interactions("search_id"), *parts, "\t"))


def link(searches: pa.Table, interactions: pa.Table) -> Linked:
    """Interactions whose search is not among `searches` are left out."""
    searches = searches.combine_chunks()
    search = pc.index_in(interactions["search_id"], value_set=whole(searches["search_id"]))
    known = interactions.set_column(0, "search", search).filter(search.is_valid())
    is_impression = among(known["type"], [IMPRESSION])
    from_zero = np.zeros(searches.num_rows, bool)
    from_zero[numbers(known["search"])[numbers(known["rank"]) == 0]] = True
    searches = _with_assembled_rankings(searches, known.filter(is_impression), from_zero)
    actions = known.filter(~is_impression)
    slots = _slots(searches["ranking"], numbers(actions["search"]), actions["doc_id"])
    linked = actions.select(["search", "doc_id", "type", "time"]).append_column("slot", [slots])
    real = (slots >= 0) | (numbers(actions["alternative"]) == 0)
    return Linked(_with_known_users(searches, known), linked.filter(real).combine_chunks())


def _slots(rankings: pa.ChunkedArray, search: Ints, doc_ids: pa.ChunkedArray) -> Ints:
    needed, which = np.unique(search, return_inverse=True)
    shown = _padded(rankings.take(needed))[which].tolist()
    places = [*map(str.find, shown, _padded(doc_ids).tolist())]
    spaces = map(str.count, shown, repeat(" "), repeat(0), places)
    return np.where(np.array(places) < 0, -1, np.fromiter(spaces, np.int32)).astype(np.int32)


def _padded(texts: pa.ChunkedArray) -> Ints:
    return numbers(pc.binary_join_element_wise("", texts, "", " "))


def _with_known_users(searches: pa.Table, interactions: pa.Table) -> pa.Table:
    user = interactions["user_id"]
    named = interactions.select(["search", "user_id"]).filter(pc.not_equal(user, ""))
    named = named.filter(pc.not_equal(named["user_id"], searches["user_id"].take(named["search"])))
    least = first_of_each(named, ["search"], ["user_id"])
    row = np.full(searches.num_rows, -1)
    row[numbers(least["search"])] = np.arange(least.num_rows)
    return searches.append_column("known_as", least["user_id"].take(pa.array(row, mask=row < 0)))


def _with_assembled_rankings(
    searches: pa.Table, impressions: pa.Table, from_zero: np.ndarray
) -> pa.Table:
    """Give searches without a ranking the one that their impressions tell.

    A search's ranks count from 0 if any of its interactions has rank 0, else from 1. Documents
    that claim the same rank follow each other, the earlier first.
    """
    lacking = is_empty(searches["ranking"])
    usable = lacking[numbers(impressions["search"])] & (numbers(impressions["rank"]) >= 0)
    if not usable.any():
        return searches
    shown = first_of_each(impressions.filter(usable), ["search", "doc_id"], ["time", "rank"])
    shown = shown.sort_by([(name, "ascending") for name in ("search", "rank", "time", "doc_id")])
    search, rank = numbers(shown["search"]), numbers(shown["rank"]).astype(np.int64)
    is_first = run_starts(search)
    first, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    within, apart = np.arange(len(rank)) - first[group], group << 32
    slot = np.maximum.accumulate(rank - rank[first][group] - within + apart) - apart + within
    # A document is preceded by one space for each place that it lies past the one before.
    spaces = np.where(is_first, 0, np.diff(slot, prepend=0))
    pieces = pc.binary_join_element_wise(pc.binary_repeat(" ", spaces), whole(shown["doc_id"]), "")
    pieces = pc.if_else(slot < MAX_RANKING, pieces, "")
    rankings = pc.binary_join(pa.ListArray.from_arrays(np.append(first, len(rank)), pieces), "")
    assembled = pa.array(np.bincount(search, minlength=searches.num_rows) > 0)
    for name, values in (
        ("ranking", rankings),
        ("first_rank", (rank[first] + from_zero[search[first]]).astype(np.int32)),
    ):
        column = pc.replace_with_mask(whole(searches[name]), assembled, pa.array(values))
        searches = searches.set_column(searches.column_names.index(name), name, [column])
    return searches
