"""The one reader of snapshots, and of other collections' folders as they are.

A snapshot's files are checked against its manifest before they are read.
"""

import gzip
import zlib
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Union

import msgspec

from longeval_cli.snapshot import contents, originals
from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.contents import QueryLabels, documents_in, queries_in
from longeval_cli.snapshot.datasets import record_batches
from longeval_cli.snapshot.manifest import JUDGMENTS, MANIFEST, QRELS, TOPICS, has_manifest
from longeval_cli.snapshot.originals import Original, is_original, queries_file
from longeval_cli.snapshot.topics import BY_PEOPLE, Topic
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json, read_json, read_text, sha256
from longeval_cli.support.times import to_datetime, to_micros

if TYPE_CHECKING:
    import pyarrow as pa

    from longeval_cli.evaluation.trec.table import DataFrame

T = TypeVar("T")
Queries = Union[str, Path, Mapping[Any, str], "DataFrame"]


class Snapshot:
    """One released snapshot. Files are read when first needed, and never written."""

    name: str
    version: int
    folder: Path
    manifest: Json
    facts: spec.Manifest  # the same, typed
    start: datetime  # the start of 1970 if it is not dated, as is the end
    end: datetime  # exclusive
    is_dated: bool
    is_imported: bool  # others made it, so it has no log
    is_judged: bool  # it is imported, and all its qrels are people's grades
    is_withheld: bool  # it was released without its qrels
    has_qrels: bool  # False if they are withheld, and their folder was not given
    has_topics: bool  # likewise, or if it has none
    has_judgments: bool  # people's grades are in its qrels, withheld or not
    has_documents: bool

    def __init__(self, folder: Path, withheld: Path | None = None) -> None:
        self.folder, self._withheld = folder, withheld
        self.manifest = self._described()
        try:
            self.facts = facts = spec.typed(self.manifest)
            self.start = to_datetime(to_micros(facts.start) if facts.start else 0)
            self.end = to_datetime(to_micros(facts.end) if facts.start else 0)
        except ValueError as error:
            raise damaged(folder / MANIFEST, f"is damaged: {error}") from error
        self.name, self.version, self.is_dated = facts.snapshot, facts.version, bool(facts.start)
        self.is_imported, self.is_withheld = bool(facts.imported), bool(facts.withheld)
        self.is_judged = facts.imported is not None and facts.imported.is_judged
        self.has_qrels = not self.is_withheld or withheld is not None
        self.has_topics = self.has_qrels and bool(facts.topics)
        self.has_judgments = self.is_judged or JUDGMENTS in facts.revealing
        self.has_documents = bool(facts.documents)
        self._verified: set[Path] = set()
        self._first_ids: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<Snapshot {self.name} in {self.folder}>"

    def _described(self) -> Json:
        if not has_manifest(folder := self.folder):
            advice = originals.to_convert(folder) or "Name a whole one, such as release/snapshot-1."
            raise InputError(f"{folder} holds no snapshot's {MANIFEST}. {advice}")
        manifest = read_json(folder / MANIFEST)
        if (version := manifest.get("format_version")) not in spec.FORMAT_VERSIONS:
            raise InputError(
                f"{folder / MANIFEST} has format version {version}, and this longeval-cli reads 2 "
                "and 3. Export the snapshot again, or use the version that wrote it."
            )
        return manifest

    @cached_property
    def queries(self) -> dict[str, str]:
        """Query texts by id."""
        return queries_in(self.verified(queries_file(self.folder).name))

    @cached_property
    def query_labels(self) -> QueryLabels:
        """Values by label and query id, such as `["frequency"][query_id]`. Often there are none."""
        if not self.facts.query_labels:
            return {}
        return _parsed(self.verified(spec.QUERY_LABELS), contents.parse_labels)[1]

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
        if self.is_judged:
            return {}
        return self._grades(spec.CLICK_LABELS) if self.has_judgments else self.qrels

    @cached_property
    def judgments(self) -> dict[str, dict[str, int]]:
        """People's grades, on their own scale. Often there are none."""
        return self._grades(JUDGMENTS) if self.has_judgments else {}

    @cached_property
    def model_grades(self) -> dict[str, dict[str, float]]:
        """Model-labelled grades, which are never in the qrels. Often there are none."""
        if not self.facts.relevance.model_grades:
            return {}
        return _parsed(self.revealing(spec.MODEL_GRADES), contents.parse_model_grades)

    def _grades(self, name: str) -> dict[str, dict[str, int]]:
        from longeval_cli.evaluation.inputs import read_qrels  # loads numpy

        return read_qrels(self.revealing(name))

    @cached_property
    def topics(self) -> dict[str, Topic]:
        """Topics by query id. They reveal the qrels, and are withheld along with them."""
        if not self.facts.topics:
            raise self._without("topics")
        return _parsed(self.revealing(TOPICS), contents.parse_topics)

    @property
    def document_count(self) -> int:
        return sum(self.shards().values())

    def documents(self, skip: Container[str] = ()) -> Iterator[Json]:
        """Stream the documents, in the order of their ids. `skip` names shards to leave out."""
        return documents_in(self._files(skip))

    def document_ids(self, skip: Container[str] = ()) -> set[str]:
        """Those of `documents`, several times as fast."""
        return set(chain.from_iterable(map(_ids_in, self._files(skip))))

    def document(self, doc_id: str) -> Json:
        """One document, or a KeyError. For many, `lookup` is faster."""
        return self.lookup([doc_id])[doc_id]

    def lookup(self, doc_ids: Iterable[str]) -> dict[str, Json]:
        """The documents that exist among `doc_ids`, by id."""
        if isinstance(doc_ids, str):
            raise TypeError("lookup takes several ids. For one, call document.")
        wanted = set(doc_ids)
        found = (document for document in self._around(wanted) if document["id"] in wanted)
        return {document["id"]: document for document in islice(found, len(wanted))}

    def to_table(self, part: Literal["queries", "qrels", "documents"]) -> "pa.Table":
        """One part as an Arrow table, with the column names of ir_datasets and ir_measures.

        A document's `details` are its other fields, as JSON text.
        """
        return self.to_batches(part).read_all()

    def to_batches(self, part: str) -> "pa.RecordBatchReader":
        """`to_table` as a stream, for documents that do not fit into memory."""
        return record_batches(self, part)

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
                "you have them, name the folder that holds "
                f"{spec.folder_name(self.name, self.version)}/{name} with --withheld."
            )
        home = spec.withheld_home(self._withheld, self.facts)
        return self._verify(home, name, self.facts.withheld.files)

    def _without(self, part: str) -> InputError:
        how = f" Its publisher can add them with: longeval-cli export snapshot --{part}"
        return InputError(f"{self.name} was released without {part}.{how * (not self.is_imported)}")

    def shards(self) -> dict[str, int]:
        """The number of documents in each, by its name. An unconverted collection has none."""
        if (packed := self.facts.documents) is None:
            raise self._without("documents")
        return {f"{packed.path}/{shard.path}": shard.records for shard in packed.shards}

    def shards_also_in(self, other: "Snapshot") -> dict[str, int]:
        """Those that hold the same bytes there, as inherited documents often do."""
        theirs = set(other.facts.files.values())
        return {
            name: n for name, n in self.shards().items() if self.facts.files.get(name) in theirs
        }

    def _files(self, skip: Container[str]) -> Iterator[Path]:
        """A shard that is skipped is checked all the same."""
        verified = ((name, self.verified(name)) for name in self.shards())
        return (path for name, path in verified if name not in skip)

    def _around(self, ids: set[str]) -> Iterator[Json]:
        """Shards are sorted by id, so a binary search finds those to read, and needs no index."""
        shards = list(self.shards())
        ends = {bisect_right(shards, each, key=self._first_id): each for each in sorted(ids)}
        for after, last in ends.items():
            for document in documents_in([self.verified(shards[after - 1])] if after else []):
                yield document
                if document["id"] >= last:
                    break

    def _first_id(self, shard: str) -> str:
        if shard not in self._first_ids:
            self._first_ids[shard] = next(documents_in([self.verified(shard)]))["id"]
        return self._first_ids[shard]

    def _verify(self, folder: Path, name: str, checksums: dict[str, str]) -> Path:
        if (path := folder / name) in self._verified:
            return path
        if name not in checksums or Path(name).anchor or ".." in Path(name).parts:
            fault = f"lists no file {shorten(name)} inside the snapshot"
            raise damaged(self.folder / MANIFEST, fault)
        if not path.is_file():
            raise damaged(path, "is missing, though the manifest lists it")
        if (actual := sha256(path)) != checksums[name]:
            raise damaged(path, f"is not the file that was released: its SHA-256 is {actual}")
        self._verified.add(path)
        return path


class Unconverted(Snapshot):
    """Another collection's folder, as it is. It has no checksums, and its documents no order."""

    def __init__(self, folder: Path, files: Original) -> None:
        self.files = files
        self.queries, self._topics = files.read_queries(self.qrels if files.qrels else ())
        if self._topics:
            self.topics = self._topics
        super().__init__(folder)
        self.has_qrels = files.qrels is not None

    def _described(self) -> Json:
        return spec.head(spec.FORMAT_VERSIONS[-1]) | {
            "snapshot": self.folder.resolve().name,
            **originals.dates(self.folder),
            "imported": {"layout": self.files.layout},
            "relevance": {"discretizer": {}},
            "counts": {"queries": len(self.queries)},
            "statistics": {"per_query": {}},
            "documents": {"shards": [], "text_fields": list(spec.TEXT_FIELDS)},
            "topics": {"generator": vars(BY_PEOPLE)} if self._topics else None,
            "files": {},
        }

    def revealing(self, name: str) -> Path:
        if self.files.qrels is None:
            raise InputError(f"{self.folder} holds no qrels.txt or qrels/test.tsv to score with.")
        return self.files.qrels

    @cached_property
    def document_count(self) -> int:
        return len(self.document_ids())

    def documents(self, skip: Container[str] = ()) -> Iterator[Json]:
        return self.files.by_id()

    def document_ids(self, skip: Container[str] = ()) -> set[str]:
        return {document["id"] for document in self.files.unordered()}

    def _around(self, ids: set[str]) -> Iterator[Json]:
        return self.files.unordered()


def open_snapshot(folder: str | Path, withheld: str | Path | None = None) -> Snapshot:
    """Open one snapshot's folder, or one in BEIR's or LongEval's layout.

    `withheld` is the folder that `--withhold-qrels` filled.
    """
    if withheld is not None and not Path(withheld).is_dir():
        raise InputError(f"{withheld} is not a folder. Name the one with the withheld qrels.")
    if is_original(folder := Path(folder)):
        return Unconverted(folder, originals.original(folder))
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
        raise InputError(f"{root} holds no snapshot. Name a release's folder, or one snapshot's.")
    newest = {name: snapshots[name, version] for name, version in sorted(snapshots)}
    return sorted(newest.values(), key=lambda snapshot: snapshot.start)


def is_snapshot(folder: Path) -> bool:
    """A snapshot that lost its manifest counts, so that a release cannot silently get shorter."""
    lost = (folder / spec.QUERIES).is_file() and not (folder / MANIFEST).is_file()
    return lost or has_manifest(folder) or is_original(folder)


def folder_of(snapshot: str | Path | Snapshot) -> Path:
    return snapshot.folder if isinstance(snapshot, Snapshot) else Path(snapshot)


def language_of(folder: Path) -> str:
    return Snapshot(folder).facts.language if has_manifest(folder) else "english"


def read_queries(source: Queries) -> dict[str, str]:
    """Texts by id. A folder is a snapshot, or a bare one with no manifest to check them against."""
    if not isinstance(source, str | Path):
        return contents.queries_of(source)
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
    if not has_manifest(folder):
        return originals.files_of_documents(folder)
    snapshot = Snapshot(folder)
    return [*map(snapshot.verified, snapshot.shards())] if snapshot.has_documents else []


def read_documents(folder: Path) -> Iterator[Json]:
    return documents_in(document_files(folder))


def read_document_ids(folder: Path) -> set[str]:
    if not has_manifest(folder):
        return {document["id"] for document in read_documents(folder)}
    return snapshot.document_ids() if (snapshot := Snapshot(folder)).has_documents else set()


def _ids_in(shard: Path) -> list[str]:
    """A verified shard is UTF-8 as we wrote it, so it skips `read_text`, which takes longer."""
    try:
        with gzip.open(shard) as lines:
            return [*map(contents.id_in, lines)]
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise damaged(shard, f"is damaged: {error}") from error


def _parsed(path: Path, parse: contents.Parser[T]) -> T:
    with read_text(path) as stream:
        try:
            return contents.parsed(stream, parse)
        except ValueError as error:
            raise damaged(path, f"is damaged at {error}") from error


def damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Restore the snapshot as it was released.")
