"""Training many networks: side by side on this machine's threads, or on a Dask cluster."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from densefit.features.images.views import View
from densefit.model.settings.specs import TIMED_STAGES, Spec
from densefit.support.thread_pool import ThreadPool, open_thread_pool
from densefit.training.clock import Clock
from densefit.training.driver import Driver
from densefit.training.hooks import CustomComponents
from densefit.training.member import Context, Trained, train_member
from densefit.training.splits.dataset import Dataset, Split
from densefit.training.state import LoopState
from densefit.training.supervision import Supervisor
from densefit.training.workers import JobContext, Workers

# A checkpoint files each network's state under a number. Those of the splits count from 0, and
# those of a refit follow them.
_FIRST_NESTED_NUMBER = 100_000
_POLL_SECONDS = 0.1
# If preprocessing uses up a time budget, training steps may overrun it by this share of the budget.
_MOST_OVERRUN = 0.5


class Slot(NamedTuple):
    """One network to train: a spec and a split, each by its place."""

    spec: int
    split: int
    is_nested: bool = False

    def split_in(self, dataset: Dataset) -> Split:
        return (
            dataset.nested_splits[self.split].inner
            if self.is_nested
            else dataset.splits[self.split]
        )


@dataclass
class Scheduler:
    """With folds, each network has one thread, so that it is the same wherever it is trained."""

    dataset: Dataset
    custom: CustomComponents
    supervisor: Supervisor
    pool: ThreadPool
    views: tuple[View, ...]
    cluster: Workers | None = None
    share: float = 1.0  # One network's part of the progress bar.
    results: dict[Slot, Trained] = field(default_factory=dict)

    @property
    def has_folds(self) -> bool:
        return len(self.dataset.splits) > 1

    @property
    def slots(self) -> int:
        """How many networks train at once."""
        if self.cluster:
            return self.cluster.slots()
        # The other engines' steps are Python code, which two threads cannot run at once.
        return self.pool.size if self.has_folds and self.supervisor.config.backend == "fused" else 1

    def run(self, specs: Sequence[Spec], tasks: Sequence[Slot], later: int = 0) -> None:
        """Add to `results`. A time budget must also leave room for `later` further splits."""
        timed = [task for task in tasks if specs[task.spec].driver.time]
        # Networks with a fixed length go first, so that timed ones can use the time that is left.
        self._run_all([(task, self._seeded(specs, task)) for task in tasks if task not in timed])
        waiting = [task for task in timed if not self.supervisor.is_finished(self._number(task))]
        slots, start = self.slots, self.supervisor.clock.seconds
        rounds = max(1, math.ceil(len(waiting) / slots) + math.ceil(later / slots))
        ends = {task: (place // slots + 1) / rounds for place, task in enumerate(waiting)}
        overrun = _MOST_OVERRUN * (self.supervisor.config.time or 0)
        least_seconds = overrun / math.ceil(self.dataset.network_count / slots)
        specs = [replace(spec, least_seconds=least_seconds) for spec in specs]
        self._run_all(
            [(t, self._seeded(specs, t).with_time_until(start, ends.get(t, 1))) for t in timed]
        )

    def train_here(
        self, spec: Spec, split: Split, number: int, title: str, is_watched: bool = False
    ) -> Trained:
        """Only a network that `is_watched` calls the user's callbacks."""
        custom = self.custom if is_watched else replace(self.custom, callbacks=())
        supervise = partial(self.supervisor.supervise, number=number, title=title, share=self.share)
        pool = self.pool.alone() if self.has_folds else self.pool
        context = Context(self.dataset, custom, pool, self.supervisor.clock, supervise, self.views)
        return train_member(spec, split, context)

    def _seeded(self, specs: Sequence[Spec], task: Slot) -> Spec:
        """The task's spec, with a seed for this network.

        Specs that read the text are counted apart, so a column of text leaves the others unchanged.
        """
        spec = specs[task.spec]
        if not self.has_folds:
            return spec
        earlier = [other.inputs.reads_text for other in specs[: task.spec]]
        place = earlier.count(spec.inputs.reads_text)
        return spec.reseeded(self._number(task._replace(spec=place)))

    def _run_all(self, tasks: list[tuple[Slot, Spec]]) -> None:
        if self.cluster:  # These threads only wait for the workers.
            with ThreadPoolExecutor(self.slots) as waiting:
                list(waiting.map(self._run_one, tasks))
        else:
            (self.pool if self.slots > 1 else self.pool.alone()).map(self._run_one, tasks)

    def _run_one(self, given: tuple[Slot, Spec]) -> None:
        (task, spec), supervisor = given, self.supervisor
        number = self._number(task)
        if supervisor.is_stopping and number not in (0, *supervisor.states):
            return
        spec = self._with_recorded_stages(spec, task)
        noun = "nested split" if task.is_nested else "fold"
        title = f"{noun} {task.split + 1}" if task.is_nested or self.has_folds else ""
        is_watched = task.spec == 0 and not task.is_nested
        # The first network stays here, so that an interrupted run always has a model.
        is_local = number in (0, *supervisor.states) or spec.driver.time
        try:
            if self.cluster and not (is_local or (is_watched and self.custom.callbacks)):
                self._train_remotely(self.cluster, task, spec)
            else:
                split = task.split_in(self.dataset)
                self.results[task] = self.train_here(spec, split, number, title, is_watched)
        except BaseException:
            supervisor.has_failed = True  # The other members then stop too.
            raise

    def _train_remotely(self, cluster: Workers, task: Slot, spec: Spec) -> None:
        future = cluster.submit(_train_on_worker, task, spec, self.views)
        while not wait([future], _POLL_SECONDS).done:
            if self.supervisor.is_stopping:
                return
        self.results[task], state = future.result()
        self.supervisor.record_finished(self._number(task), state, self.share)

    def _number(self, task: Slot) -> int:
        if task.is_nested:
            return _FIRST_NESTED_NUMBER + task.spec * len(self.dataset.nested_splits) + task.split
        return task.spec * len(self.dataset.splits) + task.split

    def _with_recorded_stages(self, spec: Spec, task: Slot) -> Spec:
        """A timed run records the stages of all its splits in one list. Take this split's."""
        stages, folds = getattr(spec.driver, "stages", ()), len(self.dataset.splits)
        # A run that had no nested validation recorded stages for its folds alone.
        if len(stages) not in (TIMED_STAGES * self.dataset.network_count, TIMED_STAGES * folds):
            return spec
        place = task.split + folds * task.is_nested
        return spec.with_driver(stages=stages[TIMED_STAGES * place % len(stages) :][:TIMED_STAGES])


def _train_on_worker(
    job: JobContext, task: Slot, spec: Spec, views: tuple[View, ...]
) -> tuple[Trained, LoopState]:
    states = []

    def supervise(driver: Driver) -> None:
        driver.run(lambda: not job.is_cancelled())
        states.append(driver.state())

    with open_thread_pool(1) as pool:
        context = Context(job.dataset, job.custom, pool, Clock(), supervise, views)
        return train_member(spec, task.split_in(job.dataset), context), states[0]
