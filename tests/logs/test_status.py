import json

from support import MARCH, click, load, search

from longeval_cli.selection.health import database_status
from longeval_cli.store import bulk, log, tables

APRIL = MARCH + 31 * 86400


def status(tool):
    return json.loads(tool("database-status", "--json").stdout)


def ranks(found):
    return [(rank["rank"], rank["shown"], rank["clicked"]) for rank in found["ranks"]]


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
    load(tool, [*searches, *twice, click("b", 2, APRIL + 9), click("c", 9), click("lost", 1)])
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
    assert database_status(db, page=1) == database_status(db)


def test_impressions_later_pages_and_alternative_readings(tool, db):
    searches = [("a", 0, "q", "", "", 1, ""), ("b-1", 0, "q", "", "", 11, "x y")]
    interactions = [
        ("a", "x", "impression", 1, 0, 1, ""),
        ("a", "z", "impression", 1, 0, 3, ""),
        ("lost", "z", "impression", 1, 0, 3, ""),
        ("a", "z", "click", 2, 0, -1, ""),
        ("b", "1-y", "click", 2, 0, -1, ""),
        ("b-1", "y", "click", 2, 1, -1, ""),
    ]
    bulk.load(db, tables.searches, searches)
    bulk.load(db, tables.interactions, interactions)
    found = status(tool)
    assert ranks(found) == [(1, 1, 0), (3, 1, 1), (11, 1, 0), (12, 1, 1)]
    assert (found["clicks"], found["clicks_without_search"], found["clicks_not_shown"]) == (2, 0, 0)


def test_an_unfinished_import_and_control_characters(tool, db):
    bulk.load(db, tables.interactions, [("a", "x", "\x1b[2J", 1, 0, -1, "")])
    log.mark_unfinished(db, [("big.jsonl", "searches")])
    printed = tool("database-status").stdout
    assert "Unfinished import: big.jsonl" in printed
    assert r"\x1b[2J" in printed
