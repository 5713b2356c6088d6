"""Measures that weigh a document by its gain: its grade, unless a gain is listed for that grade.

DCG is the sum of gain / log2(rank + 1). The ideal ranking holds the m documents of positive gain.
"""

import math
from functools import cache

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, changes, divide, log2, places
from longeval_cli.evaluation.rankings import Gains, Ranked, Rankings, of_qrels

_Gained = tuple[Ranked, Reals]  # documents and their gains


def _listed(rankings: Rankings, own: Gains) -> dict[int, float]:
    """A measure's own gains or, if it lists none, the global ones."""
    for gains in filter(None, (own, rankings.gains)):
        if listed := {grade: gain for grade, gain in gains.items() if isinstance(grade, int)}:
            return listed
    return {}


def _gains(grades: Ints, listed: dict[int, float]) -> Reals:
    gains = np.maximum(grades.astype(np.float64), 0.0)
    for grade, gain in listed.items():
        if grade >= 0:
            gains[grades == grade] = gain
    return gains


def _actual(rankings: Rankings, own: Gains) -> _Gained:
    return rankings.retrieved, _gains(rankings.retrieved.grade, _listed(rankings, own))


def _ideal(rankings: Rankings, own: Gains) -> _Gained:
    ideal, listed = rankings.ideal, _listed(rankings, own)
    if not listed:
        return ideal, ideal.grade.astype(np.float64)
    topic, grade = ideal.topic, ideal.grade
    if listed.get(0, 0) > 0:
        zeros = np.repeat(np.arange(ideal.topic_count), rankings.judged - ideal.counts)
        topic, grade = np.append(topic, zeros), np.append(grade, np.zeros_like(zeros))
    gains = _gains(grade, listed)
    order = np.lexsort((-gains, topic))
    order = order[gains[order] > 0]
    rank = places(np.bincount(topic[order])) + 1
    return Ranked(ideal.topic_count, topic[order], rank, grade[order]), gains[order]


def _discounted(gains: Reals, ranks: Ints) -> Reals:
    deepest = ranks.item(ranks.argmax()) if len(ranks) else 0
    return gains / _discounts(deepest.bit_length())[ranks]


@cache
def _discounts(bits: int) -> Reals:
    """log2(rank + 1) for every rank of that many bits."""
    return log2(np.arange(2**bits) + 1)


def _dcg(documents: Ranked, gains: Reals, cutoff: float = math.inf) -> Reals:
    return documents.total(_discounted(gains, documents.rank), cutoff)


def _ndcg_at(actual: _Gained, ideal: _Gained, stops: Ranked) -> Reals:
    """nDCG with both rankings cut at each of `stops`."""
    reached, best = (
        documents.total_at(_discounted(gains, documents.rank), stops)
        for documents, gains in (actual, ideal)
    )
    return divide(reached, best)


def dcg(rankings: Rankings, own: Gains) -> Reals:
    return _dcg(*_actual(rankings, own))


def ideal_dcg(rankings: Rankings, own: Gains) -> Reals:
    return _dcg(*_ideal(rankings, own))


def ndcg(rankings: Rankings, own: Gains) -> Reals:
    """DCG over that of the whole ideal ranking."""
    return divide(dcg(rankings, own), ideal_dcg(rankings, own))


def ndcg_cut(rankings: Rankings, cutoff: int) -> Reals:
    """`ndcg` with both rankings cut."""
    return divide(_dcg(*_actual(rankings, {}), cutoff), _ideal_dcg_cut(rankings, cutoff))


@of_qrels
def _ideal_dcg_cut(rankings: Rankings, cutoff: int) -> Reals:
    return _dcg(*_ideal(rankings, {}), cutoff)


def original_ndcg(rankings: Rankings, own: Gains) -> Reals:
    """Järvelin and Kekäläinen (2002): the discount is log2(rank), and 1 at the first rank."""
    actual, best = (
        documents.total(_discounted(gains, np.maximum(documents.rank - 1, 1)))
        for documents, gains in (_actual(rankings, own), _ideal(rankings, own))
    )
    return np.where(rankings.hits.counts > 0, divide(actual, best), 0.0)


def ndcg_at_relevant(rankings: Rankings, own: Gains) -> Reals:
    """The mean nDCG at the m documents of positive gain; one not retrieved gets the last nDCG."""
    actual, ideal = _actual(rankings, own), _ideal(rankings, own)
    found, wanted = rankings.retrieved[actual[1] > 0], ideal[0].counts
    total = found.total(_ndcg_at(actual, ideal, found))
    total += divide((wanted - found.counts) * _dcg(*actual), _dcg(*ideal))
    return divide(np.where(total > 0, total, 0.0), wanted)


def ndcg_at_levels(rankings: Rankings, own: Gains) -> Reals:
    """The mean nDCG where each gain ends in the ideal ranking, and at the end if n >= m + 2.

    As in trec_eval, it is NaN where documents are relevant but none has a positive gain.
    """
    actual, ideal = _actual(rankings, own), _ideal(rankings, own)
    best, gains = ideal
    ends = best[np.roll(changes(best.topic, gains), -1)]
    longer = rankings.lengths >= best.counts + 2
    total = ends.total(_ndcg_at(actual, ideal, ends)) + longer * divide(_dcg(*actual), _dcg(*ideal))
    values = np.where(best.counts > 0, divide(total, ends.counts + longer), np.nan)
    return np.where(rankings.relevant > 0, values, 0.0)


def g(rankings: Rankings, own: Gains) -> Reals:
    """The sum of gain / log2(2 + cost so far - gain so far), over the sum of the ideal gains.

    A rank costs what the ideal ranking gains there, and at least 1.
    """
    (retrieved, gains), (best, best_gains) = _actual(rankings, own), _ideal(rankings, own)
    found, gains = retrieved[gains != 0], gains[gains != 0]
    cost = best.total_at(np.maximum(best_gains, 1), found)
    cost += np.maximum(found.rank - best.counts[found.topic], 0)
    discounts = log2(np.maximum(2 + cost - found.running(gains), 2))  # huge gains round below 2
    return divide(found.total(gains / discounts), best.total(best_gains))


def _powers(rankings: Rankings, p: float) -> Reals:
    """p to the power of 0, 1, 2 and so on, by multiplying as trec_eval does."""
    return np.cumprod(np.append(1.0, np.full(rankings.lengths.max(), p)))


def rank_biased_precision(rankings: Rankings, own: Gains) -> Reals:
    """Moffat and Zobel (2008): (1 - p) times the sum of gain * p^(rank - 1).

    Where a topic's gains, from grade 0 to its top grade, leave [0, 1], they are scaled into it.
    """
    listed, p = _listed(rankings, own), own["p"]
    firsts = rankings.ideal[rankings.ideal.rank == 1]
    top = firsts.total(firsts.grade.astype(np.float64))
    for grade in sorted(listed, reverse=True):  # down to the top grade that is its own gain
        top[top == grade] -= 1
    low, high = min([0, *listed.values()]), np.maximum(top, max([0, *listed.values()]))
    span = np.where((low < 0) | (high > 1), high - low, 1)
    judged = rankings.retrieved[rankings.retrieved.grade >= 0]
    gains = (_gains(judged.grade, listed) - low) / span[judged.topic]
    return (1 - p) * judged.total(gains * _powers(rankings, p)[judged.rank - 1])


def rank_biased_residual(rankings: Rankings, own: Gains) -> Reals:
    """What unjudged documents and the ranks past the end could add; 0 if all are judged."""
    lengths, powers = rankings.lengths, _powers(rankings, own["p"])
    judged = rankings.retrieved[rankings.retrieved.grade >= 0]
    weights = powers[places(lengths)]
    weights[(np.cumsum(lengths) - lengths)[judged.topic] + judged.rank - 1] = 0
    unjudged = np.bincount(np.repeat(np.arange(len(lengths)), lengths), weights, len(lengths))
    return np.where(judged.counts < lengths, powers[lengths] + (1 - own["p"]) * unjudged, 0.0)
