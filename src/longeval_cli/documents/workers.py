"""Asking a source for batches on several threads. Nothing here touches the database."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import tenacity

from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord, DocumentSourceError
from longeval_cli.store.bulk import chunks
from longeval_cli.support import plugins
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.waiting import StoppedError, pause, stopped_by

Reply = list[DocumentRecord] | DocumentSourceError

_LONGEST_WAIT = 60  # seconds


def fetch_all(
    source: BaseDocumentSource,
    ids: Iterable[str],
    receive: Callable[[list[str], Reply], None],
    max_workers: int,
) -> None:
    """Hand each batch and its reply to `receive`, on the caller's thread.

    After Ctrl-C or an error no request begins, and those under way are still received.
    """
    stopping = threading.Event()
    in_flight: dict[Future[Reply], list[str]] = {}
    errors: list[BaseException] = []

    def receive_until(remaining: int) -> None:
        while len(in_flight) > remaining:
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                batch, error = in_flight.pop(future), future.exception()
                if error is None:
                    receive(batch, future.result())
                elif not isinstance(error, StoppedError):
                    errors.append(error)

    with _interrupt_deferred(stopping), ThreadPoolExecutor(max_workers) as pool:
        try:
            for batch in chunks(ids, source.batch_size):
                if stopping.is_set():
                    break
                in_flight[pool.submit(_ask, source, batch, stopping)] = batch
                receive_until(2 * max_workers - 1)  # so that a worker's next batch is waiting
            receive_until(0)
        finally:
            stopping.set()
    if errors:
        raise errors[0]


@contextmanager
def _interrupt_deferred(stopping: threading.Event) -> Iterator[None]:
    """Hold the first Ctrl-C until the end: inside a statement, it would break the connection."""
    usual = signal.default_int_handler
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return
    interrupted = False

    def hold(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, usual)
        stopping.set()

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if interrupted:
        raise KeyboardInterrupt


def retrying(source: BaseDocumentSource) -> tenacity.Retrying:
    """Calls a function until it gets past `DocumentSourceError`, as often as the source says."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(DocumentSourceError),
        stop=tenacity.stop_after_attempt(source.attempts),
        wait=tenacity.wait_exponential(source.retry_seconds, max=_LONGEST_WAIT),
        sleep=pause,
        reraise=True,
    )


def _ask(source: BaseDocumentSource, batch: list[str], stopping: threading.Event) -> Reply:
    with stopped_by(stopping), plugins.guard():
        try:
            pause()
            return retrying(source)(lambda: _records(source.fetch_batch(list(batch))))
        except DocumentSourceError as error:
            return error
        except BaseException:
            stopping.set()  # here, before this thread can begin its next batch
            raise


def _records(reply: object) -> list[DocumentRecord]:
    if isinstance(reply, Iterable):
        reply = list(reply)
        if all(isinstance(record, DocumentRecord) for record in reply):
            return reply
    raise PluginError(
        "The source's `fetch_batch` should return a list of DocumentRecord, "
        f"not {shorten(reply)}. Leave out the documents that are missing."
    )
