"""What a log holds once it is imported, and which period its traffic can fill."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

from longeval_cli.config.filters import Filter
from longeval_cli.config.periods import add_period
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.pipeline.logs import searches_by_day
from longeval_cli.pipeline.series import completed, now, periods
from longeval_cli.selection.summaries import summarize
from longeval_cli.store import log, segments
from longeval_cli.store.database import Database
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import EmptySelectionError
from longeval_cli.support.files import Json
from longeval_cli.support.query_ids import Merge, merged_form, normal_form
from longeval_cli.support.times import DAY, to_datetime, to_micros, to_text

ANY_CLICK, GRADED = 1, 30  # clicks that a query needs
FLOORS = (ANY_CLICK, 10, GRADED, 100)
_ENOUGH_QUERIES = 50  # the usual size of a test collection
_TOO_FEW_TO_GRADE = 10
_LATE_START = 3 * DAY  # a log that begins this early in a month still fills it

_EXAMPLES = """
    WITH first AS (
        SELECT search_id, time, coalesce(clicked, []) AS clicked FROM searches
        LEFT JOIN (SELECT search_id, list(DISTINCT doc_id ORDER BY doc_id) AS clicked FROM actions
                   GROUP BY search_id) c USING (search_id)
        ORDER BY c.clicked IS NULL, time, search_id LIMIT 3)
    SELECT strftime(make_timestamp(first.time), '%Y-%m-%d %H:%M:%S') AS time, user_id AS user,
        spelling AS query, ranking, clicked
    FROM pages JOIN first USING (search_id) ORDER BY first.time, search_id
"""
_DOCUMENTS = """
    SELECT unnest(ranking) AS doc FROM pages
    UNION SELECT doc_id FROM actions JOIN pages USING (search_id) WHERE array_length(ranking) = 0
"""


@dataclass(frozen=True)
class Period:
    every: str
    start: str
    snapshots: int
    queries: dict[int, int]  # in the snapshot with the fewest searches, by floor of clicks


def look(db: Database) -> tuple[list[Json], set[str]]:
    """The first few searches with a click, and the ids of all documents that were shown."""
    with open_duckdb() as engine:
        for name, files in segments.view(db).files(engine.folder).items():
            engine.table(name, files)
        identify_queries(engine)
        link(engine)
        shown = set(engine.fetch(_DOCUMENTS)["doc"].to_pylist()) - {""}
        return engine.fetch(_EXAMPLES).to_pylist(), shown


def merges(db: Database) -> dict[str, int]:
    """How many queries each way of `merge_queries` would merge into others."""
    texts = set(map(normal_form, log.read_spellings(db)["query"].to_pylist()))
    return {
        way: len(texts) - len({merged_form(t, [way]) for t in texts}) for way in get_args(Merge)
    }


def count_periods(db: Database, template: Filter) -> Iterator[Period]:
    """By week, month, quarter and year, as far as the log completes any, and then all of it."""
    searches = Counter({d: n for d, n in searches_by_day(db).items() if d * DAY <= now()})
    if not searches:
        return
    first, end = _first_day(searches) * DAY, (max(searches) + 1) * DAY
    month = to_micros(to_datetime(first).replace(day=1))
    month = month if first - month <= _LATE_START else add_period(month, "P1M")
    starts = {"P1W": first, "P1M": month, "P3M": month, "P1Y": month}
    for every, start in (starts | {f"P{(end - first) // DAY}D": first}).items():
        if filters := completed(periods(template, every, start, end), searches):
            quietest = min(filters, key=lambda each: sum(searches[day] for day in _days(each)))
            yield Period(every, to_text(start), len(filters), _queries(db, quietest))


def _days(period: Filter) -> range:
    return range((period.start or 0) // DAY, (period.end or 0) // DAY)


def _first_day(searches: Counter[int]) -> int:
    """A few searches with a wrong clock, long before the rest, do not start the log."""
    days, before = sorted(searches), 0
    first = days[0]
    for day, following in pairwise(days):
        before += searches[day]
        if following - day > 31 and before < searches.total() / 100:
            first = following
    return first


def _queries(db: Database, period: Filter) -> dict[int, int]:
    with suppress(EmptySelectionError):
        summary = summarize(db, period)
        clicks = numbers(summary.queries["clicks"])[summary.clicked_by_enough]
        return {floor: int((clicks >= floor).sum()) for floor in FLOORS}
    return dict.fromkeys(FLOORS, 0)


def choose(counted: list[Period], *, ranked: bool) -> tuple[Period, int] | None:
    """The shortest period that keeps enough queries, or half as many as any does, and its floor.

    Weeks are for a log that completes no month.
    """
    if any(each.every == "P1M" for each in counted):
        counted = [each for each in counted if each.every != "P1W"]
    best = {floor: max((each.queries[floor] for each in counted), default=0) for floor in FLOORS}
    floor = GRADED if ranked and best[GRADED] >= _TOO_FEW_TO_GRADE else ANY_CLICK
    enough = max(min(_ENOUGH_QUERIES, best[floor] / 2), 1)
    return next(((each, floor) for each in counted if each.queries[floor] >= enough), None)
