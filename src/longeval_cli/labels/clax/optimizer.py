"""Training a CLAX model on one weighted batch, until it has converged.

CLAX has no prior. A point estimate per pair fits the noise of pairs seen once or twice, and that
makes deep ranks look about twice as often examined as they are. So each pair's logit gets a normal
prior and a normal posterior here (variational Bayes), and the loss is CLAX's own, averaged over one
standard deviation to either side. The prior's centre is shared within a group of pairs: around a
single centre, the ranker's skill would pass for position bias.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from longeval_cli.labels.clax.batches import Batch
from longeval_cli.support.columns import Ints
from longeval_cli.support.errors import LongevalError
from longeval_cli.support.progress import bar, notice

_SPREAD = 2.0  # of the priors, in logits
_FIRST_RATE, _LAST_RATE = 0.2, 0.01
_PATIENCE = 10  # epochs without progress, before the rate is cut
_PROGRESS = 1e-5  # per epoch, as a share of the loss
_MOST_EPOCHS = 2000


@dataclass(frozen=True)
class Convergence:
    epochs: int
    best_epoch: int
    converged: bool


def optimize(model: Any, batch: Batch, group: Ints) -> Convergence:
    """Fit to the loss times `batch["weight"]`, and leave the best epoch's parameters in `model`.

    `group` has a number for each row of the tables of pairs. The priors of all other parameters
    are centred on the values that the model comes with.
    """
    structure, state = nnx.split(model)
    named, tree = jax.tree.flatten_with_path(state)
    start = [leaf for _, leaf in named]
    tables = [n for n, (path, _) in enumerate(named) if _is_per_pair(jax.tree_util.keystr(path))]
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
    if not convergence.best_epoch:
        raise LongevalError(f"CLAX's {model.name} has no finite loss on this log. Try another.")
    if not convergence.converged:
        notice(f"CLAX's {model.name} was still improving after {convergence.epochs:,} epochs.")
    nnx.update(model, state_of(best, 0, start, group, signs))
    return convergence


def minimize(objective: Any, start: Any, data: Any = ()) -> tuple[Any, Convergence]:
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
    return best, Convergence(epoch, best_epoch, rate < _LAST_RATE and bool(np.isfinite(loss)))


def _is_per_pair(path: str) -> bool:
    return "embeddings" in path and any(n in path for n in ("attraction", "satisfaction", "ctr"))
