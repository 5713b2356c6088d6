"""Opening released snapshots. Every file is checked against the manifest before it is read."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path

import msgspec

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import Json, read_json, read_text, sha256
from longeval_cli.snapshot.contents import documents_in, queries_file, read_queries
from longeval_cli.snapshot.label_file import QUERY_LABELS, QueryLabels, parse_labels
from longeval_cli.snapshot.manifest import MANIFEST, QRELS, QUERIES, TOPICS
from longeval_cli.snapshot.timeline import FORMAT, FORMAT_VERSION
from longeval_cli.snapshot.topics.records import Topic, read_topics
from longeval_cli.times import to_datetime, to_micros


class _Shard(msgspec.Struct):
    path: str
    records: int


class _Documents(msgspec.Struct):
    path: str
    shards: list[_Shard]


class _Withheld(msgspec.Struct):
    files: dict[str, str]


class _Manifest(msgspec.Struct):
    """The part of a manifest that reading relies on."""

    snapshot: str
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    files: dict[str, str]
    documents: _Documents | None
    withheld: _Withheld | None = None


class Snapshot:
    """One released snapshot. Files are read when first needed, and never written."""

    name: str
    folder: Path
    manifest: Json
    start: datetime
    end: datetime  # exclusive

    def __init__(self, folder: Path, withheld: Path | None = None) -> None:
        self.folder = folder
        self.manifest = _read_manifest(folder)
        try:
            self._listed = msgspec.convert(self.manifest, _Manifest)
            self.start = to_datetime(to_micros(self._listed.start))
            self.end = to_datetime(to_micros(self._listed.end))
        except ValueError as error:
            raise InputError(
                f"{folder / MANIFEST} is damaged: {error}. Copy the snapshot again."
            ) from error
        self.name = self._listed.snapshot
        self._withheld = withheld
        self._verified: set[Path] = set()
        self._first_ids: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<Snapshot {self.name} in {self.folder}>"

    @cached_property
    def queries(self) -> dict[str, str]:
        """Query texts by id."""
        self._verify(self.folder, queries_file(self.folder).name, self._listed.files)
        return read_queries(self.folder)

    @cached_property
    def query_labels(self) -> QueryLabels:
        """Values by label and query id, such as `["frequency"][query_id]`. Often there are none."""
        if not self.manifest.get("query_labels"):
            return {}
        path = self._verify(self.folder, QUERY_LABELS, self._listed.files)
        with read_text(path) as stream:
            try:
                return parse_labels(enumerate(stream, 1))[1]
            except ValueError as error:
                raise InputError(f"{path}: {error}. Export the snapshot again.") from error

    @property
    def is_withheld(self) -> bool:
        """Whether it was released without its qrels."""
        return self._listed.withheld is not None

    @property
    def has_qrels(self) -> bool:
        """False if they are withheld, and their folder was not given."""
        return not self.is_withheld or self._withheld is not None

    @property
    def qrels_path(self) -> Path:
        """The verified TREC file, for `evaluate` and other tools."""
        return self._revealing("qrels", QRELS)

    def _revealing(self, what: str, name: str) -> Path:
        if self._listed.withheld is None:
            return self._verify(self.folder, name, self._listed.files)
        if self._withheld is None:
            raise InputError(
                f"The {what} of {self.name} are withheld. If you have them, name the folder that "
                f"holds {self.name}/{name} with --withheld (in Python, withheld=)."
            )
        return self._verify(self._withheld / self.name, name, self._listed.withheld.files)

    @cached_property
    def qrels(self) -> dict[str, dict[str, int]]:
        """Grades by query id and document id."""
        from longeval_cli.evaluation.inputs import read_qrels  # loads numpy

        return read_qrels(self.qrels_path)

    @property
    def has_topics(self) -> bool:
        """False if it has none, or they are withheld and their folder was not given."""
        return bool(self.manifest.get("topics")) and self.has_qrels

    @cached_property
    def topics(self) -> dict[str, Topic]:
        """Topics by query id. They reveal the qrels, and are withheld along with them."""
        if not self.manifest.get("topics"):
            raise InputError(
                f"{self.name} was released without topics. "
                "Its publisher can add them with: longeval-cli export snapshot --topics"
            )
        return read_topics(self._revealing("topics", TOPICS))

    @property
    def has_documents(self) -> bool:
        return self._listed.documents is not None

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

    def _packed(self) -> _Documents:
        if self._listed.documents is None:
            raise InputError(
                f"{self.name} was released without documents. "
                "Its publisher can add them with: longeval-cli export snapshot --documents"
            )
        return self._listed.documents

    def _shards(self) -> list[str]:
        documents = self._packed()
        return [f"{documents.path}/{shard.path}" for shard in documents.shards]

    def _read(self, shards: Iterable[str]) -> Iterator[Json]:
        return documents_in(self._verify(self.folder, name, self._listed.files) for name in shards)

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


def open_snapshot(folder: str | Path, withheld: str | Path | None = None) -> Snapshot:
    """Open one snapshot's folder. `withheld` is the folder that `--withhold-qrels` filled."""
    if withheld is not None and not Path(withheld).is_dir():
        raise InputError(f"{withheld} is not a folder. Name the one with the withheld qrels.")
    return Snapshot(Path(folder), None if withheld is None else Path(withheld))


def open_release(root: str | Path, withheld: str | Path | None = None) -> list[Snapshot]:
    """A release's snapshots, earliest first. Given one snapshot's folder, just that one."""
    root = Path(root)
    if is_snapshot(root):
        return [open_snapshot(root, withheld)]
    snapshots: dict[str, Snapshot] = {}
    for folder in filter(is_snapshot, sorted(root.glob("[!.]*"))):
        snapshot = open_snapshot(folder, withheld)
        if (first := snapshots.setdefault(snapshot.name, snapshot)) is not snapshot:
            raise InputError(f"{first.folder} and {folder} both hold {first.name}. Remove one.")
    if not snapshots:
        raise InputError(
            f"{root} holds no snapshot. Name a release's folder or one snapshot's, "
            "such as release or release/snapshot-1."
        )
    return sorted(snapshots.values(), key=lambda snapshot: snapshot.start)


def is_snapshot(folder: Path) -> bool:
    """A snapshot that lost its manifest counts, so that a release cannot silently get shorter."""
    if (folder / MANIFEST).is_file():
        return read_json(folder / MANIFEST).get("format") == FORMAT
    return (folder / QUERIES).is_file()


def _read_manifest(folder: Path) -> Json:
    path = folder / MANIFEST
    manifest = read_json(path) if path.is_file() else {}
    if manifest.get("format") != FORMAT:
        raise InputError(
            f"{folder} holds no snapshot's {MANIFEST}. "
            "Name one whole snapshot's folder, such as release/snapshot-1."
        )
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this longeval-cli reads {FORMAT_VERSION}. "
            "Export the snapshot again, or use the version that wrote it."
        )
    return manifest
