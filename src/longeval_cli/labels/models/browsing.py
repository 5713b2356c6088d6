"""How users read a ranking. Every click model is a special case, so one function predicts."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from longeval_cli.labels.models.sessions import Sessions
from longeval_cli.support.columns import Floats, Ints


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
