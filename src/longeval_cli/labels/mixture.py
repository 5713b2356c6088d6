"""Grades as a mixture: every pair has one of a few levels of attraction, shared by the whole log.

A pair of grade g, shown n times at mean examination e, gets Binomial(n, e * level[g]) clicks.
Each rounded mean rank has its own shares of the grades, drawn towards those of its neighbours.
Under one prior for all ranks, a document that nobody looked at would outrank one that people saw
and passed over.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from longeval_cli.support.columns import Floats, Ints, encode

_ROUNDS = 60  # fixed: on sparse logs the likelihood is too flat for a test of convergence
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
    for _ in range(_ROUNDS):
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
