"""From the bytes of one log file to checked rows. The local import and a cluster both use it."""

import copy
from collections.abc import Callable, Collection, Iterator
from io import BufferedReader
from pathlib import PurePath
from typing import Any

from longeval_cli.logs.blocks import ColumnParser, parse_blocks
from longeval_cli.logs.logfiles import unpack
from longeval_cli.logs.parser import BaseLogParser
from longeval_cli.logs.parsing import KINDS, ParsedBatch, Reject, parse_batches
from longeval_cli.logs.records import Kind
from longeval_cli.support import plugins

_SIGNATURES = {
    b"\x1f\x8b": "it is gzipped, and its name should end in .gz",
    b"\x28\xb5\x2f\xfd": "it is zstd-compressed, and its name should end in .zst",
    b"\xff\xfe": "it is UTF-16, and should be saved as UTF-8",
    b"\xfe\xff": "it is UTF-16, and should be saved as UTF-8",
    b"PK\x03\x04": "it is a zip file or a workbook, and should be unpacked or saved as CSV",
    b"BZh": "it is bzip2-compressed, and should be unpacked",
    b"\xfd7zXZ": "it is xz-compressed, and should be unpacked",
    b"PAR1": "it is Parquet, which needs a mapping file as --parser",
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
    """`report` is told of each log in the file of which no line could be read."""
    path = PurePath(file)
    if path.suffix.lower() in (".gz", ".zst") and not packed.peek(1):
        raise EOFError("it has no bytes, not even a header")  # a download that failed
    for place, name, stream in unpack(packed, file, path.name):
        start = stream.peek(8)[:8]  # type: ignore[attr-defined]
        with plugins.guard():
            fresh = copy.deepcopy(parser)
        first, understood = None, False
        if isinstance(fresh, ColumnParser) and limit is None:
            batches = parse_blocks(fresh, fresh.blocks(stream, name), place, kinds, size)
        else:
            records = fresh.records(stream, name)
            batches = parse_batches(fresh.parse, records, place, kinds, size, limit)
        for batch in batches:
            limit = limit and max(limit - batch.accepted, 0)
            first = first or next(iter(batch.rejects), None)
            understood |= batch.understood
            yield batch
        if first and not understood:
            report(_why_nothing_parsed(place, start, first))


def cut_short(file: object, error: BaseException) -> str:
    return f"{file} cannot be read to its end: {error}. Use a whole copy."


def _why_nothing_parsed(place: str, start: bytes, first: Reject) -> str:
    start = start.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"")
    causes = (cause for signature, cause in _SIGNATURES.items() if start.startswith(signature))
    cause = next(causes, "it is in another format than --parser reads")
    return f"No line of {place} could be read. Most likely {cause}. The first: {first}"
