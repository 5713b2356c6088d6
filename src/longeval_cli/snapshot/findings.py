"""A folder that may be damaged or hostile, and the findings of what is wrong with it.

Only plain files found below the folder are opened, whatever its manifest names.
"""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

import msgspec

from longeval_cli.snapshot.contents import Parser, parsed
from longeval_cli.snapshot.manifest import is_litter
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import read_text, sha256
from longeval_cli.support.terminal import printable

_MIB = 2**20
_LARGEST_JSON, _LONGEST_LINE = 64 * _MIB, 256 * _MIB
_ALWAYS_READ, _MOST_PACKED = 32 * _MIB, 200  # real text shrinks far less
_UNREADABLE = (OSError, EOFError, ValueError, RecursionError, zlib.error, msgspec.DecodeError)

T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    code: str
    path: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.message}")


class Folder:
    """What cannot be read of it is None, and a finding says why."""

    def __init__(self, path: Path, findings: list[Finding]) -> None:
        self.path, self.findings = path, findings
        self.files: set[str] = set()
        self._irregular: set[str] = set()
        self._enter("")

    def _enter(self, prefix: str) -> None:
        with self._reading(prefix):
            for entry in filterfalse(is_litter, sorted(os.listdir(self.path / prefix))):
                mode = (self.path / (name := prefix + entry)).lstat().st_mode
                if stat.S_ISREG(mode):
                    self.files.add(name)
                elif not stat.S_ISDIR(mode):
                    self._irregular.add(name)
                    self.report("not-a-file", name, "is a link or a device, not a plain file.")
                elif name == "documents/docstore.pklz4":
                    what = "is a loader's cache of pickles, which is not checked"
                    self.report("cache", name, f"{what}. Do not pass it on.")
                else:
                    self._enter(f"{name}/")

    def report(self, code: str, name: str, message: str) -> None:
        self.findings.append(Finding(code, str(self.path / name), message))

    def report_ids(self, code: str, name: str, what: str, ids: Set[str]) -> None:
        if ids:
            self.report(code, name, f"{what} ({len(ids):,}): {some(sorted(ids))}.")

    def compare(self, name: str, what: str, found: object, stated: object) -> None:
        if found != stated:
            said = f"the manifest says {shorten(stated)}"
            self.report("count", name, f"the count of {what} is {shorten(found)}; {said}.")

    def check_files(self, listed: dict[str, str], *besides: str) -> None:
        for name, expected in sorted(listed.items()):
            if name in self.files:
                with self._reading(name):
                    if (found := sha256(self.path / name)) != expected:
                        message = f"has the SHA-256 {found}; the manifest says {expected[:64]}."
                        self.report("checksum", name, message)
            elif name not in self._irregular:
                self.report("missing", "", f"lacks {name[:200]!r}, which the manifest lists.")
        for name in sorted(self.files.difference(listed, besides)):
            self.report("unlisted", name, "is not listed in the manifest.")

    def json(self, name: str, kind: type[T]) -> T | None:
        if name in self.files:
            with self._reading(name), read_text(path := self.path / name) as stream:
                if path.stat().st_size > _LARGEST_JSON:
                    raise ValueError(f"it is larger than {_LARGEST_JSON // _MIB} MiB")
                return msgspec.json.decode(stream.read(), type=kind)
        return None

    def read(self, name: str, parse: Parser[T]) -> T | None:
        if name in self.files:
            with self._reading(name):
                return parsed(_lines(self.path / name), parse)
        return None

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """Turn a failure to read `name` into a fault, and go on after the block."""
        try:
            yield
        except (*_UNREADABLE, InputError) as error:
            why = getattr(error, "strerror", None) or error
            self.report("unreadable", name, f"cannot be read: {str(why)[:300]}.")


def _lines(path: Path) -> Iterator[str]:
    left = _ALWAYS_READ + _MOST_PACKED * path.stat().st_size
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        while line := stream.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise ValueError(f"it is longer than {_LONGEST_LINE // _MIB} MiB")
            if (left := left - len(line)) < 0:
                raise ValueError(f"the file unpacks to more than {_MOST_PACKED} times its size")
            yield line.decode()
