"""Checks during training: history, divergence, averaging, the best weights, early stopping."""

import time
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from densefit.backends.engine import Engine
from densefit.model.calibration import at_temperature, fit_temperature
from densefit.model.evaluation import Evaluation
from densefit.model.scorer import Features, Scorer, View
from densefit.net.losses import log_probabilities
from densefit.net.network import Network, NetworkState
from densefit.settings.config import Resolved
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.errors import DivergedError
from densefit.training.history import Check
from densefit.training.problem import Part

# Called after each check, with the network that was scored. Returning True ends training.
Callback = Callable[[Check, Network], object]

_BLOW_UP = 50  # A loss this many times the first one has diverged.


class Findings(msgspec.Struct):
    history: list[Check] = []
    first_loss: float | None = None
    latest: NetworkState | None = None  # As it was scored: the average, if there is one.
    best: NetworkState | None = None
    best_loss: float | None = None
    best_check: int = 0


class Monitor:
    def __init__(
        self,
        config: Resolved,
        engine: Engine,
        features: Features,
        validation: Part | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.config, self.engine, self.validation = config, engine, validation
        self.callbacks = callbacks
        self.features = map_arrays(engine.put, features)
        self.findings = Findings()
        self.was_told_to_stop = False  # By a callback.
        self.scoring_seconds: float | None = None  # For one view of the validation rows.
        if validation:
            self.rows = engine.put(validation.rows)
            self.index = engine.put(validation.index)

    def check(
        self, records: np.ndarray, step: int, epoch: float, rate: float, seconds: float
    ) -> bool:
        """Take the records of the steps since the last check. Return whether to stop."""
        findings, config = self.findings, self.config
        self._refuse_divergence(records, step)
        findings.latest = state = self._averaged(self.engine.snapshot())
        loss = accuracy = None
        if self.validation:
            scored, _ = self.validate(state)
            loss, accuracy = scored.loss, scored.accuracy
            if findings.best_loss is None or loss < findings.best_loss:
                findings.best_loss = loss
                findings.best, findings.best_check = state, len(findings.history)

        training_loss, *squares = records.mean(axis=0, dtype=np.float64).tolist()
        norms = sum(squares) ** 0.5, tuple(square**0.5 for square in squares)
        check = Check(step, epoch, seconds, rate, training_loss, loss, accuracy, *norms)
        findings.history.append(check)
        requests = [callback(check, Network(state)) for callback in self.callbacks]
        self.was_told_to_stop = any(request is True for request in requests)
        waited = len(findings.history) - 1 - findings.best_check
        out_of_patience = self.validation and config.patience and waited >= config.patience
        return bool(out_of_patience) or self.was_told_to_stop

    def chosen_state(self) -> NetworkState:
        best = self.findings.best if self.config.keep_best else None
        return best or self.findings.latest or self.engine.snapshot()

    def validate(
        self, state: NetworkState, views: tuple[View, ...] = (View(),)
    ) -> tuple[Evaluation, float]:
        """Score the validation rows, and return the temperature that was used for it.

        Calibrating first keeps label smoothing from making an early, timid network look best.
        """
        start, engine, part = time.perf_counter(), self.engine, self.validation
        assert part
        scorer = Scorer(self.features, Network(state), views)
        scores = to_numpy(scorer.in_pieces(self.rows, self.index, engine.team, engine.piece_size))
        logs = log_probabilities(scores, self.config.output)
        self.scoring_seconds = (time.perf_counter() - start) / len(views)
        temperature = (
            fit_temperature(logs, part.labels, part.weights) if self.config.calibrate else 1.0
        )
        return Evaluation(at_temperature(logs, temperature), part.labels, part.weights), temperature

    def _refuse_divergence(self, records: np.ndarray, step: int) -> None:
        losses = records[:, 0]
        if self.findings.first_loss is None:
            self.findings.first_loss = float(losses[0])
        limit = _BLOW_UP * max(self.findings.first_loss, 2.0)
        if not (np.isfinite(records).all() and losses.mean() < limit):
            first_bad = int(np.argmin((losses < limit) & np.isfinite(records).all(axis=1)))
            raise DivergedError(
                f"training diverged at step {step - len(losses) + first_bad + 1:,}, where the "
                f"loss reached {losses[first_bad]:.3g}; lower the learning rate from "
                f"{self.config.learning_rate:g}, to a tenth or less"
            )

    def _averaged(self, state: NetworkState) -> NetworkState:
        earlier, checks = self.findings.latest, len(self.findings.history)
        if earlier is None or not self.config.averaging:
            return state
        kept = min(self.config.averaging, checks / (checks + 3))  # Soon forgets the start.
        return NetworkState(
            state.architecture,
            kept * earlier.parameters + (1 - kept) * state.parameters,
            kept * earlier.statistics + (1 - kept) * state.statistics,
        )
