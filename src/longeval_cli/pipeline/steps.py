"""A build's steps, in the database's cache. Their results are files, or other tables."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from longeval_cli import __version__
from longeval_cli.snapshot.manifest import is_litter
from longeval_cli.store import cache
from longeval_cli.store.database import Database
from longeval_cli.support.files import Json, fingerprint, sha256
from longeval_cli.support.progress import logger

T = TypeVar("T")


class Steps:
    """`scope` keeps apart the builds that share a database. `done` names what was redone."""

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
