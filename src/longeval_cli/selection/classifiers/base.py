"""What a classifier is, and what it sees: the rows of a level, the summary, the documents."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import islice
from numbers import Real
from typing import Any, Literal

import pyarrow as pa

from longeval_cli.config.filters import Filter, Level
from longeval_cli.selection.summary import Summary
from longeval_cli.store.bulk import chunks, to_table
from longeval_cli.store.results import VERDICTS
from longeval_cli.support.columns import ROWS_AT_ONCE, Column
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.times import to_datetime

Input = Literal["log", "dates", "summary", "documents"]

# What a classifier sees of a row: the SQL that finds it, and its view. Times are in UTC.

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


_VIEWS: dict[Level, Any] = {
    "queries": QueryView,
    "sessions": SessionView,
    "results": ResultView,
    "interactions": InteractionView,
}
_FROM_COLUMN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("started_at", "ended_at", "queried_at", "date", "searched_at"), to_datetime),
    **dict.fromkeys(("type", "session_id"), lambda text: text or None),
    "doc_ids": lambda ranking: tuple(filter(None, ranking)),
    "context": lambda text: json.loads(text) if text else {},
}


def views(level: Level, rows: pa.Table, at_once: int = ROWS_AT_ONCE) -> Iterator[Any]:
    """A view for each row of a table whose columns are named as the view's fields."""
    names = [each.name for each in fields(_VIEWS[level])]
    for batch in rows.select(names).to_batches(at_once):
        values = batch.to_pydict()
        values |= {n: map(_FROM_COLUMN[n], values[n]) for n in names if n in _FROM_COLUMN}
        yield from map(_VIEWS[level], *values.values())


@dataclass(frozen=True)
class Scope:
    """The rows within the filter's dates, before any rule. Each method can be called again."""

    filter: Filter
    rows: Callable[[Level], Iterator[Any]]  # the views of a level, by id
    known_queries: Callable[[], set[str]]  # the ids of the whole log
    summary: Callable[[], Summary]  # what passes the gate, for a classifier that `reads` it

    def queries(self) -> Iterator[QueryView]:
        return self.rows("queries")

    def sessions(self) -> Iterator[SessionView]:
        return self.rows("sessions")

    def results(self) -> Iterator[ResultView]:
        return self.rows("results")

    def interactions(self) -> Iterator[InteractionView]:
        return self.rows("interactions")

    def documents(self) -> Iterator[DocumentView]:
        return self.rows("documents")


@dataclass(frozen=True, slots=True)
class Classification:
    """A verdict. `require` and `exclude` test the label; `min` and `max` test the value."""

    label: str
    confidence: float | None = None
    value: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not self.label.isprintable():
            raise TypeError(f"a label is one line of text, not {shorten(self.label)}")
        for number in (self.confidence, self.value):
            if number is not None and not (isinstance(number, Real) and math.isfinite(number)):
                raise ValueError(f"a confidence or value is a finite number, not {shorten(number)}")

    @classmethod
    def flag(cls, is_set: object) -> "Classification":
        return _YES if is_set else _NO


_YES, _NO = Classification("1", value=1.0), Classification("0", value=0.0)
Verdicts = Iterable[tuple[Any, Classification | None]]  # each after its row, or that row's id


class Classifier:
    """Gives verdicts under a `name`, at one `level`. They go stale when what it `reads` changes."""

    name: str
    level: Level
    reads: tuple[Input, ...] = ("log", "dates")
    accumulates = False  # whether a run adds to the earlier verdicts, in place of replacing them
    origin = ""  # the Python file that defined this classifier
    labels: tuple[str, ...] = ()  # all that it can give, if that is known

    @property
    def inputs(self) -> tuple[Input, ...]:
        return ("documents",) if self.level == "documents" else self.reads

    @property
    def spans_dates(self) -> bool:
        """Whether a verdict within a snapshot depends on the log outside it, as sessions go on."""
        return self.level == "sessions" and "dates" not in self.reads

    def parameters(self) -> Json:
        """What manifests publish about how this classifier was set up."""
        return {}

    def verdicts(self, scope: Scope) -> Verdicts:
        raise NotImplementedError


class RowClassifier(Classifier):
    """Judges each row of its level by itself."""

    reads: tuple[Input, ...] = ("log",)

    def classify(self, row: Any) -> Classification | None:
        raise NotImplementedError

    def verdicts(self, scope: Scope) -> Verdicts:
        return ((row, self.classify(row)) for row in scope.rows(self.level))

    def judge(self, rows: pa.Table) -> pa.Table:
        """The verdicts on a batch of the plan. One that works on columns overrides this."""
        return verdict_table(self, ((row, self.classify(row)) for row in views(self.level, rows)))


class SqlClassifier(Classifier):
    """A step of the plan, which gives every row a value, and a label or null."""

    sql: str  # selects subject, label and value; `$name` is one of the `parameters`


class AggregateClassifier(Classifier):
    """Looks at all rows within the filter's dates, and yields (row or its id, verdict) pairs."""

    def classify(self, scope: Scope) -> Verdicts:
        raise NotImplementedError

    def verdicts(self, scope: Scope) -> Verdicts:
        return self.classify(scope)


class SummaryClassifier(Classifier):
    """Gives a verdict on every query that passes the privacy gate, from `scope.summary` alone."""

    level = "queries"
    reads = ("summary",)


@dataclass(eq=False)
class Configured(Classifier):
    """A built-in one that is a dataclass. Its keyword-only fields are its settings."""

    def parameters(self) -> Json:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.kw_only}


def verdict_table(classifier: Classifier, verdicts: Verdicts, limit: int | None = None) -> pa.Table:
    """subject, label, value and confidence, of those that are not None."""
    given = (_row(classifier, row, verdict) for row, verdict in verdicts if verdict is not None)
    parts = (to_table(chunk, VERDICTS) for chunk in chunks(islice(given, limit), ROWS_AT_ONCE))
    return pa.concat_tables([VERDICTS.empty_table(), *parts])


def _row(classifier: Classifier, row: object, verdict: object) -> tuple[object, ...]:
    by_version = classifier.level == "documents"  # an id would match none, and exclude nothing
    subject = getattr(row, "version", None) if by_version else getattr(row, "id", row)
    if not isinstance(verdict, Classification) or not isinstance(subject, str):
        raise PluginError(
            f"{classifier.origin or 'A plug-in'}: {classifier.name!r} gave {shorten(verdict)} for "
            f"{shorten(subject or row)}. A verdict is a Classification or None, for a row or its "
            "id. A document's needs the row."
        )
    value = None if verdict.value is None else float(verdict.value)
    confidence = None if verdict.confidence is None else float(verdict.confidence)
    return subject, verdict.label, value, confidence


def counted(subjects: Column, counts: Column) -> pa.Table:
    """Verdicts with each count as the label and the value."""
    nulls = pa.nulls(len(subjects))
    return pa.table([subjects, counts, counts, nulls], VERDICTS.names).cast(VERDICTS)
