"""Measures for which a document is relevant or not. R is a topic's number of relevant documents.

A quotient whose divisor is 0 is 0. A measure's docstring is its help.
"""

import math
from collections.abc import Callable

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, divide, log2
from longeval_cli.evaluation.errors import ScoringError
from longeval_cli.evaluation.measures.measure import Values
from longeval_cli.evaluation.rankings import Rankings

_SMOOTHING = 0.00001
_MARKS = np.frombuffer(b".0123456789>", np.uint8)


def _found(rankings: Rankings, cutoff: int) -> Ints:
    return rankings.hits.count(rankings.hits.rank <= cutoff)


def precision(rankings: Rankings, cutoff: int) -> Reals:
    """Precision at cutoffs. The relevant documents in the top k, over k, even if fewer came."""
    return _found(rankings, cutoff) / cutoff


def recall(rankings: Rankings, cutoff: int) -> Reals:
    """Recall at cutoffs. It is the share of the relevant documents that are in the top k."""
    return divide(_found(rankings, cutoff), rankings.relevant)


def relative_precision(rankings: Rankings, cutoff: int) -> Reals:
    """Precision at cutoffs, over the best that is possible there."""
    return divide(_found(rankings, cutoff), np.minimum(rankings.relevant, cutoff))


def success(rankings: Rankings, cutoff: int) -> Reals:
    """Whether a relevant document is in the top k."""
    return (_found(rankings, cutoff) > 0).astype(np.float64)


def precision_at_multiple(rankings: Rankings, multiple: float) -> Reals:
    """Precision at multiples of R, the relevant documents. The rank is floor(xR + 0.9)."""
    hits, cutoffs = rankings.hits, np.maximum(np.trunc(multiple * rankings.relevant + 0.9), 0)
    return divide(hits.count(hits.rank <= cutoffs[hits.topic]), cutoffs)


def r_precision(rankings: Rankings) -> Reals:
    """Precision at the number of relevant documents."""
    hits, relevant = rankings.hits, rankings.relevant
    return divide(hits.count(hits.rank <= relevant[hits.topic]), relevant)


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
    return np.cumsum(values, axis=0)[-1] / len(levels)  # added in trec_eval's order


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
    worth: Reals = a * found + b * (lengths - found) + c * missed + d * rest
    return worth


def set_precision(rankings: Rankings) -> Reals:
    """The precision of all that was retrieved."""
    return divide(rankings.hits.counts, rankings.lengths)


def set_recall(rankings: Rankings) -> Reals:
    """The recall of all that was retrieved."""
    return divide(rankings.hits.counts, rankings.relevant)


def set_relative_precision(rankings: Rankings) -> Reals:
    """set_P, over the best that so many documents could reach."""
    return divide(rankings.hits.counts, np.minimum(rankings.lengths, rankings.relevant))


def set_average_precision(rankings: Rankings) -> Reals:
    """The product of set_P and set_recall."""
    return divide(rankings.hits.counts**2, rankings.lengths * rankings.relevant)


def f_measure(rankings: Rankings, weight: float, *_: float) -> Reals:
    """The F measure of all that was retrieved. Its parameter is beta squared."""
    precise, complete = set_precision(rankings), set_recall(rankings)
    return divide((weight + 1) * precise * complete, weight * precise + complete)


def over_groups(measure: Callable[..., Reals], rankings: Rankings, *arguments: object) -> Reals:
    """The mean of `measure` over each topic's judgment groups."""
    totals = np.bincount(rankings.owner, measure(rankings, *arguments))
    return divide(totals, np.bincount(rankings.owner))


def judged_nonrelevant(rankings: Rankings) -> Ints:
    """The number of judged non-relevant documents retrieved."""
    return rankings.assessed.counts - rankings.hits.counts


def unjudged(rankings: Rankings, cutoff: int) -> Reals:
    """The share of the top k that is not judged. Ranks past the end do not count."""
    judged = rankings.assessed
    return (np.minimum(rankings.lengths, cutoff) - judged.count(judged.rank <= cutoff)) / cutoff


def grade_string(rankings: Rankings, length: float, *_: float) -> Values:
    """The top documents' grades, as text. '>' is above 9, '.' negative, '-' not in the qrels."""
    top = rankings.cut(int(np.clip(length, 0, rankings.lengths.max())))
    starts, shown = np.cumsum(top.lengths) - top.lengths, top.retrieved
    marks = np.full(top.lengths.sum(), ord("-"), np.uint8)
    marks[starts[shown.topic] + shown.rank - 1] = _MARKS.take(shown.grade + 1, mode="clip")
    parts = np.split(marks, starts[1:])
    return np.array([f"'{part.tobytes().decode()}'" for part in parts], object)
