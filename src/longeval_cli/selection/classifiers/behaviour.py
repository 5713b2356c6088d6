"""Built-in classifiers of how people searched and clicked."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from longeval_cli.selection.classifiers.base import Classifier, RowClassifier, verdict_table
from longeval_cli.selection.classifiers.scope import Scope
from longeval_cli.selection.screening import Screened
from longeval_cli.support.columns import Column, Ints, encode, is_empty, numbers
from longeval_cli.support.files import Json
from longeval_cli.support.times import HOUR, SECOND


class ClicksClassifier(Classifier):
    """A query's clicks that pass the filter's other rules, repeats included; no verdict for 0."""

    name = "clicks"
    level = "queries"
    reads = ("log", "dates", "clicks")

    def __init__(self, name: str = "clicks") -> None:
        self.name = name

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        queries = scope.log.queries
        clicks = np.zeros(queries.num_rows, np.int64)
        for screened in scope.screened():
            np.add.at(clicks, numbers(screened.batch.searches["query"]), self.per_search(screened))
        yield self.judge(queries["query_id"], clicks)

    @staticmethod
    def per_search(screened: Screened) -> Ints:
        clicked = numbers(screened.batch.interactions["search"])[screened.clicks[-1]]
        return np.bincount(clicked, minlength=screened.batch.searches.num_rows)

    @staticmethod
    def judge(query_ids: Column, clicks: Ints) -> pa.Table:
        return verdict_table(query_ids, clicks, clicks).filter(clicks > 0)


class ClickDelayClassifier(RowClassifier):
    """`late` for an interaction more than `max_hours` after its search; the value is in hours."""

    name = "click-delay"
    level = "interactions"
    reads = ("log", "dates")

    def __init__(self, name: str = "click-delay", *, max_hours: float = 24) -> None:
        self.name, self.max_hours = name, max_hours

    def parameters(self) -> Json:
        return {"max_hours": self.max_hours}

    def judge(self, rows: pa.Table) -> Iterator[pa.Table]:
        hours = (numbers(rows["date"]) - numbers(rows["searched_at"])) / HOUR
        late = hours > self.max_hours
        yield verdict_table(rows["id"].filter(late), "late", hours[late])


class SearchBurstClassifier(Classifier):
    """`bot` for a session with so many `searches` in `within_seconds`; the value is its peak."""

    name = "bot"
    level = "sessions"

    def __init__(
        self, name: str = "bot", *, searches: int = 10, within_seconds: float = 60
    ) -> None:
        self.name, self.searches, self.within_seconds = name, searches, within_seconds

    def parameters(self) -> Json:
        return {"searches": self.searches, "within_seconds": self.within_seconds}

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        if parts := [batch.searches.select(["session_id", "time"]) for batch in scope.batches()]:
            yield self.judge(pa.concat_tables(parts))

    def judge(self, searches: pa.Table) -> pa.Table:
        session, ids = encode(searches["session_id"])
        time = numbers(searches["time"])
        by_time = np.argsort(time)
        session, time = session[by_time].astype(np.int64), time[by_time]
        # With each time as its place among all times, (session, time) fits one sortable integer.
        window_end = np.searchsorted(time, time + round(self.within_seconds * SECOND), "right")
        starts, ends = (np.sort(session << 32 | x) for x in (np.arange(len(time)), window_end))
        in_window = np.searchsorted(starts, ends) - np.arange(len(time))
        peak = np.zeros(len(ids), np.int64)
        np.maximum.at(peak, starts >> 32, in_window)
        bots = (peak >= self.searches) & ~is_empty(ids)
        return verdict_table(ids.filter(bots), "bot", peak[bots])
