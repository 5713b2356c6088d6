"""What a click model takes and gives. Each is a case of `Browsing`, so one function predicts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from longeval_cli.selection.counts import Counts
from longeval_cli.support.arrays import Flags, Ints, Reals, run_sums
from longeval_cli.support.columns import numbers, run_starts, whole
from longeval_cli.support.files import Json


@dataclass(frozen=True)
class Sessions:
    """The items of all sessions lie end to end."""

    length: Ints  # per session, at least 1
    weight: Reals  # per session: how many of the log's sessions it stands for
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
            weight, sample = weight[chosen], sample.filter(chosen)
        lists = [whole(sample[name]) for name in ("pairs", "ranks", "clicks")]
        pair, rank, clicked = (numbers(column.flatten()) for column in lists)
        return cls(numbers(lists[0].value_lengths()), weight, pair, rank, clicked)

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(np.cumsum(self.length) - self.length)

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

    attraction: Reals  # per pair
    examination: Reals = field(default_factory=lambda: np.ones(1))
    satisfaction: Reals | None = None  # per pair
    after_click: Reals = field(default_factory=lambda: np.ones(1))
    after_skip: float = 1.0

    def examined(self, rank: Ints, distance: Ints | int) -> Reals:
        table = self.examination.reshape(len(self.examination), -1)
        row, column = np.minimum(rank, len(table)) - 1, np.minimum(distance, table.shape[1] - 1)
        return np.asarray(table[row, column])

    def predict(self, sessions: Sessions) -> Reals:
        """Each item's chance of a click, given the clicks above it."""
        distance = sessions.since_click() if self.examination.ndim == 2 else 0
        chance = self.attraction[sessions.pair] * self.examined(sessions.rank, distance)
        chance = np.minimum(chance, 1)
        if self.satisfaction is None and self.after_skip == 1 and (self.after_click == 1).all():
            return chance
        after_click = self.after_click.take(sessions.rank - 1, mode="clip")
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

    def predict_any(self, sessions: Sessions, mean_rank: Reals) -> Reals:
        """`predict`, where the pair -1 is unknown: it is like the mean pair of its rank."""
        rank, deepest = np.rint(mean_rank).astype(np.intp), int(sessions.rank.max())
        wider = self.with_pairs(lambda own: np.append(own, mean_by_rank(rank, own, deepest)))
        typical = len(rank) - 1 + sessions.rank.astype(np.intp)
        pair = np.where(sessions.pair < 0, typical, sessions.pair)
        return wider.predict(replace(sessions, pair=pair))

    def with_pairs(self, changed: Callable[[Reals], Reals]) -> Self:
        """With each parameter of the pairs `changed`."""
        satisfaction = None if self.satisfaction is None else changed(self.satisfaction)
        return replace(self, attraction=changed(self.attraction), satisfaction=satisfaction)


def mean_by_rank(rank: Ints, sums: Reals, deepest: int, counts: Ints | None = None) -> Reals:
    """For the ranks from 1 to `deepest`. One without a value is interpolated."""
    totals = np.bincount(rank, counts)
    used = np.flatnonzero(totals)
    return np.interp(np.arange(1, deepest + 1), used, np.bincount(rank, sums)[used] / totals[used])


@dataclass(frozen=True)
class Fit:
    """Arrays have a value for each row of `Counts.pairs`."""

    score: Reals
    evidence: dict[str, Ints | Reals]  # further columns of the scores file
    parameters: Json  # what was fitted or assumed
    browsing: Browsing  # predicts clicks: for the held-out check, and once saved


class Showings:
    """`impressions` and `clicks` by pair and `rank`. Pair p has the rows from `starts[p]` on.

    `query`, `shown`, `clicked` and `mean_rank` have a value for each pair.
    """

    def __init__(self, counts: Counts) -> None:
        pair, rank, _, _, impressions, clicks = map(numbers, counts.cells.columns)
        first = np.flatnonzero(run_starts(pair, rank))
        self.starts, self.rank = np.flatnonzero(run_starts(pair[first])), rank[first]
        self.impressions, self.clicks = run_sums(impressions, first), run_sums(clicks, first)
        self.query, self.deepest = numbers(counts.pairs["query"]), int(rank.max())
        self.shown, self.clicked = map(self.per_pair, (self.impressions, self.clicks))
        self.mean_rank = self.per_pair(self.impressions.astype(np.int64) * self.rank) / self.shown

    def per_pair(self, values: Ints | Reals) -> Ints:
        """The sum of a value per row, for each pair."""
        return run_sums(values, self.starts)

    def expected(self, chances: Reals) -> Reals:
        """For each pair, the sum over its impressions of a chance per rank."""
        return self.per_pair(self.impressions * chances[self.rank - 1])

    def evidence(self, examinations: Reals, low: Reals, high: Reals) -> dict[str, Ints]:
        """The columns that every model reports. `low` and `high` bound the score."""
        totals = {"query_sessions": self.shown, "clicks": self.clicked, "mean_rank": self.mean_rank}
        return totals | {"examinations": examinations, "score_low": low, "score_high": high}
