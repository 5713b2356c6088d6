import json

import pytest

from longeval_cli.evaluation.trec import fields
from longeval_cli.evaluation.validation import validate

QRELS = "q1 0 d1 1\nq1 0 d2 0\n"
RUN = "q1 Q0 d1 1 2 t\nq1 Q0 d2 2 1 t\n"
PAIR = ("validate", "--qrels", "qrels", "--run", "run")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(qrels=None, run=None, **settings):
        given = {name: text for name, text in (("qrels", qrels), ("run", run)) if text is not None}
        for name, text in given.items():
            (tmp_path / name).write_bytes(text.encode("utf-8", "surrogateescape"))
        return validate(**{name: name for name in given}, **settings)

    return check


def ranked(*ranks):
    return "".join(f"q1 Q0 d{n} {rank} {-rank} t\n" for n, rank in enumerate(ranks))


def codes(report):
    return " ".join(f"{f.code}{f':{f.line}' if f.line else ''}" for f in report.findings)


@pytest.mark.parametrize("block", [11, 1 << 19])
@pytest.mark.parametrize(
    ("qrels", "run", "expected"),
    [
        (None, "q1 Q0 d1 1 t", "malformed_row:1 empty_run"),
        (None, RUN + "q1 Q0 d 3 3 0 t\nq1 Q0 d4 4 0 t more", "malformed_row:3 malformed_row:4"),
        (None, "q1 Q0 d1 x y t\nq1 Q0 d2 2 nan t", "invalid_rank:1 invalid_score:2"),
        *((None, f"q1 Q0 d {r} 1 t", "invalid_rank:1") for r in ("-1", "1.0", "1+", "9" * 99)),
        (None, RUN + "\n# c\nq1 Q0 d1 3 0 t", "duplicate_run_document:5"),
        ("# only\n", None, "empty_qrels"),
        (QRELS + "q1 0 d\udce9 1", None, "file_read_error:3"),
        ("q\0", None, "file_read_error empty_qrels"),
        ("# A: x\n#a:x\n" + QRELS + " # a: y", None, "conflicting_metadata:5"),
        ("q1 0 a inf\nq1 0 b 1e10\nq1 0 c 2.0", None, "invalid_relevance:1 invalid_relevance:2"),
        (
            QRELS + "q1 0 d1 1\nq1 0 d3 1.5\nq1 0 d4",
            None,
            "malformed_row:5 duplicate_judgement:3 non_integer_relevance:4",
        ),
        (QRELS, "a Q0 d1 1 1 t", "unknown_query missing_query no_common_query"),
        ("# task: a\n" + QRELS, "# task: b\n" + RUN, "task_mismatch"),
    ],
)
def test_errors(check, monkeypatch, block, qrels, run, expected):
    monkeypatch.setattr(fields, "BLOCK_BYTES", block)
    report = check(qrels, run)
    assert (codes(report), report.ok) == (expected, False)


@pytest.mark.parametrize(
    ("qrels", "run", "expected", "flag"),
    [
        (QRELS, RUN, "", None),
        (None, ranked(0, 1, 2), "", None),
        (QRELS + "q2 0 d1 1", RUN, "missing_query", "require_query_coverage"),
        (QRELS, RUN + "q2 Q0 d1 1 1 t", "unknown_query", "require_query_coverage"),
        (QRELS, RUN + "q1 Q0 d3 3 0 t", "unjudged_document", "require_judged"),
        (None, ranked(2, 1, 1, 1), "duplicate_rank out_of_order_ranks", "strict_ranks"),
        (None, ranked(2, 9), "unusual_rank_base", "strict_ranks"),
        (None, ranked(1, 3, 5), "non_contiguous_ranks", "strict_ranks"),
        (None, "q Q0 a 1 1 t\nq Q0 b 2 2 t", "rank_score_mismatch", None),
        (None, "q Q0 a 1 1.00000002 t\nq Q0 b 2 1.00000001 t", "single_precision_tie", None),
        (QRELS, "q1 Q0 d2 1 0 t\nq1 Q0 d1 2 -0.0 t", "score_tie", None),
        (QRELS + "q1 0 d3 0", RUN + "q1 Q0 d3 3 1 t", "", None),
        (QRELS + "q2 0 a 0\nq2 0 b -1", None, "no_relevant_document", None),
        (QRELS, "q1 Q0 z 1 1 t", "unjudged_document no_judged_document", "require_judged"),
    ],
)
def test_warnings_and_the_flags_that_make_them_errors(check, qrels, run, expected, flag):
    report = check(qrels, run)
    assert (codes(report), report.ok) == (expected, True)
    assert not flag or not check(qrels, run, **{flag: True}).ok


def test_rank_findings_follow_the_topics_first_appearance(check):
    report = check(run="b Q0 x 3 1 t\na Q0 x 1 1 t\nb Q0 y 2 2 t\na Q0 y 1 1 t\n")
    assert [(found.query_id, found.code) for found in report.findings] == [
        ("b", "unusual_rank_base"),
        ("b", "out_of_order_ranks"),
        ("a", "duplicate_rank"),
    ]


@pytest.mark.parametrize(
    ("judged", "retrieved", "cause"),
    [
        ("1 0 7", "q1 Q0 7", "Query ids seem to have the prefix 'q' only in the run"),
        ("001 0 7", "1 Q0 7", "the prefix '00' only in the qrels"),
        ("1 0 doc7", "1 Q0 7", "Document ids seem to have the prefix 'doc' only in the qrels"),
        ("1 0 7", "1 Q0 7.0", "the suffix '.0' only in the run"),
        ("1 0 D7", "1 Q0 d7", "letter case"),
        ("1 0 doc_7", "1 Q0 d7", "different prefixes: 'd7' in the run, 'doc_7' in the qrels"),
        ("1 0 d7", '1 Q0 "d7"', "quotes"),
        ("1 0 a 1\n1 0 \xe9", "1 Q0 a 0 2 t\n1 Q0 e\u0301", "Unicode form"),
        ("1 0 7", "1 Q0 17", None),
    ],
)
def test_says_how_ids_differ(check, judged, retrieved, cause):
    report = check(f"{judged} 1", f"{retrieved} 1 1 t")
    found = [f.message for f in report.findings if f.code == "id_mismatch"]
    assert cause in found[0] if cause else not found


def test_expected_task(check):
    report = check(QRELS, "# Task: b \n" + RUN, expected_task="a")
    assert codes(report) == "missing_task_metadata unexpected_task"
    assert check(run="# task: a\n" + RUN, expected_task="a").ok


def test_text_counts_the_rest_and_json_holds_all(check, cli):
    check(QRELS + "q1 0 d0 x\n", "# task: []\n" + ranked(*range(20)))
    lines = cli(*PAIR, status=1).stdout.splitlines()
    assert lines[:3] == [
        "NECS run validation: FAIL",
        "qrels=1 queries/2 judgements; run=1 queries/20 entries",
        "errors=1 warnings=18",
    ]
    assert lines[3].startswith("[ERROR] invalid_relevance (qrels, line 3): query=q1 document=d0 ")
    assert lines[4].startswith("[WARNING] unjudged_document: query=q1 document=d0 ")
    assert lines[9:] == ["... and 13 more unjudged_document warnings"]
    text = cli(*PAIR, "--format", "json", status=1).stdout
    report = json.loads(text)
    assert text == json.dumps(report, indent=2, sort_keys=True) + "\n"
    assert (len(report["issues"]), report["ok"]) == (19, False)
    assert report["metadata"] == {"qrels": {}, "run": {"task": "[]"}}
    assert report["issues"][-1]["document_id"] == "d19"


def test_exit_statuses(check, cli):
    check(QRELS + "q1 0 d3 0.5", RUN)
    assert json.loads(cli("validate", "--run", "-", "--json", stdin=RUN).stdout)["issues"] == []
    assert "file_read_error (absent)" in cli("validate", "--run", "absent", status=1).stdout
    cli(*PAIR, status=1)
    assert "`eval` refuses" in cli(*PAIR, "--allow-float-grades").stdout
    cli("validate", status=2)
    cli("validate", "--run", "run", "--require-judged", status=2)


def test_snapshot(check, cli, tmp_path):
    check(run=RUN)
    command = ("validate", "--run", "run", "--snapshot", tmp_path)
    (tmp_path / "queries.tsv").write_text("q1\tcats\nq2\tdogs\n")
    output = cli(*command).stdout
    assert "missing_snapshot_query: query=q2" in output
    assert "snapshot_without_documents" in output
    cli(*command, "--require-query-coverage", status=1)
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/1.jsonl").write_text('{"id": "d1"}\n')
    output = cli(*command, status=1).stdout
    assert "errors=1 " in output
    assert "unknown_snapshot_document: query=q1 document=d2" in output
    report = check(run=RUN, queries=["1"])
    assert codes(report) == "unknown_snapshot_query missing_snapshot_query id_mismatch"


def test_a_query_whose_scores_are_all_equal_is_named(check):
    scores = {"flat": (1, 1, 1), "tied": (2, 1, 1), "pair": (1, 1)}
    rows = (f"{q} Q0 d{n} {n} {s} t\n" for q in scores for n, s in enumerate(scores[q]))
    report = check(None, "".join(rows))
    assert [(f.code, f.query_id) for f in report.findings] == [("equal_scores", "flat")]


def test_a_relevant_document_outside_the_snapshot_is_named(check):
    report = check(QRELS + "q1 0 d8 0\nq1 0 d9 1\n", RUN, documents={"d1", "d2"})
    assert [(f.severity, f.document_id) for f in report.findings] == [("warning", "d9")]


@pytest.mark.parametrize("runs", [("bad", "good"), ("good", "bad")])
def test_every_run_is_checked(cli, tmp_path, runs):
    (tmp_path / "bad").write_text("q1 Q0 d1 1 nan t\n")
    (tmp_path / "good").write_text(RUN)
    printed = cli("validate", "--run", runs[0], "--run", runs[1], status=1).stdout
    assert "bad <==\nNECS run validation: FAIL" in printed
    assert "good <==\nNECS run validation: PASS" in printed
