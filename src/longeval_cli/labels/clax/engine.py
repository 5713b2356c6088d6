"""`train --engine clax`: CLAX's model classes, trained on weighted counts in one batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from longeval_cli.labels.clax.batches import LEAST, LEAST_EXAMINED, Batch, as_batch, padded
from longeval_cli.labels.clax.models import browsing_of, build
from longeval_cli.labels.clax.optimizer import optimize
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.labels.models.browsing import Browsing, clipped
from longeval_cli.labels.models.examination import estimate_examination
from longeval_cli.labels.models.sessions import Sessions
from longeval_cli.labels.shrinkage import shrink
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Flags, Floats, Ints, numbers, places_within

_ON_CELLS = {"dctr": ["pair"], "pbm": ["pair", "rank"], "ubm": ["pair", "rank", "previous_click"]}
_SIZES = 7  # shown once, twice, up to 4 times, ..., over 32 times
_FREQUENT = 20  # sessions of a query
_AMPLE_SESSIONS = 5000
_MOST_RANKS = 100  # deeper ranks share this one's parameters
_MOST_RESULTS = 20  # per session: CLAX compiles a step for each


def fit_clax(counts: Counts, model: str) -> Fit:
    """The trained model says how often each pair was examined, and the scores follow from that."""
    showings = Showings.of(counts)
    totals, ranks = showings.totals(), min(int(showings.rank.max()), _MOST_RANKS)
    click_rate = (totals["clicks"].sum() + 1) / (totals["query_sessions"].sum() + 2)
    network = build(model, counts.pairs.num_rows, ranks, click_rate)
    sessions = None if model in _ON_CELLS else Sessions.of(counts)
    if model == "cm":
        batch = _cascade_batch(counts)
    elif sessions:
        batch = _session_batch(Sessions.of(counts, _of_frequent_queries(counts)), ranks)
    else:
        batch = _cell_batch(counts.cells, _ON_CELLS[model], ranks)
    convergence = optimize(network, _at_least_two(batch), _groups(totals))
    browsing, source = browsing_of(model, network), "implied"
    # Unless documents change rank, every curve fits alike, and training ends on an arbitrary one.
    if model in ("pbm", "ubm") and (bias := estimate_examination(showings)).source == "assumed":
        browsing, source = replace(browsing, examination=bias.curve), bias.source
    if sessions:
        browsing = _filled(browsing, batch, totals["mean_rank"])
        examinations, curve = _examined_in_sessions(browsing, sessions, showings)
    else:
        examinations, curve = _examined_in_cells(browsing, counts)
    shown = totals["query_sessions"]
    fit = shrink(counts, totals, examinations.clip(shown * LEAST_EXAMINED, shown))
    parameters = {
        "training": vars(convergence),
        "examination": {"curve": curve.tolist(), "source": source},
    }
    return replace(
        fit,
        parameters=parameters | fit.parameters,
        browsing=replace(browsing, attraction=fit.score),
    )


def _groups(totals: dict[str, Ints]) -> Ints:
    """Pairs alike in mean rank and in how often they were shown. Row 0 is CLAX's padding."""
    rank = totals["mean_rank"].round().clip(1, _MOST_RESULTS)
    shown = np.ceil(np.log2(totals["query_sessions"])).clip(0, _SIZES - 1)
    return np.concatenate([[0], rank * _SIZES + shown]).astype(np.int32)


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

    def beside(first: ArrayLike, second: ArrayLike, kind: type) -> NDArray[Any]:
        return np.stack(np.broadcast_arrays(first, second), axis=1).astype(kind)

    weight = beside(0, impressions, np.float32)
    return {
        "query_doc_ids": beside(0, pair + 1, np.int32),
        "positions": beside(above, position, np.int32),
        "clicks": beside(above > 0, clicks / impressions, np.float32),
        "mask": weight > 0,
        "weight": weight,
    }


def _cascade_batch(counts: Counts) -> Batch:
    """The results with no click above them, each as the first of a list.

    Further down a list, CLAX's loss for this model does not use that there was no click above.
    """
    read = counts.cells.filter(numbers(counts.cells["previous_click"]) == 0)
    return {name: values[:, ::-1] for name, values in _cell_batch(read, ["pair"], 1).items()}


def _of_frequent_queries(counts: Counts) -> Flags | None:
    """Rare queries say little of how users browse, and their noise would bend the estimate."""
    query = numbers(counts.sample["query"])
    frequent: Flags = np.bincount(query)[query] >= _FREQUENT
    return frequent if frequent.sum() >= _AMPLE_SESSIONS else None


def _filled(browsing: Browsing, batch: Batch, mean_rank: Floats) -> Browsing:
    """A pair that was not trained on is like the mean trained pair of its rank."""
    trained = np.zeros(len(mean_rank), bool)
    trained[batch["query_doc_ids"][batch["mask"]] - 1] = True
    rank = mean_rank.round().astype(np.intp)

    def filled(values: Floats) -> Floats:
        typical = _by_rank(rank[trained], values[trained], None, int(rank.max()))
        return np.where(trained, values, typical[rank - 1])

    satisfaction = None if browsing.satisfaction is None else filled(browsing.satisfaction)
    return replace(browsing, attraction=filled(browsing.attraction), satisfaction=satisfaction)


def _session_batch(sessions: Sessions, ranks: int) -> Batch:
    """A row per distinct session."""
    session = np.repeat(np.arange(len(sessions.length)), sessions.length)
    top = places_within(sessions.length) < _MOST_RESULTS
    position = np.minimum(sessions.rank[top], ranks)
    width = min(int(sessions.length.max()), _MOST_RESULTS)
    rows = padded(session[top], sessions.pair[top], position, sessions.clicked[top], width)
    _, first, which = np.unique(rows.view(f"V{rows.itemsize}"), True, True)
    weight = np.bincount(which, sessions.weight).astype(np.float32)
    return as_batch(rows[first]) | {"weight": weight[:, None]}


def _at_least_two(batch: Batch) -> Batch:
    if len(batch["weight"]) >= LEAST:
        return batch
    halved = batch | {"weight": batch["weight"] / 2}
    return {name: values.repeat(2, axis=0) for name, values in halved.items()}


def _examined_in_cells(browsing: Browsing, counts: Counts) -> tuple[Floats, Floats]:
    """(examinations per pair, the share examined per rank)."""
    pair, rank, above, impressions = (
        numbers(counts.cells[name]) for name in ("pair", "rank", "previous_click", "impressions")
    )
    table = browsing.examination.reshape(len(browsing.examination), -1)
    distance = np.where(above > 0, rank - above, 0)
    examined = impressions * table[clipped(rank - 1, len(table)), clipped(distance, table.shape[1])]
    curve = _by_rank(rank, examined, impressions, int(rank.max()))
    return np.bincount(pair, examined).astype(np.float64), curve


def _examined_in_sessions(
    browsing: Browsing, sessions: Sessions, showings: Showings
) -> tuple[Floats, Floats]:
    """Showings outside the sample count as the pair's other ones do, or else as its ranks do."""
    chance = browsing.predict(sessions)
    curve = _by_rank(
        sessions.rank, chance / browsing.attraction[sessions.pair], None, int(showings.rank.max())
    )
    # A click that the model rules out (the cascade's second) counts as one that it expected.
    examined = np.where(sessions.clicked & (chance == 0), 1, chance)
    examined /= browsing.attraction[sessions.pair]
    shown = showings.per_pair(showings.impressions)
    usual = showings.per_pair(showings.impressions * curve[showings.rank - 1]) / shown
    seen, known = (np.bincount(sessions.pair, values, len(shown)) for values in (None, examined))
    return known + (shown - seen) * (known + usual) / (seen + 1), curve


def _by_rank(rank: Ints, examined: Floats, shown: Ints | None, deepest: int) -> Floats:
    totals = np.bincount(rank, shown)
    used = np.flatnonzero(totals)
    shares = np.bincount(rank, examined)[used] / totals[used]
    return np.interp(np.arange(1, deepest + 1), used, shares).clip(0, 1)
