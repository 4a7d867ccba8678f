"""Training one network, a member of the model. Every strategy is made of this."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from densefit.features.images.views import View, choose_views
from densefit.model.history import HistoryEntry
from densefit.model.record import Member
from densefit.model.scorer import Scorer
from densefit.net.network import Network, NetworkState
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.settings.plans import Descent, Lbfgs, Plan
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.notices import notify
from densefit.support.thread_pool import ThreadPool
from densefit.training import assembly
from densefit.training.clock import Clock
from densefit.training.driver import Driver, Job
from densefit.training.hooks import CustomComponents, Observer
from densefit.training.lbfgs import LbfgsDriver
from densefit.training.loop import Loop
from densefit.training.state import LoopState

_DRIVERS: dict[type, Callable[..., Driver]] = {Descent: Loop, Lbfgs: LbfgsDriver}


class Trained(NamedTuple):
    member: Member
    history: list[HistoryEntry]
    validation: Part | None  # With the class weights folded in.
    # Of those rows: by the kept weights, and cross-fitted so as not to flatter them.
    scores: np.ndarray | None
    replay: dict[str, object]
    was_told_to_stop: bool
    fold: Split

    @property
    def held_out_scores(self) -> np.ndarray:
        assert self.scores is not None
        return self.scores


class Assignment(NamedTuple):
    number: int  # Among the states in a checkpoint.
    split: Split
    plan: Plan
    title: str = ""  # For the progress bar.
    share: float = 1.0  # Of that bar.
    is_watched: bool = True  # By the user's callbacks.


@dataclass
class Trainer:
    """What the members of one run share: the clock, the request to stop, and the checkpoint."""

    dataset: Dataset
    plan: Plan
    own: CustomComponents
    observer: Observer
    clock: Clock
    signals: list[int]
    states: dict[int, LoopState]  # By each member's number.
    has_failed: bool = False
    _progress: dict[int, float] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._saved_at = self.clock.seconds

    @property
    def is_stopping(self) -> bool:
        return bool(self.signals) or self.has_failed

    @property
    def views(self) -> tuple[View, ...]:
        moves = self.plan.augmentation
        return choose_views(
            self.plan.views, self.dataset.train.rows.shape[1:], moves.shift, moves.mirror
        )

    def train(self, assignment: Assignment, pool: ThreadPool) -> Trained:
        try:
            return self._train(assignment, pool)
        except BaseException:
            self.has_failed = True  # The other members then stop too.
            raise

    def score(self, trained: Trained, part: Part, pool: ThreadPool) -> np.ndarray:
        scorer = Scorer(trained.member.features, Network(trained.member.network), self.views)
        return scorer.in_pieces(part.rows, part.index, pool).astype(np.float64)

    def _train(self, assignment: Assignment, pool: ThreadPool) -> Trained:
        number, split, plan = assignment[:3]
        own = self.own if assignment.is_watched else replace(self.own, callbacks=())
        target = self.dataset.target
        features = assembly.fit_features(plan.inputs, self.dataset, split.train)
        network = assembly.build_network(plan, self.dataset, features, own)
        # Target encoding takes the sample weights alone, so class weights come in after it.
        seen, prepared = assembly.as_in_training(features, split, target)
        split, prepared = (s.weighted(target, plan.cost.class_weight) for s in (split, prepared))
        job = Job(plan, target, prepared, seen, network, own, pool, self.clock)
        driver = _DRIVERS[type(plan.driver)](job, plan.driver)
        # An earlier release may have encoded the data otherwise, so that its weights do not fit.
        state = self.states.get(number)
        if state and state.parameter_count in (0, network.architecture.parameter_count):
            driver.restore(state)
        elif state:
            notify(
                "A network in the checkpoint does not fit this release's features, and starts again"
            )
        driver.run(self._watch(assignment, driver))
        self._progress[number] = assignment.share
        self._keep(number, driver, writes=bool(self.signals) or self._is_checkpoint_due)

        weights, findings = driver.monitor.chosen(), driver.monitor.findings
        scores = None
        if split.validation:
            own_scores = driver.monitor.scores(weights, self.views)
            scores = np.array([own_scores, driver.monitor.cross_fitted(own_scores, self.views)])
        weights = map_arrays(to_numpy, weights)
        kept = NetworkState(network.architecture, weights.parameters, weights.statistics)
        return Trained(
            Member(features, kept),
            findings.history,
            split.validation,
            scores,
            driver.replay(),
            findings.was_told_to_stop,
            assignment.split,
        )

    def _watch(self, assignment: Assignment, driver: Driver) -> Callable[[], bool]:
        checks_seen = 0

        def carry_on() -> bool:
            nonlocal checks_seen
            history, number = driver.monitor.findings.history, assignment.number
            for check in history[checks_seen:]:
                self.observer.checked(check)
            checks_seen, self._progress[number] = len(history), assignment.share * driver.progress
            status = ", ".join(filter(None, [assignment.title, *(c.status for c in history[-1:])]))
            self.observer.progressed(min(sum(list(self._progress.values())), 1.0), status)
            if self._is_checkpoint_due and not driver.finished:
                self._keep(number, driver, writes=True)
            return not self.is_stopping

        return carry_on

    @property
    def _is_checkpoint_due(self) -> bool:
        """By the run's clock, since no single member need outlast the interval."""
        return self.clock.seconds - self._saved_at >= self.plan.machine.checkpoint_every

    def _keep(self, number: int, driver: Driver, writes: bool) -> None:
        if self.observer.keeps_states:
            with self._lock:
                self.states[number] = driver.state()
                if writes:
                    self.observer.keep(self.plan, self.states)
                    self._saved_at = self.clock.seconds
