"""The default backend: our own index and models."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from longeval_cli import __version__
from longeval_cli.indexing.analysis import DEFAULT_FIELDS, Analysis, field_texts, library_versions
from longeval_cli.indexing.index import FORMAT_VERSION, Index, build_index
from longeval_cli.indexing.models import DENSE, HYBRID, MODELS, RM3, Baseline, Model
from longeval_cli.indexing.search import (
    DEPTH,
    Ranking,
    Scorer,
    best,
    query_terms,
    ranked,
    search,
    search_with_feedback,
)
from longeval_cli.retrieval.dense import DenseIndex, Encoder
from longeval_cli.retrieval.runs import describe_analysis, write_run
from longeval_cli.snapshot.reader import document_files, read_documents
from longeval_cli.support import terminal
from longeval_cli.support.columns import Ints, numbers
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, fingerprint, sha256


def document_checksums(snapshot: Path) -> list[str]:
    files = document_files(snapshot)
    if not files:
        raise InputError(
            f"{snapshot} has no documents/*.jsonl[.gz] to search. "
            "Export the snapshot with `export snapshot --documents`."
        )
    return [sha256(path) for path in files]


def read_texts(
    snapshot: Path, fields: tuple[str, ...], used: Counter[str] | None = None
) -> Iterator[tuple[str, str]]:
    """Each document's id, and its fields joined by spaces. `used` counts those that had text."""
    keys: set[str] = set()
    for document in read_documents(snapshot):
        keys.update(document)
        texts = field_texts(document, fields)
        if used is not None:
            used.update(texts.keys())
        yield document["id"], " ".join(texts.values())
    place = snapshot / "documents"
    if not keys:
        raise InputError(f"The files in {place} hold no documents.")
    missing = [name for name in fields if keys.isdisjoint(name.split("|"))]
    # One of the default fields is enough: nobody asked for the other.
    if len(missing) > (1 if fields == DEFAULT_FIELDS else 0):
        raise InputError(
            f"No document in {place} has the field {missing[0]!r}. "
            f"Set --fields. {one_of(missing[0], keys)}"
        )


class Builtin:
    """Indexes the snapshot into `folder`, unless a current index is there.

    `dense` is an encoder and the file for its embeddings, for the baselines that need them.
    """

    def __init__(
        self,
        snapshot: Path,
        folder: Path,
        analysis: Analysis,
        depth: int,
        recompute: bool,
        dense: tuple[Encoder, Path] | None = None,
        skip_own_id: bool = False,
    ) -> None:
        versions = __version__, FORMAT_VERSION, library_versions()
        self.source = fingerprint(document_checksums(snapshot), analysis.settings(), versions)
        index = None
        with suppress(InputError):  # a missing or damaged index is built again
            index = None if recompute else Index(folder)
        self.index_reused = index is not None and index.source == self.source
        if index is None or not self.index_reused:
            used: Counter[str] = Counter()
            texts = read_texts(snapshot, analysis.fields, used)
            index = build_index(folder, texts, analysis, source=self.source, fields=used)
        self.documents, self.embedded, self.index = index.documents, 0, index
        self._snapshot, self._depth, self._dense = snapshot, depth, dense
        self._skip_own_id = skip_own_id

    def method(self, model: Baseline) -> Json:
        step = {"name": model.name, "method": "longeval-cli", **model.values, "depth": self._depth}
        if self._dense and model.name in (DENSE, HYBRID):
            step |= {"model": self._dense[0].name, "digest": self._dense[0].digest[:16]}
        if self._skip_own_id:
            step["skip_own_id"] = True
        return {"indexing": describe_analysis(self.index.analysis), "retrieval": [step]}

    def run(self, stream: BinaryIO, queries: dict[str, str], model: Baseline) -> list[str]:
        rankings = self._rankings(list(queries.values()), model, self._depth + self._skip_own_id)
        if self._skip_own_id:
            rankings = map(self._without, queries, rankings)
        with terminal.bar(model.name, "queries", len(queries)) as bar:
            bar.iterable = zip(queries, rankings, strict=True)
            return write_run(stream, bar, model.name)

    def _without(self, doc_id: str, ranking: Ranking) -> Ranking:
        kept = np.flatnonzero(numbers(pc.not_equal(ranking.ids, doc_id)))[: self._depth]
        return Ranking(ranking.ids.take(kept), ranking.scores[kept])

    def _rankings(self, texts: list[str], model: Baseline, depth: int) -> Iterator[Ranking]:
        index, values, bm25 = self.index, model.values, MODELS["BM25"]
        if isinstance(model, Model):
            return search(index, texts, model, depth)
        if model.name == DENSE:
            return (ranked(index, *each, depth) for each in self._vectors.scores(texts))
        bm25 = bm25.tuned({name: values[name] for name in bm25.parameters})
        if model.name == RM3:
            return search_with_feedback(index, texts, bm25, values, depth)
        lexical = map(Scorer(index, bm25).score, query_terms(index, texts))
        both = zip(lexical, self._vectors.scores(texts), strict=True)
        return (self._fused(lists, values["k"], depth) for lists in both)

    def _fused(
        self, lists: Iterable[tuple[Ints, NDArray[np.floating]]], k: float, depth: int
    ) -> Ranking:
        """By reciprocal rank. A short run is the top of the usual one."""
        tops = [best(self.index, *each, max(self._depth, DEPTH))[0] for each in lists]
        documents, codes = np.unique(np.concatenate(tops), return_inverse=True)
        votes = np.concatenate([1 / (k + 1 + np.arange(len(top))) for top in tops])
        return ranked(self.index, documents, np.bincount(codes, votes).astype(float), depth)

    @cached_property
    def _vectors(self) -> DenseIndex:
        assert self._dense
        encoder, store = self._dense
        texts = (text for _, text in read_texts(self._snapshot, self.index.analysis.fields))
        vectors = DenseIndex(encoder, texts, self.documents, store)
        self.embedded = vectors.embedded
        return vectors
