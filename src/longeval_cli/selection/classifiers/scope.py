"""What classifiers read: the log within a filter's dates, its summary, and the documents."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from longeval_cli.config.filters import Filter, Level
from longeval_cli.selection.classifiers.rows import (
    DocumentView,
    InteractionView,
    QueryView,
    ResultView,
    SessionView,
    views,
)
from longeval_cli.selection.summary import Summary


@dataclass(frozen=True)
class Scope:
    """The rows within the filter's dates, before any rule. Each method can be called again."""

    filter: Filter
    rows: Callable[[Level], Iterator[pa.Table]]  # in the columns of the level's view, by id
    known_queries: Callable[[], set[str]]  # the ids of the whole log
    _summarize: Callable[[], Summary]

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
    def summary(self) -> Summary:
        """What passes the privacy gate. It is for classifiers whose `reads` is ("summary",)."""
        return self._summarize()
