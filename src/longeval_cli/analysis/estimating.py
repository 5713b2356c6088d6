"""Scoring runs against labels that may be a filled sheet."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from longeval_cli.analysis.scoring import MEASURES, TOP, Scores, score_runs
from longeval_cli.errors import InputError, some
from longeval_cli.evaluation import read_rankings
from longeval_cli.evaluation.trec.reading import Source
from longeval_cli.judging.design import Pair
from longeval_cli.judging.runs import Runs, name_runs
from longeval_cli.judging.sheet import is_sheet, read_grades
from longeval_cli.judging.weighting import Estimator
from longeval_cli.progress import notice

_ESTIMATED = ("map", "P.10", "ndcg_cut.10")
PREFIX = "est_"  # in the name, so that every format of a table says what its figures are


def score_labels(
    labels: Source, runs: Runs, measures: Iterable[str] = MEASURES, *, level: int = 1
) -> Scores:
    """`score_runs` for qrels or a pool's sheet. For a sample, estimates named like `est_map`.

    A sample has default measures of its own, as reciprocal rank cannot be estimated.
    """
    if not isinstance(labels, str | os.PathLike) or not is_sheet(Path(labels)):
        return score_runs(labels, runs, measures, level=level)
    grades = read_grades(Path(labels))
    if all(pair.probability == 1 for pair in grades):
        qrels: dict[str, dict[str, int]] = {}
        for pair, grade in grades.items():
            qrels.setdefault(pair.topic, {})[pair.document] = grade
        return score_runs(qrels, runs, measures, level=level)
    scores = estimate_runs(
        grades, runs, _ESTIMATED if measures is MEASURES else measures, level=level
    )
    notice(
        f"These are estimates from a sample of {len(grades):,} pairs. They hold for the runs that "
        "it was drawn from. AP and nDCG share an error of scale, which the intervals omit."
    )
    return scores


def estimate_runs(
    grades: Mapping[Pair, int], runs: Runs, measures: Iterable[str], *, level: int = 1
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
