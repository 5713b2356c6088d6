"""Sessions in the shape that CLAX takes: arrays of [sessions, results], padded with zeros."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.support.columns import Flags, Ints, places_within

Batch = dict[str, NDArray[Any]]
Rows = NDArray[np.void]

# CLAX squeezes its arrays, so an axis of length 1 fails or, worse, broadcasts.
LEAST = 2
LEAST_EXAMINED = 1e-4  # share of a pair's impressions


def row_type(width: int) -> np.dtype[np.void]:
    kinds = {"query_doc_ids": np.int32, "positions": np.int16, "clicks": np.float16}
    return np.dtype([(name, kind, (max(width, LEAST),)) for name, kind in kinds.items()])


def padded(session: Ints, pair: Ints, rank: Ints, clicked: Flags, width: int) -> Rows:
    """A row for each session that has an item. `pair` counts from 0, and `session` is sorted."""
    lengths = np.bincount(session)
    lengths = lengths[lengths > 0]
    rows = np.zeros(len(lengths), row_type(width))
    at = np.repeat(np.arange(len(lengths)), lengths), places_within(lengths)
    rows["query_doc_ids"][at], rows["positions"][at], rows["clicks"][at] = pair + 1, rank, clicked
    return rows


def as_batch(rows: Rows) -> Batch:
    batch = {name: np.array(rows[name]) for name in rows.dtype.names or ()}
    mask = batch["query_doc_ids"] > 0
    return batch | {"mask": mask, "n": mask.sum(axis=1, dtype=np.int16)}
