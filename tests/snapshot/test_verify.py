"""Verifying, withholding, the data card and the statistics, on a release of two months."""

import gzip
import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARCH, click, contents, search, write_filter, write_log

from longeval_cli import build, query_id, verify
from longeval_cli.snapshot.card import render
from longeval_cli.snapshot.manifest import typed
from longeval_cli.snapshot.writer import doubling_bins, equal_bins

DAY = 86400
CATS, DOGS = query_id("cats"), query_id("dogs")
QRELS, QUERIES, SHARD = "qrels.trec.gz", "queries.tsv.gz", "documents/documents_000000.jsonl.gz"
COLLECTION = """
logs: log.jsonl
source: documents.jsonl
snapshots: [march.yaml, april.yaml]
labels: {discretizer: any-click}
baselines: bm25
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    home = tmp_path_factory.mktemp("built")
    searched = [  # query, day, user, clicked documents
        ("cats", 0, "a", [1]),
        ("cats", 2, "b", [1, 3]),
        ("cats", 2, "c", []),
        ("dogs", 2, "a", [2]),
        ("dogs", 30, "b", [2]),
        ("private", 1, "a", [3]),
        ("cats", 31, "a", [1]),
        ("cats", 32, "b", []),
    ]
    log = []
    for number, (query, day, user, clicked) in enumerate(searched):
        log.append(search(f"s{number}", query, [1, 2, 3], MARCH + day * DAY, user))
        log += [click(f"s{number}", doc, MARCH + day * DAY) for doc in clicked]
    write_log(home / "log.jsonl", log)
    titles = {"1": "cats", "2": "dogs", "3": "eels"}
    write_log(home / "documents.jsonl", [{"id": k, "title": v} for k, v in titles.items()])
    write_filter(name=home / "march.yaml", privacy="{min_users: 2}")
    april = {"snapshot": "april", "from": "2025-04-01", "to": "2025-05-01"}
    write_filter(name=home / "april.yaml", **april)
    (home / "collection.yaml").write_text(COLLECTION)
    build(home / "collection.yaml", home)
    return home


@pytest.fixture
def march(cli, built):
    shutil.copytree(built, ".", dirs_exist_ok=True)
    return Path("release/march")


def manifest_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def amend(folder, **keys):
    Path(folder, "manifest.json").write_text(json.dumps(manifest_of(folder) | keys))


def forge(folder, name, old, new):
    """Change a file and its checksum, so that only a check of the content can notice."""
    text = gzip.decompress((folder / name).read_bytes()).decode()
    assert old in text
    (folder / name).write_bytes(packed := gzip.compress(text.replace(old, new).encode(), 9))
    amend(folder, files=manifest_of(folder)["files"] | {name: hashlib.sha256(packed).hexdigest()})


def swap(path, make):
    path.unlink()
    make(path)


def codes(findings):
    return {finding.code for finding in findings}


def rebuild(cli, keys="", status=0):
    Path("collection.yaml").write_text(COLLECTION + keys)
    return cli("build", "collection.yaml", "--output", ".", "--json", status=status)


def test_a_fresh_release_passes_with_litter_and_a_loaders_cache(cli, march):
    (march / "documents/docstore.pklz4").mkdir()
    litter = ("march/.DS_Store", "march/documents/._x", "march/documents/docstore.pklz4/bin")
    for name in (*litter, "Thumbs.db", "LICENSE"):
        Path("release", name).touch()
    result = json.loads(cli("verify", "release", "--json").stdout)
    assert result["snapshots"][1] == {"path": str(march), "queries": 2, "labels": 3, "documents": 3}
    assert [note["code"] for note in result["notes"]] == ["cache"]
    assert "No faults." in cli("verify", march).stdout
    assert "holds no snapshot" in cli("verify", "private", status=1).stdout


DAMAGE = [
    ({"checksum"}, lambda m: (m / "README.md").write_text("mine")),
    ({"checksum", "unreadable"}, lambda m: os.truncate(m / SHARD, 40)),
    ({"missing"}, lambda m: (m / QRELS).unlink()),
    ({"missing"}, lambda m: (m / "manifest.json").unlink()),
    ({"unlisted"}, lambda m: (m / "documents/\x1b[2J.jsonl").touch()),
    ({"unlisted"}, lambda m: shutil.copytree(m, "release/.march.1.partial")),
    ({"not-a-file"}, lambda m: swap(m / QUERIES, os.mkfifo)),
    ({"not-a-file"}, lambda m: swap(m / QRELS, lambda path: path.symlink_to("../april/" + QRELS))),
    ({"missing"}, lambda m: amend(m, files=manifest_of(m)["files"] | {"../../log.jsonl": "0"})),
    ({"unreadable"}, lambda m: (m / "manifest.json").write_text('{"a":' * 100_000)),
    ({"unreadable"}, lambda m: forge(m, QRELS, f"{CATS} 0 3", f"{CATS} 0 1")),
    ({"unreadable"}, lambda m: forge(m, SHARD, '"id": "3"', '"id": "2"')),
    ({"unreadable"}, lambda m: forge(m, QUERIES, "dogs", "s" * 50 * 2**20)),
    ({"manifest"}, lambda m: amend(m, to="2025-02-01")),
    ({"manifest"}, lambda m: amend(m, snapshot="../private")),
    ({"manifest"}, lambda m: amend(m, format_version=4)),
    ({"count"}, lambda m: forge(m, QRELS, "0 3 1", "0 3 2")),
    ({"count"}, lambda m: amend(m, counts=manifest_of(m)["counts"] | {"documents": 4})),
    ({"unknown-document"}, lambda m: forge(m, QRELS, "0 3 1", "0 4 1")),
    ({"unknown-query", "unjudged-query"}, lambda m: forge(m, QRELS, DOGS, "other")),
    ({"query-text"}, lambda m: forge(m, QUERIES, "\tcats", "\tCats")),
    ({"overlap"}, lambda m: amend(m, to="2025-04-02")),
    ({"same-name"}, lambda m: amend(m, snapshot="april")),
]


@pytest.mark.parametrize(("expected", "damage"), DAMAGE)
def test_each_fault_is_named(cli, march, expected, damage):
    damage(march)
    assert codes(verify("release").faults) == expected
    printed = cli("verify", "release", status=1).stdout
    assert "Fault: release/" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize("start", ["2025-02-27", "0001-01-02"])
def test_being_off_the_grid_is_a_note(march, start):
    amend(march, **{"from": start})
    result = verify("release")
    assert (result.ok, codes(result.notes)) == (True, {"off-grid"})


def test_no_changed_byte_or_manifest_value_raises(march):
    files = contents(march)
    values = st.recursive(
        st.none() | st.integers() | st.text() | st.sampled_from(["9999-12-31T23:00-05:00", "P0D"]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("files"), inner),
    )

    @settings(max_examples=150)
    @given(st.sampled_from(sorted(files)), st.data())
    def check(name, data):
        place = data.draw(st.integers(0, len(files[name]) - 2))
        changed = bytearray(files[name])
        changed[place] ^= data.draw(st.integers(1, 255))
        (march / name).write_bytes(changed)
        assert not verify("release").ok or name == "manifest.json"
        (march / name).write_bytes(files[name][:place])
        assert not verify("release").ok
        (march / name).write_bytes(files[name])
        amend(march, **{data.draw(st.sampled_from(list(manifest_of(march)))): data.draw(values)})
        assert all(str(fault).isprintable() for fault in verify("release").faults)
        (march / "manifest.json").write_bytes(files["manifest.json"])

    check()


def test_statistics_count_only_what_passed_the_gate(march):
    statistics = manifest_of(march)["statistics"]
    assert len(statistics["days"]) == 31
    assert [tuple(day.values()) for day in statistics["days"] if day["searches"]] == [
        ("2025-03-01", 1, 1),
        ("2025-03-03", 3, 3),
        ("2025-03-31", 1, 1),
    ]
    ranks = [tuple(rank.values()) for rank in statistics["ranks"]]
    assert ranks == [(1, 5, 2), (2, 5, 2), (3, 5, 1)]
    bins = {k: [tuple(b.values()) for b in v] for k, v in statistics["per_query"].items()}
    assert bins == {
        "searches": [(2, 3, 2)],
        "clicks": [(2, 3, 2)],
        "judged_documents": [(1, 1, 1), (2, 2, 1)],
        "relevant_documents": [(1, 1, 1), (2, 2, 1)],
    }


@given(st.lists(st.integers(0, 70) | st.integers(0, 10**9), min_size=1))
def test_histograms_are_small_and_exact(values):
    for histogram in (doubling_bins, equal_bins):
        bins = histogram(np.array(values))
        assert len(bins) <= 31
        assert sum(each["queries"] for each in bins) == len(values)
        for each in bins:
            assert each["queries"] == sum(each["min"] <= value <= each["max"] for value in values)


def test_the_card_states_the_licence_or_that_there_is_none(cli, march):
    card = (march / "README.md").read_text()
    for fact in ("No licence is stated", "at least 2 distinct users", "No assessor", "Labels: 3,"):
        assert fact in card
    assert "collection" not in manifest_of(march)
    rebuild(cli, "name: pets\nlicense: CC0-1.0\n")
    assert {"collection": "pets", "licence": "CC0-1.0"}.items() <= manifest_of(march).items()
    assert (march / "README.md").read_text().endswith("## Licence\n\n`CC0-1.0`\n")
    assert "without a slash" in rebuild(cli, "name: a/b\n", status=1).stderr


@pytest.mark.needs("markdown_it")
@given(st.lists(st.sampled_from([*"`\n\\*# x", "```", "<b>", "[a](b)"])).map("".join))
def test_users_text_stays_text_in_the_card(built, text):
    from markdown_it import MarkdownIt

    def structure(word):
        manifest = manifest_of(built / "release/march") | {"collection": word, "licence": word}
        manifest["funnel"][0]["step"] = manifest["selection"]["click_types"][0] = word
        blocks = MarkdownIt().parse(render("snapshot.md", m=typed(manifest)))
        return [token.type for block in blocks for token in (block, *(block.children or ()))]

    assert structure(text or " ") == structure("plain")


def test_withholding_moves_the_labels_and_keeps_the_scores(cli, march):
    public, before = manifest_of(march), contents(march)
    scores = json.loads(rebuild(cli).stdout)["snapshots"]
    shutil.copytree(march, "release/.march.7.partial")
    keys = "withhold_qrels: secret\nwithhold_snapshots: march\n"
    result = rebuild(cli, keys)
    assert json.loads(result.stdout)["snapshots"] == scores
    assert "100% of the released documents are judged" in result.stderr
    assert [str(path) for path in Path("release").rglob(QRELS)] == [f"release/april/{QRELS}"]
    hidden = contents("secret/march")
    assert hidden[QRELS] == before[QRELS]
    assert json.loads(hidden["labels.json"]).items() <= public.items()
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in hidden.items()}
    assert (manifest_of(march)["withheld"], public["withheld"]) == ({"files": sums}, None)
    assert json.loads(rebuild(cli, keys).stdout)["redone"] == []

    assert "not checked" in cli("verify", "release").stdout
    assert verify(march, withheld="secret/march").snapshots[0].labels == 3
    cli("verify", "release", "--withheld", "secret")
    shutil.copy(f"release/april/{QRELS}", "secret/march")
    assert {"checksum", "count"} <= codes(verify("release", withheld="secret").faults)
    shutil.copy(f"release/april/{QRELS}", march)
    assert "leak" in codes(verify("release").faults)
    (march / QRELS).unlink()
    Path("secret/march", QRELS).write_bytes(hidden[QRELS])

    rebuild(cli)
    assert (contents(march), contents("secret")) == (before, {})


def test_withholding_tells_of_queries_whose_earlier_qrels_are_public(cli, march):
    keys = "withhold_qrels: secret\nwithhold_snapshots: april\n"
    assert "1 of the 1 queries with withheld qrels" in rebuild(cli, keys).stderr


def test_other_labels_give_the_same_public_files(cli, march):
    def export(name, values):
        options = ("--discretizer", "threshold", "--thresholds", "0.1,0.9", "--min-clicks", 0)
        pairs = {"query_id": [CATS] * 3, "doc_id": ["1", "2", "3"], "score": values}
        table = pa.table(pairs).slice(0, 3 if name == "a" else 2)
        pq.write_table(table, f"{name}.parquet")
        database = ("--database-url", "sqlite:///private/longeval.sqlite3")
        scores = ("--scores", f"{name}.parquet", "--withhold-qrels", f"secret-{name}")
        cli("export", "snapshot", "march.yaml", name, "--documents", *scores, *options, *database)
        files = contents(f"{name}/march")
        return files | {"manifest.json": manifest_of(f"{name}/march") | {"withheld": None}}

    assert export("a", [1.0, 0.5, 0.0]) == export("b", [0.0, 0.5, 0.0])
    assert contents("secret-a") != contents("secret-b")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("withhold_qrels: release", "not apart from the release"),
        ("withhold_qrels: private/../release/x", "not apart from the release"),
        ("withhold_qrels: link", "not apart from the release"),
        ("withhold_qrels: private", "not withheld labels"),
        ("withhold_qrels: true", "withhold_qrels"),
        ("withhold_qrels:", "withhold_qrels"),
        ("withhold_snapshots: march", "withhold_qrels"),
        ("withhold_qrels: secret\nwithhold_snapshots: mach", "Did you mean 'march'?"),
    ],
)
def test_unsafe_withholding_is_refused(cli, march, keys, message):
    Path("link").symlink_to("release")
    before = contents("release"), contents("private/march")
    assert message in rebuild(cli, keys, status=1).stderr
    assert (contents("release"), contents("private/march")) == before
