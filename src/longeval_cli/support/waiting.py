"""Waits that end when a run does. Ctrl-C reaches only the main thread, so workers need these."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_stopping: ContextVar[threading.Event] = ContextVar("stopping")


class StoppedError(BaseException):
    """The run is ending. Like KeyboardInterrupt, it passes through `except Exception`."""


@contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Within this block, on this thread, setting `event` ends every `pause`."""
    token = _stopping.set(event)
    try:
        yield
    finally:
        _stopping.reset(token)


def pause(seconds: float = 0) -> None:
    """Sleep, or raise `StoppedError` as soon as the run is ending."""
    if _stopping.get(threading.Event()).wait(max(seconds, 0)):
        raise StoppedError
