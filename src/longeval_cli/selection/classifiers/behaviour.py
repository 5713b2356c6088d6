"""Built-in classifiers of how people searched and clicked."""

from collections.abc import Iterator

import pyarrow as pa

from longeval_cli.selection.classifiers.base import RowClassifier, SqlClassifier, verdict_table
from longeval_cli.selection.classifiers.rows import INTERACTION_ID
from longeval_cli.support.files import Json
from longeval_cli.support.times import HOUR, SECOND


class ClicksClassifier(RowClassifier):
    """A query's clicks that pass the filter's other rules, repeats included."""

    name = "clicks"
    level = "queries"

    def __init__(self, name: str = "clicks") -> None:
        self.name = name

    def judge(self, rows: pa.Table) -> Iterator[pa.Table]:
        yield verdict_table(rows["id"], rows["clicks_with_repeats"], rows["clicks_with_repeats"])


class ClickDelayClassifier(SqlClassifier):
    """`late` for an interaction more than `max_hours` after its search; the value is in hours."""

    name = "click-delay"
    level = "interactions"
    labels = ("late",)
    sql = f"""
        SELECT {INTERACTION_ID} AS subject, value,
            CASE WHEN value > $max_hours THEN 'late' END AS label
        FROM (SELECT *, (time - searched_at)::DOUBLE / {HOUR} AS value FROM actions)
    """

    def __init__(self, name: str = "click-delay", *, max_hours: float = 24) -> None:
        self.name, self.max_hours = name, max_hours

    def parameters(self) -> Json:
        return {"max_hours": self.max_hours}


class SearchBurstClassifier(SqlClassifier):
    """`bot` for a session with so many `searches` in `within_seconds`; the value is its peak."""

    name = "bot"
    level = "sessions"
    labels = ("bot",)

    def __init__(
        self, name: str = "bot", *, searches: int = 10, within_seconds: float = 60
    ) -> None:
        self.name, self.searches, self.within_seconds = name, searches, within_seconds

    def parameters(self) -> Json:
        return {"searches": self.searches, "within_seconds": self.within_seconds}

    @property
    def sql(self) -> str:  # type: ignore[override]
        """A burst is the searches up to a window's end, less those before its start."""
        window = round(self.within_seconds * SECOND)
        return f"""
            SELECT session_id AS subject, max(burst) AS value,
                CASE WHEN max(burst) >= $searches THEN 'bot' END AS label
            FROM (SELECT session_id, count(*) OVER (PARTITION BY session_id ORDER BY time RANGE
                      BETWEEN UNBOUNDED PRECEDING AND {window} FOLLOWING)
                      - rank() OVER (PARTITION BY session_id ORDER BY time) + 1 AS burst
                  FROM dated WHERE session_id <> '')
            GROUP BY session_id
            UNION ALL SELECT '', 0, NULL
        """
