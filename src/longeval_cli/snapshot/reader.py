"""The one reader of snapshots, and of other collections' folders as they are.

A snapshot's files are checked against its manifest before they are read.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from longeval_cli import __version__
from longeval_cli.snapshot.contents import (
    BY_PEOPLE,
    QueryLabels,
    distinct_queries,
    documents_in,
    parse_labels,
    parse_model_grades,
    queries_in,
    queries_of,
    sorted_by_id,
    tagged_topics,
    with_abstract,
)
from longeval_cli.snapshot.manifest import (
    CLICK_LABELS,
    FORMAT,
    FORMAT_VERSIONS,
    JUDGMENTS,
    MANIFEST,
    MODEL_GRADES,
    QRELS,
    QUERIES,
    QUERY_LABELS,
    TOPICS,
    Documents,
    Manifest,
    folder_name,
    has_manifest,
    typed,
    withheld_home,
)
from longeval_cli.snapshot.originals import (
    Original,
    dates,
    files_of_documents,
    is_original,
    original,
    queries_file,
    to_convert,
)
from longeval_cli.snapshot.topics import Topic, parse_topics
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.files import Json, read_json, read_text, sha256
from longeval_cli.support.times import to_datetime, to_micros

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class _Frame(Protocol):
    """An Arrow table, or a data frame."""

    @property
    def columns(self) -> Any: ...


Queries = str | Path | Mapping[Any, str] | _Frame

# Fixed, since documents differ in their other fields, and a column has one type.
TABLES = {
    "queries": {"query_id": "string", "text": "string"},
    "documents": dict.fromkeys(("doc_id", "title", "abstract", "full_text", "details"), "string"),
    "qrels": {"query_id": "string", "doc_id": "string", "relevance": "int64"},
}
_DOCUMENT_KEYS = ("id", "title", "abstract", "fullText")
_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 8_000_000

_Row = tuple[str | int | None, ...]


class Snapshot:
    """One released snapshot. Files are read when first needed, and never written."""

    name: str
    version: int
    folder: Path
    manifest: Json
    facts: Manifest  # the same, typed
    start: datetime  # the start of 1970 if it is not dated, as is the end
    end: datetime  # exclusive

    def __init__(self, folder: Path, withheld: Path | None = None) -> None:
        self.folder = folder
        self.manifest = self._described()
        try:
            self.facts = typed(self.manifest)
            self.start = to_datetime(to_micros(self.facts.start) if self.is_dated else 0)
            self.end = to_datetime(to_micros(self.facts.end) if self.is_dated else 0)
        except ValueError as error:
            raise InputError(
                f"{folder / MANIFEST} is damaged: {error}. Copy the snapshot again."
            ) from error
        self.name, self.version = self.facts.snapshot, self.facts.version
        self._withheld = withheld
        self._verified: set[Path] = set()
        self._first_ids: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<Snapshot {self.name} in {self.folder}>"

    def _described(self) -> Json:
        return _read_manifest(self.folder)

    @property
    def is_imported(self) -> bool:
        """Whether others made it. Then it has no log, and all its qrels count as judgments."""
        return self.facts.imported is not None

    @property
    def is_dated(self) -> bool:
        return bool(self.facts.start)

    @cached_property
    def queries(self) -> dict[str, str]:
        """Query texts by id."""
        return queries_in(self.verified(queries_file(self.folder).name))

    @cached_property
    def query_labels(self) -> QueryLabels:
        """Values by label and query id, such as `["frequency"][query_id]`. Often there are none."""
        if not self.facts.query_labels:
            return {}
        return _parsed(self.verified(QUERY_LABELS), parse_labels)[1]

    @property
    def is_withheld(self) -> bool:
        """Whether it was released without its qrels."""
        return self.facts.withheld is not None

    @property
    def has_qrels(self) -> bool:
        """False if they are withheld, and their folder was not given."""
        return not self.is_withheld or self._withheld is not None

    @property
    def qrels_path(self) -> Path:
        """The verified TREC file, for `evaluate` and other tools."""
        return self.revealing(QRELS)

    @cached_property
    def qrels(self) -> dict[str, dict[str, int]]:
        """Grades by query id and document id: judgments where there are any, else click labels."""
        return self._grades(QRELS)

    @cached_property
    def click_labels(self) -> dict[str, dict[str, int]]:
        """The grades from clicks alone."""
        if self.is_imported:
            return {}
        return self._grades(CLICK_LABELS) if self.has_judgments else self.qrels

    @property
    def has_judgments(self) -> bool:
        """Whether people's grades are in its qrels, withheld or not."""
        return self.is_imported or JUDGMENTS in self.facts.revealing

    @cached_property
    def judgments(self) -> dict[str, dict[str, int]]:
        """People's grades, on their own scale. Often there are none."""
        return self._grades(JUDGMENTS) if self.has_judgments else {}

    @cached_property
    def model_grades(self) -> dict[str, dict[str, float]]:
        """Model-labelled grades, which are never in the qrels. Often there are none."""
        if MODEL_GRADES not in self.facts.revealing:
            return {}
        return _parsed(self.revealing(MODEL_GRADES), parse_model_grades)

    def _grades(self, name: str) -> dict[str, dict[str, int]]:
        from longeval_cli.evaluation.inputs import read_qrels  # loads numpy

        return read_qrels(self.revealing(name))

    @property
    def has_topics(self) -> bool:
        """False if it has none, or they are withheld and their folder was not given."""
        return bool(self.facts.topics) and self.has_qrels

    @cached_property
    def topics(self) -> dict[str, Topic]:
        """Topics by query id. They reveal the qrels, and are withheld along with them."""
        if not self.facts.topics:
            how = " Its publisher can add them with: longeval-cli export snapshot --topics"
            how *= not self.is_imported
            raise InputError(f"{self.name} was released without topics.{how}")
        return _parsed(self.revealing(TOPICS), parse_topics)

    @property
    def has_documents(self) -> bool:
        return self.facts.documents is not None

    @property
    def document_count(self) -> int:
        return sum(shard.records for shard in self._packed().shards)

    def documents(self) -> Iterator[Json]:
        """Stream the documents, in the order of their ids."""
        return self._read(self._shards())

    def document(self, doc_id: str) -> Json:
        """One document, or a KeyError. For many, `lookup` is faster."""
        return self.lookup([doc_id])[doc_id]

    def lookup(self, doc_ids: Iterable[str]) -> dict[str, Json]:
        """The documents that exist among `doc_ids`, by id.

        Shards are sorted by id, so a binary search finds the ones to read, and needs no index.
        """
        if isinstance(doc_ids, str):
            raise TypeError("lookup takes several ids. For one, call document.")
        shards = self._shards()
        found = {}
        for after, group in groupby(
            sorted(set(doc_ids)), lambda doc_id: bisect_right(shards, doc_id, key=self._first_id)
        ):
            wanted = set(group)
            last = max(wanted)
            for document in self._read([shards[after - 1]] if after else []):
                if document["id"] in wanted:
                    found[document["id"]] = document
                if document["id"] >= last:
                    break
        return found

    def to_table(self, part: Literal["queries", "qrels", "documents"]) -> "pa.Table":
        """One part as an Arrow table, with the column names of ir_datasets and ir_measures.

        A document's `details` are its other fields, as JSON text.
        """
        return self.to_batches(part).read_all()

    def to_batches(self, part: str) -> "pa.RecordBatchReader":
        """`to_table` as a stream, for documents that do not fit into memory."""
        import pyarrow as pa

        rows: Iterable[_Row]
        if part == "queries":
            rows = self.queries.items()
        elif part == "qrels":
            rows = ((query, *pair) for query, each in self.qrels.items() for pair in each.items())
        elif part == "documents":
            rows = map(_document_row, self.documents())
        else:
            raise InputError(f"A snapshot has no table {part!r}. {one_of(part, TABLES)}")
        schema = pa.schema(TABLES[part].items())
        batches = (pa.record_batch([*zip(*b, strict=True)], schema=schema) for b in _batches(rows))
        return pa.RecordBatchReader.from_batches(schema, batches)

    def document_files(self) -> list[Path]:
        """The shards, verified."""
        return [self.verified(name) for name in self._shards()]

    def verified(self, name: str) -> Path:
        """A public file, checked against the manifest."""
        return self._verify(self.folder, name, self.facts.files)

    def revealing(self, name: str) -> Path:
        """A file that tells of the labels, withheld or not, checked against the manifest."""
        if self.facts.withheld is None:
            return self.verified(name)
        if self._withheld is None:
            raise InputError(
                f"The {'topics' if name == TOPICS else 'qrels'} of {self.name} are withheld. If "
                f"you have them, name the folder that holds {folder_name(self.name, self.version)}"
                f"/{name} with --withheld."
            )
        home = withheld_home(self._withheld, self.facts)
        return self._verify(home, name, self.facts.withheld.files)

    def _packed(self) -> Documents:
        if self.facts.documents is None:
            raise InputError(
                f"{self.name} was released without documents. "
                "Its publisher can add them with: longeval-cli export snapshot --documents"
            )
        return self.facts.documents

    def _shards(self) -> list[str]:
        documents = self._packed()
        return [f"{documents.path}/{shard.path}" for shard in documents.shards]

    def _read(self, shards: Iterable[str]) -> Iterator[Json]:
        return documents_in(map(self.verified, shards))

    def _first_id(self, shard: str) -> str:
        if shard not in self._first_ids:
            self._first_ids[shard] = next(self._read([shard]))["id"]
        return self._first_ids[shard]

    def _verify(self, folder: Path, name: str, checksums: dict[str, str]) -> Path:
        path, manifest = folder / name, self.folder / MANIFEST
        if path in self._verified:
            return path
        if name not in checksums or Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(
                f"{manifest} lists no file {shorten(name)} inside the snapshot. "
                "Restore the snapshot as it was released."
            )
        if not path.is_file():
            raise InputError(f"{path} is missing, though {manifest} lists it. Copy it there.")
        if (actual := sha256(path)) != checksums[name]:
            raise InputError(
                f"{path} is not the file that was released: its SHA-256 is {actual}, and "
                f"{manifest} expects {checksums[name]}. Copy it again."
            )
        self._verified.add(path)
        return path


class Unconverted(Snapshot):
    """Another collection's folder, as it is. It has no checksums, and its documents no order."""

    def __init__(self, folder: Path, files: Original) -> None:
        self.files = files
        super().__init__(folder)

    def _described(self) -> Json:
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSIONS[-1],
            "tool": {"name": "longeval-cli", "version": __version__},
            "snapshot": self.folder.resolve().name,
            **dates(self.folder),
            "imported": {"layout": self.files.layout},
            "relevance": {"discretizer": {}},
            "counts": {"queries": len(self.queries)},
            "statistics": {"per_query": {}},
            "documents": {"shards": [], "text_fields": ["title", "abstract", "fullText"]},
            "topics": {"generator": vars(BY_PEOPLE)} if self._with_topics else None,
            "files": {},
        }

    @cached_property
    def queries(self) -> dict[str, str]:
        path = self.files.queries
        if topics := self._tagged:
            return distinct_queries(path, ((n, t.query_id, t.title) for n, t in topics))
        queries = queries_in(path, self.files.encoding)
        if self.files.layout != "beir" or not self.has_qrels:
            return queries
        # BEIR keeps the queries of all splits in one file.
        if not (of_split := {key: text for key, text in queries.items() if key in self.qrels}):
            raise InputError(f"{self.qrels_path} names no query of {path}. Ids must match exactly.")
        return of_split

    @cached_property
    def _tagged(self) -> list[tuple[int, Topic]]:
        """The topics, under the ids of the qrels, where TREC's 051 is 51."""
        if self.files.layout != "trec":
            return []
        judged = {key.lstrip("0"): key for key in self.qrels} if self.has_qrels else {}
        return [
            (line, replace(topic, query_id=judged.get(topic.query_id.lstrip("0"), topic.query_id)))
            for line, topic in tagged_topics(self.files.queries, self.files.encoding)
        ]

    @property
    def _with_topics(self) -> bool:
        return any(topic.description or topic.narrative for _, topic in self._tagged)

    @cached_property
    def topics(self) -> dict[str, Topic]:
        return {t.query_id: t for _, t in self._tagged} if self._with_topics else super().topics

    @property
    def has_qrels(self) -> bool:
        return self.files.qrels is not None

    def revealing(self, name: str) -> Path:
        if self.files.qrels is None:
            raise InputError(f"{self.folder} holds no qrels.txt or qrels/test.tsv to score with.")
        return self.files.qrels

    @cached_property
    def document_count(self) -> int:
        return sum(1 for _ in self._unordered())

    def documents(self) -> Iterator[Json]:
        return sorted_by_id(self._unordered())

    def lookup(self, doc_ids: Iterable[str]) -> dict[str, Json]:
        wanted = set(doc_ids)
        found = (document for document in self._unordered() if document["id"] in wanted)
        return {document["id"]: document for document in islice(found, len(wanted))}

    def document_files(self) -> list[Path]:
        return self.files.documents

    def _unordered(self) -> Iterator[Json]:
        return map(with_abstract, documents_in(self.files.documents, self.files.encoding))


def open_snapshot(folder: str | Path, withheld: str | Path | None = None) -> Snapshot:
    """Open one snapshot's folder, or one in BEIR's or LongEval's layout.

    `withheld` is the folder that `--withhold-qrels` filled.
    """
    if withheld is not None and not Path(withheld).is_dir():
        raise InputError(f"{withheld} is not a folder. Name the one with the withheld qrels.")
    if is_original(folder := Path(folder)):
        return Unconverted(folder, original(folder))
    return Snapshot(folder, None if withheld is None else Path(withheld))


def open_release(root: str | Path, withheld: str | Path | None = None) -> list[Snapshot]:
    """Each snapshot's newest version, earliest first. Given one snapshot's folder, just that."""
    root = Path(root)
    if is_snapshot(root):
        return [open_snapshot(root, withheld)]
    snapshots: dict[tuple[str, int], Snapshot] = {}
    for folder in filter(is_snapshot, sorted(root.glob("[!.]*"))):
        snapshot = open_snapshot(folder, withheld)
        if (first := snapshots.setdefault((snapshot.name, snapshot.version), snapshot)) != snapshot:
            raise InputError(f"{first.folder} and {folder} both hold {first.name}. Remove one.")
    if not snapshots:
        raise InputError(
            f"{root} holds no snapshot. Name a release's folder or one snapshot's, "
            "such as release or release/snapshot-1."
        )
    newest = {name: snapshots[name, version] for name, version in sorted(snapshots)}
    return sorted(newest.values(), key=lambda snapshot: snapshot.start)


def is_snapshot(folder: Path) -> bool:
    """A snapshot that lost its manifest counts, so that a release cannot silently get shorter."""
    if is_original(folder):
        return True
    return has_manifest(folder) if (folder / MANIFEST).is_file() else (folder / QUERIES).is_file()


def folder_of(snapshot: str | Path | Snapshot) -> Path:
    return snapshot.folder if isinstance(snapshot, Snapshot) else Path(snapshot)


def read_queries(source: Queries) -> dict[str, str]:
    """Texts by id. A folder is a snapshot, or a bare one with no manifest to check them against."""
    if not isinstance(source, str | Path):
        return queries_of(source)
    if not (path := Path(source)).exists():
        raise InputError(f"{path} does not exist. Name a snapshot, or a file of queries.")
    if not path.is_dir():
        return queries_in(path)
    whole = has_manifest(path) or ((path / "qrels").is_dir() and is_original(path))
    return open_snapshot(path).queries if whole else queries_in(queries_file(path))


def qrels_in(path: str) -> str:
    """The qrels of a folder that `open_snapshot` takes. Any other path stays as it is."""
    return str(open_snapshot(path).qrels_path) if is_snapshot(Path(path)) else path


def document_files(folder: Path) -> list[Path]:
    """A snapshot's verified shards, or the files of another folder's documents. Maybe none."""
    if has_manifest(folder):
        snapshot = Snapshot(folder)
        return snapshot.document_files() if snapshot.has_documents else []
    return files_of_documents(folder)


def read_documents(folder: Path) -> Iterator[Json]:
    return documents_in(document_files(folder))


def _document_row(document: Json) -> _Row:
    details = {key: value for key, value in document.items() if key not in _DOCUMENT_KEYS}
    return (*map(document.get, _DOCUMENT_KEYS), json.dumps(details, ensure_ascii=False))


def _batches(rows: Iterable[_Row]) -> Iterator[list[_Row]]:
    batch: list[_Row] = []
    characters = 0
    for row in rows:
        batch.append(row)
        characters += sum(len(cell) for cell in row if isinstance(cell, str))
        if len(batch) >= _BATCH_ROWS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _parsed(path: Path, parse: Callable[[Iterable[tuple[int, str]]], T]) -> T:
    with read_text(path) as stream:
        try:
            return parse(enumerate(stream, 1))
        except ValueError as error:
            raise InputError(f"{path}: {error}. Export the snapshot again.") from error


def _read_manifest(folder: Path) -> Json:
    path = folder / MANIFEST
    if not has_manifest(folder):
        advice = "Name one whole snapshot's folder, such as release/snapshot-1."
        raise InputError(f"{folder} holds no snapshot's {MANIFEST}. {to_convert(folder) or advice}")
    manifest = read_json(path)
    if (version := manifest.get("format_version")) not in FORMAT_VERSIONS:
        raise InputError(
            f"{path} has format version {version}, and this longeval-cli reads 2 and 3. "
            "Export the snapshot again, or use the version that wrote it."
        )
    return manifest
