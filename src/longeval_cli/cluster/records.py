"""Parsing on the executors: a row per search and per interaction, and notes on the rest."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as f

from longeval_cli.cluster.files import LogFiles
from longeval_cli.cluster.spark import Tables, mapped
from longeval_cli.cluster.tally import Tally
from longeval_cli.logs.logfiles import READ_ERRORS
from longeval_cli.logs.parser import BaseLogParser
from longeval_cli.logs.parsing import ParsedBatch
from longeval_cli.logs.reading import cut_short, read_log
from longeval_cli.store.bulk import to_table
from longeval_cli.store.log import INTERACTIONS, SEARCHES
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError

_NOTES = pa.schema(
    [*((name, pa.string()) for name in ("note", "name", "example")), ("count", pa.int64())]
)
# A search has a `query`, an interaction a `doc_id`, and a note a `note`.
_RECORDS = pa.unify_schemas([SEARCHES, INTERACTIONS, _NOTES])
_NAMES_KEPT = 100  # of reasons and of interaction types: a broken parser may make any number


def parse_logs(spark: SparkSession, files: LogFiles, parser: BaseLogParser) -> DataFrame:
    parts = []
    if files.split:
        # As bytes, so that the parser's own checks meet text that is not UTF-8.
        lines = spark.read.text(files.split)
        lines = lines.select("_metadata.file_path", f.col("value").cast("binary"))
        parts.append(mapped(lines, partial(_parse_lines, parser), _RECORDS))
    if files.streamed:
        tasks = spark.range(len(files.streamed), numPartitions=len(files.streamed))
        parts.append(mapped(tasks, partial(_parse_paths, parser, files.streamed), _RECORDS))
    if files.fetched:
        contents = spark.read.format("binaryFile").load(files.fetched).select("path", "content")
        parts.append(mapped(contents, partial(_parse_contents, parser), _RECORDS))
    return reduce(DataFrame.union, parts)


def _parse_lines(parser: BaseLogParser, tables: Tables) -> Tables:
    for table in tables:
        for file in pc.unique(table["file_path"]).to_pylist():
            lines = table["value"].filter(pc.equal(table["file_path"], file)).to_pylist()
            stream = io.BufferedReader(io.BytesIO(b"\n".join(lines)))
            unpacked = PurePath(file).name.removesuffix(".gz")
            # Whether any line can be read is a question for the whole file; see `tally`.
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
    yield to_table(batch.searches, SEARCHES)
    yield to_table([*batch.interactions, *batch.alternatives], INTERACTIONS)
    yield to_table(list(_notes(batch, file, numbered)), _NOTES)


def _notes(batch: ParsedBatch, file: str, numbered: bool) -> Iterator[tuple[object, ...]]:
    examples = {
        reject.reason: str(reject) if numbered else f"{file}: {reject.reason}: {reject.detail}"
        for reject in reversed(batch.rejects)
    }
    yield "read", "records", None, batch.records
    yield "read", "searches", None, len(batch.searches)
    yield "understood", file, next(reversed(examples.values()), None), int(batch.understood)
    for kind, count in Counter(row[2] for row in batch.interactions).items():
        yield "types", kind, None, count
    for reason, count in batch.skipped.items():
        yield "skipped", reason, None, count
    for reason, count in Counter(reject.reason for reject in batch.rejects).items():
        yield "rejected", reason, examples[reason], count


def tally(records: DataFrame, click_types: Iterable[str]) -> Tally:
    """Add up the notes, and refuse a file of which no line could be read."""
    notes = records.where("note IS NOT NULL").groupBy("note", "name")
    sums = notes.agg(f.sum("count").alias("count"), f.min("example").alias("example"))
    telling = sums.where("note <> 'understood' OR (count = 0 AND example IS NOT NULL)")
    first = (f.col("name").isin(*click_types).desc(), f.desc("count"), "name")
    place = f.row_number().over(Window.partitionBy("note").orderBy(*first))
    found: dict[str, dict[str, int]] = {n: {} for n in ("read", "types", "skipped", "rejected")}
    examples = []
    kept = telling.withColumn("place", place).where(f"place <= {_NAMES_KEPT}").drop("place")
    for note, name, count, example in sorted(kept.collect(), key=lambda row: (-row[2], row[1])):
        if note == "understood":
            raise InputError(
                f"No line of {name} could be read. Most likely it is in another format than "
                f"--parser reads. For example: {example}"
            )
        found[note][name] = count
        examples += [example] if example else []
    read = found.pop("read")
    return Tally(read.get("records", 0), read.get("searches", 0), **found, examples=examples)
