"""The models whose users read from the top: cm, dcm, sdbn and dbn."""

from itertools import pairwise
from typing import Any

import numpy as np

from longeval_cli.labels.browsing import LEAST_EXAMINED, Fit, Sessions, Showings
from longeval_cli.labels.shrinkage import shrink
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice

_USUAL_PERSEVERANCE = 0.9  # the chance to read on, unless a click ends the search
_PERSEVERANCE_SPREAD = 0.1  # of a normal prior on its logarithm
_LEAST_INFORMATION = 300.0  # three times the prior's
_LONGEST_STEP = 0.15  # in its logarithm, which stays at or below 0
_PRIOR_EXAMINATIONS = 4.0  # per pair: the weight of its rank's mean attraction
_PRIOR_CLICKS = 8.0  # per pair or rank: the weight of the mean chance to stop
_KINDS = 5  # bands of attraction, since what attracts more tends to satisfy more
_MOST_ROUNDS = 12
_STOP_ROUNDS = 15
_TOLERANCE = 3e-3
_TINY = 1e-12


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


def _scored(showings: Showings, share: Floats, curve: Floats, more: Json, **browsing: Any) -> Fit:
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

    def forward(self, attraction: Floats, stop: Floats, onward: float) -> tuple[Floats, Floats]:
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

    def quiet_after_clicks(self, attraction: Floats, onward: float) -> Floats:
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


def _pooled(group: Ints, hits: Ints, trials: Ints, otherwise: float) -> Floats:
    """For each pair, the rate of its whole group."""
    rates: Floats = (np.bincount(group, hits) + otherwise) / (np.bincount(group, trials) + 1)
    return rates[group]


def _stopping(group: Ints, quiet: Floats, stop: Floats, kind: Ints) -> Floats:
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
        usual = (kind_stops + _PRIOR_CLICKS * mean) / (kind_clicks + _PRIOR_CLICKS)
        chance = (stops + _PRIOR_CLICKS * usual[own_kind]) / (clicks + _PRIOR_CLICKS)
    fitted: Floats = usual[kind]
    fitted[used] = chance
    return fitted
