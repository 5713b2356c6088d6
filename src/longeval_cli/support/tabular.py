"""Streaming records out of JSON lines, CSV, TSV and Parquet, and picking fields from them."""

import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from longeval_cli.support.errors import InputError
from longeval_cli.support.sheets import Sheet, column_key

MAX_LINE = 16 * 2**20
ABSENT = msgspec.UNSET  # a field that a record lacks, as opposed to one that is null

Record = dict[str, Any]

_BOM = b"\xef\xbb\xbf"
_NULLS = ("null", "none", "nan", "nil", "n/a", "#n/a", "<na>", "nat", "undefined", "(null)")
NULLS = frozenset(
    ["", "-", "\\N", "NA", "NaN", "NaT"]
    + [spelt(word) for word in _NULLS for spelt in (str.lower, str.upper, str.title)]
)


class Unreadable(NamedTuple):
    reason: str
    detail: str


Rows = Iterator[tuple[int, Record | Unreadable]]


def is_null(value: object) -> bool:
    """Whether `value` is absent, null, or what a database or data frame writes for null."""
    if isinstance(value, str):
        return value.strip() in NULLS
    return value is None or value is ABSENT or value != value


class Table:
    """(line or row number, record) for a file, whose first bytes tell its format.

    `stream` must be buffered. Columns that none of `fields` needs may be left out of the records;
    once reading has begun, `columns` names them all (JSON has none).
    """

    def __init__(
        self, stream: BinaryIO, name: str, fields: Iterable[str], *, quotes: bool = True
    ) -> None:
        self._stream, self._name, self._quotes = stream, name, quotes
        self._fields = list(dict.fromkeys(fields))
        self._roots = list(dict.fromkeys(root for f in self._fields for root in _prefixes(f)))
        self.columns: list[str] = []

    def __iter__(self) -> Rows:
        start = self._stream.peek(64)[:64]  # type: ignore[attr-defined]
        text = start.removeprefix(_BOM).lstrip()
        if start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InputError(f"{self._name} is UTF-16. Save it as UTF-8.")
        if start.startswith(b"PAR1"):
            return self._parquet()
        is_json = self._name.lower().endswith((".json", ".jsonl", ".ndjson"))
        return self._json() if is_json or not start or text.startswith(b"{") else self._sheet()

    def _json(self) -> Rows:
        read = partial(self._stream.readline, MAX_LINE + 1)
        for number, line in enumerate(iter(read, b""), 1):
            if len(line) > MAX_LINE and not line.endswith(b"\n"):
                while (rest := read()) and not rest.endswith(b"\n"):
                    pass
                yield number, Unreadable("line-too-long", f"over {MAX_LINE // 2**20} MiB")
            elif line := line.removeprefix(_BOM).strip():
                try:
                    record = _decode(line)
                except UnicodeDecodeError:
                    record = Unreadable("invalid-utf-8", "the line is not UTF-8")
                except (ValueError, RecursionError) as error:
                    record = Unreadable("invalid-json", str(error))
                if not isinstance(record, dict | Unreadable):
                    record = Unreadable("invalid-json", "the line is not a JSON object")
                yield number, record

    def _sheet(self) -> Rows:
        text = io.TextIOWrapper(self._stream, "utf-8-sig", "surrogateescape", newline="")
        # Part of the fields is enough for a header, so that callers can say which one it lacks.
        enough = min(2, len({field.partition(".")[0] for field in self._fields}))
        sheet = Sheet(text, self._name, self._roots, enough=enough, quotes=self._quotes)
        self.columns = sheet.header
        places = [
            (root, sheet.columns.index(column_key(root)))
            for root in self._roots
            if column_key(root) in sheet.columns
        ]
        for number, cells in sheet.cells():
            if isinstance(cells, str):
                yield number, Unreadable("invalid-row", cells)
            else:
                yield number, {root: cells[place] for root, place in places}

    def _parquet(self) -> Rows:
        with ExitStack() as stack:
            source: Any = self._stream
            if not (isinstance(getattr(source, "raw", None), io.FileIO) and source.seekable()):
                source = stack.enter_context(tempfile.TemporaryFile())  # Parquet is read backwards
                shutil.copyfileobj(self._stream, source)
            try:
                file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
                self.columns = file.schema_arrow.names
                wanted = [column for column in self.columns if column in self._roots]
                batches = file.iter_batches(2000, columns=wanted or self.columns[:1])
                yield from enumerate((row for batch in batches for row in _rows(batch)), 1)
            except pa.ArrowException as error:
                raise OSError(f"{self._name} is not a whole Parquet file ({error})") from error


def _decode(line: bytes) -> Any:
    """Python writes a data frame's nulls as a bare NaN, which only its own reader accepts."""
    return json.loads(line) if b"NaN" in line else msgspec.json.decode(line)


def _rows(batch: pa.RecordBatch) -> list[Record]:
    schema = pa.schema([field.with_type(_plain(field.type)) for field in batch.schema])
    rows: list[Record] = batch.cast(schema, safe=False).to_pylist(maps_as_pydicts="lossy")
    return rows


def _plain(kind: pa.DataType) -> pa.DataType:
    """The nearest type that JSON or `datetime` could hold."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_decimal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    return kind


def _prefixes(field: str) -> list[str]:
    parts = field.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def picker(field: str) -> Callable[[Record], Any]:
    """A function that gives a record's `field`, or `ABSENT`.

    A dot leads into an object, into JSON text, or into each item of a list; a key may hold dots.
    """
    splits = [(head, picker(field[len(head) + 1 :])) for head in _prefixes(field)[1:]]
    if not splits:
        return lambda record: record.get(field, ABSENT)

    def pick(record: Record) -> Any:
        if field in record:
            return record[field]
        for head, rest in splits:
            if head in record and (value := _within(record[head], rest)) is not ABSENT:
                return value
        return ABSENT

    return pick


def _within(value: Any, pick: Callable[[Record], Any]) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return Unreadable("invalid-json", "a cell's JSON text is broken")
    if isinstance(value, dict):
        return pick(value)
    if isinstance(value, list):
        items = [pick(item) if isinstance(item, dict) else ABSENT for item in value]
        if not items:
            return NO_ITEMS
        if items.count(ABSENT) < len(items):
            return items
    return ABSENT


# What a path through an empty list gives. It does not show that the field is spelt rightly.
NO_ITEMS: tuple[()] = ()


def field_names(record: Record, depth: int = 4) -> Iterator[str]:
    """The dotted names of a record's fields, for messages."""
    for key, value in record.items():
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, dict) and inner and depth:
            yield from (f"{key}.{name}" for name in field_names(inner, depth - 1))
        else:
            yield str(key)
