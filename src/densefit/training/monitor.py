"""Evaluating a network while it trains.

Each evaluation adds an entry to the history, refuses a loss that has diverged, updates the moving
average of the weights, remembers the best weights so far, and decides whether to stop early.
"""

import math
import time

import numpy as np

from densefit.data.split import numbered
from densefit.engines.engine import Engine
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.features.rows import Rows, with_exposures
from densefit.model.history import HistoryEntry
from densefit.model.settings.specs import Spec
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import Array, namespace, to_numpy
from densefit.support.errors import DivergedError
from densefit.tasks.classifier import MAX_TEMPERATURE, temperature_of, temperature_scaled
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task
from densefit.training.hooks import CustomComponents
from densefit.training.staging import ValidationRows
from densefit.training.state import HalfBest, MonitorState, Weights

_BLOW_UP = 50  # A loss this many times the first one has diverged.
# The networks of all folds are calibrated with one shared temperature. Weights that look best only
# under a temperature far from 1 would be overconfident or underconfident in that ensemble.
_MAX_FOLD_TEMPERATURE = 1.5


class Monitor:
    def __init__(
        self,
        spec: Spec,
        engine: Engine,
        task: Task,
        features: AnyFeatures,
        validation: Rows | None,
        custom: CustomComponents,
    ) -> None:
        self.spec = spec
        self.engine = engine
        self.task = task
        self.validation = validation
        self.custom = custom
        self.findings = MonitorState()
        self.scoring_seconds = 0.0  # For one view of the validation rows, once that is known.
        self._staged = ValidationRows(validation, features, engine) if validation else None
        self._halves = _halves(validation.groups) if validation else []

    def evaluate(
        self, records: np.ndarray, step: int, epoch: float, rate: float, seconds: float
    ) -> bool:
        """Return whether training should stop.

        `records` has a row for each step since the last evaluation: the batch's loss, and then
        each layer's squared gradient norm.
        """
        means = records.sum(axis=0, dtype=np.float64) / len(records)
        training_loss, *squared_norms = means.tolist()
        norm = sum(squared_norms) ** 0.5
        self._refuse_divergence(records, step, training_loss, norm)
        weights = self._averaged_weights()
        self.findings.latest = weights
        loss = score = score_name = None
        if self.validation:
            loss, score, score_name = self._validate(weights, self.validation)

        training_loss /= self.task.target_count
        layer_norms = tuple(square**0.5 for square in squared_norms)
        entry = HistoryEntry(
            step, epoch, seconds, rate, training_loss, loss, score, norm, layer_norms, score_name
        )
        self.findings.history.append(entry)
        self.findings.was_told_to_stop = self._call_callbacks(entry, weights)
        return self.findings.was_told_to_stop or self._is_out_of_patience()

    def kept_weights(self) -> Weights:
        """The weights that the model gets: the best ones if those are kept, else the latest."""
        if self.spec.keep_best and self.findings.best:
            return self.findings.best
        if self.findings.latest:
            return self.findings.latest
        return self._averaged_weights()

    def validation_outputs(
        self, weights: Weights, views: tuple[View, ...] = (View(),)
    ) -> np.ndarray:
        """The outputs of a network with these weights, for the validation rows."""
        assert self._staged
        assert self.validation
        start = time.perf_counter()
        outputs = self._staged.outputs(self._network_state(weights), views)
        self.scoring_seconds = (time.perf_counter() - start) / len(views)
        return with_exposures(self.task, outputs, self.validation.encoded, self.validation.index)

    def cross_fitted(self, kept_outputs: np.ndarray, views: tuple[View, ...]) -> np.ndarray:
        """Outputs for the validation rows that the choice of the best weights does not flatter.

        The best of many evaluations is partly the luckiest. So each half of the rows gets the
        outputs of the weights that were best on the other half.
        """
        outputs = kept_outputs.copy()
        if len(views) > 1:  # The evaluations saw only one view.
            return outputs
        # Each temperature is one number, and is fitted to both halves.
        kept_temperature = self.findings.best_temperature
        for half, half_best in enumerate(self.findings.halves):
            # Later weights are surer of themselves, and all rows will share one temperature.
            scaled = to_numpy(half_best.outputs) * kept_temperature / half_best.temperature
            outputs[self._halves[half]] = scaled
        return outputs

    def _validate(self, weights: Weights, rows: Rows) -> tuple[float, float, str]:
        """Remember these weights if they are the best. Return the loss, the score and its name."""
        outputs = self.validation_outputs(weights)
        task = self.task
        if self.spec.calibrate:
            # Label smoothing makes later networks underconfident, so that without calibration an
            # early one would seem best.
            limit = _MAX_FOLD_TEMPERATURE if self.spec.folds > 1 else MAX_TEMPERATURE
            task = temperature_scaled(
                task, outputs, rows.labels, rows.weights, max_temperature=limit
            )
        if self.custom.loss and isinstance(task, Numbers):
            # The squared error would favour early weights, whose predictions are still near the
            # mean, when the custom loss aims at something else, such as a quantile.
            row_losses = task.row_losses(outputs, rows.labels, self.custom.loss)
        else:
            row_losses = task.row_losses(outputs, rows.labels)
        weighted_losses = row_losses * rows.weights
        loss = float(weighted_losses.sum() / rows.weights.sum())

        findings = self.findings
        temperature = temperature_of(task) or 1.0
        if findings.best_loss is None or loss < findings.best_loss:
            findings.best_loss = loss
            findings.best_check = len(findings.history)
            findings.best_temperature = temperature
            findings.best = weights if self.spec.keep_best else None
        if self.spec.keep_best:
            self._update_halves(outputs, weighted_losses, temperature)
        return loss, task.score(outputs, rows.labels, rows.weights), task.score_name

    def _update_halves(self, outputs: np.ndarray, losses: np.ndarray, temperature: float) -> None:
        """Keep each half's outputs if the loss on the other half is the lowest so far."""
        earlier = self.findings.halves
        bests = []
        for half, in_half in enumerate(self._halves):
            other_loss = float(losses[self._halves[1 - half]].sum())
            if not earlier or other_loss < earlier[half].loss:
                bests.append(HalfBest(other_loss, temperature, outputs.take(in_half, axis=0)))
            else:
                bests.append(earlier[half])
        self.findings.halves = tuple(bests)

    def _call_callbacks(self, entry: HistoryEntry, weights: Weights) -> bool:
        """Return whether any of them asks to stop."""
        should_stop = False
        for callback in self.custom.callbacks:
            network = Network(self._network_state(weights), _copy(self.engine.network.gradient))
            if callback(entry, network) is True:
                should_stop = True
        return should_stop

    def _is_out_of_patience(self) -> bool:
        if not self.validation or not self.spec.patience:
            return False
        evaluations_since_best = len(self.findings.history) - 1 - self.findings.best_check
        return evaluations_since_best >= self.spec.patience

    def _refuse_divergence(self, records: np.ndarray, step: int, loss: float, norm: float) -> None:
        """`loss` and `norm` sum up the records, so they are finite only if all of those are."""
        losses = records[:, 0]
        if self.findings.first_loss is None:
            self.findings.first_loss = float(losses[0])
        limit = _BLOW_UP * max(self.findings.first_loss, 2.0)
        if math.isfinite(loss + norm) and loss < limit:
            return
        is_sound = (losses < limit) & np.isfinite(records).all(axis=1)
        first_bad = int(np.argmin(is_sound))
        raise DivergedError(
            f"training diverged at step {step - len(losses) + first_bad + 1:,}, where the "
            f"loss reached {losses[first_bad]:.3g}; lower the learning rate to a tenth or less"
        )

    def _averaged_weights(self) -> Weights:
        """The moving average of the weights, or a copy of them if the spec asks for no average."""
        network = self.engine.network
        earlier = self.findings.latest
        if earlier is None or not self.spec.averaging:
            return Weights(_copy(network.parameters), _copy(network.statistics))
        # The share of the past is lower at first, so that the initial weights soon stop counting.
        count = len(self.findings.history)
        kept = min(self.spec.averaging, count / (count + 3))
        return Weights(
            _blend(earlier.parameters, network.parameters, kept),
            _blend(earlier.statistics, network.statistics, kept),
        )

    def _network_state(self, weights: Weights) -> NetworkState:
        architecture = self.engine.network.architecture
        return NetworkState(architecture, weights.parameters, weights.statistics)


def _halves(groups: np.ndarray) -> list[np.ndarray]:
    """The places of each half's rows. Groups stay whole, so a single group has no halves."""
    is_odd = numbered(groups) % 2 == 1
    if not is_odd.any():
        return []
    return [np.flatnonzero(is_odd), np.flatnonzero(~is_odd)]


def _blend(earlier: Array, later: Array, kept: float) -> Array:
    """kept * earlier + (1 - kept) * later, with one new array in place of three."""
    blend = earlier - later
    blend *= kept
    blend += later
    return blend


def _copy(values: Array) -> Array:
    return namespace(values).asarray(values, copy=True)
