"""Runs and qrels as dicts, Arrow tables and data frames, and results as Arrow tables."""

import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli import Evaluator, LongevalError, agreement, compare, evaluate, sample, validate
from longeval_cli.evaluation import read_qrels, read_rankings

QRELS = {"1": {"a": 1, "b": 0}, "2": {"b": 2, "c": 0}}
RUN = {"2": {"b": 0.5}, "1": {"a": 0.3, "b": 0.9}}
BETTER = {"1": {"a": 2.0}, "2": {"b": 0.5}}
PYTERRIER, IR_MEASURES = ("qid", "docno", "label"), ("query_id", "doc_id", "relevance")

pytestmark = pytest.mark.needs("pandas")


def data_frame(columns):
    import pandas as pd

    return pd.DataFrame(columns)


def columns(nested, names):
    """The topics' rows take turns."""
    rows = sorted(((t, d, v) for t in nested for d, v in nested[t].items()), key=lambda r: r[1])
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


@pytest.fixture(params=[(pa.table, IR_MEASURES), (data_frame, PYTERRIER)], ids=["pa", "pd"])
def frames(request):
    make, names = request.param
    runs = (make(columns(run, (*names[:2], "score"))) for run in (RUN, BETTER))
    return make(columns(QRELS, names)), *runs


def test_evaluate(frames):
    qrels, run, _ = frames
    assert evaluate(qrels, run, ["map", "num_ret", "gm_map"]).to_table().to_pylist() == [
        {"query_id": "1", "num_ret": 2, "map": 0.5},
        {"query_id": "2", "num_ret": 1, "map": 1.0},
    ]
    assert read_qrels(read_qrels(qrels).to_table()) == QRELS


def test_compare(frames):
    qrels, run, better = frames
    rows = compare(qrels, [run, better], "map").to_table().to_pylist()
    assert [(r["system"], r["mean"], r["difference"]) for r in rows] == [
        ("run 1", 0.75, None),
        ("run 2", 1.0, 0.25),
    ]
    assert compare(qrels, run, "map").to_table()["mean"].to_pylist() == [0.75]
    changes = compare(qrels, {"a": run, "b": better}, "map", per_query=True).to_table()
    assert changes.select(["query_id", "difference"]).to_pydict() == {
        "query_id": ["2", "1"],
        "difference": [0, 0.5],
    }


def test_judgments_and_model_grades(frames):
    qrels, run, better = frames
    unjudged = {"1": {"x": 1.0}, "2": {"y": 1.0}}
    found = compare(qrels, [run, unjudged], judgments=qrels, model_grades=better)
    assert found == compare(QRELS, [RUN, unjudged], judgments=QRELS, model_grades=BETTER)
    assert found.judgments == 4


def test_agreement(frames):
    qrels, *runs = frames
    result = agreement(qrels, {"1": {"a": 1, "b": 1}}, runs, measures="map")
    assert result.orderings["map"].b == {"run 1": 1.0, "run 2": 0.5}
    assert [row for row in result.to_table().to_pylist() if row["pairs"]] == [
        {"grade_a": 0, "grade_b": 1, "pairs": 1},
        {"grade_a": 1, "grade_b": 1, "pairs": 1},
    ]


def test_sample(frames, tmp_path):
    qrels, run, _ = frames
    written = sample([run, {"1": {"x": 1}}], tmp_path / "a.tsv", pool_depth=2, judgments=qrels)
    assert written.to_table().to_pylist() == [{"query_id": "1", "doc_id": "x", "probability": 1}]
    assert sample(run, tmp_path / "b.tsv", pool_depth=1).pairs == 2


def test_validate(frames):
    qrels, run, _ = frames
    assert validate(qrels, run, require_judged=True).to_table().num_rows == 0
    report = validate(qrels, {"0": {}, "1": {"a": 1, "x": 2}, "2": {"b": 1}})
    assert report.to_table().select(["code", "query_id", "document_id"]).to_pylist() == [
        {"code": "unjudged_document", "query_id": "1", "document_id": "x"}
    ]


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"docno": ["a", "a"]}, "duplicate_run_document", "rows 1 and 2: topic '1'"),
        ({"docno": ["a", None]}, "malformed_row", "is not an id"),
        ({"qid": [1.0, 1.0]}, "malformed_row", "1.0 is not an id"),
        ({"score": [1, None]}, "malformed_row", "document 'b': the score"),
        ({"doc_id": ["x", "y"]}, "malformed_row", "just one column for the document"),
    ],
)
@pytest.mark.parametrize("make", [pa.table, data_frame])
def test_what_evaluate_refuses_is_a_finding(make, change, code, message):
    run = make({"qid": ["1", "1"], "docno": ["a", "b"], "score": [1, 2]} | change)
    with pytest.raises(LongevalError, match=message):
        evaluate(QRELS, run)
    assert [f.code for f in validate(run=run).findings if f.severity == "error"] == [code]


def test_a_run_is_no_qrels_and_a_list_is_no_run(frames):
    with pytest.raises(LongevalError, match="label or relevance or grade"):
        evaluate(frames[1], frames[1])
    with pytest.raises(LongevalError, match="type list"):
        evaluate(QRELS, [("1", "a", 1)])
    assert validate({"1": {"a": 0.5}}).counts == {"non_integer_relevance": 1}


def test_whole_numbers_and_categories_are_ids():
    run = data_frame({"qid": [1, 1], "docno": [7, 8], "docid": [0, 1], "score": [1, 2]})
    assert read_rankings(run) == read_rankings(run.astype("category")) == {"1": ["8", "7"]}


IDS = st.sampled_from(["a", "b", "ab", "é", "\uffff", "𐀀", "long-identifier", "long-identifies"])


def nested(values, size=1):
    return st.dictionaries(
        st.sampled_from("123"), st.dictionaries(IDS, values, min_size=size), min_size=2
    )


@given(nested(st.integers(-1, 2)), nested(st.integers(0, 3)) | nested(st.integers(0, 3), 8))
def test_every_form_scores_as_its_file(tmp_path_factory, qrels, run):
    folder, measures = tmp_path_factory.mktemp("forms"), ["map", "bpref", "ndcg_cut", "relstring"]
    for name, given_, line in (("q", qrels, "{} 0 {} {}\n"), ("r", run, "{} Q0 {} 1 {} t\n")):
        lines = (line.format(t, *row) for t in given_ for row in given_[t].items())
        (folder / name).write_text("".join(lines), "utf-8")
    expected = evaluate(folder / "q", folder / "r", measures).per_topic
    for judged in (folder / "q", qrels, pa.table(columns(qrels, IR_MEASURES))):
        evaluator = Evaluator(judged, measures)
        for ranked in (run, folder / "r", pa.table(columns(run, ("qid", "docno", "score")))):
            assert evaluator.evaluate(ranked).per_topic == expected
    by_rule = {t: sorted(run[t], key=lambda d: (run[t][d], d.encode()))[::-1] for t in run}
    assert read_rankings(run) == by_rule


def test_results_share_nothing_with_the_evaluator():
    evaluator = Evaluator(QRELS, ["num_rel", "map"])
    first = evaluator.evaluate(RUN)
    first.values["num_rel"][:] = 9
    first.topics.clear()
    assert evaluator.evaluate(RUN).per_topic["1"] == {"num_rel": 1, "map": 0.5}


def test_dicts_need_neither_arrow_nor_pandas():
    script = (
        f"import sys, longeval_cli; longeval_cli.evaluate({QRELS}, {RUN}).per_topic; "
        "sys.exit(bool({'pyarrow', 'pandas'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
