import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    MARCH,
    click,
    load,
    search,
    selected,
    sessions,
    stored_log,
    write_filter,
    write_log,
)

from longeval_cli import import_logs, load_parser, query_id
from longeval_cli.store import log, segments

LOG = [search("s1", "cats", [1, 2, 3]), click("s1", 2)]


def imported(tool, command, *arguments, status=0):
    result = tool(command, *arguments, "--parser", "longeval", "--json", status=status)
    return json.loads(result.stdout)


def test_a_query_id_ignores_case_width_and_spacing():
    cats = "d936608baaacc6b762c14b0c356026fba3b84e77d5b22e86f2fc29d3da09c675"
    assert {query_id(text) for text in ("cats", " Cats\n", "ＣＡＴＳ")} == {cats}


def test_a_file_under_another_path_changes_nothing(tool, db):
    load(tool, LOG)
    before = stored_log(db), segments.view(db).digest
    again = imported(tool, "import-clicks", Path("log.jsonl").resolve())
    assert again["interactions"] == {"new": 0, "known": 1, "conflicts": 0, "forgotten": 0}
    assert (stored_log(db), segments.view(db).digest) == before


def test_a_rotated_log_under_an_old_name_is_imported(tool):
    load(tool, LOG)
    load(tool, [search("s2", "cats", [1, 2, 3], MARCH + 9), click("s2", 3, MARCH + 10)])
    write_filter()
    assert [s["clicks"] for s in sessions(tool)] == [[0, 1, 0], [0, 0, 1]]


def test_clicks_may_come_before_their_searches(tool):
    load(tool, LOG[1:])
    load(tool, LOG[:1])
    write_filter()
    assert sessions(tool)[0]["clicks"] == [0, 1, 0]


def test_an_offset_is_converted(tool):
    times = {"february": "2025-03-01T01:30:00+02:00", "march": "2025-04-01T01:30:00+02:00"}
    load(tool, [search(text, text, [1], time) for text, time in times.items()])
    assert selected(tool, write_filter()) == ["march"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"date": 17', "invalid-json"),
        (b"[" * 100_000, "invalid-json"),
        (search("x", "q", "123"), "invalid-ranking"),
        (search("x", "q", ["a b"]), "invalid-document-id"),
        (search("x", "q", ["a\u00a0b"]), "invalid-document-id"),
        (search("x", "q", [1, None]), "invalid-document-id"),
        (search("x", "q", [True]), "invalid-document-id"),
        (search("x", "q", ["a", ""]), "invalid-document-id"),
        (search("x", "q", list(range(10_001))), "ranking-too-long"),
        (search("x", " ", [1]), "invalid-search-record"),
        (search(None, "q", [1]), "invalid-search-record"),
        (search("x", "q", [1], "01/03/2025"), "invalid-timestamp"),
        (search("x", "q", [1], 1e30), "invalid-timestamp"),
        (search("x", "q", [1], "0001-01-01T00:00:00+23:00"), "invalid-timestamp"),
        (search("x", "q", [1], "2025-02-30T00:00:00Z"), "invalid-timestamp"),
        ({"date": 1, "trackId": "nohyphen"}, "malformed-track-id"),
        (click("undefined", 1), "undefined-search-id"),
        (click("s1", "undefined"), "undefined-document-id"),
        (click("s1", 1, type=["a"]), "interaction-type-not-accepted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_reported_and_the_rest_imported(tool, db, line, reason):
    lines = [r if isinstance(r, bytes) else json.dumps(r).encode() for r in (LOG[0], line, LOG[1])]
    Path("log").write_bytes(b"\n".join(lines))
    said = [
        tool(f"import-{k}", "log", "--parser", "longeval").stderr for k in ("queries", "clicks")
    ]
    assert f"log, line 2: {reason}" in "".join(said)
    assert [len(rows) for rows in stored_log(db).values()] == [1, 1, 1]


@pytest.mark.parametrize(
    "search_id", ["s1", "a" * 32, "s-1-x", "123e4567-e89b-12d3-a456-426614174000"]
)
@pytest.mark.parametrize("doc", ["FBIS3-10082", "7", "a-b-c"])
def test_ids_with_hyphens_are_linked(tool, search_id, doc):
    load(tool, [search(search_id, "q", ["other", doc]), click(search_id, doc)])
    write_filter()
    assert sessions(tool)[0]["clicks"] == [0, 1]
    assert json.loads(tool("database-status", "--json").stdout)["counts"]["interactions"] == 1


@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n \n"])
def test_line_ends_and_a_bom_make_no_difference(tool, end):
    Path("log").write_bytes(("\ufeff" + "".join(json.dumps(r) + end for r in LOG)).encode())
    result = imported(tool, "import-queries", "log")
    assert (result["searches"]["new"], result["rejected"]) == (1, {})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("parser", ["longeval", "ubi", "yandex"])
def test_bytes_that_do_not_fit_the_encoding_refuse_the_file(tool, db, parser, encoding):
    record = search("s", "X", [1]) | {"query_id": "s", "user_query": "X", "timestamp": MARCH}
    line = "0\t0\tQ\tX\t0\t1" if parser == "yandex" else json.dumps(record)
    Path("log").write_text(f"{line}\n{line.replace('X', 'café')}\n", encoding)
    assert "`encoding`" in tool("import", "log", "--parser", parser, status=1).stderr
    assert not stored_log(db)["searches"] and not log.unfinished(db)
    tool("import", "log", "--parser", parser, "--encoding", encoding)
    assert sorted(row[2] for row in stored_log(db)["searches"]) == ["X", "café"]


def test_of_two_records_of_one_search_the_earliest_stays(tool, db):
    load(tool, [search("s1", "q", [2], MARCH + 5)])
    write_log("b", [search("s1", "q", [1]), search("s2", "Later", [1], MARCH + 9)])
    assert imported(tool, "import-queries", "b")["searches"] == {
        "new": 1,
        "known": 0,
        "conflicts": 1,
        "forgotten": 0,
    }
    assert stored_log(db)["searches"][0][-1] == "1"


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_searches_at_one_moment_the_one_with_results_stays(tool, db, order):
    for twin in [search("s1", "a", []), search("s1", "a", [7])][::order]:
        load(tool, [twin])
    assert stored_log(db)["searches"][0][-1] == "7"


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ({"x": 1}, ["--strict"]),
        ({"x": 1}, ["--max-errors", 0]),
        (LOG[0] | {"serp": []}, ["--strict"]),
    ],
)
def test_an_abandoned_import_leaves_nothing(tool, db, extra, options):
    tool(
        "import-queries",
        write_log("log", [*LOG, extra]),
        "--parser",
        "longeval",
        *options,
        status=1,
    )
    assert not stored_log(db)["searches"] and not log.unfinished(db)


def test_limit_counts_accepted_records(tool, db):
    write_log("log", [{"x": 1}, *(search(f"s{n}", "q", [1]) for n in range(9))])
    assert imported(tool, "import-queries", "log", "--limit", 4)["searches"]["new"] == 4
    assert not log.unfinished(db)


def test_later_stages_refuse_until_an_interrupted_import_is_repeated(tool):
    load(tool, LOG)
    Path("stop.py").write_text("def parser(line):\n    raise KeyboardInterrupt\n")
    tool("import-clicks", "log.jsonl", "--parser", "stop.py", status=1)
    refusal = tool("export", "queries", write_filter(), "--output", "q.tsv", status=1).stderr
    assert "log.jsonl" in refusal and "longeval-cli import-clicks" in refusal
    tool("import-clicks", Path("log.jsonl").resolve(), "--parser", "longeval")
    assert selected(tool) == ["cats"]


STATEFUL = """
from longeval_cli import BaseLogParser, Interaction, Search

class Parser(BaseLogParser):
    latest = None

    def parse(self, line):
        kind, value = line.split()
        if kind == "Q":
            self.latest = value
            return Search(value, "2025-03-02", value, ["a", "b"])
        return Interaction(self.latest, value, "2025-03-02", "click")

parser = Parser()
"""


def test_a_plugin_keeps_state_within_a_file_only(tool):
    Path("parser.py").write_text(STATEFUL)
    Path("1").write_text("Q one\nC b\noops\n")
    Path("2").write_text("C a\nQ two\n")
    tool("import-queries", "1", "2", "--parser", "parser.py")
    said = tool("import-clicks", "1", "2", "--parser", "parser.py").stderr
    assert "1, line 3: parser-error: parser.py, line 8: ValueError" in said
    assert "2, line 1: undefined-search-id" in said
    write_filter()
    assert [s["clicks"] for s in sessions(tool)] == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\ndef parser(:", "p.py, line 2: not valid Python"),
        ("\nimport nowhere", "p.py, line 2: ModuleNotFoundError"),
        ("x = 1", "must define a top-level `parser`"),
        ("parser = 3", "should be a function"),
        ("def parser(line):\n    return oops", "p.py, line 2: NameError"),
        ("def parser(line):\n    return {'id': 1}", "The parser returned {'id': 1}"),
    ],
)
def test_a_bad_plugin_is_named_with_the_place(tool, code, message):
    Path("p.py").write_text(code)
    assert (
        message
        in tool("import-queries", write_log("log", LOG), "--parser", "p.py", status=1).stderr
    )


ids, times = st.sampled_from("abc"), st.integers(MARCH - 1, MARCH + 1)  # in two months
texts = st.sampled_from(["cat", "Cat", "CAT", "dog", "é", "É"])
records = st.builds(search, ids, texts, st.lists(st.integers(1, 3), max_size=2), times, ids)
records |= st.builds(click, ids, st.integers(1, 3), times)


@settings(max_examples=15)
@given(st.lists(records, min_size=1, max_size=12), st.data())
def test_order_overlap_and_batch_size_make_no_difference(db, tmp_path, all_records, data):
    def result(files, batch_size):
        log.clear(db)
        for file in files:
            path = write_log(tmp_path / "log", file)
            import_logs(db, [path], load_parser("longeval"), batch_size=batch_size)
        return stored_log(db) | {"march": segments.view(db, MARCH * 10**6).digest}

    mixed = data.draw(st.permutations(all_records))
    cut = data.draw(st.integers(0, len(mixed)))
    once = result([all_records], 1000)
    assert result([mixed[cut:], mixed[: cut + 1]], data.draw(st.integers(1, 3))) == once
    earliest = {}
    for record in sorted(all_records, key=lambda record: -record["date"]):
        if "query" in record:
            earliest[record["search_id"], record["query"], record["uid"]] = record["date"] * 10**6
    assert len({row[0] for row in once["searches"]}) == len(once["searches"]) == len(earliest)
    assert {(row[0].split("\t")[0], *row[2:4]): row[1] for row in once["searches"]} == earliest
