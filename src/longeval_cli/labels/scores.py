"""The scores file: a Parquet row per (query, document) pair, and what the scores came from."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from longeval_cli.support.columns import Flags, Floats, Ints, encode, numbers, run_starts
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json

IDS = ("query_id", "doc_id")
# With strong signals: the score from clicks alone, and whether they raise the grade by one.
CLICK_SCORE, RAISED = "click_score", "raised"
CLICKS_ONLY = "clicks-only"  # the model's name where the log has no rankings

_METADATA = b"longeval"
_UNFIT_ID = r"^$|[\s\pZ\x0b\x1c-\x1f\x85]"  # empty, or with anything that `str.split` splits at


@dataclass(frozen=True)
class Scores:
    """A scores file. `digest`, `selection` and `model` are None unless `train` wrote it."""

    path: Path
    table: pa.Table
    digest: str | None = None
    selection: Json | None = None
    model: Json | None = None

    @cached_property
    def query(self) -> Ints:
        """Each row's query, numbered from 0."""
        return encode(self.table["query_id"])[0]

    def has(self, name: str) -> bool:
        return name in self.table.column_names

    def column(self, name: str) -> Floats:
        """A column that must hold finite numbers."""
        _require_column(self.path, self.table, name)
        column, types = self.table[name], pa.types
        if not any(is_a(column.type) for is_a in (types.is_integer, types.is_floating)):
            raise InputError(f"{self.path}: the column {name} holds {column.type}, not numbers.")
        values = numbers(column).astype(np.float64, copy=False)
        self.refuse(~np.isfinite(values), name, "It must be a finite number.")
        return values

    def flags(self, name: str) -> Flags:
        """A column that must hold true or false."""
        _require_column(self.path, self.table, name)
        column = self.table[name]
        if not pa.types.is_boolean(column.type) or column.null_count:
            raise InputError(f"{self.path}: the column {name} must hold only true and false.")
        return numbers(column)

    def refuse(self, wrong: Flags, name: str, remedy: str) -> None:
        """Raise an error about the column `name` in the first `wrong` row, if there is one."""
        if wrong.any():
            place = int(wrong.argmax())
            query, doc, value = (shorten(self.table[c][place].as_py()) for c in (*IDS, name))
            raise InputError(
                f"{self.path}, row {place + 1} (query {query}, document {doc}): "
                f"{name} is {value}. {remedy}"
            )


def read_scores(path: Path) -> Scores:
    """Read and check a scores file. Columns other than `score` are checked when they are used."""
    with open(path, "rb") as stream:
        try:
            table = pq.ParquetFile(stream).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is not a readable Parquet file ({error}). `longeval-cli train` writes one."
            ) from error
    origin = _origin(path, table)
    for name in IDS:
        ids = _as_text(path, table, name)
        table = table.set_column(table.column_names.index(name), name, ids)
    if not table.num_rows:
        raise InputError(f"{path} holds no scores.")
    scores = Scores(path, table, *(origin.get(key) for key in ("digest", "selection", "model")))
    _check_pairs(scores)
    if scores.has("score"):
        scores.column("score")
    return scores


def scores_bytes(parts: Iterable[pa.Table], *, digest: str, selection: Json, model: Json) -> bytes:
    """The scores file that holds these rows, a row group for each part. There is at least one."""
    origin = json.dumps({"digest": digest, "selection": selection, "model": model}, allow_nan=False)
    parts, sink = iter(parts), pa.BufferOutputStream()
    first = next(parts)
    schema = first.schema.with_metadata({_METADATA: origin})
    repeating = ["query_id", "query_sessions", "clicks", "mean_rank"]
    with pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=repeating, write_statistics=False
    ) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
    return bytes(sink.getvalue())


def _origin(path: Path, table: pa.Table) -> Json:
    try:
        return dict(json.loads((table.schema.metadata or {}).get(_METADATA, b"{}")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has damaged metadata. Run `longeval-cli train` again.") from error


def _require_column(path: Path, table: pa.Table, name: str) -> None:
    if table.column_names.count(name) != 1:
        present = some(table.column_names, limit=20)
        raise InputError(f"{path} needs one column {name!r}. Its columns are: {present}.")


def _as_text(path: Path, table: pa.Table, name: str) -> pa.ChunkedArray:
    _require_column(path, table, name)
    kind, types = table[name].type, pa.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    fitting = (types.is_string, types.is_large_string, types.is_string_view, types.is_integer)
    if not any(is_a(kind) for is_a in fitting):
        raise InputError(f"{path}: the column {name} holds {kind}. Write the ids as text.")
    return table[name].cast(pa.string())


def _check_pairs(scores: Scores) -> None:
    pair = np.zeros(scores.table.num_rows, np.int64)
    for name in IDS:
        codes, ids = encode(scores.table[name].fill_null(""))
        unfit = numbers(pc.match_substring_regex(ids, _UNFIT_ID))
        scores.refuse(unfit[codes], name, "An id in qrels cannot be empty or hold whitespace.")
        pair = pair << 32 | codes
    order = np.argsort(pair, kind="stable")
    repeated = np.zeros(len(pair), bool)
    repeated[order] = ~run_starts(pair[order])
    scores.refuse(repeated, "doc_id", "An earlier row has the same pair. Keep one row per pair.")
