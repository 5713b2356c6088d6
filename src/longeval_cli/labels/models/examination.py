"""The models of position bias, pbm and ubm: how often a rank is examined, relative to the first.

Only a pair that was shown at several ranks separates position from attraction. The estimate is
drawn towards a power law, and that towards 1/rank, as far as such pairs are scarce.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from longeval_cli.labels import shrinkage  # as a module, since it imports this package
from longeval_cli.labels.models.base import Browsing, Fit, Showings, clipped
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.sheets import read_sheet
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_CLICKS = 30  # informative ones, to estimate anything
_AMPLE_CLICKS = 3000  # from here on the power law hardly matters
_EXPONENTS = np.arange(61) / 20
_EXPONENT_SPREAD = 0.5  # of a normal prior around 1
_PRIOR_CLICKS = 30.0  # per rank: the weight of the power law
_MOST_ROUNDS = 300
_TOLERANCE = 1e-5
_DISTANCES = 11  # no click above, 1 to 9 ranks below one, and further
_UBM_ROUNDS = 200
_UBM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Examination:
    """curve: from rank 1, in (0, 1]. source: estimated, smoothed, assumed or supplied."""

    curve: Floats
    source: str
    exponent: float
    informative_clicks: int

    def describe(self) -> Json:
        return vars(self) | {"curve": self.curve.tolist()}


def read_examination(path: Path | str) -> tuple[float, ...]:
    """A known curve, from a sheet with a row for each rank from 1. Its highest value becomes 1."""
    given: dict[float, float] = {}
    for line, row in read_sheet(Path(path), ("rank", "examination")):
        rank, value = (
            _positive(row[name], f"{path}, line {line}: the {name}")
            for name in ("rank", "examination")
        )
        if rank in given:
            raise InputError(f"{path}, line {line}: rank {rank:g} has a row already.")
        given[rank] = value
    ranks = range(1, max(len(given), 1) + 1)
    if missing := [rank for rank in ranks if rank not in given]:
        raise InputError(f"{path} has no row for rank {missing[0]}. Give each rank from 1 on.")
    highest = max(given.values())
    return tuple(round(given[rank] / highest, 12) for rank in ranks)


def _positive(cell: str, what: str) -> float:
    try:
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if "%" in cell else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{what} is {shorten(cell)}. It must be a number above 0.")
    return value


def supplied_examination(showings: Showings, known: Sequence[float]) -> Examination:
    """Below the last known rank, the curve falls as 1/rank does."""
    deeper = np.arange(len(known), int(showings.rank.max())) + 1
    if len(deeper):
        notice(
            f"The supplied examination ends at rank {len(known)}, and the log at {deeper[-1]}. "
            "In between, it is assumed to fall as 1/rank does."
        )
    return Examination(np.r_[known, known[-1] * len(known) / deeper], "supplied", 1.0, 0)


def estimate_examination(showings: Showings) -> Examination:
    """Fit clicks = impressions * attraction * examination on the clicked pairs that moved.

    A click is informative to the degree that two of its pair's impressions differ in rank.
    """
    from scipy.sparse import csr_array  # slow to load, and a build may have nothing to fit

    ranks = np.arange(1.0, int(showings.rank.max()) + 1)
    lengths = np.diff(showings.starts, append=len(showings.rank))
    pair_clicks = showings.per_pair(showings.clicks)
    moved = (lengths > 1) & (pair_clicks > 0)
    rows = np.repeat(moved, lengths)
    place, pair_clicks = showings.rank[rows] - 1, pair_clicks[moved]
    shown = csr_array(
        (showings.impressions[rows].astype(np.float64), place, np.r_[0, lengths[moved].cumsum()]),
        shape=(len(pair_clicks), len(ranks)),
    )
    same_rank = shown.power(2).sum(axis=1) / shown.sum(axis=1) ** 2
    informative = round(float((pair_clicks * (1 - same_rank)).sum()))
    if informative < _LEAST_CLICKS:
        notice(
            "Too few clicked results were shown at several ranks to estimate position bias. "
            "Examination is assumed to be 1/rank. If you know it, give it as --examination."
        )
        return Examination(1 / ranks, "assumed", 1.0, informative)
    rank_clicks = np.bincount(place, showings.clicks[rows], len(ranks))

    def log_posterior(exponent: float) -> float:
        """Of the ranks at which the clicks fell, given each pair's number of clicks."""
        at_ranks = -exponent * (rank_clicks * np.log(ranks)).sum()
        of_pairs = (pair_clicks * np.log(shown @ ranks**-exponent)).sum()
        return float(at_ranks - of_pairs - ((exponent - 1) / _EXPONENT_SPREAD) ** 2 / 2)

    exponent = float(max(_EXPONENTS, key=log_posterior))
    curve = law = ranks**-exponent
    for _ in range(_MOST_ROUNDS):
        exposure = shown.T @ (pair_clicks / (shown @ curve))
        previous, curve = curve, (rank_clicks + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / law)
        curve /= (curve / law).mean()  # the clicks leave the scale open, and it would only creep
        if np.abs(curve / previous - 1).max() < _TOLERANCE:
            break
    source = "estimated" if informative >= _AMPLE_CLICKS else "smoothed"
    return Examination(np.minimum(curve / curve[0], 1), source, exponent, informative)


def fit_pbm(counts: Counts, known: Sequence[float] = ()) -> Fit:
    """Attraction, corrected for position and shrunk where there is little evidence.

    P(click) = examination(rank) * attraction(pair). The examination curve is `known`, or comes
    first, since fitting it jointly with a prior on attraction overestimates it. A score is the
    posterior mean attraction, so it is above 0 even without a click.
    """
    showings = Showings.of(counts)
    examination = supplied_examination(showings, known) if known else estimate_examination(showings)
    examinations = showings.per_pair(showings.impressions * examination.curve[showings.rank - 1])
    fit = shrinkage.shrink(counts, showings.totals(), examinations)
    parameters = {"examination": examination.describe(), **fit.parameters}
    return replace(fit, parameters=parameters, browsing=Browsing(fit.score, examination.curve))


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
    for _ in range(_UBM_ROUNDS):
        exposure = shown.T @ (pair_clicks / (shown @ table))
        previous, table = table, (clicks + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / prior)
        table /= (table / prior).mean()  # the clicks leave the scale open
        if np.abs(table / previous - 1).max() < _UBM_TOLERANCE:
            break
    scaled: Floats = np.minimum(table / table[0], 1)
    return scaled
