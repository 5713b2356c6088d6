"""What a measure declares, and how its topics' values become one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.measures.parameters import Kind

Values = NDArray[Any]  # one for each topic: integers for counts, else doubles

_SMALLEST = 0.00001


def total(values: Values) -> float:
    return int(values.sum())


def mean(values: Values) -> float:
    """Adds one by one, as trec_eval does: means often fall right on a rounding boundary."""
    return float(np.cumsum(values)[-1]) / len(values)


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
