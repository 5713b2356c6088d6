"""Times are whole microseconds since 1970, in UTC."""

from datetime import UTC, date, datetime, timedelta, tzinfo

from longeval_cli.support.errors import shorten

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

Time = int | float | str | date

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# As seconds this is the year 5138, and as milliseconds 1973, so the two cannot be confused.
FIRST_MILLISECOND = 10**11
LAST_MILLISECOND = 10**13


def to_micros(value: object, zone: tzinfo = UTC) -> int:
    """Read epoch seconds or milliseconds, ISO 8601 text or a date. `zone` serves where none is."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        if 0 <= value < FIRST_MILLISECOND:
            return round(value * SECOND)
        if 0 <= value < LAST_MILLISECOND:
            return round(value * 1000)
    elif isinstance(value, datetime):
        return ((value if value.tzinfo else value.replace(tzinfo=zone)) - _EPOCH) // _MICROSECOND
    elif isinstance(value, date):
        return to_micros(datetime(value.year, value.month, value.day), zone)
    elif isinstance(value, str):
        try:
            return to_micros(_parse(value.strip().upper()), zone)
        except ValueError:
            pass
    raise ValueError(f"{shorten(value)} is not epoch seconds, milliseconds or an ISO 8601 time")


def _parse(text: str) -> float | datetime:
    if text.replace(".", "", 1).isdigit() and len(text) != len("20250301"):
        return float(text)
    if text[4:5] == "/":  # with the year first, the order is never in doubt
        text = text.replace("/", "-", 2)
    return datetime.fromisoformat(text.replace(" UTC", "Z"))


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def to_text(micros: int) -> str:
    """A bare date at midnight, else a full ISO 8601 time."""
    moment = to_datetime(micros)
    return (moment if micros % DAY else moment.date()).isoformat()
