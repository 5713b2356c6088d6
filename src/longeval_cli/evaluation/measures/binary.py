"""Measures for which a document is relevant or not. R is a topic's number of relevant documents.

A quotient whose divisor is 0 is 0.
"""

import math

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, divide
from longeval_cli.evaluation.measures.rankings import Rankings


def _found(rankings: Rankings, cutoff: int) -> Ints:
    return rankings.hits.count(rankings.hits.rank <= cutoff)


def precision(rankings: Rankings, cutoff: int) -> Reals:
    """Relevant documents in the top k, over k, even if fewer than k were retrieved."""
    return _found(rankings, cutoff) / cutoff


def recall(rankings: Rankings, cutoff: int) -> Reals:
    """Relevant documents in the top k, over R."""
    return divide(_found(rankings, cutoff), rankings.relevant)


def r_precision(rankings: Rankings) -> Reals:
    """Relevant documents in the top R, over R."""
    hits, relevant = rankings.hits, rankings.relevant
    return divide(hits.count(hits.rank <= relevant[hits.topic]), relevant)


def average_precision(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """The sum of the precision at each relevant document down to the cutoff, over R."""
    hits = rankings.hits
    return divide(hits.total(hits.ordinal / hits.rank * (hits.rank <= cutoff)), rankings.relevant)


def reciprocal_rank(rankings: Rankings, cutoff: float = math.inf) -> Reals:
    """One over the rank of the first relevant document; 0 if there is none down to the cutoff."""
    hits = rankings.hits
    return hits.total(((hits.ordinal == 1) & (hits.rank <= cutoff)) / hits.rank)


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


def f_measure(rankings: Rankings, weights: tuple[float, ...]) -> Reals:
    """(x + 1) P C / (x P + C), for the precision P and recall C of all that was retrieved."""
    weight, found = weights[0], rankings.hits.counts
    precise, complete = divide(found, rankings.lengths), divide(found, rankings.relevant)
    return divide((weight + 1) * precise * complete, weight * precise + complete)
