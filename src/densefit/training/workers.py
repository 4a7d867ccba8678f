"""Running independent training jobs in parallel, on local threads or on a Dask cluster."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from densefit.support.errors import DensefitError, import_extra
from densefit.support.thread_pool import available_cores
from densefit.training.hooks import CustomComponents
from densefit.training.splits.dataset import Dataset
from densefit.training.supervision import Observer

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Cancelled(Exception):
    """The user stopped the work that this job belongs to."""


@dataclass(frozen=True)
class WorkerContext:
    """The first argument of every job: the shared data, and the resources that it may use."""

    dataset: Dataset
    custom: CustomComponents
    threads: int = 1
    is_cancelled: Callable[[], bool] = lambda: False


class CancellationObserver(Observer):
    """Stops a job's training at its next progress report once the job is cancelled."""

    def __init__(self, context: WorkerContext) -> None:
        self.context = context

    def progressed(self, done: float, status: str) -> None:
        if self.context.is_cancelled():
            raise Cancelled


class Workers(NamedTuple):
    """A pool that accepts jobs, whether its workers are threads or machines."""

    slots: Callable[[], int]  # Returns how many jobs can run at once; a cluster may grow or shrink.
    submit: Callable[..., Future[Any]]  # submit(job, *arguments) runs job(context, *arguments).


def open_workers(
    shared: WorkerContext, jobs: int, threads: int | None, cluster: str | None
) -> AbstractContextManager[Workers]:
    """Connect to the Dask scheduler at `cluster`, or else start local threads.

    `jobs` is how many will be submitted. If there are fewer jobs than local cores, each job gets
    several threads. Leaving the context cancels any job that is still running.
    """
    if cluster:
        return open_cluster(shared, cluster)
    return _open_threads(shared, jobs, threads)


@contextmanager
def _open_threads(shared: WorkerContext, jobs: int, threads: int | None) -> Iterator[Workers]:
    """Threads are enough, since the kernels release the GIL, and they share the data."""
    cores = threads or available_cores()
    slots = max(1, min(cores, jobs))
    cancelled = threading.Event()
    context = replace(shared, threads=cores // slots, is_cancelled=cancelled.is_set)
    with ThreadPoolExecutor(slots) as pool:
        try:
            yield Workers(
                lambda: slots, lambda job, *arguments: pool.submit(job, context, *arguments)
            )
        finally:
            cancelled.set()


@contextmanager
def open_cluster(shared: WorkerContext, address: str) -> Iterator[Workers]:
    """Connect to a Dask scheduler, and send what the jobs share to each of its workers."""
    distributed = import_extra("distributed", "dask")
    from densefit.training.dask_jobs import ContextPlugin, run_job

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DensefitError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            # An adaptive cluster starts a worker only once there is a task, so any task is sent.
            client.submit(bool, pure=False).result(timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise DensefitError(f"the Dask scheduler at {address} has no workers") from None
        name = f"densefit-{uuid.uuid4().hex}"
        executor = client.get_executor(pure=False)
        client.register_plugin(ContextPlugin(partial(replace, shared)), name=name)

        def submit(job: Callable[..., object], *arguments: object) -> Future[Any]:
            return executor.submit(run_job, name, job, *arguments)

        try:
            yield Workers(lambda: max(1, sum(client.nthreads().values())), submit)
        finally:
            executor.shutdown(wait=False)
            client.unregister_worker_plugin(name)
