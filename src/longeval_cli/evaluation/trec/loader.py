"""Reading a run or qrels, and refusing one that would be scored wrongly."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import TypeGuard, cast

import numpy as np

from longeval_cli.evaluation.failures import FormatError, ScoringError
from longeval_cli.evaluation.findings import Report
from longeval_cli.evaluation.trec import fields
from longeval_cli.evaluation.trec.fields import MAX_LINE_BYTES, Column, FilePath, Rows
from longeval_cli.evaluation.trec.layouts import QRELS, QRELS_JG, RUN, Layout, is_whole
from longeval_cli.evaluation.trec.table import Coded, DataFrame, Ids, Table, decode, in_memory
from longeval_cli.support.arrays import Flags, Ints, Reals, changes
from longeval_cli.support.errors import shorten
from longeval_cli.support.terminal import notice

Source = FilePath | Mapping[str, Mapping[str, float]] | DataFrame
Sources = Source | Iterable[Source]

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


class Scanner:
    """Collects a file's sound rows, and reports the others. `validate` is stricter."""

    def __init__(self, name: str, layout: Layout, report: Report) -> None:
        self.name, self.layout, self.report = name, layout, report
        self.next_line, self._first_row, self._tag = 1, 0, ""  # the first row is known by its line
        self.has_rows = False  # whether any has the right columns
        # The columns grow in place. Joining the blocks' arrays would need twice the memory.
        self._values, self._lines, self._words, self._bounds = map(bytearray, (0, 0, 0, 8))
        self._labels: dict[str, tuple[dict[str, int], bytearray]] = {
            name: (defaultdict(count().__next__), bytearray())  # numbered as they appear
            for name in ("topic", "group", "subgroup")
            if name in layout.columns
        }

    def read(self, path: FilePath, queries: Mapping[str, str] | None) -> Table:
        """The file's rows. Qrels may be an export, whose texts are looked up in `queries`."""
        # Once glibc has freed this much in one piece, it keeps the memory of a block's arrays for
        # the next block, instead of handing it back to the system and faulting it in again.
        np.empty(16 * fields.BLOCK_BYTES, np.uint8)
        rest = fields.blocks(path)
        head = next(rest, b"")
        blocks: Iterator[bytes] = chain([head], rest)
        start = head[:_HEAD_BYTES] if self.layout.columns == QRELS.columns else b""
        if header := _BEIR.search(start):
            cells = re.split(rb"[,;|\t]", header[0].lower().replace(b"_", b"-").strip())
            columns = tuple(_BEIR_COLUMNS.get(cell.strip(b' "'), "other") for cell in cells)
            self.layout = replace(self.layout, name="BEIR qrels", columns=columns)
            blocks = map(_unquoted, chain([_BEIR.sub(b"", head, count=1)], rest))
        elif _EXPORT.search(start):
            from longeval_cli.evaluation.exports import read_export  # `eval` starts without it

            self.has_rows = True
            return read_export(blocks, self.name, queries)
        for block in blocks:
            self.add(block)
        topics, *groups = (
            Coded.of([*seen]).take(np.frombuffer(codes, np.int32))
            for seen, codes in self._labels.values()
        )
        ids = Ids(np.frombuffer(self._words, np.uint64), np.frombuffer(self._bounds, np.int64))
        values, lines = np.frombuffer(self._values), np.frombuffer(self._lines, np.int32)
        return Table(self.name, topics, ids, values, lines, tuple(groups), self._tag)

    def add(self, block: bytes) -> None:
        rows, lengths = fields.split(block, len(self.layout.columns), self.next_line)
        if lengths.max() > MAX_LINE_BYTES:
            line = self.next_line + int(np.argmax(lengths > MAX_LINE_BYTES))
            raise FormatError(
                f"{self.name}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                f"A {self.layout.name} file has one document a line."
            )
        if len(rows.lines) < len(lengths) and (cell := _ERROR_CELL.search(rows.text)):
            line = self.next_line + block.count(b"\n", 0, cell.start())
            raise FormatError(  # it would pass for a comment, and the row be lost
                f"{self.name}, line {line}: the topic is {cell[1].decode()}, "
                "a spreadsheet's error value. Correct the row, or remove it."
            )
        if len(rows.lines) and not self._first_row:
            self._first_row = int(rows.lines[0])
        self.next_line += len(lengths)
        malformed = self.malformed(rows)
        self.flag("malformed_row", rows, malformed)
        rows, self.has_rows = rows.where(~malformed), self.has_rows or not malformed.all()
        values = self.column(rows, self.layout.value).numbers()
        if (sound := self.sound(rows, values)).any():
            self._keep(rows.where(sound), values[sound])

    def malformed(self, rows: Rows) -> Flags:
        """Marks the rows whose columns cannot be told."""
        bad: Flags = rows.widths != len(self.layout.columns)
        if self.layout is RUN and (spare := rows.widths > len(RUN.columns)).any():
            # A space in an id shifts the columns. With rank and score in place, none has.
            ranks, scores = (self.column(rows.where(spare), c).numbers() for c in ("rank", "score"))
            spare[np.flatnonzero(spare)] = is_whole(ranks) & np.isfinite(scores)
            self.flag("spare_columns", rows, spare)
            bad &= ~spare
        return bad

    def sound(self, rows: Rows, values: Reals) -> Flags:
        """Marks the rows to keep, and reports the others."""
        sound = self.layout.accepts(values)
        self.flag("invalid_value", rows, ~sound, self.layout.value)
        return sound

    def column(self, rows: Rows, name: str) -> Column:
        return rows.column(self.layout.columns.index(name))

    def flag(self, code: str, rows: Rows, bad: Flags, column: str = "") -> None:
        """Report a fault in the `bad` rows' cells in `column`, or else in their whole lines."""
        names = self.layout.columns if column else ()
        for row in self.report.admit(code, np.flatnonzero(bad)):
            line, text = int(rows.lines[row]), rows.line(row)
            cells = dict(zip(names, map(decode, text.split()), strict=False))
            cell, first = cells.get(column) or decode(text), line == self._first_row
            message = self.layout.fault(code, cell, first)
            self.report.add(code, message, self.name, line, *map(cells.get, ("topic", "document")))

    def _keep(self, rows: Rows, values: Reals) -> None:
        for name, (seen, codes) in self._labels.items():
            ids = self.column(rows, name).ids()
            firsts = np.flatnonzero(ids.changes())
            heads = np.fromiter(map(seen.__getitem__, ids.texts(firsts)), np.int32)
            codes += heads.repeat(np.diff(firsts, append=len(values))).data
        documents = self.column(rows, "document").ids()
        self._bounds += (documents.bounds[1:] + len(self._words) // 8).data
        self._words += documents.words.data
        self._values += values.data
        self._lines += rows.lines.astype(np.int32).data
        if self.layout is RUN:
            self._tag = decode(rows.line(-1).split()[RUN.columns.index("tag")])


def _unquoted(block: bytes) -> bytes:
    """Without the quotes that BEIR's CSV reader undoes."""
    return _QUOTED.sub(lambda cell: cell[1].replace(b'""', b'"'), block) if b'"' in block else block


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def listed(sources: Sources) -> list[Source]:
    """One source or several, as a list."""
    if is_path(sources) or isinstance(sources, Mapping) or hasattr(sources, "columns"):
        return [cast(Source, sources)]
    return list(cast(Iterable[Source], sources))


def read(source: Source, layout: Layout, queries: Mapping[str, str] | None = None) -> Table:
    """The table of a file, nested dicts or a data frame, in which no document repeats."""
    if not is_path(source):
        table = in_memory(source, layout)
        return table if isinstance(source, dict) else _without_repeats(table, layout)
    report = Report({"spare_columns"}, limit=1)
    table = Scanner(fields.name_of(source), layout, report).read(source, queries)
    for found in sorted(report.findings, key=lambda found: (found.severity, found.line)):
        fault = found.message[0].lower() + found.message[1:] + _in_all(report.counts[found.code])
        if found.severity == "error":
            raise FormatError(f"{table.source}, line {found.line}: {fault}")
        notice(f"{table.source}, line {found.line}: {fault}")
    if not len(table):
        raise FormatError(f"{table.source} holds no {layout.name} rows.")
    return _without_repeats(table, layout)


def repeats(table: Table) -> tuple[Ints, Ints]:
    """The rows that repeat an earlier row's topic, groups and document, and those earlier rows."""
    keys = np.sort(table.keys)
    if not len(shared := keys[~changes(keys)]):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    rows = np.flatnonzero(shared.take(shared.searchsorted(table.keys), mode="clip") == table.keys)
    ranks = table.documents.ranks(rows, table.topics.codes[rows])
    for labels in table.groups:
        ranks = ranks * len(labels.names) + labels.codes[rows]
    _, firsts, places = np.unique(ranks, return_index=True, return_inverse=True)
    earlier = rows[firsts[places]]
    return rows[rows != earlier], earlier[rows != earlier]


def _without_repeats(table: Table, layout: Layout) -> Table:
    """A judgment may come again with the same number."""
    again, first = repeats(table)
    if not len(again):
        return table
    fatal = (table.values[again] != table.values[first]) | (layout is RUN)
    row, earlier = again[fatal.argmax()], first[fatal.argmax()]
    [(topic, document)] = table.pairs(np.array([row]))
    repeat = (
        f"{table.source}, {table.unit}s {table.lines[earlier]} and {table.lines[row]}: topic "
        f"{shorten(topic)} has the document {shorten(document)} twice, with the {layout.value}s "
        f"{table.values[earlier]:g} and {table.values[row]:g}."
    )
    if fatal.any():
        error = FormatError if layout is QRELS_JG else ScoringError  # for trec_eval's statuses
        raise error(f"{repeat} Keep one.{_in_all(int(fatal.sum()), table.unit)}")
    notice(f"{repeat} It counts once.{_in_all(len(again), table.unit)}")
    return table.without(again)


def _in_all(count: int, unit: str = "line") -> str:
    return f" ({count:,} such {unit}s in all)" if count > 1 else ""
