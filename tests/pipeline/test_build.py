import gzip
import json
from pathlib import Path

import pytest
from support import MARCH, SHARED, click, contents, search, write_filter, write_log

from longeval_cli.analysis.report import release
from longeval_cli.pipeline import assessment
from longeval_cli.snapshot.reader import open_release

APRIL = MARCH + 31 * 86400
DOCUMENTS = [
    {"id": "1", "title": "cats"},
    {"id": "2", "title": "dogs"},
    {"id": "3", "title": "eels"},
]
COLLECTION = """
logs: logs
source: documents.jsonl
snapshots: [april.yaml, march.yaml]
labels: {discretizer: any-click}
baselines: bm25
"""


def month(name, time, **clicked):
    records = []
    for query, doc in clicked.items():
        records += [search(name + query, query, [1, 2, 3], time), click(name + query, doc, time)]
    write_log(f"logs/{name}.jsonl", records)


@pytest.fixture
def build(cli):
    month("march", MARCH, cats=1, fish=3)
    month("april", APRIL, dogs=2)
    write_log("documents.jsonl", DOCUMENTS)
    write_filter(name="march.yaml")
    write_filter(name="april.yaml", snapshot="april", to="2025-05-01", **{"from": "2025-04-01"})
    Path("collection.yaml").write_text(COLLECTION)
    return lambda to="out": json.loads(
        cli("build", "collection.yaml", "--output", to, "--json").stdout
    )


def test_a_query_without_results_scores_0(build):
    march, april = build()["snapshots"]
    assert (march["scores"]["BM25"]["map"], april["scores"]["BM25"]["map"]) == ((1 + 0) / 2, 1)


def test_a_second_build_redoes_nothing(build):
    first = build()
    assert build() == first | {"redone": []}


def test_a_snapshot_is_estimated_once(build, monkeypatch):
    estimated, real = [], release.score_snapshots

    def noting(runs, *arguments, **options):
        estimated.extend(snapshot.name for snapshot in runs)
        return real(runs, *arguments, **options)

    monkeypatch.setattr(release, "score_snapshots", noting)
    edit("collection.yaml", "bm25", "[bm25, pl2]")
    first = build()["snapshots"]
    assert build()["snapshots"] == first and estimated == ["march", "april"]
    assert [(list(each["estimates"]), each["best"]) for each in first] == 2 * [
        (["BM25", "PL2"], None)
    ]


def test_baselines_that_find_nothing_score_0(build):
    edit("documents.jsonl", "cats", "owls")
    march = build()["snapshots"][0]
    assert (march["estimates"], march["best"], march["settle"]) == ({"BM25": 0}, None, None)


def test_a_baseline_that_finds_nothing_scores_0_beside_one_that_finds_something(build, monkeypatch):
    """As BM25 may beside a dense model, which answers every query."""
    real = assessment.retrieve

    def without_results(*arguments, **options):
        found = real(*arguments, **options)
        found.runs["PL2"].write_text("")
        return found

    monkeypatch.setattr(assessment, "retrieve", without_results)
    edit("collection.yaml", "bm25", "[bm25, pl2]")
    april = build()["snapshots"][1]
    assert (april["scores"]["BM25"]["map"], april["scores"]["PL2"]["map"]) == (1, 0)


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def use_reviews():
    for name in ("march.yaml", "april.yaml"):
        edit(name, "click_types", "queries: {exclude: {manual: remove}}\nclick_types")


@pytest.mark.parametrize(
    ("change", "redone", "spared"),
    [
        (lambda: month("more", APRIL, eels=3), "april: train", "march: train"),
        (lambda: month("april", APRIL, eels=3), "april: export", "march: export"),
        (
            lambda: edit("collection.yaml", "logs\n", "logs\nmodel: dctr\n"),
            "march: train",
            "import",
        ),
        (lambda: edit("collection.yaml", "april.yaml, ", ""), "report", "march: export"),
        (lambda: edit("collection.yaml", "bm25", "[]"), "report", "march: export"),
        (lambda: edit("collection.yaml", "bm25", "pl2"), "march: retrieve", "march: export"),
        (
            lambda: Path("out/release/march/qrels.trec.gz").unlink(),
            "march: export",
            "april: export",
        ),
    ],
)
def test_a_rebuild_does_what_changed_and_equals_a_fresh_build(build, change, redone, spared):
    build()
    change()
    steps = build()["redone"]
    assert spared not in steps and redone in steps
    assert redone != "report" or steps == ["report"]
    build("fresh")
    assert contents("out/release") == contents("fresh/release")
    assert contents("out/retrieval") == contents("fresh/retrieval")
    assert Path("out/report.html").read_bytes() == Path("fresh/report.html").read_bytes()


def test_a_label_that_left_the_review_sheet_is_neither_kept_nor_dropped_in_silence(build, cli):
    Path("review.csv").write_text("query,manual_label\nfish,remove\n")
    edit("collection.yaml", "logs\n", "logs\nclassifiers: [review.csv]\n")
    use_reviews()
    build()
    Path("review.csv").write_text("query,manual_label\ncats,keep\n")
    for _ in range(2):
        assert "'fish'" in cli("build", "collection.yaml", "--output", "out", status=1).stderr
    Path("out/private/missing-labels.tsv").rename("earlier.tsv")
    edit("collection.yaml", "review.csv", "review.csv, earlier.tsv")
    assert build()["snapshots"][0]["queries"] == 1
    edit("earlier.tsv", "remove", "keep")
    assert build()["snapshots"][0]["queries"] == 2


def test_a_withdrawn_snapshot_takes_no_run_of_the_users_with_it(build):
    build()
    Path("out/retrieval/april/runs/mine").mkdir()
    Path("out/retrieval/april/runs/mine/run.txt").write_text("a week of computing")
    edit("collection.yaml", "april.yaml, ", "")
    build()
    assert contents("out/retrieval/april") == {"runs/mine/run.txt": b"a week of computing"}


def test_a_forgotten_users_spelling_leaves_every_snapshot(build, cli):
    theirs = [search("first", "CaTs", [1, 2, 3], user="ann"), click("first", 1)]
    write_log("logs/ann.jsonl", theirs)
    month("march", MARCH + 60, cats=1)
    month("april", APRIL, cats=1)

    def spellings():
        build()
        return [[*snapshot.queries.values()] for snapshot in open_release("out/release")]

    assert spellings() == [["CaTs"], ["CaTs"]]
    cli("forget-user", "ann", "--database-url", "sqlite:///out/private/longeval.sqlite3")
    assert spellings() == [["cats"], ["cats"]]


def test_a_review_sheet_takes_a_query_out_of_a_built_release(build):
    build()
    Path("review.csv").write_text("query,manual_label\nfish,remove\n")
    edit("collection.yaml", "logs\n", "logs\nclassifiers: review.csv\n")
    use_reviews()
    assert build()["snapshots"][0]["queries"] == 1
    assert b"fish" not in gzip.decompress(Path("out/release/march/queries.tsv.gz").read_bytes())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("logs: logs", "logs: log", "line 2: logs: log does not exist"),
        ("source:", "sorce:", "line 3: sorce: unknown key. Did you mean 'source'?"),
        ("april.yaml", "march.yaml", "its own `snapshot` name"),
        ("any-click", "any-clik", "line 5"),
        ("bm25", "bm26", "collection.yaml"),
        ("logs\n", "logs\nmodel: ccm\n", "engine: clax"),
    ],
)
def test_a_bad_collection_file_names_the_place(build, cli, old, new, message):
    edit("collection.yaml", old, new)
    assert message in cli("build", "collection.yaml", "--output", "out", status=1).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ("from: 2025-03-15\nto: 2025-04-15\n", "overlaps march"),
        ("from: 2025-04-01\n", "april.yaml needs `from` and `to`"),
    ],
)
def test_snapshots_that_do_not_fit_in_time_touch_nothing(build, cli, dates, message):
    Path("april.yaml").write_text(f"snapshot: april\nclick_types: click\n{dates}")
    assert message in cli("build", "collection.yaml", "--output", "out", status=1).stderr
    assert not Path("out").exists()


@pytest.mark.shared("data/trec-session-2013")
def test_a_real_log(cli):
    data = SHARED / "data/trec-session-2013"
    Path("f.yaml").write_text((data / "filter.yaml").read_text())
    Path("c.yaml").write_text(
        f"logs: {data}/logs\nsource: {data}/documents.jsonl.gz\nsnapshots: f.yaml\n"
        "labels: {discretizer: any-click}"
    )
    (built,) = json.loads(cli("build", "c.yaml", "--output", "out", "--json").stdout)["snapshots"]
    lines = gzip.decompress((data / "logs/log.jsonl.gz").read_bytes()).splitlines()
    records = [json.loads(line) for line in lines]
    searches = {record["search_id"]: record for record in records if "serp" in record}
    clicks = [record["trackId"].split("-") for record in records if "trackId" in record]
    pairs = {
        (" ".join(searches[id]["query"].casefold().split()), doc)
        for id, doc in clicks
        if doc in searches[id]["serp"]
    }
    assert built["qrels_pairs"] == len(pairs)
    assert len(built["scores"]) == 5 and all(0.2 < s["map"] < 1 for s in built["scores"].values())
    edit("f.yaml", "min_users: 1", "")
    assert "remaining after" in cli("build", "c.yaml", "--output", "out", status=1).stderr
