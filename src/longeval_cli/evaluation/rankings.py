"""What every measure is computed on: where the judged documents are, for all topics at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes, places, spans
from longeval_cli.evaluation.trec.table import Table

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


# trec_eval's order: by falling score, and within a tie by falling document id.


def ranks_of(run: Table, rows: Ints, *, rising_ids: bool = False) -> Ints:
    """The rank, from 1, of each of `rows` in its topic. Only their own ties are resolved.

    `rising_ids` breaks ties the other way, as the preference measures do.
    """
    topics, scores = run.topics.codes, run.values
    order, places = _order(run), rows
    if order is not None:
        places, topics, scores = _places_in(order, rows), topics[order], scores[order]
    new_topic = changes(topics)
    topic_starts = np.flatnonzero(new_topic)
    topic_start = topic_starts[np.searchsorted(topic_starts, places, "right") - 1]

    edges = np.flatnonzero(np.append(new_topic | changes(scores), True))
    ties = np.searchsorted(edges, places, "right") - 1
    ranks: Ints = edges[ties] - topic_start + 1
    tied = np.flatnonzero(edges[ties + 1] - edges[ties] > 1)
    ties, tie_of = np.unique(ties[tied], return_inverse=True)
    sizes = edges[ties + 1] - edges[ties]
    members = spans(edges[ties], sizes)
    ascending = run.documents.ranks(
        members if order is None else order[members], np.repeat(ties, sizes)
    )
    last = np.cumsum(sizes) - 1
    after = last[tie_of] - ascending[np.searchsorted(members, places[tied])]
    ranks[tied] += sizes[tie_of] - 1 - after if rising_ids else after
    return ranks


def top_rows(run: Table, depth: int) -> tuple[Ints, Ints]:
    """The rows ranked down to `depth`, and their ranks."""
    topics, scores = run.topics.codes, run.values
    order = _order(run)
    ordered = topics if order is None else topics[order]
    starts = np.flatnonzero(changes(ordered))
    lasts = np.minimum(starts + depth, np.append(starts[1:], len(run))) - 1
    lowest = np.zeros(len(run.topics.names))
    lowest[ordered[starts]] = scores[lasts if order is None else order[lasts]]
    rows = np.flatnonzero(scores >= lowest[topics])
    ranks = ranks_of(run.take(rows), np.arange(len(rows)))
    return rows[ranks <= depth], ranks[ranks <= depth]


def _order(run: Table) -> Ints | None:
    """None if each topic's rows stand together already, by falling score."""
    new_topic, rising = changes(run.topics.codes), run.values[1:] > run.values[:-1]
    if np.count_nonzero(new_topic) > len(run.topics.names) or (rising & ~new_topic[1:]).any():
        return _by_topic_and_score(run)
    return None


def _by_topic_and_score(run: Table) -> Ints:
    order = np.argsort(run.values)[::-1]
    # numpy sorts integers of up to 16 bits by radix, which is several times faster.
    topics = run.topics.codes.astype(np.min_scalar_type(len(run.topics.names)))
    return order[np.argsort(topics[order], kind="stable")]


def _places_in(order: Ints, rows: Ints) -> Ints:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places[rows]


# Finding the rows of a run that the qrels judge.


class Matcher:
    """An index of qrels by the hash of (topic, document), made once for any number of runs."""

    def __init__(self, qrels: Table) -> None:
        self._qrels = qrels
        self._topics = {name: code for code, name in enumerate(qrels.topics.names)}
        self._order = np.argsort(qrels.keys)
        self._keys = qrels.keys[self._order]
        # Most retrieved documents are not judged. A sparse table of bits spares them the search.
        self._shift = np.uint64(64 - min(len(qrels).bit_length() + 4, 26))
        self._present = np.zeros(1 << 64 - int(self._shift), bool)
        self._present[self._keys >> self._shift] = True

    def topics(self, run: Table) -> Ints:
        """The qrels' code for each of the run's topics, or -1."""
        return np.array([self._topics.get(name, -1) for name in run.topics.names], np.intp)

    def match(self, run: Table) -> tuple[Ints, Ints]:
        """The rows of the run and of the qrels that hold the same topic and document."""
        qrels, topics = self._qrels, self.topics(run)
        rows = np.flatnonzero(self._present[(run.keys >> self._shift).view(np.intp)])
        order = np.argsort(run.keys[rows])  # searching in order is several times faster
        at = np.empty_like(rows)
        at[order] = np.searchsorted(self._keys, run.keys[rows[order]])
        found, partners = [rows[:0]], [rows[:0]]
        while len(
            rows
        ):  # goes round again where qrels rows share a hash, as those of several groups do
            hit = (at < len(qrels)) & (self._keys.take(at, mode="clip") == run.keys[rows])
            rows, at = rows[hit], at[hit]
            judged = self._order[at]
            same = run.documents.same(rows, qrels.documents, judged)
            same &= topics[run.topics.codes[rows]] == qrels.topics.codes[judged]
            found.append(rows[same])
            partners.append(judged[same])
            at += 1
        return np.concatenate(found), np.concatenate(partners)


# Laying graded judgments over a run, to give the rankings that most measures are computed on.


class Grader:
    """Qrels by judgment group. In plain qrels, each topic is one group."""

    def __init__(
        self, qrels: Table, level: int, judged_only: bool, gains: Gains, collection_size: int
    ) -> None:
        self._level, self._judged_only = level, judged_only
        self._gains, self._collection_size = gains, collection_size
        self._groups, self._owner = _groups(qrels)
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
        ranks = ranks_of(run, rows)
        retrieved = Ranked(len(self._owner), self._groups[judged], ranks, self._grades[judged])
        lengths = np.zeros(len(scored), np.intp)
        lengths[codes[codes >= 0]] = np.bincount(run.topics.codes, minlength=len(codes))[codes >= 0]
        groups = scored[self._owner]
        owner = self._owner[groups]
        rankings = Rankings(
            lengths[owner],
            _of_groups(retrieved[np.argsort(retrieved.keys)], groups),
            _of_groups(self._ideal, groups),
            self._judged[groups],
            self._level,
            self._gains,
            self._collection_size,
            (np.cumsum(scored) - 1)[owner],
        )
        if depth < rankings.lengths.max():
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


def _of_groups(documents: Ranked, groups: Mask) -> Ranked:
    """The documents of the marked groups, which are numbered afresh."""
    kept = documents[groups[documents.topic]]
    return replace(kept, topic_count=int(groups.sum()), topic=(np.cumsum(groups) - 1)[kept.topic])
