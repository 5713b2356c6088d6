"""Scoring runs against one set of qrels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from longeval_cli.errors import shorten, some
from longeval_cli.evaluation.arrays import Ints, Mask
from longeval_cli.evaluation.errors import NoCommonTopicError, ParameterError
from longeval_cli.evaluation.matching import Matcher
from longeval_cli.evaluation.measures.choosing import choose
from longeval_cli.evaluation.measures.rankings import Ranked, Rankings
from longeval_cli.evaluation.ordering import ranks_of
from longeval_cli.evaluation.result import Result
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.reading import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.progress import notice


class Evaluator:
    """Reads qrels once, and scores any number of runs against them.

    Qrels and runs are paths (gzipped or not; `-` is standard input), or dicts of the form
    `{topic: {document: grade or score}}`. Measures are named as for trec_eval's `-m`.

    `complete` scores judged topics that a run lacks as empty rankings, instead of leaving them
    out. `level` is the lowest relevant grade. `depth` cuts each ranking; `judged_only` then
    removes its unjudged documents.
    """

    def __init__(
        self,
        qrels: Source,
        measures: Iterable[str] = ("official",),
        *,
        complete: bool = False,
        level: int = 1,
        depth: int | None = None,
        judged_only: bool = False,
    ) -> None:
        for name, value in (("relevance level", level), ("depth", depth or 0)):
            if value < 0:
                raise ParameterError(f"The {name} must be 0 or more, not {value}.")
        self._rows = choose([measures] if isinstance(measures, str) else measures)
        self._complete, self._level = complete, level
        self._depth, self._judged_only = depth, judged_only
        self._qrels = read(qrels, QRELS)
        self._matcher = Matcher(self._qrels)
        self._grades = self._qrels.values.astype(np.intp)
        topics = self._qrels.topics
        pooled = Ranked(len(topics.names), topics.codes, self._grades, self._grades)
        self._has_qrels = pooled.counts > 0  # a dict may hold an empty topic
        self._judged = pooled.count(pooled.grade >= 0)
        positive = pooled[pooled.grade > 0]
        self._ideal = positive[np.lexsort((-positive.grade, positive.topic))].closed_up()

    def evaluate(self, run: Source) -> Result:
        """Score one run. Its topics that the qrels lack are ignored."""
        table = read(run, RUN)
        codes = self._matcher.topics(table)
        scored = self._topics_to_score(table, codes)
        rankings = self._rankings(table, codes, scored)
        if self._depth is not None:
            rankings = rankings.cut(self._depth)
        if self._judged_only:
            rankings = rankings.judged_only()
        values, mean = {}, {}
        for row in self._rows:
            if row.measure.function is not None:
                values[row.name] = row.measure.function(rankings, *row.arguments)
                mean[row.name] = row.measure.aggregate(values[row.name])
        return Result(table.tag, self._names(scored), values, mean, self._rows)

    def _names(self, topics: Mask) -> list[str]:
        return [self._qrels.topics.names[code] for code in np.flatnonzero(topics).tolist()]

    def _topics_to_score(self, run: Table, codes: Ints) -> Mask:
        qrels = self._qrels
        shared = np.zeros_like(self._has_qrels)
        shared[codes[codes >= 0]] = True
        shared &= self._has_qrels
        if not shared.any():
            raise NoCommonTopicError(
                f"No topic is in both {qrels.source} ({some(self._names(self._has_qrels))}) and "
                f"{run.source} ({some(run.topics.names)}). Ids must match exactly."
            )
        if self._complete:
            return self._has_qrels
        if missing := self._names(self._has_qrels & ~shared):
            notice(
                f"{run.source} lacks {len(missing):,} of the {self._has_qrels.sum():,} judged "
                f"topics ({some(missing)}). The means leave them out; with -c they count as 0."
            )
        return shared

    def _rankings(self, run: Table, codes: Ints, scored: Mask) -> Rankings:
        rows, judged = self._matcher.match(run)
        if not len(rows):
            self._notice_nothing_judged(run, codes)
        topic, rank = self._qrels.topics.codes[judged], ranks_of(run, rows)
        order = np.argsort(topic.astype(np.int64) << 32 | rank)
        retrieved = Ranked(len(scored), topic, rank, self._grades[judged])[order]
        lengths = np.zeros(len(scored), np.intp)
        lengths[codes[codes >= 0]] = np.bincount(run.topics.codes, minlength=len(codes))[codes >= 0]
        return Rankings(
            lengths[scored],
            _of_topics(retrieved, scored),
            _of_topics(self._ideal, scored),
            self._judged[scored],
            self._level,
        )

    def _notice_nothing_judged(self, run: Table, codes: Ints) -> None:
        qrels = self._qrels
        ours = int(np.argmax(codes >= 0))
        retrieved = run.documents.texts(np.flatnonzero(run.topics.codes == ours)[:4])
        judged = qrels.documents.texts(np.flatnonzero(qrels.topics.codes == codes[ours])[:4])
        notice(
            f"No retrieved document is judged. For topic {shorten(run.topics.names[ours])}, "
            f"{run.source} has {some(retrieved)} and {qrels.source} has {some(judged)}. "
            "Ids must match exactly."
        )


def _of_topics(documents: Ranked, topics: Mask) -> Ranked:
    """The documents of the marked topics, which are numbered afresh."""
    kept = documents[topics[documents.topic]]
    return replace(kept, topic_count=int(topics.sum()), topic=(np.cumsum(topics) - 1)[kept.topic])


def evaluate(
    qrels: Source, run: Source, measures: Iterable[str] = ("official",), **settings: Any
) -> Result:
    """Score one run. The arguments are those of `Evaluator`."""
    return Evaluator(qrels, measures, **settings).evaluate(run)
