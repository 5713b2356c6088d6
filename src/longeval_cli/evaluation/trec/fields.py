"""From a file or a pipe, gzipped or not, to blocks of lines, and fields as ids or numbers."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.failures import FormatError
from longeval_cli.evaluation.trec.table import Ids
from longeval_cli.support.arrays import Flags, Ints, Reals
from longeval_cli.support.hashes import first_bytes, words_of

FilePath = str | os.PathLike[str]

MAX_LINE_BYTES = 1 << 16
BLOCK_BYTES = 1 << 19  # small enough for a block's arrays to stay in the processor's cache
_GZIP, _BOM = b"\x1f\x8b", "\xef\xbb\xbf"
_NOT_TEXT = {
    (b"PK\x03\x04",): "is a zip archive or a workbook. Unpack it, or save it as plain text.",
    (b"\xfd7zXZ", b"(\xb5/\xfd", b"BZh91AY"): "is compressed, but not with gzip. Unpack it.",
}
_TAB, _LF, _CR, _SPACE = b"\t\n\r "
_TAB_AS_SPACE = bytes.maketrans(b"\t", b" ")
_EXACT_DIGITS = 15  # any whole number of this many digits is exact as a double
_POWERS = np.array([float(10**exponent) for exponent in range(_EXACT_DIGITS + 1)])
_WIDEST_NUMBER = 32  # longer ones are read one by one


@dataclass(frozen=True)
class Column:
    """One field of many rows, as spans of a text that ends in spare bytes."""

    text: bytes
    starts: Ints
    lengths: Ints

    def __getitem__(self, rows: Ints | Flags) -> "Column":
        return Column(self.text, self.starts[rows], self.lengths[rows])

    def ids(self) -> Ids:
        return Ids.cut(words_of(self.text), self.starts, self.lengths)

    def numbers(self) -> Reals:
        """The nearest doubles, as C's strtod gives them; NaN for what is not a number."""
        short = self.lengths <= _EXACT_DIGITS + 2
        values = np.full(len(short), np.nan)
        values[short] = self[short]._decimals()
        if len(others := np.flatnonzero(np.isnan(values))):
            values[others] = self[others]._any_numbers()
        return values

    def naturals(self) -> Reals:
        """Numbers written in few enough digits to be exact, and no point; NaN for the rest."""
        matrix = self._matrix()
        allowed = (matrix - ord("0") < 10) | (matrix == 0) | (matrix == ord("+"))
        plain = allowed.all(axis=1) & (self.lengths <= _EXACT_DIGITS)
        return np.where(plain, self.numbers(), np.nan)

    def _matrix(self) -> NDArray[np.uint8]:
        """A row of bytes for each field, padded with NUL, and cut at `_WIDEST_NUMBER`."""
        words = words_of(self.text)
        parts = [
            first_bytes(words, self.starts + offset, np.maximum(self.lengths - offset, 0))
            for offset in range(0, min(self.lengths.max(initial=1), _WIDEST_NUMBER), 8)
        ]
        return np.stack(parts, axis=1).view(np.uint8)

    def _decimals(self) -> Reals:
        """Plain decimals of few digits; NaN for the rest.

        The digits and the power of ten are both exact, so their quotient is correctly rounded.
        """
        characters = self._matrix().T[: self.lengths.max(initial=1)].copy()
        values = np.zeros(len(self.starts))
        digits, points, decimals = np.zeros((3, len(values)), np.uint8)
        for character in characters:
            digit = character - ord("0")
            is_digit = (digit < 10).view(np.uint8)
            values *= 1 + 9 * is_digit
            values += digit * is_digit
            digits += is_digit
            decimals += is_digit & points
            points += character == ord(".")
        negative = characters[0] == ord("-")
        values /= _POWERS.take(decimals, mode="clip")
        np.negative(values, out=values, where=negative)
        plain = (digits + points + negative == self.lengths) & (points <= 1)
        values[~plain | (digits == 0) | (digits > _EXACT_DIGITS)] = np.nan
        return values

    def _any_numbers(self) -> Reals:
        matrix = self._matrix()
        if self.lengths.max() <= _WIDEST_NUMBER and not (matrix == ord("_")).any():
            with suppress(ValueError), np.errstate(over="ignore"):
                return matrix.view(f"S{matrix.shape[1]}").ravel().astype(np.float64)
        values = np.full(len(matrix), np.nan)
        for row, start in enumerate(self.starts.tolist()):
            with suppress(ValueError):  # Python also reads 1_000; C does not
                values[row] = float(
                    self.text[start : start + self.lengths[row]].replace(b"_", b"?")
                )
        return values


@dataclass(frozen=True)
class Rows:
    """The lines of a block that are neither blank nor comments."""

    text: bytes
    edges: Ints  # field i lies between the separators at `edges[i]` and `ends[i]`
    ends: Ints
    firsts: Ints  # each row's first field
    widths: Ints  # each row's number of fields
    lines: Ints  # each row's line in the file

    def where(self, keep: Flags) -> Self:
        if keep.all():
            return self
        rows = self.firsts[keep], self.widths[keep], self.lines[keep]
        return type(self)(self.text, self.edges, self.ends, *rows)

    def column(self, place: int) -> Column:
        starts = self.edges[place:].take(self.firsts) + 1
        return Column(self.text, starts, self.ends[place:].take(self.firsts) - starts)

    def line(self, row: int) -> bytes:
        first = self.firsts[row]
        return self.text[self.edges[first] + 1 : self.ends[first + self.widths[row] - 1]]


def split(block: bytes, width: int, first_line: int) -> tuple[Rows, Ints]:
    """The rows of a block whose lines should have `width` fields, and the length of every line."""
    text = b"".join((b"\n", block, b"\n", bytes(_WIDEST_NUMBER + 8)))
    data = np.frombuffer(text, np.uint8, len(block) + 2 - block.endswith(b"\n"))
    blank = data <= _SPACE
    gaps = np.flatnonzero(blank)
    kinds = data.take(gaps)
    count = len(kinds) // width
    regular = b"\n" + (b" " * (width - 1) + b"\n") * count
    if kinds.tobytes().translate(_TAB_AS_SPACE) == regular and not (blank[1:] & blank[:-1]).any():
        lines, breaks = np.arange(count), gaps[::width]
        columns = gaps[:-1], gaps[1:], lines * width, np.full(count, width)
    else:
        separates = (kinds == _SPACE) | ((kinds >= _TAB) & (kinds <= _CR))
        gaps, kinds = gaps[separates], kinds[separates]  # other control characters are data
        fields, ends = np.flatnonzero(np.diff(gaps) > 1), np.flatnonzero(kinds == _LF)
        firsts = np.searchsorted(fields, ends)
        lines, breaks = np.flatnonzero(widths := np.diff(firsts)), gaps[ends]
        columns = gaps[fields], gaps[fields + 1], firsts[lines], widths[lines]
    rows = Rows(text, *columns, lines + first_line)
    if b"#" in block:
        rows = rows.where(data[rows.edges[rows.firsts] + 1] != ord("#"))
    return rows, np.diff(breaks) - 1


def name_of(path: FilePath) -> str:
    """What messages call the file."""
    return "standard input" if path == "-" else os.fspath(path)


def blocks(path: FilePath) -> Iterator[bytes]:
    """A file's unpacked text, with LF for every line end and no byte order marks.

    Blocks end with a line, unless that is far over `MAX_LINE_BYTES`. `-` is standard input.
    """
    name = name_of(path)
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            stream = io.BufferedReader(stream)  # a pipe's own `peek` may give a single byte
            stack.callback(stream.detach)
            if stream.peek().startswith(_GZIP):
                stream = stack.enter_context(gzip.open(stream))
            for signatures, cause in _NOT_TEXT.items():
                if stream.peek(8).startswith(signatures):
                    raise FormatError(f"{name} {cause}")
            text = io.TextIOWrapper(stream, "latin-1")  # which changes only the line ends
            stack.callback(text.detach)
            while lines := text.read(BLOCK_BYTES) + text.readline(2 * MAX_LINE_BYTES):
                if "\0" in lines:
                    cause = "it is UTF-16, binary or damaged. Save it as UTF-8 text."
                    raise FormatError(f"{name} holds NUL bytes: {cause}")
                if _BOM[0] in lines:  # joining files leaves marks in the middle too
                    lines = lines.removeprefix(_BOM).replace(f"\n{_BOM}", "\n")
                yield lines.encode("latin-1")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"{name} is not a whole gzip file: {error}") from error
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from error
