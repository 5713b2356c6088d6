"""What is published and who is forgotten. It lies beside the collection, to outlive any output."""

from pathlib import Path
from typing import Self

import msgspec

from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import read_json, remove_partials, sha256, write_json
from longeval_cli.support.terminal import notice

_FORMAT = "longeval-publications", 1


class State(msgspec.Struct, dict=True):
    """What is kept in a JSON file between commands."""

    path, _seen = Path(), b""  # Without annotations these are no fields, and are not stored.

    def at(self, path: Path, remedy: str) -> Self:
        """What that file holds, or this one if there is none yet."""
        seen = path.read_bytes() if path.exists() else b""
        try:
            found = msgspec.convert(read_json(path), type(self)) if path.exists() else self
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {error}. {remedy}") from error
        found.path, found._seen = path, seen
        return found

    def require_current(self) -> None:
        """No lock covers the record, and `forget-user` may add to it at any time."""
        if self.path.exists() and self.path.read_bytes() != self._seen:
            raise InputError(f"{self.path} has just changed. Run this again.")

    def save(self) -> None:
        self.require_current()
        remove_partials(self.path.parent, {self.path.name})
        write_json(self.path, msgspec.to_builtins(self, order="deterministic"))
        self._seen = self.path.read_bytes()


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


class Register(State):
    format: str
    format_version: int
    publications: list[Publication] = []  # in the order of publication
    forgotten: set[str] = set()  # digests of user ids
    forgotten_searches: set[str] = set()  # marks of theirs, which may bear a browser's id
    logs: set[str] = set()  # the collection's `logs` at any publication, which may now be gone
    reviewed: set[str] = set()  # the queries that review sheets labelled then

    @property
    def newest(self) -> dict[str, Publication]:
        """Each published snapshot's newest version, by name."""
        return {each.snapshot: each for each in self.publications}

    def open(self, release: Path, withheld: Path | None) -> dict[str, Snapshot]:
        """The published versions by folder, each found unchanged. One that a later version has
        replaced may be gone. Withheld qrels are in `withheld`, or where they were."""
        found, newest = {}, self.newest
        for each in self.publications:
            if not (folder := release / each.folder).exists() and each is not newest[each.snapshot]:
                notice(f"{folder} is missing. As a later version replaces it, it may be.")
                continue
            self._require(folder, {MANIFEST: each.manifest})
            manifest, hidden = read_json(folder / MANIFEST), None
            self._require(folder, manifest["files"])
            if each.withheld is not None:
                was = self.path.parent / Path(each.withheld).expanduser()
                hidden = withheld if withheld and (withheld / each.folder).exists() else was
                self._require(hidden / each.folder, manifest["withheld"]["files"])
            found[each.folder] = open_snapshot(folder, hidden)
        return found

    def _require(self, folder: Path, digests: dict[str, str]) -> None:
        for name, digest in digests.items():
            if not (path := folder / name).is_file() or sha256(path) != digest:
                state = "has changed" if path.exists() else "is missing"
                raise InputError(
                    f"{self.path} says that {folder.name} is published, and {path} {state}. "
                    "Restore it from your upload or a backup: it is never built again."
                )


def read_record(collection: Path) -> Register:
    record = Register(*_FORMAT).at(collection.with_suffix(".published.json"), "Restore it.")
    if (record.format, record.format_version) != _FORMAT:
        raise InputError(f"{record.path} was written by a newer longeval-cli. Upgrade this one.")
    return record
