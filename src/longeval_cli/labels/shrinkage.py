"""From clicks and expected examinations to scores: the step that the click models share.

A pair's attraction is the typical one at its mean rank, times a factor for its query, times a
factor of its own. Both factors have a gamma prior with mean 1, and a shape fitted to the log.
Without the rank, a document that nobody looked at would outrank one that people passed over.
Without the query, the top results of a query that draws few clicks would sink below the rest.
"""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaincinv, gammaln

from longeval_cli.columns import Floats, Ints, numbers
from longeval_cli.labels.mixture import Evidence, fit_mixture
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.progress import notice
from longeval_cli.selection.counts import Counts

_LEAST_EXAMINATION = 1e-6  # per showing: a cascade model may hold that nobody got this far
_PRIOR_RANGE = (1e-6, 0.9)
_EXPONENTS = np.arange(151) / 50
_MOST_SHAPE = 1000.0  # no spread to speak of
_SAMPLE = 50_000  # ample to fit one number
_ROUNDS = 2


def shrink(counts: Counts, examinations: Floats) -> Fit:
    """Each pair's posterior mean attraction, with its evidence and a 90% interval.

    `examinations` is the number of times that each pair is expected to have been looked at.
    """
    totals = Showings.of(counts).totals()
    shown, clicks, query = totals["query_sessions"], totals["clicks"], counts.pairs["query"]
    examinations = np.clip(examinations, _LEAST_EXAMINATION * shown, shown)
    evidence = totals | {"examinations": examinations}
    typical = _typical_at_rank(clicks, examinations, totals["mean_rank"])
    factor, shape, query_shape = _query_factors(clicks, typical * examinations, numbers(query))
    prior = np.clip(typical * factor, *_PRIOR_RANGE)
    # A clicked result was examined, whatever was expected. This keeps the score below 1.
    rate = shape / prior + np.maximum(examinations, clicks)
    score = (shape + clicks) / rate
    distinct, place = np.unique(clicks, return_inverse=True)
    low, high = (gammaincinv(shape + distinct, p)[place] / rate for p in (0.05, 0.95))
    mixture = fit_mixture(Evidence(**evidence))
    if not mixture.distinct:
        notice("The log is too small to grade. Export its labels with --discretizer any-click.")
    parameters = {
        "pair_spread": shape**-0.5,
        "query_spread": query_shape**-0.5,
        "levels": mixture.levels.tolist(),
        "shares": mixture.shares.tolist(),
        "gradable": mixture.distinct,
    }
    return Fit(score, evidence | {"score_low": low, "score_high": np.minimum(high, 1)}, parameters)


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


def _query_factors(clicks: Ints, expected: Floats, query: Ints) -> tuple[Floats, float, float]:
    """The factor of each pair's query, and the shapes of the pairs' and of the queries' prior."""
    factor, shape, query_shape = np.ones(len(query)), 1.0, 1.0
    for _ in range(_ROUNDS):
        # However often it is shown, a pair is only one draw from its query.
        weight = shape / (shape + expected * factor)
        found, due = (np.bincount(query, weight * each) for each in (clicks, expected))
        query_shape = _fit_shape(found, due)
        factor = ((query_shape + found) / (query_shape + due))[query]
        shape = _fit_shape(clicks, expected * factor)
    return factor, shape, query_shape


def _fit_shape(clicks: Ints | Floats, expected: Floats) -> float:
    """Of the gamma factor that makes these Poisson counts likeliest. Scant data gives about 1."""
    every = len(clicks) // _SAMPLE + 1
    clicks, expected = clicks[::every], expected[::every]

    def cost(log_shape: float) -> float:
        shape = np.exp(log_shape)
        terms = gammaln(clicks + shape) - gammaln(shape) - clicks * log_shape
        terms -= (clicks + shape) * np.log1p(expected / shape)
        return float(log_shape**2 / 2 - terms.sum())

    bounds = np.log((0.1, _MOST_SHAPE))
    return float(np.exp(minimize_scalar(cost, bounds=bounds, options={"xatol": 0.01}).x))
