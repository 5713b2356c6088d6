"""What a parser is, what it makes of a log, and the limits on that."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from longeval_cli.support import plugins
from longeval_cli.support.arrays import Flags, Ints
from longeval_cli.support.columns import Column
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.files import transcoded
from longeval_cli.support.query_ids import query_id as query_id
from longeval_cli.support.tabular import MAX_LINE
from longeval_cli.support.times import Time

MAX_RANKING = 10_000
MAX_RANK = 20_000
IMPRESSION = "impression"
UNTIMED = 0  # the time of an interaction for which the log has none

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BYTES_PER_ID = 64
_STORED_AS = {"id": "search_id", "doc_ids": "ranking"}

Id = str | int
Kind = Literal["searches", "interactions"]
KINDS: tuple[Kind, ...] = ("searches", "interactions")


class Search(msgspec.Struct, gc=False):
    """One result page. Without a session id, the user id serves as one.

    `doc_ids` is empty if the log has no ranking. `context` names such things as the locale.
    """

    id: Id
    time: Time
    query: str
    doc_ids: Sequence[Id] = ()
    user_id: Id | None = None
    session_id: Id | None = None
    first_rank: int = 1
    context: Mapping[str, str] | None = None


class Interaction(msgspec.Struct, gc=False):
    """Something done to one result. Those of type `impression` give a ranking by their `rank`.

    Without a `search_id` it belongs to its user's latest search that showed the document.
    `time` may be `UNTIMED`, and `dwell` is in seconds.

    Where a record can be read in several ways, all but one are marked as `alternative`. Such a
    reading counts only if its search showed its document.
    """

    search_id: Id | None
    doc_id: Id
    time: Time
    type: str | None = None
    rank: int | None = None
    user_id: Id | None = None
    alternative: bool = False
    dwell: float | None = None


class Rejection(Exception):
    """A record that cannot be used. A parser may return it or raise it.

    Rejections are counted by `reason`. `kind` says what the record was meant to be, if known.
    """

    def __init__(self, reason: str, detail: str = "", kind: Kind | None = None) -> None:
        super().__init__(reason, detail, kind)
        self.reason, self.detail, self.kind = reason, detail, kind


Record = Search | Interaction | Rejection
Parsed = Record | Iterable[Record] | None
Others = list[tuple[int, Rejection | None]]  # the records that are rejected, or skipped, by number
Columns = Mapping[str, Column | Sequence[Any]]
_SINGLE = (Search, Interaction, dict, str)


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


class BaseLogParser:
    """Turns one record of a log into searches and interactions.

    Every file is read by a fresh copy of the parser, so attributes can hold state within a file.
    Set `stateless` if no line depends on another: a cluster can then split one file.
    """

    stateless = False
    encoding = "utf-8"  # of the files. The parser itself always gets UTF-8.

    def parse(self, line: Any) -> Parsed:
        """A record, several of them, or None for a line that is of no interest."""
        raise NotImplementedError

    def records(self, stream: BinaryIO, name: str) -> Iterator[tuple[int, Any]]:
        """(line number, what `parse` takes, or a rejection). By default, lines of text."""
        for first, lines, too_long in line_blocks(transcoded(stream, name, "utf-8"), 2**16):
            yield from compress(enumerate(lines, first), map(str.strip, lines))
            yield from too_long


class FunctionParser(BaseLogParser):
    def __init__(self, function: Callable[[str], Parsed]) -> None:
        self.parse = function  # type: ignore[assignment,method-assign]
        self.stateless = getattr(function, "stateless", False)


class ColumnParser(BaseLogParser):
    """Only `blocks` is called on a file, never `records`."""

    reads_parquet = True  # such a file comes as it is, whatever the `encoding`

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Block]:
        raise NotImplementedError


def line_blocks(stream: BinaryIO, size: int) -> Iterator[tuple[int, list[str], Others]]:
    """About `size` characters at a time: the first line's number, and the lines without their ends.

    A line of over `MAX_LINE` is never held whole. It comes blank, with its rejection beside it.
    """
    text, first = io.TextIOWrapper(stream, "utf-8"), 1
    while block := text.read(size):
        lines, rest = block.split("\n"), text.readline(MAX_LINE + 1)
        lines[-1] += rest.removesuffix("\n")
        too_long: Others = []
        if len(lines[-1]) > MAX_LINE:
            while rest and not rest.endswith("\n"):
                rest = text.readline(size)
            rejection = Rejection("line-too-long", f"over {MAX_LINE // 2**20} MiB")
            lines[-1], too_long = "", [(first + len(lines) - 1, rejection)]
        yield first, lines, too_long
        first += len(lines)


def parse_records(
    parse: Callable[[Any], Parsed], records: Iterable[tuple[int, Any]], place: str, size: float
) -> Block:
    """Parse records until they end, or make about `size` bytes. This is the hottest loop."""
    block, number = Block(), -1
    searches, searches_at, acts, acts_at = (list[Any]() for _ in range(4))
    for line, record in records:
        number = line if line > number else number + 1
        if number != line:
            block.lines[number] = line
        try:
            result = record if type(record) is Rejection else parse(record)
            single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
            results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
        except Rejection as rejection:
            results = (rejection,)
        except Exception as error:
            description = plugins.describe(error) or f"{type(error).__name__}: {error}"
            if isinstance(error, _BUGS):
                raise PluginError(f"{description} (while reading {place}, line {line})") from error
            results = (Rejection("parser-error", description[:300]),)
        for item in results:  # copied, since a parser may use its objects again
            if type(item) is Interaction:
                acts.append(astuple(item))
                acts_at.append(number)
                size -= _BYTES_PER_ID
            elif type(item) is Search:
                if type(item.doc_ids) is list:
                    item = replace(item, doc_ids=tuple(item.doc_ids))
                if type(item.context) is dict:
                    item = replace(item, context=dict(item.context))
                searches.append(astuple(item))
                searches_at.append(number)
                size -= _BYTES_PER_ID * len(item.doc_ids) if type(item.doc_ids) is tuple else 0
            elif item is None or isinstance(item, Rejection):
                block.others.append((number, item))
            else:
                raise PluginError(
                    f"The parser returned {shorten(item)} for {place}, line {line}. It should "
                    "return a Search, an Interaction, a Rejection, a list of those, or None."
                )
        size -= len(record) if type(record) is str else 0
        if size < 0:
            break
    found = (Search, searches, searches_at), (Interaction, acts, acts_at)
    for kind, (struct, rows, numbers) in zip(KINDS, found, strict=True):
        if rows:
            names = (_STORED_AS.get(name, name) for name in struct.__struct_fields__)
            columns = dict(zip(names, zip(*rows, strict=True), strict=True))
            block.rows.append((kind, columns, np.array(numbers)))
    return block
