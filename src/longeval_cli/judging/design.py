"""Which query-document pairs to judge: a stratified sample, or a pool."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from longeval_cli.evaluation.arrays import Ints, Reals
from longeval_cli.judging.pool import TOP, Tops
from longeval_cli.support.errors import InputError

Rankings = Mapping[str, Sequence[str]]  # one run's documents by topic, best first
Judged = Mapping[str, Collection[str]]  # documents by topic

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


class Stratum(NamedTuple):
    topic: str
    documents: pa.Array
    drawn: int


# By topic: every retrieved document, and its sum of 1 / rank over the runs, heaviest first.
Frame = dict[str, tuple[pa.Array, Ints]]


def frame_of(
    runs: Iterable[Rankings], depth: int | None = None, judged: Judged | None = None
) -> Frame:
    """Of the results down to `depth` that are not `judged`."""
    lines: dict[str, list[str]] = defaultdict(list)  # a text takes a seventh of the room of a list
    for run in runs:
        for topic in filter(run.get, run):
            lines[topic].append("\n".join(run[topic][:depth]))
        del run  # before the next is read
    frame = {}
    for topic in sorted(lines):
        sums: dict[str, int] = {}
        for text in lines.pop(topic):
            for rank, name in enumerate(text.split("\n"), 1):
                sums[name] = sums.get(name, 0) + (_FIRST // rank or 1)
        done = judged.get(topic, ()) if judged else ()
        left = sorted(name for name in sums if name not in done)
        if names := sorted(left, key=sums.__getitem__, reverse=True):
            frame[topic] = pa.array(names, pa.string()), np.array([*map(sums.get, names)])
    return frame


def pooled(frame: Frame) -> list[Pair]:
    """Every pair, each a stratum of its own."""
    listed = ((topic, documents.to_pylist()) for topic, (documents, _) in frame.items())
    return [Pair(topic, name, n) for topic, names in listed for n, name in enumerate(names)]


def draw(
    runs: Iterable[Rankings],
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

    def noted(run: Rankings) -> Rankings:
        tops.add_rankings(run)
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
        strata += [Stratum(topic, documents[place : place + 1], 1) for place in range(certain)]
        if draws := share - certain:
            # No pair left is due a whole draw, so the weight of two draws spans at least two pairs.
            limits = np.arange(_DRAWS, draws - 1, _DRAWS) * rest[certain]
            cuts = certain + np.searchsorted(np.cumsum(weights[certain:]) * draws, limits, "right")
            for start, end in pairwise([certain, *cuts.tolist(), None]):
                strata.append(Stratum(topic, documents[start:end], _DRAWS if end else draws))
                draws -= _DRAWS
    return strata


def draw_from(strata: Sequence[Stratum], seed: int) -> list[Pair]:
    """A simple random sample without replacement from each stratum."""
    random, sizes = np.random.default_rng(seed), np.array([len(s.documents) for s in strata])
    taken = np.zeros((len(strata), 0), np.intp)
    for turn in range(max(stratum.drawn for stratum in strata)):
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
