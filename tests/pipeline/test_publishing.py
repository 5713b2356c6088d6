"""What is published never changes."""

import multiprocessing
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from small_site import die_at, edit, write_collection, write_documents, write_month, write_site
from support import MARCH, click, contents, search, write_log

from longeval_cli import forget_user, open_snapshot, query_id
from longeval_cli.pipeline import publications
from longeval_cli.pipeline.record import read_record

OUT = ("--output", "out")
OWN_DATABASE = ("--database-url", "sqlite:///out/private/longeval.sqlite3")
BUILD, PUBLISH = ("build", "c.yaml", *OUT), ("publish", "c.yaml", *OUT)


def revise(name, *more):
    return ("revise", "c.yaml", name, *OUT, "--reason", "A request.", *more)


def queries(folder):
    return sorted(open_snapshot(f"out/release/{folder}").queries.values())


@pytest.fixture
def published(cli):
    write_site("march", "april")
    cli(*BUILD)
    cli(*PUBLISH)
    return contents("out/release")


@pytest.mark.parametrize(
    "change",
    [
        lambda: write_log("logs/x.jsonl", [search("x", "cats", [4], MARCH), click("x", 4)]),
        lambda: shutil.rmtree("logs"),
        lambda: shutil.rmtree("out/private"),
        lambda: Path("out/.longeval-build.json").rename("x") and Path("out/report.html").unlink(),
        lambda: write_documents(**{"1": "retracted"}),
        lambda: edit("march.yaml", "2025", "2052"),
        lambda: write_collection("april", keys="name: other\nwithhold_qrels: secret"),
    ],
)
def test_no_build_changes_what_is_published_and_later_snapshots_extend_it(cli, published, change):
    change()
    cli(*BUILD)
    assert contents("out/release") == published
    write_month("may")
    write_log(
        "logs/may.jsonl",
        [search("y", "owls", [4], MARCH + 62 * 86400), click("y", 4, MARCH + 62 * 86400)],
    )
    edit("c.yaml", "april.yaml", "april.yaml, may.yaml")
    cli(*BUILD)
    assert published.items() <= contents("out/release").items()
    assert [doc["id"] for doc in open_snapshot("out/release/may").documents()] == list("1234")


def test_a_missing_or_changed_snapshot_is_to_be_restored(cli, published):
    assert "Restore it" in cli("build", "c.yaml", "--output", "other", status=1).stderr
    assert not Path("other").exists()
    Path("out/release/march/README.md").write_text("mended")
    assert "README.md has changed" in cli(*BUILD, status=1).stderr
    shutil.rmtree("out/release/march")
    assert "is missing" in cli(*PUBLISH, status=1).stderr
    shutil.unpack_archive("out/upload/march.tar", "out/release", filter="data")
    cli(*BUILD)
    assert contents("out/release") == published


def test_without_its_record_a_published_snapshot_is_still_not_replaced(cli, published):
    Path("c.published.json").unlink()
    write_collection("march", "april", keys="name: other")
    assert "restore the record" in cli(*BUILD, status=1).stderr
    assert contents("out/release") == published


@pytest.mark.parametrize(
    "change",
    [
        lambda cli: edit("review.csv", "keep", "remove"),
        lambda cli: edit("march.yaml", "min_users: 1", "min_users: 3"),
        lambda cli: write_collection("march", keys="withhold_qrels: secret"),
        lambda cli: cli("forget-user", "ann", *OUT),
        lambda cli: Path("out/release/march/qrels.trec.gz").unlink(),
    ],
)
def test_a_draft_that_is_behind_or_damaged_is_not_published(cli, change):
    write_site("march")
    cli(*BUILD)
    change(cli)
    assert "nothing was published" in cli(*PUBLISH, status=1).stderr
    assert not read_record(Path("c.yaml")).publications
    cli(*BUILD)
    cli(*PUBLISH)


CLASSIFIER = """from longeval_cli import WordCountClassifier
classifiers = [WordCountClassifier()]
"""
PARSER = """from longeval_cli import load_parser
parser = load_parser("longeval")
"""


@pytest.mark.parametrize(
    ("name", "old", "new", "what"),
    [
        ("source.yaml", "[cost, colour]", "[colour]", "the source's settings"),
        ("own.py", "classifiers =", "limit = 1\nclassifiers =", "a classifier's code"),
        ("parser.py", "parser =", "limit = 1\nparser =", "the parser"),
    ],
)
def test_a_draft_that_is_behind_a_named_file_is_not_published(cli, name, old, new, what):
    write_site("march", keys="parser: parser.py")
    write_log("documents.jsonl", [{"id": n, "title": "t", "cost": 9, "colour": 1} for n in "123"])
    source = "type: local\npath: documents.jsonl\nfields: {details: [cost, colour]}"
    for path, text in {"source.yaml": source, "own.py": CLASSIFIER, "parser.py": PARSER}.items():
        Path(path).write_text(text)
    edit("c.yaml", "documents.jsonl", "source.yaml")
    edit("c.yaml", "review.csv", "[review.csv, own.py]")
    cli(*BUILD)
    edit(name, old, new)
    assert f"{what} changed" in cli(*PUBLISH, status=1).stderr
    cli(*BUILD)
    Path("documents.jsonl").unlink()
    cli(*PUBLISH)
    assert ("cost" in open_snapshot("out/release/march").document("1")) == (name != "source.yaml")


def test_a_draft_is_published_without_the_source_file_that_gave_its_language(cli):
    write_site("march")
    Path("source.yaml").write_text("type: local\npath: documents.jsonl\nlanguage: french")
    edit("c.yaml", "documents.jsonl", "source.yaml")
    cli(*BUILD)
    edit("source.yaml", "french", "german")
    assert "`language` or `fields` changed" in cli(*PUBLISH, status=1).stderr
    Path("source.yaml").unlink()
    cli(*PUBLISH)
    assert open_snapshot("out/release/march").manifest["language"] == "french"


def test_a_review_is_reported_until_its_revision_is_published(cli, published):
    shutil.rmtree("logs")
    edit("review.csv", "keep", "remove")
    for _ in range(2):
        assert "march is published, and a review sheet removes 1" in cli(*BUILD).stderr
    cli(*revise("march", "--remove-query", "Eels"))
    cli(*revise("march"))
    cli(*revise("april", "--unchanged"))
    assert "Its revision is a draft" in cli(*BUILD).stderr
    cli(*PUBLISH)
    assert queries("march.v2") == ["dogs"] and "is published, and" not in cli(*BUILD).stderr
    assert "nothing to revise" in cli(*revise("march"), status=1).stderr
    assert published.items() <= contents("out/release").items()


def test_a_sheet_may_name_queries_whose_log_is_gone(cli, published):
    shutil.rmtree("logs")
    write_month("may")
    write_log(
        "logs/may.jsonl",
        [search("y", "owls", [4], MARCH + 62 * 86400), click("y", 4, MARCH + 62 * 86400)],
    )
    write_collection("march", "april", "may")
    cli(*BUILD)
    edit("review.csv", "cats", "cast")
    assert "cast" in cli(*BUILD, status=1).stderr


def test_a_forgotten_user_is_found_in_just_the_snapshots_that_hold_them(cli, published):
    assert "nothing was changed" in cli("forget-user", "anne", *OWN_DATABASE, status=1).stderr
    assert "published march." in cli("forget-user", "ann", *OWN_DATABASE).stderr
    shutil.rmtree("out/private")
    write_month("may")
    write_collection("march", "april", "may")
    said = cli(*BUILD).stderr
    assert "march is published, and it may hold" in said and "april is published" not in said
    assert open_snapshot("out/release/may").manifest["funnel"][0]["searches"] == 6
    cli(*revise("march"))
    cli(*PUBLISH)
    assert queries("march.v2") == queries("march") and "is published, and" not in cli(*BUILD).stderr
    assert open_snapshot("out/release/march.v2").facts.funnel[0].searches == 6


def test_a_revision_from_the_log_drops_what_fails_the_gate_and_brings_nothing_back(cli):
    write_site("march")
    edit("march.yaml", "min_users: 1", "min_users: 2")
    cli(*BUILD)
    cli(*PUBLISH)
    cli(*revise("march", "--remove-document", "3", "--remove-query", "eels"))
    cli(*PUBLISH)
    shutil.rmtree("out/private")
    write_documents(**{"2": "retracted"})
    cli("forget-user", "bob", "--collection", "c.yaml", *OUT)
    edit("c.yaml", "any-click", "posterior")
    assert "`labels` has changed" in cli(*revise("march"), status=1).stderr
    edit("c.yaml", "posterior", "any-click")
    cli(*revise("march"))
    shutil.rmtree("logs")
    shutil.rmtree("out/private")
    assert "Publish march.v3 first" in cli(*revise("march"), status=1).stderr
    cli(*PUBLISH)
    assert queries("march.v3") == ["dogs"]  # Ann and Cy are left for it, and only Cy for cats
    assert contents("out/release/march.v3/documents") == contents("out/release/march.v2/documents")


def test_a_replaced_version_can_be_withdrawn(cli, published):
    cli(*revise("march", "--remove-query", "eels"))
    cli(*PUBLISH)
    shutil.rmtree("out/release/march")
    Path("out/upload/march.tar").unlink()
    Path("out/upload/SHA256SUMS").unlink()
    cli(*PUBLISH)
    cli(*BUILD)
    assert not any(b"march.tar" in each for each in contents("out/upload").values())
    assert sorted(os.listdir("out/upload")) == [
        "README.md",
        "SHA256SUMS",
        "april.tar",
        "march.v2.tar",
    ]


def test_publishing_a_snapshot_does_not_change_the_next_ones_draft(cli):
    write_site("march", "april", keys="documents: {drop_missing: true}")
    write_log("logs/x.jsonl", [search("x", "owls", [4, 9], MARCH), click("x", 4), click("x", 9)])
    cli(*BUILD)
    before = contents("out/release")
    cli(*PUBLISH, "march")
    cli(*BUILD)
    assert contents("out/release") == before


def test_a_user_forgotten_in_another_database_may_be_in_any_snapshot(cli):
    write_site("march", "april")
    database = ("--database-url", "sqlite:///other.sqlite3")
    cli(*BUILD, *database)
    cli(*PUBLISH, *database)
    cli("forget-user", "ann", *database)
    assert cli(*BUILD, *database).stderr.count("may hold searches of 1") == 2
    assert cli(*BUILD).stderr.count("may hold searches of 1") == 2


def test_publishing_makes_no_database_for_forget_user_to_mistake_for_the_builds(cli):
    write_site("march")
    cli(*BUILD, "--database-url", "sqlite:///other.sqlite3")
    cli(*PUBLISH)
    cli(*revise("march", "--remove-query", "eels"))
    assert "There is no database" in cli("forget-user", "ann", *OUT, status=1).stderr


def test_a_user_who_is_forgotten_during_a_publish_stays_forgotten(cli, monkeypatch):
    write_site("march")
    cli(*BUILD)
    verify = publications.verify

    def meanwhile(*arguments, **options):
        forget_user("ann", collection="c.yaml")
        return verify(*arguments, **options)

    monkeypatch.setattr(publications, "verify", meanwhile)
    assert "has just changed" in cli(*PUBLISH, status=1).stderr
    record = read_record(Path("c.yaml"))
    assert (len(record.forgotten), record.publications) == (1, [])


def test_a_decision_on_an_unplaced_user_does_not_dismiss_a_review(cli, published):
    shutil.rmtree("out/private")
    edit("review.csv", "keep", "remove")
    cli("forget-user", "ann", "--collection", "c.yaml", *OUT)
    assert "Still to revise: a review sheet" in cli(*revise("march", "--unchanged")).stdout


_CONTEXT = multiprocessing.get_context("forkserver")


def test_a_whole_life_with_kills(cli):
    _CONTEXT.set_forkserver_preload(["longeval_cli.pipeline.builder", "alembic.command"])
    chance, sealed, kills = random.Random(int(os.environ.get("SEED", 13))), {}, []

    def check():
        assert all(contents(folder) == files for folder, files in sealed.items())
        assert not [*Path("out/release").rglob(".*"), *Path("secret").rglob(".*")]
        assert not Path("out/release/may/qrels.trec.gz").exists()

    def run(*arguments):
        for _ in range(2):
            step = chance.randrange({"build": 130, "publish": 20, "revise": 45}[arguments[0]])
            process = _CONTEXT.Process(target=die_at, args=(step, arguments, os.getcwd()))
            process.start()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL), Path("said.txt").read_text()
            kills.extend([arguments[0]] * bool(process.exitcode))
            check()
        said = cli(*arguments).stderr
        check()
        if arguments[0] == "publish":
            for folder in [*Path("out/release").iterdir(), *Path("secret").glob("*")]:
                sealed.setdefault(folder, contents(folder))
            for archive in Path("out/upload").glob("*.tar"):
                assert archives.setdefault(archive, archive.read_bytes()) == archive.read_bytes()
        return said

    archives = {}
    write_site("march", "april", baselines="bm25")
    run(*BUILD)
    write_collection("march", "april", keys="name: pets", baselines="bm25")
    run(*BUILD)
    run(*PUBLISH)

    shutil.rmtree("logs")
    write_month("may")
    withheld = "name: pets\nwithhold_qrels: secret\nwithhold_snapshots: may\n"
    write_collection("march", "april", "may", keys=withheld, baselines="bm25")
    run(*BUILD)
    run(*PUBLISH)

    cli("forget-user", "ann", *OUT)
    assert query_id("dogs") not in Path("c.published.json").read_text()
    said = run(*BUILD)
    assert said.count("may hold searches of 1") == 3 and "dogs" not in said
    assert "--unchanged" in cli(*revise("march"), status=1).stderr
    run(*revise("march", "--remove-query", "dogs", "--remove-document", "2"))
    run(*revise("april", "--unchanged"))
    run(*revise("may"))
    run(*PUBLISH)
    assert queries("march.v2") == ["cats", "eels"]
    old, new = (open_snapshot(f"out/release/{name}") for name in ("may", "may.v2"))
    assert new.queries == old.queries and list(new.documents()) == list(old.documents())
    assert (old.facts.funnel[0].searches, new.facts.funnel[0].searches) == (7, 6)
    notes = [new.folder / "manifest.json", new.folder / "README.md"]
    for path in [*notes, Path("c.published.json"), Path("out/.longeval-build.json")]:
        assert "dogs" not in path.read_text() and query_id("dogs") not in path.read_text()
    assert "is published, and" not in run(*BUILD)

    Path("judged.txt").write_text(f"{query_id('cats')} 0 3 3\n")
    judged = "name: pets\njudgments: {may: judged.txt}\njudgment_scale: {3: 1}\n"
    write_collection("may", keys=judged + withheld.removeprefix("name: pets\n"), baselines="bm25")
    assert "other judgments" in run(*BUILD)
    run(*revise("may"))
    run(*PUBLISH)
    assert open_snapshot("out/release/may.v3").is_withheld

    write_collection("may", keys=judged, baselines="bm25")
    assert "no longer withholds" in run(*BUILD)
    run(*revise("may"))
    run(*PUBLISH)
    assert open_snapshot("out/release/may.v4").qrels[query_id("cats")] == {"1": 1, "3": 1}
    assert "is published, and" not in run(*BUILD)
    cli("verify", "out/release", "--withheld", "secret")
    assert len(archives) == 7 and set(kills) == {"build", "publish", "revise"}
