"""The checks on one file's lines, made while the evaluator's scanner reads them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from longeval_cli.evaluation.arrays import Mask, Reals
from longeval_cli.evaluation.errors import FormatError, NoCommonTopicError
from longeval_cli.evaluation.trec.fields import FilePath, Rows, name_of
from longeval_cli.evaluation.trec.layouts import RUN, Layout, is_whole
from longeval_cli.evaluation.trec.reader import (
    UNQUOTE,
    Growing,
    Scanner,
    Source,
    in_memory,
    is_path,
    repeats,
)
from longeval_cli.evaluation.trec.table import Table, decode
from longeval_cli.evaluation.validation.findings import FileSummary, Tally
from longeval_cli.support.errors import shorten

_SHAPE, _VALUES, _WHOLE_FILE = range(3)  # the stages of a file's findings
_METADATA = re.compile(rb"^[ \t]*#[ \t]*([\w.-]+)[ \t]*:[ \t]*(\S.*)", re.MULTILINE)


@dataclass(frozen=True)
class Checked:
    """A file's sound rows, without repeats. `table` is None if it has none."""

    summary: FileSummary
    table: Table | None
    ranks: Reals


def check_source(
    source: Source, layout: Layout, tally: Tally, queries: Mapping[str, str] | None = None
) -> Checked:
    if is_path(source):
        checked = _check_file(source, layout, tally, queries)
    else:
        checked = _check_in_memory(source, layout, tally)
    if (table := checked.table) is None or not len(table):
        checked = replace(checked, table=None)
    else:
        ranks = checked.ranks
        if (kept := _first_occurrences(table, layout, tally)) is not None:
            table, ranks = table.take(np.flatnonzero(kept)), ranks[kept] if len(ranks) else ranks
        summary = replace(checked.summary, queries=len(table.topics.names), rows=len(table))
        checked = Checked(summary, table, ranks)
    tally.end_section()
    return checked


def _check_in_memory(source: Source, layout: Layout, tally: Tally) -> Checked:
    name = f"the {layout.name}"
    if isinstance(source, Mapping):
        source = {t: rows for t, rows in source.items() if not isinstance(rows, Mapping) or rows}
    try:
        table = in_memory(source, replace(layout, whole=False))
    except FormatError as error:
        tally.one("malformed_row", str(error), file=name)
        return Checked(FileSummary(name), None, np.zeros(0))
    if not len(table):
        tally.one(f"empty_{layout.name}", "There is no row.", file=name)
    for value in table.values[~layout.accepts(table.values)].tolist():
        code = "non_integer_relevance" if is_whole(np.trunc(value)) else "invalid_relevance"
        tally.one(code, _sentence(layout.bad_value(value)), file=name)
    return Checked(FileSummary(name), table, np.zeros(len(table)))


def _check_file(
    path: FilePath, layout: Layout, tally: Tally, queries: Mapping[str, str] | None
) -> Checked:
    source = name_of(path)
    scanner = _Inspector(source, layout, tally)
    try:
        table = scanner.read(path, queries)
    except FormatError as error:
        tally.one("file_read_error", str(error), file=source, stage=_WHOLE_FILE)
        table = None
    except NoCommonTopicError as error:
        tally.one("no_common_query", str(error), file=source, stage=_WHOLE_FILE)
        table = None
    if table is not None and table.origin.graded_by == "model":
        message = "These are a model's grades, not a person's judgments."
        tally.one("model_grades", message, file=source, stage=_WHOLE_FILE)
    if not scanner.has_rows and not scanner.is_export:
        message = f"The file has no {layout.name} row: {' '.join(layout.columns)}."
        tally.one(f"empty_{layout.name}", message, file=source, stage=_WHOLE_FILE)
    return Checked(FileSummary(source, metadata=scanner.metadata), table, scanner.ranks.array())


def _first_occurrences(table: Table, layout: Layout, tally: Tally) -> Mask | None:
    """Report the repeats. Marks the other rows, if there is any repeat."""
    again, first = repeats(table)
    if not len(again):
        return None
    code = "duplicate_run_document" if layout is RUN else "duplicate_judgement"
    rows = tally.admit(code, again)
    for row, earlier, document in zip(rows, first, table.documents.texts(rows), strict=False):
        tally.add(
            code,
            f"{table.unit.capitalize()} {table.lines[earlier]} has this pair already, with the "
            f"{layout.value} {table.values[earlier]:.15g}. Keep one.",
            file=table.source,
            line=int(table.lines[row]),
            query=table.topics.names[table.topics.codes[row]],
            document=document,
            stage=_VALUES,
        )
    kept = np.ones(len(table), bool)
    kept[again] = False
    return kept


class _Inspector(Scanner):
    """Reports each row that `eval` refuses, and those with a bad rank or spare columns too."""

    def __init__(self, source: str, layout: Layout, tally: Tally) -> None:
        super().__init__(source, layout)
        self.metadata: dict[str, str] = {}
        self.ranks = Growing(np.float64)
        self.has_rows = False
        self._tally = tally
        self._all_utf8 = True

    def add(self, block: bytes) -> None:
        if b"#" in block:
            self._read_metadata(block)
        if self._all_utf8 and not block.isascii():
            self._check_encoding(block)
        super().add(block)

    def _read_metadata(self, block: bytes) -> None:
        line, at = self._next_line, 0
        for match in _METADATA.finditer(block):
            line, at = line + block.count(b"\n", at, match.start()), match.start()
            key, value = match[1].decode().lower(), decode(match[2].strip())
            if (earlier := self.metadata.get(key, value)) != value:
                message = f"{shorten(key)} is {shorten(value)} here, but {shorten(earlier)} above."
                self._tally.one("conflicting_metadata", message, file=self._source, line=line)
            self.metadata[key] = value

    def _check_encoding(self, block: bytes) -> None:
        try:
            block.decode()
        except UnicodeDecodeError as error:
            self._all_utf8 = False
            self._tally.one(
                "file_read_error",
                f"The byte {block[error.start]:#x} is not UTF-8. Save the file as UTF-8.",
                file=self._source,
                line=self._next_line + block.count(b"\n", 0, error.start),
            )

    def _check_widths(self, rows: Rows) -> Rows:
        bad = rows.widths != len(self._layout.columns)
        for row in self._tally.admit("malformed_row", np.flatnonzero(bad)).tolist():
            line = self._line(rows, row)
            message = _sentence(self._bad_width(rows, row, line == self._first_row))
            self._tally.add("malformed_row", message, file=self._source, line=line, stage=_SHAPE)
        self.has_rows |= not bad.all()
        return rows.where(~bad)

    def _check_values(self, rows: Rows) -> tuple[Rows, Reals]:
        layout = self._layout
        values = rows.column(layout.place(layout.value)).numbers()
        sound = layout.accepts(values)
        if layout is RUN:
            ranks = rows.column(layout.place("rank")).naturals()
            unranked = np.isnan(ranks)
            self._list("invalid_rank", rows, unranked, "rank", _bad_rank)
            self._list("invalid_score", rows, ~sound & ~unranked, layout.value, self._bad_value)
            sound &= ~unranked
            self.ranks.add(ranks[sound])
        else:
            fractional = ~sound & layout.accepts(np.trunc(values))
            sound |= fractional
            self._list("invalid_relevance", rows, ~sound, layout.value, self._bad_value)
            self._list("non_integer_relevance", rows, fractional, layout.value, _fractional)
        return rows.where(sound), values[sound]

    def _list(
        self, code: str, rows: Rows, bad: Mask, name: str, describe: Callable[[str, bool], str]
    ) -> None:
        listed = self._tally.admit(code, np.flatnonzero(bad)).tolist()
        if not listed:
            return
        topics, documents, values = (
            rows.column(self._layout.place(column)) for column in ("topic", "document", name)
        )
        for row in listed:
            line = self._line(rows, row)
            self._tally.add(
                code,
                _sentence(describe(values.at(row), line == self._first_row)),
                file=self._source,
                line=line,
                query=topics.at(row),
                document=documents.at(row),
                stage=_VALUES,
            )

    def _line(self, rows: Rows, row: int) -> int:
        return self._next_line + int(rows.lines[row])


def _bad_rank(value: str, first_row: bool) -> str:
    advice = "Write it in digits. If it is part of an id, remove the space from the id."
    if value.startswith('"'):
        advice = UNQUOTE
    elif first_row and value.isalpha():
        advice = "If this is a header row, remove it or start it with '#'."
    return f"the rank {shorten(value)} is not an integer of 0 or more (15 digits at most). {advice}"


def _fractional(value: str, _first_row: bool) -> str:
    return (
        f"the grade {shorten(value)} is fractional: `eval` refuses the file, and trec_eval drops "
        "the fraction without a word. Round the grades, or scale them to whole numbers."
    )


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
