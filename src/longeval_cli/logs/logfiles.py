"""Finding log files, and streaming them out of compression and archives."""

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import pyarrow as pa

from longeval_cli.support.errors import InputError

# What a cut or damaged file raises.
READ_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)

_MAX_NESTING = 4
_BUFFER = 2**20
_LITTER = ("._", ".DS_Store", "Thumbs.db", "_SUCCESS")  # left beside files by other programs


Paths = Path | str | Iterable[Path | str]


def listed(paths: Paths) -> list[Path | str]:
    return [paths] if isinstance(paths, Path | str) else [*paths]


def find_files(paths: Paths) -> list[Path]:
    """The files, and those below the folders, each once and sorted."""
    found = {}
    for path in map(Path, listed(paths)):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        files = list(_below(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} holds no files.")
        found.update({file.resolve(): file for file in files})
    return sorted(found.values())


def _below(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, _, names in os.walk(folder, onerror=fail, followlinks=True):
        yield from (Path(parent, name) for name in names if not _is_litter(name))


def _is_litter(name: str) -> bool:
    return name.startswith(_LITTER) or (name.startswith(".") and name.endswith(".crc"))


def unpack(
    stream: Any, place: str, name: str, depth: int = 0
) -> Iterator[tuple[str, str, BinaryIO]]:
    """(place for messages, name without packing suffixes, bytes) of each log in `stream`."""
    path = PurePath(name)
    suffix = path.suffix.lower()
    if depth > _MAX_NESTING:
        raise tarfile.ReadError(f"packed more than {_MAX_NESTING} levels deep")
    if suffix in (".gz", ".tgz"):
        inner = path.stem + (".tar" if suffix == ".tgz" else "")
        yield from unpack(gzip.GzipFile(fileobj=stream), place, inner, depth + 1)
    elif suffix == ".zst":
        unpacked = io.BufferedReader(pa.CompressedInputStream(stream, "zstd"), _BUFFER)
        yield from unpack(unpacked, place, path.stem, depth + 1)
    elif suffix == ".tar":
        yield from _members(stream, place, depth)
    else:
        yield os.fsencode(place).decode(errors="backslashreplace"), path.name, stream


def _members(stream: BinaryIO, place: str, depth: int) -> Iterator[tuple[str, str, BinaryIO]]:
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as archive:
        for member in archive:
            if member.issparse():  # a few bytes can stand for endless zeros
                raise tarfile.ReadError(f"{member.name} is a sparse file, and so no log")
            if member.isfile() and not _is_litter(PurePath(member.name).name):
                content = io.BufferedReader(_Forward(archive.extractfile(member)), _BUFFER)
                yield from unpack(content, f"{place}:{member.name}", member.name, depth + 1)
    while stream.read(_BUFFER):  # the checksum of a compressed archive comes last
        pass


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except (tarfile.HeaderError, ValueError, IndexError, OverflowError, MemoryError) as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise OSError(f"the archive is cut or damaged ({error})") from error


class _Forward(io.RawIOBase):
    """A member of a streamed archive, which fails when merely asked whether it can seek."""

    def __init__(self, member: Any) -> None:
        self.readinto = member.readinto  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True
