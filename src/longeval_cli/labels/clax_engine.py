"""`train --engine clax`: CLAX's model classes, trained on weighted counts in one batch."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import clax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyarrow as pa
from flax import nnx
from scipy.special import expit, logit

from longeval_cli.labels.browsing import Browsing, Fit, Sessions, Showings, mean_by_rank
from longeval_cli.labels.clax_loaders import LEAST, Batch, as_batch, padded
from longeval_cli.labels.click_models import estimate_examination
from longeval_cli.labels.shrinkage import LEAST_EXAMINED, shrink
from longeval_cli.selection.counts import Counts
from longeval_cli.support.arrays import Ints, Reals, places_within
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import LongevalError
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import bar, notice

_CLASSES = {
    "pbm": clax.PositionBasedModel,
    "ubm": clax.UserBrowsingModel,
    "dcm": clax.DependentClickModel,
    "dctr": clax.DocumentCTRModel,
    "cm": clax.CascadeModel,
    "sdbn": partial(clax.DynamicBayesianNetwork, fix_continuation=True),
    "dbn": clax.DynamicBayesianNetwork,
    "ccm": clax.ClickChainModel,
}


def build(name: str, pairs: int, ranks: int, attraction: float) -> Any:
    """A model that starts from this attraction, and from an examination near 1/rank."""
    sizes = {"positions": ranks} if name in ("pbm", "ubm", "dcm") else {}
    model = _CLASSES[name](query_doc_pairs=pairs, rngs=nnx.Rngs(0), **sizes)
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
        case "pbm" | "ubm":
            table = _table(model.examination)
            examination = table[1:]
            if name == "ubm":
                rank, distance = np.ogrid[1 : model.positions + 1, : model.positions]
                last_click = np.where(distance > 0, rank - distance, 0).clip(0)
                examination = table[rank * model.positions + last_click]
            top = examination.flat[0]  # CLAX leaves the scale open. Here rank 1 is always examined.
            return Browsing(attraction * top, examination / top)
        case "cm":
            return Browsing(attraction, after_click=np.zeros(1))
        case "dcm":
            return Browsing(attraction, after_click=_table(model.continuation)[1:])
        case "ccm":
            satisfied = _number(model.continuation_click_satisfied)
            unsatisfied = _number(model.continuation_click_not_satisfied)
            stop = 1 - attraction * satisfied - (1 - attraction) * unsatisfied
            onward = _number(model.continuation_exam_no_click)
            return Browsing(attraction, satisfaction=stop, after_skip=onward)
    onward = 1.0 if model.fix_continuation else _number(model.continuation)
    stop, after_click = _table(model.satisfaction)[1:], np.array([onward])
    return Browsing(attraction, satisfaction=stop, after_click=after_click, after_skip=onward)


def _start(parameter: Any, chances: Reals) -> None:
    offsets = logit(chances) - np.asarray(parameter.baseline.value)
    parameter.embeddings.embedding.value = offsets.astype(np.float32)[:, None]


def _table(parameter: Any) -> Reals:
    offsets = np.asarray(parameter.embeddings.embedding.value, np.float64)[:, 0]
    return np.asarray(expit(offsets + np.asarray(parameter.baseline.value)))


def _number(parameter: Any) -> float:
    return float(expit(np.asarray(parameter.weight.value, np.float64)[0]))


# Training a CLAX model on one weighted batch, until it has converged. CLAX has no prior. A point
# estimate per pair fits the noise of pairs seen once or twice, and that makes deep ranks look about
# twice as often examined as they are. So each pair's logit gets a normal prior and a normal
# posterior here (variational Bayes), and the loss is CLAX's own, averaged over one standard
# deviation to either side. The prior's centre is shared within a group of pairs: around a single
# centre, the ranker's skill would pass for position bias.

_SPREAD = 2.0  # of the priors, in logits
_FIRST_RATE, _LAST_RATE = 0.2, 0.01
_PATIENCE = 10  # epochs without progress, before the rate is cut
_PROGRESS = 1e-5  # per epoch, as a share of the loss
_MOST_EPOCHS = 2000
_PER_PAIR = re.compile("(attraction|satisfaction|ctr).*embeddings")


def optimize(model: Any, batch: Batch, group: Ints) -> Json:
    """Fit to the loss times `batch["weight"]`, and leave the best epoch's parameters in `model`.

    `group` has a number for each row of the tables of pairs. The priors of all other parameters
    are centred on the values that the model comes with.
    """
    structure, state = nnx.split(model)
    named, tree = jax.tree.flatten_with_path(state)
    start = [leaf for _, leaf in named]
    paths = [jax.tree_util.keystr(path) for path, _ in named]
    tables = [n for n, path in enumerate(paths) if _PER_PAIR.search(path)]
    rng = np.random.default_rng(0)
    signs = {n: rng.choice(np.array([-1, 1], np.float32), start[n].shape) for n in tables}

    def state_of(moves: Any, side: Any, start: Any, group: Any, signs: Any) -> Any:
        values = [value + shift for value, shift in zip(start, moves["shift"], strict=True)]
        for n in tables:
            deviation = _SPREAD * jnp.exp(moves["log_width"][n])
            values[n] += moves["level"][n][group] + side * signs[n] * deviation
        return jax.tree.unflatten(tree, values)

    def objective(moves: Any, batch: Any, *fixed: Any) -> Any:
        def loss(side: Any) -> Any:
            moved = nnx.merge(structure, state_of(moves, side, *fixed))
            return (moved.compute_loss(batch, aggregate=False) * batch["weight"]).sum()

        means = sum((x**2).sum() for x in jax.tree.leaves([moves["shift"], moves["level"]]))
        widths = sum((jnp.expm1(2 * x) / 2 - x).sum() for x in moves["log_width"].values())
        return jax.lax.map(loss, jnp.array([-1.0, 1.0])).mean() + means / (2 * _SPREAD**2) + widths

    moves = {
        "shift": [np.zeros_like(value) for value in start],
        "level": {n: np.zeros((group.max() + 1, 1), np.float32) for n in tables},
        "log_width": {n: np.full_like(start[n], -0.5) for n in tables},
    }
    data = jax.device_put((batch, start, group, signs))  # on the GPU, if JAX has one
    best, convergence = minimize(objective, moves, data)
    if not convergence["best_epoch"]:
        raise LongevalError(f"CLAX's {model.name} has no finite loss on this log. Try another.")
    if not convergence["converged"]:
        notice(f"CLAX's {model.name} was still improving after {convergence['epochs']:,} epochs.")
    nnx.update(model, state_of(best, 0, start, group, signs))
    return convergence


def minimize(objective: Any, start: Any, data: Any = ()) -> tuple[Any, Json]:
    """The best point that Adam visits. Its rate is cut whenever progress stalls."""
    adam = optax.scale_by_adam(b1=0.8, b2=0.95)

    def step(point: Any, momentum: Any, rate: float, data: Any) -> Any:
        loss, gradient = jax.value_and_grad(objective)(point, *data)
        direction, momentum = adam.update(gradient, momentum)
        return loss, jax.tree.map(lambda at, by: at - rate * by, point, direction), momentum

    compiled, point, best = jax.jit(step), start, start
    momentum, rate = jax.jit(adam.init)(start), _FIRST_RATE
    least = checkpoint = float("inf")
    epoch = best_epoch = 0
    with bar("Training", "epochs") as progress:
        while rate >= _LAST_RATE and epoch < _MOST_EPOCHS:
            loss, following, momentum = compiled(point, momentum, rate, data)
            epoch += 1
            if float(loss) < least:
                least, best, best_epoch = float(loss), point, epoch
            point = following
            if epoch % _PATIENCE == 0:
                if not least < checkpoint * (1 - _PROGRESS * _PATIENCE):
                    rate /= 3
                checkpoint = least
            progress.update()
    converged = rate < _LAST_RATE and bool(np.isfinite(loss))
    return best, {"epochs": epoch, "best_epoch": best_epoch, "converged": converged}


_ON_CELLS = {"dctr": ["pair"], "pbm": ["pair", "rank"], "ubm": ["pair", "rank", "previous_click"]}
_SIZES = 7  # shown once, twice, up to 4 times, ..., over 32 times
_FREQUENT = 20  # sessions of a query
_AMPLE_SESSIONS = 5000
_MOST_RANKS = 100  # deeper ranks share this one's parameters
_MOST_RESULTS = 20  # per session: CLAX compiles a step for each


def fit_clax(counts: Counts, model: str) -> Fit:
    """The trained model says how often each pair was examined, and the scores follow from that."""
    showings = Showings(counts)
    ranks = min(showings.deepest, _MOST_RANKS)
    shown, rank = showings.shown, showings.mean_rank.round().astype(np.intp)
    network = build(model, len(shown), ranks, (showings.clicked.sum() + 1) / (shown.sum() + 2))
    # Pairs alike in mean rank and in how often they were shown. Row 0 is CLAX's padding.
    group = rank.clip(1, _MOST_RESULTS) * _SIZES + np.ceil(np.log2(shown)).clip(0, _SIZES - 1)
    batch = _batch(counts, model, ranks)
    if len(batch["weight"]) < LEAST:
        halved = batch | {"weight": batch["weight"] / 2}
        batch = {name: values.repeat(2, axis=0) for name, values in halved.items()}
    convergence = optimize(network, batch, np.append(0, group).astype(np.int32))
    browsing, source = browsing_of(model, network), "implied"
    # Unless documents change rank, every curve fits alike, and training ends on an arbitrary one.
    if model in ("pbm", "ubm") and (bias := estimate_examination(showings))["source"] == "assumed":
        browsing, source = replace(browsing, examination=np.array(bias["curve"])), "assumed"
    if model in _ON_CELLS:
        pair, place, above, _, impressions, _ = map(numbers, counts.cells.columns)
        examined = impressions * browsing.examined(place, np.where(above > 0, place - above, 0))
        curve = mean_by_rank(place, examined, showings.deepest, impressions).clip(0, 1)
        looks: Reals = np.bincount(pair, examined).astype(np.float64)
    else:
        trained = np.isin(np.arange(len(shown)), batch["query_doc_ids"][batch["mask"]] - 1)

        def filled(values: Reals) -> Reals:
            """A pair that was not trained on is like the mean trained pair of its rank."""
            typical = mean_by_rank(rank[trained], values[trained], showings.deepest)
            return np.where(trained, values, typical[rank - 1])

        browsing = browsing.with_pairs(filled)
        looks, curve = _examined_in_sessions(browsing, Sessions.of(counts), showings)
    fitted = {"training": convergence, "examination": {"curve": curve.tolist(), "source": source}}
    fit = shrink(showings, looks.clip(shown * LEAST_EXAMINED, shown), fitted)
    return replace(fit, browsing=replace(browsing, attraction=fit.score))


def _batch(counts: Counts, model: str, ranks: int) -> Batch:
    if model in _ON_CELLS:
        return _cell_batch(counts.cells, _ON_CELLS[model], ranks)
    if model == "cm":
        # The results with no click above them, each as the first of a list. Further down a list,
        # CLAX's loss for this model does not use that there was no click above.
        read = counts.cells.filter(numbers(counts.cells["previous_click"]) == 0)
        return {name: values[:, ::-1] for name, values in _cell_batch(read, ["pair"], 1).items()}
    # Rare queries say little of how users browse, and their noise would bend the estimate.
    query = numbers(counts.sample["query"])
    frequent = np.bincount(query)[query] >= _FREQUENT
    sessions = Sessions.of(counts, frequent if frequent.sum() >= _AMPLE_SESSIONS else None)
    session = np.repeat(np.arange(len(sessions.length)), sessions.length)
    top = places_within(sessions.length) < _MOST_RESULTS
    position = np.minimum(sessions.rank[top], ranks)
    width = min(int(sessions.length.max()), _MOST_RESULTS)
    rows = padded(session[top], sessions.pair[top], position, sessions.clicked[top], width)
    _, first, which = np.unique(rows.view(f"V{rows.itemsize}"), True, True)  # equal sessions once
    weight = np.bincount(which, sessions.weight).astype(np.float32)
    return as_batch(rows[first]) | {"weight": weight[:, None]}


def _cell_batch(cells: pa.Table, keys: list[str], ranks: int) -> Batch:
    """A row per cell: the click above it, which only sets the scene, and its own click rate."""
    sums = [("impressions", "sum"), ("clicks", "sum")]
    cells = cells.group_by(keys, use_threads=False).aggregate(sums)
    # A pair with one cell says nothing of examination, and its noise would bend the curve.
    moved = np.bincount(numbers(cells["pair"]))[numbers(cells["pair"])] > 1
    cells = cells.filter(moved) if moved.any() else cells
    pair, rank, above, impressions, clicks = (
        numbers(cells[name]) if name in cells.column_names else np.zeros(cells.num_rows, np.int32)
        for name in ("pair", "rank", "previous_click", "impressions_sum", "clicks_sum")
    )
    position = np.minimum(rank, ranks)
    above = np.where(above > 0, np.maximum(position - (rank - above), 1), 0)

    def beside(first: Ints | int, second: Ints, kind: type) -> Ints:
        return np.stack(np.broadcast_arrays(first, second), axis=1).astype(kind)

    weight = beside(0, impressions, np.float32)
    return {
        "query_doc_ids": beside(0, pair + 1, np.int32),
        "positions": beside(above, position, np.int32),
        "clicks": beside(above > 0, clicks / impressions, np.float32),
        "mask": weight > 0,
        "weight": weight,
    }


def _examined_in_sessions(
    browsing: Browsing, sessions: Sessions, showings: Showings
) -> tuple[Reals, Reals]:
    """(examinations per pair, the share examined per rank).

    Showings outside the sample count as the pair's other ones do, or else as its ranks do.
    """
    chance, attraction = browsing.predict(sessions), browsing.attraction[sessions.pair]
    curve = mean_by_rank(sessions.rank, chance / attraction, showings.deepest).clip(0, 1)
    # A click that the model rules out (the cascade's second) counts as one that it expected.
    examined = np.where(sessions.clicked & (chance == 0), 1, chance) / attraction
    shown, usual = showings.shown, showings.expected(curve) / showings.shown
    seen, known = (np.bincount(sessions.pair, values, len(shown)) for values in (None, examined))
    return known + (shown - seen) * (known + usual) / (seen + 1), curve
