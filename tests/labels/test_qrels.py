"""Scores files, discretizers and label settings, mostly through export qrels."""

import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.config.settings import SettingsFile
from longeval_cli.labels.qrels import LabelCounts, LabelSettings, make_qrels, write_qrels
from longeval_cli.labels.scores import Scores, read_scores
from longeval_cli.support.errors import InputError

EVIDENCE = {"query_sessions": [50, 50], "examinations": [50.0, 25.0], "mean_rank": [1.0, 2.0]}


def table(score, **columns):
    ids = {"query_id": ["q"] * len(score), "doc_id": [f"d{n}" for n in range(len(score))]}
    return pa.table(ids | {"score": score} | columns)


def scores(score, **columns):
    return Scores(Path("scores.parquet"), table(score, **columns))


def labels(of, **settings):
    return make_qrels(of, LabelSettings(**settings)).table["label"].to_pylist()


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        ({"discretizer": "threshold"}, [-3, 0.09, 0.1, 0.89, 0.9, 7], [0, 0, 1, 1, 2, 2]),
        ({"discretizer": "threshold", "thresholds": (2.0,)}, [1, 2], [0, 1]),
        # The cuts are (2^0.5 - 1) / 4 = 0.10355 and (2^1.5 - 1) / 4 = 0.45711.
        ({"discretizer": "chapelle"}, [0.1035, 0.1036, 0.4571, 0.4572, 1], [0, 1, 1, 2, 2]),
        ({"discretizer": "chapelle", "rounding": "floor"}, [0.24, 0.25, 0.74, 0.75], [0, 1, 1, 2]),
        ({"discretizer": "chapelle", "gmax": 1}, [0.2, 1], [0, 1]),  # log2(3) would round to 2
        ({"discretizer": "any-click"}, [0, 0.01, 3], [1, 1]),
    ],
)
def test_labels_follow_the_formula(settings, values, expected):
    assert labels(scores(values), **settings) == expected


@given(st.lists(st.floats(0, 1), min_size=1), st.sampled_from(["threshold", "chapelle"]))
def test_a_higher_score_never_gets_a_lower_label(values, discretizer):
    values = sorted([0, *values, 1])
    found = labels(scores(values), discretizer=discretizer, keep_all_queries=True)
    assert len(found) == len(values)
    assert found == sorted(found)


def test_any_click_goes_by_the_clicks_and_not_by_a_smoothed_score():
    smoothed = scores([0.2, 0.1], clicks=[0, 1])
    result = make_qrels(smoothed, LabelSettings(discretizer="any-click"))
    assert result.table.to_pylist() == [{"query_id": "q", "doc_id": "d1", "label": 1}]
    with pytest.raises(InputError, match=r"'d0'.*never clicked"):
        labels(smoothed, discretizer="any-click", score_column="score")


def test_every_query_and_pair_that_is_left_out_is_counted():
    rows = [
        ("kept", "b", 0.0, 0),
        ("few clicks", "a", 0.95, 29),
        ("kept", "a", 0.95, 15),
        ("kept", "gone", 0.5, 15),
        ("all zero", "a", 0.01, 30),
        ("loses its positive", "gone", 0.5, 30),
        ("loses its positive", "a", 0.0, 0),
    ]
    query, doc, score, clicks = map(list, zip(*rows, strict=True))
    given_scores = scores(score, query_id=query, doc_id=doc, clicks=clicks)
    settings = LabelSettings(discretizer="threshold")
    result = make_qrels(given_scores, settings, available=pa.array(["a", "b"]))
    assert result.table["doc_id"].to_pylist() == ["b", "a"]
    assert result.counts == LabelCounts(7, 2, 1, 1, 2, 2, {0: 1, 2: 1}, 0, {10: 4})
    everything = labels(given_scores, discretizer="threshold", keep_all_queries=True, min_clicks=29)
    assert everything == [0, 2, 2, 1, 0, 1, 0]
    with pytest.raises(InputError, match="none of the relevant documents"):
        make_qrels(given_scores, settings, available=pa.array(["b"]))
    with pytest.raises(InputError, match="lacks the documents of 2 of 3 labels"):
        make_qrels(scores([0, 0.5, 1]), settings, available=pa.array(["d1"]))


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"clicks": [3, 4]}, {"discretizer": "chapelle"}, "needs 30 clicks.* is 7. Lower `min_c"),
        ({}, {"discretizer": "chapelle", "min_clicks": 5}, "no column `clicks`"),
        ({}, {"discretizer": "threshold", "thresholds": (0.6,)}, "Lower `thresholds=`"),
        ({}, {"discretizer": "threshold"}, "every pair the grade 1.*Choose `thresholds=`"),
        ({}, {"discretizer": "threshold", "thresholds": (1,), "keep_all_queries": True}, "grade 0"),
        ({"x": [0, 1.5]}, {"discretizer": "chapelle", "score_column": "x"}, "row 2.*x is 1.5"),
        ({}, {"discretizer": "chapelle", "score_column": "x"}, "needs one column 'x'"),
        ({"query_sessions": [1, 1]}, {}, "works from: clicks, examinations, mean_rank"),
        (EVIDENCE | {"clicks": [51, 0]}, {}, "row 1.*clicks is 51"),
        (EVIDENCE | {"clicks": [24, 12]}, {}, "too small to grade.*any-click"),
    ],
)
def test_labelling_that_cannot_work_names_the_cause(columns, settings, message):
    with pytest.raises(InputError, match=message):
        labels(scores([0.5, 0.2], **columns), **settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table([0.5, math.nan]), "row 2 .*score is nan"),
        (table([math.inf]), "score is inf"),
        (table([1, None]), "score is None"),
        (table(["0.5"]), "not numbers"),
        (table([1, 1, 1], doc_id=["a", "b", "a"]), "row 3 .*same pair"),
        (table([1], doc_id=["a b"]), "whitespace"),
        (table([1], query_id=["a\u00a0b"]), "whitespace"),
        (table([1, 1], doc_id=["a", None]), "row 2 .*empty"),
        (table([1], doc_id=[1.0]), "ids as text"),
        (table([1]).drop_columns("doc_id"), "needs one column 'doc_id'"),
        (table([1]).slice(0, 0), "no scores"),
    ],
)
def test_a_bad_scores_file_is_refused(tmp_path, content, message):
    pq.write_table(content, tmp_path / "s")
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path / "s")


@pytest.mark.parametrize("values", [[0.2, 0.9], [0.2, 3.0]])
def test_chapelle_refuses_the_ratios_of_coec(values):
    ratios = Scores(Path("s"), table(values), model={"name": "coec"})
    with pytest.raises(InputError, match=r'coec gives ratios.*discretizer="threshold"'):
        labels(ratios, discretizer="chapelle")


def test_the_command_says_what_a_lower_floor_would_keep(cli):
    pq.write_table(table([0.9, 0, 1, 1], query_id=[*"aabc"], clicks=[30, 0, 10, 4]), "s")
    printed = cli("export", "qrels", "s", "--output", "q", "--discretizer", "chapelle").stdout
    assert "1 of grade 0 (50%), 1 of grade 2 (50%)" in printed
    assert "Left out 2 queries below the evidence floor" in printed
    assert "--min-clicks 10, 2 queries" in printed
    assert "--min-clicks 1, 3 queries" in printed


def test_a_file_that_is_not_parquet_is_refused(tmp_path):
    (tmp_path / "s").write_text("q 0 d 1\n")
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_scores(tmp_path / "s")


def test_without_a_discretizer_the_scores_are_written(tmp_path):
    pq.write_table(table([1 / 3, 0, -1], doc_id=[9, 7, 8]), tmp_path / "s")
    plain = read_scores(tmp_path / "s")
    assert (plain.digest, plain.selection, plain.model) == (None, None, None)
    write_qrels(make_qrels(plain, LabelSettings(discretizer=None)), tmp_path / "q")
    assert (tmp_path / "q").read_text() == "q 0 9 0.33333333\nq 0 7 0\nq 0 8 -1\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discretizer": "chapele"}, "Did you mean 'chapelle'"),
        ({"discretizer": "threshold", "gmax": 2}, "chapelle or posterior, but threshold"),
        ({"discretizer": "any-click", "min_clicks": 30}, "but any-click"),
        ({"discretizer": None, "thresholds": (1.0,)}, "but none"),
        ({"score_column": "score"}, "but posterior"),
        ({"gmax": 0}, "from 1"),
        ({"min_clicks": -1}, "0 or more"),
        ({"discretizer": "chapelle", "rounding": "up"}, "no rounding 'up'"),
        ({"discretizer": "threshold", "thresholds": (0.5, 0.5)}, "rise strictly"),
        ({"discretizer": "threshold", "thresholds": (math.nan,)}, "finite"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        LabelSettings(**settings)


def test_a_settings_file_gets_the_same_checks(tmp_path):
    (tmp_path / "c.yaml").write_text("discretizer: any-click\ngmax: 3\n")
    with pytest.raises(InputError, match=r"c\.yaml, line 1: gmax"):
        SettingsFile(tmp_path / "c.yaml").read(LabelSettings)


def test_the_description_says_what_was_applied():
    assert LabelSettings(discretizer="chapelle").describe() == {
        "score_column": "score",
        "discretizer": {"type": "ChapelleDiscretizer", "gmax": 2, "rounding": "nearest"},
        "keep_all_queries": False,
        "min_clicks": 30,
    }
    plain, any_click = scores([1]), LabelSettings(discretizer="any-click")
    assert LabelSettings(discretizer="chapelle").describe(plain)["min_clicks"] is None
    assert any_click.describe(plain)["score_column"] == "score"
    assert any_click.describe(scores([1], clicks=[1]))["score_column"] == "clicks"


def test_the_command_writes_qrels_and_counts(cli):
    pq.write_table(table([0.7, 0.3, 0.1]), "s")
    line = ("export", "qrels", "s", "--output", "q", "--discretizer", "threshold", "--thresholds")
    assert "list of numbers" in cli(*line, "a,b", status=2).stderr
    assert "--gmax" in cli(*line, "0.2", "--gmax", 2, status=2).stderr
    assert not Path("q").exists()
    result = cli(*line, "0.2,0.6", "--json")
    assert json.loads(result.stdout)["grades"] == {"0": 1, "1": 1, "2": 1}
    assert "no evidence floor" in result.stderr
    assert Path("q").read_text() == "q 0 d0 2\nq 0 d1 1\nq 0 d2 0\n"
