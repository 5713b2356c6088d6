"""Applying the click types and the session, result and interaction rules to one batch. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.selection.counts import QuerySessions
from longeval_cli.selection.linking import Linked
from longeval_cli.selection.rules import Check
from longeval_cli.support.columns import (
    Column,
    Flags,
    Ints,
    among,
    hash_text,
    is_empty,
    numbers,
    places_within,
    whole,
)

LEFT_OUT = ("not_a_click_type", "document_not_shown", "empty_ranking")

_SLOT_BITS = 16


@dataclass(frozen=True)
class Screened:
    """Which searches and which interactions remain: at the start, and after each rule."""

    batch: Linked
    searches: list[Flags]
    clicks: list[Flags]
    of_click_type: Flags

    def tallies(self) -> dict[str, Ints]:
        """Numbers per search, whose sums per query make the funnel."""
        size = self.batch.searches.num_rows
        search, slot = (numbers(self.batch.interactions[name]) for name in ("search", "slot"))
        left_out = (
            np.bincount(search[~self.of_click_type], minlength=size),
            np.bincount(search[self.of_click_type & (slot < 0)], minlength=size),
            is_empty(self.batch.searches["ranking"]),
        )
        tallies = {name: n * self.searches[-1] for name, n in zip(LEFT_OUT, left_out, strict=True)}
        for step, (searches, clicks) in enumerate(zip(self.searches, self.clicks, strict=True)):
            tallies[f"searches_{step}"] = searches
            tallies[f"clicks_{step}"] = np.bincount(self._results(clicks)[0], minlength=size)
        return tallies

    def sessions(self) -> pa.Table:
        """The remaining searches that showed something, with the slots clicked in each."""
        searches = self.batch.searches
        search, slot = self._results(self.clicks[-1])
        offsets = np.searchsorted(search, np.arange(searches.num_rows + 1))
        clicked = pa.ListArray.from_arrays(offsets, slot.astype(np.int16))
        table = searches.drop_columns(["user_id", "known_as"]).append_column("clicked", [clicked])
        return table.filter(self.searches[-1] & ~is_empty(searches["ranking"]))

    def _results(self, clicks: Flags) -> tuple[Ints, Ints]:
        """(search, slot) of each clicked result, once and in order."""
        search, slot = (numbers(self.batch.interactions[n])[clicks] for n in ("search", "slot"))
        keys = np.sort(search.astype(np.int64) << _SLOT_BITS | slot)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return keys >> _SLOT_BITS, keys & (1 << _SLOT_BITS) - 1


def screen(batch: Linked, click_types: Sequence[str], checks: Sequence[Check]) -> Screened:
    """Without `click_types`, every type is a click. A search that fails takes its clicks along."""
    search, slot = (numbers(batch.interactions[name]) for name in ("search", "slot"))
    typed = among(batch.interactions["type"], click_types) | (not click_types)
    searches, clicks = [np.ones(batch.searches.num_rows, bool)], [typed & (slot >= 0)]
    for check in checks:
        passes = check.passes(_subjects(batch, check.rule.level))
        on_clicks = check.rule.level == "interactions"
        searches.append(searches[-1] if on_clicks else searches[-1] & passes)
        clicks.append(clicks[-1] & (passes if on_clicks else passes[search]))
    return Screened(batch, searches, clicks, typed)


def _subjects(batch: Linked, level: str) -> Column:
    if level == "interactions":
        return batch.interaction_ids()
    return batch.searches["session_id" if level == "sessions" else "search_id"]


def unpacked(sessions: pa.Table) -> QuerySessions:
    """`Screened.sessions` with an entry for each displayed result."""
    lists = pc.split_pattern(whole(sessions["ranking"]), " ")
    doc_id, length = lists.flatten(), numbers(lists.value_lengths())
    rank = places_within(length) + np.repeat(numbers(sessions["first_rank"]), length)
    slots = whole(sessions["clicked"])
    clicked = np.zeros(len(doc_id), bool)
    starts = np.cumsum(length) - length
    clicked[np.repeat(starts, numbers(slots.value_lengths())) + numbers(slots.flatten())] = True
    known = ~is_empty(doc_id)
    if not known.all():
        length = np.add.reduceat(known, starts, dtype=np.int32)
        doc_id, rank, clicked = doc_id.filter(known), rank[known], clicked[known]
    draw = (hash_text(sessions["search_id"]) >> np.uint64(1)).astype(np.int64)
    query, time = numbers(sessions["query"]), numbers(sessions["time"])
    return QuerySessions(query, time, draw, length, doc_id, rank, clicked)
