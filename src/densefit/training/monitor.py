"""Evaluating a network while it trains.

Each evaluation adds an entry to the history, refuses a loss that has diverged, updates the moving
average of the weights, remembers the best weights so far, and decides whether to stop early.
"""

import time
from collections.abc import Sequence

import numpy as np

from densefit.engines.engine import Engine
from densefit.features.base import Features
from densefit.features.images.views import View
from densefit.model.history import HistoryEntry
from densefit.model.scorer import Scorer, add_kernel_scores
from densefit.model.settings.specs import EarlyStopping
from densefit.net.losses import Loss
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import Array, namespace, to_numpy
from densefit.support.errors import DivergedError
from densefit.tasks.task import MAX_TEMPERATURE, Task
from densefit.training.hooks import Callback
from densefit.training.splits.dataset import Rows
from densefit.training.staging import Staged
from densefit.training.state import HalfBest, MonitorState, Weights

_BLOW_UP = 50  # A loss this many times the first one has diverged.
# The networks of all folds are calibrated with one shared temperature. Weights that look best only
# under a temperature far from 1 would be overconfident or underconfident in that ensemble.
_MAX_FOLD_TEMPERATURE = 1.5


class Monitor:
    def __init__(
        self,
        stopping: EarlyStopping,
        engine: Engine,
        target: Task,
        features: Features,
        validation: Rows | None,
        callbacks: Sequence[Callback],
        custom_loss: Loss | None,
    ) -> None:
        self.stopping, self.engine, self.target = stopping, engine, target
        self.validation, self.callbacks = validation, callbacks
        self.custom_loss = custom_loss
        self.staged = validation and Staged.of(validation, features, engine)
        self.findings = MonitorState()
        self._halves = _halves(validation.groups) if validation else ()
        self.scoring_seconds: float | None = None  # For one view of the validation rows.

    def evaluate(
        self, records: np.ndarray, step: int, epoch: float, rate: float, seconds: float
    ) -> bool:
        """Return whether training should stop.

        `records` has a row for each step since the last evaluation: the batch's loss, and then
        each layer's squared gradient norm.
        """
        findings, stopping, part = self.findings, self.stopping, self.validation
        self._refuse_divergence(records, step)
        findings.latest = weights = self._averaged()
        loss = score = score_name = None
        if part:
            scores = self.scores(weights)
            limit = _MAX_FOLD_TEMPERATURE if stopping.folds > 1 else MAX_TEMPERATURE
            # Label smoothing makes later networks underconfident, so that without calibration an
            # early one would seem best.
            target = (
                self.target.temperature_scaled(
                    scores, part.labels, part.weights, max_temperature=limit
                )
                if stopping.calibrate
                else self.target
            )
            scored = target.evaluate(scores, part.labels, part.weights)
            loss, score, score_name = scored.loss, scored.score, scored.score_name
            losses = scored.row_losses
            own = (
                target.custom_losses(self.custom_loss, scores, part.labels)
                if self.custom_loss
                else None
            )
            if own is not None:
                losses, loss = own, float(np.average(own, weights=part.weights))
            temperature = target.score_scale or 1.0
            if findings.best_loss is None or loss < findings.best_loss:
                findings.best_loss, findings.best_check = loss, len(findings.history)
                findings.best_temperature = temperature
                findings.best = weights if stopping.keep_best else None
            if stopping.keep_best:
                self._note_halves(scores, losses * part.weights, temperature)

        training_loss, *squares = records.mean(axis=0, dtype=np.float64).tolist()
        training_loss /= self.target.target_count
        norms = sum(squares) ** 0.5, tuple(square**0.5 for square in squares)
        entry = HistoryEntry(
            step, epoch, seconds, rate, training_loss, loss, score, *norms, score_name
        )
        findings.history.append(entry)
        requests = [callback(entry, self._with_gradient(weights)) for callback in self.callbacks]
        findings.was_told_to_stop = any(request is True for request in requests)
        waited = len(findings.history) - 1 - findings.best_check
        out_of_patience = part and stopping.patience and waited >= stopping.patience
        return bool(out_of_patience) or findings.was_told_to_stop

    def chosen(self) -> Weights:
        """The weights that the model gets: the best ones if those are kept, else the latest."""
        best = self.findings.best if self.stopping.keep_best else None
        return best or self.findings.latest or self._averaged()

    def cross_fitted(self, kept_scores: np.ndarray, views: tuple[View, ...]) -> np.ndarray:
        """Scores for the validation rows that the choice of the best weights does not flatter.

        The best of many evaluations is partly the luckiest. So each half of the rows is scored by
        the weights that were best on the other half.
        """
        scores = kept_scores.copy()
        for other, best in zip(self._halves[::-1], self.findings.halves if len(views) == 1 else ()):
            # Later weights are surer of themselves, and all rows will share one temperature.
            scores[other] = (
                to_numpy(best.other_scores) * self.findings.best_temperature / best.temperature
            )
        return scores

    def _note_halves(self, scores: np.ndarray, losses: np.ndarray, temperature: float) -> None:
        pairs = zip(self._halves, self._halves[::-1])
        found = [
            HalfBest(float(losses[own].sum()), temperature, scores[other]) for own, other in pairs
        ]
        earlier = self.findings.halves or found
        self.findings.halves = tuple(
            min(pair, key=lambda best: best.loss) for pair in zip(earlier, found)
        )

    def scores(self, weights: Weights, views: tuple[View, ...] = (View(),)) -> np.ndarray:
        """The network's outputs for the validation rows."""
        start, engine = time.perf_counter(), self.engine
        assert self.staged
        rows, index, features, sparse = self.staged
        network = Network(self._state(weights))
        if kernel := rows.images is not None and engine.kernel_scorer(features, network):
            scores = np.zeros((len(index), network.architecture.sizes[-1]))
            add_kernel_scores([(kernel, 1.0)], rows, index, views, scores, engine.pool)
        else:
            scorer, places = Scorer(features, network, views), engine.put(index)
            scores = to_numpy(
                scorer.in_pieces(rows, places, engine.pool, engine.piece_size, sparse)
            )
        self.scoring_seconds = (time.perf_counter() - start) / len(views)
        assert self.validation
        return self.target.exposed(scores, self.validation.rows, self.validation.index)

    def _state(self, weights: Weights) -> NetworkState:
        return NetworkState(
            self.engine.network.architecture, weights.parameters, weights.statistics
        )

    def _with_gradient(self, weights: Weights) -> Network:
        return Network(self._state(weights), _copy(self.engine.network.gradient))

    def _refuse_divergence(self, records: np.ndarray, step: int) -> None:
        losses = records[:, 0]
        if self.findings.first_loss is None:
            self.findings.first_loss = float(losses[0])
        limit = _BLOW_UP * max(self.findings.first_loss, 2.0)
        if not (np.isfinite(records).all() and losses.mean() < limit):
            first_bad = int(np.argmin((losses < limit) & np.isfinite(records).all(axis=1)))
            raise DivergedError(
                f"training diverged at step {step - len(losses) + first_bad + 1:,}, where the "
                f"loss reached {losses[first_bad]:.3g}; lower the learning rate to a tenth or less"
            )

    def _averaged(self) -> Weights:
        earlier, count, network = (
            self.findings.latest,
            len(self.findings.history),
            self.engine.network,
        )
        if earlier is None or not self.stopping.averaging:
            return Weights(_copy(network.parameters), _copy(network.statistics))
        # The share of the past is lower at first, so that the initial weights soon stop counting.
        kept = min(self.stopping.averaging, count / (count + 3))
        return Weights(
            kept * earlier.parameters + (1 - kept) * network.parameters,
            kept * earlier.statistics + (1 - kept) * network.statistics,
        )


def _halves(groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Two masks that share the groups between them; none if there is only one group."""
    is_odd = np.unique(groups, return_inverse=True)[1] % 2 == 1
    return (~is_odd, is_odd) if is_odd.any() else ()


def _copy(values: Array) -> Array:
    return namespace(values).asarray(values, copy=True)
