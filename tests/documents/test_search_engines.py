"""The OpenSearch and Solr sources, against real servers."""

import json
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote

import pytest

from longeval_cli.documents.source_file import load_source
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
    return partial(described, tmp_path, "opensearch", shop.url, title="name", published_at="since")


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


@pytest.fixture
def index(opensearch, tmp_path):
    """Fills an index, and gives a function from `fields` to a source on it."""

    def fill(docs, properties, settings=None, **mappings):
        layout = {"mappings": {"properties": properties, **mappings}, "settings": settings or {}}
        opensearch.ask("PUT", "/odd", layout)
        for doc, record in docs.items():
            opensearch.ask("PUT", f"/odd/_doc/{quote(doc)}", record)
        opensearch.ask("POST", "/odd/_refresh")
        return partial(described, tmp_path, "opensearch", opensearch.url, "odd")

    yield fill
    opensearch.ask("DELETE", "/odd")


def described(folder, kind, url, index, **fields):
    settings = {"type": kind, "url": url, "index": index, "fields": fields}
    (folder / "source.yaml").write_text(json.dumps(settings))
    return load_source(folder / "source.yaml")


def test_a_field_that_is_searchable_but_not_stored_is_refused(index):
    properties = {
        "name": {"type": "text", "copy_to": "all", "fields": {"en": {"type": "text"}}},
        "label": {"type": "alias", "path": "name"},
        **{name: {"type": "text"} for name in ("all", "body", "rare", "unused")},
    }
    docs = {"a": {"name": "lamp", "body": "brass"}, "b": {"name": "rug", "rare": "wool"}}
    source = index(docs, properties, _source={"excludes": ["body"]})
    for field in ("name.en", "label", "all", "body"):
        with pytest.raises(InputError, match=f"can search '{field}', but does not store it"):
            source(title="name", abstract=field).fetch_batch(["a"])
    (found,) = source(title="name", abstract="rare", full_text="unused").fetch_batch(["a"])
    assert (found.title, found.abstract, found.full_text) == ("lamp", None, None)


def test_nested_fields_fill_the_pools(index):
    inner = {"type": "nested", "properties": {"text": {"type": "text"}}}
    parts = {"type": "nested", "properties": {"since": {"type": "date"}, "notes": inner}}
    docs = {
        "a": {"name": "lamp", "parts": [{"since": "2025-03-01", "notes": [{"text": "brass"}]}]},
        "b": {"name": "brass", "parts": [{"since": "2024-03-01"}]},
        "c": {"name": "rug"},
    }
    fields = {"title": "name", "abstract": "parts.notes.text", "published_at": "parts.since"}
    source = index(docs, {"parts": parts})(**fields)
    assert sorted(source.search("brass", 10)) == ["a", "b"]
    assert sorted(source.iter_published_ids(*YEAR)) == ["a"]
    assert source.fetch_batch(["c"])[0].abstract is None
    (found,) = source.fetch_batch(["a"])
    assert (found.abstract, found.published_at) == ("brass", datetime(2025, 3, 1, tzinfo=UTC))


def test_dates_are_read_as_the_mapping_says(index):
    year = 365 * 86_400_000
    written = {1971: year, 1969: -year, 1950: "1950-01-01", 2020: ["2024-01-01", "2020-01-01"]}
    docs = {str(n): {"name": "x", "since": d, "day": "02/01/2001"} for n, d in written.items()}
    source = index(
        docs, {"since": {"type": "date"}, "day": {"type": "date", "format": "dd/MM/yyyy"}}
    )
    found = source(title="name", published_at="since").fetch_batch(list(docs))
    assert {doc.id: doc.published_at for doc in found} == {
        str(n): datetime(n, 1, 1, tzinfo=UTC) for n in written
    }
    (found,) = source(title="name", published_at="day").fetch_batch(["1971"])
    assert found.published_at == datetime(2001, 1, 2, tzinfo=UTC)


def test_a_small_window_and_an_id_with_a_space_stop_nothing(index, caplog):
    docs = {doc: {"name": "lamp", "since": "2025-03-01"} for doc in [*PUBLIC, "a b"]}
    source = partial(index(docs, {}, {"max_result_window": 5}), title="name", published_at="since")
    assert sorted(doc.id for doc in source().fetch_batch([*PUBLIC, "absent"])) == PUBLIC
    assert sorted(source().iter_published_ids(*YEAR)) == PUBLIC
    assert source().search("lamp", 100) == PUBLIC[:5]
    assert "'a b'" in caplog.text and "gives 5 results" in caplog.text


def test_documents_are_fetched_and_pooled_by_a_field(index):
    docs = {
        f"x{n}": {"name": "lamp", "sku": f"SKU-{n}", "ean": n, "kind": "k", "since": "2025-03-01"}
        for n in range(3)
    }
    source = partial(index(docs, {"name": {"type": "text"}}), title="name", published_at="since")
    for field, ids in {"sku": ["SKU-0", "SKU-1", "SKU-2"], "ean": ["0", "1", "2"]}.items():
        found = source(id=field).fetch_batch([*ids[:2], "x2", "9" * 30])
        assert sorted(doc.id for doc in found) == ids[:2]
        assert sorted(source(id=field).search("lamp", 9)) == ids
        assert sorted(source(id=field).iter_published_ids(*YEAR)) == ids
    with pytest.raises(InputError, match="several documents with one `kind`"):
        source(id="kind").fetch_batch(["k"])
    with pytest.raises(InputError, match="is analysed text"):
        source(id="name").fetch_batch(["lamp"])


@pytest.fixture
def core(solr, tmp_path, monkeypatch):
    monkeypatch.setattr("longeval_cli.documents.sources.solr._PAGE", 2)
    docs = [
        {
            "id": doc,
            "sku_s": f"S{n}",
            "name_t": f"lamp {word}",
            "since_dt": f"{year}-01-01T00:00:00Z",
        }
        for n, (doc, word, year) in enumerate(
            [("a,b", "or", 2025), ("${c}", "oak", 2025), ("d'", "", 2025), ("e", "", 2026)]
        )
    ]
    solr.ask("POST", "/shop/update", {"delete": {"query": "*:*"}})
    solr.ask("POST", "/shop/update?commit=true", [*docs, {"id": "f", "_text_": "unstored"}])
    return partial(described, tmp_path, "solr", solr.url, "shop", title="name_t")


@pytest.mark.parametrize(
    ("key", "ids"), [("id", ["a,b", "${c}", "d'"]), ("sku_s", ["S0", "S1", "S2"])]
)
def test_solr_fetches_lists_and_searches(core, key, ids):
    source = core(id=key, published_at="since_dt")
    found = {doc.id: (doc.title, doc.published_at) for doc in source.fetch_batch([*ids[:2], "*"])}
    assert found == {ids[0]: ("lamp or", YEAR[0]), ids[1]: ("lamp oak", YEAR[0])}
    assert sorted(source.iter_published_ids(*YEAR)) == sorted(ids)
    assert sorted(source.search("-oak OR", 10)) == sorted(ids[:2])
    assert source.search("*:*", 10) == source.search("id:e", 10) == []


@pytest.mark.parametrize(
    ("field", "message"),
    [("_text_", "does not store"), ("nmae_t", "No document .* has"), ("nmae", "undefined field")],
)
def test_solr_refuses_a_field_that_would_be_empty(core, field, message):
    with pytest.raises(LongevalError, match=message):
        core(abstract=field).fetch_batch(["e"])
