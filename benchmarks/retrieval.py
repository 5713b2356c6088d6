"""Indexing and BM25 queries against bm25s and pyterrier-pisa, on generated abstracts.

Every engine reads the same gzipped JSON lines, drops English stop words, stems with Snowball's
English stemmer, works on one thread, and gives the ids of each query's top 1,000 documents.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

from timing import CLI, measure

QUERIES, DEPTH, SHARD = 1000, 1000, 10_000
FUNCTION_WORDS = "the of and in to a is for with that on by as are this be was an at it".split()  # noqa: SIM905
ENDINGS = ["", "", "", "", "s", "s", "ed", "ing", "ation", "al", "ly", "ity"]


def generate(snapshot: Path, documents: int) -> None:
    """Words follow Zipf's law, with a long tail. A third are function words, as in English."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    rng = np.random.default_rng(0)
    syllables = np.array([c + v for c in "bcdfghlmnprstv" for v in ("a", "e", "i", "o", "u", "er")])
    parts = [syllables[rng.integers(len(syllables), size=1_000_000)] for _ in range(4)]
    parts[2][rng.random(1_000_000) < 0.01] = "né"
    parts[3][rng.random(1_000_000) < 0.6] = ""
    content = list(map("".join, zip(*parts, rng.choice(ENDINGS, 1_000_000).tolist(), strict=True)))
    rank = np.arange(1.0, len(content) + 1)
    chances = 1 / (rank + 20) / (1 + rank / 10_000) ** 0.8
    frequent = 1 / rank[: len(FUNCTION_WORDS)]
    bounds = np.cumsum([*frequent / frequent.sum(), *2 * chances / chances.sum()]) / 3
    words = pa.array(FUNCTION_WORDS + content)
    marks = pa.array([""] * 18 + [",", "."])

    def texts(lengths, lowest=0.0):
        drawn = words.take(bounds[:-1].searchsorted(rng.uniform(lowest, 1, lengths.sum())))
        if not lowest:
            drawn = pc.binary_join_element_wise(
                drawn, marks.take(rng.integers(len(marks), size=len(drawn))), ""
            )
        joined = pc.binary_join(pa.ListArray.from_arrays([0, *lengths.cumsum()], drawn), " ")
        return pc.utf8_capitalize(joined).to_pylist()

    (snapshot / "documents").mkdir(parents=True)
    queries = texts(rng.integers(1, 6, QUERIES), lowest=bounds[len(FUNCTION_WORDS) - 1])
    lines = (f"q{number}\t{query}\n" for number, query in enumerate(queries))
    (snapshot / "queries.tsv").write_text("".join(lines), encoding="utf-8")
    for first in range(0, documents, SHARD):
        size = min(SHARD, documents - first)
        titles, abstracts = texts(rng.integers(5, 16, size)), texts(rng.integers(60, 280, size))
        rows = (
            json.dumps({"id": str(number), "title": title, "abstract": abstract}) + "\n"
            for number, (title, abstract) in enumerate(zip(titles, abstracts, strict=True), first)
        )
        shard = snapshot / "documents" / f"{first:09}.jsonl.gz"
        shard.write_bytes(gzip.compress("".join(rows).encode(), 1, mtime=0))


def records(snapshot: Path):
    for path in sorted((snapshot / "documents").iterdir()):
        with gzip.open(path, "rt", encoding="utf-8") as stream:
            for row in map(json.loads, stream):
                yield {"docno": row["id"], "text": f"{row['title']} {row['abstract']}"}


# An engine imports what it needs, and gives two functions: one indexes, one counts its results.


def ours(snapshot: Path, folder: Path):
    from longeval_cli.indexing.analysis import DEFAULT_FIELDS
    from longeval_cli.indexing.index import Index, build_index
    from longeval_cli.indexing.search import search
    from longeval_cli.retrieval.runs import Texts

    def ask(queries):
        rankings = list(search(Index(folder), queries, depth=DEPTH))
        return sum(len(ranking.ids) for ranking in rankings)

    return lambda: build_index(folder, Texts(snapshot, DEFAULT_FIELDS)), ask


def pisa(snapshot: Path, folder: Path):
    import pandas as pd
    from pyterrier_pisa import PisaIndex

    index = PisaIndex(str(folder), text_field="text", stemmer="porter2", threads=1)

    retriever = None

    def build():
        nonlocal retriever
        index.index(records(snapshot))
        # Only now does it compress the postings and find their score bounds.
        retriever = index.bm25(k1=1.2, b=0.75, num_results=DEPTH, threads=1)

    def ask(queries):
        topics = pd.DataFrame({"qid": list(map(str, range(len(queries)))), "query": queries})
        return len(retriever.transform(topics))

    return build, ask


def bm25s(snapshot: Path, folder: Path):
    import bm25s
    import numpy as np
    import Stemmer

    engine, ids = bm25s.BM25(), []
    analysis = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}

    def build():
        texts = []
        for record in records(snapshot):
            ids.append(record["docno"])
            texts.append(record["text"])
        engine.index(bm25s.tokenize(texts, **analysis), show_progress=False)
        engine.save(folder)

    def ask(queries):
        tokens = bm25s.tokenize(queries, **analysis)
        found = engine.retrieve(tokens, np.array(ids), k=DEPTH, show_progress=False)
        return int((found.scores > 0).sum())

    return build, ask


ENGINES = {"longeval-cli": ours, "pyterrier-pisa": pisa, "bm25s": bm25s}


def work(name: str, snapshot: Path, scratch: Path) -> None:
    """Time an engine inside its process, so that the peers' slow imports do not count."""
    build, ask = ENGINES[name](snapshot, scratch / name)
    lines = (snapshot / "queries.tsv").read_text(encoding="utf-8").splitlines()
    queries = [line.split("\t")[1] for line in lines]
    start = time.process_time()
    build()
    indexing, times = time.process_time() - start, []
    for _ in range(3):
        start = time.process_time()
        results = ask(queries)
        times.append(time.process_time() - start)
    (scratch / "times.json").write_text(json.dumps([indexing, min(times), results]))


def compare(snapshot: Path, scratch: Path, peers_python: str) -> None:
    columns = "indexing s", "/ ours", "queries s", "/ ours", "peak MB", "results"
    print(f"{'CPU time':<16}" + "".join(f"{name:>12}" for name in columns))
    base = None
    for name, engine in ENGINES.items():
        python = sys.executable if engine is ours else peers_python
        cost = measure([python, __file__, "--step", name, snapshot, scratch])
        indexing, asking, results = json.loads((scratch / "times.json").read_text())
        base = base or (indexing, asking)
        figures = indexing, indexing / base[0], asking, asking / base[1]
        cells = "".join(f"{figure:12.2f}" for figure in figures)
        print(f"{name:<16}{cells}{cost.megabytes:12,.0f}{results:12,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200_000, help="how many to generate")
    parser.add_argument("--snapshot", type=Path, help="or use this one, of the same layout")
    parser.add_argument("--memory", action="store_true", help="run `retrieve` alone, for its peak")
    parser.add_argument("--peers-python", default=sys.executable, help="has the peers installed")
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        name, snapshot, last = options.step
        if name == "generate":
            generate(Path(snapshot), int(last))
        else:
            work(name, Path(snapshot), Path(last))
        return
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        snapshot = options.snapshot or scratch / "snapshot"
        if not options.snapshot:
            measure([sys.executable, __file__, "--step", "generate", snapshot, options.documents])
        if options.memory:
            cost = measure([CLI, "retrieve", snapshot, scratch / "out"])
            print(f"retrieve, all five models: {cost.cpu:.0f} CPU s, {cost.megabytes:,.0f} MB")
        else:
            compare(snapshot, scratch, options.peers_python)


if __name__ == "__main__":
    main()
