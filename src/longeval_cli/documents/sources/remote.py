"""What the sources behind an HTTP service share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord, Fields, Mapper
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json
from longeval_cli.support.http import HttpClient, HttpError
from longeval_cli.support.ids import document_id, normal_form
from longeval_cli.support.terminal import bar, notice

LONGEST_QUERY = 300  # characters; search engines refuse a query of too many terms

_LISTINGS = 3


class RemoteSource(BaseDocumentSource):
    """It has no `version()`: the documents may change at any time."""

    def __init__(self, client: HttpClient, batch_size: int) -> None:
        self.client, self.batch_size = client, batch_size
        self._recipe = client.url


class Page(NamedTuple):
    ids: list[str]
    total: int | None
    scroll_id: str | None


class Hit(NamedTuple):
    ids: list[Any]  # a field may hold none, or several
    record: Json
    dates: list[str] | None = None  # as the engine reads them


class IndexSource(RemoteSource):
    """A search engine's index, at `path`."""

    kind: str

    def __init__(self, client: HttpClient, path: str, fields: Fields, batch_size: int) -> None:
        super().__init__(client, batch_size)
        self._path, self._index = path, unquote(path[1:])
        self._fields, self._mapper = fields, Mapper(fields)
        self._recipe = [self.kind, client.url, self._index, msgspec.to_builtins(fields)]
        self._told = False

    @abstractmethod
    def _find(self, values: list[str]) -> list[Hit]:
        """The documents with these ids: all, or else more of them than there are ids."""

    @abstractmethod
    def _example(self, name: str) -> Hit | None:
        """A document in which this field is indexed."""

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        # An index that was filled from a data frame may spell 12 as 12.0.
        values = [*document_ids, *(f"{n}.0" for n in document_ids if normal_form(f"{n}.0") == n)]
        hits, asked = self._find(values), set(values)
        found = [(str(doc), hit) for hit in hits for doc in dict.fromkeys(hit.ids)]
        found = [(doc, hit) for doc, hit in found if doc in asked or normal_form(doc) in asked]
        if len(dict(found)) < len(found) or len(hits) > len(values):
            raise InputError(
                f"{self._index!r} has several documents with one `{self._fields.id or '_id'}`, "
                f"among {some(document_ids)}. Name an index or an alias in which ids are unique."
            )
        documents = [self._document(doc, hit) for doc, hit in found]
        for name in sorted(self._mapper.unseen.copy()):
            self._require_stored(name)
        return documents

    def _document(self, doc_id: str, hit: Hit) -> DocumentRecord:
        try:
            return self._mapper.document(doc_id, hit.record, hit.dates)
        except ValueError as error:
            raise InputError(
                f"Document {shorten(doc_id)} of the index {self._index!r}: {error}. "
                "Check `fields` in the source file."
            ) from None

    def _require_stored(self, name: str) -> None:
        """Refuse a field that can be searched but not read, which would be released empty."""
        hit = self._example(name)
        dated = hit and hit.dates and name == self._fields.published_at
        if hit and not dated and self._mapper.value(hit.record, name) is None:
            raise InputError(
                f"The index {self._index!r} can search {name!r}, but does not store it: it is a "
                "multi-field, an alias, a copy, or excluded. Name the field that it is made from."
            )
        self._mapper.unseen.discard(name)

    def _usable(self, hits: Iterable[Hit]) -> list[str]:
        """The ids for a pool. A log cannot name the others, nor can a TREC file."""
        ids = []
        for value in (value for hit in hits for value in hit.ids):
            with suppress(ValueError):
                ids.append(document_id(value))
                continue
            if not self._told:
                self._told = True
                notice(f"Pools leave out ids that TREC files cannot carry, as {shorten(value)}.")
        return ids

    def _listed(self, ask: Callable[[str | None], tuple[Page, list[Hit]]]) -> set[str]:
        ids: set[str] = set()

        def turn(scroll_id: str | None) -> Page:
            page, hits = ask(scroll_id)
            ids.update(self._usable(hits))
            return page

        scrolled(self.client.url, turn)
        return ids


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def scrolled(url: str, ask: Callable[[str | None], Page]) -> Iterable[str]:
    """Every id of a scroll. A lost reply moves a scroll on, so a short listing begins again."""
    for _ in range(_LISTINGS):
        page = ask(None)
        ids, total = set(page.ids), page.total
        with bar("Listing", "documents", total) as progress:
            while page.ids and page.scroll_id:
                progress.update(len(page.ids))
                page = ask(page.scroll_id)
                if ids.issuperset(page.ids):  # the end, or a scroll that stands still
                    break
                ids.update(page.ids)
        if len(ids) >= (total or 0):
            return ids
    raise HttpError(f"{url} listed only {len(ids):,} of {total:,} documents. Try again later.")
