"""A first look at a file whose layout is unknown: its columns, and what their values are like."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from longeval_cli.logs.logfiles import READ_ERRORS, unpack
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import decoded, lines_within
from longeval_cli.support.ids import document_id
from longeval_cli.support.tabular import is_null
from longeval_cli.support.times import to_datetime, to_micros

Row = dict[str, Any]  # by dotted name

_LINES_SEEN = 60
_MAX_LINE = 16 * 2**20
_DEPTH = 4
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", "")
_DATES: tuple[str, ...]
_DATES = ("%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y")
_DATES += ("%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%Y-%m-%d", "%Y/%m/%d")
ISO = ""  # the spelling that needs no `time_format`: ISO 8601 and epoch times
_SPELLINGS = (ISO, *(day + clock for day in _DATES for clock in _CLOCKS))
_SPELLINGS += ("%d/%b/%Y:%H:%M:%S %z", "%Y%m%d%H%M%S")


def read_rows(file: Path, encoding: str) -> Iterator[Row]:
    """Leniently, as only the import needs to account for every line."""
    try:
        with open(file, "rb") as packed:
            for place, name, stream in unpack(packed, str(file), file.name):
                start = stream.peek(4)[:4]  # type: ignore[attr-defined]
                if start == b"PK\x03\x04":
                    raise InputError(f"{place} is a workbook or a zip file. Save it as CSV.")
                records: Iterator[Row]
                if start == b"PAR1":
                    source = file if name == file.name else io.BytesIO(stream.read())
                    batches = pq.ParquetFile(source).iter_batches(1000)
                    records = (row for batch in batches for row in batch.to_pylist())
                else:
                    text = decoded(stream, place, encoding)
                    records = _text_records(lines_within(text, place, _MAX_LINE))
                yield from (dict(_flat(record)) for record in records)
    except (*READ_ERRORS, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{file} cannot be read: {error}.") from error


def _text_records(lines: Iterator[str]) -> Iterator[Row]:
    lines = filter(str.strip, lines)
    head = list(islice(lines, _LINES_SEEN))
    if head and head[0].lstrip().startswith("{"):
        yield from (r for line in chain(head, lines) if isinstance(r := _json(line), dict))
        return

    def usual_width(mark: str) -> tuple[int, int]:
        """How many rows have the commonest number of cells, and that number."""
        widths = Counter(len(row) for row in csv.reader(head, delimiter=mark) if len(row) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    mark = max("\t,;|", key=usual_width)
    top = [[cell.strip() for cell in next(csv.reader([line], delimiter=mark))] for line in head]
    filled = [len(set(filter(None, cells))) for cells in top]
    most = min(max(filled, default=0), usual_width(mark)[1])
    # A title above the header fills few cells, though a spreadsheet pads it to the full width.
    first = next((n for n, count in enumerate(filled) if count >= max(2, 0.7 * most)), None)
    if first is not None:
        for line in csv.reader(chain(head[first + 1 :], lines), delimiter=mark):
            if any(cells := [cell.strip() for cell in line]) and cells != top[first]:
                yield {key: cell for key, cell in zip(top[first], cells, strict=False) if key}


def _json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _flat(record: Row, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, str) and value.startswith(("{", "[")):
            value = _json(value)
        if depth and isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in _flat(value, depth - 1))
        elif depth and isinstance(value, list) and value and isinstance(value[0], dict):
            parts = [dict(_flat(item, depth - 1)) for item in value if isinstance(item, dict)]
            label = next((name for name in ("key", "name") if name in parts[0]), None)
            if label and "value" in value[0]:  # a list of names and values
                for part in parts:
                    item = f"{key}[{label}={part.pop(label, '')}]"
                    yield from ((f"{item}.{name}", inner) for name, inner in part.items())
            else:
                yield from ((f"{key}.{name}", [p.get(name) for p in parts]) for name in parts[0])
        else:
            yield key, value


def words(name: str) -> str:
    """`searchTerm`, `SEARCH_TERM` and `Search term` are `search term`."""
    name = re.sub(r".*\[\w+=(.*)\].*", r"\1", name)  # an item of a list of names and values
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain))).lower()


def items(value: Any) -> list[str]:
    """The ids in a list, or in text that separates them."""
    if not isinstance(value, list):
        text = str(value).strip("[]{}")
        value = re.split("[,;|]", text) if re.search("[,;|]", text) else text.split()
    return ids_in(item.strip(" '\"") if isinstance(item, str) else item for item in value)


def ids_in(values: Iterable[Any]) -> list[str]:
    """The values that could each be a document's id."""
    found = []
    for value in values:
        with suppress(ValueError):
            found.append(document_id(value))
    return found


def is_time(value: Any, spelling: str) -> bool:
    try:
        if spelling:
            return datetime.strptime(str(value), spelling).year >= 1980
        if re.fullmatch(r"1\d{15}", str(value)):  # microseconds
            return True
        return 1980 <= to_datetime(to_micros(value)).year < 2100
    except (ValueError, OverflowError):
        return False


def time_spellings(values: Sequence[Any]) -> list[str]:
    """Those that fit nearly all of the values."""
    some = values[:: len(values) // 20 + 1]
    found = [s for s in _SPELLINGS if share(some, lambda v, s=s: is_time(v, s)) > 0.7]  # type: ignore[misc]
    return [ISO] if ISO in found else found


def share(values: Sequence[Any], test: Callable[[Any], object]) -> float:
    return sum(map(bool, map(test, values))) / len(values) if values else 0.0


class Columns(dict[str, list[Any]]):
    """The values that some rows have in each column, without nulls."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = list(rows)
        self.taken: set[str] = set()
        for row in self.rows:
            for name, value in row.items():
                values = self.setdefault(name, [])
                if not is_null(value) and value != []:
                    values.append(value)

    def named(self, pattern: str, fits: Callable[[list[Any]], object] = bool) -> list[str]:
        """The free columns whose name and values fit, by the pattern's alternatives in order."""
        found = (
            name
            for choice in pattern.split(" / ")
            for name in self
            if name not in self.taken and re.search(choice, words(name))
        )
        return [name for name in dict.fromkeys(found) if self[name] and fits(self[name])]

    def take(self, pattern: str, fits: Callable[[list[Any]], object] = bool) -> str | None:
        """The first of them, which is then no longer free."""
        self.taken.update(first := self.named(pattern, fits)[:1])
        return first[0] if first else None
