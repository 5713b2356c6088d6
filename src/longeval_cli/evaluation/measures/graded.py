"""Measures that weigh a document by its gain: its grade, unless a gain is listed for that grade.

The ideal ranking holds the m documents of positive gain. A measure's docstring is its help.
"""

from functools import lru_cache

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, changes, divide, log2, places
from longeval_cli.evaluation.measures.measure import LARGEST
from longeval_cli.evaluation.rankings import Gains, Ranked, Rankings

_SHALLOW = 1000  # a cutoff whose discounts cost less than finding the deepest rank


def _gained(documents: Ranked, listed: Gains) -> Ranked:
    """With gains in place of the grades."""
    gains = np.maximum(documents.grade, 0.0)
    for grade, gain in listed.items():
        if grade >= 0:
            gains[documents.grade == grade] = gain
    return Ranked(documents.topic_count, documents.topic, documents.rank, gains)


def _actual(rankings: Rankings, own: Gains) -> Ranked:
    listed = own or rankings.gains  # by default, only the relevant documents gain anything
    return _gained(rankings.retrieved, listed) if listed or rankings.level != 1 else rankings.hits


def _ideal(rankings: Rankings, own: Gains) -> Ranked:
    ideal, listed = rankings.ideal, own or rankings.gains
    if listed.get(0, 0) > 0:
        topics = np.repeat(np.arange(ideal.topic_count), rankings.judged - ideal.counts)
        ideal = ideal.joined(Ranked(ideal.topic_count, topics, topics, np.zeros_like(topics)))
    return _gained(ideal, listed).best_first() if listed else ideal


def _discounted(gains: Reals, ranks: Ints, cutoff: int = LARGEST) -> Reals:
    if cutoff > _SHALLOW:
        cutoff = min(cutoff, 1 << int(ranks.max(initial=0)).bit_length())
    return gains / _discounts(cutoff).take(ranks, mode="clip")


@lru_cache(64)
def _discounts(cutoff: int) -> Reals:
    """log2(rank + 1) for each rank down to the cutoff, and infinity for all after it."""
    return np.append(log2(np.arange(cutoff + 1) + 1), np.inf)


def _dcg(documents: Ranked, cutoff: int = LARGEST) -> Reals:
    return documents.total(_discounted(documents.grade, documents.rank, cutoff))


def _ndcg_at(actual: Ranked, ideal: Ranked, stops: Ranked) -> Reals:
    """nDCG with both rankings cut at each of `stops`."""
    dcgs = (each.total_at(_discounted(each.grade, each.rank), stops) for each in (actual, ideal))
    return divide(*dcgs)


def dcg(rankings: Rankings, own: Gains) -> Reals:
    """Discounted cumulative gain. It is the sum of gain / log2(rank + 1).

    A gain is the grade, unless given as grade=gain.
    """
    return _dcg(_actual(rankings, own))


def ideal_dcg(rankings: Rankings, own: Gains) -> Reals:
    """The DCG of the best ranking of all judged documents."""
    return _dcg(_ideal(rankings, own))


def ndcg(rankings: Rankings, own: Gains) -> Reals:
    """Normalised discounted cumulative gain. It is dcg over ideal_dcg."""
    return divide(dcg(rankings, own), ideal_dcg(rankings, own))


def ndcg_cut(rankings: Rankings, cutoff: int) -> Reals:
    """nDCG at cutoffs. Both rankings are cut at k, and gains are grades or the global gains."""
    if cutoff not in rankings.ideal_dcgs:
        rankings.ideal_dcgs[cutoff] = _dcg(_ideal(rankings, {}), cutoff)
    return divide(_dcg(_actual(rankings, {}), cutoff), rankings.ideal_dcgs[cutoff])


def original_ndcg(rankings: Rankings, own: Gains) -> Reals:
    """nDCG as Järvelin and Kekäläinen (2002) had it. The discount is log2(rank), and at least 1."""
    actual, best = (
        each.total(_discounted(each.grade, np.maximum(each.rank - 1, 1)))
        for each in (_actual(rankings, own), _ideal(rankings, own))
    )
    return np.where(rankings.hits.counts > 0, divide(actual, best), 0.0)


def ndcg_at_relevant(rankings: Rankings, own: Gains) -> Reals:
    """The mean nDCG at each document of positive gain. One not retrieved gets the last nDCG."""
    actual, ideal = _actual(rankings, own), _ideal(rankings, own)
    found = actual[actual.grade > 0]
    total = found.total(_ndcg_at(actual, ideal, found))
    total += divide((ideal.counts - found.counts) * _dcg(actual), _dcg(ideal))
    return divide(np.where(total > 0, total, 0.0), ideal.counts)


def ndcg_at_levels(rankings: Rankings, own: Gains) -> Reals:
    """The mean nDCG at the ranks where the ideal gain drops.

    The end of the ranking counts too, if it is two or more past the last of them. As in trec_eval,
    it is NaN where documents are relevant but none has a positive gain.
    """
    actual, ideal = _actual(rankings, own), _ideal(rankings, own)
    ends = ideal[np.roll(changes(ideal.topic, ideal.grade), -1)]
    longer = rankings.lengths >= ideal.counts + 2
    total = ends.total(_ndcg_at(actual, ideal, ends)) + longer * divide(_dcg(actual), _dcg(ideal))
    values = np.where(ideal.counts > 0, divide(total, ends.counts + longer), np.nan)
    return np.where(rankings.relevant > 0, values, 0.0)


def g(rankings: Rankings, own: Gains) -> Reals:
    """Gain, discounted by how far the ranking lags the ideal one.

    It is the sum of gain / log2(2 + cost so far - gain so far), over the sum of the ideal gains.
    A rank costs what the ideal ranking gains there, and at least 1.
    """
    actual, ideal = _actual(rankings, own), _ideal(rankings, own)
    found = actual[actual.grade != 0]
    cost = ideal.total_at(np.maximum(ideal.grade, 1), found)
    cost += np.maximum(found.rank - ideal.counts[found.topic], 0)
    lags = np.maximum(2 + cost - found.total_at(found.grade, found), 2)  # huge gains round below 2
    return divide(found.total(found.grade / log2(lags)), ideal.total(ideal.grade))


def _powers(rankings: Rankings, p: float) -> Reals:
    """p to the power of 0, 1, 2 and so on, by multiplying as trec_eval does."""
    return np.cumprod(np.append(1.0, np.full(rankings.lengths.max(), p)))


def rank_biased_precision(rankings: Rankings, own: Gains, p: float) -> Reals:
    """Rank-biased precision. It is (1 - p) times the sum of gain * p^(rank - 1).

    Moffat and Zobel (2008). Where a topic's gains, from grade 0 to its top grade, leave [0, 1],
    they are scaled into it.
    """
    listed = own or rankings.gains
    top = rankings.ideal.total(rankings.ideal.grade, cutoff=1)
    for grade in sorted(listed, reverse=True):  # down to the top grade that is its own gain
        top[top == grade] -= 1
    low, high = min([0, *listed.values()]), np.maximum(top, max([0, *listed.values()]))
    span = np.where((low < 0) | (high > 1), high - low, 1)
    judged = _gained(rankings.assessed, listed)
    gains = (judged.grade - low) / span[judged.topic]
    return (1 - p) * judged.total(gains * _powers(rankings, p)[judged.rank - 1])


def rank_biased_residual(rankings: Rankings, _: Gains, p: float) -> Reals:
    """How much rbp could rise if all were judged. Ranks past the end count, if any is unjudged."""
    lengths, judged, powers = rankings.lengths, rankings.assessed, _powers(rankings, p)
    weights = powers[places(lengths)]
    weights[(np.cumsum(lengths) - lengths)[judged.topic] + judged.rank - 1] = 0
    unjudged = np.bincount(np.repeat(np.arange(len(lengths)), lengths), weights, len(lengths))
    return np.where(judged.counts < lengths, powers[lengths] + (1 - p) * unjudged, 0.0)
