"""Clicks without a search id, a time or a ranking, and rankings that come as impressions."""

import io
import json
from hashlib import sha256

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARCH

from longeval_cli import Interaction, Search
from longeval_cli.logs import activity, links, steps
from longeval_cli.logs.erasure import forget_user
from longeval_cli.logs.formats.mapping.parser import made_search_ids
from longeval_cli.logs.importer import OtherLogsError, import_logs
from longeval_cli.logs.parsers import read_log
from longeval_cli.logs.records import UNTIMED, FunctionParser
from longeval_cli.selection.inspection import sql
from longeval_cli.store import segments
from longeval_cli.store.database import open_database
from longeval_cli.support.columns import rows

HOUR = 3600


def search(id, seconds, docs, user="ann"):
    return Search(id, MARCH + seconds, f"query {id}", list(docs), user)


def click(doc, seconds, user="ann", id=None):
    return Interaction(id, doc, MARCH + seconds, "click", None, user)


def shown(id, docs, seconds=0, first=1, user="ann"):
    time = MARCH + seconds
    return [Interaction(id, d, time, "impression", n, user) for n, d in enumerate(docs, first)]


def as_log(records):
    text = "".join(f"{n}\n" for n in range(len(records)))
    return text.encode(), FunctionParser(lambda line: records[int(line)])


def add(db, folder, records, **options):
    data, parser = as_log(records)
    (folder / "log").write_bytes(data)
    return import_logs(db, [folder / "log"], parser, **options)


def everything(db):
    parts = {kind: segments.view(db).parts(kind) for kind in segments.STORED}
    return {
        kind: sorted((row for part in each for row in rows(segments.from_parquet(part))), key=repr)
        for kind, each in parts.items()
    }


def test_both_engines_link_alike(engine):
    records = [
        *(search("1", 0, "ab"), search("2", 60, "bc"), search("3", 70, "ab", "bob")),
        *(click("a", 80), click("b", 80), click("b", 80, "bob"), click("b", 30)),
        *(click("c", 59), click("c", 60 + HOUR), click("c", 61 + HOUR), click("x", 80)),
        *(search("4", 100, ""), *shown("4", "xy", 100), click("y", 101)),
        *(search("5", 200, ""), *shown("5", "pqr", 200)[::-1], *shown("5", "p", 200)),
        *(search("6", 300, "901"), *shown("6", "k", 300), *shown("6", "l", 301, 3)),
        *(search("7", 400, "mn"), *shown("7", "n", 400)),
        Interaction("7", "m", UNTIMED, "click"),
    ]
    data, parser = as_log(records)
    batches = list(read_log(io.BufferedReader(io.BytesIO(data)), "log", parser, print))
    for kind in segments.STORED:
        engine.table(f"parsed_{kind}", pa.concat_tables(getattr(each, kind) for each in batches))
    steps.clean(engine)
    for name in ("searches", "interactions"):
        engine.table(name, engine.fetch(f"SELECT * FROM {name}").cast(segments.STORED[name]))
    links.identify_queries(engine)
    links.link(engine)

    def found(sql):
        return sorted(rows(engine.fetch(sql)))

    assert found(f"SELECT search_id, doc_id, time - {MARCH * 10**6} FROM actions") == [
        (id, doc, seconds * 10**6)
        for id, doc, seconds in [
            *(("1", "a", 80), ("1", "b", 30), ("2", "b", 80), ("2", "c", 60 + HOUR)),
            *(("3", "b", 80), ("4", "y", 101), ("7", "m", 400)),
        ]
    ]
    assert found("SELECT search_id, ranking FROM pages WHERE search_id > '3'") == [
        ("4", ["x", "y"]),
        ("5", ["p", "q", "r"]),
        ("6", ["k", "", "l"]),  # and not the engine's internal numbers
        ("7", ["m", "n"]),
    ]
    assert found("SELECT doc_id, rank FROM interactions WHERE search_id = '5'") == [("p q r", 1)]


ids, docs, users = st.sampled_from("12"), st.sampled_from("abc"), st.sampled_from(["ann", "bob"])
times = st.sampled_from([-60, 0, HOUR - 30, 2 * HOUR])  # in two months
pieces = st.one_of(
    st.builds(search, ids, times, st.sampled_from(["", "ab", "bc"]), users).map(lambda s: [s]),
    st.builds(click, docs, times, users, st.none() | ids).map(lambda c: [c]),
    st.builds(shown, ids, st.lists(docs, max_size=3), times, st.integers(0, 3), users),
)


@settings(max_examples=10)
@given(st.lists(pieces, min_size=6, max_size=12), st.data())
def test_order_and_cuts_make_no_difference(tmp_path, pieces, data):
    records = [record for piece in pieces for record in piece]
    mixed = data.draw(st.permutations(records))
    cut = data.draw(st.integers(0, len(mixed)))
    with open_database("sqlite://") as once, open_database("sqlite://") as twice:
        add(once, tmp_path, records)
        add(twice, tmp_path, mixed[cut:])
        add(twice, tmp_path, mixed[: cut + 1])
        assert everything(twice) == everything(once)


def test_a_later_import_can_take_a_click_from_last_months_search(tmp_path):
    with open_database("sqlite://") as db:
        owners = []
        for records in ([click("a", 9)], [search("1", -60, "a")], [search("2", 5, "a")]):
            add(db, tmp_path, records)
            owners += [row[0] for row in everything(db)["interactions"]]
        assert owners == ["", "1", "2"]
        assert add(db, tmp_path, [click("a", 9)]).interactions.known == 1


def test_impressions_count_one_by_one_however_they_are_packed(tmp_path):
    records = [search("1", 0, ""), *shown("1", "abcde")]
    with open_database("sqlite://") as db:
        assert add(db, tmp_path, records[:3]).interactions.new == 2
        again = add(db, tmp_path, records, batch_size=2, exclusive=True).interactions
        assert (again.new, again.known, len(everything(db)["interactions"])) == (3, 2, 1)
        assert segments.view(db).interaction_types == {"impression": 5}
        listed = sql(db, "SELECT rank, doc_id FROM interactions ORDER BY rank")
        assert list(rows(listed)) == list(enumerate("abcde", 1))
        with pytest.raises(OtherLogsError):
            add(db, tmp_path, records[:-1], exclusive=True)


def test_forgetting_takes_clicks_without_an_id(tmp_path):
    others = [search("2", 0, "a", "bob"), click("a", 5, "bob")]
    theirs = [search("1", 0, ""), *shown("1", "ab"), click("a", 5), click("z", 90 * 24 * HOUR)]
    with open_database("sqlite://") as db, open_database("sqlite://") as never:
        add(never, tmp_path, others)
        add(db, tmp_path, theirs + others)
        assert forget_user(db, "ann").interactions == 4
        assert everything(db) == everything(never)
        add(db, tmp_path, theirs)
        assert everything(db) == everything(never)


def test_without_an_id_a_click_needs_a_user_and_a_time(tmp_path):
    records = [click("a", 0, None), Interaction(None, "a", UNTIMED, user_id="ann"), click("a", 0)]
    with open_database("sqlite://") as db:
        assert add(db, tmp_path, records).rejected == {"undefined-search-id": 2}


def test_clicks_are_lost_only_where_there_are_rankings(tmp_path):
    unranked, ranked = [search("1", 0, ""), click("a", 5, id="1")], [search("2", 0, "b")]
    with open_database("sqlite://") as db:
        for records, lost in (unranked, 0), (ranked, 1):
            add(db, tmp_path, records)
            found = activity.activity(db, 0, 2 * MARCH * 10**6, ["click"])
            assert (sum(found.types["click"].values()), found.not_shown) == (1, lost)


def test_context_and_dwell_are_stored(tmp_path):
    records = [
        Search("1", MARCH, "q", context={"page": 2, "locale": " dé", "sale": True, "none": ""}),
        Search("2", MARCH, "q", context={}),
        Search("3", MARCH, "q", context=["de"]),
        *(Interaction("1", n, MARCH, dwell=each) for n, each in enumerate([3, "2.5", None, -1])),
    ]
    with open_database("sqlite://") as db:
        assert add(db, tmp_path, records).rejected == {"invalid-context": 1, "invalid-dwell": 1}
        searches, interactions = everything(db).values()
    assert json.loads(searches[0][7]) == {"locale": "dé", "page": "2", "sale": "true"}
    assert (searches[1][7], [row[7] for row in interactions]) == (None, [3, 2.5, None])


def test_a_made_id_is_a_digest_of_the_user_the_time_and_the_query():
    columns = pa.array([7, None]), pa.array([MARCH * 10**6] * 2), pa.array(["tea"] * 2)
    made = [sha256(f"{who}\t{MARCH}000000\ttea".encode()).hexdigest()[:20] for who in (7, "")]
    assert made_search_ids(*columns).to_pylist() == made and made[0] != made[1]
