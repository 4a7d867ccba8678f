"""What every driver offers. A driver optimises one network, in one of three ways.

`Loop` takes steps on batches, and is the usual one. `LbfgsDriver` iterates on all the rows at once,
and `PathDriver` solves for the weights of a linear model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.engines.engine import Engine
from densefit.features.fitting import AnyFeatures
from densefit.features.rows import Rows
from densefit.model.settings.specs import Spec
from densefit.net import Loss, Network
from densefit.net.monotone import Bounds
from densefit.support.thread_pool import ThreadPool
from densefit.tasks.task import Task
from densefit.training.clock import Clock
from densefit.training.hooks import CustomComponents
from densefit.training.monitor import Monitor
from densefit.training.splits.folds import Fold
from densefit.training.splits.stored_rows import StoredRows
from densefit.training.state import LoopState, MonitorState


@dataclass(frozen=True)
class Job:
    """All that the training of one network starts from."""

    spec: Spec
    task: Task
    fold: Fold
    features: AnyFeatures
    network: Network
    custom: CustomComponents
    pool: ThreadPool
    clock: Clock
    # A large table's rows on disk, and the fold's training rows as the dataset has them.
    stored: tuple[StoredRows, Rows] | None = None
    bounds: Bounds | None = None  # On the parameters, if the network must be monotone.

    @property
    def loss(self) -> Loss:
        return self.task.loss(self.spec.label_smoothing, self.custom.loss)


class OptimiserState(NamedTuple):
    """What an optimiser has learnt besides the weights, such as Adam's moving averages."""

    values: np.ndarray
    steps: int


class Driver(ABC):
    def __init__(self, job: Job, engine: Engine) -> None:
        self.job = job
        self.spec = job.spec
        self.engine = engine
        self.monitor = Monitor(
            job.spec, engine, job.task, job.features, job.fold.validation, job.custom
        )
        self.finished = False

    @property
    @abstractmethod
    def progress(self) -> float:
        """The share of the training that is done."""

    @abstractmethod
    def run(self, carry_on: Callable[[], bool]) -> None:
        """Train to the end. Wherever training could stop, `carry_on` says whether to go on."""

    def state(self) -> LoopState:
        """What a checkpoint holds. By default a resumed run starts over, to the same end."""
        return LoopState(0, False, [], 0.0, MonitorState())

    def restore(self, state: LoopState) -> None:  # noqa: B027
        """Carry on from a checkpoint."""

    def optimiser_state(self) -> OptimiserState | None:
        return None

    def stages_taken(self) -> tuple[int, ...]:
        """The steps in each stage of a timed run."""
        return ()

    def iterations_taken(self) -> int:
        """Those of L-BFGS."""
        return 0
