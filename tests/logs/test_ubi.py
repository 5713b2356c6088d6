import gzip
import json
import re
from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, selected, sessions, stored, write_filter, write_log

from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs import links
from longeval_cli.logs.formats import ubi
from longeval_cli.logs.importer import import_logs
from longeval_cli.store import segments

TIME = "2025-03-02T10:00:00.000+0000"


def query(id="q", hits=(), **more):
    record = {"query_id": id, "user_query": "tea", "client_id": "c", "timestamp": TIME}
    return record | {"query_response_hit_ids": list(hits)} | more


def event(action, doc, ordinal, id="q", **more):
    attributes = {"object": {"object_id": doc}, "position": {"ordinal": ordinal}}
    record = {"action_name": action, "query_id": id, "client_id": "c", "timestamp": TIME}
    return record | {"event_attributes": attributes} | more


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def response(records):
    return {"took": 1, "hits": {"hits": [{"_id": "x", "_source": r} for r in records]}}


def flat(record, prefix=""):
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, list) else [value]


def stringed(record):
    return {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()}


def with_commas(record):
    record = dict(record)
    hits = record.pop("query_response_hit_ids", None)
    return record | ({"doc_ids": ",".join(hits)} if hits else {})


def solr(records):
    return json.dumps({"responseHeader": {}, "response": {"docs": records}}, indent=2)


def camel(value):
    if not isinstance(value, dict):
        return value
    return {re.sub("_(.)", lambda m: m[1].upper(), key): camel(v) for key, v in value.items()}


def for_data_prepper(record):
    record = dict(record)
    if hits := record.pop("query_response_hit_ids", None):
        record["query_response"] = {"query_response_hit_ids": hits}
    return [camel(record)]


PACKINGS = {
    "data prepper": lambda rs: as_lines(map(for_data_prepper, rs)),
    "lines": as_lines,
    "bulk": lambda rs: as_lines(x for r in rs for x in ({"index": {"_index": "ubi"}}, r)),
    "hits": lambda rs: as_lines(response(rs)["hits"]["hits"]),
    "response": lambda rs: json.dumps(response(rs)),
    "pretty pages": lambda rs: "\r\n".join(json.dumps(response([r]), indent=2) for r in rs),
    "array": lambda rs: "\ufeff" + json.dumps(rs, indent=1),
    "solr flat": lambda rs: solr([dict(flat(r)) for r in rs]),
    "solr strings": lambda rs: solr([stringed(r) for r in rs]),
    "solr commas": lambda rs: solr([with_commas(r) for r in rs]),
}


def shown(tool, *files):
    for number, records in enumerate(files):
        tool("import", write_log(f"{number}.jsonl", records), "--parser", "ubi")
    write_filter()
    return [(s["doc_ids"], s["positions"], s["clicks"]) for s in sessions(tool)]


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_gives_the_same_log(db, tmp_path, packing):
    personal = {"session_id": "s", "userId": "u", "ip": "::1", "by": "c", "a": {"email": "a@b"}}
    attributes = personal | {"locale": "de", "filter": {"size": [8, 9]}, "long": "x" * 101}
    records = [
        query(hits=["a", "7"], application="shop", query_attributes=attributes),
        event("click", 7, {"index": 2}, user_id="u"),
    ]
    (tmp_path / "log").write_text(PACKINGS[packing](records))
    summary = import_logs(db, [tmp_path / "log"], ubi.UbiParser())
    assert (summary.records, summary.rejected) == (2, {})
    searches = stored(db, "searches", "search_id, query, user_id, session_id, ranking")
    assert list(searches) == [("q", "tea", "u", "s", "a 7")]
    (context,) = segments.from_parquet(*segments.view(db).parts("searches"))["context"].to_pylist()
    assert context == '{"application":"shop","filter.size":"8,9","locale":"de"}'
    clicks = stored(db, "interactions", "search_id, doc_id, type, rank, user_id")
    assert list(clicks) == [("q", "7", "click", 2, "u")]


@pytest.mark.parametrize("step", [1, -1])
def test_an_earlier_record_without_hits_does_not_lose_the_ranking(tool, step):
    records = [query(timestamp="2025-03-02T09:59:59Z"), query(hits="ab"), event("click", "b", -1)]
    assert shown(tool, records[::step]) == [(["a", "b"], [1, 2], [0, 1])]


def test_a_facet_request_in_another_file_is_no_search(tool):
    facets, page = query(query='{"size":0}'), query(hits="ab", query='{"from":10,"size":2}')
    assert shown(tool, [facets], [page, event("click", "a", 1)]) == [(["a", "b"], [11, 12], [1, 0])]


def test_a_response_apart_from_its_query(tool):
    hits = {"query_id": "q", "query_response_hit_ids": ["b", "a"]}
    assert shown(tool, [hits], [query(), event("click", "a", 2)]) == [(["b", "a"], [1, 2], [0, 1])]


def test_impressions_replace_lucenes_internal_numbers(tool):
    events = [event("impression", "a", 1), event("impression", "b", 2), event("click", "b", 2)]
    assert shown(tool, [query(hits=["40", "3"]), *events]) == [(["a", "b"], [1, 2], [0, 1])]


def test_an_event_without_a_query_id_finds_its_clients_search(tool):
    assert shown(tool, [query(hits="ab"), event("click", "b", 2, None)])[0][2] == [0, 1]


def test_each_application_has_its_own_rank_base(tool):
    records = [
        *map(query, "pqr"),
        event("impression", "a", 1, "p", application="zero"),
        event("impression", "b", 1, "q", application="one"),
        event("impression", "c", 0, "r", application="zero"),
        *(event("click", doc, None, id) for doc, id in zip("abc", "pqr", strict=True)),
    ]
    assert shown(tool, records) == [(["a"], [2], [1]), (["b"], [1], [1]), (["c"], [1], [1])]


def test_a_click_at_rank_zero_tells_the_base(tool):
    records = [query(), event("impression", "b", 1), event("click", "a", 0), event("click", "b", 1)]
    assert shown(tool, records) == [(["b"], [2], [1])]


def test_an_event_without_its_action_is_not_taken_for_a_search(db, tmp_path):
    log = write_log(tmp_path / "log", [query(), event(None, "a", 1, "p", user_query="tea")])
    summary = import_logs(db, [log], ubi.UbiParser())
    assert (summary.searches.new, summary.rejected) == (1, {"invalid-click-record": 1})


def test_bad_records_spoil_only_themselves(db, tmp_path, monkeypatch):
    monkeypatch.setattr(ubi, "MAX_LINE", 100)
    records = [{}, query(timestamp=None), event("click", None, 1), event("sort", None, 1), query()]
    text = json.dumps(response([query()]), indent=1) + '\n{"cut\n' + as_lines(records)
    (tmp_path / "log").write_text(text)
    summary = import_logs(db, [tmp_path / "log"], ubi.UbiParser())
    reasons = "line-too-long invalid-json invalid-search-record invalid-timestamp"
    assert summary.rejected == Counter([*reasons.split(), "invalid-document-id"])
    assert (summary.searches.new, summary.skipped) == (1, {"other": 1})


KEYS = st.sampled_from([*query(), *event("", "", 0), "hits", "_source", "query", "object"])
VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "click", "impression", "{", "[1]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
)


@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=5))
def test_any_json_is_read_without_an_error(tmp_path, records):
    with write_log(tmp_path / "log", records).open("rb") as stream:
        numbers = [line for line, _ in ubi.UbiParser().records(stream, "log")]
    assert numbers == sorted(numbers)
    assert set(numbers) <= set(range(1, len(records) + 1))


@pytest.mark.shared("data/ubi")
def test_the_demo_log_against_a_plain_count(db):
    path = SHARED / "data/ubi/ubi_queries_events.ndjson.gz"
    records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()][1::2]
    queries = [r for r in records if "action_name" not in r]
    pages = [q for q in queries if json.loads(q.get("query", "{}")).get("size") != 0]
    hits = {}
    for page in sorted(pages, key=lambda q: datetime.fromisoformat(q["timestamp"])):
        if page.get("query_response_hit_ids"):
            hits.setdefault(page["query_id"], page["query_response_hit_ids"])
    kept = [q for q in pages if q.get("query_response_hit_ids") or q["query_id"] not in hits]
    events = [
        (r, doc)
        for r in records
        if (doc := ((r.get("event_attributes") or {}).get("object") or {}).get("object_id"))
    ]
    linkable = [(r, doc) for r, doc in events if r.get("query_id")]

    summary = import_logs(db, [path], ubi.UbiParser())

    searches, interactions = (
        m.new + m.known + m.conflicts for m in (summary.searches, summary.interactions)
    )
    assert summary.records == len(records) == 473 + 3448
    loose = [r for r, _ in events if not r.get("query_id") and r["action_name"] != "impression"]
    assert (searches, interactions) == (len(kept), len(linkable) + len(loose))
    assert sum(summary.rejected.values()) == len(events) - interactions
    assert summary.skipped == {"other": len(records) - len(kept) - len(events)}

    expected = {q["query_id"]: {} for q in queries}
    for r, doc in linkable:
        if r["application"] == "esci_ubi_sample" and r["action_name"] == "impression":
            expected[r["query_id"]][r["event_attributes"]["position"]["ordinal"]] = doc
    expected = {id: hits.get(id) or [d[n] for n in range(len(d))] for id, d in expected.items()}
    with open_duckdb() as engine:
        for name, files in segments.view(db).files(engine.folder).items():
            engine.table(name, files)
        links.identify_queries(engine)
        links.link(engine)
        rows = engine.fetch("FROM pages").to_pylist()
        found = engine.fetch("FROM actions WHERE type = 'click'").to_pylist()
    distinct = {(q["query_id"], q["user_query"].strip(), q.get("client_id")) for q in kept}
    assert Counter(row["search_id"].split("\t")[0] for row in rows) == Counter(
        id for id, _, _ in distinct
    )
    assert {r["search_id"]: r["ranking"] for r in rows if "\t" not in r["search_id"]} == expected
    assert {row["first_rank"] for row in rows} == {1}
    clicks = {
        (r["query_id"], doc, r["timestamp"])
        for r, doc in linkable
        if r["action_name"] == "click" and r["query_id"] in expected
    }
    pages = sorted(rows, key=lambda row: row["time"], reverse=True)
    slots = Counter()
    for id, doc, time in clicks:
        moment = datetime.fromisoformat(time).timestamp() * 10**6
        theirs = [row for row in pages if row["search_id"].split("\t")[0] == id]
        page = next((row for row in theirs if row["time"] <= moment), theirs[-1])
        slots[page["search_id"], page["ranking"].index(doc) if doc in page["ranking"] else -1] += 1
    assert Counter((i["search_id"], i["place"] - 1) for i in found) == slots


def test_one_persons_browsers_count_as_one_user_at_the_gate(tool):
    records = []
    for browser in "ab":  # the search for tea has no event that names its user
        records += [
            query(f"tea-{browser}", ["d"], client_id=browser),
            query(f"rain-{browser}", ["d"], client_id=browser, user_query="rain"),
            event("click", "d", 1, f"rain-{browser}", client_id=browser, user_id="ann"),
        ]
    records.append(query("rain-c", ["d"], client_id="c", user_query="rain"))
    tool("import", write_log("log.jsonl", records), "--parser", "ubi")
    assert selected(tool, write_filter(privacy="{min_users: 2}")) == ["rain"]
