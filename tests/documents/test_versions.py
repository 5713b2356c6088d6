"""A version's name and its released line are what the standard library makes of it."""

import gzip
import hashlib
import json
import zlib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import write_filter, write_log

from longeval_cli.documents import fetcher
from longeval_cli.documents.members import select_documents
from longeval_cli.documents.source import DocumentRecord
from longeval_cli.documents.versions import released_line, to_version
from longeval_cli.snapshot.shards import _spans, export_documents
from longeval_cli.store import cache, documents, tables

TEXT = st.text(st.characters(max_codepoint=127)) | st.text()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
RECORDS = st.builds(
    DocumentRecord,
    st.just("a"),
    *[st.none() | TEXT] * 3,
    st.none() | st.datetimes(timezones=st.just(UTC)),
    st.dictionaries(TEXT, VALUES, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(RECORDS)
@example(DocumentRecord("a", "".join(map(chr, range(127))), '", "', '{"a":[1,2]}'))
@example(DocumentRecord("a", "\x7f", published_at=datetime(1900, 1, 1, tzinfo=UTC)))
@example(DocumentRecord("é", "\u2028\U0001f600\ud800", details={"n": [10**30, 1e22, 1e-7]}))
def test_the_name_and_the_line_follow_from_the_content(record):
    version = to_version(record, None, Counter())
    assert version.version == hashlib.sha256(json.dumps(version[1:]).encode()).hexdigest()
    head = {"id": record.id, "title": version.title, "abstract": version.abstract}
    document = head | json.loads(version.details) | {"fullText": version.full_text}
    assert released_line(version).decode() == json.dumps(document, ensure_ascii=False) + "\n"


@pytest.fixture
def corpus(db, tmp_path, monkeypatch):
    """More documents than one statement, batch or commit takes, in falling order."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fetcher, "_LOCAL_PER_COMMIT", 700)
    records = [{"id": f"{n:04}", "title": f"Thé {n}", "doi": n} for n in range(1203)]
    write_log("d.jsonl", records[::-1])
    qrels = pa.table({"qid": ["q", "q"], "docno": ["0001", "lost"], "label": [1, 0]})
    selected = select_documents(db, str(write_filter()), qrels, whole="d.jsonl")
    assert selected.to_table()["documents"].to_pylist() == [2, 0, 1202]
    fetched = fetcher.fetch_documents(db, "d.jsonl")
    assert (fetched.fetched, fetched.not_found) == (1203, 1)
    return [record | {"abstract": None, "fullText": None} for record in records]


def test_a_large_shard_is_still_one_gzip_file(db, corpus, monkeypatch):
    monkeypatch.setattr("longeval_cli.snapshot.shards._PACKED_AT_ONCE", 10_000)
    for folder in ("out", "again"):
        result = export_documents(db, "filter.yaml", folder, shard_size=1203)
        assert result.to_table()["remaining"].to_pylist() == [1204, 1203]
        (shard,) = (path.read_bytes() for path in Path(folder).glob("*.gz"))
        assert len(zlib.decompress(shard, 31)) < 10_100  # which reads one member
        assert shard[4:8] == bytes(4)  # no clock time
        assert [*map(json.loads, gzip.decompress(shard).splitlines())] == corpus


def test_a_snapshot_that_only_inherits_does_not_read_the_source(db, corpus):
    select_documents(db, write_filter(snapshot="april"), {"q": {"0002": 1}}, extends="march")
    Path("d.jsonl").write_text("{broken")
    assert fetcher.fetch_documents(db, "d.jsonl").skipped == 1204
    april, march = (documents.members(db, name).drop("reason") for name in ("april", "march"))
    assert april == march


def test_the_names_of_details_are_found_again_without_the_cache(db, corpus):
    assert documents.detail_names(db) == {"doi"}
    cache.clear(db)
    new = to_version(DocumentRecord("b", details={"notes": "x"}), None, Counter())
    documents.store_versions(db, [new])
    assert documents.detail_names(db) == {"doi", "notes"}


def exported(db, name, folder):
    export_documents(db, write_filter(snapshot=name), folder, shard_size=50)
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_an_heir_reads_only_its_new_documents_and_has_the_bytes_of_a_fresh_export(db, corpus):
    march = exported(db, "march", "march")
    new = [{"id": doc, "title": "New", "authors": ["A"]} for doc in ("0", "0600a", "z")]
    write_log("d.jsonl", new)
    select_documents(
        db, write_filter(snapshot="april"), {"q": {"z": 1}}, extends="march", whole="d.jsonl"
    )
    fetcher.fetch_documents(db, "d.jsonl")
    with db.writing():
        old = db.execute(tables.document_versions.select().filter_by(full_text=None)).all()
        db.execute("UPDATE document_versions SET title = 'unread' WHERE title <> 'New'")
    april = exported(db, "april", "april")
    assert len({*april.values()} - {*march.values()}) <= 1 + 2 * len(new) < len(april) / 4
    with db.writing():
        db.execute(tables.document_versions.delete())
        documents.store_versions(db, [documents.Version(*row) for row in old])
        db.execute(tables.document_shards.update().values(data=gzip.compress(b"{}\n")))
    assert exported(db, "april", "damaged") == april
    db.execute(tables.document_shards.delete())
    assert exported(db, "april", "fresh") == april
    assert exported(db, "march", "back") == march
    assert db.count(tables.document_shards) == len(march) - 1
    shards = (gzip.decompress(april[name]) for name in sorted(april)[:-1])
    found = [json.loads(line)["id"] for shard in shards for line in shard.splitlines()]
    assert found == sorted(record["id"] for record in corpus + new)


@given(st.sets(st.text(min_size=1), min_size=1, max_size=40), st.integers(1, 50))
def test_shards_hold_each_document_once_and_none_is_too_large(ids, size):
    parts = [sorted(ids)[span] for span in _spans(sorted(ids), size)]
    assert [doc for part in parts for doc in part] == sorted(ids)
    assert all(0 < len(part) <= size for part in parts)
    assert (len(parts) == 1) == (len(ids) <= size)
