"""Parsing log files on Spark's executors: their records, and notes on what was read."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path, PurePath, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from longeval_cli.engine.base import Step
from longeval_cli.engine.spark import Spark, Tables, mapped
from longeval_cli.logs.batches import ParsedBatch
from longeval_cli.logs.impressions import count_types
from longeval_cli.logs.logfiles import READ_ERRORS, find_files
from longeval_cli.logs.reader import cut_short, read_log
from longeval_cli.logs.records import BaseLogParser
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import checked_encoding

_PACKED = (".gz", ".tgz", ".zst", ".tar")
_LARGEST_WHOLE = 2**31 - 2**20  # Spark holds such a file in one Java array
# Spark passes over names that start with _ or . and takes some characters for a pattern.
_MISREAD_BY_SPARK = re.compile(r"/[_.][^/]*$|\._COPYING_$|[][{}*?\\:%]")

_NOTES = pa.schema(
    [*((name, pa.string()) for name in ("note", "name", "example")), ("count", pa.int64())]
)
_RECORDS = pa.unify_schemas([SEARCHES, INTERACTIONS, _NOTES])
# Each kind of record, and a column that no other kind has.
_KINDS = (
    ("parsed_searches", SEARCHES, "query"),
    ("parsed_interactions", INTERACTIONS, "doc_id"),
    ("notes", _NOTES, "note"),
)


def parse_logs(engine: Spark, paths: Iterable[Path | str], parser: BaseLogParser) -> None:
    """Keep `records`, and name its parts `parsed_searches`, `parsed_interactions` and `notes`."""
    spark = engine.session
    in_lines = "\n".encode(checked_encoding(parser.encoding)) == b"\n"  # unlike UTF-16
    files = _find_logs(spark, paths, stateless=parser.stateless and in_lines)
    parts = []
    if files.split:
        # As bytes, since Spark would replace those that are not UTF-8.
        lines = spark.read.text(files.split)
        lines = lines.select("_metadata.file_path", f.col("value").cast("binary"))
        parts.append(mapped(lines, partial(_parse_lines, parser), _RECORDS))
    if files.streamed:
        tasks = spark.range(len(files.streamed), numPartitions=len(files.streamed))
        parts.append(mapped(tasks, partial(_parse_paths, parser, files.streamed), _RECORDS))
    if files.fetched:
        contents = spark.read.format("binaryFile").load(files.fetched).select("path", "content")
        parts.append(mapped(contents, partial(_parse_contents, parser), _RECORDS))
    engine.name("records", reduce(DataFrame.union, parts), keep=True)
    for name, schema, own in _KINDS:
        columns = ", ".join(schema.names)
        engine.run(Step(name, f"SELECT {columns} FROM records WHERE {own} IS NOT NULL"))


@dataclass
class _LogFiles:
    split: list[str] = field(default_factory=list)  # lines that any task can parse
    streamed: list[str] = field(default_factory=list)  # paths that every executor can open
    fetched: list[str] = field(default_factory=list)  # remote files that Spark reads whole


def _find_logs(spark: SparkSession, paths: Iterable[Path | str], *, stateless: bool) -> _LogFiles:
    """A path is a local file or folder, or else anything that Spark can list."""
    local, remote = [], {}
    for path in map(str, paths):
        if Path(path).exists():
            local.append(path)
            continue
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        listed = reader.load(path).select("path", "length").collect()
        if not listed:
            raise InputError(f"{path} holds no files.")
        for uri, length in listed:
            if uri.startswith("file:"):
                local.append(uri.removeprefix("file:"))
            else:
                remote[uri] = length
    files = _LogFiles()
    for name in (str(file.absolute()) for file in find_files(local)):
        if stateless and not name.lower().endswith(_PACKED) and not _MISREAD_BY_SPARK.search(name):
            files.split.append(f"file://{name}")
        else:
            files.streamed.append(name)
    for uri, length in sorted(remote.items()):
        literal = re.sub(r"[][{}*?\\]", r"\\\g<0>", uri)
        if stateless and not PurePosixPath(uri.removesuffix(".gz")).name.lower().endswith(_PACKED):
            files.split.append(literal)
        elif length <= _LARGEST_WHOLE:
            files.fetched.append(literal)
        else:
            raise InputError(
                f"{uri} must be read by one task, since it is an archive or the parser is not "
                "stateless, and Spark hands over no file above 2 GB. Split it, or mount its folder."
            )
    return files


def _parse_lines(parser: BaseLogParser, tables: Tables) -> Tables:
    for table in tables:
        for file in pc.unique(table["file_path"]).to_pylist():
            lines = table["value"].filter(pc.equal(table["file_path"], file)).to_pylist()
            stream = io.BufferedReader(io.BytesIO(b"\n".join(lines)))
            unpacked = PurePath(file).name.removesuffix(".gz")
            # Whether any line can be read is a question for the whole file, asked of the notes.
            for batch in read_log(stream, unpacked, parser, lambda _: None):
                yield from _tables(batch, file, numbered=False)


def _parse_paths(parser: BaseLogParser, paths: list[str], tables: Tables) -> Tables:
    for table in tables:
        for (number,) in rows(table):
            try:
                stream = open(paths[number], "rb")  # noqa: SIM115 - `_parse_file` closes it
            except OSError as error:
                raise InputError(
                    f"An executor cannot open {paths[number]}: {error.strerror}. Put the logs "
                    "where every executor finds them under the same path."
                ) from error
            yield from _parse_file(parser, paths[number], stream)


def _parse_contents(parser: BaseLogParser, tables: Tables) -> Tables:
    for table in tables:
        for file, content in rows(table):
            yield from _parse_file(parser, file, io.BufferedReader(io.BytesIO(content)))


def _parse_file(parser: BaseLogParser, file: str, stream: io.BufferedReader) -> Tables:
    def refuse(problem: str) -> None:
        raise InputError(problem)

    try:
        with stream:
            for batch in read_log(stream, file, parser, refuse):
                yield from _tables(batch, file, numbered=True)
    except READ_ERRORS as error:
        raise InputError(cut_short(file, error)) from error


def _tables(batch: ParsedBatch, file: str, *, numbered: bool) -> Tables:
    yield batch.searches
    yield batch.interactions
    yield pa.table(list(zip(*_notes(batch, file, numbered), strict=True)), schema=_NOTES)


def _notes(batch: ParsedBatch, file: str, numbered: bool) -> Iterator[tuple[object, ...]]:
    examples = {
        reject.reason: str(reject) if numbered else f"{file}: {reject.reason}: {reject.detail}"
        for reject in reversed(batch.rejects)
    }
    yield "read", "records", None, batch.records
    yield "read", "searches", None, len(batch.searches)
    yield "understood", file, next(reversed(examples.values()), None), int(batch.understood)
    for kind, count in count_types(batch.interactions).items():
        yield "types", kind, None, count
    for reason, count in batch.skipped.items():
        yield "skipped", reason, None, count
    for reason, count in Counter(reject.reason for reject in batch.rejects).items():
        yield "rejected", reason, examples[reason], count
