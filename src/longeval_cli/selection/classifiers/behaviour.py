"""Built-in classifiers of how people searched and clicked."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from longeval_cli.selection.classifiers import base
from longeval_cli.support.arrays import Flags, Ints, total_by
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError
from longeval_cli.support.times import HOUR, SECOND


@dataclass(eq=False)
class ClicksClassifier(base.RowClassifier):
    """A query's clicks that pass the filter's other rules, repeats included."""

    name: str = "clicks"
    level = "queries"

    def judge(self, rows: pa.Table) -> pa.Table:
        return base.counted(rows["id"], rows["clicks_with_repeats"])


@dataclass(eq=False)
class ClickDelayClassifier(base.Configured, base.SqlClassifier):
    """`late` for an interaction more than `max_hours` after its search; the value is in hours."""

    name: str = "click-delay"
    max_hours: float = field(default=24, kw_only=True)
    level = "interactions"
    labels = ("late",)
    sql = f"""
        SELECT {base.INTERACTION_ID} AS subject, value,
            CASE WHEN value > $max_hours THEN 'late' END AS label
        FROM (SELECT *, (time - searched_at)::DOUBLE / {HOUR} AS value FROM actions)
    """


@dataclass(eq=False)
class SearchBurstClassifier(base.Configured, base.SqlClassifier):
    """`bot` for a session with so many `searches` in `within_seconds`; the value is its peak."""

    name: str = "bot"
    searches: int = field(default=10, kw_only=True)
    within_seconds: float = field(default=60, kw_only=True)
    level = "sessions"
    labels = ("bot",)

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


_WEEK = 7
_WINDOWS = (1, 3, _WEEK)  # in days


@dataclass(eq=False)
class TrendingClassifier(base.Configured, base.SummaryClassifier):
    """1 for a query that `bursts` within the snapshot; else 0."""

    name: str = "trending"
    min_ratio: float = field(default=2, kw_only=True)
    alpha: float = field(default=0.05, kw_only=True)
    labels = ("0", "1")

    def __post_init__(self) -> None:
        if self.min_ratio < 1 or not 0 < self.alpha < 1:
            raise ValueError("min_ratio is at least 1, and alpha lies between 0 and 1")

    def verdicts(self, scope: base.Scope) -> base.Verdicts:
        summary = scope.summary()
        queries, volume = summary.queries, summary.counts.volume
        day = numbers(volume["day"])
        if (days := np.ptp(day) + 1 if len(day) else 0) < 2 * _WEEK:
            raise InputError(
                f"{scope.filter.source}: {self.name!r} compares weeks, so it needs searches over "
                f"at least {2 * _WEEK} days. These span {days}. Widen `from` and `to`."
            )
        repeats = unusual_repeats(numbers(queries["searches"]), numbers(queries["users"]))
        found = bursts(volume, repeats, min_ratio=self.min_ratio, alpha=self.alpha)
        ids = queries["query_id"].to_pylist()
        return zip(ids, map(base.Classification.flag, found), strict=True)


def unusual_repeats(searches: Ints, users: Ints) -> Ints:
    """Each query's searches beyond what its users would make at the median query's rate."""
    if users.max() <= 1:  # a log without ids
        return np.zeros_like(searches)
    usual = np.ceil(users * np.median(searches / np.maximum(users, 1)))
    repeats: Ints = np.maximum(searches - usual, 0).astype(np.int64)
    return repeats


def bursts(volume: pa.Table, repeats: Ints, *, min_ratio: float, alpha: float) -> Flags:
    """Per query: is its rate in some window over `min_ratio` times that on the same weekdays?

    Of a query's n searches on the window's weekdays, those in the window are binomial, with the
    share that the window has of the other queries' searches. The query's `repeats` are first taken
    out of the window, as one person may have made them all. By Bonferroni's correction, the chance
    of any false alarm among independent searches is at most `alpha`.
    """
    from scipy.special import bdtrc  # slow to load, and most filters never get here

    query, day, searches = (
        numbers(volume[name]).astype(np.int64) for name in ("query", "day", "sessions")
    )
    day -= day.min()
    size, days = len(repeats), int(day.max()) + 1
    level = alpha / (size * len(np.unique(day)) * len(_WINDOWS))
    traffic = total_by(day, searches, days + _WEEK)
    by_weekday = total_by(query * _WEEK + day % _WEEK, searches, size * _WEEK).reshape(size, _WEEK)
    place, so_far = query * len(traffic) + day, np.concatenate([[0], np.cumsum(searches)])
    found = np.zeros(size, bool)
    for width in _WINDOWS:  # a window starts on each day that the query was searched
        inside = so_far[np.searchsorted(place, place + width)] - so_far[:-1]
        rows = np.flatnonzero(inside - repeats[query] > 1)
        who, start, inside = query[rows], day[rows], inside[rows]
        covered = (start + offset for offset in range(width))
        alike = sum(by_weekday[who, each % _WEEK] * (traffic[each] > 0) for each in covered)
        all_inside, all_alike = _in_windows(traffic, width)
        share = (all_inside[start] - inside) / np.maximum(all_alike[start] - alike, 1)
        # Without this floor, one huge burst would make every other week a burst of the rest.
        days_inside, days_alike = _in_windows(np.sign(traffic), width)
        share = np.maximum(share, days_inside[start] / days_alike[start])
        share = min_ratio * share / (min_ratio * share + (1 - share))
        hits, tries = inside - repeats[who], alike - repeats[who]
        high = hits > tries * share
        found[who[high][bdtrc(hits[high] - 1, tries[high], share[high]) < level]] = True
    return found


def _in_windows(daily: Ints, width: int) -> tuple[Ints, Ints]:
    """By the day that a window starts: the total in it, and that on its weekdays in all weeks.

    A day that the log lacks is no part of a window.
    """
    days = np.arange(len(daily))
    on_weekday = total_by(days % _WEEK, daily, _WEEK)[days % _WEEK] * (daily > 0)
    window = np.ones(width, np.int64)
    return np.convolve(daily, window, "valid"), np.convolve(on_weekday, window, "valid")
