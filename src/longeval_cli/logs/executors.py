"""Parsing log files on Spark's executors: their records, and notes on what was read."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as f

from longeval_cli.engine.contract import Step
from longeval_cli.engine.spark import Spark, Tables, mapped
from longeval_cli.logs.impressions import count_types
from longeval_cli.logs.logfiles import READ_ERRORS, find_files
from longeval_cli.logs.parsers import ParsedBatch, cut_short, read_log
from longeval_cli.logs.records import BaseLogParser
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import checked_encoding

_PACKED = (".gz", ".tgz", ".zst", ".tar")
_LARGEST_WHOLE = 2**31 - 2**20  # Spark holds such a file in one Java array
# Spark passes over names that start with _ or . and takes some characters for a pattern.
_MISREAD_BY_SPARK = re.compile(r"/[_.][^/]*$|\._COPYING_$|[][{}*?\\:%]")

_NOTES = pa.schema({"note": "string", "name": "string", "example": "string", "count": "int64"})
_RECORDS = pa.unify_schemas([SEARCHES, INTERACTIONS, _NOTES])
_KINDS = {  # with a column that no other kind has
    "parsed_searches": (SEARCHES, "query"),
    "parsed_interactions": (INTERACTIONS, "doc_id"),
    "notes": (_NOTES, "note"),
}


def parse_logs(engine: Spark, paths: Iterable[Path | str], parser: BaseLogParser) -> None:
    """Keep `records`, and name its parts `parsed_searches`, `parsed_interactions` and `notes`."""
    spark, parts = engine.session, []
    in_lines = "\n".encode(checked_encoding(parser.encoding)) == b"\n"  # unlike UTF-16
    split, streamed, fetched = _find_logs(spark, paths, stateless=parser.stateless and in_lines)
    if split:  # as bytes, since Spark would replace those that are not UTF-8
        lines = spark.read.text(split).select("_metadata.file_path", f.col("value").cast("binary"))
        parts.append(mapped(lines, partial(_parse_lines, parser), _RECORDS))
    whole = [spark.range(len(streamed), numPartitions=len(streamed))] if streamed else []
    if fetched:
        whole.append(spark.read.format("binaryFile").load(fetched).select("path", "content"))
    parts += [mapped(files, partial(_parse_files, parser, streamed), _RECORDS) for files in whole]
    engine.name("records", reduce(DataFrame.union, parts), keep=True)
    for name, (schema, own) in _KINDS.items():
        columns = ", ".join(schema.names)
        engine.run(Step(name, f"SELECT {columns} FROM records WHERE {own} IS NOT NULL"))


def _find_logs(
    spark: SparkSession, paths: Iterable[Path | str], *, stateless: bool
) -> tuple[list[str], list[str], list[str]]:
    """The files whose lines any task can parse, those that every executor can open, and the remote
    ones that Spark reads whole. A path is a local file or folder, or anything that Spark can list.
    """
    local, split, streamed, fetched = [], [], [], []
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
    found: set[Row] = set()
    for path in map(str, paths):
        if Path(path).exists():
            local.append(path)
        elif listed := reader.load(path).select("path", "length").collect():
            found.update(listed)
        else:
            raise InputError(f"{path} holds no files.")
    for uri, length in sorted(found):
        literal = re.sub(r"[][{}*?\\]", r"\\\g<0>", uri)
        if uri.startswith("file:"):
            local.append(uri.removeprefix("file:"))
        elif stateless and not uri.removesuffix(".gz").lower().endswith(_PACKED):
            split.append(literal)
        elif length <= _LARGEST_WHOLE:
            fetched.append(literal)
        else:
            raise InputError(
                f"{uri} must be read by one task, since it is an archive or the parser is not "
                "stateless, and Spark hands over no file above 2 GB. Split it, or mount its folder."
            )
    for name in (str(file.absolute()) for file in find_files(local)):
        if stateless and not name.lower().endswith(_PACKED) and not _MISREAD_BY_SPARK.search(name):
            split.append(f"file://{name}")
        else:
            streamed.append(name)
    return split, streamed, fetched


def _parse_lines(parser: BaseLogParser, tables: Tables) -> Tables:
    for table in tables:
        for file in pc.unique(table["file_path"]).to_pylist():
            lines = table["value"].filter(pc.equal(table["file_path"], file)).to_pylist()
            stream = io.BufferedReader(io.BytesIO(b"\n".join(lines)))
            # Whether any line can be read is a question for the whole file, asked of the notes.
            for batch in read_log(stream, file.removesuffix(".gz"), parser, lambda _: None):
                yield _records(batch, file, numbered=False)


def _parse_files(parser: BaseLogParser, paths: list[str], tables: Tables) -> Tables:
    """A row is a file's name and its content, or else its place among `paths`."""

    def refuse(problem: str) -> None:
        raise InputError(problem)

    for name, *content in chain.from_iterable(map(rows, tables)):
        file = name if content else paths[name]
        if not content and not os.access(file, os.R_OK):
            refuse(
                f"An executor cannot open {file}. Put the logs where every executor finds them "
                "under the same path."
            )
        try:
            with io.BufferedReader(io.BytesIO(*content) if content else io.FileIO(file)) as stream:
                for batch in read_log(stream, file, parser, refuse):
                    yield _records(batch, file, numbered=True)
        except READ_ERRORS as error:
            refuse(cut_short(file, error))


def _records(batch: ParsedBatch, file: str, *, numbered: bool) -> pa.Table:
    examples = {
        reject.reason: str(reject) if numbered else f"{file}: {reject.reason}: {reject.detail}"
        for reject in reversed(batch.rejects)
    }
    rejected = Counter(reject.reason for reject in batch.rejects)
    notes = [
        ("read", "records", None, batch.records),
        ("read", "searches", None, len(batch.searches)),
        ("understood", file, next(reversed(examples.values()), None), int(batch.understood)),
        *(("types", kind, None, n) for kind, n in count_types(batch.interactions).items()),
        *(("skipped", reason, None, n) for reason, n in batch.skipped.items()),
        *(("rejected", reason, examples[reason], n) for reason, n in rejected.items()),
    ]
    noted = pa.table([*zip(*notes, strict=True)], schema=_NOTES)
    return pa.concat_tables([batch.searches, batch.interactions, noted], promote_options="default")
