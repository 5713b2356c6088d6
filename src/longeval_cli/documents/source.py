"""What a document source implements, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from longeval_cli.support.errors import LongevalError, shorten
from longeval_cli.support.files import fingerprint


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
        for name in ("title", "abstract", "full_text"):
            if not isinstance(text := getattr(self, name), str | None):
                raise ValueError(f"`{name}` should be text, not {shorten(text)}")
        when = self.published_at
        if when is not None and not (isinstance(when, datetime) and when.tzinfo):
            raise ValueError(
                "`published_at` should be a datetime with a time zone, such as tzinfo=UTC, "
                f"not {shorten(when)}"
            )
        if not isinstance(self.details, Mapping):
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
