"""Documents from an OpenSearch or Elasticsearch index."""

import re
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from longeval_cli.documents.sources.remote import LONGEST_QUERY, Hit, IndexSource, Page, listed
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json
from longeval_cli.support.http import BadReplyError, RejectedError, require_whole
from longeval_cli.support.terminal import notice

_PAGE = 5000
_KEEP_SCROLL = "5m"
_ISO = "strict_date_optional_time"
_WINDOW = re.compile(r"size must be less than or equal to: \[(\d+)\]")
_WHOLE_NUMBERS = {"integer": 2**31, "long": 2**63, "unsigned_long": 2**64}


class OpenSearchSource(IndexSource):
    kind = "opensearch"
    _window = 2**31  # the index's `max_result_window`, once a refusal has told it

    def _find(self, values: list[str]) -> list[Hit]:
        # Not `_mget`, which ignores an alias's filter.
        query = self._having(values) if self._fields.id else {"ids": {"values": values}}
        size = len(values) + 1
        page, hits = self._search({"query": query, **self._contents}, size, counted=True)
        if len(hits) in (page.total, size):
            return hits
        half = len(values) // 2  # the window is too small for them all
        return self._find(values[:half]) + self._find(values[half:]) if half else hits * 2

    def _having(self, values: list[str]) -> Json:
        name = self._fields.id or ""
        self._check_fields([name])
        kinds = self._types.get(name, set())
        if "text" in kinds:
            name += ".keyword"
            if name not in self._types:
                raise InputError(
                    f"{self._fields.id!r} is analysed text in {self._index!r}, so it cannot "
                    "serve as `id`. Name a keyword or a number."
                )
        for limit in filter(None, map(_WHOLE_NUMBERS.get, kinds)):  # other text fails the request
            values = [n for n in values if re.fullmatch("-?[0-9]+", n) and abs(int(n)) < limit]
        return self._within(name, {"terms": {name: values}})

    def _example(self, name: str) -> Hit | None:
        self._check_fields([name])
        if name not in self._types:
            return None
        query = self._within(name, {"exists": {"field": name}})
        return next(iter(self._search({"query": query, **self._contents}, 1)[1]), None)

    def iter_published_ids(self, start: datetime, end: datetime) -> Iterable[str] | None:
        if not (field := self._fields.published_at):
            return None
        self._check_fields([field])
        bounds = {"gte": start.isoformat(), "lt": end.isoformat(), "format": _ISO}
        query = self._within(field, {"range": {field: bounds}})
        first = {"query": query, "sort": ["_doc"], "_source": self._fields.id or False}

        def ask(scroll_id: str | None) -> tuple[Page, list[Hit]]:
            if scroll_id is None:
                return self._search(first, _PAGE, f"?scroll={_KEEP_SCROLL}")
            later = {"scroll": _KEEP_SCROLL, "scroll_id": scroll_id}
            return self.client.post("/_search/scroll", later, self._read)

        return self._listed(ask)

    def search(self, query: str, depth: int) -> list[str]:
        self._check_fields(texts := self._fields.texts)
        # Unlike `query_string`, `multi_match` gives no character a meaning.
        match = {"query": query[:LONGEST_QUERY], "lenient": True}
        each = [self._within(name, {"multi_match": match | {"fields": [name]}}) for name in texts]
        best = each[0] if len(each) == 1 else {"dis_max": {"queries": each}}
        body = {"query": best, "_source": self._fields.id or False}
        return self._usable(self._search(body, depth)[1])

    def _search(
        self, body: Json, size: int, params: str = "", *, counted: bool = False
    ) -> tuple[Page, list[Hit]]:
        size = min(size, self._window)

        def read(reply: Any) -> tuple[Page, list[Hit]]:
            page, hits = self._read(reply)
            if counted and (page.total is None or len(hits) < min(page.total, size)):
                raise BadReplyError("a partial reply, which leaves documents out")
            return page, hits

        sized = body | {"size": size} | ({"track_total_hits": True} if counted else {})
        try:
            return self.client.post(f"{self._path}/_search{params}", sized, read)
        except RejectedError as error:
            if not (told := _WINDOW.search(error.body)) or int(told[1]) >= size:
                raise
        self._window = int(told[1])
        notice(f"{self._index!r} gives {self._window:,} results a request (`max_result_window`).")
        return self._search(body, size, params, counted=counted)

    def _read(self, reply: Any) -> tuple[Page, list[Hit]]:
        require_whole(reply)
        total, hits, key = reply["hits"].get("total"), reply["hits"]["hits"], self._fields.id
        total = total["value"] if isinstance(total, dict) else total
        places = [f"{hit.get('_index')}/{hit['_id']}" for hit in hits]
        return Page(places, total, reply.get("_scroll_id")), [
            Hit(
                listed(self._mapper.value(hit.get("_source", {}), key)) if key else [hit["_id"]],
                dict(hit.get("_source", {})),
                hit.get("fields", {}).get(self._fields.published_at),
            )
            for hit in hits
        ]

    @cached_property
    def _contents(self) -> Json:
        """What to ask of a document. Whole top-level fields, as a dot may lead into JSON text."""
        names, date = self._fields.names, self._fields.published_at
        asked: Json = {"_source": sorted({*names, *(name.partition(".")[0] for name in names)})}
        if date and self._types.get(date, {""}) <= {"date", "date_nanos"}:
            asked["fields"] = [{"field": date, "format": _ISO}]  # the mapping says how to read it
        return asked

    def _within(self, name: str, query: Json) -> Json:
        """A query on a field of nested objects finds nothing unless it names them."""
        while name := name.rpartition(".")[0]:
            if "nested" in self._types.get(name, ()):
                query = {"nested": {"path": name, "query": query, "score_mode": "max"}}
        return query

    def _check_fields(self, names: Iterable[str]) -> None:
        """Refuse a slip of the pen, which would release empty fields."""
        known = set(self._types)
        for name in set(names) - known:
            leaves = known - {each.rpartition(".")[0] for each in known}
            if name.startswith(tuple(f"{leaf}." for leaf in leaves)):
                continue
            problem = f"The index {self._index!r} has no field {name!r}"
            needed = name in (self._fields.id, *self._fields.texts, self._fields.published_at)
            if needed or get_close_matches(name, known):
                raise InputError(f"{problem}. {one_of(name, known)}")
            # A detail may be stored without being indexed, and be rare.
            notice(f"{problem} in its mapping, and no document so far has it.")

    @cached_property
    def _types(self) -> dict[str, set[str]]:
        def read(reply: Any) -> dict[str, set[str]]:
            return {name: set(kinds) for name, kinds in reply["fields"].items() if name[0] != "_"}

        return self.client.get(f"{self._path}/_field_caps", {"fields": "*"}, read)
