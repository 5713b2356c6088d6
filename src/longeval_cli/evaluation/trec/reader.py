"""Reading a run or qrels, and refusing one that would be scored wrongly."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeGuard, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes
from longeval_cli.evaluation.errors import DuplicateError, FormatError
from longeval_cli.evaluation.trec.fields import (
    BLOCK_BYTES,
    MAX_LINE_BYTES,
    FilePath,
    Rows,
    chunks,
    name_of,
    split,
    whole_lines,
)
from longeval_cli.evaluation.trec.layouts import QRELS, QRELS_JG, Layout, is_whole
from longeval_cli.evaluation.trec.table import (
    DataFrame,
    Ids,
    Labels,
    Nested,
    Table,
    from_frame,
    from_nested,
    in_byte_order,
    topic_keys,
)
from longeval_cli.support.errors import shorten
from longeval_cli.support.terminal import notice

Source = FilePath | Nested | DataFrame
Sources = Source | Iterable[Source]

UNQUOTE = "Save the file without quotes around its cells."
_ERROR_CELL = re.compile(rb"\n(#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!))\s")
_HEAD_BYTES = 4096
_HAS_CELL = rb'(?=(?:.*[,;|\t])?[ "]*%b[ "]*(?:[,;|\t]|$))'
_BEIR = re.compile(
    rb"(?im)^(?![ \t]*#)%b%b%b.*"  # its header
    % (_HAS_CELL % b"query[-_]id", _HAS_CELL % b"corpus[-_]id", _HAS_CELL % b"score")
)
_BEIR_COLUMNS = {b"query-id": "topic", b"corpus-id": "document", b"score": "grade"}
_QUOTED = re.compile(rb'(?m)(?<![^\t\n])"((?:[^"\t\n]|"")*+)"(?![^\t\n])')
_EXPORT = re.compile(
    rb'(?im)\A\s*\{\s*"[^"\n]*"\s*:'  # JSON
    # A book's header. With tabs, it would more likely be that of three-column qrels.
    rb'|^[ "]*query[ "]*[,;|][ "]*doc_?id[ "]*[,;|]'
    rb"|^(?![ \t]*#)%b%b%b"  # a case's header
    % (_HAS_CELL % b"query(?:[ _]text)?", _HAS_CELL % b"doc[ _]?id", _HAS_CELL % b"rating")
)


@dataclass
class Fault:
    """All the lines that are wrong in one way, described by the first of them."""

    line: int
    message: str
    fatal: bool
    count: int = 0


class Growing:
    """An array that grows in place. Joining the blocks' arrays would need twice the memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes) // self._dtype.itemsize

    def add(self, values: NDArray[Any]) -> None:
        self._bytes += np.ascontiguousarray(values, self._dtype).data

    def array(self) -> NDArray[Any]:
        return np.frombuffer(self._bytes, self._dtype)


class _GrowingIds:
    def __init__(self) -> None:
        self._words, self._bounds = Growing(np.uint64), Growing(np.intp)
        self._bounds.add(np.zeros(1))

    def add(self, ids: Ids) -> None:
        self._bounds.add(ids.bounds[1:] + len(self._words))
        self._words.add(ids.words)

    def ids(self) -> Ids:
        return Ids(self._words.array(), self._bounds.array())


class _GrowingLabels:
    """Looks a label up once a block, however its rows are scattered."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}
        self._codes = Growing(np.int32)

    def add(self, heads: Ids, sizes: Ints) -> None:
        rows = np.arange(len(heads))
        ranks = heads.ranks(rows, np.zeros_like(rows))
        _, firsts, places = np.unique(ranks, return_index=True, return_inverse=True)
        codes = [self._seen.setdefault(name, len(self._seen)) for name in heads.texts(firsts)]
        self._codes.add(np.repeat(np.array(codes, np.int32)[places], sizes))

    def labels(self) -> Labels:
        names = in_byte_order(self._seen)
        places = np.argsort([self._seen[name] for name in names]).astype(np.int32)
        return Labels.of(names, places[self._codes.array()])


class Scanner:
    """Collects a file's rows. `validate` tightens the two checks, and lists every bad row."""

    def __init__(self, source: str, layout: Layout) -> None:
        self.faults: dict[str, Fault] = {}
        self.is_export = False
        self._source, self._layout = source, layout
        self._next_line = 1
        self._first_row = 0  # the line of the first row
        self._tag = ""
        self._labels = {name: _GrowingLabels() for name in layout.labels}
        self._documents = _GrowingIds()
        self._values, self._keys = Growing(np.float64), Growing(np.uint64)
        self._lines = Growing(np.int32)

    def read(self, path: FilePath, queries: Mapping[str, str] | None = None) -> Table:
        """The file's rows. Qrels may be an export, whose texts are looked up in `queries`."""
        # Once glibc has freed this much in one piece, it keeps the memory of a block's arrays for
        # the next block, instead of handing it back to the system and faulting it in again.
        np.empty(16 * BLOCK_BYTES, np.uint8)
        rest = chunks(path)
        head = next(rest, b"")
        pieces = chain([head], rest)
        start = b"".join(whole_lines([head[:_HEAD_BYTES]]))
        lines = whole_lines(pieces)
        if self._layout.columns == QRELS.columns and (header := _BEIR.search(start)):
            cells = re.split(rb"[,;|\t]", header[0].lower().replace(b"_", b"-").strip())
            columns = tuple(_BEIR_COLUMNS.get(cell.strip(b' "'), "other") for cell in cells)
            self._layout = replace(self._layout, name="BEIR qrels", columns=columns)
            lines = _beir_rows(lines)
        elif self._layout.columns == QRELS.columns and _EXPORT.search(start):
            from longeval_cli.evaluation.exports import read_export

            self.is_export = True
            return read_export(pieces, self._source, queries)
        for block in lines:
            self.add(block)
        return self.table()

    def add(self, block: bytes) -> None:
        rows, lengths = split(block, len(self._layout.columns))
        if lengths.max() > MAX_LINE_BYTES:
            line = self._next_line + int(np.argmax(lengths > MAX_LINE_BYTES))
            raise FormatError(
                f"{self._source}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                f"A {self._layout.name} file has one document a line."
            )
        if len(rows) < len(lengths) and (cell := _ERROR_CELL.search(rows.text)):
            line = self._next_line + block.count(b"\n", 0, cell.start())
            raise FormatError(  # it would pass for a comment, and the row be lost
                f"{self._source}, line {line}: the topic is {cell[1].decode()}, "
                "a spreadsheet's error value. Correct the row, or remove it."
            )
        if len(rows) and not self._first_row:
            self._first_row = self._next_line + int(rows.lines[0])
        rows, values = self._check_values(self._check_widths(rows))
        if len(rows):
            self._keep(rows, values)
        self._next_line += len(lengths)

    def table(self) -> Table:
        return Table(
            self._source,
            {name: column.labels() for name, column in self._labels.items()},
            self._documents.ids(),
            self._values.array(),
            self._lines.array(),
            self._keys.array(),
            self._tag,
        )

    def _check_widths(self, rows: Rows) -> Rows:
        layout = self._layout
        bad = rows.widths != len(layout.columns)
        if not bad.any():
            return rows
        if "rank" in layout.columns:
            # A space in an id shifts the columns. With rank and score in place, none has.
            spare = rows.widths > len(layout.columns)
            wide = rows.where(spare)
            ranks = wide.column(layout.place("rank")).numbers()
            values = wide.column(layout.place(layout.value)).numbers()
            spare[np.flatnonzero(spare)] = is_whole(ranks) & layout.accepts(values)
            self._report("spare", rows, spare, lambda row, _: _spare(rows.line(row)), fatal=False)
            bad &= ~spare

        self._report("width", rows, bad, lambda row, first: self._bad_width(rows, row, first))
        return rows.where(~bad)

    def _check_values(self, rows: Rows) -> tuple[Rows, Reals]:
        layout = self._layout
        column = rows.column(layout.place(layout.value))
        values = column.numbers()
        sound = layout.accepts(values)
        if sound.all():
            return rows, values
        self._report(
            "value", rows, ~sound, lambda row, first: self._bad_value(column.at(row), first)
        )
        return rows.where(sound), values[sound]

    def _bad_width(self, rows: Rows, row: int, first: bool) -> str:
        line, width = rows.line(row), int(rows.widths[row])
        advice = self._layout.width_advice(line, width, first)
        if first and not any(map(str.isdigit, line)):
            advice += " If this is a title or a header, remove it or start it with '#'."
        return f"{self._layout.bad_width(line, width)} {advice}"

    def _bad_value(self, value: str, first: bool) -> str:
        advice = UNQUOTE if value.startswith('"') else self._layout.value_advice(value, first)
        return f"{self._layout.bad_value(value)} {advice}"

    def _report(
        self,
        kind: str,
        rows: Rows,
        bad: Mask,
        describe: Callable[[int, bool], str],
        *,
        fatal: bool = True,
    ) -> None:
        if not bad.any():
            return
        if kind not in self.faults:
            row = int(bad.argmax())
            line = self._next_line + int(rows.lines[row])
            self.faults[kind] = Fault(line, describe(row, line == self._first_row), fatal)
        self.faults[kind].count += int(bad.sum())

    def _keep(self, rows: Rows, values: Reals) -> None:
        layout = self._layout
        documents = rows.column(layout.place("document")).ids()
        for name, labels in self._labels.items():
            column = rows.column(layout.place(name))
            firsts = np.flatnonzero(column.ids().changes())
            heads, sizes = column[firsts].ids(), np.diff(firsts, append=len(rows))
            labels.add(heads, sizes)
            if name == "topic":
                self._keys.add(np.repeat(topic_keys(heads), sizes) + documents.hashes())
        self._documents.add(documents)
        self._values.add(values)
        self._lines.add(rows.lines + self._next_line)
        if "tag" in layout.columns:
            self._tag = rows.where(slice(-1, None)).column(layout.place("tag")).at(0)


def _beir_rows(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Without the header, and without the quotes that BEIR's CSV reader undoes."""
    for block in chain([_BEIR.sub(b"", next(blocks), count=1)], blocks):
        if b'"' in block:
            block = _QUOTED.sub(lambda cell: cell[1].replace(b'""', b'"'), block)
        yield block


def _spare(line: str) -> str:
    return f"ignored what follows the tag in {shorten(line)}. Check that no id holds a space."


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def is_source(given: object) -> TypeGuard[Source]:
    return is_path(given) or isinstance(given, Mapping) or hasattr(given, "columns")


def listed(sources: Sources) -> list[Source]:
    """One source or several, as a list."""
    return [sources] if is_source(sources) else list(cast(Iterable[Source], sources))


def in_memory(source: Source, layout: Layout) -> Table:
    """The rows of anything but a path."""
    if isinstance(source, Mapping):
        return from_nested(source, layout)
    if not is_source(source):
        raise FormatError(
            f"The {layout.name} cannot be of the type {type(source).__name__}. Give a path, "
            f"{{topic: {{document: {layout.value}}}}}, an Arrow table or a data frame."
        )
    return from_frame(cast(DataFrame, source), layout)


def read(source: Source, layout: Layout, queries: Mapping[str, str] | None = None) -> Table:
    """The table of a file, nested dicts or a data frame, in which no document repeats."""
    if isinstance(source, Mapping):
        return from_nested(source, layout)
    if not is_path(source):
        return _without_repeats(in_memory(source, layout), layout)
    scanner = Scanner(name_of(source), layout)
    table = scanner.read(source, queries)
    for fault in sorted(scanner.faults.values(), key=lambda fault: (not fault.fatal, fault.line)):
        message = f"{table.source}, line {fault.line}: {fault.message}{_in_all(fault.count)}"
        if fault.fatal:
            raise FormatError(message)
        notice(message)
    if not len(table):
        raise FormatError(f"{table.source} holds no {layout.name} rows.")
    return _without_repeats(table, layout)


def repeats(table: Table) -> tuple[Ints, Ints]:
    """The rows that repeat an earlier row's labels and document, and those earlier rows."""
    keys = np.sort(table.keys)
    shared = keys[~changes(keys)]
    if not len(shared):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    rows = np.flatnonzero(shared.take(shared.searchsorted(table.keys), mode="clip") == table.keys)
    groups = np.zeros(len(rows), np.intp)
    for labels in table.labels.values():
        groups = groups * len(labels.names) + labels.codes[rows]
    ranks = table.documents.ranks(rows, groups)
    _, firsts, places = np.unique(ranks, return_index=True, return_inverse=True)
    earlier = rows[firsts[places]]
    return rows[rows != earlier], earlier[rows != earlier]


def _without_repeats(table: Table, layout: Layout) -> Table:
    again, first = repeats(table)
    if not len(again):
        return table
    differs = table.values[again] != table.values[first]
    if conflict := layout.may_repeat and differs.any():
        again, first = again[differs], first[differs]
    topic = table.topics.names[table.topics.codes[again[0]]]
    (document,) = table.documents.texts(again[:1])
    repeat = (
        f"{table.source}, {table.unit}s {table.lines[first[0]]} and {table.lines[again[0]]}: "
        f"topic {shorten(topic)} has the document {shorten(document)} twice"
    )
    in_all = _in_all(len(again), table.unit)
    if not layout.may_repeat:
        raise DuplicateError(f"{repeat}. Keep one.{in_all}")
    if conflict:
        error = FormatError if layout is QRELS_JG else DuplicateError  # for trec_eval's statuses
        raise error(
            f"{repeat}, with the {layout.value}s {table.values[first[0]]:g} "
            f"and {table.values[again[0]]:g}. Keep one.{in_all}"
        )
    notice(f"{repeat}, with the same {layout.value}. It counts once.{in_all}")
    return table.take(np.delete(np.arange(len(table)), again))


def _in_all(count: int, unit: str = "line") -> str:
    return f" ({count:,} such {unit}s in all)" if count > 1 else ""
