"""The user browsing model: examination depends on the rank, and on the nearest click above."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from longeval_cli.labels import shrinkage  # as a module, since it imports this package
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.labels.models.browsing import Browsing, clipped
from longeval_cli.labels.models.examination import estimate_examination
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DISTANCES = 11  # no click above, 1 to 9 ranks below one, and further
_PRIOR_CLICKS = 30.0  # per rank and distance: the weight of the position-based curve
_MOST_ROUNDS = 200
_TOLERANCE = 1e-4


def fit_ubm(counts: Counts) -> Fit:
    """Like pbm, but examination also depends on the distance to the last click.

    Where a log says little about a rank and distance, the position-based curve holds.
    """
    from scipy.sparse import csr_array  # slow to load, and a build may have nothing to fit

    pair, rank, previous, _, impressions, clicks = map(numbers, counts.cells.columns)
    by_rank = estimate_examination(showings := Showings.of(counts))
    distance = clipped(np.where(previous > 0, rank - previous, 0), _DISTANCES)
    place = (rank.astype(np.int32) - 1) * _DISTANCES + distance
    prior = np.repeat(by_rank.curve, _DISTANCES)
    shape = (counts.pairs.num_rows, len(prior))
    shown = csr_array((impressions.astype(np.float64), (pair, place)), shape=shape)
    pair_clicks = np.bincount(pair, clicks)
    clicked = np.flatnonzero(pair_clicks)
    table = _examination(
        shown[clicked], pair_clicks[clicked], np.bincount(place, clicks, len(prior)), prior
    )
    fit = shrinkage.shrink(counts, showings.totals(), shown @ table)
    table, weights = table.reshape(-1, _DISTANCES), shown.sum(axis=0).reshape(-1, _DISTANCES)
    curve = np.average(table, axis=1, weights=weights + 1e-9)
    examination = by_rank.describe() | {"curve": curve.tolist()}
    return replace(
        fit,
        parameters={"examination": examination, **fit.parameters},
        browsing=Browsing(fit.score, table),
    )


def _examination(shown: "csr_array", pair_clicks: Ints, clicks: Ints, prior: Floats) -> Floats:
    """Alternate the factors of clicks = impressions * attraction * examination."""
    table = prior
    for _ in range(_MOST_ROUNDS):
        exposure = shown.T @ (pair_clicks / (shown @ table))
        previous, table = table, (clicks + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / prior)
        table /= (table / prior).mean()  # the clicks leave the scale open
        if np.abs(table / previous - 1).max() < _TOLERANCE:
            break
    scaled: Floats = np.minimum(table / table[0], 1)
    return scaled
