"""Laying graded judgments over a run, to give the rankings that most measures are computed on."""

from dataclasses import replace

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask
from longeval_cli.evaluation.measures.rankings import Gains, Ranked, Rankings
from longeval_cli.evaluation.ordering import ranks_of
from longeval_cli.evaluation.trec.table import Table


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
