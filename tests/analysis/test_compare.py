"""`compare` as it is used. Every topic has one relevant document, so AP is one over its rank."""

import csv
import gzip
import io
import json
import shutil
import subprocess
import sys
from html import escape
from pathlib import Path

import pytest
from pytest import approx
from releases import write_snapshot

from longeval_cli import LongevalError, compare, compare_release, format_comparison
from longeval_cli.judging.pool import name_runs

GRADES = {"good": 1, "x1": 0}


def run(**ranks):
    return {
        topic: {f"x{n}" if n < rank else "good": -n for n in range(1, rank + 1)}
        for topic, rank in ranks.items()
    }


def write_run(path, **ranks):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{t} Q0 {d} 0 {s} tag\n" for t, docs in run(**ranks).items() for d, s in docs.items())
    path.write_text("".join(rows))


@pytest.fixture
def files(cli):
    Path("qrels").write_text("".join(f"{t} 0 {d} {g}\n" for t in "abcd" for d, g in GRADES.items()))
    write_run("old.txt", a=2, b=2, c=4, d=20)
    write_run("new/run.txt", a=1, b=2, c=1, unjudged=1)
    return "qrels", "old.txt", "new/run.txt"


def test_figures_with_a_missing_topic(cli, files):
    result = json.loads(cli("compare", *files, "-m", "map", "--json").stdout)
    old, new = result["systems"]["old"], result["systems"]["new"]
    assert (result["topics"], result["baseline"], result["measures"]) == (4, "old", ["map"])
    assert (old["judged"], old["missing_topics"]) == (approx(7 / 18), 0)
    assert (new["judged"], new["missing_topics"]) == (1, 1)
    assert new["measures"]["map"]["mean"] == 2.5 / 4
    contrast = new["measures"]["map"]["against_baseline"]
    assert [contrast[key] for key in ("wins", "ties", "losses")] == [2, 1, 1]
    assert contrast["difference"] == approx(0.3)
    assert old["measures"]["map"]["against_baseline"] is None


@pytest.mark.parametrize("baseline", ["new", "./new/run.txt"])
def test_the_baseline_is_a_name_or_a_path(cli, files, baseline):
    assert "Against new " in cli("compare", *files, "--baseline", baseline).stdout


def test_holm_is_the_default_and_decides_the_star():
    qrels = dict.fromkeys("abcd", GRADES | {f"x{rank}": 0 for rank in range(9)})
    base, better = run(a=2, b=3, c=9, d=9), run(a=1, b=1, c=2, d=1)
    alone = compare(qrels, {"base": base, "x": better}, "map")
    among = compare(qrels, {"base": base, "x": better, **dict.fromkeys("uvwyz", base)}, "map")
    one, six = (r.systems["x"].measures["map"].against_baseline for r in (alone, among))
    assert (one.corrected_p, six.corrected_p) == (one.p, approx(6 * one.p))
    assert "] *" in format_comparison(alone)
    assert "] *" not in format_comparison(among)


@pytest.mark.parametrize("style", ["text", "csv", "markdown", "latex"])
def test_one_topic_has_no_interval_and_no_test(style):
    result = compare({"a": GRADES}, {"x": run(a=1), "y": run(a=2)}, "map")
    estimate = result.systems["y"].measures["map"]
    assert (estimate.mean, estimate.interval, estimate.against_baseline.p) == (0.5, None, None)
    printed = format_comparison(result, style)
    assert "undefined" in printed and "nan" not in printed and "None" not in printed
    assert style == "csv" or "The test is undefined for y on map." in printed


def test_only_means_are_compared(cli, files):
    result = cli("compare", *files, "-m", "official", "-m", "unj", "--json")
    assert "leaves out runid, num_q, num_ret, num_rel, num_rel_ret, gm_map." in result.stderr
    measures = json.loads(result.stdout)["measures"]
    assert (measures[0], measures[-3:]) == ("map", ["unj_5", "unj_10", "unj_20"])
    assert "leaves out gm_map" in cli("compare", *files, "-m", "gm_map", status=1).stderr


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        (["--baseline", "nwe"], 1, "Did you mean 'new'?"),
        (["./old.txt"], 1, "given twice"),
        (["new"], 2, "new is a folder"),
        (["--queries", "shared"], 2, "need a release"),
        (["--permutations", "100"], 2, "needs --test permutation"),
        (["--json", "--format", "csv"], 2, "not both"),
    ],
)
def test_mistakes_are_named(cli, files, more, status, message):
    assert message in cli("compare", *files, *more, status=status).stderr


def test_equal_names_are_told_apart():
    paths = ["/a/BM25/run.txt", "/b/BM25/run.txt.gz", "/a/k1=0.9", "/a/x.run", "/a/x.txt", "/y.gz"]
    assert list(name_runs(paths)) == ["a/BM25", "b/BM25", "k1=0.9", "/a/x.run", "/a/x.txt", "y"]
    with pytest.raises(LongevalError, match="at least one run"):
        compare({"a": GRADES}, [])


NAMES = ["=1+1", "a;=2", "a|b\\|", "<b>*x*</b> _y_ `z` [l](u) &amp;", "[1]%_#$^~{}--", "e\x1b\nf"]
SHOWN = [*NAMES[:-1], "e\\x1b\\nf"]


def awkward(style):
    runs = {name: run(a=1, b=n + 1) for n, name in enumerate(NAMES)}
    return format_comparison(compare(dict.fromkeys("ab", GRADES), runs, "map"), style)


def test_names_stay_text():
    assert list(json.loads(awkward("json"))["systems"]) == NAMES
    assert all(f"\n{name} " in awkward("text") for name in SHOWN)
    rows = list(csv.DictReader(io.StringIO(awkward("csv"))))
    assert [row["system"] for row in rows] == ["'=1+1", *SHOWN[1:]]
    assert (rows[1]["baseline"], rows[1]["difference"]) == ("'=1+1", "-0.25")
    assert '\n"a;=2",' in awkward("csv")
    latex = awkward("latex")
    assert "\n{}[1]\\%\\_\\#\\$\\textasciicircum{}\\textasciitilde{}\\{\\}-{}- & " in latex
    assert "\na\\textbar{}b\\textbackslash{}\\textbar{} & " in latex


@pytest.mark.needs("markdown_it")
def test_names_stay_text_in_markdown():
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable(["table", "strikethrough"]).render(awkward("markdown"))
    assert page.count("<table>") == 2
    assert all(f"<td>{escape(name)}</td>" in page for name in SHOWN)


@pytest.fixture
def release(cli):
    """`late` joins in the second snapshot. The third's qrels are withheld."""
    for month, topics in enumerate(("abc", "bcd", "ef"), 1):
        write_snapshot(
            f"release/s{month}",
            span=(f"2025-0{month}-01", f"2025-0{month + 1}-01"),
            queries=dict.fromkeys(topics, "text"),
            qrels=dict.fromkeys(topics, GRADES),
            withhold="secret" if month == 3 else None,
        )
    for place, ranks in {
        "s1/runs/BM25": {"a": 2, "b": 2, "c": 2},
        "s1/runs/A": {"a": 1, "b": 1, "c": 1},
        "s2/runs/BM25": {"b": 2, "c": 2, "d": 2},
        "s2/runs/A": {"b": 1, "d": 4},
        "s2/runs/late": {"b": 1, "c": 1, "d": 1},
        "s3/runs/A": {"e": 1, "f": 2},
    }.items():
        write_run(f"out/retrieval/{place}/run.txt", **ranks)
    return lambda *more, **how: cli("compare", "release", "out", "-m", "map", *more, **how)


def changes(printed):
    return {
        (c.pop("snapshot"), c.pop("system")): list(c.values())[1:]
        for c in json.loads(printed.stdout)["changes"]
    }


def test_change_over_time(release):
    printed = release("--json")
    assert "s3 is left out, because its qrels are withheld" in printed.stderr
    assert "s1 has no run of late" in printed.stderr
    assert changes(printed) == {
        ("s2", "A"): approx([2, 7 / 12, -1 / 6, 7 / 6, 0.5**0.5, 0.5]),
        ("s2", "BM25"): approx([2, 0, None, 0, 0, 1]),
        ("s2", "late"): [2, None, None, None, None, None],
    }
    (correlation,) = json.loads(printed.stdout)["correlations"]
    assert (correlation["systems"], correlation["tau"]) == (2, -1)


def test_shared_queries(release):
    printed = release("--json", "--queries", "shared")
    assert changes(printed)["s2", "A"][:4] == [2, 0.5, 0, 1]
    assert json.loads(printed.stdout)["correlations"][0]["tau"] is None
    refusal = release("--queries", "shared", "--withheld", "secret", status=1)
    assert "No query is judged in all of s1, s2, s3" in refusal.stderr


def test_a_withheld_snapshot_without_the_baseline_or_shared_queries(release):
    printed = release("--json", "--withheld", "secret")
    assert changes(printed)["s3", "A"] == [0, 0.25, None, None, None, None]
    assert json.loads(printed.stdout)["snapshots"]["s3"]["baseline"] is None


def test_every_format_shows_what_is_undefined(release):
    for style in ("text", "markdown", "latex"):
        lines = release("--format", style, "--withheld", "secret").stdout.splitlines()
        assert [n.count("undefined") for n in lines if "late " in n[:7]] == [3, 0, 3, 5, 5]
    rows = list(csv.DictReader(io.StringIO(release("--format", "csv").stdout)))
    assert [
        (r["snapshot"], r["system"], r["mean"][:4], r["rbo"][:3], r["tau"]) for r in rows[2:4]
    ] == [
        ("s1", "late", "unde", "und", "undefined"),
        ("s2", "A", "0.41", "0.5", "-1.0"),
    ]


def test_a_score_that_falls_to_0_drops_by_1_and_one_that_starts_there_has_no_drop(release):
    Path("out/retrieval/s2/runs/A/run.txt").write_text("b Q0 x1 1 1 tag\n")
    Path("out/retrieval/s1/runs/BM25/run.txt").write_text("b Q0 x1 1 1 tag\n")
    found = changes(release("--json"))
    assert found["s2", "A"][1:4] == [1, -0.5, None]
    assert found["s2", "BM25"][1] is None


def test_a_releases_baseline_may_be_a_path_too(release):
    printed = release("--json", "--baseline", "out/retrieval/s2/runs/A/run.txt")
    assert json.loads(printed.stdout)["baseline"] == "A"


def test_no_overlap_is_taken_from_a_snapshot_that_is_left_out(cli):
    """s2 has no new query. s3 and s4 share one, which their equal runs do not rank apart."""
    for month, topic in enumerate("aabb", 1):
        write_snapshot(
            f"release/s{month}",
            span=(f"2025-0{month}-01", f"2025-0{month + 1}-01"),
            queries={topic: topic},
            qrels={topic: GRADES},
            withhold="secret" if month > 2 else None,
        )
        if month > 1:
            write_run(f"runs/s{month}/runs/A/run.txt", **{topic: 1})
    result = compare_release("release", "runs", "map", queries="new", withheld="secret")
    assert [(c.snapshot, c.rmse, c.rbo) for c in result.changes] == [("s4", 0, None)]


def test_another_snapshots_run_is_refused(release):
    shutil.copy("out/retrieval/s1/runs/A/run.txt", "out/retrieval/s2/runs/A")
    message = release(status=1).stderr
    assert "is not a run of s2" in message and "It fits s1." in message


def test_finding_runs(cli, release):
    expected = release("--holes", "zero").stdout
    path = Path("out/retrieval/s2/runs/A/run.txt")
    path.with_suffix(".txt.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert "Remove one" in release(status=1).stderr
    path.unlink()
    assert (
        cli("compare", "release", "out/retrieval", "-m", "map", "--holes", "zero").stdout
        == expected
    )
    assert "s1/runs/BM25/run.txt" in cli("compare", "release", "secret", status=1).stderr
    assert "--withheld" in cli("compare", "release/s3", "out", status=1).stderr
    assert "Means of 3 topics" in cli("compare", "release/s1", "out").stdout


def test_it_needs_no_database_library(release):
    script = (
        "import sys; from longeval_cli.cli import main;"
        "main(['compare', 'release', 'out'], standalone_mode=False);"
        "sys.exit('sqlalchemy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
