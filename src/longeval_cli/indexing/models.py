"""The weighting models, as Terrier defines them. Logarithms are to base 2."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from longeval_cli.support.arrays import Reals
from longeval_cli.support.errors import InputError, one_of

_LEAST_IDF = 0.01  # Terrier's is negative for a term in over half of the documents


@dataclass(frozen=True)
class Term:
    """A term's statistics. The arrays have a value per document that holds it."""

    tf: Reals
    length: Reals
    df: int
    occurrences: int  # of this term in the collection
    documents: int
    tokens: int

    @property
    def average_length(self) -> float:
        return self.tokens / self.documents


@dataclass(frozen=True)
class Parameter:
    """A value and its closed range."""

    value: float
    low: float
    high: float
    whole: bool = False


Values = Mapping[str, float]


@dataclass(frozen=True)
class Baseline:
    name: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict, kw_only=True)

    @property
    def values(self) -> dict[str, float]:
        return {name: float(parameter.value) for name, parameter in self.parameters.items()}

    def tuned(self, values: Values) -> Self:
        """This model with other values for some parameters."""
        parameters = dict(self.parameters)
        for name, value in values.items():
            if name not in parameters:
                choices = one_of(name, parameters) if parameters else "It has none."
                raise InputError(f"{self.name} has no parameter {name!r}. {choices}")
            if not (old := parameters[name]).low <= value <= old.high or (old.whole and value % 1):
                allowed = f"{'a whole number from ' * old.whole}{old.low:g} to {old.high:g}"
                raise InputError(f"{self.name}.{name} must be {allowed}, not {value:g}.")
            parameters[name] = replace(old, value=value)
        return replace(self, parameters=parameters)


@dataclass(frozen=True)
class Model(Baseline):
    """A document scores the sum, over the query's terms that it holds, of weight times formula.

    The weight is a function of k: a term's count in the query, divided by the largest such count.
    """

    formula: Callable[[Term, Values], Reals]
    weight: Callable[[float, Values], float] = lambda k, _: k


def _bm25(term: Term, values: Values) -> Reals:
    k1, b = values["k1"], values["b"]
    idf = max(math.log2((term.documents - term.df + 0.5) / (term.df + 0.5)), _LEAST_IDF)
    saturation = k1 * (1 - b) + k1 * b / term.average_length * term.length
    return idf * (k1 + 1) * term.tf / (saturation + term.tf)


def _bm25_weight(k: float, values: Values) -> float:
    return (values["k3"] + 1) * k / (values["k3"] + k)


def _dirichlet(term: Term, values: Values) -> Reals:
    mu = values["mu"]
    prior = mu * term.occurrences / term.tokens
    return np.log2((1 + term.tf / prior) * mu / (term.length + mu))


def _dph(term: Term, _: Values) -> Reals:
    tf, length = term.tf, term.length
    rest = 1 - np.where(tf < length, tf / length, 0.99999)  # a share of 1 would give log(0)
    surprise = tf * np.log2(tf / length * (term.tokens / term.occurrences))
    scores: Reals = rest**2 / (tf + 1) * (surprise + 0.5 * np.log2(2 * math.pi * tf * rest))
    return scores


def _hiemstra(term: Term, values: Values) -> Reals:
    odds = values["lambda"] / (1 - values["lambda"])
    return np.log2(1 + odds * term.tokens / term.occurrences * term.tf / term.length)


def _pl2(term: Term, values: Values) -> Reals:
    tfn = term.tf * np.log2(1 + values["c"] * term.average_length / term.length)
    mean = term.occurrences / term.documents
    constant = mean * math.log2(math.e) + 0.5 * math.log2(2 * math.pi)
    surprise = (tfn + 0.5) * np.log2(tfn) - tfn * math.log2(mean * math.e) + constant
    scores: Reals = surprise / (tfn + 1)
    return scores


_BM25 = {"k1": Parameter(1.2, 0, 1e3), "b": Parameter(0.75, 0, 1), "k3": Parameter(8, 0, 1e4)}
_FEEDBACK = {
    "documents": Parameter(10, 1, 1000, whole=True),
    "terms": Parameter(10, 1, 1000, whole=True),
    "original": Parameter(0.5, 0, 1),
}
MODELS = {
    model.name: model
    for model in (
        Model("BM25", _bm25, _bm25_weight, parameters=_BM25),
        Model(
            "DirichletLM",
            _dirichlet,
            lambda k, _: 1.0,
            parameters={"mu": Parameter(2500, 1e-3, 1e6)},
        ),
        Model("DPH", _dph),
        Model("Hiemstra_LM", _hiemstra, parameters={"lambda": Parameter(0.15, 1e-4, 0.9999)}),
        Model("PL2", _pl2, parameters={"c": Parameter(1, 1e-3, 1e3)}),
    )
}
RM3, DENSE, HYBRID = "BM25_RM3", "Dense", "Hybrid"
BASELINES: dict[str, Baseline] = MODELS | {
    RM3: Baseline(RM3, parameters=_BM25 | _FEEDBACK),
    DENSE: Baseline(DENSE),
    HYBRID: Baseline(HYBRID, parameters=_BM25 | {"k": Parameter(60, 0, 1e4)}),
}


def default_baselines(dense_model: object = None) -> tuple[str, ...]:
    return (*MODELS, DENSE, HYBRID) if dense_model else tuple(MODELS)


def model_named(name: str) -> Baseline:
    """A baseline with its default parameters. Case does not matter, and `+` stands for `_`."""
    for model in BASELINES.values():
        if model.name.casefold() == name.casefold().replace("+", "_"):
            return model
    raise InputError(f"No retrieval model {name!r}. {one_of(name, BASELINES)}")
