"""Measures of how many preferences between two documents a ranking fulfils.

A preference is fulfilled if the preferred document is retrieved, and above the other. A scope
says which count: `all`, those with either document retrieved (`implied`), or both (`retrieved`).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, divide
from longeval_cli.evaluation.measures.measure import mean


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
