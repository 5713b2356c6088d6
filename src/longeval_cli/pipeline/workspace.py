"""A build's output folder, and its steps.

Only what we wrote, and nobody has changed since, is ever replaced.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from longeval_cli import __version__
from longeval_cli.indexing.models import BASELINES
from longeval_cli.pipeline.record import Basis, Register, State
from longeval_cli.snapshot.manifest import MANIFEST, is_litter
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.store import cache
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import (
    Json,
    fingerprint,
    read_json,
    remove_partials,
    sha256,
    write_folder,
)
from longeval_cli.support.terminal import logger

T = TypeVar("T")
_Call = Callable[[], object]


class Steps:
    """Noted in the database's cache. Their results are files, or other tables.

    A `scope` keeps apart the builds that share a database. `done` names what was redone.
    """

    def __init__(self, db: Database, scope: str = "") -> None:
        self.db, self.own_database, self._scope = db, not scope, scope
        self.done: list[str] = []

    def run(
        self, name: str, inputs: object, outputs: _Call, action: _Call, *, quiet: bool = False
    ) -> bool:
        """Do `action`, unless `inputs` and `outputs()` are as they were after it last ran."""
        entry = cache.peek(self.db, key := self._key(name))
        if entry and entry.digest == fingerprint(__version__, inputs, outputs()):
            return False
        if not quiet:
            self.announce(name)
        action()
        cache.put(self.db, key, fingerprint(__version__, inputs, outputs()), {})
        return True

    def announce(self, name: str) -> None:
        logger.info(name)
        self.done.append(name)

    def figures(self, name: str, inputs: object, kind: type[T], compute: Callable[[], T]) -> T:
        """What `compute` gave for these inputs. `forget-user` drops it, as it may name queries."""
        entry = cache.step(
            self.db,
            f"figures/{self._scope}/{name}",
            (__version__, inputs),
            lambda: ({"value": msgspec.to_builtins(compute(), str_keys=True)}, {}),
        )
        return msgspec.convert(entry.details["value"], kind, str_keys=True)

    def recall(self, name: str) -> Json | None:
        """Where something in the database came from, which no input can tell."""
        entry = cache.peek(self.db, self._key(name))
        return entry.details if entry else None

    def note(self, name: str, details: Json) -> None:
        """A step that had this name is no longer done."""
        cache.put(self.db, self._key(name), "", details)

    def _key(self, name: str) -> str:
        return f"{cache.BUILD}{self._scope}/{name}"


def checksums(path: Path) -> dict[str, str]:
    """Of a file, or of those below a folder, but for what file managers and loaders add."""
    if path.is_file():
        return {".": sha256(path)}
    found = {}
    for folder, _, files in os.walk(path):
        above = folder.removeprefix(str(path)).split(os.sep)
        for parts in ([*filter(None, above), name] for name in files):
            litter = any(is_litter(part) or part == "docstore.pklz4" for part in parts)
            if not litter and os.path.isfile(file := os.path.join(folder, parts[-1])):
                found["/".join(parts)] = sha256(file)
    return dict(sorted(found.items()))


class Drafted(msgspec.Struct):
    manifest: str  # its SHA-256
    basis: Basis
    inputs: dict[str, str] = {}  # digests, by what a message calls them. A revision has none.
    withheld: str | None = None  # the folder with its qrels
    removed_queries: set[str] = set()  # those that a revision was told to remove
    removed_documents: set[str] = set()
    recomputed: bool = False  # whether a revision's labels were made anew from the log


class _Inventory(State):
    """Paths are relative to the output, so that a project can move as a whole."""

    home: str = ""
    collection: str | None = None
    token: str = ""  # tells this folder from others that are built on the same database
    written: dict[str, dict[str, str] | None] = {}  # a path's checksums; None while it is written
    drafts: dict[str, Drafted] = {}  # by folder in `release`


class Output:
    """Its paths can be had at any time, and the inventory while it is `locked`."""

    def __init__(self, root: Path) -> None:
        self.root, self.release, self.private = root, root / "release", root / "private"
        self.report, self.scratch = root / "report.html", self.private / ".scratch"
        self.staged, self.staged_qrels = self.scratch / "release", self.scratch / "withheld"
        self.database = self.private / "longeval.sqlite3"
        self.rejects = self.private / "rejects.tsv"

    @contextmanager
    def locked(self, collection: Path, record: Register) -> Iterator[None]:
        """Keep other commands out, and clear away what a killed one left."""
        self.private.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.private / "lock").acquire(blocking=False)
        except Timeout:
            advice = "Wait until it ends, then run this again."
            raise InputError(f"Another command is working in {self.root}. {advice}") from None
        with lock:
            record.require_current()
            self._take_over(collection)
            self.seal(record)
            shutil.rmtree(self.scratch, ignore_errors=True)
            remove_partials(self.release)
            for path in self.owned():
                remove_partials(path.parent, {path.name})
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def last_collection(self) -> Path | None:
        """The collection file that was last used here."""
        return self._path(key) if (key := self._read().collection) else None

    @property
    def ledger(self) -> Json:
        """What version 0.1.0 noted of its builds here."""
        return read_json(path) if (path := self.private / "ledger.json").exists() else {}

    def runs(self, snapshot: str) -> list[Path]:
        """What the baselines of a snapshot may write: the index, then the runs."""
        folder = self.root / "retrieval" / snapshot
        return [folder / "index", *(folder / "runs" / model for model in BASELINES)]

    def previous(self, name: str, kind: str = "release") -> Path:
        return self.private / "previous" / kind / name

    def owned(self) -> list[Path]:
        return [*map(self._path, self._written)]

    def require_unchanged(self, *paths: Path) -> None:
        """Refuse a path that holds anything but what we wrote. Files may be missing."""
        for path in paths:
            ours = self._written.get(self._key(path), {})
            changed = () if ours is None else checksums(path).items() - ours.items()
            if others := sorted(name for name, _ in changed):
                what = f"holds {some(others)}," if path.is_dir() else "is a file"
                raise InputError(
                    f"{path} {what} which this build did not write, or which was changed since. "
                    "Move it away or delete it, and run this again. If it is published, restore "
                    "the record beside the collection file instead."
                )

    @contextmanager
    def writing(self, *paths: Path) -> Iterator[None]:
        """Around code that writes these paths itself."""
        self.require_unchanged(*paths)
        self._written |= dict.fromkeys(map(self._key, paths))
        self.inventory.save()
        try:
            yield
        finally:
            self._note(*paths)

    def remove(self, path: Path) -> None:
        if self._key(path) in self._written:
            self._clear(path)
            self._note(path)

    def remove_runs(self, name: str, keep: tuple[str, ...] = ()) -> None:
        """Of the baselines and the systems. The index goes with the last baseline."""
        index, *runs = self.runs(name)
        for path in {*runs, *runs[0].parent.glob("*")}:
            if path.name not in keep:
                self.remove(path)
        if not any(path.name in keep for path in runs):
            self.remove(index)
        for folder in (runs[0].parent, index.parent):
            with suppress(OSError):  # it is missing, or not empty
                folder.rmdir()

    def install(self, name: str, draft: Drafted, withheld: Path | None) -> None:
        """Move a staged draft into the release, and its qrels to the folder `withheld`."""
        moves = {withheld / name: self.staged_qrels / name} if withheld else {}
        moves[self.release / name] = self.staged / name
        if differing := [path for path, new in moves.items() if checksums(path) != checksums(new)]:
            self.require_unchanged(*differing)
            self.retire(name)
        draft.withheld = self._key(withheld / name) if withheld else None
        self.drafts[name] = draft
        self.inventory.save()
        for path, new in moves.items():
            if path in differing or not path.exists():
                self._move(new, path)

    def retire(self, name: str) -> None:
        """Move a draft and its withheld qrels to `private/previous`."""
        self.remove(self.report)  # it must not show what has left the release
        places = {"release": self.release / name}
        if (draft := self.drafts.get(name)) and draft.withheld:
            places["withheld"] = self._path(draft.withheld)
        for kind, path in places.items():
            if self._key(path) in self._written and path.exists():
                self.require_unchanged(path)
                self.remove(self.previous(name, "withheld"))  # they belong to the draft before
                self._move(path, self.previous(name, kind))
        self.drafts.pop(name, None)
        self.inventory.save()

    def open_draft(self, name: str) -> Snapshot:
        withheld = self.drafts[name].withheld
        return open_snapshot(self.release / name, self._path(withheld).parent if withheld else None)

    def seal(self, record: Register) -> None:
        """Give up the folders that are published, so that not even a lost record exposes them."""
        for each in record.publications:
            if (draft := self.drafts.pop(each.folder, None)) and draft.withheld:
                self._written.pop(draft.withheld, None)
            self._written.pop(self._key(self.release / each.folder), None)
        self.inventory.save()

    def _read(self) -> _Inventory:
        return _Inventory().at(self.root / ".longeval-build.json", "Delete it.")

    def _clear(self, path: Path) -> None:
        self.require_unchanged(path)
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)

    def _move(self, source: Path, target: Path) -> None:
        self._clear(target)
        self._written[self._key(target)] = checksums(source)
        self.inventory.save()
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with write_folder(target) as copy:
                shutil.copytree(source, copy, dirs_exist_ok=True)
            shutil.rmtree(source)
        self._note(source)

    def _note(self, *paths: Path) -> None:
        """Take what these hold now for ours."""
        for path in paths:
            self._written[self._key(path)] = checksums(path)
            if not path.exists():
                del self._written[self._key(path)]
        self.inventory.save()

    def _key(self, path: Path) -> str:
        """Links are not followed, and a path on another drive stays absolute."""
        with suppress(ValueError):
            return Path(os.path.relpath(path, self.root)).as_posix()
        return os.path.abspath(path)

    def _path(self, key: str) -> Path:
        return Path(os.path.normpath(self.root / key))

    def _take_over(self, collection: Path) -> None:
        self.inventory = inventory = self._read()
        self.drafts, self._written = inventory.drafts, inventory.written
        was, home = inventory.home or self._adopt(), str(self.root.resolve())
        if was not in ("", home) and Path(was).exists():
            # This is a copy, which must not touch the original's qrels.
            for key in filter(None, (draft.withheld for draft in self.drafts.values())):
                if os.path.normpath(Path(was, key)) == str(self._path(key).resolve()):
                    self._written.pop(key, None)
        inventory.home, inventory.collection = home, self._key(collection)
        inventory.token = inventory.token or secrets.token_hex(8)

    def _adopt(self) -> str:
        """Version 0.1.0 kept no inventory. Its ledger names what it built, and the manifests
        say what that held. Returns where the folder was then."""
        ledger, written = self.ledger, self._written
        home, folders = next(iter(ledger.get("withheld", {}).items()), ("", []))
        hidden = {Path(each).name: Path(os.path.relpath(each, home)).as_posix() for each in folders}
        for name in ledger.get("snapshots", ()):
            index, *runs = self.runs(name)
            written[self._key(index)] = checksums(index)
            for run in (run for run in runs if (run / MANIFEST).exists()):
                digest = read_json(run / MANIFEST).get("sha256", "")
                written[self._key(run)] = {MANIFEST: sha256(run / MANIFEST), "run.txt": digest}
            if (path := self.release / name / MANIFEST).exists():
                manifest, draft = read_json(path), Drafted(sha256(path), Basis())
                written[self._key(path.parent)] = manifest["files"] | {MANIFEST: draft.manifest}
                self.drafts[name] = draft
                if manifest["withheld"] and name in hidden:
                    draft.withheld = hidden[name]
                    written[hidden[name]] = manifest["withheld"]["files"]
        if "snapshots" in ledger and self.report.exists():  # nothing tells whether it was edited
            self.previous("", "").mkdir(exist_ok=True)
            shutil.copy(self.report, self.previous(self.report.name, ""))
            written[self._key(self.report)] = checksums(self.report)
        return str(home)
