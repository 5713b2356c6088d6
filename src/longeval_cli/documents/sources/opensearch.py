"""Documents from an OpenSearch or Elasticsearch index, by their `_id`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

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
from longeval_cli.errors import InputError, one_of, shorten
from longeval_cli.files import Json
from longeval_cli.http import BadReplyError, HttpClient, HttpError
from longeval_cli.progress import notice

_PAGE = 5000
_KEEP_SCROLL = "5m"
_LASTING_ERRORS = (
    "index_closed_exception",
    "index_not_found_exception",
    "illegal_argument_exception",  # an alias of several indices
    "routing_missing_exception",
    "security_exception",
)


class OpenSearchSource(RemoteSource):
    def __init__(self, client: HttpClient, index: str, fields: Fields, batch_size: int) -> None:
        super().__init__(client, batch_size)
        self._index, self._fields, self._mapper = index, fields, Mapper(fields)
        self._path = f"/{quote(index, safe='')}"
        self._recipe = ["opensearch", client.url, index, msgspec.to_builtins(fields)]

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        answers: dict[str, Json | None] = {}  # kept from attempt to attempt

        def read(reply: Any) -> None:
            problem = "it leaves documents out"
            for entry in reply["docs"]:
                if error := entry.get("error"):
                    problem = self.client.quote(error.get("reason") or error)
                    if error.get("type") in _LASTING_ERRORS:
                        raise HttpError(f"The index {self._index!r} cannot be read: {problem}")
                elif entry.get("found") is False:
                    answers[entry["_id"]] = None
                elif entry.get("found") is True:
                    answers[entry["_id"]] = dict(entry["_source"])
            if not answers.keys() >= set(document_ids):
                raise BadReplyError(f"a partial reply, {problem}")

        # Whole top-level fields, since a dot may also lead into JSON text.
        names = self._fields.names
        includes = ",".join(sorted({*names, *(name.partition(".")[0] for name in names)}))
        path = f"{self._path}/_mget?{urlencode({'_source_includes': includes})}"
        with failing_alone():
            self.client.post(path, {"ids": list(document_ids)}, read)
            found = ((doc, answers[doc]) for doc in document_ids)
            documents = [self._document(doc, record) for doc, record in found if record is not None]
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
    if reply.get("timed_out") or reply.get("_shards", {}).get("failed"):
        raise BadReplyError("a partial reply, as some shards did not answer")
    total = reply["hits"].get("total")
    return Page(
        [hit["_id"] for hit in reply["hits"]["hits"]],
        total["value"] if isinstance(total, dict) else total,
        reply.get("_scroll_id"),
    )
