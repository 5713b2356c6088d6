"""Finding a parser, and reading one log file with it into checked rows. A cluster does so too."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from longeval_cli.logs import records
from longeval_cli.logs.checks import checked
from longeval_cli.logs.formats.longeval import LongEvalParser
from longeval_cli.logs.formats.mapping.parser import MappingParser
from longeval_cli.logs.formats.mapping.sql import SqlParser
from longeval_cli.logs.formats.ubi import UbiParser
from longeval_cli.logs.formats.yandex import YandexParser
from longeval_cli.logs.impressions import count_records, packed, sizes
from longeval_cli.logs.logfiles import unpack
from longeval_cli.logs.records import KINDS, BaseLogParser, Block, ColumnParser, Kind
from longeval_cli.store.segments import PARSED
from longeval_cli.support import plugins
from longeval_cli.support.columns import run_starts
from longeval_cli.support.errors import InputError, PluginError, one_of
from longeval_cli.support.files import checked_encoding, transcoded

PARSERS = {"longeval": LongEvalParser, "ubi": UbiParser, "yandex": YandexParser}
AnyParser = BaseLogParser | Path | str

_BLOCK_BYTES = 8 * 2**20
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


def read_log(
    source: "BufferedReader[Any]",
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
    path = PurePath(file)
    if path.suffix.lower() in (".gz", ".zst") and not source.peek(1):
        raise EOFError("it has no bytes, not even a header")  # a download that failed
    for place, name, stream in unpack(source, file, path.name):
        start = stream.peek(8)[:8]  # type: ignore[attr-defined]
        first, understood = None, False
        parquet = start.startswith(b"PAR1") and getattr(parser, "reads_parquet", False)
        try:
            for block in _blocks(parser, stream, place, name, parquet, min(size, limit or size)):
                batch = _checked(block, place, kinds, limit)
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


def _blocks(
    parser: BaseLogParser, stream: BinaryIO, place: str, name: str, parquet: bool, size: int
) -> Iterator[Block]:
    with plugins.guard():
        parser = copy.deepcopy(parser)
    # A plug-in that finds its own records gets the bytes as they are, unless told an encoding.
    if not parquet and (isinstance(parser, ColumnParser) or parser.encoding != "utf-8"):
        stream = transcoded(stream, place, parser.encoding)
    if isinstance(parser, ColumnParser):
        blocks = parser.blocks(stream, name)
        with ThreadPoolExecutor(1) as pool:  # the next block is parsed while this one is checked
            coming = pool.submit(next, blocks, None)
            while block := coming.result():
                coming = pool.submit(next, blocks, None)
                yield block
        return
    found = iter(parser.records(stream, name))
    for first in found:
        some = chain([first], islice(found, size - 1))
        yield records.parse_records(parser.parse, some, place, _BLOCK_BYTES)


def _checked(block: Block, place: str, kinds: Collection[Kind], limit: int | None) -> ParsedBatch:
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


def cut_short(file: object, error: BaseException) -> str:
    return f"{file} cannot be read to its end: {error}. Use a whole copy."


def _why_nothing_parsed(place: str, start: bytes, encoding: str) -> str:
    if not start.startswith((*_BINARY,)):
        with suppress(InputError):
            start = transcoded(BytesIO(start), place, encoding).read(3).replace(b"\r", b"")
    causes = (cause for sign, cause in (_BINARY | _LAYOUTS).items() if start.startswith(sign))
    cause = next(causes, "it is in another format than --parser reads")
    return f"No line of {place} could be read. Most likely {cause}."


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
        return records.FunctionParser(parser)
    raise PluginError(
        f"{path}: `parser` should be a function of one line, or a BaseLogParser with a `parse` "
        "method. See docs/logs.md."
    )
