"""What a parser is, what it makes of a log, and the limits on that."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any, BinaryIO, Literal, TextIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.support.columns import Column, whole
from longeval_cli.support.files import transcoded
from longeval_cli.support.query_ids import query_id as query_id
from longeval_cli.support.tabular import MAX_LINE
from longeval_cli.support.times import Time

MAX_RANKING = 10_000
MAX_RANK = 20_000
MAX_QUERY_CHARACTERS = 10_000
MAX_TYPE_BYTES = 200
MAX_CONTEXT_BYTES = 10_000
IMPRESSION = "impression"
UNTIMED = 0  # the time of an interaction for which the log has none

Id = str | int
Kind = Literal["searches", "interactions"]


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


def made_search_ids(who: Column, micros: Column, queries: Column) -> pa.Array:
    """Ids for searches that have none, from their user (or session), time and query."""
    parts = (column.cast(pa.string()).fill_null("") for column in (who, micros, queries))
    keys = whole(pc.binary_join_element_wise(*parts, "\t")).dictionary_encode()
    return pa.array(map(_digest, keys.dictionary.to_pylist()), pa.string()).take(keys.indices)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:20]


_BLOCK = 2**16

Record = Search | Interaction | Rejection
Parsed = Record | Iterable[Record] | None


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
        return lines(text_of(stream, name))


class FunctionParser(BaseLogParser):
    def __init__(self, function: Callable[[str], Parsed]) -> None:
        self.parse = function  # type: ignore[assignment,method-assign]
        self.stateless = getattr(function, "stateless", False)


def text_of(stream: BinaryIO, name: str) -> TextIO:
    """With every kind of line end as a line feed."""
    return io.TextIOWrapper(transcoded(stream, name, "utf-8"), "utf-8")


def lines(text: TextIO, first: int = 1) -> Iterator[tuple[int, str | Rejection]]:
    """The lines that are not blank, without their ends. Memory is bounded by `MAX_LINE`."""
    return chain.from_iterable(_blocks(text, first))


def _blocks(text: TextIO, number: int) -> Iterator[Iterable[tuple[int, str | Rejection]]]:
    while block := text.read(_BLOCK):
        *whole, last = block.split("\n")
        rest = text.readline(MAX_LINE + 1)
        last += rest.removesuffix("\n")
        too_long = len(last) > MAX_LINE
        while too_long and rest and not rest.endswith("\n"):
            rest = text.readline(_BLOCK)
        whole.append("" if too_long else last)
        yield compress(enumerate(whole, number), map(str.strip, whole))
        number += len(whole)
        if too_long:
            yield [(number - 1, Rejection("line-too-long", f"over {MAX_LINE // 2**20} MiB"))]
