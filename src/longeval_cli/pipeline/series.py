"""`snapshots: {every: P1M, ...}`: one filter, repeated for each period that the log completes."""

import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from longeval_cli.config.filters import Filter, add_period, load_filter
from longeval_cli.config.settings import Settings, SettingsFile
from longeval_cli.support.times import DAY, to_datetime, to_micros, to_text

_AHEAD = 10 * 366 * DAY  # so that `withhold_snapshots` can name periods to come
_MAX_PERIODS = 20_000


class Series(Settings, frozen=True, kw_only=True, rename={"start": "from", "end": "to"}):
    every: str
    start: str
    end: str | None = None
    filter: str
    published: bool = False
    skip: str | tuple[str, ...] = ()


def now() -> int:
    return to_micros(time.time())


def periods(template: Filter, every: str, start: int, end: int) -> Iterator[Filter]:
    """Those that are over by `end`. Each is named by its first month, or else by its first day."""
    by_month = to_datetime(start).day == 1 and every[-1] in "MY"
    first = start
    for number in range(1, _MAX_PERIODS + 1):
        if (last := add_period(start, every, number)) > end:
            return
        name = to_text(first)[: 7 if by_month else None]
        yield replace(template, snapshot=name, start=first, end=last, period=every)
        first = last
    raise ValueError(f"that makes over {_MAX_PERIODS:,} snapshots")


def days_of(period: Filter) -> range:
    """Since 1970. A day of which it has only a part counts."""
    return range((period.start or 0) // DAY, -(-(period.end or 0) // DAY))


def completed(filters: Iterable[Filter], days: Collection[int]) -> tuple[Filter, ...]:
    """Those that are over, with a search on their last day or later. `days` have searches.

    A search that is dated in the future has a wrong clock, and completes nothing.
    """
    today = now() // DAY
    reached = min(max((day + 1 for day in days if day <= today), default=0), today)
    return tuple(each for each in filters if (each.end or 0) <= reached * DAY)


def load_series(file: SettingsFile, series: Series, path: Path) -> list[Filter]:
    """Every period, also those that are yet to come."""
    template = load_filter(path)
    if template.snapshot or template.start is not None or template.end is not None:
        problem = f"{path} serves every period. Remove its `snapshot`, `from` and `to`."
        raise file.error(("snapshots", "filter"), problem)
    start = _day(file, "from", series.start)
    end = _day(file, "to", series.end) if series.end else max(now(), start) + _AHEAD
    try:
        filters = list(periods(template, series.every.upper(), start, end))
    except (ValueError, OverflowError) as error:
        raise file.error(("snapshots", "every"), f"{error}.") from None
    if not filters:
        raise file.error(("snapshots", "to"), "should be at least one period after `from`.")
    if series.published:
        return [replace(each, published_from=each.start, published_to=each.end) for each in filters]
    return filters


def _day(file: SettingsFile, key: str, text: str) -> int:
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", text):
        with suppress(ValueError):
            return to_micros(date(*map(int, parts.groups("1"))))
    raise file.error(("snapshots", key), f"{text!r} is not a date. Write it as in 2025-03-01.")
