"""Remembering what a build has done, so that the next one redoes only what changed."""

from collections.abc import Callable
from pathlib import Path

from longeval_cli import __version__
from longeval_cli.snapshot.manifest import is_litter
from longeval_cli.support.files import Json, fingerprint, read_json, sha256, write_json
from longeval_cli.support.progress import logger


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.entries: Json = read_json(path) if path.exists() else {}
        self.done: list[str] = []

    def set(self, name: str, value: object) -> None:
        self.entries[name] = value
        write_json(self._path, self.entries)

    def announce(self, name: str) -> None:
        logger.info(name)
        self.done.append(name)

    def step(
        self, name: str, inputs: object, outputs: Callable[[], object], action: Callable[[], object]
    ) -> object:
        """Do `action`, unless `inputs` and `outputs()` are as they were after it last ran."""
        found = outputs()
        if self.entries.get(name) != fingerprint(__version__, inputs, found):
            self.announce(name)
            action()
            found = outputs()
            self.set(name, fingerprint(__version__, inputs, found))
        return found


def checksums(path: Path) -> dict[str, str]:
    """Of a file, or of those below a folder, but for what file managers and loaders add."""
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    names = (file.relative_to(path) for file in files)
    return {
        name.as_posix(): sha256(path / name)
        for name in names
        if not any(is_litter(part) or part == "docstore.pklz4" for part in name.parts)
    }
