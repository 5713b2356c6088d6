"""Scoring runs against one set of qrels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from longeval_cli.evaluation import failures
from longeval_cli.evaluation.measures.measure import LARGEST, Values, gain_map
from longeval_cli.evaluation.measures.preferences import Comparer
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.evaluation.rankings import Grader, Matcher, Rankings
from longeval_cli.evaluation.result import Result
from longeval_cli.evaluation.trec.layouts import QRELS, QRELS_FORMATS, RUN
from longeval_cli.evaluation.trec.loader import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.support.errors import one_of, shorten, some
from longeval_cli.support.terminal import notice

Outcome = Rankings | dict[str, Values]  # of preferences: every measure, for the topics to score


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

    Qrels may also be an export of Quepid or the Workbench, with `queries` as for `read_qrels`.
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
        layout = QRELS_FORMATS.get(qrels_format, QRELS)
        measures = layout.measures if measures is None else measures
        self._rows = choose([measures] if isinstance(measures, str) else measures)
        if qrels_format != layout.name:
            message = f"There is no qrels format {shorten(qrels_format)}."
            raise failures.ParameterError(f"{message} {one_of(qrels_format, QRELS_FORMATS)}")
        self._depth = _natural("depth", LARGEST if depth is None else depth)
        level = _natural("relevance level", level)
        size, gains = _natural("collection size", collection_size), gain_map(global_gains or "")
        self._layout, self._judged_only = layout, judged_only
        self._complete, self._only_topic = complete, only_topic
        self._unsuited = [r.measure for r in self._rows if qrels_format not in r.measure.formats]
        self.qrels = table = read(qrels, layout, queries)
        self._matcher = Matcher(table)
        self._judge = Grader(table, level, gains, size) if layout.whole else Comparer(table)

    def evaluate(self, run: Source) -> Result:
        """Score one run. Its topics that the qrels lack are ignored."""
        table = read(run, RUN)
        return self.score(table.tag, *self.judge(table))

    def judge(self, table: Table) -> tuple[list[str], Outcome]:
        """The topics to score, and the run beside the qrels: as `Rankings`, on all topics."""
        qrels = self.qrels
        if self._unsuited:  # only after the run, so that exit statuses are trec_eval's
            measure = self._unsuited[0]
            raise failures.ScoringError(
                f"{measure.name} needs -R {' or '.join(measure.formats)}, but {qrels.source} is "
                f"read as {self._layout.name}. Change -R, or choose -m {self._layout.measures}."
            )
        topics, lengths = table.topics.names.copy(), table.topics.sizes
        codes = self._matcher.codes(topics)
        if topics != qrels.topics.names or not topics or self._only_topic is not None:
            topics = self._topics_to_score(table)
            lengths = np.bincount(codes + 1, lengths, len(qrels.topics.names) + 1)[1:].astype(int)
        match = self._matcher.match(table, codes)
        if not len(match[0]):
            ours = int(np.argmax(codes >= 0))
            notice(
                f"No retrieved document is judged. For topic {shorten(table.topics.names[ours])}, "
                f"{table.source} has {some(table.sample(ours, 4))} and {qrels.source} has "
                f"{some(qrels.sample(codes[ours], 4))}. Ids must match exactly."
            )
        if isinstance(self._judge, Comparer):
            return topics, self._judge.judge(table, match, self._matcher.codes(topics), self._depth)
        rankings = self._judge.judge(table, match, lengths, self._depth)
        return topics, rankings.judged_only() if self._judged_only else rankings

    def score(self, tag: str, topics: list[str], outcome: Outcome) -> Result:
        values, kept = {}, self._matcher.codes(topics) if self._layout.whole else slice(None)
        for row in self._rows:
            if row.measure.function is not None:
                values[row.name] = row.measure.function(outcome, *row.arguments)[kept]
        return Result(tag, topics, values, self._rows)

    def _topics_to_score(self, run: Table) -> list[str]:
        qrels, judged, retrieved = self.qrels, self.qrels.topics.names, set(run.topics.names)
        if retrieved.isdisjoint(judged):
            raise failures.NoCommonTopicError(
                f"No topic is in both {qrels.source} ({some(judged)}) and "
                f"{run.source} ({some(run.topics.names)}). {qrels.origin.advice}"
            )
        topics = [topic for topic in judged if self._complete or topic in retrieved]
        if self._only_topic in topics:
            return [self._only_topic]
        if self._only_topic is not None:
            raise failures.NoTopicError(
                f"The topic {shorten(self._only_topic)} is not in both {qrels.source} and "
                f"{run.source}. Choose one such as {some(topics)}."
            )
        if missing := len(judged) - len(topics):
            names = some(topic for topic in judged if topic not in retrieved)
            notice(
                f"{run.source} lacks {missing:,} of the {len(judged):,} judged topics ({names}). "
                "The means leave them out; with -c they count as 0."
            )
        return topics


def _natural(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise failures.ParameterError(f"The {name} must be a whole number from 0, not {value!r}.")
    return min(value, LARGEST)


def evaluate(
    qrels: Source, run: Source, measures: Iterable[str] | None = None, **settings: Any
) -> Result:
    """Score one run. The arguments are those of `Evaluator`."""
    return Evaluator(qrels, measures, **settings).evaluate(run)
