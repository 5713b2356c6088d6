"""Training and validation batches for CLAX's `Trainer`. Nothing here needs JAX."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import Filter
from longeval_cli.labels.clax.batches import LEAST, Batch, Rows, as_batch, padded, row_type
from longeval_cli.labels.clax.ids import QueryDocIdMap
from longeval_cli.labels.exported import read_export
from longeval_cli.selection.counts import QuerySessions, unpacked
from longeval_cli.selection.summaries import selecting
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Lookup, whole
from longeval_cli.support.errors import InputError
from longeval_cli.support.progress import notice


@dataclass(frozen=True)
class Loader:
    """Batches that can be read any number of times. Only the last may differ in size."""

    summary: Summary
    sessions: Rows  # those of both loaders, in a temporary file
    holdout: int
    batch_size: int
    validates: bool

    @property
    def size(self) -> int:
        """The number of sessions."""
        held_out = -(-len(self.sessions) // self.holdout)
        return held_out if self.validates else len(self.sessions) - held_out

    def __len__(self) -> int:
        return (self.size - LEAST) // self.batch_size + 1  # a lone last session joins the others

    def __iter__(self) -> Iterator[Batch]:
        starts = range(0, len(self) * self.batch_size, self.batch_size)
        for start, end in zip(starts, [*starts[1:], self.size], strict=True):
            nth = np.arange(start, end)
            rows = nth * self.holdout if self.validates else nth + nth // (self.holdout - 1) + 1
            yield as_batch(self.sessions[rows])


Loaders = tuple[QueryDocIdMap, Loader, Loader]


def loaders_from_db(
    db: Database,
    snapshot_filter: Filter,
    *,
    holdout: int = 10,
    batch_size: int = 1024,
    max_positions: int = 10,
) -> Loaders:
    """(id map, training loader, validation loader) for the sessions that the filter selects.

    In the order of time, sessions 0, `holdout`, 2 * `holdout`, ... validate. Results below rank
    `max_positions` are left out. The loaders outlive the database connection.
    """
    _check(holdout, batch_size, max_positions)
    with selecting(db, snapshot_filter) as (plan, selected):
        summary = plan.summary(selected)
        rows = _stored(summary, map(unpacked, plan.sessions(selected)), max_positions)
    return _split(summary, rows, holdout, batch_size)


def loaders_from_file(
    export_dir: Path | str, *, holdout: int = 10, batch_size: int = 1024, max_positions: int = 10
) -> Loaders:
    """`loaders_from_db` for what `export clicks` wrote. Checks version, counts and checksums."""
    _check(holdout, batch_size, max_positions)
    export = read_export(export_dir)
    rows = _stored(export.summary, export.sessions(), max_positions)
    return _split(export.summary, rows, holdout, batch_size)


def _check(holdout: int, batch_size: int, max_positions: int) -> None:
    for name, value, least in (
        ("holdout", holdout, 2),
        ("batch_size", batch_size, LEAST),
        ("max_positions", max_positions, 1),
    ):
        if value < least:
            raise InputError(f"{name} must be {least} or more, not {value}.")


def _split(summary: Summary, rows: Rows, holdout: int, batch_size: int) -> Loaders:
    train, validation = (Loader(summary, rows, holdout, batch_size, v) for v in (False, True))
    if min(train.size, validation.size) < LEAST:
        raise InputError(
            f"With holdout={holdout}, {train.size} sessions train and {validation.size} validate, "
            f"but CLAX needs {LEAST} of each. Lower holdout, or select more searches."
        )
    return QueryDocIdMap.of(summary), train, validation


def _stored(summary: Summary, batches: Iterable[QuerySessions], max_positions: int) -> Rows:
    pairs = summary.counts.pairs
    known, deeper = Lookup(_keys(whole(pairs["query"]), whole(pairs["doc_id"]))), 0
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            session = np.repeat(np.arange(len(batch.length)), batch.length)
            pair = known.find(_keys(pa.array(batch.query[session]), batch.doc_id))
            first = np.sort(np.unique(session << 32 | pair, return_index=True)[1])
            kept = first[batch.rank[first] <= max_positions]
            deeper += len(first) - len(kept)
            items = session[kept], pair[kept], batch.rank[kept], batch.clicked[kept]
            file.write(padded(*items, max_positions).tobytes())
        if not file.tell():
            raise InputError(f"No result has a rank up to {max_positions}. Raise max_positions.")
        if deeper:
            notice(f"{deeper:,} displayed results lie below max_positions, and are left out.")
        file.flush()
        return np.memmap(file, row_type(max_positions), "r")


def _keys(query: pa.Array, doc_id: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(query.cast(pa.string()), doc_id, " ")
