"""The log and label stages from Python, with text for paths, and tables in and out."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from support import click, search, write_filter, write_log

from longeval_cli import LabelSettings, LongevalError, open_database, query_id
from longeval_cli.labels.click_export import export_clicks
from longeval_cli.labels.qrels import export_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.trainer import train, train_from_export
from longeval_cli.logs.importer import import_logs
from longeval_cli.selection.classifiers.classification import classify
from longeval_cli.selection.review_sheet import export_queries
from longeval_cli.selection.summaries import summarize

HALVES = LabelSettings(discretizer="threshold", thresholds=(0.5,))
SCORES = {"q": {"a": 0.75, "b": 0.25}}
COLUMNS = {"qid": ["q", "q"], "docno": ["a", "b"], "score": [0.75, 0.25]}


def test_the_stages_take_text(cli):
    shown = [search("s", "Tea", [7, 8]), search("t", "tea", [8, 7], user="other")]
    write_log("log.jsonl", [*shown, click("s", 8), click("t", 8)])
    write_filter()
    with open_database() as db:
        assert import_logs(db, "log.jsonl", "longeval", rejects="bad.tsv").searches.new == 2
        assert classify(db, "word-count", "filter.yaml")[0].commonest_labels == {"1": 1}
        table = summarize(db, "filter.yaml").to_table()
        assert export_queries(db, "filter.yaml", "queries.tsv").queries == 1
        assert export_clicks(db, "filter.yaml", "clicks").counts["clicks"] == 2
        train(db, "filter.yaml", "scores.parquet", model="dctr")
        train_from_export("clicks", "exported.parquet", model="dctr")
        with pytest.raises(LongevalError, match="with a filter"):
            train(db, None, "other.parquet")
    assert Path("exported.parquet").read_bytes() == Path("scores.parquet").read_bytes()
    assert table.to_pydict() == {
        "query_id": [query_id("tea")] * 4,
        "query": ["Tea"] * 4,
        "doc_id": ["7", "7", "8", "8"],
        "rank": [1, 2, 1, 2],
        "impressions": [1, 1, 1, 1],
        "clicks": [0, 0, 1, 1],
    }
    scores = read_scores("scores.parquet").to_table()
    assert scores["score"].to_pylist() == [0, 1]
    for given in ("scores.parquet", scores, scores.to_pandas()):
        export_qrels(given, "qrels.txt", LabelSettings(discretizer="any-click"))
        assert Path("qrels.txt").read_text() == f"{query_id('tea')} 0 8 1\n"


@pytest.mark.parametrize("scores", [SCORES, pa.table(COLUMNS), pd.DataFrame(COLUMNS, [5, 3])])
def test_scores_in_memory(scores):
    labelled = export_qrels(scores, settings=HALVES).to_table().to_pydict()
    assert labelled == {"query_id": ["q", "q"], "doc_id": ["a", "b"], "relevance": [1, 0]}


@pytest.mark.parametrize(
    ("scores", "problem"),
    [({}, "query_id"), (3, "a dict of dicts"), ({"q": {"a": float("nan")}}, "finite number")],
)
def test_unfit_scores_in_memory(scores, problem):
    with pytest.raises(LongevalError, match=problem):
        export_qrels(scores, settings=HALVES)
