"""Finding a parser, and reading one log file with it into checked rows. A cluster does so too."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from io import BufferedReader, BytesIO
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from longeval_cli.logs.batches import (
    ColumnParser,
    ParsedBatch,
    checked_batch,
    in_threads,
    parse_records,
)
from longeval_cli.logs.formats.longeval import LongEvalParser
from longeval_cli.logs.formats.mapping.parser import MappingParser
from longeval_cli.logs.formats.mapping.sql import SqlParser
from longeval_cli.logs.formats.ubi import UbiParser
from longeval_cli.logs.formats.yandex import YandexParser
from longeval_cli.logs.logfiles import unpack
from longeval_cli.logs.records import KINDS, BaseLogParser, FunctionParser, Kind
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, one_of
from longeval_cli.support.files import checked_encoding, transcoded

_BINARY = {
    b"\x1f\x8b": "it is gzipped, and its name should end in .gz",
    b"\x28\xb5\x2f\xfd": "it is zstd-compressed, and its name should end in .zst",
    b"PK\x03\x04": "it is a zip file or a workbook, and should be unpacked or saved as CSV",
    b"BZh": "it is bzip2-compressed, and should be unpacked",
    b"\xfd7zXZ": "it is xz-compressed, and should be unpacked",
    b"PAR1": "it is Parquet, which needs a mapping file as --parser",
}
_LAYOUTS = {
    b"[": "it is one JSON array, and should have one record a line",
    b"{\n": "its JSON is spread over lines, and should have one record a line",
}


def read_log(
    packed: "BufferedReader[Any]",
    file: str,
    parser: BaseLogParser,
    report: Callable[[str], None],
    kinds: Collection[Kind] = KINDS,
    size: int = 5000,
    limit: int | None = None,
) -> Iterator[ParsedBatch]:
    """Checked rows of the wanted `kinds`, up to the record with which `limit` are accepted.

    `report` is told of each log in the file of which no line could be read.
    """

    def batches(stream: BinaryIO, place: str, name: str, parquet: bool) -> Iterator[ParsedBatch]:
        with plugins.guard():
            fresh = copy.deepcopy(parser)
        # A plug-in that finds its own records gets the bytes as they are, unless told an encoding.
        if not parquet and (isinstance(fresh, ColumnParser) or fresh.encoding != "utf-8"):
            stream = transcoded(stream, place, fresh.encoding)
        if isinstance(fresh, ColumnParser):
            run = map if limit else in_threads
            tasks = fresh.blocks(stream, name)
            yield from run(lambda task: checked_batch(task(), place, kinds, limit), tasks)
            return
        records = iter(fresh.records(stream, name))
        while block := parse_records(fresh.parse, islice(records, min(size, limit or size)), place):
            yield checked_batch(block, place, kinds, limit)

    path = PurePath(file)
    if path.suffix.lower() in (".gz", ".zst") and not packed.peek(1):
        raise EOFError("it has no bytes, not even a header")  # a download that failed
    for place, name, stream in unpack(packed, file, path.name):
        start = stream.peek(8)[:8]  # type: ignore[attr-defined]
        first, understood = None, False
        parquet = start.startswith(b"PAR1") and getattr(parser, "reads_parquet", False)
        try:
            for batch in batches(stream, place, name, parquet):
                first = first or next(iter(batch.rejects), None)
                understood |= batch.understood
                yield batch
                if (limit := batch.left_of(limit)) == 0:
                    return
        except InputError:
            if understood or parquet or not start.startswith((*_BINARY,)):
                raise
            report(_why_nothing_parsed(place, start, parser.encoding))
        else:
            if first and not understood:
                report(f"{_why_nothing_parsed(place, start, parser.encoding)} The first: {first}")


def cut_short(file: object, error: BaseException) -> str:
    return f"{file} cannot be read to its end: {error}. Use a whole copy."


def _why_nothing_parsed(place: str, start: bytes, encoding: str) -> str:
    if not start.startswith((*_BINARY,)):
        with suppress(InputError):
            start = transcoded(BytesIO(start), place, encoding).read(3).replace(b"\r", b"")
    causes = (cause for sign, cause in (_BINARY | _LAYOUTS).items() if start.startswith(sign))
    cause = next(causes, "it is in another format than --parser reads")
    return f"No line of {place} could be read. Most likely {cause}."


PARSERS: dict[str, type[BaseLogParser]] = {
    "longeval": LongEvalParser,
    "ubi": UbiParser,
    "yandex": YandexParser,
}
AnyParser = BaseLogParser | Path | str


def as_parser(given: AnyParser, encoding: str | None = None) -> BaseLogParser:
    """A name or a path is loaded. The caller's own parser keeps its encoding."""
    parser = copy.copy(given) if isinstance(given, BaseLogParser) else load_parser(given)
    parser.encoding = checked_encoding(encoding or parser.encoding)
    return parser


def load_parser(name: str | Path) -> BaseLogParser:
    """A built-in parser by name, a mapping or SQL file's, or the `parser` of a Python file."""
    if name in PARSERS:
        return PARSERS[str(name)]()
    path = Path(name)
    if not path.suffix and not path.is_file():
        raise PluginError(f"{name} is neither a file nor a parser. {one_of(str(name), PARSERS)}")
    if (suffix := path.suffix.lower()) in (".yaml", ".yml", ".sql"):
        if not path.is_file():
            raise InputError(f"{path}: no such file.")
        return SqlParser(path) if suffix == ".sql" else MappingParser(path)
    parser = plugins.load(path, "parser")
    if isinstance(parser, type):
        with plugins.guard():
            parser = parser() if issubclass(parser, BaseLogParser) else None
    if isinstance(parser, BaseLogParser) and type(parser).parse is not BaseLogParser.parse:
        return parser
    if callable(parser):
        return FunctionParser(parser)
    raise PluginError(
        f"{path}: `parser` should be a function of one line, or a BaseLogParser with a `parse` "
        "method. See docs/logs.md."
    )
