import csv
import gzip
import json

import pytest
from support import SHARED, stored

from longeval_cli.logs.formats.yandex import YandexParser
from longeval_cli.logs.importer import import_logs

BASE = 1609459200 * 10**6


def read(db, tmp_path, *lines):
    (tmp_path / "log").write_text("".join(line.replace(" ", "\t") + "\t\r\n" for line in lines))
    summary = import_logs(db, [tmp_path / "log"], YandexParser())
    return summary, sorted(stored(db, "interactions", "search_id, doc_id"))


def test_a_click_belongs_to_the_latest_query_of_its_session(db, tmp_path):
    lines = ("1 0 Q 7 0 a b", "2 5 Q 8 0 c", "1 9 C b", "1 20 Q 9 0 d", "1 30 C a", "2 40 C c")
    _, clicks = read(db, tmp_path, *lines)
    assert clicks == [("1-0", "b"), ("1-20", "a"), ("2-5", "c")]
    rows = sorted(stored(db, "searches", "time, query, user_id, ranking"))
    assert list(rows) == [
        (BASE, "7", "1", "a b"),
        (BASE + 5000, "8", "2", "c"),
        (BASE + 20000, "9", "1", "d"),
    ]


@pytest.mark.parametrize("line", ["1 5 q 7 0 a", "1;5;Q;7;0,0;a;;", '"1","5","Q","7","0","a",""'])
def test_other_separators(line):
    search = YandexParser().parse(line)
    assert (search.id, search.query, search.doc_ids) == ("1-5", "7", ["a"])


def test_different_queries_at_one_time_stay_apart(db, tmp_path):
    summary, clicks = read(db, tmp_path, "1 0 Q 7 0 a", "1 0 Q 7 0 a", "1 0 Q 8 0 a", "1 1 C a")
    assert (summary.searches.new, summary.searches.known, clicks) == (2, 1, [("1-0-2", "a")])


def test_the_clicks_of_a_bad_query_do_not_go_to_the_one_before(db, tmp_path):
    summary, clicks = read(db, tmp_path, "1 0 Q 7 0 a", "1 x Q 8 0 a", "1 2 C a", "1 3 C")
    assert clicks == []
    assert summary.rejected == dict.fromkeys(
        ["invalid-search-record", "click-without-search", "invalid-click-record"], 1
    )


@pytest.mark.shared("data/clara2")
def test_clara_equals_its_longeval_form(db):
    folder = SHARED / "data/clara2"
    summary = import_logs(db, [folder / "original-log.tsv.gz"], YandexParser())
    with gzip.open(folder / "logs/log.jsonl.gz") as file:
        records = [json.loads(line) for line in file]
    theirs = {
        r["search_id"]: (
            r["uid"][1:],
            r["date"] * 10**6,
            r["query"][6:],
            " ".join(map(str, r["serp"])),
        )
        for r in records
        if "serp" in r
    }
    tracks = [(*r["trackId"].split("-"), r["date"] * 10**6) for r in records if "trackId" in r]
    rows = stored(db, "searches", "search_id, user_id, time, query, ranking")
    ours = {id: (user, time - time % 10**6, *rest) for id, user, time, *rest in rows}
    clicks = stored(db, "interactions", "search_id, doc_id, time")

    assert set(ours.values()) == set(theirs.values())
    assert {(ours[id], doc, time - time % 10**6) for id, doc, time in clicks} == {
        (theirs[id], *rest) for id, *rest in tracks if id in theirs
    }
    assert summary.searches.new + summary.searches.known == len(theirs) == 31564
    assert summary.interactions.new + summary.interactions.known == len(tracks) - 2
    assert summary.rejected == {"click-without-search": 2}


PERSONALIZED = [
    ["7", "M", "3", "42"],
    ["7", "0", "Q", "0", "100", "5,6", "11,1", "12,1"],
    ["7", "20", "Q", "1", "101", "5", "12,1", "13,2"],
    ["7", "30", "C", "0", "12"],
    ["7", "40", "T", "2", "102", "6", "14,3"],
    ["8", "0", "Q", "0", "100", "5,6", "11,1"],
]


@pytest.mark.parametrize("separator", ["\t", " ", ",", ";"])
def test_personalized_web_search(db, tmp_path, separator):
    with open(tmp_path / "log", "w", newline="") as log:
        csv.writer(log, delimiter=separator).writerows(PERSONALIZED)
    summary = import_logs(db, [tmp_path / "log"], YandexParser())
    assert (summary.skipped, summary.rejected) == ({"other": 2}, {"invalid-search-record": 1})
    day = 1_609_632_000 * 10**6  # 2021-01-03
    assert stored(db, "searches", "search_id, time, query, user_id, session_id, ranking") == [
        ("7-0", day, "100", "42", "7", "11 12"),
        ("7-1", day + 20_000, "101", "42", "7", "12 13"),
    ]
    assert stored(db, "interactions", "search_id, doc_id, user_id") == [("7-0", "12", "42")]
