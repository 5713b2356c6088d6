"""Discretizers turn scores into integer labels. Each one's fields are its options."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pyarrow as pa

from longeval_cli.labels.scores import CLICK_SCORE, RAISED, Scores
from longeval_cli.labels.shrinkage import Evidence, fit_mixture
from longeval_cli.support.columns import Floats, Ints, encode, run_starts
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.terminal import notice

# From posteriors over grades to labels that favour no rank.
# Plain rounding gives 0 to nearly every result far down the list, since few of them are examined
# often enough to prove themselves. Such qrels flatter systems that resemble the logging ranker.

UNJUDGED = -1  # the pair is left out of the qrels

_DOUBT = 1 / 3  # above this expected grade, a label of 0 would be a guess


def round_by_quota(posterior: Floats, group: Ints, clicks: Ints) -> Ints:
    """Give each grade to as many pairs of a group as are expected to have it, best pairs first.

    `posterior` is grades by pairs. A label is the expected grade rounded up or down, but at most
    the pair's clicks. Equal pairs of a group get equal labels.
    """
    at_least = posterior[:0:-1].cumsum(axis=0)
    expected = at_least.sum(axis=0)
    place = _places(expected, group)
    earned = sum(place < np.bincount(group, chance)[group] for chance in at_least)
    rounded = np.clip(earned, np.floor(expected), np.ceil(expected))
    # Far down the list, the slight chances of many unclicked pairs add up to a quota of top
    # grades. These would go to whichever pairs one person happened to click.
    labels: Ints = np.minimum(rounded, clicks).astype(np.int64)
    return np.where((labels == 0) & (expected > _DOUBT), UNJUDGED, labels)


def rising_with_clicks(labels: Ints, clicks: Ints, *alike: Ints | Floats) -> Ints:
    """Lift each pair to the highest grade of those that are `alike`, but have fewer clicks."""
    rows = np.flatnonzero(clicks)
    rows = rows[np.lexsort([each[rows] for each in (labels, clicks, *alike)])]
    offset = np.cumsum(run_starts(*(each[rows] for each in alike))) * (labels.max() + 2)
    highest = np.maximum.accumulate(labels[rows] + offset) - offset
    lifted = labels.copy()
    lifted[rows] = np.where(highest > 0, highest, labels[rows])
    return lifted


def _places(values: Floats, group: Ints) -> Floats:
    """How many of its group have a higher value, plus half of those with the same."""
    order = np.lexsort((-values, group))
    ordered = group[order]
    starts = np.flatnonzero(run_starts(ordered, values[order]))
    ties = np.diff(starts, append=len(order))
    places = np.empty(len(order))
    places[order] = np.repeat(starts + ties / 2 - np.searchsorted(ordered, ordered[starts]), ties)
    return places


ROUNDINGS = {"nearest": 0.5, "floor": 0.0}

_HIGHEST_GMAX = 20
_FAIR_CHANCE = math.log(2)  # expected examinations: from here on, seen is likelier than not


class SettingError(InputError, ValueError):
    """A label setting is wrong. As a `ValueError`, it gets its line in a settings file."""


@dataclass(frozen=True)
class Discretizer(ABC):
    """The first line of a discretizer's docstring is its help."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ("score",)  # it reads the first that the file has
    has_floor: ClassVar[bool] = True
    is_graded: ClassVar[bool] = True  # so labels that are all alike are a fault
    when_none_is_positive: ClassVar[str]
    when_all_alike: ClassVar[str] = "Use --discretizer any-click"

    @property
    def highest(self) -> int:
        return getattr(self, "gmax", 1)

    def labels(self, scores: Scores, column: str) -> Ints:
        """A label, or `UNJUDGED`, for each row.

        As far as the file tells: a grade above 0 needs a click, and a 0 a fair chance to be seen.
        """
        labels = self._proposed(scores, column)
        if scores.has(RAISED) and column in ("", CLICK_SCORE):
            labels = np.where(scores.flags(RAISED), np.clip(labels + 1, 1, self.highest), labels)
        if not scores.has("clicks"):
            return labels
        seen = scores.column("examinations") >= _FAIR_CHANCE if scores.has("examinations") else True
        return np.where((scores.column("clicks") > 0) | ((labels == 0) & seen), labels, UNJUDGED)

    @abstractmethod
    def _proposed(self, scores: Scores, column: str) -> Ints:
        """The labels, whatever evidence they have."""


@dataclass(frozen=True)
class ThresholdDiscretizer(Discretizer):
    """How many of the thresholds the score reaches."""

    name = "threshold"
    when_none_is_positive = "Lower --thresholds"
    when_all_alike = "Choose --thresholds that lie among the scores"

    thresholds: tuple[float, ...] = (0.1, 0.9)

    def __post_init__(self) -> None:
        bounds = (-math.inf, *self.thresholds, math.inf)
        if not self.thresholds or not all(low < high for low, high in pairwise(bounds)):
            raise SettingError(
                f"thresholds must be finite and rise strictly, unlike {list(self.thresholds)}"
            )

    @property
    def highest(self) -> int:
        return len(self.thresholds)

    def _proposed(self, scores: Scores, column: str) -> Ints:
        return np.searchsorted(self.thresholds, scores.column(column), side="right")


@dataclass(frozen=True)
class ChapelleDiscretizer(Discretizer):
    """log2(score * 2^gmax + 1), rounded, and at most gmax.

    It inverts the chance (2^g - 1) / 2^gmax that grade g satisfies (Chapelle et al., CIKM 2009).
    """

    name = "chapelle"
    when_none_is_positive = "Raise --gmax"
    when_all_alike = "The scores lie too close together. Use --discretizer threshold or any-click"

    gmax: int = 2
    rounding: str = "nearest"

    def __post_init__(self) -> None:
        _check_gmax(self.gmax)
        if self.rounding not in ROUNDINGS:
            choices = one_of(self.rounding, ROUNDINGS).removesuffix(".")
            raise SettingError(f"there is no rounding {self.rounding!r}. {choices}")

    def _proposed(self, scores: Scores, column: str) -> Ints:
        values = scores.column(column)
        remedy = "chapelle needs scores from 0 to 1. For others, use --discretizer threshold."
        if column in ("score", CLICK_SCORE) and (scores.model or {}).get("name") == "coec":
            remedy = f"The model coec gives ratios, not chances, and {remedy}"
            if values.max() <= 1:  # in range by luck, and no more fit for that
                raise InputError(f"{scores.path}: {remedy}")
        scores.refuse((values < 0) | (values > 1), column, remedy)
        grades = np.floor(np.log2(values * 2**self.gmax + 1) + ROUNDINGS[self.rounding])
        labels: Ints = np.minimum(grades, self.gmax).astype(np.int64)
        return labels


@dataclass(frozen=True)
class AnyClickDiscretizer(Discretizer):
    """1 for a pair that was clicked; the others stay unjudged."""

    name = "any-click"
    columns = ("clicks", "score")
    has_floor = False
    is_graded = False
    when_none_is_positive = "Check --score-column"

    def _proposed(self, scores: Scores, column: str) -> Ints:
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


@dataclass(frozen=True)
class PosteriorDiscretizer(Discretizer):
    """A grade from the pair's clicks, examinations and rank; doubtful pairs stay unjudged."""

    name = "posterior"
    columns = ()
    when_none_is_positive = "Use --discretizer any-click"

    gmax: int = 2

    def __post_init__(self) -> None:
        _check_gmax(self.gmax)

    def _proposed(self, scores: Scores, column: str) -> Ints:
        evidence = _evidence(scores)
        labels = self._grades(scores, evidence, self.gmax)
        if self.gmax > 2:
            # Further levels may split the irrelevant pairs, and so call most of them relevant.
            coarse = self._grades(scores, evidence, 2)
            labels = np.where(coarse > 0, np.maximum(labels, 1), coarse)
        # Under some models a click adds examinations, which could outweigh it.
        alike = (scores.query, evidence.query_sessions, evidence.mean_rank)
        return rising_with_clicks(labels, evidence.clicks, *alike)

    @staticmethod
    def _grades(scores: Scores, evidence: Evidence, gmax: int) -> Ints:
        mixture = fit_mixture(evidence, gmax + 1)
        if not mixture.distinct:
            levels = ", ".join(f"{level:.3f}" for level in mixture.levels)
            fewer = "a lower --gmax, " if gmax > 1 else ""
            raise InputError(
                f"{scores.path}: the log is too small to grade. Its clicks do not tell "
                f"{gmax + 1} levels of attraction apart (the best fit is {levels}). "
                f"Use {fewer}a longer period, or --discretizer any-click."
            )
        # Pairs compete with those at their rank whose queries have clicks within a factor of 4.
        volume = np.log2(np.bincount(scores.query, evidence.clicks).clip(1)) // 2
        group = np.floor(evidence.mean_rank + 0.5) * 64 + volume[scores.query]
        return round_by_quota(mixture.posterior(), encode(pa.array(group))[0], evidence.clicks)


DISCRETIZERS: dict[str, type[Discretizer]] = {
    kind.name: kind
    for kind in (
        ThresholdDiscretizer,
        ChapelleDiscretizer,
        AnyClickDiscretizer,
        PosteriorDiscretizer,
    )
}


def options_of(kind: type[Discretizer]) -> set[str]:
    """The label settings that belong to a discretizer."""
    shared = {"keep_all_queries": True, "score_column": kind.columns, "min_clicks": kind.has_floor}
    return {field.name for field in fields(kind)} | {name for name in shared if shared[name]}


def _check_gmax(gmax: int) -> None:
    if not 1 <= gmax <= _HIGHEST_GMAX:
        raise SettingError(f"gmax must be from 1 to {_HIGHEST_GMAX}, not {gmax}")


def _evidence(scores: Scores) -> Evidence:
    names = [field.name for field in fields(Evidence)]
    if missing := [name for name in names if not scores.has(name)]:
        raise InputError(
            f"{scores.path} lacks what the posterior discretizer works from: {', '.join(missing)}. "
            "Train the model pbm, or choose another --discretizer."
        )
    shown, clicks, examinations, rank = map(scores.column, names)
    for name, fits, rule in (
        ("query_sessions", (shown >= 1) & (shown < 2**31) & (shown % 1 == 0), "a count from 1"),
        ("clicks", (clicks >= 0) & (clicks <= shown) & (clicks % 1 == 0), "a count of sessions"),
        ("examinations", (examinations > 0) & (examinations <= shown), "in (0, query_sessions]"),
        ("mean_rank", (rank >= 1) & (rank < 2**31), "a rank from 1"),
    ):
        scores.refuse(~fits, name, f"It must be {rule}.")
    return Evidence(shown, clicks, examinations, rank)
