"""The click models recover what was simulated, and train keeps its result."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import click, load, search, write_filter, write_log

from longeval_cli.labels.click_models import MODELS
from longeval_cli.labels.qrels import LabelSettings, make_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.trainer import fit_scores
from longeval_cli.selection.counts import QuerySessions, count_all
from longeval_cli.selection.summary import Summary
from longeval_cli.store.results import stored_runs, stored_scores
from longeval_cli.support.errors import InputError

LEVELS = np.array([0.04, 0.3, 0.8])
RANKS = np.arange(1, 9)


def simulate(curve, *, queries=20, sessions=150, noise=1.0, seed=0):
    """A summary of position-based clicks, and the true grade of each of its pairs."""
    rng = np.random.default_rng(seed)
    grades = rng.choice(3, (queries, len(RANKS)), p=(0.5, 0.3, 0.2))
    query = np.repeat(np.arange(queries), sessions)
    belief = (grades + rng.normal(size=grades.shape))[query]
    docs = np.argsort(-belief + noise * rng.normal(size=belief.shape))
    clicked = rng.random(docs.shape) < LEVELS[grades[query[:, None], docs]] * curve
    number = np.arange(len(query))
    shown = QuerySessions(
        query,
        number,
        number,
        np.full(len(query), len(RANKS)),
        pa.array(docs.ravel()).cast(pa.string()),
        np.tile(RANKS, len(query)),
        clicked.ravel(),
    )
    ids = pa.table({"query_id": [f"q{n:03}" for n in range(queries)]})
    return Summary({}, (), ids, count_all([shown])), grades.ravel()


def fitted(summary, folder):
    (folder / "scores").write_bytes(fit_scores(summary)[1])
    return read_scores(folder / "scores")


def test_pbm_recovers_the_levels_and_a_curve_that_is_no_power_law():
    curve = np.array([1, 0.9, 0.8, 0.4, 0.35, 0.3, 0.3, 0.4])
    summary, grades = simulate(curve, queries=100, sessions=400)
    fit = MODELS["pbm"](summary.counts)
    assert fit.parameters["examination"]["source"] == "estimated"
    assert fit.parameters["examination"]["curve"] == pytest.approx(curve, abs=0.03)
    assert fit.parameters["levels"] == pytest.approx(LEVELS, abs=0.02)
    assert np.abs(fit.score - LEVELS[grades]).mean() < 0.025  # the noise of 400 sessions


def test_a_static_log_assumes_the_curve_and_says_so(caplog):
    fit = MODELS["pbm"](simulate(1 / RANKS**0.5, noise=0)[0].counts)
    assert fit.parameters["examination"]["source"] == "assumed"
    assert fit.evidence["examinations"] == pytest.approx(150 / fit.evidence["mean_rank"])
    assert "assumed to be 1/rank" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_twenty_queries_are_enough_for_posterior_labels(tmp_path, seed):
    summary, grades = simulate(1 / RANKS, seed=seed)
    scores = fitted(summary, tmp_path)
    assert scores.digest == summary.digest

    def labels(gmax):
        return LabelSettings(gmax=gmax).labels(scores)

    assert (labels(2) == grades).mean() > 0.9
    assert labels(1)[grades == 0].max() == 0
    assert labels(1)[grades == 2].mean() > 0.9


def test_many_pairs_that_were_each_shown_once_cannot_be_graded(tmp_path):
    scores = fitted(simulate(1 / RANKS, queries=2000, sessions=1)[0], tmp_path)
    with pytest.raises(InputError, match=r"too small to grade.*any-click"):
        make_qrels(scores, LabelSettings(min_clicks=0))


def test_train_writes_and_stores_the_same_bytes_every_time(tool, db):
    rankings = ["ab", "ab", "ba", "ac"]
    searches = [
        search(f"s{n}", "cats", list(docs), user=f"u{n}") for n, docs in enumerate(rankings)
    ]
    write_log("log.jsonl", [*searches, click("s0", "a"), click("s2", "a"), click("s2", "b")])
    Path("f.yaml").write_text("snapshot: s\nclick_types: [click]\nprivacy: {min_users: 1}\n")
    for command in ("import-queries", "import-clicks"):
        tool(command, "--parser", "longeval", "log.jsonl")

    printed = tool("train", "f.yaml", "--output", "first")
    assert "remaining after" in printed.stdout
    assert "(assumed to be 1/rank): 1.00 0.50" in printed.stdout
    assert "too small to grade" in printed.stderr
    run = json.loads(tool("train", "f.yaml", "--output", "again", "--json").stdout)["run"]
    assert Path("first").read_bytes() == Path("again").read_bytes() == stored_scores(db, run)
    examinations = read_scores(Path("first")).table["examinations"].to_pylist()
    assert examinations == [3 + 1 / 2, 1 + 2 / 2, 1 / 2]

    tool("train", "f.yaml", "--output", "rates", "--model", "dctr")
    rates = read_scores(Path("rates"))
    assert rates.model["name"] == "dctr"
    assert rates.table.schema.field("query_sessions").type == pa.int32()
    columns = ["doc_id", "score", "query_sessions", "clicks", "mean_rank"]
    assert rates.table.select(columns).to_pydict() == {
        "doc_id": ["a", "b", "c"],
        "score": [2 / 4, 1 / 3, 0],
        "query_sessions": [4, 3, 1],
        "clicks": [2, 1, 0],
        "mean_rank": [5 / 4, 5 / 3, 2],
    }
    assert [stored.model for stored in stored_runs(db)] == ["dctr", "pbm"]


def test_an_export_gives_the_same_scores_and_figures_with_no_database(cli):
    searches = [
        search(f"s{n}", f"query {n % 3}", [*"abcd"[n % 2 :], "b"], user=f"u{n}") for n in range(90)
    ]
    load(cli, searches + [click(f"s{n}", "bcd"[n % 7 % 3]) for n in range(0, 90, 2)])
    cli("export", "clicks", "export", "--filter", write_filter())
    options = ("--model", "dbn", "--compare", "--json", "--output")
    stored = json.loads(cli("train", "filter.yaml", *options, "stored").stdout)
    for file in Path().glob("longeval.sqlite3*"):
        file.unlink()
    read = json.loads(cli("train", "--from-export", "export", *options, "read").stdout)
    assert Path("read").read_bytes() == Path("stored").read_bytes()
    assert read == stored | {"run": None}
    assert {each["model"] for each in read["held_out"]["models"]} == set(MODELS)
    printed = cli("train", "--from-export", "export", "--output", "read").stdout
    assert f"{read['held_out']['baseline']['perplexity']:.4f}" in printed
    assert not list(Path().glob("longeval.sqlite3*"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["filter.yaml", "--model", "ccm"], 1, "Use --engine clax"),
        (["filter.yaml", "--model", "coec", "--engine", "clax"], 1, "Use --engine native"),
        (["filter.yaml", "--from-export", "."], 2, "neither FILTER"),
        ([], 2, "Name a FILTER"),
    ],
)
def test_a_request_that_cannot_work_names_the_remedy(cli, arguments, status, message):
    write_filter()
    assert message in cli("train", *arguments, "--output", "scores", status=status).stderr
