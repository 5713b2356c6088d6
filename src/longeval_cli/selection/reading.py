"""Feeding the batch functions from the database."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from longeval_cli.selection.linking import Linked, link
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Lookup, run_starts
from longeval_cli.support.errors import StaleError
from longeval_cli.support.progress import bar

PAGE = 2000
BATCH_BYTES = 24 * 2**20


class LogReader:
    """The stored log at one revision. An import while it is being read is an error."""

    def __init__(self, db: Database, page: int = PAGE) -> None:
        log.require_whole(db)
        self.db, self._page = db, page
        self.revision = log.revision(db)

    @cached_property
    def _spelled(self) -> tuple[pa.Table, Lookup, np.ndarray]:
        spellings = log.read_spellings(self.db).combine_chunks()
        earliest = run_starts(spellings["query_id"])
        queries = spellings.filter(earliest)
        return queries, Lookup(spellings["query"]), np.cumsum(earliest, dtype=np.int32) - 1

    @property
    def queries(self) -> pa.Table:
        """query_id and query (the earliest spelling) of the whole log, sorted by id."""
        return self._spelled[0]

    def batches(self, start: int | None = None, end: int | None = None) -> Iterator[Linked]:
        """The searches of `[start, end)`. Their column `query` is a row of `queries`."""
        log.require_searches(self.db)
        pages, size = [], 0
        with bar("Reading the log", "searches") as progress:
            for searches, interactions in log.read_pages(self.db, start, end, self._page):
                pages.append((searches, interactions))
                size += searches.nbytes + interactions.nbytes
                progress.update(searches.num_rows)
                if size > BATCH_BYTES:
                    yield self._linked(pages)
                    pages, size = [], 0
        if pages:
            yield self._linked(pages)

    def _linked(self, pages: list[tuple[pa.Table, pa.Table]]) -> Linked:
        searches, interactions = map(pa.concat_tables, zip(*pages, strict=True))
        _, texts, codes = self._spelled
        if log.revision(self.db) != self.revision:
            raise StaleError("The log changed while it was being read. Run this command again.")
        query = codes[texts.find(searches["query"])]
        return link(searches.set_column(2, "query", [query]), interactions)
