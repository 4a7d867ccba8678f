"""Where one network's training stands. A checkpoint holds this for each network that has begun."""

import msgspec
import numpy as np

from densefit.model.history import HistoryEntry


class Weights(msgspec.Struct, frozen=True):
    parameters: np.ndarray
    statistics: np.ndarray


class HalfBest(msgspec.Struct, frozen=True):
    """The evaluation that was best on one half of the validation rows."""

    loss: float
    temperature: float
    # Its outputs for the other half, which had no say in choosing it.
    outputs: np.ndarray = msgspec.field(name="other_scores")


class MonitorState(msgspec.Struct):
    """What the evaluations have found so far."""

    history: list[HistoryEntry] = []
    first_loss: float | None = None
    latest: Weights | None = None  # As they were scored: the average, if there is one.
    best: Weights | None = None
    best_loss: float | None = None
    best_check: int = 0  # The place of the best evaluation in the history.
    best_temperature: float = 1.0
    was_told_to_stop: bool = False  # By a callback.
    halves: tuple[HalfBest, ...] = ()


class LoopState(msgspec.Struct, frozen=True):
    step: int
    finished: bool
    stages: list[int]
    seconds: float
    findings: MonitorState
    # A finished loop needs none of these.
    network: Weights | None = None
    optimiser: np.ndarray | None = None
    records: tuple[np.ndarray, ...] = ()

    @property
    def parameter_count(self) -> int:
        if self.network:
            return len(self.network.parameters)
        if self.findings.latest:
            return len(self.findings.latest.parameters)
        return 0
