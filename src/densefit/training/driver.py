"""What every driver offers. A driver optimises one network, by mini-batches or by L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.engines.engine import Engine
from densefit.features.base import Features
from densefit.model.settings.specs import Spec
from densefit.net import Loss, Network
from densefit.net.monotone import Bounds
from densefit.support.thread_pool import ThreadPool
from densefit.tasks.task import Task
from densefit.training.clock import Clock
from densefit.training.hooks import CustomComponents
from densefit.training.monitor import Monitor
from densefit.training.splits.dataset import Rows, Split
from densefit.training.splits.stored_rows import StoredRows
from densefit.training.state import LoopState


@dataclass(frozen=True)
class Job:
    """All that the training of one network starts from."""

    spec: Spec
    target: Task
    split: Split
    features: Features
    network: Network
    custom: CustomComponents
    pool: ThreadPool
    clock: Clock
    # A large table's rows on disk, and the split's training rows as the dataset has them.
    stored: tuple[StoredRows, Rows] | None = None
    bounds: Bounds | None = None  # On the parameters, if the network must be monotone.

    @property
    def loss(self) -> Loss:
        return self.target.loss(self.spec.cost.label_smoothing, self.custom.loss)

    @property
    def deadline(self) -> float:
        return self.spec.driver.time or float("inf")


class OptimiserState(NamedTuple):
    """What an optimiser has learnt besides the weights, such as Adam's moving averages."""

    values: np.ndarray
    steps: int


class Replay(NamedTuple):
    """How long a run that was ended by a clock went on, so that it can be repeated without one."""

    stages: tuple[int, ...] = ()  # The steps in each stage.
    iterations: int | None = None  # Of L-BFGS.


class Driver:
    def __init__(self, job: Job, engine: Engine) -> None:
        self.job, self.engine = job, engine
        self.monitor = Monitor(
            job.spec.stopping,
            engine,
            job.target,
            job.features,
            job.split.validation,
            job.custom.callbacks,
            job.custom.loss,
        )
        self.finished = False

    @property
    def progress(self) -> float:
        raise NotImplementedError

    def run(self, carry_on: Callable[[], bool]) -> None:
        """Train to the end. Wherever training could stop, `carry_on` says whether to go on."""
        raise NotImplementedError

    @property
    def optimiser_state(self) -> OptimiserState:
        raise NotImplementedError

    @optimiser_state.setter
    def optimiser_state(self, state: OptimiserState) -> None:
        raise NotImplementedError

    def state(self) -> LoopState:
        raise NotImplementedError

    def restore(self, state: LoopState) -> None:
        raise NotImplementedError

    def replay(self) -> Replay:
        raise NotImplementedError
