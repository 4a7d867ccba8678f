"""Training many networks: side by side on this machine's threads, or on a Dask cluster."""

import math
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from densefit.features.fitting import FeatureFitter
from densefit.features.images.views import View, choose_views
from densefit.model.settings.specs import TIMED_STAGES, Spec
from densefit.support.thread_pool import ThreadPool, open_thread_pool
from densefit.training.driver import Driver
from densefit.training.hooks import CustomComponents
from densefit.training.member import TrainedMember, train_member
from densefit.training.recipes import Plan
from densefit.training.recipes.portfolio import FIRST_DESIGNS
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold
from densefit.training.state import LoopState
from densefit.training.supervision import Supervisor, deferred_signals
from densefit.training.workers import WorkerContext, Workers, open_cluster

Place = tuple[int, int]  # One network of a run: the numbers of its spec and of its fold.

# A checkpoint files each network's state under a number. Those of the folds count from 0, and
# that of a refit follows them.
_FIRST_HARDER_NUMBER = 100_000
_POLL_SECONDS = 0.1
# If preprocessing uses up a time budget, training steps may overrun it by this share of the budget.
_MOST_OVERRUN = 0.5


class Trainer:
    """Trains the networks that it is asked for, and keeps them in `trained`.

    A spec's number is its place in `specs`, and a fold's is its place in `all_folds`, where any
    harder folds follow the usual ones.
    With several folds, each network has one thread, so that it is the same wherever it is trained.
    """

    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        custom: CustomComponents,
        supervisor: Supervisor,
        pool: ThreadPool,
        cluster: Workers | None,
    ) -> None:
        self.plan = plan
        self.specs = list(plan.specs)  # A callback that stops the first network shortens them.
        self.dataset = dataset
        self.custom = custom
        self.supervisor = supervisor
        self.pool = pool
        self.cluster = cluster
        self.all_folds = _all_folds(dataset)
        self.fold_numbers = range(len(dataset.folds))
        self.harder_fold_numbers = range(len(dataset.folds), len(self.all_folds))
        self._fitters = [
            FeatureFitter(dataset.schema, dataset.task, fold.train) for fold in self.all_folds
        ]
        first = plan.first
        image_shape = dataset.first_train.encoded.shape[1:]
        self.views = choose_views(first.views, image_shape, first.shift, first.mirror)
        # On a table, the work after training takes about half as long as the work before it did.
        # Images have no columns to summarise.
        self.closing_seconds = 0.0
        if not (supervisor.states or dataset.schema.image_shape):
            self.closing_seconds = supervisor.clock.seconds / 2
        self.trained: dict[Place, TrainedMember] = {}

        network_count = len(plan.specs) * len(self.all_folds)
        if plan.refit:
            network_count += 1
        self._share_of_progress = 1 / network_count

    @property
    def first(self) -> TrainedMember:
        """The network whose history is shown. It is there even if training was interrupted."""
        return self.trained[0, 0]

    @property
    def finished_fold_numbers(self) -> range:
        """All the folds or, after an interruption, those that the first spec had begun."""
        for fold_number in self.fold_numbers:
            if (0, fold_number) not in self.trained:
                return range(fold_number)
        return self.fold_numbers

    @property
    def is_stopping(self) -> bool:
        return self.supervisor.is_stopping

    @property
    def slots(self) -> int:
        """How many networks train at once."""
        if self.cluster:
            return self.cluster.slots()
        # The other engines' steps are Python code, which two threads cannot run at once.
        if len(self.fold_numbers) > 1 and self.plan.first.backend == "fused":
            return self.pool.size
        return 1

    def specs_trained_on(self, fold_numbers: Sequence[int]) -> list[int]:
        """The specs that have a network for each of these folds."""
        spec_numbers = []
        for spec_number in range(len(self.specs)):
            if all((spec_number, fold_number) in self.trained for fold_number in fold_numbers):
                spec_numbers.append(spec_number)
        return spec_numbers

    def share_of_steps(self, fold_number: int) -> float:
        """A harder fold has fewer training rows, and makes no more passes over them."""
        if fold_number in self.fold_numbers:
            return 1.0
        return min(1.0, len(self.all_folds[fold_number].train) / len(self.all_folds[0].train))

    def train(self, places: Sequence[Place], later_folds: int = 0) -> None:
        """Train those of these networks that are new.

        A time budget must also leave room for `later_folds` more.
        """
        fixed: dict[Place, Spec] = {}
        timed: dict[Place, Spec] = {}
        for place in places:
            if place in self.trained:
                continue
            spec = self._spec_for(place)
            if spec.time:
                timed[place] = spec
            else:
                fixed[place] = spec
        # Networks with a fixed length go first, so that timed ones can use the time that is left.
        self._train_side_by_side(fixed)
        if timed:
            self._train_side_by_side(self._share_time(timed, later_folds))

    def train_here(
        self,
        spec: Spec,
        fold: Fold,
        number: int,
        title: str,
        has_callbacks: bool = False,
        fitter: FeatureFitter | None = None,
    ) -> TrainedMember:
        """Train one network in this thread. `number` is its key in a checkpoint."""
        custom = self.custom if has_callbacks else replace(self.custom, callbacks=())
        pool = self.pool.alone() if len(self.fold_numbers) > 1 else self.pool
        supervise = partial(
            self.supervisor.supervise, number=number, title=title, share=self._share_of_progress
        )
        return train_member(
            spec,
            fold,
            self.dataset,
            custom,
            pool,
            views=self.views,
            clock=self.supervisor.clock,
            supervise=supervise,
            fitter=fitter,
        )

    def _spec_for(self, place: Place) -> Spec:
        """The spec with this network's own seed and steps, or stages if a timed run is repeated."""
        spec_number, fold_number = place
        spec = self.specs[spec_number]
        if spec.steps and fold_number in self.harder_fold_numbers:
            spec = spec.shortened(self.share_of_steps(fold_number))
        # The stages of all the folds are in one list. If that lacks harder folds, it is used again.
        fold_counts = (len(self.all_folds), len(self.fold_numbers))
        if len(spec.stages) / TIMED_STAGES in fold_counts:
            start = (TIMED_STAGES * fold_number) % len(spec.stages)
            spec = replace(spec, stages=spec.stages[start : start + TIMED_STAGES])
        if len(self.fold_numbers) == 1:
            return spec
        return spec.reseeded(self._seed_number(spec_number) + fold_number)

    def _seed_number(self, number: int) -> int:
        """It follows from the design's name, so that leaving out other specs changes no network."""
        design = self.plan.designs[number]
        repeat = self.plan.repeat_number(number)
        # A text's designs come first, and must not change the one that would be first without it.
        if number == 0 or (design in FIRST_DESIGNS and not repeat):
            return 0
        return zlib.crc32(f"{design} {repeat}".encode())

    def _share_time(self, specs: dict[Place, Spec], later_folds: int) -> dict[Place, Spec]:
        """Give each round of networks, which train at once, an equal share of the time left."""
        slots = self.slots
        now = self.supervisor.clock.seconds
        waiting = [place for place in specs if not self.supervisor.is_finished(self._number(place))]
        rounds = math.ceil(len(waiting) / slots) + math.ceil(later_folds / slots)
        overrun = _MOST_OVERRUN * (self.plan.request.time or 0)
        least_seconds = overrun / math.ceil(len(self.all_folds) / slots)

        shared = {}
        for place, spec in specs.items():
            share = 1.0
            if place in waiting:
                share = (waiting.index(place) // slots + 1) / rounds
            end = max(spec.time - self.closing_seconds, now)
            shared[place] = replace(spec, time=end, least_seconds=least_seconds).with_time_until(
                now, share
            )
        return shared

    def _train_side_by_side(self, specs: dict[Place, Spec]) -> None:
        def train_one(place: Place) -> None:
            try:
                self._train_one(place, specs[place])
            except BaseException:
                self.supervisor.has_failed = True  # The other networks then stop too.
                raise

        if self.cluster:
            with ThreadPoolExecutor(self.slots) as waiting_threads:
                list(waiting_threads.map(train_one, specs))
        elif self.slots > 1:
            self.pool.map(train_one, list(specs))
        else:
            for place in specs:
                train_one(place)

    def _train_one(self, place: Place, spec: Spec) -> None:
        spec_number, fold_number = place
        number = self._number(place)
        # The first network always trains, and here, so that an interrupted run has a model.
        is_first_or_resumed = number == 0 or number in self.supervisor.states
        if self.is_stopping and not is_first_or_resumed:
            return
        is_of_first_spec = spec_number == 0 and fold_number in self.fold_numbers
        has_callbacks = bool(self.custom.callbacks) and is_of_first_spec
        must_stay_here = is_first_or_resumed or has_callbacks or spec.time > 0
        if self.cluster and not must_stay_here:
            self._train_on_cluster(self.cluster, place, spec)
        else:
            self.trained[place] = self.train_here(
                spec,
                self.all_folds[fold_number],
                number,
                self._title(fold_number),
                has_callbacks,
                self._fitters[fold_number],
            )

    def _train_on_cluster(self, cluster: Workers, place: Place, spec: Spec) -> None:
        _, fold_number = place
        future = cluster.submit(_train_on_worker, spec, fold_number, self.views)
        while not wait([future], _POLL_SECONDS).done:
            if self.is_stopping:
                return
        self.trained[place], state = future.result()
        self.supervisor.record_finished(self._number(place), state, self._share_of_progress)

    def _number(self, place: Place) -> int:
        """The network's key in a checkpoint."""
        spec_number, fold_number = place
        if fold_number in self.fold_numbers:
            return spec_number * len(self.fold_numbers) + fold_number
        harder = self.harder_fold_numbers
        return _FIRST_HARDER_NUMBER + spec_number * len(harder) + harder.index(fold_number)

    def _title(self, fold_number: int) -> str:
        if fold_number in self.harder_fold_numbers:
            return f"harder fold {self.harder_fold_numbers.index(fold_number) + 1}"
        if len(self.fold_numbers) > 1:
            return f"fold {self.dataset.folds.labels[fold_number]!r}"
        return ""


@contextmanager
def open_trainer(
    plan: Plan,
    dataset: Dataset,
    custom: CustomComponents,
    supervisor: Supervisor,
    pool: ThreadPool,
    cluster: str | None,
) -> Iterator[Trainer]:
    """Connect to any cluster. While the trainer is open, Ctrl-C stops it at a safe point."""
    with ExitStack() as stack:
        workers = None
        if cluster:
            shared = WorkerContext(dataset, replace(custom, callbacks=()))
            workers = stack.enter_context(open_cluster(shared, cluster))
        supervisor.signals = stack.enter_context(deferred_signals())
        yield Trainer(plan, dataset, custom, supervisor, pool, workers)


def _all_folds(dataset: Dataset) -> list[Fold]:
    return [*dataset.folds, *dataset.harder_folds]


def _train_on_worker(
    context: WorkerContext, spec: Spec, fold_number: int, views: tuple[View, ...]
) -> tuple[TrainedMember, LoopState]:
    """This runs on a machine of the cluster. The final state goes into the run's checkpoint."""
    states = []

    def supervise(driver: Driver) -> None:
        driver.run(lambda: not context.is_cancelled())
        states.append(driver.state())

    dataset = context.dataset
    rows = _all_folds(dataset)[fold_number]
    with open_thread_pool(1) as pool:
        trained = train_member(
            spec, rows, dataset, context.custom, pool, views=views, supervise=supervise
        )
    return trained, states[0]
