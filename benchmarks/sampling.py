"""Sampling beside depth-k pooling at equal budgets, with full qrels as the assessor.

    python benchmarks/sampling.py COLLECTION [SEEDS]

COLLECTION holds queries.tsv, qrels.trec and documents.jsonl.gz, with a title and an abstract.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from longeval_cli.analysis.run_scores import kendall_tau, mean_rows, score_runs
from longeval_cli.evaluation import read_qrels, read_rankings
from longeval_cli.indexing.analysis import Analysis
from longeval_cli.judging.design import Estimator, draw_from, frame_of, pooled, strata_of
from longeval_cli.retrieval.baselines import retrieve

MEASURES = ("map", "P_10", "ndcg_cut_10", "ndcg")
DEPTHS = (1, 3, 10, 30)
ANALYSES = (  # each with the five models, and parameters of its own
    (Analysis(), {}),
    (Analysis(stemmer="none"), {"BM25": {"k1": 0.9, "b": 0.4}, "DirichletLM": {"mu": 100}}),
    (
        Analysis(stemmer="porter", stopwords=frozenset()),
        {"BM25": {"k1": 2, "b": 1}, "DirichletLM": {"mu": 500}, "PL2": {"c": 7}},
    ),
    (Analysis(stemmer="none", stopwords=frozenset()), {"Hiemstra_LM": {"lambda": 0.5}}),
    (
        Analysis(stemmer="porter"),
        {
            "BM25": {"k1": 0.4, "b": 0.2},
            "DirichletLM": {"mu": 50},
            "Hiemstra_LM": {"lambda": 0.8},
            "PL2": {"c": 0.3},
        },
    ),
)


def make_runs(collection, scratch):
    (scratch / "documents").mkdir()
    shutil.copyfile(collection / "queries.tsv", scratch / "queries.tsv")
    shutil.copyfile(collection / "documents.jsonl.gz", scratch / "documents/all.jsonl.gz")
    runs = {}
    for number, (analysis, parameters) in enumerate(ANALYSES):
        made = retrieve(scratch, scratch / str(number), analysis=analysis, parameters=parameters)
        runs |= {f"{model}-{number}": path for model, path in made.runs.items()}
    return runs


class Assessor:
    def __init__(self, qrels, runs):
        self.qrels, self.systems = qrels, len(runs)
        self.ranks = {}  # of each relevant pair, in each run
        for system, run in enumerate(runs):
            for topic, ranking in run.items():
                for rank, document in enumerate(ranking, 1):
                    if qrels[topic].get(document, 0) > 0:
                        ranks = self.ranks.setdefault((topic, document), [np.inf] * len(runs))
                        ranks[system] = rank

    def means(self, pairs):
        """By measure and system. One pair of grade 0 keeps a topic; more would add nothing."""
        grades = dict.fromkeys({pair.topic: pair for pair in pairs}.values(), 0)
        grades |= {p: self.qrels[p.topic][p.document] for p in pairs if _ids(p) in self.ranks}
        estimator = Estimator(grades)
        absent = [np.inf] * self.systems
        ranks = np.array([self.ranks.get(_ids(pair), absent) for pair in estimator.pairs]).T
        estimators = {row.name: estimator.measure(row) for row in mean_rows(MEASURES)}
        return np.array([[estimators[m](row).mean() for row in ranks] for m in MEASURES])


def _ids(pair):
    return pair.topic, pair.document


def tau(first, second):
    return kendall_tau(dict(enumerate(first)), dict(enumerate(second)))


def main(collection, seeds):
    qrels = read_qrels(collection / "qrels.trec")
    with tempfile.TemporaryDirectory() as scratch:
        paths = make_runs(collection, Path(scratch))
        scores = score_runs(qrels, paths, MEASURES)
        runs = [read_rankings(path) for path in paths.values()]
    truth = np.array([scores.values[measure].mean(axis=1) for measure in MEASURES])
    frame, assessor = frame_of(runs), Assessor(qrels, runs)
    every = pooled(frame)
    print(f"{len(runs)} runs, {len(qrels)} queries, {len(every):,} retrieved pairs, {seeds} seeds")
    for measure, true, whole in zip(MEASURES, truth, assessor.means(every), strict=True):
        print(
            f"{measure}: {true.min():.3f} to {true.max():.3f}, mean {true.mean():.3f}; "
            f"bias with every retrieved pair judged {(whole - true).mean():+.4f}"
        )
    print(
        "\n| measure | budget (depth) | bias: sample | bias: pool | RMSE: sample | RMSE: pool "
        "| tau: sample | tau: pool | seeds that beat the pool's tau |\n" + "|---" * 9 + "|"
    )
    rows = []
    for depth in DEPTHS:
        pool = pooled(frame_of(runs, depth))
        design = strata_of(frame, len(pool))
        sampled = np.array([assessor.means(draw_from(design, seed)) for seed in range(seeds)])
        for place, (true, by_pool) in enumerate(zip(truth, assessor.means(pool), strict=True)):
            errors = sampled[:, place] - true
            taus = np.array([tau(true, means) for means in sampled[:, place]])
            cells = (
                f"{len(pool):,} ({depth})",
                f"{errors.mean():+.3f} ± {errors.mean(axis=1).std(ddof=1) / seeds**0.5:.3f}",
                f"{(by_pool - true).mean():+.3f}",
                f"{np.sqrt((errors**2).mean()):.3f}",
                f"{np.sqrt(((by_pool - true) ** 2).mean()):.3f}",
                f"{taus.mean():.2f}",
                f"{tau(true, by_pool):.2f}",
                f"{(taus > tau(true, by_pool)).mean():.0%}",
            )
            rows.append((place, depth, f"| {MEASURES[place]} | {' | '.join(cells)} |"))
    print("\n".join(row for _, _, row in sorted(rows)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 200)
