"""CLAX itself: our engine, and its stock Trainer on our loaders."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import EXAMPLE, click, load, search, write_filter

from longeval_cli import QueryDocIdMap, loaders_from_file, query_id, write_clax_scores
from longeval_cli.labels.browsing import Sessions
from longeval_cli.labels.clax_loaders import as_batch, padded
from longeval_cli.labels.click_models import MODELS
from longeval_cli.labels.trainer import CLAX_MODELS
from longeval_cli.selection.counts import QuerySessions, count_all
from longeval_cli.support.errors import InputError

pytestmark = [pytest.mark.needs("clax"), pytest.mark.xdist_group("clax")]

LEVELS = np.array([0.05, 0.3, 0.7])
CURVE = np.array([1, 0.8, 0.4, 0.35])
PERSEVERANCE = 0.7


@pytest.fixture
def new_database(tmp_path):
    """SQLite alone: the loaders' own tests cover both databases."""
    return lambda: f"sqlite:///{tmp_path}/longeval.sqlite3"


def fit_clax(counts, model):
    from longeval_cli.labels.clax_engine import fit_clax

    return fit_clax(counts, model)


def counts_of(query, docs, clicked):
    (sessions, width), number = docs.shape, np.arange(len(docs))
    ids, ranks = pa.array(docs.ravel()).cast(pa.string()), np.tile(np.arange(width) + 1, sessions)
    length = np.full(sessions, width)
    return count_all([QuerySessions(query, number, number, length, ids, ranks, clicked.ravel())])


def simulate(model, sessions, noise=1.5):
    """The counts for these numbers of sessions per query, and each pair's true attraction."""
    rng = np.random.default_rng(0)
    grades = rng.choice(3, (len(sessions), 4), p=(0.5, 0.3, 0.2))
    query = np.repeat(np.arange(len(sessions)), sessions)
    docs = np.argsort(-grades[query] + noise * rng.normal(size=(len(query), 4)))
    clicked = rng.random(docs.shape) < LEVELS[grades[query[:, None], docs]]
    if model == "dbn":
        onwards = rng.random(docs.shape) < PERSEVERANCE * np.where(clicked, 0.5, 1)
        clicked[:, 1:] &= np.logical_and.accumulate(onwards, axis=1)[:, :-1]
    elif model == "cm":
        clicked &= clicked.cumsum(axis=1) == 1
    else:
        clicked &= rng.random(docs.shape) < CURVE
    return counts_of(query, docs, clicked), LEVELS[grades].ravel()


@pytest.mark.parametrize("name", CLAX_MODELS)
def test_we_predict_what_clax_does_from_the_same_parameters(name):
    import jax
    from flax import nnx

    from longeval_cli.labels.clax_engine import browsing_of, build

    rng, model = np.random.default_rng(0), build(name, 9, 4, 0.3)
    noisy = jax.tree.map(lambda x: np.float32(x + rng.normal(size=x.shape)), nnx.state(model))
    nnx.update(model, noisy)
    pair, rank, clicked = rng.integers(9, size=80), np.tile([1, 2, 3, 4], 20), rng.random(80) < 0.4
    batch = as_batch(padded(np.arange(80) // 4, pair, rank, clicked, 4))
    theirs = np.exp(nnx.jit(type(model).predict_conditional_clicks)(model, batch)).ravel()
    ours = browsing_of(name, model).predict(Sessions(np.full(20, 4), None, pair, rank, clicked))
    if name == "cm":  # CLAX also charges for the skips above, although they are given
        skips = np.cumprod(1 - browsing_of(name, model).attraction[pair].reshape(20, 4), axis=1)
        ours *= np.c_[np.ones(20), skips[:, :-1]].ravel()
    assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("name", ["pbm", "ubm", "dbn"])
def test_both_engines_recover_the_same_parameters(name):
    counts, truth = simulate(name, [1000] * 30)
    ours, theirs = MODELS[name](counts), fit_clax(counts, name)
    assert theirs.parameters["training"]["converged"]
    assert theirs.evidence.keys() == ours.evidence.keys()
    assert np.abs(theirs.score - truth).mean() < 0.02
    assert np.abs(theirs.score - ours.score).mean() < 0.01
    if name == "dbn":
        assert theirs.browsing.after_skip == pytest.approx(PERSEVERANCE, abs=0.03)
    else:
        assert theirs.parameters["examination"]["curve"] == pytest.approx(CURVE, abs=0.04)


def test_the_cascade_model_is_recovered():
    counts, truth = simulate("cm", [1000] * 30)
    theirs, ours = fit_clax(counts, "cm"), MODELS["cm"](counts)
    assert np.abs(theirs.score - truth).mean() < 0.02
    assert theirs.evidence["examinations"] == pytest.approx(ours.evidence["examinations"], rel=0.02)


@pytest.mark.parametrize("name", ["ubm", "dcm"])
def test_long_lists_and_later_pages_are_scored(name, monkeypatch):
    monkeypatch.setattr("longeval_cli.labels.clax_engine._MOST_RESULTS", 4)  # compiles faster
    rng, length = np.random.default_rng(0), np.tile([130, 10], 20)
    rank = np.tile(np.r_[1:131, 201:211], 20)
    docs = np.concatenate([rng.permutation(130)[:n] for n in length])
    number, ids = np.arange(40), pa.array(docs).cast(pa.string())
    sessions = QuerySessions(number * 0, number, number, length, ids, rank, docs % 13 == 0)
    fit = fit_clax(count_all([sessions]), name)
    assert len(fit.parameters["examination"]["curve"]) == 210
    clicked = fit.evidence["clicks"] > 0
    assert fit.score[clicked].min() > fit.score[~clicked].max()


def test_rare_queries_do_not_flatten_the_examination_curve():
    counts, _ = simulate("pbm", [1] * 6000 + [3] * 1000 + [100] * 40)
    curve = fit_clax(counts, "pbm").parameters["examination"]["curve"]
    assert curve == pytest.approx(CURVE, abs=0.07)


def test_a_ranking_that_never_changes_gets_the_assumed_curve():
    counts, _ = simulate("pbm", [20] * 5, noise=0)
    examination = fit_clax(counts, "pbm").parameters["examination"]
    assert examination == {"curve": pytest.approx([1, 1 / 2, 1 / 3, 1 / 4]), "source": "assumed"}


@pytest.mark.parametrize("name", ["dctr", "cm", "dcm", "sdbn"])
def test_a_log_of_one_session_with_one_result_is_fitted(name):
    fit = fit_clax(counts_of(np.zeros(1, int), np.zeros((1, 1), int), np.ones((1, 1), bool)), name)
    assert fit.parameters["training"]["converged"]
    assert fit.evidence["examinations"] == pytest.approx([1])
    assert 0 < fit.score[0] <= 1


def test_the_best_epoch_is_kept():
    from longeval_cli.labels.clax_engine import minimize

    best, convergence = minimize(lambda x: 1 + abs(x - 1e-6), np.float32(0))  # each step overshoots
    assert (best, convergence["best_epoch"]) == (0, 1)


@pytest.fixture
def export(tool):
    """`good` is clicked in three searches of four and `bad` never. `deep` is at rank 3."""
    searches = [search(f"s{n}", "cats", ["bad", "good", "deep"], user=f"u{n}") for n in range(40)]
    load(tool, searches + [click(f"s{n}", "good") for n in range(30)])
    tool("export", "clicks", "out", "--filter", write_filter())
    return "out"


def scores(path="scores.parquet"):
    return {row["doc_id"]: row for row in pq.read_table(path).to_pylist()}


def test_the_command_trains_ccm_on_a_tiny_log(export, tool):
    options = ("--engine", "clax", "--model", "ccm", "--output", "scores.parquet")
    assert "rank only" in tool("train", "filter.yaml", *options).stdout
    assert scores()["good"]["score"] > 0.5 > 0.2 > scores()["bad"]["score"]


def test_a_users_model_is_scored_on_the_ranks_that_it_saw(export):
    import clax
    from flax import nnx

    ids, train, _ = loaders_from_file(export, max_positions=2)
    model = clax.CascadeModel(query_doc_pairs=len(ids), rngs=nnx.Rngs(0))
    model.attraction.baseline.value *= 0
    model.attraction.embeddings.embedding.value = np.float32(np.log([[1], [1 / 3], [1], [4]]))
    write_clax_scores(model, ids, train, "scores.parquet")
    assert scores().keys() == {"bad", "good"}
    assert scores()["good"] == {
        "query_id": query_id("cats"),
        "doc_id": "good",
        "score": pytest.approx(4 / 5),
        "query_sessions": 40,
        "clicks": 30,
        "mean_rank": 2,
        "examinations": pytest.approx(40 * (1 - 1 / 4)),
        "clicked_by_enough": True,
        "shown_to_enough": True,
    }
    with pytest.raises(InputError, match="other sessions than the loader"):
        write_clax_scores(model, QueryDocIdMap(ids.pairs[1:]), train, "other.parquet")
    too_small = clax.CascadeModel(query_doc_pairs=2, rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match="needs query_doc_pairs=3"):
        write_clax_scores(too_small, ids, train, "other.parquet")


def test_the_two_examples_train_alike_and_their_scores_are_released(tool, monkeypatch):
    log, snapshot_filter = EXAMPLE / "search-log.jsonl.gz", EXAMPLE / "filter.yaml"
    tool("import", log, "--parser", EXAMPLE / "parser.py")
    tool("classify", "--classifier", EXAMPLE / "classifiers.py")
    tool("classify", "--classifier", EXAMPLE / "review.tsv")
    tool("classify", "--filter", snapshot_filter)
    tool("export", "clicks", "clicks", "--filter", snapshot_filter)
    for name, source in (("db", str(snapshot_filter)), ("export", "clicks")):
        monkeypatch.setattr(sys, "argv", ["train", source, name])
        runpy.run_path(f"{EXAMPLE}/train_dctr_from_{name}.py", run_name="__main__")
    table = pq.read_table("db/scores.parquet")
    assert table == pq.read_table("export/scores.parquet")
    assert len(QueryDocIdMap.load("db/ids.parquet")) == table.num_rows
    score, clicks, shown = (table[n].to_numpy() for n in ("score", "clicks", "query_sessions"))
    assert np.average(np.abs(score - clicks / shown), weights=shown) < 0.05

    tool("export", "qrels", "db/scores.parquet", "--discretizer", "posterior", "--output", "qrels")
    assert {line[-1] for line in Path("qrels").read_text().splitlines()} == {"0", "1", "2"}
    options = ("--scores", "export/scores.parquet", "--discretizer", "chapelle")
    tool("export", "snapshot", snapshot_filter, "release", *options)
    assert Path("release/snapshot-1/qrels.trec.gz").exists()
