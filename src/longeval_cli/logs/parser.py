"""What a parser is, and how a log's bytes become its records."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress
from typing import Any, BinaryIO, TextIO

from longeval_cli.logs.records import Interaction, Rejection, Search
from longeval_cli.support.files import transcoded
from longeval_cli.support.tabular import MAX_LINE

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
        return lines(as_text(stream, name))


class FunctionParser(BaseLogParser):
    def __init__(self, function: Callable[[str], Parsed]) -> None:
        self.parse = function  # type: ignore[assignment,method-assign]
        self.stateless = getattr(function, "stateless", False)


def as_text(stream: BinaryIO, name: str) -> TextIO:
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
