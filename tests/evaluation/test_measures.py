import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.evaluation import Evaluator, evaluate
from longeval_cli.evaluation.measures.requests import GROUPS, MEASURES, choose, measure_named
from longeval_cli.support.errors import InputError

# The ranking is x (not in the qrels), a (2), n (0), p (-1), b (1); c (1) is not retrieved.
QRELS = {"1": {"a": 2, "b": 1, "c": 1, "n": 0, "m": 0, "p": -1}}
RUN = {"1": {"x": 5.0, "a": 4.0, "n": 3.0, "p": 2.0, "b": 1.0}}
IDEAL = 2 + 1 / math.log2(3) + 1 / 2
LOG3, LOG6 = math.log2(3), math.log2(6)
DCG = 2 / LOG3 + 1 / LOG6
AT_2 = 2 / LOG3 / (2 + 1 / LOG3)
EVERY = [name for name, measure in MEASURES.items() if "qrels" in measure.formats]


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
        ("dcg", {}, DCG),
        ("ideal_dcg", {"depth": 1}, IDEAL),
        ("ndcg_p", {}, (2 + 1 / math.log2(5)) / (2 + 1 + 1 / LOG3)),
        ("ndcg_rel", {}, (AT_2 + 2 * DCG / IDEAL) / 3),
        ("Rndcg", {}, (0 + 2 / LOG3 / IDEAL + DCG / IDEAL) / 3),
        ("Rndcg", {"depth": 4}, (0 + 2 / LOG3 / IDEAL) / 2),
        ("G", {}, (2 / math.log2(2 + 3 - 2) + 1 / math.log2(2 + 6 - 3)) / 4),
        ("binG", {}, (1 / LOG3 + 1 / math.log2(5)) / 3),
        ("dcg", {"global_gains": "1=5"}, 2 / LOG3 + 5 / LOG6),
        ("dcg.2=3", {"global_gains": {1: 5}}, 3 / LOG3 + 1 / LOG6),
        ("ndcg@2", {"global_gains": {1: 5}}, 2 / LOG3 / (5 + 5 / LOG3)),
        ("rbp", {}, 0.1 * (0.9 + 0.5 * 0.9**4)),
        ("rbp.p=0.5", {"global_gains": "2=0.25,1=0.5"}, 0.5 * (0.25 / 2 + 0.5 / 16)),
        ("rbp.p=0.5,0=-2", {}, 0.5 * (1 / 2 + 0.75 / 16)),
        ("rbp_resid.p=0.5", {}, 1 / 32 + 0.5 * (1 + 1 / 8)),
        ("rbp_resid", {"judged_only": True}, 0),
        ("infAP", {}, (1 / 2 + 1 / 5 + 4 / 5 * 3 / 4 * 1 / 2) / 3),
        ("yaap", {}, math.log(1.9 / 3.1)),
        ("gm_bpref", {}, 1 / 2),
        ("Rprec_mult.1.5", {}, 2 / 5),
        ("11pt_avg.0,0.5,1", {}, (1 / 2 + 2 / 5 + 0) / 3),
        ("utility", {}, 2 - 3),
        ("utility.1000,100,10,1", {"collection_size": 10}, 2314),
        ("relative_P.10", {}, 2 / 3),
        ("success.1", {}, 0),
        ("success@2", {}, 1),
        ("set_P", {}, 2 / 5),
        ("set_recall", {}, 2 / 3),
        ("set_relative_P", {"depth": 2}, 1 / 2),
        ("set_map", {}, 4 / 15),
        ("num_nonrel_judged_ret", {"level": 2}, 2),
        ("unj.10", {}, 2 / 10),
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


def test_a_topic_without_judgments_is_not_scored():
    result = evaluate({"0": {}, **QRELS}, {"0": {"a": 1.0}, **RUN}, "num_ret", complete=True)
    assert result.per_topic == {"1": {"num_ret": 5}}


def test_ids_that_do_not_match_are_shown(caplog):
    with pytest.raises(InputError, match=r"'1'.*'q1'"):
        evaluate(QRELS, {"q1": RUN["1"]}, complete=True)
    assert evaluate(QRELS, {"1": {"doc-a": 1.0}}, ["official", "ndcg"]).mean["map"] == 0
    assert "the run has 'doc-a' and the qrels has 'a'" in caplog.text


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"1": {"a": math.nan}}, "document 'a': the score nan"),
        ({"1": {"a": np.float32("inf")}}, "not a finite number"),
        ({"1": {np.int64(7): 1.0}}, "is not an id"),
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
    [
        ("mop", 1),
        ("P.", 1),
        ("set_F@5", 1),
        ("rbp.0.5", 2),
        ("rbp.p=80", 2),
        ("G.1=1,1=2", 2),
        ("bpref@5", 1),
        ("P.0", 2),
        ("P.5,5", 2),
        ("ndcg.3", 2),
    ],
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

    # 10.0 rounds recall levels otherwise; only at these do the two rules always agree.
    measures = set(GROUPS["all_trec"]) & pytrec_eval.supported_measures
    measures -= {"runid", "num_q", "relstring", "iprec_at_recall", "11pt_avg"}
    measures |= {"iprec_at_recall.0,0.5,1"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, measures, level).evaluate(run)
    evaluator = Evaluator(qrels, measures, level=level)
    for source in (run, path):
        result = evaluator.evaluate(source)
        for row in result.rows:
            theirs = [expected[topic][row.name] for topic in result.topics]
            assert result.terms(row) == pytest.approx(theirs, abs=1e-12), row.name


def test_dicts_may_hold_numpy_scalars_but_no_fractional_grade():
    qrels = {np.str_("1"): {"a": np.int8(2), "b": 1.0}}
    run = {"1": {"a": np.float32(1), "b": np.int64(2)}}
    assert evaluate(qrels, run, "dcg").mean == {"dcg": pytest.approx(1 + 2 / LOG3)}
    with pytest.raises(InputError, match=r"document 'a': the grade .*0.5.* is not a whole"):
        Evaluator({"1": {"a": np.float64(0.5)}})


def test_rndcg_is_undefined_where_nothing_relevant_has_a_gain():
    assert math.isnan(evaluate(QRELS, RUN, "Rndcg.1=0,2=0").mean["Rndcg_1=0,2=0"])


def test_relstring_is_text_without_a_summary():
    result = evaluate({"1": {**QRELS["1"], "b": 10}}, RUN, ["relstring.2", "relstring.9"])
    assert result.per_topic == {"1": {"relstring_2": "'-2'", "relstring_9": "'-20.>'"}}
    assert result.mean == {}


def test_every_measure_can_be_asked_for_as_its_usage_and_its_rows_say():
    for measure in MEASURES.values():
        assert measure_named(measure.name.swapcase()) is measure
        for row in choose([measure.usage]):
            assert [again.name for again in choose([row.name])] == [row.name]
    assert measure_named("MRR").name == "recip_rank"
    assert [len(choose([group])) for group in ("official", "all_trec")] == [30, 100]


def not_zero(result):
    return {name for name, value in result.per_topic["1"].items() if value not in (0, "''")}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [1, 50])
@pytest.mark.parametrize("grade", [0, -1, -2])
def test_nothing_relevant_scores_zero(grade, level):
    result = evaluate({"1": {"x": grade}}, {"1": {"x": 1.0}}, EVERY, level=level)
    coverage = {"unj_5", "unj_10", "unj_20", "rbp_resid"} if grade else {"num_nonrel_judged_ret"}
    assert not_zero(result) == {"num_ret", "utility", "relstring", *coverage}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (RUN, {"depth": 0}),
        ({"1": {"x": 1.0}}, {"judged_only": True}),
        ({"2": {"a": 1.0}}, {"complete": True}),
        ({"1": {}}, {}),
    ],
)
def test_an_empty_ranking_scores_zero(run, settings):
    for measures in (EVERY, [MEASURES[name].usage for name in EVERY]):
        result = evaluate({**QRELS, "2": {"a": 1}}, run, measures, **settings)
        assert {name.partition("_1=")[0] for name in not_zero(result)} == {
            *("num_rel", "ideal_dcg", "yaap")
        }


@given(seed=st.integers(0, 2**32))
def test_a_topic_scores_the_same_alone_as_among_others(seed):
    rng = random.Random(seed)
    qrels = {t: {d: rng.randint(-1, 3) for d in rng.sample("abcdefgh", 3)} for t in "123"}
    run = {t: {d: rng.randint(0, 3) for d in rng.sample("abcdefgh", 5)} for t in "123"}
    gains = rng.choice([None, "0=0.1,1=-1,3=0.7"])
    together = evaluate(qrels, run, EVERY, global_gains=gains)
    alone = evaluate(qrels, run, EVERY, global_gains=gains, only_topic="2")
    assert alone.per_topic == {"2": together.per_topic["2"]}


@pytest.mark.parametrize(
    ("measures", "settings", "expected"),
    [
        ("ndcg rbp", {}, [DCG / IDEAL, 0.1 * (0.9 + 0.5 * 0.9**4)]),
        ("ideal_dcg.1=1.5,2=1", {}, [1.5 + 1.5 / LOG3 + 1 / 2]),
        ("11pt_avg.1,0", {}, [1 / 4]),
        ("dcg.2=0 ideal_dcg ndcg.1=0", {}, [1 / LOG6, IDEAL, 1 / LOG3]),
        ("num_rel", {"complete": True, "level": 2}, [1]),
    ],
)
def test_faults_of_trec_eval_are_not_copied(measures, settings, expected):
    result = evaluate(QRELS, RUN, measures.split(), **settings)
    assert list(result.mean.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("measure", "run", "settings", "status", "message"),
    [
        ("mop", RUN, {"qrels_format": "x"}, 1, "no measure 'mop'"),
        (None, RUN, {"qrels_format": "pref"}, 2, "Did you mean 'prefs'"),
        ("map", RUN, {"depth": -1}, 2, "depth"),
        ("map", RUN, {"level": -1}, 2, "level"),
        ("map", RUN, {"global_gains": "1=high"}, 2, "gains '1=high'"),
        ("map", RUN, {"global_gains": "1=1,1=2"}, 2, "listed twice"),
        ("map", RUN, {"global_gains": {1: math.nan}}, 2, "gains '1=nan'"),
        ("prefs", "absent", {}, 2, "Cannot read"),
        ("prefs", RUN, {}, 4, "needs -R prefs"),
        ("map", RUN, {"qrels_format": "qrels_jg"}, 4, "-m qrels_jg"),
        ("utility.1,2", RUN, {}, 4, "4 coefficients"),
        ("map", RUN, {"only_topic": "9"}, 7, "topic '9'"),
    ],
)
def test_refusals(measure, run, settings, status, message):
    with pytest.raises(InputError, match=message) as caught:
        evaluate(QRELS, run, measure, **settings)
    assert caught.value.exit_code == status
