"""Where the marks of a chart go, in percent of its width and height.

`templates/charts.html` draws them. Percentages let a chart take any width while its text keeps its
size, which a drawing that is scaled as a whole cannot do on a phone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from math import ceil, floor, log10
from typing import Self

Point = tuple[float, float]
Tick = tuple[float, str]

_INTERVALS = 4  # between an axis's grid lines, at most
_CHARACTERS = 33  # that fit under the narrowest chart


@dataclass(frozen=True)
class Axis:
    """An axis between round values. Positions count from its high end, as SVG's do."""

    low: float
    high: float
    step: float
    percent: bool

    @classmethod
    def over(cls, values: Sequence[float], least_step: float = 1, percent: bool = False) -> Self:
        low, high = min(values), max(values)
        rough = max((high - low) / _INTERVALS, least_step)
        power = 10.0 ** floor(log10(rough))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough * (1 - 1e-9))
        if high == 1 and low == 0 and least_step < 1:
            step = 0.25
        first = floor(low / step + 1e-9)
        return cls(first * step, max(ceil(high / step - 1e-9), first + 1) * step, step, percent)

    def at(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[Tick]:
        count = round((self.high - self.low) / self.step)
        values = (self.low + n * self.step for n in range(count + 1))
        label = "{:.0%}".format if self.percent else short if self.step >= 1 else "{:.2f}".format
        return [(self.at(value), label(value)) for value in values]


@dataclass(frozen=True)
class Chart:
    y: Axis
    x: Sequence[Tick]
    bars: Sequence[Point] = ()  # centre and top; they share the width equally
    areas: Sequence[Sequence[Point]] = ()
    line: Sequence[Point] = ()
    behind: Sequence[Sequence[Point]] = ()  # lines to compare with
    whiskers: Sequence[tuple[float, float, float]] = ()  # x, and both ends
    dividers: Sequence[float] = ()


def columns(labels: Sequence[str], values: Sequence[float], y: Axis) -> Chart:
    centres, ticks = _categories(labels)
    return Chart(y, ticks, bars=list(zip(centres, map(y.at, values), strict=True)))


def lines(curves: Sequence[Sequence[float]]) -> Chart:
    """Of shares by rank, the last one in front."""
    centres, ticks = _categories([str(n + 1) for n in range(max(map(len, curves)))])
    y = Axis.over([0, 1, *map(max, curves)], least_step=0.01, percent=True)
    *earlier, latest = (list(zip(centres, map(y.at, each), strict=False)) for each in curves)
    return Chart(y, ticks, line=latest, behind=earlier)


def _categories(labels: Sequence[str]) -> tuple[list[float], list[Tick]]:
    """Their centres, and as many of the labels as fit side by side."""
    centres = [round(100 * (n + 0.5) / len(labels), 2) for n in range(len(labels))]
    every = ceil(len(labels) / max(_CHARACTERS // (max(2, *map(len, labels)) + 1), 1))
    return centres, list(zip(centres, labels, strict=True))[::every]


def short(value: float) -> str:
    """1,500 as 1.5k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.0f}"


# Values as the page words them.

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# Control characters, those that reorder the text after them, and what UTF-8 cannot hold.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def day(when: date) -> str:
    return f"{when.day}\xa0{_MONTHS[when.month - 1]}\xa0{when.year}"


def number(value: float | None, digits: int = 0) -> str:
    return "–" if value is None else f"{value:,.{digits}f}"


def percent(share: float | None) -> str:
    """Never rounded to all or none."""
    if share is None:
        return "–"
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
