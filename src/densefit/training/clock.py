"""The time that counts against a budget, and requests to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Clock:
    def __init__(self, seconds: float = 0.0) -> None:
        self._start = perf_counter() - seconds

    @property
    def seconds(self) -> float:
        return perf_counter() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = perf_counter()
        yield
        self._start += perf_counter() - before


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that work can stop at a safe point."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    earlier = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier[number] = signal.signal(number, lambda arrived, _frame: received.append(arrived))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
