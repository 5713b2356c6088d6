import gzip
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from releases import DOCUMENTS, QRELS, QUERIES, write_snapshot
from support import contents

from longeval_cli import LongevalError, open_release, open_snapshot


def test_a_snapshot_gives_what_was_released_and_stays_untouched(tmp_path):
    folder = write_snapshot(tmp_path / "folder", name="march")
    before = contents(folder)
    snapshot = open_snapshot(str(folder))
    assert (snapshot.name, snapshot.start) == ("march", datetime(2025, 3, 1, tzinfo=UTC))
    assert (snapshot.queries, snapshot.qrels) == (QUERIES, QRELS)
    assert list(snapshot.documents()) == DOCUMENTS
    assert snapshot.document_count == 4
    assert snapshot.document("9") == DOCUMENTS[2]
    with pytest.raises(KeyError):
        snapshot.document("8")
    with pytest.raises(TypeError, match="several ids"):
        snapshot.lookup("10")
    assert contents(folder) == before


IDS = st.sets(st.text("aB1é猫𝒳", min_size=1, max_size=2), min_size=1, max_size=20)


@given(IDS, IDS, st.integers(1, 6))
def test_lookup_finds_exactly_the_ids_that_exist(tmp_path_factory, held, asked, shard_size):
    documents = [{"id": doc_id} for doc_id in sorted(held, key=str.encode)]
    folder = write_snapshot(
        tmp_path_factory.mktemp("s"), documents=documents, shard_size=shard_size
    )
    snapshot = open_snapshot(folder)
    assert snapshot.lookup(asked) == {doc_id: {"id": doc_id} for doc_id in held & asked}
    assert snapshot.lookup(held).keys() == held


def test_lookup_reads_few_shards(tmp_path):
    documents = [{"id": f"{n:02}"} for n in range(16)]
    folder = write_snapshot(tmp_path / "s", documents=documents, shard_size=1)
    for path in sorted((folder / "documents").iterdir())[9:]:
        path.unlink()
    assert open_snapshot(folder).document("03") == {"id": "03"}


READS = [
    ("queries.tsv.gz", lambda snapshot: snapshot.queries),
    ("qrels.trec.gz", lambda snapshot: snapshot.qrels),
    ("documents/documents_000001.jsonl.gz", lambda snapshot: list(snapshot.documents())),
    ("documents/documents_000001.jsonl.gz", lambda snapshot: snapshot.document("9")),
]


@pytest.mark.parametrize(("name", "read"), READS)
def test_a_changed_or_missing_file_is_refused(tmp_path, name, read):
    path = write_snapshot(tmp_path / "s") / name
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(b"\n", b" \n")))
    with pytest.raises(LongevalError, match=f"{path.name} is not the file that was released"):
        read(open_snapshot(tmp_path / "s"))
    path.unlink()
    with pytest.raises(LongevalError, match=path.name):
        read(open_snapshot(tmp_path / "s"))


def test_only_the_manifest_s_shards_are_read(tmp_path):
    folder = write_snapshot(tmp_path / "s")
    (folder / "documents/more.jsonl").write_text('{"id": "stray"}\n')
    assert list(open_snapshot(folder).documents()) == DOCUMENTS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 1}, "format version 1"),
        ({"from": "soon"}, "is damaged"),
        ({"files": None}, "is damaged"),
        ({"files": {}}, "lists no file"),
        ({"documents": None}, "released without documents"),
        (
            {
                "documents": {"path": "..", "shards": [{"path": "x", "records": 1}]},
                "files": {"../x": ""},
            },
            "inside the snapshot",
        ),
    ],
)
def test_a_manifest_s_faults_are_named(tmp_path, change, message):
    path = write_snapshot(tmp_path / "s") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(LongevalError, match=message):
        list(open_snapshot(path.parent).documents())


def test_withheld_qrels_need_their_own_folder(tmp_path):
    folder = write_snapshot(tmp_path / "s", withhold=tmp_path / "secret")
    write_snapshot(tmp_path / "other/s", qrels={"q1": {"9": 1}})
    public = open_snapshot(folder)
    assert public.queries == QUERIES and not public.has_qrels
    with pytest.raises(LongevalError, match="are withheld"):
        _ = public.qrels
    with pytest.raises(LongevalError, match="not the file that was released"):
        _ = open_snapshot(folder, withheld=tmp_path / "other").qrels
    with pytest.raises(LongevalError, match="typo is not a folder"):
        open_snapshot(folder, withheld=tmp_path / "typo")
    assert open_snapshot(folder, withheld=tmp_path / "secret").qrels == QRELS


def test_a_release_is_in_time_order(tmp_path):
    with pytest.raises(LongevalError, match="holds no snapshot"):
        open_release(tmp_path)
    write_snapshot(tmp_path / "april", span=("2025-04-01", "2025-05-01"))
    write_snapshot(tmp_path / "march")
    write_snapshot(tmp_path / ".may.1.partial")
    (tmp_path / "notes").mkdir()
    (tmp_path / "README.md").touch()
    assert [snapshot.name for snapshot in open_release(tmp_path)] == ["march", "april"]
    assert [snapshot.name for snapshot in open_release(tmp_path / "april")] == ["april"]
    shutil.copytree(tmp_path / "march", tmp_path / "copy")
    with pytest.raises(LongevalError, match="both hold march"):
        open_release(tmp_path)
    (tmp_path / "copy/manifest.json").unlink()
    with pytest.raises(LongevalError, match="copy holds no snapshot's manifest"):
        open_release(tmp_path)


def test_reading_needs_no_database_library(tmp_path):
    script = (
        "import sys, longeval_cli; longeval_cli.open_release(sys.argv[1])[0].qrels; "
        "sys.exit('sqlalchemy' in sys.modules or 'pyarrow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write_snapshot(tmp_path / "s")], check=True)
