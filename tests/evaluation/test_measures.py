import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED

from longeval_cli.errors import InputError
from longeval_cli.evaluation import Evaluator, evaluate

# The ranking is x (not in the qrels), a (2), n (0), p (-1), b (1); c (1) is not retrieved.
QRELS = {"1": {"a": 2, "b": 1, "c": 1, "n": 0, "m": 0, "p": -1}}
RUN = {"1": {"x": 5.0, "a": 4.0, "n": 3.0, "p": 2.0, "b": 1.0}}
IDEAL = 2 + 1 / math.log2(3) + 1 / 2


@pytest.mark.parametrize(
    ("measure", "settings", "expected"),
    [
        ("num_ret", {}, 5),
        ("num_rel", {}, 3),
        ("num_rel", {"level": 0}, 5),
        ("num_rel_ret", {}, 2),
        ("map", {}, (1 / 2 + 2 / 5) / 3),
        ("map", {"level": 2}, 1 / 2),
        ("map", {"depth": 4}, 1 / 2 / 3),
        ("map", {"judged_only": True}, (1 + 2 / 3) / 3),
        ("num_ret", {"judged_only": True, "depth": 4}, 2),
        ("map@4", {}, 1 / 2 / 3),
        ("Rprec", {}, 1 / 3),
        ("bpref", {}, (1 + 1 - 1 / 2) / 3),
        ("recip_rank", {}, 1 / 2),
        ("mrr@1", {}, 0),
        ("mrr@2", {}, 1 / 2),
        ("P.10", {}, 2 / 10),
        ("recall.2", {}, 1 / 3),
        ("iprec_at_recall.0.4", {}, 1 / 2),
        ("iprec_at_recall.0.5", {}, 2 / 5),
        ("iprec_at_recall.0.9", {}, 0),
        ("set_F", {}, 2 * 2 / (5 + 3)),
        ("ndcg_cut.2", {}, 2 / math.log2(3) / (2 + 1 / math.log2(3))),
        ("ndcg", {}, (2 / math.log2(3) + 1 / math.log2(6)) / IDEAL),
        ("ndcg.1=0,2=0.5,0=1", {}, (0.5 / math.log2(3) + 1 / 2) / (1.25 + 1 / math.log2(3))),
    ],
)
def test_by_arithmetic(measure, settings, expected):
    assert list(evaluate(QRELS, RUN, [measure], **settings).mean.values()) == [
        pytest.approx(expected)
    ]


def test_a_missing_topic_is_left_out_with_a_notice_or_counts_as_zero(caplog):
    qrels = {"2": {"a": 1}, "10": {"a": 1}}
    run = {"2": {"a": 1.0}, "extra": {"a": 1.0}}
    complete = evaluate(qrels, run, ["map", "gm_map", "num_q"], complete=True)
    assert complete.per_topic == {"10": {"map": 0}, "2": {"map": 1}}
    assert complete.topics == ["10", "2"]
    assert complete.mean == {"num_q": 2, "map": 0.5, "gm_map": pytest.approx(0.00001**0.5)}
    assert not caplog.text
    assert evaluate(qrels, run, ["map"]).mean == {"map": 1}
    assert "lacks 1 of the 2 judged topics ('10')" in caplog.text


def test_ids_that_do_not_match_are_shown(caplog):
    with pytest.raises(InputError, match=r"'1'.*'q1'"):
        evaluate(QRELS, {"q1": RUN["1"]}, complete=True)
    assert evaluate(QRELS, {"1": {"doc-a": 1.0}}, ["official", "ndcg"]).mean["map"] == 0
    assert "the run has 'doc-a' and the qrels has 'a'" in caplog.text


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"1": {"a": math.nan}}, "document 'a': the score nan"),
        ({"1": {"a": None}}, "the score None"),
        ({1: {"a": 1.0}}, "1 is not an id"),
        ({"1": ["a"]}, "should map documents"),
        ({}, "No topic is in both"),
    ],
)
def test_bad_dicts(run, message):
    with pytest.raises(InputError, match=message):
        evaluate(QRELS, run)


@pytest.mark.parametrize(
    ("requests", "rows"),
    [
        ("P.10 map P.5,10", "map P_5 P_10"),
        ("P_5 precision@7 ndcg@10 ndcg_cut_3", "P_5 P_7 ndcg_cut_3 ndcg_cut_10"),
        ("mrr@10 MRR", "recip_rank recip_rank_cut_10"),
        ("ndcg_cut.20,23.4", "ndcg_cut_20 ndcg_cut_23"),
        ("iprec_at_recall..5 iprec_at_recall_0.10", "iprec_at_recall_0.10 iprec_at_recall_0.50"),
        ("set_F.0.5 ndcg.1=3", "ndcg_1=3 set_F_0.5"),
        ("P P.7 map.5", "map P_7"),
    ],
)
def test_choosing_measures(requests, rows):
    assert list(evaluate(QRELS, RUN, requests.split()).mean) == rows.split()


@pytest.mark.parametrize(
    ("request_", "status"),
    [("mop", 1), ("P.", 1), ("bpref@5", 1), ("P.0", 2), ("P.5,5", 2), ("ndcg.3", 2)],
)
def test_bad_measures(request_, status):
    with pytest.raises(InputError, match=request_.partition(".")[0]) as caught:
        Evaluator(QRELS, [request_])
    assert caught.value.exit_code == status


@pytest.mark.needs("pytrec_eval")
@given(seed=st.integers(0, 2**32), level=st.integers(1, 2), in_order=st.booleans())
def test_agrees_with_pytrec_eval(tmp_path, seed, level, in_order):
    import pytrec_eval

    rng = random.Random(seed)
    pool = [f"{prefix}{n}" for prefix in ("", "é#", "1234567", "a" * 20) for n in range(12)]
    qrels, run = {}, {}
    for topic in rng.sample(["1", "10", "2", "a-long-topic-1", "a-long-topic-2"], 3):
        qrels[topic] = {d: rng.randint(-1, 3) for d in rng.sample(pool, rng.randint(1, 30))}
        qrels[topic]["judged"] = 0  # the peer fails on a topic with only negative grades
        run[topic] = {d: rng.randint(-4, 4) / 4 for d in rng.sample(pool, rng.randint(1, 40))}
    rows = [(topic, d, score) for topic in run for d, score in run[topic].items()]
    rows.sort(key=lambda row: (row[0], -row[2]) if in_order else rng.random())
    path = tmp_path / "run"
    path.write_text("".join(f"{t} Q0 {d} 1 {score} tag\n" for t, d, score in rows), "utf-8")

    measures = "num_ret num_rel num_rel_ret map Rprec bpref recip_rank P recall ndcg ndcg_cut"
    measures = {*measures.split(), "map_cut", "set_F"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, measures, level).evaluate(run)
    evaluator = Evaluator(qrels, measures, level=level)
    for source in (run, path):
        assert evaluator.evaluate(source).per_topic == {
            topic: pytest.approx(values, abs=1e-12) for topic, values in expected.items()
        }


@pytest.mark.shared("data/trec-eval/random")
@pytest.mark.parametrize("case", [0, 1, 2, 3, 4, 10, 11, 12, 13, 14])
def test_lines_are_those_of_trec_eval_10(case):
    settings = [{}, {"level": 2}, {"judged_only": True}, {"depth": 7}, {"complete": True}]
    stem = SHARED / f"data/trec-eval/random/{case:02}"
    measures = ["official", "recall", "ndcg", "ndcg_cut", "map_cut", "set_F"]
    result = evaluate(f"{stem}.qrels", f"{stem}.run", measures, **settings[case % 10])
    names = {row.name for row in result.rows}
    expected = stem.with_suffix(".out").read_text("utf-8").splitlines(keepends=True)
    assert list(result.lines(per_topic=True)) == [
        line for line in expected if line.split()[0] in names
    ]
