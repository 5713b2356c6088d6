"""What a document source implements, how it is asked, and how its fields become a document."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

from longeval_cli.config.settings import Settings
from longeval_cli.store.bulk import chunks
from longeval_cli.support import plugins
from longeval_cli.support.errors import LongevalError, PluginError, shorten
from longeval_cli.support.files import fingerprint
from longeval_cli.support.http import RequestFailedError
from longeval_cli.support.ids import document_id
from longeval_cli.support.sheets import column_key
from longeval_cli.support.tabular import ABSENT, RawRecord, Unreadable, is_null, picker
from longeval_cli.support.times import to_datetime, to_micros
from longeval_cli.support.workers import in_parallel, retried

T = TypeVar("T")

DATE_KEYS = ("publisheddate", "publishedat", "publicationdate")  # as `field_key` gives them


class DocumentSourceError(LongevalError):
    """A failure that may pass, such as a time-out. The batch is tried again."""


@dataclass(frozen=True)
class DocumentRecord:
    """One document. `details` are released beside the texts; `published_at` is not."""

    id: str
    title: str | None = None
    abstract: str | None = None
    full_text: str | None = None
    published_at: datetime | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ValueError(f"a document's id should be non-empty text, not {shorten(self.id)}")
        texts = ("title", self.title), ("abstract", self.abstract), ("full_text", self.full_text)
        for name, text in texts:
            if text is not None and not isinstance(text, str):
                raise ValueError(f"`{name}` should be text, not {shorten(text)}")
        when = self.published_at
        if when is not None and not (isinstance(when, datetime) and when.tzinfo):
            raise ValueError(
                "`published_at` should be a datetime with a time zone, such as tzinfo=UTC, "
                f"not {shorten(when)}"
            )
        if not isinstance(self.details, (dict, Mapping)):
            raise ValueError(f"`details` should be a dict, not {shorten(self.details)}")


class BaseDocumentSource(ABC):
    """Gives documents by id. Only `fetch_batch` is required."""

    batch_size: int = 10
    attempts: int = 3  # per batch and run
    retry_seconds: float = 1.0  # the first wait; each later one is twice as long
    _recipe: object = None

    @abstractmethod
    def fetch_batch(self, document_ids: Sequence[str]) -> Iterable[DocumentRecord]:
        """The documents with these ids. Several threads may call this at once.

        An id that is not returned counts as missing. `DocumentSourceError` fails only this batch;
        any other exception stops the run.
        """

    def iter_published_ids(self, start: datetime, end: datetime) -> Iterable[str] | None:
        """The ids published in [start, end), or None if the source cannot list them."""
        return None

    def negative_candidate_ids(self, relevant_ids: Set[str]) -> Iterable[str] | None:
        """Ids that are unlikely to be relevant, or None to use those that the searches showed."""
        return None

    def search(self, query: str, depth: int) -> Iterable[str] | None:
        """The best `depth` ids for a query as a user typed it, or None if it cannot search."""
        return None

    def all_ids(self) -> Iterable[str] | None:
        """The id of every document, or None if the source cannot be taken whole."""
        return None

    def version(self) -> str | None:
        """Text that changes whenever the data does, or None if that cannot be known."""
        return None


def recipe(source: BaseDocumentSource) -> str:
    """A digest of the settings that can affect what the source gives, and not of its data.

    For a plug-in that is its code. Time-outs, batch sizes, secrets and file names do not count.
    """
    return fingerprint(source._recipe)


Reply = list[DocumentRecord] | DocumentSourceError


def fetch_all(
    source: BaseDocumentSource, ids: Iterable[str], max_workers: int
) -> Generator[tuple[list[str], Reply]]:
    """Each batch with its reply. One that keeps failing costs only itself."""

    def ask(batch: list[str]) -> Reply:
        with plugins.guard():
            try:
                return patiently(source, lambda: _records(source.fetch_batch(list(batch))))
            except (DocumentSourceError, RequestFailedError) as error:
                return DocumentSourceError(str(error))

    return in_parallel(ask, chunks(ids, source.batch_size), max_workers)


def patiently(source: BaseDocumentSource, call: Callable[[], T]) -> T:
    """Retry a plug-in. A service's client retries its own requests, and raises other errors."""
    return retried(call, DocumentSourceError, source.attempts, source.retry_seconds, "The source")


def listed_ids(hook: Callable[..., Iterable[object] | None], *arguments: object) -> set[str] | None:
    """The ids that a source's optional method gives, checked, or None if it lacks the method."""
    with plugins.guard():
        if (values := hook(*arguments)) is None:
            return None
        values = list(values)  # a generator's own errors are not about ids
    try:
        return set(map(document_id, values))
    except ValueError as error:
        raise PluginError(f"The source's `{hook.__name__}` gave a bad id: {error}.") from None


def _records(reply: object) -> list[DocumentRecord]:
    reply = list(reply) if isinstance(reply, Iterable) else reply
    if isinstance(reply, list) and all(isinstance(each, DocumentRecord) for each in reply):
        return reply
    raise PluginError(
        "The source's `fetch_batch` should return a list of DocumentRecord, "
        f"not {shorten(reply)}. Leave out the documents that are missing."
    )


class Fields(Settings, frozen=True):
    """The `fields` of a source file. Only what it names is released."""

    id: str | None = None
    title: str | None = None
    abstract: str | None = None
    full_text: str | None = None
    published_at: str | None = None
    details: tuple[str, ...] | dict[str, str] = ()

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.title, self.abstract, self.full_text) if name]

    @property
    def detail_fields(self) -> dict[str, str]:
        """By the name under which each is released."""
        return self.details if isinstance(self.details, dict) else {n: n for n in self.details}

    @property
    def names(self) -> list[str]:
        named = (self.id, *self.texts, self.published_at, *self.detail_fields.values())
        return list(dict.fromkeys(filter(None, named)))

    @property
    def roots(self) -> list[str]:
        """The names, and the top-level fields that hold them, as a dot may lead into JSON text."""
        return sorted({*self.names, *(name.partition(".")[0] for name in self.names)})


class Mapper:
    """Turns records into documents, and notes which fields no record has had yet."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._pickers = {name: picker(name) for name in fields.names}
        self.unseen = set(fields.names)

    def value(self, record: RawRecord, name: str | None) -> Any:
        if name is None or (value := self._pickers[name](record)) is ABSENT:
            return None
        if isinstance(value, Unreadable):
            raise ValueError(f"`{name}`: {value.detail}")
        self.unseen.discard(name)
        return (
            [None if item is ABSENT else item for item in value] if type(value) is list else value
        )

    def document(self, doc_id: str, record: RawRecord, dates: object = None) -> DocumentRecord:
        fields = self._fields
        return DocumentRecord(
            doc_id,
            to_text(self.value(record, fields.title)),
            to_text(self.value(record, fields.abstract)),
            to_text(self.value(record, fields.full_text)),
            to_date(dates or self.value(record, fields.published_at)),
            {key: self.value(record, name) for key, name in fields.detail_fields.items()},
        )


@lru_cache(1024)
def field_key(name: str) -> str:
    """The same for `fullText`, `full_text` and `Full text`."""
    return name if name[:1] == "_" else column_key(name).replace("_", "")


def date_values(record: Mapping[str, T]) -> list[T]:
    """What the usual fields for a publication date hold, the best first."""
    return [record[name] for key in DATE_KEYS for name in record if field_key(name) == key]


def to_text(value: object) -> str | None:
    """A field's text. The items of a list are its lines."""
    if value is None or type(value) is str:
        return value or None
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(to_text, value))) or None
    if isinstance(value, dict | bytes):
        raise ValueError(f"{shorten(value)} should be text")
    return None if value != value else str(value) or None


def to_date(value: object) -> datetime | None:
    """A publication date. A year or a month stands for its first day, a list for its earliest."""
    return _known_date(value) if type(value) is str else _date(value)


def _date(value: object) -> datetime | None:
    if isinstance(value, list | tuple):
        return min(filter(None, map(to_date, value)), default=None)
    if is_null(value) or value in (0, "0"):
        return None
    # 2024 and 20240301 are not epoch seconds. A data frame with gaps writes the year as 2024.0.
    if partial := re.fullmatch(r"(\d{4})(?:[-/](\d\d)|\.0)?", str(value)):
        value = f"{partial[1]}-{partial[2] or '01'}-01"
    elif re.fullmatch(r"[12]\d{7}", str(value)):
        value = str(value)
    elif re.fullmatch(r"\d{1,7}(\.\d+)?", str(value)):  # a spreadsheet's day number, not 1970
        raise ValueError(f"the date {shorten(value)} is a number. Write it as in 2025-03-01")
    try:
        return to_datetime(to_micros(value))
    except (ValueError, OverflowError):
        raise ValueError(f"{shorten(value)} is not a date such as 2025-03-01") from None


_known_date = lru_cache(2**16)(_date)  # many documents share a day
