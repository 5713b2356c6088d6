"""Scores by query label, in `compare` and in the report."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from reports import add_query_labels, write_month
from scipy.stats import ttest_rel

from longeval_cli import compare_by, compare_release_by
from longeval_cli.analysis.report import write_report

QRELS = {query: {"a": 1} for query in "pqrstu"}
RANKS = {"BM25": [1, 2, 4, 4, 2, 1], "new": [2, 2, 1, 2, 1, 4]}  # of the relevant document
RUNS = {
    system: {query: [*"xyz"[: rank - 1], "a"] for query, rank in zip(QRELS, ranks, strict=True)}
    for system, ranks in RANKS.items()
}
BANDS = dict.fromkeys("rst", "torso") | dict.fromkeys("pq", "head")
FILES = [f"retrieval/m1/runs/{system}/run.txt" for system in RUNS]


@pytest.fixture
def compare(cli):
    for month in (1, 2):
        write_month(".", month, QRELS, runs=RUNS)
    labels = {"frequency": BANDS, "odd": {"p": "=1|<b>_$"}}
    add_query_labels(Path("release/m1"), QRELS, labels)
    return lambda *options, status=0: cli("compare", *options, "-m", "recip_rank", status=status)


def test_each_group_has_its_own_means_and_tests(compare):
    result = compare("release", ".", "--by", "frequency", "--json")
    assert "m2 is left out" in result.stderr
    groups = {g["value"]: g["comparison"] for g in json.loads(result.stdout)["snapshots"]["m1"]}
    assert [(v, g["topics"]) for v, g in groups.items()] == [("head", 2), ("torso", 3), (None, 1)]
    new = [group["systems"]["new"]["measures"]["recip_rank"] for group in groups.values()]
    assert [each["mean"] for each in new] == pytest.approx([1 / 2, (1 + 1 / 2 + 1) / 3, 1 / 4])
    expected = ttest_rel([1, 1 / 2, 1], [1 / 4, 1 / 4, 1 / 2]).pvalue
    assert new[1]["against_baseline"]["p"] == pytest.approx(expected)


def test_qrels_take_the_labels_of_their_snapshot(compare):
    by = ("--by", "frequency", "--holes", "zero")
    whole = compare("release", ".", *by).stdout
    assert re.search(r"torso +new +3 +0\.8333", whole)
    assert compare("release/m1/qrels.trec.gz", *FILES, *by).stdout == whole
    shutil.copy("release/m1/qrels.trec.gz", ".")
    assert "--labels-from" in compare("qrels.trec.gz", *FILES, *by, status=1).stderr
    by += ("--labels-from", "release/m1")
    assert compare("qrels.trec.gz", *FILES, *by).stdout == whole
    Path("other").write_text("p 0 a 1\nforeign 0 a 1\n")
    assert "m1 lacks 1 of the 2 queries" in compare("other", *FILES, *by, status=1).stderr


def test_the_table_has_a_row_for_each_group_and_system(compare):
    table = compare_by("frequency", "release/m1", FILES, "recip_rank", holes="zero").to_table()
    assert table["value"].to_pylist() == ["head", "head", "torso", "torso", "", ""]
    assert table["mean"].to_pylist() == pytest.approx([3 / 4, 1 / 2, 1 / 3, 5 / 6, 1, 1 / 4])
    assert table["wins"].to_pylist() == [None, 0, None, 3, None, 0]
    whole = compare_release_by("frequency", "release", ".", "recip_rank", holes="zero")
    assert whole.to_table() == table


def test_an_unknown_label_names_those_that_exist(compare):
    assert "frequency" in compare("release", ".", "--by", "frequncy", status=1).stderr


def test_values_stay_text_in_every_format(compare):
    def printed(style):
        return compare("release", ".", "--by", "odd", "--format", style, "--holes", "zero").stdout

    assert r"| =1\|\<b\>\_\$ | new | 1 | 0.5000" in printed("markdown")
    assert r"=1\textbar{}\textless{}b\textgreater{}\_\$ & new & 1 & 0.5000" in printed("latex")
    rows = [(row["value"], row["topics"]) for row in csv.DictReader(printed("csv").splitlines())]
    assert rows == [("'=1|<b>_$", "1")] * 2 + [("", "5")] * 2


def section(runs="."):
    write_report("release", "report.html", runs=runs)
    markup = Path("report.html").read_text("utf-8").split('id="kinds"')[1].split("</section>")[0]
    return " ".join(re.sub("<[^>]*>", " ", markup).split())


def test_the_report_scores_each_group(compare):
    # nDCG is 1 / log2(1 + rank): 1, 0.631 and 0.431 at the ranks 1, 2 and 4.
    plain = re.search(r"head 2 33% \S+ plain (\S+) \S+ plain (\S+) .*torso 3 50% (.*)", section())
    assert {plain[1], plain[2]} == {"0.631", "0.815"} and "plain 0.877" in plain[3]
    assert "=1|&lt;b&gt;_$" in section()
    assert "head 2 33% torso 3 50% no value 1 17%" in section(runs=None)


def test_the_report_is_short_for_thousands_of_values(cli):
    qrels = {f"q{n}": {"a": 1} for n in range(3000)}
    write_month(".", 1, qrels, runs={"BM25": {"q0": ["a"]}})
    add_query_labels(Path("release/m1"), qrels, {"id": {query: query for query in qrels}})
    assert "2,991 other values 2,991" in (text := section())
    assert len(text) < 1000


def test_the_report_scores_no_withheld_snapshot(cli):
    write_month(".", 1, QRELS, runs=RUNS, withhold="hidden")
    add_query_labels(Path("release/m1"), QRELS, {"frequency": BANDS})
    assert "head 2 33% torso 3 50% no value 1 17% No scores are shown" in section()


def test_a_query_has_its_traffic_where_the_snapshot_releases_it(compare):
    result = json.loads(compare("release", ".", "--per-query", "--json").stdout)["snapshots"]
    traffic = {n: {c["query_id"]: c["traffic"] for c in result[n]["per_query"]} for n in result}
    assert traffic == {"m1": BANDS | {"u": None}, "m2": dict.fromkeys(QRELS)}
    with_label, without = compare("release", ".", "--per-query").stdout.split("m2: new against")
    assert "torso" in with_label and "lacks the query label frequency" in without
