"""`sql` shows what the database holds, and can do nothing else."""

import csv
import io
import json
from datetime import datetime
from pathlib import Path

import pytest
from support import MARCH, click, load, search, write_filter

from longeval_cli import open_database, query_id, sql

HOSTILE = "=cmd|' /C calc'!A0, \"quoted\""


@pytest.fixture
def ask(cli):
    records = [
        search("s1", "Tides", [1, 2], MARCH, "ann"),
        search("s2", "tides", [2, 1], MARCH + 30, "ann"),
        search("s3", HOSTILE, [3], MARCH + 60, "bob"),
        search("s0", "before", [1], MARCH - 60, "bob"),
        click("s1", 2, MARCH + 7200),
        click("unknown", 1, MARCH),
    ]
    load(cli, records)
    return lambda statement, *more: json.loads(cli("sql", statement, "--json", *more).stdout)


def test_the_log_is_shown_with_readable_times(tool, db):
    load(tool, [search("s1", "Tides", [1, 2], MARCH, "ann"), click("s1", 2, MARCH + 5)])
    joined = """SELECT s.time, query_id, ranking, doc_id, i.time AS clicked, rank
                FROM searches s JOIN interactions i USING (search_id)"""
    [row] = sql(db, joined).to_pylist()
    times = datetime(2025, 3, 1), datetime(2025, 3, 1, 0, 0, 5)
    assert [*row.values()] == [times[0], query_id("tides"), ["1", "2"], "2", times[1], None]


def test_a_filter_narrows_the_views_to_its_dates(ask):
    counts = "SELECT " + ", ".join(
        f"(SELECT sum(1) FROM {view}) AS {view}" for view in ("searches", "interactions", "queries")
    )
    assert ask(counts) == [{"searches": 4, "interactions": 2, "queries": 3}]
    assert ask(counts, "--filter", write_filter()) == [
        {"searches": 3, "interactions": 1, "queries": 2}
    ]
    assert ask("SELECT query, first_asked FROM queries WHERE query ILIKE 'tides'") == [
        {"query": "Tides", "first_asked": "2025-03-01T00:00:00Z"}
    ]


def test_verdicts_are_those_stored_and_those_of_the_filters_built_ins(ask, cli):
    Path("review.tsv").write_text(f"query_id\tmanual_label\n{query_id('tides')}\tkeep\n")
    cli("classify", "--classifier", "review.tsv")
    rules = """
queries: {min: {clicks: 1}}
sessions: {exclude: {bot: bot}}
interactions: {exclude: {click-delay: late}}
"""
    statement = "SELECT classifier, label, value FROM verdicts ORDER BY ALL"
    assert ask(statement) == [{"classifier": "manual", "label": "keep", "value": None}]
    assert [tuple(row.values()) for row in ask(statement, "--filter", write_filter(rules))] == [
        ("bot", None, 1),
        ("bot", None, 2),
        ("click-delay", None, 2),
        ("clicks", "0", 0),
        ("clicks", "1", 1),
        ("manual", "keep", None),
    ]


def test_scores_are_those_of_every_run(ask, cli):
    assert ask("FROM scores") == []
    cli("train", write_filter(), "--model", "dctr", "--output", "scores.parquet")
    assert ask("SELECT snapshot, model, doc_id FROM scores ORDER BY score DESC LIMIT 1") == [
        {"snapshot": "march", "model": "dctr", "doc_id": "2"}
    ]


def test_text_stays_text(ask, cli):
    statement = "SELECT query AS \"=a\", -1 AS n, chr(27) || '[2J' FROM searches WHERE time > "
    statement += "'2025-03-01 00:00:59'"
    header, row = csv.reader(io.StringIO(cli("sql", statement, "--csv").stdout))
    assert (header[0], *row[:2]) == ("'=a", f"'{HOSTILE}", "-1")
    assert ask(statement)[0]["=a"] == HOSTILE
    assert "\\x1b[2J" in cli("sql", statement).stdout


def test_a_long_table_is_cut_only_on_the_terminal(ask, cli):
    shown = cli("sql", "FROM range(300)")
    assert len(shown.stdout.splitlines()) == 201 and "200 of 300 rows" in shown.stderr
    assert len(ask("FROM range(300)")) == 300


def test_json_refuses_to_lose_a_column(ask, cli):
    assert "named 'a'" in cli("sql", "SELECT 1 AS a, 2 AS a", "--json", status=1).stderr


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("DELETE FROM searches", "one SELECT"),
        ("COPY searches TO 'new.csv'", "one SELECT"),
        ("SELECT 1; COPY searches TO 'new.csv'", "one SELECT"),
        ("ATTACH 'new.db'", "one SELECT"),
        ("LOAD inet", "one SELECT"),
        ("SET enable_external_access = true", "one SELECT"),
        ("", "one SELECT"),
        ("FROM read_text('mine.csv')", "Permission Error"),
        ("FROM 'mine.csv'", "Permission Error"),
        ("FROM glob('*')", "Permission Error"),
        ("FROM clicks", "clicks does not exist"),
        ("SELECT nothing FROM searches", '"nothing" not found'),
    ],
)
def test_it_only_reads_the_views(ask, cli, statement, reason):
    Path("mine.csv").write_text("a\n1\n")
    assert reason in cli("sql", statement, status=1).stderr
    assert not list(Path().glob("new.*"))
    with open_database() as db:
        assert sql(db, "FROM searches").num_rows == 4
