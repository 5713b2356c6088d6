"""What the sources behind an HTTP service share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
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


class Hit(NamedTuple):
    key: str  # tells it from the others of a listing
    ids: list[Any]  # a field may hold none, or several
    record: Json
    dates: list[str] | None = None  # as the engine reads them


class Page(NamedTuple):
    hits: list[Hit]
    total: int | None
    scroll_id: str | None


class RemoteSource(BaseDocumentSource):
    """It has no `version()`: the documents may change at any time."""

    _told = False

    def __init__(self, client: HttpClient, batch_size: int) -> None:
        self.client, self.batch_size = client, batch_size
        self._recipe = client.url

    def _usable(self, hits: Iterable[Hit]) -> list[str]:
        """The ids for a pool. A log cannot name the others, nor can a TREC file."""
        ids = []
        for value in (value for hit in hits for value in hit.ids):
            try:
                ids.append(document_id(value))
            except ValueError:
                if not self._told:
                    notice(f"Pools leave out ids that TREC files cannot hold, as {shorten(value)}.")
                self._told = True
        return ids

    def _listed(self, ask: Callable[[str | None], Page]) -> list[str]:
        """Every id of a scroll. A lost reply moves a scroll on, so a short listing begins again."""
        for _ in range(_LISTINGS):
            page, keys, ids = ask(None), set[str](), set[str]()
            with bar("Listing", "documents", total := page.total or 0) as progress:
                while new := {hit.key for hit in page.hits} - keys:  # a scroll may stand still
                    keys |= new
                    ids.update(self._usable(page.hits))
                    progress.update(len(new))
                    page = ask(page.scroll_id) if page.scroll_id else page
            if len(keys) >= total:
                return sorted(ids)
        raise HttpError(
            f"{self.client.url} listed only {len(keys):,} of {total:,} documents. Try again later."
        )


class IndexSource(RemoteSource):
    """A search engine's index, at `path`."""

    id_field: str  # unless `fields` names another

    def __init__(self, client: HttpClient, path: str, fields: Fields, batch_size: int) -> None:
        super().__init__(client, batch_size)
        self._path, self._index, self._key = path, unquote(path[1:]), fields.id or self.id_field
        fields = msgspec.structs.replace(fields, id=None if self._key == "_id" else self._key)
        self._fields, self._mapper = fields, Mapper(fields)
        self._recipe = [self.id_field, client.url, self._index, msgspec.to_builtins(fields)]

    @abstractmethod
    def _find(self, values: list[str]) -> list[Hit]:
        """The documents with these ids: all, or else more of them than there are ids."""

    @abstractmethod
    def _example(self, name: str) -> list[Hit]:
        """A document in which this field is indexed, if there is one."""

    def _ids_in(self, record: Json) -> list[Any]:
        value = self._mapper.value(record, self._key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        # An index that was filled from a data frame may spell 12 as 12.0.
        values = [*document_ids, *(f"{n}.0" for n in document_ids if normal_form(f"{n}.0") == n)]
        hits, asked = self._find(values), set(values)
        found = [(str(doc), hit) for hit in hits for doc in dict.fromkeys(hit.ids)]
        found = [(doc, hit) for doc, hit in found if doc in asked or normal_form(doc) in asked]
        if len(dict(found)) < len(found) or len(hits) > len(values):
            raise InputError(
                f"{self._index!r} has several documents with one `{self._key}`, "
                f"among {some(document_ids)}. Name an index or an alias in which ids are unique."
            )
        documents = []
        for doc, hit in found:
            try:
                documents.append(self._mapper.document(doc, hit.record, hit.dates))
            except ValueError as error:
                raise InputError(
                    f"Document {shorten(doc)} of the index {self._index!r}: {error}. "
                    "Check `fields` in the source file."
                ) from None
        for name in sorted(self._mapper.unseen.copy()):
            self._require_stored(name)
        return documents

    def _require_stored(self, name: str) -> None:
        """Refuse a field that can be searched but not read, which would be released empty."""
        for hit in self._example(name):
            dated = hit.dates and name == self._fields.published_at
            if not dated and self._mapper.value(hit.record, name) is None:
                raise InputError(
                    f"The index {self._index!r} can search {name!r}, but does not store it: it is "
                    "a multi-field, an alias, a copy, or excluded. Name the field it is made from."
                )
        self._mapper.unseen.discard(name)
