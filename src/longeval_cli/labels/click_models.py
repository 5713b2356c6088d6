"""Click models. A new one is a `ClickModel`, and an entry in `MODELS`.

dctr and coec are plain click rates. pbm and ubm estimate position bias: how often a rank is
examined, relative to the first. The users of cm, dcm, sdbn and dbn read from the top.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from longeval_cli.labels.browsing import Browsing, Fit, Sessions, Showings
from longeval_cli.labels.shrinkage import LEAST_EXAMINED, shrink
from longeval_cli.selection.counts import Counts
from longeval_cli.support.arrays import Ints, Reals, wilson
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.sheets import read_sheet
from longeval_cli.support.terminal import notice

ClickModel = Callable[[Counts], Fit]

_Z = 1.6448536269514722  # of a two-sided 90% interval
_LEAST_CLICKS = 30  # informative ones, to estimate anything
_AMPLE_CLICKS = 3000  # from here on the power law hardly matters
_EXPONENTS = np.arange(61) / 20
_EXPONENT_SPREAD = 0.5  # of a normal prior around 1
_PRIOR_CLICKS = 30.0  # per rank: the weight of the power law
_DISTANCES = 11  # no click above, 1 to 9 ranks below one, and further

_USUAL_PERSEVERANCE = 0.9  # the chance to read on, unless a click ends the search
_PERSEVERANCE_SPREAD = 0.1  # of a normal prior on its logarithm
_LEAST_INFORMATION = 300.0  # three times the prior's
_LONGEST_STEP = 0.15  # in its logarithm, which stays at or below 0
_PRIOR_EXAMINATIONS = 4.0  # per pair: the weight of its rank's mean attraction
_PRIOR_STOPS = 8.0  # per pair or rank: the weight of the mean chance to stop
_KINDS = 5  # bands of attraction, since what attracts more tends to satisfy more
_MOST_ROUNDS = 12
_STOP_ROUNDS = 15
_TOLERANCE = 3e-3
_TINY = 1e-12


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
    deeper = np.arange(len(known), showings.deepest) + 1
    if known and len(deeper):
        notice(
            f"The supplied examination ends at rank {len(known)}, and the log at {deeper[-1]}. "
            "In between, it is assumed to fall as 1/rank does."
        )
    if known:
        bias = _bias(np.r_[known, known[-1] * len(known) / deeper], "supplied")
    else:
        bias = estimate_examination(showings)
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


def fit_cm(counts: Counts) -> Fit:
    """The cascade model: users read down to their first click, and leave.

    The model cannot explain a later click. Each counts with as many examinations as a first
    click of that pair needs, so it stays in the evidence and does not raise the score.
    """
    pair, rank, previous, _, impressions, clicks = map(numbers, counts.cells.columns)
    showings, read = Showings(counts), previous == 0
    seen, first = np.bincount(pair, impressions * read), np.bincount(pair, clicks * read)
    rate = (first + (first.sum() + 1) / (seen.sum() + 1)) / (seen + 1)
    share = (seen + (showings.clicked - first) / rate) / showings.shown
    curve = np.bincount(rank, impressions * read) / np.maximum(np.bincount(rank, impressions), 1)
    return _scored(showings, share, curve, {}, after_click=np.zeros(1))


def fit_dcm(counts: Counts) -> Fit:
    """The dependent click model: a cascade that may go on after a click, depending on its rank."""
    return _fit_chain(counts, by_rank=True, tiring=False)


def fit_sdbn(counts: Counts) -> Fit:
    """The simplified dbn: users read on until a clicked document satisfies them."""
    return _fit_chain(counts, by_rank=False, tiring=False)


def fit_dbn(counts: Counts) -> Fit:
    """The dynamic Bayesian network: users read on until they are satisfied, or give up."""
    return _fit_chain(counts, by_rank=False, tiring=True)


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


def _bias(curve: Reals, source: str, exponent: float = 1.0, clicks: int = 0) -> Json:
    """curve: from rank 1, in (0, 1]. source: estimated, smoothed, assumed or supplied."""
    fitted = {"exponent": exponent, "informative_clicks": clicks}
    return {"curve": curve.tolist(), "source": source, **fitted}


def estimate_examination(showings: Showings) -> Json:
    """Fit clicks = impressions * attraction * examination on the clicked pairs that moved.

    Only those separate position bias from attraction. As far as they are scarce, the estimate is
    drawn towards a power law, and that towards 1/rank. A click is informative to the degree that
    two of its pair's impressions differ in rank.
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
    shown: Any, pair_clicks: Ints, clicks: Ints, prior: Reals, rounds: int, tolerance: float
) -> Reals:
    """The examination of each place, given a sparse matrix of impressions by pair and place."""
    curve = prior
    for _ in range(rounds):
        exposure = shown.T @ (pair_clicks / (shown @ curve))
        previous, curve = curve, (clicks + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / prior)
        curve /= (curve / prior).mean()  # the clicks leave the scale open, and it would only creep
        if np.abs(curve / previous - 1).max() < tolerance:
            break
    return np.asarray(np.minimum(curve / curve[0], 1))


def _scored(showings: Showings, share: Reals, curve: Reals, more: Json, **browsing: Any) -> Fit:
    """`share` of each pair's impressions was read, and `curve` of each rank's, from 0."""
    examinations = showings.shown * np.clip(share, LEAST_EXAMINED, 1)
    examination = {"curve": curve[1:].tolist(), "source": "implied"}
    return shrink(showings, examinations, {"examination": examination, **more}, **browsing)


class _Steps:
    """All sessions' first items, then their second items, and so on. Longer sessions come first,
    so that each step continues a prefix of the step before."""

    def __init__(self, sessions: Sessions) -> None:
        starts = sessions.starts[np.argsort(-sessions.length, kind="stable")]
        sizes = np.cumsum(np.bincount(sessions.length)[::-1])[::-1][1:]
        item = np.concatenate([starts[:size] + step for step, size in enumerate(sizes)])
        self.pair = sessions.pair[item].astype(np.intp)
        self.rank, self.clicked = sessions.rank[item], sessions.clicked[item]
        self.clicks = np.flatnonzero(self.clicked)
        bounds = pairwise(np.r_[0, np.cumsum(sizes)])
        self.links = [
            (slice(start, start + end - middle), slice(middle, end))
            for (start, _), (middle, end) in pairwise(bounds)
        ]

    def forward(self, attraction: Reals, stop: Reals, onward: float) -> tuple[Reals, Reals]:
        """Each item's chance to be read given the clicks above, and its elasticity in `onward`."""
        reach, slope = np.ones_like(attraction), np.zeros_like(attraction)
        stays = 1 - attraction
        stays[self.clicks] = 1 - stop
        for above, here in self.links:
            clicked = self.clicked[above]
            unclicked = 1 - reach[above] * attraction[above]
            reach[here] = onward * stays[above] * np.where(clicked, 1, reach[above] / unclicked)
            slope[here] = 1 + np.where(clicked, 0, slope[above] / unclicked)
        return reach, slope

    def quiet_after_clicks(self, attraction: Reals, onward: float) -> Reals:
        """For each click, the chance of no further one unless it satisfied. 0 if one followed."""
        quiet, last = np.ones_like(attraction), np.ones(len(attraction), bool)
        for above, here in reversed(self.links):
            quiet[above] = 1 - onward + onward * (1 - attraction[here]) * quiet[here]
            last[above] = last[here] & ~self.clicked[here]
        return (quiet[self.clicks] * last[self.clicks]).astype(np.float64)


def _fit_chain(counts: Counts, *, by_rank: bool, tiring: bool) -> Fit:
    """Stopping after a click depends on the pair, or `by_rank`. `tiring` users also give up.

    Attraction is clicks over expected examinations, and the chance to stop comes from EM. The
    perseverance takes Newton steps on where each pair's clicks fell, given their number. That
    needs a tenth of the rounds of joint EM, and no prior on attraction can bias it.
    The sample gives only the share of a pair's impressions that were read; the rest is the log's.
    """
    showings, steps, pairs = Showings(counts), _Steps(Sessions.of(counts)), len(counts.pairs)
    usual_rank = np.rint(showings.mean_rank).astype(np.intp)
    clicks = np.bincount(steps.pair[steps.clicks], minlength=pairs)
    group = steps.rank[steps.clicks] - 1 if by_rank else steps.pair[steps.clicks]
    stop, mean_stop = np.full(int(steps.rank.max()) if by_rank else pairs, 0.5), 0.5
    onward, information = _USUAL_PERSEVERANCE if tiring else 1.0, 0.0
    shown = np.bincount(steps.pair, minlength=pairs)
    seen: Ints = shown.astype(np.float64)
    for _ in range(_MOST_ROUNDS):
        usual = _pooled(usual_rank, clicks, seen, 0.1)
        per_pair = (clicks + _PRIOR_EXAMINATIONS * usual) / (seen + _PRIOR_EXAMINATIONS)
        attraction = np.minimum(per_pair, 0.99).astype(np.float32)[steps.pair]
        # Less one click, or a rare pair's only click would lift it among the attractive ones.
        band = (per_pair - (clicks > 0) / (seen + _PRIOR_EXAMINATIONS)) * _KINDS
        kind = np.zeros(len(stop), np.intp) if by_rank else band.astype(np.intp)
        quiet = steps.quiet_after_clicks(attraction, onward)
        stop = _stopping(group, quiet, stop, np.minimum(kind, _KINDS - 1))
        before, mean_stop = mean_stop, float((stop[group].sum() + 0.5) / (len(group) + 1))
        reach, slope = steps.forward(attraction, stop[group], onward)
        seen, change = np.bincount(steps.pair, reach, pairs), 0.0
        if tiring:
            mean_slope = np.bincount(steps.pair, reach * slope, pairs) / (seen + _TINY)
            square = np.bincount(steps.pair, reach * slope**2, pairs) / (seen + _TINY)
            information = float((clicks * (square - mean_slope**2)).sum())
            gradient = slope[steps.clicks].sum(dtype=np.float64) - (clicks * mean_slope).sum()
            prior = _PERSEVERANCE_SPREAD**-2
            step = (gradient - prior * np.log(onward / _USUAL_PERSEVERANCE)) / (information + prior)
            change = float(np.clip(step, -_LONGEST_STEP, min(_LONGEST_STEP, -np.log(onward))))
            onward *= float(np.exp(change))
            seen *= np.exp(np.minimum(change * mean_slope, 1))
        if max(abs(change), abs(mean_stop - before)) < _TOLERANCE:
            break
    share = np.where(shown, seen / np.maximum(shown, 1), _pooled(usual_rank, seen, shown, 1))
    curve = np.bincount(steps.rank, reach) / np.maximum(np.bincount(steps.rank), 1)
    browsing: Json = {"satisfaction": stop, "after_click": np.full(1, onward), "after_skip": onward}
    browsing = {"after_click": 1 - stop} if by_rank else browsing
    fit = _scored(showings, share, curve, {"stop_after_click": mean_stop}, **browsing)
    if tiring:
        source = "estimated" if information >= _LEAST_INFORMATION else "assumed"
        fit.parameters["perseverance"] = {"value": onward, "source": source}
        if source == "assumed":
            notice(
                "The log is too small or too static to tell how soon users give up. "
                f"They are assumed to read on with a chance of {onward:.2f}."
            )
    return fit


def _pooled(group: Ints, hits: Ints, trials: Ints, otherwise: float) -> Reals:
    """For each pair, the rate of its whole group."""
    rates: Reals = (np.bincount(group, hits) + otherwise) / (np.bincount(group, trials) + 1)
    return rates[group]


def _stopping(group: Ints, quiet: Reals, stop: Reals, kind: Ints) -> Reals:
    """EM for each group's chance to stop, drawn towards the mean of its kind.

    Only a session's last click can have been a stop.
    """
    clicks, last = np.bincount(group, minlength=len(stop)), quiet > 0
    used = np.flatnonzero(clicks)
    member, quiet, clicks = (np.cumsum(clicks > 0) - 1)[group[last]], quiet[last], clicks[used]
    chance, own_kind = stop[used], kind[used]
    kind_clicks = np.bincount(own_kind, clicks, _KINDS)
    for _ in range(_STOP_ROUNDS):
        own = chance[member]
        stops = np.bincount(member, own / (own + (1 - own) * quiet), len(used))
        mean = (stops.sum() + 1) / (len(group) + 2)
        kind_stops = np.bincount(own_kind, stops, _KINDS)
        usual = (kind_stops + _PRIOR_STOPS * mean) / (kind_clicks + _PRIOR_STOPS)
        chance = (stops + _PRIOR_STOPS * usual[own_kind]) / (clicks + _PRIOR_STOPS)
    fitted: Reals = usual[kind]
    fitted[used] = chance
    return fitted
