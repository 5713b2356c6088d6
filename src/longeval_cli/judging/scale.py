"""The grades that assessors and model judges are offered. Files may use any other scale."""

from typing import NamedTuple

CANNOT_JUDGE = "?"  # in a sheet's grade column


class Grade(NamedTuple):
    name: str
    meaning: str


GRADES = (
    Grade("Not relevant", "It does not help with what the searcher wants."),
    Grade("Marginal", "It touches on the subject, but the searcher would keep looking."),
    Grade("Relevant", "It gives much of what the searcher wants."),
    Grade("Perfect", "It is just what the searcher wants."),
)
