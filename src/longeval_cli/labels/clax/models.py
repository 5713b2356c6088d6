"""CLAX's model classes: how to build each one, and how to read what it has learnt."""

from functools import partial
from typing import Any

import clax
import numpy as np
from flax import nnx
from scipy.special import expit, logit

from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.support.columns import Floats

_BY_RANK = {
    "pbm": clax.PositionBasedModel,
    "ubm": clax.UserBrowsingModel,
    "dcm": clax.DependentClickModel,
}
_RANK_FREE = {
    "dctr": clax.DocumentCTRModel,
    "cm": clax.CascadeModel,
    "sdbn": partial(clax.DynamicBayesianNetwork, fix_continuation=True),
    "dbn": clax.DynamicBayesianNetwork,
    "ccm": clax.ClickChainModel,
}


def build(name: str, pairs: int, ranks: int, attraction: float) -> Any:
    """A model that starts from this attraction, and from an examination near 1/rank."""
    sizes = {"query_doc_pairs": pairs, "rngs": nnx.Rngs(0)}
    model = (
        _BY_RANK[name](positions=ranks, **sizes) if name in _BY_RANK else _RANK_FREE[name](**sizes)
    )
    _start(model.ctr if name == "dctr" else model.attraction, np.full(pairs + 1, attraction))
    if name == "pbm":
        _start(model.examination, 0.9 / np.arange(ranks + 1).clip(1))
    if name == "ubm":
        _start(model.examination, 0.9 / (np.arange((ranks + 1) ** 2) // ranks).clip(1))
    return model


def browsing_of(name: str, model: Any) -> Browsing:
    """The same click probabilities, computed without JAX and for lists of any length."""
    attraction = _table(model.ctr if name == "dctr" else model.attraction)[1:]
    match name:
        case "dctr":
            return Browsing(attraction)
        case "pbm":
            return _from_the_top(attraction, _table(model.examination)[1:])
        case "ubm":
            rank, distance = np.ogrid[1 : model.positions + 1, : model.positions]
            last_click = np.where(distance > 0, rank - distance, 0).clip(0)
            table = _table(model.examination)[rank * model.positions + last_click]
            return _from_the_top(attraction, table)
        case "cm":
            return Browsing(attraction, after_click=np.zeros(1))
        case "dcm":
            return Browsing(attraction, after_click=_table(model.continuation)[1:])
        case "ccm":
            satisfied = _number(model.continuation_click_satisfied)
            unsatisfied = _number(model.continuation_click_not_satisfied)
            return Browsing(
                attraction,
                satisfaction=1 - attraction * satisfied - (1 - attraction) * unsatisfied,
                after_skip=_number(model.continuation_exam_no_click),
            )
    onwards = 1.0 if model.fix_continuation else _number(model.continuation)
    return Browsing(
        attraction,
        satisfaction=_table(model.satisfaction)[1:],
        after_click=np.array([onwards]),
        after_skip=onwards,
    )


def _from_the_top(attraction: Floats, examination: Floats) -> Browsing:
    """CLAX leaves the scale open. Here rank 1 is always examined."""
    top = examination.flat[0]
    return Browsing(attraction * top, examination / top)


def _start(parameter: Any, chances: Floats) -> None:
    offsets = logit(chances) - np.asarray(parameter.baseline.value)
    parameter.embeddings.embedding.value = offsets.astype(np.float32)[:, None]


def _table(parameter: Any) -> Floats:
    offsets = np.asarray(parameter.embeddings.embedding.value, np.float64)[:, 0]
    chances: Floats = expit(offsets + np.asarray(parameter.baseline.value))
    return chances


def _number(parameter: Any) -> float:
    return float(expit(np.asarray(parameter.weight.value, np.float64)[0]))
