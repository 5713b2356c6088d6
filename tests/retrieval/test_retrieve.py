"""The `retrieve` command: its runs, their reuse, and bad input."""

import gzip
import json
import shutil
import sys
from math import log2
from pathlib import Path

import pyarrow as pa
import pytest
from support import SHARED

from longeval_cli.retrieval import baselines
from longeval_cli.retrieval.baselines import RetrievalSettings
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.support.errors import InputError

DOCUMENTS = [
    {"id": 10, "title": "Cats", "abstract": None},
    {"id": "9", "title": None, "abstract": "a cat"},
    {"id": "d3", "title": "Dogs", "authors": [{"name": "Unicorn"}]},
    {"id": "d4", "title": "Birds"},
    {"id": "d5", "title": "Fish"},
]
QUERIES, SHARD = Path("snapshot/queries.tsv"), Path("snapshot/documents/a.jsonl")
RUN = Path("out/runs/BM25/run.txt")
ALL = ["BM25", "DirichletLM", "DPH", "Hiemstra_LM", "PL2"]


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def outputs(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def retrieve(cli):
    SHARD.parent.mkdir(parents=True)
    SHARD.write_text("".join(json.dumps(document) + "\n" for document in DOCUMENTS))
    QUERIES.write_text("query_id\tquery\nq1\tcat\nq2\tunicorn\n")

    def run(*options, status=0):
        result = cli("retrieve", "snapshot", "out", "--json", *options, status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


def test_a_run_breaks_ties_by_descending_id_and_reports_empty_queries(retrieve, cli):
    result = cli("retrieve", "snapshot", "out")
    assert "Queries: 2 (1 without results)" in result.stdout
    assert "1 of 2 queries: 'unicorn'" in result.stderr
    lines = [line.split(" ") for line in RUN.read_text().splitlines()]
    assert [(*line[:4], float(line[4]), line[5]) for line in lines] == [
        ("q1", "Q0", name, rank, pytest.approx(log2(3.5 / 2.5)), "BM25")
        for name, rank in [("9", "1"), ("10", "2")]
    ]


@pytest.mark.needs("pandas")
def test_queries_in_any_form_give_the_same_table(retrieve):
    import pandas as pd

    Path("mine.tsv").write_text("7\tdogs\n8\tbirds fish\n")
    frame = pd.DataFrame({"id": [[], 1], "qid": [7, 8], "query": ["dogs", "birds\nfish"]})
    frame.to_csv("mine.csv")
    frame.drop(columns="id").to_parquet("mine.parquet")
    forms = [
        "mine.csv",
        Path("mine.parquet"),
        "mine.tsv",
        {"7": "dogs", 8: "birds fish"},
        pa.table({"query_id": ["7", "8"], "text": ["dogs", "birds fish"]}),
        frame,
        frame.astype({"qid": float}),
    ]
    settings, score = RetrievalSettings(models="BM25"), pytest.approx(log2(4.5 / 1.5))
    for number, queries in enumerate(forms):
        found = baselines.retrieve(
            "snapshot", f"o{number}", settings, queries=queries, metadata=True
        )
        table = found.to_table()
        assert table.column_names == ["system", "query_id", "doc_id", "rank", "score"]
        assert [tuple(row.values()) for row in table.to_pylist()] == [
            ("BM25", *row, score) for row in [("7", "d3", 1), ("8", "d5", 1), ("8", "d4", 2)]
        ]
    empty = baselines.retrieve("snapshot", "out", queries={"1": "unicorn"}).to_table()
    assert (len(empty), empty.schema) == (0, table.schema)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ({}, "holds no queries"),
        ({"a b": "cat"}, "row 1: the id 'a b' is empty or holds whitespace"),
        ({1: "cat", "1": "dog"}, "row 2: the id '1' occurs twice"),
        ({float("nan"): "cat"}, "row 1: expected an id and a text"),
        ({1e17: "cat"}, "row 1: expected an id and a text"),
        (pa.table({"qid": ["1"], "query": [None]}), "found '1' and None"),
        (pa.table({"topic": ["1"], "title": ["cat"]}), "found the columns 'topic', 'title'"),
        (["cat"], "found a list"),
        ("cat", "cat does not exist"),
    ],
)
def test_unusable_queries_are_named(retrieve, queries, message):
    with pytest.raises(InputError, match=message):
        baselines.retrieve("snapshot", "out", queries=queries)
    assert not Path("out").exists()


def test_a_stray_line_of_a_csv_file_is_no_query(tmp_path):
    (path := tmp_path / "queries.csv").write_text("qid,query\n1,cats\nTotal\n")
    with pytest.raises(InputError, match="line 3: 'Total' has no query"):
        read_queries(path)


def test_lists_in_a_field_are_indexed(retrieve):
    assert retrieve("--fields", "title,authors")["queries_without_results"] == []


def test_each_document_gives_its_first_body_and_the_fields_are_named(retrieve, cli):
    append(SHARD, '{"id": "t", "abstract": " ", "text": "unicorn"}')
    append(SHARD, '{"id": "u", "abstract": "horse", "fullText": "unicorn"}')
    assert "title: 4, abstract: 2, text: 1" in cli("retrieve", "snapshot", "out").stdout
    assert [line.split()[2] for line in RUN.read_text().splitlines()] == ["9", "10", "t"]
    assert retrieve()["fields"] == {"title": 4, "abstract": 2, "text": 1}
    assert retrieve("--fields", "title,abstract")["queries_without_results"] == ["q2"]


def test_a_query_that_finds_its_own_id_is_named_and_can_skip_it(retrieve, cli):
    QUERIES.write_text("9\tcat\n10\tcat\n1\tcat\nd3\tcat\n")
    for _ in ("written", "reused"):
        said = cli("retrieve", "snapshot", "out").stderr
        assert "2 of 4 queries retrieve the document with their own id, 1 of them at" in said
    assert retrieve("--skip-own-id", "--depth", "1")["queries_with_own_id"] == []
    assert [line.split()[2:4] for line in RUN.read_text().splitlines()] == [
        [doc, "1"] for doc in ("10", "9", "9", "9")
    ]


def test_unchanged_work_is_reused_and_recomputing_repeats_the_bytes(retrieve):
    retrieve("--model", "pl2")
    assert retrieve()["reused"] == ["PL2"]
    before, again = outputs(), retrieve()
    assert (again["reused"], again["index_reused"]) == (ALL, True)
    assert again["queries_without_results"] == ["q2"]
    fresh = retrieve("--recompute")
    assert (fresh["reused"], fresh["index_reused"]) == ([], False)
    assert outputs() == before


@pytest.mark.parametrize(
    ("change", "options", "index_reused", "reused"),
    [
        (lambda: append(SHARD, '{"id": "new", "title": "cat"}'), [], False, []),
        (lambda: append(QUERIES, "q3\tdog"), [], True, []),
        (lambda: RUN.write_text(""), [], True, ALL[1:]),
        (lambda: Path("out/index/segment-0.arrow").write_text(""), [], False, ALL),
        (lambda: None, ["--stemmer", "none"], False, []),
        (lambda: None, ["--depth", "1"], True, []),
        (lambda: None, ["--param", "BM25.k1=0.9"], True, ALL[1:]),
    ],
)
def test_what_changed_is_redone(retrieve, cli, change, options, index_reused, reused):
    retrieve()
    change()
    result = retrieve(*options)
    assert (result["index_reused"], result["reused"]) == (index_reused, reused)
    cli("retrieve", "snapshot", "fresh", *options)
    assert outputs() == outputs("fresh")


def test_stale_runs_of_other_models_go_and_foreign_files_stay(retrieve):
    retrieve("--model", "PL2")
    RUN.parent.mkdir()
    RUN.write_text("mine")
    append(QUERIES, "q3\tdog")
    assert retrieve("--model", "DPH")["removed"] == ["PL2"]
    assert not Path("out/runs/PL2").exists()
    assert "is not empty" in retrieve(status=1)
    assert RUN.read_text() == "mine"


@pytest.mark.parametrize(
    ("path", "line", "message"),
    [
        (SHARD, '{"id": ', "line 6: not a JSON object"),
        (SHARD, "[1]", "line 6: not a JSON object"),
        (SHARD, '{"id": null}', 'line 6: the document needs an "id"'),
        (SHARD, '{"id": "10"}', "line 6: the id '10' occurs twice"),
        (SHARD, '{"id": "a b"}', "line 6: the id 'a b' is empty or holds whitespace"),
        (QUERIES, "q3,dog", "line 4: expected an id, one tab"),
        (QUERIES, '"query_id"\t"query"', "line 4: the cells are quoted"),
        (QUERIES, "q1\tdog", "line 4: the id 'q1' occurs twice"),
    ],
)
def test_a_bad_line_is_named_and_changes_nothing(retrieve, path, line, message):
    retrieve("--model", "BM25")
    before = outputs()
    append(path, line)
    assert f"{path}, {message}" in retrieve(status=1)
    assert outputs() == before


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--model TF", 1, "Choose from: BM25"),
        ("--fields title,abstrct", 1, "Did you mean 'abstract'?"),
        ("--stemmer portr", 1, "Did you mean 'porter'?"),
        ("--language klingon", 1, "No language"),
        ("--param BM25.b=nan", 1, "must be 0 to 1"),
        ("--param DPH.c=1", 1, "no parameter 'c'"),
        ("--model DPH --param PL2.c=2", 1, "Add --model PL2"),
        ("--model BM25_RM3 --param BM25_RM3.terms=2.5", 1, "a whole number"),
        ("--model BM25 --dense-model mine", 1, "Add --model Dense"),
        ("--model Dense --backend tira", 1, "TIRA runs only"),
        ("--param k1=1", 2, "should look like"),
    ],
)
def test_bad_settings(retrieve, options, status, message):
    assert message in retrieve(*options.split(), status=status)
    assert not outputs()


def test_a_snapshot_without_documents(retrieve):
    SHARD.write_text("\n")
    assert "hold no documents" in retrieve(status=1)
    shutil.rmtree(SHARD.parent)
    assert "export snapshot --documents" in retrieve(status=1)


@pytest.mark.parametrize("header", ["", "query_id\tquery\r\n"])
def test_queries_are_read_verbatim(tmp_path, header):
    text = f'\ufeff{header}007\t"a b\r\n\r\n2\tc\u2028d"\r\n'
    (tmp_path / "queries.tsv.gz").write_bytes(gzip.compress(text.encode()))
    assert read_queries(tmp_path) == {"007": '"a b', "2": 'c\u2028d"'}


def test_a_header_finds_the_columns(tmp_path):
    (tmp_path / "queries.tsv").write_text("Query\tlanguage\tquery_id\ncats\ten\tq1\n")
    assert read_queries(tmp_path) == {"q1": "cats"}


@pytest.mark.shared("data/vaswani")
@pytest.mark.needs("pytrec_eval")
def test_map_on_vaswani_is_that_of_terriers_models(retrieve):
    import pytrec_eval

    vaswani = SHARED / "data" / "vaswani"
    SHARD.unlink()
    shutil.copy(vaswani / "documents.jsonl.gz", SHARD.parent)
    shutil.copy(vaswani / "queries.tsv", QUERIES)
    result = retrieve("--stemmer", "porter", "--stopwords", vaswani / "terrier-stopwords.txt")
    qrels = pytrec_eval.parse_qrel((vaswani / "qrels.trec").read_text().splitlines())
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"map"})
    found = []
    for name in ALL:
        run = pytrec_eval.parse_run(Path(result["runs"][name]).read_text().splitlines())
        found.append(sum(row["map"] for row in evaluator.evaluate(run).values()) / len(qrels))
    assert found == pytest.approx([0.2965, 0.1960, 0.2836, 0.2535, 0.2763], abs=0.002)


@pytest.mark.needs("repro_eval")
def test_repro_eval_reads_the_metadata(retrieve, cli, tmp_path, monkeypatch):
    # Setuptools has dropped this module. repro_eval imports it, but uses it only to write.
    monkeypatch.setitem(sys.modules, "pkg_resources", object())
    from repro_eval.metadata import MetadataHandler

    name = "März #1: a\nb"
    Path("snapshot").rename(name)
    Path("stop.txt").write_text("a\nthe\n")
    options = "--metadata --model BM25 --param BM25.k1=0.9 --depth 1 --stopwords stop.txt"
    cli("retrieve", tmp_path / name, "out", *options.split())
    found = MetadataHandler.read_metadata(RUN)
    assert (found["tag"], found["data"]) == ("BM25", {"test collection": {"name": name}})
    assert found["method"]["retrieval"] == [
        {"name": "BM25", "method": "longeval-cli", "k1": 0.9, "b": 0.75, "k3": 8, "depth": 1}
    ]
    assert found["method"]["indexing"]["stopwords"].startswith("2 words")
    assert MetadataHandler.strip_metadata(RUN) == {"q1": {"9": pytest.approx(log2(3.5 / 2.5))}}


def test_a_header_changes_no_result_and_does_not_depend_on_the_place(retrieve, cli, tmp_path):
    Path("qrels").write_text("q1 0 10 1\n")
    retrieve()
    plain, scores = RUN.read_text(), cli("eval", "qrels", RUN).stdout
    assert retrieve("--metadata")["reused"] == []
    assert RUN.read_text().partition("# ir_metadata.end\n")[2] == plain
    assert cli("eval", "qrels", RUN).stdout == scores
    cli("validate", "--run", RUN)
    shutil.copytree("snapshot", "moved/snapshot")
    cli("retrieve", tmp_path / "moved/snapshot", "elsewhere", "--metadata")
    assert outputs() == outputs("elsewhere")
    retrieve()
    assert RUN.read_text() == plain
