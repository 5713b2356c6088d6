"""No label without evidence: of clicks, of looks, of users, and of position bias."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta
from small_site import write_site
from support import click, load, search, write_filter

from longeval_cli.labels.click_models import MODELS, read_examination
from longeval_cli.labels.discretizers import DISCRETIZERS, UNJUDGED
from longeval_cli.labels.qrels import LabelSettings, make_qrels
from longeval_cli.labels.scores import Scores, read_scores
from longeval_cli.labels.shrinkage import fit_mixture
from longeval_cli.selection.counts import QuerySessions, count_all
from longeval_cli.support.errors import InputError

COLUMNS = ("query_sessions", "clicks", "examinations", "mean_rank")


def background():
    """Rows of `COLUMNS`, for 60 queries of 10 results."""
    rng, rank = np.random.default_rng(0), np.tile(np.arange(1.0, 11), 60)
    clicks = rng.binomial(100, rng.choice([0.03, 0.3, 0.8], 600) / rank)
    return np.array([np.full(600, 100), clicks, 100 / rank, rank]).T


def labels_beside_background(rows, **options):
    columns = dict(zip(COLUMNS, np.vstack([background(), rows]).T, strict=True))
    query = np.r_[np.arange(600) // 10, np.full(len(rows), 60)]
    scores = Scores(Path("s"), pa.table({"query_id": query, "score": query / 60, **columns}))
    return LabelSettings(**options).labels(scores)[600:]


@pytest.mark.parametrize("discretizer", ["posterior", "chapelle", "threshold"])
def test_an_unclicked_result_is_never_relevant(discretizer):
    rows = [(1, 0, 1 / 28, 28), (1, 0, 1, 1), (100, 80, 100, 1)]
    assert labels_beside_background(rows, discretizer=discretizer).tolist() == [-1, -1, 2]


def test_one_click_far_down_the_list_does_not_give_the_top_grade():
    rows = [(2, 1, 2 / 9, 9), (2, 2, 2 / 9, 9)]
    assert labels_beside_background(rows).tolist() == [1, 2]


def test_a_zero_needs_a_click_or_an_even_chance_of_being_seen():
    columns = {"score": [0.0] * 3, "clicks": [0, 0, 1], "examinations": [0.69, 0.7, 0.1]}
    chosen = LabelSettings(discretizer="threshold")
    assert chosen.labels(Scores(Path("s"), pa.table(columns))).tolist() == [UNJUDGED, 0, 0]


@settings(max_examples=30, deadline=None)
@given(st.integers(1, 40), st.integers(1, 30), st.sampled_from([1, 2]), st.integers(0, 99))
def test_more_clicks_in_as_many_showings_never_give_a_lower_grade(shown, rank, gmax, seed):
    clicks = np.arange(shown + 1)
    # Under the cascade models, examinations differ even at equal ranks.
    examinations = shown * np.random.default_rng(seed).uniform(0.05, 1, shown + 1)
    rows = [(shown, *each, rank) for each in zip(clicks, examinations, strict=True)]
    grades = labels_beside_background(rows, gmax=gmax).clip(0)
    assert (grades <= clicks).all()
    assert (np.diff(grades) >= 0).all()


def test_a_rank_that_one_user_reached_borrows_from_its_neighbours():
    passed_over = [(200, 0, 20, rank) for rank in range(20, 27) for _ in range(20)]
    lucky = [(1, 1, 1 / 28, 28)] * 2
    rows = np.vstack([background(), passed_over, lucky, [(1, 0, 1 / 28, 28)]])
    mixture = fit_mixture(*rows.T)
    assert mixture.posterior[0, mixture.kind[-1]] > 0.8


def test_the_interval_of_90_clicks_in_100_is_the_binomial_one():
    clicks = np.array([90, *np.linspace(1, 99, 200).round()])
    query, number = np.repeat(np.arange(len(clicks)), 100), np.arange(100 * len(clicks))
    ones, docs = np.ones_like(query), pa.array(["d"] * len(query))
    shown = QuerySessions(query, number, number, ones, docs, ones, number % 100 < clicks[query])
    evidence = MODELS["pbm"](count_all([shown])).evidence
    found = evidence["score_low"][0], evidence["score_high"][0]
    assert found == pytest.approx(beta(90.5, 10.5).interval(0.9), abs=0.015)


def few_users_log():
    """Three users search for each query. Only one clicks on `lonely`, and only one sees `rare`."""
    records = []
    for query, clickers in (("popular", 3), ("lonely", 1)):
        for user in range(3):
            name, docs = f"{query}{user}", ["a", "b", "rare"][: 3 if user == 0 else 2]
            records.append(search(name, query, docs, user=f"u{user}"))
            records += [click(name, doc) for doc in docs[::2] if user < clickers]
    return records


@pytest.mark.parametrize("discretizer", [None, *sorted(set(DISCRETIZERS) - {"posterior"})])
def test_labels_need_enough_users(cli, discretizer):
    load(cli, few_users_log())
    Path("f.yaml").write_text("snapshot: s\nclick_types: [click]\nprivacy: {min_users: 2}\n")
    cli("train", "f.yaml", "--output", "s", "--model", "dctr")
    floor = {"min_clicks": 0} if discretizer in ("chapelle", "threshold") else {}
    qrels = make_qrels(read_scores(Path("s")), LabelSettings(discretizer=discretizer, **floor))
    assert qrels.table["doc_id"].to_pylist() == ["a"] + ["b"] * (discretizer != "any-click")
    assert (qrels.counts.queries_with_few_clickers, qrels.counts.pairs_shown_to_few) == (1, 1)

    # As 0.1.0 wrote it, with no count of users: its searches are an upper bound.
    pq.write_table(pq.read_table("s").drop_columns(["clicked_by_enough", "shown_to_enough"]), "old")
    printed = cli("export", "qrels", "old", "--output", "q", "--discretizer", "any-click")
    assert "train` again" in printed.stderr
    assert "rare" not in Path("q").read_text()


def test_train_takes_a_known_position_bias(cli):
    load(cli, [search("s", "cats", ["a", "b", "c", "d"]), click("s", "b")])
    Path("bias.csv").write_text("Rank;Examination\n2;40%\n1;0,8\n")
    line = ("train", write_filter(), "--output", "s", "--examination", "bias.csv")
    printed = cli(*line)
    assert "(supplied): 1.00 0.50 0.33 0.25" in printed.stdout
    assert "ends at rank 2" in printed.stderr
    Path("bias.csv").write_text("rank,examination\n1,1\n2,0.9\n3,0.8\n4,0.9\n")
    cli(*line)
    assert read_scores(Path("s")).table["examinations"].to_pylist() == [1, 0.9, 0.8, 0.9]
    assert "for the model pbm" in cli(*line, "--model", "dbn", status=1).stderr


def test_a_build_follows_the_collections_curve(cli):
    write_site("march", keys="examination: bias.csv")
    for second in (0.5, 0.75):
        Path("bias.csv").write_text(f"rank,examination\n1,1\n2,{second}\n3,0.25\n")
        cli("build", "c.yaml", "--output", "out")
        fitted = read_scores(Path("out/private/march/scores.parquet")).model["examination"]
        assert (fitted["source"], fitted["curve"]) == ("supplied", [1, second, 0.25])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no row for rank 1"),
        ("0,1\n1,0.5", "line 2: the rank is '0'"),
        ("1,1\n3,0.5", "no row for rank 2"),
        ("1,1\n1,0.5", "line 3: rank 1 has a row"),
        ("1,nan", "above 0"),
        ("1,1\n2,0,5", "3 cells"),
    ],
)
def test_a_bad_curve_is_refused(tmp_path, rows, message):
    (tmp_path / "e.csv").write_text(f"rank,examination\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_examination(tmp_path / "e.csv")
