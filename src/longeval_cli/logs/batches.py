"""From what a parser makes of some records to checked rows, rejects and counts."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple, replace

from longeval_cli.logs.checks import Columns, checked
from longeval_cli.logs.impressions import count_records, packed, sizes
from longeval_cli.logs.logfiles import READ_ERRORS
from longeval_cli.logs.records import (
    KINDS,
    BaseLogParser,
    Interaction,
    Kind,
    Others,
    Parsed,
    Rejection,
    Search,
)
from longeval_cli.store.segments import PARSED
from longeval_cli.support import plugins
from longeval_cli.support.columns import Column, Flags, Ints, run_starts
from longeval_cli.support.errors import PluginError, shorten

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BLOCK_BYTES = 8 * 2**20
_BYTES_PER_ID = 64
_THREADS = 2
_STORED_AS = {"id": "search_id", "doc_ids": "ranking"}
_SINGLE = (Search, Interaction, dict, str)


@dataclass(frozen=True)
class Reject:
    file: str
    line: int
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}{self.detail and ': '}{self.detail}"


@dataclass
class ParsedBatch:
    searches: pa.Table
    interactions: pa.Table
    rejects: list[Reject]
    skipped: Counter[str]
    records: int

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
class Block:
    """What some records gave, not yet checked. Their numbers rise, and are their lines if they can.

    rows: a kind, its columns, and the record that gave each row. Columns are named as the stored
        ones, and hold what the fields of a `Search` or an `Interaction` would, or timestamps.
    lines: the lines of those records whose number is another, as several share a line.
    """

    rows: list[tuple[Kind, Columns, Ints]] = field(default_factory=list)
    others: Others = field(default_factory=list)
    lines: dict[int, int] = field(default_factory=dict)

    def add(self, kind: Kind, columns: dict[str, Column], numbers: Ints, fit: Flags) -> None:
        """The rows that `fit`."""
        if not fit.all():
            columns = {name: column.filter(fit) for name, column in columns.items()}
        self.rows.append((kind, columns, numbers[fit]))

    def __bool__(self) -> bool:
        return bool(self.rows or self.others)


Task = Callable[[], Block]


class ColumnParser(BaseLogParser):
    """Only `blocks` is called on a file, never `records`."""

    reads_parquet = True  # such a file comes as it is, whatever the `encoding`

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Task]:
        """A task for each block. Several run at a time."""
        raise NotImplementedError


def parse_records(
    parse: Callable[[Any], Parsed],
    records: Iterable[tuple[int, Any]],
    place: str,
    most_bytes: float = _BLOCK_BYTES,
) -> Block:
    """Parse records until they end or the block is full. This is the hottest loop."""
    block, number, weight = Block(), -1, 0
    searches: list[tuple[Any, ...]] = []
    interactions: list[tuple[Any, ...]] = []
    searches_at, interactions_at = list[int](), list[int]()
    for line, record in records:
        if line > number:
            number = line
        else:
            number += 1
            block.lines[number] = line
        try:
            result = record if type(record) is Rejection else parse(record)
            single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
            results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
        except Exception as error:
            results = (_as_rejection(error, place, line),)
        for item in results:  # copied, since a parser may use its objects again
            if type(item) is Interaction:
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
            elif item is None or isinstance(item, Rejection):
                block.others.append((number, item))
            else:
                raise PluginError(
                    f"The parser returned {shorten(item)} for {place}, line {line}. It should "
                    "return a Search, an Interaction, a Rejection, a list of those, or None."
                )
        if type(record) is str:
            weight += len(record)
        if weight > most_bytes:
            break
    found = (Search, searches, searches_at), (Interaction, interactions, interactions_at)
    for kind, (struct, rows, numbers) in zip(KINDS, found, strict=True):
        if rows:
            names = (_STORED_AS.get(name, name) for name in struct.__struct_fields__)
            columns = dict(zip(names, zip(*rows, strict=True), strict=True))
            block.rows.append((kind, columns, np.array(numbers)))
    return block


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])


def checked_batch(
    block: Block, place: str, kinds: Collection[Kind], limit: int | None
) -> ParsedBatch:
    """The good rows of the wanted `kinds`, up to the record with which `limit` are accepted."""
    others, good, unwanted = [*block.others], [], []
    for kind, columns, numbers in block.rows:
        # An alternative reading is no record of its own, to be skipped or rejected.
        own = ~np.array(columns.get("alternative", np.zeros(len(numbers))), bool)
        if kind not in kinds:
            unwanted.append((kind, numbers[own]))
            continue
        table, bad = checked(kind, columns)
        others += [(int(numbers[row]), rejection) for row, rejection in bad.items() if own[row]]
        rows = np.delete(np.arange(len(table)), [*bad])
        good.append((kind, table.take(rows) if bad else table, numbers[rows]))
    last = np.inf
    if limit and good:
        accepted = np.sort(np.concatenate([np.repeat(at, sizes(table)) for _, table, at in good]))
        last = accepted[limit - 1] if limit <= len(accepted) else last
        good = [(kind, table.filter(at <= last), at) for kind, table, at in good]
    skipped, rejects = Counter[str](), {}
    for kind, numbers in unwanted:
        skipped[kind] += int((numbers <= last).sum())
    for number, why in sorted(others, key=lambda each: each[0]):
        if number > last:
            break
        if why is None or (why.kind and why.kind not in kinds):
            skipped[why.kind if why and why.kind else "other"] += 1
        else:  # several rows of a record may share a fault
            reject = Reject(place, block.lines.get(number, number), why.reason, why.detail)
            rejects[number, reject] = reject
    searches, interactions = (
        pa.concat_tables([table for k, table, _ in good if k == kind] or [schema.empty_table()])
        for kind, schema in PARSED.items()
    )
    every = np.concatenate([[number for number, _ in others], *(at for _, _, at in block.rows)])
    records = int(run_starts(np.sort(every[every <= last], kind="stable")).sum())
    return ParsedBatch(searches, packed(interactions), [*rejects.values()], +skipped, records)


def in_threads(work: Callable[[Task], ParsedBatch], tasks: Iterable[Task]) -> Iterator[ParsedBatch]:
    """`map`, with a few tasks under way."""
    running: deque[Future[ParsedBatch]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            for task in tasks:
                running.append(pool.submit(work, task))
                if len(running) > _THREADS:
                    yield running.popleft().result()
        except READ_ERRORS:  # what came before the damage counts
            yield from (future.result() for future in running)
            raise
        yield from (future.result() for future in running)
