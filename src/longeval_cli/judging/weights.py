"""Scores from the grades of a sample. A pair counts 1 / its probability (Horvitz-Thompson)."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, changes, divide
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.judging.design import Pair
from longeval_cli.support.errors import InputError

_OWN_WEIGHT = 5  # the most that a pair adds to its own topic's counts, before they are scaled


class Estimator:
    """Each method takes a run's rank for each of `pairs`, infinite if it lacks the pair.

    It gives an estimate for each of `topics`. `level` is the lowest relevant grade.
    """

    def __init__(self, grades: Mapping[Pair, int], level: int = 1) -> None:
        if level < 0:
            raise InputError(f"The relevance level must be 0 or more, not {level}.")
        # Sorted, so that the order of a sheet's rows cannot move a rounding.
        self.pairs = sorted(grades, key=lambda pair: (pair.topic, pair.document))
        self.topics = list(dict.fromkeys(pair.topic for pair in self.pairs))
        codes = {topic: code for code, topic in enumerate(self.topics)}
        columns = [(codes[p.topic], p.stratum, p.drawn, p.size, grades[p]) for p in self.pairs]
        self._topic, self._stratum, drawn, size, self._grade = np.array(columns).T
        self._relevant = self._grade >= level
        self._weight = size / drawn
        self._weight_together = self._weight * (size - 1) / np.maximum(drawn - 1, 1)
        self._count = _steadied(self._weight, self._grade)
        self._ideals: dict[float, Reals] = {}

    def measures(self, requests: Iterable[str]) -> dict[str, Callable[[Reals], Reals]]:
        """The estimators of measures named as for `eval`, by row name."""
        whole: dict[str, Callable[..., Reals]] = {"map": self.average_precision, "ndcg": self.ndcg}
        cut = {f"{name}_cut": method for name, method in whole.items()}
        cut["P"] = self.precision
        rows = choose(requests)
        if others := [r.name for r in rows if r.name not in whole and r.measure.name not in cut]:
            raise InputError(
                f"{', '.join(others)} cannot be estimated from a sample. Choose from map, map@K, "
                "P@K, ndcg and ndcg@K, or judge a pool (`sample --pool-depth`)."
            )
        return {
            row.name: whole.get(row.name) or partial(cut[row.measure.name], cutoff=row.arguments[0])
            for row in rows
        }

    def sampled(self, ranks: Reals, cutoff: int) -> Ints:
        """How many of the top documents are in the sample."""
        return np.bincount(self._topic[ranks <= cutoff], minlength=len(self.topics))

    def precision(self, ranks: Reals, cutoff: float) -> Reals:
        """Unbiased, and so not capped at 1."""
        return self._total(self._weight * (self._relevant & (ranks <= cutoff))) / cutoff

    def average_precision(self, ranks: Reals, cutoff: float = np.inf) -> Reals:
        """An unbiased sum of precisions, over the estimated number of relevant documents.

        The sum has a term for every two relevant documents, which counts 1 / the probability that
        both are drawn: a product, unless they share a stratum.
        """
        found = np.flatnonzero(self._relevant & np.isfinite(ranks) & (ranks <= cutoff))
        found = found[np.lexsort((ranks[found], self._topic[found]))]
        topic, weight = self._topic[found], self._weight[found]
        mates = _before(np.ones(len(found)), topic, self._stratum[found])
        above = weight * _before(weight, topic) + mates * (self._weight_together[found] - weight**2)
        precisions = np.zeros(len(ranks))
        precisions[found] = (weight + above) / ranks[found]
        return divide(self._total(precisions), self._total(self._count * self._relevant))

    def ndcg(self, ranks: Reals, cutoff: float = np.inf) -> Reals:
        """An unbiased DCG, over that of an ideal ranking with the estimated count of each grade."""
        gains = self._weight * self._grade * (ranks <= cutoff) / np.log2(ranks + 1)
        if cutoff not in self._ideals:
            self._ideals[cutoff] = self._ideal_dcg(cutoff)
        return divide(self._total(gains), self._ideals[cutoff])

    def _ideal_dcg(self, cutoff: float) -> Reals:
        """A pair fills as many ranks as it stands for, and the last of them in part."""
        order = np.lexsort((-self._grade, self._topic))
        starts = np.empty(len(order))
        starts[order] = _before(self._count[order], self._topic[order])
        spans = np.minimum([starts, starts + self._count], cutoff)
        ranks = np.arange(int(spans.max()) + 2)
        discounts = np.append(0, np.cumsum(1 / np.log2(ranks[1:] + 1)))
        first, last = np.interp(spans, ranks, discounts)
        return self._total(self._grade * (last - first))

    def _total(self, values: Reals) -> Reals:
        return np.bincount(self._topic, values, len(self.topics)).astype(np.float64)


def _steadied(weights: Reals, grades: Ints) -> Reals:
    """How many documents each pair stands for in the divisors of AP and nDCG.

    A relevant pair from a deep stratum is a rare find of great weight. Most topics have none, so
    dividing by their own sums would inflate their scores. Weights are therefore capped, and then
    scaled so that each grade keeps its unbiased total over all topics.
    """
    capped = np.minimum(weights, _OWN_WEIGHT)
    _, grade = np.unique(grades, return_inverse=True)
    return np.asarray(capped * (np.bincount(grade, weights) / np.bincount(grade, capped))[grade])


def _before(values: Reals, *groups: Ints) -> Reals:
    """The sum of the earlier values in each one's group: those that have the same keys."""
    order, within = np.lexsort(groups[::-1]), np.empty(len(values))
    sums, firsts = np.cumsum(values[order]) - values[order], changes(*(g[order] for g in groups))
    within[order] = sums - sums[firsts][np.cumsum(firsts) - 1]
    return within
