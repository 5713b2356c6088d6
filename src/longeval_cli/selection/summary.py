"""A selection's summary: all that training, document pools, manifests and reports need of a log."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import Filter
from longeval_cli.selection.counts import SIGNALS, UNKNOWN_RANK, Counts, totals
from longeval_cli.selection.funnel import Remaining
from longeval_cli.support.arrays import Flags, Ints, total_by
from longeval_cli.support.columns import numbers, text_bytes
from longeval_cli.support.files import Json
from longeval_cli.support.query_ids import normal_form

QUERIES = pa.schema(
    dict.fromkeys(("query_id", "query"), pa.string())
    | dict.fromkeys(("searches", "users", "clickers", "clicks", "clicks_with_repeats"), pa.int64())
    | dict.fromkeys(("not_a_click_type", "document_not_shown"), pa.int64())
)


@dataclass(frozen=True)
class Summary:
    """Which queries a filter selects, and their integer counts.

    selection: the filter and its classifiers' parameters, as manifests record them.
    queries: `QUERIES`, where `query` is the text, for those that reach the funnel's end, by id.
    counts: they refer to the rows of `queries`, and are empty until the plan has counted.
    """

    selection: Json
    funnel: tuple[Remaining, ...]
    queries: pa.Table
    counts: Counts

    @property
    def min_users(self) -> int:
        return int(self.selection.get("privacy", {}).get("min_users", 1))

    def total(self, column: str) -> int:
        return int(numbers(self.queries[column]).sum())

    @property
    def ranked(self) -> bool:
        """Whether the log has rankings. If not, the pairs are only those that were clicked."""
        return bool(self.counts.cells["rank"][:1].to_pylist() != [UNKNOWN_RANK])

    @property
    def clicked_by_enough(self) -> Flags:
        """Per query: whether enough users clicked for it to have labels."""
        return self._enough(self.queries, "clickers")

    @property
    def shown_to_enough(self) -> Flags:
        """Per pair: whether enough users saw it for it to be released."""
        return self._enough(self.counts.pairs, "users")

    def _enough(self, table: pa.Table, column: str) -> Flags:
        if self.min_users == 1 or column not in table.column_names:  # an export by 0.1.0 has none
            return np.full(table.num_rows, self.min_users == 1)
        enough: Flags = numbers(table[column]) >= self.min_users
        return enough

    def to_table(self) -> pa.Table:
        """query_id, query, doc_id, rank, impressions and clicks, in the order of the ids and ranks.

        It has all that was shown for the selected queries, even to fewer than `min_users`.
        """
        cells = totals(self.counts.cells.select(["pair", "rank", "impressions", "clicks"]), keys=2)
        shown = self.counts.pairs.take(cells["pair"])
        query_id, query = self.queries.select(["query_id", "query"]).take(shown["query"]).columns
        names = ["query_id", "query", "doc_id", *cells.column_names[1:]]
        return pa.table([query_id, query, shown["doc_id"], *cells.columns[1:]], names)

    def narrowed(self, step: str, keep: Flags) -> "Summary":
        """After a further step of the funnel, which keeps these of the queries."""
        rows = np.where(keep, np.cumsum(keep) - 1, -1)
        counts = self.counts if keep.all() else self.counts.renumbered(rows)
        left = replace(self, queries=self.queries.filter(keep), counts=counts)
        remaining = Remaining(step, len(left.queries), left.total("searches"), left.total("clicks"))
        return replace(left, funnel=(*self.funnel, remaining))

    @cached_property
    def digest(self) -> str:
        """Equal exactly when the same pairs were shown and clicked alike, and may be labelled."""
        pairs, digest = self.counts.pairs, hashlib.sha256()
        shown, per_query = np.unique(numbers(pairs["query"]), return_counts=True)
        columns = pairs.column_names
        arrays: tuple[Ints, ...] = (
            per_query.astype(np.int64),
            *text_bytes(self.queries["query_id"].take(shown)),
            *text_bytes(pairs["doc_id"]),
            *map(numbers, self.counts.cells.columns),
            np.flatnonzero(~self.shown_to_enough),
            np.flatnonzero(~self.clicked_by_enough[shown]),
            *(numbers(pairs[n]) for names in SIGNALS.values() for n in names if n in columns),
        )
        for array in arrays:
            digest.update(array.data)
        return digest.hexdigest()


def with_least_users(summary: Summary) -> Summary:
    """An aggregate of 0.1.0, with the user counts that it proves and texts that expose nobody.

    However a query's repeats fall, n of its searches are by at least n - repeats users.
    """
    queries, pairs, cells = summary.queries, summary.counts.pairs, summary.counts.cells
    query = numbers(pairs["query"])
    repeats = numbers(queries["searches"]) - numbers(queries["users"])
    shown, clicked = (
        total_by(numbers(cells["pair"]), numbers(cells[name]), len(pairs)) - repeats[query]
        for name in ("impressions", "clicks")
    )
    clickers = np.zeros(len(queries), np.int64)
    np.maximum.at(clickers, query, clicked)
    if summary.min_users > 1:
        texts = pa.array(map(normal_form, queries["query"].to_pylist()), pa.string())
        queries = queries.set_column(queries.column_names.index("query"), "query", texts)
    pairs = pairs.append_column("users", [np.maximum(shown, 1).astype(np.int32)])
    queries = queries.append_column("clickers", [clickers])
    return replace(summary, queries=queries, counts=replace(summary.counts, pairs=pairs))


def describe(snapshot_filter: Filter, parameters: dict[str, Json]) -> Json:
    """A manifest's `selection`, given the parameters of the classifiers by their names."""
    return snapshot_filter.describe() | {"classifiers": dict(sorted(parameters.items()))}
