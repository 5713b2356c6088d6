"""Discretizers turn a column of scores into a label, or `UNJUDGED`, for each row.

Their keywords are their options, and the first line of their docstrings is their help.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from longeval_cli.labels.scores import Scores
from longeval_cli.labels.shrinkage import CLICK_SCORE, RAISED, fit_mixture
from longeval_cli.support.arrays import Ints, Reals
from longeval_cli.support.columns import encode, run_starts
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice

UNJUDGED = -1  # the pair is left out of the qrels
ROUNDINGS = {"nearest": 0.5, "floor": 0.0}

_EVIDENCE = ("query_sessions", "clicks", "examinations", "mean_rank")
_FAIR_CHANCE = math.log(2)  # expected examinations: from here on, seen is likelier than not
_DOUBT = 1 / 3  # above this expected grade, a label of 0 would be a guess


def threshold(scores: Scores, column: str, thresholds: Sequence[float]) -> Ints:
    """How many of the thresholds the score reaches."""
    return np.searchsorted(thresholds, scores.column(column), side="right")


def chapelle(scores: Scores, column: str, gmax: int, rounding: str) -> Ints:
    """log2(score * 2^gmax + 1), rounded, and at most gmax.

    It inverts the chance (2^g - 1) / 2^gmax that grade g satisfies (Chapelle et al., CIKM 2009).
    """
    values = scores.column(column)
    remedy = "chapelle needs scores from 0 to 1. For others, use --discretizer threshold."
    if column in ("score", CLICK_SCORE) and (scores.model or {}).get("name") == "coec":
        raise InputError(f"{scores.path}: The model coec gives ratios, not chances, and {remedy}")
    scores.refuse((values < 0) | (values > 1), column, remedy)
    grades = np.floor(np.log2(values * 2**gmax + 1) + ROUNDINGS[rounding])
    return np.asarray(np.minimum(grades, gmax), np.int64)


def any_click(scores: Scores, column: str) -> Ints:
    """1 for a pair that was clicked; the others stay unjudged."""
    clicked = scores.column(column) > 0
    if scores.has("clicks"):
        remedy = "It was never clicked, yet would be relevant. Use --score-column clicks."
        scores.refuse(clicked & (scores.column("clicks") <= 0), column, remedy)
    else:
        notice(
            f"{scores.path} has no column `clicks`, so a {column} above 0 counts as a click "
            f"({clicked.sum():,} of {len(clicked):,} pairs). That is wrong for smoothed scores."
        )
    return np.where(clicked, 1, UNJUDGED)


def posterior(scores: Scores, column: None, gmax: int) -> Ints:
    """A grade from the pair's clicks, examinations and rank; doubtful pairs stay unjudged."""
    if missing := [name for name in _EVIDENCE if not scores.has(name)]:
        raise InputError(
            f"{scores.path} lacks what the posterior discretizer works from: {', '.join(missing)}. "
            "Train the model pbm, or choose another --discretizer."
        )
    shown, clicks, examinations, rank = map(scores.column, _EVIDENCE)
    for name, fits, rule in (
        ("query_sessions", (shown >= 1) & (shown < 2**31) & (shown % 1 == 0), "a count from 1"),
        ("clicks", (clicks >= 0) & (clicks <= shown) & (clicks % 1 == 0), "a count of sessions"),
        ("examinations", (examinations > 0) & (examinations <= shown), "in (0, query_sessions]"),
        ("mean_rank", (rank >= 1) & (rank < 2**31), "a rank from 1"),
    ):
        scores.refuse(~fits, name, f"It must be {rule}.")
    # Pairs compete with those at their rank whose queries have clicks within a factor of 4.
    volume = np.log2(np.bincount(scores.query, clicks).clip(1)) // 2
    group = encode(pa.array(np.floor(rank + 0.5) * 64 + volume[scores.query]))[0]

    def graded(top: int) -> Ints:
        mixture = fit_mixture(shown, clicks, examinations, rank, top + 1)
        if not mixture.distinct:
            levels = ", ".join(f"{level:.3f}" for level in mixture.levels)
            raise InputError(
                f"{scores.path}: the log is too small to grade. Its clicks do not tell "
                f"{top + 1} levels of attraction apart (the best fit is {levels}). "
                f"Use {'a lower --gmax, ' * (top > 1)}a longer period, or --discretizer any-click."
            )
        return round_by_quota(mixture.posterior[:, mixture.kind], group, clicks)

    labels = graded(gmax)
    if gmax > 2:  # further levels may split the irrelevant pairs, and so call most of them relevant
        labels = np.where((coarse := graded(2)) > 0, np.maximum(labels, 1), coarse)
    # Under some models a click adds examinations, which could outweigh it. So a pair is lifted to
    # the highest grade of those that are alike, but have fewer clicks.
    alike, rows = (scores.query, shown, rank), np.flatnonzero(clicks)
    rows = rows[np.lexsort([each[rows] for each in (labels, clicks, *alike)])]
    offset = np.cumsum(run_starts(*(each[rows] for each in alike))) * (labels.max() + 2)
    highest = np.maximum.accumulate(labels[rows] + offset) - offset
    labels[rows] = np.where(highest > 0, highest, labels[rows])
    return labels


def round_by_quota(chances: Reals, group: Ints, clicks: Ints) -> Ints:
    """Give each grade to as many pairs of a group as are expected to have it, best pairs first.

    `chances` is grades by pairs. A label is the expected grade rounded up or down, but at most
    the pair's clicks. Equal pairs of a group get equal labels. Plain rounding gives 0 to nearly
    every result far down the list, since few of them are examined often enough to prove
    themselves. Such qrels flatter systems that resemble the logging ranker.
    """
    at_least = chances[:0:-1].cumsum(axis=0)
    expected = at_least.sum(axis=0)
    order = np.lexsort((-expected, group))
    ordered = group[order]
    starts = np.flatnonzero(run_starts(ordered, expected[order]))
    ties = np.diff(starts, append=len(order))
    place = np.empty(len(order))  # how many of its group are better, plus half of the equal ones
    place[order] = np.repeat(starts + ties / 2 - np.searchsorted(ordered, ordered[starts]), ties)
    earned = sum(place < np.bincount(group, chance)[group] for chance in at_least)
    rounded = np.clip(earned, np.floor(expected), np.ceil(expected))
    # Far down the list, the slight chances of many unclicked pairs add up to a quota of top
    # grades. These would go to whichever pairs one person happened to click.
    labels = np.minimum(rounded, clicks).astype(np.int64)
    return np.where((labels == 0) & (expected > _DOUBT), UNJUDGED, labels)


DISCRETIZERS: dict[str, Callable[..., Ints]] = {
    "threshold": threshold,
    "chapelle": chapelle,
    "any-click": any_click,
    "posterior": posterior,
}


def discretize(scores: Scores, column: str | None, name: str, options: Json) -> Ints:
    """As far as the file tells, a grade above 0 needs a click, and a 0 a fair chance to be seen."""
    labels = DISCRETIZERS[name](scores, column, **options)
    if scores.has(RAISED) and column in (None, CLICK_SCORE):
        highest = len(options.get("thresholds", ())) or options.get("gmax", 1)
        labels = np.where(scores.flags(RAISED), np.clip(labels + 1, 1, highest), labels)
    if not scores.has("clicks"):
        return labels
    seen = scores.column("examinations") >= _FAIR_CHANCE if scores.has("examinations") else True
    return np.where((scores.column("clicks") > 0) | ((labels == 0) & seen), labels, UNJUDGED)
