import gzip
import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import MARCH, click, search, write_log

from longeval_cli import (
    LabelSettings,
    SnapshotSettings,
    export_snapshot,
    open_database,
    open_snapshot,
    query_id,
    verify,
)

QUOTED = '"black" cats'
APRIL = MARCH + 31 * 86400
FIRST = "snapshot: one\nfrom: 2025-03-01\nto: 2025-04-01\n"
SECOND = "snapshot: two\nfrom: 2025-04-01\nto: 2025-05-01\n"
RULES = "published_to: 2025-01-01\ndocuments: {exclude: {abstract-length: short}}\n"


def write_filter(text):
    Path("f.yaml").write_text(text + "click_types: click\nprivacy: {min_users: 1}\n")


def write_scores(*scored):
    rows = [{"query_id": query_id(text), "doc_id": doc, "score": p} for text, doc, p in scored]
    pq.write_table(pa.Table.from_pylist(rows), "s.parquet")


def lines(path):
    return gzip.decompress(Path(path).read_bytes()).decode().splitlines()


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def import_log(cli, records):
    write_log("log.jsonl", records)
    for command in ("import-queries", "import-clicks"):
        cli(command, "log.jsonl", "--parser", "longeval")


@pytest.fixture
def export(cli):
    """Two months of searches, and plain scores by which only one query has a positive label."""
    march = [search("s", QUOTED, [9, 10, 11]), click("s", 9), search("t", "dogs", [12])]
    import_log(cli, [*march, search("u", QUOTED, [9], APRIL), click("u", 9, APRIL)])
    write_filter(FIRST)
    write_scores((QUOTED, "9", 0.95), (QUOTED, "10", 0.5), (QUOTED, "11", 0.0), ("dogs", "12", 0.0))

    def run(*options, root="release", status=0):
        labels = ("--scores", Path("s.parquet").resolve(), "--discretizer", "threshold")
        return cli("export", "snapshot", "f.yaml", root, *labels, *options, status=status).stderr

    return run


@pytest.fixture
def collected(cli, export):
    """Of five selected documents, 11 is missing, 12 too new and 13 too short."""
    write_filter(FIRST + RULES)
    dates = {"9": "2024-12-31", "10": None, "12": "2025-01-01"}
    records = [{"id": doc, "abstract": "x" * 100, "publishedDate": d} for doc, d in dates.items()]
    write_log("d.jsonl", [*records, {"id": "13"}])
    Path("qrels").write_text("".join(f"q 0 {doc} 1\n" for doc in range(9, 14)))
    cli("select-documents", "f.yaml", "--qrels", "qrels")
    assert "5 documents of one are not fetched yet" in export("--documents", status=1)
    cli("fetch-documents", "--source", "d.jsonl")
    assert "longeval-cli classify" in export("--documents", status=1)
    cli("classify", "--filter", "f.yaml")


def test_only_judged_queries_are_released_and_verbatim(export):
    export()
    key = query_id(QUOTED)
    assert lines("release/one/queries.tsv.gz") == ["query_id\tquery", f"{key}\t{QUOTED}"]
    assert lines("release/one/qrels.trec.gz") == [f"{key} 0 9 2", f"{key} 0 10 1", f"{key} 0 11 0"]
    manifest = json.loads(Path("release/one/manifest.json").read_text())
    expected = {"format_version": 2, "from": "2025-03-01", "period": "P1M", "documents": None}
    assert expected.items() <= manifest.items()
    counts = {"queries_passing_filter": 2, "queries": 1, "queries_without_positive_label": 1}
    assert counts.items() <= manifest["counts"].items()
    assert manifest["selection"]["privacy"]["min_users"] == 1
    assert "exists and is not empty" in export(status=1)


@pytest.mark.usefixtures("collected")
def test_documents_are_filtered_step_by_step_and_sorted_as_text(cli):
    cli("export", "documents", "f.yaml", "out", "--shard-size", 1)
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert [step["remaining"] for step in manifest["selection"]["steps"]] == [4, 3, 2]
    shards = [lines(f"out/{shard['path']}") for shard in manifest["shards"]]
    assert [json.loads(line)["id"] for (line,) in shards] == ["10", "9"]


@pytest.mark.usefixtures("collected")
def test_missing_documents_are_refused_or_dropped_and_rebuilds_are_identical(export):
    assert "1 fail `found in the source`: '11'" in export("--documents", status=1)
    assert not Path("release").exists()
    for root in ("release", "other"):
        export("--documents", "--drop-missing-documents", root=root)
    files = contents("release/one")
    assert files == contents("other/one")
    text = files.pop("manifest.json").decode()
    assert str(Path.cwd()) not in text
    manifest = json.loads(text)
    assert manifest["files"] == {name: hashlib.sha256(b).hexdigest() for name, b in files.items()}
    counts = {"qrels_pairs": 2, "documents": 2, "qrels_pairs_without_document": 2}  # 11 and 12
    assert counts.items() <= manifest["counts"].items()


def test_scores_of_another_snapshot_are_refused(cli, export):
    write_filter(SECOND)
    assert "row 2" in export(status=1)
    cli("train", "f.yaml", "--model", "dctr", "--output", "s.parquet")
    export("--discretizer", "any-click")
    write_filter(FIRST)
    assert "trained for the snapshot 'two'" in export("--min-clicks", 1, status=1)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ("from: 2025-04-01\nto: 2025-04-08\n", "has the period P7D"),
        ("from: 2025-03-15\nto: 2025-04-15\n", "overlaps one"),
        ("from: 2025-04-02\nto: 2025-05-02\n", "off the time grid"),
        ("from: 2025-01-15\nto: 2025-02-15\n", "off the time grid"),
        ("from: 2025-04-01\n", "needs `from` and `to`"),
    ],
)
def test_a_snapshot_must_fit_its_release(export, dates, message):
    export()
    write_filter("snapshot: two\n" + dates)
    assert message in export(status=1)


def test_an_undated_collection_may_lie_in_the_release(cli, export):
    files = {"queries.txt": "1\tcats", "qrels.txt": "1 0 d 1"}
    Path("theirs").mkdir()
    for name, text in {**files, "documents.jsonl": '{"id": "d", "title": "Cats"}'}.items():
        Path("theirs", name).write_text(text)
    cli("convert", "theirs", "release/theirs", "--from", "longeval")
    export()
    assert verify("release").ok


def test_a_query_keeps_its_spelling_across_a_gap(cli, export):
    export()
    earlier = search("v", QUOTED.upper(), [9], MARCH - 45 * 86400)
    import_log(cli, [earlier])
    write_filter("snapshot: january\nfrom: 2025-01-01\nto: 2025-02-01\n")
    write_scores((QUOTED, "9", 1.0))
    export("--discretizer", "any-click")
    assert lines("release/january/queries.tsv.gz") == lines("release/one/queries.tsv.gz")


@pytest.mark.usefixtures("collected")
def test_judgments_need_a_mapping_and_their_documents(export):
    key = query_id(QUOTED)
    write_scores((QUOTED, "9", 0.95), (QUOTED, "10", 0.0))
    Path("judged").write_text(f"{key} 0 10 3\n{key} 0 77 2\nother 0 9 1\n")
    Path("model").write_text(f"{key} 0 9 0.5\n")
    options = ["--judgments", "judged", "--model-grades", "model"]
    assert "--judgment-scale" in export(*options, status=1)
    options += ["--judgment-scale", "0=0, 1=0, 2=1, 3=2"]
    assert "1 of 3 judgments, as the snapshot lacks their query" in export(*options, root="bare")
    assert lines("bare/one/qrels.trec.gz") == [f"{key} 0 9 2", f"{key} 0 10 2", f"{key} 0 77 1"]
    assert "lacks 1 documents of the qrels:\n  1 fail `selected`: '77'" in export(
        *options, "--documents", status=1
    )
    assert "lacks their document" in export(*options, "--documents", "--drop-missing-documents")
    assert lines("release/one/judgments.trec.gz") == [f"{key} 0 10 3"]
    assert lines("release/one/click-labels.trec.gz") == [f"{key} 0 9 2", f"{key} 0 10 0"]
    assert verify("release").faults == []
    assert open_snapshot("release/one").manifest["format_version"] == 3


def test_the_manifest_depends_on_the_scores_and_not_on_their_bytes(export):
    export()
    table = pq.read_table("s.parquet")
    pq.write_table(table, "s.parquet", compression="gzip", row_group_size=1)
    export(root="same")
    pq.write_table(table.set_column(2, "score", [[0.96, 0.5, 0.0, 0.0]]), "s.parquet")
    export(root="other")
    assert contents("release") == contents("same") != contents("other")


def test_python_takes_text_for_paths_and_defaults_for_settings(export):
    export()
    with open_database(None) as db:
        labels = LabelSettings(discretizer="threshold")
        settings = SnapshotSettings(withhold_qrels="hidden")
        export_snapshot(db, "f.yaml", "again", "s.parquet", labels, settings)
        export_snapshot(db, "f.yaml", "table", pq.read_table("s.parquet"), labels)
    qrels = open_snapshot("release/one").qrels
    assert open_snapshot("again/one", "hidden").qrels == open_snapshot("table/one").qrels == qrels
