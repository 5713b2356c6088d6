"""From qrels and named runs to per-topic scores, and how far their holes could move those."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from longeval_cli.analysis.significance import without_noise
from longeval_cli.evaluation import Evaluator
from longeval_cli.evaluation.inputs import Qrels, as_qrels
from longeval_cli.evaluation.measures.measure import LARGEST, Row, mean
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.evaluation.rankings import Ranked, Rankings, top_rows
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.loader import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.pool import TOP, Marks, Named, Tops
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.arrays import Floats, Ints, Reals, places_within, spans
from longeval_cli.support.errors import InputError
from longeval_cli.support.hashes import Hashes
from longeval_cli.support.terminal import notice

MEASURES: tuple[str, ...] = ("map", "recip_rank", "ndcg_cut.10")
_DEEPEST = 100  # of a pool for estimates


def requested(measures: Iterable[str]) -> list[str]:
    return [measures] if isinstance(measures, str) else list(measures)


def mean_rows(requests: Sequence[str]) -> list[Row]:
    """The requested rows that are means over topics, in trec_eval's order."""
    rows = choose(requests)
    means = [r for r in rows if (m := r.measure).aggregate is mean and m.per_topic and m.summary]
    if others := ", ".join(row.name for row in rows if row not in means):
        message = f"Only means over topics can be compared, which leaves out {others}."
        if not means:
            raise InputError(f"{message} Choose a measure such as map or ndcg@10.")
        notice(message)
    return means


def cutoff_of(row: Row) -> int:
    return row.arguments[0] if row.arguments and isinstance(row.arguments[0], int) else LARGEST


def depth_of(row: Row) -> int:
    """How deep a measure's results are pooled: to its cutoff, or else the top 10."""
    return TOP if (cutoff := cutoff_of(row)) == LARGEST else min(max(cutoff, TOP), _DEEPEST)


def estimable(row: Row) -> tuple[str, int] | None:
    """The measure and cutoff to estimate. Plain reciprocal rank is cut at 10."""
    if row.name == "recip_rank":
        return "recip_rank_cut", TOP
    can = row.measure.name in ("ndcg_cut", "P", "recip_rank_cut") and cutoff_of(row) <= _DEEPEST
    return (row.measure.name, cutoff_of(row)) if can else None


class Order:
    """A run down to `depth`, without its ids: a 64-bit hash of each result's topic and document."""

    def __init__(self, run: Table, depth: int) -> None:
        rows, ranks = top_rows(run, depth)
        self.depth, self.topics = depth, {name: code for code, name in enumerate(run.topics.names)}
        self.sizes = np.append(np.minimum(run.topics.sizes, depth), 0)  # the last for the code -1
        self._starts, self._keys = self.sizes.cumsum() - self.sizes, np.empty(len(rows), np.uint64)
        self._keys[self._starts[run.topics.codes[rows]] + ranks - 1] = run.keys[rows]

    def top(self, topics: Sequence[str], depth: int) -> tuple[Hashes, Ints, Ints]:
        """The results down to `depth`: their keys, their places in `topics`, and their ranks."""
        codes = [self.topics.get(name, -1) for name in topics]
        sizes = np.minimum(self.sizes[codes], depth)
        keys = self._keys[spans(self._starts[codes], sizes)]
        return keys, np.arange(len(topics)).repeat(sizes), places_within(sizes) + 1


def ranks_among(keys: Hashes, top: tuple[Hashes, Ints, Ints]) -> Ints:
    """The rank that each of `keys` has in an `Order.top`, or else 0."""
    found, (others, _, ranks) = np.zeros(len(keys), np.intp), top
    if len(others):
        ours, theirs = keys.argsort(), others.argsort()  # searching in order is much faster
        at = theirs.take(others[theirs].searchsorted(keys[ours]), mode="clip")
        found[ours] = ranks[at] * (others[at] == keys[ours])
    return found


@dataclass(eq=False)
class Holes:
    """How far the results that have no label, the holes, could plausibly move a difference.

    The best plausible case for a run is that each hole which it ranks above its rival is as good as
    the relevant labels are, and that no other hole is relevant. There is one case for the holes
    near the top, and one for all that the measure sees.
    """

    topics: list[str]
    rows: Mapping[str, Row]
    runs: Sequence[tuple[Order, Rankings]]
    depth: int  # as far as any measure sees, and any run goes
    kept: Ints  # the topics to answer for
    _leads: dict[tuple[int, int, int], dict[str, Reals]] = field(default_factory=dict)

    def best_leads(self, run: int, rival: int, measure: str) -> Iterator[Reals]:
        """The run's score less its rival's, by topic, in each case. The deep one costs the most."""
        for depth in self._depths(self.rows[measure]):
            if (run, rival, depth) not in self._leads:
                self._leads[run, rival, depth] = self._filled(run, rival, depth)
            yield self._leads[run, rival, depth][measure][self.kept]

    def _depths(self, row: Row) -> list[int]:
        top, cutoff = depth_of(row), cutoff_of(row)
        return [min(depth, self.depth) for depth in ([top, cutoff] if cutoff > top else [top])]

    def within(self, run: int, depth: int) -> tuple[Hashes, Ints, Ints]:
        """The keys, topics and ranks of a run's holes down to `depth`."""
        order, rankings = self.runs[run]
        keys, topics, ranks = order.top(self.topics, depth)
        found, is_hole = rankings.retrieved, np.ones(len(keys), bool)
        judged = found[(found.grade >= 0) & (found.rank <= depth)]
        is_hole[topics.searchsorted(judged.topic) + judged.rank - 1] = False
        return keys[is_hole], topics[is_hole], ranks[is_hole]

    def _filled(self, run: int, rival: int, depth: int) -> dict[str, Reals]:
        """The leads on each measure that has a case of this depth."""
        keys, topics, ours = self.within(run, depth)
        theirs = ranks_among(keys, self.within(rival, depth))
        ahead = (ours < theirs) | (theirs == 0)
        count, grades = len(self.topics), self._relevant_grades(int(ahead.sum()))
        first, second = (
            self.runs[each][1].with_relevant(Ranked(count, topics[ahead], ranks[ahead], grades))
            for each, ranks in ((run, ours), (rival, theirs))
        )
        return {
            name: score(first, *row.arguments) - score(second, *row.arguments)
            for name, row in self.rows.items()
            if (score := row.measure.function) and depth in self._depths(row)
        }

    def _relevant_grades(self, count: int) -> Ints:
        """In the shares that the qrels have, evenly mixed, and the highest first."""
        ideal, level = self.runs[0][1].ideal, max(self.runs[0][1].level, 1)
        if not len(grades := np.sort(ideal.grade[ideal.grade >= level])[::-1]):
            return np.full(count, level)
        golden = (np.sqrt(5) - 1) / 2
        return np.asarray(grades[(np.arange(count) * golden % 1 * len(grades)).astype(np.intp)])


@dataclass(eq=False)
class RunScores:
    """Every array has a row for each of `systems` and a column for each of `topics`."""

    systems: list[str]
    topics: list[str]
    values: dict[str, Reals]  # by row name, such as `ndcg_cut_10`
    retrieved: Ints  # documents in the top 10; 0 where the run lacks the topic
    judged: Ints  # how many of those are judged
    tops: Tops
    holes: Holes | None = None  # None where they count as not relevant
    snapshot: Snapshot | None = None
    qrels: Qrels = field(default_factory=Qrels)
    clicks: bool = False  # whether the qrels are click labels
    grades: Marks = field(default_factory=dict)  # by people, on their own scale
    estimates: dict[str, str] = field(default_factory=dict)  # their names, by plain measure
    draws: dict[str, Floats] = field(default_factory=dict)  # of estimates, on a third axis
    judgments: int = 0  # that the estimates use
    unestimated: tuple[str, ...] = ()  # the measures that should have an estimate, but cannot
    runs: str = ""  # as a shell would be told of them
    next_round: Sequence[str] = ()  # the options of `sample`, ending in its size and output

    @property
    def settle(self) -> str | None:
        """The command that draws the next pairs to judge."""
        command = f"longeval-cli sample {self.runs} {shlex.join(self.next_round)}"
        return command if self.next_round else None

    def on(self, topics: Set[str]) -> Self:
        """The scores of those of `topics` that are here."""
        return self.at([place for place, topic in enumerate(self.topics) if topic in topics])

    def at(self, kept: list[int]) -> Self:
        """The scores of the topics at these places."""
        return replace(
            self,
            topics=[self.topics[place] for place in kept],
            values={name: values[:, kept] for name, values in self.values.items()},
            retrieved=self.retrieved[:, kept],
            judged=self.judged[:, kept],
            holes=self.holes and replace(self.holes, kept=self.holes.kept[kept]),
            draws={name: draws[:, kept] for name, draws in self.draws.items()},
        )

    def means(self, measure: str) -> dict[str, float]:
        """By system, the highest first, and ties by name. There must be a topic."""
        means = zip(self.systems, map(mean, self.values[measure]), strict=True)
        return dict(sorted(means, key=lambda each: (-each[1], each[0])))

    def judged_share(self, row: int) -> float | None:
        retrieved = self.retrieved[row].sum()
        return float(self.judged[row].sum() / retrieved) if retrieved else None


def score_runs(
    qrels: Source,
    runs: Named,
    measures: Iterable[str] = MEASURES,
    level: int = 1,
    snapshot: Snapshot | None = None,
    on_read: Callable[[str, Table, Order], None] | None = None,
) -> RunScores:
    """Score runs on every judged topic. One that a run lacks is an empty ranking, and scores 0.

    `level` is the lowest relevant grade. `on_read` sees each run before it is scored.
    """
    rows = mean_rows(requests := requested(measures))
    queries = snapshot.queries if snapshot else None  # for qrels that name theirs by text
    evaluator = Evaluator(qrels, requests, complete=True, level=level, queries=queries)
    grades = as_qrels(evaluator.qrels)
    tops = Tops([topic for topic in grades if grades[topic]], max(map(depth_of, rows)))
    results, ranked = [], []
    for name, run in runs.items():
        table = read(run, RUN)
        order = Order(table, max(TOP, *map(cutoff_of, rows)))
        if on_read:
            on_read(name, table, order)
        topics, rankings = evaluator.judge(table)
        assert isinstance(rankings, Rankings)  # as these qrels hold no preferences
        results.append(evaluator.score(table.tag, topics, rankings).values)
        ranked.append((order, rankings))
        tops.add(table)
        if not isinstance(run, Mapping) and (count := _reordered(table, tops.depth)):
            notice(
                f"Tied scores reorder the top {tops.depth} of {name} in {count:,} of its "
                f"{len(table.topics.names):,} queries: ties go by falling document id, not by "
                f"rank. To keep the order of {table.source}, give each rank a lower score."
            )
    values = {row.name: np.array([each[row.name] for each in results], np.float64) for row in rows}
    lengths = np.array([each.lengths for _, each in ranked])
    judged = np.array([each.cut(TOP).assessed.counts for _, each in ranked])
    depth, retrieved = min(order.depth, int(lengths.max())), np.minimum(lengths, TOP)
    holes = Holes(topics, {row.name: row for row in rows}, ranked, depth, np.arange(len(topics)))
    return RunScores(list(runs), topics, values, retrieved, judged, tops, holes, snapshot, grades)


def _reordered(run: Table, depth: int) -> int:
    """How many topics' tops would differ if tied rows kept the order of their lines."""
    rows, ranks = top_rows(run, depth)
    codes, lowest = run.topics.codes, np.full(len(run.topics.names), np.inf)
    np.minimum.at(lowest, codes[rows], run.values[rows])
    listed = np.flatnonzero(run.values >= lowest[codes])
    listed = listed[np.lexsort((-run.values[listed], codes[listed]))]
    expected = listed[np.searchsorted(codes[listed], codes[rows]) + ranks - 1]
    return len(np.unique(codes[rows[expected != rows]]))


def kendall_tau(first: Mapping[str, float], second: Mapping[str, float]) -> float | None:
    """Tau-b between two orderings by score, of the systems that both have.

    It is undefined for fewer than two systems, and if either ordering is all ties.
    """
    sides = ([side[system] for system in first if system in second] for side in (first, second))
    ours, theirs = (np.sign(without_noise(np.subtract.outer(each, each))) for each in sides)
    pairs = math.sqrt(np.abs(ours).sum() * np.abs(theirs).sum())
    return float((ours * theirs).sum() / pairs) if pairs > 0 else None
