"""ISO 8601 periods such as P3M."""

import calendar
import re
from datetime import timedelta

from longeval_cli.support.times import DAY, to_datetime, to_micros

_PERIOD = re.compile(r"P(?:(\d{1,3})Y)?(?:(\d{1,4})M)?(?:(\d{1,4})W)?(?:(\d{1,5})D)?")


def add_period(start: int, period: str, times: int = 1) -> int:
    """Add calendar months first, clamping the day to the month's length, and then days."""
    found = _PERIOD.fullmatch(period)
    years, months, weeks, days = (int(n) for n in found.groups("0")) if found else (0, 0, 0, 0)
    if not (years or months or weeks or days):
        raise ValueError(f"{period!r} is not a period such as P3M, P2W or P10D")
    moment = to_datetime(start)
    year, month = divmod(12 * moment.year + moment.month - 1 + times * (12 * years + months), 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    moved = moment.replace(year=year, month=month + 1, day=day)
    return to_micros(moved + timedelta(days=times * (7 * weeks + days)))


def period_between(start: int, end: int) -> str | None:
    """The period in whole months, or else in whole days, or None if it is neither."""
    first, last = to_datetime(start), to_datetime(end)
    months = 12 * (last.year - first.year) + last.month - first.month
    if 0 < months < 10_000 and add_period(start, f"P{months}M") == end:
        return f"P{months}M"
    days, rest = divmod(end - start, DAY)
    return None if rest else f"P{days}D"
