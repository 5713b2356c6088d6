"""Tables that pass through a spreadsheet: written so that text stays text, read as it is saved."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import read_text, write_text

_DELIMITERS = "\t,;|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HEADER_WITHIN = 50
_MAX_CELL = 64 * 2**20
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


class Sheet:
    """The rows below the first line that names all `required` columns.

    That line decides the delimiter. Titles above it, empty rows and repeats of it are passed over.
    With `enough`, naming that many of them will do. Without `quotes`, a quote is plain text.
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
        csv.field_size_limit(_MAX_CELL)
        self.name = name
        self._quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        self._lines = iter(lambda: stream.readline(_MAX_CELL), "")
        first = ""
        for self._header_line, line in enumerate(islice(self._lines, _HEADER_WITHIN), 1):  # noqa: B020
            first = first or line.strip()
            for self._delimiter in (delimiter or "") + _DELIMITERS:
                self.header = [cell.strip() for cell in next(self._reader([line]), [])]
                self.columns = [column_key(cell) for cell in self.header]
                if _is_header(name, self.columns, required, enough):
                    return
        raise InputError(
            f"{name}: no header row names the columns {', '.join(required)}. "
            f"The file starts with {shorten(first)}."
        )

    def _reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self._delimiter,
            skipinitialspace=self._delimiter != " ",
            quoting=self._quoting,
            strict=strict,
        )

    def cells(self) -> Iterator[tuple[int, list[str] | str]]:
        """(line number, the row's cells), or in place of the cells why they cannot be read."""
        reader = self._reader(self._lines, strict=True)
        width = len(self.columns)
        while True:
            line = self._header_line + reader.line_num + 1
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                last = self._header_line + reader.line_num
                if last > line:  # the rows in between would vanish without a trace
                    raise InputError(
                        f"{self.name}, line {line}: a quote opens here, and breaks at line {last}."
                    ) from error
                yield line, f"the quotes are not balanced ({error})"
                continue
            if any(cells[width:]):
                yield line, f"{len(cells)} cells under a header of {width}"
            elif any(cells) and cells != self.header:
                yield line, cells[:width] + [""] * (width - len(cells))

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
