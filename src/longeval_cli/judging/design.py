"""Which query-document pairs to judge, and the scores that the grades of such a sample give."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa

from longeval_cli.evaluation.measures.measure import Row
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.loader import read
from longeval_cli.evaluation.trec.table import Coded
from longeval_cli.judging.pool import TOP, Tops
from longeval_cli.support.arrays import Ints, Reals, changes, divide
from longeval_cli.support.errors import InputError

IdLists = Mapping[str, Sequence[str]]  # one run's documents by topic, best first
Judged = Mapping[str, Collection[str]]  # documents by topic
# By topic: every retrieved document, and its sum of 1 / rank over the runs, heaviest first.
Frame = dict[str, tuple[pa.Array, Ints]]
Stratum = tuple[str, pa.Array, int]  # a topic, some of its documents, and how many to draw

_FIRST = 2**24  # the weight of rank 1. Whole weights add up alike in any order of the runs.
_KEPT = 0.1  # of the weight by rank, beside the runs' dissent, so that every pair has a chance
_WHOLE = 10**9
_DRAWS = 2  # from a stratum. With one, no two of its pairs could meet, and AP needs them to.
_OWN_WEIGHT = 5  # the most that a pair adds to its own topic's counts, before they are scaled


@dataclass(frozen=True)
class Pair:
    """One of `drawn` pairs taken at random from the `size` in a stratum of its topic.

    A pair that was drawn with a probability of its own is a stratum by itself, with that fraction.
    """

    topic: str
    document: str
    stratum: int = 0
    drawn: int = 1
    size: int = 1

    @property
    def probability(self) -> float:
        return self.drawn / self.size


def frame_of(
    runs: Iterable[IdLists], depth: int | None = None, judged: Judged | None = None
) -> Frame:
    """Of the results down to `depth` that are not `judged`."""
    lines: dict[str, list[str]] = defaultdict(list)  # a text takes a seventh of the room of a list
    for run in runs:
        for topic in filter(run.get, run):
            lines[topic].append("\0".join(run[topic][:depth]))
        del run  # before the next is read
    frame = {}
    for topic in sorted(lines):
        sums: dict[str, int] = {}
        for text in lines.pop(topic):
            for rank, name in enumerate(text.split("\0"), 1):
                sums[name] = sums.get(name, 0) + (_FIRST // rank or 1)
        left = sorted(sums.keys() - (judged or {}).get(topic, ()))
        if names := sorted(left, key=sums.__getitem__, reverse=True):
            frame[topic] = pa.array(names, pa.string()), np.array([*map(sums.get, names)])
    return frame


def pooled(frame: Frame) -> list[Pair]:
    """Every pair, each a stratum of its own."""
    listed = ((topic, documents.to_pylist()) for topic, (documents, _) in frame.items())
    return [Pair(topic, name, n) for topic, names in listed for n, name in enumerate(names)]


def draw(
    runs: Iterable[IdLists],
    budget: int,
    seed: int,
    *,
    queries: Sequence[str] | None = None,
    judged: Judged | None = None,
) -> list[Pair]:
    """`budget` pairs that are not `judged` yet.

    Given a snapshot's `queries`, the estimates have its labels to build on. So the budget goes to
    the pairs that best separate the runs, and a small one to some of the queries.
    """
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    if queries is None:
        return draw_from(strata_of(frame_of(runs, None, judged), budget), seed)
    tops, random = Tops(queries, TOP), np.random.default_rng(seed)

    def noted(run: IdLists) -> IdLists:
        tops.add(read({t: {name: -n for n, name in enumerate(run[t][:TOP])} for t in run}, RUN))
        return run

    frame = frame_of(map(noted, runs), None, judged)
    if budget >= _DRAWS:  # topics at random, as many as get their two pairs from it
        topics = random.spawn(1)[0].permutation(list(frame)).tolist()
        needed = np.cumsum([min(len(frame[topic][1]), _DRAWS) for topic in topics])
        frame = {t: frame[t] for t in sorted(topics[: np.searchsorted(needed, budget, "right")])}
    pool, pairs = tops.pool(TOP).distinct()[0], []
    dissent = dict(zip(pool.pairs(), pool.dissent.tolist(), strict=True))
    for topic, share in _shares(frame, budget).items():
        documents, old = frame[topic][0].to_pylist(), frame[topic][1]
        worth = np.array([dissent.get((topic, name), 0) for name in documents])
        chances = _chances(_KEPT * old / old.sum() + worth / max(worth.sum(), 1e-9), share)
        # Points a whole step apart, on the chances laid end to end in a random order
        order = random.permutation(len(documents))
        points = random.integers(_WHOLE) + _WHOLE * np.arange(share)
        for place in order[np.cumsum(chances[order]).searchsorted(points, "right")].tolist():
            chance = Fraction(int(chances[place]), _WHOLE)
            pairs.append(Pair(topic, documents[place], place, *chance.as_integer_ratio()))
    return pairs


def _chances(weights: Reals, count: int) -> Ints:
    """In proportion to `weights`, as parts of `_WHOLE` from 1 to all, which add up to `count`."""
    chances = np.ones(len(weights), np.int64)
    while left := count * _WHOLE - chances.sum():
        free = weights * (chances < _WHOLE)
        added = (left * (free / free.sum())).astype(np.int64)
        if not added.any():
            added[np.argsort(-free, kind="stable")[:left]] = 1
        chances = np.minimum(chances + added, _WHOLE)
    return chances


def strata_of(frame: Frame, budget: int) -> list[Stratum]:
    """They depend on the frame and the budget alone, so that probabilities are exact.

    A topic's heaviest pairs are certain. The others are cut into strata of about equal weight,
    and two pairs are drawn from each (three from the last, if odd).
    """
    strata = []
    for topic, share in _shares(frame, budget).items():
        documents, weights = frame[topic]
        rest = np.cumsum(weights[::-1])[::-1]
        certain = share if share == len(weights) else 0
        while share - certain > _DRAWS and weights[certain] * (share - certain) >= rest[certain]:
            certain += 1
        strata += [(topic, documents[place : place + 1], 1) for place in range(certain)]
        if draws := share - certain:
            # No pair left is due a whole draw, so the weight of two draws spans at least two pairs.
            limits = np.arange(_DRAWS, draws - 1, _DRAWS) * rest[certain]
            cuts = certain + np.searchsorted(np.cumsum(weights[certain:]) * draws, limits, "right")
            for start, end in pairwise([certain, *cuts.tolist(), None]):
                strata.append((topic, documents[start:end], _DRAWS if end else draws))
                draws -= _DRAWS
    return strata


def draw_from(strata: Sequence[Stratum], seed: int) -> list[Pair]:
    """A simple random sample without replacement from each stratum."""
    random, sizes = np.random.default_rng(seed), np.array([len(names) for _, names, _ in strata])
    taken = np.zeros((len(strata), 0), np.intp)
    for turn in range(max(drawn for *_, drawn in strata)):
        chosen = random.integers(np.maximum(sizes - turn, 1))
        for earlier in np.sort(taken).T:  # count only the places that are still free
            chosen += chosen >= earlier
        taken = np.column_stack((taken, chosen))
    return [
        Pair(topic, documents[place].as_py(), number, drawn, len(documents))
        for number, (topic, documents, drawn) in enumerate(strata)
        for place in taken[number, :drawn].tolist()
    ]


def _shares(frame: Frame, budget: int) -> dict[str, int]:
    """As equal as the sizes allow. What does not divide goes to the largest topics."""
    shares = {topic: len(weights) for topic, (_, weights) in frame.items()}
    if not shares:
        raise InputError("Every pair that the runs retrieve is judged, so there is none to draw.")
    if budget > (most := sum(shares.values())):
        raise InputError(
            f"The budget is {budget:,}, but the runs have only {most:,} pairs to judge. "
            f"To judge them all, set it to {most}."
        )
    if budget < (least := sum(min(size, _DRAWS) for size in shares.values())):
        raise InputError(
            f"A budget of {budget:,} is too small for {len(shares):,} queries, which need "
            f"{_DRAWS} pairs each. Raise it to {least} or more, or use runs with fewer queries."
        )
    for done, topic in enumerate(sorted(shares, key=shares.__getitem__)):
        shares[topic] = min(shares[topic], budget // (len(shares) - done))
        budget -= shares[topic]
    return shares


class Estimator:
    """A pair counts 1 / its probability (Horvitz-Thompson). `level` is the lowest relevant grade.

    Each method takes a run's rank for each of `pairs`, infinite if it lacks the pair, and gives an
    estimate for each topic.
    """

    def __init__(self, grades: Mapping[Pair, int], level: int = 1) -> None:
        # Sorted, so that the order of a sheet's rows cannot move a rounding.
        self.pairs = sorted(grades, key=lambda pair: (pair.topic, pair.document))
        self._topic = Coded.of([pair.topic for pair in self.pairs]).codes
        columns = [(pair.stratum, pair.drawn, pair.size, grades[pair]) for pair in self.pairs]
        self._stratum, drawn, size, self._grade = np.array(columns).T
        self._relevant, self._weight = self._grade >= level, size / drawn
        self._weight_together = self._weight * (size - 1) / np.maximum(drawn - 1, 1)
        # How many documents each pair stands for in the divisors of AP and nDCG. A relevant pair
        # from a deep stratum is a rare find of great weight. Most topics have none, so dividing by
        # their own sums would inflate their scores. Weights are therefore capped, and then scaled
        # so that each grade keeps its unbiased total over all topics.
        capped = np.minimum(self._weight, _OWN_WEIGHT)
        grade = np.unique(self._grade, return_inverse=True)[1]
        scales = np.bincount(grade, self._weight) / np.bincount(grade, capped)
        self._count = capped * scales[grade]

    def measure(self, row: Row) -> Callable[[Reals], Reals]:
        """The estimator of a row of `eval`."""
        by_name = {"map": self.average_precision, "ndcg": self.ndcg}
        by_cutoff = {"map_cut": self.average_precision, "ndcg_cut": self.ndcg, "P": self.precision}
        if row.name in by_name:
            return by_name[row.name]
        if row.measure.name in by_cutoff:
            return partial(by_cutoff[row.measure.name], cutoff=cast(int, row.arguments[0]))
        raise InputError(
            f"{row.name} cannot be estimated from a sample. Choose from map, map@K, P@K, ndcg and "
            "ndcg@K, or judge a pool (`sample --pool-depth`)."
        )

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
        return divide(self._total(gains), self._ideal_dcg(cutoff))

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
        return np.bincount(self._topic, values).astype(np.float64)


def _before(values: Reals, *groups: Ints) -> Reals:
    """The sum of the earlier values in each one's group: those that have the same keys."""
    order, within = np.lexsort(groups[::-1]), np.empty(len(values))
    sums, firsts = np.cumsum(values[order]) - values[order], changes(*(g[order] for g in groups))
    within[order] = sums - sums[firsts][np.cumsum(firsts) - 1]
    return within
