"""A run or qrels in columns, however it was given."""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from operator import methodcaller
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, array_of, changes, places, spans
from longeval_cli.evaluation.errors import FormatError
from longeval_cli.evaluation.trec.layouts import Layout
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.hashing import Hashes, first_bytes, mix, words_of

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_WORDS_SORTED = 16  # ids that agree for longer are quicker to compare whole, in Python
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

    @property
    def packed(self) -> Self:
        return self

    def take(self, rows: Ints) -> "Ids":
        sizes = self._sizes(rows)
        return Ids(self.words[spans(self.bounds[rows], sizes)], np.append(0, np.cumsum(sizes)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def _short(self) -> bool:
        return len(self.words) == len(self)

    def _sizes(self, rows: Ints) -> Ints:
        return self.bounds[rows + 1] - self.bounds[rows]

    def texts(self, rows: Ints) -> list[str]:
        """The ids of `rows`. Bytes that are not UTF-8 become surrogates, and encode back."""
        ids = self.take(rows)
        # No id holds a line end, so all are decoded as one text.
        ended = np.insert(ids.words.view(np.uint8), 8 * ids.bounds[1:], ord("\n"))
        return decode(ended[ended > 0].tobytes()).split("\n")[:-1]

    def hashes(self) -> Hashes:
        """A sum over each id's words, so the time is linear however long the longest is."""
        if self._short:
            return mix(self.words)
        salts = places(np.diff(self.bounds)).view(np.uint64) * _GOLDEN
        sums = np.cumsum(mix(self.words + salts))[self.bounds[1:] - 1]
        return np.diff(sums, prepend=np.uint64(0))

    def same(self, rows: Ints, other: "Ids", other_rows: Ints) -> Mask:
        """Whether each of `rows` equals its partner among `other_rows` of `other`."""
        sizes = self._sizes(rows)
        same: Mask = sizes == other._sizes(other_rows)
        sizes *= same
        mine = self.words[spans(self.bounds[rows], sizes)]
        theirs = other.words[spans(other.bounds[other_rows], sizes)]
        same[np.repeat(np.arange(len(rows)), sizes)[mine != theirs]] = False
        return same

    def changes(self) -> Mask:
        """Marks the first id, and each that differs from the one before it."""
        if self._short:
            return changes(self.words)
        rows = np.arange(len(self))
        return np.concatenate(([True], ~self.same(rows[1:], self, rows[:-1])))

    def ranks(self, rows: Ints, groups: Ints) -> Ints:
        """For each of `rows`, how many come before it by (group, id in byte order).

        Sorts a word at a time, and goes on only with the rows that are still level.
        """
        ranks = np.zeros(len(rows), np.intp)
        level, depth = np.arange(len(rows)), 0
        while len(level):
            word = self._sort_keys(rows[level], depth)
            order = np.lexsort((word, groups))
            level, word, groups = level[order], word[order], groups[order]
            firsts = np.flatnonzero(changes(groups, word))
            sizes = np.diff(firsts, append=len(level))
            ranks[level] += np.repeat(firsts, sizes)
            if depth:  # count from the start of the group, whose own rank is known already
                ranks[level] -= np.searchsorted(groups, groups)
            level = level[np.repeat(sizes > 1, sizes) & (word & np.uint64(0xFF) != 0)]
            groups, depth = ranks[level], depth + 1
        return ranks

    def _sort_keys(self, rows: Ints, depth: int) -> Hashes:
        """Orders ids that agree on `depth` words. The lowest byte is 0 if no more can follow."""
        if depth < _WORDS_SORTED:
            at = self.bounds[rows] + depth
            words: Hashes = self.words.take(at, mode="clip") * (at < self.bounds[rows + 1])
            return words.byteswap()
        ids = [encode(text) for text in self.texts(rows)]
        keys = {name: place << 8 for place, name in enumerate(sorted(ids))}
        return np.array([keys[name] for name in ids], np.uint64)


@dataclass(eq=False)
class Strings:
    """Ids that came as Python's strings, since packing them costs more than a look-up in a dict.

    A table that has these is sorted by topic.
    """

    all: list[str]

    @cached_property
    def packed(self) -> Ids:
        return Ids.of(self.all)

    def take(self, rows: Ints) -> "Strings":
        return Strings(self.texts(rows))

    def texts(self, rows: Ints) -> list[str]:
        return [*map(self.all.__getitem__, rows.tolist())]

    def ranks(self, rows: Ints, groups: Ints) -> Ints:
        """As `Ids.ranks`."""
        ids = self.texts(rows)
        places = {name: place for place, name in enumerate(in_byte_order(ids))}
        keys = groups * len(ids) + array_of(map(places.__getitem__, ids), "q", len(ids))
        order = keys.argsort()
        ranks: Ints = np.empty_like(order)
        ranks[order] = keys[order].searchsorted(keys[order])
        return ranks


def in_byte_order(ids: Collection[str]) -> list[str]:
    return sorted(ids, key=None if "".join(ids).isascii() else encode)


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


Nested = Mapping[str, Mapping[str, float]]


class DataFrame(Protocol):
    """An Arrow table, or a data frame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: str, /) -> Any: ...


GradedBy = Literal["model", "clicks"] | None  # None where the file does not say


@dataclass(frozen=True)
class Origin:
    """What an export of judgments says of its grades."""

    tool: str = ""  # empty for TREC files and dicts
    graded_by: GradedBy = None
    scale: int = 1  # a grade is the rating times this

    @property
    def advice(self) -> str:
        """For a run that shares no topic with these qrels."""
        if not self.tool:
            return "Ids must match exactly."
        return (
            f"A {self.tool} export names queries by their text. If the run's topics are not a "
            "snapshot's query ids, give their texts to `eval` with --queries FILE (id, tab, text)."
        )


@dataclass(eq=False)
class Labels:
    """A column with few distinct values: those in byte order, and each row's place among them."""

    names: list[str]
    codes: Ints
    sizes: Ints  # how many rows have each name

    @classmethod
    def of(cls, names: list[str], codes: Ints) -> Self:
        return cls(names, codes, np.bincount(codes, minlength=len(names)))

    def take(self, rows: Ints) -> Self:
        return self.of(self.names, self.codes[rows])


@dataclass(eq=False)
class Table:
    """A file's rows are in the order given."""

    source: str  # what messages call it
    labels: dict[str, Labels]
    documents: Ids | Strings
    values: Reals
    lines: Ints  # from 1; outside a file, the row's ordinal
    hashed: Hashes | None = None  # `keys`, where they were made while reading
    tag: str = ""  # of the last row
    origin: Origin = Origin()

    def __len__(self) -> int:
        return len(self.values)

    @property
    def topics(self) -> Labels:
        return self.labels["topic"]

    @property
    def unit(self) -> str:
        """What `lines` counts."""
        return "row" if isinstance(self.documents, Strings) else "line"

    @cached_property
    def keys(self) -> Hashes:
        """A hash of each row's topic and document. A match must be confirmed on the ids."""
        if self.hashed is not None:
            return self.hashed
        topics = topic_keys(Ids.of(self.topics.names))
        return topics[self.topics.codes] + self.documents.packed.hashes()

    def take(self, rows: Ints) -> "Table":
        return replace(
            self,
            labels={name: labels.take(rows) for name, labels in self.labels.items()},
            documents=self.documents.take(rows),
            values=self.values[rows],
            lines=self.lines[rows],
            hashed=None if self.hashed is None else self.hashed[rows],
        )

    def by_topic(self, values: NDArray[Any]) -> list[dict[str, Any]]:
        """For each topic, its documents with their rows' `values`."""
        if isinstance(self.documents, Strings):
            pairs = zip(self.documents.all, values.tolist(), strict=True)
        else:
            order = self.topics.codes.argsort(kind="stable")
            pairs = zip(self.documents.texts(order), values[order].tolist(), strict=True)
        return [*map(dict, map(islice, repeat(pairs), self.topics.sizes.tolist()))]

    def nested(self, values: NDArray[Any]) -> dict[str, dict[str, Any]]:
        return dict(zip(self.topics.names, self.by_topic(values), strict=True))


def topic_keys(topics: Ids) -> Hashes:
    """What a row's topic adds to the hash of its document."""
    return mix(topics.hashes())


def from_nested(nested: Nested, layout: Layout) -> Table:
    """The table of `{topic: {document: number}}`, held to the same rules as a file."""
    source = f"the {layout.name}"
    topics = in_byte_order(_checked([*nested], source))
    parts = [*map(nested.__getitem__, topics)]
    plain = {*map(type, parts)} <= {dict}
    for topic, part in () if plain else zip(topics, parts, strict=True):
        if not isinstance(part, Mapping):
            raise FormatError(
                f"In {source}, topic {shorten(topic)} should map documents to {layout.value}s."
            )
    sizes = array_of(map(len, parts), "q", len(parts))
    labels = Labels(topics, np.arange(len(parts)).repeat(sizes), sizes)
    values_of: Callable[..., Iterable[float]] = dict.values if plain else methodcaller("values")
    values = chain.from_iterable(map(values_of, parts))
    return _table(labels, [*chain.from_iterable(parts)], tuple(values), layout)


def from_frame(frame: DataFrame, layout: Layout) -> Table:
    """The table of a frame, in which a document may still repeat. Other columns play no part."""
    source = f"the {layout.name}"
    topics, documents = (_as_ids(_column(frame, part, source)) for part in ("topic", "document"))
    places = dict.fromkeys(_checked(topics, source), 0)
    names = in_byte_order(places)
    places.update(zip(names, range(len(names)), strict=True))
    codes = array_of(map(places.__getitem__, topics), "q", len(topics))
    values = _column(frame, "score" if layout.value == "score" else "grade", source)
    table = _table(Labels.of(names, codes), documents, values, layout)
    return table.take(codes.argsort(kind="stable"))


def column_names(frame: object) -> list[str]:
    return list(getattr(frame, "column_names", getattr(frame, "columns", ())))


def _column(frame: DataFrame, part: str, source: str) -> list[Any]:
    present = column_names(frame)
    found = [name for name in present if name in _COLUMNS[part]]
    if part == "grade" and not found:  # as in BEIR
        found = [name for name in present if name == "score" and "corpus-id" in present]
    if len(found) != 1:
        raise FormatError(
            f"{source.capitalize()} needs just one column for the {part}, named "
            f"{' or '.join(_COLUMNS[part])}. Its columns are: {some(present, 12)}."
        )
    column = frame[found[0]]
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column.to_list())


def _as_ids(column: list[Any]) -> list[Any]:
    """A reader of CSV makes numbers of ids that look so."""
    return [str(name) if type(name) is int else name for name in column]


def _table(topics: Labels, documents: list[str], given: Sequence[Any], layout: Layout) -> Table:
    source = f"the {layout.name}"
    ids = Strings(_checked(documents, source))
    try:
        values = array_of(given, "d", len(given))
    except struct.error:
        values = np.fromiter(map(_real, given), np.float64, len(given))
    if np.count_nonzero(sound := layout.accepts(values)) < len(values):
        row = int(sound.argmin())
        raise FormatError(
            f"In {source}, topic {shorten(topics.names[topics.codes[row]])}, document "
            f"{shorten(documents[row])}: {layout.bad_value(given[row])}"
        )
    return Table(source, {"topic": topics}, ids, values, np.arange(1, len(values) + 1))


def _checked(ids: list[str], source: str) -> list[str]:
    if not _are_ids(ids):
        name = next(name for name in ids if not _are_ids([name]))
        raise FormatError(
            f"In {source}, {shorten(name)} is not an id. Use strings, not empty and without NUL."
        )
    return ids


def _are_ids(ids: Collection[str]) -> bool:
    try:
        return b"\0" not in encode("".join(ids)) and all(ids)
    except (TypeError, UnicodeEncodeError):
        return False


def _real(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan
