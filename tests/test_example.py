"""The example, from its generator to its baselines."""

import csv
import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support import EXAMPLE

from longeval_cli import query_id
from longeval_cli.cli import main

pytestmark = pytest.mark.xdist_group("example")

SNAPSHOTS = ("snapshot-1", "snapshot-2", "snapshot-3")
MODELS = ("BM25", "DirichletLM", "DPH", "Hiemstra_LM", "PL2")


def text(path):
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode()


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def labels(built, snapshot):
    rows = map(str.split, text(built / "release" / snapshot / "qrels.trec.gz").splitlines())
    return {(query, doc): int(label) for query, _, doc, label in rows}


def true_grades(snapshot):
    rows = csv.DictReader(text(EXAMPLE / "true-grades.tsv").splitlines(), delimiter="\t")
    return {
        (query_id(row["query"]), row["doc_id"]): int(row["grade"])
        for row in rows
        if row["snapshot"] == snapshot
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    output = tmp_path_factory.mktemp("example") / "built"
    result = CliRunner(env={"LONGEVAL_DATABASE_URL": None}).invoke(
        main,
        ["build", str(EXAMPLE / "collection.yaml"), "--output", str(output)],
        catch_exceptions=False,
    )
    assert result.exit_code == 0, result.output
    return output


def test_the_generator_reproduces_the_committed_files(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "generate.py", tmp_path], check=True)
    for name in ("search-log.jsonl.gz", "documents.jsonl", "true-grades.tsv"):
        same = text(tmp_path / name) == text(EXAMPLE / name)  # a diff would take minutes
        assert same, name


def test_the_built_in_parser_reads_the_same_records(cli):
    log = EXAMPLE / "search-log.jsonl.gz"
    for command in ("import-queries", "import-clicks"):
        assert ": 0 new" not in cli(command, log, "--parser", EXAMPLE / "parser.py").stdout
        again = cli(command, log, "--parser", "longeval", "--max-errors", 2).stdout
        assert ": 0 new" in again
        assert "conflict" not in again


def test_a_second_build_gives_the_same_bytes_on_any_database(built, cli, db_url, tmp_path):
    options = ("--output", "elsewhere/again", "--database-url", db_url)
    cli("build", EXAMPLE / "collection.yaml", *options)
    assert json.loads(cli("database-status", "--json", *options[2:]).stdout)["counts"]["searches"]
    first, second = files(built / "release"), files(tmp_path / "elsewhere/again/release")
    assert {path.parts[0] for path in first} >= set(SNAPSHOTS)
    assert [path for path in first | second if first.get(path) != second.get(path)] == []


@pytest.mark.parametrize("snapshot", SNAPSHOTS)
def test_the_real_queries_are_released_and_none_of_the_noise(built, snapshot):
    rows = text(built / "release" / snapshot / "queries.tsv.gz").splitlines()[1:]
    assert {row.split("\t")[0] for row in rows} == {query for query, _ in true_grades(snapshot)}


@pytest.mark.parametrize("snapshot", SNAPSHOTS)
def test_labels_agree_with_the_true_grades(built, snapshot):
    given, truth = labels(built, snapshot), true_grades(snapshot)
    confusion = np.zeros((3, 3))
    for pair, label in given.items():
        confusion[truth.get(pair, 0), label] += 1 / len(given)
    by_chance = confusion.sum(0) @ confusion.sum(1)
    assert (confusion.trace() - by_chance) / (1 - by_chance) > 0.75  # Cohen's kappa


def test_labels_follow_papers_that_age(built):
    before, after = true_grades("snapshot-1"), true_grades("snapshot-2")
    aged = [pair for pair in before if (before[pair], after.get(pair)) == (2, 1)]
    first, second = labels(built, "snapshot-1"), labels(built, "snapshot-2")
    labelled = first.keys() & second.keys() & set(aged)
    assert sum(first[pair] > second[pair] for pair in labelled) > 0.7 * len(aged) > 0


@pytest.mark.parametrize("snapshot", SNAPSHOTS)
def test_the_baselines_differ_and_are_neither_lost_nor_perfect(built, cli, snapshot):
    qrels = built / "release" / snapshot / "qrels.trec.gz"
    runs = [built / "retrieval" / snapshot / "runs" / model / "run.txt" for model in MODELS]
    printed = {cli("eval", "-q", "-m", "ndcg_cut.10", qrels, run).stdout for run in runs}
    assert len(printed) == len(MODELS)  # by query, since two means can tie by chance
    scores = [float(each.split()[-1]) for each in printed]
    assert 0.4 < min(scores) < max(scores) < 0.9
