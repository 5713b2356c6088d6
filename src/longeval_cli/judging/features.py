"""What speaks for a pair's relevance before anyone has judged it.

Runs and texts agree partly for a shallow reason: they share the query's words. That part is taken
out of the votes and the likenesses, or the most literal system would always seem the best.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from longeval_cli.evaluation.arrays import Reals
from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.judging.pool import Pool

_PAIRS_AT_ONCE = 20_000
_TEXTS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Features:
    """Each has a value for every pair, with mean 0 and deviation 1, or is all 0."""

    votes: Reals  # the runs rank it high
    like_clicked: Reals  # it resembles the query's documents with high labels
    like_voted: Reals  # it resembles those that the runs rank high
    match: Reals  # it holds the query's words

    @classmethod
    def of(
        cls, pool: Pool, labels: Reals, queries: Mapping[str, str], texts: Mapping[str, str]
    ) -> Self:
        """`labels` are from 0 to 1, or NaN. A text that is missing says nothing either way."""
        documents = [texts.get(name, "") for name in pool.documents]
        vectors = _vectors([*documents, *(queries.get(name, "") for name in pool.topics)])
        weights = np.column_stack((np.nan_to_num(labels), pool.votes))
        raw = np.concatenate(
            [_cosines(pool, vectors, pairs, weights) for _, pairs in pool.blocks(_PAIRS_AT_ONCE)]
        )
        has_text = np.diff(vectors.indptr)[pool.document] > 0
        like_clicked, like_voted, match = (_by_topic(pool, each, has_text) for each in raw.T)
        votes = np.log(pool.votes + 0.02)
        if match.any():
            votes -= match * (votes @ match) / (match @ match)
        return cls(standardised(votes), like_clicked, like_voted, match)


def standardised(values: Reals) -> Reals:
    """NaN becomes 0, the mean."""
    known = values[~np.isnan(values)]
    if not len(known) or np.ptp(known) <= 1e-9 * np.abs(known).max():
        return np.zeros(len(values))
    scaled: Reals = np.nan_to_num((values - known.mean()) / known.std())
    return scaled


def _by_topic(pool: Pool, values: Reals, known: np.ndarray) -> Reals:
    share = np.maximum(pool.topic_means(known.astype(np.float64)), 1e-9)
    centred = known * (values - pool.topic_means(values * known) / share)
    scaled: Reals = centred / (np.sqrt(pool.topic_means(centred**2) / share) + 1e-6)
    return scaled


def _vectors(texts: list[str]) -> csr_array:
    """Tf-idf, of length 1."""
    analyzer, parts = Analyzer(Analysis()), []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        found = analyzer.occurrences(texts[start : start + _TEXTS_AT_ONCE])
        rows = np.repeat(np.arange(len(found.lengths)), found.lengths)
        shape = len(found.lengths), max(len(found.hashes), 1)
        counts = csr_array((np.ones(len(rows), np.float32), (rows, found.terms)), shape)
        parts.append((found.hashes, counts))
    vocabulary = np.unique(np.concatenate([hashes for hashes, _ in parts]))
    terms = np.concatenate(
        [vocabulary.searchsorted(h).astype(np.int32)[c.indices] for h, c in parts]
    )
    rarity = np.log((len(texts) + 1) / np.maximum(np.bincount(terms), 1)).astype(np.float32)
    weights = (1 + np.log(np.concatenate([c.data for _, c in parts]))) * rarity[terms]
    ends = np.cumsum(np.concatenate([np.diff(c.indptr) for _, c in parts]))
    return _unit(csr_array((weights, terms, np.append(0, ends)), (len(texts), len(rarity) + 1)))


def _unit(vectors: csr_array) -> csr_array:
    return diags_array(1 / np.maximum(np.sqrt(vectors.power(2).sum(axis=1)), 1e-9)) @ vectors


def _cosines(pool: Pool, vectors: csr_array, pairs: slice, weights: Reals) -> Reals:
    """For whole topics: the likeness under each column of `weights`, and then the match."""
    topic, weights = pool.topic[pairs], weights[pairs]
    topics, local = np.unique(topic, return_inverse=True)
    both = vectors[np.append(pool.document[pairs], len(pool.documents) + topics)]
    # With columns of its own for each topic, one product serves all topics.
    owners = np.repeat(np.append(local, np.arange(len(topics))), np.diff(both.indptr))
    keys, columns = np.unique(owners * both.shape[1] + both.indices, return_inverse=True)
    both = csr_array((both.data, columns, both.indptr), (both.shape[0], len(keys) + 1))
    documents, query = both[: len(topic)], both[len(topic) :].sum(axis=0)
    rest = _unit(documents @ diags_array((query == 0).astype(np.float32)))
    own = rest.power(2).sum(axis=1)[:, None]

    def others(values: Reals) -> Reals:
        """The sum of the values of the topic's other documents, each times its cosine."""
        sums: Reals = rest @ (rest.T @ values) - own * values
        return sums

    typical = others(np.ones((len(topic), 1))) / np.maximum(np.bincount(local) - 1, 1)[local, None]
    # A pair's own weight is left out, and counts as a typical cosine.
    return np.column_stack((others(weights) + typical * weights, documents @ query))
