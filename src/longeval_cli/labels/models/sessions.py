"""Whole sessions, as flat arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Flags, Floats, Ints, numbers, whole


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
