"""Works from the CORE API, version 3, as other clients describe it. See docs/sources.md."""

import re
import unicodedata
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from longeval_cli.documents.source import DocumentRecord, to_date, to_text
from longeval_cli.documents.sources.remote import LONGEST_QUERY, Hit, Page, RemoteSource
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json
from longeval_cli.support.http import BadReplyError

URL = "https://api.core.ac.uk/v3"
PAGE = 100

_SEARCH = "/search/works/"  # without the last slash, the answer is a redirect
_DEEPEST = 10_000
_WITHHELD = "Not available for public API users."
_IDS_ONLY = {"exclude": "fullText"}
_PLAIN = ("createdDate", "updatedDate", "publishedDate", "doi", "arxivId", "pubmedId", "magId")

_is_work_id = re.compile("[0-9]{1,18}").fullmatch


class CoreSource(RemoteSource):
    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        # CORE has no other ids, and any other text could alter the query.
        if not (ids := list(filter(_is_work_id, document_ids))):
            return []
        params = {"q": " OR ".join(f"id:{doc}" for doc in ids), "limit": len(ids)}
        return self.client.get(_SEARCH, params, lambda reply: [*map(_document, _works(reply))])

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        last = end - timedelta(microseconds=1)
        query = f"publishedDate>={start.date()} AND publishedDate<={last.date()}"
        params = {"q": query, "limit": PAGE, "scroll": "true", **_IDS_ONLY}

        def hit(work: Json) -> Hit:
            published = _published(work)  # CORE compares whole days
            inside = published and start <= published < end
            return Hit(str(work["id"]), [work["id"]] if inside else [], work)

        def read(reply: Any) -> Page:
            return Page([*map(hit, reply["results"])], _total(reply), reply.get("scrollId"))

        def ask(scroll_id: str | None) -> Page:
            later = {"scrollId": scroll_id} if scroll_id else {}
            return self.client.get(_SEARCH, params | later, read)

        return self._listed(ask)

    def negative_candidate_ids(self, relevant_ids: Set[str]) -> list[str]:
        """Each id's successor, as LongEval-Sci has it."""
        return [str(int(doc) + 1) for doc in relevant_ids if _is_work_id(doc)]

    def search(self, query: str, depth: int) -> list[str]:
        if depth > _DEEPEST:
            raise InputError(f"CORE gives {_DEEPEST:,} results at most. Lower `retrieved_depth`.")
        asked = {"q": plain_words(query[:LONGEST_QUERY]), **_IDS_ONLY}
        works: list[Json] = []
        while asked["q"] and len(works) < depth:
            span = {"offset": len(works), "limit": min(PAGE, depth - len(works))}
            works += (page := self.client.get(_SEARCH, asked | span, partial(_works, **span)))
            if len(page) < span["limit"]:
                break
        return [work["id"] for work in works]


def plain_words(query: str) -> str:
    """The query without anything that CORE's query language reads as an operator."""
    folded = unicodedata.normalize("NFKC", query).lower()
    kept = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in folded)
    return " ".join(word for word in kept.split() if word not in ("and", "or", "not"))


def _total(reply: Any) -> int:
    return int(reply.get("totalHits") or 0)


def _works(reply: Any, limit: int = _DEEPEST, offset: int = 0) -> list[Json]:
    """A missing work is just absent, so only the count tells a partial reply from a whole one."""
    works = [work | {"id": str(work["id"])} for work in reply["results"]]
    if len(works) < (due := min(limit, _total(reply) - offset)):
        raise BadReplyError(f"a partial reply, with {len(works)} of {due} works")
    return works


def _published(work: Json) -> datetime | None:
    for key in ("publishedDate", "yearPublished"):
        with suppress(ValueError):  # harvested metadata, which the user cannot mend
            if published := to_date(work.get(key)):
                return published
    return None


def _document(work: Json) -> DocumentRecord:
    full_text = to_text(work.get("fullText"))
    details = {
        **{key: to_text(work.get(key)) for key in _PLAIN},
        "authors": [{"name": author.get("name")} for author in work.get("authors") or ()],
        "oaiIds": work.get("oaiIds") or [],
        "links": [
            {"type": link.get("type"), "url": link.get("url")} for link in work.get("links") or ()
        ],
    }
    return DocumentRecord(
        work["id"],
        to_text(work.get("title")),
        to_text(work.get("abstract")),
        None if full_text == _WITHHELD else full_text,
        _published(work),
        details,
    )
