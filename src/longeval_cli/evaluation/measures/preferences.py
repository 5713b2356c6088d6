"""Measures of how many preferences between two documents a ranking fulfils.

Within a subgroup, a document is preferred to those of lower level, and a group's preferences are
all that follow from those of its subgroups. One is fulfilled if the preferred document is
retrieved, and above the other. A scope, which ends a measure's name, says which count: all, those
with either document retrieved (`_imp`), or both (`_ret`).
"""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from longeval_cli.evaluation.failures import FormatError, ScoringError
from longeval_cli.evaluation.measures.measure import Values, mean, total
from longeval_cli.evaluation.rankings import Match, ranks_of
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.support.arrays import Flags, Ints, changes, divide
from longeval_cli.support.errors import shorten, some

MAX_DOCUMENTS = 10_000  # of one topic, since there is a preference for each pair of them
Share = tuple[int, int]  # how many preferences are fulfilled, and how many there are


class Comparer:
    """Lays preference judgments over a run. Those given as dicts are one group."""

    def __init__(self, prefs: Table) -> None:
        self._prefs, topics = prefs, prefs.topics.codes
        given = [labels.codes for labels in prefs.groups]
        self._groups, self._subgroups, *_ = *given, np.zeros_like(topics), np.zeros_like(topics)
        self._documents = prefs.documents.ranks(np.arange(len(prefs)), topics)  # in order of id
        order = np.lexsort((prefs.values, self._subgroups, self._groups, topics))
        self._rows = np.split(order, prefs.topics.sizes.cumsum()[:-1])
        for name, rows in zip(prefs.topics.names, self._rows, strict=False):
            if (count := len(np.unique(self._documents[rows]))) > MAX_DOCUMENTS:
                raise FormatError(
                    f"In {prefs.source}, topic {shorten(name)} has {count:,} documents. "
                    f"Preference measures take up to {MAX_DOCUMENTS:,} a topic."
                )

    def judge(self, run: Table, match: Match, scored: Ints, depth: int) -> dict[str, Values]:
        """Every measure, by its name after `prefs_`. Only `scored` topics must be consistent."""
        rows, judged = match
        ranks = ranks_of(run, rows, rising_ids=True)
        keys = len(run) + 1 + self._documents  # those not retrieved follow the others, by id
        keys[judged[ranks <= depth]] = ranks[ranks <= depth]
        topics = [self._scores(self._rows[code], keys, len(run)) for code in scored]
        return {name: np.array([topic[name] for topic in topics]) for name in topics[0]}

    def _scores(self, rows: Ints, keys: Ints, last_rank: int) -> dict[str, float]:
        """Of one topic. It holds the preferences of one group at a time."""
        distinct, positions = np.unique(keys[rows], return_inverse=True)
        size, retrieved = len(distinct), int(np.count_nonzero(distinct <= last_rank))
        edges = np.flatnonzero(changes(self._groups[rows]))[1:]
        votes = np.zeros((size, size), np.min_scalar_type(len(edges) + 1))
        plain, balanced = [], []
        for group, places in zip(np.split(rows, edges), np.split(positions, edges), strict=True):
            places, firsts, members = np.unique(places, return_index=True, return_inverse=True)
            single = not np.ptp(self._subgroups[group])
            level = self._prefs.values[group[firsts]]
            prefers = level[:, None] > level if single else self._implied(group, firsts, members)
            votes[np.ix_(places, places) if len(places) < size else ...] += prefers  # `...` is fast
            found = int(np.count_nonzero(places < retrieved))
            plain.append(shares := _shares(prefers, found))
            balanced.append(_balanced(shares, prefers, level > 0, found, single))

        scores = _pairs(votes, retrieved)
        for scope in plain[0]:
            fulfilled, possible = np.array([shares[scope] for shares in plain]).T
            scores[f"num_prefs_ful{scope}"] = total(fulfilled)
            scores[f"num_prefs_poss{scope}"] = total(possible)
            scores[f"simp{scope}"] = total(fulfilled) / max(total(possible), 1)
            scores[f"avgjg{scope}"] = mean(divide(fulfilled, possible))
        for scope in balanced[0]:  # as in trec_eval, a group without preferences makes the topic 0
            fulfilled, possible = np.array([shares[scope] for shares in balanced]).T
            scores[f"avgjg_Rnonrel{scope}"] = mean(fulfilled / possible) if possible.all() else 0.0
        return scores

    def _implied(self, rows: Ints, firsts: Ints, members: Ints) -> Flags:
        """`rows` are a group's, by subgroup and rising level. `members` number their documents."""
        prefs, levels, subgroups = self._prefs, self._prefs.values[rows], self._subgroups[rows]
        wrong = rows[(levels > 0) != (levels[firsts] > 0)[members]][:1]
        fault = "has the level 0 and a higher one"
        if not len(wrong):
            try:
                return _closure(members, changes(subgroups), changes(subgroups, levels))
            except CycleError as error:
                wrong = rows[firsts[[node for node in error.args[1][1:] if node >= 0]]]
                fault = "are preferred in a circle"
        topic, group = (c.names[c.codes[wrong[0]]] for c in (prefs.topics, prefs.groups[0]))
        raise ScoringError(
            f"{prefs.source}, line {prefs.lines[wrong[0]]}: in topic {shorten(topic)}, group "
            f"{shorten(group)}, {some(prefs.documents.texts(wrong))} {fault}. "
            "Correct the levels, or put the subgroups that disagree in different groups."
        )


def _shares(prefers: Flags, found: int) -> dict[str, Share]:
    """By scope. `prefers` is in the ranking's order, whose first `found` are retrieved."""
    both = prefers[:found, :found]
    parts = np.triu(both, 1), both, prefers[:found, found:], prefers[found:, found:], prefers
    in_order, retrieved, ahead, neither, possible = (int(np.count_nonzero(part)) for part in parts)
    met = in_order + ahead
    return {"": (met, possible), "_ret": (in_order, retrieved), "_imp": (met, possible - neither)}


def _balanced(
    plain: dict[str, Share], prefers: Flags, relevant: Flags, found: int, single: bool
) -> dict[str, Share]:
    """The shares once non-relevant documents are added or dropped to match the relevant ones."""
    shares, count, hits = {}, int(relevant.sum()), int(relevant[:found].sum())
    for scope, wanted, size in (("", count, len(relevant)), ("_ret", hits, found)):
        if (lacking := wanted - (size - wanted)) >= 0:
            shares[scope] = plain[scope][0] + hits * lacking, plain[scope][1] + count * lacking
            continue
        others = ~relevant[:size]
        kept = others & (np.cumsum(others) <= (wanted if single else count))
        fewer = prefers[:size, :size] & (kept | ~others)
        if single:  # trec_eval then prefers every document to those kept, even themselves
            fewer |= kept
        shares[scope] = _shares(fewer, found)[scope]
    return shares


def _pairs(votes: Ints, retrieved: int) -> dict[str, float]:
    """Each pair of documents counts once, and is worth the share of groups that it satisfies."""
    either = np.greater(votes, 0)
    either |= either.T
    both = implied = 0.0
    for row in range(retrieved):
        agree = votes[row, row + 1 :]
        worth = divide(agree, agree + votes[row + 1 :, row])
        both = total(np.append(both, worth[: retrieved - row - 1]))
        implied = total(np.append(implied, worth))
    return {
        f"pair{scope}": (both if scope == "_ret" else implied) / max(twice // 2, 1)
        for scope, (_, twice) in _shares(either, retrieved).items()
    }


def _closure(members: Ints, new_subgroup: Flags, new_level: Flags) -> Flags:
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
