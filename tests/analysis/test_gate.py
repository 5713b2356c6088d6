"""What changed against the baseline: the gate, the list of queries, ties, and new queries."""

import csv
import json
import math
import random
import re
from pathlib import Path

import pytest
from clicked_runs import ESTIMATE, NDCG, TOPICS, Campaign, scored, write_run
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from releases import write_snapshot
from scipy.stats import ttest_rel

from longeval_cli import (
    LongevalError,
    Significance,
    compare,
    compare_release,
    evaluate,
    format_comparison,
)

GATE = "--fail-if-worse"
GRADES = {"hit": 1, "a": 0, "b": 0, "c": 0}


def finding_at(*ranks, filler=("a", "b", "c")):
    """Rankings with the one relevant document at these ranks, topic by topic."""
    return {f"q{n}": [*filler[: rank - 1], "hit"] for n, rank in enumerate(ranks)}


def outcome(old, new, measure="recip_rank", **settings):
    runs = {"old": scored(old), "new": scored(new)}
    result = compare(dict.fromkeys(old, GRADES), runs, measure, fail_if_worse=True, **settings)
    return result.verdicts[0].outcome, result.status


@pytest.fixture
def campaign(cli):
    found = Campaign()
    engine = found.rankings["engine"]
    write_run("reversed", {t: sorted(docs, key=found.truth[t].get) for t, docs in engine.items()})
    write_run("copy", engine)
    return found


@given(
    st.lists(st.tuples(st.integers(1, 2), st.integers(1, 4)), min_size=3, max_size=25),
    st.sampled_from([0, 0.11, 0.31]),
)
def test_without_holes_the_gate_is_the_paired_test(ranks, tolerance):
    old, new = zip(*ranks, strict=True)
    leads = [1 / b - 1 / a for a, b in ranks]
    same = len({*leads}) == 1
    p = 0 if same else ttest_rel([1 / r for r in new], [1 / r for r in old]).pvalue
    worse = p <= 0.05 and sum(leads) / len(leads) < -tolerance - 1e-9
    found = outcome(finding_at(*old), finding_at(*new), tolerance=tolerance)
    assert found == (("worse", 1) if worse else ("passes", 0))


def test_the_same_loss_on_every_query_fails_though_t_is_undefined():
    best, second = finding_at(*[1] * 8), finding_at(*[2] * 8)
    assert outcome(best, second) == outcome(best, second, tolerance=0.49) == ("worse", 1)
    assert outcome(best, second, tolerance=0.5) == outcome(second, best) == ("passes", 0)


def test_too_few_queries_never_pass_a_loss():
    assert outcome(finding_at(1), finding_at(4)) == ("untestable", 3)
    swaps = Significance("permutation")  # five topics give at least 2/32
    assert outcome(finding_at(*[1] * 5), finding_at(*[4] * 5), significance=swaps)[1] == 3
    assert outcome(finding_at(*[1] * 6), finding_at(*[4] * 6), significance=swaps)[1] == 1


def test_holes_on_either_side_leave_it_open():
    best, unknown = finding_at(*[1] * 9), finding_at(*[2] * 9, filler=["hole"])
    assert outcome(best, unknown) == ("open", 3)
    assert outcome(best, unknown, holes="zero") == ("worse", 1)
    second = finding_at(*[2] * 9)
    assert outcome(unknown, second) == ("open", 3), "the baseline's hole may be relevant"
    assert outcome(unknown, second, tolerance=0.6) == ("passes", 0)
    assert outcome(unknown, unknown) == outcome(unknown, best) == ("passes", 0)


def test_a_few_holes_in_judgments_do_not_fail_a_system():
    grades = {"hit": 1} | {f"d{n}": 0 for n in range(10)}
    rest = [f"d{n}" for n in range(8)]
    old = {f"q{n}": ["hit", "d9", *rest] for n in range(40)}
    new = old | {f"q{n}": ["hole", "hit", *rest] for n in range(20)}
    runs = {"old": scored(old), "new": scored(new)}
    assert compare(dict.fromkeys(old, grades), runs, fail_if_worse=True).status == 3


@pytest.mark.parametrize(
    ("measure", "depth"), [("map", 10), ("ndcg", 10), ("map", 150), ("recall.200", 150)]
)
def test_holes_count_as_deep_as_the_measure_looks(measure, depth):
    bad = [f"d{n}" for n in range(depth)]
    old = {f"q{n}": [*bad, "hit"] for n in range(9)}
    qrels = dict.fromkeys(old, {"hit": 1} | dict.fromkeys([*bad, "x", "y"], 0))

    def verdict(*tail):
        runs = {"old": scored(old), "new": scored(dict.fromkeys(old, (*bad, *tail)))}
        return compare(qrels, runs, measure, fail_if_worse=True)

    assert verdict("x", "y").status == 1
    result = verdict("hole", "another")  # if they are relevant, it finds two where old finds one
    assert result.status == 3
    assert f"--pool-depth {depth + 2}" in result.settle
    assert "add their grades to the qrels" in format_comparison(result)


def test_the_statuses_on_click_labels(cli, campaign):
    def printed(*runs, status):
        return cli("compare", "s1", "engine.txt", *runs, GATE, status=status).stdout

    assert re.search(rf"^copy +passes +{NDCG} +0.0000$", printed("copy.txt", status=0), re.M)
    assert re.search(r"^reversed +worse", printed("good.txt", "reversed.txt", status=1), re.M)
    assert printed("good.txt", status=3).splitlines()[-1].startswith("longeval-cli sample")
    printed("poor.txt", status=3)
    printed("reversed.txt", "--tolerance", "0.9", status=0)
    sheet = campaign.judged(300)
    assert ESTIMATE in printed("good.txt", "--judgments", sheet, status=0).splitlines()[-1]
    done = cli("compare", "s1", "good.txt", "poor.txt", GATE, "--judgments", sheet, status=1)
    assert re.search(r"^poor +worse", done.stdout, re.M)


@pytest.mark.parametrize("seed", range(3))
def test_no_verdict_contradicts_the_true_grades(cli, seed):
    campaign = Campaign(seed)
    means = {r: evaluate(campaign.truth, r, NDCG).mean[NDCG] for r in campaign.runs}
    decided = 0
    for judgments in ((), campaign.judged(150, seed)):
        for base in campaign.runs:
            settings = {"baseline": base, "judgments": judgments, "fail_if_worse": True}
            for verdict in compare("s1", campaign.runs, **settings).verdicts:
                lead = means[f"{verdict.system}.txt"] - means[base]
                assert verdict.outcome != "worse" or lead < 0
                assert verdict.outcome != "passes" or lead > -0.1
                decided += verdict.outcome != "open"
    assert decided >= 8


def test_each_named_measure_is_a_gate():
    runs = {"old": scored(finding_at(*[1] * 8)), "new": scored(finding_at(*[2] * 8))}
    qrels = dict.fromkeys(runs["old"], GRADES)
    result = compare(qrels, runs, ["P.5", "P.1"], fail_if_worse=True, per_query=True)
    assert {v.measure: v.outcome for v in result.verdicts} == {"P_1": "worse", "P_5": "passes"}
    assert {change.measure for change in result.per_query} == {"P_1"}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "nothing to compare"),
        (["empty.txt"], "holds no run rows"),
        (["absent.txt"], "does not exist"),
        (["copy.txt", "--baseline", "x"], "not among the runs"),
        (["copy.txt", "--tolerance", "nan"], "tolerance cannot be"),
        (["copy.txt", "--tolerance", "-1"], "tolerance cannot be"),
        (["copy.txt", "--by", "frequency"], "do not go with --by"),
        (["copy.txt", "--output", "copy.txt"], "should end in .html"),
        (["copy.txt", "--output", "s1/page.html"], "inside the snapshot"),
        (["copy.txt", "--output", "copy.txt/page.html"], "copy.txt"),
    ],
)
def test_an_error_is_no_verdict(cli, campaign, more, message):
    Path("empty.txt").touch()
    assert message in cli("compare", "s1", "engine.txt", *more, GATE, status=2).stderr


def test_a_crash_is_no_verdict(cli, campaign, monkeypatch):
    monkeypatch.setattr("longeval_cli.analysis.comparison.compare_scores", None)
    assert "TypeError" in cli("compare", "s1", *campaign.runs, GATE, status=2).stderr


def test_queries_are_listed_worst_first(cli):
    texts = {"q0": "=cmd|x", "q1": "tide", "q2": "moon", "q3": "same", "q4": "hole"}
    write_snapshot("s", queries=texts, qrels=dict.fromkeys(texts, GRADES), documents=None)
    old = write_run("old", finding_at(1, 1, 2, 1, 1))
    new = write_run("new", finding_at(3, 4, 1, 1) | {"q4": ["x", "hit"]})
    arguments = "compare", "s", old, new, "-m", "recip_rank", "--per-query"
    lines = cli(*arguments).stdout.splitlines()
    assert "Losses: 3. Wins: 1. Ties: 1." in lines
    assert [line.split() for line in lines[-4:]] == [
        ["tide", "1.0000", "0.2500", "-0.7500"],
        ["=cmd|x", "1.0000", "0.3333", "-0.6667"],
        ["hole", "1.0000", "0.5000", "-0.5000", "?"],
        ["moon", "0.5000", "1.0000", "+0.5000"],
    ]
    rows = list(csv.DictReader(cli(*arguments, "--format", "csv").stdout.splitlines()))
    assert [row["query"] for row in rows] == ["tide", "'=cmd|x", "hole", "same", "moon"]
    assert r"| =cmd\|x |" in cli(*arguments, "--format", "markdown").stdout
    first = json.loads(cli(*arguments, "--json").stdout)["per_query"][0]
    assert (first["query_id"], first["difference"], first["traffic"]) == ("q1", -0.75, None)


def test_with_judgments_the_queries_add_up_to_the_estimate(campaign):
    runs = campaign.runs[:2]
    result = compare("s1", runs, judgments=campaign.judged(100), per_query=True)
    mean = math.fsum(change.difference for change in result.per_query) / len(TOPICS)
    assert mean == approx(result.systems["good"].measures[ESTIMATE].against_baseline.difference)


@given(st.integers(0, 10**6))
def test_the_notice_counts_the_tops_that_ties_reorder(tmp_path_factory, caplog, seed):
    rng, path, lines, reordered = random.Random(seed), tmp_path_factory.mktemp("t") / "r", [], 0
    for topic in "abc":
        most = rng.choice((3, 40, 1000))
        rows = [
            (rng.randrange(most), f"d{n:02}") for n in rng.sample(range(99), rng.randint(1, 14))
        ]
        rows.sort(key=lambda row: -row[0])
        reordered += rows[:10] != sorted(rows, reverse=True)[:10]
        lines += [f"{topic} Q0 {d} {n} {score} x\n" for n, (score, d) in enumerate(rows, 1)]
    path.write_text("".join(lines))
    caplog.clear()
    compare(dict.fromkeys("abc", GRADES), [path], "P.10")
    counts = re.findall(r"reorder the top 10 of r in (\d) of its 3", caplog.text)
    assert counts == ([str(reordered)] if reordered else [])


@pytest.fixture
def release(cli):
    """`two` is withheld. `three` repeats a query of each, and one of `one` under another id."""
    queries = {
        "one": {"a": "alpha", "b": "beta"},
        "two": {"a": "alpha", "c": "gamma"},
        "three": {"a": "alpha", "b2": "Beta", "c": "gamma", "d": "delta"},
    }
    for month, (name, texts) in enumerate(queries.items(), 1):
        write_snapshot(
            f"release/{name}",
            span=(f"2025-0{month}-01", f"2025-0{month + 1}-01"),
            queries=texts,
            qrels=dict.fromkeys(texts, GRADES),
            withhold="secret" if name == "two" else None,
        )
        for system, known in (("BM25", "cd"), ("memory", ("a", "b", "b2"))):
            Path(f"runs/{name}/runs/{system}").mkdir(parents=True)
            rankings = {q: ["hit"] if q in known else ["a"] for q in texts}
            write_run(f"runs/{name}/runs/{system}/run", rankings)


@pytest.mark.parametrize("withheld", [None, "secret"])
def test_new_queries_have_no_earlier_public_labels(release, withheld):
    result = compare_release("release", "runs", queries="new", withheld=withheld, per_query=True)
    found = {name: {c.query_id for c in each.per_query} for name, each in result.snapshots.items()}
    assert found == {"one": {"a", "b"}, "three": {"c", "d"}} | ({"two": {"c"}} if withheld else {})


def test_a_snapshot_finds_its_release(cli, release):
    runs = sorted(Path("runs/three/runs").glob("*/run.txt"))
    for labels in ("release/three", "release/three/qrels.trec.gz"):
        result = compare(labels, runs, "P.1", queries="new")
        assert [each.measures["P_1"].mean for each in result.systems.values()] == [1, 0]
    assert "2 new topics" in cli("compare", "release/three", *runs, "--queries", "new").stdout
    Path("release/three").rename("alone")
    assert "every query is new" in cli("compare", "alone", *runs, "--queries", "new").stderr
    with pytest.raises(LongevalError, match="needs a release"):
        compare({"a": GRADES}, runs, queries="new")


def test_a_release_is_gated_in_every_snapshot(cli, release):
    arguments = "compare", "release", "runs", GATE, "--queries", "new"
    printed = cli(*arguments, status=1).stdout
    assert re.findall(r"^memory +(passes|worse)", printed, re.M) == ["passes", "worse"]
    refusal = cli(*arguments, "--withheld", "secret", "--output", "release/x.html", status=2)
    assert "withheld labels" in refusal.stderr
    Path("runs/three/runs/BM25/run.txt").unlink()
    assert "nothing to compare in 'three'" in cli(*arguments, status=2).stderr


@pytest.mark.parametrize("holes", ["estimate", "zero"])
def test_the_page_keeps_the_worst_losses_and_some_wins(tmp_path, holes):
    old, new = finding_at(*[2] * 1000), finding_at(*[1] * 500, *[3] * 499, 4)
    runs, output = {"old": scored(old), "new": scored(new)}, tmp_path / "new/page.html"
    result = compare(dict.fromkeys(old, GRADES), runs, output=output, holes=holes)
    page = output.read_text("utf-8")
    assert re.findall(r"(\d+) of 500;", page) == ["225", "75"]
    shown = re.findall(r">(q\d+)</bdi>", page)
    assert (len(shown), shown[0], result.per_query) == (300, "q999", ())
