"""What a click model takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers, run_starts
from longeval_cli.support.files import Json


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
            _sums(numbers(counts.cells[name]).astype(np.int32, copy=False), first)
            for name in ("impressions", "clicks")
        )
        return cls(np.flatnonzero(run_starts(pair[first])), rank[first], impressions, clicks)

    def per_pair(self, values: Ints | Floats) -> Ints:
        """The sum of a value per row, for each pair."""
        return _sums(values, self.starts)

    def totals(self) -> dict[str, Ints]:
        """The evidence that every model reports."""
        shown = self.per_pair(self.impressions)
        return {
            "query_sessions": shown,
            "clicks": self.per_pair(self.clicks),
            "mean_rank": self.per_pair(self.impressions.astype(np.int64) * self.rank) / shown,
        }


def _sums(values: Ints | Floats, starts: Ints) -> Ints:
    """Of the runs that begin at `starts`."""
    if values.dtype.kind == "f":
        sums: Ints = np.add.reduceat(values, starts)
        return sums
    # Quicker for short runs. A running total may wrap around, and its differences stay exact.
    totals = np.cumsum(values, dtype=values.dtype)
    return np.diff(np.append(totals[starts[1:] - 1], totals[-1:]), prepend=values.dtype.type(0))
