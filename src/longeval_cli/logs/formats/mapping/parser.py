"""Making searches and interactions of the values that a mapping picks."""

from collections import OrderedDict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from longeval_cli.logs.formats.mapping import values as read
from longeval_cli.logs.formats.mapping.routing import Match, Router, Values
from longeval_cli.logs.formats.mapping.settings import Results, Searches, load_mapping
from longeval_cli.logs.parser import BaseLogParser, Parsed, Record
from longeval_cli.logs.records import IMPRESSION, Interaction, Rejection, Search
from longeval_cli.support.tabular import ABSENT, Table, Unreadable, is_null

CLICK = "click"
_SEARCHES_REMEMBERED = 100_000


class MappingParser(BaseLogParser):
    """Not stateless: only a whole file shows that no record has a mapped field."""

    def __init__(self, path: Path) -> None:
        self._mapping = load_mapping(path)
        self._zone = self._mapping.zone()
        self._recent: OrderedDict[Any, tuple[int, datetime]] = OrderedDict()
        self._last_time: tuple[object, datetime] | None = None

    def records(self, stream: BinaryIO, name: str) -> Iterator[tuple[int, Any]]:
        self._recent.clear()
        router = Router(self._mapping.sections(), name)
        table = Table(stream, name, router.fields, quotes=self._mapping.quotes)
        for count, (line, record) in enumerate(table):
            if isinstance(record, Unreadable):
                yield line, Rejection(*record)
            else:
                matches = router.route(record)
                if table.columns and not count:
                    router.check(table.columns, early=True)
                yield line, matches
        router.check(table.columns)

    def parse(self, line: list[Match]) -> Parsed:
        records: list[Record] = []
        for section, values in line:
            try:
                if Unreadable in map(type, values.values()):
                    raise Rejection(*next(v for v in values.values() if type(v) is Unreadable))
                if isinstance(section, Searches):
                    records += self._search_row(section, values)
                elif isinstance(section, Results):
                    records += self._result_row(section, values)
                elif "clicked" not in values or read.flag(values["clicked"]):
                    records.append(self._click_row(values))
            except Rejection as error:
                # A row that holds clicks as well is a loss to either pass.
                both = "clicked" in values or "click_flags" in values
                kind = None if both and isinstance(section, Searches) else section.kind
                records.append(Rejection(error.reason, error.detail, kind))
        return records

    def _search_row(self, section: Searches, values: Values) -> list[Record]:
        search = self._search(values)
        if values.get("ranking") is ABSENT and "ranking" not in section.optional:
            raise Rejection("invalid-ranking", f"the field {section.ranking!r} is missing")
        search.doc_ids = ranking = read.documents(values.get("ranking"), section.separator)
        if not is_null(first := values.get("first_rank")):
            search.first_rank = read.rank(first, 1)
        clicked = read.documents(values.get("clicked"), section.separator)
        if flags := read.items(values.get("click_flags"), section.separator):
            if len(flags) != len(ranking):
                detail = f"{len(flags):,} flags for {len(ranking):,} results"
                raise Rejection("invalid-click-flag", detail)
            clicked += [doc for doc, flag in zip(ranking, flags, strict=True) if read.flag(flag)]
        user = search.user_id
        return [
            search,
            *(Interaction(search.id, d, search.time, CLICK, None, user) for d in clicked),
        ]

    def _result_row(self, section: Results, values: Values) -> list[Record]:
        search_id, time = _search_id(values), self._time(values["time"])
        doc, user = _doc_id(values), read.identifier(values.get("user"))
        rank = read.rank(values["rank"], section.ranks_from or 0) + (section.ranks_from == 0)
        records: list[Record] = [Interaction(search_id, doc, time, IMPRESSION, rank, user)]
        timed = not is_null(values.get("click_time"))
        if read.flag(values["clicked"]) if "clicked" in values else timed:
            clicked_at = self._time(values["click_time"]) if timed else time
            records.append(Interaction(search_id, doc, clicked_at, CLICK, None, user))
        if "query" in values:
            session = read.identifier(values.get("session"))
            search = Search(search_id, time, read.query(values["query"]), (), user, session)
            if not self._repeats(search, time):
                records.append(search)
        return records

    def _repeats(self, search: Search, time: datetime) -> bool:
        """The database keeps the earliest anyway. This saves work, and keeps counts true."""
        content = hash((repr(search.query), repr(search.user_id), repr(search.session_id)))
        key = repr(search.id)
        known = self._recent.get(key)
        if known and known[0] == content and known[1] <= time:
            return True
        self._recent[key] = content, time
        if len(self._recent) > _SEARCHES_REMEMBERED:
            self._recent.popitem(last=False)
        return False

    def _click_row(self, values: Values) -> Interaction:
        kind = read.identifier(values["type"]) if "type" in values else CLICK
        user = read.identifier(values.get("user"))
        time = self._time(values["time"])
        return Interaction(_search_id(values), _doc_id(values), time, kind, None, user)

    def _search(self, values: Values) -> Search:
        return Search(
            _search_id(values),
            self._time(values["time"]),
            read.query(values["query"]),
            user_id=read.identifier(values.get("user")),
            session_id=read.identifier(values.get("session")),
        )

    def _time(self, value: object) -> datetime:
        if self._last_time is None or self._last_time[0] != value:  # a search's rows share it
            self._last_time = value, read.moment(value, self._zone, self._mapping.time_format)
        return self._last_time[1]


def _search_id(values: Values) -> Any:
    return read.required(values["search_id"], "undefined-search-id", "the search id")


def _doc_id(values: Values) -> Any:
    return read.required(values["doc_id"], "invalid-document-id", "the document id")
