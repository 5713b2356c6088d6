import html
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports import add_query_labels, write_month
from support import MARCH, click, search, write_filter, write_log

from longeval_cli.analysis.report.sections import Axis
from longeval_cli.support.files import read_json, write_json

BEFORE = {"q1": {"a": 2, "b": 1, "c": 0}, "q2": {"a": 1}, "q3": {"a": 1}, "q4": {"a": 1}}
AFTER = {"q1": {"a": 1, "c": 0, "d": 2}, "q2": {"b": 1}, "q3": {"a": 1}, "q5": {"a": 1}}
RUNS = {"good": {"q1": "da", "q2": "b", "q3": "xa"}, "poor": {"q3": "xya"}, "empty": {}}


def words(markup):
    return " ".join(
        html.unescape(re.sub("<[^>]*>", " ", re.sub("</?bdi[^>]*>", "", markup))).split()
    )


def sections(path="report.html"):
    page = Path(path).read_text("utf-8")
    found = re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.S)
    return {name: words(body) for name, body in found}


@pytest.fixture
def two(cli):
    write_month(".", 1, BEFORE, runs=RUNS, documents=[{"id": "a"}, {"id": "b"}])
    write_month(".", 2, AFTER, runs=RUNS, documents=[{"id": doc} for doc in "bcde"])


def test_the_figures_equal_arithmetic(cli, two):
    cli("report", "release", "--runs", "retrieval")
    page = sections()
    good = [1, 1, 1 / math.log2(3), 0]
    mean = sum(good) / 4
    assert "no system has a clear lead" in page["scores"]
    assert re.search(rf"m2 good {mean:.3f} .* m2 poor 0.125 .* m2 empty 0.000", page["scores"])
    assert "m2 1 Feb 2024 to 29 Feb 2024 4 6 4" in page["collection"]
    assert "kept 25% of" in page["funnel"]
    assert "3 Feb 2024 640,000 320,000" in page["volume"]
    assert "2 2,000 250 0.125" in page["ranks"]
    assert "83% of the 12 labels" in page["grades"] and "m2 1 4 1" in page["grades"]
    assert "m2 75% (3) 25% (1) 50% (3) 67% (2)" in page["overlap"]
    # q1: (|2 - 1| + |1 - 0| + |0 - 2|) / (2 + 1 + 2)
    assert page["changed"].endswith("q2 m1 to m2 100% 1 1 0 text of q1 m1 to m2 80% 1 1 1")
    assert "2 of the 3 queries" in page["changed"]


@pytest.fixture
def rivals(cli):
    """The engine showed only `a` and `b`. What `new` finds instead is better, but has no label."""
    queries = [f"q{n}" for n in range(20)]
    runs = {"engine": dict.fromkeys(queries, "ab"), "new": dict.fromkeys(queries, "wxyz")}
    runs["engine"]["q0"] = "ba"
    for month in (1, 2):
        write_month(".", month, {query: {"a": 1, "b": 0} for query in queries}, runs=runs)
    add_query_labels(Path("release/m2"), queries, {"kind": dict.fromkeys(queries, "any")})
    grades = dict(zip("abwxyz", (1, 0, 2, 2, 2, 2), strict=True))
    lines = (f"{query} 0 {doc} {grade}\n" for query in queries for doc, grade in grades.items())
    Path("judged.txt").write_text("".join(lines))


def test_the_engine_is_not_best_just_for_having_written_the_log(cli, rivals, tmp_path):
    cli("report", tmp_path / "release", "--runs", tmp_path / "retrieval")
    page = sections()
    assert "it is open which system is best" in page["scores"] and "provisional" in page["scores"]
    assert "Judgments m1 open 0 m2 open 0" in page["scores"] and page["kinds"].endswith(" open")
    assert "sample retrieval/m2/runs/*/run.txt --snapshot release/m2 --" in page["scores"]
    assert tmp_path.name not in Path("report.html").read_text("utf-8")


def test_judgments_settle_it(cli, rivals):
    cli("report", "release", "--runs", "retrieval", "--judgments", "judged.txt")
    page = sections()
    assert "new is best" in page["scores"] and "provisional" not in page["scores"].lower()
    ideal = sum(2 / math.log2(1 + rank) for rank in range(1, 5))
    assert f"m2 new 0.000 {ideal / (ideal + 1 / math.log2(6)):.3f}" in page["scores"]
    assert page["kinds"].endswith(" new") and "longeval-cli sample" not in page["scores"]
    assert "--runs" in cli("report", "release", "--model-grades", "judged.txt", status=1).stderr


def test_equal_inputs_give_equal_bytes(cli, two, monkeypatch):
    cli("report", "release", "--runs", "retrieval")
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    command = ["report", Path("release").resolve(), "--runs", ".", "--output", "again.html"]
    subprocess.run([sys.executable, "-m", "longeval_cli", *command], check=True)
    assert Path("report.html").read_bytes() == Path("again.html").read_bytes()


def test_one_snapshot_of_one_query_needs_no_runs_documents_or_model(cli):
    relevance = {"relevance": {"model": None, "discretizer": {"type": "x"}, "min_clicks": None}}
    write_month(".", 1, {"q": {"a": 1}}, documents=None, keys=relevance, runs={"s": {"q": "a"}})
    cli("report", "release/m1")
    page = sections()
    assert "not included" in page["collection"] and "No runs" in page["scores"]
    assert "no examination curve" in page["ranks"] and "needs two" in page["overlap"]
    cli("report", "release/m1", "--runs", "retrieval")
    assert "plain 1.000" in sections()["scores"]


def test_days_between_snapshots_are_not_drawn_as_days_without_searches(cli):
    write_month(".", 1, BEFORE)
    write_month(".", 3, AFTER)
    cli("report", "release")
    assert "Feb" not in sections()["volume"]
    assert Path("report.html").read_text("utf-8").count("<polygon") == 2 * 2


def test_a_long_release_draws_weekly_means_and_lists_every_day(cli):
    write_month(".", 1, BEFORE)
    write_month(".", 12, AFTER)
    cli("report", "release")
    assert "6 Jan 2024 620,000" in sections()["volume"]
    y = re.search(r'<polygon points="0.0,100 0.0,([\d.]+)', Path("report.html").read_text("utf-8"))
    assert float(y[1]) == round(100 * (1 - (5 * 920_000 + 2 * 620_000) / 7 / 1.5e6), 2)


def test_withheld_labels_leave_no_trace(cli):
    """Even with a manifest that tells of them, and with their runs at hand."""
    for root, hidden in (("a", AFTER), ("b", {query: {"x": 7, "y": 0} for query in AFTER})):
        write_month(root, 1, BEFORE, runs=RUNS)
        write_month(root, 2, hidden, runs=RUNS, withhold=f"{root}/withheld")
        write_month(root, 3, BEFORE, runs=RUNS)
        cli("report", f"{root}/release", "--runs", root, "--output", f"{root}.html")
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()
    for name in ("scores", "grades", "overlap", "changed"):
        assert "m2, whose labels are withheld" in sections("a.html")[name]


@pytest.fixture
def build(cli):
    log = [search(n, "cats", [1, 2], MARCH, f"user{n}") for n in (1, 2)]
    log += [search(3, "my secret", [1, 2]), click(1, 1), click(2, 1), click(3, 2)]
    write_log("log.jsonl", log)
    write_log("documents.jsonl", [{"id": "1", "title": "cats"}, {"id": "2", "title": "dogs"}])
    write_filter(privacy="{min_users: 2}")

    def run(keys="baselines: bm25", status=0):
        Path("c.yaml").write_text(
            "logs: log.jsonl\nsource: documents.jsonl\nsnapshots: filter.yaml\n"
            f"labels: {{discretizer: any-click}}\n{keys}"
        )
        return cli("build", "c.yaml", "--output", "out", status=status)

    return run


def test_build_writes_the_report_of_its_release(cli, build):
    build("baselines: [bm25, pl2]")
    cli("report", "out/release", "--runs", "out")
    assert Path("out/report.html").read_bytes() == Path("report.html").read_bytes()
    assert "secret" not in Path("report.html").read_text("utf-8")
    build()
    assert "PL2" not in sections("out/report.html")["scores"]
    Path("out/report.html").unlink()
    build()
    assert re.search(r"BM25 \S+ plain 1.000", sections("out/report.html")["scores"])
    assert "BM25" in build("baselines: bm25\nwithhold_qrels: hidden").stdout
    page = sections("out/report.html")
    assert "BM25" not in page["scores"] and "Grade 1" not in page["grades"]


def test_a_failed_build_leaves_no_report_of_labels_that_are_now_withheld(build, monkeypatch):
    def fail(*arguments, **options):
        raise OSError("No space left on device")

    build()
    monkeypatch.setattr("longeval_cli.pipeline.assessment.retrieve", fail)
    build("withhold_qrels: hidden", status=1)
    assert not Path("out/report.html").exists()


def test_100_000_queries_stay_under_5_mb(cli):
    for month in (1, 2):
        qrels = {f"q{n}": {f"d{n % (month + 1)}": 1} for n in range(100_000)}
        write_month(".", month, qrels, runs={"s": dict.fromkeys(qrels, ("d0",))})
    cli("report", "release", "--runs", "retrieval")
    assert "of the 100,000 queries" in sections()["changed"]
    assert Path("report.html").stat().st_size < 5e6


def test_a_run_of_another_snapshot_is_refused(cli, two):
    Path("retrieval/m2/runs/good/run.txt").write_text("q1 Q0 a 1 1 x\nq4 Q0 a 1 1 x\n")
    message = cli("report", "release", "--runs", "retrieval", status=1).stderr
    assert "is not a run of m2" in message and "It fits m1" in message
    assert not Path("report.html").exists()


def test_mistakes_are_named(cli, two):
    assert "holds no run" in cli("report", "release", "--runs", "release", status=1).stderr
    inside = cli("report", "release", "--output", "release/m1/r.html", status=1)
    assert "inside the snapshot" in inside.stderr
    path = Path("release/m1/manifest.json")
    write_json(path, read_json(path) | {"funnel": []})
    assert "`funnel` is missing or empty" in cli("report", "release", status=1).stderr
    assert not Path("report.html").exists()


@given(st.lists(st.integers(0, 10**10), min_size=1) | st.lists(st.floats(0, 1), min_size=1))
def test_an_axis_holds_its_values_under_a_few_distinct_labels(values):
    counts = isinstance(values[0], int)
    axis = Axis([0, *values]) if counts else Axis(values, least_step=0.01)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 6
