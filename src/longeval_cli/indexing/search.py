"""Ranking the documents of an index for query texts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from longeval_cli.indexing.analysis import Analyzer
from longeval_cli.indexing.index import Index
from longeval_cli.indexing.models import MODELS, Model, Term, Values
from longeval_cli.support.arrays import Ints, Reals, places_within
from longeval_cli.support.errors import InputError

DEPTH = 1000
_CACHED_POSTINGS = 16_000_000
_COMMON = 0.1  # feedback adds no term that is in a larger share of the documents, as in Anserini
_DOCUMENTS_AT_ONCE = 20_000

Scored = tuple[Ints, NDArray[np.floating]]  # documents, and their scores


@dataclass(frozen=True)
class Ranking:
    """Documents by descending score, and ties by descending id, as trec_eval orders them.

    Scores have single precision, so that an evaluator sees the same ties in either precision.
    """

    ids: pa.Array
    scores: NDArray[np.float32]


def search(
    index: Index, queries: Sequence[str], model: Model = MODELS["BM25"], depth: int = DEPTH
) -> Iterator[Ranking]:
    """A ranking per query, of the best `depth` documents that hold any of its terms."""
    check_depth(depth)
    scorer = Scorer(index, model)
    for counts in query_terms(index, queries):
        yield ranked(index, *scorer.score(counts), depth)


def query_terms(index: Index, queries: Sequence[str]) -> Iterator[Counter[np.uint64]]:
    found = Analyzer(index.analysis).occurrences(queries)
    for start, end in pairwise([0, *np.cumsum(found.lengths)]):
        yield Counter(found.hashes[found.terms[start:end]])


def check_depth(depth: int) -> None:
    if depth < 1:
        raise InputError(f"The depth must be at least 1, not {depth}.")


class Scorer:
    """Scores term by term. Recent terms' scores are kept, as queries share frequent terms."""

    def __init__(self, index: Index, model: Model) -> None:
        self._index, self._model, self._values = index, model, model.values
        self._lengths = index.lengths.astype(np.float64)
        self._totals = np.zeros(index.documents)
        self._matched = np.zeros(index.documents, bool)
        self._cache: dict[np.uint64, tuple[Ints, Reals]] = {}  # the least recent first
        self._cached = 0

    def score(self, counts: Counter[np.uint64]) -> tuple[Ints, Reals]:
        largest = max(counts.values(), default=1)
        weigh = self._model.weight
        return self.total({term: weigh(n / largest, self._values) for term, n in counts.items()})

    def total(self, weights: Mapping[np.uint64, float]) -> tuple[Ints, Reals]:
        """The documents that hold any of the terms, and their weighted sums."""
        for term, weight in sorted(weights.items()):  # so that word order cannot move a rounding
            documents, scores = self._term(term)
            scores = scores if weight == 1 else weight * scores
            if len(weights) == 1:
                return documents, scores
            np.add.at(self._totals, documents, scores)
            self._matched[documents] = True
        documents = np.flatnonzero(self._matched)
        scores = self._totals.take(documents)
        self._totals[documents] = 0
        self._matched.fill(False)
        return documents, scores

    def _term(self, term: np.uint64) -> tuple[Ints, Reals]:
        if (scored := self._cache.pop(term, None)) is None:
            index = self._index
            documents, tf = index.postings(term)
            if not len(documents):
                return documents, np.empty(0)
            counts = len(tf), int(tf.sum()), index.documents, index.tokens
            statistics = Term(tf.astype(np.float64), self._lengths.take(documents), *counts)
            scored = documents, self._model.formula(statistics, self._values)
            self._cached += len(documents)
        self._cache[term] = scored
        while self._cached > _CACHED_POSTINGS:
            self._cached -= len(self._cache.pop(next(iter(self._cache)))[0])
        return scored


def ranked(index: Index, documents: Ints, scores: NDArray[np.floating], depth: int) -> Ranking:
    documents, best_scores = best(index, documents, scores, depth)
    return Ranking(index.sorted_ids.take(index.id_places.take(documents)), best_scores)


def best(
    index: Index, documents: Ints, exact: NDArray[np.floating], depth: int
) -> tuple[Ints, NDArray[np.float32]]:
    """The top documents and their scores, in the order of a `Ranking`."""
    scores = exact.astype(np.float32)
    if len(scores) > depth:
        kept = np.flatnonzero(scores >= np.partition(scores, -depth)[-depth])
        documents, scores = documents[kept], scores[kept]
    places = index.id_places.take(documents)
    scores = scores + np.float32(0)  # -0.0 becomes 0.0
    # One integer that sorts as (score, id) does is much faster than a sort by two keys.
    bits = scores.view(np.int32).astype(np.int64)
    keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32 | places
    order = np.argsort(keys)[::-1][:depth]
    return documents[order], scores[order]


def fused(index: Index, lists: Iterable[Scored], k: float, depth: int) -> Scored:
    """The sum of `1 / (k + rank)` over the top of each list."""
    tops = [best(index, *each, depth)[0] for each in lists]
    documents, codes = np.unique(np.concatenate(tops), return_inverse=True)
    votes = np.concatenate([1 / (k + 1 + np.arange(len(top))) for top in tops])
    return documents, np.bincount(codes, votes).astype(float)


def search_with_feedback(
    index: Index, queries: Sequence[str], model: Model, values: Values, depth: int
) -> Iterator[Ranking]:
    """RM3: searching again, with terms from the first results added to the query.

    A term's weight mixes its shares of the query and of the best documents, by their scores.
    `values` holds `documents`, `terms`, and `original`, which is the query's part of the mix.
    """
    scorer, asked = Scorer(index, model), query_terms(index, queries)
    size, original = int(values["documents"]), values["original"]
    while batch := list(islice(asked, _DOCUMENTS_AT_ONCE // size)):
        firsts = [best(index, *scorer.score(counts), size) for counts in batch]
        wanted = np.concatenate([documents for documents, _ in firsts])
        holders, hashes, tf = index.contents(wanted, _COMMON * index.documents)
        for counts, (documents, scores) in zip(batch, firsts, strict=True):
            starts = holders.searchsorted(documents.astype(holders.dtype))
            sizes = holders.searchsorted(documents.astype(holders.dtype), "right") - starts
            places = np.repeat(starts, sizes) + places_within(sizes)
            terms, codes = np.unique(hashes[places], return_inverse=True)
            parts = tf[places] * np.repeat(scores / index.lengths[documents], sizes)
            masses = np.bincount(codes, parts)
            top = np.argsort(-masses, kind="stable")[: int(values["terms"])]
            shares = (1 - original) * masses[top] / masses[top].sum()
            weights = Counter(dict(zip(terms[top], shares, strict=True)))
            weights.update({term: original * n / counts.total() for term, n in counts.items()})
            yield ranked(index, *scorer.total(+weights or counts), depth)
