"""What a parser is, what it makes of a log, and the limits on that."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, BinaryIO, Literal

import msgspec

from longeval_cli.support.files import transcoded
from longeval_cli.support.query_ids import query_id as query_id
from longeval_cli.support.tabular import MAX_LINE
from longeval_cli.support.times import Time

MAX_RANKING = 10_000
MAX_RANK = 20_000
IMPRESSION = "impression"
UNTIMED = 0  # the time of an interaction for which the log has none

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
