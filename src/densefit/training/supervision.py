"""What the members of one run share while they train: progress, checkpoints and stopping."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from densefit.model.settings.config import Config
from densefit.support.notices import notify
from densefit.training.clock import Clock
from densefit.training.driver import Driver
from densefit.training.hooks import Observer
from densefit.training.state import LoopState


@dataclass
class Supervisor:
    """Members that train side by side call it from several threads."""

    config: Config
    observer: Observer
    clock: Clock
    signals: list[int]  # Ctrl-C and SIGTERM, as they arrive.
    states: dict[int, LoopState]  # What a checkpoint holds, by each member's number.
    has_failed: bool = False
    _progress: dict[int, float] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._saved_at = self.clock.seconds

    @property
    def is_stopping(self) -> bool:
        return bool(self.signals) or self.has_failed

    def is_finished(self, number: int) -> bool:
        """Whether this member had ended before the run was resumed."""
        return number in self.states and self.states[number].finished

    def supervise(self, driver: Driver, number: int, title: str, share: float) -> None:
        """Run one member's driver. `title` and `share` are its part of the progress bar."""
        self._restore(driver, number)
        reported = 0

        def carry_on() -> bool:
            nonlocal reported
            history = driver.monitor.findings.history
            for entry in history[reported:]:
                self.observer.evaluated(entry)
            reported, self._progress[number] = len(history), share * driver.progress
            status = ", ".join(filter(None, [title, *(entry.status for entry in history[-1:])]))
            self.observer.progressed(self._done, status)
            if self._is_checkpoint_due and not driver.finished:
                self._keep(number, driver.state, writes=True)
            return not self.is_stopping

        driver.run(carry_on)
        self._progress[number] = share
        self._keep(number, driver.state, writes=bool(self.signals) or self._is_checkpoint_due)

    def record_finished(self, number: int, state: LoopState, share: float) -> None:
        """Take in a member that another machine has trained."""
        self._progress[number] = share
        self.observer.progressed(self._done, "on the cluster")
        self._keep(number, lambda: state, writes=self._is_checkpoint_due)

    @property
    def _done(self) -> float:
        by_clock = self.clock.seconds / (self.config.time or float("inf"))
        return min(max(sum(list(self._progress.values())), by_clock), 1.0)

    def _restore(self, driver: Driver, number: int) -> None:
        # An earlier release may have encoded the data otherwise, so that its weights do not fit.
        state, count = self.states.get(number), driver.job.network.architecture.parameter_count
        if state and state.parameter_count in (0, count):
            driver.restore(state)
        elif state:
            notify(
                "A network in the checkpoint does not fit this release's features, and starts again"
            )

    @property
    def _is_checkpoint_due(self) -> bool:
        """By the run's clock, since no single member need outlast the interval."""
        return self.clock.seconds - self._saved_at >= (self.config.checkpoint_every or 0)

    def _keep(self, number: int, state: Callable[[], LoopState], writes: bool) -> None:
        if self.observer.keeps_states:
            with self._lock:
                self.states[number] = state()
                if writes:
                    self.observer.keep(self.config, self.states)
                    self._saved_at = self.clock.seconds
