"""Reading users' text files, and writing repeatable outputs that are whole or absent."""

import codecs
import errno
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from longeval_cli.support.errors import InputError, shorten

Json = dict[str, Any]

_CHUNK = 2**16
_CLOCK_TICK = 2 * 10**9  # in nanoseconds: the coarsest that a file system has
_checksums: ContextVar["Checksums | None"] = ContextVar("checksums", default=None)


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


class _Transcoder(io.RawIOBase):
    def __init__(self, stream: BinaryIO, name: str, encoding: str | None) -> None:
        self._stream, self._name, self._encoding = stream, name, encoding
        self._decoder = codecs.getincrementaldecoder(checked_encoding(encoding or "utf-8"))()
        self._ready = memoryview(b"")
        self._line, self._starts_line = 1, True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            data = self._stream.read(_CHUNK)
            self._ready = memoryview(self._utf8(data))
            if not data:
                break
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def _utf8(self, data: bytes) -> bytes:
        try:
            text = self._decoder.decode(data, final=not data)
            if "\ufeff" in text:  # files that were joined have byte order marks in the middle too
                text = text.removeprefix("\ufeff" * self._starts_line).replace("\n\ufeff", "\n")
            data = text.encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                self._line += error.object.count(b"\n", 0, error.start)
            advice = ", or set `encoding` to its own, such as cp1252 or utf-16"
            raise InputError(
                f"{self._name} is not {(self._encoding or 'utf-8').upper()} text, at line "
                f"{self._line}. Save it as UTF-8{advice if self._encoding else ''}."
            ) from None
        self._line += data.count(b"\n")
        self._starts_line = data.endswith(b"\n") if data else self._starts_line
        return data


def checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"{shorten(encoding)} is no known `encoding`. Try utf-8, cp1252, latin-1 or utf-16."
        ) from None
    return encoding


def transcoded(stream: BinaryIO, name: str, encoding: str | None = None) -> BinaryIO:
    """A user's text as buffered UTF-8, without byte order marks. Closing it leaves `stream` open.

    Bytes that do not fit are an `InputError`. Without `encoding` they must be UTF-8, and the
    message offers no setting.
    """
    return io.BufferedReader(_Transcoder(stream, name, encoding), _CHUNK)


def decoded(stream: BinaryIO, name: str, encoding: str | None = None) -> TextIO:
    """`transcoded`, as text. Line ends are left as they are, as `csv` needs them."""
    return io.TextIOWrapper(transcoded(stream, name, encoding), "utf-8", newline="")


@contextmanager
def read_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file, gzipped or not, as `decoded` text."""
    try:
        with gzip.open(path) if is_gzip(path) else open(path, "rb") as stream:
            yield decoded(cast(BinaryIO, stream), str(path), encoding)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from error


def lines_within(stream: TextIO, name: str, longest: int = 2**16, first: int = 1) -> Iterator[str]:
    """The lines. One of over `longest` characters is refused before it can fill the memory."""
    for number, line in enumerate(iter(lambda: stream.readline(longest + 2), ""), first):
        if len(line) > longest and len(line.rstrip("\r\n")) > longest:
            raise InputError(
                f"{name}, line {number} is over the limit of {longest:,} characters. "
                "Is this the right file?"
            )
        yield line


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


@contextmanager
def write_bytes(path: Path, *, level: int = 6) -> Iterator[BinaryIO]:
    """Write a file that appears only when complete, gzipped if its name ends in `.gz`."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
        with open(path, "wb") as device:
            yield device
        return
    partial = _partial(path)
    try:
        with open(partial, "wb") as stream:
            if is_gzip(path):
                with gzip.GzipFile("", "wb", level, stream, mtime=0) as zipped:
                    yield cast(BinaryIO, zipped)
            else:
                yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def write_text(path: Path) -> Iterator[TextIO]:
    """`write_bytes` for UTF-8 text with LF line ends."""
    with write_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", newline="\n")
        try:
            yield text
        finally:
            text.detach()


@contextmanager
def write_folder(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Fill a folder that appears only when complete. One that holds files is refused."""
    if not replace and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not empty. Remove it, or choose another folder.")
    path = path.resolve()
    # A mount point, such as a container's volume, cannot be renamed, and the working folder
    # should not be. Those are filled from within.
    fixed = os.path.ismount(path) or path == Path.cwd().resolve() or _is_bound(path)
    partial = _partial(path / path.name if fixed else path)
    old = partial.with_name(f".old{partial.name}")
    partial.mkdir()
    try:
        yield partial
        if fixed:
            old.mkdir()
            for entry in set(path.iterdir()) - {partial, old}:
                entry.rename(old / entry.name)
            for entry in list(partial.iterdir()):
                entry.rename(path / entry.name)
        else:
            if path.exists():  # Windows renames onto no folder, however empty
                path.rename(old)
            partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(partial, ignore_errors=True)


def _is_bound(path: Path) -> bool:
    """`ismount` misses a bind mount within one file system. Linux refuses to rename across it,
    and says so before it looks for the file."""
    absent = f".{os.getpid()}.absent"
    try:
        os.rename(path / absent, path.parent / absent)
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def remove_partials(folder: Path, names: Container[str] | None = None) -> None:
    """Remove what killed writers of these names, or of any, left. None may be running."""
    for path in folder.glob(".*.partial"):
        found = re.fullmatch(r"(?:\.old)?\.(.+)\.\d+\.partial", path.name)
        if found and (names is None or found[1] in names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def write_json(path: Path, content: object) -> None:
    with write_text(path) as stream:
        stream.write(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Json:
    with read_text(path) as stream:
        try:
            content = json.load(stream)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return content


def sha256(path: Path | str) -> str:
    known = _checksums.get()
    return known.of(path) if known else _read_sha256(path)


def _read_sha256(path: Path | str) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class Checksums:
    """Spares `sha256` the reading of files that nothing has touched since it last read them.

    A program can set a file's modification time back, but not the time of its last change, which
    POSIX systems keep besides. Windows has no such time, so there every file is read.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._before: Json = {}
        self._used: Json = {}
        with suppress(OSError, InputError):
            self._before = read_json(path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _checksums.set(self if os.name == "posix" else None)
        try:
            yield
        finally:
            _checksums.reset(token)

    def of(self, path: Path | str) -> str:
        now, stat = time.time_ns(), os.stat(path)
        key = f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        key += " " + ascii(os.fspath(path))  # some file systems number no files
        digest: str = self._used.get(key) or self._before.get(key) or _read_sha256(path)
        # A file that is younger than a tick could change again, and keep its times.
        if now - max(stat.st_mtime_ns, stat.st_ctime_ns) > _CLOCK_TICK:
            self._used[key] = digest
        return digest

    def save(self) -> None:
        if self._used != self._before:
            write_json(self._path, self._used)


def fingerprint(*parts: object) -> str:
    """A digest of JSON-like values, to notice when any of them changes."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
