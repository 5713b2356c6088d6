"""Query labels, from a log to a release and its verification."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MARCH, click, contents, search, write_filter, write_log

from longeval_cli import open_snapshot, query_id, verify
from longeval_cli.snapshot.query_labels import frequency_bands
from longeval_cli.support.files import read_json, sha256, write_json, write_text

SNAPSHOT = Path("out/release/march")
FILE = SNAPSHOT / "query-labels.tsv.gz"
SEARCHES = {"cats": 5, "big dogs": 4, "eels": 3, "secret": 1}  # the gate wants two users
COLLECTION = """
logs: log.jsonl
source: documents.jsonl
snapshots: filter.yaml
labels: {discretizer: any-click}
baselines: []
"""


@pytest.fixture
def build(cli, monkeypatch):
    records = [search(f"never{n}", "never clicked", [1], user=f"u{n}") for n in range(20)]
    for query, count in SEARCHES.items():
        for n in range(count):
            name = f"{query[0]}{n}"
            records += [search(name, query, [1, 2], user=f"u{n}"), click(name, 1)]
    write_log("log.jsonl", records)
    write_log("documents.jsonl", [{"id": "1", "title": "cats"}, {"id": "2", "title": "dogs"}])
    write_filter(privacy="{min_users: 2}")

    def run(extra="", status=0):
        Path("collection.yaml").write_text(COLLECTION + extra)
        result = cli("build", "collection.yaml", "--output", "out", "--json", status=status)
        return result.stderr if status else json.loads(result.stdout)["redone"]

    return run


def released(folder=SNAPSHOT):
    snapshot = open_snapshot(folder)
    return {
        name: {snapshot.queries[query]: value for query, value in values.items()}
        for name, values in snapshot.query_labels.items()
    }


def test_bands_are_thirds_of_the_searches():
    # Of 30 searches, the more frequent queries have 0, 10, 16, 20 and 20.
    searches = {"a": 10, "b": 6, "c": 4} | dict.fromkeys("defgh", 2)
    expected = {"a": "head", "b": "torso", "c": "torso"} | dict.fromkeys("defgh", "tail")
    assert frequency_bands(searches) == expected


@given(st.dictionaries(st.text("abc"), st.integers(1, 20), min_size=1))
def test_a_band_follows_from_the_more_frequent_queries(searches):
    total = sum(searches.values())
    for query, band in frequency_bands(searches).items():
        above = 3 * sum(n for n in searches.values() if n > searches[query])
        assert band == ("head" if above < total else "torso" if above < 2 * total else "tail")


def test_build_releases_labels_of_released_queries_only(build):
    build("query_labels: [intent, frequency]")
    assert released()["frequency"] == {"cats": "head", "big dogs": "torso", "eels": "tail"}
    header, *rows = gzip.decompress(FILE.read_bytes()).decode().splitlines()
    assert header == "query_id\tfrequency\tintent"
    assert {row.split("\t")[0] for row in rows} == set(map(query_id, ["cats", "big dogs", "eels"]))
    assert len(released()["intent"]) == 3
    assert [path.name for path in SNAPSHOT.glob("queries.*")] == ["queries.tsv.gz"]
    card = (SNAPSHOT / "README.md").read_text()
    assert "`intent`, for 3 of the queries: assigned by built-in rules" in card
    assert verify("out/release").ok
    assert build("query_labels: [frequency, intent]") == []
    assert build() == ["march: export", "report"]
    assert (released(), FILE.exists()) == ({}, False)


def test_changed_verdicts_are_released_again(build):
    extra = "classifiers: review.tsv\nquery_labels: manual"
    Path("review.tsv").write_text("query\tmanual_label\ncats\tPet\nbig dogs\tpet\nsecret\tx\n")
    build(extra)
    assert released() == {"manual": {"cats": "pet", "big dogs": "pet"}}
    assert "the publisher's own" in (SNAPSHOT / "README.md").read_text()
    assert build(extra) == []
    Path("review.tsv").write_text(Path("review.tsv").read_text() + 'eels\ta "fish"\n')
    assert "march: export" in build(extra)
    assert released()["manual"]["eels"] == 'a "fish"'


@pytest.mark.parametrize(
    ("name", "message"), [("frequncy", "frequency"), ("abstract-length", "classifies documents")]
)
def test_build_refuses_a_wrong_name_before_it_imports(build, name, message):
    assert message in build(f"query_labels: {name}", status=1)
    assert not Path("out/private/longeval.sqlite3").exists()


def test_a_rule_on_a_released_label_is_still_checked(build):
    write_filter("queries: {exclude: {intent: navigatonal}}")
    assert "has no label 'navigatonal'" in build("query_labels: intent", status=1)


def test_missing_and_stale_verdicts_name_the_command(build, cli, monkeypatch):
    build()
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", "sqlite:///out/private/longeval.sqlite3")

    def export(root, status=0):
        options = ("--scores", "out/private/march/scores.parquet", "--discretizer", "any-click")
        labels = ("--query-label", "intent", "--query-label", "frequency")
        return cli("export", "snapshot", "filter.yaml", root, *options, *labels, status=status)

    command = "classify --classifier intent --filter filter.yaml"
    assert f"has not run. Run: longeval-cli {command}" in export("a", 1).stderr
    assert not Path("a/march").exists()
    cli(*command.split())
    export("a")
    export("b")
    assert contents("a") == contents("b")
    assert len(released("a/march")["intent"]) == 3
    write_log("more.jsonl", [search("late", "newts", [1], MARCH + 20 * 86400)])
    cli("import-queries", "more.jsonl", "--parser", "longeval")
    assert f"has changed since. Run: longeval-cli {command}" in export("c", 1).stderr


def test_labels_stay_public_when_qrels_are_withheld(build):
    build("query_labels: frequency\nwithhold_qrels: hidden")
    assert len(released()["frequency"]) == 3
    assert verify("out/release", withheld="hidden").ok


def test_verify_finds_damage_that_checksums_miss(build):
    build("query_labels: frequency")
    header, first, *rest = gzip.decompress(FILE.read_bytes()).decode().splitlines(keepends=True)
    for lines, message in [
        ([header, first, *rest, "other\t\n"], "names queries that are not released"),
        ([header, *rest], "the count of queries"),
        ([header, first, first, *rest], f"line 3: the id {first[:64]!r} is repeated"),
        ([header, "x\n"], "line 2: expected an id and a cell"),
        (["query_id\tintent\n", first, *rest], "per label"),
        ([], "line 1: expected query_id"),
    ]:
        with write_text(FILE) as stream:
            stream.writelines(lines)
        manifest = read_json(SNAPSHOT / "manifest.json")
        manifest["files"][FILE.name] = sha256(FILE)
        write_json(SNAPSHOT / "manifest.json", manifest)
        assert message in str(verify(SNAPSHOT).faults)
