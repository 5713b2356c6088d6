"""What a classifier sees of a row: the SQL that finds it, and its view. Times are in UTC."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

import pyarrow as pa

from longeval_cli.config.filters import Level
from longeval_cli.support import columns
from longeval_cli.support.times import to_datetime

INTERACTION_ID = "search_id || chr(9) || doc_id || chr(9) || type || chr(9) || time::TEXT"

ROWS = {
    "queries": "SELECT query_id AS id, text FROM texts SEMI JOIN pages USING (query)",
    "sessions": """
        SELECT session_id AS id, min(time) AS started_at, max(time) AS ended_at
        FROM (SELECT session_id, time FROM dated UNION ALL SELECT session_id, time FROM actions)
        WHERE session_id <> '' GROUP BY session_id
    """,
    "results": """
        SELECT search_id AS id, query_id, spelling AS query, session_id, time AS queried_at,
            ranking AS doc_ids, context
        FROM pages JOIN queries USING (query)
    """,
    "interactions": f"""
        SELECT {INTERACTION_ID} AS id, type, time AS date, doc_id AS document_id, session_id,
            search_id AS result_id, query_id, searched_at, dwell,
            first_rank + nullif(place, 0) - 1 AS rank
        FROM actions JOIN queries USING (query)
    """,
}


@dataclass(frozen=True, slots=True)
class QueryView:
    id: str
    text: str


@dataclass(frozen=True, slots=True)
class SessionView:
    id: str
    started_at: datetime
    ended_at: datetime


@dataclass(frozen=True, slots=True)
class ResultView:
    """One search with its ranking. `id` is the log's search id, and `query` is as typed."""

    id: str
    query_id: str
    query: str
    session_id: str | None
    queried_at: datetime
    doc_ids: tuple[str, ...]
    context: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class InteractionView:
    """`rank` counts from 1, and is None if the search did not show the document.

    `date` is `searched_at` if the log has no time for it. `dwell` is in seconds.
    """

    id: str
    type: str | None
    date: datetime
    document_id: str
    session_id: str | None
    result_id: str
    query_id: str
    searched_at: datetime
    rank: int | None
    dwell: float | None = None


@dataclass(frozen=True, slots=True)
class DocumentView:
    """One version of a document. The verdict belongs to that `version`."""

    id: str
    title: str | None
    abstract: str | None
    published_at: datetime | None
    full_text_length: int
    details: dict[str, Any]
    version: str


VIEWS: dict[Level, Any] = {
    "queries": QueryView,
    "sessions": SessionView,
    "results": ResultView,
    "interactions": InteractionView,
    "documents": DocumentView,
}
_TIMES = ("started_at", "ended_at", "queried_at", "date", "searched_at", "published_at")
_FROM_COLUMN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_TIMES, lambda micros: None if micros is None else to_datetime(micros)),
    **dict.fromkeys(("type", "session_id"), lambda text: text or None),
    "doc_ids": lambda ranking: tuple(filter(None, ranking)),
    "details": json.loads,
    "context": lambda text: json.loads(text) if text else {},
}


def views(level: Level, rows: pa.Table) -> Iterator[Any]:
    """A view for each row of a table whose columns are named as the view's fields."""
    names = [each.name for each in fields(VIEWS[level])]
    for batch in rows.select(names).to_batches(columns.ROWS_AT_ONCE):
        values = (
            map(_FROM_COLUMN[name], column.to_pylist())
            if name in _FROM_COLUMN
            else column.to_pylist()
            for name, column in zip(names, batch.columns, strict=True)
        )
        yield from map(VIEWS[level], *values)


def subject_column(level: Level) -> str:
    """The field that a verdict is stored under."""
    return "version" if level == "documents" else "id"
