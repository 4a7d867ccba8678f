"""Where independent training runs go: threads on this machine, or a Dask cluster."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from densefit.preparation.dataset import Dataset
from densefit.support.errors import DensefitError, import_extra
from densefit.support.thread_pool import available_cores
from densefit.training.hooks import CustomComponents, Observer

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Cancelled(Exception):
    """The user stopped the work that this job belongs to."""


@dataclass(frozen=True)
class Workplace:
    """What a job finds on its worker."""

    dataset: Dataset
    own: CustomComponents
    threads: int = 1
    is_cancelled: Callable[[], bool] = bool


class Cancellable(Observer):
    def __init__(self, workplace: Workplace) -> None:
        self.workplace = workplace

    def progressed(self, done: float, status: str) -> None:
        if self.workplace.is_cancelled():
            raise Cancelled


class Workers(NamedTuple):
    slots: Callable[[], int]  # How many jobs can run at once just now.
    submit: Callable[..., Future]  # submit(job, *arguments) runs job(workplace, *arguments).


@contextmanager
def open_workers(
    shared: Workplace, jobs: int, threads: int | None, cluster: str | None
) -> Iterator[Workers]:
    with _cluster(shared, cluster) if cluster else _threads(shared, jobs, threads) as workers:
        yield workers


@contextmanager
def _threads(shared: Workplace, jobs: int, threads: int | None) -> Iterator[Workers]:
    """The kernels release the GIL, so threads run side by side and share one copy of the data."""
    cores = threads or available_cores()
    slots, cancelled = max(1, min(cores, jobs)), threading.Event()
    workplace = replace(shared, threads=cores // slots, is_cancelled=cancelled.is_set)
    with ThreadPoolExecutor(slots) as pool:
        try:
            yield Workers(
                lambda: slots, lambda job, *arguments: pool.submit(job, workplace, *arguments)
            )
        finally:
            cancelled.set()


@contextmanager
def _cluster(shared: Workplace, address: str) -> Iterator[Workers]:
    distributed = import_extra("distributed", "dask")
    from densefit.tuning.dask_jobs import Holder, run_job

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DensefitError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise DensefitError(f"the Dask scheduler at {address} has no workers") from None
        name, executor = f"densefit-{uuid.uuid4().hex}", client.get_executor(pure=False)
        client.register_plugin(Holder(shared), name=name)

        def submit(job: Callable[..., object], *arguments: object) -> Future:
            return executor.submit(run_job, name, job, *arguments)

        try:
            yield Workers(lambda: max(1, sum(client.nthreads().values())), submit)
        finally:
            executor.shutdown(wait=False)
            client.unregister_worker_plugin(name)
