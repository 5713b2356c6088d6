"""Training a CLAX model on one weighted batch, until it has converged.

CLAX has no prior, so the likelihood alone sends a pair that was seen once to 0 or 1. Each logit gets
a wide normal prior here. A pair's is centred on a level that it shares with the pairs of the same
mean rank: around a single centre, the ranker's skill would pass for position bias.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from longeval_cli.columns import Ints
from longeval_cli.errors import LongevalError
from longeval_cli.labels.clax.batches import Batch
from longeval_cli.progress import bar, notice

_SPREAD = 1.5  # of the priors, in logits
_FIRST_RATE, _LAST_RATE = 0.2, 0.01
_PATIENCE = 10  # epochs without progress, before the rate is cut
_PROGRESS = 2e-6  # per epoch, as a share of the loss
_MOST_EPOCHS = 2000


@dataclass(frozen=True)
class Convergence:
    epochs: int
    best_epoch: int
    converged: bool


def optimize(model: Any, batch: Batch, group: Ints) -> Convergence:
    """Minimise the loss times `batch["weight"]`, and leave the best epoch's parameters in `model`.

    `group` numbers the prior's level for each row of the tables of pairs. The other priors are
    centred on the values that the model comes with.
    """
    structure, start = nnx.split(model)
    paths, leaves = zip(*jax.tree.leaves_with_path(start), strict=True)
    per_pair = [_is_per_pair(jax.tree_util.keystr(path)) for path in paths]
    shifts = [jnp.zeros_like(leaf) for leaf in leaves]
    levels = [jnp.zeros((int(group.max()) + 1, 1)) if flag else None for flag in per_pair]
    adam = optax.scale_by_adam(b1=0.8, b2=0.95)

    def state_of(moves: Any, leaves: Any, group: Any) -> Any:
        moved = (
            leaf + shift + (0 if level is None else level[group])
            for leaf, shift, level in zip(leaves, *moves, strict=True)
        )
        return jax.tree.unflatten(jax.tree.structure(start), moved)

    def objective(moves: Any, leaves: Any, group: Any, batch: Any) -> Any:
        moved = nnx.merge(structure, state_of(moves, leaves, group))
        loss = (moved.compute_loss(batch, aggregate=False) * batch["weight"]).sum()
        return loss + sum((move**2).sum() for move in jax.tree.leaves(moves)) / (2 * _SPREAD**2)

    @jax.jit
    def step(moves: Any, momentum: Any, rate: float, *data: Any) -> Any:
        loss, gradient = jax.value_and_grad(objective)(moves, *data)
        direction, momentum = adam.update(gradient, momentum)
        return loss, jax.tree.map(lambda at, by: at - rate * by, moves, direction), momentum

    data = jax.device_put((leaves, group, batch))  # on the GPU, if JAX has one
    moves = best = (shifts, levels)
    momentum, rate = adam.init(moves), _FIRST_RATE
    least = checkpoint = float("inf")
    epoch = best_epoch = 0
    with bar("Training", "epochs") as progress:
        while rate >= _LAST_RATE and epoch < _MOST_EPOCHS:
            loss, following, momentum = step(moves, momentum, rate, *data)
            epoch += 1
            if float(loss) < least:
                least, best, best_epoch = float(loss), moves, epoch
            moves = following
            if epoch % _PATIENCE == 0:
                if not least < checkpoint * (1 - _PROGRESS * _PATIENCE):
                    rate /= 3
                checkpoint = least
            progress.update()
    if not best_epoch:
        raise LongevalError(f"CLAX's {model.name} has no finite loss on this log. Try another.")
    if rate >= _LAST_RATE:
        notice(f"CLAX's {model.name} was still improving after {epoch:,} epochs.")
    nnx.update(model, state_of(best, leaves, group))
    return Convergence(epoch, best_epoch, rate < _LAST_RATE)


def _is_per_pair(path: str) -> bool:
    return "embeddings" in path and any(n in path for n in ("attraction", "satisfaction", "ctr"))
