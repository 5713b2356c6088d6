"""What every measure is computed on: where the judged documents are, for all topics at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, places

Gains = Mapping[int | str, float]  # by grade; a key that is text is another setting


@dataclass(frozen=True)
class Ranked:
    """Some documents of each topic's ranking, sorted by topic and rank."""

    topic_count: int
    topic: Ints
    rank: Ints  # from 1
    grade: Ints

    def __getitem__(self, keep: Mask | Ints) -> "Ranked":
        return Ranked(self.topic_count, self.topic[keep], self.rank[keep], self.grade[keep])

    @cached_property
    def counts(self) -> Ints:
        """How many of these documents each topic has."""
        return np.bincount(self.topic, minlength=self.topic_count)

    @cached_property
    def ordinal(self) -> Ints:
        """Each document's place among these documents of its topic, from 1."""
        return places(self.counts) + 1

    def count(self, where: Mask) -> Ints:
        return np.bincount(self.topic[where], minlength=self.topic_count)

    def total(self, terms: Reals) -> Reals:
        """Each topic's sum, added one by one down the ranking, so it rounds as trec_eval's does."""
        return np.bincount(self.topic, terms, self.topic_count).astype(np.float64, copy=False)

    def running(self, terms: Reals) -> Reals:
        """`total` as it stands at each document."""
        parts = np.split(terms, np.cumsum(self.counts)[:-1])
        return np.concatenate([part.cumsum() for part in parts])

    def total_at(self, terms: Reals, other: "Ranked") -> Reals:
        """`total` as it stands at the topic and rank of each of `other`."""
        ends = np.searchsorted(self.keys, other.keys, "right")
        starts = np.cumsum(self.counts) - self.counts
        return np.where(ends > starts[other.topic], np.append(0.0, self.running(terms))[ends], 0.0)

    @property
    def keys(self) -> Ints:
        """Numbers that sort by topic and rank."""
        return self.topic.astype(np.int64) << 32 | self.rank

    def joined(self, other: "Ranked") -> "Ranked":
        """Both's documents, not sorted."""
        columns = ((self.topic, other.topic), (self.rank, other.rank), (self.grade, other.grade))
        return Ranked(self.topic_count, *map(np.concatenate, columns))

    def closed_up(self) -> "Ranked":
        """The ranking that holds these documents and no others."""
        return replace(self, rank=self.ordinal)


@dataclass(frozen=True)
class Rankings:
    """A run beside its qrels. A rank that `retrieved` lacks holds a document not in the qrels.

    A negative grade means pooled but not judged: neither relevant nor non-relevant.
    With judgment groups, each group of a topic stands here as a topic of its own.
    """

    lengths: Ints  # of each topic's ranking
    retrieved: Ranked  # the retrieved documents that are in the qrels
    ideal: Ranked  # the qrels' documents of positive grade, best first
    judged: Ints  # how many documents of each topic have a grade of 0 or more
    level: int  # the lowest relevant grade
    gains: Gains  # for the measures that list none of their own
    collection_size: int
    owner: Ints  # the topic that each judgment group belongs to

    @property
    def topic_count(self) -> int:
        return int(self.owner[-1]) + 1

    @cached_property
    def hits(self) -> Ranked:
        """The relevant documents retrieved."""
        return self.retrieved[self.retrieved.grade >= self.level]

    @cached_property
    def relevant(self) -> Ints:
        """How many relevant documents each topic has, retrieved or not."""
        return self.ideal.count(self.ideal.grade >= self.level) if self.level else self.judged

    def cut(self, depth: int) -> "Rankings":
        retrieved = self.retrieved[self.retrieved.rank <= depth]
        return replace(self, lengths=np.minimum(self.lengths, depth), retrieved=retrieved)

    def judged_only(self) -> "Rankings":
        retrieved = self.retrieved[self.retrieved.grade >= 0].closed_up()
        return replace(self, lengths=retrieved.counts, retrieved=retrieved)

    def with_relevant(self, added: Ranked) -> "Rankings":
        """As if the qrels also held these documents. Rank 0 is one that was not retrieved."""
        found = added[added.rank > 0]
        pooled = self.retrieved[~np.isin(self.retrieved.keys, found.keys)]
        retrieved, ideal = pooled.joined(found), self.ideal.joined(added)
        return replace(
            self,
            retrieved=retrieved[np.argsort(retrieved.keys)],
            ideal=ideal[np.lexsort((-ideal.grade, ideal.topic))].closed_up(),
            judged=self.judged + added.counts,
        )
