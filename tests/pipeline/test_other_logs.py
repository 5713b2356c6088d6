"""A build releases the logs that its collection names, whatever else a database holds."""

import json
from pathlib import Path

import pytest
from support import click, load, search, stored_log, write_filter, write_log

OURS = [search("s1", "ours", [1, 2]), click("s1", 1)]


def build(tool, logs, status=0):
    write_log("ours.jsonl", OURS)
    write_log("docs.jsonl", [{"id": str(doc), "title": "ours"} for doc in (1, 2)])
    Path("c.yaml").write_text(
        f"logs: {logs}\nsource: docs.jsonl\nsnapshots: {write_filter()}\nbaselines: []\n"
        "labels: {discretizer: any-click}\n"
    )
    return tool("build", "c.yaml", "--output", "out", "--json", status=status)


@pytest.mark.parametrize(
    "other", [search("s2", "theirs", [1]), click("s1", 2), search("s1", "misread", [1, 2])]
)
def test_a_database_with_other_records_is_refused(tool, db, other):
    load(tool, [other])
    before = stored_log(db)
    for _ in range(2):
        assert "would be released too" in build(tool, "ours.jsonl", status=1).stderr
    assert stored_log(db) == before
    assert not Path("out/release").exists()


def test_a_database_with_part_of_the_logs_is_completed(tool):
    load(tool, OURS[:1])
    assert json.loads(build(tool, "ours.jsonl").stdout)["snapshots"][0]["qrels_pairs"] == 1


def test_without_logs_the_database_is_taken_as_it_is(tool):
    load(tool, [*OURS, search("s2", "theirs", [2]), click("s2", 2)])
    assert json.loads(build(tool, "[]").stdout)["snapshots"][0]["queries"] == 2
