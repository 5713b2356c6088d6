"""Running a parser, on single records or on blocks of columns. A cluster uses it too."""

import io
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json
from msgspec.structs import astuple, replace

from longeval_cli.logs.checks import FIRST_TIME, LAST_TIME, Columns, checked, within
from longeval_cli.logs.impressions import count_records, packed, sizes
from longeval_cli.logs.logfiles import READ_ERRORS
from longeval_cli.logs.records import (
    BaseLogParser,
    Interaction,
    Kind,
    Parsed,
    Rejection,
    Search,
    lines,
)
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support import plugins
from longeval_cli.support.columns import Ints, numbers
from longeval_cli.support.errors import PluginError, shorten

KINDS: tuple[Kind, ...] = ("searches", "interactions")

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BATCH_BYTES = 8 * 2**20
_BYTES_PER_ID = 64
_STORED_AS = {"id": "search_id", "doc_ids": "ranking"}
_NAMES = {
    kind: [_STORED_AS.get(name, name) for name in record.__struct_fields__]
    for kind, record in zip(KINDS, (Search, Interaction), strict=True)
}
_SINGLE = (Search, Interaction, dict, str)

Rows = dict[Kind, tuple[pa.Table, Ints]]  # and the record (from 0) that gave each row


@dataclass(frozen=True)
class Reject:
    file: str
    line: int
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" + (
            self.detail and f": {self.detail}"
        )


@dataclass
class ParsedBatch:
    searches: pa.Table = field(default_factory=SEARCHES.empty_table)
    interactions: pa.Table = field(default_factory=INTERACTIONS.empty_table)
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    records: int = 0

    @property
    def accepted(self) -> int:
        return len(self.searches) + count_records(self.interactions)

    def left_of(self, limit: int | None) -> int | None:
        """How many records may still be accepted after these."""
        return limit and max(limit - self.accepted, 0)

    @property
    def understood(self) -> bool:
        """Whether any record was in the parser's format."""
        return bool(self.accepted or self.skipped.keys() - {"other"})


@dataclass
class Checked:
    """The good rows that some records gave, and their rejects."""

    records: Ints
    rows: Rows = field(default_factory=dict)
    rejects: list[tuple[int, Reject]] = field(default_factory=list)

    def add(self, kind: Kind, columns: Columns, records: Ints) -> list[tuple[int, Rejection]]:
        """Keep the good rows, and return the bad ones' records. An alternative is never bad."""
        table, bad = checked(kind, columns)
        good = np.ones(len(table), bool)
        good[[*bad]] = False
        self.rows[kind] = (table.filter(good), records[good]) if bad else (table, records)
        if bad and kind == "interactions":
            alternative = numbers(table["alternative"])
            bad = {row: rejection for row, rejection in bad.items() if not alternative[row]}
        return [(int(records[row]), rejection) for row, rejection in bad.items()]

    def end(self, kinds: Collection[Kind], limit: int | None) -> float:
        """The first record after the one with which `limit` are accepted."""
        if limit is None:
            return np.inf
        wanted = [np.repeat(at, sizes(t)) for k, (t, at) in self.rows.items() if k in kinds]
        accepted = np.sort(np.concatenate([[-1], *wanted]))
        return accepted[limit] + 1 if limit < len(accepted) else np.inf

    def batch(self, kinds: Collection[Kind], limit: int | None) -> ParsedBatch:
        end = self.end(kinds, limit)
        rejects = dict.fromkeys(each for each in self.rejects if each[0] < end)
        batch = ParsedBatch(records=int((self.records < end).sum()))
        batch.rejects = [reject for _, reject in sorted(rejects, key=lambda each: each[0])]
        for kind, (table, records) in self.rows.items():
            table = table if end == np.inf else table.filter(records < end)
            if kind in kinds:
                setattr(batch, kind, packed(table) if kind == "interactions" else table)
            elif skipped := count_records(table):
                batch.skipped[kind] = skipped
        return batch


def parse_batches(
    parse: Callable[[Any], Parsed],
    records: Iterable[tuple[int, Any]],
    place: str,
    kinds: Collection[Kind] = KINDS,
    size: int = 5000,
    limit: int | None = None,
) -> Iterator[ParsedBatch]:
    """Checked rows of the wanted `kinds`, from up to `size` records at a time.

    It stops at the very record with which `limit` are accepted.
    """
    records = iter(records)
    while limit != 0:
        group = _Group(place, kinds)
        group.read(parse, islice(records, min(size, limit or size)))
        if not group.lines:
            return
        batch = group.batch(limit)
        limit = batch.left_of(limit)
        yield batch


def to_table(schema: pa.Schema, columns: list[pa.Array]) -> pa.Table:
    """The columns that are left out at the end are null."""
    size = len(columns[0]) if columns else 0
    nulls = (pa.nulls(size, kind) for kind in schema.types[len(columns) :])
    return pa.table([*columns, *nulls], schema=schema)


class _Group:
    """Records whose fields wait to be checked together."""

    def __init__(self, place: str, kinds: Collection[Kind]) -> None:
        self._place, self._kinds = place, kinds
        self.lines: list[int] = []
        self._fields: dict[Kind, list[tuple[Any, ...]]] = {kind: [] for kind in KINDS}
        self._records: dict[Kind, list[int]] = {kind: [] for kind in KINDS}
        self._rejects: list[tuple[int, Reject]] = []
        self._skipped = Counter[str]()

    def read(self, parse: Callable[[Any], Parsed], records: Iterable[tuple[int, Any]]) -> None:
        """Parse records until the group is full. This is the hottest loop."""
        weight, lines = 0, self.lines
        searches, interactions = self._fields.values()
        searches_at, interactions_at = self._records.values()
        unwanted_kind = next((kind for kind in KINDS if kind not in self._kinds), "")
        unwanted = {"searches": Search, "interactions": Interaction}.get(unwanted_kind)
        for number, (line, record) in enumerate(records):
            lines.append(line)
            try:
                result = record if type(record) is Rejection else parse(record)
                single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
                results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
            except Exception as error:
                results = (_as_rejection(error, self._place, line),)
            for item in results:  # copied, since a parser may use its objects again
                if type(item) is unwanted:
                    if not (type(item) is Interaction and item.alternative):
                        self._skipped[unwanted_kind] += 1
                elif type(item) is Interaction:
                    interactions.append(astuple(item))
                    interactions_at.append(number)
                    weight += _BYTES_PER_ID
                elif type(item) is Search:
                    if type(item.doc_ids) is list:
                        item = replace(item, doc_ids=tuple(item.doc_ids))
                    if type(item.context) is dict:
                        item = replace(item, context=dict(item.context))
                    searches.append(astuple(item))
                    searches_at.append(number)
                    if type(item.doc_ids) is tuple:
                        weight += _BYTES_PER_ID * len(item.doc_ids)
                else:
                    self._pass_over(item, number)
            if type(record) is str:
                weight += len(record)
            if weight > _BATCH_BYTES:
                break

    def _pass_over(self, item: object, number: int) -> None:
        line = self.lines[number]
        if item is None:
            self._skipped["other"] += 1
        elif not isinstance(item, Rejection):
            raise PluginError(
                f"The parser returned {shorten(item)} for {self._place}, line {line}. "
                "It should return a Search, an Interaction, a Rejection, a list of those, or None."
            )
        elif item.kind and item.kind not in self._kinds:
            self._skipped[item.kind] += 1
        else:
            self._rejects.append((number, Reject(self._place, line, item.reason, item.detail)))

    def batch(self, limit: int | None) -> ParsedBatch:
        found = Checked(np.arange(len(self.lines)), rejects=self._rejects)
        for kind, fields in self._fields.items():
            if fields:
                columns = dict(zip(_NAMES[kind], zip(*fields, strict=True), strict=True))
                for number, rejection in found.add(kind, columns, np.array(self._records[kind])):
                    self._pass_over(rejection, number)
        batch = found.batch(self._kinds, limit)
        batch.skipped += self._skipped
        return batch


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])


BLOCK_BYTES = 2 * 2**20
_THREADS = 2

Records = Iterable[tuple[int, Any]]
_Result = tuple["Block", Checked, Ints]  # and the records that are left to `Block.records`


@dataclass(frozen=True)
class Block:
    """`size` records, and the unchecked rows that some of them gave.

    rows: by kind, a table, and the record (from 0) that gave each row. Its columns are named as
        the stored ones, and those that a `Search` or `Interaction` may lack can be left out or
        null. Ids may be text or numbers. `time` is microseconds, or text that is yet to be read.
        The checks tidy every value. A row for each result goes in as `impression`s, or as a list.
    records: given the numbers of the records that gave no row, their lines and what `parse` takes:
        for a parser that has only columns, a `Rejection`, or None for a record to be skipped.
    lines: each record's line. With these, the checks reject a bad row, with their own reason.
        Without, its record is left to `records` too.
    """

    size: int
    records: Callable[[Ints], Records]
    rows: Rows = field(default_factory=dict)
    lines: Ints | None = None


class ColumnParser(BaseLogParser):
    """Only `blocks` is called on a file, never `records`."""

    reads_parquet = True  # such a file comes as it is, whatever the `encoding`

    def parse(self, line: Any) -> Any:
        return line

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Callable[[], Block]]:
        """A task for each block. Several run at a time, so they must share no state."""
        raise NotImplementedError


def parse_blocks(
    parser: ColumnParser,
    tasks: Iterable[Callable[[], Block]],
    place: str,
    kinds: Collection[Kind],
    size: int,
    limit: int | None = None,
) -> Iterator[ParsedBatch]:
    for block, found, left in _in_threads(partial(_checked, task, place, kinds) for task in tasks):
        others = block.records(left[left < found.end(kinds, limit)])
        for batch in parse_batches(parser.parse, others, place, kinds, size, limit):
            limit = batch.left_of(limit)
            yield batch
        yield (batch := found.batch(kinds, limit))
        if (limit := batch.left_of(limit)) == 0:
            return


def _in_threads(tasks: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    running: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            for task in tasks:
                running.append(pool.submit(task))
                if len(running) > _THREADS:
                    yield running.popleft().result()
        except READ_ERRORS:  # what came before the damage counts
            yield from (future.result() for future in running)
            raise
        yield from (future.result() for future in running)


def _checked(task: Callable[[], Block], place: str, kinds: Collection[Kind]) -> _Result:
    block = task()
    found, done = Checked(np.arange(0)), np.zeros(block.size, bool)
    for _, records in block.rows.values():
        done[records] = True
    for kind, (table, records) in block.rows.items():
        for record, bad in found.add(kind, _columns(table), records):
            if block.lines is None:
                done[record] = False
            elif kind in kinds:
                reject = Reject(place, int(block.lines[record]), bad.reason, bad.detail)
                found.rejects.append((record, reject))
    for kind, (table, records) in found.rows.items():
        if not (kept := done[records]).all():
            found.rows[kind] = table.filter(kept), records[kept]
    found.records = np.flatnonzero(done)
    return block, found, np.flatnonzero(~done)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    """As the checks take them, for which a number is seconds, and no rank is null."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if pa.types.is_integer((times := columns["time"]).type):
        fit = within(FIRST_TIME, LAST_TIME, times)
        columns["time"] = pc.if_else(fit, times, None).cast(pa.timestamp("us", "UTC"))
    if "rank" in columns and pa.types.is_signed_integer((ranks := columns["rank"]).type):
        columns["rank"] = pc.if_else(pc.equal(ranks, -1), None, ranks)
    return columns


def json_blocks(
    stream: BinaryIO, to_rows: Callable[[pa.Array], Rows]
) -> Iterator[Callable[[], Block]]:
    """The blocks of JSON lines. `to_rows` gets lines that each look like one object."""
    first, data = 1, stream.read(BLOCK_BYTES)
    while data:
        data += (rest := stream.readline(BLOCK_BYTES))
        if len(rest) == BLOCK_BYTES:  # such a line may have no end, so it is not held in memory
            text = io.TextIOWrapper(io.BufferedReader(_Joined(data, stream)), "utf-8")
            yield partial(_unparsed, lines(text, first))
            return
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data += b"" if data.endswith(b"\n") else b"\n"
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        yield partial(_json_block, data, np.append(0, ends).astype(np.int32), first, to_rows)
        first, data = first + len(ends), stream.read(BLOCK_BYTES)


def _unparsed(records: Records) -> Block:
    return Block(0, lambda _: records)


def _json_block(
    data: bytes, bounds: Ints, first: int, to_rows: Callable[[pa.Array], Rows]
) -> Block:
    def records(places: Ints) -> Records:
        for place in places.tolist():
            line = data[bounds[place] : bounds[place + 1] - 1].decode()
            if line.strip():
                yield first + place, line

    size, content = len(bounds) - 1, np.frombuffer(data, np.uint8)
    # No object can span two such lines, so with as many objects as lines, each line has one.
    braced = (content[bounds[:-1]] == ord("{")) & (content[bounds[1:] - 2] == ord("}"))
    texts = pa.Array.from_buffers(pa.binary(), size, [None, *map(pa.py_buffer, (bounds, data))])
    try:
        rows = to_rows(texts if braced.all() else texts.filter(braced)) if braced.any() else {}
    except pa.ArrowInvalid:
        rows = {}
    places = np.flatnonzero(braced)
    return Block(size, records, {kind: (table, places[at]) for kind, (table, at) in rows.items()})


def read_json(texts: pa.Array, schema: pa.Schema) -> pa.Table:
    """A row for each of the lines, or `ArrowInvalid`."""
    size = pc.sum(pc.binary_length(texts)).as_py()
    table = pa_json.read_json(
        pa.BufferReader(texts.buffers()[2].slice(0, size)),
        pa_json.ReadOptions(use_threads=False, block_size=size + 1),
        pa_json.ParseOptions(schema, unexpected_field_behavior="ignore"),
    )
    if len(table) != len(texts):
        raise pa.ArrowInvalid("a line holds several objects")
    table.validate(full=True)
    return table.combine_chunks()


class _Joined(io.RawIOBase):
    """What was read of a stream, and then the rest of it."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or int(self._rest.readinto(buffer))

    def readable(self) -> bool:
        return True
