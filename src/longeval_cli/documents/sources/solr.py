"""Documents from a Solr core or collection."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from longeval_cli.documents.source import Fields
from longeval_cli.documents.sources.remote import LONGEST_QUERY, Hit, IndexSource, Page, listed
from longeval_cli.support.errors import InputError
from longeval_cli.support.http import BadReplyError, HttpClient, lucene_text, require_whole
from longeval_cli.support.terminal import notice

_PAGE = 5000


class SolrSource(IndexSource):
    kind = "solr"

    def __init__(self, client: HttpClient, path: str, fields: Fields, batch_size: int) -> None:
        self._key = fields.id or "id"
        super().__init__(client, path, replace(fields, id=self._key), batch_size)
        names = self._fields.names
        self._stored = sorted({*names, *(name.partition(".")[0] for name in names)})

    def _find(self, values: list[str]) -> list[Hit]:
        query = "{!terms f=$key separator=' ' v=$values}"  # an id may hold a comma, but no space
        asked = {"key": self._key, "values": " ".join(values), "fl": self._stored}
        return self._select(query, len(values) + 1, **asked)[1]

    def _example(self, name: str) -> Hit | None:
        if hits := self._select(f"{lucene_text(name)}:*", 1, fl=self._stored)[1]:
            return hits[0]
        problem = f"No document of {self._index!r} has the field {name!r}"
        if name not in self._fields.detail_fields.values():
            raise InputError(f"{problem}. Check `fields` in the source file.")
        notice(f"{problem}.")
        return None

    def iter_published_ids(self, start: datetime, end: datetime) -> Iterable[str] | None:
        if not (field := self._fields.published_at):
            return None
        first, last = (f"{when.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for when in (start, end))
        query, unique = f"{lucene_text(field)}:[{first} TO {last}}}", self._key
        if unique != "id":
            path = f"{self._path}/schema/uniquekey"
            unique = self.client.get(path, {}, lambda reply: str(reply["uniqueKey"]))
        order = {"sort": f"{unique} asc", "fl": [self._key, unique]}

        def ask(cursor: str | None) -> tuple[Page, list[Hit]]:
            page, hits = self._select(query, _PAGE, cursorMark=cursor or "*", **order)
            return page._replace(ids=[str(hit.record[unique]) for hit in hits]), hits

        return self._listed(ask)

    def search(self, query: str, depth: int) -> list[str]:
        words = lucene_text(query[:LONGEST_QUERY]).strip()
        asked = {"defType": "edismax", "qf": " ".join(self._fields.texts), "fl": self._key}
        return self._usable(self._select(words, depth, **asked)[1]) if words else []

    def _select(self, query: str, rows: int, **more: Any) -> tuple[Page, list[Hit]]:
        def read(reply: Any) -> tuple[Page, list[Hit]]:
            require_whole(reply)
            docs, total = reply["response"]["docs"], reply["response"]["numFound"]
            if "cursorMark" not in more and len(docs) < min(total, rows):
                raise BadReplyError("a partial reply, which leaves documents out")
            hits = [Hit(listed(self._mapper.value(doc, self._key)), doc) for doc in docs]
            return Page([], total, reply.get("nextCursorMark")), hits

        params = {"q": query, "rows": rows, "defType": "lucene", "omitHeader": False, **more}
        path = f"{self._path}/select?wt=json&expandMacros=false"
        return self.client.post(path, {"params": params}, read)
