"""Ids, lists, flags and times, as databases, data frames and spreadsheets write them."""

import re
from datetime import datetime, tzinfo
from typing import Any
from uuid import UUID

import msgspec

from longeval_cli.logs.records import MAX_RANK, MAX_RANKING, Rejection
from longeval_cli.support.errors import shorten
from longeval_cli.support.tabular import ABSENT, NULLS, is_null
from longeval_cli.support.times import to_datetime, to_micros

_FIRST_YEAR = 1980  # 45717.4 and 202503011200 would pass for epoch times of the 1970s
_MANGLED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d+")
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0+)?")
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)


def text(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if type(value) is bytes else value


def identifier(value: Any) -> Any:
    """The id, or None for a null."""
    if type(value) is int:
        return value
    if type(value) is not str:
        if is_null(value):
            return None
        if isinstance(value, float) and abs(value) >= 2**53:
            raise _mangled(value)
        return identifier(str(text(value))) if isinstance(value, bytes | UUID) else value
    value = value.strip()
    if value in NULLS:
        return None
    if "+" in value and _MANGLED.fullmatch(value):
        raise _mangled(value)
    # A data frame writes a column of whole numbers this way once it holds a null.
    return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value


def _mangled(value: object) -> Rejection:
    cause = "has lost digits in a spreadsheet or as a float. Export the column as text"
    return Rejection("mangled-id", f"{shorten(value)} {cause}")


def required(value: Any, reason: str, what: str) -> Any:
    if (found := identifier(value)) is None:
        raise Rejection(reason, f"{what} is {_shown(value)}")
    return found


def _shown(value: object) -> str:
    return "missing" if value is ABSENT or value is None else shorten(value)


def query(value: Any) -> Any:
    """People do search for "null" and "nan", so only the nulls that nobody types count."""
    if value is ABSENT or value == "\\N" or value == "NULL":
        raise Rejection("invalid-search-record", f"the query is {_shown(value)}")
    return text(value)


def items(value: Any, separator: str | None) -> list[Any]:
    """A list, JSON text, a Python or PostgreSQL list as text, separated text, or one value."""
    value = text(value)
    if isinstance(value, list | tuple):
        return list(value)
    if is_null(value):
        return []
    if not isinstance(value, str):
        return [value]
    value = value.strip()
    if value[0] + value[-1] not in ("[]", "{}"):
        if value[0] in "[{":
            raise Rejection("invalid-ranking", f"the list {shorten(value)} is not closed")
        return _split(value, separator)
    try:
        return items(msgspec.json.decode(value) or [], separator)
    except (ValueError, RecursionError):
        return [item.strip().strip("'\"") for item in _split(value[1:-1], separator)]


def _split(value: str, separator: str | None) -> list[str]:
    if separator is None:
        found = [mark for mark in ",;|" if mark in value]
        if len(found) > 1:
            detail = f"both {found[0]} and {found[1]} occur in {shorten(value)}. Set `separator`"
            raise Rejection("invalid-ranking", detail)
        separator = found[0] if found else " "
    return value.split(separator.strip() or None, MAX_RANKING + 1)


def documents(value: Any, separator: str | None) -> list[Any]:
    found = items(value, separator)
    if len(found) > MAX_RANKING:
        raise Rejection("ranking-too-long", f"over {MAX_RANKING:,} results")
    try:  # the usual case is checked as a whole, for speed
        joined = "".join(found)
        if NULLS.isdisjoint(found) and not ("+" in joined or ".0" in joined or " " in joined):
            return found
    except TypeError:
        pass
    if found and found[-1] == "":  # a separator at the end
        found.pop()
    return [required(item, "invalid-document-id", "a document id") for item in found]


def _whole(value: Any) -> int | None:
    if type(value) is int:
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    found = isinstance(value, str) and len(value) < 30 and _WHOLE.fullmatch(value.strip())
    return int(found[1]) if found else None


def flag(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (known := _FLAGS.get(value.strip().lower())) is not None:
        return known
    if is_null(value):
        return False
    if (count := _whole(value)) is None or count < 0:
        detail = f"{shorten(value)} is not 1/0, true/false, yes/no or a count"
        raise Rejection("invalid-click-flag", detail)
    return count > 0


def rank(value: Any, least: int) -> int:
    if (number := _whole(value)) is None or not least <= number < MAX_RANK:
        raise Rejection("invalid-rank", f"the rank is {_shown(value)}")
    return number


def moment(value: Any, zone: tzinfo, pattern: str | None) -> datetime:
    value = text(value)
    if is_null(value):
        raise Rejection("invalid-timestamp", f"the time is {_shown(value)}")
    try:
        if pattern and isinstance(value, str | int):
            value = datetime.strptime(str(value).strip(), pattern)
        found = to_datetime(to_micros(value, zone))
    except (ValueError, OverflowError) as error:
        advice = "" if pattern else ". Set `time_format` for other spellings"
        raise Rejection("invalid-timestamp", f"{error}"[:200] + advice) from None
    if found.year < _FIRST_YEAR:
        cause = "A spreadsheet's day number, or a date in digits without `time_format`?"
        raise Rejection("invalid-timestamp", f"{shorten(value)} is in {found.year}. {cause}")
    return found
