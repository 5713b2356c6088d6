"""Revisions of a release that 0.1.0 wrote, whose April withholds its qrels."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, contents

from longeval_cli import LongevalError, diff, open_release, open_snapshot, query_id, verify
from longeval_cli.analysis.evidence import score_snapshots
from longeval_cli.judging import estimates
from longeval_cli.judging.judgments import read_model_grades
from longeval_cli.snapshot.revision import revise_snapshot
from longeval_cli.support.files import sha256, write_json

CATS, DOGS, EELS = map(query_id, ("cats", "dogs", "eels"))
CLICKS = {CATS: {"1": 1, "3": 1}, DOGS: {"2": 1}, EELS: {"4": 1}}
GRADES = {
    "judgments": {CATS: {"1": 1, "2": 3}, DOGS: {"3": 0}},
    "judgment_scale": "0=0,1=0,2=1,3=2",
    "model_grades": {EELS: {"1": -0.25, "4": 2.5}},
}
RELEASE, WITHHELD = Path("release"), Path("withheld")


@pytest.fixture(autouse=True)
def _release(cli):
    shutil.copytree(ROOT / "tests/fixtures/0.1.0/snapshots", ".", dirs_exist_ok=True)


def revise(name="march", withhold_qrels=None, **changes):
    old = open_snapshot(RELEASE / name, WITHHELD)
    before = contents(old.folder)
    new = revise_snapshot(old, RELEASE, reason="Asked", withhold_qrels=withhold_qrels, **changes)
    assert contents(old.folder) == before
    assert verify(RELEASE, withheld=WITHHELD).faults == []
    return open_snapshot(new, WITHHELD)


def all_text(folder):
    files = contents(folder).items()
    return b"".join(gzip.decompress(b) if n.endswith(".gz") else b for n, b in files).decode()


def test_format_2_opens_and_verifies():
    assert verify(RELEASE, withheld=WITHHELD).faults == []
    for snapshot in open_release(RELEASE, WITHHELD):
        assert (snapshot.version, snapshot.judgments, snapshot.model_grades) == (1, {}, {})
        assert snapshot.qrels == snapshot.click_labels == CLICKS
        assert snapshot.topics.keys() == snapshot.query_labels["frequency"].keys() == CLICKS.keys()


def test_what_is_removed_leaves_no_trace():
    new = revise(remove_queries=["Dogs"], remove_documents=["3", "2"])
    assert new.qrels == {CATS: {"1": 1}, EELS: {"4": 1}}
    text = all_text(new.folder).lower()
    assert not [trace for trace in (DOGS, "dogs", "lynx") if trace in text]
    assert new.manifest["revises"] == {
        "manifest_sha256": sha256(RELEASE / "march/manifest.json"),
        "reason": "Asked",
        "changes": [
            "queries removed: 1",
            "documents changed: there were 4, and there are 2",
            "qrels changed",
            "topics changed",
        ],
    }
    assert "version 2. It revises version 1" in (new.folder / "README.md").read_text()
    assert new.facts.statistics.per_query.keys() == {"judged_documents", "relevant_documents"}


def test_a_release_gives_the_newest_version_and_verifies_the_chain():
    revise(remove_queries=[DOGS])
    third = revise("march.v2", remove_documents=["4"])  # the only label of eels
    assert (third.queries, third.facts.counts.queries_removed) == ({CATS: "cats"}, 2)
    found = [(each.name, each.version, each.folder.name) for each in open_release(RELEASE)]
    assert found == [("march", 3, "march.v3"), ("april", 1, "april")]
    with open(RELEASE / "march/manifest.json", "a") as stream:
        stream.write("\n")
    assert [fault.code for fault in verify(RELEASE).faults] == ["revision"]
    shutil.rmtree(RELEASE / "march")
    assert verify(RELEASE).ok


def test_a_models_topic_goes_with_a_document_behind_it():
    path, topics = RELEASE / "march/manifest.json", RELEASE / "march/topics.jsonl"
    topics.write_text(topics.read_text().replace('"extractive"', '"model"'))
    manifest = json.loads(path.read_text().replace('"extractive"', '"model"'))
    manifest["files"]["topics.jsonl"] = sha256(topics)
    write_json(path, manifest)
    new = revise(remove_documents=["3"])
    assert {key for key, topic in new.topics.items() if not topic.narrative} == {CATS}
    assert "Topics with only a title: 1." in (new.folder / "README.md").read_text()


def test_judgments_replace_click_labels_and_each_kind_stays_apart(cli):
    new = revise(**GRADES)
    assert new.qrels == CLICKS | {CATS: {"1": 0, "2": 2, "3": 1}, DOGS: {"2": 1, "3": 0}}
    assert (new.click_labels, new.judgments) == (CLICKS, GRADES["judgments"])
    grades = new.folder / "model-grades.tsv.gz"
    assert new.model_grades == read_model_grades(grades) == GRADES["model_grades"]
    kinds = diff(RELEASE / "march", new).kinds
    assert {name: tuple(vars(each).values()) for name, each in kinds.items()} == {
        "click labels": (0, 0, 0, 4),
        "judgments": (3, 0, 0, 0),
        "model grades": (2, 0, 0, 0),
    }
    assert "model grades" in cli("diff", "release/march", new.folder).stdout
    later = revise("march.v2", judgments={CATS: {"1": 2}})
    assert later.judgments[CATS] == {"1": 2, "2": 3}
    assert later.qrels[CATS] == {"1": 1, "2": 2, "3": 1}
    later.manifest["relevance"]["judgment_scale"]["3"] = 1
    write_json(later.folder / "manifest.json", later.manifest)
    assert [fault.code for fault in verify(RELEASE).faults] == ["judgments"]


def test_all_kinds_are_withheld_and_released_together():
    hidden = revise("april", WITHHELD, **GRADES)
    public = {"README.md", "manifest.json", "documents", "queries.tsv.gz", "query-labels.tsv.gz"}
    assert {path.name for path in hidden.folder.iterdir()} == public
    assert not {"judgments", "grades", "click_labels"} & hidden.manifest["counts"].keys()
    assert (WITHHELD / "april.v2/judgments.trec.gz").exists()
    released = open_snapshot(revise("april.v2").folder)
    assert (released.qrels, released.topics) == (hidden.qrels, hidden.topics)
    assert (released.facts.counts.judgments, released.facts.counts.grades[2]) == (3, 1)
    assert released.facts.revises.changes == ["withheld qrels released"]
    assert "searches" in released.facts.statistics.per_query


@pytest.mark.parametrize("name", ["march", "april"])
def test_estimates_get_each_kind_with_no_option(cli, monkeypatch, name):
    new = revise(name, WITHHELD if name == "april" else None, **GRADES)
    for run, order in (("a", "1234"), ("b", "4321")):
        lines = (f"{q} Q0 {d} {n} {-n} {run}\n" for q in CLICKS for n, d in enumerate(order))
        Path(run).write_text("".join(lines))
    given, estimate = [], estimates.estimate

    def watched(pool, evidence, *rest):
        given.append(evidence)
        return estimate(pool, evidence, *rest)

    monkeypatch.setattr(estimates, "estimate", watched)
    for labels in ((new.folder, "--withheld", WITHHELD), (new.qrels_path,)):
        cli("compare", *labels, "a", "b", "-m", "ndcg@10")
    runs = {open_snapshot(new.folder): {"a": "a"}}  # as `build` asks
    score_snapshots(runs, ["ndcg@10"], 1, {}, qrels=new.qrels_path)
    found = [(each.labels, each.judgments, each.model_grades) for each in given]
    assert found == 3 * [(CLICKS, GRADES["judgments"], [GRADES["model_grades"]])]
    if name == "march":
        options = ("--snapshot", new.folder, "--pool-depth", 4, "--output", "sheet.tsv", "--json")
        assert json.loads(cli("sample", "a", "b", *options).stdout)["pairs"] == 3 * 4 - 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"remove_queries": ["cast"]}, "lacks 1 of the queries"),
        ({"remove_documents": ["9"]}, "lacks 1 of the documents"),
        ({"remove_queries": [CATS, DOGS, EELS]}, "No query"),
        (GRADES | {"judgment_scale": None}, "not mixed without a mapping"),
        (GRADES | {"judgment_scale": {0: 0, 1: 1}}, "what 3 should become"),
        (GRADES | {"judgment_scale": "0=0,1=2,3=1"}, "higher judgment below"),
        (GRADES | {"judgment_scale": "0=0,0=1"}, "grades once"),
    ],
)
def test_a_doubtful_revision_writes_nothing(changes, message):
    with pytest.raises(LongevalError, match=message):
        revise(**changes)
    assert sorted(path.name for path in RELEASE.iterdir()) == ["april", "march"]


def test_retrieve_refuses_a_damaged_snapshot_and_reads_a_bare_folder(cli):
    shard = RELEASE / "march/documents/documents_000000.jsonl.gz"
    shard.write_bytes(gzip.compress(gzip.decompress(shard.read_bytes()).splitlines(True)[0]))
    command = ("retrieve", "release/march", "runs", "--model", "BM25")
    assert "not the file that was released" in cli(*command, status=1).stderr
    (RELEASE / "march/manifest.json").unlink()
    cli(*command)
    assert Path("runs/runs/BM25/run.txt").read_text().split()[:3] == [CATS, "Q0", "1"]
