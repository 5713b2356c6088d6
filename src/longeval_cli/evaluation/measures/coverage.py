"""Measures that show how much of a ranking is judged, and how."""

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals
from longeval_cli.evaluation.measures.measure import Values
from longeval_cli.evaluation.measures.rankings import Rankings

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
