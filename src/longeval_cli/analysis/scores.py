"""From qrels and named runs to per-topic scores, and the summaries that every analysis shares."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from longeval_cli.evaluation import Evaluator, Interval, Qrels
from longeval_cli.evaluation.arrays import Floats, Ints, Reals, places, spans
from longeval_cli.evaluation.inputs import as_qrels
from longeval_cli.evaluation.measures.measure import LARGEST, Row, mean
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.evaluation.rankings import Ranked, Rankings, top_rows
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.reader import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.pool import TOP, Grades, Runs, Tops, name_runs
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.hashing import Hashes
from longeval_cli.support.terminal import notice

MEASURES = ("map", "recip_rank", "ndcg_cut.10")
TIE = 1e-12  # scores this close differ only by rounding
DEEPEST = 100  # of a pool for estimates
_COVERAGE = ("num_ret", "unj.5,10,20")  # unj's defaults, so that a plain `unj` keeps its rows


def cutoff_of(row: Row) -> int:
    cutoff = row.arguments[0] if row.arguments else None
    return cutoff if isinstance(cutoff, int) else LARGEST


def depth_of(row: Row) -> int:
    """How deep a measure's results are pooled: to its cutoff, or else the top 10."""
    return TOP if (cutoff := cutoff_of(row)) == LARGEST else min(max(cutoff, TOP), DEEPEST)


@dataclass(eq=False)
class Holes:
    """How far the results that have no label, the holes, could plausibly move a difference.

    The best plausible case for a run is that each hole which it ranks above its rival is as good as
    the relevant labels are, and that no other hole is relevant. There is one case for the holes
    near the top, and one for all that the measure sees.
    """

    tops: Tops
    rankings: Sequence[Rankings]  # by run, as `keys` and `tops` are
    keys: Sequence[Hashes]  # of the results down to `depth`, by topic and rank
    depth: int
    qrels: Qrels
    rows: Sequence[Row]
    kept: Ints  # the topics to answer for
    _leads: dict[tuple[int, int, int], dict[str, Reals]] = field(default_factory=dict)

    def best_leads(self, run: int, rival: int, measure: str) -> Iterator[Reals]:
        """By topic: the run's score less its rival's, in each best plausible case for the run."""
        for depth in self._depths(next(row for row in self.rows if row.name == measure)):
            if (run, rival, depth) not in self._leads:
                ours, theirs = self._filled(run, rival, depth)
                self._leads[run, rival, depth] = {
                    row.name: _score(row, ours) - _score(row, theirs)
                    for row in self.rows
                    if depth in self._depths(row)
                }
            yield self._leads[run, rival, depth][measure][self.kept]

    def _depths(self, row: Row) -> list[int]:
        top, cutoff = depth_of(row), cutoff_of(row)
        return [min(depth, self.depth) for depth in ([top, cutoff] if cutoff > top else [top])]

    def within(self, run: int, depth: int) -> tuple[Hashes, Ints, Ints]:
        """The keys, topics and ranks of a run's holes down to `depth`."""
        found = self.rankings[run].retrieved
        lengths = np.minimum(self.rankings[run].lengths, self.depth)
        starts, sizes = lengths.cumsum() - lengths, np.minimum(lengths, depth)
        topics, ranks = np.arange(len(sizes)).repeat(sizes), places(sizes) + 1
        judged = found[(found.grade >= 0) & (found.rank <= depth)]
        is_hole = np.ones(len(ranks), bool)
        is_hole[(sizes.cumsum() - sizes)[judged.topic] + judged.rank - 1] = False
        return self.keys[run][spans(starts, sizes)[is_hole]], topics[is_hole], ranks[is_hole]

    def _filled(self, run: int, rival: int, depth: int) -> list[Rankings]:
        keys, topics, ours = self.within(run, depth)
        their_keys, _, their_ranks = self.within(rival, depth)
        _, here, there = np.intersect1d(keys, their_keys, assume_unique=True, return_indices=True)
        theirs = np.zeros_like(ours)
        theirs[here] = their_ranks[there]
        ahead = (ours < theirs) | (theirs == 0)
        count, grades = len(self.tops.topics), self._relevant_grades(int(ahead.sum()))
        return [
            self.rankings[each].with_relevant(Ranked(count, topics[ahead], ranks[ahead], grades))
            for each, ranks in ((run, ours), (rival, theirs))
        ]

    def _relevant_grades(self, count: int) -> Ints:
        """In the shares that the qrels have, evenly mixed, and the highest first."""
        ideal, level = self.rankings[0].ideal, max(self.rankings[0].level, 1)
        grades = np.sort(ideal.grade[ideal.grade >= level])[::-1]
        if not len(grades):
            return np.full(count, level)
        golden = (np.sqrt(5) - 1) / 2
        mixed: Ints = grades[(np.arange(count) * golden % 1 * len(grades)).astype(np.intp)]
        return mixed


def _score(row: Row, rankings: Rankings) -> Reals:
    assert row.measure.function is not None  # only `runid` has none, and it is no mean
    return row.measure.function(rankings, *row.arguments)


@dataclass(frozen=True)
class Basis:
    """What scores rest on."""

    clicks: bool = False  # whether the qrels are click labels
    judgments: int = 0  # that the estimates use
    estimates: Mapping[str, str] = field(default_factory=dict)  # each one's plain measure
    unestimated: tuple[str, ...] = ()
    settle: str | None = None  # the command that draws the next pairs to judge
    snapshot: Snapshot | None = None
    tops: Tops | None = None
    qrels: Grades = field(default_factory=dict)
    judged: Grades = field(default_factory=dict)  # by people, on their own scale


@dataclass(frozen=True, eq=False)
class Scores:
    """Every array has a row for each of `systems` and a column for each of `topics`."""

    systems: list[str]
    topics: list[str]
    values: dict[str, Reals]  # by row name, such as `ndcg_cut_10`
    retrieved: Ints  # documents in the top 10; 0 where the run lacks the topic
    judged: Ints  # how many of those are judged
    holes: Holes | None = None  # None where they count as not relevant
    draws: Mapping[str, Floats] = field(default_factory=dict)  # of estimates, on a third axis
    basis: Basis = field(default_factory=Basis)

    def on(self, topics: Collection[str]) -> "Scores":
        """The scores of those of `topics` that are here."""
        wanted = set(topics)
        return self.at([place for place, topic in enumerate(self.topics) if topic in wanted])

    def at(self, kept: list[int]) -> "Scores":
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

    def of(self, system: str, measure: str) -> Reals:
        row: Reals = self.values[measure][self.systems.index(system)]
        return row

    def means(self, measure: str) -> dict[str, float]:
        """By system. There must be a topic."""
        return dict(zip(self.systems, map(mean, self.values[measure]), strict=True))


def score_runs(
    qrels: Source,
    runs: Runs,
    measures: Iterable[str] = MEASURES,
    *,
    level: int = 1,
    queries: Mapping[str, str] | None = None,
    with_holes: bool = False,
    on_read: Callable[[str, Table], None] | None = None,
) -> Scores:
    """Score runs on every judged topic. One that a run lacks is an empty ranking, and scores 0.

    `runs` are paths, or sources by name. `level` is the lowest relevant grade. `queries` are texts
    by id, for qrels that name their queries by text. `on_read` sees each run before it is scored.
    """
    named = name_runs(runs)
    if not named:
        raise InputError("Name at least one run.")
    requests = [measures] if isinstance(measures, str) else list(measures)
    rows = mean_rows(requests)
    evaluator = Evaluator(
        qrels, [*requests, *_COVERAGE], complete=True, level=level, queries=queries
    )
    results, rankings, keys, tops = [], [], [], None
    deepest = max(TOP, *map(cutoff_of, rows))
    for name, run in named.items():
        table = read(run, RUN)
        if on_read:
            on_read(name, table)
        topics, outcome = evaluator.judge(table)
        results.append(evaluator.score(table.tag, topics, outcome))
        if with_holes and isinstance(outcome, Rankings):
            tops = tops or Tops(topics, max(map(depth_of, rows)))
            tops.add(table)
            rankings.append(outcome)
            keys.append(_keys_by_rank(table, topics, deepest))
            if not isinstance(run, Mapping) and (count := _reordered(table, tops.depth)):
                notice(
                    f"Tied scores reorder the top {tops.depth} of {name} in {count:,} of its "
                    f"{len(table.topics.names):,} queries: ties go by falling document id, not by "
                    f"rank. To keep the order of {table.source}, give each rank a lower score."
                )

    def stacked(name: str) -> Reals:
        return np.array([result.values[name] for result in results], np.float64)

    retrieved = np.minimum(stacked("num_ret"), TOP).astype(np.intp)
    judged = retrieved - np.rint(stacked(f"unj_{TOP}") * TOP).astype(np.intp)
    values = {row.name: stacked(row.name) for row in rows}
    scores = Scores(list(named), topics, values, retrieved, judged)
    if tops is None:
        return scores
    depth = min(deepest, max(int(each.lengths.max()) for each in rankings))
    everything = np.arange(len(topics))
    holes = Holes(tops, rankings, keys, depth, as_qrels(evaluator.qrels), rows, everything)
    return replace(scores, holes=holes, basis=Basis(tops=tops, qrels=holes.qrels))


def _keys_by_rank(run: Table, topics: Sequence[str], depth: int) -> Hashes:
    """`topics` are in byte order, as the run's are."""
    rows, ranks = top_rows(run, depth)
    wanted = set(topics)
    sizes = np.minimum(run.topics.sizes, depth)
    keys: Hashes = np.empty(len(rows), np.uint64)
    keys[(sizes.cumsum() - sizes)[run.topics.codes[rows]] + ranks - 1] = run.keys[rows]
    return keys.compress(np.repeat([name in wanted for name in run.topics.names], sizes))


def _reordered(run: Table, depth: int) -> int:
    """How many topics' tops would differ if tied rows kept the order of their lines."""
    rows, ranks = top_rows(run, depth)
    codes, lowest = run.topics.codes, np.full(len(run.topics.names), np.inf)
    np.minimum.at(lowest, codes[rows], run.values[rows])
    listed = np.flatnonzero(run.values >= lowest[codes])
    listed = listed[np.lexsort((-run.values[listed], codes[listed]))]
    expected = listed[np.searchsorted(codes[listed], codes[rows]) + ranks - 1]
    return len(np.unique(codes[rows[expected != rows]]))


def mean_rows(requests: Sequence[str]) -> list[Row]:
    """The requested rows that are means over topics, in trec_eval's order."""
    rows = choose(requests)
    means = [
        row
        for row in rows
        if row.measure.aggregate is mean and row.measure.per_topic and row.measure.summary
    ]
    if others := ", ".join(row.name for row in rows if row not in means):
        message = f"Only means over topics can be compared, which leaves out {others}."
        if not means:
            raise InputError(f"{message} Choose a measure such as map or ndcg@10.")
        notice(message)
    return means


def standard_error(values: Reals, draws: Floats | None = None) -> float:
    """Of the mean over topics. `draws` add the doubt about unjudged results, by Rubin's rules."""
    if len(values) < 2 or not np.isfinite(values).all():
        return math.nan
    if draws is None:
        return float(values.std(ddof=1)) / math.sqrt(len(values))
    within = draws.var(axis=0, ddof=1, dtype=np.float64).mean() / len(values)
    between = draws.mean(axis=0, dtype=np.float64).var(ddof=1) * (1 + 1 / draws.shape[1])
    return math.sqrt(within + between)


def interval(
    values: Reals, confidence: float = 0.95, draws: Floats | None = None
) -> Interval | None:
    """Student's confidence interval of the mean. One value has none."""
    from scipy.special import stdtrit

    if math.isnan(error := standard_error(values, draws)):
        return None
    reach = float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * error
    return Interval(mean(values) - reach, mean(values) + reach)


def kendall_tau(first: Mapping[str, float], second: Mapping[str, float]) -> float | None:
    """Tau-b between two orderings by score, of the systems that both have.

    It is undefined for fewer than two systems, and if either ordering is all ties.
    """
    shared = [system for system in first if system in second]
    ours, theirs = (_pair_signs([scores[s] for s in shared]) for scores in (first, second))
    pairs = math.sqrt(np.abs(ours).sum() * np.abs(theirs).sum())
    return float((ours * theirs).sum() / pairs) if pairs > 0 else None


def _pair_signs(scores: ArrayLike) -> Reals:
    signs: Reals = np.sign(without_noise(np.subtract.outer(scores, scores)))
    return signs


def without_noise(differences: ArrayLike) -> Reals:
    """Differences of scores, with 0 for those that rounding alone explains."""
    return np.where(np.abs(differences) <= TIE, 0.0, differences)
