import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    MARCH,
    SHARED,
    click,
    contents,
    load,
    search,
    selected,
    sessions,
    write_filter,
)


def asked(query, users):
    return [search(f"{query}{n}", query, [1], MARCH + n, user) for n, user in enumerate(users)]


def test_the_default_gate_needs_five_users_and_no_personal_data(tool):
    outside = search("late", "four", [1], "2025-04-01", "e")
    load(
        tool,
        [*asked("five", "abcde"), *asked("four", "abcdd"), outside, *asked("me@x.org", "abcde")],
    )
    assert selected(tool, write_filter(privacy=None)) == ["five"]


def test_the_review_sheet_starts_with_the_most_searched(tool):
    load(tool, [*asked("few", "ab"), *asked("one fan", "aaa"), *asked("many", "abc")])
    selected(tool, write_filter())
    rows = [line.split("\t")[1:] for line in Path("selected.tsv").read_text().splitlines()]
    assert rows[0] == ["query", "searches", "users"]
    assert rows[1:] == [["many", "3", "3"], ["one fan", "3", "1"], ["few", "2", "2"]]


def test_a_summary_from_an_older_gate_is_not_reused(tool, monkeypatch):
    load(tool, [*asked("cats", "abcde"), *asked("13812345678", "abcde")])
    with monkeypatch.context() as older:
        older.setattr("longeval_cli.selection.personal_data.VERSION", 1)
        older.setattr("longeval_cli.selection.personal_data.is_phone_number", lambda _: False)
        assert selected(tool, write_filter(privacy=None)) == ["13812345678", "cats"]
    assert selected(tool) == ["cats"]


def test_a_bot_is_no_user(tool):
    load(tool, asked("q", [*"abcd", *["bot"] * 10]))
    tool("classify", "--filter", write_filter("sessions: {exclude: {bot: bot}}", privacy=None))
    error = tool("export", "queries", "filter.yaml", "--output", "q.tsv", status=1).stderr
    rows = [line.split() for line in error.splitlines()]
    assert ["dates", "1", "14", "0"] in rows and [
        "privacy:",
        "min_users",
        "5",
        "0",
        "0",
        "0",
    ] in rows
    assert "lower `min_users`" in error and not Path("q.tsv").exists()


def test_only_the_snapshots_queries_are_exported(tool):
    times = {"before": MARCH - 1, "first": MARCH, "after": "2025-04-01"}
    load(tool, [search(text, text, [1], time) for text, time in times.items()])
    assert selected(tool, write_filter()) == ["first"]


@pytest.mark.parametrize("types", ["[clik]", "[click, get-pfd]"])
def test_a_misspelt_click_type_lists_those_present(tool, types):
    load(tool, [search("s", "q", [1]), click("s", 1), click("s", 1, type="get-pdf")])
    error = tool("export", "clicks", "out", "--filter", write_filter(click_types=types), status=1)
    assert "click (1), get-pdf (1)" in error.stderr and not Path("out").exists()


def test_a_formula_stays_text_in_the_sheet(tool):
    load(tool, [search(text, text, [1]) for text in ("=cmd|x", "+1", "@a", "a=b")])
    assert selected(tool, write_filter()) == ["'+1", "'=cmd|x", "'@a", "a=b"]


def test_the_click_export_in_full(tool):
    searches = [
        search("b", "Cats", ['a"\\', "é", 'a"\\'], MARCH + 0.25, "secret"),
        search("a", "cats", [7], MARCH + 0.25, None),
        search("c", "cats", [], MARCH + 1, "secret"),
    ]
    load(tool, [*searches, click("b", 'a"\\'), click("b", 'a"\\', MARCH + 9), click("b", 99)])
    write_filter()
    common = {
        "query_id": "d936608baaacc6b762c14b0c356026fba3b84e77d5b22e86f2fc29d3da09c675",
        "timestamp": "2025-03-01T00:00:00.250000+00:00",
    }
    assert sessions(tool) == [
        common
        | {
            "result_id": 1,
            "search_session_id": None,
            "doc_ids": ["7"],
            "positions": [1],
            "clicks": [0],
        },
        common
        | {
            "result_id": 2,
            "search_session_id": "1",
            "doc_ids": ['a"\\', "é", 'a"\\'],
            "positions": [1, 2, 3],
            "clicks": [1, 0, 0],
        },
    ]
    manifest = json.loads(Path("sessions/manifest.json").read_text())
    assert manifest["counts"] == {
        "query_sessions": 2,
        "items": 4,
        "clicks": 1,
        "skipped": {"malformed_items": 1},
        "unmatched_interactions": 1,
    }
    assert "Not for publication" in manifest["notice"]
    assert (
        "not empty"
        in tool("export", "clicks", "sessions", "--filter", "filter.yaml", status=1).stderr
    )


def test_batches_make_no_difference_to_the_export(tool):
    records = [
        search(f"s{n}", f"q{n % 3}", [n, 1], MARCH + n * 7 % 10, f"u{n % 4}") for n in range(30)
    ]
    load(tool, [*records, click("s3", 1)])
    write_filter()
    found, whole = sessions(tool, "--shard-size", 7), contents("sessions")
    in_order = sorted(records, key=lambda record: (record["date"], record["search_id"]))
    assert [int(session["doc_ids"][0]) for session in found] == [r["serp"][0] for r in in_order]
    sessions(tool, "--shard-size", 7, "--batch-size", 4)
    assert contents("sessions") == whole


def test_the_log_is_read_again_only_when_the_snapshots_own_part_changes(tool, monkeypatch):
    load(tool, [search("s1", "cats", [1]), click("s1", 1), search("s2", "dogs", [1])])
    tool("classify", "--filter", write_filter("queries: {min: {clicks: 1}}"))
    load(tool, [search("s3", "dogs", [1], "2025-04-02"), click("s3", 1, "2025-04-02")])
    with monkeypatch.context() as closed:
        closed.delattr("longeval_cli.selection.summaries.open_plan")
        assert selected(tool) == ["cats"]
    load(tool, [click("s2", 1, "2025-04-02")])
    assert selected(tool) == ["cats", "dogs"]


@pytest.mark.shared("bench/make_log.py")
def test_the_counts_of_the_original(cli):
    subprocess.run([sys.executable, SHARED / "bench/make_log.py", "100000", "."], check=True)
    rules = Path("original.yaml")
    rules.write_text((SHARED / "bench/filter.yaml").read_text() + "max_searches_per_user: null\n")
    for command in ("import-queries", "import-clicks"):
        cli(command, "logs", "--parser", "longeval")
    verdicts = {
        r["name"]: r["verdicts"]
        for r in json.loads(cli("classify", "--filter", rules, "--json").stdout)
    }
    assert [verdicts[name] for name in ("is-boolean", "bot", "click-delay")] == [19_835, 50, 625]
    export = json.loads(cli("export", "clicks", "out", "--filter", rules, "--json").stdout)
    assert export["funnel"][-1]["queries"] == 10_372
    assert list(export["counts"].values())[:3] == [83_667, 836_670, 49_762]
