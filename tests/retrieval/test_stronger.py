"""RM3 against its formula, and the dense and hybrid baselines against the real model."""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_site import edit, write_collection, write_documents, write_month, write_site
from support import write_log

from longeval_cli import retrieve
from longeval_cli.indexing.analysis import Analysis
from longeval_cli.indexing.index import build_index
from longeval_cli.indexing.models import MODELS
from longeval_cli.indexing.search import search, search_with_feedback
from longeval_cli.retrieval import dense
from longeval_cli.support.columns import hash_text

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TITLES = {
    "moon": "The moon pulls the sea",
    "cat": "Why a kitten purrs",
    "tax": "What causes tax fraud [SEP] in firms",
    "rain": "Tides of rain",
    "blank": " ",
}
QUERIES = {"q1": "what causes tides", "q2": "feline"}
neural = pytest.mark.needs("sentence_transformers")


def write_snapshot(folder, titles):
    write_log(f"{folder}/documents/a.jsonl", [{"id": k, "title": v} for k, v in titles.items()])
    Path(folder, "queries.tsv").write_text("".join(f"{k}\t{v}\n" for k, v in QUERIES.items()))


def read_run(path):
    run = {}
    for query, _, doc, _, score, _ in map(str.split, Path(path).read_text().splitlines()):
        run.setdefault(query, {})[doc] = float(score)
    return run


def scores(ranking):
    return dict(zip(ranking.ids.to_pylist(), ranking.scores.tolist(), strict=True))


texts = st.lists(st.sampled_from("abcdefgh"), max_size=6)


@given(
    st.lists(texts, min_size=1, max_size=8),
    st.lists(texts, min_size=1, max_size=3),
    st.integers(1, 4),
    st.sampled_from([1, 3, 10]),
    st.sampled_from([0.2, 0.5, 1]),
)
def test_rm3_ranks_as_its_formula_does(documents, queries, size, terms, original):
    corpus = {f"d{n}": words for n, words in enumerate(documents + [["z"]] * 25)}
    df = Counter(word for words in corpus.values() for word in set(words))
    values = {"documents": size, "terms": terms, "original": original}
    with TemporaryDirectory() as folder:
        texts = [(name, " ".join(words)) for name, words in corpus.items()]
        index = build_index(Path(folder) / "i", texts, Analysis("other"))
        asked = [" ".join(query) for query in queries]
        found = search_with_feedback(index, asked, MODELS["BM25"], values, 1000)
        firsts = search(index, asked, depth=size)
        for query, first, ranking in zip(queries, firsts, found, strict=True):
            mass = Counter()
            for name, score in scores(first).items():
                for word, count in Counter(corpus[name]).items():
                    if df[word] <= len(corpus) / 10:
                        mass[word] += count * (score / len(corpus[name]))
            top = sorted(mass, key=lambda w: (-mass[w], hash_text(pa.array([w]))[0]))[:terms]
            weights = Counter({w: (1 - original) * mass[w] / sum(map(mass.get, top)) for w in top})
            weights.update({w: original * query.count(w) / len(query) for w in query})
            expected = Counter()
            for word, weight in (+weights).items():
                alone = scores(next(search(index, [word])))
                expected.update({name: weight * score for name, score in alone.items()})
            assert scores(ranking) == pytest.approx(dict(expected), rel=1e-5)


def test_rm3_finds_a_document_without_the_querys_words(cli):
    write_snapshot("s", {"a": "tides moon", "b": "moon"} | {f"p{n}": f"p{n}" for n in range(20)})
    cli("retrieve", "s", "out", "--model", "bm25+rm3")
    assert {q: list(docs) for q, docs in read_run("out/runs/BM25_RM3/run.txt").items()} == {
        "q1": ["a", "b"]
    }


@pytest.fixture(scope="module")
def model():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM)
    model.tokenizer.split_special_tokens = True
    return model


@neural
def test_dense_scores_are_cosines_and_the_hybrid_fuses_ranks(cli, model):
    write_snapshot("s", TITLES)
    result = json.loads(cli("retrieve", "s", "out", "--dense-model", MINILM, "--json").stdout)
    assert list(result["runs"]) == [*MODELS, "Dense", "Hybrid"]
    runs = {name: read_run(path) for name, path in result["runs"].items()}
    filled = {name: title for name, title in TITLES.items() if title.strip()}
    for query, text in QUERIES.items():
        cosines = model.similarity(model.encode(text), model.encode(list(filled.values())))[0]
        expected = dict(zip(filled, cosines.tolist(), strict=True))
        assert runs["Dense"][query] == pytest.approx(expected, abs=1e-5)
        votes = Counter()
        for name in ("BM25", "Dense"):
            votes.update({d: 1 / (60 + r) for r, d in enumerate(runs[name].get(query, {}), 1)})
        assert runs["Hybrid"][query] == pytest.approx(dict(votes))
    assert "q2" not in runs["BM25"] and next(iter(runs["Dense"]["q2"])) == "cat"
    short = retrieve("s", "short", models=["Hybrid"], depth=1, embeddings="out")
    assert read_run(short.runs["Hybrid"]) == {
        query: dict([*docs.items()][:1]) for query, docs in runs["Hybrid"].items()
    }


@neural
def test_only_new_texts_are_embedded_and_another_model_starts_again(cli, model, monkeypatch):
    monkeypatch.setattr(dense, "_TEXTS_AT_ONCE", 2)
    model.save("mine")
    write_snapshot("s1", TITLES)
    write_snapshot("s2", {"new": "Owls at night"} | TITLES | {"cat": "Why lions roar"})

    def run(snapshot, output, store="store"):
        return retrieve(snapshot, output, models=["dense"], dense_model="mine", embeddings=store)

    assert [run("s1", "o1").embedded, run("s2", "o2").embedded] == [5, 2]
    assert run("s2", "o2").reused == ("Dense",)
    fresh, kept = (read_run(run("s2", *each).runs["Dense"]) for each in (["o3", "o3"], ["o2"]))
    assert kept == {query: pytest.approx(docs, abs=1e-5) for query, docs in fresh.items()}
    assert str(Path.cwd()) not in Path("o2/runs/Dense/manifest.json").read_text()
    trained = type(model)("mine")
    next(trained.parameters()).data *= 2
    trained.save("mine")
    assert run("s2", "o2").embedded == 6


@neural
def test_a_folder_that_is_no_model_is_refused(cli):
    write_snapshot("s", TITLES)
    said = cli("retrieve", "s", "out", "--dense-model", "./s", status=1).stderr
    assert "should be a model's folder" in said and not Path("out").exists()


@neural
def test_a_builds_later_snapshot_embeds_only_its_new_documents(cli):
    settings = {"baselines": "[Dense, BM25_RM3]", "keys": "documents: {all: true}"}
    write_site("march", **settings)
    assert "new embeddings: 5" in cli("build", "c.yaml", "--output", "out").stderr
    write_month("april")
    write_documents(**{"6": "wild geese"})
    write_collection("march", "april", **settings)
    said = cli("build", "c.yaml", "--output", "out").stderr
    assert "april: indexed title as english; new embeddings: 1" in said
    assert "march: indexed" not in said
    write_collection("march", "april", keys=settings["keys"], baselines="BM25")
    cli("build", "c.yaml", "--output", "out")
    assert [path.name for path in Path("out/retrieval/april/runs").iterdir()] == ["BM25"]


@pytest.mark.parametrize("where", ["c.yaml", "source.yaml"])
def test_build_takes_language_and_fields_for_the_baselines_and_the_pool(cli, where):
    def found():
        cli("build", "c.yaml", "--output", "out")
        return {
            doc for q in read_run("out/retrieval/march/runs/BM25/run.txt").values() for doc in q
        }

    write_site("march", baselines="BM25")
    edit("logs/march.jsonl", "dogs", "chevaux")
    titles = [{"id": str(n), "title": title} for n, title in enumerate(["cats", "a", "b"], 1)]
    more = [{"id": "horse", "title": "cheval"}, {"id": "tagged", "title": "c", "tags": ["eels"]}]
    write_log("documents.jsonl", titles + more)
    Path("source.yaml").write_text("type: local\npath: documents.jsonl\nfields: {details: [tags]}")
    edit("c.yaml", "documents.jsonl", "source.yaml")
    Path("march.yaml").write_text(Path("march.yaml").read_text() + "\nretrieved_depth: 5\n")
    assert found() == {"1"}
    Path(where).write_text(Path(where).read_text() + "\nlanguage: French\n")
    assert found() == {"1", "horse"}
    edit("c.yaml", "baselines", "fields: [title, tags]\nbaselines")
    said = cli("publish", "c.yaml", "march", "--output", "out", status=1).stderr
    assert "`fields` changed" in said
    assert found() == {"1", "horse", "tagged"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("language: frensh", "Did you mean 'french'?"),
        ("fields: []", "should name fields"),
        ("dense_model: mine", "Add Dense to `baselines`"),
    ],
)
def test_a_collections_bad_settings(cli, keys, message):
    write_site("march", keys=keys, baselines="BM25")
    assert message in cli("build", "c.yaml", "--output", "out", status=1).stderr
