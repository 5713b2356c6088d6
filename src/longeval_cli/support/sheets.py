"""Tables that pass through a spreadsheet: written so that text stays text, read as it is saved."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import lines_within, read_text, write_text

_DELIMITERS = "\t,;|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HEADER_WITHIN = 50
_LONGEST_HEADER, _LONGEST_ROW = 2**20, 16 * 2**20  # characters
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*+)"\s*')
_UNCLOSED = re.compile(r' *"(?:[^"]|"")*+')
_PHRASE = re.compile(r'\s*"[^",;]+"\s*')  # a spreadsheet would have no reason to quote it
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")
SHEET_SUFFIXES = frozenset({".tsv", ".csv", ".txt", ".xlsx", *_OTHER_WORKBOOKS})


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and cell.lstrip("' ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("' ").startswith(_FORMULA_STARTS) else cell


def is_workbook(path: Path) -> bool:
    """Whether it is named `.xlsx`. Other spreadsheets' own formats are an error."""
    if (suffix := path.suffix.lower()) in _OTHER_WORKBOOKS:
        raise InputError(f"{path}: a sheet cannot be {suffix}. Use .xlsx, .csv or .tsv.")
    return suffix == ".xlsx"


def _text_writer(stream: TextIO, delimiter: str) -> Callable[[Iterable[object]], None]:
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
    return lambda row: writer.writerow(map(as_text, row))


def sheet_line(row: Iterable[object]) -> str:
    """A row as a tab-separated sheet holds it, with its line end."""
    line = io.StringIO()
    _text_writer(line, "\t")(row)
    return line.getvalue()


@contextmanager
def sheet_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """A function that adds a row to a sheet: tab-separated, unless named `.csv` or `.xlsx`."""
    if is_workbook(path):
        from longeval_cli.support.workbooks import write_workbook

        rows: list[Sequence[object]] = []
        yield lambda row: rows.append(tuple(row))
        write_workbook(path, header, rows)
        return
    with write_text(path) as stream:
        write = _text_writer(stream, "," if ".csv" in map(str.lower, path.suffixes) else "\t")
        write(header)
        yield write


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with sheet_writer(path, header) as write:
        for row in rows:
            write(row)


def column_key(name: str) -> str:
    """A column's name without the case and spacing in which people vary."""
    return "_".join(name.casefold().replace("-", " ").split())


def _is_header(
    name: str, columns: Sequence[str], required: Sequence[str], enough: int | None = None
) -> bool:
    wanted = {column_key(column) for column in required}
    if len(wanted & set(columns)) < (enough or len(wanted)):
        return False
    if twice := [key for key in wanted if columns.count(key) > 1]:
        raise InputError(f"{name}: two columns are named {twice[0]!r}.")
    return True


def _unquoted(cell: str) -> str:
    found = '"' in cell and _QUOTED.fullmatch(cell)
    return found[1].replace('""', '"') if found else cell


class Sheet:
    """The rows below the first line that names all `required` columns.

    That line decides the delimiter. Titles above it, empty rows and repeats of it are passed over.
    With `enough`, naming that many of them will do. Without `quotes`, a quote is plain text.
    `line` is the last line of the last row. A caller that reads some lines itself moves it on.

    Programs write tab-separated text both with and without quoting. So there a `"phrase"` keeps
    its quotes, unless the header or the first row shows that all text is quoted.
    """

    def __init__(
        self,
        stream: TextIO,
        name: str,
        required: Sequence[str],
        delimiter: str | None = None,
        *,
        enough: int | None = None,
        quotes: bool = True,
    ) -> None:
        csv.field_size_limit(2 * _LONGEST_ROW)
        self.name, self._quotes = name, quotes
        self._again: deque[str] = deque()  # lines that a stray quote took
        first = ""
        top = islice(lines_within(stream, name, _LONGEST_HEADER), _HEADER_WITHIN)
        for self.line, line in enumerate(top, 1):
            first = first or line.strip()
            for self.delimiter in (delimiter or "") + _DELIMITERS:
                cells = self._parsed([line]) if quotes else line.split(self.delimiter)
                self.header = [cell.strip() for cell in cells]
                self.columns = [column_key(cell) for cell in self.header]
                if _is_header(name, self.columns, required, enough):
                    self._lines = lines_within(stream, name, _LONGEST_ROW, self.line + 1)
                    self._phrases = self.delimiter == "\t" and '"' not in line
                    spaced = f"{self.delimiter} "
                    self._in_prose = None if spaced in line or spaced == "\t " else spaced
                    return
        raise InputError(
            f"{name}: no header row names the columns {', '.join(required)}. "
            f"The file starts with {shorten(first)}."
        )

    def _parsed(self, lines: Iterable[str], *, strict: bool = False) -> list[str]:
        skip = self.delimiter != " "
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=skip, strict=strict)
        return next(reader, [])

    def cells(self) -> Iterator[tuple[int, list[str] | str]]:
        """(line number, the row's cells), or in place of the cells why they cannot be read."""
        width, is_first = len(self.columns), True
        while line := self._again.popleft() if self._again else next(self._lines, ""):
            number, taken = self.line + 1, [line]
            found: list[str] | None = line.split(self.delimiter)
            if self._quotes and '"' in line:
                if is_first and self._phrases:  # a row has only one query
                    self._phrases = len([*filter(_PHRASE.fullmatch, line.split("\t"))]) < 2
                found = self._quoted_row(taken, number)
            self.line += len(taken)
            if found is None:
                yield number, "the quotes are not balanced"
                continue
            cells = [cell.strip() for cell in found]
            if any(cells[width:]):
                yield number, f"{len(cells)} cells under a header of {width}"
            elif any(cells) and cells != self.header:
                is_first = False
                yield number, cells[:width] + [""] * (width - len(cells))

    def _quoted_row(self, taken: list[str], number: int) -> list[str] | None:
        """The cells of the row that begins with `taken`, to which its other lines are added."""
        plain = taken[0].split(self.delimiter)
        cells = None
        if not self._phrases or any(map(_UNCLOSED.fullmatch, plain)):
            with suppress(csv.Error):
                cells = self._parsed(self._continued(taken), strict=True)
        if len(taken) > 1 and self._are_rows(taken) == (cells is not None):
            raise InputError(
                f"{self.name}, line {number}: a quote opens here, and "
                f"{'swallows the rows up to' if cells else 'breaks at'} line "
                f"{number + len(taken) - 1}. Mend it or, in a log or a source whose quotes are "
                "plain text, set `quotes: false`."
            )
        if cells is not None:
            return cells
        self._again.extend(taken[1:])
        del taken[1:]
        if self._phrases:
            return [cell if _PHRASE.fullmatch(cell) else _unquoted(cell) for cell in plain]
        return None if any(map(_UNCLOSED.fullmatch, plain)) else list(map(_unquoted, plain))

    def _continued(self, taken: list[str]) -> Iterator[str]:
        yield taken[0]
        size = len(taken[0])
        # Lines that are read again are known to be rows.
        while not self._again and size < _LONGEST_ROW and (line := next(self._lines, "")):
            taken.append(line)
            size += len(line)
            yield line

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether most lines would be a row by themselves, as those of prose would not."""
        mark, width = self.delimiter, len(self.columns)
        counts = [
            line.count(mark) - (line.count(self._in_prose) if self._in_prose else 0)
            for line in lines
            if not line.isspace()
        ]
        least = width // 2 if mark == "\t" else width - 1  # logs leave off their last tabs
        return sum(counts) >= width and 2 * sum(n >= max(1, least) for n in counts) > len(counts)

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """(line number, cells by `column_key`). A row that cannot be read is an error."""
        for line, cells in self.cells():
            if isinstance(cells, str):
                raise InputError(f"{self.name}, line {line}: {cells}.")
            yield line, dict(zip(self.columns, cells, strict=True))


def read_sheet(
    path: Path, required: Sequence[str], delimiter: str | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """(line or row number, cells by `column_key`). `from_text` gives a cell's own text."""
    if is_workbook(path):
        yield from _workbook_rows(path, required)
        return
    with read_text(path) as stream:
        yield from Sheet(stream, str(path), required, delimiter).rows()


def _workbook_rows(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """What `Sheet.rows` gives, for the one worksheet that has the header."""
    from longeval_cli.support.workbooks import read_workbook

    with read_workbook(path) as worksheets:
        headers = {}
        for title, rows in worksheets.items():
            for number, cells in enumerate(islice(rows, _HEADER_WITHIN), 1):
                if _is_header(str(path), [column_key(cell) for cell in cells], required):
                    headers[title] = number, cells
                    break
        names = ", ".join(required)
        if not headers:
            raise InputError(f"{path}: no worksheet has a header row with the columns {names}.")
        if len(headers) > 1:  # to read only one would lose the others' grades or labels
            raise InputError(
                f"{path}: the worksheets {some(headers)} all have the columns {names}. "
                "Put the rows on one, and delete the others."
            )
        [(title, (top, header))] = headers.items()
        columns = [column_key(cell) for cell in header]
        for number, row in enumerate(worksheets[title], top + 1):
            cells = (row + [""] * len(header))[: len(header)]
            if any(cells) and cells != header:
                # An apostrophe that belongs to the text must outlast `from_text`.
                kept = (cell if from_text(cell) == cell else f"'{cell}" for cell in cells)
                yield number, dict(zip(columns, kept, strict=True))
