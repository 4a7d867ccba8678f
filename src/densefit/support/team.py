"""One pool of threads for all parallel work, with BLAS held to one thread inside it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    """Physical cores, or fewer if the process is pinned or OMP_NUM_THREADS says so.

    joblib and Dask set that variable in their workers to share a machine out.
    """
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdigit() and int(asked) else cores


class Team:
    """Threads that work on one job together. The caller's thread is the first of them."""

    def __init__(self, size: int, pool: ThreadPoolExecutor) -> None:
        self.size = size
        self._pool = pool

    def alone(self) -> "Team":
        return Team(1, self._pool)

    def together(self, work: Callable[[int], Result], members: int) -> list[Result]:
        """Call `work(member)` on that many threads at once."""
        others = [self._pool.submit(work, member) for member in range(1, members)]
        return [work(0), *(other.result() for other in others)]

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: list[Any] = [None] * len(items)
        waiting = enumerate(items)

        def take_items(_member: int) -> None:
            for position, item in waiting:
                results[position] = work(item)

        self.together(take_items, min(self.size, len(items)))
        return results


@contextmanager
def assemble_team(threads: int | None = None) -> Iterator[Team]:
    size = threads or available_cores()
    with _SINGLE_THREADED_BLAS, ThreadPoolExecutor(max(size - 1, 1), "densefit") as pool:
        yield Team(size, pool)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the caller uses the one before."""
    with ThreadPoolExecutor(1, "densefit") as pool:
        coming = pool.submit(lambda: list(islice(items, 1)))
        while made := coming.result():
            coming = pool.submit(lambda: list(islice(items, 1)))
            yield from made


class _BlasLimit:
    """BLAS's thread count belongs to the process, so overlapping teams share one limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._teams = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._teams:
                self._limit.enter_context(_blas_libraries().limit(limits=1, user_api="blas"))
            self._teams += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._teams -= 1
            if not self._teams:
                self._limit.close()


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Loads the BLAS that the kernels call.

    return ThreadpoolController()


_SINGLE_THREADED_BLAS = _BlasLimit()
