"""Tables that pass through a spreadsheet: written so that text stays text, read as it is saved."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import read_text, write_text

_DELIMITERS = "\t,;|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HEADER_WITHIN = 50
_MAX_CELL = 64 * 2**20


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and cell.lstrip("' ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("' ").startswith(_FORMULA_STARTS) else cell


@contextmanager
def sheet_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """A function that adds a row to a tab-separated sheet (comma-separated if named `.csv`)."""
    delimiter = "," if ".csv" in path.suffixes else "\t"
    with write_text(path) as stream:
        writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")

        def write(row: Iterable[object]) -> None:
            writer.writerow(map(as_text, row))

        write(header)
        yield write


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with sheet_writer(path, header) as write:
        for row in rows:
            write(row)


def column_key(name: str) -> str:
    """A column's name without the case and spacing in which people vary."""
    return "_".join(name.casefold().replace("-", " ").split())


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
        wanted = {column_key(column) for column in required}
        first = ""
        for self._header_line, line in enumerate(islice(self._lines, _HEADER_WITHIN), 1):  # noqa: B020
            first = first or line.strip()
            for self._delimiter in (delimiter or "") + _DELIMITERS:
                self.header = [cell.strip() for cell in next(self._reader([line]), [])]
                self.columns = [column_key(cell) for cell in self.header]
                if len(wanted & set(self.columns)) >= (enough or len(wanted)):
                    if twice := [key for key in wanted if self.columns.count(key) > 1]:
                        raise InputError(f"{name}: two columns are named {twice[0]!r}.")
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
    with read_text(path) as stream:
        yield from Sheet(stream, str(path), required, delimiter).rows()
