"""What a snapshot keeps when its source, or its database, does not."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from support import ROOT, write_filter, write_log

from longeval_cli.config.filters import load_filter
from longeval_cli.documents.members import adopt_snapshot, select_documents
from longeval_cli.documents.source import DocumentRecord, recipe
from longeval_cli.documents.source_file import load_source
from longeval_cli.documents.versions import to_version
from longeval_cli.store import documents
from longeval_cli.store.database import Database, open_database

OLD = [
    {"id": "a", "title": "Old", "publishedDate": "2024-05-01"},
    {"id": "b", "title": "Löst", "authors": [{"z": 1.0, "a": None}], "publishedDate": "2024-06"},
]
NEW = [{"id": "a", "title": "New", "publishedDate": "2024-05-01"}]


def collect(tool, name, dump, *extends, **keys):
    """Select, fetch and export the snapshot, and give its lines."""
    write_log("docs.jsonl", dump)
    Path("qrels").write_text("q 0 a 1\n" if extends else "q 0 a 1\nq 0 b 1\n")
    tool("select-documents", write_filter(snapshot=name, **keys), "--qrels", "qrels", *extends)
    tool("fetch-documents", "--source", "docs.jsonl", "--snapshot", name, "--refresh")
    return export(tool, name, name, **keys)


def export(tool, name, folder, **keys):
    tool("export", "documents", write_filter(snapshot=name, **keys), folder)
    return gzip.decompress(Path(folder, "documents_000000.jsonl.gz").read_bytes()).splitlines()


def test_each_snapshot_has_the_text_of_its_time_and_a_lost_document_is_inherited(tool):
    january = collect(tool, "jan", OLD)
    changed, lost = collect(tool, "feb", NEW, "--extends", "jan")
    assert (json.loads(changed)["title"], lost) == ("New", january[1])
    assert export(tool, "jan", "again") == january


def test_an_empty_database_adopts_published_files(tool, db):
    published = [
        {"id": "a", "title": "Old", "abstract": None, "fullText": None},
        {"id": "b", "title": "Löst", "abstract": "", **OLD[1], "fullText": "x\u2028y"},
    ]
    lines = [json.dumps(doc, ensure_ascii=False).encode() for doc in published]
    adopt_snapshot(db, "jan", iter(published))
    assert export(tool, "jan", "jan") == lines
    assert collect(tool, "feb", NEW, "--extends", "jan")[1:] == lines[1:]
    assert len(collect(tool, "mar", NEW, "--extends", "jan", published_to="2024-06-01")) == 1


def test_adoption_stores_nothing_twice_and_drops_what_was_not_published(tool, db):
    january = collect(tool, "jan", OLD)
    stored = documents.version_ids(db)
    adopt_snapshot(db, "jan", map(json.loads, january[1:]))
    assert documents.version_ids(db) == stored
    assert export(tool, "jan", "again") == january[1:]


LOCAL = "type: local\npath: a/d.jsonl\nfields: {title: title}\n"
REMOTE = "type: opensearch\nurl: http://127.0.0.1:9\nindex: a\nfields: {title: title}\n"
CODE = """from longeval_cli import BaseDocumentSource
class Source(BaseDocumentSource):
    def fetch_batch(self, ids): return []
source = Source()
"""


@pytest.mark.parametrize(
    ("name", "first", "same", "other"),
    [
        (
            "s.yaml",
            LOCAL,
            LOCAL.replace("a/d", "b/e") + "# new",
            LOCAL.replace("{title", "{abstract"),
        ),
        ("s.yaml", REMOTE, REMOTE + "timeout: 5\nbatch_size: 7", REMOTE.replace(": a", ": b")),
        ("s.py", CODE, CODE + "\n# a remark", CODE.replace("[]", "[1]")),
    ],
    ids=["local", "remote", "python"],
)
def test_the_recipe_follows_only_settings_that_matter(tmp_path, name, first, same, other):
    write_log(tmp_path / "a/d.jsonl", OLD)
    write_log(tmp_path / "b/e.jsonl", NEW)

    def digest(text):
        (tmp_path / name).write_text(text)
        return recipe(load_source(tmp_path / name))

    assert digest(first) == digest(same) != digest(other)


def test_fields_that_were_stored_unnamed_do_not_reach_a_new_snapshot(tool, db):
    record = DocumentRecord("a", "Old", details={"notes": "embargoed", "doi": "x"})
    documents.record_fetch(db, [to_version(record, None, Counter())], [])
    write_log("docs.jsonl", NEW)
    Path("qrels").write_text("q 0 a 1\n")
    tool("select-documents", write_filter(), "--qrels", "qrels")
    assert "notes" in tool("fetch-documents", "--source", "docs.jsonl").stderr
    assert list(map(json.loads, export(tool, "march", "out"))) == [
        {"id": "a", "title": "Old", "abstract": None, "doi": "x", "fullText": None}
    ]


def test_published_to_needs_a_dated_document(tool):
    collect(tool, "march", [{"id": "a", "title": "T", "issued": "2030-01-01"}])
    limited = write_filter(published_to="2025-01-01")
    assert "has a publication date" in tool("export", "documents", limited, "out", status=1).stderr


@pytest.mark.parametrize(("keep", "ids"), [(True, ["a", "b"]), (False, ["a", "c"])])
def test_a_new_selection_can_keep_what_has_left_the_dump(tool, db, keep, ids):
    collect(tool, "march", OLD)
    Path("qrels").write_text("q 0 a 1\n")
    moved = load_source(write_log("docs.jsonl", [*NEW, {"id": "c"}]))
    select_documents(db, load_filter(Path("filter.yaml")), Path("qrels"), whole=moved, keep=keep)
    assert [member.doc_id for member in documents.read_members(db, "march")] == ids


def test_the_members_that_the_first_release_stored_are_kept(new_database):
    url = new_database(empty=True)
    rows = [("a", "relevant", "v1", False), ("b", "all", "v2", True), ("c", "all", None, False)]
    address = url.replace("postgresql:", "postgresql+psycopg:")
    with sa.create_engine(address, poolclass=sa.NullPool).begin() as connection:
        settings = config.Config(attributes={"database": Database(connection, "old")})
        settings.set_main_option("script_location", str(ROOT / "migrations"))
        command.upgrade(settings, "0001")
        (found := sa.MetaData()).reflect(connection)
        for doc_id, reason, version, outdated in rows[::-1]:
            member = "jan", doc_id, reason, outdated, version
            connection.execute(found.tables["snapshot_documents"].insert().values(member))
            answer = doc_id, "fetched" if version else "error", version
            connection.execute(found.tables["document_fetches"].insert().values(answer))
    with open_database(url) as db:
        assert documents.snapshots(db) == ["jan"]
        assert documents.read_members(db, "jan") == rows
        assert documents.waiting(documents.settle(db, "jan")).tolist() == [False, True, True]
