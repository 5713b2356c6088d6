"""A build's output folder, and its steps.

Only what we wrote, and nobody has changed since, is ever replaced.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from longeval_cli import __version__
from longeval_cli.indexing.models import BASELINES
from longeval_cli.pipeline.record import Basis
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
    write_json,
)
from longeval_cli.support.terminal import logger

INVENTORY = ".longeval-build.json"
T = TypeVar("T")


class Steps:
    """Noted in the database's cache. Their results are files, or other tables.

    `scope` keeps apart the builds that share a database. `done` names what was redone.
    """

    def __init__(self, db: Database, scope: str = "") -> None:
        self._db, self._scope = db, scope
        self.done: list[str] = []

    def run(
        self, name: str, inputs: object, outputs: Callable[[], object], action: Callable[[], object]
    ) -> None:
        """Do `action`, unless `inputs` and `outputs()` are as they were after it last ran."""
        if not self.is_done(name, inputs, outputs()):
            self.announce(name)
            action()
            self.mark_done(name, inputs, outputs())

    def is_done(self, name: str, *state: object) -> bool:
        entry = cache.peek(self._db, self._key(name))
        return entry is not None and entry.digest == fingerprint(__version__, *state)

    def mark_done(self, name: str, *state: object) -> None:
        cache.put(self._db, self._key(name), fingerprint(__version__, *state), {})

    def announce(self, name: str) -> None:
        logger.info(name)
        self.done.append(name)

    def figures(self, name: str, inputs: object, kind: type[T], compute: Callable[[], T]) -> T:
        """What `compute` gave for these inputs. `forget-user` drops it, as it may name queries."""
        entry = cache.step(
            self._db,
            f"figures/{self._scope}/{name}",
            (__version__, inputs),
            lambda: ({"value": msgspec.to_builtins(compute(), str_keys=True)}, {}),
        )
        return msgspec.convert(entry.details["value"], kind, str_keys=True)

    def recall(self, name: str) -> Json | None:
        """Where something in the database came from, which no input can tell."""
        entry = cache.peek(self._db, self._key(name))
        return entry.details if entry else None

    def note(self, name: str, details: Json) -> None:
        """A step that had this name is no longer done."""
        cache.put(self._db, self._key(name), "", details)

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


class Draft(msgspec.Struct):
    manifest: str  # its SHA-256
    basis: Basis
    inputs: dict[str, str] = {}  # digests, by what a message calls them. A revision has none.
    withheld: str | None = None  # the folder with its qrels
    removed_queries: set[str] = set()  # those that a revision was told to remove
    removed_documents: set[str] = set()
    recomputed: bool = False  # whether a revision's labels were made anew from the log


class _Inventory(msgspec.Struct):
    """Paths are relative to the output, so that a project can move as a whole."""

    home: str = ""
    collection: str | None = None
    token: str = ""  # tells this folder from others that are built on the same database
    # The checksums that a path may have: two sets while it is replaced, any while it is None.
    written: dict[str, list[dict[str, str]] | None] = {}
    drafts: dict[str, Draft] = {}  # by folder in `release`


class Output:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.release, self.private = root / "release", root / "private"
        self.report, self.scratch = root / "report.html", self.private / ".scratch"
        self.database = self.private / "longeval.sqlite3"
        self.rejects = self.private / "rejects.tsv"
        self._inventory = _Inventory()
        if (root / INVENTORY).exists():
            try:
                self._inventory = msgspec.convert(read_json(root / INVENTORY), _Inventory)
            except msgspec.ValidationError as error:
                raise InputError(f"{root / INVENTORY} is damaged: {error}. Delete it.") from error
        self.drafts = self._inventory.drafts

    @property
    def collection(self) -> Path | None:
        """The collection file that was last used here."""
        return self._path(self._inventory.collection) if self._inventory.collection else None

    def steps(self, db: Database, *, own_database: bool) -> Steps:
        if not (own_database or self._inventory.token):
            self._inventory.token = secrets.token_hex(8)
            self.save()
        return Steps(db, "" if own_database else self._inventory.token)

    @property
    def ledger(self) -> Json:
        """What version 0.1.0 noted of its builds here."""
        return read_json(path) if (path := self.private / "ledger.json").exists() else {}

    def runs(self, snapshot: str) -> list[Path]:
        """What the baselines of a snapshot may write."""
        folder = self.root / "retrieval" / snapshot
        return [folder / "index", *(folder / "runs" / model for model in BASELINES)]

    def owned(self) -> list[Path]:
        return [path for key in self._inventory.written if (path := self._path(key)).exists()]

    def owns(self, path: Path) -> bool:
        return self._key(path) in self._inventory.written

    def require_unchanged(self, path: Path) -> None:
        """Refuse a path that holds anything but what we wrote. Files may be missing."""
        states = self._inventory.written.get(self._key(path), [{}])
        if states is None:
            return
        found = checksums(path).items()
        if others := min(({name for name, _ in found - each.items()} for each in states), key=len):
            what = f"holds {some(sorted(others))}," if path.is_dir() else "is a file"
            raise InputError(
                f"{path} {what} which this build did not write, or which was changed since. "
                "Move what you want to keep to another place, or delete it, and run this again. "
                "If it is published, restore the record beside the collection file instead."
            )

    @contextmanager
    def writing(self, paths: Iterable[Path]) -> Iterator[None]:
        """Around code that writes these paths itself. They must be unchanged."""
        keys = [self._key(path) for path in paths]
        self._inventory.written |= dict.fromkeys(keys)
        self.save()
        try:
            yield
        finally:
            for key in keys:
                self._note(self._path(key))
            self.save()

    def remove(self, path: Path) -> None:
        if self.owns(path):
            self.require_unchanged(path)
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            self.disown(path)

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

    def install(self, staged: Path, draft: Draft, withheld: Path | None) -> None:
        """Move a draft from `scratch` into the release, and its qrels to the folder `withheld`."""
        name = staged.name
        moves = {withheld / name: self.scratch / "withheld" / name} if withheld else {}
        moves[self.release / name] = staged
        differing = [path for path, new in moves.items() if checksums(path) != checksums(new)]
        for path in differing:
            self.require_unchanged(path)
        if differing:
            self.remove(self.report)  # it must not show what has left the release
            self.retire(name)
        draft.withheld = self._key(withheld / name) if withheld else None
        self.drafts[name] = draft
        self.save()
        for path, new in moves.items():
            if path in differing or not path.exists():
                self._move(new, path)

    def retire(self, name: str) -> None:
        """Move a draft and its withheld qrels to `private/previous`."""
        draft = self.drafts.get(name)
        places = {"release": self.release / name}
        if draft and draft.withheld:
            places["withheld"] = self._path(draft.withheld)
        if self.owns(places["release"]) and places["release"].exists():
            self.remove(self.previous(name, "withheld"))  # they belong to the draft before
        for kind, path in places.items():
            if self.owns(path) and path.exists():
                self.require_unchanged(path)
                self.remove(self.previous(name, kind))
                self._move(path, self.previous(name, kind))
        self.drafts.pop(name, None)
        self.save()

    def open_draft(self, name: str) -> Snapshot:
        withheld = self.drafts[name].withheld
        return open_snapshot(self.release / name, self._path(withheld).parent if withheld else None)

    def previous(self, name: str, kind: str = "release") -> Path:
        return self.private / "previous" / kind / name

    def seal(self, name: str) -> None:
        """Give up a folder that is published, so that not even a lost record exposes it."""
        draft = self.drafts.pop(name, None)
        if draft and draft.withheld:
            self._inventory.written.pop(draft.withheld, None)
        self.disown(self.release / name)

    def disown(self, path: Path) -> None:
        self._inventory.written.pop(self._key(path), None)
        self.save()

    def save(self) -> None:
        write_json(
            self.root / INVENTORY, msgspec.to_builtins(self._inventory, order="deterministic")
        )

    def _move(self, source: Path, target: Path) -> None:
        self.require_unchanged(target)
        if target.exists():  # it holds litter at most, or what a killed move left
            shutil.rmtree(target)
        self._inventory.written[self._key(target)] = [checksums(source)]
        self.save()
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with write_folder(target) as copy:
                shutil.copytree(source, copy, dirs_exist_ok=True)
            shutil.rmtree(source)
        self.disown(source)

    def _note(self, path: Path) -> None:
        if path.exists():
            self._inventory.written[self._key(path)] = [checksums(path)]
        else:
            self._inventory.written.pop(self._key(path), None)

    def _key(self, path: Path) -> str:
        """Links are not followed, and a path on another drive stays absolute."""
        try:
            return Path(os.path.relpath(path, self.root)).as_posix()
        except ValueError:
            return os.path.abspath(path)

    def _path(self, key: str) -> Path:
        return Path(os.path.normpath(self.root / key))

    def _take_over(self, collection: Path, published: Iterable[str]) -> None:
        inventory, home = self._inventory, str(self.root.resolve())
        if not inventory.home:
            self._adopt()
        if inventory.home not in ("", home) and Path(inventory.home).exists():
            for draft in self.drafts.values():  # a copy must not touch the original's qrels
                place = draft.withheld and os.path.normpath(Path(inventory.home, draft.withheld))
                if draft.withheld and place == str(self._path(draft.withheld).resolve()):
                    inventory.written.pop(draft.withheld, None)
        inventory.home, inventory.collection = home, self._key(collection)
        for name in published:
            if name in self.drafts or self.owns(self.release / name):
                self.seal(name)
        self.save()
        shutil.rmtree(self.scratch, ignore_errors=True)
        remove_partials(self.release)
        remove_partials(self.root, {INVENTORY})
        for path in map(self._path, inventory.written):
            remove_partials(path.parent, {path.name})

    def _adopt(self) -> None:
        """Version 0.1.0 kept no inventory. Its ledger names what it built, and the manifests
        say what that held."""
        entries = self.ledger
        home, folders = next(iter(entries.get("withheld", {}).items()), ("", []))
        hidden = {Path(each).name: Path(os.path.relpath(each, home)).as_posix() for each in folders}
        self._inventory.home = home
        written = self._inventory.written
        for name in entries.get("snapshots", ()):
            if (folder := self.release / name).joinpath(MANIFEST).exists():
                manifest, own = read_json(folder / MANIFEST), checksums(folder)[MANIFEST]
                written[self._key(folder)] = [manifest["files"] | {MANIFEST: own}]
                self.drafts[name] = Draft(own, Basis())
                if manifest["withheld"] and name in hidden:
                    key = self.drafts[name].withheld = hidden[name]
                    written[key] = [manifest["withheld"]["files"]]
            index, *runs = self.runs(name)
            self._note(index)
            for run in runs:
                if (run / MANIFEST).exists():
                    digest = read_json(run / MANIFEST).get("sha256", "")
                    written[self._key(run)] = [
                        {MANIFEST: checksums(run)[MANIFEST], "run.txt": digest}
                    ]
        if "snapshots" in entries and self.report.exists():  # nothing tells whether it was edited
            self.previous("", "").mkdir(exist_ok=True)
            shutil.copy(self.report, self.previous(self.report.name, ""))
            self._note(self.report)


@contextmanager
def open_output(root: Path, collection: Path, published: Iterable[str]) -> Iterator[Output]:
    """Lock the folder, and clear away what a killed command left in it."""
    (root / "private").mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / "private" / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another command is working in {root}. Wait until it ends, then run this again."
        ) from None
    try:
        output = Output(root)
        output._take_over(collection, published)
        yield output
    finally:
        shutil.rmtree(root / "private" / ".scratch", ignore_errors=True)
        lock.release()
