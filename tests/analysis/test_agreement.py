"""`agreement`, against arithmetic, scikit-learn, scipy and the documented figures."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from manual import PAGES, blocks, follow
from scipy.stats import kendalltau
from support import SHARED

from longeval_cli import LongevalError, agreement

A = {"q1": {"a": 2, "b": 1, "c": 0, "d": 0, "e": 1}, "q2": {"a": 1}, "q3": {"a": 1}}
B = {"q1": {"a": 2, "b": 0, "c": 0, "d": 2, "f": 0}, "q2": {"a": 1}, "q4": {"a": 1, "b": 0}}


def write(name, qrels):
    rows = (f"{query} 0 {doc} {n}\n" for query, docs in qrels.items() for doc, n in docs.items())
    Path(name).write_text("".join(rows))
    return name


def one_query(grades):
    return {"q": {f"d{place}": grade for place, grade in enumerate(grades)}}


def test_figures_by_arithmetic(cli):
    result = json.loads(cli("agreement", write("a", A), write("b", B), "--json").stdout)
    assert result["queries"] == {"both": 2, "only_a": 1, "only_b": 1}
    assert result["pairs"] == {"both": 5, "only_a": 2, "only_b": 3}
    assert result["confusion"] == {
        "rows": [0, 1, 2, None],
        "columns": [0, 1, 2, None],
        "counts": [[1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0], [1, 0, 0, 0]],
    }
    # Of the five pairs, A gives the grades 0, 1, 2 to 2, 2, 1, and B to 2, 1, 2.
    one_apart, two_apart = (2 * 1 + 2 * 2 + 2 * 2 + 1 * 1) / 25, (2 * 2 + 1 * 2) / 25
    assert result["kappa"] == pytest.approx(
        {
            "binary": (3 / 5 - 13 / 25) / (1 - 13 / 25),
            "linear": 1 - (1 + 2) / 5 / (one_apart + 2 * two_apart),
            "quadratic": 1 - (1 + 4) / 5 / (one_apart + 4 * two_apart),
        }
    )


@pytest.mark.needs("sklearn")
@pytest.mark.filterwarnings("ignore")  # scikit-learn warns where kappa is undefined
@example([(1, 1), (1, 1)], 1)
@example([(0, 0), (1, 4), (4, 4), (4, 1)], 2)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), min_size=1), st.integers(1, 3))
def test_kappa_is_scikit_learns(pairs, level):
    from sklearn.metrics import cohen_kappa_score

    a, b = zip(*pairs, strict=True)
    ours = vars(agreement(one_query(a), one_query(b), level=level).kappa)
    theirs = {
        weights: cohen_kappa_score(a, b, labels=range(5), weights=weights)
        for weights in ("linear", "quadratic")
    }
    binary = ([int(grade >= level) for grade in side] for side in (a, b))
    theirs["binary"] = cohen_kappa_score(*binary, labels=[0, 1])
    assert ours == pytest.approx({k: None if math.isnan(v) else v for k, v in theirs.items()})


def test_undefined_is_not_zero(cli):
    Path("only.run").write_text("q Q0 d0 1 1 tag\n")
    done = cli("agreement", write("a", one_query([1, 1])), "a", "only.run", "-m", "map")
    assert done.stdout.count("undefined") == 3 + 1
    assert "A calls all of the shared pairs relevant" in done.stderr


def test_negative_grades_are_unjudged_until_regraded(cli):
    files = write("a", one_query([0, 1, 2, 0])), write("b", one_query([0, 2, 4, -2]))
    done = cli("agreement", *files, "--json")
    assert json.loads(done.stdout)["pairs"] == {"both": 3, "only_a": 1, "only_b": 0}
    assert "unjudged, and b has 1" in done.stderr and "reach 2 and B's 4" in done.stderr
    done = cli("agreement", *files, "--json", "--regrade-b", "-2=0, 4=2,2=1")
    assert json.loads(done.stdout)["kappa"] == {"binary": 1, "linear": 1, "quadratic": 1}
    assert json.loads(done.stdout)["pairs"]["both"] == 4 and not done.stderr
    for wrong, message in (("2", "not OLD=NEW"), ("2=1,2=0", "twice")):
        assert message in cli("agreement", *files, "--regrade-a", wrong, status=2).stderr


def test_runs_are_ordered_on_the_shared_queries():
    a = {"q": {"a": 1, "b": 0, "c": 0}, "only": {"a": 1}}
    b = {"q": {"a": 0, "b": 1, "c": 0}}
    runs = {
        order: {"q": {doc: -rank for rank, doc in enumerate(order)}, "only": {"a": 1}}
        for order in ("abc", "acb", "bca", "cab")
    }
    ordering = agreement(a, b, runs, measures=iter(["recip_rank"])).orderings["recip_rank"]
    by_a, by_b = [1, 1, 1 / 3, 1 / 2], [1 / 2, 1 / 3, 1, 1 / 3]
    assert list(ordering.a.values()) == pytest.approx(by_a)
    assert list(ordering.b.values()) == pytest.approx(by_b)
    assert ordering.tau == pytest.approx(kendalltau(by_a, by_b).statistic)


@pytest.mark.parametrize(
    ("b", "cause"),
    [
        ({"topic": {"doc-1": 1}}, "share no query id.*SHA-256"),
        ({"007": {"doc-1": 1}}, "'7' and '007' differ only"),
        ({"7": {"DOC_1": 1}}, "'doc-1' and 'DOC_1' differ only"),
        ({"7": {"other": 1}}, "one corpus's ids"),
        ({"7": {"doc-2": 1}}, "numbered alike"),
        ({"7": {"doc-1": -1}}, "qrels B has no grade of 0 or more"),
    ],
)
def test_no_common_pair_names_the_cause(b, cause):
    with pytest.raises(LongevalError, match=cause):
        agreement({"7": {"doc-1": 1}, "8": {"doc-2": 1}}, b)


def test_scores_in_place_of_grades_are_refused():
    with pytest.raises(LongevalError, match="B has 300 different grades"):
        agreement(one_query([0, 1]), one_query(range(300)))


@pytest.mark.parametrize(("text", "status"), [("q 0 d 0.5\n", 2), ("q 0 d 1\nq 0 d 2\n", 4)])
def test_broken_qrels_are_refused_as_by_eval(cli, text, status):
    Path("broken").write_text(text)
    Path("run").write_text("q Q0 d 1 1 tag\n")
    refusal = cli("eval", "broken", "run", status=status).stderr
    assert cli("agreement", write("a", A), "broken", status=status).stderr == refusal


@pytest.mark.shared("data/trec-session-2013")
def test_the_documented_figures(tmp_path):
    steps = [block for page in PAGES for block in blocks(page) if "shared" in block.needs]
    (tmp_path / "session").symlink_to(SHARED / "data/trec-session-2013")
    assert follow(steps, tmp_path).endswith(steps[-1].text)
