"""Whatever one user does, they neither decide a label nor bring anything into a release."""

import gzip
import json
import random
from pathlib import Path

import pytest
from support import MARCH, click, search, write_filter, write_log

from longeval_cli import load_filter
from longeval_cli.selection.summaries import summarize

RANKINGS = {f"Topic {q}": [f"d{q}x{n}" for n in range(6)] for q in range(6)}
APPEAL = (0.9, 0.9, 0.45, 0.45, 0.04, 0.04)


def crowd(draw):
    for query, docs in RANKINGS.items():
        for user in range(150):
            id, ranking = f"{docs[0]}s{user}", draw.sample(docs, len(docs))
            yield search(id, query, ranking, MARCH + 9000 + user, f"u{user}")
            for rank, doc in enumerate(ranking, 1):
                if draw.random() < APPEAL[docs.index(doc)] / rank**0.5:
                    yield click(id, doc, MARCH + 9300)
                    if doc == docs[2] and user % 2:
                        yield click(id, doc, MARCH + 9400, "purchase")
    for user in range(4):  # enough searchers with one more, but no clicker
        yield search(f"quiet{user}", "clinic", ["c1", "c2"], MARCH + user, f"u{user}")


def one_user(draw):
    for n in range(300):
        query = draw.choice([*RANKINGS, "clinic", "only mine"])
        docs = [*RANKINGS.get(query, ["c1", "c2"])[::-1]]
        docs.insert(draw.randrange(3), f"mine{draw.randrange(2)}")
        yield search(f"x{n}", draw.choice([query, query.upper()]), docs, MARCH + n, "author")
        for doc in draw.sample(docs[:3], draw.randrange(1, 4)) * draw.randrange(1, 4):
            yield click(f"x{n}", doc, MARCH + n + draw.randrange(60))
            yield click(f"x{n}", doc, MARCH + n + 99, "purchase")


def released(tool, name, records):
    tool("import", write_log(f"{name}.jsonl", records), "--parser", "longeval")
    tool("train", "filter.yaml", "--output", scores := f"{name}.parquet")
    tool(
        "export", "snapshot", "filter.yaml", name, "--scores", scores, "--discretizer", "posterior"
    )
    qrels, queries = (
        gzip.decompress(Path(name, "march", file).read_bytes()).decode().splitlines()
        for file in ("qrels.trec.gz", "queries.tsv.gz")
    )
    return {(q, doc): int(grade) for q, _, doc, grade in map(str.split, qrels)}, queries


@pytest.mark.parametrize(("seed", "strong"), [(0, None), (1, "{types: [purchase]}")])
def test_one_user_moves_no_label_by_more_than_a_grade_and_adds_nothing(tool, db, seed, strong):
    draw = random.Random(seed)
    write_filter(privacy=None, max_searches_per_user=None, strong=strong)
    before, queries = released(tool, "before", [*crowd(draw)])
    after, queries_after = released(tool, "after", [*one_user(draw)])
    assert len(before) == 36 and len({*before.values()}) > 1
    assert queries_after == queries and after.keys() == before.keys()
    assert all(abs(after[pair] - grade) <= 1 for pair, grade in before.items())
    summary = summarize(db, load_filter("filter.yaml"))
    assert summary.total("searches") == 6 * (150 + 3) + 4 + 3
    pool = summary.counts.pairs["doc_id"].filter(summary.shown_to_enough).to_pylist()
    assert not any(doc.startswith("mine") for doc in pool)
    manifest = json.loads(Path("after/march/manifest.json").read_text())
    assert manifest["funnel"][1]["step"] == "max_searches_per_user 3"
    card = Path("after/march/README.md").read_text()
    assert "only the first 3 count" in card and "at least 5 users clicked" in card
