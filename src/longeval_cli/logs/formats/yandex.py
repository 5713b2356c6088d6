"""The layout of Yandex's click-model data: `session time Q query region url...`, `... C url`."""

from collections import OrderedDict
from dataclasses import dataclass

from longeval_cli.logs.parser import BaseLogParser, Parsed
from longeval_cli.logs.records import Interaction, Rejection, Search
from longeval_cli.support.errors import shorten

BASE_MILLISECONDS = 1_609_459_200_000  # 2021-01-01T00:00:00Z
_OPEN_SESSIONS = 100_000


@dataclass(slots=True)
class _Latest:
    search_id: str
    time: int
    content: int
    number: int


class YandexParser(BaseLogParser):
    """A click belongs to the latest query of its session, which also serves as the user."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, _Latest] = OrderedDict()

    def parse(self, line: str) -> Parsed:
        separator = next((mark for mark in "\t;," if mark in line), None)
        fields = [field.strip(' "') for field in line.split(separator)]
        while fields and not fields[-1]:
            fields.pop()
        session, passed, kind, *rest = fields + [""] * (3 - len(fields))
        kind = kind.upper()
        timed = passed.isdecimal() and len(passed) < 16
        if kind == "C":
            if len(rest) != 1 or not timed:
                detail = f"{shorten(line)} is not `session time C url`"
                return Rejection("invalid-click-record", detail, "interactions")
            return self._click(session, int(passed), rest[0])
        # Whatever is wrong with this line, the clicks after it are not the previous query's.
        previous = self._latest.pop(session, None)
        if kind != "Q" or not session or len(rest) < 2 or not timed:
            detail = f"{shorten(line)} is not `session time Q query region url...`"
            return Rejection("invalid-search-record", detail, "searches" if kind == "Q" else None)
        return self._search(session, int(passed), rest, previous)

    def _search(self, session: str, time: int, rest: list[str], previous: _Latest | None) -> Search:
        query, _region, *urls = rest
        content, number = hash((query, *urls)), 1
        if previous and previous.time == time:  # the same line again is the same search
            number = previous.number + (previous.content != content)
        search_id = f"{session}-{time}" + (f"-{number}" if number > 1 else "")
        self._latest[session] = _Latest(search_id, time, content, number)
        if len(self._latest) > _OPEN_SESSIONS:
            self._latest.popitem(last=False)
        return Search(search_id, BASE_MILLISECONDS + time, query, urls, session, session)

    def _click(self, session: str, time: int, url: str) -> Interaction | Rejection:
        if (latest := self._latest.get(session)) is None:
            detail = f"session {shorten(session)} has no query before this click"
            return Rejection("click-without-search", detail, "interactions")
        return Interaction(latest.search_id, url, BASE_MILLISECONDS + time, "click", None, session)
