import signal
import threading
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
import sqlalchemy as sa
from support import write_log

from longeval_cli.config.filters import Filter
from longeval_cli.documents.fetcher import IncompleteFetchError, fetch_documents
from longeval_cli.documents.members import select_documents
from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord, DocumentSourceError
from longeval_cli.documents.source_file import load_source
from longeval_cli.documents.versions import to_released, to_version
from longeval_cli.store import documents


class Source(BaseDocumentSource):
    """Has the documents `ids`, all with one title. `faults` lists what to raise, by id."""

    batch_size = 1
    retry_seconds = 0

    def __init__(self, ids, title="old", **faults):
        self.ids, self.title, self.faults, self.asked = ids, title, faults, []

    def fetch_batch(self, document_ids):
        (doc,) = document_ids
        self.asked.append(doc)
        if self.faults.get(doc):
            raise self.faults[doc].pop()
        return [DocumentRecord(known, self.title) for known in self.ids]


def select(db, snapshot, ids):
    documents.write_members(db, snapshot, {"relevant": list(ids)})


def stored(db, snapshot=""):
    return list(documents.read_versions(db, documents.version_ids(db, snapshot)))


def titles(db, snapshot=""):
    return {version.doc_id: version.title for version in stored(db, snapshot)}


def down(times):
    return [DocumentSourceError("down")] * times


@pytest.mark.parametrize("ids", [["1", "2", "3"], ["1.0", "2.0", "3.0"], [1.0, 2.0, 3.0]])
def test_a_document_keeps_the_spelling_of_its_id_in_qrels(db, tmp_path, ids):
    source = load_source(write_log(tmp_path / "d.jsonl", [{"id": n, "title": "T"} for n in ids]))
    (tmp_path / "qrels").write_text("q 0 1 1\nq 0 2.0 1\n")
    select_documents(db, Filter(snapshot="one"), tmp_path / "qrels", whole=source)
    assert fetch_documents(db, source).not_found == 0
    assert titles(db, "one").keys() == {"1", "2.0", "3"}


def test_only_the_rest_is_asked_for_again(db):
    select(db, "one", "abcd")
    source = Source("abcz", a=down(2), b=down(3))
    with pytest.raises(IncompleteFetchError) as failure:
        fetch_documents(db, source)
    result = failure.value.result
    assert (result.fetched, result.not_found, result.failed) == (2, 1, 1)
    assert fetch_documents(db, source).skipped == 3
    assert "".join(source.asked) == "aaabbbcd" + "b"
    assert titles(db).keys() == {"a", "b", "c"}


def test_an_error_keeps_the_batches_under_way(db):
    both_began = threading.Barrier(2, timeout=10)

    class Paired(Source):
        def fetch_batch(self, document_ids):
            both_began.wait()
            return super().fetch_batch(document_ids)

    select(db, "one", "ab")
    with pytest.raises(ZeroDivisionError):
        fetch_documents(db, Paired("ab", a=[ZeroDivisionError()]), max_workers=2)
    assert titles(db, "one") == {"b": "old"}


def test_ctrl_c_inside_a_statement_loses_nothing(db, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    select(db, "one", "abcdef")
    source, presses = Source("abcdef"), [signal.SIGINT]

    @sa.event.listens_for(db.connection, "before_cursor_execute")
    def press(connection, cursor, statement, *_):
        if presses and "INTO document_versions" in statement:
            signal.raise_signal(presses.pop())

    with pytest.raises(KeyboardInterrupt):
        fetch_documents(db, source)
    assert sorted(titles(db, "one")) == source.asked
    assert source.asked in (["a"], ["a", "b"])


def test_a_later_fetch_never_changes_an_earlier_snapshot(db):
    select(db, "one", "ab")
    fetch_documents(db, Source("a"))
    select(db, "two", "ab")
    fetch_documents(db, Source("ab", "new"), snapshot="two", refresh=True)
    select(db, "one", "ab")
    fetch_documents(db, Source("ab", "newer"))
    assert titles(db, "one") == {"a": "old"}
    assert titles(db, "two") == {"a": "new", "b": "new"}
    fetch_documents(db, Source("ab", "newer"), snapshot="one", retry_not_found=True)
    assert titles(db, "one") == {"a": "old", "b": "newer"}


def test_a_refresh_resumes(db):
    select(db, "one", "ab")
    fetch_documents(db, Source("ab"))
    source = Source("ab", "new", b=down(3))
    with pytest.raises(IncompleteFetchError):
        fetch_documents(db, source, snapshot="one", refresh=True)
    fetch_documents(db, source, snapshot="one", refresh=True)
    assert source.asked.count("a") == 1
    assert titles(db, "one") == {"a": "new", "b": "new"}


def test_awkward_content_is_mended_or_counted(db):
    class Awkward(BaseDocumentSource):
        def fetch_batch(self, document_ids):
            details = {"id": "b", "more": ["\0\udc00", float("nan"), date(2025, 3, 1)]}
            return [DocumentRecord("a", "x\0y", "\ud800", "123456", details=details)]

    result = fetch_documents(db, Awkward(), ids=["a"], full_text_max_chars=5)
    assert list(to_released(*stored(db)).items()) == [
        ("id", "a"),
        ("title", "xy"),
        ("abstract", "\ufffd"),
        ("more", ["\ufffd", None, "2025-03-01"]),
        ("fullText", None),
    ]
    assert list(result.left_out.values()) == [1, 1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise DocumentSourceError('busy')", "3 documents in 2 batches could not be fetched"),
        ("1 / 0", "source.py, line 4: ZeroDivisionError"),
        ("return [{'id': 'a'}]", "should return a list of DocumentRecord"),
    ],
)
def test_a_failing_source_gives_a_non_zero_exit(cli, body, message):
    Path("ids").write_text("a\nb\nc\n")
    Path("source.py").write_text(
        "from longeval_cli import BaseDocumentSource, DocumentSourceError\n"
        "class Failing(BaseDocumentSource):\n"
        "    batch_size, retry_seconds = 2, 0\n"
        f"    def fetch_batch(self, ids): {body}\n"
        "source = Failing()"
    )
    result = cli("fetch-documents", "--source", "source.py", "--ids", "ids", status=1)
    assert message in result.stderr


def test_an_empty_file_of_ids_asks_for_nothing(tool, db):
    select(db, "one", "a")
    Path("ids").touch()
    tool("fetch-documents", "--source", write_log("d.jsonl", [{"id": "a"}]), "--ids", "ids")
    assert not stored(db)


def test_an_heir_has_the_versions_of_the_snapshot_that_it_extends(db):
    select(db, "one", "ab")
    fetch_documents(db, Source("a"))
    select(db, "two", "ab")
    fetch_documents(db, Source("ab", "new"), snapshot="two", refresh=True)
    select_documents(db, Filter("heir"), {"q": {"a": 1}}, extends="one")
    assert titles(db, "heir") == {"a": "old", "b": "new"}


def test_answers_that_a_killed_refresh_stored_are_not_asked_for_again(db):
    select(db, "one", "ab")
    fetch_documents(db, Source("ab"))
    documents.mark_outdated(db, "one")
    documents.record_fetch(db, [to_version(DocumentRecord("a", "new"), None, Counter())], [])
    source = Source("ab", "new")
    fetch_documents(db, source, snapshot="one", refresh=True)
    assert (source.asked, titles(db, "one")) == (["b"], {"a": "new", "b": "new"})
