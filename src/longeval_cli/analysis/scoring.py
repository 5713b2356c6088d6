"""From qrels and named runs to per-topic scores, and the summaries that every analysis shares."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from longeval_cli.errors import InputError
from longeval_cli.evaluation import Evaluator, Interval
from longeval_cli.evaluation.arrays import Ints, Reals
from longeval_cli.evaluation.measures.choosing import choose
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.trec.reading import Source
from longeval_cli.judging.runs import Runs, name_runs
from longeval_cli.progress import notice

MEASURES = ("map", "recip_rank", "ndcg_cut.10")
TOP = 10
TIE = 1e-12  # scores this close differ only by rounding
_COVERAGE = ("num_ret", "unj.5,10,20")  # unj's defaults, so that a plain `unj` keeps its rows


@dataclass(frozen=True, eq=False)
class Scores:
    """Every array has a row for each of `systems` and a column for each of `topics`."""

    systems: list[str]
    topics: list[str]
    values: dict[str, Reals]  # by row name, such as `ndcg_cut_10`
    retrieved: Ints  # documents in the top 10; 0 where the run lacks the topic
    judged: Ints  # how many of those are judged

    def on(self, topics: Collection[str]) -> "Scores":
        """The scores of those of `topics` that are here."""
        wanted = set(topics)
        return self.at([place for place, topic in enumerate(self.topics) if topic in wanted])

    def at(self, kept: list[int]) -> "Scores":
        """The scores of the topics at these places."""
        return Scores(
            self.systems,
            [self.topics[place] for place in kept],
            {name: values[:, kept] for name, values in self.values.items()},
            self.retrieved[:, kept],
            self.judged[:, kept],
        )

    def of(self, system: str, measure: str) -> Reals:
        row: Reals = self.values[measure][self.systems.index(system)]
        return row

    def means(self, measure: str) -> dict[str, float]:
        """By system. There must be a topic."""
        return dict(zip(self.systems, map(mean, self.values[measure]), strict=True))


def score_runs(
    qrels: Source, runs: Runs, measures: Iterable[str] = MEASURES, *, level: int = 1
) -> Scores:
    """Score runs on every judged topic. One that a run lacks is an empty ranking, and scores 0.

    `runs` are paths, or sources by name. `level` is the lowest relevant grade.
    """
    named = name_runs(runs)
    if not named:
        raise InputError("Name at least one run.")
    requests = [measures] if isinstance(measures, str) else list(measures)
    names = mean_measures(requests)
    evaluator = Evaluator(qrels, [*requests, *_COVERAGE], complete=True, level=level)
    results = [evaluator.evaluate(run) for run in named.values()]

    def stacked(name: str) -> Reals:
        return np.array([result.values[name] for result in results], np.float64)

    retrieved = np.minimum(stacked("num_ret"), TOP).astype(np.intp)
    judged = retrieved - np.rint(stacked(f"unj_{TOP}") * TOP).astype(np.intp)
    values = {name: stacked(name) for name in names}
    return Scores(list(named), results[0].topics, values, retrieved, judged)


def mean_measures(requests: Sequence[str]) -> list[str]:
    """The names of the requested rows that are means over topics, in trec_eval's order."""
    rows = choose(requests)
    means = [
        row.name
        for row in rows
        if row.measure.aggregate is mean and row.measure.per_topic and row.measure.summary
    ]
    if others := ", ".join(row.name for row in rows if row.name not in means):
        message = f"Only means over topics can be compared, which leaves out {others}."
        if not means:
            raise InputError(f"{message} Choose a measure such as map or ndcg@10.")
        notice(message)
    return means


def interval(values: Reals, confidence: float = 0.95) -> Interval | None:
    """Student's confidence interval of the mean. One value has none."""
    from scipy.special import stdtrit

    if len(values) < 2 or not np.isfinite(values).all():
        return None
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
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
