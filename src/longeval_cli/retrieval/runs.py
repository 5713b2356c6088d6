"""Writing rankings as a TREC run, in a folder with a manifest that says how it was made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from pyarrow import csv

from longeval_cli import __version__
from longeval_cli.indexing.analysis import Analysis, library_versions
from longeval_cli.indexing.index import own_manifest
from longeval_cli.indexing.search import Ranking
from longeval_cli.support.columns import places_within, text_bytes
from longeval_cli.support.files import Json, fingerprint, sha256, write_folder, write_json

RUN_FORMAT = "longeval-run"
_BATCH_LINES = 50_000
_COLUMNS = pa.schema(
    {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int64(), "score": pa.float64()}
)


@dataclass(frozen=True)
class RunFiles:
    """TREC files, by the name of their system."""

    runs: dict[str, Path]

    def to_table(self) -> pa.Table:
        """Every result of every run: system, query_id, doc_id, rank and score."""
        tables = []
        for name, path in self.runs.items():
            table = _read_own(path)
            tables.append(table.add_column(0, "system", pa.repeat(name, len(table))))
        return pa.concat_tables(tables)


def _read_own(path: Path) -> pa.Table:
    start = own_manifest(path.parent, RUN_FORMAT).get("header", "")
    # Arrow's own memory: a thread of its reader that frees Python's at exit aborts the program.
    with pa.OSFile(str(path)) as stream:
        lines = stream.read_buffer()[len(start.encode()) :]
    if not len(lines):
        return _COLUMNS.empty_table()
    return csv.read_csv(
        pa.BufferReader(lines),
        csv.ReadOptions(column_names=["query_id", "Q0", "doc_id", "rank", "score", "tag"]),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=_COLUMNS, include_columns=_COLUMNS.names),
    )


def _header(tag: str, collection: str, method: Json) -> str:
    """ir_metadata: YAML in comments. It names no time, machine or path, so equal runs stay so."""
    content = {
        "schema-version": "0.1",
        "tag": tag,
        "platform": {"software": {"retrieval toolkit": [f"longeval-cli=={__version__}"]}},
        "method": {"automatic": True, **method},
        "data": {"test collection": {"name": collection}},
    }
    lines = yaml.safe_dump(content, sort_keys=False).splitlines()
    return "".join(f"# {line}\n" for line in ["ir_metadata.start", *lines, "ir_metadata.end"])


def describe_analysis(analysis: Analysis) -> Json:
    settings, versions = analysis.settings(), library_versions()
    stemmer, stopwords = settings["stemmer"], settings["stopwords"]
    return {
        "tokenizer": f"longeval-cli, Unicode {versions['unicode']}",
        "stemmer": stemmer if stemmer == "none" else f"{stemmer}, PyStemmer {versions['stemmer']}",
        "stopwords": f"{len(stopwords)} words, digest {fingerprint(stopwords)[:12]}",
        "fields": settings["fields"],
    }


def save_run(
    path: Path,
    write: Callable[[BinaryIO], list[str]],
    *,
    inputs: str,
    method: Json,
    collection: str | None = None,
    reuse: bool = True,
) -> tuple[bool, list[str]]:
    """Make `runs/<name>/run.txt` current. Return whether it was, and the queries without results.

    `write` is `write_run` or the like, and `inputs` a digest of what it reads. `method` is that
    section of ir_metadata. Given the name of a `collection`, the run starts with such a header.
    """
    name, before = path.parent.name, own_manifest(path.parent, RUN_FORMAT)
    start = "" if collection is None else _header(name, collection, method)
    settings = {"inputs": inputs, "model": name, "method": method, "header": start}
    same = reuse and all(before.get(key) == value for key, value in settings.items())
    if same and path.is_file() and before.get("sha256") == sha256(path):
        return True, before["queries_without_results"]
    with write_folder(path.parent, replace=bool(before)) as partial:
        with open(partial / path.name, "wb") as stream:
            stream.write(start.encode())
            unanswered = write(stream)
        manifest = {
            "format": RUN_FORMAT,
            "tool_version": __version__,
            **settings,
            "sha256": sha256(partial / path.name),
            "queries_without_results": unanswered,
        }
        write_json(partial / "manifest.json", manifest)
    return False, unanswered


def write_run(stream: BinaryIO, rankings: Iterable[tuple[str, Ranking]], tag: str) -> list[str]:
    """Write `query Q0 document rank score tag` lines, and return the queries without any."""
    unanswered = []
    batch: dict[str, Ranking] = {}
    lines = 0
    for query_id, ranking in rankings:
        if not len(ranking.scores):
            unanswered.append(query_id)
            continue
        batch[query_id] = ranking
        lines += len(ranking.scores)
        if lines >= _BATCH_LINES:
            stream.write(_lines(batch, tag))
            batch, lines = {}, 0
    if batch:
        stream.write(_lines(batch, tag))
    return unanswered


def _lines(batch: dict[str, Ranking], tag: str) -> memoryview:
    text = pa.large_string()
    sizes = np.array([len(ranking.scores) for ranking in batch.values()])
    starts = pa.array([f"{query_id} Q0" for query_id in batch], text)
    scores = np.concatenate([ranking.scores for ranking in batch.values()])
    lines = pc.binary_join_element_wise(
        starts.take(np.repeat(np.arange(len(sizes)), sizes)),
        pa.concat_arrays([ranking.ids for ranking in batch.values()]),
        pa.array(places_within(sizes) + 1).cast(text),
        pa.array(scores).cast(text),  # the fewest digits that read back as the same number
        pa.scalar(f"{tag}\n", text),
        pa.scalar(" ", text),
    )
    return text_bytes(lines)[0].data
