"""`diff`, on small snapshots."""

import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from releases import DOCUMENTS, QRELS, QUERIES, write_snapshot

from longeval_cli import diff, open_snapshot
from longeval_cli.analysis.report.release import Part
from longeval_cli.analysis.report.sections import _shares


def diffed(cli, *options):
    return json.loads(cli("diff", "a", "b", "--json", *options).stdout)


def test_every_kind_of_change(cli):
    write_snapshot("a", qrels=QRELS | {"q1": {"10": 0, "9": 1, "é": 2, "gone": 0, "same": 1}})
    write_snapshot(
        "b",
        queries={"q1": "Cats", "q3": "dogs"},
        qrels={"q1": {"10": 1, "9": 0, "é": 0, "new": 2, "same": 1}, "q3": {"9": 1}},
        documents=[
            {"id": '"d1', "title": "Dogs", "abstract": "Black\u2028ones", "fullText": "All"},
            DOCUMENTS[1] | {"doi": None},
            {"id": "11"},
            DOCUMENTS[3] | {"title": "Found"},
        ],
        shard_size=3,
    )
    result = diffed(cli)
    assert result["queries"] == {
        "added": {"q3": "dogs"},
        "removed": {"q2": "猫"},
        "changed": {"q1": [QUERIES["q1"], "Cats"]},
        "unchanged": 0,
    }
    assert result["documents"] == {
        "added": ["11"],
        "removed": ["9"],
        "changed": {'"d1': ["doi", "title"], "é": ["title"]},
        "unchanged": 1,
        "fields": {"title": 2, "doi": 1},
    }
    labels = result["labels"]
    moves = [
        [(move["document"], move["a"], move["b"]) for move in labels[kind]]
        for kind in ("added", "removed", "changed")
    ]
    assert moves == [
        [("new", None, 2)],
        [("gone", 0, None)],
        [("é", 2, 0), ("10", 0, 1), ("9", 1, 0)],
    ]
    assert labels["confusion"]["counts"] == [[0, 1, 0, 1], [1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]
    lines = [line.split() for line in cli("diff", "a", "b").stdout.splitlines()]
    assert ["labels", "1", "1", "3", "1"] in lines and ["Cats", "é", "2", "0"] in lines


corpora = st.dictionaries(
    st.text("1aZé\uffee😀", min_size=1, max_size=2), st.booleans(), min_size=1
)


@given(corpora, corpora, st.integers(1, 4))
def test_streaming_equals_comparing_sets(a, b, shard_size):
    with tempfile.TemporaryDirectory() as root:
        for name, corpus in (("a", a), ("b", b)):
            documents = [{"id": id, "open": corpus[id]} for id in sorted(corpus, key=str.encode)]
            write_snapshot(Path(root, name), documents=documents, shard_size=shard_size)
        found = diff(open_snapshot(Path(root, "a")), Path(root, "b")).documents
    assert (found.added, found.removed) == (sorted(b.keys() - a), sorted(a.keys() - b))
    assert found.changed == {id: ["open"] for id in a.keys() & b if a[id] != b[id]}
    assert found.unchanged == len(a.items() & b.items())


@given(corpora, corpora, st.integers(1, 2))
def test_shards_that_both_have_count_without_being_read(a, changes, shard_size):
    a, b = a | {"!": True, "!!": True}, a | changes | {"!": True, "!!": True}
    with tempfile.TemporaryDirectory() as root:
        for name, corpus in (("a", a), ("b", b)):
            documents = [{"id": id, "open": corpus[id]} for id in sorted(corpus, key=str.encode)]
            write_snapshot(Path(root, name), documents=documents, shard_size=shard_size)
        old, new = Part(Path(root, "a")), Part(Path(root, "b"))
        assert new.shards_also_in(old) and new.document_ids() == b.keys()
        found, share = diff(old, new).documents, _shares(old, old, new)["documents"]
    assert (found.unchanged, found.added) == (len(a.items() & b.items()), sorted(b.keys() - a))
    assert (share.part, share.whole) == (len(a), len(b))


def test_withheld_labels_are_compared_only_when_given(cli):
    write_snapshot("a")
    write_snapshot("b", qrels=QRELS | {"q2": {"9": 2}}, withhold="secret")
    assert "labels are not compared: the qrels of b are withheld" in cli("diff", "a", "b").stdout
    assert diffed(cli)["labels"] is None
    assert diffed(cli, "--withheld", "secret")["labels"]["changed"] == [
        {"query_id": "q2", "query": "猫", "document": "9", "a": 1, "b": 2}
    ]


def test_parts_with_nothing_to_compare_are_named(cli):
    write_snapshot("a")
    write_snapshot("b", documents=None, queries={"q9": "new"}, qrels={"q9": {"9": 1}})
    printed = cli("diff", "a", "b").stdout
    assert "documents are not compared: there are none in b" in printed
    assert "both snapshots have, and there are none" in printed
    assert diffed(cli)["documents"] is None


def test_control_characters_do_not_reach_the_terminal(cli):
    odd = "\x1b]0;x\x07\x9b\u202e"
    for folder, grade in (("a", 1), ("b", 2)):
        write_snapshot(
            folder,
            name=folder + odd,
            queries={"q": "cats" + odd},
            qrels={"q": {"d" + odd: grade}},
            documents=[{"id": "d", odd: grade}],
        )
    text, as_json = (cli("diff", "a", "b", *options).stdout for options in ([], ["--json"]))
    assert (text + as_json).replace("\n", "").isprintable()
    assert r"cats\x1b]0;x\x07\x9b\u202e" in text
    assert json.loads(as_json)["labels"]["changed"][0]["query"] == "cats" + odd


def test_unsorted_or_altered_documents_are_refused(cli):
    write_snapshot("a")
    write_snapshot("b", documents=DOCUMENTS[::-1])
    assert "not sorted by id: '9' follows 'é'" in cli("diff", "a", "b", status=1).stderr
    Path("a/documents/documents_000001.jsonl.gz").write_bytes(b"")
    assert "not the file that was released" in cli("diff", "a", "a", status=1).stderr
