"""Excel workbooks, for `sheets`. It imports this module late, as openpyxl is slow to load."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from openpyxl import Workbook, load_workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.styles import DEFAULT_FONT, Alignment, Font, NamedStyle, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.writer.excel import ExcelWriter

from longeval_cli.support.errors import InputError, LongevalError, shorten
from longeval_cli.support.files import write_bytes

MAX_UNPACKED = 512 * 2**20
MAX_ROWS = 2**20  # Excel's limit, as is the length of a cell
_MAX_CHARACTERS = 32_767
_MAX_COLUMNS = 1024
_LINE_POINTS, _MAX_POINTS = 15, 409
_NARROWEST, _WIDEST_WORD, _WIDEST_PROSE = 10, 24, 70
# The format spells as _x0001_ what XML cannot hold, and an underscore that would start such a code.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_NO_TIME = datetime(1980, 1, 1)

Rows = Iterator[list[str]]


def write_workbook(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """One worksheet, in which every string is text. Equal rows give equal bytes."""
    if len(rows) >= MAX_ROWS:
        raise InputError(f"{path}: a workbook cannot hold {len(rows):,} rows. Name a .tsv file.")
    book = Workbook(write_only=True)
    book.properties.creator = "longeval-cli"
    book.properties.created = book.properties.modified = _NO_TIME
    bold = Font(name=DEFAULT_FONT.name, size=DEFAULT_FONT.sz, bold=True)
    book.add_named_style(NamedStyle("header", bold, PatternFill("solid", "DDE6EF")))
    for name, wrap in (("word", False), ("prose", True)):
        alignment = Alignment(vertical="top", wrap_text=wrap)
        book.add_named_style(NamedStyle(name, DEFAULT_FONT, alignment=alignment))
    sheet = book.create_sheet("Sheet1")
    sheet.freeze_panes = "A2"
    styles, wrapped = [], {}
    for place, name in enumerate(header):
        texts = [str(row[place]) for row in rows[:1000]]
        prose = any(" " in text or not text.isascii() for text in texts)  # not ids or keys
        width = min(max(map(len, texts), default=0), _WIDEST_PROSE if prose else _WIDEST_WORD)
        column = sheet.column_dimensions[get_column_letter(place + 1)]
        column.width = max(width, len(name), _NARROWEST) + 2
        styles.append("prose" if prose else "word")
        if prose:
            wrapped[place] = column.width
    sheet.append([_cell(sheet, name, "header") for name in header])
    for number, row in enumerate(rows, 2):
        # LibreOffice does not fit the rows of a workbook that it opens to their text.
        if (lines := max((_lines(row[n], wide) for n, wide in wrapped.items()), default=1)) > 1:
            sheet.row_dimensions[number].height = min(lines * _LINE_POINTS, _MAX_POINTS)
        sheet.append([_cell(sheet, value, style) for value, style in zip(row, styles, strict=True)])
    dated = io.BytesIO()
    ExcelWriter(book, ZipFile(dated, "w")).save()
    with ZipFile(dated) as parts, write_bytes(path) as stream, ZipFile(stream, "w") as undated:
        for name in parts.namelist():
            undated.writestr(ZipInfo(name), parts.read(name), ZIP_DEFLATED)


def _lines(value: object, width: float) -> int:
    """About how many lines it wraps to. Characters of more bytes tend to be wider."""
    sizes = (len(line) + len(line.encode(errors="replace")) for line in str(value).split("\n"))
    return sum(1 + int(size / 2 / width) for size in sizes)


def _cell(sheet: Any, value: Any, style: str) -> Cell:
    cell = WriteOnlyCell(sheet)
    cell.style = style
    if not isinstance(value, str):
        cell.value = value
    elif value:
        text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        cell.value = text if len(text) <= _MAX_CHARACTERS else f"{text[: _MAX_CHARACTERS - 1]}…"
        cell.data_type = "s"  # openpyxl takes =1+1 for a formula, and #N/A for an error
        cell.quotePrefix = True  # it also stays text when someone edits it
    return cell


@contextmanager
def read_workbook(path: Path) -> Iterator[dict[str, Rows]]:
    """By title, each worksheet's rows from the first, as text. A formula gives its saved value."""
    with open(path, "rb") as stream:
        with _explained(path), warnings.catch_warnings(action="ignore"):  # of parts that we skip
            if sum(part.file_size for part in ZipFile(stream).infolist()) > MAX_UNPACKED:
                raise InputError(
                    f"{path} unpacks to more than {MAX_UNPACKED // 2**20} MiB. Save it as CSV."
                )
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        yield {sheet.title: _rows(path, sheet) for sheet in book.worksheets}


def _rows(path: Path, sheet: Any) -> Rows:
    sheet.reset_dimensions()  # some programs state too few rows
    with _explained(path):
        for number, row in enumerate(sheet.values, 1):
            if number > MAX_ROWS:
                raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Save it as CSV.")
            yield [_text(value) for value in row[:_MAX_COLUMNS]]


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else unescape(str(value)).strip()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except LongevalError:
        raise
    except Exception as error:  # openpyxl passes on whatever zip, XML or its own checks raise
        raise InputError(
            f"{path} is damaged, has a password, or is no workbook ({shorten(str(error))}). "
            "Save it again as .xlsx, without a password."
        ) from error
