"""Measures for which a document is relevant or not. R is a topic's number of relevant documents.

A quotient whose divisor is 0 is 0.
"""

import math
from collections.abc import Callable

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, divide, log2
from longeval_cli.evaluation.errors import ScoringError
from longeval_cli.evaluation.measures.measure import Values
from longeval_cli.evaluation.rankings import Rankings

_SMOOTHING = 0.00001


def _found(rankings: Rankings, cutoff: int) -> Ints:
    return rankings.hits.count(rankings.hits.rank <= cutoff)


def precision(rankings: Rankings, cutoff: int) -> Reals:
    """Relevant documents in the top k, over k, even if fewer than k were retrieved."""
    return _found(rankings, cutoff) / cutoff


def recall(rankings: Rankings, cutoff: int) -> Reals:
    """Relevant documents in the top k, over R."""
    return divide(_found(rankings, cutoff), rankings.relevant)


def relative_precision(rankings: Rankings, cutoff: int) -> Reals:
    """Relevant documents in the top k, over min(k, R)."""
    return divide(_found(rankings, cutoff), np.minimum(rankings.relevant, cutoff))


def success(rankings: Rankings, cutoff: int) -> Reals:
    """1 if the top k hold a relevant document."""
    return (_found(rankings, cutoff) > 0).astype(np.float64)


def precision_at_multiple(rankings: Rankings, multiple: float) -> Reals:
    """Precision at the rank x R + 0.9, rounded down."""
    hits, cutoffs = rankings.hits, np.maximum(np.trunc(multiple * rankings.relevant + 0.9), 0)
    return divide(hits.count(hits.rank <= cutoffs[hits.topic]), cutoffs)


def r_precision(rankings: Rankings) -> Reals:
    """Relevant documents in the top R, over R."""
    hits, relevant = rankings.hits, rankings.relevant
    return divide(hits.count(hits.rank <= relevant[hits.topic]), relevant)


def average_precision(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """The sum of the precision at each relevant document down to the cutoff, over R."""
    hits = rankings.hits
    return divide(hits.total(hits.ordinal / hits.rank, cutoff), rankings.relevant)


def reciprocal_rank(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """One over the rank of the first relevant document; 0 if there is none down to the cutoff."""
    hits = rankings.hits
    return hits.total((hits.ordinal == 1) / hits.rank, cutoff)


def bpref(rankings: Rankings) -> Reals:
    """The sum over relevant documents retrieved of 1 - min(a, R) / min(N, R), over R.

    N counts the judged non-relevant documents, and a those of them ranked above.
    """
    hits, relevant = rankings.hits, rankings.relevant
    judged = rankings.retrieved[rankings.retrieved.grade >= 0]
    above = judged.ordinal[judged.grade >= rankings.level] - hits.ordinal
    most = np.minimum(rankings.judged - relevant, relevant)
    penalty = divide(np.minimum(above, relevant[hits.topic]), most[hits.topic])
    return divide(hits.total(1 - penalty), relevant)


def interpolated_precision(rankings: Rankings, level: float) -> Reals:
    """The best precision from the t-th relevant document on; t is level * R, halves rounded up."""
    hits = rankings.hits
    fraction, whole = np.modf(level * rankings.relevant)
    reached = hits.ordinal >= (whole + (fraction >= 0.5))[hits.topic]
    best = np.zeros(hits.topic_count)
    np.maximum.at(best, hits.topic, hits.ordinal / hits.rank * reached)
    return best


def mean_interpolated_precision(rankings: Rankings, levels: tuple[float, ...]) -> Reals:
    """The mean of `interpolated_precision`, added from the highest level down."""
    total = np.zeros(len(rankings.lengths))
    for level in sorted(levels, reverse=True):
        total += interpolated_precision(rankings, level)
    return total / len(levels)


def inferred_average_precision(rankings: Rankings) -> Reals:
    """Yilmaz and Aslam (2006): pooled documents above a hit are as precise as the judged ones."""
    hits, pooled = rankings.hits, rankings.retrieved
    judged = pooled[pooled.grade >= 0]
    pooled_above = pooled.ordinal[pooled.grade >= rankings.level] - 1
    judged_above = judged.ordinal[judged.grade >= rankings.level] - 1
    precise = (hits.ordinal - 1 + _SMOOTHING) / (judged_above + 2 * _SMOOTHING)
    above = hits.rank - 1
    terms = 1 / hits.rank + above / hits.rank * divide(pooled_above, above) * precise
    return divide(hits.total(terms), rankings.relevant)


def binary_g(rankings: Rankings) -> Reals:
    """The sum over relevant documents retrieved of 1 / log2(2 + other documents above), over R."""
    hits = rankings.hits
    return divide(hits.total(1 / log2(2 + hits.rank - hits.ordinal)), rankings.relevant)


def log_odds_precision(rankings: Rankings) -> Reals:
    """ln((1 + S) / (1 + R - S)), where S is the sum of the precision at each relevant document."""
    hits = rankings.hits
    total = hits.total(hits.ordinal / hits.rank)
    odds = (1 + total) / (1 + rankings.relevant - total)
    return np.array([math.log(value) for value in odds.tolist()])


def utility(rankings: Rankings, weights: tuple[float, ...]) -> Reals:
    """A weighted sum of the hits, the false alarms, the misses and the rest of the collection."""
    if len(weights) != 4:
        raise ScoringError(f"utility takes 4 coefficients, such as 1,-1,0,0, not {len(weights)}.")
    found, lengths = rankings.hits.counts, rankings.lengths
    missed = rankings.relevant - found
    rest = rankings.collection_size - lengths - missed
    a, b, c, d = weights
    worth: Reals = a * found + b * (lengths - found) + c * missed + d * rest
    return worth


def set_precision(rankings: Rankings) -> Reals:
    return divide(rankings.hits.counts, rankings.lengths)


def set_recall(rankings: Rankings) -> Reals:
    return divide(rankings.hits.counts, rankings.relevant)


def set_relative_precision(rankings: Rankings) -> Reals:
    return divide(rankings.hits.counts, np.minimum(rankings.lengths, rankings.relevant))


def set_average_precision(rankings: Rankings) -> Reals:
    return divide(rankings.hits.counts**2, rankings.lengths * rankings.relevant)


def f_measure(rankings: Rankings, weights: tuple[float, ...]) -> Reals:
    """(x + 1) P C / (x P + C), for the precision P and recall C of all that was retrieved."""
    weight, precise, complete = weights[0], set_precision(rankings), set_recall(rankings)
    return divide((weight + 1) * precise * complete, weight * precise + complete)


def over_groups(measure: Callable[..., Reals]) -> Callable[..., Reals]:
    """The mean of `measure` over each topic's judgment groups."""

    def averaged(rankings: Rankings, *arguments: object) -> Reals:
        totals = np.bincount(rankings.owner, measure(rankings, *arguments))
        return divide(totals, np.bincount(rankings.owner))

    return averaged


# Measures that show how much of a ranking is judged, and how.

_MARKS = np.frombuffer(b".0123456789>", np.uint8)


def judged_nonrelevant(rankings: Rankings) -> Ints:
    return rankings.retrieved.count(rankings.retrieved.grade >= 0) - rankings.hits.counts


def unjudged(rankings: Rankings, cutoff: int) -> Reals:
    """Unjudged documents in the top k, over k. Ranks past the end do not count."""
    retrieved = rankings.retrieved
    judged = retrieved.count((retrieved.grade >= 0) & (retrieved.rank <= cutoff))
    return (np.minimum(rankings.lengths, cutoff) - judged) / cutoff


def grade_string(rankings: Rankings, lengths: tuple[float, ...]) -> Values:
    """A character for each of the top documents, in single quotes."""
    top = rankings.cut(int(np.clip(lengths[0], 0, rankings.lengths.max())))
    starts, shown = np.cumsum(top.lengths) - top.lengths, top.retrieved
    marks = np.full(top.lengths.sum(), ord("-"), np.uint8)
    marks[starts[shown.topic] + shown.rank - 1] = _MARKS.take(shown.grade + 1, mode="clip")
    return np.array(
        [f"'{part.tobytes().decode()}'" for part in np.split(marks, starts[1:])], object
    )
