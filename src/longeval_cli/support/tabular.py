"""Streaming records out of JSON lines, CSV, TSV and Parquet, and picking fields from them."""

import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import chain
from typing import Any, BinaryIO, Literal, NamedTuple, TextIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from longeval_cli.support.files import decoded
from longeval_cli.support.sheets import Sheet, column_key

MAX_LINE = 16 * 2**20
ABSENT = msgspec.UNSET  # a field that a record lacks, as opposed to one that is null

RawRecord = dict[str, Any]

_BATCH_BYTES = 2**18
_RECORDS_LISTED = 200
_STEP = re.compile(r"\.|\[([^][=]+)=([^][]*)\]")
_NULLS = ("null", "none", "nan", "nil", "n/a", "#n/a", "<na>", "nat", "undefined", "(null)")
NULLS = frozenset(
    ["", "-", "\\N", "NA", "NaN", "NaT"]
    + [spelt(word) for word in _NULLS for spelt in (str.lower, str.upper, str.title)]
)


class Unreadable(NamedTuple):
    reason: str
    detail: str


Rows = Iterator[tuple[int, RawRecord | Unreadable]]


def is_null(value: object) -> bool:
    """Whether `value` is absent, null, or what a database or data frame writes for null."""
    if isinstance(value, str):
        return value.strip() in NULLS
    return value is None or value is ABSENT or value != value


class RecordFile:
    """(line or row number, record) for a file, whose first bytes tell its format.

    `stream` is buffered Parquet, or `transcoded` text. Columns that none of `fields` needs are left
    out, unless `every_column`. Once reading has begun, `columns` names them all (JSON has none).
    """

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        fields: Iterable[str],
        *,
        quotes: bool = True,
        every_column: bool = False,
    ) -> None:
        self._stream, self._name, self._every_column = stream, name, every_column
        self._fields = list(dict.fromkeys(fields))
        self._roots = list(dict.fromkeys(root for f in self._fields for root in roots(f)))
        self._sample: list[RawRecord] = []
        self.quotes = quotes
        self.columns: list[str] = []

    @cached_property
    def format(self) -> Literal["parquet", "json", "sheet"]:
        start = self._stream.peek(64)[:64]  # type: ignore[attr-defined]
        if start.startswith(b"PAR1"):
            return "parquet"
        is_json = self._name.lower().endswith((".json", ".jsonl", ".ndjson"))
        is_json |= not start or start.lstrip().startswith(b"{")
        return "json" if is_json else "sheet"

    def names(self) -> list[str]:
        """The columns, or the fields of the first JSON records."""
        return self.columns or list({n: 0 for record in self._sample for n in field_names(record)})

    def __iter__(self) -> Rows:
        if self.format == "parquet":
            batches = map(python_rows, self.parquet_batches(_BATCH_BYTES))
            return enumerate(chain.from_iterable(batches), 1)
        if self.format == "json":
            return chain.from_iterable(self.json_batches(_BATCH_BYTES))
        sheet, places = self.sheet(decoded(self._stream, self._name))
        return (
            (number, Unreadable("invalid-row", cells))
            if isinstance(cells, str)
            else (number, {name: cells[place] for name, place in places.items()})
            for number, cells in sheet.cells()
        )

    def json_batches(self, size: int) -> Iterator[list[tuple[int, RawRecord | Unreadable]]]:
        """The records of about `size` bytes at a time."""
        read = partial(self._stream.readline, MAX_LINE + 1)
        rows: list[tuple[int, RawRecord | Unreadable]] = []
        left = size
        for number, line in enumerate(iter(read, b""), 1):
            if len(line) > MAX_LINE and not line.endswith(b"\n"):
                while (rest := read()) and not rest.endswith(b"\n"):
                    pass
                rows.append((number, Unreadable("line-too-long", f"over {MAX_LINE // 2**20} MiB")))
            elif line := line.strip():
                rows.append((number, record := _decode(line)))
                if len(self._sample) < _RECORDS_LISTED and isinstance(record, dict):
                    self._sample.append(record)
            if (left := left - len(line) - 50) < 0:
                yield rows
                rows, left = [], size
        yield rows

    def sheet(self, text: TextIO) -> tuple[Sheet, dict[str, int]]:
        """With the place of each wanted column."""
        # Part of the fields is enough for a header, so that callers can say which one it lacks.
        enough = min(2, len({roots(field)[-1] for field in self._fields}))
        sheet = Sheet(text, self._name, self._roots, enough=enough, quotes=self.quotes)
        self.columns = sheet.header
        found = (name for name in self._wanted() if name and column_key(name) in sheet.columns)
        return sheet, {name: sheet.columns.index(column_key(name)) for name in found}

    def parquet_batches(self, size: int) -> Iterator[pa.Table]:
        """The wanted columns, in `plain_types`, about `size` bytes at a time."""
        with ExitStack() as stack:
            source: Any = self._stream
            if not (isinstance(getattr(source, "raw", None), io.FileIO) and source.seekable()):
                source = stack.enter_context(tempfile.TemporaryFile())  # Parquet is read backwards
                shutil.copyfileobj(self._stream, source)
            try:
                file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
                self.columns = file.schema_arrow.names
                wanted = [column for column in self.columns if column in self._wanted()]
                held: list[pa.RecordBatch] = []
                left = size
                for batch in file.iter_batches(2000, columns=wanted or self.columns[:1]):
                    batch.validate(full=True)
                    held.append(batch)
                    if (left := left - batch.get_total_buffer_size()) < 0:
                        yield plain_types(pa.Table.from_batches(held))
                        held, left = [], size
                if held:
                    yield plain_types(pa.Table.from_batches(held))
            except (pa.ArrowException, UnicodeError) as error:
                raise OSError(f"{self._name} is not a whole Parquet file ({error})") from error

    def _wanted(self) -> list[str]:
        return self.columns if self._every_column else self._roots


def _decode(line: bytes) -> RawRecord | Unreadable:
    try:
        try:
            record = msgspec.json.decode(line)
        except msgspec.DecodeError:
            if b"NaN" not in line:
                raise
            # Python writes a data frame's nulls as a bare NaN, which only its own reader accepts.
            record = msgspec.json.decode(msgspec.json.encode(json.loads(line)))
    except UnicodeError:
        return Unreadable("invalid-utf-8", "the line is not UTF-8")
    except (ValueError, RecursionError) as error:
        return Unreadable("invalid-json", str(error))
    is_object = isinstance(record, dict)
    return record if is_object else Unreadable("invalid-json", "the line is not a JSON object")


def python_rows(table: pa.Table) -> list[RawRecord]:
    try:
        rows: list[RawRecord] = table.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError) as error:
        raise OSError(f"it holds a value that is out of range ({error})") from error
    return rows


def plain_types(table: pa.Table) -> pa.Table:
    schema = pa.schema([field.with_type(_plain(field.type)) for field in table.schema])
    return table.cast(schema, safe=False)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The nearest type that JSON or `datetime` could hold."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_decimal(kind) or kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type))
    return kind


def roots(field: str) -> list[str]:
    """The keys or columns that `field` may begin with, the longest first."""
    ends = [step.start() for step in _STEP.finditer(field)]
    return [field, *(field[:end] for end in reversed(ends))]


def picker(field: str) -> Callable[[RawRecord], Any]:
    """A function that gives a record's `field`, or `ABSENT`.

    A dot leads into an object, into JSON text, or into each item of a list; a key may hold dots.
    `[key=value]` leads into a list's first item that has this value.
    """
    splits = [(head, _step(field[len(head) :])) for head in roots(field)[1:]]
    if not splits:
        return lambda record: record.get(field, ABSENT)

    def pick(record: RawRecord) -> Any:
        if field in record:
            return record[field]
        for head, rest in splits:
            if head in record and (value := rest(_opened(record[head]))) is not ABSENT:
                return value
        return ABSENT

    return pick


def _opened(value: Any) -> Any:
    if not (isinstance(value, str) and value.startswith(("{", "["))):
        return value
    try:
        return msgspec.json.decode(value)
    except (ValueError, RecursionError):
        return Unreadable("invalid-json", "a cell's JSON text is broken")


def _step(path: str) -> Callable[[Any], Any]:
    step = _STEP.match(path)
    if not step or not step[1]:
        return partial(_within, picker(path[1:]))
    key, wanted, rest = step[1].strip(), step[2].strip(), path[step.end() :]
    then = _step(rest) if rest else lambda item: item

    def choose(items: Any) -> Any:
        for item in items if isinstance(items, list) else ():
            if isinstance(item, dict) and str(item.get(key)) == wanted:
                return then(item)
        return items if isinstance(items, Unreadable) else ABSENT

    return choose


def _within(pick: Callable[[RawRecord], Any], value: Any) -> Any:
    if isinstance(value, Unreadable):
        return value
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


def field_names(record: RawRecord, depth: int = 4) -> Iterator[str]:
    """The dotted names of a record's fields, for messages."""
    for key, value in record.items():
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, dict) and inner and depth:
            yield from (f"{key}.{name}" for name in field_names(inner, depth - 1))
        else:
            yield str(key)
