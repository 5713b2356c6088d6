"""`init` reads a log as a shop exports it, and writes files that `build` runs with no edit."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from small_site import edit
from support import EXAMPLE, contents

from longeval_cli import LongevalError, init, load_filter, open_release
from longeval_cli.pipeline.setup import Period, _lines, choose

WORDS = "lamp desk chair sofa shelf rug table bed mirror stool vase clock".split()  # noqa: SIM905
QUERIES = [f"oak {word}" for word in WORDS]
PRODUCTS = {f"SKU-{word}{n}": f"Oak {word} no. {n}" for word in WORDS for n in range(6)}


def simulate(days=59, per_day=24):
    """From January 2025 on. Each query is asked twice a day, and its first products are best."""
    rng = random.Random(0)
    for n in range(days * per_day):
        word = WORDS[n % len(WORDS)]
        shown = [f"SKU-{word}{k}" for k in rng.sample(range(6), 5)]
        chance = {"0": 0.9, "1": 0.4}
        yield {
            "id": f"r{n}",
            "time": datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n / per_day, minutes=7),
            "user": f"c{rng.randrange(300)}",
            "query": f"oak {word}",
            "shown": shown,
            "clicked": [doc for doc in shown if rng.random() < chance.get(doc[-1], 0.05)],
            "market": ("de", "at")[n % 5 == 0],
        }


SEARCHES = list(simulate())
CLICKS = sum(len(search["clicked"]) for search in SEARCHES)


def write_csv(name, header, rows, *, mark=",", encoding="utf-8", title=()):
    Path(name).parent.mkdir(exist_ok=True)
    with open(name, "w", newline="", encoding=encoding) as stream:
        csv.writer(stream, delimiter=mark).writerows([*title, header, *rows])


def per_search(searches=SEARCHES, when="%Y-%m-%d %H:%M:%S", user="Customer ID", **saving):
    header = ["Request ID", "Searched At", user, "Search Term", "Market", "SKUs Shown", "Opened"]
    rows = (
        [s["id"], s["time"].strftime(when), s["user"], s["query"], s["market"]]
        + ["|".join(s[key]) for key in ("shown", "clicked")]
        for s in searches
    )
    write_csv("logs/searches.csv", header, rows, **saving)


def per_search_from_excel():
    title = [["Search report", *[""] * 6], [""] * 7]
    per_search(when="%m/%d/%Y %I:%M %p", encoding="utf-8-sig", title=title)


def per_result_in_german():
    header = ["Zeitpunkt", "Kundennummer", "Suchbegriff", "Platz", "Artikelnummer", "Geklickt"]
    rows = (
        [f"{s['time']:%d.%m.%Y %H:%M}", s["user"], s["query"], rank, doc, int(doc in s["clicked"])]
        for s in SEARCHES
        for rank, doc in enumerate(s["shown"], 1)
    )
    write_csv("logs/suche.csv", header, rows, mark=";", encoding="utf-8-sig")


def per_result_in_parquet():
    rows = [
        {"searchId": s["id"], "ts": s["time"], "visitorId": s["user"], "keywords": s["query"]}
        | {"slot": rank, "price": 9.5, "productId": doc, "wasClicked": doc in s["clicked"]}
        for s in SEARCHES
        for rank, doc in enumerate(s["shown"])
    ]
    Path("logs").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), "logs/results.parquet")


def json_from_a_data_frame():
    """Python writes a missing number as a bare NaN, which is not JSON."""
    rows = (s | {"time": s["time"].isoformat(), "price": float("nan")} for s in SEARCHES)
    Path("logs").mkdir()
    Path("logs/frame.jsonl").write_text("\n".join(map(json.dumps, rows)))


def click_table():
    rows = ([s["id"], s["time"].timestamp(), s["user"], s["query"], s["shown"]] for s in SEARCHES)
    write_csv("logs/searches.tsv", ["id", "created", "shopper", "q", "list"], rows, mark="\t")
    rows = (
        [s["id"], int(s["time"].timestamp()) + 9, doc, s["shown"].index(doc) + 1]
        for s in SEARCHES
        for doc in s["clicked"]
    )
    write_csv("logs/taps.csv", ["parent", "when", "thing", "position"], rows)


def event_rows():
    rows = []
    for s in SEARCHES:
        start = [s["time"].isoformat(), s["user"], s["id"]]
        rows += [["search", *start, s["query"], "", ""], ["page_load", *start, "", "", ""]]
        rows += [["impression", *start, "", doc, n] for n, doc in enumerate(s["shown"], 1)]
        rows += [["product_click", *start, "", doc, ""] for doc in s["clicked"]]
    header = ["event_name", "event_time", "client_id", "query_id", "query", "item_id", "pos"]
    write_csv("logs/events.csv", header, rows)


def nested_json():
    lines = []
    for s in SEARCHES:
        both = {"request": {"id": s["id"]}, "at": s["time"].isoformat(), "user": {"id": s["user"]}}
        hits = [{"sku": doc, "score": 1.5} for doc in s["shown"]]
        lines.append(both | {"params": {"q": s["query"]}, "hits": hits})
        lines += [both | {"product": {"sku": doc}} for doc in s["clicked"]]
    Path("logs").mkdir()
    Path("logs/app.jsonl").write_text("\n".join(map(json.dumps, lines)))


@pytest.fixture(autouse=True)
def products(cli):
    rows = (
        [n, sku, name, f"A {name}.", "a secret"] for n, (sku, name) in enumerate(PRODUCTS.items())
    )
    write_csv("products.csv", ["id", "Item Code", "Product Name", "Description", "Supplier"], rows)


def start(**options):
    return init("logs", "products.csv", "shop", **options)


@pytest.mark.parametrize(
    "write",
    [
        per_search,
        per_search_from_excel,
        per_result_in_german,
        per_result_in_parquet,
        click_table,
        event_rows,
        nested_json,
        json_from_a_data_frame,
    ],
)
def test_each_layout_gives_the_same_searches(write):
    write()
    found = start()
    assert (found.questions, found.rejected, found.missing_documents) == ([], 0, 0)
    status, first = found.status, next(s for s in SEARCHES if s["clicked"])
    assert (status.counts["searches"], status.clicks) == (len(SEARCHES), CLICKS)
    assert (status.clicks_without_search, status.clicks_not_shown) == (0, 0)
    assert found.examples[0] == {
        "time": f"{first['time']:%Y-%m-%d %H:%M:%S}",
        "user": first["user"],
        "query": first["query"],
        "ranking": first["shown"],
        "clicked": sorted(first["clicked"]),
    }
    assert found.chosen == Period("P1M", "2025-01-01", 2, {1: 12, 10: 12, 30: 12, 100: 0})


def test_a_shops_export_builds_with_no_edit(cli):
    per_search_from_excel()
    said = cli("init", "logs", "--documents", "products.csv", "--output", "shop").stdout
    assert "Context 'market': 'de' 1,132, 'at' 284." in said
    cli(*said.splitlines()[-1].split()[1:])
    snapshots = open_release("shop/build/release")
    assert [each.name for each in snapshots] == ["2025-01", "2025-02"]
    for each in snapshots:
        assert sorted(each.queries.values()) == sorted(QUERIES)
        assert all(max(qrels, key=qrels.get).endswith("0") for qrels in each.qrels.values())
        assert "secret" not in json.dumps(list(each.documents()))
    rules = load_filter("shop/filter.yaml")
    assert {rule.classifier for rule in rules.rules} == {"bot", "click-delay"}
    assert (rules.privacy.min_users, rules.retrieved_depth) == (5, 100)


def test_the_whole_log_is_counted_only_if_it_could_be_chosen(monkeypatch):
    per_search()
    assert [each.every for each in start().periods] == ["P1W", "P1M", "P59D"]
    monkeypatch.setattr("longeval_cli.pipeline.setup._ENOUGH_QUERIES", len(QUERIES) // 2)
    assert [each.every for each in start().periods] == ["P1W", "P1M"]


def test_a_few_searches_with_a_wrong_clock_do_not_start_the_log():
    per_search([SEARCHES[0] | {"id": "x", "time": datetime(2001, 5, 5, tzinfo=UTC)}, *SEARCHES])
    assert start().chosen == Period("P1M", "2025-01-01", 2, {1: 12, 10: 12, 30: 12, 100: 0})


def test_rare_documents_may_be_gone_from_the_source(monkeypatch):
    monkeypatch.setattr("longeval_cli.pipeline.setup._COMMONEST", len(PRODUCTS))
    per_search([s | {"shown": [*s["shown"], f"SKU-gone{s['id']}"]} for s in SEARCHES])
    found = start()
    assert (found.questions, found.missing_documents) == ([], len(SEARCHES))
    assert "drop_missing: true" in found.collection.read_text()


def test_a_built_in_format_needs_no_mapping():
    found = init(EXAMPLE / "search-log.jsonl.gz", EXAMPLE / "documents.jsonl", "shop")
    assert (found.parser, found.chosen.every, found.questions) == ("longeval", "P1M", [])
    assert not Path("shop/mapping.yaml").exists()


def test_day_and_month_in_doubt_are_a_question_until_it_is_answered(cli):
    per_search(simulate(days=12), when="%d/%m/%Y %H:%M")
    for _ in range(2):
        said = cli("init", "logs", "--documents", "products.csv", "--output", "shop", status=1)
        assert "time_format: Does the day or the month come first" in said.stderr
    assert [path.name for path in Path("shop").iterdir()] == ["mapping.yaml"]
    edit("shop/mapping.yaml", "???", '"%d/%m/%Y %H:%M"')
    assert start().status.last_search.startswith("2025-01-12")


def test_it_makes_up_no_user_and_leaves_the_gate_alone():
    per_search(user="Ticket")
    [question] = start().questions
    assert "user: Which column" in question and "'Ticket'" in question
    edit("shop/mapping.yaml", "user: ???", "# user:")
    assert "privacy gate" in start().questions[0]
    assert not Path("shop/collection.yaml").exists()
    assert "privacy" not in Path("shop/filter.yaml").read_text()
    edit("shop/mapping.yaml", "# user:", "user: Ticket")
    assert start().questions == []


def test_it_replaces_no_file():
    per_search()
    start()
    edit("shop/collection.yaml", "P1M", "P2M")
    before = contents("shop")
    assert (start().written, contents("shop")) == ([], before)


def test_other_encodings_are_named_and_then_written_down(cli):
    per_search([s | {"query": s["query"] + " café"} for s in SEARCHES], encoding="cp1252")
    with pytest.raises(LongevalError, match="encoding"):
        start()
    assert start(encoding="cp1252").examples[0]["query"].endswith("café")
    assert "encoding: cp1252" in Path("shop/collection.yaml").read_text()


def test_it_counts_merges_and_missing_documents():
    other = {0: "oak-lamp", 1: "desk oak", 2: "oak chaír", 3: "sofa oak"}
    per_search([s | {"query": other.get(n, s["query"])} for n, s in enumerate(SEARCHES)])
    edit("products.csv", "SKU-lamp5", "SKU-gone")
    found = start()
    assert found.merges == {"punctuation": 1, "accents": 1, "word-order": 2}
    assert found.missing_documents == 1
    assert "drop_missing: true" in Path("shop/collection.yaml").read_text()


def test_documents_with_other_ids_are_a_question():
    per_search()
    edit("products.csv", "SKU-", "P")
    assert "Is `id` right" in start().questions[0]


def test_purchases_are_strong_and_hovers_are_no_clicks():
    click_table()
    with open("logs/taps.csv") as stream:
        header, *rows = csv.reader(stream)
    kinds = ["Click", "click", "hover", "Purchase"]
    write_csv(
        "logs/taps.csv", [*header, "Action"], ([*r, kinds[n % 4]] for n, r in enumerate(rows))
    )
    assert start().click_types == ("click", "purchase")
    assert load_filter("shop/filter.yaml").strong.types == ("purchase",)


def test_a_log_without_rankings_gets_any_click_labels(cli):
    rows = (
        [s["user"], s["query"], s["time"], doc] for s in SEARCHES for doc in s["clicked"] or [""]
    )
    write_csv("logs/clicks.csv", ["Visitor", "Keyword", "Time", "Clicked Item"], rows)
    found = start()
    assert (found.floor, found.status.clicks, found.questions) == (1, CLICKS, [])
    cli("build", "shop/collection.yaml", "--output", "out")
    qrels = open_release("out/release")[0].qrels
    assert {grade for grades in qrels.values() for grade in grades.values()} == {1}


def test_a_select_serves_as_the_parser(cli):
    per_search()
    Path("log.sql").write_text(
        'SELECT "Request ID" AS search_id, "Searched At" AS time, "Customer ID" AS user, '
        'upper("Search Term") AS query, "SKUs Shown" AS ranking, "Opened" AS clicked FROM log'
    )
    assert start(parser="log.sql").questions == []
    cli("build", "shop/collection.yaml", "--output", "out")
    assert "OAK LAMP" in open_release("out/release")[0].queries.values()


def test_its_own_files_never_become_logs():
    per_search()
    with pytest.raises(LongevalError, match="among the logs"):
        init("logs", "products.csv", "logs/shop")


@pytest.mark.parametrize(
    ("graded", "expected"),
    [
        ((60, 200, 500), ("P1M", 30)),
        ((0, 20, 70), ("P3M", 30)),
        ((0, 20, 40), ("P1M", 30)),
        ((0, 2, 9), ("P1M", 1)),
    ],
)
def test_the_shortest_period_that_fills_is_chosen(graded, expected):
    counted = [
        Period(every, "2025-01-01", 1, {1: 600, 10: 500, 30: count, 100: 0})
        for every, count in zip(("P1W", "P1M", "P3M"), graded, strict=True)
    ]
    period, floor = choose(counted, ranked=True)
    assert (period.every, floor) == expected


@settings(max_examples=200, derandomize=True)
@given(st.text(min_size=1, max_size=20) | st.sampled_from(["no", "~", "Null", "a: b #c", "*x"]))
def test_the_users_names_stay_text(name):
    content = {"query": name, "where": {name: [name, "x"]}}
    assert yaml.load("\n".join(_lines(content)), yaml.BaseLoader) == content
    assert None not in yaml.safe_load("\n".join(_lines({"query": name}))).values()
