"""A run or qrels in columns, however it was given."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.failures import FormatError
from longeval_cli.evaluation.trec.layouts import RUN, Layout
from longeval_cli.support.arrays import Flags, Ints, Reals, array_of, changes, places_within, spans
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.hashes import Hashes, first_bytes, mix, words_of

GradedBy = Literal["model", "clicks"] | None  # None where the file does not say

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AT_ONCE = 1 << 15  # few enough for their arrays to stay in the processor's cache
_WORDS_SORTED = 8  # longer ids are quicker to compare whole, in Python
_COLUMNS = {  # PyTerrier's, ir_measures' and BEIR's
    "topic": ("qid", "query_id", "query-id"),
    "document": ("docno", "doc_id", "corpus-id"),
    "score": ("score",),
    "grade": ("label", "relevance", "grade"),
}


@dataclass(frozen=True)
class Ids:
    """Many ids in two arrays, to hash, compare and order without a Python object each.

    They are padded with NUL to whole 8-byte words. Id i is `words[bounds[i]:bounds[i + 1]]`.
    No id is empty or holds a NUL, so the padding changes neither equality nor order.
    Each takes the room it needs: one long id costs the others nothing.
    """

    words: Hashes
    bounds: Ints

    @classmethod
    def cut(cls, text: Hashes, starts: Ints, lengths: Ints) -> Self:
        """The given byte spans of a text, which is seen through `words_of`."""
        if lengths.max(initial=0) <= 8:
            return cls(first_bytes(text, starts, lengths), np.arange(len(starts) + 1))
        sizes = (lengths + 7) >> 3
        bounds = np.concatenate(([0], np.cumsum(sizes)))
        at = np.repeat(starts - 8 * bounds[:-1], sizes) + np.arange(0, 8 * bounds[-1], 8)
        words = text[at]
        last = bounds[1:] - 1
        spare = ((-lengths & 7) << 3).astype(np.uint64)
        words[last] = words[last] << spare >> spare
        return cls(words, bounds)

    @classmethod
    def of(cls, ids: Sequence[str]) -> Self:
        text = encode("\0".join(ids)) + bytes(8)
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)[: len(ids)]
        lengths = np.diff(ends, prepend=-1) - 1
        return cls.cut(words_of(text), ends - lengths, lengths)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def _sizes(self, rows: Ints) -> Ints:
        lengths: Ints = self.bounds[rows + 1] - self.bounds[rows]
        return lengths

    def take(self, rows: Ints) -> "Ids":
        sizes = self._sizes(rows)
        return Ids(self.words[spans(self.bounds[rows], sizes)], np.append(0, np.cumsum(sizes)))

    def texts(self, rows: Ints) -> list[str]:
        """The ids of `rows`. Bytes that are not UTF-8 become surrogates, and encode back."""
        ids = self.take(rows)
        # No id holds a line end, so all are decoded as one text.
        ended = np.insert(ids.words.view(np.uint8), 8 * ids.bounds[1:], ord("\n"))
        return decode(ended[ended > 0].tobytes()).split("\n")[:-1]

    def hashes(self, start: int, count: int) -> Hashes:
        """Of so many ids from `start`: a sum over the words, so a long one takes no more steps."""
        bounds = self.bounds[start : start + count + 1]
        words = self.words[bounds[0] : bounds[-1]]
        if len(words) < len(bounds):
            return mix(words)
        salts = places_within(np.diff(bounds)).view(np.uint64) * _GOLDEN
        sums = np.cumsum(mix(words + salts))[bounds[1:] - bounds[0] - 1]
        return np.ediff1d(sums, to_begin=sums[:1])

    def same(self, rows: Ints, other: "Ids", other_rows: Ints) -> Flags:
        """Whether each of `rows` equals its partner among `other_rows` of `other`."""
        sizes = self._sizes(rows)
        same: Flags = sizes == other._sizes(other_rows)
        sizes *= same
        mine = self.words[spans(self.bounds[rows], sizes)]
        theirs = other.words[spans(other.bounds[other_rows], sizes)]
        same[np.repeat(np.arange(len(rows)), sizes)[mine != theirs]] = False
        return same

    def changes(self) -> Flags:
        """Marks the first id, and each that differs from the one before it."""
        if len(self.words) == len(self):
            return changes(self.words)
        rows = np.arange(len(self))
        return np.concatenate(([True], ~self.same(rows[1:], self, rows[:-1])))

    def ranks(self, rows: Ints, groups: Ints) -> Ints:
        """For each of `rows`, how many come before it by (group, id in byte order)."""
        sizes, words, starts = self._sizes(rows), self.words.view(">u8"), self.bounds[rows]
        if (width := sizes.max(initial=0)) > _WORDS_SORTED:
            return Strings(self.texts(rows)).ranks(np.arange(len(rows)), groups)
        keys = [groups, *(words.take(starts + n, mode="clip") * (n < sizes) for n in range(width))]
        order, ranks = np.lexsort(keys[::-1]), np.empty(len(rows), np.intp)
        new = changes(*(key[order] for key in keys))
        ranks[order] = np.maximum.accumulate(np.arange(len(rows)) * new)
        return ranks


@dataclass(eq=False)
class Strings:
    """Ids that came as Python's strings, since packing them costs more than a look-up in a dict.

    They have the methods of `Ids`. A table that has these is sorted by topic.
    """

    all: list[str]

    def take(self, rows: Ints) -> "Strings":
        return Strings(self.texts(rows))

    def texts(self, rows: Ints) -> list[str]:
        return [*map(self.all.__getitem__, rows.tolist())]

    def ranks(self, rows: Ints, groups: Ints) -> Ints:
        keys = groups * np.int64(len(rows)) + Coded.of(self.texts(rows)).codes
        return np.sort(keys).searchsorted(keys)


def in_byte_order(ids: Collection[str]) -> list[str]:
    return sorted(ids, key=None if "".join(ids).isascii() else encode)


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


class DataFrame(Protocol):
    """An Arrow table, or a data frame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Provenance:
    """What an export of judgments says of its grades."""

    graded_by: GradedBy = None
    scale: int = 1  # a grade is the rating times this
    advice: str = "Ids must match exactly."  # for a run that shares no topic with them


@dataclass(eq=False)
class Coded:
    """A column with few distinct values: those in byte order, and each row's place among them."""

    names: list[str]
    codes: Ints
    sizes: Ints  # how many rows have each name

    @classmethod
    def of(cls, column: list[str]) -> Self:
        names = in_byte_order(set(column))
        numbers = dict(zip(names, range(len(names)), strict=True))
        codes = np.fromiter(map(numbers.__getitem__, column), np.int32, len(column))
        return cls(names, codes, np.bincount(codes))

    def take(self, rows: Ints) -> "Coded":
        codes = self.codes[rows]
        return Coded(self.names, codes, np.bincount(codes, minlength=len(self.names)))


@dataclass(eq=False)
class Table:
    """A file's rows are in the order given."""

    source: str  # what messages call it
    topics: Coded
    documents: Ids | Strings
    values: Reals
    lines: Ints  # from 1; outside a file, the row's ordinal
    groups: tuple[Coded, ...] = ()  # of judgments: the groups, and then the subgroups
    tag: str = ""  # of the last row
    origin: Provenance = Provenance()

    def __len__(self) -> int:
        return len(self.values)

    @property
    def unit(self) -> str:
        """What `lines` counts."""
        return "row" if isinstance(self.documents, Strings) else "line"

    @cached_property
    def ids(self) -> Ids:
        """The documents, packed if they were not."""
        return self.documents if isinstance(self.documents, Ids) else Ids.of(self.documents.all)

    @cached_property
    def keys(self) -> Hashes:
        """A hash of each row's topic and document. A match must be confirmed on the ids."""
        names = self.topics.names
        keys = mix(Ids.of(names).hashes(0, len(names)))[self.topics.codes]
        for start in range(0, len(keys), _ROWS_AT_ONCE):
            keys[start : start + _ROWS_AT_ONCE] += self.ids.hashes(start, _ROWS_AT_ONCE)
        return keys

    def take(self, rows: Ints) -> "Table":
        return replace(
            self,
            topics=self.topics.take(rows),
            documents=self.documents.take(rows),
            values=self.values[rows],
            lines=self.lines[rows],
            groups=tuple(labels.take(rows) for labels in self.groups),
        )

    def without(self, rows: Ints) -> "Table":
        return self.take(np.delete(np.arange(len(self)), rows))

    def pairs(self, rows: Ints) -> Iterator[tuple[str, str]]:
        """The rows' topics and documents."""
        topics = map(self.topics.names.__getitem__, self.topics.codes[rows].tolist())
        return zip(topics, self.documents.texts(rows), strict=True)

    def sample(self, topic: int, count: int, among: Flags | bool = True) -> list[str]:
        """The first documents of the topic with this code, for a message."""
        return self.documents.texts(np.flatnonzero((self.topics.codes == topic) & among)[:count])

    def nested(self, values: NDArray[Any]) -> dict[str, dict[str, Any]]:
        """For each topic, its documents with their rows' `values`."""
        order, ids = self.topics.codes.argsort(kind="stable"), self.documents
        texts = ids.all if isinstance(ids, Strings) else ids.texts(order)
        pairs = zip(texts, values[order].tolist(), strict=True)
        parts = map(islice, repeat(pairs), self.topics.sizes.tolist())
        return dict(zip(self.topics.names, map(dict, parts), strict=True))


def in_memory(source: Any, layout: Layout) -> Table:
    """The table of dicts or a frame, held to a file's rules. In a frame, a document may repeat."""
    if is_nested := isinstance(source, (dict, Mapping)):  # the first is much quicker to tell
        names = in_byte_order(_checked([*source], layout))
        if layout is not RUN and {} in source.values():  # a topic without judgments is none
            names = [name for name in names if source[name] != {}]
        if {*map(type, parts := [*map(source.__getitem__, names)])} != {dict}:
            if wrong := [name for name in names if not isinstance(source[name], Mapping)]:
                topic = f"In the {layout.name}, topic {shorten(wrong[0])}"
                raise FormatError(f"{topic} should map documents to {layout.value}s.")
            parts = [*map(dict, parts)]
        sizes = array_of(map(len, parts), "q", len(parts))
        topics = Coded(names, np.arange(len(parts)).repeat(sizes), sizes)
        documents = [*chain.from_iterable(parts)]
        given: Sequence[Any] = tuple(chain.from_iterable(map(dict.values, parts)))
    else:
        topics = Coded.of(_checked(_column(source, "topic", layout), layout))
        documents = _column(source, "document", layout)
        given = _column(source, "score" if layout.value == "score" else "grade", layout)
    try:
        values = array_of(given, "d", len(given))
    except struct.error:
        values = np.fromiter(map(real, given), np.float64, len(given))
    ids, lines = Strings(_checked(documents, layout)), np.arange(1, len(values) + 1)
    table = Table(f"the {layout.name}", topics, ids, values, lines)
    if np.count_nonzero(sound := layout.accepts(values)) < len(values):
        rows = np.flatnonzero(~sound)
        topic, document = map(shorten, next(table.pairs(rows)))
        fault = layout.refusal(given[rows[0]])
        raise FormatError(f"In the {layout.name}, topic {topic}, document {document}: the {fault}")
    return table if is_nested else table.take(topics.codes.argsort(kind="stable"))


def column_names(frame: object) -> list[str]:
    return list(getattr(frame, "column_names", getattr(frame, "columns", ())))


def _column(frame: DataFrame, part: str, layout: Layout) -> list[Any]:
    if not hasattr(frame, "columns"):
        raise FormatError(
            f"The {layout.name} cannot be of the type {type(frame).__name__}. Give a path, "
            f"{{topic: {{document: {layout.value}}}}}, an Arrow table or a data frame."
        )
    present = column_names(frame)
    found = [name for name in present if name in _COLUMNS[part]]
    if part == "grade" and not found:  # as in BEIR
        found = [name for name in present if name == "score" and "corpus-id" in present]
    if len(found) != 1:
        raise FormatError(
            f"The {layout.name} needs just one column for the {part}, named "
            f"{' or '.join(_COLUMNS[part])}. Its columns are: {some(present, 12)}."
        )
    column = frame[found[0]]
    cells: list[Any] = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    if part in ("topic", "document"):  # a reader of CSV makes numbers of ids that look so
        return [str(cell) if type(cell) is int else cell for cell in cells]
    return cells


def _checked(ids: list[str], layout: Layout) -> list[str]:
    if not _are_ids(ids):
        name = shorten(next(name for name in ids if not _are_ids([name])))
        rule = "Use strings, not empty and without NUL."
        raise FormatError(f"In the {layout.name}, {name} is not an id. {rule}")
    return ids


def _are_ids(ids: Collection[str]) -> bool:
    try:
        return 0 not in encode("".join(ids)) and all(ids)
    except (TypeError, UnicodeEncodeError):
        return False


def real(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan
