"""Workers, retries, and waits that end when a run does: Ctrl-C reaches only the main thread."""

import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import TypeVar

import tenacity

from longeval_cli.support.terminal import notice

T = TypeVar("T")
R = TypeVar("R")

ANNOUNCED_WAIT = 5  # seconds
_LONGEST_BACKOFF = 60
_stopping: ContextVar[threading.Event] = ContextVar("stopping")


class _StoppedError(BaseException):
    """The run is ending. Like KeyboardInterrupt, it passes through `except Exception`."""


def pause(seconds: float = 0) -> None:
    """Sleep, or raise as soon as the run is ending."""
    if _stopping.get(threading.Event()).wait(max(seconds, 0)):
        raise _StoppedError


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
    work: Callable[[T], R], tasks: Iterable[T], workers: int, *, in_order: bool = False
) -> Generator[tuple[T, R]]:
    """Each task with its result. Close it, if it may not be read to its end.

    After Ctrl-C or an error no task begins, and those under way are still given.
    """
    stopping = threading.Event()
    in_flight: dict[Future[R], T] = {}
    errors: list[BaseException] = []

    def run(task: T) -> R:
        _stopping.set(stopping)
        try:
            pause()
            return work(task)
        except BaseException:
            stopping.set()  # here, before this thread can begin its next task
            raise

    def results(remaining: int) -> Iterator[tuple[T, R]]:
        while len(in_flight) > remaining:
            awaited = [next(iter(in_flight))] if in_order else in_flight
            for future in wait(awaited, return_when=FIRST_COMPLETED).done:
                task, error = in_flight.pop(future), future.exception()
                if error and not isinstance(error, _StoppedError):
                    errors.append(error)
                elif not error and not (in_order and stopping.is_set()):  # an order has no gaps
                    yield task, future.result()

    with _interrupt_deferred(stopping), ThreadPoolExecutor(workers) as pool:
        try:
            for task in takewhile(lambda _: not stopping.is_set(), tasks):
                in_flight[pool.submit(run, task)] = task
                # A worker's next task is waiting or, in order, enough to get past a slow one.
                yield from results((16 if in_order else 2) * workers - 1)
            yield from results(0)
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
