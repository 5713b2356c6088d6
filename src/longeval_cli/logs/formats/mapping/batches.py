"""A log's records as columns, some thousands at a time, each with its line."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain, compress
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv

from longeval_cli.logs.checks import list_sizes, lists_of
from longeval_cli.logs.records import Others, Rejection
from longeval_cli.support import tabular
from longeval_cli.support.arrays import Ints
from longeval_cli.support.columns import among, numbers, whole
from longeval_cli.support.tabular import (
    ABSENT,
    MAX_LINE,
    NO_ITEMS,
    RawRecord,
    RecordFile,
    Unreadable,
)

BATCH_BYTES = 4 * 2**20
LINE = "line"  # of the picked columns. The others are "=field" and "?field".
# What a record has of a field. A path through an empty list does not show that it is spelt rightly.
MISSING, PRESENT, UNKNOWN, BROKEN = range(4)

_Rows = list[tuple[int, list[str] | str]]  # a line, and its cells or why it has none


class Batch(NamedTuple):
    lines: Ints
    records: pa.Table | list[RawRecord]
    others: Others

    def picked(self, fields: Sequence[str]) -> pa.Table:
        """Each field's values, as text, whole numbers, times or lists, and its states."""
        columns = {LINE: pa.array(self.lines, pa.int64())}
        for name in fields:
            columns[f"={name}"], columns[f"?{name}"] = self._picked(name)
        return pa.table(columns)

    def _picked(self, name: str) -> tuple[pa.Array, Ints]:
        records, size = self.records, len(self.lines)
        if isinstance(records, pa.Table):
            roots = [root for root in tabular.roots(name) if root in records.column_names]
            if not roots:
                return pa.nulls(size, pa.string()), np.full(size, MISSING, np.int8)
            if (found := _descend(whole(records[roots[0]]), name[len(roots[0]) :])) is not None:
                return found, np.full(size, PRESENT, np.int8)
            records = tabular.python_rows(records.select(roots))
        values = [*map(tabular.picker(name), records)]
        states = np.full(size, PRESENT, np.int8)
        if not {*map(type, values)} <= {str, int, list, type(None)}:
            states[:] = [*map(_state, values)]
            for row in np.flatnonzero(np.isin(states, (MISSING, BROKEN))).tolist():
                values[row] = None
        if (kinds := {*map(type, values)} - {type(None)}) and kinds <= {list, tuple}:
            sizes = np.array([len(value or ()) for value in values])
            items = texts([*chain.from_iterable(filter(None, values))])
            return lists_of(sizes, items, pa.array([value is None for value in values])), states
        return texts(values), states


def _descend(column: pa.Array, path: str) -> pa.Array | None:
    """What `picker` would find, if Arrow's own types lead to it."""
    kind = column.type
    if pa.types.is_list(kind):
        items = _descend(column.flatten(), path)
        if items is None or pa.types.is_list(items.type):
            return None
        return lists_of(list_sizes(column), items, column.is_null())
    if path:
        name = path[1:].partition(".")[0]
        if path[0] != "." or not pa.types.is_struct(kind) or kind.get_field_index(name) < 0:
            return None
        return _descend(pc.struct_field(column, [name]), path[1 + len(name) :])
    if pa.types.is_boolean(kind) or pa.types.is_date(kind) or pa.types.is_null(kind):
        return column.cast(pa.string())
    usable = pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_timestamp(kind)
    return column if usable else None


def _state(value: object) -> int:
    if value is ABSENT or value is NO_ITEMS:
        return MISSING if value is ABSENT else UNKNOWN
    is_binary = isinstance(value, bytes) and value.decode(errors="ignore").encode() != value
    return BROKEN if is_binary or isinstance(value, dict | Unreadable) else PRESENT


def texts(values: list[Any]) -> pa.Array:
    """Values as a CSV file would hold them."""
    plain = {*map(type, values)} <= {str, type(None)}
    return pa.array(values if plain else [*map(_text, values)], pa.string())


def _text(value: Any) -> str | None:
    if type(value) in (str, int):
        return str(value)
    if value is None or value != value or _state(value) in (MISSING, BROKEN):
        return None
    if isinstance(value, list | tuple):
        flat = [None if isinstance(item, list | tuple) else _text(item) for item in value]
        return msgspec.json.encode(flat).decode()
    if isinstance(value, float) and abs(value) >= 2**53:
        return f"{value:.15E}"  # it has lost digits, and now shows it
    if isinstance(value, date):
        return value.isoformat()
    return value.decode() if isinstance(value, bytes) else str(value)


def read_batches(table: RecordFile, stream: BinaryIO) -> Iterator[Batch]:
    if table.format == "parquet":
        first = 1
        for batch in table.parquet_batches(BATCH_BYTES):
            yield Batch(np.arange(first, first + len(batch)), batch, [])
            first += len(batch)
    elif table.format == "sheet":
        yield from _SheetReader(table, stream)
    else:
        for rows in table.json_batches(BATCH_BYTES // 2):
            good = {line: row for line, row in rows if not isinstance(row, Unreadable)}
            bad: Others = [(n, Rejection(*row)) for n, row in rows if isinstance(row, Unreadable)]
            yield Batch(np.array([*good], int), [*good.values()], bad)


class _SheetReader:
    """Arrow reads the lines that can mean only one thing. `Sheet` reads the others, from `self`."""

    def __init__(self, table: RecordFile, stream: BinaryIO) -> None:
        self._text, self._quote = io.TextIOWrapper(stream, "utf-8"), '"' * table.quotes
        self._lines, self._at = list[str](), 0  # those in hand, and how many `Sheet` has passed
        self._sheet, self._places = table.sheet(self)  # type: ignore[arg-type]
        self._rows = self._sheet.cells()
        mark, width = re.escape(self._sheet.delimiter), len(self._sheet.header)
        cell = f"[^{mark}{self._quote}]*"
        if table.quotes and self._sheet.delimiter != "\t":
            cell = f'(?:{cell}|"(?:[^"]|"")*")'
        # A repeat in a pattern is limited to a thousand.
        self._plain = f"^{cell}(?:{mark}{cell}){{{width - 1}}}$" if width < 999 else "$."

    def readline(self, limit: int = -1) -> str:
        self._at += 1
        in_hand = self._at <= len(self._lines)
        return f"{self._lines[self._at - 1]}\n" if in_hand else self._text.readline(limit)

    def __iter__(self) -> Iterator[Batch]:
        yield self._batch([], np.arange(0), self._next_rows(1))  # it tells how quotes are used
        first = self._at + 1
        while text := self._text.read(BATCH_BYTES):
            text += self._text.readline(MAX_LINE + 1)
            if len(text) <= MAX_LINE and not (self._quote and self._quote in text):
                with suppress(pa.ArrowInvalid):
                    table = self._parse(text)
                    yield self._batch([table], np.arange(first, first + len(table)), [])
                    first += len(table)
                    continue
            self._lines, self._at, rows = text.removesuffix("\n").split("\n"), 0, []
            lines = pa.array(self._lines, pa.string())
            plain = numbers(pc.match_substring_regex(lines, self._plain))
            plain = plain & (numbers(pc.binary_length(lines)) < BATCH_BYTES)
            for place in np.flatnonzero(~plain).tolist():
                if place >= self._at:
                    self._at, self._sheet.line = place, first + place - 1
                    rows += self._next_rows(first)
                    plain[place : self._at] = False
            text = "\n".join([*compress(self._lines, plain.tolist()), ""])
            yield self._batch([self._parse(text)] if text else [], first + plain.nonzero()[0], rows)
            first += max(self._at, len(self._lines))

    def _next_rows(self, first: int) -> _Rows:
        """One row, and those of any lines that `Sheet` read ahead."""
        rows = []
        for row in self._rows:
            rows.append(row)
            if self._sheet.line >= first - 1 + self._at:
                break
        return rows

    def _parse(self, text: str) -> pa.Table:
        names = [*map(str, range(len(self._sheet.header)))]
        wanted = {names[place]: pa.string() for place in self._places.values()}
        mark, quote = self._sheet.delimiter, self._quote or False
        table = pa_csv.read_csv(
            pa.BufferReader(text.encode()),
            # With threads, one could free Python's bytes during exit, which aborts the program.
            pa_csv.ReadOptions(use_threads=False, block_size=8 * MAX_LINE, column_names=names),
            pa_csv.ParseOptions(delimiter=mark, quote_char=quote, ignore_empty_lines=False),
            pa_csv.ConvertOptions(column_types=wanted, include_columns=[*wanted]),
        )
        return pa.table({name: table[names[place]] for name, place in self._places.items()})

    def _batch(self, tables: list[pa.Table], lines: Ints, rows: _Rows) -> Batch:
        """Arrow's rows and those of `Sheet`, in the order of their lines."""
        good = {line: cells for line, cells in rows if not isinstance(cells, str)}
        bad: Others = [(n, Rejection("invalid-row", why)) for n, why in rows if type(why) is str]
        columns = {n: texts([row[at] for row in good.values()]) for n, at in self._places.items()}
        table = pa.concat_tables([*tables, pa.table(columns)] if good or not tables else tables)
        lines = np.append(lines, np.array([*good], int))
        filler = np.arange(len(lines)) < len(lines) - len(good)  # empty rows, and the header again
        for name, at in self._places.items():
            if filler.any():
                filler &= among(pc.utf8_trim_whitespace(table[name]), ["", self._sheet.header[at]])
        if good or filler.any():
            order = np.flatnonzero(~filler)[np.argsort(lines[~filler])]
            table, lines = table.take(order), lines[order]
        return Batch(lines, table, bad)
