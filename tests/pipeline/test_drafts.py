"""What a build may and may not do to its output."""

import csv
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from small_site import edit, write_collection, write_documents, write_month, write_site
from support import MARCH, ROOT, click, contents, search, write_log

from longeval_cli import Analysis, open_snapshot, query_id, retrieve
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.store.database import open_database
from longeval_cli.support import files


@pytest.fixture
def build(cli):
    write_site("march")
    return lambda *more, **status: cli("build", "c.yaml", "--output", "out", *more, **status)


def titles(name):
    return {doc["id"]: doc["title"] for doc in open_snapshot(f"out/release/{name}").documents()}


def late_click():
    write_log("logs/late.jsonl", [search("late", "cats", [1, 4], MARCH, "di"), click("late", 4)])


@pytest.mark.parametrize(
    "path",
    [
        "out/release/march/notes.txt",
        "out/release/march/README.md",
        "secret/march/qrels.trec.gz",
        "out/retrieval/march/runs/BM25/run.txt",
        "out/retrieval/march/runs/BM25/notes.txt",
        "out/retrieval/march/index/notes.txt",
        "out/report.html",
    ],
)
@pytest.mark.parametrize("months", [["march"], ["april"]])
def test_a_file_that_is_not_as_we_wrote_it_stops_the_build(build, path, months):
    write_collection("march", keys="withhold_qrels: secret", baselines="bm25")
    build()
    Path(path).write_text("precious")
    before = contents(".")
    late_click()
    write_month("april")
    write_collection(*months, keys="withhold_qrels: secret")
    assert Path(path).name in build(status=1).stderr
    after = contents(".")
    assert all(after[name] == before[name] for name in before if name.startswith(("out", "sec")))


def test_a_folder_of_the_users_is_not_replaced(build):
    write_log("out/release/march/mine.jsonl", [{}])
    assert "mine.jsonl" in build(status=1).stderr
    assert list(contents("out/release")) == ["march/mine.jsonl"]


def test_a_replaced_draft_is_described_and_kept(build):
    build()
    before = contents("out/release/march")
    late_click()
    said = build().stderr
    assert "queries: the same; labels: 1 added; documents: 1 added" in said
    assert "What changed: its searches, clicks or verdicts, its scores, its documents." in said
    assert contents("out/private/previous/release/march") == before


def test_a_slip_in_a_date_or_a_name_costs_no_snapshot(build):
    build()
    before = contents("out/release")
    edit("march.yaml", "2025", "2052")
    edit("march.yaml", "march", "mach")
    build(status=1)
    assert contents("out/release") == before
    edit("march.yaml", "2052", "2025")
    build()
    assert os.listdir("out/release") == ["mach"]
    assert contents("out/private/previous/release") == before


@pytest.mark.parametrize("everything", ["false", "true"])
def test_a_snapshot_keeps_its_documents_until_it_is_refreshed(build, everything):
    keys = f"documents: {{all: {everything}}}"
    write_collection("march", keys=keys)
    build()
    before = titles("march")
    write_documents(**{"1": "retracted", "6": "new"})
    write_month("april")
    write_collection("march", "april", keys=keys)
    late_click()
    assert "--refresh march" in build().stderr
    assert titles("march") == before | {"4": "owls"} and titles("april")["1"] == "retracted"
    build("--refresh", "march")
    assert titles("march")["1"] == "retracted"
    assert ("6" in titles("march")) == (everything == "true")
    assert "--refresh" not in build().stderr
    assert "Did you mean 'march'" in build("--refresh", "mach", status=1).stderr


def test_an_heir_asks_an_unchanged_source_only_for_what_is_new(build, monkeypatch):
    asked, narrowed = [], LocalSource.narrowed
    monkeypatch.setattr(
        LocalSource, "narrowed", lambda self, ids: asked.append({*ids}) or narrowed(self, ids)
    )
    keys = "documents: {all: true}"
    write_month("april")
    write_collection("march", "april", keys=keys)
    build()
    assert asked == [titles("march").keys()] and titles("april") == titles("march")
    build("--refresh", "april")
    assert asked == [titles("march").keys()] * 2


def test_a_source_that_lacked_a_document_can_be_mended(build):
    write_log("documents.jsonl", [{"id": "1", "title": "cats"}])
    build(status=1)
    write_documents()
    build()
    assert len(titles("march")) == 3


def test_settings_without_effect_redo_nothing(build):
    build()
    write_collection("march", keys="documents: {max_workers: 4}  # faster")
    Path("documents.jsonl").rename("papers.jsonl")
    edit("c.yaml", "documents.jsonl", "papers.jsonl")
    assert json.loads(build("--json").stdout)["redone"] == []


def test_rejects_cover_every_log_once(build):
    write_collection("march", keys="tolerance: {rejected_lines: 0.2}")
    for name in "ab":
        Path(f"logs/{name}.jsonl").write_text(json.dumps(search(name, "x", [1])) + "\n{broken\n")
        build()
    rejects = Path("out/private/rejects.tsv").read_text()
    assert [line.split("\t")[0] for line in rejects.splitlines()[1:]] == [
        "logs/a.jsonl",
        "logs/b.jsonl",
    ]


def test_judged_documents_enter_a_draft(build):
    Path("judged.txt").write_text(f"{query_id('cats')} 0 5 3\n{query_id('cats')} 0 1 0\n")
    write_month("april")
    keys = "judgments: {march: judged.txt}\nmodel_grades: judged.txt\n"
    write_collection("march", "april", keys=keys)
    assert "judgment_scale" in build(status=1).stderr
    write_collection("march", "april", keys=keys + "judgment_scale: {0: 0, 3: 1}")
    build()
    march, april = (open_snapshot(f"out/release/{name}") for name in ("march", "april"))
    assert march.qrels[query_id("cats")] == {"1": 0, "5": 1} and titles("march")["5"]
    assert march.model_grades and not april.judgments


def test_a_sheet_from_sample_serves_its_own_snapshot_alone(build, cli):
    write_month("april")
    write_collection("march", "april", baselines="bm25")
    build()
    run, march = "out/retrieval/march/runs/BM25/run.txt", "out/release/march"
    cli("sample", run, "--snapshot", march, "--pool-depth", 2, "--output", "sheet.csv")
    with open("sheet.csv", encoding="utf-8-sig", newline="") as stream:
        keys = [row["sample_key"] for row in csv.DictReader(stream)]
    with open("sheet.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("sample_key", "grade"), *((key, 3) for key in keys)])
    write_collection("march", "april", keys="judgments: sheet.csv\njudgment_scale: {3: 1}")
    build()
    judged = open_snapshot(march).judgments
    assert sum(map(len, judged.values())) == len(keys) > 0
    assert not open_snapshot("out/release/april").judgments


def test_public_qrels_in_a_later_draft_hint_at_withheld_ones(build):
    write_month("april")
    write_collection("march", "april", keys="withhold_qrels: secret\nwithhold_snapshots: march")
    hint = "3 of the 3 queries with withheld qrels have public qrels in a snapshot after march"
    assert hint in build().stderr
    assert hint not in build().stderr


def test_documents_of_an_unknown_recipe_are_asked_of_a_server_again(build):
    Path("server.py").write_text(
        "from pathlib import Path\n"
        "from longeval_cli import BaseDocumentSource, DocumentRecord\n"
        "class Server(BaseDocumentSource):\n"
        "    def fetch_batch(self, ids):\n"
        "        return [DocumentRecord(i, 'x') for i in ids if i in Path('shown').read_text()]\n"
        "source = Server()\n"
    )
    Path("shown").write_text("123")
    write_collection("march", keys="documents: {drop_missing: true}")
    edit("c.yaml", "documents.jsonl", "server.py")
    build()
    Path("shown").write_text("12")
    build()
    assert list(titles("march")) == ["1", "2", "3"]
    with open_database("sqlite:///out/private/longeval.sqlite3") as db:
        db.execute("DELETE FROM cache")
    build()
    assert list(titles("march")) == ["1", "2"]


def test_a_second_command_is_locked_out(build):
    build()
    with FileLock("out/private/lock"):
        assert "Another command" in build(status=1).stderr


def test_a_copy_of_the_output_leaves_the_originals_withheld_qrels(build, cli):
    write_collection("march", keys="withhold_qrels: secret")
    build()
    before = contents("secret")
    shutil.copytree("out", "copy")
    write_collection("march")
    cli("build", "c.yaml", "--output", "copy")
    assert contents("secret") == before != {}


def test_a_folder_of_version_0_1_0_is_published_unchanged_or_built_on(cli):
    for publishing in (True, False):
        with tarfile.open(ROOT / "tests/fixtures/0.1.0/build.tar.gz") as archive:
            archive.extractall(str(publishing), filter="data")
        os.chdir(str(publishing))
        before = contents("out/release"), contents("secret")
        if publishing:
            cli("publish", "c.yaml", "--output", "out")
        write_month("may")
        edit("c.yaml", "april.yaml", "april.yaml, may.yaml")
        cli("build", "c.yaml", "--output", "out")
        cli("verify", "out/release", "--withheld", "secret")
        kept = ("out/release", "secret")
        if not publishing:
            kept = ("out/private/previous/release", "out/private/previous/withheld")
        assert all(b.items() <= contents(k).items() for b, k in zip(before, kept, strict=True))
        assert titles("may") == titles("march")
        os.chdir("..")


@pytest.mark.parametrize("mounted", [False, True])
def test_a_folder_is_written_where_none_can_be_renamed_onto(tmp_path, monkeypatch, mounted):
    """A stand-in for Windows, and for a mount point."""
    target, rename = tmp_path / "volume", os.rename

    def strict(source, to):
        if Path(to).exists() or (mounted and Path(source) == target):
            raise PermissionError(to)
        rename(source, to)

    monkeypatch.setattr(os, "rename", strict)
    monkeypatch.setattr(os, "replace", strict)
    monkeypatch.setattr(os.path, "ismount", lambda path: mounted)
    target.mkdir()
    for name in ("old", "new"):
        with files.write_folder(target, replace=name == "new") as folder:
            (folder / name).write_text(name)
        assert (os.listdir(tmp_path), os.listdir(target)) == (["volume"], [name])


def test_a_snapshot_states_its_language_for_topics_revisions_and_retrieve(build, cli):
    def topic(name):
        return open_snapshot(f"out/release/{name}").topics[query_id("cheval")]

    lines = [json.loads(line) for line in Path("documents.jsonl").read_text().splitlines()]
    write_log("documents.jsonl", [each | {"abstract": "Rien. Des chevaux."} for each in lines])
    edit("logs/march.jsonl", '"dogs"', '"cheval"')
    write_collection("march", keys="topics: true")
    build()
    assert "says" not in topic("march").narrative
    write_collection("march", keys="topics: true\nlanguage: French")
    assert "`language`" in build().stderr
    assert open_snapshot("out/release/march").manifest["language"] == "french"
    assert "says: “Des chevaux.”" in topic("march").narrative
    cli("retrieve", "out/release/march", "tried", "--model", "BM25")
    assert query_id("cheval") in Path("tried/runs/BM25/run.txt").read_text()
    found = retrieve("out/release/march", "again", analysis=Analysis(fields=("abstract",)))
    assert query_id("cheval") not in found.queries_without_results
    cli("publish", "c.yaml", "--output", "out")
    cli("revise", "c.yaml", "march", "--output", "out", "--reason", "x", "--remove-query", "eels")
    assert topic("march.v2") == topic("march")


def test_judgments_by_text_reach_a_merged_query_and_no_other_snapshots(build):
    time = MARCH + 60
    write_log("logs/x.jsonl", [search("x", "tame cats", [5, 1], time), click("x", 5, time)])
    edit("march.yaml", "click_types", "merge_queries: [word-order]\nclick_types")
    Path("rated.csv").write_text("query,docid,rating\ntame cats,1,3\nowls,4,3\n")
    write_collection("march", keys="judgments: rated.csv\njudgment_scale: {3: 1}")
    assert "judgments of 1 queries are left out" in build().stderr
    assert open_snapshot("out/release/march").judgments == {query_id("cats tame"): {"1": 3}}
    assert "4" not in titles("march")
