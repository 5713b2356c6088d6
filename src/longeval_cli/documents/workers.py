"""Asking a source for batches on several threads. Nothing here touches the database."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord, DocumentSourceError
from longeval_cli.store.bulk import chunks
from longeval_cli.support import plugins
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.http import RequestFailedError
from longeval_cli.support.waiting import in_parallel, retried

T = TypeVar("T")
Reply = list[DocumentRecord] | DocumentSourceError


def fetch_all(
    source: BaseDocumentSource,
    ids: Iterable[str],
    receive: Callable[[list[str], Reply], None],
    max_workers: int,
) -> None:
    """Hand each batch and its reply to `receive`. One that keeps failing costs only itself."""

    def ask(batch: list[str]) -> Reply:
        with plugins.guard():
            try:
                return patiently(source, lambda: _records(source.fetch_batch(list(batch))))
            except (DocumentSourceError, RequestFailedError) as error:
                return DocumentSourceError(str(error))

    in_parallel(ask, chunks(ids, source.batch_size), receive, max_workers)


def patiently(source: BaseDocumentSource, call: Callable[[], T]) -> T:
    """Retry a plug-in. A service's client retries its own requests, and raises other errors."""
    return retried(call, DocumentSourceError, source.attempts, source.retry_seconds, "The source")


def _records(reply: object) -> list[DocumentRecord]:
    if isinstance(reply, Iterable):
        reply = list(reply)
        if all(isinstance(record, DocumentRecord) for record in reply):
            return reply
    raise PluginError(
        "The source's `fetch_batch` should return a list of DocumentRecord, "
        f"not {shorten(reply)}. Leave out the documents that are missing."
    )
