"""Yandex's two layouts: the click-model data, and Personalized Web Search, which has `M` lines."""

import csv
import re
from collections import OrderedDict
from typing import NamedTuple

from longeval_cli.logs.records import BaseLogParser, Interaction, Kind, Parsed, Rejection, Search
from longeval_cli.support.errors import shorten

BASE_MILLISECONDS = 1_609_459_200_000  # 2021-01-01T00:00:00Z
_DAY = 86_400_000
_OPEN_SESSIONS = 100_000
_SEPARATOR = re.compile(r"\w[ \"]*([\t;,])|\w +\w")


class _Latest(NamedTuple):
    search_id: str
    time: int
    content: int
    number: int


class _Visit(NamedTuple):
    start: int
    user: str


class YandexParser(BaseLogParser):
    """Without `M` lines, a click is on its session's latest query, and the session is the user."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, _Latest | _Visit] = OrderedDict()

    def parse(self, line: str) -> Parsed:
        fields = _fields(line)
        session, passed, kind, *rest = fields + [""] * (3 - len(fields))
        if passed.upper() == "M":
            self._open.pop(session, None)
            if not session or not _is_number(kind, 4) or len(rest) != 1:
                return _not(line, "session M day user", None)
            self._remember(session, _Visit(BASE_MILLISECONDS + (int(kind) - 1) * _DAY, rest[0]))
            return None
        kind, time = kind.upper(), int(passed) if _is_number(passed, 15) else None
        if isinstance(previous := self._open.get(session), _Visit):
            return _personalized(line, previous, session, time, kind, rest)
        if kind == "C":
            if len(rest) != 1 or time is None:
                return _not(line, "session time C url", "interactions")
            if previous is None:
                detail = f"session {shorten(session)} has no query before this click"
                return Rejection("click-without-search", detail, "interactions")
            time += BASE_MILLISECONDS
            return Interaction(previous.search_id, rest[0], time, "click", None, session)
        # Whatever is wrong with this line, the clicks after it are not the previous query's.
        self._open.pop(session, None)
        if kind != "Q" or not session or len(rest) < 2 or time is None:
            meant: Kind | None = "searches" if kind == "Q" else None
            return _not(line, "session time Q query region url...", meant)
        if "," in rest[-1]:
            detail = f"session {shorten(session)} has no `M` line before this query"
            return Rejection("invalid-search-record", detail, "searches")
        query, _region, *urls = rest
        content, number = hash((query, *urls)), 1
        if previous and previous.time == time:  # the same line again is the same search
            number = previous.number + (previous.content != content)
        search_id = f"{session}-{time}" + (f"-{number}" if number > 1 else "")
        self._remember(session, _Latest(search_id, time, content, number))
        return Search(search_id, BASE_MILLISECONDS + time, query, urls, session, session)

    def _remember(self, session: str, state: _Latest | _Visit) -> None:
        self._open[session] = state
        if len(self._open) > _OPEN_SESSIONS:
            self._open.popitem(last=False)


def _personalized(
    line: str, visit: _Visit, session: str, time: int | None, kind: str, rest: list[str]
) -> Parsed:
    if kind == "T":  # a test query, whose clicks were withheld
        return None
    if kind == "C":
        if len(rest) != 2 or time is None:
            return _not(line, "session time C serp url", "interactions")
        search_id = f"{session}-{rest[0]}"
        return Interaction(search_id, rest[1], visit.start + time, "click", None, visit.user)
    if kind != "Q" or len(rest) < 3 or time is None or not all("," in url for url in rest[3:]):
        return _not(line, "session time Q serp query terms url,domain...", "searches")
    urls = [url.partition(",")[0] for url in rest[3:]]
    return Search(f"{session}-{rest[0]}", visit.start + time, rest[1], urls, visit.user, session)


def _fields(line: str) -> list[str]:
    """The separator is the one after the first field."""
    found = _SEPARATOR.search(line[:200])
    separator = found[1] if found else None
    fields = line.split(separator)
    if separator and '"' in line:
        fields = next(csv.reader([line], delimiter=separator))
    fields = [field.strip(' "') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _is_number(text: str, digits: int) -> bool:
    return text.isdecimal() and len(text) <= digits


def _not(line: str, layout: str, kind: Kind | None) -> Rejection:
    reason = "invalid-click-record" if kind == "interactions" else "invalid-search-record"
    return Rejection(reason, f"{shorten(line)} is not `{layout}`", kind)
