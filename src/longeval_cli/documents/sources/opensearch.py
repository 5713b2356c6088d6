"""Documents from an OpenSearch or Elasticsearch index."""

import re
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from longeval_cli.documents.sources.remote import LONGEST_QUERY, Hit, IndexSource, Page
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
    id_field = "_id"
    _window = 2**31  # the index's `max_result_window`, once a refusal has told it

    def _find(self, values: list[str]) -> list[Hit]:
        # Not `_mget`, which ignores an alias's filter.
        query = self._having(values) if self._fields.id else {"ids": {"values": values}}
        size = len(values) + 1
        body = {"query": query, **self._contents, "track_total_hits": True}
        hits, total, _ = self._search(body, size)
        if len(hits) in (total, size):
            return hits
        half = len(values) // 2  # the window is too small for them all
        return self._find(values[:half]) + self._find(values[half:]) if half else hits * 2

    def _having(self, values: list[str]) -> Json:
        self._check_fields([name := self._key])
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

    def _example(self, name: str) -> list[Hit]:
        self._check_fields([name])
        query = self._within(name, {"exists": {"field": name}})
        body = {"query": query, **self._contents}
        return self._search(body, 1).hits if name in self._types else []

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str] | None:
        if not (field := self._fields.published_at):
            return None
        self._check_fields([field])
        bounds = {"gte": start.isoformat(), "lt": end.isoformat(), "format": _ISO}
        query = self._within(field, {"range": {field: bounds}})
        first = {"query": query, "sort": ["_doc"], "_source": self._fields.id or False}

        def ask(scroll_id: str | None) -> Page:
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
        return self._usable(self._search(body, depth).hits)

    def _search(self, body: Json, size: int, params: str = "") -> Page:
        size = min(size, self._window)

        def read(reply: Any) -> Page:
            hits, total, _ = page = self._read(reply)
            if "track_total_hits" in body and (total is None or len(hits) < min(total, size)):
                raise BadReplyError("a partial reply, which leaves documents out")
            return page

        try:
            return self.client.post(f"{self._path}/_search{params}", body | {"size": size}, read)
        except RejectedError as error:
            if not (told := _WINDOW.search(error.body)) or int(told[1]) >= size:
                raise
        self._window = int(told[1])
        notice(f"{self._index!r} gives {self._window:,} results a request (`max_result_window`).")
        return self._search(body, size, params)

    def _read(self, reply: Any) -> Page:
        require_whole(reply)
        total, hits = reply["hits"].get("total"), []
        for hit in reply["hits"]["hits"]:
            record = dict(hit.get("_source", {}))
            ids = self._ids_in(record) if self._fields.id else [hit["_id"]]
            dates = hit.get("fields", {}).get(self._fields.published_at)
            hits.append(Hit(f"{hit.get('_index')}/{hit['_id']}", ids, record, dates))
        total = total["value"] if isinstance(total, dict) else total
        return Page(hits, total, reply.get("_scroll_id"))

    @cached_property
    def _contents(self) -> Json:
        """What to ask of a document."""
        asked: Json = {"_source": self._fields.roots}
        date = self._fields.published_at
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
