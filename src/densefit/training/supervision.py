"""What the networks of one run share while they train: progress, checkpoints and stopping."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from densefit.model.history import HistoryEntry
from densefit.model.settings.config import Config
from densefit.support.notices import notify
from densefit.training.checkpoint import CheckpointWriter
from densefit.training.clock import Clock
from densefit.training.driver import Driver
from densefit.training.state import LoopState


class Observer:
    """Follows a run, and may end it by raising. Several threads may call it at once."""

    def planned(self, config: Config) -> None:
        """The settings have been chosen."""

    def progressed(self, done: float, status: str) -> None:
        """This share of the run is done."""

    def evaluated(self, entry: HistoryEntry) -> None:
        """A network has been evaluated."""


class Supervisor:
    """Networks that train side by side call it from several threads, each under its number."""

    def __init__(
        self,
        config: Config,
        observer: Observer,
        clock: Clock,
        checkpoints: CheckpointWriter | None,
    ) -> None:
        self.clock = clock
        self.states = dict(checkpoints.resumed_states) if checkpoints else {}
        self.signals: list[int] = []  # Ctrl-C and SIGTERM, as they arrive.
        self.has_failed = False
        self._config = config
        self._observer = observer
        self._checkpoints = checkpoints
        self._saved_at = clock.seconds
        self._progress: dict[int, float] = {}
        self._lock = threading.Lock()

    @property
    def is_stopping(self) -> bool:
        return bool(self.signals) or self.has_failed

    def is_finished(self, number: int) -> bool:
        """Whether this network had ended before the run was resumed."""
        return number in self.states and self.states[number].finished

    def supervise(self, driver: Driver, number: int, title: str, share: float) -> None:
        """Run one network's driver. `title` and `share` are its part of the progress bar."""
        self._restore(driver, number)
        reported = 0

        def carry_on() -> bool:
            nonlocal reported
            history = driver.monitor.findings.history
            for entry in history[reported:]:
                self._observer.evaluated(entry)
            reported = len(history)
            self._progress[number] = share * driver.progress
            self._observer.progressed(self._share_done(), _status(title, history))
            if self._is_checkpoint_due() and not driver.finished:
                self._keep(number, driver.state, writes=True)
            return not self.is_stopping

        driver.run(carry_on)
        self._progress[number] = share
        self._keep(number, driver.state, writes=bool(self.signals) or self._is_checkpoint_due())

    def record_finished(self, number: int, state: LoopState, share: float) -> None:
        """Take in a network that another machine has trained."""
        self._progress[number] = share
        self._observer.progressed(self._share_done(), "on the cluster")
        self._keep(number, lambda: state, writes=self._is_checkpoint_due())

    def _share_done(self) -> float:
        done = sum(self._progress.copy().values())  # Another thread may add a network meanwhile.
        if self._config.time:
            done = max(done, self.clock.seconds / self._config.time)
        return min(done, 1.0)

    def _restore(self, driver: Driver, number: int) -> None:
        state = self.states.get(number)
        if state is None:
            return
        # An earlier release may have encoded the data otherwise, so that its weights do not fit.
        if state.parameter_count in (0, driver.job.network.architecture.parameter_count):
            driver.restore(state)
        else:
            notify(
                "A network in the checkpoint does not fit this release's features, and starts again"
            )

    def _is_checkpoint_due(self) -> bool:
        """By the run's clock, since no single network need outlast the interval."""
        return self.clock.seconds - self._saved_at >= (self._config.checkpoint_every or 0)

    def _keep(self, number: int, get_state: Callable[[], LoopState], writes: bool) -> None:
        """A state is a copy of the weights, so it is made only if the run has checkpoints."""
        if self._checkpoints is None:
            return
        with self._lock:
            self.states[number] = get_state()
            if writes:
                self._checkpoints.write(self._config, self.states)
                self._saved_at = self.clock.seconds


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that work can stop at a safe point."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    earlier = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier[number] = signal.signal(number, lambda arrived, _frame: received.append(arrived))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _status(title: str, history: list[HistoryEntry]) -> str:
    if not history:
        return title
    if not title:
        return history[-1].status
    return f"{title}, {history[-1].status}"
