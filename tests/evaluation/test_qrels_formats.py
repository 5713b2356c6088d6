import random
import subprocess

import pytest

from longeval_cli.evaluation import Evaluator, evaluate
from longeval_cli.evaluation.measures.preferences import MAX_DOCUMENTS
from longeval_cli.support.errors import InputError

RUN = {"1": {"a": 3.0, "x": 2.5, "c": 2.0, "b": 1.0}}


@pytest.fixture
def write(tmp_path):
    def write(rows, name="qrels"):
        (tmp_path / name).write_text(rows.replace("; ", "\n"))
        return tmp_path / name

    return write


def test_judgment_groups_are_scored_apart_and_averaged(write):
    qrels = write("1 g a 1; 1 g b 1; 1 h a 0; 1 h c 1; 1 none a 0; 2 g a 1")
    result = evaluate(qrels, RUN, qrels_format="qrels_jg")
    assert result.mean["map_avgjg"] == pytest.approx((3 / 4 + 1 / 3 + 0) / 3)
    assert result.mean["num_q"] == 1
    result = evaluate(qrels, RUN, qrels_format="qrels_jg", judged_only=True, complete=True)
    assert result.values["map_avgjg"] == pytest.approx([(1 + 1 / 2 + 0) / 3, 0])


def test_preferences_follow_across_subgroups(write):
    # g: a > b > c > d > e, which makes 10 pairs. h: c > a.
    rows = "1 g s a 2; 1 g s b 1; 1 g t b 2; 1 g t c 1; 1 g u c 3; 1 g u d 2; 1 g u e 1"
    qrels = write(f"{rows}; 1 h s c 1; 1 h s a 0")
    expected = {
        "prefs_num_prefs_poss": 11,
        "prefs_num_prefs_ful": 8,
        "prefs_num_prefs_ful_ret": 2,
        "prefs_simp": 8 / 11,
        "prefs_pair": 7.5 / 10,
        "prefs_avgjg": 8 / 10 / 2,
        "prefs_simp_ret": 2 / 4,
        "prefs_pair_ret": 1.5 / 3,
        "prefs_avgjg_imp": 8 / 9 / 2,
        "prefs_avgjg_Rnonrel": (8 + 3 * 5) / (10 + 5 * 5) / 2,
    }
    assert evaluate(qrels, RUN, expected, qrels_format="prefs").mean == pytest.approx(expected)


def test_preferences_break_ties_by_rising_id_before_the_cut():
    qrels, run = {"1": {"a": 0.5, "b": 0}, "2": {"a": 1, "b": 0}}, {"1": {"a": 1, "b": 1}}
    result = evaluate(qrels, run, qrels_format="qrels_prefs", depth=1, complete=True)
    assert result.values["prefs_simp"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("qrels_format", "rows", "status", "message"),
    [
        ("qrels_jg", "1 g a 1; 1 g a 2", 2, "lines 1 and 2"),
        ("qrels_prefs", "1 g a 1; 1 g a 2", 4, "lines 1 and 2"),
        ("qrels_prefs", "1 g a -1", 2, "line 1: the level '-1' .* 0 or more"),
        ("prefs", "1 g s a 2; 1 g s b 1; 1 g t b 2; 1 g t a 1", 4, "group 'g', .* circle"),
        ("prefs", "1 g s a 1; 1 g t a 0", 4, "line 2: .*'a' has the level 0"),
        ("qrels", "1 g s a 1", 2, "-R prefs"),
    ],
)
def test_refusals(write, qrels_format, rows, status, message):
    with pytest.raises(InputError, match=message) as caught:
        evaluate(write(rows), RUN, qrels_format=qrels_format)
    assert caught.value.exit_code == status


def test_a_circle_counts_only_in_a_topic_that_is_scored(write):
    qrels = write("0 g s a 2; 0 g s b 1; 0 g t b 2; 0 g t a 1; 1 g s a 2; 1 g s b 1")
    for settings in ({}, {"complete": True, "only_topic": "1"}):
        result = evaluate(qrels, RUN, "prefs_simp", qrels_format="prefs", **settings)
        assert result.per_topic == {"1": {"prefs_simp": 1}}
    with pytest.raises(InputError, match=r"topic '0', .* circle"):
        evaluate(qrels, RUN, qrels_format="prefs", complete=True)


def test_a_long_chain_is_followed_and_too_many_documents_are_refused(write):
    chain = write("; ".join(f"1 g {n} {n} 2; 1 g {n} {n + 1} 1" for n in range(1999)))
    result = evaluate(chain, {"1": {"0": 1.0}}, qrels_format="prefs")
    assert result.mean["prefs_num_prefs_poss"] == 2000 * 1999 / 2
    with pytest.raises(InputError, match="up to 10,000 a topic"):
        Evaluator({"1": {str(n): 1 for n in range(MAX_DOCUMENTS + 1)}}, qrels_format="prefs")


@pytest.mark.program("trec_eval")
@pytest.mark.parametrize("depth", [100, 4])
@pytest.mark.parametrize("qrels_format", ["prefs", "qrels_jg"])
def test_agrees_with_trec_eval(write, qrels_format, depth):
    rng, qrels, run = random.Random(depth), [], []
    for topic in range(200):
        run += [f"{topic} Q0 {d} 1 {rng.randint(0, 5)} t" for d in rng.sample("abcdefghijkl", 7)]
        for group in range(rng.randint(1, 3)):
            levels = {d: rng.choice([0, 0, 0, 1, 2, 3]) for d in "abcdefghij"}
            subgroups = "stu"[: rng.randint(1, 3)] if qrels_format == "prefs" else [""]
            for subgroup in subgroups:
                chosen = rng.sample(list(levels), rng.randint(2, 7))
                qrels += [f"{topic} {group} {subgroup} {d} {levels[d]}" for d in chosen]
    files = write("; ".join([*qrels, ""])), write("; ".join([*run, ""]), "run")
    group = "all_prefs" if qrels_format == "prefs" else qrels_format
    command = ["trec_eval", "-q", f"-M{depth}", "-R", qrels_format, "-m", group, *files]
    expected = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    result = evaluate(*files, group, qrels_format=qrels_format, depth=depth)
    ours = list(result.lines(per_topic=True))
    assert [p for p in zip(ours, expected.splitlines(True), strict=True) if p[0] != p[1]] == []
