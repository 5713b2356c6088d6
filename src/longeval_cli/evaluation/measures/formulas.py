"""The measures of a ranking, for all topics at once. A measure's docstring is its help.

R is a topic's number of relevant documents, and a quotient whose divisor is 0 is 0.
"""

import math
from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np

from longeval_cli.evaluation.failures import ScoringError
from longeval_cli.evaluation.measures.measure import LARGEST, Values
from longeval_cli.evaluation.rankings import Gains, Ranked, Rankings
from longeval_cli.support.arrays import Ints, Reals, changes, divide, log2, places_within

_SMOOTHING = 0.00001
_SHALLOW = 1000  # a cutoff whose discounts cost less than finding the deepest rank
_MARKS = np.frombuffer(b".0123456789>", np.uint8)


def _found(rankings: Rankings, cutoff: int) -> Ints:
    return rankings.hits.count(rankings.hits.rank <= cutoff)


def precision(rankings: Rankings, cutoff: int) -> Reals:
    """Precision at cutoffs. The relevant documents in the top k, over k, even if fewer came."""
    return _found(rankings, cutoff) / cutoff


def recall(rankings: Rankings, cutoff: int = LARGEST) -> Reals:
    """Recall at cutoffs. It is the share of the relevant documents that are in the top k."""
    return divide(_found(rankings, cutoff), rankings.relevant)


def relative_precision(rankings: Rankings, cutoff: int) -> Reals:
    """Precision at cutoffs, over the best that is possible there."""
    return divide(_found(rankings, cutoff), np.minimum(rankings.relevant, cutoff))


def success(rankings: Rankings, cutoff: int) -> Reals:
    """Whether a relevant document is in the top k."""
    return (_found(rankings, cutoff) > 0).astype(np.float64)


def precision_at_multiple(rankings: Rankings, multiple: float = 1) -> Reals:
    """Precision at multiples of R, the relevant documents. The rank is floor(xR + 0.9)."""
    hits, cutoffs = rankings.hits, np.maximum(np.trunc(multiple * rankings.relevant + 0.9), 0)
    return divide(hits.count(hits.rank <= cutoffs[hits.topic]), cutoffs)


def average_precision(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """Average precision. It is the mean precision at the relevant documents, 0 at those missed."""
    hits = rankings.hits
    return divide(hits.total(hits.ordinal / hits.rank, cutoff), rankings.relevant)


def reciprocal_rank(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """One over the first relevant document's rank. It is 0 if none is retrieved."""
    hits = rankings.hits
    return hits.total((hits.ordinal == 1) / hits.rank, cutoff)


def bpref(rankings: Rankings) -> Reals:
    """How often relevant documents precede judged non-relevant ones. Unjudged ones play no part.

    Each relevant document retrieved adds (1 - min(a, R) / min(N, R)) / R, for R relevant and N
    judged non-relevant documents, a of which are ranked above it.
    """
    hits, judged, relevant = rankings.hits, rankings.assessed, rankings.relevant
    above = judged.ordinal[judged.grade >= rankings.level] - hits.ordinal
    most = np.minimum(rankings.judged - relevant, relevant)
    penalty = divide(np.minimum(above, relevant[hits.topic]), most[hits.topic])
    return divide(hits.total(1 - penalty), relevant)


def interpolated_precision(rankings: Rankings, level: float) -> Reals:
    """Interpolated precision at levels of recall.

    It is the best precision once that share of the relevant documents, rounded, is retrieved.
    """
    hits = rankings.hits
    fraction, whole = np.modf(level * rankings.relevant)
    reached = hits.ordinal >= (whole + (fraction >= 0.5))[hits.topic]
    best = np.zeros(hits.topic_count)
    np.maximum.at(best, hits.topic, hits.ordinal / hits.rank * reached)
    return best


def mean_interpolated_precision(rankings: Rankings, *levels: float) -> Reals:
    """The mean interpolated precision over levels of recall."""
    values = [interpolated_precision(rankings, level) for level in sorted(levels, reverse=True)]
    return reduce(np.add, values) / len(levels)  # added in trec_eval's order


def inferred_average_precision(rankings: Rankings) -> Reals:
    """Average precision inferred from a sampled pool. A negative grade is pooled, not judged.

    Yilmaz and Aslam (2006): pooled documents above a hit are as precise as the judged ones.
    """
    hits, pooled, judged = rankings.hits, rankings.retrieved, rankings.assessed
    pooled_above = pooled.ordinal[pooled.grade >= rankings.level] - 1
    judged_above = judged.ordinal[judged.grade >= rankings.level] - 1
    precise = (hits.ordinal - 1 + _SMOOTHING) / (judged_above + 2 * _SMOOTHING)
    above = hits.rank - 1
    terms = 1 / hits.rank + above / hits.rank * divide(pooled_above, above) * precise
    return divide(hits.total(terms), rankings.relevant)


def binary_g(rankings: Rankings) -> Reals:
    """G for binary relevance. Each of R relevant documents adds 1 / log2(2 + others above) / R."""
    hits = rankings.hits
    return divide(hits.total(1 / log2(2 + hits.rank - hits.ordinal)), rankings.relevant)


def log_odds_precision(rankings: Rankings) -> Reals:
    """Average precision as smoothed log odds.

    For R relevant documents whose precisions add up to S, it is ln((1 + S) / (1 + R - S)).
    """
    hits = rankings.hits
    total = hits.total(hits.ordinal / hits.rank)
    odds = (1 + total) / (1 + rankings.relevant - total)
    return np.array([math.log(value) for value in odds.tolist()])


def utility(rankings: Rankings, *weights: float) -> Reals:
    """A weighted sum of right and wrong decisions.

    The four weights are for the hits, the false alarms, the misses and the rest (which needs -N).
    """
    if len(weights) != 4:
        raise ScoringError(f"utility takes 4 coefficients, such as 1,-1,0,0, not {len(weights)}.")
    found, lengths = rankings.hits.counts, rankings.lengths
    missed = rankings.relevant - found
    rest = rankings.collection_size - lengths - missed
    a, b, c, d = weights
    return np.asarray(a * found + b * (lengths - found) + c * missed + d * rest)


def set_precision(rankings: Rankings) -> Reals:
    """The precision of all that was retrieved."""
    return divide(rankings.hits.counts, rankings.lengths)


def set_relative_precision(rankings: Rankings) -> Reals:
    """set_P, over the best that so many documents could reach."""
    return divide(rankings.hits.counts, np.minimum(rankings.lengths, rankings.relevant))


def set_average_precision(rankings: Rankings) -> Reals:
    """The product of set_P and set_recall."""
    return divide(rankings.hits.counts**2, rankings.lengths * rankings.relevant)


def f_measure(rankings: Rankings, weight: float, *_: float) -> Reals:
    """The F measure of all that was retrieved. Its parameter is beta squared."""
    precise, complete = set_precision(rankings), recall(rankings)
    return divide((weight + 1) * precise * complete, weight * precise + complete)


def over_groups(measure: Callable[..., Values], rankings: Rankings, *arguments: object) -> Reals:
    """The mean of `measure` over each topic's judgment groups."""
    totals = np.bincount(rankings.owner, measure(rankings, *arguments))
    return divide(totals, np.bincount(rankings.owner))


def judged_nonrelevant(rankings: Rankings) -> Ints:
    """The number of judged non-relevant documents retrieved."""
    return rankings.assessed.counts - rankings.hits.counts


def unjudged(rankings: Rankings, cutoff: int) -> Reals:
    """The share of the top k that is not judged. Ranks past the end do not count."""
    judged = rankings.assessed
    unjudged: Ints = np.minimum(rankings.lengths, cutoff) - judged.count(judged.rank <= cutoff)
    return unjudged / cutoff


def grade_string(rankings: Rankings, length: float, *_: float) -> Values:
    """The top documents' grades, as text. '>' is above 9, '.' negative, '-' not in the qrels."""
    top = rankings.cut(int(np.clip(length, 0, rankings.lengths.max())))
    starts, shown = np.cumsum(top.lengths) - top.lengths, top.retrieved
    marks = np.full(top.lengths.sum(), ord("-"), np.uint8)
    marks[starts[shown.topic] + shown.rank - 1] = _MARKS.take(shown.grade + 1, mode="clip")
    parts = np.split(marks, starts[1:])
    return np.array([f"'{part.tobytes().decode()}'" for part in parts], object)


# The graded measures weigh a document by its gain: its grade, unless a gain is listed for that.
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
    weights = powers[places_within(lengths)]
    weights[(np.cumsum(lengths) - lengths)[judged.topic] + judged.rank - 1] = 0
    unjudged = np.bincount(np.repeat(np.arange(len(lengths)), lengths), weights, len(lengths))
    return np.where(judged.counts < lengths, powers[lengths] + (1 - p) * unjudged, 0.0)
