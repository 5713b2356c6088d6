"""What classifiers read: the log within a filter's dates, its summary, and the documents."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Level
from longeval_cli.selection.classifiers.rows import (
    interaction_rows,
    merge_sessions,
    result_rows,
    session_events,
)
from longeval_cli.selection.classifiers.views import (
    DocumentView,
    InteractionView,
    QueryView,
    ResultView,
    SessionView,
    views,
)
from longeval_cli.selection.linking import Linked
from longeval_cli.selection.phases import before_gate
from longeval_cli.selection.reading import LogReader
from longeval_cli.selection.rules import load_rules
from longeval_cli.selection.screening import Screened, screen
from longeval_cli.selection.select import check_stored_click_types, gate_summary
from longeval_cli.selection.summary import Summary
from longeval_cli.store import bulk, documents
from longeval_cli.store.database import Database
from longeval_cli.support.columns import numbers
from longeval_cli.support.spool import Spool, Ticket

_DOCUMENTS_AT_ONCE = 1000


class Scope:
    """The rows within the filter's dates, before any rule. Each method can be called again."""

    def __init__(self, db: Database, snapshot_filter: Filter, spool: Spool, page: int) -> None:
        self.filter = snapshot_filter
        self._db, self._spool, self._page = db, spool, page
        self._tickets: list[tuple[Ticket, Ticket]] | None = None

    def queries(self) -> Iterator[QueryView]:
        return self._views("queries")

    def sessions(self) -> Iterator[SessionView]:
        return self._views("sessions")

    def results(self) -> Iterator[ResultView]:
        return self._views("results")

    def interactions(self) -> Iterator[InteractionView]:
        return self._views("interactions")

    def documents(self) -> Iterator[DocumentView]:
        return self._views("documents")

    def _views(self, level: Level) -> Iterator[Any]:
        for rows in self.rows(level):
            yield from views(level, rows)

    @cached_property
    def log(self) -> LogReader:
        return LogReader(self._db, self._page)

    @cached_property
    def summary(self) -> Summary:
        """What passes the privacy gate. It is for classifiers whose `reads` is ("summary",)."""
        return gate_summary(self._db, before_gate(self._db, self.filter))

    def batches(self, *, all_dates: bool = False) -> Iterator[Linked]:
        """The database is read once: later passes come from the spool."""
        if all_dates and (self.filter.start, self.filter.end) != (None, None):
            yield from self.log.batches()
        elif self._tickets is not None:
            yield from (Linked(*map(self._spool.get, pair)) for pair in self._tickets)
        else:
            tickets = []
            for batch in self.log.batches(self.filter.start, self.filter.end):
                tickets.append(
                    (self._spool.put(batch.searches), self._spool.put(batch.interactions))
                )
                yield batch
            self._tickets = tickets

    def screened(self) -> Iterator[Screened]:
        """The batches, under the filter's click types and its session, result and click rules."""
        checks = load_rules(self._db, self.filter, *SEARCH_LEVELS)
        check_stored_click_types(self._db, self.filter)
        return (screen(batch, self.filter.click_types, checks) for batch in self.batches())

    def rows(self, level: Level, *, all_dates: bool = False) -> Iterator[pa.Table]:
        """Tables in the columns of the level's view."""
        batches = self.batches(all_dates=all_dates)
        if level == "documents":
            yield from self._document_rows()
        elif level == "queries":
            asked = np.full(self.log.queries.num_rows, all_dates)
            for batch in () if all_dates else batches:
                asked[numbers(batch.searches["query"])] = True
            yield self.log.queries.filter(asked).rename_columns(["id", "text"])
        elif level == "sessions":
            if parts := [merge_sessions([session_events(batch)]) for batch in batches]:
                yield merge_sessions(parts)
        else:
            rows = result_rows if level == "results" else interaction_rows
            yield from (rows(batch, self.log.queries) for batch in batches)

    def _document_rows(self) -> Iterator[pa.Table]:
        ids = documents.version_ids(self._db, self.filter.snapshot)
        for chunk in bulk.chunks(documents.read_versions(self._db, ids), _DOCUMENTS_AT_ONCE):
            yield pa.Table.from_pylist(
                [
                    version._asdict()
                    | {
                        "id": version.doc_id,
                        "full_text": None,
                        "full_text_length": len(version.full_text or ""),
                    }
                    for version in chunk
                ]
            )
