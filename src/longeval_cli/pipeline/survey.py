"""A first look at a file whose layout is unknown: its columns, and what their values are like."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from longeval_cli.logs.logfiles import READ_ERRORS, unpack
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, decoded, lines_within, transcoded
from longeval_cli.support.ids import document_id
from longeval_cli.support.tabular import MAX_LINE, RecordFile, is_null

_LINES_SEEN = 60
_DEPTH = 4


def read_rows(file: Path, encoding: str) -> Iterator[Json]:
    """By dotted name. Leniently, as only the import needs to account for every line."""
    try:
        with open(file, "rb") as packed:
            for place, name, stream in unpack(packed, str(file), file.name):
                if (start := stream.peek(4)[:4]) == b"PK\x03\x04":  # type: ignore[attr-defined]
                    raise InputError(f"{place} is a workbook or a zip file. Save it as CSV.")
                stream = stream if start == b"PAR1" else transcoded(stream, place, encoding)
                table = RecordFile(stream, name, (), every_column=True)
                rows = _sheet(stream, place) if table.format == "sheet" else (r for _, r in table)
                yield from (dict(_flat(row)) for row in rows if isinstance(row, dict))
    except (*READ_ERRORS, csv.Error) as error:
        raise InputError(f"{file} cannot be read: {error}.") from error


def _sheet(stream: BinaryIO, place: str) -> Iterator[Json]:
    """No column is known yet, so the delimiter and the header are told by the rows' shape."""
    lines = filter(str.strip, lines_within(decoded(stream, place), place, MAX_LINE))
    head = list(islice(lines, _LINES_SEEN))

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


def _flat(record: Json, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, str) and value.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(value)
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


def share(values: Sequence[Any], test: Callable[[Any], object]) -> float:
    return sum(map(bool, map(test, values))) / len(values) if values else 0.0


class Columns(dict[str, list[Any]]):
    """The values that some rows have in each column, without nulls."""

    def __init__(self, rows: Iterable[Json]) -> None:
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
