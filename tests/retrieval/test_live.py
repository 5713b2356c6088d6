"""Runs of live engines: real ones for what they do, and a stand-in for what can go wrong."""

import gzip
import json
import re
import shutil
import threading
from datetime import UTC, datetime
from math import log2
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from manual import DOCS, blocks, follow
from releases import write_snapshot
from stand_in import serving
from support import EXAMPLE, write_log

from longeval_cli import evaluate, open_snapshot, retrieve_engine
from longeval_cli.retrieval.engine_file import EngineFile
from longeval_cli.support.errors import InputError

TEXTS = {"a": "oak lamp", "b": "oak table", "c": "brass lamp", "d": "this or that", "e": "rug"}
# Each would fail, or find something else, if it were read as syntax.
AWKWARD = {
    "lamp -oak": "abc",
    "oak AND lamp": "abc",
    "NOT rug": "e",
    "rug OR": "de",
    '"lamp oak" table': "abc",
    '(rug" \\': "e",
    "id:a,rug": "e",
    "*:*": "",
    "lam*": "",
    "lamb~1": "",
    "/l.mp/ [a TO z]": "",
    ">a": "",
    "{!lucene}*:* rug": "e",
    "${x:lamp_} {{depth}} rug^": "e",
    "rug && table || !": "be",
}
RETRIEVE = ("retrieve", "snapshot", "out", "--engine", "engine.yaml")


def snapshot(queries, qrels=None):
    documents = [{"id": doc, "title": text} for doc, text in TEXTS.items()]
    queries = {f"q{n}": text for n, text in enumerate(queries)}
    write_snapshot(
        "snapshot", queries=queries, qrels=qrels or {"q0": {"a": 1}}, documents=documents
    )


def describe(**settings):
    Path("engine.yaml").write_text(json.dumps(settings, indent=1))


def rankings(name="engine"):
    """As an evaluator orders them: by score."""
    lines = [line.split() for line in Path(f"out/runs/{name}/run.txt").read_text().splitlines()]
    found = {}
    for query, _, doc, _, _, _ in sorted(lines, key=lambda line: -float(line[4])):
        found.setdefault(query, []).append(doc)
    return found


@pytest.fixture(scope="module")
def lamps(opensearch):
    for price, (doc, text) in enumerate(TEXTS.items()):
        record = {"name": text, "price": price, "sku": doc.upper(), "old": {"key": "a"}}
        opensearch.ask("PUT", f"/lamps/_doc/{doc}", record)
    opensearch.ask("POST", "/lamps/_refresh")
    yield {"type": "opensearch", "url": opensearch.url, "index": "lamps"}
    opensearch.ask("DELETE", "/lamps")


def assert_read_as_words(variants):
    for name in variants:
        found = rankings(name)
        assert {
            text: "".join(sorted(found.get(f"q{n}", ""))) for n, text in enumerate(AWKWARD)
        } == AWKWARD, name


def test_opensearch_reads_each_query_as_words(cli, lamps):
    snapshot(AWKWARD)
    asked = {"query": "{{query}}", "fields": ["name"]}
    kinds = ("multi_match", "query_string", "simple_query_string")
    variants = {kind: {"request": {"query": {kind: asked}}} for kind in kinds}
    variants["url"] = {"params": {"q": "{{query}}", "df": "name"}}
    describe(**lamps, variants=variants, requests_per_second=1000)
    cli(*RETRIEVE)
    assert_read_as_words(variants)


def test_patterns_read_each_query_as_text(cli, lamps):
    snapshot(["oak", "*", "o.k", "(\\d"])
    patterns = {"wildcard": "{{query}}*", "regexp": "{{query}}.*"}
    variants = {k: {"request": {"query": {k: {"name.keyword": v}}}} for k, v in patterns.items()}
    describe(**lamps, variants=variants)
    cli(*RETRIEVE)
    assert rankings("wildcard") == rankings("regexp") == {"q0": ["a", "b"]}


def test_solr_reads_each_query_as_words_and_its_order_stays(cli, solr):
    docs = [
        {"id": doc, "name_t": text, "price_i": n} for n, (doc, text) in enumerate(TEXTS.items())
    ]
    solr.ask("POST", "/shop/update", {"delete": {"query": "*:*"}})
    solr.ask("POST", "/shop/update?commit=true", docs)
    snapshot(AWKWARD)
    variants = {
        "lucene": {"params": {"q": "name_t:({{query}})"}},
        "edismax": {"params": {"defType": "edismax", "q": "{{query}}", "sort": "price_i desc"}},
        "dismax": {"params": {"defType": "dismax", "q": "{{query}}", "mm": "1"}},
        "local": {"params": {"q": "{!edismax v=$words}", "words": "{{query}}"}},
        "body": {"request": {"query": {"edismax": {"query": "{{query}}"}}, "limit": 1}},
    }
    settings = {"type": "solr", "url": solr.url, "index": "shop", "params": {"qf": "name_t"}}
    describe(**settings, variants=variants, requests_per_second=1000)
    cli(*RETRIEVE)
    assert_read_as_words(variants)
    assert rankings("edismax")["q0"] == ["c", "b", "a"]


def test_ndcg_equals_rank_eval_with_ties_and_sorts(cli, lamps, opensearch):
    grades = {"oak": {"a": 1, "b": 3}, "lamp": {"a": 2, "e": 3}, "oak lamp": {"c": 2, "b": 1}}
    # OpenSearch's gain is 2^grade - 1, and trec_eval's the grade itself.
    qrels = {f"q{n}": {d: 2**g - 1 for d, g in by.items()} for n, by in enumerate(grades.values())}
    snapshot(grades, qrels)
    match = {"query": {"match": {"name": "{{query}}"}}}
    requests = {"scored": match, "sorted": match | {"sort": [{"price": "desc"}]}}
    describe(**lamps, variants={name: {"request": body} for name, body in requests.items()})
    cli(*RETRIEVE)
    means = {}
    for name, body in requests.items():
        rated = [
            {
                "id": text,
                "request": body | {"query": {"match": {"name": text}}},
                "ratings": [{"_index": "lamps", "_id": d, "rating": g} for d, g in by.items()],
            }
            for text, by in grades.items()
        ]
        metric = {"dcg": {"k": 10, "normalize": True}}
        theirs = opensearch.ask("POST", "/lamps/_rank_eval", {"requests": rated, "metric": metric})
        ours = evaluate(qrels, f"out/runs/{name}/run.txt", ["ndcg_cut.10"])
        means[name] = ours.mean["ndcg_cut_10"]
        assert means[name] == pytest.approx(theirs["metric_score"], abs=1e-9)
    assert means["sorted"] == pytest.approx((2 + 3 / log2(3) / (7 + 3 / log2(3))) / 3)


def test_an_id_field_is_read_and_a_wrong_one_is_named(cli, lamps):
    snapshot(["rug"])
    for field, shown in {"sku": "'E'", "nothing": "no-id-1"}.items():
        describe(**lamps, id=field, request={"query": {"match": {"name": "{{query}}"}}})
        said = cli(*RETRIEVE, status=1).stderr
        assert "set `id`" in said and shown in said
    assert not list(Path("out/runs").iterdir())
    describe(**lamps, id="old.key", request={"query": {"match": {"name": "{{query}}"}}})
    assert "Lower `depth`" in cli(*RETRIEVE, "--depth", 10_001, status=1).stderr
    cli(*RETRIEVE)
    assert rankings() == {"q0": ["a"]}


def search(request):
    words = request.params["q"].split()
    return {"found": [{"doc": {"key": doc}} for doc, text in TEXTS.items() if words[0] in text]}


@pytest.fixture
def service(cli):
    snapshot(["oak", "lamp", "rug", "sofa"])
    with serving(search) as server:
        server.settings = {
            "type": "json",
            "url": server.url,
            "params": {"q": "{{query}}"},
            "hits": "found",
            "id": "doc.key",
            "retry_seconds": 0,
            "attempts": 2,
            "concurrency": 1,
        }
        describe(**server.settings)
        yield server


WHOLE = {"q0": ["a", "b"], "q1": ["a", "c"], "q2": ["e"]}


@pytest.mark.parametrize(
    "fault",
    [
        (503, {}),
        "drop",
        "cut",
        "html",
        lambda reply: {},
        lambda reply: {"found": None},
        lambda reply: {"found": [], "errors": ["no shard"]},
        lambda reply: {"found": [], "timed_out": True},
        lambda reply: {"found": [], "_shards": {"total": 2, "successful": 1}},
        lambda reply: {"found": [], "responseHeader": {"partialResults": True}},
        lambda reply: {"found": [], "state": {"degraded": True}},
    ],
)
def test_a_failed_or_partial_reply_is_no_ranking_and_the_run_resumes(cli, service, fault):
    describe(**service.settings, failed_if="state.degraded")
    service.faults += [fault, None, fault, fault]
    assert "engine has no answer to 'lamp'" in cli(*RETRIEVE, status=1).stderr
    assert not Path("out/runs/engine").exists()
    (journal,) = Path("out/runs").iterdir()
    journal.write_text(journal.read_text() + "q1\tengine\ta")  # killed within a line
    service.requests.clear()
    assert "finds nothing for 1 queries: 'sofa'" in cli(*RETRIEVE).stderr
    assert [request.params["q"] for request in service.requests] == ["lamp", "rug", "sofa"]
    assert rankings() == WHOLE and not journal.exists()


def test_an_engine_takes_other_queries_and_gives_a_table(cli, service):
    queries = pa.table({"qid": ["mine"], "query": ["lamp"]})
    rows = retrieve_engine("snapshot", "out", "engine.yaml", queries=queries).to_table().to_pydict()
    assert [request.params["q"] for request in service.requests] == ["lamp"]
    assert set(rows["query_id"]) == {"mine"} and rows["doc_id"] == rankings()["mine"]


def test_only_a_recent_unfinished_run_of_the_same_request_is_reused(cli, service, monkeypatch):
    def asked_after_a_failure(change, *options):
        service.faults += [None, (401, {})]
        cli(*RETRIEVE, status=1)
        change()
        return json.loads(cli(*RETRIEVE, *options, "--json").stdout)["asked"]

    assert asked_after_a_failure(list) == 3
    assert retrieve_engine("snapshot", "out", "engine.yaml").asked == 4
    assert asked_after_a_failure(list, "--recompute") == 4
    assert asked_after_a_failure(lambda: describe(**service.settings, path="/v2")) == 4
    limit = "longeval_cli.retrieval.live._RESUMABLE"
    assert asked_after_a_failure(lambda: monkeypatch.setattr(limit, 0)) == 4


def test_requests_overlap_and_the_key_is_sent_but_never_shown(cli, service, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    together = threading.Barrier(4, timeout=20)
    service.answer = lambda request: (together.wait(), search(request))[1]
    describe(**service.settings | {"concurrency": 4}, api_key_env="KEY", api_key_header="X-Key")
    cli(*RETRIEVE, "--metadata")
    assert {request.headers["X-Key"] for request in service.requests} == {"s3cret"}
    written = "".join(path.read_text() for path in Path("out/runs/engine").iterdir())
    assert "ir_metadata" in written and "127.0.0.1" not in written and "s3cret" not in written
    service.faults += [(400, {}, "bad key s3cret")] * 4
    assert "bad key ***" in cli(*RETRIEVE, status=1).stderr


def test_odd_results_keep_their_places(cli, service):
    service.answer = lambda request: ["x y", None, "b", "b", {"id": ["a"]}, 7.0, "c"]
    describe(**{k: v for k, v in service.settings.items() if k not in ("hits", "id")})
    said = cli(*RETRIEVE, "--depth", 6).stderr
    assert rankings()["q0"] == ["x%20y", "no-id-2", "b", "a", "7"]
    assert "repeats 4 results" in said and "12 of 24 top results" in said


def test_any_query_arrives_as_it_is(cli, service):
    Path("engine.yaml").write_text(f"""
type: json
url: {service.url}
path: /find/{{{{query}}}}
params: {{q: "{{{{query}}}}", tag: [x, y]}}
request:
  text: "say {{{{ query }}}}"
  top: "{{{{depth}}}}"
  weight: "{{{{w}}}}"
  as: [2, "2", no, true]
values: {{w: 1}}
requests_per_second: 9000
variants:
  plain:
  heavy: {{values: {{w: 1.5}}}}
""")
    engine = EngineFile("engine.yaml")
    service.answer = lambda request: []
    (client,) = engine.connects().values()
    assert [each.body["weight"] for each in engine.variants.values()] == [1, 1.5]

    @given(st.text(min_size=1) | st.text('"\\{}&#?/.%+ w', min_size=1))
    @example("..")
    @example("{{depth}}")
    def check(query):
        engine.variants["heavy"].send(client, query, 5, str)
        sent = service.requests.pop()
        assert [*map(unquote, sent.path.split("/"))] == ["", "find", query]
        assert sent.params == {"q": query, "tag": "y"}
        assert sent.body == {
            "text": f"say {query}",
            "top": 5,
            "weight": 1.5,
            "as": [2, "2", "no", True],
        }

    check()


@pytest.mark.parametrize(
    ("kind", "lines", "message"),
    [
        ("json", "request:\n  q: {{query}}", "line 5: .*needs quotes"),
        ("json", 'request: {q: "{{qeury}}"}', "line 4: request.q: .*Did you mean 'query'"),
        ("json", "request: {q: lamp}", "no query is sent"),
        ("json", "path: /s?q={{query}}", "goes in `params`"),
        ("json", "api_key: s3cret", "must not be written"),
        ("json", "variants:\n  ../up:", "a name of its own"),
        ("json", "variants:\n  a:\n  A:", "a name of its own"),
        ("solr", "params: {q: \"{!edismax v='{{query}}'}\"}", "could break out"),
        ("opensearch", 'request: {script: {source: "{{query}}"}}', "run as code"),
        ("opensaerch", "", "Did you mean 'opensearch'"),
    ],
)
def test_a_bad_engine_file_is_refused(tmp_path, kind, lines, message):
    (path := tmp_path / "e.yaml").write_text(
        f"type: {kind}\nurl: http://127.0.0.1\nindex: x\n{lines}"
    )
    with pytest.raises(InputError, match=message):
        EngineFile(path)


def test_baselines_and_variants_keep_apart(cli, service):
    assert "--model is for the baselines" in cli(*RETRIEVE, "--model", "BM25", status=2).stderr
    cli(*RETRIEVE[:3], "--model", "BM25")
    describe(**service.settings, variants={"BM25": {}})
    assert "Rename the variant" in cli(*RETRIEVE, status=1).stderr


def test_a_build_asks_its_systems_once_for_each_snapshot(cli, service):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    text = Path("collection.yaml").read_text() + "systems: engine.yaml\nbaselines: BM25\n"
    service.answer = lambda request: {"found": ["7470", "4656"]}

    def build(filters, *variants):
        Path("collection.yaml").write_text(re.sub("snapshots: .*", f"snapshots: {filters}", text))
        describe(**service.settings, requests_per_second=9000, variants={v: {} for v in variants})
        service.requests.clear()
        built = json.loads(cli("build", "collection.yaml", "--output", "out", "--json").stdout)
        for each in built["snapshots"]:
            folders = Path("out/retrieval", each["snapshot"], "runs").iterdir()
            assert {"BM25", *variants} == set(each["scores"]) == {path.name for path in folders}
        return len(service.requests), built["snapshots"][-1]["queries"]

    asked, queries = build("filter.yaml", "old", "new")
    assert asked == 2 * queries
    asked, later = build("[filter.yaml, filter-2.yaml]", "old", "new")
    assert asked == 2 * later
    assert build("[filter.yaml, filter-2.yaml]", "new")[0] == queries + later
    assert ">new<" in Path("out/report.html").read_text("utf-8")


def as_ubi(row):
    """A line of the example's log, as a query or an event."""
    record = {
        "client_id": row["uid"],
        "timestamp": f"{datetime.fromtimestamp(row['date'], UTC):%FT%TZ}",
    }
    if "query" in row:
        hits = {"query_response_hit_ids": [*map(str, row["serp"])]}
        return record | hits | {"query_id": row["search_id"], "user_query": row["query"]}
    search_id, _, doc = row["trackId"].rpartition("-")
    event = {"action_name": "click", "event_attributes": {"object": {"object_id": doc}}}
    return record | event | {"query_id": search_id}


def test_the_page_leads_from_a_log_to_a_failing_job_and_its_queries(opensearch, tmp_path):
    for line in (EXAMPLE / "documents.jsonl").read_text("utf-8").splitlines():
        record = json.loads(line)
        opensearch.ask("PUT", f"/papers/_doc/{record.pop('id')}", record)
    opensearch.ask("POST", "/papers/_refresh")
    with gzip.open(EXAMPLE / "search-log.jsonl.gz", "rt") as log:
        whole = (json.loads(line) for line in log if line.endswith("}\n"))  # a few are cut short
        january = [row for row in whole if "1735689600" <= str(row["date"]) < "1738368000"]
    (tmp_path / "ubi").mkdir()
    write_log(tmp_path / "ubi" / "all.jsonl", [as_ubi(row) for row in january if row.get("uid")])
    steps = blocks(DOCS / "your-engine.md")
    printed = follow(steps, tmp_path, {"http://localhost:9200": opensearch.url})
    opensearch.ask("DELETE", "/papers")
    folder = max((tmp_path / "search/build/release").iterdir())
    opened, scores = open_snapshot(folder), {}
    for name in ("production", "candidate"):
        run = tmp_path / "live/runs" / name / "run.txt"
        scores[name] = evaluate(opened.qrels, run, ["ndcg_cut.10"], complete=True).per_topic
    worst = min(
        opened.queries,
        key=lambda q: (
            scores["candidate"][q]["ndcg_cut_10"] - scores["production"][q]["ndcg_cut_10"]
        ),
    )
    assert re.search(rf"difference\n{opened.queries[worst]} +(head|torso|tail) ", printed)
    assert opened.queries[worst] in (tmp_path / "changes.html").read_text("utf-8")
    for name in ("solr-engine.yaml", "json-engine.yaml"):
        assert list(EngineFile(tmp_path / name).variants) == [Path(name).stem]
