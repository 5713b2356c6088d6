import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    MARCH,
    click,
    contents,
    load,
    search,
    selected,
    stored_log,
    write_filter,
    write_log,
)

from longeval_cli.logs.erasure import forget_user
from longeval_cli.logs.importer import import_logs
from longeval_cli.logs.parsers import load_parser
from longeval_cli.store import segments, tables
from longeval_cli.store.database import open_database

ANN = "ann-4711"
OTHERS = [search("b", "cats", [1, 2], MARCH + 9, "bob"), click("b", 1, MARCH + 11)]
HERS = [
    search("a1", "CATS", [1, 2], user=ANN),
    search("a2", "rare illness", [2, 1], user=ANN),
    click("a1", 2),
    click("a2", 2),
    click("b", 2, MARCH + 12) | {"uid": ANN},
]


def forget(tool, user=ANN):
    return json.loads(tool("forget-user", user, "--json").stdout)


def run_import(tool, records):
    path = write_log("more.jsonl", records)
    return json.loads(tool("import", path, "--parser", "longeval", "--json").stdout)


def search_ids(db):
    return [row[0] for row in stored_log(db)["searches"]]


def test_the_others_stay_with_their_own_spelling(tool, db):
    load(tool, OTHERS + HERS)
    assert selected(tool, write_filter()) == ["CATS", "rare illness"]
    gone = forget(tool)
    assert (gone["searches"], gone["interactions"], gone["queries"]) == (2, 3, 1)
    assert gone["other_ids"] == ["bob"]
    assert selected(tool) == ["cats"]
    assert [row[:2] for row in stored_log(db)["interactions"]] == [("b", "1")]


def test_importing_again_changes_nothing(tool, db):
    load(tool, OTHERS + HERS)
    forget(tool)
    before = stored_log(db), segments.view(db).digest
    again = run_import(tool, OTHERS + HERS)
    assert again["searches"] == {"new": 0, "known": 1, "conflicts": 0, "forgotten": 2}
    assert again["interactions"] == {"new": 0, "known": 1, "conflicts": 0, "forgotten": 3}
    assert (stored_log(db), segments.view(db).digest) == before


def test_new_records_stay_out_in_any_order(tool, db):
    load(tool, OTHERS + HERS)
    forget(tool)
    before = stored_log(db)
    same_id_as_bobs = search("b", "secret", [1], user=ANN)
    for record in (click("n", 1), search("n", "secret", [1], user=ANN), click("n", 2)):
        run_import(tool, [record, same_id_as_bobs])
    assert stored_log(db) == before


def test_searches_that_only_a_click_ties_to_the_user(tool, db):
    owners = {"anonymous": None, "own": "browser", "shared": "browser", "bobs": "bob"}
    records = [search(name, name, [1, 2], user=user) for name, user in owners.items()]
    records += [click(name, 1) | {"uid": ANN} for name in owners]
    records += [click("shared", 2) | {"uid": "bob"}, search("unclicked", "q", [1], user="browser")]
    load(tool, records)
    assert forget(tool)["other_ids"] == ["bob", "browser"]
    assert search_ids(db) == ["bobs", "shared", "unclicked"]
    load(tool, records)
    assert search_ids(db) == ["bobs", "shared", "unclicked"]


def test_wrong_ids(tool, db):
    load(tool, [*HERS, search("x", "q", [1], user=None)])
    before = stored_log(db)
    assert "no user id" in tool("forget-user", " ", status=1).stderr
    assert "nothing was changed" in tool("forget-user", ANN.upper(), status=1).stderr
    assert (stored_log(db), db.count(tables.forgotten)) == (before, 0)
    assert not forget(tool)["already_forgotten"]
    assert "forgotten before" in tool("forget-user", ANN).stdout


def test_what_was_computed_is_stale(tool, db):
    load(tool, OTHERS + HERS)
    write_filter("sessions: {exclude: {odd: 1}}\n")
    Path("odd.py").write_text(
        "from longeval_cli import Classification, RowClassifier\n"
        "class Odd(RowClassifier):\n"
        "    name, level = 'odd', 'sessions'\n"
        "    def classify(self, row): return Classification.flag(False)\n"
        "classifiers = [Odd()]\n"
    )
    export = ["export", "snapshot", "filter.yaml", "out", "--scores", "s.parquet"]
    export += ["--discretizer", "any-click"]
    tool("classify", "--filter", "filter.yaml", "--classifier", "odd.py")
    tool("train", "filter.yaml", "--output", "s.parquet")
    forget(tool)
    assert not db.count(tables.verdicts)
    assert "stale" in tool(*export, status=1).stderr
    tool("classify", "--filter", "filter.yaml", "--classifier", "odd.py")
    assert "another selection" in tool(*export, status=1).stderr


def test_a_build_is_redone_and_its_database_holds_no_trace(cli):
    write_log("logs/log.jsonl", OTHERS + HERS)
    write_log("documents.jsonl", [{"id": "1", "title": "cats"}, {"id": "2", "title": "illness"}])
    write_filter("sessions: {exclude: {bot: bot}}\n")
    Path("c.yaml").write_text(
        "logs: logs\nsource: documents.jsonl\nsnapshots: [filter.yaml]\n"
        "labels: {discretizer: any-click}\nbaselines: bm25\n"
    )
    file = Path("out/private/longeval.sqlite3")

    def traces():
        return [text in file.read_bytes() for text in (ANN.encode(), b"rare illness", b"CATS")]

    cli("build", "c.yaml", "--output", "out")
    assert all(traces())
    cli("forget-user", ANN, "--database-url", f"sqlite:///{file}")
    assert not any(traces())
    cli("build", "c.yaml", "--output", "out")
    assert not any(traces())
    write_log("logs/log.jsonl", OTHERS)
    cli("build", "c.yaml", "--output", "never")
    assert contents("out/release") == contents("never/release")
    write_log("logs/log.jsonl", HERS + OTHERS)  # a changed file is imported afresh
    cli("build", "c.yaml", "--output", "out")
    assert contents("out/release") == contents("never/release")


@pytest.fixture
def imported(tmp_path):
    def run(db, records):
        import_logs(db, [write_log(tmp_path / "log.jsonl", records)], load_parser("longeval"))
        return stored_log(db)

    return run


_SEARCH = st.tuples(
    st.sampled_from([ANN, "bob", None]), st.sampled_from(["a", "A", "b"]), st.integers(0, 3)
)


@settings(max_examples=10)
@given(st.lists(_SEARCH, max_size=6))
def test_it_is_as_if_the_user_had_never_searched(imported, drawn):
    everyone, others = [], [*OTHERS]
    for number, (user, query, delay) in enumerate([(ANN, "a", 1), *drawn]):
        records = [search(f"s{number}", query, [1], MARCH + delay, user), click(f"s{number}", 1)]
        (everyone if user == ANN else others).extend(records)
    everyone += others
    with open_database("sqlite://") as db, open_database("sqlite://") as without:
        imported(db, everyone)
        forget_user(db, ANN)
        assert stored_log(db) == imported(without, others) == imported(db, everyone)
