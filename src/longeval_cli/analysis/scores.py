"""From qrels and named runs to per-topic scores, and the summaries that every analysis shares."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from longeval_cli.evaluation import Evaluator, Interval, Qrels
from longeval_cli.evaluation.arrays import Floats, Ints, Mask, Reals
from longeval_cli.evaluation.inputs import as_qrels
from longeval_cli.evaluation.measures.measure import Row, mean
from longeval_cli.evaluation.measures.requests import choose
from longeval_cli.evaluation.rankings import Ranked, Rankings, top_rows
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.reader import Source, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.pool import TOP, Grades, Pool, Runs, Tops, name_runs
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.terminal import notice

# How far the results that have no label, the holes, could plausibly move a difference.

DEEPEST = 100


def depth_of(row: Row) -> int:
    """How deep a measure's holes are looked at: to its cutoff, or else the top 10."""
    cutoff = row.arguments[0] if row.arguments else None
    return int(np.clip(cutoff, TOP, DEEPEST)) if isinstance(cutoff, int) else TOP


@dataclass(eq=False)
class Holes:
    """The runs in the order of `tops` and `rankings`.

    The best plausible case for a run is that each hole which it ranks above its rival is as good as
    the relevant labels are, and that no other hole is relevant.
    """

    tops: Tops
    rankings: Sequence[Rankings]
    qrels: Qrels
    rows: Sequence[Row]
    kept: Ints  # the topics to answer for
    _pools: dict[int, tuple[Pool, Mask]] = field(default_factory=dict)
    _leads: dict[tuple[int, int], dict[str, Reals]] = field(default_factory=dict)

    def best_lead(self, run: int, rival: int, measure: str) -> Reals:
        """By topic: the run's score less its rival's, in the best plausible case for the run."""
        if (run, rival) not in self._leads:
            filled = {d: self._filled(run, rival, d) for d in set(map(depth_of, self.rows))}
            self._leads[run, rival] = {
                row.name: np.subtract(*(_score(row, each) for each in filled[depth_of(row)]))
                for row in self.rows
            }
        return self._leads[run, rival][measure][self.kept]

    def _filled(self, run: int, rival: int, depth: int) -> list[Rankings]:
        if depth not in self._pools:
            pool = self.tops.pool(depth)
            self._pools[depth] = pool, ~(pool.values(self.qrels) >= 0)
        pool, is_hole = self._pools[depth]
        ours, theirs = pool.ranks(run), pool.ranks(rival)
        pairs = np.flatnonzero(is_hole & (ours > 0) & ((ours < theirs) | (theirs == 0)))
        grades = self._relevant_grades(len(pairs))
        return [
            self.rankings[each].with_relevant(
                Ranked(len(pool.topics), pool.topic[pairs], ranks[pairs], grades)
            )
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


MEASURES = ("map", "recip_rank", "ndcg_cut.10")
TIE = 1e-12  # scores this close differ only by rounding
_COVERAGE = ("num_ret", "unj.5,10,20")  # unj's defaults, so that a plain `unj` keeps its rows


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
) -> Scores:
    """Score runs on every judged topic. One that a run lacks is an empty ranking, and scores 0.

    `runs` are paths, or sources by name. `level` is the lowest relevant grade. `queries` are texts
    by id, for qrels that name their queries by text.
    """
    named = name_runs(runs)
    if not named:
        raise InputError("Name at least one run.")
    requests = [measures] if isinstance(measures, str) else list(measures)
    rows = mean_rows(requests)
    evaluator = Evaluator(
        qrels, [*requests, *_COVERAGE], complete=True, level=level, queries=queries
    )
    results, rankings, tops = [], [], None
    for name, run in named.items():
        table = read(run, RUN)
        topics, outcome = evaluator.judge(table)
        results.append(evaluator.score(table.tag, topics, outcome))
        if with_holes and isinstance(outcome, Rankings):
            tops = tops or Tops(topics, max(map(depth_of, rows)))
            tops.add(table)
            rankings.append(outcome)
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
    holes = Holes(tops, rankings, as_qrels(evaluator.qrels), rows, np.arange(len(topics)))
    return replace(scores, holes=holes, basis=Basis(tops=tops, qrels=holes.qrels))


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
