"""From clicks and expected examinations to scores: the step that the click models share.

A pair's attraction is the typical one at its mean rank, times a factor for its query, times a
factor of its own. Both factors have a gamma prior with mean 1, and a variance fitted to the log.
Without the rank, a document that nobody looked at would outrank one that people passed over.
Without the query, the top results of a query that draws few clicks would sink below the rest.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from longeval_cli.labels.browsing import Browsing, Fit, Showings
from longeval_cli.selection.counts import SIGNALS
from longeval_cli.selection.summary import Summary
from longeval_cli.support.arrays import Ints, Reals
from longeval_cli.support.columns import encode, numbers
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice

# With strong signals: the score from clicks alone, and whether they raise the grade by one.
CLICK_SCORE, RAISED = "click_score", "raised"
LEAST_EXAMINED = 1e-4  # share of a pair's impressions, where a model implies that

_LEAST_EXAMINATION = 1e-6  # per showing: a cascade model may hold that nobody got this far
_PRIOR_RANGE = (1e-6, 0.9)
_EXPONENTS = np.arange(151) / 50
_VARIANCE_RANGE = (0.001, 10.0)
_SAMPLE = 50_000  # ample to fit one number
_ROUNDS = 2
_PRECISION = 0.005  # of a variance's logarithm


def shrink(showings: Showings, examinations: Reals, parameters: Json, **browsing: Any) -> Fit:
    """Each pair's posterior mean attraction, with its evidence and a 90% interval.

    `examinations` is the number of times that each pair is expected to have been looked at.
    `parameters` and `browsing` are what the model has fitted besides the attraction.
    """
    from scipy.special import gammaincinv  # slow to load, and a build may have nothing to fit

    shown, clicks, mean_rank = showings.shown, showings.clicked, showings.mean_rank
    examinations = np.clip(examinations, _LEAST_EXAMINATION * shown, shown)
    typical = _typical_at_rank(clicks, examinations, mean_rank)
    factors = _fit_factors(clicks, typical * examinations, shown, showings.query)
    shape = 1 / factors.pair_variance
    imagined = shape / np.clip(typical * factors.query, *_PRIOR_RANGE)  # the prior, in examinations
    # A clicked result was examined, whatever was expected. This keeps the score below 1.
    looks = np.maximum(examinations, clicks)
    score = (shape + clicks) / (imagined + looks)
    # Clicks are binomial: the more of its showings a pair wins, the less their number can vary.
    weight = imagined + looks / (1 - score * looks / shown)
    shapes = _shape(1 / (score * weight), factors.doubt * (imagined / weight) ** 2)
    grid = np.geomspace(shapes.min(), shapes.max(), 256)  # exact quantiles take too long
    low, high = (score * np.interp(shapes, grid, gammaincinv(grid, p) / grid) for p in (0.05, 0.95))
    mixture = fit_mixture(shown, clicks, examinations, mean_rank)
    if not mixture.distinct:
        notice("The log is too small to grade. Export its labels with --discretizer any-click.")
    fitted = {
        "pair_spread": factors.pair_variance**0.5,
        "query_spread": factors.query_variance**0.5,
        "levels": mixture.levels.tolist(),
        "shares": mixture.shares.tolist(),
        "gradable": mixture.distinct,
    }
    evidence = showings.evidence(examinations, low, np.minimum(high, 1))
    return Fit(score, evidence, parameters | fitted, Browsing(score, **browsing))


def _typical_at_rank(clicks: Ints, examinations: Reals, mean_rank: Reals) -> Reals:
    """The power law in the rank that explains the clicks best. It never rises with the rank."""
    mean = max(clicks.sum() / examinations.sum(), _PRIOR_RANGE[0])
    weight = 1 / (1 + mean * examinations)  # or a few frequent queries would decide it
    step = np.rint(16 * np.log(mean_rank)).astype(np.intp)
    clicked, examined = (np.bincount(step, weight * each) for each in (clicks, examinations))
    laws = np.exp(-_EXPONENTS[:, None] * np.arange(len(clicked)) / 16)
    scales = (clicked.sum() + 0.5) / ((laws * examined).sum(axis=1) + 1)
    best = (clicked * np.log(scales[:, None] * laws)).sum(axis=1).argmax()
    typical: Reals = scales[best] * mean_rank ** -_EXPONENTS[best]
    return typical


class _Factors(NamedTuple):
    query: Reals  # per pair: the posterior mean of its query's factor
    doubt: Reals  # per pair: that posterior's variance, over its squared mean
    pair_variance: float
    query_variance: float


def _fit_factors(clicks: Ints, expected: Reals, shown: Ints, query: Ints) -> _Factors:
    others, own = np.ones(len(query)), 1.0
    for _ in range(_ROUNDS):
        # However often it is shown, a pair is only one draw from its query.
        weight = 1 / (1 + own * expected * others)
        found, due = (np.bincount(query, weight * n).astype(float) for n in (clicks, expected))
        shared = _fit_variance(found, due, np.zeros(len(due)))
        found, due = (1 / shared + found)[query], (1 / shared + due)[query]
        # Measured against a factor that it had helped to set, a pair would seem to vary less.
        support = found - weight * clicks
        others = support / (due - weight * expected)
        # With at most one click per showing, counts vary less than Poisson counts do.
        own = _fit_variance(clicks, expected * others, (1 + 1 / support) * (1 - 1 / shown) - 1)
    return _Factors(found / due, 1 / found, own, shared)


def _shape(variance: float | Reals, other: Reals) -> Reals:
    """Of the gamma distribution that matches a product of two factors with these variances."""
    return 1 / np.maximum((1 + variance) * (1 + other) - 1, 1e-7)


def _fit_variance(clicks: Ints | Reals, expected: Reals, other: Reals) -> float:
    """Of the factor that, beside another, makes the counts likeliest. Scant data gives about 1."""
    from scipy.special import gammaln

    every = len(clicks) // _SAMPLE + 1
    clicks, expected, other = clicks[::every], expected[::every], other[::every]
    some = np.flatnonzero(clicks)

    @cache
    def cost(log_variance: float) -> float:
        shape = _shape(np.exp(log_variance), other)
        k, n = shape[some], clicks[some]  # for the others, these terms cancel
        gain = (gammaln(n + k) - gammaln(k) - n * np.log(k)).sum()
        loss = ((clicks + shape) * np.log1p(expected / shape)).sum()
        return float(log_variance**2 / 2 + loss - gain)

    # Importing scipy.optimize takes longer than this search.
    low, high = np.log(_VARIANCE_RANGE)
    best, step = (low + high) / 2, (high - low) / 4
    while step > _PRECISION:
        best, step = min((best - step, best, best + step), key=cost), step / 2
    return float(np.exp(best))


# Grades as a mixture: every pair has one of a few levels of attraction, shared by the whole log.
# A pair of grade g, shown n times at mean examination e, gets Binomial(n, e * level[g]) clicks.
# Each rounded mean rank has its own shares of the grades, drawn towards those of its neighbours.
# Under one prior for all ranks, a document that nobody looked at would outrank one that people saw
# and passed over.

_MIXTURE_ROUNDS = 60  # fixed: on sparse logs the likelihood is too flat for a test of convergence
_START = (0.2, 1.0, 2.5)  # the lowest, middle and highest level, in units of the log's mean
_LEVEL_RANGE = (1e-6, 0.99)
_PRIOR_PAIRS = 1.0  # so that no grade is ruled out
_BORROWED_PAIRS = 30.0  # the weight of its neighbours' shares in a rank's own
_REACH = 0.25  # a neighbour's weight falls by e over this distance in the rank's logarithm
_BANDS = 16  # per e-fold: from about this rank on, neighbours share their shares
_STEPS = 64  # per e-fold: mean examinations within 0.8% count as equal
_LEAST_GAIN = 10.0  # in log-likelihood, over a single level
_LEAST_RATIO = 1.1  # between neighbouring levels


class Mixture(NamedTuple):
    levels: Reals  # rising
    shares: Reals  # of all pairs, at each level
    distinct: bool  # whether the clicks tell the levels apart
    posterior: Reals  # the chance of each grade, for each kind of evidence
    kind: Ints  # per pair


def fit_mixture(shown: Ints, clicks: Ints, looks: Reals, rank: Reals, grades: int = 3) -> Mixture:
    """Fit the levels and the shares by EM. No sum goes through BLAS, whose threads reorder it."""
    # Pairs with equal evidence are taken together. Most pairs of a log are rare and unclicked.
    step = np.rint(-_STEPS * np.log(looks / shown))
    band = np.rint(_BANDS * np.log(np.floor(rank + 0.5)))
    kind = np.zeros(len(band), np.int32)
    for part in (shown, clicks, step, band):
        kind = encode(pa.array(kind.astype(np.int64) << 32 | part.astype(np.int64)))[0]
    pairs, member = np.bincount(kind), np.empty(kind.max() + 1, np.int64)
    member[kind] = np.arange(len(kind))
    shown, clicks, examined = shown[member], clicks[member], np.exp(-step[member] / _STEPS)
    bands, band = np.unique(band[member] / _BANDS, return_inverse=True)

    def level(weights: Reals | Ints) -> Reals:
        """Clicks over expected examinations, for each row of weights."""
        examinations = np.maximum((weights * (shown * examined)).sum(axis=-1), 1e-300)
        return np.asarray(np.clip((weights * clicks).sum(axis=-1) / examinations, *_LEVEL_RANGE))

    def expect(levels: Reals, shares: Reals) -> tuple[Reals, Reals]:
        """Each kind's posterior over the grades, and its log-likelihood."""
        skips = (shown - clicks) * np.log1p(-levels[:, None] * examined)
        joint = clicks * np.log(levels)[:, None] + skips + np.log(shares)[:, band]
        peak = joint.max(axis=0)
        odds = np.exp(joint - peak)
        total = odds.sum(axis=0)
        return odds / total, peak + np.log(total)

    start = np.exp(np.interp(np.linspace(0, 2, grades), (0, 1, 2), np.log(_START)))
    levels = start * min(level(pairs[None, :])[0], _LEVEL_RANGE[1] / start[-1])
    shares = np.full((grades, len(bands)), 1 / grades)
    nearness = np.exp(-np.abs(bands[:, None] - bands) / _REACH)
    for _ in range(_MIXTURE_ROUNDS):
        weights = expect(levels, shares)[0] * pairs
        levels, by_rank = level(weights), np.array([np.bincount(band, row) for row in weights])
        nearby = (by_rank[:, None, :] * nearness).sum(axis=2) + _PRIOR_PAIRS / grades
        shares = by_rank + _BORROWED_PAIRS * nearby / nearby.sum(axis=0)
        shares /= shares.sum(axis=0)
    levels, shares = np.sort(levels), shares[np.argsort(levels, kind="stable")]
    posterior, log_likelihood = expect(levels, shares)
    # Fewer trials cannot identify a mixture of binomials (Teicher, 1963), however well it fits.
    telling = pairs * (shown >= 2 * grades - 1)
    one_level = expect(level(telling[None, :]), np.ones((1, len(bands))))[1]
    gains = ((log_likelihood - one_level) * telling).sum() >= _LEAST_GAIN
    distinct = bool(gains and (levels[1:] >= _LEAST_RATIO * levels[:-1]).all())
    return Mixture(levels, (posterior * pairs).sum(axis=1) / len(kind), distinct, posterior, kind)


# Strong signals: what people did after a click reorders the scores, and raises grades.
# The chance that a clicker gives a signal is a power of the pair's click score, times a factor for
# its query, times a factor of its own. The log decides the power and how much the factors vary, so
# the fewer signals there are, the closer the order stays to that of the clicks.

# All equally likely beforehand. None is near 0: clicks tell of relevance even where they do not
# predict the signal.
_POWERS = np.linspace(1 / 3, 1, 21)
_LEAST_USERS = 2  # on a pair, for its grade to rise


def with_strong_signals(fit: Fit, summary: Summary) -> Fit:
    """Labels come from `CLICK_SCORE` and `RAISED`, since one person can move `score`."""
    pairs, least = summary.counts.pairs, summary.min_users
    named = {name: each for name, each in SIGNALS.items() if each[0] in pairs.column_names}
    if not named:
        return fit
    score, raised = fit.score, np.zeros(len(pairs), bool)
    for signal, columns in named.items():
        tried, gave, on_query = (numbers(pairs[name]) for name in columns)
        if not gave.any():
            notice(f"No selected click meets `strong: {signal}`, so that changes nothing.")
            continue
        share = gave.sum() / tried.sum()
        raised |= (on_query >= least) & (gave >= min(least, _LEAST_USERS)) & (gave > share * tried)
        chance = _chance(score, tried, gave, numbers(pairs["query"]))
        # The same values in a new order, so they keep the scale of the click model.
        score = np.interp(chance, np.sort(chance), np.sort(score))
    evidence = {**fit.evidence, CLICK_SCORE: fit.score, RAISED: raised}
    # Manifests publish the parameters, so the site's conversion rate is not among them.
    parameters = fit.parameters | {"raised_pairs": int(raised.sum())}
    return replace(fit, score=score, evidence=evidence, parameters=parameters)


def _chance(score: Reals, tried: Ints, gave: Ints, query: Ints) -> Reals:
    """The posterior mean of each pair's chance."""
    some = tried > 0
    score = np.maximum(score, 1e-9)
    logs, total = np.log(score[some]), gave.sum()
    exposure = np.array([(tried[some] * np.exp(power * logs)).sum() for power in _POWERS])
    likelihood = _POWERS * (gave[some] * logs).sum() - total * np.log(exposure)
    power = float(np.average(_POWERS, weights=np.exp(likelihood - likelihood.max())))
    typical = score**power * total / (tried * score**power).sum()
    factors = _fit_factors(gave[some], (typical * tried)[some], tried[some], query[some])
    of_query = np.ones(query.max() + 1)
    of_query[query[some]] = factors.query
    prior, shape = typical * of_query[query], 1 / factors.pair_variance
    chance: Reals = prior * (shape + gave) / (shape + prior * tried)
    return chance
