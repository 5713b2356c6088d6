"""The index and the models against the formulas, computed document by document."""

from collections import Counter
from math import e, log2, pi
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.indexing.index import Index, build_index
from longeval_cli.indexing.models import MODELS
from longeval_cli.indexing.search import search
from longeval_cli.support.columns import hash_text
from longeval_cli.support.errors import InputError

PLAIN = Analysis(stemmer="none", stopwords=frozenset())


def term_score(model, tf, length, k, df, total, n, tokens):
    avg = tokens / n
    if model == "BM25":
        gain = 2.2 * tf / (1.2 * (0.25 + 0.75 * length / avg) + tf)
        return max(log2((n - df + 0.5) / (df + 0.5)), 0.01) * gain * 9 * k / (8 + k)
    if model == "PL2":
        t, f = tf * log2(1 + avg / length), total / n
        bits = t * log2(1 / f) + f * log2(e) + 0.5 * log2(2 * pi * t) + t * (log2(t) - log2(e))
        return k / (t + 1) * bits
    if model == "DPH":
        f = tf / length if tf < length else 0.99999
        bits = tf * log2(tf * avg / length * n / total) + 0.5 * log2(2 * pi * tf * (1 - f))
        return k * (1 - f) ** 2 / (tf + 1) * bits
    if model == "Hiemstra_LM":
        return k * log2(1 + 0.15 * tf * tokens / (0.85 * total * length))
    return log2(1 + tf / (2500 * total / tokens)) + log2(2500 / (length + 2500))


def naive(model, documents, query):
    everything = Counter(word for words in documents.values() for word in words)
    counts, scores = Counter(query), Counter()
    for term, count in counts.items():
        holders = {name: words for name, words in documents.items() if term in words}
        k = count / max(counts.values())
        collection = len(holders), everything[term], len(documents), everything.total()
        for name, words in holders.items():
            scores[name] += term_score(model, words.count(term), len(words), k, *collection)
    return dict(scores)


def pairs(ranking):
    return list(zip(ranking.scores.tolist(), ranking.ids.to_pylist(), strict=True))


texts = st.lists(
    st.sampled_from(["a", "b", "cc", "d4", "мир", "हिन्दी", "extraordinary"]), max_size=7
)


@given(
    documents=st.dictionaries(st.text("19aZé", min_size=1, max_size=3), texts, min_size=1),
    queries=st.lists(texts, min_size=1, max_size=4),
    segment_size=st.sampled_from([1, 20, 60, 10_000]),
    depth=st.integers(1, 5),
)
def test_any_segment_size_ranks_as_the_formulas_do(documents, queries, segment_size, depth):
    corpus = [(name, ", ".join(words)) for name, words in documents.items()]
    asked = [" ".join(query) for query in queries]
    with TemporaryDirectory() as folder:
        index = build_index(Path(folder) / "index", corpus, PLAIN, segment_size=segment_size)
        for name, model in MODELS.items():
            full, cut = search(index, asked, model), search(index, asked, model, depth)
            for query, ranking, top in zip(queries, map(pairs, full), map(pairs, cut), strict=True):
                expected = pytest.approx(naive(name, documents, query), rel=1e-6, abs=1e-12)
                assert {document: score for score, document in ranking} == expected
                assert ranking == sorted(ranking, reverse=True)
                assert top == ranking[:depth]


def test_large_counts_and_parameters_reach_the_formula(tmp_path):
    build_index(tmp_path, [("long", "x " * 70_000), ("b", "y"), ("c", "z")], PLAIN)
    [ranking] = search(Index(tmp_path), ["x"], MODELS["BM25"].tuned({"k1": 1000, "b": 0}))
    assert pairs(ranking) == [(pytest.approx(log2(2.5 / 1.5) * 1001 * 70 / 71), "long")]


def test_a_term_in_most_documents_still_counts_for_them(tmp_path):
    index = build_index(tmp_path, [("a", "x x x y"), ("b", "x y z w"), ("c", "v v v v")], PLAIN)
    [ranking] = search(index, ["x"])
    assert pairs(ranking) == [(pytest.approx(0.01 * 6.6 / 4.2), "a"), (pytest.approx(0.01), "b")]


@pytest.mark.parametrize("language", sorted(set(Stemmer.algorithms()) - {"porter", "dutch_porter"}))
def test_accents_change_no_term(language):
    analyzer = Analyzer(Analysis(language))
    plain = "universite comeria informacoes hastarna kylassa kitaplari"
    accented = "université comería informações hästarna kylässä kitapları"
    assert analyzer.terms(accented) == analyzer.terms(plain)


def test_repeated_ids_leave_no_index(tmp_path):
    with pytest.raises(InputError, match="twice: 'a'"):
        build_index(tmp_path / "index", [("a", "x"), ("b", "y"), ("a", "z")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "text", "terms"),
    [
        ({}, "The user's Searching_ENGINES", "user search engin"),
        ({}, "Résumé re\u0301sume\u0301 resume Łódź", "resum resum resum lodz"),
        ({}, "ﬁsh—ＤＮＡ co\xadop", "fish dna coop"),
        ({}, "हिन्दी भाषा। мой", "हिन्दी भाषा мой"),
        ({}, "信息检索。GPU猫", "信息 息检 检索 信 息 检 索 gpu 猫"),
        ({}, "データ", "デー ータ"),
        ({}, "ข้าวดี", "ข้า าว วดี"),
        ({}, "x" * 65 + " y", "y"),
        ({"language": "german"}, "Häuser the", "haus the"),
        ({"language": "french"}, "chantées chanter", "chant chant"),
        ({"language": "french"}, "Universités universite", "univers univers"),
        ({"language": "french"}, "routière routiere routier", "routi routi routi"),
        ({"language": "portuguese"}, "informações informacao", "inform inform"),
        ({"language": "czech"}, "nového novych", "nov nov"),
        ({"language": "hungarian"}, "házból haztol", "haz haz"),
        ({"language": "polish"}, "domów domow", "dom dom"),
        ({"stemmer": "none", "stopwords": frozenset({"ÜBER"})}, "über the cats", "the cats"),
    ],
)
def test_terms_are_the_same_alone_and_in_a_batch(settings, text, terms):
    analyzer = Analyzer(Analysis(**settings))
    assert analyzer.terms(text) == terms.split()
    found = analyzer.occurrences(["", text, " "])
    assert found.hashes[found.terms].tolist() == hash_text(pa.array(terms.split())).tolist()
    assert found.lengths.tolist() == [0, len(terms.split()), 0]


@pytest.mark.parametrize(
    ("query", "found"), [("CAFE", "fr"), ("检索", "zh"), ("猫", "ja"), ("ข้าว", "th")]
)
def test_other_scripts_are_found_by_default(tmp_path, query, found):
    corpus = {
        "fr": "Les cafe\u0301s",
        "zh": "信息检索系统",
        "ja": "私は猫が好き",
        "th": "ฉันกินข้าวเย็น",
    }
    [ranking] = search(build_index(tmp_path, corpus.items()), [query])
    assert ranking.ids.to_pylist() == [found]
