"""What is published and who is forgotten. It lies beside the collection, to outlive any output."""

from pathlib import Path

import msgspec

from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import read_json, remove_partials, sha256, write_json

_FORMAT, _FORMAT_VERSION = "longeval-publications", 1


class Basis(msgspec.Struct, omit_defaults=True):
    """What one version of a snapshot has taken into account."""

    forgotten: set[str] = set()  # users who are not in it, or about whom a decision was made
    kept: set[str] = set()  # its queries that stay, although a review sheet removes them
    grades: str = ""  # a digest of the collection's judgments and model grades for it
    searches: int = 0  # in its period, less forgotten ones. A database with as many has its log.
    labels: str = ""  # a digest of the settings that made its click labels


class Publication(msgspec.Struct, omit_defaults=True):
    snapshot: str
    folder: str  # in `release`
    manifest: str  # its SHA-256, which covers every other file, withheld ones too
    basis: Basis
    withheld: str | None = None  # `withhold_qrels` at the time
    decisions: list[str] = []  # the reasons for which it was left as it is


class _Content(msgspec.Struct):
    format: str
    format_version: int
    publications: list[Publication] = []  # in the order of publication
    forgotten: set[str] = set()  # digests of user ids
    forgotten_searches: set[str] = set()  # marks of theirs, which may bear a browser's id
    logs: set[str] = set()  # the collection's `logs` at any publication, which may now be gone
    reviewed: set[str] = set()  # the queries that review sheets labelled then


class Record:
    def __init__(self, collection: Path) -> None:
        self.path = collection.with_suffix(".published.json")
        self.content = _Content(_FORMAT, _FORMAT_VERSION)
        if self.path.exists():
            try:
                self.content = msgspec.convert(read_json(self.path), _Content)
            except msgspec.ValidationError as error:
                raise InputError(f"{self.path} is damaged: {error}. Restore it.") from error
        if (self.content.format, self.content.format_version) != (_FORMAT, _FORMAT_VERSION):
            raise InputError(f"{self.path} was written by a newer longeval-cli. Upgrade this one.")

    @property
    def newest(self) -> dict[str, Publication]:
        """Each published snapshot's newest version, by name."""
        return {each.snapshot: each for each in self.content.publications}

    def save(self) -> None:
        remove_partials(self.path.parent, {self.path.name})
        write_json(self.path, msgspec.to_builtins(self.content, order="deterministic"))

    def open(self, release: Path, withheld: Path | None) -> dict[str, Snapshot]:
        """The published versions by folder, each found unchanged. One that a later version has
        replaced may be gone. Withheld qrels are in `withheld`, or where they were."""
        return {
            each.folder: self._open(each, release / each.folder, withheld)
            for each in self.content.publications
            if (release / each.folder).exists() or each is self.newest[each.snapshot]
        }

    def _open(self, published: Publication, folder: Path, withheld: Path | None) -> Snapshot:
        def require(path: Path, digest: str) -> None:
            if not path.is_file() or sha256(path) != digest:
                state = "has changed" if path.exists() else "is missing"
                raise InputError(
                    f"{self.path} says that {folder.name} is published, and {path} {state}. "
                    "Restore it from your upload or a backup: it is never built again."
                )

        require(folder / MANIFEST, published.manifest)
        manifest = read_json(folder / MANIFEST)
        for name, digest in manifest["files"].items():
            require(folder / name, digest)
        if published.withheld is None:
            return open_snapshot(folder)
        if not (withheld and (withheld / folder.name).exists()):
            withheld = self.path.parent / Path(published.withheld).expanduser()
        for name, digest in manifest["withheld"]["files"].items():
            require(withheld / folder.name / name, digest)
        return open_snapshot(folder, withheld)
