"""What a classifier is."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import pyarrow as pa

from longeval_cli.config.filters import Level
from longeval_cli.selection.classifiers.rows import subject_column, views
from longeval_cli.selection.classifiers.scope import Scope
from longeval_cli.store.bulk import chunks, to_table
from longeval_cli.store.verdicts import VERDICTS
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.files import Json

Input = Literal["log", "dates", "summary", "documents"]

_VERDICTS_AT_ONCE = 20_000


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

    def verdicts(self, scope: Scope) -> Iterable[pa.Table]:
        """Tables of subject, label, value and confidence."""
        raise NotImplementedError

    def _tables(self, verdicts: Iterable[tuple[str, Any]]) -> Iterator[pa.Table]:
        rows = (self._row(subject, verdict) for subject, verdict in verdicts if verdict is not None)
        return (to_table(chunk, VERDICTS) for chunk in chunks(rows, _VERDICTS_AT_ONCE))

    def _row(self, subject: object, verdict: object) -> tuple[object, ...]:
        if not isinstance(verdict, Classification) or not isinstance(subject, str):
            raise PluginError(
                f"{self.origin or 'A plug-in'}: {self.name!r} gave {shorten(verdict)} for "
                f"{shorten(subject)}. A verdict is a Classification or None."
            )
        value, confidence = verdict.value, verdict.confidence
        return (
            subject,
            verdict.label,
            None if value is None else float(value),
            None if confidence is None else float(confidence),
        )


class RowClassifier(Classifier):
    """Judges each row of its level by itself."""

    reads: tuple[Input, ...] = ("log",)

    def classify(self, row: Any) -> Classification | None:
        raise NotImplementedError

    def judge(self, rows: pa.Table) -> Iterable[pa.Table]:
        """The verdicts on a table of rows. A classifier that works on columns overrides this."""
        subject = subject_column(self.level)
        seen = views(self.level, rows)
        return self._tables((getattr(row, subject), self.classify(row)) for row in seen)

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        for rows in scope.rows(self.level):
            yield from self.judge(rows)


class SqlClassifier(Classifier):
    """A step of the plan, which gives every row a value, and a label or null."""

    sql: str  # selects subject, label and value; `$name` is one of the `parameters`


class AggregateClassifier(Classifier):
    """Looks at all rows within the filter's dates, and yields (row or its id, verdict) pairs."""

    def classify(self, scope: Scope) -> Iterable[tuple[Any, Classification | None]]:
        raise NotImplementedError

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        subject = subject_column(self.level)
        return self._tables((getattr(row, subject, row), v) for row, v in self.classify(scope))


class SummaryClassifier(Classifier):
    """Gives a verdict on every query that passes the privacy gate, from `scope.summary` alone."""

    level = "queries"
    reads = ("summary",)

    def _by_confidence(
        self, queries: pa.Table, verdicts: Iterable[Classification]
    ) -> Iterator[pa.Table]:
        """With the confidence as the value, which `min` and `max` test."""
        for table in self._tables(zip(queries["query_id"].to_pylist(), verdicts, strict=True)):
            yield table.set_column(2, "value", table["confidence"].cast(pa.float64()))


def verdict_table(subjects: Any, labels: Any, values: Any) -> pa.Table:
    """Verdicts from columns."""
    confidences = pa.nulls(len(subjects))
    return pa.table([subjects, labels, values, confidences], VERDICTS.names).cast(VERDICTS)
