"""A new month costs one month: what is unchanged is not read, and what changed is noticed."""

import json
import os
import time
from pathlib import Path

import pytest
from small_site import MONTHS, edit, write_collection, write_documents, write_month, write_site
from support import MARCH, click, contents, search, write_log

from longeval_cli import open_snapshot
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.store import bulk
from longeval_cli.store.database import open_database
from longeval_cli.store.documents import members_digest
from longeval_cli.support import files


@pytest.fixture
def build(cli, monkeypatch):
    monkeypatch.setattr(files, "_CLOCK_TICK", 20_000_000)
    write_site("march", "april")

    def run(*more, to="out", status=0):
        time.sleep(0.03)
        result = cli("build", "c.yaml", "--output", to, "--json", *more, status=status)
        return result.stderr if status else json.loads(result.stdout)["redone"]

    return run


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_an_unchanged_build_reads_no_log_document_or_snapshot(build, monkeypatch):
    write_collection("march", "april", baselines="bm25")
    build()
    build()  # the files that the first one wrote were too young to be trusted
    hashed, blobs = spy(monkeypatch, files, "_read_sha256"), spy(monkeypatch, bulk, "read_blob")
    opened = spy(monkeypatch, Snapshot, "verified")
    assert build() == []
    assert (hashed, blobs, opened) == ([], [], [])


def test_a_new_month_redoes_no_other_and_equals_a_fresh_build(build, db_url, monkeypatch):
    build("--database-url", db_url)
    write_month("may")
    write_collection("march", "april", "may")
    blobs, documents = spy(monkeypatch, bulk, "read_blob"), spy(monkeypatch, Snapshot, "_files")
    redone = build("--database-url", db_url)
    assert {step.split(":")[0] for step in redone} == {"import", "may", "report"}
    assert not [owner for _, owner in blobs if "march" in owner or "april" in owner]
    with open_database(db_url) as db:  # members lie under their digest; May extends only April
        read = {n for n in MONTHS if f"members/{members_digest(db, n)}" in {o for _, o in blobs}}
    assert read == {"april", "may"}
    assert {snapshot.name for snapshot, _ in documents} == {"april", "may"}
    build(to="fresh")
    assert contents("out/release") == contents("fresh/release")
    assert Path("out/report.html").read_bytes() == Path("fresh/report.html").read_bytes()


def test_a_late_click_reaches_its_month(build):
    write_log("logs/late.jsonl", [search("late", "cats", [1, 4], MARCH, "di")])
    build()
    write_log("logs/later.jsonl", [click("late", 4, MARCH + 40 * 86400)])
    assert "march: export" in build()
    build(to="fresh")
    assert contents("out/release") == contents("fresh/release")


def edit_by_stealth(name, old, new):
    before = os.stat(name)
    edit(name, old, new)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(name).st_size == before.st_size


def test_an_edit_that_keeps_size_and_date_is_noticed(build):
    build()
    build()
    edit_by_stealth("logs/march.jsonl", "eels", "elks")
    assert "march: export" in build()
    assert "elks" in open_snapshot("out/release/march").queries.values()
    build()
    edit_by_stealth("out/release/april/README.md", "april", "APRIL")
    assert "README.md" in build(status=1)


def test_a_file_younger_than_a_clock_tick_is_read_again(tmp_path, monkeypatch):
    (file := tmp_path / "new").write_text("a")
    hashed = spy(monkeypatch, files, "_read_sha256")
    with files.Checksums(tmp_path / "checksums.json").in_use():
        assert files.sha256(file) == files.sha256(file)
    assert len(hashed) == 2


def test_damaged_checksums_are_made_anew(build):
    build()
    Path("out/private/checksums.json").write_text("{")
    assert build() == []


def test_a_refresh_by_hand_reaches_the_draft(build, cli):
    build()
    write_documents(**{"1": "lions"})
    database = ("--database-url", "sqlite:///out/private/longeval.sqlite3")
    cli(
        "fetch-documents",
        "--source",
        "documents.jsonl",
        "--snapshot",
        "march",
        "--refresh",
        *database,
    )
    assert "march: export" in build()
    assert open_snapshot("out/release/march").document("1")["title"] == "lions"


def test_forgetting_a_user_leaves_a_drafts_documents_as_they_are(build, cli):
    build()
    write_documents(**{"1": "lions"})
    cli("forget-user", "ann", "--output", "out")
    assert "march: export" in build()
    assert open_snapshot("out/release/march").document("1")["title"] == "cats"


def test_two_folders_on_one_database_keep_their_own_steps(build, db_url):
    for folder in ("one", "two"):
        assert "march: export" in build("--database-url", db_url, to=folder)
    assert [build("--database-url", db_url, to=folder) for folder in ("one", "two")] == [[], []]
