"""A search is its id, query and user, and an interaction finds the right one."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARCH, click, search, write_log

from longeval_cli.logs.erasure import forget_user
from longeval_cli.logs.importer import import_logs
from longeval_cli.logs.parsers import load_parser
from longeval_cli.selection.inspection import sql
from longeval_cli.store import segments
from longeval_cli.store.database import open_database

DAY = 86400
MONDAY = [search("1", "dryer", [1, 2], MARCH, "ann"), click("1", 2, MARCH + 5)]
TUESDAY = [search("1", "tablet", [1, 2], MARCH + DAY, "bob"), click("1", 1, MARCH + DAY + 5)]
LATER = [search("1", "lamp", [1, 2], MARCH + 40 * DAY, "cy"), click("1", 2, MARCH + 40 * DAY)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(db, records):
    import_logs(db, [write_log("log.jsonl", records)], load_parser("longeval"))


def clicked(db):
    joined = "SELECT query, doc_id FROM searches JOIN interactions USING (search_id) ORDER BY ALL"
    return [tuple(row.values()) for row in sql(db, joined).to_pylist()]


@pytest.mark.parametrize(
    ("seconds", "user", "query"),
    [
        (-400 * DAY, None, None),
        (-120, None, "dryer"),
        (DAY // 2, None, "dryer"),
        (DAY - 120, None, "tablet"),
        (9 * DAY, None, "tablet"),
        (9 * DAY, "ann", "dryer"),
    ],
)
def test_whose_click_it_is(db, seconds, user, query):
    add(db, [MONDAY[0], TUESDAY[0], click("1", 1, MARCH + seconds) | {"uid": user}])
    assert clicked(db) == ([(query, "1")] if query else [])


def test_a_search_that_follows_at_once_does_not_take_the_click(db):
    add(db, [*MONDAY, search("1", "dryers", [1, 2], MARCH + 60, "ann")])
    assert clicked(db) == [("dryer", "2")]


def test_yandex_sessions_may_restart_in_each_file(db):
    Path("a").write_text("0\t0\tQ\t8\t0\t1\t2\n0\t9\tC\t2\n")
    Path("b").write_text("0\t0\tQ\t9\t0\t3\t4\n0\t7\tC\t3\n")
    import_logs(db, ["a", "b"], load_parser("yandex"))
    assert clicked(db) == [("8", "2"), ("9", "3")]


def test_a_later_month_leaves_the_digest(db):
    add(db, MONDAY + TUESDAY)
    dates = MARCH * 10**6, (MARCH + 20 * DAY) * 10**6
    before = segments.view(db, *dates).digest
    add(db, LATER)
    assert segments.view(db, *dates).digest == before


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.permutations(MONDAY + TUESDAY + LATER), st.integers(1, 5))
def test_the_order_of_imports_changes_nothing(records, cut):
    with open_database("sqlite://") as db:
        add(db, records[:cut])
        add(db, records[cut:])
        assert clicked(db) == [("dryer", "2"), ("lamp", "2"), ("tablet", "1")]


def test_forgetting_takes_one_search_of_an_id_for_good(db):
    with open_database("sqlite://") as never:
        add(never, MONDAY + LATER)
        expected = segments.view(never).digest
    add(db, MONDAY + TUESDAY + LATER)
    gone = forget_user(db, "bob")
    assert (gone.searches, gone.interactions) == (1, 1)
    for again in (TUESDAY[1:], MONDAY + TUESDAY + LATER):
        assert segments.view(db).digest == expected
        add(db, again)
    assert segments.view(db).digest == expected
