"""A selection's summary: all that training, document pools, manifests and reports need of a log."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pyarrow as pa

from longeval_cli.selection.counts import Counts
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.screening import LEFT_OUT
from longeval_cli.store import results
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Ints, numbers, text_bytes
from longeval_cli.support.files import Json


@dataclass(frozen=True)
class Summary:
    """What a filter selects, as integers.

    queries: query_id, query (its text), searches, users, clicks, and what is `left_out`. It holds
             those that passed every rule and the privacy gate, by id. `counts` refers to its rows.
    selection: the filter and its classifiers' parameters, as manifests record them.
    """

    selection: Json
    funnel: tuple[Step, ...]
    queries: pa.Table
    counts: Counts

    @property
    def left_out(self) -> dict[str, int]:
        return left_out(self.queries)

    @cached_property
    def digest(self) -> str:
        """Equal exactly when the same pairs were shown and clicked in the same way."""
        pairs, digest = self.counts.pairs, hashlib.sha256()
        shown, per_query = np.unique(numbers(pairs["query"]), return_counts=True)
        arrays: tuple[Ints, ...] = (
            per_query.astype(np.int64),
            *text_bytes(self.queries["query_id"].take(shown)),
            *text_bytes(pairs["doc_id"]),
            *map(numbers, self.counts.cells.columns),
        )
        for array in arrays:
            digest.update(array.data)
        return digest.hexdigest()


def left_out(queries: pa.Table) -> dict[str, int]:
    """By reason: interactions of the selected searches that are no click, and empty rankings."""
    return {reason: int(numbers(queries[reason]).sum()) for reason in LEFT_OUT}


def save_summary(db: Database, snapshot: str, basis: str, summary: Summary) -> None:
    details = {"selection": summary.selection, "funnel": [*map(vars, summary.funnel)]}
    parts = {"queries": summary.queries, **vars(summary.counts)}
    results.write_summary(db, snapshot, basis, details, parts)


def load_summary(db: Database, snapshot: str, basis: str) -> Summary | None:
    """The stored summary, if it was computed from `basis`."""
    with db.grouped():
        stored_basis, details = results.summary_details(db, snapshot) or (None, {})
        if stored_basis != basis:
            return None
        names = ("queries", *(field.name for field in fields(Counts)))
        queries, *counts = (results.summary_part(db, snapshot, name) for name in names)
    funnel = tuple(Step(**step) for step in details["funnel"])
    return Summary(details["selection"], funnel, queries, Counts(*counts))
