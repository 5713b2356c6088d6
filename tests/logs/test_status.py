import json

import pyarrow as pa
from support import MARCH, click, load, search, write_log

from longeval_cli import Interaction, Search, import_logs
from longeval_cli.logs.merger import open_merger
from longeval_cli.logs.records import FunctionParser
from longeval_cli.store import log, segments

APRIL = MARCH + 31 * 86400


def status(tool):
    return json.loads(tool("database-status", "--json").stdout)


def ranks(found):
    return [(rank["rank"], rank["shown"], rank["clicked"]) for rank in found["ranks"]]


def store(db, *records):
    import_logs(db, [write_log("one-line", [0])], FunctionParser(lambda _: records))


def test_an_empty_database(tool, db):
    assert "No searches." in tool("database-status").stdout
    found = status(tool)
    assert (found["first_search"], found["months"], found["clicks"]) == (None, [], 0)


def test_months_ranks_and_clicks_that_do_not_fit(tool, db):
    searches = [
        search("a", "cats", [1, 2, 3]),
        search("b", "cats", [1, 2], APRIL - 1),
        search("c", "dogs", [], APRIL),
    ]
    twice = [click("a", 1), click("a", 1, type="pdf")]
    later = [click("b", 2, APRIL + 9), click("c", 9, APRIL + 9)]
    load(tool, [*searches, *twice, *later, click("lost", 1)])
    found = status(tool)
    assert found["first_search"] == "2025-03-01T00:00:00+00:00"
    assert found["last_search"] == "2025-04-01T00:00:00+00:00"
    assert [tuple(month.values()) for month in found["months"]] == [
        ("2025-03", 2, 3),
        ("2025-04", 1, 1),
    ]
    assert found["interaction_types"] == {"click": 4, "pdf": 1}
    assert ranks(found) == [(1, 2, 1), (2, 2, 1), (3, 1, 0)]
    assert (found["clicks"], found["clicks_without_search"], found["clicks_not_shown"]) == (5, 1, 1)
    assert "50.0%" in tool("database-status").stdout


def test_impressions_later_pages_and_alternative_readings(tool, db):
    store(
        db,
        Search("a", 0, "q"),
        Search("b-1", 0, "q", ["x", "y"], first_rank=11),
        Interaction("a", "x", 1, "impression", 1),
        Interaction("a", "z", 1, "impression", 3),
        Interaction("lost", "z", 1, "impression", 3),
        Interaction("a", "z", 2, "click"),
        Interaction("b", "1-y", 2, "click"),
        Interaction("b-1", "y", 2, "click", alternative=True),
    )
    found = status(tool)
    assert ranks(found) == [(1, 1, 0), (3, 1, 1), (11, 1, 0), (12, 1, 1)]
    assert (found["clicks"], found["clicks_without_search"], found["clicks_not_shown"]) == (2, 0, 0)


def test_a_context_field_lists_its_ten_commonest_values(tool, db):
    values = ['"é"'] * 3 + ["z"] * 2 + [*"abcdefghij"]
    searches = (Search(n, 0, "q", context={"a.b": value}) for n, value in enumerate(values))
    store(db, *searches, Search("plain", 0, "q"))
    [(name, found)] = status(tool)["context"].items()
    assert (name, found["searches"], found["values"]) == ("a.b", 15, 12)
    assert [*found["commonest"].items()] == [('"é"', 3), ("z", 2), *((v, 1) for v in "abcdefgh")]


def test_an_unfinished_import_and_control_characters(tool, db):
    row = {"search_id": "a", "doc_id": "x", "type": "\x1b[2J", "time": 1, "alternative": 0}
    with open_merger(db) as merger:  # no parser lets such a type through
        merger.add("interactions", pa.Table.from_pylist([row], segments.INTERACTIONS))
        merger.merge()
    log.mark_unfinished(db, [("big.jsonl", "searches")])
    printed = tool("database-status").stdout
    assert "Unfinished import: big.jsonl" in printed
    assert r"\x1b[2J" in printed
