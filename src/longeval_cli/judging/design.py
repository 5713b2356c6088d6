"""Which query-document pairs to judge: a stratified sample, or a pool."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import repeat
from operator import add
from typing import Self

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals
from longeval_cli.judging.pool import TOP, Tops
from longeval_cli.support.errors import InputError

Rankings = Mapping[str, Sequence[str]]  # one run's documents by topic, best first

_FIRST = 2**24  # the weight of rank 1. Whole weights add up alike in any order of the runs.
_KEPT = 0.1  # of the weight by rank, beside the runs' dissent, so that every pair has a chance
_WHOLE = 10**9
_DRAWS = 2  # from a stratum. With one, no two of its pairs could meet, and AP needs them to.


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


@dataclass(frozen=True, eq=False)
class Frame:
    """By topic: every retrieved document, and its sum of 1 / rank over the runs, heaviest first."""

    documents: dict[str, list[str]]
    weights: dict[str, Ints]

    @classmethod
    def of(cls, runs: Iterable[Rankings], depth: int | None = None) -> Self:
        sums: dict[str, dict[str, int]] = defaultdict(dict)
        by_rank: list[int] = []
        for run in runs:
            for topic, ranking in run.items():
                top, known = ranking[:depth], sums[topic]
                by_rank += [_FIRST // rank or 1 for rank in range(len(by_rank) + 1, len(top) + 1)]
                totals = map(add, map(known.get, top, repeat(0)), by_rank)
                known.update(zip(top, totals, strict=True))
        documents = {
            topic: sorted(sorted(sums[topic]), key=sums[topic].__getitem__, reverse=True)
            for topic in sorted(sums)
        }
        weights = {t: np.array([*map(sums[t].get, found)]) for t, found in documents.items()}
        return cls(documents, weights)

    def without(self, judged: Mapping[str, Collection[str]]) -> "Frame":
        documents, weights = {}, {}
        for topic, found in self.documents.items():
            if not (done := judged.get(topic)):
                documents[topic], weights[topic] = found, self.weights[topic]
            elif kept := [place for place, document in enumerate(found) if document not in done]:
                documents[topic] = [found[place] for place in kept]
                weights[topic] = self.weights[topic][kept]
        return Frame(documents, weights)

    def thinned(self, budget: int, seed: int) -> "Frame":
        """Topics taken at random, as many as get their two pairs from the budget."""
        topics = _random(seed).spawn(1)[0].permutation(list(self.documents)).tolist()
        needed = np.cumsum([min(len(self.documents[topic]), _DRAWS) for topic in topics])
        kept = sorted(topics[: np.searchsorted(needed, budget, "right")])
        return Frame({t: self.documents[t] for t in kept}, {t: self.weights[t] for t in kept})

    def __len__(self) -> int:
        return sum(map(len, self.documents.values()))

    def pool(self) -> list[Pair]:
        """Every pair, each a stratum of its own."""
        return [
            Pair(topic, document, place)
            for topic, documents in self.documents.items()
            for place, document in enumerate(documents)
        ]


def draw(
    runs: Iterable[Rankings],
    budget: int,
    seed: int,
    *,
    queries: Sequence[str] | None = None,
    judged: Mapping[str, Collection[str]] | None = None,
) -> list[Pair]:
    """`budget` pairs that are not `judged` yet.

    Given a snapshot's `queries`, the estimates have its labels to build on. So the budget goes to
    the pairs that best separate the runs, and a small one to some of the queries.
    """
    if queries is None:
        return Design(Frame.of(runs).without(judged or {}), budget).draw(seed)
    tops = Tops(queries, TOP)

    def noted(run: Rankings) -> Rankings:
        tops.add_rankings(run)
        return run

    frame = Frame.of(map(noted, runs)).without(judged or {})
    if _DRAWS <= budget < sum(min(len(found), _DRAWS) for found in frame.documents.values()):
        frame = frame.thinned(budget, seed)
    pool = tops.pool(TOP).distinct()[0]
    dissent = dict(zip(pool.pairs(), pool.dissent.tolist(), strict=True))
    shares, random = _shares(frame, budget), _random(seed)
    pairs = []
    for (topic, documents), share in zip(frame.documents.items(), shares, strict=True):
        worth, old = np.array([dissent.get((topic, d), 0) for d in documents]), frame.weights[topic]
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


def _random(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    return np.random.default_rng(seed)


class Design:
    """Strata that depend on the frame and the budget alone, so that probabilities are exact.

    Topics share the budget equally. A topic's heaviest pairs are certain. The others are cut into
    strata of about equal weight, and two pairs are drawn from each (three from the last, if odd).
    """

    def __init__(self, frame: Frame, budget: int) -> None:
        self._frame = frame
        self._strata = [
            (topic, start, size, drawn)
            for topic, share in zip(frame.documents, _shares(frame, budget), strict=True)
            for start, size, drawn in _strata(frame.weights[topic], share)
        ]

    def strata(self) -> list[list[Pair]]:
        """Every pair of the frame, by stratum."""
        return [
            [self._pair(stratum, place) for place in range(size)]
            for stratum, (_, _, size, _) in enumerate(self._strata)
        ]

    def draw(self, seed: int) -> list[Pair]:
        """A simple random sample without replacement from each stratum."""
        random = _random(seed)
        sizes, draws = np.array([stratum[2:] for stratum in self._strata]).T
        taken = np.zeros((len(sizes), 0), np.intp)
        for turn in range(draws.max()):
            places = random.integers(np.maximum(sizes - turn, 1))
            for earlier in np.sort(taken).T:  # count only the places that are still free
                places += places >= earlier
            taken = np.column_stack((taken, places))
        return [
            self._pair(stratum, place)
            for stratum, (places, drawn) in enumerate(zip(taken.tolist(), draws, strict=True))
            for place in places[:drawn]
        ]

    def _pair(self, stratum: int, place: int) -> Pair:
        topic, start, size, drawn = self._strata[stratum]
        return Pair(topic, self._frame.documents[topic][start + place], stratum, drawn, size)


def _shares(frame: Frame, budget: int) -> list[int]:
    """As equal as the sizes allow. What does not divide goes to the largest topics."""
    sizes = [len(documents) for documents in frame.documents.values()]
    if budget > sum(sizes):
        raise InputError(
            f"The budget is {budget:,}, but the runs retrieve only {sum(sizes):,} pairs. "
            f"To judge them all, set it to {sum(sizes)}."
        )
    if budget < (least := sum(min(size, _DRAWS) for size in sizes)):
        raise InputError(
            f"A budget of {budget:,} is too small for {len(sizes):,} queries, which need "
            f"{_DRAWS} pairs each. Raise it to {least} or more, or use runs with fewer queries."
        )
    shares = [0] * len(sizes)
    for done, topic in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[topic] = min(sizes[topic], budget // (len(sizes) - done))
        budget -= shares[topic]
    return shares


def _strata(weights: Ints, budget: int) -> list[tuple[int, int, int]]:
    """(start, size, draws) of each stratum of one topic."""
    if budget == len(weights):
        return [(place, 1, 1) for place in range(budget)]
    rest = np.cumsum(weights[::-1])[::-1]
    certain = 0
    while budget - certain > _DRAWS and weights[certain] * (budget - certain) >= rest[certain]:
        certain += 1
    draws = budget - certain
    # No pair left is due a whole draw, so the weight of two draws spans at least two pairs.
    due = np.cumsum(weights[certain:]) * draws
    limits = np.arange(_DRAWS, draws - 1, _DRAWS) * rest[certain]
    starts = [certain, *(certain + np.searchsorted(due, limits, "right")).tolist()]
    sizes = np.diff(starts, append=len(weights)).tolist()
    counts = [_DRAWS] * len(limits) + [draws - _DRAWS * len(limits)]
    return [(place, 1, 1) for place in range(certain)] + [*zip(starts, sizes, counts, strict=True)]
