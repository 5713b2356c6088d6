"""A run or qrels in columns, however it was given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals, spans
from longeval_cli.evaluation.errors import FormatError
from longeval_cli.evaluation.trec.ids import Ids, encode
from longeval_cli.evaluation.trec.layouts import Layout
from longeval_cli.support.errors import shorten
from longeval_cli.support.hashing import Hashes, mix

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
