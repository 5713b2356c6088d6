"""Context, strong signals, merged queries and logs without rankings."""

import gzip
import json
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from support import MARCH, contents, selected, write_filter, write_log

from longeval_cli import load_filter, open_database, query_id, summarize
from longeval_cli.support.files import fingerprint
from longeval_cli.support.query_ids import merged_form

PARSER = """
import json
from longeval_cli import Interaction, Search

def parser(line):
    record = json.loads(line)
    return (Search if "query" in record else Interaction)(**record)

parser.stateless = True
"""
ALL_WAYS = "[punctuation, accents, word-order]"
RELEASE = ("export", "snapshot", "filter.yaml", "release", "--scores", "scores.parquet")


def asked(id, query, docs=("a", "b"), user=None, **context):
    fields = {"doc_ids": docs, "user_id": user or id, "context": context}
    return {"id": id, "time": MARCH + 60, "query": query, **fields}


def did(id, doc, type="click", time=MARCH + 70, dwell=None):
    return {"search_id": id, "doc_id": doc, "time": time, "type": type, "dwell": dwell}


def imported(cli, records, name="log.jsonl"):
    Path("parser.py").write_text(PARSER)
    cli("import", write_log(name, records), "--parser", "parser.py")


def summary():
    with open_database(None) as db:
        return summarize(db, load_filter("filter.yaml"))


def sql(cli, statement, *options):
    return [[*row.values()] for row in json.loads(cli("sql", statement, "--json", *options).stdout)]


def labels(cli, discretizer="posterior"):
    cli("train", "filter.yaml", "--output", "scores.parquet")
    cli("export", "qrels", "scores.parquet", "--output", "q.trec", "--discretizer", discretizer)
    lines = Path("q.trec").read_text().splitlines()
    return {doc: int(grade) for _, _, doc, grade in map(str.split, lines)}


def departments():
    for n, context in enumerate([{"shop": "Kidz"}] * 3 + [{"shop": "menz", "arm": "b"}] * 2 + [{}]):
        yield from (asked(f"s{n}", "shoes", **context), did(f"s{n}", "a" if n < 3 else "b"))


@pytest.mark.parametrize(
    ("context", "steps"),
    [
        ("{shop: KIDZ}", [("context: shop", 3)]),
        ("{shop: [kidz, menz], arm: b}", [("context: arm", 2), ("context: shop", 2)]),
        ("{arm: ''}", [("context: arm", 4)]),
    ],
)
def test_context_is_a_step_of_the_funnel(cli, context, steps):
    imported(cli, departments())
    write_filter(context=context)
    found = summary()
    assert [(step.step, step.searches) for step in found.funnel[1:-2]] == steps
    assert found.total("clicks") == steps[-1][1]


def test_another_value_selects_again_and_no_export_names_it(cli):
    imported(cli, departments())
    write_filter(context="{shop: menz}")
    assert labels(cli, "any-click") == {"b": 1}
    write_filter(context="{shop: [kidz, womenz]}")
    assert "'womenz' as its 'shop'" in cli("train", "filter.yaml", "--output", "s.parquet").stderr
    assert labels(cli, "any-click") == {"a": 1}
    cli(*RELEASE, "--discretizer", "any-click")
    cli("report", "release", "--output", "release/report.html")
    cli("export", "clicks", "release/clicks", "--filter", "filter.yaml")
    for name, content in contents("release").items():
        text = (gzip.decompress(content) if name.endswith(".gz") else content).lower()
        assert b"kidz" not in text and b"menz" not in text
    write_filter(context="{store: kidz}")
    assert "Check `context`" in cli("train", "filter.yaml", "--output", "s", status=1).output


def test_status_sql_and_classifiers_see_context_and_dwell(cli):
    imported(cli, [*departments(), did("s0", "b", time=0, dwell=12.5)])
    shop = json.loads(cli("database-status", "--json").stdout)["context"]["shop"]
    assert shop == {"searches": 5, "values": 2, "commonest": {"Kidz": 3, "menz": 2}}
    assert sql(cli, "SELECT count(*) FROM searches WHERE context['shop'] = 'menz'") == [[2]]
    assert sql(cli, "SELECT time, dwell FROM interactions WHERE dwell > 0") == [[None, 12.5]]
    Path("own.py").write_text(
        "from longeval_cli import Classification, RowClassifier\n"
        "class Arm(RowClassifier):\n"
        "    name, level = 'arm', 'results'\n"
        "    def classify(self, row): return Classification(row.context.get('arm', 'a'))\n"
        "class Stay(RowClassifier):\n"
        "    name, level = 'stay', 'interactions'\n"
        "    def classify(self, row): return Classification.flag(row.dwell == 12.5)\n"
        "classifiers = [Arm(), Stay()]\n"
    )
    rules = "{require: {stay: 1}, min: {click-delay: 0}, max: {click-delay: 0}}"
    write_filter(results="{exclude: {arm: b}}", interactions=rules)
    cli("classify", "--classifier", "own.py", "--filter", "filter.yaml")
    assert (summary().total("searches"), summary().total("clicks")) == (4, 1)


def test_a_filter_without_the_new_keys_keeps_its_digests(tmp_path):
    (path := tmp_path / "f.yaml").write_text("click_types: [click]\nstrong: {}\ncontext: {}\n")
    plain = load_filter(path)
    assert {*plain.describe()} == {
        *("click_types", "filter", "snapshot", "ordering", "max_searches_per_user", "privacy")
    }
    path.write_text("click_types: [click]\ncontext: {a: b}\n")
    assert fingerprint(load_filter(path)) != fingerprint(plain)


def shop(rate=0.5, queries=8):
    """A title's appeal tells nothing of the product: those with even numbers are the good ones."""
    draw = random.Random(0)
    for q in range(queries):
        docs = [f"q{q}d{n}" for n in range(6)]
        for user in range(120):
            ranking = draw.sample(docs, 6)
            yield asked(id := f"q{q}u{user}", f"topic {q}", ranking, f"u{user}")
            for rank, doc in enumerate(ranking, 1):
                good, luck = int(doc[-1]) % 2 == 0, draw.random()
                if draw.random() < (0.9, 0.4, 0.08)[int(doc[-1]) // 2] / rank**0.5:
                    yield did(id, doc, dwell=90 if good and luck < rate else 4)
                    if good and luck < rate:
                        yield did(id, doc, "purchase")


@pytest.mark.parametrize("strong", ["{types: [purchase]}", "{dwell: 30}"])
def test_strong_signals_raise_the_good_results(cli, strong):
    imported(cli, shop())
    write_filter(privacy=None)
    before = labels(cli)
    write_filter(privacy=None, strong=strong)
    after, scores = labels(cli), pq.read_table("scores.parquet").to_pydict()
    raised = {doc for doc in after if after[doc] != before.get(doc, 0)}
    assert all(after[doc] == before.get(doc, 0) + 1 and int(doc[-1]) % 2 == 0 for doc in raised)
    assert {f"q{q}d2" for q in range(8)} <= raised
    good = [int(doc[-1]) % 2 == 0 for doc in scores["doc_id"]]
    assert spearmanr(scores["score"], good)[0] > 0.8 > spearmanr(scores["click_score"], good)[0]
    cli("export", "clicks", "clicks", "--filter", "filter.yaml")
    cli("train", "--from-export", "clicks", "--output", "again.parquet")
    assert Path("again.parquet").read_bytes() == Path("scores.parquet").read_bytes()
    cli(*RELEASE, "--discretizer", "posterior")
    assert "Strong signals (" in Path("release/march/README.md").read_text()


@pytest.mark.parametrize("discretizer", ["posterior", "threshold", "chapelle"])
def test_the_purchases_of_one_or_of_too_few_show_in_no_label(cli, discretizer):
    records = [*shop(rate=0, queries=4)]
    clicked = [(r["search_id"], r["doc_id"]) for r in records if "type" in r]

    def bought(doc, users):
        return [did(id, doc, "purchase") for id, each in clicked if each == doc][:users]

    # Topic 0 has enough buyers, and topic 1 has one too few.
    imported(cli, [*records, *bought("q0d0", 5), *bought("q1d2", 4)])
    write_filter(privacy=None)
    plain = labels(cli, discretizer)
    write_filter(privacy=None, strong="{types: [purchase]}")
    before = labels(cli, discretizer)
    assert before | {"q0d0": 0} == plain | {"q0d0": 0}
    id = bought("q0d4", 1)[0]["search_id"]
    imported(cli, [did(id, "q0d4", "purchase", MARCH + 99 + n) for n in range(50)], "one.jsonl")
    assert labels(cli, discretizer) == before
    imported(cli, bought("q0d4", 2), "two.jsonl")
    assert labels(cli, discretizer) == before | {"q0d4": before["q0d4"] + 1}


def test_a_misspelt_strong_type_is_refused(cli):
    imported(cli, [asked("s", "q"), did("s", "a"), did("s", "a", "purchase")])
    write_filter(strong="{types: [purchases]}")
    refused = cli("train", "filter.yaml", "--output", "s.parquet", status=1)
    assert "strong type 'purchases'. The log has: " in refused.output


@pytest.mark.parametrize(
    ("text", "ways", "form"),
    [
        ("iPad-Case!", ["punctuation"], "ipad case"),
        ("men\u2019s c++ 1.5 -5 1/2", ["punctuation"], "mens c++ 1.5 -5 1/2"),
        ("???", ["punctuation"], "???"),
        ("Café-й が", ["accents"], "cafe-й が"),
        ("ipad  CASE", ["word-order"], "case ipad"),
    ],
)
def test_merged_forms(text, ways, form):
    assert merged_form(text, ways) == form


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.text("aé1 -.'?İ\u0301"), st.sets(st.sampled_from(["punctuation", "accents", "word-order"]))
)
def test_a_released_text_in_merged_form_leads_to_its_own_query(text, ways):
    assert merged_form(form := merged_form(text, ways), ways) == form


def typed(**spellings):
    for text, users in spellings.items():
        for n in range(users):
            id = f"{query_id(text)[:8]}{n}"
            yield from (asked(id, text), did(id, "a"))


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        ({"iPad-case": 5, "case ipad": 4}, "iPad-case"),
        ({"iPad-case": 3, "ipad, case": 2, "case ipad": 1}, "ipad case"),
        ({"iPad-case": 3, "Case ipad!": 2}, "case ipad"),
    ],
)
def test_a_merged_query_has_one_id_and_a_text_that_enough_users_share(cli, spellings, text):
    imported(cli, typed(**spellings, rare=4))
    write_filter(privacy=None, merge_queries=ALL_WAYS)
    (found,) = summary().queries.select(["query_id", "query", "users"]).to_pylist()
    assert [*found.values()] == [query_id("case ipad"), text, sum(spellings.values())]
    cli("train", "filter.yaml", "--output", "scores.parquet")
    cli(*RELEASE, "--discretizer", "any-click")
    cli("verify", "release")


def test_merging_hides_no_personal_data_from_the_gate(cli):
    imported(cli, typed(**{"jo.doe@example.org": 3, "jo-doe@example.org": 2, "lamp": 5}))
    write_filter(privacy=None, merge_queries="punctuation")
    assert selected(cli) == ["lamp"]


@pytest.mark.parametrize("rule", ["{exclude: {manual: remove}}", "{require: {manual: keep}}"])
def test_a_removed_spelling_stays_removed_when_it_is_merged(cli, rule):
    imported(cli, typed(**{"jo-doe": 1, "jo doe": 2, "lamp": 1}))
    Path("r.tsv").write_text("query\tmanual_label\njo-doe\tremove\njo doe\tkeep\nlamp\tkeep\n")
    cli("classify", "--classifier", "r.tsv")
    write_filter(queries=rule, merge_queries=ALL_WAYS)
    assert selected(cli) == ["lamp"]


def test_a_removed_merged_query_stays_removed_when_merging_changes(cli):
    imported(cli, typed(**{"jo-doe": 2, "jo doe": 1, "lamp": 1}))
    sheet = f"query_id\tquery\tmanual_label\n{query_id('doe jo')}\tjo-doe\tremove\n"
    Path("r.tsv").write_text(sheet)
    assert "not in the log" not in cli("classify", "--classifier", "r.tsv").output
    for ways, left in ((ALL_WAYS, []), ("punctuation", []), (None, ["jo doe"])):
        write_filter(queries="{exclude: {manual: remove}}", merge_queries=ways)
        assert selected(cli) == [*left, "lamp"]


def unranked():
    for n in range(8):
        yield asked(f"s{n}", "lamp", [])
        yield from (did(f"s{n}", doc) for doc, users in (("a", 6), ("b", 5), ("c", 4)) if n < users)


def test_a_log_without_rankings_gives_only_any_click_labels(cli):
    imported(cli, unranked())
    write_filter(privacy=None)
    assert "only any-click" in cli("database-status").stdout
    assert "only any-click" in cli("train", "filter.yaml", "--output", "scores.parquet").stderr
    scores = pq.read_table("scores.parquet").to_pydict()
    assert scores["score"] == [6 / 8, 5 / 8, 4 / 8] and "mean_rank" not in scores
    assert "only any-click" in cli(*RELEASE, "--discretizer", "threshold", status=1).output
    assert "no rankings" in cli("export", "clicks", "c", "--filter", "filter.yaml", status=1).output
    assert labels(cli, "any-click") == {"a": 1, "b": 1}
    documents = [{"id": doc, "title": f"lamp {doc}"} for doc in "abc"]
    collection = (
        "logs: log.jsonl\nparser: parser.py\nsource: docs.jsonl\nsnapshots: [filter.yaml]\n"
    )
    write_log("docs.jsonl", documents)
    Path("collection.yaml").write_text(collection)
    build = ("build", "collection.yaml", "--output", "built")
    assert "only any-click" in cli(*build, status=1).output
    Path("collection.yaml").write_text(collection + "labels: {discretizer: any-click}\n")
    cli(*build)
    cli("verify", "built/release")
    statistics = json.loads(Path("built/release/march/manifest.json").read_text())["statistics"]
    assert statistics["ranks"] == []
    assert statistics["days"][0] == {"day": "2025-03-01", "searches": 8, "clicks": 15}


@pytest.mark.parametrize("ranked", [True, False], ids=["ranked", "unranked"])
def test_spark_counts_the_same(spark, cli, ranked):
    records = [*shop(queries=2), *departments()] if ranked else [*unranked()]
    for n, record in enumerate(r for r in records if "query" in r):
        record["query"] += "!" * (n % 2)
        record["context"] = {"arm": "ab"[n % 7 == 6]}
    keys = {"strong": "{types: [purchase], dwell: 30}"} if ranked else {}
    write_filter(context="{arm: a}", merge_queries=ALL_WAYS, **keys)
    imported(cli, records)
    cli("train", "filter.yaml", "--output", "local.parquet")
    url = ("--database-url", "sqlite:///spark.sqlite3")
    cli("aggregate", "log.jsonl", "--parser", "parser.py", "--filter", "filter.yaml", *url)
    cli("train", "filter.yaml", "--output", "spark.parquet", *url)
    assert Path("spark.parquet").read_bytes() == Path("local.parquet").read_bytes()
