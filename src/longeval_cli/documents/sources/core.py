"""Works from the CORE API, version 3, as other clients describe it. See docs/sources.md."""

import re
import unicodedata
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from longeval_cli.documents.source import DocumentRecord, to_date, to_text
from longeval_cli.documents.sources.remote import (
    LONGEST_QUERY,
    Page,
    RemoteSource,
    scrolled,
)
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
        ids = list(filter(_is_work_id, document_ids))
        if not ids:
            return []
        params = {"q": " OR ".join(f"id:{doc}" for doc in ids), "limit": len(ids)}
        return self.client.get(_SEARCH, params, lambda reply: [*map(_document, _works(reply))])

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        last = end - timedelta(microseconds=1)
        query = f"publishedDate>={start.date()} AND publishedDate<={last.date()}"
        inside = set()  # CORE compares whole days

        def read(reply: Any) -> Page:
            for work in reply["results"]:
                if (published := _published(work)) and start <= published < end:
                    inside.add(str(work["id"]))
            ids = [str(work["id"]) for work in reply["results"]]
            return Page(ids, _total(reply), reply.get("scrollId"))

        def ask(scroll_id: str | None) -> Page:
            params = {"q": query, "limit": PAGE, "scroll": "true", **_IDS_ONLY}
            later = {"scrollId": scroll_id} if scroll_id else {}
            return self.client.get(_SEARCH, params | later, read)

        return sorted(inside.intersection(scrolled(self.client.url, ask)))

    def negative_candidate_ids(self, relevant_ids: Set[str]) -> list[str]:
        """Each id's successor, as LongEval-Sci has it."""
        return [str(int(doc) + 1) for doc in relevant_ids if _is_work_id(doc)]

    def search(self, query: str, depth: int) -> list[str]:
        if depth > _DEEPEST:
            raise InputError(f"CORE gives {_DEEPEST:,} results at most. Lower `retrieved_depth`.")
        words = plain_words(query[:LONGEST_QUERY])
        ids: list[str] = []
        while words and len(ids) < depth:
            ids += (page := self._ranked(words, len(ids), limit := min(PAGE, depth - len(ids))))
            if len(page) < limit:
                break
        return ids

    def _ranked(self, words: str, offset: int, limit: int) -> list[str]:
        return self.client.get(
            _SEARCH,
            {"q": words, "offset": offset, "limit": limit, **_IDS_ONLY},
            lambda reply: [str(work["id"]) for work in _works(reply, limit, offset)],
        )


def plain_words(query: str) -> str:
    """The query without anything that CORE's query language reads as an operator."""
    folded = unicodedata.normalize("NFKC", query).lower()
    kept = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in folded)
    return " ".join(word for word in kept.split() if word not in ("and", "or", "not"))


def _total(reply: Any) -> int | None:
    total = reply.get("totalHits")
    return None if total is None else int(total)


def _works(reply: Any, limit: int = _DEEPEST, offset: int = 0) -> list[Json]:
    """A missing work is just absent, so only the count tells a partial reply from a whole one."""
    works = list(reply["results"])
    if len(works) < (due := min(limit, (_total(reply) or 0) - offset)):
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
        str(work["id"]),
        to_text(work.get("title")),
        to_text(work.get("abstract")),
        None if full_text == _WITHHELD else full_text,
        _published(work),
        details,
    )
