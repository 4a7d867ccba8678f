"""The time that counts against a budget."""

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
