"""The parser that a SELECT describes. DuckDB runs it, and a mapping reads its columns."""

import re
from collections.abc import Iterator
from itertools import chain, compress
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
import pyarrow as pa

from longeval_cli.engine.duck import DuckDB, open_duckdb
from longeval_cli.logs.formats.mapping.batches import BATCH_BYTES, Batch, read_batches, texts
from longeval_cli.logs.formats.mapping.mapping_file import (
    Clicks,
    Mapping,
    Results,
    Searches,
    problems,
)
from longeval_cli.logs.formats.mapping.parser import MappedFile
from longeval_cli.logs.formats.mapping.values import tidy
from longeval_cli.logs.records import Block, ColumnParser, Others, Rejection, line_blocks
from longeval_cli.support.columns import numbers, whole
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import read_text
from longeval_cli.support.tabular import RecordFile, plain_types

_NUMBER = "__longeval_line"
_MAX_FAILURES = 200  # in a batch. Finding each takes several queries.
_BAD_VALUE = (duckdb.DataError, duckdb.InvalidInputException)


class SqlParser(ColumnParser):
    def __init__(self, path: Path) -> None:
        self._path = path
        with read_text(path) as stream, open_duckdb() as engine:
            sql = stream.read()
            try:
                engine.seal(sql)
            except (InputError, duckdb.Error) as error:
                raise InputError(f"{path}: {error}") from None
        data = sql.encode()
        ends = [start for start, _ in duckdb.tokenize(sql) if data[start : start + 1] == b";"]
        self._sql = data[: min(ends, default=None)].decode()

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Block]:
        words = ["".join(word) for word in re.findall(r'"([^"\n]+)"|(\w+)', self._sql)]
        table = RecordFile(stream, name, words + Results.field_keys(), every_column=True)
        with open_duckdb(threads=1, memory="1GB") as engine:
            engine.seal(self._sql)
            selected = (self._selected(engine, each, name) for each in _log(table, stream, name))
            for first in selected:
                mapping = self._mapping(first.records.schema)  # type: ignore[union-attr]
                yield from MappedFile(mapping, name).blocks(chain([first], selected), list)

    def _selected(self, engine: DuckDB, batch: Batch, name: str) -> Batch:
        records: pa.Table = batch.records
        own = ", ".join('r."' + column.replace('"', '""') + '"' for column in records.column_names)
        # Each record is a table by itself. So rows keep their line, and batches cannot show.
        sql = f"""SELECT r.{_NUMBER}, s.* FROM records r,
            LATERAL (WITH log AS NOT MATERIALIZED (SELECT {own}) FROM (\n{self._sql}\n)) s"""
        failed: Others = []

        def run(rows: pa.Table) -> Iterator[pa.Table]:
            try:
                engine.connection.register("records", rows)
                yield pa.table(engine.connection.sql(sql))
            except (*_BAD_VALUE, OSError) as error:
                cause = str(error).partition("\n\nLINE")[0].replace("\n", " ")[:300]
                if not rows or len(failed) == _MAX_FAILURES:
                    raise InputError(
                        f"{self._path} fails on too many records of {name}: {cause}. "
                        "Leave them out with WHERE, or use TRY(...)."
                    ) from None
                if len(rows) == 1:
                    failed.append((rows[_NUMBER][0].as_py(), Rejection("parser-error", cause)))
                else:
                    yield from chain(run(rows[: len(rows) // 2]), run(rows[len(rows) // 2 :]))
            except duckdb.Error as error:
                cause = str(error).partition("\n\nLINE")[0].partition("\nCandidate bindings")[0]
                columns = ", ".join(records.column_names)
                raise InputError(
                    f"{self._path} cannot read {name}: {cause}\nThe columns of `log` are {columns}."
                ) from None

        numbered = records.append_column(_NUMBER, pa.array(batch.lines, pa.int64()))
        rows = pa.concat_tables([*run(numbered)] or [*run(numbered[:0])]).sort_by(_NUMBER)
        kept = numbers(rows[_NUMBER])
        passed = np.setdiff1d(batch.lines, np.append(kept, [line for line, _ in failed]))
        others = [*batch.others, *failed, *((line, None) for line in passed.tolist())]
        rows = rows.rename_columns([*map(str.lower, rows.column_names)]).drop_columns(_NUMBER)
        return Batch(kept, plain_types(rows), others)

    def _mapping(self, schema: pa.Schema) -> Mapping:
        """A row with a `query` is a search, and one with a `doc_id` an interaction."""
        names = set(schema.names)
        kinds: list[Any] = [Searches] * ("query" in names) + [Clicks] * ("doc_id" in names)
        if {"query", "doc_id", "rank", "clicked"} <= names and "ranking" not in names:
            kinds = [Results]
        keys = sorted({key for kind in kinds for key in kind.field_keys()})
        if not kinds or ("query" in names and "time" not in names):
            problem = "needs the columns `query` and `time` for searches, or `doc_id` for clicks."
        elif unknown := names.difference(keys):
            problem = f"yields a column {min(unknown)!r}. {one_of(min(unknown), keys)}"
        elif len(names) < len(schema):
            problem = "yields two columns of the same name."
        elif "context" in names and not pa.types.is_struct(schema.field("context").type):
            problem = "should yield `context` as a struct, such as {'locale': locale}."
        else:
            sections = {}
            for kind in kinds:
                fields: dict[str, Any] = {key: key for key in kind.field_keys() if key in names}
                if "context" in fields:
                    parts = schema.field("context").type.names
                    fields["context"] = {part: f"context.{part}" for part in parts}
                if kind is Clicks and "query" in names:
                    fields.pop("clicked", None)  # that is the search's list
                sections[kind.name] = kind(**fields)
            for (section, *_), problem in problems(mapping := Mapping(**sections)):
                raise InputError(f"{self._path}, for its {section}, {problem}")
            return mapping
        raise InputError(f"{self._path} {problem}")


def _log(table: RecordFile, stream: BinaryIO, name: str) -> Iterator[Batch]:
    """What the SELECT reads: a table's own columns, or else the lines that are not blank."""
    if table.format == "parquet":
        yield from read_batches(table, stream)
    elif table.format == "sheet" and name.lower().endswith((".csv", ".tsv")):
        for batch in read_batches(table, stream):
            cells: pa.Table = batch.records  # an empty one is NULL, as when DuckDB reads CSV
            columns = [tidy(whole(column), pa.array([""])) for column in cells.columns]
            yield batch._replace(records=pa.table(columns, schema=cells.schema))
    else:
        for first, lines, too_long in line_blocks(stream, BATCH_BYTES // 2):
            filled = [bool(line.strip()) for line in lines]
            column = texts([*compress(lines, filled)])
            yield Batch(first + np.flatnonzero(filled), pa.table({"line": column}), too_long)
