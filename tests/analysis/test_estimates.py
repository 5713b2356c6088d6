"""`compare` on click labels: estimates, and stars that survive the holes."""

import csv
import json
import math
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from clicked_runs import ESTIMATE, NDCG, TOPICS, Campaign, write_run
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_expit

from longeval_cli import LongevalError, Significance, compare, evaluate, import_collection, sample
from longeval_cli.analysis.run_scores import score_runs
from longeval_cli.analysis.significance import standard_error
from longeval_cli.evaluation import read_rankings
from longeval_cli.judging.design import draw
from longeval_cli.judging.estimates import Posterior, Prior


@pytest.fixture
def campaign(cli):
    return Campaign()


def contrast(result, system, measure=ESTIMATE):
    return result.systems[system].measures[measure].against_baseline


def test_labels_alone_star_the_engine_only_in_the_classic_table(campaign):
    classic = compare("s1", campaign.runs, "ndcg@10", holes="zero")
    assert classic.measures == [NDCG]
    assert contrast(classic, "good", NDCG).significant
    assert contrast(classic, "good", NDCG).difference < 0
    result = compare("s1", campaign.runs, "ndcg@10")
    assert result.provisional
    assert result.ranking()[0] in ("good", "fair")
    assert result.ranking()[-1] == "poor"
    for name in ("good", "fair", "poor"):
        plain = result.systems[name].measures[NDCG]
        assert plain.mean == evaluate("s1/qrels.trec.gz", f"{name}.txt", NDCG).mean[NDCG]
        for found in (plain.against_baseline, contrast(result, name)):
            assert (found.significant, found.open) == (False, True)


def test_the_rows_say_which_differences_are_open(cli, campaign):
    printed = cli("compare", "s1", "engine.txt", "good.txt", "-m", "ndcg@10", "--format", "csv")
    rows = csv.DictReader(printed.stdout.splitlines())
    assert [row["open"] for row in rows] == ["undefined", "undefined", "True", "True"]
    for holes, expected in (("estimate", [None, None, True, True]), ("zero", [None, False])):
        table = compare("s1", campaign.runs[:2], "ndcg@10", holes=holes).to_table()
        assert table["open"].to_pylist() == expected


def test_two_measures_that_share_an_estimate_are_both_decided_by_it(campaign):
    settings = {"judgments": campaign.truth, "fail_if_worse": True}
    result = compare("s1", campaign.runs[:2], ["recip_rank", "rr@10"], **settings)
    assert [verdict.measure for verdict in result.verdicts] == ["est_recip_rank_cut_10"]


def test_a_difference_that_no_hole_touches_keeps_its_star(campaign):
    by_grade = {
        t: sorted(docs, key=campaign.truth[t].get)
        for t, docs in campaign.rankings["engine"].items()
    }
    result = compare("s1", ["engine.txt", write_run("worst", by_grade)], ["ndcg@10", "map"])
    assert all(contrast(result, "worst", m).significant for m in (NDCG, ESTIMATE, "map"))
    assert result.settle is None


def test_the_printed_command_settles_it(cli, campaign):
    printed = cli("compare", "s1", *campaign.runs).stdout
    assert "provisional" in printed
    assert "no estimate of map" in printed
    command = shlex.split(printed.splitlines()[-1].replace(".html", ".tsv"))
    arguments = [p for a in command[1:] for p in (sorted(Path().glob(a)) if "*" in a else [a])]
    cli(*arguments)
    sheet = campaign.assess(command[-1])
    result = json.loads(cli("compare", "s1", *campaign.runs, "--judgments", sheet, "--json").stdout)
    assert (result["judgments"], result["provisional"]) == (5 * len(TOPICS), False)
    found = result["systems"]["good"]["measures"][ESTIMATE]["against_baseline"]
    assert found["significant"]
    assert found["difference"] > 0


def test_a_snapshot_its_qrels_and_its_release_agree(cli, campaign):
    for run in campaign.runs:
        folder = Path("runs/s1/runs", Path(run).stem)
        folder.mkdir(parents=True)
        shutil.copy(run, folder / "run.txt")
    options = "--judgments", campaign.judged(100), "--baseline", "engine", "--format", "csv"

    def means(*arguments):
        rows = csv.DictReader(cli("compare", *arguments, *options).stdout.splitlines())
        return {(row["system"], row["measure"]): row["mean"] for row in rows}

    expected = means("s1", *campaign.runs)
    assert ("good", "est_recip_rank_cut_10") in expected
    assert means("s1/qrels.trec.gz", *campaign.runs[::-1]) == expected
    assert means("s1", "runs") == expected


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("test", ["t", "permutation"])
def test_with_every_pair_judged_the_estimate_is_the_measure(campaign, level, test):
    measures = ["ndcg@5", "ndcg@10", "P@10", "P@20", "rr@3"]
    settings = {"level": level, "significance": Significance(test, "none")}
    result = compare("s1", campaign.runs, measures, judgments=campaign.truth, **settings)
    exact = compare(campaign.truth, campaign.runs, measures, **settings)
    for name, system in exact.systems.items():
        for measure, expected in system.measures.items():
            found = result.systems[name].measures[f"est_{measure}"]
            assert found.mean == approx(expected.mean)
            assert found.interval == approx(expected.interval, abs=1e-6)
            if expected.against_baseline and test == "t":
                assert found.against_baseline.p == approx(expected.against_baseline.p, abs=1e-5)


def test_intervals_hold_the_truth_and_no_star_is_wrong(cli):
    held, stars = [], []
    for seed in range(6):
        campaign = Campaign(seed)
        true = compare(campaign.truth, campaign.runs, "ndcg@10")
        result = compare("s1", campaign.runs, "ndcg@10", judgments=campaign.judged(150, seed))
        for name in ("good", "fair", "poor"):
            found, difference = contrast(result, name), contrast(true, name, NDCG).difference
            held.append(found.interval.lower <= difference <= found.interval.upper)
            stars += [found.difference * difference > 0] * found.significant
    assert np.mean(held) >= 0.85
    assert len(stars) >= 9
    assert all(stars)


def test_copies_of_a_run_change_nothing_and_a_late_run_is_estimated(campaign):
    late = campaign.runs.pop(1)
    sheet, runs = campaign.judged(200), {Path(run).stem: run for run in [*campaign.runs, late]}
    alone = compare("s1", runs, "ndcg@10", judgments=sheet)
    among = compare("s1", runs | dict.fromkeys("abcde", "poor.txt"), "ndcg@10", judgments=sheet)
    assert alone.ranking().index("good") < alone.ranking().index("engine")
    for name, system in alone.systems.items():
        assert among.systems[name].measures[ESTIMATE].mean == system.measures[ESTIMATE].mean


def test_a_models_grades_order_two_runs_and_give_no_star(campaign):
    for rival, sign in (("good", 1), ("poor", -1)):
        result = compare("s1", ["engine.txt", f"{rival}.txt"], model_grades=campaign.truth)
        assert contrast(result, rival).difference * sign > 0.05
        assert result.provisional
        assert not contrast(result, rival).significant
    with pytest.raises(LongevalError, match="none of the queries"):
        compare("s1", campaign.runs, model_grades={"other": {"d": 1}})


def test_other_qrels_are_guarded_only_where_the_loser_has_many_more_holes(campaign):
    def star(qrels, system="poor"):
        return contrast(compare(qrels, campaign.runs, "ndcg@10"), system, NDCG).significant

    pooled = {
        t: {d: campaign.truth[t][d] for d in ds} for t, ds in campaign.rankings["engine"].items()
    }
    assert star(campaign.truth)
    assert not star(pooled)
    assert star({t: {d: g for d, g in grades.items() if g} for t, grades in pooled.items()})
    settled = compare(pooled, campaign.runs, "ndcg@10", judgments=campaign.truth)
    assert contrast(settled, "good").significant
    assert contrast(settled, "good").difference > 0


def test_judgments_that_fit_no_snapshot_are_refused(cli, campaign):
    Path("other").write_text("foreign 0 d 1\n")
    refusal = cli("compare", "s1", *campaign.runs, "--judgments", "other", status=1)
    assert "no judgment for s1" in refusal.stderr
    refusal = cli("compare", "s1", "good.txt", "--judgments", "other", "--holes", "zero", status=1)
    assert "--holes zero" in refusal.stderr


def test_a_sample_goes_where_two_runs_differ(campaign):
    engine = campaign.rankings["engine"]
    other = {
        t: [*docs[:7], *sorted(campaign.truth[t].keys() - set(docs))[:3]]
        for t, docs in engine.items()
    }
    sample(["engine.txt", write_run("other", other)], "sheet.tsv", budget=120, snapshot="s1")
    rows = list(csv.DictReader(Path("sheet.tsv").read_text().splitlines(), delimiter="\t"))
    assert sum(row["doc_id"] not in engine[row["query_id"]][:7] for row in rows) > 100
    assert sample(["engine.txt"], "few.tsv", budget=9, snapshot="s1").pairs == 9


_DOCUMENTS = st.sampled_from([f"d{n}" for n in range(16)])
_RUN = st.fixed_dictionaries(
    {t: st.dictionaries(_DOCUMENTS, st.integers(0, 4), min_size=1) for t in "ab"}
)


@given(
    st.fixed_dictionaries(
        {t: st.dictionaries(_DOCUMENTS, st.integers(-1, 1), min_size=1) for t in "ab"}
    ),
    _RUN,
    _RUN,
)
def test_the_best_case_is_the_evaluators_on_qrels_with_those_holes_filled(qrels, first, second):
    second = {t: {d: second[t][d] for d in docs[:10]} for t, docs in read_rankings(second).items()}
    measures = ["map", "bpref", "ndcg_cut_10", "recip_rank"]
    holes = score_runs(qrels, {"x": first, "y": second}, measures).holes
    filled = {topic: dict(grades) for topic, grades in qrels.items()}
    for topic, ours in read_rankings(first).items():
        theirs = read_rankings(second)[topic]
        for rank, document in enumerate(ours[:10]):
            if qrels[topic].get(document, -1) < 0 and document not in theirs[: rank + 1]:
                filled[topic][document] = 1
    x, y = (evaluate(filled, run, measures).values for run in (first, second))
    for measure in measures:
        assert next(holes.best_leads(0, 1, measure)) == approx(x[measure] - y[measure])


def test_the_standard_error_follows_rubins_rules():
    draws = np.array([[0, 1], [2, 5]], np.float32)  # the variances are 2 and 8, the means 1 and 3
    assert standard_error(draws.mean(axis=1), draws) == approx(math.sqrt(5 / 2 + 2 * 1.5))


def test_the_regression_finds_the_mode_and_curvature_that_an_optimiser_finds():
    rng = np.random.default_rng(1)
    x, topic, grade = rng.normal(size=(60, 2)), rng.integers(3, size=60), rng.integers(3, size=60)
    prior = Prior(np.array([0.5, 0]), np.array([1, 0.3]), 0.8)
    means, deviations = [0, 0, 0.5, 0, 0, 0, 0], [2.5, 2.5, 1, 0.3, 0.8, 0.8, 0.8]

    def loss(p):
        first, second = (step + x @ p[2:4] + p[4:][topic] for step in p[:2])
        above = log_expit(first) + log_expit(np.where(grade == 2, second, -second))
        fit = np.where(grade == 0, log_expit(-first), above).sum()
        return (((p - means) / deviations) ** 2).sum() / 2 - fit

    best, steps = minimize(loss, np.zeros(7), tol=1e-9).x, np.eye(7) * 1e-3
    curvature = [
        [
            (loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b))
            / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    drawn = Posterior(csr_array(x), topic, grade, prior, steps=2, topics=3).draw(40_000, rng)
    found = np.vstack(drawn)
    assert found.mean(axis=1) == approx(best, abs=1e-4)
    assert np.cov(found) == approx(np.linalg.inv(curvature), abs=0.015)


def test_a_snapshots_draw_has_the_probabilities_that_it_states():
    runs = [{"q": list(order)} for order in ("abcdefghijklmn", "abdcxyefghzijk", "xabcdefghijklm")]
    drawn = [draw(runs, 4, seed, queries=["q"]) for seed in range(3000)]
    assert {len({pair.document for pair in pairs}) for pairs in drawn} == {4}
    counts = Counter(pair for pairs in drawn for pair in pairs)
    assert len(counts) == 17
    for pair, count in counts.items():
        assert count == approx(3000 * pair.probability, abs=4 * math.sqrt(3000 * pair.probability))


@pytest.mark.parametrize("imported", [True, False])
def test_qrels_of_only_relevant_documents_take_what_sample_advises(cli, imported):
    campaign = Campaign()
    Path("beir/qrels").mkdir(parents=True)
    found = {
        t: next(d for d in ds if campaign.truth[t][d])
        for t, ds in campaign.rankings["engine"].items()
    }
    files = {
        "corpus.jsonl": (
            json.dumps({"_id": d, "text": d}) for t in TOPICS for d in campaign.truth[t]
        ),
        "queries.jsonl": (json.dumps({"_id": t, "text": f"about {t}"}) for t in TOPICS),
        "qrels/test.tsv": ["query-id\tcorpus-id\tscore", *(f"{t}\t{found[t]}\t1" for t in TOPICS)],
    }
    for name, lines in files.items():
        Path("beir", name).write_text("\n".join(lines) + "\n")
    labels = "beir/qrels/test.tsv"
    if imported:
        labels = str(import_collection("beir", "imported", layout="beir").folder)
    known = ["--snapshot" if imported else "--judgments", labels]
    drawn = cli("sample", *campaign.runs, *known, "--budget", 400, "--output", "one.tsv")
    campaign.assess("one.tsv")
    advice = drawn.stdout.splitlines()[-1].replace("RUN...", " ".join(campaign.runs))
    arguments = shlex.split(advice.replace("QRELS", labels))[1:]
    systems = json.loads(cli(*arguments, "-m", "P.10", "--json").stdout)["systems"]
    for run in campaign.runs:
        estimate = systems[run.removesuffix(".txt")]["measures"]["est_P_10"]["mean"]
        assert estimate == approx(evaluate(campaign.truth, run, "P.10").mean["P_10"], abs=0.08)
    again = ["--judgments", "one.tsv", "--pool-depth", 10, "--output", "two.tsv"]
    cli("sample", *campaign.runs, *known, *again)
    sheets = ["one.tsv", campaign.assess("two.tsv")]
    for run, system in compare(labels, campaign.runs, "P.10", judgments=sheets).systems.items():
        truth = evaluate(campaign.truth, f"{run}.txt", "P.10").mean["P_10"]
        assert system.measures["est_P_10"].mean == approx(truth)
