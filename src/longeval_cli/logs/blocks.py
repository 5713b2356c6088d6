"""Parsing by columns: many records at once."""

import io
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json

from longeval_cli.logs.checks import FIRST_TIME, LAST_TIME
from longeval_cli.logs.checks import micros as micros
from longeval_cli.logs.logfiles import READ_ERRORS
from longeval_cli.logs.parser import BaseLogParser, lines
from longeval_cli.logs.parsing import Checked, ParsedBatch, Reject, parse_batches
from longeval_cli.logs.parsing import Rows as Rows
from longeval_cli.logs.records import Kind
from longeval_cli.support.columns import Ints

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
            limit = limit and max(limit - batch.accepted, 0)
            yield batch
        yield (batch := found.batch(kinds, limit))
        if (limit := limit and max(limit - batch.accepted, 0)) == 0:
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
        fit = pc.and_(pc.greater_equal(times, FIRST_TIME), pc.less_equal(times, LAST_TIME))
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
