"""Measures that weigh a document by its gain: its grade, unless a gain is listed for that grade."""

import math
from collections.abc import Mapping

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, divide, places
from longeval_cli.evaluation.measures.rankings import Ranked, Rankings

Gains = Mapping[int | str, float]


def _gains(grades: Ints, listed: Gains) -> Reals:
    gains = np.maximum(grades, 0).astype(np.float64)
    for grade, gain in listed.items():
        if isinstance(grade, int) and grade >= 0:
            gains[grades == grade] = gain
    return gains


def _dcg(documents: Ranked, gains: Reals) -> Reals:
    # C's log2, since numpy's may differ in the last bit from one processor to another.
    deepest = int(documents.rank.max(initial=0))
    discounts = np.fromiter(map(math.log2, range(1, deepest + 2)), np.float64)
    return documents.total(gains / discounts[documents.rank])


def _ideal(rankings: Rankings, listed: Gains) -> tuple[Ranked, Reals]:
    """The documents of positive gain, by falling gain, and those gains."""
    ideal = rankings.ideal
    topic, grade = ideal.topic, ideal.grade
    if listed.get(0, 0) > 0:
        zeros = np.repeat(np.arange(ideal.topic_count), rankings.judged - ideal.counts)
        topic, grade = np.append(topic, zeros), np.append(grade, np.zeros_like(zeros))
    gains = _gains(grade, listed)
    order = np.lexsort((-gains, topic))
    order = order[gains[order] > 0]
    rank = places(np.bincount(topic[order])) + 1
    return Ranked(ideal.topic_count, topic[order], rank, grade[order]), gains[order]


def ndcg(rankings: Rankings, listed: Gains) -> Reals:
    """The sum of gain / log2(rank + 1), over that of the best ranking of all judged documents."""
    retrieved = rankings.retrieved
    return divide(_dcg(retrieved, _gains(retrieved.grade, listed)), _dcg(*_ideal(rankings, listed)))


def ndcg_cut(rankings: Rankings, cutoff: int) -> Reals:
    """`ndcg` with both rankings cut, and grades as gains."""
    tops = (ranked[ranked.rank <= cutoff] for ranked in (rankings.retrieved, rankings.ideal))
    actual, best = (_dcg(top, _gains(top.grade, {})) for top in tops)
    return divide(actual, best)
