"""A folder that may be damaged or hostile, and the findings of what is wrong with it.

Only plain files found below the folder are opened, whatever its manifest names.
"""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from longeval_cli.snapshot.manifest import is_litter
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import read_text, sha256
from longeval_cli.support.terminal import printable

_MIB = 2**20
_LARGEST_JSON, _LONGEST_LINE = 64 * _MIB, 256 * _MIB
_ALWAYS_READ, _MOST_PACKED = 32 * _MIB, 200  # real text shrinks far less
_UNREADABLE = (OSError, EOFError, ValueError, RecursionError, zlib.error, msgspec.DecodeError)
_CACHE = "documents/docstore.pklz4"

T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    code: str
    path: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.message}")


class Findings:
    def __init__(self) -> None:
        self.faults: list[Finding] = []
        self.notes: list[Finding] = []

    def fault(self, code: str, path: Path, message: str) -> None:
        self.faults.append(Finding(code, str(path), message))

    def note(self, code: str, path: Path, message: str) -> None:
        self.notes.append(Finding(code, str(path), message))


class Folder:
    def __init__(self, path: Path, findings: Findings) -> None:
        self.path, self.findings = path, findings
        self.files: set[str] = set()
        self._irregular: set[str] = set()
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            with self.reading(prefix):
                for name in sorted(os.listdir(path / prefix)):
                    if not is_litter(name) and self._enter(prefix + name):
                        waiting.append(f"{prefix}{name}/")

    def _enter(self, name: str) -> bool:
        """Record a directory entry, and say whether it is a folder to look into."""
        mode = (self.path / name).lstat().st_mode
        if name == _CACHE and stat.S_ISDIR(mode):
            advice = "is a loader's cache of pickles, which is not checked. Do not pass it on."
            self.findings.note("cache", self.path / name, advice)
            return False
        if stat.S_ISREG(mode):
            self.files.add(name)
        elif not stat.S_ISDIR(mode):
            self._irregular.add(name)
            self.fault("not-a-file", name, "is a link or a device, not a plain file.")
        return stat.S_ISDIR(mode)

    def fault(self, code: str, name: str, message: str) -> None:
        self.findings.fault(code, self.path / name, message)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Turn a failure to read `name` into a fault, and go on after the block."""
        try:
            yield
        except (*_UNREADABLE, InputError) as error:
            why = getattr(error, "strerror", None) or error
            self.fault("unreadable", name, f"cannot be read: {str(why)[:300]}.")

    def check_files(self, listed: dict[str, str], *, besides: str | None = None) -> None:
        for name, expected in sorted(listed.items()):
            if name in self.files:
                with self.reading(name):
                    if (found := sha256(self.path / name)) != expected:
                        message = f"has the SHA-256 {found}; the manifest says {expected[:64]}."
                        self.fault("checksum", name, message)
            elif name not in self._irregular:
                self.fault("missing", "", f"lacks {name[:200]!r}, which the manifest lists.")
        for name in sorted(self.files - listed.keys()):
            if name != besides:
                self.fault("unlisted", name, "is not listed in the manifest.")

    def json(self, name: str, kind: type[T]) -> T | None:
        if name in self.files:
            with self.reading(name):
                if (self.path / name).stat().st_size > _LARGEST_JSON:
                    raise ValueError(f"it is larger than {_LARGEST_JSON // _MIB} MiB")
                with read_text(self.path / name) as stream:
                    return msgspec.json.decode(stream.read(), type=kind)
        return None

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        """The numbered lines of a file, gzipped or not. Call it inside `reading`."""
        left = _ALWAYS_READ + _MOST_PACKED * (self.path / name).stat().st_size
        opener = gzip.open if name.endswith(".gz") else open
        with opener(self.path / name, "rb") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), 1):
                if len(line) == _LONGEST_LINE:
                    raise ValueError(f"line {number} is longer than {_LONGEST_LINE // _MIB} MiB")
                if (left := left - len(line)) < 0:
                    raise ValueError(f"it unpacks to more than {_MOST_PACKED} times its size")
                yield number, line.decode().removesuffix("\n")
