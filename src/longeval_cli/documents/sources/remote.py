"""What the sources behind an HTTP service share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from longeval_cli.documents.source import BaseDocumentSource, DocumentSourceError
from longeval_cli.support.http import HttpClient, HttpError, RequestFailedError
from longeval_cli.support.progress import bar

LONGEST_QUERY = 300  # characters; search engines refuse a query of too many terms

_LISTINGS = 3


class RemoteSource(BaseDocumentSource):
    """It has no `version()`: the documents may change at any time."""

    attempts = 1  # the client retries each request

    def __init__(self, client: HttpClient, batch_size: int) -> None:
        self.client, self.batch_size = client, batch_size
        self._recipe = client.url


class Page(NamedTuple):
    ids: list[str]
    total: int | None
    scroll_id: str | None


@contextmanager
def failing_alone() -> Iterator[None]:
    """A request that keeps failing costs its batch, and not the run."""
    try:
        yield
    except RequestFailedError as error:
        raise DocumentSourceError(str(error)) from None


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
