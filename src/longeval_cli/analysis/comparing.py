"""Which system is better, on one set of topics."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from longeval_cli.analysis.estimating import score_labels
from longeval_cli.analysis.scoring import MEASURES, Scores, interval, without_noise
from longeval_cli.analysis.significance import Significance
from longeval_cli.errors import InputError, one_of, shorten
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.trec.reading import Source
from longeval_cli.judging.runs import Runs, name_runs


@dataclass(frozen=True)
class Contrast:
    """A system against the baseline, topic by topic. A win is a higher score."""

    difference: float | None
    interval: Interval | None
    wins: int
    ties: int
    losses: int
    p: float | None
    corrected_p: float | None
    significant: bool


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    interval: Interval | None
    against_baseline: Contrast | None


@dataclass(frozen=True)
class System:
    measures: dict[str, Estimate]
    judged: float | None  # the share of the documents in its top 10s
    missing_topics: int


@dataclass(frozen=True)
class Comparison:
    """None stands for an undefined value."""

    topics: int
    measures: list[str]
    baseline: str | None
    significance: Significance
    systems: dict[str, System]


def compare(
    qrels: Source,
    runs: Runs,
    measures: Iterable[str] = MEASURES,
    *,
    baseline: str | os.PathLike[str] | None = None,
    significance: Significance | None = None,
    level: int = 1,
) -> Comparison:
    """Score runs on every judged topic, and test each against the baseline.

    `runs` are paths, or paths or dicts by name. `baseline` is one's name or path, by default the
    first. `level` is the lowest relevant grade. A filled sheet of `sample` can stand for `qrels`.
    """
    named = name_runs(runs)
    chosen = None if baseline is None else name_of(os.fspath(baseline), named)
    scores = score_labels(qrels, named, measures, level=level)
    return compare_scores(scores, chosen or scores.systems[0], significance or Significance())


def name_of(baseline: str, runs: Mapping[str, Source]) -> str:
    if baseline in runs:
        return baseline
    for name, run in runs.items():
        if isinstance(run, str | os.PathLike) and os.path.abspath(run) == os.path.abspath(baseline):
            return name
    raise no_such_baseline(baseline, runs)


def no_such_baseline(baseline: str, systems: Iterable[str]) -> InputError:
    return InputError(
        f"The baseline {shorten(baseline)} is not among the runs. {one_of(baseline, systems)}"
    )


def compare_scores(scores: Scores, baseline: str | None, significance: Significance) -> Comparison:
    """The table for scores of at least one topic, wherever they come from."""
    contrasts = {
        measure: {} if baseline is None else _contrasts(scores, measure, baseline, significance)
        for measure in scores.values
    }
    systems = {}
    for row, name in enumerate(scores.systems):
        estimates = {
            measure: Estimate(
                defined(mean(values[row])),
                interval(values[row], 1 - significance.alpha),
                contrasts[measure].get(name),
            )
            for measure, values in scores.values.items()
        }
        retrieved = scores.retrieved[row]
        judged = float(scores.judged[row].sum() / retrieved.sum()) if retrieved.any() else None
        systems[name] = System(estimates, judged, int((retrieved == 0).sum()))
    return Comparison(len(scores.topics), list(scores.values), baseline, significance, systems)


def _contrasts(
    scores: Scores, measure: str, baseline: str, significance: Significance
) -> dict[str, Contrast]:
    """One measure's tests are one family."""
    others = [name for name in scores.systems if name != baseline]
    values = np.delete(scores.values[measure], scores.systems.index(baseline), axis=0)
    differences = without_noise(values - scores.of(baseline, measure))
    raw = significance.p_values(differences)
    tested = zip(others, differences, raw, significance.corrected(raw), strict=True)
    return {
        name: Contrast(
            difference=defined(float(without_noise(mean(row)))),
            interval=interval(row, 1 - significance.alpha),
            wins=int((row > 0).sum()),
            ties=int((row == 0).sum()),
            losses=int((row < 0).sum()),
            p=defined(p),
            corrected_p=defined(corrected),
            significant=bool(corrected <= significance.alpha),
        )
        for name, row, p, corrected in tested
    }


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
