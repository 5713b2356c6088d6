"""The plan on each engine, against arithmetic and against plain loops over the same log."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from longeval_cli import (
    Classification,
    ClickDelayClassifier,
    ClicksClassifier,
    IsBooleanClassifier,
    RowClassifier,
    SearchBurstClassifier,
    query_id,
)
from longeval_cli.config.filters import Filter, Privacy, Rule, label_key
from longeval_cli.selection import counts
from longeval_cli.selection.plan import Check, Plan
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support.columns import hash_text, rows
from longeval_cli.support.times import DAY, HOUR, SECOND

OPEN = Privacy(min_users=1)


def search(id, query, docs, time=0, user="u", session=None, first_rank=1):
    session = user if session is None else session
    return dict(
        zip(
            SEARCHES.names, (id, time, query, user, session, first_rank, [*docs], None), strict=True
        )
    )


def event(id, doc, time=1, type="click", rank=-1, user="", alternative=0):
    return dict(
        zip(INTERACTIONS.names, (id, doc, type, time, alternative, rank, user, None), strict=True)
    )


def plan_on(engine, searches, interactions, checks=(), **settings):
    table = pa.Table.from_pylist(searches, SEARCHES)
    engine.table("searches", table)
    engine.table("spellings", table.select(["query", "time"]))
    engine.table("interactions", pa.Table.from_pylist(interactions, INTERACTIONS))
    rules = tuple(check.rule for check in checks)
    return Plan(
        engine,
        Filter(rules=rules, **{"privacy": OPEN, "max_searches_per_user": None} | settings),
        checks,
    )


def check(kind, classifier, wanted):
    test = {"labels": (label_key(wanted),)} if isinstance(wanted, str) else {"bound": wanted}
    rule = Rule(classifier.level, kind, classifier.name, **test)
    return Check(rule, classifier.parameters(), classifiers=(classifier,))


def funnel(selected):
    return [(step.queries, step.searches, step.clicks) for step in selected.funnel]


def flag(level, test):
    def classify(self, row):
        return Classification("Yes") if test(row) else None

    return type("Flag", (RowClassifier,), {"name": level, "level": level, "classify": classify})()


def test_the_gate_counts_people(engine):
    askers = {
        "three": "abc",
        "repeats": "abb",
        "no ids": ["", "", "", "a"],  # count as one
        "one id less": ["", "a", "b"],
        "browsers": "axy",  # x and y turn out to be z
        "me@example.org": "abc",
    }
    searches = [
        search(f"{query}{n}", query, "d", 10, user)
        for query, users in askers.items()
        for n, user in enumerate(users)
    ]
    searches += [search("early", "THREE", "d", 9), search("late", "repeats", "d", 20, "c")]
    events = [event(f"browsers{n}", "d", user="z") for n in (1, 2)]
    found = plan_on(engine, searches, events, start=10, end=20, privacy=Privacy(3)).selection
    assert funnel(found) == [(6, 19, 2), (3, 9, 0), (2, 6, 0)]
    assert set(rows(found.queries.select(["query_id", "query", "users"]))) == {
        (query_id("three"), "three", 3),
        (query_id("one id less"), "one id less", 3),
    }


def test_rankings_come_from_impressions_and_sessions_in_the_order_of_time(engine):
    def shown(id, doc, rank, time=0):
        return event(id, doc, time, "impression", rank)

    searches = [
        search("gaps", "q", "", 3, session="second"),
        search("zero", "q", "", 1, session=""),
        search("ties", "q", "", 2, session="seen first"),
        search("given", "q", "ab", 3, session="seen first", first_rank=11),
        search("none", "q", "", 0),
    ]
    events = [
        *(shown("gaps", "a", 2), shown("gaps", "b", 5), shown("gaps", "a", 9, time=1)),
        *(shown("zero", "b", 1), shown("zero", "c", 2), event("zero", "x", rank=0)),
        *(shown("ties", "z", 1), shown("ties", "a", 1, time=1), shown("ties", "b", 2)),
        *(shown("given", "x", 1), event("given", "b"), event("gaps", "b")),
        *(event("ties", "a", alternative=1), event("ties", "x", alternative=1)),
    ]
    plan = plan_on(engine, searches, events, privacy=Privacy(3, count_by="session"))
    selected = plan.selection
    table = pa.Table.from_batches(plan.sessions(selected))
    assert table["search_id"].to_pylist() == ["zero", "ties", "gaps", "given"]
    assert table["session"].to_pylist() == [None, 1, 2, 1]
    sessions = counts.unpacked(table)
    assert "".join(sessions.doc_id.to_pylist()) == "bc" + "zab" + "ab" + "ab"
    assert sessions.rank.tolist() == [2, 3, 1, 2, 3, 2, 5, 11, 12]
    assert np.flatnonzero(sessions.clicked).tolist() == [3, 6, 8]
    assert selected.total("document_not_shown") == 1


def test_every_row_has_a_value(engine):
    draw = random.Random(1)
    times = [(draw.choice(["a", "b", "c", ""]), draw.randrange(40)) for _ in range(30)]
    searches = [search(f"s{n}", f"q{n}", "d", t * SECOND, u) for n, (u, t) in enumerate(times)]
    searches.append(search("lone", "lone", "d", user="lone"))
    plan = plan_on(engine, searches, [event("lone", "d", h * HOUR) for h in (-1, 24, 36)])

    def verdicts(classifier):
        return [
            *rows(
                plan.engine.fetch(f"SELECT subject, label, value FROM {plan.verdicts(classifier)}")
            )
        ]

    peaks = Counter({"lone": 1, "": 0})
    for user, start in times:
        inside = sum(u == user != "" and start <= t <= start + 5 for u, t in times)
        peaks[user] = max(peaks[user], inside)
    assert set(verdicts(SearchBurstClassifier(searches=3, within_seconds=5))) == {
        (user, "bot" if peak >= 3 else None, peak) for user, peak in peaks.items()
    }
    assert {row[1:] for row in verdicts(ClickDelayClassifier())} == {
        (None, -1),
        (None, 24),
        ("late", 36),
    }
    assert Counter(row[1:] for row in verdicts(ClicksClassifier())) == {("0", 0): 30, ("3", 3): 1}


def test_python_classifiers_and_stored_verdicts_at_each_level(engine):
    searches = [
        search("goes on", "a", "xy", 0, "long"),
        search("outside", "a", "xy", 2 * DAY, "long"),
        search("dog", "Dog's  '; --", "xy"),
        search("stored", "a", "xy"),
        search("second page", "a", ["x", "", "y"], first_rank=11),
        search("plain", "b", "xy"),
    ]
    events = [event(each["search_id"], doc) for each in searches for doc in "xy"]
    checks = [
        check("exclude", flag("sessions", lambda row: (row.ended_at - row.started_at).days), "yes"),
        check(
            "exclude", flag("results", lambda r: "'" in r.query and r.doc_ids == ("x", "y")), "yes"
        ),
        Check(Rule("results", "exclude", "stored", ("1",)), {}, pa.array(["stored"])),
        check("exclude", flag("interactions", lambda row: row.rank == 13), "yes"),
        check("require", flag("queries", lambda row: row.text == "a"), "yes"),
    ]
    found = plan_on(engine, searches, events, checks, end=DAY).selection
    assert funnel(found)[:6] == [(3, 5, 10), (3, 4, 8), (2, 3, 6), (2, 2, 4), (2, 2, 3), (1, 1, 1)]


def test_an_empty_log_has_an_empty_summary(engine):
    summary = plan_on(engine, [], []).summary()
    assert funnel(summary) == [(0, 0, 0)] * 3 and not any(map(len, vars(summary.counts).values()))


def random_log(draw):
    searches, events = [], []
    for n in range(4000):
        query = draw.choices(["head", "Head", "a OR b", f"tail {n % 150}"], [8, 1, 1, 3])[0]
        docs = draw.choices("abcdef", k=draw.randrange(6))
        time, user = draw.randrange(40 * DAY), f"u{draw.randrange(300)}"
        if n < 20:
            time, user = 5 * DAY + n, "bot"
        searches.append(search(f"s{n}", query, docs, time, user, first_rank=draw.choice([1, 1, 7])))
        for delay in draw.sample([1, 2, 3, 30 * HOUR], draw.randrange(3)):
            kind = draw.choice(["click", "click", "hover"])
            events.append(event(f"s{n}", draw.choice("abcdef"), time + delay, kind))
    return searches, events


def test_a_summary_equals_counting_with_loops(engine):
    searches, events = random_log(random.Random(2))
    checks = [
        check("max", SearchBurstClassifier(), 9),
        check("exclude", ClickDelayClassifier(), "late"),
        check("require", IsBooleanClassifier(), "0"),
        check("min", ClicksClassifier(), 2),
    ]
    settings = {"start": DAY, "click_types": ("click",), "privacy": Privacy(3)}
    summary = plan_on(engine, searches, events, checks, **settings).summary()

    by_search, by_query = {}, {}
    for each in events:
        by_search.setdefault(each["search_id"], []).append(each)
    for each in searches:
        if each["time"] >= DAY and each["user_id"] != "bot" and "OR" not in each["query"]:
            by_query.setdefault(query_id(each["query"]), []).append(each)

    def clicks(each):
        theirs = by_search.get(each["search_id"], [])
        timely = (e for e in theirs if e["type"] == "click" and e["time"] - each["time"] < DAY)
        return [e["doc_id"] for e in timely if e["doc_id"] in each["ranking"]]

    totals, cells, volume, sample = [], Counter(), Counter(), []
    for query, asked in sorted(by_query.items()):
        users = len({each["user_id"] for each in asked})
        if users < 3 or sum(len(clicks(each)) for each in asked) < 2:
            continue
        totals.append((query, len(asked), users, sum(len({*clicks(each)}) for each in asked)))
        showing = [each for each in asked if each["ranking"]]
        draws = (hash_text(pa.array([each["search_id"] for each in showing])) >> 1).tolist()
        sample += [(query, draw) for draw in sorted(draws)[: counts.SAMPLE_PER_QUERY]]
        for each, draw in zip(showing, draws, strict=True):
            volume[query, each["time"] // DAY] += 1
            previous = 0
            for doc in dict.fromkeys(each["ranking"]):
                rank, hit = each["ranking"].index(doc) + each["first_rank"], doc in clicks(each)
                cells[query, doc, rank, previous, draw % 10 == 0, "shown"] += 1
                cells[query, doc, rank, previous, draw % 10 == 0, "clicked"] += hit
                previous = rank if hit else previous

    assert [*rows(summary.queries.select(["query_id", "searches", "users", "clicks"]))] == totals
    assert 10 < len(totals) < len(by_query) and len(sample) < volume.total()
    ids, pairs, found = (
        summary.queries["query_id"].to_pylist(),
        [*rows(summary.counts.pairs)],
        Counter(),
    )
    for pair, *cell, shown, clicked in rows(summary.counts.cells):
        key = (ids[pairs[pair][0]], pairs[pair][1], *cell)
        found.update({(*key, "shown"): shown, (*key, "clicked"): clicked})
    assert found == cells
    assert {(ids[q], day): n for q, day, n, _ in rows(summary.counts.volume)} == volume
    assert [(ids[row[0]], row[1]) for row in rows(summary.counts.sample)] == sample
    assert summary.total("searches") - volume.total() > 0


@pytest.mark.parametrize("by_query", [True, False])
def test_batches_and_their_order_make_no_difference(monkeypatch, by_query):
    monkeypatch.setattr(counts, "SAMPLE_PER_QUERY", 3)
    monkeypatch.setattr(counts, "_SESSIONS_PER_PART", 7)
    draw = random.Random(3)
    table = pa.Table.from_pylist(
        [
            search(f"s{n}", draw.randrange(20), draw.choices("abcd", k=3), n * HOUR)
            | {"bits": draw.randrange(4), "places": draw.choice([None, [3]])}
            | {"person": draw.choice("uvwxyz")}
            for n in range(200)
        ]
    )
    batches = (table.sort_by("query") if by_query else table).to_batches(23)
    parts = pa.concat_tables(counts.in_parts(pa.table(batch), 4) for batch in reversed(batches))
    found = counts.from_parts(parts, 4)
    plain = replace(found, pairs=found.pairs.drop_columns("users"))
    assert plain == counts.count_all([counts.unpacked(table)])
    seen = {(r["query"], doc, r["person"]) for r in table.to_pylist() for doc in r["ranking"]}
    users = Counter(each[:2] for each in seen)
    assert [*rows(found.pairs)] == sorted((*pair, min(n, 4)) for pair, n in users.items())


@pytest.mark.parametrize("largest", [3, 2**30])  # the second leaves no room for a row's number
def test_totals_add_up_equal_rows(largest):
    draw = random.Random(4)
    keys = [(draw.choice([-largest, 0, largest]), draw.choice([1, largest])) for _ in range(99)]
    table = pa.table([*zip(*keys, strict=True), [1] * 99], ["a", "b", "n"])
    assert [*rows(counts.totals(table, 2))] == sorted((*k, n) for k, n in Counter(keys).items())


def test_merging_on_the_way_makes_no_difference(monkeypatch):
    draw = random.Random(5)
    searches = [search(f"s{n}", draw.randrange(5), draw.choices("dcba", k=3)) for n in range(90)]
    table = pa.Table.from_pylist([each | {"bits": 2, "places": [3]} for each in searches])
    at_once = counts.count_all([counts.unpacked(table)])
    monkeypatch.setattr(counts, "_CELLS_BEFORE_MERGING", 20)
    assert counts.count_all(map(counts.unpacked, table.to_batches(7))) == at_once
    shown = {(each["query"], doc) for each in searches for doc in each["ranking"]}
    assert [*rows(at_once.pairs)] == sorted(shown)


def test_repeats_spellings_clickers_and_viewers(engine):
    typed = {
        "Cats": "abc",
        "CATS": "dddd",
        "a AND b": "ab",  # too few share a spelling, but enough the operator
        "A AND B": "cd",
        "a and b": "e",
        "Dogs AND": "ab",
        "DOGS and": "c",
    }
    searches = [
        search(f"{text}{n}", text, "x", n, user)
        for text, users in typed.items()
        for n, user in enumerate(users)
    ]
    docs = [f"d{n}" for n in range(70)]
    for n in range(10):  # five times two pages
        searches.append(search(f"p{n}", "q", "xy", n, "pages", first_rank=1 + n % 2 * 2))
        searches.append(search(f"o{n}", "q", "xy", n, "overlaps", first_rank=1 + n))
        searches.append(search(f"s{n}", "q", "x", n, "", "only a session"))
        searches.append(search(f"n{n}", "q", docs, n, ""))
    events = [event(f"o{n}", "x") for n in range(10)]
    events += [event("n0", docs[place]) for place in (0, 61, 62, 69)]
    found = plan_on(engine, searches, events, privacy=Privacy(3), max_searches_per_user=3).summary()
    assert funnel(found)[:2] == [(4, 55, 14), (4, 14 + 6 + 3 + 3 + 10, 7)]
    texts = found.queries["query"].to_pylist()
    assert sorted(texts) == ["Cats", "a AND b", "dogs and", "q"]
    assert found.queries["clickers"].to_pylist() == [2 * (text == "q") for text in texts]
    pairs = found.counts.pairs
    assert pairs["doc_id"].filter(found.shown_to_enough).to_pylist() == ["x"] * 4
    clicked = {pairs["doc_id"][c[0]].as_py() for c in rows(found.counts.cells) if c[-1]}
    assert clicked == {"x", "d0", "d61", "d62", "d69"}
