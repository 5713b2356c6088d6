"""Rounds, assessors, "cannot judge" and sources, from `sample` to one grade a pair."""

import json
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from releases import write_snapshot
from support import ROOT

from longeval_cli import LongevalError, agreement, open_snapshot, sample, sample_qrels
from longeval_cli.judging.design import Pair
from longeval_cli.judging.judgments import read_judgments, write_model_grades
from longeval_cli.judging.sample import _share_out
from longeval_cli.judging.sheet import lay_out, read_grades, read_pairs
from longeval_cli.support.sheets import write_sheet

OLD = ROOT / "tests/fixtures/0.1.0/sampling"
QUERIES = {"q1": "tides", "q2": "The Moon", "q3": "salt"}
DOCUMENTS = [{"id": f"d{n:02}", "title": f"Title {n}", "abstract": "Text"} for n in range(20)]
RUNS = ("runs/a/run.txt", "runs/b/run.txt")
SNAPSHOT = "release/snapshot-1"


def snapshot(folder=SNAPSHOT, **changes):
    qrels = {query: {"d00": 2, "d01": 0, "d02": 1} for query in QUERIES}
    return write_snapshot(
        folder, **{"queries": QUERIES, "qrels": qrels, "documents": DOCUMENTS} | changes
    )


@pytest.fixture
def draw(cli):
    snapshot()
    for run, documents in zip(RUNS, (DOCUMENTS, DOCUMENTS[::-1]), strict=True):
        Path(run).parent.mkdir(parents=True)
        Path(run).write_text(
            "".join(
                f"{q} Q0 {d['id']} 0 {-n} x\n" for q in QUERIES for n, d in enumerate(documents)
            )
        )

    def run(output, *options, folder=SNAPSHOT, status=0):
        return cli(
            "sample", *RUNS, "--snapshot", folder, *options, "--output", output, status=status
        )

    return run


def fill(path, grade=lambda pair: int(pair.document[1:]) % 4):
    rows = [row | {"grade": grade(pair)} for pair, row in read_pairs(Path(path)).items()]
    write_sheet(Path(path), list(rows[0]), [row.values() for row in rows])
    return path


def ids(path):
    return {(pair.topic, pair.document) for pair in read_pairs(Path(path))}


def sheet(path, grades):
    write_sheet(path, *lay_out(list(grades), grades=grades))
    return path


@pytest.mark.parametrize(
    ("grades", "combined"), [([3, 0], 0), ([0, 3, 2], 2), ([3, 1, 0, 2], 1), ([-1, 2], 2)]
)
def test_a_pair_gets_the_lower_median(grades, combined):
    assert read_judgments([{"q": {"d": grade}} for grade in grades]).grades == {
        "q": {"d": combined}
    }


@pytest.mark.parametrize("ending", ["tsv", "csv", "xlsx"])
def test_blank_rows_and_passes_are_not_zeros(cli, caplog, ending):
    answers = ["2", "", "?", "N/A", "Cannot Judge", "can't judge", "0"]
    path = sheet(Path(f"a.{ending}"), {Pair("q", f"d{n}", n): g for n, g in enumerate(answers)})
    judgments = read_judgments([path, {"q": {"d2": 1, "d6": 2}}])
    assert judgments.grades == {"q": {"d0": 2, "d2": 1, "d6": 0}}
    assert judgments.seen == {"q": {*judgments.grades["q"], "d3", "d4", "d5"}}
    assert "no grade in 1 of 7 rows" in caplog.text
    assert "differ for 1 of the 1 pairs" in caplog.text


def test_a_file_named_twice_counts_once(cli):
    Path("a").write_text("q 0 d 2\n")
    assert read_judgments(["a", Path("a").resolve(), {"q": {"d": 0}}]).grades == {"q": {"d": 0}}


def test_grades_that_no_person_gave_are_refused(cli):
    write_model_grades(Path("grades.tsv"), "m", {("q", "d"): 1})
    ratings = [{"query": "tides", "ratings": [{"docId": "d", "rating": "1"}]}]
    for kind in ("LLM", "UBI"):
        Path(kind).write_text(json.dumps({"type": f"{kind}_JUDGMENT", "judgmentRatings": ratings}))
    for name, message in (
        ("grades.tsv", "`model_grades=`"),
        ("LLM", "`model_grades=`"),
        ("UBI", "clicks"),
    ):
        with pytest.raises(LongevalError, match=message):
            read_judgments([name])


def test_scales_do_not_mix_silently(caplog):
    def graded(query, grades):
        return {query: {f"d{n}": grade for n, grade in enumerate(grades)}}

    read_judgments([graded("p", [0, 1, 2, 1]), graded("q", [0, 1, 2, 3] * 2)])
    assert not caplog.text
    read_judgments([graded("p", [1] * 4), graded("q", [2] * 3)])  # 1 in 35
    assert "read as one scale" in caplog.text
    with pytest.raises(LongevalError, match=r"reach 1, .* reach 3\. Two scales"):
        read_judgments([graded("p", [0, 1] * 20), graded("q", [0, 1, 2, 3] * 10)])


def test_a_sheet_holds_for_its_own_snapshot_only(cli, draw):
    later = open_snapshot(snapshot("release/snapshot-2"))
    draw("sheet.tsv", "--budget", 12)
    sample_qrels(fill("sheet.tsv"), "weighted.tsv")
    Path("qrels").write_text("q1 0 d19 1\nother 0 d19 1\n")
    Path("quepid.csv").write_text("query,docid,rating\nother,d01,1\n")
    files = ["sheet.tsv", "weighted.tsv", "qrels", "quepid.csv"]
    assert read_judgments(files, open_snapshot(SNAPSHOT)).used == tuple(files[:3])
    judgments = read_judgments(files, later)
    assert (judgments.used, judgments.grades) == (("qrels",), {"q1": {"d19": 1}})
    refusal = draw(
        "x.tsv", "--budget", 9, "--judgments", "sheet.tsv", folder=later.folder, status=1
    )
    assert "no judgment for snapshot-2" in refusal.stderr


def test_a_second_round_adds_to_the_first_and_is_never_weighted(cli, draw):
    draw("first.tsv", "--budget", 15)
    fill("first.tsv", lambda pair: "?" if pair.topic == "q1" else 1)
    printed = draw("second.tsv", "--budget", 15, "--judgments", "first.tsv").stdout
    assert f"compare {SNAPSHOT} RUN... --judgments first.tsv --judgments second.tsv" in printed
    assert len(ids("first.tsv") | ids("second.tsv")) == 30
    fill("second.tsv")
    for command in (("compare", "second.tsv", *RUNS), ("sample-qrels", "second.tsv", "--output=q")):
        assert "--judgments for every round" in cli(*command, status=1).stderr


def test_a_deeper_pool_has_only_what_is_new_or_was_left_blank(draw):
    draw("first.tsv", "--pool-depth", 1)
    fill("first.tsv", lambda pair: "" if pair.document == "d00" else 0)
    draw("second.tsv", "--pool-depth", 2, "--judgments", "first.tsv")
    assert ids("second.tsv") == {(q, d) for q in QUERIES for d in ("d00", "d01", "d18")}
    rounds = ("--judgments", "first.tsv", "--judgments", fill("second.tsv"))
    assert "Raise --pool-depth" in draw("third.tsv", "--pool-depth", 2, *rounds, status=1).stderr


def test_no_budget_is_advised_once_every_pair_is_judged(draw):
    draw("all.tsv", "--pool-depth", 20)
    refusal = draw("more.tsv", "--budget", 9, "--judgments", fill("all.tsv"), status=1)
    assert "none to draw" in refusal.stderr


@given(st.integers(2, 7), st.integers(7, 200), st.floats(0, 1))
def test_assessors_get_equal_loads_and_the_stated_overlap(assessors, rows, overlap):
    shares = _share_out(rows, assessors, overlap)
    counts = Counter(row for share in shares for row in share)
    assert sorted(counts) == list(range(rows))
    assert Counter(counts.values())[2] == round(overlap * rows) == counts.total() - rows
    assert max(map(len, shares)) - min(map(len, shares)) <= 2


def test_the_assessors_sheets_join_into_the_whole_sample(cli, draw):
    draw("all.tsv", "--budget", 30)
    draw("team.tsv", "--budget", 30, "--assessors", 3, "--overlap", "20%")
    team = [fill(f"team-{n}.tsv") for n in (1, 2, 3)]
    assert [len(ids(a) & ids(b)) for a, b in combinations(team, 2)] == [2, 2, 2]
    assert read_judgments(team).grades == read_judgments([fill("all.tsv")]).grades
    cli("sample-qrels", *team, "--output", "joined.tsv")
    assert read_grades(Path("joined.tsv")) == read_grades(Path("all.tsv"))
    assert "join their sheets" in cli("compare", team[0], *RUNS, status=1).stderr


def test_refusals_write_nothing(cli, draw):
    Path("x-2.tsv").write_text("grades")
    assert "x-2.tsv exists" in draw("x.tsv", "--budget", 9, "--assessors", 2, status=1).stderr
    assert "needs --assessors" in draw("x.tsv", "--budget", 9, "--overlap", 0.2, status=1).stderr
    assert "not a share" in draw("x.tsv", "--budget", 9, "--overlap", 20, status=2).stderr
    assert "too few" in draw("y.tsv", "--budget", 9, "--assessors", 10, status=1).stderr
    other = snapshot("other", queries={"q1": "tides"}, qrels={"q1": {"d00": 1}})
    assert "lacks 2 of the queries" in draw("x.tsv", "--budget", 9, folder=other, status=1).stderr
    with pytest.raises(LongevalError, match="page needs `snapshot=`"):
        sample(RUNS, "x.html", budget=9)
    assert [path.name for path in Path().glob("[xy]*")] == ["x-2.tsv"]
    draw("page.html", "--budget", 9)
    with pytest.raises(LongevalError, match="the sheet that it saves"):
        read_judgments(["page.html"])


def test_a_snapshot_with_withheld_labels_gives_the_same_draw(draw):
    draw("blind.tsv", "--budget", 12, folder=snapshot("hidden/snapshot-1", withhold="secret"))
    draw("open.tsv", "--budget", 12)
    assert Path("blind.tsv").read_bytes() == Path("open.tsv").read_bytes()


SOURCE = """
from longeval_cli import BaseDocumentSource, DocumentRecord, DocumentSourceError

class Flaky(BaseDocumentSource):
    retry_seconds, failures = 0, {}

    def fetch_batch(self, ids):
        self.failures -= 1
        if self.failures >= 0:
            raise DocumentSourceError("busy")
        return [DocumentRecord(name, "Fetched", None, "Body") for name in ids if name != "d18"]

source = Flaky()
"""


def test_a_source_has_the_texts_that_the_snapshot_lacks(draw):
    folder = snapshot("small", documents=DOCUMENTS[:2])
    pool = ("sheet.tsv", "--pool-depth", 2)
    assert "--source" in draw(*pool, folder=folder, status=1).stderr
    Path("down.py").write_text(SOURCE.format(3))
    assert "busy" in draw(*pool, "--source", "down.py", folder=folder, status=1).stderr
    Path("flaky.py").write_text(SOURCE.format(2))
    assert "no text" in draw(*pool, "--source", "flaky.py", folder=folder).stderr
    rows = read_pairs(Path("sheet.tsv")).values()
    assert {row["doc_id"]: (row["doc_title"], row["doc_abstract"]) for row in rows} == {
        "d00": ("Title 0", "Text"),
        "d01": ("Title 1", "Text"),
        "d18": ("", ""),
        "d19": ("Fetched", "Body"),
    }


def test_the_other_draws_of_a_stratum_stand_for_a_pass(cli):
    pairs = [Pair("q", "a"), Pair("q", "b", 1), Pair("q", "c", 2, 2, 6), Pair("q", "d", 2, 2, 6)]
    path = sheet(Path("sheet.tsv"), dict(zip(pairs, ["1", "?", "1", "?"], strict=True)))
    Path("run").write_text("".join(f"q Q0 {d} 0 {-n} x\n" for n, d in enumerate("abcdefgh")))
    sample_qrels(path, "weighted.tsv")
    for name in ("weighted.tsv", path):
        result = cli("compare", name, "run", "-m", "P.10", "--json")
        mean = json.loads(result.stdout)["systems"]["run"]["measures"]["est_P_10"]["mean"]
        assert mean == pytest.approx((1 + 6) / 10)
    assert "stand for 1. The other 1 " in result.stderr


def test_agreement_reads_sheets_exports_and_a_models_grades(draw):
    draw("team.xlsx", "--pool-depth", 2, "--assessors", 2, "--overlap", 1)
    fill("team-1.xlsx", lambda pair: {"q1": 1, "q2": 0, "q3": ""}[pair.topic])
    fill("team-2.xlsx", lambda pair: "?" if pair.document == "d00" else 1)
    result = agreement("team-1.xlsx", "team-2.xlsx")
    assert result.confusion.counts == [[3, 1], [3, 1], [0, 0]]  # B gives only the grade 1
    Path("quepid.csv").write_text("query,docid,rating\nthe moon,d00,1\nTides,d01,0\n")
    for other in ("team-1.xlsx", f"{SNAPSHOT}/qrels.trec.gz"):
        assert agreement("quepid.csv", other).pairs.both == 2
    write_model_grades(Path("model.tsv"), "m", {("q1", "d00"): 1, ("q2", "d00"): 0})
    assert agreement("team-1.xlsx", "model.tsv").kappa.binary == 1
    write_model_grades(Path("model.tsv"), "m", {("q1", "d00"): 0.4})
    with pytest.raises(LongevalError, match="whole grades"):
        agreement("team-1.xlsx", "model.tsv")


@pytest.mark.parametrize("name", ["sheet.tsv", "weighted.tsv"])
def test_the_files_of_0_1_0_open(cli, name):
    judgments = read_judgments([OLD / name], open_snapshot(snapshot()))
    assert judgments.grades == {
        "q1": {"d1": 1, "d2": 2, "d4": 1, "d6": 0},
        "q2": {"d1": 1, "d2": 2, "d3": 0, "d5": 2},
    }
    result = json.loads(cli("compare", OLD / name, OLD / "run.txt", "-m", "P.5", "--json").stdout)
    assert result["systems"]["sampling"]["measures"]["est_P_5"]["mean"] == (1 + 1 + 2) / 5
