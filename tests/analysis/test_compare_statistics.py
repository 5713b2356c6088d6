"""The statistics of `compare`, against arithmetic, scipy, repro-eval and ranx."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from releases import write_snapshot
from scipy import stats

from longeval_cli import LongevalError, Significance, compare, compare_release
from longeval_cli.analysis.persistence import rank_biased_overlap
from longeval_cli.analysis.run_scores import Order, kendall_tau
from longeval_cli.analysis.significance import standard_error
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.loader import read

PERMUTATION = Significance("permutation")
tenths = st.integers(-10, 10).map(lambda n: n / 10)


@given(st.lists(tenths, min_size=2, max_size=30).filter(lambda row: len(set(row)) > 1))
def test_t_test_and_interval_are_scipys(row):
    expected = stats.ttest_1samp(row, 0)
    assert Significance().p_values(np.array([row]))[0] == approx(expected.pvalue)
    found = Significance(alpha=0.1).interval(np.array(row), standard_error(np.array(row)))
    assert found == approx(tuple(expected.confidence_interval(0.9)))


@given(st.lists(st.integers(-10, 10), min_size=2, max_size=9))
def test_few_topics_get_scipys_exact_permutation_test(row):
    """scipy gets whole numbers, whose ties are exact. Ours must find them among tenths."""
    expected = stats.permutation_test([row], np.sum, permutation_type="samples", vectorized=True)
    assert PERMUTATION.p_values(np.array([row]) / 10)[0] == approx(expected.pvalue)


def test_sampled_permutations_approach_the_sign_test():
    rows = np.array([[0.1] * wins + [-0.1] * (300 - wins) for wins in (150, 160, 170, 300)])
    p = PERMUTATION.p_values(rows)
    assert p[:3] == approx([stats.binomtest(n, 300).pvalue for n in (150, 160, 170)], rel=0.15)
    assert p[3] == 1 / 10_001
    assert PERMUTATION.p_values(rows[1:2])[0] == p[1], "other rows must not matter"
    assert Significance("permutation", seed=1).p_values(rows)[1] != p[1]


def test_corrections():
    p = np.array([0.04, 0.01, np.nan, 0.012, 0.6])
    for name, expected in {
        "holm": [0.12, 0.05, np.nan, 0.05, 1],
        "bonferroni": [0.2, 0.05, np.nan, 0.06, 1],
        "none": p,
    }.items():
        assert Significance(correction=name).corrected(p) == approx(expected, nan_ok=True)


def test_t_is_undefined_without_spread():
    rows = np.array([[0, 0, 0], [0.3 - 0.2, 0.2 - 0.1, 0.1]])
    assert np.isnan(Significance().p_values(rows)).all()
    assert np.isnan(Significance().p_values(rows[:, :1])).all()
    assert PERMUTATION.p_values(rows).tolist() == [1, 2 / 8]


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 0.95}, {"alpha": np.nan}, {"permutations": 0}, {"seed": -1}, {"test": "z"}],
)
def test_unusable_settings_are_refused(settings):
    with pytest.raises(LongevalError, match=next(iter(settings))):
        Significance(**settings)


@pytest.mark.filterwarnings("ignore:One or more sample")
@given(st.lists(st.tuples(tenths, tenths), max_size=8))
def test_tau_is_scipys(pairs):
    first, second = ({str(n): pair[side] for n, pair in enumerate(pairs)} for side in (0, 1))
    expected = stats.kendalltau([*first.values()], [*second.values()]).statistic
    tau = kendall_tau(first | {"only here": 0.5}, dict(reversed(second.items())))
    assert tau == (None if np.isnan(expected) else approx(expected))


def scored(ranking):
    return {str(document): -place for place, document in enumerate(ranking)}


def rbo(first, second):
    orders = (Order(read({"t": scored(each)}, RUN), 1000) for each in (first, second))
    return rank_biased_overlap(*orders)["t"]


rankings = st.lists(st.integers(0, 12), min_size=1, unique=True)


@given(rankings, rankings)
def test_rbo_is_the_extrapolated_sum(first, second):
    short, long = sorted(map(len, (first, second)))

    def agreement(depth):
        depth = min(depth, long)
        common = len({*first[:depth]} & {*second[:depth]})
        rate = len({*first[:short]} & {*second[:short]}) / short
        return (common + rate * max(depth - short, 0)) / depth

    expected = sum(0.05 * 0.95 ** (depth - 1) * agreement(depth) for depth in range(1, 600))
    assert rbo(first, second) == approx(expected, abs=1e-9)
    assert rbo(first, first) == approx(1)


def random_qrels(rng, topics):
    return {t: {f"d{n}": rng.choice((0, 1, 2)) if n else 1 for n in range(15)} for t in topics}


def random_run(rng, qrels, skill, depth):
    documents = [f"d{n}" for n in range(depth)]
    return {
        topic: scored(sorted(documents, key=lambda d: rng.random() - skill * grades.get(d, 0)))
        for topic, grades in qrels.items()
    }


def write_run(path, run):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{t} Q0 {d} 0 {score} tag\n" for t in run for d, score in run[t].items())
    path.write_text("".join(rows))
    return path


RANX = """
import json, sys
from ranx import Qrels, Run, compare
qrels, runs = json.load(sys.stdin)
runs = [Run(run, name) for name, run in runs.items()]
student = compare(Qrels(qrels), runs, ["map", "ndcg@10"], "student").to_dict()
fisher = compare(Qrels(qrels), runs, ["map"], "fisher", 2000).to_dict()
print(json.dumps({"student": student, "fisher": fisher["b"]["comparisons"]["a"]["map"]}))
"""


@pytest.mark.needs("ranx")
def test_means_wins_and_p_values_are_ranxs(tmp_path):
    rng = random.Random(3)
    qrels = random_qrels(rng, [f"q{n}" for n in range(20)])
    runs = {"a": random_run(rng, qrels, 0.1, 25), "b": random_run(rng, qrels, 0.15, 25)}
    done = subprocess.run(
        [sys.executable, "-c", RANX],
        input=json.dumps([qrels, runs]),
        # Compiling takes minutes. Importing ir_datasets makes folders.
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "IR_DATASETS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    theirs = json.loads(done.stdout)
    ours, expected = compare(qrels, runs).systems["b"].measures, theirs["student"]["b"]
    for name, their_name in {"map": "map", "ndcg_cut_10": "ndcg@10"}.items():
        contrast = ours[name].against_baseline
        assert ours[name].mean == approx(expected["scores"][their_name])
        assert contrast.p == approx(expected["comparisons"]["a"][their_name])
        counts = {"W": contrast.wins, "T": contrast.ties, "L": contrast.losses}
        assert counts == expected["win_tie_loss"]["a"][their_name]
    sampled = compare(qrels, runs, significance=PERMUTATION).systems["b"].measures["map"]
    p = sampled.against_baseline.p
    assert 0.01 < p < 0.9
    assert p == approx(theirs["fisher"], abs=4 * (p * (1 - p) / 2000) ** 0.5)


@pytest.mark.needs("repro_eval")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("queries", ["all", "shared"])
def test_changes_are_repro_evals(tmp_path, queries):
    import pytrec_eval
    from repro_eval.measure.document_order import RBO
    from repro_eval.measure.effectiveness import RMSE
    from repro_eval.measure.overall_effects import DRI, ER

    rng = random.Random(5)
    shared, runs, scores = ["q2", "q3", "q4"], {}, {}
    for month, own in ((1, ["q0", "q1"]), (2, ["q5"])):
        qrels = random_qrels(rng, own + shared)
        write_snapshot(
            tmp_path / f"release/s{month}",
            span=(f"2025-0{month}-01", f"2025-0{month + 1}-01"),
            queries=dict.fromkeys(qrels, "text"),
            qrels=qrels,
        )
        kept = qrels if queries == "all" else {topic: qrels[topic] for topic in shared}
        for system, skill in (("BM25", 0.3), ("new", 0.8)):
            run = runs[month, system] = random_run(rng, qrels, skill, 1050)
            write_run(Path(tmp_path, f"s{month}/runs/{system}/run.txt"), run)
            scores[month, system] = pytrec_eval.RelevanceEvaluator(kept, {"map"}).evaluate(run)

    def on_shared(by_system):
        return [{topic: by_system[month, "new"][topic] for topic in shared} for month in (1, 2)]

    change = compare_release(tmp_path / "release", tmp_path, "map", queries=queries).changes[1]
    four = [scores[month, system] for month in (1, 2) for system in ("new", "BM25")]
    old, new = (np.mean([s["map"] for s in scores[month, "new"].values()]) for month in (1, 2))
    assert (change.system, change.shared_topics) == ("new", 3)
    assert change.relative_drop == approx((old - new) / old)
    assert change.effect_ratio == approx(ER(*four)["map"])
    assert change.delta_ri == approx(DRI(*four)["map"])
    assert change.rmse == approx(RMSE(*on_shared(scores))["map"])
    assert change.rbo == approx(RBO(*on_shared(runs), 0.95, 1000, False, False))
