"""How well a model predicts the clicks of sessions that it was not fitted to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from longeval_cli.labels.models.base import ClickModel, Fit
from longeval_cli.labels.models.browsing import clipped
from longeval_cli.labels.models.sessions import Sessions
from longeval_cli.selection.counts import FOLDS, Counts, with_pairs
from longeval_cli.support.columns import Floats, numbers, total_by
from longeval_cli.support.progress import logger

BASELINE = "rank only"

_SUREST = 1e-6  # so that a click which a model rules out has a finite cost
AMPLE_CELLS = 300_000  # to tell a model from the baseline
AMPLE_CELLS_TO_COMPARE = 2_000_000  # models differ from each other far less


@dataclass(frozen=True)
class Prediction:
    """Per shown result, given the clicks above it. Perplexity is exp(-log_likelihood)."""

    model: str
    log_likelihood: float
    perplexity: float


@dataclass(frozen=True)
class Split:
    """Nothing in `training` comes from a held-out session. A pair that it lacks is -1 there."""

    training: Counts
    held_out: Sessions

    def baseline(self) -> Prediction:
        """Every result is clicked at the rate of its rank."""
        cells = self.training.cells
        place = numbers(cells["rank"]) - 1
        clicks, shown = (np.bincount(place, numbers(cells[n])) for n in ("clicks", "impressions"))
        rate = (clicks + (clicks.sum() + 1) / (shown.sum() + 2)) / (shown + 1)
        return self._judged(BASELINE, rate[clipped(self.held_out.rank - 1, len(rate))])

    def check(self, name: str, model: ClickModel) -> Prediction:
        with _quietly():  # what was assumed is said once, of the fit to all sessions
            return self.judge(name, model(self.training))

    def judge(self, name: str, fit: Fit) -> Prediction:
        """`fit` is to `training`."""
        if fit.browsing is None:
            raise TypeError(f"The model {name} does not predict clicks.")
        chance = fit.browsing.predict_any(self.held_out, fit.evidence["mean_rank"])
        return self._judged(name, chance)

    def _judged(self, name: str, chance: Floats) -> Prediction:
        sessions = self.held_out
        outcome = np.maximum(np.where(sessions.clicked, chance, 1 - chance), _SUREST)
        total = (np.add.reduceat(np.log(outcome), sessions.starts) * sessions.weight).sum()
        mean = float(total / (sessions.length * sessions.weight).sum())
        return Prediction(name, mean, float(np.exp(-mean)))


def thinned(counts: Counts, cells: int) -> Counts:
    """Every nth query of a large log, with all its sessions. Their order is that of a hash."""
    step = counts.cells.num_rows // cells + 1
    if step == 1:
        return counts
    query = np.arange(numbers(counts.pairs["query"])[-1] + 1)
    return counts.renumbered(np.where(query % step == 0, query, -1))


def split(counts: Counts) -> Split | None:
    """Hold out a tenth of the sessions. None unless some are held out, and the rest has a click."""
    held = numbers(counts.sample["draw"]) % FOLDS == 0
    cells = counts.cells.filter(pa.array(~numbers(counts.cells["held_out"])))
    if held.all() or not held.any() or not numbers(cells["clicks"]).any():
        return None
    pair, known = numbers(cells["pair"]), np.zeros(counts.pairs.num_rows, bool)
    known[pair] = True
    new_pair = np.where(known, np.cumsum(known, dtype=np.int32) - 1, -1)
    pairs, cells = counts.pairs.filter(known), cells.set_column(0, "pair", [new_pair[pair]])
    sample = with_pairs(counts.sample.filter(~held), new_pair)
    training = Counts(pairs, cells, sample, _volume(counts, pairs, cells, sample))
    sessions = Sessions.of(counts, held)
    return Split(training, replace(sessions, pair=new_pair[sessions.pair]))


def _volume(counts: Counts, pairs: pa.Table, cells: pa.Table, sample: pa.Table) -> pa.Table:
    """A row per query. The sessions of a query that outgrew the sample are an estimate."""
    volume, query = counts.volume, numbers(pairs["query"])
    logged = np.bincount(numbers(volume["query"]), numbers(volume["sessions"]))
    sampled, kept = (
        np.bincount(numbers(table["query"]), minlength=len(logged))
        for table in (counts.sample, sample)
    )
    clicks = total_by(query[numbers(cells["pair"])], numbers(cells["clicks"]), len(logged))
    left = np.flatnonzero(kept)
    columns = (left, np.zeros_like(left), (logged * kept)[left] // sampled[left], clicks[left])
    return pa.table([column.astype(np.int32) for column in columns], schema=volume.schema)


@contextmanager
def _quietly() -> Iterator[None]:
    def drop(_: logging.LogRecord) -> bool:
        return False

    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)
