"""What a click model takes and gives. Each is a case of `Browsing`, so one function predicts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Flags, Floats, Ints, numbers, run_starts, run_sums, whole
from longeval_cli.support.files import Json

LEAST_EXAMINED = 1e-4  # share of a pair's impressions


@dataclass(frozen=True)
class Sessions:
    """The items of all sessions lie end to end."""

    length: Ints  # per session, at least 1
    weight: Floats  # per session: how many of the log's sessions it stands for
    pair: Ints  # per item: a row of `Counts.pairs`
    rank: Ints
    clicked: Flags

    @classmethod
    def of(cls, counts: Counts, chosen: Flags | None = None) -> Self:
        """The sample, or its `chosen` rows. A query's weights add up to its sessions in the log."""
        query, volume = numbers(counts.sample["query"]), counts.volume
        logged = np.bincount(numbers(volume["query"]), numbers(volume["sessions"]))
        weight, sample = logged[query] / np.bincount(query)[query], counts.sample
        if chosen is not None:
            weight, sample = weight[chosen], sample.filter(pa.array(chosen))
        lists = [whole(sample[name]) for name in ("pairs", "ranks", "clicks")]
        pair, rank, clicked = (numbers(column.flatten()) for column in lists)
        return cls(numbers(lists[0].value_lengths()), weight, pair, rank, clicked)

    @cached_property
    def starts(self) -> Ints:
        starts: Ints = np.cumsum(self.length) - self.length
        return starts

    def since_click(self) -> Ints:
        """For each item, how many ranks above it the nearest click is, or 0 without one."""
        place = np.arange(len(self.rank), dtype=np.int32)
        latest = np.r_[-1, np.maximum.accumulate(np.where(self.clicked, place, -1))[:-1]]
        within = latest >= np.repeat(self.starts, self.length)
        return np.where(within, self.rank - self.rank[latest], 0)


@dataclass(frozen=True)
class Browsing:
    """P(click) = P(the user is still reading) * examination * attraction.

    The user starts at the first result shown, also on a later page. After a result without a
    click they read on with the chance `after_skip`, and after a click with the chance
    `after_click[rank - 1] * (1 - satisfaction[pair])`.

    examination: by rank from 1, or by rank and by the distance to the nearest click above (0 for
    none). Here and in `after_click`, the last entry also holds for all that lie beyond it.
    """

    attraction: Floats  # per pair
    examination: Floats = field(default_factory=lambda: np.ones(1))
    satisfaction: Floats | None = None  # per pair
    after_click: Floats = field(default_factory=lambda: np.ones(1))
    after_skip: float = 1.0

    def predict(self, sessions: Sessions) -> Floats:
        """Each item's chance of a click, given the clicks above it."""
        chance = np.minimum(self.attraction[sessions.pair] * self._examined(sessions), 1)
        if self.satisfaction is None and self.after_skip == 1 and (self.after_click == 1).all():
            return chance
        after_click = self.after_click[clipped(sessions.rank - 1, len(self.after_click))]
        if self.satisfaction is not None:
            after_click = after_click * (1 - self.satisfaction[sessions.pair])
        item, left = sessions.starts, sessions.length
        reading = np.ones(len(item))
        while len(item):
            chance[item] = click = chance[item] * reading
            skipped = self.after_skip * (reading - click) / np.maximum(1 - click, 1e-12)
            reading = np.where(sessions.clicked[item], after_click[item], skipped)
            more = left > 1
            item, left, reading = item[more] + 1, left[more] - 1, reading[more]
        return chance

    def predict_any(self, sessions: Sessions, mean_rank: Floats) -> Floats:
        """`predict`, where the pair -1 is unknown: it is like the mean pair of its rank."""
        wider = self._with_typical_pairs(np.rint(mean_rank).astype(np.intp) - 1)
        typical = clipped(len(mean_rank) - 1 + sessions.rank.astype(np.intp), len(wider.attraction))
        pair = np.where(sessions.pair < 0, typical, sessions.pair)
        return wider.predict(replace(sessions, pair=pair))

    def _with_typical_pairs(self, place: Ints) -> Self:
        pairs = np.bincount(place)
        filled = np.flatnonzero(pairs)

        def extended(values: Floats) -> Floats:
            means = np.bincount(place, values)[filled] / pairs[filled]
            return np.concatenate([values, np.interp(np.arange(len(pairs)), filled, means)])

        satisfaction = None if self.satisfaction is None else extended(self.satisfaction)
        return replace(self, attraction=extended(self.attraction), satisfaction=satisfaction)

    def _examined(self, sessions: Sessions) -> Floats:
        table = self.examination
        row = clipped(sessions.rank - 1, len(table))
        if table.ndim == 1:
            return table[row]
        return table[row, clipped(sessions.since_click(), table.shape[1])]


def clipped(index: Ints, size: int) -> Ints:
    """The index, or the last of `size` places where it lies beyond them."""
    return np.minimum(index, size - 1)


@dataclass(frozen=True)
class Fit:
    """Arrays have a value for each row of `Counts.pairs`."""

    score: Floats
    evidence: dict[str, Ints | Floats]  # further columns of the scores file
    parameters: Json = field(default_factory=dict)  # what was fitted or assumed
    browsing: Browsing | None = None  # predicts clicks: for the held-out check, and once saved


ClickModel = Callable[[Counts], Fit]


@dataclass(frozen=True)
class Showings:
    """Impressions and clicks per pair and rank. Pair p has the rows from `starts[p]` on."""

    starts: Ints
    rank: Ints
    impressions: Ints
    clicks: Ints

    @classmethod
    def of(cls, counts: Counts) -> Self:
        pair, rank = numbers(counts.cells["pair"]), numbers(counts.cells["rank"])
        first = np.flatnonzero(run_starts(pair, rank))
        impressions, clicks = (
            run_sums(numbers(counts.cells[name]).astype(np.int32, copy=False), first)
            for name in ("impressions", "clicks")
        )
        return cls(np.flatnonzero(run_starts(pair[first])), rank[first], impressions, clicks)

    def per_pair(self, values: Ints | Floats) -> Ints:
        """The sum of a value per row, for each pair."""
        return run_sums(values, self.starts)

    def totals(self) -> dict[str, Ints]:
        """The evidence that every model reports."""
        shown = self.per_pair(self.impressions)
        return {
            "query_sessions": shown,
            "clicks": self.per_pair(self.clicks),
            "mean_rank": self.per_pair(self.impressions.astype(np.int64) * self.rank) / shown,
        }
