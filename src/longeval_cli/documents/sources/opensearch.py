"""Documents from an OpenSearch or Elasticsearch index, by their `_id`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import quote

import msgspec

from longeval_cli.documents.source import DocumentRecord
from longeval_cli.documents.sources.fields import Fields, Mapper
from longeval_cli.documents.sources.remote import (
    LONGEST_QUERY,
    Page,
    RemoteSource,
    failing_alone,
    scrolled,
)
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.files import Json
from longeval_cli.support.http import BadReplyError, HttpClient
from longeval_cli.support.ids import normal_form
from longeval_cli.support.progress import notice

_PAGE = 5000
_MOST_HITS = 10_000  # of one search, by default
_KEEP_SCROLL = "5m"


class OpenSearchSource(RemoteSource):
    def __init__(self, client: HttpClient, index: str, fields: Fields, batch_size: int) -> None:
        super().__init__(client, batch_size)
        self._index, self._fields, self._mapper = index, fields, Mapper(fields)
        self._path = f"/{quote(index, safe='')}"
        self._recipe = ["opensearch", client.url, index, msgspec.to_builtins(fields)]

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        def read(reply: Any) -> list[tuple[str, Json]]:
            ids, total, _ = _page(reply)
            if len(set(ids)) < len(ids) or (total or 0) > len(values):
                raise InputError(
                    f"{self._index!r} has several documents with one `_id`, among "
                    f"{some(document_ids)}. Name an index or an alias in which ids are unique."
                )
            if len(ids) != total:
                raise BadReplyError("a partial reply, which leaves documents out")
            return [(hit["_id"], dict(hit["_source"])) for hit in reply["hits"]["hits"]]

        # Whole top-level fields, since a dot may also lead into JSON text.
        names = self._fields.names
        # An index that was filled from a data frame may spell 12 as 12.0.
        values = [*document_ids, *(f"{n}.0" for n in document_ids if normal_form(f"{n}.0") == n)]
        body = {
            "query": {"ids": {"values": values}},  # `_mget` ignores an alias's filter
            "size": min(len(values), _MOST_HITS),
            "track_total_hits": True,
            "_source": sorted({*names, *(name.partition(".")[0] for name in names)}),
        }
        with failing_alone():
            found = self.client.post(f"{self._path}/_search", body, read)
            documents = [self._document(doc, record) for doc, record in found]
            self._check_fields(sorted(self._mapper.unseen.copy()))
        return documents

    def iter_published_ids(self, start: datetime, end: datetime) -> Iterable[str] | None:
        if not (field := self._fields.published_at):
            return None
        bounds = {"gte": start.isoformat(), "lt": end.isoformat()}
        query = {"range": {field: bounds | {"format": "strict_date_optional_time"}}}
        first = {"query": query, "size": _PAGE, "sort": ["_doc"], "_source": False}

        def ask(scroll_id: str | None) -> Page:
            if scroll_id is None:
                return self.client.post(f"{self._path}/_search?scroll={_KEEP_SCROLL}", first, _page)
            later = {"scroll": _KEEP_SCROLL, "scroll_id": scroll_id}
            return self.client.post("/_search/scroll", later, _page)

        self._check_fields([field])
        return scrolled(self.client.url, ask)

    def search(self, query: str, depth: int) -> list[str]:
        # Unlike `query_string`, `multi_match` gives no character a meaning.
        match = {"query": query[:LONGEST_QUERY], "fields": self._fields.texts, "lenient": True}
        body = {"query": {"multi_match": match}, "size": depth, "_source": False}
        self._check_fields(self._fields.texts)
        return self.client.post(f"{self._path}/_search", body, _page).ids

    def _document(self, doc_id: str, record: Json) -> DocumentRecord:
        try:
            return self._mapper.document(doc_id, record)
        except ValueError as error:
            raise InputError(
                f"Document {shorten(doc_id)} of the index {self._index!r}: {error}. "
                "Check `fields` in the source file."
            ) from None

    def _check_fields(self, names: Iterable[str]) -> None:
        """Refuse a slip of the pen, which would release empty fields."""
        for name in names:
            known = self._indexed_fields
            leaves = known - {each.rpartition(".")[0] for each in known}
            if name in known or name.startswith(tuple(f"{leaf}." for leaf in leaves)):
                continue
            problem = f"The index {self._index!r} has no field {name!r}"
            needed = name in (*self._fields.texts, self._fields.published_at)
            if needed or get_close_matches(name, known):
                raise InputError(f"{problem}. {one_of(name, known)}")
            # A detail may be stored without being indexed, and be rare.
            notice(f"{problem} in its mapping, and no document so far has it.")
            self._mapper.unseen.discard(name)

    @cached_property
    def _indexed_fields(self) -> set[str]:
        path = f"{self._path}/_field_caps"
        names = self.client.get(path, {"fields": "*"}, lambda reply: set(reply["fields"]))
        return {name for name in names if not name.startswith("_")}


def _page(reply: Any) -> Page:
    shards = reply.get("_shards", {})
    silent = shards.get("successful", 0) < shards.get("total", 0)  # not always counted as failed
    if reply.get("timed_out") or shards.get("failed") or silent:
        raise BadReplyError("a partial reply, as some shards did not answer")
    total = reply["hits"].get("total")
    return Page(
        [hit["_id"] for hit in reply["hits"]["hits"]],
        total["value"] if isinstance(total, dict) else total,
        reply.get("_scroll_id"),
    )
