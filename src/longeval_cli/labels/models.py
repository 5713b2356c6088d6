"""Click models. A new one is a `ClickModel`, and an entry in `MODELS`.

Here are the plain click rates, and the models of position bias: how often a rank is examined,
relative to the first. Only a pair that was shown at several ranks separates that from attraction.
The estimate is drawn towards a power law, and that towards 1/rank, as far as such pairs are scarce.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longeval_cli.labels.browsing import Browsing, ClickModel, Fit, Showings
from longeval_cli.labels.cascades import fit_cm, fit_dbn, fit_dcm, fit_sdbn
from longeval_cli.labels.shrinkage import shrink
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers, wilson
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.sheets import read_sheet
from longeval_cli.support.terminal import notice

_Z = 1.6448536269514722  # of a two-sided 90% interval
_LEAST_CLICKS = 30  # informative ones, to estimate anything
_AMPLE_CLICKS = 3000  # from here on the power law hardly matters
_EXPONENTS = np.arange(61) / 20
_EXPONENT_SPREAD = 0.5  # of a normal prior around 1
_PRIOR_CLICKS = 30.0  # per rank: the weight of the power law
_DISTANCES = 11  # no click above, 1 to 9 ranks below one, and further


def fit_dctr(counts: Counts) -> Fit:
    """Clicks over impressions, with no regard to position.

    The interval is Wilson's. To predict, one impression at the log's rate is added to each pair.
    """
    showings = Showings(counts)
    clicks, shown = showings.clicked, showings.shown.astype(np.float64)
    score, (low, high) = clicks / shown, wilson(clicks, shown, _Z)
    evidence = showings.evidence(shown, np.clip(low, 0, score), np.clip(high, score, 1))
    return Fit(score, evidence, {}, Browsing((clicks + clicks.sum() / shown.sum()) / (shown + 1)))


def fit_coec(counts: Counts) -> Fit:
    """Clicks over those expected at the same ranks. 1 is average, and there is no upper limit.

    The interval is the score interval of a Poisson count. To predict, one expected click is added.
    """
    showings = Showings(counts)
    clicks, place = showings.clicked, showings.rank - 1
    rank_clicks = np.bincount(place, showings.clicks)
    rank_shown = np.maximum(np.bincount(place, showings.impressions), 1)
    rate = np.maximum(rank_clicks, 0.5) / rank_shown  # no rank is beyond being clicked
    expected, smoothed = showings.expected(rank_clicks / rank_shown), showings.expected(rate)
    expected = np.where(expected > 0, expected, smoothed)
    curve = np.minimum(rate / rate[place.min()], 1)
    centre, reach = clicks + _Z**2 / 2, _Z * np.sqrt(clicks + _Z**2 / 4)
    low, high = np.clip(centre - reach, 0, clicks) / expected, (centre + reach) / expected
    evidence = showings.evidence(showings.expected(curve), low, high)
    fitted = {"examination": {"curve": curve.tolist(), "source": "click rates"}}
    return Fit(clicks / expected, evidence, fitted, Browsing((clicks + 1) / (smoothed + 1), rate))


def fit_pbm(counts: Counts, known: Sequence[float] = ()) -> Fit:
    """Attraction, corrected for position and shrunk where there is little evidence.

    P(click) = examination(rank) * attraction(pair). The examination curve is `known`, or comes
    first, since fitting it jointly with a prior on attraction overestimates it. A score is the
    posterior mean attraction, so it is above 0 even without a click.
    """
    showings = Showings(counts)
    bias = _supplied(known, showings.deepest) if known else estimate_examination(showings)
    curve = np.array(bias["curve"])
    return shrink(showings, showings.expected(curve), {"examination": bias}, examination=curve)


def fit_ubm(counts: Counts) -> Fit:
    """Like pbm, but examination also depends on the distance to the last click.

    Where a log says little about a rank and distance, the position-based curve holds.
    """
    from scipy.sparse import csr_array  # slow to load, and a build may have nothing to fit

    pair, rank, previous, _, impressions, clicks = map(numbers, counts.cells.columns)
    bias = estimate_examination(showings := Showings(counts))
    distance = np.minimum(np.where(previous > 0, rank - previous, 0), _DISTANCES - 1)
    place = (rank.astype(np.int32) - 1) * _DISTANCES + distance
    prior, clicked = np.repeat(bias["curve"], _DISTANCES), np.flatnonzero(showings.clicked)
    shown = csr_array((impressions.astype(float), (pair, place)), (len(counts.pairs), len(prior)))
    by_place = np.bincount(place, clicks, len(prior))
    flat = _alternated(shown[clicked], showings.clicked[clicked], by_place, prior, 200, 1e-4)
    table, weights = flat.reshape(-1, _DISTANCES), shown.sum(axis=0).reshape(-1, _DISTANCES)
    bias["curve"] = np.average(table, axis=1, weights=weights + 1e-9).tolist()
    return shrink(showings, shown @ flat, {"examination": bias}, examination=table)


MODELS: dict[str, ClickModel] = {
    "dctr": fit_dctr,
    "coec": fit_coec,
    "cm": fit_cm,
    "dcm": fit_dcm,
    "sdbn": fit_sdbn,
    "pbm": fit_pbm,
    "ubm": fit_ubm,
    "dbn": fit_dbn,
}
DEFAULT_MODEL = "pbm"


def read_examination(path: Path | str) -> tuple[float, ...]:
    """A known curve, from a sheet with a row for each rank from 1. Its highest value becomes 1."""
    given: dict[float, float] = {}
    for line, row in read_sheet(Path(path), ("rank", "examination")):
        place = f"{path}, line {line}"
        if (rank := _positive(row, "rank", place)) in given:
            raise InputError(f"{place}: rank {rank:g} has a row already.")
        given[rank] = _positive(row, "examination", place)
    ranks = range(1, max(len(given), 1) + 1)
    if missing := [rank for rank in ranks if rank not in given]:
        raise InputError(f"{path} has no row for rank {missing[0]}. Give each rank from 1 on.")
    highest = max(given.values())
    return tuple(round(given[rank] / highest, 12) for rank in ranks)


def _positive(row: dict[str, str], name: str, place: str) -> float:
    cell = row[name]
    try:
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if "%" in cell else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{place}: the {name} is {shorten(cell)}. It must be a number above 0.")
    return value


def _bias(curve: Floats, source: str, exponent: float = 1.0, clicks: int = 0) -> Json:
    """curve: from rank 1, in (0, 1]. source: estimated, smoothed, assumed or supplied."""
    fitted = {"exponent": exponent, "informative_clicks": clicks}
    return {"curve": curve.tolist(), "source": source, **fitted}


def _supplied(known: Sequence[float], deepest: int) -> Json:
    deeper = np.arange(len(known), deepest) + 1
    if len(deeper):
        notice(
            f"The supplied examination ends at rank {len(known)}, and the log at {deepest}. "
            "In between, it is assumed to fall as 1/rank does."
        )
    return _bias(np.r_[known, known[-1] * len(known) / deeper], "supplied")


def estimate_examination(showings: Showings) -> Json:
    """Fit clicks = impressions * attraction * examination on the clicked pairs that moved.

    A click is informative to the degree that two of its pair's impressions differ in rank.
    """
    from scipy.sparse import csr_array

    ranks = np.arange(1.0, showings.deepest + 1)
    lengths = np.diff(showings.starts, append=len(showings.rank))
    moved = (lengths > 1) & (showings.clicked > 0)
    rows, ends = np.repeat(moved, lengths), np.r_[0, lengths[moved].cumsum()]
    place, pair_clicks = showings.rank[rows] - 1, showings.clicked[moved]
    impressions = showings.impressions[rows].astype(np.float64)
    shown = csr_array((impressions, place, ends), (len(pair_clicks), len(ranks)))
    same_rank = shown.power(2).sum(axis=1) / shown.sum(axis=1) ** 2
    informative = round(float((pair_clicks * (1 - same_rank)).sum()))
    if informative < _LEAST_CLICKS:
        notice(
            "Too few clicked results were shown at several ranks to estimate position bias. "
            "Examination is assumed to be 1/rank. If you know it, give it as --examination."
        )
        return _bias(1 / ranks, "assumed", clicks=informative)
    rank_clicks = np.bincount(place, showings.clicks[rows], len(ranks))

    def log_posterior(exponent: float) -> float:
        """Of the ranks at which the clicks fell, given each pair's number of clicks."""
        at_ranks = -exponent * (rank_clicks * np.log(ranks)).sum()
        of_pairs = (pair_clicks * np.log(shown @ ranks**-exponent)).sum()
        return float(at_ranks - of_pairs - ((exponent - 1) / _EXPONENT_SPREAD) ** 2 / 2)

    exponent = float(max(_EXPONENTS, key=log_posterior))
    curve = _alternated(shown, pair_clicks, rank_clicks, ranks**-exponent, 300, 1e-5)
    source = "estimated" if informative >= _AMPLE_CLICKS else "smoothed"
    return _bias(curve, source, exponent, informative)


def _alternated(
    shown: Any, pair_clicks: Ints, clicks: Ints, prior: Floats, rounds: int, tolerance: float
) -> Floats:
    """The examination of each place, given a sparse matrix of impressions by pair and place."""
    curve = prior
    for _ in range(rounds):
        exposure = shown.T @ (pair_clicks / (shown @ curve))
        previous, curve = curve, (clicks + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / prior)
        curve /= (curve / prior).mean()  # the clicks leave the scale open, and it would only creep
        if np.abs(curve / previous - 1).max() < tolerance:
            break
    return np.asarray(np.minimum(curve / curve[0], 1))
