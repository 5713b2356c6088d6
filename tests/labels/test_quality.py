"""Scores and labels against the truth: of a simulation, and of a real log."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED

from longeval_cli.labels.click_models import MODELS
from longeval_cli.labels.discretizers import UNJUDGED, round_by_quota
from longeval_cli.labels.qrels import LabelSettings
from longeval_cli.labels.scores import Scores
from longeval_cli.selection.counts import QuerySessions, count_all

LEVELS = np.array([0.03, 0.2, 0.5])
GRADES = np.random.default_rng(0).choice(3, (400, 10), p=(0.6, 0.25, 0.15))


def simulate(attraction, merit, *, sessions=100, bias=1.0, noise=0.5):
    """Position-based clicks on rankings by merit, with a fixed error and a changing one."""
    rng, ranks = np.random.default_rng(1), np.arange(1, 11)
    query = np.repeat(np.arange(len(merit)), sessions)
    belief = (merit + rng.normal(size=merit.shape))[query]
    docs = np.argsort(-belief + noise * rng.normal(size=belief.shape))
    clicked = rng.random(docs.shape) < attraction[query[:, None], docs] / ranks**bias
    number, ids = np.arange(len(query)), pa.array(docs.ravel()).cast(pa.string())
    lengths, rank = np.full(len(query), 10), np.tile(ranks, len(query))
    return count_all([QuerySessions(query, number, number, lengths, ids, rank, clicked.ravel())])


@cache
def graded_log(**options):
    return simulate(LEVELS[GRADES], GRADES / 2, **options)


def posterior(model, counts, gmax=2):
    table = pa.table({"query_id": counts.pairs["query"], **MODELS[model](counts).evidence})
    return LabelSettings(gmax=gmax).labels(Scores(Path("s"), table))


def kappa(a, b):
    return 1 - np.mean((a - b) ** 2) / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)


@pytest.mark.parametrize("model", ["pbm", "ubm", "dbn", "sdbn", "dcm", "cm"])
def test_every_model_with_examinations_gives_the_grades_that_gmax_asks_for(model):
    labels = posterior(model, graded_log(), gmax=1)
    assert set(labels) - {UNJUDGED} == {0, 1}
    found = [np.mean(labels[GRADES.ravel() == grade] == 1) for grade in range(3)]
    assert found[0] < 0.1 < 0.4 < found[2]


def test_labels_agree_with_the_truth_and_favour_no_rank():
    labels, truth = posterior("pbm", graded_log()), GRADES.ravel()
    judged = labels != UNJUDGED
    assert judged.mean() > 0.9
    assert kappa(labels[judged], truth[judged]) > 0.85
    low = MODELS["dctr"](graded_log()).evidence["mean_rank"] > 5
    assert labels.clip(0)[low].mean() == pytest.approx(truth[low].mean(), abs=0.04)


@pytest.mark.parametrize("sessions", [5, 100])
def test_nine_intervals_in_ten_hold_the_true_attraction(sessions):
    rng = np.random.default_rng(2)
    own, of_query = rng.lognormal(0, 0.6, (600, 10)), rng.lognormal(0, 0.4, (600, 1))
    attraction = np.minimum(0.12 * own * of_query, 1)
    fit = MODELS["pbm"](simulate(attraction, np.log(own), sessions=sessions))
    truth = attraction.ravel()
    held = (fit.evidence["score_low"] <= truth) & (truth <= fit.evidence["score_high"])
    assert held.mean() == pytest.approx(0.9, abs=0.04)


def test_a_grade_goes_to_as_many_pairs_as_are_expected_to_have_it():
    relevant = np.array([0.9, 0.45, 0.4, 0.2, 0.05])  # 2 in all
    chances, group = np.array([1 - relevant, relevant]), np.zeros(5, int)
    assert round_by_quota(chances, group, np.ones(5)).tolist() == [1, 1, UNJUDGED, 0, 0]
    clicks = np.array([1, 0, 0, 0, 0])
    assert round_by_quota(chances, group, clicks).tolist() == [1, UNJUDGED, UNJUDGED, 0, 0]


@given(st.lists(st.tuples(*[st.integers(1, 9)] * 3), min_size=1))
def test_a_label_is_next_to_the_expected_grade_and_rises_with_it(odds):
    chances = np.array(odds).T / np.sum(odds, axis=1)
    expected = chances[2] + (chances[2] + chances[1])
    labels = round_by_quota(chances, np.zeros(len(odds), int), np.full(len(odds), 2)).clip(0)
    assert (np.abs(labels - expected) <= 1).all()
    assert (labels[:, None] >= labels)[expected[:, None] >= expected].all()


@pytest.mark.shared("data/clara2")
def test_quality_on_clara(cli):
    folder = SHARED / "data/clara2"
    cli("import", folder / "logs", "--parser", "longeval")
    cli("train", folder / "filter.yaml", "--output", "s")
    cli("export", "qrels", "s", "--output", "q", "--discretizer", "posterior", "--min-clicks", 5)

    def read(text):
        return {(q, d): int(grade) for q, _, d, grade in map(str.split, text.splitlines())}

    reference = read(gzip.decompress((folder / "reference.qrels.gz").read_bytes()).decode())
    labels = read(Path("q").read_text())
    both = np.array([(labels[pair], reference[pair]) for pair in labels if pair in reference])
    assert len({query for query, _ in labels}) > 500
    assert kappa(*both.clip(0, 2).T) > 0.47

    options = ("--discretizer", "posterior", "--min-clicks", 5, "--gmax", 3)
    cli("export", "qrels", "s", "--output", "finer", *options)
    finer = read(Path("finer").read_text())
    assert set(finer.values()) == {0, 1, 2, 3}
    assert {pair for pair in finer if finer[pair]} == {pair for pair in labels if labels[pair]}

    gains = {}
    for row in pq.read_table("s").sort_by([("score", "descending")]).to_pylist():
        if (pair := (row["query_id"], row["doc_id"])) in reference:
            gains.setdefault(pair[0], []).append(2 ** reference[pair] - 1)

    def dcg(ranking):
        return sum(gain / np.log2(rank + 1) for rank, gain in enumerate(ranking[:10], 1))

    varied = [ranking for ranking in gains.values() if len(set(ranking)) > 1]
    assert np.mean([dcg(each) / dcg(sorted(each, reverse=True)) for each in varied]) > 0.81
