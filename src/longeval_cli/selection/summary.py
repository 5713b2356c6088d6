"""A selection's summary: all that training, document pools, manifests and reports need of a log."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from longeval_cli.columns import numbers, text_bytes
from longeval_cli.files import Json
from longeval_cli.selection.counts import Counts
from longeval_cli.selection.funnel import Step


@dataclass(frozen=True)
class Summary:
    """What a filter selects, as integers.

    queries: query_id, query (its text), searches, users, clicks; sorted by id. It holds only those
             that passed every rule and the privacy gate. `counts` refers to its rows.
    selection: the filter and its classifiers' parameters, as manifests record them.
    left_out: by reason, interactions of selected searches that are no click, and empty rankings.
    """

    selection: Json
    funnel: tuple[Step, ...]
    left_out: dict[str, int]
    queries: pa.Table
    counts: Counts

    @cached_property
    def digest(self) -> str:
        """Equal exactly when the same pairs were shown and clicked in the same way."""
        pairs, digest = self.counts.pairs, hashlib.sha256()
        shown, per_query = np.unique(numbers(pairs["query"]), return_counts=True)
        arrays = (
            per_query.astype(np.int64),
            *text_bytes(self.queries["query_id"].take(shown)),
            *text_bytes(pairs["doc_id"]),
            *map(numbers, self.counts.cells.columns),
        )
        for array in arrays:
            digest.update(array.data)
        return digest.hexdigest()
