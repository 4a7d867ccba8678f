"""The thread pool for all parallel work.

While a pool is open, BLAS is limited to one thread, so that its own threads do not compete with the
pool's for the cores.
"""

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
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return min(usable_cores(), int(asked))
    return usable_cores()


@cache
def usable_cores() -> int:
    """Physical cores, or fewer if the process is pinned or its container has a quota."""
    from joblib import cpu_count

    return min(cpu_count(), psutil.cpu_count(logical=False) or cpu_count())


class ThreadPool:
    """Threads that share one job. The calling thread takes part, as thread 0."""

    def __init__(self, size: int, executor: ThreadPoolExecutor) -> None:
        # Work is divided by the requested size and not by the number of threads that really
        # run, so that results do not depend on the machine.
        self.size = size
        self.running = min(size, usable_cores())
        self._executor = executor

    def alone(self) -> "ThreadPool":
        """A pool that does all its work in the calling thread."""
        return ThreadPool(1, self._executor)

    def together(self, work: Callable[[int], object], most: int) -> None:
        """Call `work(0)` in this thread, and `work(n)` for n below `most` in the others.

        Calls that have not started when `work(0)` returns are cancelled. So `work` must keep taking
        tasks from a shared queue until that is empty, and not rely on the other threads.
        """
        if min(most, self.running) <= 1:
            work(0)
            return
        futures = [self._executor.submit(work, n) for n in range(1, min(most, self.running))]
        try:
            work(0)
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)
        for future in started:
            future.result()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `work` to the items in parallel, and return the results in order."""
        results: dict[int, Result] = {}
        waiting = enumerate(items)

        def take_items(_thread: int) -> None:
            for position, item in waiting:
                results[position] = work(item)

        self.together(take_items, len(items))
        return [results[position] for position in range(len(items))]


@contextmanager
def open_thread_pool(threads: int | None = None) -> Iterator[ThreadPool]:
    """Open a pool of this many threads, or of one for each available core."""
    size = threads or available_cores()
    executor = ThreadPoolExecutor(max(size - 1, 1), "densefit", _limit_blas_in_this_thread)
    with _SINGLE_THREADED_BLAS.held(), executor:
        yield ThreadPool(size, executor)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Prefetch: a background thread produces each item while the caller uses the one before."""

    def produce() -> list[Item]:
        """The next item in a list, which is empty when there are no more."""
        return list(islice(items, 1))

    with ThreadPoolExecutor(1, "densefit") as executor:
        upcoming = executor.submit(produce)
        while produced := upcoming.result():
            upcoming = executor.submit(produce)
            yield from produced


class _BlasLimit:
    """Limits BLAS to one thread while any pool is open.

    The thread count is a setting of the whole process, so the first pool to open sets the limit and
    the last to close restores it.
    """

    def __init__(self) -> None:
        self._owners: list[int] = []  # For each open pool, the thread that opened it.
        self._limit = ExitStack()
        in_forked_child(self._forget_other_threads)

    @contextmanager
    def held(self) -> Iterator[None]:
        owner = threading.get_ident()
        libraries = _blas_libraries()
        with _BLAS_LOCK:
            if not self._owners:
                self._limit.enter_context(libraries.limit(limits=1, user_api="blas"))
            self._owners.append(owner)
        try:
            yield
        finally:
            with _BLAS_LOCK:
                with suppress(ValueError):  # A fork may have removed the entry already.
                    self._owners.remove(owner)
                self._restore_if_unused()

    def _forget_other_threads(self) -> None:
        """In a forked child, other threads' pools never close, and would keep the limit on."""
        self._owners = [owner for owner in self._owners if owner == threading.get_ident()]
        self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        if not self._owners:
            self._limit.close()


def _limit_blas_in_this_thread() -> None:
    """MKL and OpenMP keep a thread count for each thread, so each worker must set its own.

    For libraries with one count for the whole process, `_BlasLimit` restores it afterwards.
    """
    libraries = _blas_libraries()
    with _BLAS_LOCK:
        libraries.limit(limits=1, user_api="blas")


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Loads the BLAS that the kernels call.

    return ThreadpoolController()


_SINGLE_THREADED_BLAS = _BlasLimit()
