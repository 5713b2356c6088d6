"""Scoring runs against a filled sheet."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from longeval_cli.analysis.sampling.design import Pair
from longeval_cli.analysis.sampling.estimators import MEASURES, Estimator
from longeval_cli.analysis.sampling.sheet import read_grades
from longeval_cli.analysis.scoring import TOP, Runs, Scores, name_runs, score_runs
from longeval_cli.errors import InputError, some
from longeval_cli.evaluation import read_rankings
from longeval_cli.progress import notice

PREFIX = "est_"  # in the name, so that every format of a table says what its figures are


def score_sheet(
    sheet: str | Path, runs: Runs, measures: Iterable[str] = MEASURES, *, level: int = 1
) -> Scores:
    """Estimates from a sample, named like `est_map`. A pool is scored as any qrels are."""
    grades = read_grades(Path(sheet))
    if all(pair.probability == 1 for pair in grades):
        qrels: dict[str, dict[str, int]] = {}
        for pair, grade in grades.items():
            qrels.setdefault(pair.topic, {})[pair.document] = grade
        return score_runs(qrels, runs, measures, level=level)
    scores = estimate_runs(grades, runs, measures, level=level)
    notice(
        f"These are estimates from a sample of {len(grades):,} pairs. They hold for the runs that "
        "it was drawn from. AP and nDCG are biased in small samples, which the intervals omit."
    )
    return scores


def estimate_runs(
    grades: Mapping[Pair, int], runs: Runs, measures: Iterable[str] = MEASURES, *, level: int = 1
) -> Scores:
    """Estimates on every sampled topic. One that a run lacks scores 0."""
    estimator = Estimator(grades, level)
    estimators = estimator.measures([measures] if isinstance(measures, str) else measures)
    if not (named := name_runs(runs)):
        raise InputError("Name at least one run.")
    ranks, retrieved = [], []
    for name, run in named.items():
        rankings = read_rankings(run)
        if rankings.keys().isdisjoint(estimator.topics):
            raise InputError(
                f"No topic is in both the sample ({some(estimator.topics)}) and {name} "
                f"({some(rankings)}). Ids must match exactly."
            )
        places = {t: {d: n for n, d in enumerate(rankings.get(t, ()), 1)} for t in estimator.topics}
        ranks.append(np.array([places[p.topic].get(p.document, np.inf) for p in estimator.pairs]))
        retrieved.append([min(len(places[topic]), TOP) for topic in estimator.topics])
    return Scores(
        list(named),
        estimator.topics,
        {PREFIX + row: np.array([*map(estimate, ranks)]) for row, estimate in estimators.items()},
        np.array(retrieved),
        np.array([estimator.sampled(row, TOP) for row in ranks]),
    )
