"""What a run is made from and into: a snapshot's texts, and a TREC file with a manifest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from pyarrow import csv

from longeval_cli import __version__
from longeval_cli.indexing.analysis import DEFAULT_FIELDS, field_texts
from longeval_cli.indexing.index import own_manifest
from longeval_cli.indexing.search import Ranking
from longeval_cli.snapshot.reader import document_files, read_documents
from longeval_cli.support.columns import text_bytes
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, sha256, write_folder, write_json

RUN_FORMAT = "longeval-run"
_COLUMNS = pa.schema({"query_id": "string", "doc_id": "string", "rank": "int64", "score": "double"})


class Texts:
    """Each document's id, and its fields joined by spaces. `used` counts those that had text."""

    def __init__(self, snapshot: Path, fields: tuple[str, ...]) -> None:
        self._snapshot, self.fields, self.used = snapshot, fields, Counter[str]()
        self.checksums = [sha256(path) for path in document_files(snapshot)]
        if not self.checksums:
            raise InputError(
                f"{snapshot} has no documents/*.jsonl[.gz] to search. "
                "Export the snapshot with `export snapshot --documents`."
            )

    def __iter__(self) -> Iterator[tuple[str, str]]:
        keys, place = set[str](), self._snapshot / "documents"
        for document in read_documents(self._snapshot):
            keys.update(document)
            texts = field_texts(document, self.fields)
            self.used.update(texts.keys())
            yield document["id"], " ".join(texts.values())
        if not keys:
            raise InputError(f"The files in {place} hold no documents.")
        missing = [name for name in self.fields if keys.isdisjoint(name.split("|"))]
        # One of the default fields is enough: nobody asked for the other.
        if len(missing) > (1 if self.fields == DEFAULT_FIELDS else 0):
            raise InputError(
                f"No document in {place} has the field {missing[0]!r}. "
                f"Set --fields. {one_of(missing[0], keys)}"
            )


@dataclass(frozen=True)
class RunFiles:
    """TREC files, by the name of their system."""

    runs: dict[str, Path]

    def to_table(self) -> pa.Table:
        """Every result of every run: system, query_id, doc_id, rank and score."""
        return pa.concat_tables(map(_read_own, self.runs, self.runs.values()))


def _read_own(name: str, path: Path) -> pa.Table:
    start, table = own_manifest(path.parent, RUN_FORMAT).get("header", ""), _COLUMNS.empty_table()
    # Arrow's own memory: a thread of its reader that frees Python's at exit aborts the program.
    with pa.OSFile(str(path)) as stream:
        lines = stream.read_buffer()[len(start.encode()) :]
    if len(lines):
        table = csv.read_csv(
            pa.BufferReader(lines),
            csv.ReadOptions(column_names=["query_id", "Q0", "doc_id", "rank", "score", "tag"]),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(column_types=_COLUMNS, include_columns=_COLUMNS.names),
        )
    return table.add_column(0, "system", pa.repeat(name, len(table)))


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


def current_run(path: Path, **settings: object) -> Json:
    """The run's manifest if it has these settings and the file is intact, or else an empty one."""
    before = own_manifest(path.parent, RUN_FORMAT)
    same = all(before.get(key) == value for key, value in settings.items())
    return before if same and path.is_file() and before.get("sha256") == sha256(path) else {}


def save_run(
    path: Path,
    write: Callable[[BinaryIO], list[str]],
    inputs: str,
    method: Json,
    collection: str | None,
    reuse: bool,
) -> tuple[bool, list[str]]:
    """Make `runs/<name>/run.txt` current. Return whether it was, and the queries without results.

    `write` is `write_run` or the like, and `inputs` a digest of what it reads. `method` is that
    section of ir_metadata. Given the name of a `collection`, the run starts with such a header.
    """
    name, ours = path.parent.name, bool(own_manifest(path.parent, RUN_FORMAT))
    start = "" if collection is None else _header(name, collection, method)
    settings = {"inputs": inputs, "model": name, "method": method, "header": start}
    if reuse and (before := current_run(path, **settings)):
        return True, before["queries_without_results"]
    with write_folder(path.parent, replace=ours) as partial:
        with open(partial / path.name, "wb") as stream:
            stream.write(start.encode())
            unanswered = write(stream)
        head = {"format": RUN_FORMAT, "tool_version": __version__}
        found = {"sha256": sha256(partial / path.name), "queries_without_results": unanswered}
        write_json(partial / "manifest.json", head | settings | found)
    return False, unanswered


def write_run(rankings: Iterable[tuple[str, Ranking]], tag: str, stream: BinaryIO) -> list[str]:
    """Write `query Q0 document rank score tag` lines, and return the queries without any."""
    unanswered, text = [], pa.large_string()
    ranks, end, space = pa.array([], text), pa.scalar(f"{tag}\n", text), pa.scalar(" ", text)
    for query_id, ranking in rankings:
        if not (count := len(ranking.scores)):
            unanswered.append(query_id)
            continue
        if count > len(ranks):
            ranks = pa.array(np.arange(count) + 1).cast(text)
        scores = pa.array(ranking.scores).cast(text)  # the fewest digits that read back the same
        cells = pa.scalar(f"{query_id} Q0", text), ranking.ids, ranks[:count], scores, end
        stream.write(text_bytes(pc.binary_join_element_wise(*cells, space))[0].data)
    return unanswered
