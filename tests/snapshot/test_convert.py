import csv
import json
import shutil
import socket
from datetime import datetime
from importlib import import_module
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from releases import DOCUMENTS, QRELS, QUERIES, write_snapshot
from support import EXAMPLE, contents

from longeval_cli import LongevalError, as_ir_dataset, convert, open_release, open_snapshot
from longeval_cli.snapshot.converters.conversion import TARGETS

RATINGS = [(QUERIES["q1"], '"d1', 2), (QUERIES["q1"], "10", 0), (QUERIES["q2"], "9", 1)]


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Imports a loader that has a home of its own and cannot connect to anything."""
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("IR_DATASETS_TMP", str(tmp_path / "home/tmp"))
    monkeypatch.delenv("TIRA_INPUT_DATASET", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: pytest.fail("looked up a host"))
    monkeypatch.setattr(socket.socket, "connect", lambda *a: pytest.fail("connected"))
    return import_module


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def holds(folder, text):
    tables = (str(pq.read_table(path).to_pylist()) for path in Path(folder).rglob("*.parquet"))
    return text in "".join(tables) or text.encode() in b"".join(contents(folder).values())


def read_rows(path, delimiter):
    with open(path, encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream, delimiter=delimiter))


@pytest.mark.needs("ir_datasets_longeval", "ir_measures")
def test_the_example_loads_in_both_ways_and_scores_as_in_eval(cli, offline):
    ir_measures = offline("ir_measures")
    shutil.copytree(EXAMPLE, "example")
    with open("example/collection.yaml", "a") as collection:
        collection.write("withhold_qrels: ../secret\nwithhold_snapshots: [snapshot-3]\n")
    cli("build", "example/collection.yaml", "--output", "demo")
    assert [snapshot.has_qrels for snapshot in open_release("demo/release")] == [True, True, False]
    cli("convert", "demo/release", "out", "--to", "ir-datasets-longeval", "--withheld", "secret")
    last = offline("ir_datasets_longeval").load("out/snapshot-3")
    loaded = [*reversed(last.get_prior_datasets()), last]
    assert [theirs.get_timestamp() for theirs in loaded] == [
        datetime(2025, m, 1) for m in (1, 2, 3)
    ]
    measures = {"ndcg_cut_10": ir_measures.nDCG @ 10, "map": ir_measures.AP}
    for snapshot, theirs in zip(open_release("demo/release", "secret"), loaded, strict=True):
        run = f"demo/retrieval/{snapshot.name}/runs/BM25/run.txt"
        printed = cli("eval", "-m", "ndcg_cut.10", "-m", "map", snapshot.qrels_path, run).stdout
        expected = {name: value for name, _, value in map(str.split, printed.splitlines())}
        counts = snapshot.manifest["counts"]
        for dataset in (as_ir_dataset(snapshot), theirs):
            scores = ir_measures.calc_aggregate(
                measures.values(), dataset.qrels_iter(), ir_measures.read_trec_run(run)
            )
            assert {
                name: f"{scores[measure]:.4f}" for name, measure in measures.items()
            } == expected
            assert len(list(dataset.queries_iter())) == counts["queries"]
            assert len(list(dataset.docs_iter())) == counts["documents"]
            judged = {qrel.doc_id for qrel in dataset.qrels_iter()}
            assert dataset.docs_store().get_many(judged).keys() == judged


@pytest.mark.needs("ir_datasets")
def test_the_dataset_behaves_as_those_of_ir_datasets(tmp_path, offline):
    ir_datasets = offline("ir_datasets")
    folder = write_snapshot(tmp_path / "s")
    before = contents(folder)
    dataset = as_ir_dataset(open_snapshot(folder))
    assert isinstance(dataset, ir_datasets.Dataset)
    assert repr(dataset) == "Dataset(provides=['docs', 'queries', 'qrels'])"
    assert {query.query_id: query.default_text() for query in dataset.queries} == QUERIES
    assert dataset.qrels_dict() == dataset.qrels.asdict() == QRELS
    assert (len(dataset.docs), dataset.queries_count(), dataset.qrels_count()) == (4, 2, 3)
    texts = [doc.default_text() for doc in dataset.docs_iter()]
    assert texts == ["Cats Black\u2028ones", "No title", "Only text", ""]
    assert [doc.doc_id for doc in dataset.docs_iter()[1:][::2]] == ["10", "é"]
    assert dataset.docs[-2].doc_id == "9"
    assert dataset.docs_store().get('"d1', "details") == {"doi": "1/x"}
    with pytest.raises(KeyError):
        dataset.docs_store().get("8")
    assert contents(folder) == before


@pytest.mark.needs("ir_datasets")
def test_the_dataset_says_what_it_lacks(tmp_path, offline):
    folder = write_snapshot(tmp_path / "s", documents=None, withhold=tmp_path / "secret")
    dataset = as_ir_dataset(open_snapshot(folder))
    assert (dataset.has_queries(), dataset.has_qrels(), dataset.has_docs()) == (True, False, False)
    with pytest.raises(LongevalError, match="are withheld"):
        dataset.qrels_iter()
    with pytest.raises(LongevalError, match="without documents"):
        dataset.docs_iter()


@pytest.mark.needs("ir_datasets_longeval")
def test_the_longeval_loader_gets_every_document_and_week(cli, offline):
    write_snapshot("release/c", span=("2025-03-03", "2025-03-10"))
    write_snapshot("release/a", span=("2025-03-10", "2025-03-17"))
    write_snapshot("release/b", span=("2025-03-17", "2025-03-24"), withhold="secret")
    done = cli("convert", "release", "out", "--to", "ir-datasets-longeval")
    assert "c and a both get the timestamp 2025-03" in done.stderr
    load = offline("ir_datasets_longeval").load
    last = load("out/b")
    assert not last.has_qrels()
    assert [prior.get_snapshot() for prior in last.get_prior_datasets()] == ["a", "c"]
    assert last.get_prior_datasets()[0].qrels_dict() == QRELS
    assert dict(last.queries_iter()) == QUERIES
    texts = {'"d1': "Cats Black\u2028ones", "10": "No title", "9": "Only text", "é": ""}
    for _ in ("before", "after the loader has put its store among the documents"):
        dataset = load("out/b")
        assert {doc.doc_id: doc.default_text().strip() for doc in dataset.docs_iter()} == texts
        assert dataset.docs_store().get('"d1').doi == "1/x"
    cli("convert", "release/a", "one", "--to", "ir-datasets-longeval")
    assert load("one").get_prior_datasets() == []


@pytest.fixture
def datasets(tmp_path, monkeypatch, offline):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    module = offline("datasets")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "home/datasets")
    return module


def rows_of(datasets, folder, config, **options):
    return [tuple(row.values()) for row in datasets.load_dataset(folder, config, **options)["test"]]


@pytest.mark.needs("datasets")
@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_loads_every_table_as_it_was_released(cli, datasets, streaming):
    details = [{"year": 2020, "by": [{"name": "A"}]}, {"year": "n/a", "by": {"x": [[1], None]}}]
    documents = [{"id": "007", **details[0]}, {"id": "1e3", "title": "2025-01-01", **details[1]}]
    write_snapshot("release/a")
    write_snapshot(
        "release/b",
        span=("2025-04-01", "2025-05-01"),
        queries={"01": "null"},
        qrels={"01": {"007": 1}},
        documents=documents,
        withhold="secret",
    )
    write_snapshot("release/c", span=("2025-05-01", "2025-06-01"), documents=None)
    cli("convert", "release", "out", "--to", "huggingface")
    names = [
        "a-queries",
        "a-documents",
        "a-qrels",
        "b-queries",
        "b-documents",
        "c-queries",
        "c-qrels",
    ]
    assert datasets.get_dataset_config_names("out") == names
    rows = {name: rows_of(datasets, "out", name, streaming=streaming) for name in names}
    assert dict(rows["a-queries"]) == QUERIES
    assert rows["a-qrels"] == [("q1", '"d1', 2), ("q1", "10", 0), ("q2", "9", 1)]
    assert [row[:4] for row in rows["a-documents"]] == [tuple(d.values())[:4] for d in DOCUMENTS]
    assert rows["b-queries"] == [("01", "null")]
    assert [row[:2] for row in rows["b-documents"]] == [("007", None), ("1e3", "2025-01-01")]
    assert [json.loads(row[4]) for row in rows["b-documents"]] == details


@pytest.mark.needs("datasets")
def test_datasets_loads_snapshots_of_any_name(cli, datasets):
    names = ["a:b", "a*b", "a_b", "[1]", "__x", ".x", "一月", "二月", "x" * 240, "README.md", "no"]
    for place, name in enumerate(names):
        span = (f"{2000 + place}-01-01", f"{2001 + place}-01-01")
        keys = {"queries": {"q": name}, "qrels": {"q": {"9": 1}}, "documents": None}
        write_snapshot(f"release/{place}", name=name, span=span, **keys)
    cli("convert", "release", "out", "--to", "huggingface")
    configs = datasets.get_dataset_config_names("out")[::2]
    assert [rows_of(datasets, "out", config) for config in configs] == [[("q", n)] for n in names]


@pytest.mark.needs("datasets")
def test_datasets_never_serves_an_earlier_conversion_from_its_cache(cli, datasets):
    for grade in (1, 2):
        source = write_snapshot(f"{grade}/s", qrels={"q1": {"9": grade}})
        cli("convert", source, "out", "--to", "huggingface")
        assert rows_of(datasets, "out", "s-qrels") == [("q1", "9", grade)]
        shutil.rmtree("out")


def test_long_documents_are_written_a_few_at_a_time(cli):
    documents = [{"id": str(number), "fullText": "x" * 4_000_000} for number in range(5)]
    cli("convert", write_snapshot("s", documents=documents), "out", "--to", "huggingface")
    written = pq.read_metadata("out/documents.parquet")
    assert [written.row_group(n).num_rows for n in range(written.num_row_groups)] == [2, 2, 1]


def test_beir(cli):
    cli("convert", write_snapshot("s"), "out", "--to", "beir")
    assert read_lines("out/corpus.jsonl") == [
        {"_id": '"d1', "title": "Cats", "text": "Black\u2028ones\n\nAll"},
        {"_id": "10", "title": "", "text": "No title"},
        {"_id": "9", "title": "", "text": "Only text"},
        {"_id": "é", "title": "", "text": ""},
    ]
    assert {query["_id"]: query["text"] for query in read_lines("out/queries.jsonl")} == QUERIES
    assert read_rows("out/qrels/test.tsv", "\t") == [
        ["query-id", "corpus-id", "score"],
        ["q1", '"d1', "2"],
        ["q1", "10", "0"],
        ["q2", "9", "1"],
    ]


def test_quepid(cli):
    cli("convert", write_snapshot("s"), "out", "--to", "quepid")
    assert Path("out/ratings.csv").read_bytes().startswith(b"query,docid,rating\n")
    assert [(q, d, int(n)) for q, d, n in read_rows("out/ratings.csv", ",")[1:]] == RATINGS[2:]
    ratings = read("out/ratings.json")["ratings"]
    assert [(r["query_text"], r["doc_id"], r["rating"]) for r in ratings] == RATINGS
    book = read("out/book.json")
    pairs = book["query_doc_pairs"]
    assert [(p["query_text"], p["doc_id"], p["judgements"][0]["rating"]) for p in pairs] == RATINGS
    assert pairs[0]["document_fields"] == {"title": "Cats", "abstract": "Black\u2028ones"}
    assert book["scale"] == [0, 1, 2]


def test_quepid_gets_no_formula_and_no_half_rated_query(cli):
    queries = {"a": "=1+1", "b": "formula id", "c": "x" * 2049, "d": "long id", "e": "x" * 2048}
    qrels = {key: {"9": 1} for key in queries}
    qrels["b"]["@d"] = qrels["d"]["d" * 501] = qrels["e"]["d" * 500] = 0
    write_snapshot("s", queries=queries, qrels=qrels, documents=None)
    notes = cli("convert", "s", "out", "--to", "quepid").stderr
    assert "a document id: 2 (" in notes and "as formulas: 2 ('=1+1', 'formula id')" in notes
    assert {row[0] for row in read_rows("out/ratings.csv", ",")[1:]} == {queries["e"]}
    for rows in (read("out/ratings.json")["ratings"], read("out/book.json")["query_doc_pairs"]):
        assert {row["query_text"] for row in rows} == {queries[key] for key in "abe"}


def test_quepid_gets_no_row_that_fails_its_check_of_commas_and_quotes(cli):
    rows = [(text, doc) for text in ("a", "a, b", '5" a', '"a", b') for doc in ("d", "d,e", 'd"')]
    queries = {str(n): f"{text} {n}" for n, (text, _) in enumerate(rows)}
    qrels = {str(n): {doc: 1} for n, (_, doc) in enumerate(rows)}
    write_snapshot("s", queries=queries, qrels=qrels, documents=None)
    assert "ratings.json and book.json hold" in cli("convert", "s", "out", "--to", "quepid").stderr
    lines = Path("out/ratings.csv").read_text().splitlines()[1:]
    assert all(line.count(",") == 2 or line.count('"') == 2 for line in lines)
    kept = [int(text.split()[-1]) for text, _, _ in csv.reader(lines)]
    assert kept == [0, 1, 2, 3, 6, 8]
    assert len(read("out/ratings.json")["ratings"]) == len(rows)


def test_workbench(cli):
    queries = {"q1": "black cats, café", "q2": "猫"}
    cli("convert", write_snapshot("s", queries=queries), "out", "--to", "workbench")
    query_set, judgments = read("out/query_set.json"), read("out/judgments.json")
    assert (query_set["name"], query_set["sampling"]) == ("s", "manual")
    assert query_set["querySetQueries"] == [{"queryText": text} for text in queries.values()]
    assert judgments["type"] == "IMPORT_JUDGMENT"
    assert [
        (entry["query"], rating["docId"], rating["rating"])
        for entry in judgments["judgmentRatings"]
        for rating in entry["ratings"]
    ] == [(queries["q1"], '"d1', "2.000"), (queries["q1"], "10", "0.000"), ("猫", "9", "1.000")]


def test_the_workbench_gets_no_query_that_would_fail_its_set(cli):
    good = ["it's a & b", "x" * 2000, "😀" * 1000]
    texts = [*good, *(f"a{sign}b" for sign in '"\\<>#:'), "x" * 2001, "😀" * 1001, "much rated"]
    queries = {str(n): text for n, text in enumerate(texts)}
    qrels = {key: {"9": 1} for key in queries} | {"11": {str(n): 0 for n in range(9999)}}
    write_snapshot("s", queries=queries, qrels=qrels, documents=None)
    assert "ratings): 9 (" in cli("convert", "s", "out", "--to", "workbench").stderr
    assert [each["queryText"] for each in read("out/query_set.json")["querySetQueries"]] == good
    assert {each["query"] for each in read("out/judgments.json")["judgmentRatings"]} == set(good)
    write_snapshot("none", queries={"q1": "a:b", "q2": "c#"})
    assert "Every query" in cli("convert", "none", "no", "--to", "workbench", status=1).stderr


def test_a_large_snapshot_is_split_to_fit_the_workbench(cli):
    queries = {f"{n:04}": f"query {n}" for n in range(2001)}
    qrels = {key: dict.fromkeys("abcdefghi", 1) for key in queries}
    write_snapshot("s", queries=queries, qrels=qrels, documents=None)
    assert (
        "Query sets: 3, judgment lists: 3" in cli("convert", "s", "o", "--to", "workbench").stderr
    )
    sets, lists = (
        [read(f"o/{name}-{n}.json") for n in "123"] for name in ("query_set", "judgments")
    )
    assert [each["name"] for each in sets + lists] == ["s-1", "s-2", "s-3"] * 2
    assert [len(each["querySetQueries"]) for each in sets] == [1000, 1000, 1]
    assert [len(each["judgmentRatings"]) for each in lists] == [999, 999, 3]  # 10 objects a query
    texts = list(queries.values())
    assert [query["queryText"] for each in sets for query in each["querySetQueries"]] == texts
    assert [query["query"] for each in lists for query in each["judgmentRatings"]] == texts


def test_a_snapshot_as_tables(tmp_path):
    snapshot = open_snapshot(write_snapshot(tmp_path / "s"))
    assert snapshot.to_table("queries").to_pydict() == {
        "query_id": list(QUERIES),
        "text": list(QUERIES.values()),
    }
    assert snapshot.to_table("qrels").to_pydict() == {
        "query_id": ["q1", "q1", "q2"],
        "doc_id": ['"d1', "10", "9"],
        "relevance": [2, 0, 1],
    }
    documents = snapshot.to_table("documents").to_pydict()
    assert documents["doc_id"] == [document["id"] for document in DOCUMENTS]
    assert documents["details"][0] == '{"doi": "1/x"}'
    with pytest.raises(LongevalError, match="Did you mean 'qrels'"):
        snapshot.to_table("qrel")
    with pytest.raises(LongevalError, match="are withheld"):
        open_snapshot(write_snapshot(tmp_path / "w", withhold=tmp_path / "x")).to_table("qrels")


def test_workbench_names_are_allowed_and_stay_distinct(cli):
    for place, name in enumerate(["x" * 60 + "1", "x" * 60 + "2", "<a>", "_a_"]):
        write_snapshot(f"release/{place}", name=name)
    cli("convert", "release", "out", "--to", "workbench")
    names = {read(path)["name"] for path in Path("out").glob("*/*.json")}
    assert len(names) == 4
    assert all(len(name) <= 50 and "<" not in name for name in names)


@pytest.mark.parametrize("target", ["quepid", "workbench"])
def test_equal_texts_are_never_merged(cli, target):
    write_snapshot("s", queries={"q1": "cats", "q2": "cats"})
    assert "are both 'cats'" in cli("convert", "s", "out", "--to", target, status=1).stderr


WITHOUT_TOPICS = [target for target in TARGETS if target != "trec-topics"]  # see test_topics.py


@pytest.mark.parametrize("target", WITHOUT_TOPICS)
def test_withheld_labels_appear_only_when_given(cli, target):
    write_snapshot("release/s", qrels={"q2": {"judged-id": 1}}, withhold="secret")
    cli("convert", "release", "public", "--to", target, status=int(target == "quepid"))
    assert not holds("public", "judged-id")
    given = ("--to", target, "--withheld", "secret")
    assert "Keep it private" in cli("convert", "release", "private", *given).stderr
    assert holds("private", "judged-id")
    assert "lies inside" in cli("convert", "release/s", "release/out", *given, status=1).stderr


@pytest.mark.parametrize("target", WITHOUT_TOPICS)
def test_equal_inputs_give_equal_bytes(tmp_path, target):
    for name in ("a", "b"):
        convert(write_snapshot(tmp_path / name / "s"), tmp_path / name / "out", to=target)
    assert contents(tmp_path / "a/out") == contents(tmp_path / "b/out") != {}


def test_a_failed_conversion_leaves_nothing(cli):
    def refusal(source, output="out"):
        return cli("convert", source, output, "--to", "beir", status=1).stderr

    assert "released without documents" in refusal(write_snapshot("bare", documents=None))
    assert "queries that the collection lacks: 'q2'" in refusal(
        write_snapshot("few", queries={"q1": "a"})
    )
    write_snapshot("release/a")
    assert "is not empty" in refusal("release", "bare")
    assert "lies inside" in refusal("release", "release/a/out")
    write_snapshot("release/b", span=("2025-04-01", "2025-05-01"))
    Path("release/b/documents/documents_000001.jsonl.gz").write_bytes(b"")
    assert "not the file that was released" in refusal("release")
    assert {path.name for path in Path().iterdir()} == {"bare", "few", "release"}
    with pytest.raises(LongevalError, match="Did you mean 'beir'"):
        convert("release", "out", to="BEIR")


def test_the_result_as_json(cli):
    write_snapshot("release/s", withhold="secret")
    printed = cli("convert", "release", "out", "--to", "workbench", "--json").stdout
    assert json.loads(printed)["snapshots"] == [
        {"snapshot": "s", "path": "out/s", "qrels": False, "files": ["query_set.json"]}
    ]
