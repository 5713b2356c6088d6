"""Scoring runs against one set of qrels."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from longeval_cli.evaluation import errors
from longeval_cli.evaluation.arrays import Ints, Mask
from longeval_cli.evaluation.measures.catalogue import DEFAULT_GROUPS, PREFERENCE_FORMATS
from longeval_cli.evaluation.measures.measure import LARGEST, Values, gain_map
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.evaluation.rankings import Grader, Matcher, Rankings
from longeval_cli.evaluation.result import Result
from longeval_cli.evaluation.trec.layouts import QRELS_FORMATS, RUN
from longeval_cli.evaluation.trec.reader import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.support.errors import one_of, shorten, some
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    from longeval_cli.evaluation.measures.preferences import Comparer

Outcome = Rankings | dict[str, Values]  # of preferences: the values of every measure


class Evaluator:
    """Reads qrels once, and scores any number of runs against them.

    Qrels and runs are paths (gzipped or not; `-` is standard input), dicts of the form
    `{topic: {document: grade or score}}`, or Arrow tables or data frames with PyTerrier's or
    ir_measures' columns. Measures are named as for trec_eval's `-m`; without any, those that suit
    `qrels_format` (qrels, qrels_jg, prefs or qrels_prefs) are used.

    `complete` scores judged topics that a run lacks as empty rankings, instead of leaving them
    out. `level` is the lowest relevant grade. `depth` cuts each ranking; `judged_only` then
    removes its unjudged documents. `collection_size` serves `utility`. `global_gains` maps grades
    to gains for the graded measures that list none. `only_topic` leaves out all other topics.

    Qrels may also be an export of Quepid or the Search Relevance Workbench, with `queries` as for
    `read_qrels`. `graded_by` is then "model" or "clicks" if the export says so.
    """

    def __init__(
        self,
        qrels: Source,
        measures: Iterable[str] | None = None,
        *,
        complete: bool = False,
        level: int = 1,
        depth: int | None = None,
        judged_only: bool = False,
        collection_size: int = 0,
        qrels_format: str = "qrels",
        global_gains: str | Mapping[int, float] | None = None,
        only_topic: str | None = None,
        queries: Mapping[str, str] | None = None,
    ) -> None:
        if measures is None:
            measures = DEFAULT_GROUPS.get(qrels_format, "official")
        self._rows = choose([measures] if isinstance(measures, str) else measures)
        if qrels_format not in QRELS_FORMATS:
            choices = one_of(qrels_format, QRELS_FORMATS)
            raise errors.ParameterError(
                f"There is no qrels format {shorten(qrels_format)}. {choices}"
            )
        numbers = {
            "relevance level": level,
            "depth": depth or 0,
            "collection size": collection_size,
        }
        for name, value in numbers.items():
            if not isinstance(value, int | np.integer) or value < 0:
                raise errors.ParameterError(
                    f"The {name} must be a whole number from 0, not {value!r}."
                )
        gains = gain_map(global_gains or "")
        self._format, self._complete, self._only_topic = qrels_format, complete, only_topic
        self._unsuited = [r.measure for r in self._rows if qrels_format not in r.measure.formats]
        self._depth = LARGEST if depth is None else min(depth, LARGEST)
        self.qrels = read(qrels, QRELS_FORMATS[qrels_format], queries)
        self.graded_by = self.qrels.origin.graded_by
        self._matcher = Matcher(self.qrels)
        self._has_qrels = self.qrels.topics.sizes > 0  # a dict may hold an empty topic
        self._judged_topics = self._names(self._has_qrels)
        self._scores_all = only_topic is None and len(self.qrels) and self._has_qrels.all()
        self._judge: Grader | Comparer
        if qrels_format in PREFERENCE_FORMATS:
            from longeval_cli.evaluation.measures import preferences

            self._judge = preferences.Comparer(self.qrels)
        else:
            self._judge = Grader(
                self.qrels, level, judged_only, gains, min(collection_size, LARGEST)
            )

    def evaluate(self, run: Source) -> Result:
        """Score one run. Its topics that the qrels lack are ignored."""
        table = read(run, RUN)
        return self.score(table.tag, *self.judge(table))

    def judge(self, table: Table) -> tuple[list[str], Outcome]:
        """The topics to score, and the run's rankings of them beside the qrels."""
        for measure in self._unsuited:  # only after the run, so that exit statuses are trec_eval's
            raise errors.ScoringError(
                f"{measure.name} needs -R {' or '.join(measure.formats)}, but "
                f"{self.qrels.source} is read as {self._format}. Change -R, or choose "
                f"measures such as -m {DEFAULT_GROUPS[self._format]}."
            )
        codes = self._matcher.topics(table)
        topics, scored, lengths = self._judged_topics.copy(), None, table.topics.sizes
        if table.topics.names != topics or not self._scores_all:
            topics = self._names(scored := self._topics_to_score(table, codes))
            lengths = np.bincount(codes + 1, lengths, len(scored) + 1)[1:].astype(np.intp)
        match = self._matcher.match(table, codes)
        if not len(match[0]):
            qrels, ours = self.qrels, int(np.argmax(codes >= 0))
            notice(
                f"No retrieved document is judged. For topic {shorten(table.topics.names[ours])}, "
                f"{table.source} has {some(table.sample(ours, 4))} and {qrels.source} has "
                f"{some(qrels.sample(codes[ours], 4))}. Ids must match exactly."
            )
        return topics, self._judge.judge(table, match, lengths, scored, self._depth)

    def score(self, tag: str, topics: list[str], outcome: Outcome) -> Result:
        values = {
            row.name: row.measure.function(outcome, *row.arguments)
            for row in self._rows
            if row.measure.function is not None
        }
        return Result(tag, topics, values, self._rows)

    def _names(self, topics: Mask) -> list[str]:
        return [*compress(self.qrels.topics.names, topics.tolist())]

    def _topics_to_score(self, run: Table, codes: Ints) -> Mask:
        qrels = self.qrels
        retrieved = np.zeros(len(self._has_qrels) + 1, bool)  # the last takes the code -1
        retrieved[codes] = True
        shared = retrieved[:-1] & self._has_qrels
        if not shared.any():
            raise errors.NoCommonTopicError(
                f"No topic is in both {qrels.source} ({some(self._judged_topics)}) and "
                f"{run.source} ({some(run.topics.names)}). {qrels.origin.advice}"
            )
        scored = self._has_qrels if self._complete else shared
        if self._only_topic is not None:
            if self._only_topic not in (names := self._names(scored)):
                raise errors.NoTopicError(
                    f"The topic {shorten(self._only_topic)} is not in both {qrels.source} and "
                    f"{run.source}. Choose one such as {some(names)}."
                )
            return np.array([name == self._only_topic for name in qrels.topics.names])
        if missing := self._names(self._has_qrels ^ scored):
            notice(
                f"{run.source} lacks {len(missing):,} of the {len(self._judged_topics):,} judged "
                f"topics ({some(missing)}). The means leave them out; with -c they count as 0."
            )
        return scored


def evaluate(
    qrels: Source, run: Source, measures: Iterable[str] | None = None, **settings: Any
) -> Result:
    """Score one run. The arguments are those of `Evaluator`."""
    return Evaluator(qrels, measures, **settings).evaluate(run)
