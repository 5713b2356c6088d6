"""OpenSearch and CORE, against stand-ins on loopback."""

import base64
import json
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from manual import shown
from stand_in import serving
from support import MARCH, ROOT, click, load, search, write_filter, write_log

from longeval_cli import QueryView, load_classifiers, load_source
from longeval_cli.documents.source import DocumentRecord
from longeval_cli.documents.sources.core import plain_words
from longeval_cli.pipeline.collection import load_collection
from longeval_cli.snapshot.reader import read_documents, read_queries
from longeval_cli.store import documents
from longeval_cli.store.database import open_database

SECRET = "s3cret-Value"
SCI = ROOT / "examples" / "longeval-sci-v2"
YEAR = datetime(2025, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC)


class Engine:
    """An index `shop` of the documents a to f. Its scroll gives two a page."""

    def __init__(self):
        self.docs = {doc: {"name": f"Item {doc}", "cost": 3} for doc in "abcdef"}

    def __call__(self, request):
        match request.path:
            case "/shop/_search" if "ids" in request.body["query"]:
                found = [doc for doc in asked(request) if doc in self.docs]
                hits = [{"_id": doc, "_source": self.docs[doc]} for doc in found]
                return {"hits": {"total": {"value": len(hits)}, "hits": hits}}
            case "/shop/_search" if "exists" in request.body["query"]:
                return {"hits": {"hits": []}}
            case "/shop/_field_caps":
                return {"fields": {"_id": {}, "name": {}, "cost": {}, "since": {}}}
            case "/shop/_search" if "multi_match" in request.body["query"]:
                words = request.body["query"]["multi_match"]["query"].split()
                return {"hits": {"hits": [{"_id": doc} for doc in self.docs if doc in words]}}
            case "/shop/_search":
                self.rest = list(self.docs)
        page, self.rest = self.rest[:2], self.rest[2:]
        hits = {"total": {"value": len(self.docs)}, "hits": [{"_id": doc} for doc in page]}
        return {"_scroll_id": "next", "hits": hits}


def asked(request):
    return request.body["query"]["ids"]["values"]


def core(request):
    """Works 1 to 250. Those above 200 are published, the last one too late."""
    assert request.path == "/search/works/"
    query, limit = request.params["q"], int(request.params["limit"])
    start = int(request.params.get("scrollId") or request.params.get("offset", 0))
    if query.startswith("id:"):
        ids = [n for term in query.split(" OR ") if (n := int(term.removeprefix("id:"))) <= 250]
    else:
        ids = range(201 if "scroll" in request.params else 1, 251)
    works = [
        {
            "id": n,
            "title": f"Tides {n}",
            "abstract": "The moon pulls the sea. " * (1 if n == 3 else 5),
            "fullText": "Not available for public API users.",
            "publishedDate": "2025-03-02T00:00:00" if n < 250 else "2026-01-01T00:00:00",
            "authors": [{"name": "N. N."}],
            "magId": 5,
        }
        for n in ids[start : start + limit]
    ]
    return {"totalHits": str(len(ids)), "results": works, "scrollId": str(start + limit)}


@pytest.fixture
def engine(cli, monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", SECRET)
    with serving(Engine()) as server:
        describe(server)
        yield server


def describe(server, **keys):
    settings = {
        "type": "opensearch",
        "url": server.url,
        "index": "shop",
        "fields": {"title": "name"},
        "batch_size": 2,
        "retry_seconds": 0,
        "api_key_env": "SHOP_SECRET",
    } | keys
    Path("source.yaml").write_text(json.dumps({k: v for k, v in settings.items() if v is not None}))
    Path("ids").write_text("\n".join("abcdez"))


@pytest.fixture
def works(cli, monkeypatch):
    monkeypatch.setenv("CORE_API_KEY", SECRET)
    with serving(core) as server:
        Path("source.yaml").write_text(f"type: core\nurl: {server.url}\nretry_seconds: 0")
        yield server


FETCH = ("fetch-documents", "--source", "source.yaml", "--ids", "ids")


def statuses():
    with open_database("sqlite:///longeval.sqlite3") as db:
        return documents.statuses(db)


def shard_failure(reply):
    return {"_shards": {"total": 2, "successful": 1}, "hits": {"total": {"value": 0}, "hits": []}}


def test_an_index_may_spell_whole_numbers_as_a_data_frame_does(cli, monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", SECRET)
    (shop := Engine()).docs = {"1.0": {"name": "One"}, "2": {"name": "Two"}}
    with serving(shop) as server:
        describe(server)
        Path("ids").write_text("1\n2.0\n3\n")
        cli(*FETCH)
    assert statuses() == {"1": "fetched", "2": "fetched", "3": "not_found"}


def test_only_a_whole_reply_tells_what_is_missing(cli, engine):
    engine.faults += [(429, {}), "drop", shard_failure, "cut", None, *[shard_failure] * 5]
    assert "2 documents in 1 batches" in cli(*FETCH, status=1).stderr
    fetched = dict.fromkeys("abe", "fetched")
    assert statuses() == fetched | {"c": "error", "d": "error", "z": "not_found"}
    engine.requests.clear()
    assert "Fetched 2 " in cli(*FETCH).stdout
    (request,) = engine.requests
    assert (asked(request), request.headers["Authorization"]) == (["c", "d"], f"ApiKey {SECRET}")


def test_a_field_that_is_not_named_is_not_released(engine):
    describe(engine, api_key_env=None, username="me", password_env="SHOP_SECRET")
    assert load_source("source.yaml").fetch_batch(["a", "z"]) == [DocumentRecord("a", "Item a")]
    scheme, credential = engine.requests[0].headers["Authorization"].split()
    assert (scheme, base64.b64decode(credential).decode()) == ("Basic", f"me:{SECRET}")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((401, {}, SECRET), "refuses access"),
        ((404, {}, SECRET), "HTTP 404"),
    ],
)
def test_a_refusal_stops_the_run_at_once(cli, engine, fault, message):
    engine.faults += [None, fault]
    said = cli(*FETCH, status=1).output
    assert message in said and SECRET not in said
    assert len(engine.requests) == 2
    assert statuses() == {"a": "fetched", "b": "fetched"}


def test_a_detail_outside_the_mapping_and_a_long_query_stop_nothing(engine, caplog):
    describe(engine, fields={"title": "name", "details": ["raw.x"]})
    source = load_source("source.yaml")
    assert source.fetch_batch(["a"])[0].details == {"raw.x": None}
    assert "no field 'raw.x'" in caplog.text
    assert source.search("a " * 150 + "b", 5) == ["a"]


def test_a_misspelt_field_stores_nothing(cli, engine):
    describe(engine, fields={"title": "nmae"})
    assert "Did you mean 'name'" in cli(*FETCH, status=1).stderr
    assert not statuses()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (lambda url: {"password": SECRET}, "must not be written"),
        (lambda url: {"api_key": SECRET}, "must not be written"),
        (lambda url: {"api_key_env": SECRET}, "environment variable that is set"),
        (lambda url: {"url": url.replace("//", f"//me:{SECRET}@")}, "no user, password"),
        (lambda url: {"url": f"{url}?key={SECRET}"}, "no user, password"),
        (lambda url: {"url": url.removeprefix("http://")}, "should be an address"),
        (lambda url: {"index": "../shop"}, "one index"),
        (lambda url: {"type": "opensaerch"}, "Did you mean 'opensearch'"),
    ],
)
def test_a_bad_source_file_is_refused_without_repeating_a_secret(cli, engine, keys, message):
    describe(engine, **keys(engine.url))
    said = cli(*FETCH, status=1).output
    assert "source.yaml, line 1" in said and message in said and SECRET not in said
    assert not engine.requests


# A test run in the background hands down an ignored SIGINT.
INTERRUPTIBLE = """
import signal
from longeval_cli.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def test_ctrl_c_ends_a_long_wait_and_the_next_run_resumes(cli, engine):
    engine.faults += [None, (429, {"Retry-After": 600})]
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTIBLE, *FETCH], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "wait 10 minutes" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(20) != 0
        finally:
            process.kill()
    cli(*FETCH)
    assert ["".join(asked(request)) for request in engine.requests] == ["ab", "cd", "cd", "ez"]


def test_a_scroll_that_lost_a_page_begins_again(engine):
    describe(engine, fields={"title": "name", "published_at": "since"})
    engine.faults += [None, lambda reply: reply | {"_shards": {"failed": 1}}, None, "drop"]
    assert sorted(load_source("source.yaml").iter_published_ids(*YEAR)) == list("abcdef")


def test_only_queries_past_the_gate_are_sent_and_a_search_resumes(cli, engine):
    queries = {"a name:(* OR": 2, "b c d": 2, "e rare": 1, "f me@example.org": 2}
    records = [
        search(f"{query[0]}{n}", query, ["a"], user=f"u{n}")
        for query, users in queries.items()
        for n in range(users)
    ]
    load(cli, [*records, click("a0", "a")])
    write_filter(privacy="{min_users: 2}", retrieved_depth=2)
    collect = ("collect-document-candidates", "filter.yaml", "--source", "source.yaml", "--json")
    engine.faults += [None, None, (403, {})]
    cli(*collect, status=1)
    assert json.loads(cli(*collect).stdout)["pools"] == {"retrieved": 3}
    sent = [r.body["query"]["multi_match"]["query"] for r in engine.requests if r.body]
    assert len(sent) == 3 and set(sent) == {"a name:(* OR", "b c d"}


def test_a_refresh_counts_what_changed(cli, engine):
    Path("qrels").write_text("q 0 a 1\nq 0 b 1\n")
    cli("select-documents", write_filter(), "--qrels", "qrels")
    fetch = (*FETCH[:3], "--snapshot", "march")
    cli(*fetch)
    engine.answer.docs["b"]["name"] = "New"
    assert "Fetched 2 documents.\n1 changed." in cli(*fetch, "--refresh").stdout
    take_all = ("select-documents", "filter.yaml", "--qrels", "qrels", "--all", *FETCH[1:3])
    assert "can be taken whole" in cli(*take_all, status=1).stderr


def test_an_id_never_alters_the_query_and_a_short_reply_is_asked_again(works):
    works.faults.append(lambda reply: reply | {"results": reply["results"][:1]})
    found = load_source("source.yaml").fetch_batch(["1", "2)OR(title:x", "*", "٣", "2", "999"])
    assert [request.params["q"] for request in works.requests] == ["id:1 OR id:2 OR id:999"] * 2
    assert works.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert [(doc.id, doc.full_text, doc.details["magId"]) for doc in found] == [
        ("1", None, "5"),
        ("2", None, "5"),
    ]


def test_core_lists_and_searches_page_by_page(works):
    source = load_source("source.yaml")
    assert source.iter_published_ids(*YEAR) == [str(n) for n in range(201, 250)]
    assert works.requests[0].params["q"].endswith("publishedDate<=2025-12-31")
    assert source.search('title:"Tides" AND -moon*', 130) == [str(n) for n in range(1, 131)]
    assert works.requests[-1].params["q"] == "title tides moon"
    assert len(source.search("tides", 1000)) == 250
    assert source.search("*", 10) == []


@given(st.text() | st.text('ab ANDOR:"()*\\-+~：'))
def test_a_query_reaches_core_as_words(query):
    words = plain_words(query)
    assert re.fullmatch(r"([a-z0-9 ]|[^\x00-\x7f])*", words)
    assert not {"and", "or", "not"} & set(words.split())


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ("see doi.org/10.1000/xyz", "10"),
        ("DOI:10.123456789/a", "11"),
        ("110.1000/x 10.123/x", "00"),
        ("YearPublished:2020", "01"),
        ("covid: a review, subtitle: none", "00"),
    ],
)
def test_the_example_classifiers(query, flags):
    has_doi, is_structured, _ = load_classifiers(SCI / "classifiers.py")
    verdicts = [each.classify(QueryView("id", query)) for each in (has_doi, is_structured)]
    assert "".join(verdict.label for verdict in verdicts) == flags


def test_the_example_builds_and_notices_a_changed_source(cli, works):
    shutil.copytree(SCI, "sci")
    with open("sci/source.yaml", "a") as source:
        source.write(f"url: {works.url}\n")
    with open("sci/collection.yaml", "a") as collection:
        collection.write("labels: {discretizer: threshold}\n")  # for so small a log
    assert load_source("sci/source.yaml").client.url == works.url
    clicks = {"tides": 31, "moon": 30, "title:tides": 31, "10.1000/x": 31, "a AND b": 31}
    records = []
    for number, (query, count) in enumerate(clicks.items()):
        for days in (0, 92, 184):
            for n in range(count):
                key, time = f"{number}x{days}x{n}", MARCH + days * 86400 + n * 100
                records += [
                    search(key, query, [1, 2, 3] if n % 2 else [2, 1, 3], time, f"u{n}"),
                    click(key, 1, time + 5, "works"),
                ]
    write_log("sci/logs/log.jsonl", records)
    filters = load_collection(Path("sci/collection.yaml")).snapshots
    assert [each.period for each in filters] == ["P3M"] * 3
    build = ("build", "sci/collection.yaml", "--output", "out")
    assert "of the 5 selected documents are judged" in cli(*build).stderr
    for snapshot in Path("out/release").glob("snapshot-*"):
        assert list(read_queries(snapshot).values()) == ["tides"]
    ids = {document["id"] for document in read_documents(Path("out/release/snapshot-1"))}
    assert {doc for doc in ids if int(doc) < 200} == {"1", "2", "4"}  # 3 has a short abstract
    works.requests.clear()
    cli(*build)
    assert not works.requests
    with serving(core) as moved:
        Path("sci/source.yaml").write_text(f"type: core\nurl: {moved.url}")
        cli(*build)
        assert any(request.params["q"].startswith("id:1 ") for request in moved.requests)


def test_the_documented_source_files_load(engine, monkeypatch):
    local = shown("local-source.yaml")
    remote = map(shown, ("opensearch-source.yaml", "solr-source.yaml", "core-source.yaml"))
    Path("products.parquet").touch()
    Path("source.yaml").write_text(local)
    assert load_source("source.yaml").paths == [Path("products.parquet")]
    for variable in ("SEARCH_PASSWORD", "CORE_API_KEY"):
        monkeypatch.setenv(variable, SECRET)
    for text in remote:
        Path("source.yaml").write_text(re.sub("url: .*", "", text) + f"url: {engine.url}")
        assert load_source("source.yaml").client.url == engine.url
