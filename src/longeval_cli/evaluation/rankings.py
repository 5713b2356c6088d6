"""What every measure is computed on: where the judged documents are, for all topics at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.trec.table import Strings, Table
from longeval_cli.support.arrays import Flags, Ints, Reals, array_of, cached, changes, spans
from longeval_cli.support.hashes import Hashes

Gains = Mapping[int, float]  # by grade
Match = tuple[Ints, Ints]  # rows of a run and of the qrels that hold the same topic and document
_ZERO = np.zeros(1, np.intp)
_RANKS = np.array(2**32, np.int64)  # more than any ranking has


@dataclass(eq=False)
class Ranked:
    """Some documents of each topic's ranking, sorted by topic and rank."""

    topic_count: int
    topic: Ints
    rank: Ints  # from 1
    grade: NDArray[Any]  # for the graded measures, the gain

    def __getitem__(self, keep: Flags | Ints) -> "Ranked":
        return Ranked(self.topic_count, self.topic[keep], self.rank[keep], self.grade[keep])

    @cached
    def counts(self) -> Ints:
        """How many of these documents each topic has."""
        return np.bincount(self.topic, minlength=self.topic_count)

    @cached
    def ordinal(self) -> Ints:
        """Each document's place among these documents of its topic, from 1."""
        places = np.arange(1, len(self.topic) + 1)
        return places if self.topic_count == 1 else places - self.topic.searchsorted(self.topic)

    def count(self, where: Flags) -> Ints:
        return np.bincount(self.topic[where], minlength=self.topic_count)

    def total(self, terms: Reals, cutoff: float = math.inf) -> Reals:
        """Each topic's sum, added one by one down the ranking, so it rounds as trec_eval's does."""
        if cutoff < math.inf:
            terms = terms * (self.rank <= cutoff)
        return np.bincount(self.topic, terms, self.topic_count).astype(np.float64, copy=False)

    def total_at(self, terms: Reals, other: "Ranked") -> Reals:
        """`total` as it stands at the topic and rank of each of `other`."""
        starts = np.cumsum(self.counts) - self.counts
        running = np.concatenate([[0.0], *map(np.cumsum, np.split(terms, starts[1:]))])
        ends = np.searchsorted(self.keys, other.keys, "right")
        return np.where(ends > starts[other.topic], running[ends], 0.0)

    @property
    def keys(self) -> Ints:
        """Numbers that sort by topic and rank."""
        return self.topic * _RANKS + self.rank

    def joined(self, other: "Ranked") -> "Ranked":
        """Both's documents, not sorted."""
        columns = ((self.topic, other.topic), (self.rank, other.rank), (self.grade, other.grade))
        return Ranked(self.topic_count, *map(np.concatenate, columns))

    def closed_up(self) -> "Ranked":
        """The ranking that holds these documents and no others."""
        return Ranked(self.topic_count, self.topic, self.ordinal, self.grade)

    def best_first(self) -> "Ranked":
        """The ideal ranking of those of positive grade. They need not be sorted."""
        positive = self[self.grade > 0]
        return positive[np.lexsort((-positive.grade, positive.topic))].closed_up()


@dataclass(eq=False)
class Rankings:
    """A run beside its qrels. A rank that `retrieved` lacks holds a document not in the qrels.

    A negative grade means pooled but not judged: neither relevant nor non-relevant.
    With judgment groups, each group of a topic stands here as a topic of its own.
    """

    level: int  # the lowest relevant grade
    gains: Gains  # for the measures that list none of their own
    collection_size: int
    owner: Ints  # the topic that each judgment group belongs to
    judged: Ints  # how many documents of each topic have a grade of 0 or more
    relevant: Ints  # how many are relevant, retrieved or not
    ideal: Ranked  # the qrels' documents of positive grade, best first
    ideal_dcgs: dict[int, Reals]  # by cutoff, kept from one run to the next
    lengths: Ints  # of each topic's ranking
    retrieved: Ranked  # the retrieved documents that are in the qrels

    def __post_init__(self) -> None:
        self.hits = self.retrieved[(self.retrieved.grade >= self.level).nonzero()[0]]  # relevant

    @property
    def assessed(self) -> Ranked:
        """The retrieved documents that are judged."""
        return self.retrieved[self.retrieved.grade >= 0]

    def cut(self, depth: int) -> "Rankings":
        retrieved = self.retrieved[self.retrieved.rank <= depth]
        return replace(self, lengths=np.minimum(self.lengths, depth), retrieved=retrieved)

    def judged_only(self) -> "Rankings":
        retrieved = self.assessed.closed_up()
        return replace(self, lengths=retrieved.counts, retrieved=retrieved)

    def with_relevant(self, added: Ranked) -> "Rankings":
        """As if the qrels also held these documents. Rank 0 is one that was not retrieved."""
        found = added[added.rank > 0]
        retrieved = self.retrieved[~np.isin(self.retrieved.keys, found.keys)].joined(found)
        return replace(
            self,
            judged=self.judged + added.counts,
            relevant=self.relevant + added.count(added.grade >= self.level),
            ideal=self.ideal.joined(added).best_first(),
            ideal_dcgs={},
            retrieved=retrieved[retrieved.keys.argsort()],
        )


def ranks_of(run: Table, rows: Ints, *, rising_ids: bool = False) -> Ints:
    """The rank, from 1, of each of `rows` in its topic. Only their own ties are resolved.

    The order is trec_eval's: by falling score, and within a tie by falling document id.
    `rising_ids` breaks ties the other way, as the preference measures do.
    """
    order, starts = _order(run)
    places, scores = rows, run.values
    if order is not None:
        places = np.empty(len(order), np.intp)
        places[order] = np.arange(len(order))
        places, scores = places[rows], scores[order]
    ranks: Ints = places + 1
    if len(starts) > 1:
        ranks -= starts[run.topics.codes[rows]]
    if not np.count_nonzero(equal := scores[1:] == scores[:-1]):
        return ranks
    level = np.zeros(len(scores) + 1, bool)  # whether a place ties with the one before it
    level[1:-1], level[starts] = equal, False
    if not len(tied := (level[places] | level[1:][places]).nonzero()[0]):
        return ranks
    places, edges = places[tied], (~level).nonzero()[0]
    own = edges.searchsorted(places, "right") - 1
    ties = np.bincount(own).nonzero()[0]
    sizes = edges[ties + 1] - edges[ties]
    members, groups = spans(edges[ties], sizes), ties.repeat(sizes)
    ascending = run.documents.ranks(members if order is None else order[members], groups)
    lower = np.empty(len(scores), np.intp)  # each member's place, were the ids rising
    lower[members] = members[ascending]
    lower = lower[places]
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
        return scores.argsort()[::-1], _ZERO
    sizes, new = run.topics.sizes, changes(topics)
    rises = (scores[1:] > scores[:-1]) > new[1:]
    if not rises.any() and np.count_nonzero(new) == np.count_nonzero(sizes):
        heads, starts = new.nonzero()[0], np.zeros(count, np.intp)
        starts[topics[heads]] = heads
        return None, starts
    starts = sizes.cumsum() - sizes
    if isinstance(run.documents, Strings) and sizes.min() == sizes.max():
        within = scores.reshape(count, -1).argsort()[:, ::-1]  # many short sorts are quicker
        return (within + starts[:, None]).ravel(), starts
    order = scores.argsort()[::-1]
    # numpy sorts integers of up to 16 bits by radix, which is several times faster.
    narrow = topics.astype(np.min_scalar_type(count))
    return order[narrow[order].argsort(kind="stable")], starts


class Matcher:
    """Finds the rows of any number of runs that the qrels judge."""

    def __init__(self, qrels: Table) -> None:
        self._qrels, self._all = qrels, np.arange(len(qrels.topics.names))
        self._codes = dict(zip(qrels.topics.names, self._all.tolist(), strict=True))

    def codes(self, topics: list[str]) -> Ints:
        """The qrels' code for each topic, or -1."""
        if topics == self._qrels.topics.names:
            return self._all
        return array_of(map(self._codes.get, topics, repeat(-1)), "q", len(topics))

    def match(self, run: Table, topics: Ints) -> Match:
        """`topics` are the `codes` of the run's."""
        qrels = self._qrels
        if isinstance(run.documents, Strings) and not qrels.groups:
            known = map(self._by_text.__getitem__, topics.tolist())
            by_row = chain.from_iterable(map(repeat, known, run.topics.sizes.tolist()))
            judged = array_of(map(dict.get, by_row, run.documents.all, repeat(-1)), "q", len(run))
            return (rows := (judged >= 0).nonzero()[0]), judged[rows]
        by_hash, keys, present = self._by_hash
        rows = np.flatnonzero(present[run.keys.view(np.int64) & len(present) - 1])
        rows = rows[np.argsort(run.keys[rows])]  # searching in order is several times faster
        starts, ends = (keys.searchsorted(run.keys[rows], side) for side in ("left", "right"))
        rows, judged = rows.repeat(ends - starts), by_hash[spans(starts, ends - starts)]
        same = run.ids.same(rows, qrels.ids, judged)
        same &= topics[run.topics.codes[rows]] == qrels.topics.codes[judged]
        return rows[same], judged[same]

    @cached
    def _by_text(self) -> list[dict[str, int]]:
        """Each topic's rows by document, and last none, for the code -1."""
        return [*self._qrels.nested(np.arange(len(self._qrels))).values(), {}]

    @cached
    def _by_hash(self) -> tuple[Ints, Hashes, Flags]:
        """The rows by hash, their hashes, and a sparse table of the last bits of those.

        Most retrieved documents are not judged, and the table spares them the search.
        """
        order = np.argsort(keys := self._qrels.keys)
        present = np.zeros(1 << min(len(keys).bit_length() + 4, 26), bool)
        present[keys & np.uint64(len(present) - 1)] = True
        return order, keys[order], present


class Grader:
    """Lays graded judgments over a run. In plain qrels, each topic is one judgment group."""

    def __init__(self, qrels: Table, level: int, gains: Gains, collection_size: int) -> None:
        groups, owner = qrels.topics.codes, np.arange(len(qrels.topics.names))
        for labels in qrels.groups:  # numbered in the order of topic and name
            pairs, groups = np.unique(groups * _RANKS + labels.codes, return_inverse=True)
            owner = pairs // _RANKS
        grades = qrels.values.astype(np.intp)
        pooled = Ranked(len(owner), groups, grades, grades)
        self._pooled, self._owner = pooled, owner
        known = pooled.count(grades >= 0), pooled.count(grades >= level), pooled.best_first()
        self._rankings = partial(Rankings, level, gains, collection_size, owner, *known, {})

    def judge(self, run: Table, match: Match, lengths: Ints, depth: int) -> Rankings:
        """The run's rankings of the qrels' topics, which have these `lengths`, cut to `depth`."""
        (rows, judged), pooled = match, self._pooled
        groups, ranks = pooled.topic[judged], ranks_of(run, rows)
        order = (ranks if pooled.topic_count == 1 else groups * _RANKS + ranks).argsort()
        found = Ranked(pooled.topic_count, groups[order], ranks[order], pooled.grade[judged[order]])
        rankings = self._rankings(lengths[self._owner], found)
        return rankings.cut(depth) if depth < len(run) else rankings
