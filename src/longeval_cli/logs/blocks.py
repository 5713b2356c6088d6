"""Parsing by columns: many records at once, where their values are plain.

A parser's `parse` and the checks on single values define a format. A block is only a short cut, so
any record that it cannot vouch for is left to them, and gets its reject's line and reason there.
"""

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

from longeval_cli.logs.logfiles import READ_ERRORS
from longeval_cli.logs.parser import BaseLogParser, as_text, checked, lines
from longeval_cli.logs.parsing import ParsedBatch, count_records, parse_batches
from longeval_cli.logs.records import (
    MAX_ID_BYTES,
    MAX_QUERY_CHARACTERS,
    MAX_RANK,
    MAX_RANKING,
    MAX_TYPE_BYTES,
    Kind,
)
from longeval_cli.support.columns import Flags, Ints, numbers, text_bytes, whole
from longeval_cli.support.times import FIRST_MILLISECOND, LAST_MILLISECOND, SECOND, to_micros

BLOCK_BYTES = 2 * 2**20
_THREADS = 2
_VISIBLE = r"^[\pL\pM\pN\pP\pS]*$"
_UNTIDY = r"^ | $|  |[\x00-\x1f\x{85}]|[^\PZ ]"

Records = Iterable[tuple[int, Any]]
Rows = dict[Kind, tuple[pa.Table, Ints]]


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
) -> Iterator[ParsedBatch]:
    for batch, others in _in_threads(partial(_checked, task, kinds) for task in tasks):
        yield batch
        yield from parse_batches(parser.parse, others, place, kinds, size)


def _in_threads(
    tasks: Iterable[Callable[[], tuple[ParsedBatch, Records]]],
) -> Iterator[tuple[ParsedBatch, Records]]:
    running: deque[Future[tuple[ParsedBatch, Records]]] = deque()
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


def _checked(task: Callable[[], Block], kinds: Collection[Kind]) -> tuple[ParsedBatch, Records]:
    block = task()
    plain = np.zeros(block.size, bool)
    for _, record in block.rows.values():
        plain[record] = True
    for table, record in block.rows.values():
        for name in table.column_names:
            if name in _PLAIN:
                plain[record[~_PLAIN[name](whole(table[name]))]] = False
    batch = ParsedBatch(records=int(plain.sum()))
    for kind, (table, record) in block.rows.items():
        table = table if plain[record].all() else table.filter(plain[record])
        if kind in kinds:
            setattr(batch, kind, table)
        elif skipped := count_records(table):
            batch.skipped[kind] = skipped
    return batch, block.records(np.flatnonzero(~plain))


def _flags(column: pa.Array) -> Flags:
    return numbers(column.fill_null(False))


def _within(least: int, most: int, values: pa.Array) -> Flags:
    return _flags(pc.and_(pc.greater_equal(values, least), pc.less_equal(values, most)))


def _plain_ids(ids: pa.Array, least: int = 1, most: int = MAX_ID_BYTES) -> Flags:
    fit, (data, _) = _within(least, most, pc.binary_length(ids)), text_bytes(ids)
    if data.min(initial=0x21) >= 0x21 and data.max(initial=0x7E) <= 0x7E:
        return fit
    return fit & _flags(pc.match_substring_regex(ids, _VISIBLE))


def _plain_types(types: pa.Array) -> Flags:
    folded = pc.and_(pc.string_is_ascii(types), pc.equal(pc.ascii_lower(types), types))
    return _plain_ids(types, 0, MAX_TYPE_BYTES) & _flags(folded)


def _plain_queries(queries: pa.Array) -> Flags:
    tidy = pc.invert(pc.match_substring_regex(queries, _UNTIDY))
    return _within(1, MAX_QUERY_CHARACTERS, pc.binary_length(queries)) & _flags(tidy)


def _plain_rankings(rankings: pa.Array) -> Flags:
    plain = _within(0, MAX_RANKING, pc.list_value_length(rankings))
    if not (docs := _plain_ids(rankings.flatten())).all():
        plain[numbers(pc.list_parent_indices(rankings))[~docs]] = False
    return plain


_PLAIN: dict[str, Callable[[pa.Array], Flags]] = {
    "search_id": _plain_ids,
    "doc_id": _plain_ids,
    "user_id": partial(_plain_ids, least=0),
    "session_id": partial(_plain_ids, least=0),
    "type": _plain_types,
    "time": lambda times: _flags(times.is_valid()),
    "query": _plain_queries,
    "ranking": _plain_rankings,
    "first_rank": partial(_within, 1, MAX_RANK),
    "rank": partial(_within, -1, MAX_RANK),
}


def micros(times: pa.Array) -> pa.Array:
    """`to_micros` of each value, or null."""
    if pa.types.is_integer(times.type):
        unit = pc.if_else(pc.less(times, FIRST_MILLISECOND), SECOND, 1000)
        return pc.if_else(_within(0, LAST_MILLISECOND - 1, times), pc.multiply(times, unit), None)
    return pa.array(map(_micros, times.to_pylist()), pa.int64())


def _micros(value: object) -> int | None:
    try:
        return to_micros(value)
    except ValueError:
        return None


def json_blocks(
    stream: BinaryIO, to_rows: Callable[[pa.Array], Rows]
) -> Iterator[Callable[[], Block]]:
    """The blocks of JSON lines. `to_rows` gets lines that each look like one object."""
    first, data = 1, stream.read(BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
    while data:
        data += (rest := stream.readline(BLOCK_BYTES))
        if len(rest) == BLOCK_BYTES:  # such a line may have no end, so it is not held in memory
            text = as_text(io.BufferedReader(_Joined(data, stream)))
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
            line = data[bounds[place] : bounds[place + 1] - 1].decode(errors="surrogateescape")
            if line.strip():
                yield first + place, checked(line)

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
