import csv
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MARCH, SHARED, click, load, search, selected, write_filter, write_log

from longeval_cli import intent_of, query_id, recency_of
from longeval_cli.selection.classifiers.behaviour import bursts, unusual_repeats

DAY = 86400


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("WWW.Example.org", "navigational"),
        ("staff log-in", "navigational"),
        ("how to log in", "informational"),
        ("what is example.org", "informational"),
        ("buy oak shelves", "transactional"),
        ("buyer psychology", "informational"),
        ("", "informational"),
    ],
)
def test_intent_of(text, label):
    assert intent_of(text).label == label


@pytest.mark.parametrize(
    ("text", "searched", "label"),
    [
        ("budget 2025", "2024-06-01", "future"),
        ("budget 2025", "2025-06-01", "recent"),
        ("budget 2025", "2026-06-01", "past"),
        ("eclipse March 2025", "2025-06-01", "past"),
        ("eclipse Sept. 21st, 2025", "2025-06-01", "future"),
        ("season 2024-2025", "2025-02-01", "recent"),
        ("will it snow", "2025-06-01", "future"),
        ("living will", "2025-06-01", "atemporal"),
        ("who invented zips", "2025-06-01", "past"),
        ("today's tides", "2025-06-01", "recent"),
        ("part 120253", "2025-06-01", "atemporal"),
    ],
)
def test_recency_of(text, searched, label):
    assert recency_of(text, date.fromisoformat(searched)).label == label


@given(st.text(), st.dates())
def test_any_text_gets_a_verdict_that_spaces_do_not_change(text, day):
    assert intent_of(f" {text} ") == intent_of(text)
    assert recency_of(f" {text} ", day) == recency_of(text, day)


def judged(name, rule):
    with open(SHARED / "data/query-labels" / name, encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(row["label"], rule(row["query"]).label) for row in rows]


@pytest.mark.shared("data/query-labels/intent.tsv")
def test_intent_on_orcas():
    pairs = judged("intent.tsv", intent_of)
    f1 = [
        2 * pairs.count((label, label)) / sum(pair.count(label) for pair in pairs)
        for label in ("navigational", "transactional", "informational")
    ]
    assert np.mean(f1) >= 0.60


@pytest.mark.shared("data/query-labels/recency.tsv")
def test_recency_on_temporalia():
    pairs = judged("recency.tsv", lambda text: recency_of(text, date(2013, 5, 1)))
    assert np.mean([true == ours for true, ours in pairs]) >= 0.65


def trending(rates):
    searches = np.random.default_rng(0).poisson(rates)
    query, day = np.nonzero(searches)
    volume = pa.table({"query": query, "day": day + 20_000, "sessions": searches[query, day]})
    found = bursts(volume, np.zeros(len(rates), int), min_ratio=2, alpha=0.05)
    return np.flatnonzero(found).tolist()


DAYS = np.arange(91)
RATES = np.tile(200 / np.arange(1, 501)[:, None], len(DAYS))


@pytest.mark.parametrize(
    "traffic",
    [
        1,
        np.where(DAYS % 7 < 2, 0.2, 1),
        np.where(DAYS == 40, 20, 1),
        1 + DAYS / 10,
        (DAYS < 30) | (DAYS > 75),
        np.tile(np.random.default_rng(1).gamma(0.5, 2, (500, 7)), 13),
    ],
    ids=["steady", "weekly", "spike", "growth", "gap", "own rhythms"],
)
def test_planted_bursts_are_found_and_nothing_else(traffic):
    rates = RATES * traffic
    assert trending(rates) == []
    rates[3, 10] += 3000
    rates[100, 20:23] += 100
    rates[499, 84:] += 30
    assert trending(rates) == [3, 100, 499]


def test_a_burst_that_dwarfs_the_site_makes_no_others():
    rates = RATES.copy()
    rates[7, 30:37] = 1e6
    assert trending(rates) == [7]


def test_repeats_are_those_beyond_the_usual_rate():
    assert unusual_repeats(np.array([20, 40, 110]), np.array([10, 20, 5])).tolist() == [0, 0, 100]


def month():
    """Four steady queries, a burst by many people, and a burst by one."""
    steady = ["staff login", "buy shelves", "budget 2024", "moss", "comet", "lichen"]
    asked = [(text, day, f"u{day}") for text in steady for day in range(28)]
    asked += [("comet", 9, f"fan{n}") for n in range(80)] + [("lichen", 17, "u0")] * 80
    return [
        search(f"s{n}", text, [1, 2], MARCH + day * DAY + 100 * n, user)
        for n, (text, day, user) in enumerate(asked)
    ] + [click("s0", 1)]


def labels(cli, name):
    cli("export", "queries", "filter.yaml", "--verdicts", "--output", "labels.tsv")
    with open("labels.tsv", newline="") as sheet:
        return {row["query"]: row[name] for row in csv.DictReader(sheet, delimiter="\t")}


def refusal(cli):
    return cli("export", "queries", "filter.yaml", "--output", "q.tsv", status=1).stderr


RULES = """
sessions: {exclude: {bot: bot}}
queries:
  exclude: {intent: navigational, trending: yes, recency: past%s}
  max: {word-count: 5}
"""


def test_a_filter_selects_by_them_before_its_review_sheet_exists(tool):
    load(tool, month())
    tool("classify", "--filter", write_filter(RULES % ", manual: remove"))
    assert "'manual', which has not run" in refusal(tool)
    Path("review.tsv").write_text(f"query_id\tmanual_label\n{query_id('moss')}\tremove\n")
    tool("classify", "--classifier", "review.tsv")
    assert selected(tool) == ["buy shelves", "lichen"]


def test_an_exclude_rule_never_passes_for_want_of_verdicts(cli):
    load(cli, month())
    rule = "queries: {exclude: {intent: navigational}}"
    write_filter(rule, privacy="{min_users: 30}")
    assert "has not run" in refusal(cli)
    cli("classify", "--filter", "filter.yaml")
    assert selected(cli) == ["comet"]
    write_filter(rule)  # lets through queries that have no verdict yet
    assert "stale" in refusal(cli)
    cli("classify", "--filter", "filter.yaml", "--limit", 1)
    assert "--limit" in refusal(cli)
    cli("classify", "--filter", "filter.yaml")
    assert "staff login" not in selected(cli)
    load(cli, [search("new", "pupil login", [1])], "more.jsonl")
    assert "stale" in refusal(cli)


def test_the_verdicts_of_an_unnamed_filter_serve_no_wider_one(cli):
    load(cli, month())
    rule = "queries: {exclude: {intent: navigational}}"
    cli("classify", "--filter", write_filter(rule, snapshot=None, privacy="{min_users: 30}"))
    write_filter(rule)
    assert "stale" in refusal(cli)


def test_mistakes_are_named(cli):
    load(cli, month())
    assert "Add --filter" in cli("classify", "--classifier", "intent", status=1).stderr
    write_filter("queries: {exclude: {intent: navigation}}")
    assert "navigational" in cli("classify", "--filter", "filter.yaml", status=1).stderr
    write_filter("queries: {exclude: {trending: 1}}", to="2025-03-08")
    assert "at least 14 days" in cli("classify", "--filter", "filter.yaml", status=1).stderr


def test_a_plug_in_of_the_same_name_is_left_alone_and_makes_no_cycle(cli):
    load(cli, month())
    Path("own.py").write_text(
        "from longeval_cli import WordCountClassifier as Own\n"
        "classifiers = [Own()]\nclassifiers[0].name = 'intent'\n"
    )
    cli("classify", "--classifier", "own.py")
    write_filter("queries: {exclude: {intent: [2]}}")
    assert "is left as own.py" in cli("classify", "--filter", "filter.yaml").stderr
    assert selected(cli) == ["comet", "lichen", "moss"]
    cli("classify", "--classifier", "intent", "--filter", write_filter())
    write_filter("queries: {require: {intent: transactional}}")
    assert selected(cli) == ["buy shelves"]


def test_recency_is_judged_when_most_people_searched(cli):
    years = {"budget 2026": [0, 0, 1], "census 2026": [0, 1, 1], "vote 2026": [0, 2, 2]}
    load(
        cli,
        [
            search(f"{text[0]}{n}", text, [1], MARCH + year * 365 * DAY)
            for text, each in years.items()
            for n, year in enumerate(each)
        ],
    )
    write_filter(to="2028-01-01")
    cli("classify", "--classifier", "recency", "--filter", "filter.yaml")
    assert labels(cli, "recency") == dict(zip(years, ["future", "recent", "past"], strict=True))


@pytest.mark.parametrize(
    ("usual", "expected"),
    [([50, 30, 20], "navigational"), ([96, 3, 1], "informational")],
    ids=["mild position bias", "the top draws all clicks anyway"],
)
def test_clicks_settle_what_the_text_leaves_open(cli, usual, expected):
    clicks = {f"topic {n}": usual for n in range(6)} | {
        "acme": [96, 3, 1],
        "apex": [5, 0, 95],
        "rare": [5, 0, 0],
        "how to knit": [100, 0, 0],
        "history of money": [0, 0, 0],
        "seed bank": [34, 33, 33],
    }
    records = []
    for text, per_doc in clicks.items():
        for doc in np.repeat([1, 2, 3], per_doc).tolist():
            name = f"s{len(records)}"
            records += [search(name, text, [1, 2, 3]), click(name, doc)]
    load(cli, [*records, search("unclicked", "history of money", [1, 2, 3])])
    cli("classify", "--classifier", "intent", "--filter", write_filter())
    assert labels(cli, "intent") == dict.fromkeys(clicks, "informational") | {
        "acme": expected,
        "apex": "navigational",
    }


@pytest.mark.needs("pyspark")
@pytest.mark.program("java")
@pytest.mark.xdist_group("spark")
def test_they_run_on_aggregates(cli):
    write_log("log.jsonl", month())
    options = ["--filter", write_filter(RULES % "")]
    cli("aggregate", "log.jsonl", "--parser", "longeval", *options, "--master", "local[1]")
    assert "has not run" in refusal(cli)
    cli("classify", *options)
    assert selected(cli) == ["buy shelves", "lichen", "moss"]
