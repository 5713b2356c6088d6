"""The design's probabilities, the estimators, and sheets as spreadsheets save them."""

import csv
import gzip
import json
import random
from collections import Counter
from itertools import combinations, product
from math import log2
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from releases import write_snapshot

from longeval_cli.analysis.evidence import weighted
from longeval_cli.analysis.run_scores import score_runs
from longeval_cli.evaluation import evaluate
from longeval_cli.judging.design import Estimator, Pair, draw_from, frame_of, pooled, strata_of
from longeval_cli.judging.sheet import read_grades
from longeval_cli.support.errors import InputError

rankings = st.lists(st.integers(0, 60).map(str), min_size=1, max_size=40, unique=True)
run_sets = st.lists(
    st.dictionaries(st.sampled_from("abc"), rankings, min_size=1), min_size=1, max_size=4
)
ALTERED = {"007": "7", "1E5": "1,00E+05", "1-2": "02-Jan", "12345678901234567890": "1,23E+19"}
IDS = [*ALTERED, "7", "=1+1", 'a,"b;/%41', "é", *(f"d{n}" for n in range(12))]
RUNS = ("a.txt", "b.txt")


def pairs_in(strata):
    return [
        [Pair(topic, name, number, drawn, len(names)) for name in names.to_pylist()]
        for number, (topic, names, drawn) in enumerate(strata)
    ]


@given(run_sets, st.data())
def test_the_budget_is_met_and_every_pair_can_be_drawn(runs, data):
    frame = frame_of(runs)
    least = sum(min(len(documents), 2) for documents, _ in frame.values())
    budget = data.draw(st.integers(least, len(pooled(frame))))
    design = strata_of(frame, budget)
    pairs = [pair for stratum in pairs_in(design) for pair in stratum]
    retrieved = {(t, d) for run in runs for t, ranking in run.items() for d in ranking}
    assert sorted((pair.topic, pair.document) for pair in pairs) == sorted(retrieved)
    assert all(0 < pair.probability <= 1 and (pair.drawn > 1 or pair.size == 1) for pair in pairs)
    assert sum(pair.probability for pair in pairs) == pytest.approx(budget)
    drawn = draw_from(design, 1)
    assert len(drawn) == len(set(drawn) & set(pairs)) == budget
    assert drawn == draw_from(strata_of(frame_of(runs[::-1]), budget), 1)


def test_pairs_are_drawn_as_often_as_stated_and_top_ranks_most():
    design = strata_of(frame_of([{"q": [f"d{n}" for n in range(20)]}]), 6)
    pairs = [pair for stratum in pairs_in(design) for pair in stratum]
    counts = Counter(pair for seed in range(3000) for pair in draw_from(design, seed))
    probabilities = [pair.probability for pair in pairs]
    assert [counts[pair] / 3000 for pair in pairs] == pytest.approx(probabilities, abs=0.03)
    assert probabilities == sorted(probabilities, reverse=True)
    assert probabilities[0] == 1 > 0.25 > probabilities[-1]


@pytest.mark.parametrize("draws", [[2], [1, 3], [1, 2, 2]])
def test_precision_and_the_sums_of_ap_and_dcg_are_unbiased_over_all_samples(draws):
    documents = list("abcdefghijkl")
    grades = dict(zip(documents, [1, 0, 2, 1, 1, 0, 1, 0, 2, 1, 0, 1], strict=True))
    strata = pairs_in(strata_of(frame_of([{"q": documents}]), sum(draws)))
    assert [stratum[0].drawn for stratum in strata] == draws
    ranks = {document: rank for rank, document in enumerate("dlbaicgfe", 1)}
    found = []
    for parts in product(*(combinations(stratum, stratum[0].drawn) for stratum in strata)):
        estimator = Estimator({pair: grades[pair.document] for part in parts for pair in part})
        row = np.array([ranks.get(pair.document, np.inf) for pair in estimator.pairs], float)
        relevant = sum(1 / p.probability for p in estimator.pairs if grades[p.document])
        found.append(
            [
                estimator.precision(row, 5)[0],
                estimator.average_precision(row)[0] * relevant,
                estimator.ndcg(row, 4)[0] * estimator._ideal_dcg(4)[0],
            ]
        )
    precisions = 1 / 1 + 2 / 2 + 3 / 4 + 4 / 5 + 5 / 6 + 6 / 7 + 7 / 9
    dcg = 1 + 1 / log2(3) + 1 / log2(5)
    assert np.mean(found, axis=0) == pytest.approx([4 / 5, precisions, dcg], abs=1e-12)


def test_the_ideal_ranking_has_the_estimated_count_of_each_grade():
    estimator = Estimator({Pair("q", "a", 0, 2, 3): 1, Pair("q", "b", 0, 2, 3): 2})
    ideal = 2 + (2 + 1) / 2 / log2(3) + 1 / log2(4)
    assert estimator.ndcg(np.array([1, np.inf])) == pytest.approx([1.5 / ideal])


def test_topics_share_the_weight_of_a_rare_find():
    estimator = Estimator({Pair("p", "a"): 1, Pair("q", "a"): 1, Pair("q", "b", 1, 2, 38): 1})
    scale = (1 + 1 + 19) / (1 + 1 + 5)
    found = estimator.average_precision(np.array([1, 1, np.inf]))
    assert found == pytest.approx([1 / scale, 1 / (6 * scale)])


@given(run_sets, st.randoms(use_true_random=False), st.integers(1, 2))
def test_with_every_pair_judged_the_estimates_are_evals_figures(runs, chance, level):
    grades = {pair: chance.choice([0, 0, 1, 2, 3]) for pair in pooled(frame_of(runs))}
    qrels = {}
    for pair, grade in grades.items():
        qrels.setdefault(pair.topic, {})[pair.document] = grade
    run = {t: {d: -(n // 2) for n, d in enumerate(ranking)} for t, ranking in runs[0].items()}
    measures = ["map", "map@5", "P.1,10", "ndcg", "ndcg_cut.3,100"]
    scores = weighted(score_runs(qrels, {"run": run}, measures, level), Estimator(grades, level))
    expected = evaluate(qrels, run, measures, complete=True, level=level)
    assert scores.topics == expected.topics
    for name, values in expected.values.items():
        assert scores.values[f"est_{name}"][0] == pytest.approx(values, abs=1e-12)


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def save(rows, path="filled.tsv", delimiter="\t", encoding="utf-8"):
    with open(path, "w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def grade(document):
    return IDS.index(document) % 3


def filled(path):
    return [row | {"grade": grade(row["doc_id"].removeprefix("'"))} for row in rows_of(path)]


@pytest.fixture
def rows(cli):
    for name, ids in zip(RUNS, (IDS, IDS[:8][::-1] + IDS[8:]), strict=True):
        lines = (f"{t} Q0 {d} {n} {-n} x\n" for t in ("01", "2") for n, d in enumerate(ids))
        Path(name).write_text("".join(lines), "utf-8")
    cli("sample", *RUNS, "--budget", 30, "--output", "sheet.tsv")
    return filled("sheet.tsv")


def test_a_sheet_survives_a_spreadsheet(cli, rows):
    assert {*ALTERED, "7", "'=1+1"} <= {row["doc_id"] for row in rows}
    saved = [
        {
            "Sample Key": row["sample_key"],
            "notes": "two\nlines",
            "Grade": f"{row['grade']},0",
            "probability": f"{float(row['probability']):.1f}".replace(".", ","),
            "doc_id": ALTERED.get(row["doc_id"], row["doc_id"]),
            "query_id": int(row["query_id"]),
        }
        for row in rows
    ]
    random.Random(0).shuffle(saved)
    grades = read_grades(save(saved, "saved.csv", ";", "utf-8-sig"))
    assert grades == read_grades(save(rows))
    assert all(grade(pair.document) == value for pair, value in grades.items())
    assert cli("compare", "saved.csv", *RUNS).stdout == cli("compare", "filled.tsv", *RUNS).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "14 of the 15 rows drawn for query '01'"),
        (lambda rows: [*rows, rows[0]], "lines 2 and 32: the same pair twice"),
        (lambda rows: [rows[0] | {"grade": " "}, *rows[1:]], "no grade in 1 of its 30 rows"),
        (lambda rows: [rows[0] | {"grade": "0,5"}, *rows[1:]], "'0,5' is not a grade"),
        (lambda rows: [rows[0] | {"grade": "-1"}, *rows[1:]], "'-1' is not a grade"),
        (lambda rows: [*rows, rows[0] | {"sample_key": ""}], "line 32: the sample_key"),
        (lambda rows: [r | {"sample_key": r["sample_key"][1:]} for r in rows], "line 2: the"),
        (lambda rows: [r | {"doc_id": "7"} for r in rows], "sorted without the others"),
        (lambda rows: [{"grade": 1, "probability": 0.5}], "no header row names"),
    ],
)
def test_a_damaged_sheet_is_refused(cli, rows, change, message):
    assert message in cli("compare", save(change(rows)), *RUNS, status=1).stderr


def test_two_samples_do_not_mix(cli, rows):
    cli("sample", *RUNS, "--budget", 30, "--seed", 1, "--output", "other.tsv")
    with pytest.raises(InputError, match="different samples"):
        read_grades(save(rows[:15] + filled("other.tsv")[15:]))


def test_a_whole_query_can_be_left_out(cli, rows):
    result = cli("compare", save(rows[15:]), *RUNS, "--json")
    assert "1 of the 2 queries" in result.stderr
    assert json.loads(result.stdout)["topics"] == 1


def test_a_sample_is_never_taken_for_complete_qrels(cli, rows):
    cli("sample-qrels", save(rows), "--output", "weighted.gz")
    result = cli("compare", "weighted.gz", *RUNS, "--json")
    assert result.stdout == cli("compare", "filled.tsv", *RUNS, "--json").stdout
    assert json.loads(result.stdout)["measures"] == ["est_map", "est_P_10", "est_ndcg_cut_10"]
    assert "estimates from a sample of 30 pairs" in result.stderr
    refusal = cli("compare", "weighted.gz", *RUNS, "-m", "mrr", "-m", "map", status=1)
    assert "recip_rank cannot be estimated" in refusal.stderr
    with pytest.raises(Exception, match="found 5 columns"):
        evaluate("weighted.gz", "a.txt")


def test_a_pool_becomes_trec_qrels(cli, rows):
    cli("sample", *RUNS, "--pool-depth", 2, "--output", "pool.tsv")
    cli("sample-qrels", save(filled("pool.tsv")), "--output", "qrels")
    in_pool = sorted(IDS[:2] + IDS[6:8])
    expected = [f"{t} 0 {d} {grade(d)}" for t in ("01", "2") for d in in_pool]
    assert Path("qrels").read_text("utf-8").splitlines() == expected
    assert cli("compare", "qrels", *RUNS).stdout == cli("compare", "filled.tsv", *RUNS).stdout


def test_the_order_of_the_runs_changes_no_byte(cli, rows):
    cli("sample", *RUNS[::-1], "--budget", 30, "--output", "again.tsv")
    assert Path("again.tsv").read_bytes() == Path("sheet.tsv").read_bytes()
    probabilities = [row["probability"] for row in rows[:15]]
    assert probabilities != sorted(probabilities, reverse=True)


def test_json_has_the_figures_and_not_the_pairs(cli, rows):
    printed = cli("sample", *RUNS, "--pool-depth", 1, "--output", "top.tsv", "--json").stdout
    figures = {"queries": 2, "pairs": 4, "certain": 4, "lowest_probability": 1, "snapshot": None}
    assert json.loads(printed) == {"path": "top.tsv", "files": {"top.tsv": 4}, **figures}


def test_a_line_break_in_an_id_makes_no_second_document():
    assert pooled(frame_of([{"q": ["a\nb"]}])) == [Pair("q", "a\nb")]


def test_a_samples_runs_get_the_notice_of_ties(cli, rows):
    Path("tied.txt").write_text("01 Q0 d1 1 5 x\n01 Q0 d2 2 5 x\n")
    assert "Tied scores reorder" in cli("compare", save(rows), "tied.txt").stderr


def test_refusals(cli, rows):
    def refused(*options, output="new.tsv"):
        return cli("sample", *RUNS, *options, "--output", output, status=1).stderr

    before = save(rows).read_bytes()
    assert "may hold grades" in refused("--budget", 9, output="filled.tsv")
    cli("sample-qrels", "filled.tsv", "--output", "filled.tsv", status=1)
    assert Path("filled.tsv").read_bytes() == before
    assert "are rough" in cli("sample", *RUNS, "--budget", 29, "--output", "few.tsv").stderr
    assert "Raise it to 4" in refused("--budget", 3)
    assert "only 40 pairs" in refused("--budget", 41)
    assert "Choose either" in refused()
    assert "Choose either" in refused("--budget", 9, "--pool-depth", 2)


def test_texts_stay_text(cli, rows):
    Path("queries.tsv").write_text("01\t=cmd()\n2\ttides\n")
    documents = [json.dumps({"id": d, "title": f"@{d}", "abstract": 'a\t"b\nc'}) for d in IDS]
    command = ("sample", *RUNS, "--pool-depth", 1, "--snapshot", ".", "--output", "texts.tsv")
    Path("documents.jsonl.gz").write_bytes(gzip.compress("\n".join(documents[1:]).encode()))
    assert "lacks 1 of the documents to judge ('007')" in cli(*command, status=1).stderr
    Path("documents.jsonl.gz").write_bytes(gzip.compress("\n".join(documents).encode()))
    assert "--fields from: 'abstract'" in cli(*command, "--fields", "body", status=1).stderr
    cli(*command)
    shown = {(r["query"], r["doc_title"], r["doc_abstract"]) for r in rows_of("texts.tsv")}
    assert shown == set(product(["'=cmd()", "tides"], ["'@007", "'@é"], ['a "b c']))


def test_texts_of_a_released_snapshot(cli):
    write_snapshot("snapshot")
    Path("run").write_text("q1 Q0 10 1 2 x\nq1 Q0 9 2 1 x\nq1 Q0 é 3 0 x\n", "utf-8")
    result = cli("sample", "run", "--budget", 3, "--snapshot", "snapshot", "--output", "sheet.tsv")
    assert "1 of the documents to judge have no text" in result.stderr
    shown = {(r["query"], r["doc_id"], r["doc_abstract"]) for r in rows_of("sheet.tsv")}
    texts = {"10": "No title", "9": "Only text", "é": ""}
    assert shown == {('"black" cats, café', *text) for text in texts.items()}
