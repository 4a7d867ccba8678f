"""One pool of threads for all parallel work, with BLAS held to one thread inside it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from typing import TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from densefit.support.forks import fork_safe_lock, in_forked_child

Item = TypeVar("Item")
Result = TypeVar("Result")

# OpenBLAS holds a lock of its own while its thread count changes, so no fork may happen then.
_BLAS_LOCK = fork_safe_lock()


def available_cores() -> int:
    """The usable cores, or fewer if OMP_NUM_THREADS says so.

    joblib and Dask set that variable in their workers to share a machine out.
    """
    cores, asked = usable_cores(), os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdigit() and int(asked) else cores


@cache
def usable_cores() -> int:
    """Physical cores, or fewer if the process is pinned or its container has a quota."""
    from joblib import cpu_count

    return min(cpu_count(), psutil.cpu_count(logical=False) or cpu_count())


class ThreadPool:
    """Threads that work on one job together. The caller's thread is the first of them."""

    def __init__(self, size: int, pool: ThreadPoolExecutor) -> None:
        self.size = size  # Work is cut up by this, so that results do not depend on the machine.
        self.running = min(size, usable_cores())
        self._pool = pool

    def alone(self) -> "ThreadPool":
        return ThreadPool(1, self._pool)

    def together(self, work: Callable[[int], object], most: int) -> None:
        """Call `work(0)` here, and `work(1)` and so on in whichever threads are free to help.

        Each call must go on until all of the job is taken.
        """
        helpers = [self._pool.submit(work, n) for n in range(1, min(most, self.running))]
        try:
            work(0)
        finally:
            begun = [helper for helper in helpers if not helper.cancel()]
            wait(begun)
        for helper in begun:
            helper.result()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}
        waiting = enumerate(items)

        def take_items(_thread: int) -> None:
            for position, item in waiting:
                results[position] = work(item)

        self.together(take_items, len(items))
        return [results[position] for position in range(len(items))]


@contextmanager
def open_thread_pool(threads: int | None = None) -> Iterator[ThreadPool]:
    size = threads or available_cores()
    pool = ThreadPoolExecutor(max(size - 1, 1), "densefit", _hold_blas)
    with _SINGLE_THREADED_BLAS.held(), pool:
        yield ThreadPool(size, pool)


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
        self._leaders: list[int] = []  # For each team, the thread that assembled it.
        self._limit = ExitStack()
        in_forked_child(self._forget_other_threads)

    @contextmanager
    def held(self) -> Iterator[None]:
        leader, libraries = threading.get_ident(), _blas_libraries()
        with _BLAS_LOCK:
            if not self._leaders:
                self._limit.enter_context(libraries.limit(limits=1, user_api="blas"))
            self._leaders.append(leader)
        try:
            yield
        finally:
            with _BLAS_LOCK:
                with suppress(ValueError):  # A fork may have come between.
                    self._leaders.remove(leader)
                self._restore_if_unused()

    def _forget_other_threads(self) -> None:
        """Their teams never end in a forked child, which would keep the limit for ever."""
        self._leaders = [each for each in self._leaders if each == threading.get_ident()]
        self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        if not self._leaders:
            self._limit.close()


def _hold_blas() -> None:
    """MKL and OpenMP keep a count for each thread. The team's own limit restores any other."""
    libraries = _blas_libraries()
    with _BLAS_LOCK:
        libraries.limit(limits=1, user_api="blas")


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Loads the BLAS that the kernels call.

    return ThreadpoolController()


_SINGLE_THREADED_BLAS = _BlasLimit()
