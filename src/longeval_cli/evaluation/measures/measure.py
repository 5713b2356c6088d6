"""What a measure declares: its parameters, and how its topics' values become one.

A `Kind` turns the lists that follow the dot in `NAME.PARAMETERS` into rows: a suffix for the name,
and the arguments of the measure's function. Numbers are read as leniently as trec_eval reads them.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.failures import ParameterError
from longeval_cli.support.errors import shorten

Suffixes = dict[str, tuple[object, ...]]
Kind = Callable[[Sequence[str]], Suffixes]
Values = NDArray[Any]  # one for each topic: integers for counts, else doubles

LARGEST = 2**62
_INTEGER = r"\s*[-+]?[0-9]+"
_REAL = r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_SMALLEST = 0.00001


def _integer(text: str) -> int:
    """The whole number that `text` starts with, or 0."""
    return int(match[0]) if (match := re.match(_INTEGER, text)) else 0


def _real(text: str) -> float:
    """The number that `text` starts with, or 0."""
    value = float(match[0]) if (match := re.match(_REAL, text)) else 0.0
    if not math.isfinite(value):
        raise ValueError("a number is too large")
    return value


def _merged(lists: Sequence[str], read: Callable[[str], float]) -> list[float]:
    parsed = [[read(item) for item in text.split(",")] for text in lists]
    if any(len(set(values)) < len(values) for values in parsed):
        raise ValueError("a value is listed twice")
    return sorted({value for values in parsed for value in values})


def ranks(lists: Sequence[str]) -> Suffixes:
    """Cutoffs, a row for each: `P.5,10`."""
    cutoffs = _merged(lists, _integer)
    if cutoffs[0] < 1 or cutoffs[-1] > LARGEST:
        raise ValueError("cutoffs are whole numbers from 1, separated by commas")
    return {str(cutoff): (cutoff,) for cutoff in cutoffs}


def levels(lists: Sequence[str]) -> Suffixes:
    """Reals, a row for each: `iprec_at_recall.0.25,0.5`."""
    values = _merged(lists, _real)
    rows: Suffixes = {f"{value:.2f}"[:8]: (value,) for value in values}
    if len(rows) < len(values):
        raise ValueError("two levels are the same to two decimals, so their rows have one name")
    return rows


def reals(lists: Sequence[str]) -> Suffixes:
    """Reals that together make one row: `set_F.0.5`."""
    return {text: tuple(map(_real, text.split(","))) for text in lists}


def pairs(lists: Sequence[str]) -> Suffixes:
    """Gains by grade that together make one row: `ndcg.1=1,2=3`."""
    return {text: _pairs(text)[:1] for text in lists}


def persistence(lists: Sequence[str]) -> Suffixes:
    """`pairs`, and among them the probability `p`: `rbp.p=0.8`."""
    rows = {text: _pairs(text, "p=0.8") for text in lists}
    if not all(0 <= p <= 1 for _, p in rows.values()):
        raise ValueError("p lies between 0 and 1")
    return dict(rows)


def gain_map(given: str | Mapping[int, float]) -> dict[int, float]:
    """The gains for all graded measures. trec_eval has no such option, so nothing is lenient."""
    text = given if isinstance(given, str) else ",".join(f"{k}={v}" for k, v in given.items())
    try:
        if text and not all(re.fullmatch(rf"\s*[0-9]+={_REAL}\s*", p) for p in text.split(",")):
            raise ValueError("write pairs of a grade from 0 and a number, such as 1=1,2=3")
        return _pairs(text)[0]
    except ValueError as error:
        raise ParameterError(f"Cannot use the gains {shorten(text)}: {error}.") from error


def _pairs(text: str, example: str = "1=1,2=3") -> tuple[dict[int, float], float]:
    """The gains by grade, and `p`. As in trec_eval, other keys play no part."""
    settings: dict[int | str, float] = {}
    for item in text.split(",") if text else ():
        name, _, value = item.partition("=")
        if not name or not value:
            raise ValueError(f"write pairs such as {example}")
        if (key := int(name) if re.fullmatch(_INTEGER, name) else name) in settings:
            raise ValueError(f"{name} is listed twice")
        settings[key] = _real(value)
    gains = {grade: gain for grade, gain in settings.items() if isinstance(grade, int)}
    return gains, settings.get("p", 0.9)


def total(values: Values) -> float:
    """Adds one by one, as trec_eval does: means often fall right on a rounding boundary."""
    added: float = values.cumsum().item(-1)
    return added


def mean(values: Values) -> float:
    return total(values) / len(values)


def logarithms(values: Values) -> Values:
    """Values are raised to a floor first, so that one 0 does not make a geometric mean 0."""
    return np.array([math.log(max(value, _SMALLEST)) for value in values.tolist()])


def geometric_mean(logarithms: Values) -> float:
    try:
        return math.exp(mean(logarithms))
    except OverflowError:  # of z-scores
        return math.inf


@dataclass(frozen=True)
class Measure:
    """`function` takes `Rankings`, and the arguments that the `kind` gives.

    That of a preference measure takes what `Comparer` gives. `runid` and `num_q` have none.
    """

    name: str
    function: Callable[..., Values] | None
    kind: Kind | None = None
    defaults: str = ""  # written as a user would
    about: str = ""  # where the function's docstring is not the explanation
    aggregate: Callable[[Values], float] = mean
    per_topic: bool = True  # whether the topics' values are reported too
    summary: bool = True  # whether they are aggregated
    formats: tuple[str, ...] = ("qrels",)  # of the judgments that it can use
    status: str = ""

    @property
    def explanation(self) -> str:
        """Its first sentence stands alone in the table of measures."""
        return " ".join((self.about or self.function.__doc__ or "").split())

    @property
    def usage(self) -> str:
        """An example of asking for it, such as `P.5,10,20`."""
        return f"{self.name}.{self.defaults or '1=1,2=3,3=7'}" if self.kind else self.name


@dataclass(frozen=True)
class Row:
    """A measure with its parameter, such as `P_10`."""

    name: str
    measure: Measure
    arguments: tuple[object, ...] = ()
