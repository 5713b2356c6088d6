"""Batches for CLAX's `Trainer`, and the scores of what it trained. Only the scores need JAX."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from longeval_cli.config.filters import AnyFilter
from longeval_cli.labels import scores
from longeval_cli.labels.click_export import Export
from longeval_cli.labels.shrinkage import LEAST_EXAMINED
from longeval_cli.selection.counts import QuerySessions, unpacked
from longeval_cli.selection.summaries import selecting
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.support.arrays import Flags, Ints, Reals, places_within
from longeval_cli.support.columns import Lookup, rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import write_bytes
from longeval_cli.support.plugins import require
from longeval_cli.support.terminal import notice

Batch = dict[str, NDArray[Any]]  # as CLAX takes them: [sessions, results], padded with zeros
Rows = NDArray[np.void]

LEAST = 2  # CLAX squeezes its arrays, so an axis of length 1 fails or, worse, broadcasts
_SESSIONS_AT_ONCE = 32_768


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


class QueryDocIdMap(Mapping[tuple[str, str], int]):
    """`ids[query_id, doc_id]` counts from 1, in the order of the ids. CLAX pads with 0."""

    def __init__(self, pairs: pa.Table) -> None:
        self.pairs = pairs

    @classmethod
    def load(cls, path: Path | str) -> Self:
        problem = f"{path} is not a file that `QueryDocIdMap.save` wrote"
        pairs = scores.read_parquet(path, problem)
        if pairs.schema != pa.schema(dict.fromkeys(scores.IDS, pa.string())):
            raise InputError(f"{problem}: its columns are {', '.join(pairs.column_names)}.")
        return cls(pairs)

    def save(self, path: Path | str) -> None:
        """As Parquet. A pair's number is its row, from 1."""
        with write_bytes(Path(path)) as stream:
            pq.write_table(self.pairs.combine_chunks(), stream, compression="zstd")

    def __len__(self) -> int:
        return int(self.pairs.num_rows)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return rows(self.pairs)

    def __getitem__(self, pair: tuple[str, str]) -> int:
        return self._numbers[pair]

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {pair: number for number, pair in enumerate(self, 1)}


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
    snapshot_filter: AnyFilter,
    *,
    holdout: int = 10,
    batch_size: int = 1024,
    max_positions: int = 10,
) -> Loaders:
    """(id map, training loader, validation loader) for the sessions that the filter selects.

    In the order of time, sessions 0, `holdout`, 2 * `holdout`, ... validate. Results below rank
    `max_positions` are left out. The loaders outlive the database connection.
    """
    with selecting(db, snapshot_filter) as (plan, selected):
        summary, batches = plan.summary(selected), map(unpacked, plan.sessions(selected))
        return _loaders(summary, batches, holdout, batch_size, max_positions)


def loaders_from_file(
    export_dir: Path | str, *, holdout: int = 10, batch_size: int = 1024, max_positions: int = 10
) -> Loaders:
    """`loaders_from_db` for what `export clicks` wrote. Checks version, counts and checksums."""
    export = Export(export_dir)
    return _loaders(export.summary, export.sessions(), holdout, batch_size, max_positions)


def _loaders(
    summary: Summary, batches: Iterable[QuerySessions], holdout: int, size: int, depth: int
) -> Loaders:
    limits = {"holdout": (holdout, 2), "batch_size": (size, LEAST), "max_positions": (depth, 1)}
    for name, (value, least) in limits.items():
        if value < least:
            raise InputError(f"{name} must be {least} or more, not {value}.")
    pairs = summary.counts.pairs
    known, deeper = Lookup(scores.pair_keys(pairs["query"], pairs["doc_id"])), 0
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            session = np.repeat(np.arange(len(batch.length)), batch.length)
            pair = known.find(scores.pair_keys(pa.array(batch.query[session]), batch.doc_id))
            first = np.sort(np.unique(session << 32 | pair, return_index=True)[1])
            kept = first[batch.rank[first] <= depth]
            deeper += len(first) - len(kept)
            items = session[kept], pair[kept], batch.rank[kept], batch.clicked[kept]
            file.write(padded(*items, depth).tobytes())
        if not file.tell():
            raise InputError(f"No result has a rank up to {depth}. Raise max_positions.")
        if deeper:
            notice(f"{deeper:,} displayed results lie below max_positions, and are left out.")
        file.flush()
        stored = np.memmap(file, row_type(depth), "r")
    train, validation = (Loader(summary, stored, holdout, size, each) for each in (False, True))
    if min(train.size, validation.size) < LEAST:
        raise InputError(
            f"With holdout={holdout}, {train.size} sessions train and {validation.size} validate, "
            f"but CLAX needs {LEAST} of each. Lower holdout, or select more searches."
        )
    return QueryDocIdMap(scores.ids_of(summary)), train, validation


def write_clax_scores(model: Any, ids: QueryDocIdMap, loader: Loader, output: Path | str) -> None:
    """Score the pairs of both loaders, given either one. `ids` is the map that `model` learnt.

    A pair's score is the mean of exp(`model.predict_relevance`) over its showings. The file also
    says how often the model takes each pair to be examined, if it can tell.
    """
    output = scores.scores_path(output)
    if not ids.pairs.equals(scores.ids_of(loader.summary)):
        raise InputError(
            "The id map is of other sessions than the loader, so the model's scores would go to "
            "the wrong pairs. Load the sessions that it was trained on, or train it again."
        )
    sums = _sums(model, loader, len(ids))
    if not all(np.isfinite(values).all() for values in sums.values()):
        raise InputError(
            f"The model predicts NaN. It needs query_doc_pairs={len(ids)} and as many positions as "
            "the loader has; if it has those, its training diverged."
        )
    shown = np.maximum(sums["shown"], 1)
    columns: dict[str, Ints] = {
        "score": sums["relevance"] / shown,
        "query_sessions": shown.astype(np.int32),
        "clicks": sums["clicks"].astype(np.int32),
        "mean_rank": sums["rank"] / shown,
    }
    if "examined" in sums:
        columns["examinations"] = sums["examined"].clip(shown * LEAST_EXAMINED, shown)
    described = {"name": getattr(model, "name", type(model).__name__).lower(), "engine": "user"}
    with write_bytes(output) as stream:  # without the pairs that lie below `max_positions`
        stream.write(scores.scores_bytes(loader.summary, columns, described, sums["shown"] > 0))


def _sums(model: Any, loader: Loader, pairs: int) -> dict[str, Reals]:
    clax, nnx = require("clax", extra="clax"), require("flax.nnx", extra="clax")

    def predict(model: Any, batch: Batch) -> dict[str, Any]:
        logs = {"relevance": model.predict_relevance(batch | {"labels": batch["clicks"]})}
        if isinstance(model, clax.DocumentCTRModel) or hasattr(model, "attraction"):
            attraction = model.attraction if hasattr(model, "attraction") else model.ctr
            # The cascade model rules out a second click, which is evidence all the same.
            cascade = isinstance(model, clax.CascadeModel)
            click = model.predict_clicks if cascade else model.predict_conditional_clicks
            logs["examined"] = click(batch) - attraction.log_prob(batch)
        return logs

    compiled = nnx.jit(predict)
    sums: dict[str, Reals] = defaultdict(lambda: np.zeros(pairs))
    halves = (replace(loader, batch_size=_SESSIONS_AT_ONCE, validates=v) for v in (False, True))
    for batch in chain(*halves):
        real, logs = batch["mask"], compiled(model, batch)
        values = {name: np.exp(np.asarray(log, np.float64)) for name, log in logs.items()}
        values |= {"shown": real, "clicks": batch["clicks"], "rank": batch["positions"]}
        for name, each in values.items():
            sums[name] += np.bincount(batch["query_doc_ids"][real] - 1, each[real], pairs)
    return sums
