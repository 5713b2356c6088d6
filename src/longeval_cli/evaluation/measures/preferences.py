"""Measures of how many preferences between two documents a ranking fulfils.

A preference is fulfilled if the preferred document is retrieved, and above the other. A scope
says which count: `all`, those with either document retrieved (`implied`), or both (`retrieved`).
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes, divide
from longeval_cli.evaluation.errors import FormatError, ScoringError
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.rankings import ranks_of
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.support.errors import shorten, some


class Group(NamedTuple):
    """The documents of a judgment group, in the order of the ranking."""

    positions: Ints  # among all the judged documents of the topic, the retrieved ones first
    relevant: Mask  # whether the level is above 0
    prefers: Mask  # whether the document of the row is preferred to that of the column
    single: bool  # whether there is only one subgroup


class Share(NamedTuple):
    fulfilled: float
    possible: int

    def value(self, empty: float = 0.0) -> float:
        return self.fulfilled / self.possible if self.possible else empty


Shares = dict[str, Share]  # by scope


class Tally(NamedTuple):
    """The counts of one topic."""

    groups: list[Shares]
    balanced: list[Shares]
    pairs: Shares


def tally(groups: Iterable[Group], group_count: int, documents: int, retrieved: int) -> Tally:
    """Count a topic's preferences, holding one group at a time."""
    votes = np.zeros((documents, documents), np.min_scalar_type(group_count))
    plain, balanced = [], []
    for group in groups:
        found = int(np.searchsorted(group.positions, retrieved))
        if len(group.positions) == documents:  # many times faster
            votes += group.prefers
        else:
            votes[np.ix_(group.positions, group.positions)] += group.prefers
        plain.append(_shares(group.prefers, found))
        balanced.append(
            {scope: _balanced(group, found, scope, plain[-1]) for scope in ("all", "retrieved")}
        )
    return Tally(plain, balanced, _pairs(votes, retrieved))


def _shares(prefers: Mask, found: int) -> Shares:
    both = prefers[:found, :found]
    in_order = int(np.count_nonzero(np.triu(both, 1)))
    fulfilled = in_order + int(np.count_nonzero(prefers[:found, found:]))
    possible = int(np.count_nonzero(prefers))
    return {
        "all": Share(fulfilled, possible),
        "implied": Share(fulfilled, possible - int(np.count_nonzero(prefers[found:, found:]))),
        "retrieved": Share(in_order, int(np.count_nonzero(both))),
    }


def _balanced(group: Group, found: int, scope: str, plain: Shares) -> Share:
    """The share once non-relevant documents are added or dropped to match the relevant ones."""
    relevant, hits = int(group.relevant.sum()), int(group.relevant[:found].sum())
    wanted, size = (relevant, len(group.relevant)) if scope == "all" else (hits, found)
    lacking = wanted - (size - wanted)
    if lacking >= 0:
        fulfilled, possible = plain[scope]
        return Share(fulfilled + hits * lacking, possible + relevant * lacking)
    others = ~group.relevant[:size]
    kept = others & (np.cumsum(others) <= (wanted if group.single else relevant))
    prefers = group.prefers[:size, :size] & (kept | ~others)
    if group.single:  # trec_eval then prefers every document to those kept, even themselves
        prefers |= kept
    return _shares(prefers, found)[scope]


def _pairs(votes: Ints, retrieved: int) -> Shares:
    """Each pair of documents counts once, and is worth the share of groups that it satisfies."""
    either = np.greater(votes, 0)
    either |= either.T
    stated = _shares(either, retrieved)  # holds each pair twice
    both = implied = 0.0
    for row in range(retrieved):
        agree = votes[row, row + 1 :]
        worth = divide(agree, agree + votes[row + 1 :, row])
        both = float(np.cumsum(np.append(both, worth[: retrieved - row - 1]))[-1])
        implied = float(np.cumsum(np.append(implied, worth))[-1])
    return {
        scope: Share(both if scope == "retrieved" else implied, share.possible // 2)
        for scope, share in stated.items()
    }


@dataclass(frozen=True)
class Preferences:
    """A run beside its preference judgments. Each method gives a value for each topic."""

    topics: list[Tally]

    @property
    def topic_count(self) -> int:
        return len(self.topics)

    def possible(self, scope: str) -> Ints:
        return np.array([sum(g[scope].possible for g in topic.groups) for topic in self.topics])

    def fulfilled(self, scope: str) -> Ints:
        return np.array([sum(g[scope].fulfilled for g in topic.groups) for topic in self.topics])

    def share(self, scope: str) -> Reals:
        return divide(self.fulfilled(scope), self.possible(scope))

    def share_by_pair(self, scope: str) -> Reals:
        return np.array([topic.pairs[scope].value() for topic in self.topics])

    def share_by_group(self, scope: str) -> Reals:
        return np.array([_mean(topic.groups, scope, 0.0) for topic in self.topics])

    def balanced_share(self, scope: str) -> Reals:
        """As in trec_eval, one group without preferences makes the whole topic 0."""
        return np.nan_to_num([_mean(topic.balanced, scope, math.nan) for topic in self.topics])


def _mean(groups: list[Shares], scope: str, empty: float) -> float:
    return mean(np.array([group[scope].value(empty) for group in groups]))


# Laying preference judgments over a run: which documents each group prefers, and where they are.
# Within a subgroup, a document is preferred to those of lower level. A group's preferences are
# all that follow from those of its subgroups.

MAX_DOCUMENTS = 10_000  # of one topic, since there is a preference for each pair of them


class Comparer:
    """Preference judgments by topic. Those given as dicts are one group."""

    def __init__(self, prefs: Table) -> None:
        self._prefs = prefs
        topics = prefs.topics.codes
        self._groups, self._subgroups = (
            prefs.labels[name].codes if name in prefs.labels else np.zeros_like(topics)
            for name in ("group", "subgroup")
        )
        self._documents = prefs.documents.ranks(np.arange(len(prefs)), topics)  # in order of id
        order = np.lexsort((prefs.values, self._subgroups, self._groups, topics))
        self._rows = np.split(order, np.cumsum(np.bincount(topics))[:-1])
        for name, rows in zip(prefs.topics.names, self._rows, strict=False):
            if (count := len(np.unique(self._documents[rows]))) > MAX_DOCUMENTS:
                raise FormatError(
                    f"In {prefs.source}, topic {shorten(name)} has {count:,} documents. "
                    f"Preference measures take up to {MAX_DOCUMENTS:,} a topic."
                )

    def judge(
        self, run: Table, codes: Ints, rows: Ints, judged: Ints, scored: Mask, depth: int
    ) -> Preferences:
        """The preferences of the `scored` topics. The arguments are those of `Grader.judge`."""
        ranks = ranks_of(run, rows, rising_ids=True)
        # The documents that are not retrieved follow the others, by id.
        unretrieved = len(run) + 1
        keys = unretrieved + self._documents
        keys[judged[ranks <= depth]] = ranks[ranks <= depth]
        tallies = []
        for topic in np.flatnonzero(scored):
            distinct, positions = np.unique(keys[self._rows[topic]], return_inverse=True)
            groups = list(self._of_topic(self._rows[topic], positions))
            retrieved = int(np.searchsorted(distinct, unretrieved))
            relations = (self._group(*group) for group in groups)
            tallies.append(tally(relations, len(groups), len(distinct), retrieved))
        return Preferences(tallies)

    def _of_topic(self, rows: Ints, positions: Ints) -> Iterator[tuple[Ints, Ints]]:
        edges = np.flatnonzero(changes(self._groups[rows]))[1:]
        return zip(np.split(rows, edges), np.split(positions, edges), strict=True)

    def _group(self, rows: Ints, positions: Ints) -> Group:
        """`rows` are those of one group, by subgroup and rising level."""
        levels, subgroups = self._prefs.values[rows], self._subgroups[rows]
        distinct, firsts, members = np.unique(positions, return_index=True, return_inverse=True)
        level = levels[firsts]
        if subgroups[0] == subgroups[-1]:
            return Group(distinct, level > 0, level[:, None] > level, single=True)
        if (mixed := (levels > 0) != (level > 0)[members]).any():
            raise self._contradiction(rows[mixed][:1], "has the level 0 and a higher one")
        try:
            prefers = _closure(members, changes(subgroups), changes(subgroups, levels))
        except CycleError as error:
            cycle = [node for node in error.args[1][1:] if node >= 0]
            raise self._contradiction(rows[firsts[cycle]], "are preferred in a circle") from error
        return Group(distinct, level > 0, prefers, single=False)

    def _contradiction(self, rows: Ints, fault: str) -> ScoringError:
        prefs, row = self._prefs, rows[0]
        return ScoringError(
            f"{prefs.source}, line {prefs.lines[row]}: in topic "
            f"{shorten(prefs.topics.names[prefs.topics.codes[row]])}, group "
            f"{shorten(prefs.labels['group'].names[self._groups[row]])}, "
            f"{some(prefs.documents.texts(rows))} {fault}. "
            "Correct the levels, or put the subgroups that disagree in different groups."
        )


def _closure(members: Ints, new_subgroup: Mask, new_level: Mask) -> Mask:
    """Whether each document is preferred to each other, directly or through others.

    A negative node stands between each two levels of a subgroup, so the graph has no more edges
    than twice the rows. What lies under a node is kept as the bits of one integer.
    """
    count = int(members.max()) + 1
    under: dict[int, list[int]] = {member: [] for member in range(count)}
    starts = np.flatnonzero(new_level).tolist()
    tiers = zip(starts, np.split(members, starts[1:]), strict=True)
    for (_, lower), (start, upper) in pairwise(tiers):
        if not new_subgroup[start]:
            under[-start] = lower.tolist()
            for member in upper.tolist():
                under[member].append(-start)
    reach: dict[int, int] = {}
    for node in TopologicalSorter(under).static_order():
        reach[node] = 0
        for child in under[node]:
            reach[node] |= reach[child] | (1 << child if child >= 0 else 0)
    bits = b"".join(reach[member].to_bytes(count // 8 + 1, "little") for member in range(count))
    packed = np.frombuffer(bits, np.uint8).reshape(count, -1)
    return np.unpackbits(packed, axis=1, count=count, bitorder="little").view(bool)
