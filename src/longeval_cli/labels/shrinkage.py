"""From clicks and expected examinations to scores: the step that the click models share.

A pair's attraction is the typical one at its mean rank, times a factor for its query, times a
factor of its own. Both factors have a gamma prior with mean 1, and a variance fitted to the log.
Without the rank, a document that nobody looked at would outrank one that people passed over.
Without the query, the top results of a query that draws few clicks would sink below the rest.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from longeval_cli.labels.models.base import Fit
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, encode, numbers
from longeval_cli.support.terminal import notice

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


@dataclass(frozen=True)
class Evidence:
    """What is known of each pair. The names are those of the scores file's columns."""

    query_sessions: Ints  # that showed the pair
    clicks: Ints
    examinations: Floats  # expected: above 0, and at most `query_sessions`
    mean_rank: Floats


@dataclass(frozen=True)
class Mixture:
    """The fitted levels, rising, and the share of all pairs at each.

    gain: the log-likelihood over that of a single level, on the pairs that were shown repeatedly.
    """

    levels: Floats
    shares: Floats
    gain: float
    _posterior: Floats  # grades by kinds of evidence
    _kind: Ints  # per pair

    @property
    def distinct(self) -> bool:
        """Whether the clicks tell the levels apart."""
        apart = (self.levels[1:] >= _LEAST_RATIO * self.levels[:-1]).all()
        return bool(apart) and self.gain >= _LEAST_GAIN

    def posterior(self) -> Floats:
        """The chance of each grade, for each pair: grades by pairs."""
        return self._posterior[:, self._kind]


@dataclass(frozen=True)
class _Kinds:
    """Pairs with equal evidence, taken together. Most pairs of a log are rare and unclicked."""

    pairs: Ints
    shown: Floats
    clicks: Floats
    examination: Floats
    rank: Ints  # a place in `ranks`
    ranks: Floats  # their logarithms

    def log_likelihood(self, levels: Floats) -> Floats:
        chance = levels[:, None] * self.examination
        terms: Floats = self.clicks * np.log(levels)[:, None]
        return terms + (self.shown - self.clicks) * np.log1p(-chance)

    def level(self, weights: Floats | Ints) -> Floats:
        """Clicks over expected examinations, for each row of weights."""
        clicks = (weights * self.clicks).sum(axis=-1)
        examinations = (weights * (self.shown * self.examination)).sum(axis=-1)
        levels: Floats = np.clip(clicks / np.maximum(examinations, 1e-300), *_LEVEL_RANGE)
        return levels


def fit_mixture(evidence: Evidence, grades: int = 3) -> Mixture:
    """Fit the levels and the shares by EM. No sum goes through BLAS, whose threads reorder it."""
    kind, kinds = _collapse(evidence)
    mean = kinds.level(kinds.pairs[None, :])[0]
    start = np.exp(np.interp(np.linspace(0, 2, grades), (0, 1, 2), np.log(_START)))
    levels = start * min(mean, _LEVEL_RANGE[1] / start[-1])
    shares = np.full((grades, len(kinds.ranks)), 1 / grades)
    nearness = np.exp(-np.abs(kinds.ranks[:, None] - kinds.ranks) / _REACH)
    for _ in range(_MIXTURE_ROUNDS):
        weights = _expect(kinds, levels, shares)[0] * kinds.pairs
        levels = kinds.level(weights)
        by_rank = np.array([np.bincount(kinds.rank, row) for row in weights])
        nearby = (by_rank[:, None, :] * nearness).sum(axis=2) + _PRIOR_PAIRS / grades
        shares = by_rank + _BORROWED_PAIRS * nearby / nearby.sum(axis=0)
        shares /= shares.sum(axis=0)
    order = np.argsort(levels, kind="stable")
    posterior, log_likelihood = _expect(kinds, levels[order], shares[order])
    # Fewer trials cannot identify a mixture of binomials (Teicher, 1963), however well it fits.
    telling = kinds.pairs * (kinds.shown >= 2 * grades - 1)
    one_level = kinds.log_likelihood(kinds.level(telling[None, :]))[0]
    gain = ((log_likelihood - one_level) * telling).sum()
    overall = (posterior * kinds.pairs).sum(axis=1) / len(kind)
    return Mixture(levels[order], overall, float(gain), posterior, kind)


def _expect(kinds: _Kinds, levels: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each kind's posterior over the grades, and its log-likelihood."""
    joint = kinds.log_likelihood(levels) + np.log(shares)[:, kinds.rank]
    peak = joint.max(axis=0)
    odds = np.exp(joint - peak)
    total = odds.sum(axis=0)
    return odds / total, peak + np.log(total)


def _collapse(evidence: Evidence) -> tuple[Ints, _Kinds]:
    step = np.rint(-_STEPS * np.log(evidence.examinations / evidence.query_sessions))
    rank = np.rint(_BANDS * np.log(np.floor(evidence.mean_rank + 0.5)))
    kind = np.zeros(len(rank), np.int32)
    for part in (evidence.query_sessions, evidence.clicks, step, rank):
        kind = encode(pa.array(kind.astype(np.int64) << 32 | part.astype(np.int64)))[0]
    pairs = np.bincount(kind)
    member = np.empty(len(pairs), np.int64)
    member[kind] = np.arange(len(kind))
    bands, band = np.unique(rank[member], return_inverse=True)
    return kind, _Kinds(
        pairs,
        evidence.query_sessions[member].astype(np.float64),
        evidence.clicks[member].astype(np.float64),
        np.exp(-step[member] / _STEPS),
        band,
        bands / _BANDS,
    )


_LEAST_EXAMINATION = 1e-6  # per showing: a cascade model may hold that nobody got this far
_PRIOR_RANGE = (1e-6, 0.9)
_EXPONENTS = np.arange(151) / 50
_VARIANCE_RANGE = (0.001, 10.0)
_SAMPLE = 50_000  # ample to fit one number
_ROUNDS = 2
_PRECISION = 0.005  # of a variance's logarithm


def shrink(counts: Counts, totals: dict[str, Ints], examinations: Floats) -> Fit:
    """Each pair's posterior mean attraction, with its evidence and a 90% interval.

    `totals` are those of `Showings`. `examinations` is the number of times that each pair is
    expected to have been looked at.
    """
    shown, clicks, query = totals["query_sessions"], totals["clicks"], counts.pairs["query"]
    examinations = np.clip(examinations, _LEAST_EXAMINATION * shown, shown)
    evidence = totals | {"examinations": examinations}
    typical = _typical_at_rank(clicks, examinations, totals["mean_rank"])
    factors = fit_factors(clicks, typical * examinations, shown, numbers(query))
    shape = 1 / factors.pair_variance
    imagined = shape / np.clip(typical * factors.query, *_PRIOR_RANGE)  # the prior, in examinations
    # A clicked result was examined, whatever was expected. This keeps the score below 1.
    looks = np.maximum(examinations, clicks)
    score = (shape + clicks) / (imagined + looks)
    # Clicks are binomial: the more of its showings a pair wins, the less their number can vary.
    weight = imagined + looks / (1 - score * looks / shown)
    inherited = factors.doubt * (imagined / weight) ** 2
    low, high = _interval(score, _shape(1 / (score * weight), inherited))
    mixture = fit_mixture(Evidence(**evidence))
    if not mixture.distinct:
        notice("The log is too small to grade. Export its labels with --discretizer any-click.")
    parameters = {
        "pair_spread": factors.pair_variance**0.5,
        "query_spread": factors.query_variance**0.5,
        "levels": mixture.levels.tolist(),
        "shares": mixture.shares.tolist(),
        "gradable": mixture.distinct,
    }
    return Fit(score, evidence | {"score_low": low, "score_high": high}, parameters)


def _typical_at_rank(clicks: Ints, examinations: Floats, mean_rank: Floats) -> Floats:
    """The power law in the rank that explains the clicks best. It never rises with the rank."""
    mean = max(clicks.sum() / examinations.sum(), _PRIOR_RANGE[0])
    weight = 1 / (1 + mean * examinations)  # or a few frequent queries would decide it
    step = np.rint(16 * np.log(mean_rank)).astype(np.intp)
    clicked, examined = (np.bincount(step, weight * each) for each in (clicks, examinations))
    laws = np.exp(-_EXPONENTS[:, None] * np.arange(len(clicked)) / 16)
    scales = (clicked.sum() + 0.5) / ((laws * examined).sum(axis=1) + 1)
    best = (clicked * np.log(scales[:, None] * laws)).sum(axis=1).argmax()
    typical: Floats = scales[best] * mean_rank ** -_EXPONENTS[best]
    return typical


@dataclass(frozen=True)
class Factors:
    query: Floats  # per pair: the posterior mean of its query's factor
    doubt: Floats  # per pair: that posterior's variance, over its squared mean
    pair_variance: float
    query_variance: float


def fit_factors(clicks: Ints, expected: Floats, shown: Ints, query: Ints) -> Factors:
    others, own = np.ones(len(query)), 1.0
    for _ in range(_ROUNDS):
        # However often it is shown, a pair is only one draw from its query.
        weight = 1 / (1 + own * expected * others)
        found, due = (
            np.bincount(query, weight * each).astype(float) for each in (clicks, expected)
        )
        shared = _fit_variance(found, due, np.zeros(len(due)))
        found, due = (1 / shared + found)[query], (1 / shared + due)[query]
        # Measured against a factor that it had helped to set, a pair would seem to vary less.
        support = found - weight * clicks
        others = support / (due - weight * expected)
        # With at most one click per showing, counts vary less than Poisson counts do.
        own = _fit_variance(clicks, expected * others, (1 + 1 / support) * (1 - 1 / shown) - 1)
    return Factors(found / due, 1 / found, own, shared)


def _shape(variance: float | Floats, other: Floats) -> Floats:
    """Of the gamma distribution that matches a product of two factors with these variances."""
    return 1 / np.maximum((1 + variance) * (1 + other) - 1, 1e-7)


def _fit_variance(clicks: Ints | Floats, expected: Floats, other: Floats) -> float:
    """Of the factor that, beside another, makes the counts likeliest. Scant data gives about 1."""
    from scipy.special import gammaln  # slow to load, and a build may have nothing to fit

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


def _interval(mean: Floats, shape: Floats) -> tuple[Floats, Floats]:
    """From the 5th to the 95th percentile of gamma distributions, and at most 1."""
    from scipy.special import gammaincinv

    shapes = np.geomspace(shape.min(), shape.max(), 256)  # exact quantiles take too long
    low, high = (np.interp(shape, shapes, gammaincinv(shapes, p) / shapes) for p in (0.05, 0.95))
    return mean * low, np.minimum(mean * high, 1)
