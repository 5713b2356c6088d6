"""Workers, retries, and waits that end when a run does: Ctrl-C reaches only the main thread."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import tenacity

from longeval_cli.support.terminal import notice

T = TypeVar("T")
R = TypeVar("R")

ANNOUNCED_WAIT = 5  # seconds
_LONGEST_BACKOFF = 60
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


def retried(
    call: Callable[[], T], passing: type[Exception], attempts: int, seconds: float, who: str
) -> T:
    """Call until it gets past a `passing` failure, with waits that start at `seconds` and double.

    What the last attempt raises must not be `passing` to a caller, or the attempts multiply.
    """

    def announce(state: tenacity.RetryCallState) -> None:
        if state.outcome and (length := state.upcoming_sleep) >= ANNOUNCED_WAIT:
            notice(f"{who}: {state.outcome.exception()}. Trying again in {length:.0f} s.")

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(passing),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_exponential(seconds, max=_LONGEST_BACKOFF),
        before_sleep=announce,
        sleep=pause,
        reraise=True,
    )(call)


def in_parallel(
    work: Callable[[T], R], tasks: Iterable[T], receive: Callable[[T, R], None], workers: int
) -> None:
    """Hand each task and its result to `receive`, on the caller's thread.

    After Ctrl-C or an error no task begins, and those under way are still received.
    """
    stopping = threading.Event()
    in_flight: dict[Future[R], T] = {}
    errors: list[BaseException] = []

    def run(task: T) -> R:
        with stopped_by(stopping):
            try:
                pause()
                return work(task)
            except BaseException:
                stopping.set()  # here, before this thread can begin its next task
                raise

    def receive_until(remaining: int) -> None:
        while len(in_flight) > remaining:
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                task, error = in_flight.pop(future), future.exception()
                if error is None:
                    receive(task, future.result())
                elif not isinstance(error, StoppedError):
                    errors.append(error)

    with _interrupt_deferred(stopping), ThreadPoolExecutor(workers) as pool:
        try:
            for task in tasks:
                if stopping.is_set():
                    break
                in_flight[pool.submit(run, task)] = task
                receive_until(2 * workers - 1)  # so that a worker's next task is waiting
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
