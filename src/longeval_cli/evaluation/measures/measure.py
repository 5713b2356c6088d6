"""What a measure declares: its parameters, and how its topics' values become one.

A `Kind` turns the lists that follow the dot in `NAME.PARAMETERS` into rows: a suffix for the name,
and the argument of the measure's function. Numbers are read as leniently as trec_eval reads them.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.support.errors import shorten

Kind = Callable[[Sequence[str]], dict[str, object]]
_Number = TypeVar("_Number", int, float)

_INTEGER = r"\s*[-+]?[0-9]+"
_REAL = r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
LARGEST = 2**62
PERSISTENCE = 0.9


def integer(text: str) -> int:
    """The whole number that `text` starts with, or 0."""
    match = re.match(_INTEGER, text)
    return int(match[0]) if match else 0


def real(text: str) -> float:
    """The number that `text` starts with, or 0."""
    match = re.match(_REAL, text)
    value = float(match[0]) if match else 0.0
    if not math.isfinite(value):
        raise ValueError("a number is too large")
    return value


def _merged(lists: Sequence[str], read: Callable[[str], _Number]) -> list[_Number]:
    merged: set[_Number] = set()
    for text in lists:
        values = [read(item) for item in text.split(",")]
        if len(set(values)) < len(values):
            raise ValueError("a value is listed twice")
        merged.update(values)
    return sorted(merged)


def ranks(lists: Sequence[str]) -> dict[str, object]:
    """Cutoffs, a row for each: `P.5,10`."""
    cutoffs = _merged(lists, integer)
    if cutoffs[0] < 1 or cutoffs[-1] > LARGEST:
        raise ValueError("cutoffs are whole numbers from 1, separated by commas")
    return {str(cutoff): cutoff for cutoff in cutoffs}


def levels(lists: Sequence[str]) -> dict[str, object]:
    """Reals, a row for each: `iprec_at_recall.0.25,0.5`."""
    values = _merged(lists, real)
    rows: dict[str, object] = {f"{value:.2f}"[:8]: value for value in values}
    if len(rows) < len(values):
        raise ValueError("two levels are the same to two decimals, so their rows have one name")
    return rows


def reals(lists: Sequence[str]) -> dict[str, object]:
    """Reals that together make one row: `set_F.0.5`."""
    return {text: tuple(map(real, text.split(","))) for text in lists}


def pairs(lists: Sequence[str]) -> dict[str, object]:
    """Settings that together make one row: `ndcg.1=1,2=3`. A key that is a number is a grade."""
    return {text: _pairs(text) for text in lists}


def persistence(lists: Sequence[str]) -> dict[str, object]:
    """`pairs`, among which `p` is a probability: `rbp.p=0.8`."""
    rows = {text: _pairs(text, "p=0.8") for text in lists}
    if not all(0 <= settings.setdefault("p", PERSISTENCE) <= 1 for settings in rows.values()):
        raise ValueError("p lies between 0 and 1")
    return dict(rows)


def gain_map(given: str | Mapping[int, float]) -> dict[int | str, float]:
    """The gains for all graded measures. trec_eval has no such option, so nothing is lenient."""
    text = given if isinstance(given, str) else ",".join(f"{k}={v}" for k, v in given.items())
    try:
        for item in text.split(",") if text else ():
            if not re.fullmatch(rf"\s*[0-9]+={_REAL}\s*", item):
                raise ValueError("write pairs of a grade from 0 and a number, such as 1=1,2=3")
        return _pairs(text)
    except ValueError as error:
        raise ParameterError(f"Cannot use the gains {shorten(text)}: {error}.") from error


def _pairs(text: str, example: str = "1=1,2=3") -> dict[int | str, float]:
    settings: dict[int | str, float] = {}
    for item in text.split(",") if text else ():
        name, _, value = item.partition("=")
        if not name or not value:
            raise ValueError(f"write pairs such as {example}")
        key = int(name) if re.fullmatch(_INTEGER, name) else name
        if key in settings:
            raise ValueError(f"{name} is listed twice")
        settings[key] = real(value)
    return settings


Values = NDArray[Any]  # one for each topic: integers for counts, else doubles

_SMALLEST = 0.00001


def total(values: Values) -> float:
    return int(values.sum())


def mean(values: Values) -> float:
    """Adds one by one, as trec_eval does: means often fall right on a rounding boundary."""
    added = values if len(values) == 1 else values.cumsum()
    return float(added.item(-1)) / len(values)


def logarithms(values: Values) -> Values:
    """Values are raised to a floor first, so that one 0 does not make a geometric mean 0."""
    return np.array([math.log(max(value, _SMALLEST)) for value in values.tolist()])


def geometric_mean(values: Values) -> float:
    return math.exp(mean(logarithms(values)))


@dataclass(frozen=True)
class Measure:
    """`function` takes `Rankings`, and one parameter if there is a `kind`. `runid` has none.

    A preference measure takes `Preferences` instead.
    """

    name: str
    explanation: str  # its first sentence stands alone in the table of measures
    function: Callable[..., Values] | None
    kind: Kind | None = None
    defaults: str = ""  # written as a user would
    aggregate: Callable[[Values], float] = mean
    per_topic: bool = True  # whether the topics' values are reported too
    summary: bool = True  # whether they are aggregated
    formats: tuple[str, ...] = ("qrels",)  # of the judgments that it can use
    status: str = ""

    @property
    def usage(self) -> str:
        """An example of asking for it, such as `P.5,10,20`."""
        if self.kind is None:
            return self.name
        return f"{self.name}.{self.defaults or '1=1,2=3,3=7'}"


@dataclass(frozen=True)
class Row:
    """A measure with its parameter, such as `P_10`."""

    name: str
    measure: Measure
    arguments: tuple[object, ...] = ()
