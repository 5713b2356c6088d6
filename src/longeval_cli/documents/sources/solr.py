"""Documents from a Solr core or collection."""

from datetime import UTC, datetime
from typing import Any

from longeval_cli.documents.sources.remote import LONGEST_QUERY, Hit, IndexSource, Page
from longeval_cli.support.errors import InputError
from longeval_cli.support.http import BadReplyError, lucene_text, require_whole
from longeval_cli.support.terminal import notice

_PAGE = 5000


class SolrSource(IndexSource):
    id_field = "id"

    def _find(self, values: list[str]) -> list[Hit]:
        query = "{!terms f=$key separator=' ' v=$values}"  # an id may hold a comma, but no space
        return self._select(query, len(values) + 1, key=self._key, values=" ".join(values)).hits

    def _example(self, name: str) -> list[Hit]:
        if not (hits := self._select(f"{lucene_text(name)}:*", 1).hits):
            problem = f"No document of {self._index!r} has the field {name!r}"
            if name not in self._fields.detail_fields.values():
                raise InputError(f"{problem}. Check `fields` in the source file.")
            notice(f"{problem}.")
        return hits

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str] | None:
        if not (field := self._fields.published_at):
            return None
        first, last = (f"{when.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for when in (start, end))
        query, unique = f"{lucene_text(field)}:[{first} TO {last}}}", self._key
        if unique != "id":
            path = f"{self._path}/schema/uniquekey"
            unique = self.client.get(path, {}, lambda reply: str(reply["uniqueKey"]))
        order = {"sort": f"{unique} asc", "fl": [self._key, unique]}
        return self._listed(
            lambda cursor: self._select(query, _PAGE, unique, cursorMark=cursor or "*", **order)
        )

    def search(self, query: str, depth: int) -> list[str]:
        words = lucene_text(query[:LONGEST_QUERY]).strip()
        asked = {"defType": "edismax", "qf": " ".join(self._fields.texts), "fl": self._key}
        return self._usable(self._select(words, depth, **asked).hits) if words else []

    def _select(self, query: str, rows: int, unique: str = "id", **more: Any) -> Page:
        def read(reply: Any) -> Page:
            require_whole(reply)
            docs, total = reply["response"]["docs"], reply["response"]["numFound"]
            if "cursorMark" not in more and len(docs) < min(total, rows):
                raise BadReplyError("a partial reply, which leaves documents out")
            hits = [Hit(str(doc.get(unique)), self._ids_in(doc), doc) for doc in docs]
            return Page(hits, total, reply.get("nextCursorMark"))

        usual = {"defType": "lucene", "omitHeader": False, "fl": self._fields.roots}
        path = f"{self._path}/select?wt=json&expandMacros=false"
        return self.client.post(path, {"params": {"q": query, "rows": rows} | usual | more}, read)
