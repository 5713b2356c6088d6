"""The OpenSearch source, against a real server."""

import json
from datetime import UTC, datetime

import pytest

from longeval_cli.documents.registry import load_source
from longeval_cli.support.errors import InputError, LongevalError

YEAR = datetime(2025, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC)
PUBLIC = [f"p{n:02}" for n in range(12)]  # more than a search gives by default
HIDDEN = ["h0", "h1"]


@pytest.fixture(scope="module")
def shop(opensearch):
    """The alias `public` filters `shop`, whose routing is custom. `both` adds the index `more`."""
    aliases = {"public": {"filter": {"term": {"visible": True}}}, "both": {}}
    opensearch.ask("PUT", "/shop", {"settings": {"number_of_shards": 2}, "aliases": aliases})
    opensearch.ask("PUT", "/more", {"aliases": {"both": {}}})
    for index, ids in {"shop": PUBLIC + HIDDEN, "more": ["m0", "h0"]}.items():
        for doc in ids:
            record = {"name": f"lamp {doc}", "since": "2025-03-01", "visible": doc in PUBLIC}
            opensearch.ask("PUT", f"/{index}/_doc/{doc}?routing={doc[0]}", record)
    opensearch.ask("POST", "/both/_refresh")
    yield opensearch
    opensearch.ask("DELETE", "/shop,more")


@pytest.fixture
def source(shop, tmp_path):
    def load(index):
        fields = {"title": "name", "published_at": "since"}
        settings = {"type": "opensearch", "url": shop.url, "index": index, "fields": fields}
        (tmp_path / "source.yaml").write_text(json.dumps(settings))
        return load_source(tmp_path / "source.yaml")

    return load


@pytest.mark.parametrize(("index", "ids"), [("public", PUBLIC), ("shop", HIDDEN + PUBLIC)])
def test_what_an_alias_hides_is_neither_fetched_nor_pooled(source, index, ids):
    found = source(index).fetch_batch([*PUBLIC, *HIDDEN, "absent"])
    assert sorted((doc.id, doc.title, doc.details) for doc in found) == [
        (doc, f"lamp {doc}", {}) for doc in ids
    ]
    assert sorted(source(index).iter_published_ids(*YEAR)) == ids
    assert sorted(source(index).search("lamp", 100)) == ids


def test_an_alias_may_span_indices_unless_an_id_is_in_two(source):
    assert {doc.id for doc in source("both").fetch_batch(["p00", "m0"])} == {"p00", "m0"}
    for ids in (["h0"], ["h0", "absent"]):
        with pytest.raises(InputError, match="several documents with one `_id`"):
            source("both").fetch_batch(ids)


def test_a_missing_index_is_no_missing_document(source):
    with pytest.raises(LongevalError, match="no such index"):
        source("shpo").fetch_batch(["p00"])
