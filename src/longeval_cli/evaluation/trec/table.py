"""A run or qrels in columns, however it was given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes, places, spans
from longeval_cli.evaluation.errors import FormatError
from longeval_cli.evaluation.trec.layouts import Layout
from longeval_cli.support.errors import shorten
from longeval_cli.support.hashing import Hashes, first_bytes, mix, words_of

# Many byte strings in two arrays, to hash, compare and order without a Python object each.

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_WORDS_SORTED = 16  # ids that agree for longer are quicker to compare whole, in Python


@dataclass(frozen=True)
class Ids:
    """Ids padded with NUL to whole 8-byte words. Id i is `words[bounds[i]:bounds[i + 1]]`.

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
    def of(cls, ids: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, ids), np.intp, len(ids))
        return cls.cut(words_of(b"".join(ids) + bytes(8)), np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def _short(self) -> bool:
        return len(self.words) == len(self)

    def _sizes(self, rows: Ints) -> Ints:
        return self.bounds[rows + 1] - self.bounds[rows]

    def texts(self, rows: Ints) -> list[str]:
        """The ids of `rows`. Bytes that are not UTF-8 become surrogates, and encode back."""
        data = self.words.data.cast("B")
        edges = zip(self.bounds[rows].tolist(), self.bounds[rows + 1].tolist(), strict=True)
        return [decode(bytes(data[8 * start : 8 * end]).rstrip(b"\0")) for start, end in edges]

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


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


Nested = Mapping[str, Mapping[str, float]]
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


@dataclass(frozen=True)
class Labels:
    """A column with few distinct values: those in byte order, and each row's place among them."""

    names: list[str]
    codes: Ints


@dataclass(frozen=True)
class Table:
    """The rows in the order given."""

    source: str  # what messages call it
    labels: dict[str, Labels]
    documents: Ids
    values: Reals
    keys: Hashes  # of (topic, document); a match must be confirmed on the ids
    lines: Ints  # from 1; for a dict, the entry's ordinal
    tag: str = ""  # of the last row
    origin: Origin = Origin()

    def __len__(self) -> int:
        return len(self.values)

    @property
    def topics(self) -> Labels:
        return self.labels["topic"]

    def take(self, rows: Ints) -> "Table":
        starts = self.documents.bounds[rows]
        sizes = self.documents.bounds[rows + 1] - starts
        return Table(
            self.source,
            {name: Labels(old.names, old.codes[rows]) for name, old in self.labels.items()},
            Ids(self.documents.words[spans(starts, sizes)], np.append(0, np.cumsum(sizes))),
            self.values[rows],
            self.keys[rows],
            self.lines[rows],
            self.tag,
            self.origin,
        )


def pair_keys(topics: Ids, sizes: Ints, documents: Ids) -> Hashes:
    """The keys of rows in which each of `topics` lasts for `sizes` rows."""
    return np.repeat(mix(topics.hashes()), sizes) + documents.hashes()


def from_nested(nested: Nested, layout: Layout) -> Table:
    """The table of `{topic: {document: number}}`, held to the same rules as a file."""
    source = f"the {layout.name}"
    topics = sorted(nested, key=lambda topic: _id(topic, source))
    for topic in topics:
        if not isinstance(nested[topic], Mapping):
            raise FormatError(
                f"In {source}, topic {shorten(topic)} should map documents to {layout.value}s."
            )
    sizes = np.array([len(nested[topic]) for topic in topics], np.intp)
    codes = np.repeat(np.arange(len(topics)), sizes)
    documents = Ids.of([_id(document, source) for topic in topics for document in nested[topic]])
    given = [value for topic in topics for value in nested[topic].values()]
    values = np.fromiter(map(_real, given), np.float64, len(given))
    bad = np.flatnonzero(~layout.accepts(values))
    if len(bad):
        raise FormatError(
            f"In {source}, topic {shorten(topics[codes[bad[0]]])}, document "
            f"{shorten(documents.texts(bad[:1])[0])}: {layout.bad_value(given[bad[0]])}"
        )
    keys = pair_keys(Ids.of([encode(topic) for topic in topics]), sizes, documents)
    lines = np.arange(1, len(values) + 1)
    return Table(source, {"topic": Labels(topics, codes)}, documents, values, keys, lines)


def _id(name: object, source: str) -> bytes:
    if not isinstance(name, str) or not name or "\0" in name:
        raise FormatError(
            f"In {source}, {shorten(name)} is not an id. Use strings, not empty and without NUL."
        )
    return encode(name)


def _real(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan
