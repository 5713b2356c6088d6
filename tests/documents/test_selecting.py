import json
import random
from pathlib import Path

import pytest
from support import click, search, write_filter, write_log

from longeval_cli.config.filters import Filter
from longeval_cli.documents.members import select_documents
from longeval_cli.documents.pools import collect_document_candidates
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.logs.records import query_id
from longeval_cli.snapshot.reader import read_documents
from longeval_cli.store.documents import read_members, read_pool, write_pool
from longeval_cli.support.errors import StaleError


@pytest.fixture
def qrels(tmp_path):
    """100 documents, with scores as labels."""
    path = tmp_path / "qrels"
    path.write_text("".join(f"q 0 r{n} {n / 100}\n" for n in range(100)))
    return path


def chosen(db, snapshot, reason):
    return {member.doc_id for member in read_members(db, snapshot) if member.reason == reason}


def test_negatives_are_the_unjudged_documents_shown(tool, db, qrels):
    write_log("log.jsonl", [search("s", "cats", ["r1", "x", "y"])])
    write_log("d.jsonl", [{"id": "x"}])
    Path("f.yaml").write_text("snapshot: one\nprivacy: {min_users: 1}")
    tool("import-queries", "log.jsonl", "--parser", "longeval")
    result = tool("collect-document-candidates", "f.yaml", "--source", "d.jsonl", "--qrels", qrels)
    assert "The published pool of one is skipped" in result.stderr
    assert read_pool(db, "one", "negative") == {"x", "y"}
    selected = json.loads(tool("select-documents", "f.yaml", "--qrels", qrels, "--json").stdout)
    assert selected["judged_share"] == 100 / 102


def test_a_source_may_derive_negatives_and_list_nothing(db, qrels):
    class Neighbours(BaseDocumentSource):
        def fetch_batch(self, document_ids):
            return []

        def negative_candidate_ids(self, relevant_ids):
            return (f"r{int(doc[1:]) + 1}" for doc in relevant_ids)

    write_pool(db, "one", "published", ["stale"])
    dated = Filter("one", published_from=0, published_to=1)
    result = collect_document_candidates(db, dated, Neighbours(), qrels=qrels)
    assert list(result.skipped) == ["published"]
    assert read_pool(db, "one", "published") == set()
    assert read_pool(db, "one", "negative") == {"r100"}


def test_one_generator_samples_the_pools_in_turn(db, qrels):
    pool = sorted(f"p{n}" for n in range(200))
    write_pool(db, "one", "published", [*pool, "r1"])
    write_pool(db, "one", "negative", pool)
    select_documents(db, Filter("one"), qrels, published_ratio=0.29, negative_ratio=0.055, seed=4)
    generator = random.Random(4)
    published = set(generator.sample(pool, 29))
    assert chosen(db, "one", "published") == published
    assert chosen(db, "one", "negative") == set(generator.sample(sorted({*pool} - published), 5))


def test_extending_keeps_the_earlier_documents(db, qrels, tmp_path):
    select_documents(db, Filter("one"), qrels)
    (tmp_path / "later").write_text("q 0 r1 0\nq 0 new 1\n")
    result = select_documents(db, Filter("two"), tmp_path / "later", extends="one")
    assert result.reasons == {"relevant": 2, "inherited": 99, "published": 0, "negative": 0}
    with pytest.raises(StaleError, match="Did you mean 'one'"):
        select_documents(db, Filter("two"), qrels, extends="onee")


def test_the_retrieved_pool_is_each_judged_querys_top(tool, db):
    write_log("log.jsonl", [search("s", "cats", ["r"]), search("t", "dogs", ["r"])])
    titles = {"r": "lion", "a": "cat cat", "b": "cat cat toy", "c": "cat on a mat in my flat"}
    titles |= dict.fromkeys("defghi", "dog")
    write_log("d.jsonl", [{"id": doc, "title": title} for doc, title in titles.items()])
    Path("qrels").write_text(f"{query_id('cats')} 0 r 1\n")
    tool("import-queries", "log.jsonl", "--parser", "longeval")
    write_filter(retrieved_depth=2, click_types=None)
    tool("collect-document-candidates", "filter.yaml", "--source", "d.jsonl", "--qrels", "qrels")
    select = ("select-documents", "filter.yaml", "--qrels", "qrels")
    assert "33.3% of them are judged" in tool(*select).stdout
    assert chosen(db, "march", "retrieved") == {"a", "b"}
    write_filter(retrieved_depth=3)
    assert "no retrieved pool of depth 3" in tool(*select).stderr
    assert "10.0% of them are judged" in tool(*select, "--all", "--source", "d.jsonl").stdout
    assert chosen(db, "march", "all") == titles.keys() - {"r"}
    tool(*select, "--all", status=2)


def test_build_takes_a_source_whole_and_notices_its_changes(cli):
    records = [search(f"s{n}", "cats", ["a", "b"][:: 1 if n % 2 else -1]) for n in range(40)]
    write_log("log.jsonl", records + [click(f"s{n}", "a") for n in range(40)])
    write_filter()
    Path("c.yaml").write_text(
        "{logs: log.jsonl, source: s.yaml, snapshots: filter.yaml, baselines: [],"
        " documents: {all: true}, labels: {discretizer: threshold}}"
    )

    def released(ids, title, *options):
        write_log("d.jsonl", [{"id": doc, "en": "cat", "fr": "chat"} for doc in ids])
        Path("s.yaml").write_text(f"type: local\npath: d.jsonl\nfields: {{title: {title}}}")
        cli("build", "c.yaml", "--output", "out", *options)
        return {doc["id"]: doc["title"] for doc in read_documents(Path("out/release/march"))}

    assert released("abc", "en") == dict.fromkeys("abc", "cat")
    assert released("abc", "fr") == dict.fromkeys("abc", "chat")
    assert released("abd", "fr") == dict.fromkeys("abc", "chat")
    assert released("abd", "fr", "--refresh", "march") == dict.fromkeys("abd", "chat")
