"""The scores of one run, and trec_eval's way of printing them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from longeval_cli.evaluation.measures.measure import Row, Values, geometric_mean, logarithms
from longeval_cli.support.arrays import cached

if TYPE_CHECKING:
    import pyarrow as pa


class Interval(NamedTuple):
    """A confidence interval of a mean."""

    lower: float
    upper: float


Intervals = Mapping[str, Interval] | None


@dataclass(eq=False)
class Result:
    """Scores by row name, such as `map` or `P_10`."""

    run_id: str  # empty for a run given as dicts
    topics: list[str]  # those scored, in byte order
    values: dict[str, Values]  # one for each of `topics`
    rows: tuple[Row, ...] = field(repr=False)
    standardised: bool = False  # whether the values are z-scores

    @cached
    def mean(self) -> dict[str, float]:
        """Over the topics: a sum for counts, and geometric for `gm_map`."""
        means: dict[str, float] = {}
        for row in self.rows:
            if row.name == "num_q":
                means[row.name] = float(len(self.topics)) if self.standardised else len(self.topics)
            elif row.name in self.values and row.measure.summary:
                means[row.name] = row.measure.aggregate(self.terms(row))
        return means

    @cached
    def per_topic(self) -> dict[str, dict[str, float]]:
        """`{topic: {row name: value}}`, without the rows that only make sense as a summary."""
        scores: list[dict[str, float]] = [{} for _ in self.topics]
        for name in [row.name for row in self.rows if row.measure.per_topic]:
            for each, value in zip(scores, self.values[name].tolist(), strict=True):
                each[name] = value
        return dict(zip(self.topics, scores, strict=True))

    def to_table(self) -> "pa.Table":
        """A row for each topic: its `query_id`, and a column for each name in `per_topic`."""
        header = ["query_id", *self.per_topic[self.topics[0]]]
        return arrow_table(header, ((key, *row.values()) for key, row in self.per_topic.items()))

    def terms(self, row: Row) -> Values:
        """What the row's summary adds up: its values, or for a geometric mean their logarithms."""
        geometric = row.measure.aggregate is geometric_mean and not self.standardised
        return logarithms(self.values[row.name]) if geometric else self.values[row.name]

    def lines(
        self,
        intervals: Intervals = None,
        *,
        per_topic: bool = False,
        summary: bool = True,
        brackets: bool = False,
    ) -> Iterator[str]:
        """trec_eval's output. An interval follows its mean, as two rows or in `brackets`."""
        for topic, values in self.per_topic.items() if per_topic else ():
            yield from (self._line(name, topic, value) for name, value in values.items())
        for name in (row.name for row in self.rows if summary and row.measure.summary):
            ends = intervals.get(name) if intervals else None
            note = f" [{', '.join(map(_shown, ends))}]" if ends and brackets else ""
            yield self._line(name, "all", self.mean.get(name, self.run_id), note)
            if ends and not brackets:
                yield self._line(f"{name}_ci_lower", "all", ends.lower)
                yield self._line(f"{name}_ci_upper", "all", ends.upper)

    def as_dict(
        self, intervals: Intervals = None, *, per_topic: bool = False, summary: bool = True
    ) -> dict[str, Any]:
        """What `lines` holds, unrounded and fit for JSON: a value that is not finite is None."""
        report: dict[str, Any] = {"run_id": self.run_id, "topics": len(self.topics)}
        report["standardised"] = self.standardised
        if summary:
            report["mean"] = _finite(self.mean)
        if intervals is not None:
            report["intervals"] = {name: _finite(i._asdict()) for name, i in intervals.items()}
        if per_topic:
            report["per_topic"] = {topic: _finite(row) for topic, row in self.per_topic.items()}
        return report

    def _line(self, name: str, topic: str, value: float | str, note: str = "") -> str:
        mark = "Z" if self.standardised and not isinstance(value, str) else ""
        return f"{mark}{name:<22}\t{topic}\t{_shown(value)}{note}\n"


def arrow_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> "pa.Table":
    """What the results' `to_table` return. None is null."""
    import pyarrow as pa  # `eval` starts without it

    columns = [*zip(*rows, strict=True)] or [()] * len(header)
    return pa.table(dict(zip(header, map(list, columns), strict=True)))


def _shown(value: float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    return "  -nan" if math.isnan(value) else f"{value:6.4f}"  # as C prints 0/0 on x86-64


def _finite(values: Mapping[str, float]) -> dict[str, float | None]:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
