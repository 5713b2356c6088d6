"""RM3: searching again, with terms from the first results added to the query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from longeval_cli.indexing.index import Index
from longeval_cli.indexing.models import Model, Values
from longeval_cli.indexing.search import Ranking, Scorer, best, query_terms, ranked
from longeval_cli.support.columns import places_within

_COMMON = 0.1  # a term in a larger share of the documents is not added, as in Anserini
_DOCUMENTS_AT_ONCE = 20_000


def search_with_feedback(
    index: Index, queries: Sequence[str], model: Model, values: Values, depth: int
) -> Iterator[Ranking]:
    """A term's weight mixes its shares of the query and of the best documents, by their scores.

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
