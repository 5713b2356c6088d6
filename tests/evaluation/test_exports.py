import gzip
import hashlib
import json
import math
import random
from pathlib import Path

import pytest
from releases import write_snapshot

from longeval_cli import open_snapshot
from longeval_cli.evaluation import Evaluator, exports, read_qrels
from longeval_cli.evaluation.validation import validate
from longeval_cli.support.errors import InputError

QUERIES = {"1": "red, dress", "2": "-jeans"}
GRADES = {"1": {"a": 3, "7": 0}, "2": {"b": 1}}
ROWS = [(QUERIES[key], doc, n) for key, grades in GRADES.items() for doc, n in grades.items()]
BASIC = 'query,docid,rating\n"Red,  Dress",a,3.0\n"red, dress",7,0.0\n -jeans,b,1.0\nhat,,'


def judgment_list(rows, **head):
    entries = [{"query": q, "ratings": [{"docId": d, "rating": str(n)}]} for q, d, n in rows]
    return {"type": "IMPORT_JUDGMENT", **head, "judgmentRatings": entries}


def reply(*lists):
    return {"took": 3, "hits": {"hits": [{"_id": "x", "_source": body} for body in lists]}}


def book(*judgments, **head):
    pair = {"query_text": "-jeans", "doc_id": "b", "judgements": judgments}
    return {**head, "query_doc_pairs": [pair, {"query_text": "-jeans", "doc_id": "unrated"}]}


@pytest.fixture
def save(tmp_path):
    def save(content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "export").write_bytes(text.encode())
        return tmp_path / "export"

    return save


@pytest.mark.parametrize(
    "content",
    [
        BASIC,
        "\ufeff" + BASIC.replace("\n", "\r\n"),
        "Ratings\r\rQuery;DocId;Rating;note\rred, dress;a;3;x\r;;;\rred, dress;7;0;\r-jeans;b;1;",
        "rating\tdocid\tquery\n3\ta\tred, dress\n0\t7\tred, dress\n1\tb\t-jeans\n",
        'query,docid,One,Two\n"red, dress",a,3.0,\n"red, dress",7,,0.0\n -jeans,b,1.0,2.0\n',
        "Team Name,Case Name,Case ID,Query Text,Doc ID,Doc Position,Title,Rating,price\r\n"
        + "".join(f't,c,9,"{q}",{d},1,Title,{n},5\r\n' for q, d, n in [*ROWS, ("-jeans", "z", "")]),
        {"queries": [{"query": QUERIES[key], "ratings": n} for key, n in GRADES.items()]},
        {
            "queries": [
                {"query_text": q, "ratings": [{"doc_id": d, "rating": n}]} for q, d, n in ROWS
            ]
        },
        judgment_list(ROWS),
        reply(judgment_list(ROWS, status="COMPLETED", description="long " * 200_000)),
    ],
    ids=lambda content: str(content)[:25],
)
def test_each_form_gives_the_same_qrels(save, content):
    qrels = read_qrels(save(content), QUERIES)
    assert (qrels, qrels.graded_by, qrels.scale) == (GRADES, None, 1)


@pytest.mark.parametrize("seed", range(3))
def test_what_convert_writes_reads_back(cli, seed):
    rng = random.Random(seed)
    texts = ['"black" cats, café', "猫", "c# ; a|b", "Apple", "apple", "{x}", "query"]
    queries = {f"q{n}": text for n, text in enumerate(texts)}
    documents = ['"d1', "10", "007", "a,b", "é"]
    qrels = {key: {d: rng.randint(0, 4) for d in rng.sample(documents, 3)} for key in queries}
    snapshot = open_snapshot(write_snapshot("s", queries=queries, qrels=qrels))
    for target in ("quepid", "workbench"):
        cli("convert", "s", target, "--to", target)
    # Quepid's CSV takes no comma beside a quote, and the Workbench neither a quote nor a #.
    unfit = {"ratings.csv": ["q0"], "judgments.json": ["q0", "q2"]}
    for name in ("ratings.csv", "ratings.json", "book.json", "judgments.json"):
        [path] = Path().rglob(name)
        expected = {key: qrels[key] for key in qrels if key not in unfit.get(name, ())}
        assert read_qrels(path, snapshot.queries) == expected


def test_a_run_on_a_snapshot_needs_no_option_and_other_ids_need_their_texts(cli, save):
    Path("ours").write_text(f"{hashlib.sha256(b'red, dress').hexdigest()} Q0 a 1 2 t\n")
    piped = gzip.compress(BASIC.encode())
    assert cli("eval", "-m", "P.5", "-", "ours", stdin=piped).stdout.split()[-1] == "0.2000"
    Path("other").write_text("1 Q0 7 1 2 t\n1 Q0 a 2 1 t\n")
    assert "--queries" in cli("eval", save(BASIC), "other", status=4).stderr
    assert "--queries" in cli("validate", "--qrels", "export", "--run", "other", status=1).stdout
    Path("topics").write_text("1\tRED, DRESS\n")
    done = cli("eval", "-m", "map", "--queries", "topics", "export", "other")
    assert done.stdout.split()[-1] == "0.5000"
    assert "match no query, left out: 1 of 3 ('-jeans')" in done.stderr
    write_snapshot("s", queries=QUERIES, qrels=GRADES, documents=None)
    checked = cli("validate", "--qrels", "export", "--run", "other", "--snapshot", "s")
    assert "qrels=2 queries/3 judgements" in checked.stdout
    Path("topics").write_text("1 red dress\n")
    assert "line 1" in cli("eval", "--queries", "topics", "export", "other", status=2).stderr


@pytest.mark.parametrize(
    ("ratings", "grade"), [([3, 0], 0), ([3, 0, 2], 2), ([3, 1, 0, 2], 1), ([2.5], 2), ([2.6], 3)]
)
def test_the_lower_median_of_the_rounded_ratings_stands(save, ratings, grade):
    aside = {"rating": 3, "unrateable": True}, {"rating": 3, "judge_later": True}
    content = book(*aside, *({"rating": rating} for rating in ratings))
    assert read_qrels(save(content), QUERIES) == {"2": {"b": grade}}


def test_scores_keep_their_ndcg(save):
    path = save(judgment_list([("-jeans", "a", 0.4), ("-jeans", "b", 2.125)], type="UBI_JUDGMENT"))
    qrels = read_qrels(path, QUERIES)
    assert (qrels, qrels.graded_by, qrels.scale) == ({"2": {"a": 400, "b": 2125}}, "clicks", 1000)
    result = Evaluator(path, "ndcg", queries=QUERIES).evaluate({"2": {"a": 2, "b": 1}})
    second = math.log2(3)
    assert result.mean["ndcg"] == pytest.approx((0.4 + 2.125 / second) / (2.125 + 0.4 / second))
    assert read_qrels(save("query,docid,rating\n-jeans,b,0.3"), QUERIES) == {"2": {"b": 300}}
    implicit = book({"rating": 2.5}, support_implicit_judgements=True)
    assert read_qrels(save(implicit), QUERIES) == {"2": {"b": 2500}}


def test_a_models_grades_are_marked_and_never_mixed_with_a_persons(save):
    model, person = {"rating": 1, "user_email": None}, {"rating": 3, "user_email": "a@example.org"}
    mixed = read_qrels(save(book(model, model, person)), QUERIES)
    assert (mixed, mixed.graded_by) == ({"2": {"b": 3}}, None)
    for content in book(model), judgment_list([("-jeans#denim", "b", 1)], type="LLM_JUDGMENT"):
        path = save(content)
        assert read_qrels(path, QUERIES) == {"2": {"b": 1}}
        assert read_qrels(path).graded_by == Evaluator(path).qrels.origin.graded_by == "model"
        assert validate(path).counts == {"model_grades": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,docid,rating\nq,a,good", "line 2: the rating 'good'"),
        ("query,docid,rating\nq,a,nan", "line 2: the rating 'nan'"),
        ("query,docid,rating\nq,,1", "line 2: .*document's id"),
        ("query,docid,rating\nq,r,a,1", "line 2: 4 cells"),
        ("query,docid,rating\nq,a,", "no ratings"),
        ('{"queries": [', "not whole JSON"),
        ('{"queries": ' + "[" * 100_000, "JSON"),
        ({"queries": [{"placeholders": {}}]}, "lacks the key"),
        ({"name": "set", "querySetQueries": []}, "no judgments"),
        (reply(judgment_list(ROWS), judgment_list(ROWS)), "2 judgment lists"),
        (reply(judgment_list(ROWS, status="PROCESSING")), "PROCESSING"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_refusals(save, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read_qrels(save(content))
    assert caught.value.exit_code == 2
    assert validate(save(content)).counts == {"file_read_error": 1}


def test_other_queries_and_too_large_an_export_are_refused(save, monkeypatch):
    with pytest.raises(InputError, match="another collection"):
        read_qrels(save(BASIC), {"1": "socks"})
    monkeypatch.setattr(exports, "MAX_EXPORT_BYTES", len(BASIC) - 1)
    with pytest.raises(InputError, match="above the limit"):
        read_qrels(save(BASIC))


def test_trec_qrels_that_look_a_little_like_an_export_stay_trec_qrels(save):
    qrels = read_qrels(save("# query,docid,rating\n{1} 0 a 1\nquery 0 docid 2\n"), QUERIES)
    assert qrels == {"query": {"docid": 2}, "{1}": {"a": 1}}
