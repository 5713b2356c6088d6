"""What every measure is computed on: where the judged documents are, for all topics at once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import chain, repeat
from typing import Any, TypeVar, cast

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, array_of, spans
from longeval_cli.evaluation.trec.table import Strings, Table

Gains = Mapping[int | str, float]  # by grade; a key that is text is another setting
_RANKS = np.array(2**32, np.int64)  # more than any ranking has
_Value = TypeVar("_Value")


@dataclass(eq=False)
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
        places = np.arange(1, len(self.topic) + 1)
        return places if self.topic_count == 1 else places - self.topic.searchsorted(self.topic)

    def count(self, where: Mask) -> Ints:
        return np.bincount(self.topic[where], minlength=self.topic_count)

    def total(self, terms: Reals, cutoff: float = math.inf) -> Reals:
        """Each topic's sum, added one by one down the ranking, so it rounds as trec_eval's does."""
        topic = self.topic
        if cutoff < math.inf:
            top = (self.rank <= cutoff).nonzero()[0]
            topic, terms = topic[top], terms[top]
        return np.bincount(topic, terms, self.topic_count).astype(np.float64, copy=False)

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
        return _keys(self.topic, self.rank)

    def joined(self, other: "Ranked") -> "Ranked":
        """Both's documents, not sorted."""
        columns = ((self.topic, other.topic), (self.rank, other.rank), (self.grade, other.grade))
        return Ranked(self.topic_count, *map(np.concatenate, columns))

    def of_topics(self, topics: Mask) -> "Ranked":
        """The documents of the marked topics, which are numbered afresh."""
        kept = self[topics[self.topic]]
        return Ranked(int(topics.sum()), (topics.cumsum() - 1)[kept.topic], kept.rank, kept.grade)

    def closed_up(self) -> "Ranked":
        """The ranking that holds these documents and no others."""
        return Ranked(self.topic_count, self.topic, self.ordinal, self.grade)


def _keys(topics: Ints, ranks: Ints) -> Ints:
    """Numbers that sort by topic and rank."""
    return topics * _RANKS + ranks


def of_qrels(function: Callable[..., _Value]) -> Callable[..., _Value]:
    """For a function of `Rankings` that does not look at the run: it is computed once for all."""

    @wraps(function)
    def once(rankings: "Rankings", *arguments: object) -> _Value:
        if (value := rankings.known.get(key := (function, arguments))) is None:
            value = rankings.known[key] = function(rankings, *arguments)
        return cast(_Value, value)

    return once


@dataclass(eq=False)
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
    hits: Ranked = field(init=False)  # the relevant documents retrieved
    known: dict[object, Any] = field(default_factory=dict, init=False)  # for `of_qrels`

    def __post_init__(self) -> None:
        self.hits = self.retrieved[(self.retrieved.grade >= self.level).nonzero()[0]]

    @property
    def topic_count(self) -> int:
        return int(self.owner[-1]) + 1

    @property
    @of_qrels
    def relevant(self) -> Ints:
        """How many relevant documents each topic has, retrieved or not."""
        return self.ideal.count(self.ideal.grade >= self.level) if self.level else self.judged

    def of_topics(self, topics: Mask) -> "Rankings":
        groups = topics[self.owner]
        return replace(
            self,
            lengths=self.lengths[groups],
            retrieved=self.retrieved.of_topics(groups),
            ideal=self.ideal.of_topics(groups),
            judged=self.judged[groups],
            owner=(topics.cumsum() - 1)[self.owner[groups]],
        )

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


def ranks_of(run: Table, rows: Ints, *, rising_ids: bool = False) -> Ints:
    """The rank, from 1, of each of `rows` in its topic. Only their own ties are resolved.

    The order is trec_eval's: by falling score, and within a tie by falling document id.
    `rising_ids` breaks ties the other way, as the preference measures do.
    """
    order, starts = _order(run)
    places, scores = rows, run.values
    if order is not None:
        places, scores = _places_in(order, rows), scores[order]
    ranks: Ints = places + 1
    if len(starts) > 1:
        ranks -= starts[run.topics.codes[rows]]

    if not np.count_nonzero(equal := scores[1:] == scores[:-1]):
        return ranks
    level = np.zeros(len(scores) + 1, bool)  # whether a place ties with the one before it
    level[1:-1] = equal
    level[starts] = False
    tied = (level[places] | level[1:][places]).nonzero()[0]
    if not len(tied):
        return ranks
    places, edges = places[tied], (~level).nonzero()[0]
    own = edges.searchsorted(places, "right") - 1
    wanted = np.zeros(len(edges), bool)
    wanted[own] = True
    ties = wanted.nonzero()[0]
    sizes = edges[ties + 1] - edges[ties]
    members, groups = spans(edges[ties], sizes), ties.repeat(sizes)
    ascending = run.documents.ranks(members if order is None else order[members], groups)
    lower = members[ascending[members.searchsorted(places)]]  # its place, were the ids rising
    ranks[tied] += (lower if rising_ids else edges[own] + edges[own + 1] - 1 - lower) - places
    return ranks


def top_rows(run: Table, depth: int) -> tuple[Ints, Ints]:
    """The rows ranked down to `depth`, and their ranks."""
    topics, scores, sizes = run.topics.codes, run.values, run.topics.sizes
    if depth >= sizes.max(initial=0):
        return (rows := np.arange(len(run))), ranks_of(run, rows)
    order, starts = _order(run)
    lasts = (starts + np.minimum(sizes, depth) - 1)[sizes > 0]
    lowest = np.zeros(len(starts))
    lowest[sizes > 0] = scores[lasts if order is None else order[lasts]]
    rows = np.flatnonzero(scores >= lowest[topics])
    ranks = ranks_of(run.take(rows), np.arange(len(rows)))
    return rows[ranks <= depth], ranks[ranks <= depth]


def _order(run: Table) -> tuple[Ints | None, Ints]:
    """The rows by topic and falling score, or None if they stand so, and each topic's start."""
    topics, scores, count = run.topics.codes, run.values, len(run.topics.names)
    if count == 1:
        return scores.argsort()[::-1], np.zeros(1, np.intp)
    new_topic = topics[1:] != topics[:-1]
    rises_within = (scores[1:] > scores[:-1]) > new_topic
    if not np.count_nonzero(rises_within) and np.count_nonzero(new_topic) < count:
        heads, starts = new_topic.nonzero()[0] + 1, np.zeros(count, np.intp)
        starts[topics[heads]] = heads
        if np.count_nonzero(starts) == len(heads) and not starts[topics[:1]].any():
            return None, starts
    sizes = run.topics.sizes
    starts = sizes.cumsum() - sizes
    if isinstance(run.documents, Strings) and sizes.min() == sizes.max():
        within = scores.reshape(count, -1).argsort()[:, ::-1]  # many short sorts are quicker
        return (within + starts[:, None]).ravel(), starts
    order = scores.argsort()[::-1]
    # numpy sorts integers of up to 16 bits by radix, which is several times faster.
    narrow = topics.astype(np.min_scalar_type(count))
    return order[narrow[order].argsort(kind="stable")], starts


def _places_in(order: Ints, rows: Ints) -> Ints:
    places = np.empty(len(order), np.intp)
    places[order] = np.arange(len(order))
    return places[rows]


class Matcher:
    """Finds the rows of any number of runs that the qrels judge."""

    def __init__(self, qrels: Table) -> None:
        self._qrels = qrels
        self._topics = dict(zip(qrels.topics.names, range(len(qrels.topics.names)), strict=True))

    def topics(self, run: Table) -> Ints:
        """The qrels' code for each of the run's topics, or -1."""
        names = run.topics.names
        if names == self._qrels.topics.names:
            return np.arange(len(names))
        return array_of(map(self._topics.get, names, repeat(-1)), "q", len(names))

    def match(self, run: Table, topics: Ints) -> tuple[Ints, Ints]:
        """The rows of the run and of the qrels that hold the same topic and document."""
        if not isinstance(run.documents, Strings) or "group" in self._qrels.labels:
            return self._by_hash.match(run, topics)
        known = map(self._by_text.__getitem__, topics.tolist())
        by_row = chain.from_iterable(map(repeat, known, run.topics.sizes.tolist()))
        found = map(dict.get, by_row, run.documents.all, repeat(-1))
        judged = array_of(found, "q", len(run))
        rows = (judged >= 0).nonzero()[0]
        return rows, judged[rows]

    @cached_property
    def _by_text(self) -> list[dict[str, int]]:
        """Each topic's rows by document, and last none, for the code -1."""
        return [*self._qrels.by_topic(np.arange(len(self._qrels))), {}]

    @cached_property
    def _by_hash(self) -> "_HashIndex":
        return _HashIndex(self._qrels)


class _HashIndex:
    """Qrels by the hash of (topic, document)."""

    def __init__(self, qrels: Table) -> None:
        self._qrels = qrels
        self._order = np.argsort(qrels.keys)
        self._keys = qrels.keys[self._order]
        # Most retrieved documents are not judged. A sparse table of bits spares them the search.
        self._shift = np.uint64(64 - min(len(qrels).bit_length() + 4, 26))
        self._present = np.zeros(1 << 64 - int(self._shift), bool)
        self._present[self._keys >> self._shift] = True

    def match(self, run: Table, topics: Ints) -> tuple[Ints, Ints]:
        qrels = self._qrels
        rows = np.flatnonzero(self._present[(run.keys >> self._shift).view(np.intp)])
        order = np.argsort(run.keys[rows])  # searching in order is several times faster
        at = np.empty_like(rows)
        at[order] = np.searchsorted(self._keys, run.keys[rows[order]])
        found, partners = [rows[:0]], [rows[:0]]
        while len(rows):  # again where qrels rows share a hash, as those of several groups do
            hit = (at < len(qrels)) & (self._keys.take(at, mode="clip") == run.keys[rows])
            rows, at = rows[hit], at[hit]
            judged = self._order[at]
            same = run.documents.packed.same(rows, qrels.documents.packed, judged)
            same &= topics[run.topics.codes[rows]] == qrels.topics.codes[judged]
            found.append(rows[same])
            partners.append(judged[same])
            at += 1
        return np.concatenate(found), np.concatenate(partners)


class Grader:
    """Lays graded judgments over a run. In plain qrels, each topic is one judgment group."""

    def __init__(
        self, qrels: Table, level: int, judged_only: bool, gains: Gains, collection_size: int
    ) -> None:
        self._level, self._judged_only = level, judged_only
        self._gains, self._collection_size = gains, collection_size
        self._groups, self._owner = _groups(qrels)
        self._known: dict[object, Any] = {}
        self._grades = qrels.values.astype(np.intp)
        pooled = Ranked(len(self._owner), self._groups, self._grades, self._grades)
        self._judged = pooled.count(pooled.grade >= 0)
        positive = pooled[pooled.grade > 0]
        self._ideal = positive[np.lexsort((-positive.grade, positive.topic))].closed_up()

    def judge(
        self, run: Table, codes: Ints, rows: Ints, judged: Ints, scored: Mask, depth: int
    ) -> Rankings:
        """The rankings of the `scored` topics, cut to `depth`.

        `codes` are the qrels' numbers for the run's topics, and `judged` their rows for `rows`.
        """
        groups, ranks = self._groups[judged], ranks_of(run, rows)
        order = (_keys(groups, ranks) if len(self._owner) > 1 else ranks).argsort()
        grades = self._grades[judged[order]]
        retrieved = Ranked(len(self._owner), groups[order], ranks[order], grades)
        lengths = np.zeros(len(scored) + 1, np.intp)  # the last takes the topics of the code -1
        lengths[codes] = run.topics.sizes
        rankings = Rankings(
            lengths[self._owner],
            retrieved,
            self._ideal,
            self._judged,
            self._level,
            self._gains,
            self._collection_size,
            self._owner,
        )
        rankings.known = self._known
        if np.count_nonzero(scored) < len(scored):
            rankings = rankings.of_topics(scored)
        if depth < len(run) and depth < rankings.lengths.max():
            rankings = rankings.cut(depth)
        return rankings.judged_only() if self._judged_only else rankings


def _groups(qrels: Table) -> tuple[Ints, Ints]:
    """Each row's group, numbered in the order of topic and name, and each group's topic."""
    topics, groups = qrels.topics, qrels.labels.get("group")
    if groups is None:
        return topics.codes, np.arange(len(topics.names))
    pairs = topics.codes.astype(np.int64) * len(groups.names) + groups.codes
    distinct, codes = np.unique(pairs, return_inverse=True)
    return codes, distinct // len(groups.names)
