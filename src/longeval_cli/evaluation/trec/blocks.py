"""A file, pipe or standard input, gzipped or not, as blocks of whole lines."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from longeval_cli.evaluation.errors import FormatError

FilePath = str | os.PathLike[str]

MAX_LINE_BYTES = 1 << 16
BLOCK_BYTES = 1 << 19  # small enough for a block's arrays to stay in the processor's cache
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    (b"PK\x03\x04",): "is a zip archive or a workbook. Unpack it, or save it as plain text.",
    (b"\xfd7zXZ", b"(\xb5/\xfd", b"BZh91AY"): "is compressed, but not with gzip. Unpack it.",
}


def name_of(path: FilePath) -> str:
    """What messages call the file."""
    return "standard input" if path == "-" else os.fspath(path)


def blocks(path: FilePath) -> Iterator[bytes]:
    """The `whole_lines` of a file. `-` is standard input."""
    return whole_lines(chunks(path))


def whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the text with LF ending every line, and no byte order marks.

    A line that outgrows `MAX_LINE_BYTES` ends the text, so that refusing it costs little.
    """
    rest = b""
    for chunk in pieces:
        text = rest + chunk
        # A final CR waits, since it may be the first half of a CRLF.
        end = text.rfind(b"\n") + 1
        end = max(end, text.rfind(b"\r", end, -1) + 1)
        rest = text[end:]
        if end:
            yield _plain(text[:end])
        if len(rest) > MAX_LINE_BYTES + len(codecs.BOM_UTF8 + b"\r"):
            break
    if rest:
        yield _plain(rest + b"\n")


def _plain(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:  # joining files leaves marks in the middle too
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text


def chunks(path: FilePath) -> Iterator[bytes]:
    """The unpacked bytes of a text file, in pieces. `-` is standard input."""
    name = name_of(path)
    try:
        with ExitStack() as stack:
            stream: IO[bytes] | gzip.GzipFile
            stream = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            chunk = stream.read(BLOCK_BYTES)
            if chunk.startswith(_GZIP):
                stream = stack.enter_context(gzip.GzipFile(fileobj=_Rewound(chunk, stream)))
                chunk = stream.read(BLOCK_BYTES)
            for signatures, cause in _NOT_TEXT.items():
                if chunk.startswith(signatures):
                    raise FormatError(f"{name} {cause}")
            while chunk:
                if b"\0" in chunk:
                    raise FormatError(
                        f"{name} holds NUL bytes: it is UTF-16, binary or damaged. "
                        "Save it as UTF-8 text."
                    )
                yield chunk
                chunk = stream.read(BLOCK_BYTES)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"{name} is not a whole gzip file: {error}") from error
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from error


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, which a pipe cannot do by seeking."""

    def __init__(self, head: bytes, stream: Any) -> None:
        self._head = io.BytesIO(head)
        self._stream = stream

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or int(self._stream.readinto(buffer))
