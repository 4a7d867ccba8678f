"""Regression: one or more numbers for each row, each with a prediction interval.

A network's outputs have a column for each target's prediction, then one for each target's 5%
quantile, and then one for each target's 95% quantile.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Tally
from densefit.data.numbers import NumberFormat
from densefit.data.options import Dialect, Names
from densefit.net import losses
from densefit.net.losses import Head, Heads, Loss, Quantile
from densefit.support.errors import DensefitError
from densefit.support.formatting import format_number
from densefit.support.notices import Notes
from densefit.support.rounding import round_against
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.labels import label_columns, mean_filled
from densefit.tasks.metric_names import MetricName
from densefit.tasks.metrics import r2_scores
from densefit.tasks.numeric_labels import (
    check_targets,
    find_bounds,
    read_numbers,
    refuse_negative,
)
from densefit.tasks.prediction_intervals import FEWEST_ROWS, PredictionIntervals, Spread
from densefit.tasks.scored_rows import ScoredNumbers
from densefit.tasks.task import (
    DEFAULT_COVERAGE,
    NO_NOVELTY,
    AnswerOptions,
    Answers,
    EncodedLabels,
    Novelty,
    SomeTask,
    Task,
)
from densefit.tasks.weighting import (
    as_weights,
    effective_rows,
    known_mean,
    known_variance,
    mean_over_known,
    quantile,
)

NumberLoss = Literal["squared", "absolute", "poisson", "tweedie"]

LARGEST_LOG1P = 100.0  # Of a prediction on the log scale, so that it stays finite.
LEAST_EXPOSURE = 1e-9  # Over the mean exposure. It stands in for 0, which has no logarithm.

_LOSSES: dict[str, Loss] = {
    "squared": losses.SquaredError(),
    "absolute": losses.AbsoluteError(),
    "poisson": losses.Poisson(),
}
_QUANTILE_WEIGHT = 0.3  # Small, so that learning quantiles costs the prediction little accuracy.
_LOG_LINKED = ("poisson", "tweedie")
_STRATA = 10
_NO_INTERVALS = (
    f"this model has no prediction intervals, since fewer than {FEWEST_ROWS} rows were held out or "
    "partial_fit has changed it since; train or fit it with more validation rows"
)


class Numbers(Task, frozen=True, tag="numbers"):
    """The task of regression. The network learns (label - centre) / scale for each column."""

    kind = "regression"
    score_name = ScoredNumbers.score_name
    names: Names
    formats: tuple[NumberFormat, ...]
    is_flat: bool  # Whether the labels were a vector, in which case predictions are too.
    loss_name: NumberLoss
    centres: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray  # Added to predictions, to remove the bias that validation rows show.
    bounds: np.ndarray  # The floors, then the ceilings.
    intervals: PredictionIntervals | None = None
    has_custom_loss: bool = False  # Then the prediction need not be a mean, so it gets no offset.
    tweedie_power: float = 1.5
    exposure: tuple[int, float] | None = None  # Its place among the columns, and its mean.
    new_value_intervals: PredictionIntervals | None = None
    # Whether log(1 + label) takes the label's place. The centres, the scales, the offsets and the
    # intervals are then all on that scale, and only the bounds are on the label's own.
    has_log_scale: bool = False

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        names: Names,
        dialect: Dialect,
        loss: NumberLoss | None,
        inputs: np.ndarray | None,
        notes: Notes,
        weights: np.ndarray | None = None,
        has_custom_loss: bool = False,
        metric: MetricName | None = None,
    ) -> Self:
        """Fit to the training labels. `inputs` serve only to explain any outliers.

        If no loss is given, the one that suits the metric is used.
        """
        follows_metric = loss is None and not has_custom_loss
        has_log_scale = follows_metric and metric == "rmsle"
        if loss is None:
            loss = "absolute" if follows_metric and metric == "mae" else "squared"

        columns = label_columns(labels)
        if not names:
            names = tuple(str(place) for place in range(len(columns)))
        formats = [NumberFormat.fit(cells, dialect, name) for name, cells in zip(names, columns)]
        values = np.column_stack(list(map(read_numbers, names, columns, formats)))
        weights = as_weights(weights, len(values))
        check_targets(names, values, inputs, loss if loss in _LOG_LINKED else None, notes)
        if metric == "rmsle":
            refuse_negative(names, values, "the data")
        units = [number_format.unit for number_format in formats]
        bounds = [find_bounds(column, weights, unit) for column, unit in zip(values.T, units)]

        if has_log_scale:
            values = np.log1p(values)
        means = known_mean(values, weights)
        if loss in _LOG_LINKED:
            centres = np.zeros_like(means)
            scales = np.where(means > 0, means, 1)
        else:
            centres = means
            scales = np.sqrt(known_variance(values, weights))
            scales[scales == 0] = 1
        return cls(
            names=names,
            formats=tuple(formats),
            is_flat=labels.ndim == 1,
            loss_name=loss,
            centres=centres,
            scales=scales,
            offsets=np.zeros_like(centres),
            bounds=np.array(bounds).T,
            has_custom_loss=has_custom_loss,
            has_log_scale=has_log_scale,
        )

    @property
    def description(self) -> str:
        if self.target_count == 1:
            return "regression"
        return f"regression, of {self.target_count} numbers"

    @property
    def target_count(self) -> int:
        return len(self.names)

    @property
    def width(self) -> int:
        return 3 * len(self.names)

    @property
    def output_names(self) -> Sequence[str]:
        names = list(self.names) if self.target_count > 1 else [""]
        return names + [f"{name} low" for name in names] + [f"{name} high" for name in names]

    @property
    def quantity_names(self) -> list[str]:
        if self.target_count == 1:
            return ["prediction"]
        return [f"prediction_{name}" for name in self.names]

    @property
    def has_log_link(self) -> bool:
        """Whether the network predicts the logarithm of the number."""
        return self.loss_name in _LOG_LINKED

    # The labels.

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        columns = label_columns(labels)
        if len(columns) != len(self.names):
            raise DensefitError(
                f"{what} has {len(columns)} numbers for each row, not {len(self.names)}"
            )
        values = []
        for name, cells, number_format in zip(self.names, columns, self.formats):
            evidence = Tally()
            number_format.survey(cells, evidence)
            values.append(
                read_numbers(name, cells, number_format.for_file(evidence, dialect, name))
            )
        encoded = np.column_stack(values)
        if self.metric == "rmsle":
            refuse_negative(self.names, encoded, what)
        return EncodedLabels(encoded, ~np.isnan(encoded).all(axis=1))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Stratify by the quantiles of the first target."""
        first = labels[:, 0]
        count = int(np.clip(len(labels) // 20, 1, _STRATA))
        lasts = np.ceil(np.arange(1, count) * len(first) / count).astype(int) - 1
        strata = np.zeros(len(first), np.int64)
        for edge in np.unique(np.sort(first)[lasts]):
            if not np.isnan(edge):
                strata += ~(first <= edge)  # Rows that lack this target come after all others.
        return strata

    def profile(self, labels: np.ndarray) -> np.ndarray:
        return mean_filled(self.for_training(labels))

    def captions(self, labels: np.ndarray) -> list[str]:
        return [
            "; ".join("blank" if np.isnan(value) else format_number(value) for value in row)
            for row in labels
        ]

    # Training and calibration.

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return ((self._to_scale(labels) - self.centres) / self.scales).astype(np.float32)

    def as_rates(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels for one unit of exposure, and their weights.

        These give the same deviance as adding the exposure's logarithm to the output would.
        """
        if exposures is None:
            return labels, weights
        factors = exposures[:, 0] ** (2 - self._power)
        return (labels / exposures).astype(np.float32), (weights * factors).astype(np.float32)

    def as_outputs(self, standardised: np.ndarray) -> np.ndarray:
        """The point outputs with which a network would give these standardised predictions."""
        if not self.has_log_link:
            return standardised
        return np.log(standardised.clip(LEAST_EXPOSURE if self.exposure else 0.01))

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        if smoothing:
            raise DensefitError("label_smoothing is for classes and labels, not for regression")
        point = Head(custom or self._point_loss, self.target_count)
        low = Head(Quantile(0.05, _QUANTILE_WEIGHT), self.target_count)
        high = Head(Quantile(0.95, _QUANTILE_WEIGHT), self.target_count)
        return Heads((point, low, high))

    def row_losses(
        self, outputs: np.ndarray, labels: np.ndarray, custom: Loss | None = None
    ) -> np.ndarray:
        """The loss of the predictions, without that of the quantiles."""
        is_known = ~np.isnan(labels)
        wanted = np.where(is_known, self.for_training(labels), 0)
        terms, _ = (custom or self._point_loss).terms(outputs[..., : self.target_count], wanted)
        return mean_over_known(terms, is_known)

    def score(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        weights = as_weights(weights, len(labels))
        squares = known_mean((self.quantities(outputs) - labels) ** 2, weights)
        mean, _ = r2_scores(squares, known_variance(labels, weights))
        return mean

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        return replace(self, constant=self._best_constant(labels, weights, exposures))

    def calibrated(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        weights = as_weights(weights, len(labels))
        task = self
        # A shift would make predictions no longer proportional to the exposure, and would swamp the
        # small ones, which matter most to a Tweedie deviance.
        predicts_mean = self.loss_name in ("squared", "poisson") and not self.has_custom_loss
        if adjusts and predicts_mean and not self.exposure:
            errors = self._to_scale(labels) - self._to_scale(self.quantities(outputs))
            bias = _shrunk_bias(errors, weights, self.scales)
            task = replace(self, offsets=self.offsets + bias)

        predictions = task.quantities(outputs)
        spread = task._spread(outputs, predictions)
        errors = self._to_scale(labels) - self._to_scale(predictions)
        intervals = PredictionIntervals.fit(errors, spread, weights, from_folds)
        return replace(task, intervals=intervals or self.intervals)

    def uncalibrated(self) -> Self:
        return replace(self, offsets=np.zeros_like(self.offsets), intervals=None)

    def compact(self) -> Self:
        """A size limit leaves room for one full set of intervals, so a second one is thinned."""
        if not self.new_value_intervals:
            return self
        return replace(self, new_value_intervals=self.new_value_intervals.thinned())

    # The answers.

    def quantities(self, outputs: np.ndarray) -> np.ndarray:
        point = outputs[:, : self.target_count].astype(np.float64)
        if self.has_log_link:
            point = np.exp(point.clip(None, losses.LARGEST_LOG))
        return self._from_scale(point * self.scales + self.centres + self.offsets)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return self._in_label_shape(self.quantities(outputs))

    def interval(
        self, outputs: np.ndarray, coverage: float, novelty: Novelty = NO_NOVELTY
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the prediction intervals."""
        if not self.intervals:
            raise DensefitError(_NO_INTERVALS)
        lower, upper = self._ends_or_nan(outputs, coverage, novelty)
        return self._in_label_shape(lower), self._in_label_shape(upper)

    def quantiles(
        self, outputs: np.ndarray, levels: Sequence[float], novelty: Novelty = NO_NOVELTY
    ) -> np.ndarray:
        """The quantiles at these levels, along the last axis."""
        if not self.intervals:
            raise DensefitError(_NO_INTERVALS)
        if not len(levels) or not all(0 < level < 1 for level in levels):
            raise DensefitError("quantiles must lie between 0 and 1, such as 0.1 and 0.9")
        predictions = self.quantities(outputs)
        spread = self._spread(outputs, predictions)
        widening = self._widening(predictions, novelty)
        quantiles = []
        for level in levels:
            offsets = self.intervals.offsets(spread, level, widening)
            if self.new_value_intervals:
                if_new = self.new_value_intervals.offsets(spread, level, widening)
                offsets = np.where(novelty.is_new, if_new, offsets)
            quantiles.append(self._from_scale(self._to_scale(predictions) + offsets))
        return self._in_label_shape(np.stack(quantiles, axis=-1))

    def answers(
        self, outputs: np.ndarray, options: AnswerOptions, novelty: Novelty = NO_NOVELTY
    ) -> Answers:
        predictions = self.quantities(outputs)
        lower, upper = self._ends_or_nan(outputs, options.coverage, novelty)
        by_key = {"prediction": predictions, "lower": lower, "upper": upper}
        if levels := options.quantiles:
            quantiles = self.quantiles(outputs, levels, novelty)
            for place, level in enumerate(levels):
                by_key[f"q_{level}"] = quantiles[..., place].reshape(predictions.shape)
        if self.target_count == 1:
            return Answers({key: values[:, 0] for key, values in by_key.items()})

        columns = {}
        groups: dict[str, dict[str, str]] = {key: {} for key in by_key}
        for place, name in enumerate(self.names):
            for key, values in by_key.items():
                columns[f"{key}_{name}"] = values[:, place]
                groups[key][name] = f"{key}_{name}"
        return Answers(columns, groups)

    def evaluate(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        exposures: np.ndarray | None = None,
        novelty: Novelty = NO_NOVELTY,
    ) -> Evaluation:
        assert exposures is not None or not self.exposure, "guessing needs the rows' exposures too"
        weights = as_weights(weights, len(labels))
        constant = self.constant
        if constant is None:
            constant = self._best_constant(labels, weights, exposures)
        rates, medians = constant
        amounts = 1 if exposures is None else exposures
        means = rates * amounts
        is_median = self.loss_name == "absolute"
        loss_name = "mae" if is_median else "rmse"
        if self.has_log_scale:
            loss_name = "rmsle"
        predictions = self.quantities(outputs)
        lower, upper = self._ends_or_nan(outputs, DEFAULT_COVERAGE, novelty)
        scored = ScoredNumbers(
            names=self.names,
            labels=labels,
            row_weights=weights,
            groups=groups,
            predictions=predictions,
            row_losses=self.row_losses(outputs, labels),
            guessing_losses=self.losses_of(medians if is_median else means, labels),
            headline_name="r2",
            loss_name=loss_name,
            metric=self.metric,
            lower=lower,
            upper=upper,
            guessed_means=np.broadcast_to(means, labels.shape),
            guessed_medians=np.broadcast_to(medians, labels.shape),
        )
        if self.has_log_link:  # Counts and claims are mostly 0, so R² says little about them.
            own_rates = known_mean(*self.as_rates(labels, weights, exposures))
            scored = dataclasses.replace(
                scored,
                headline_name="d2",
                loss_name="deviance",
                power=self._power,
                null_losses=self.losses_of(own_rates * amounts, labels),
            )
        return Evaluation(scored)

    @property
    def _power(self) -> float:
        return self.tweedie_power if self.loss_name == "tweedie" else 1.0

    @property
    def _point_loss(self) -> Loss:
        if self.loss_name == "tweedie":
            return losses.Tweedie(self.tweedie_power)
        return _LOSSES[self.loss_name]

    def _best_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> np.ndarray:
        """The targets' means for one unit of exposure, and then their medians."""
        means = known_mean(*self.as_rates(self._to_scale(labels), weights, exposures))
        centres = self.centres
        if self.has_log_scale:
            means = np.expm1(means)
            centres = np.expm1(centres)
        medians = np.array([quantile(column, 0.5, weights) for column in labels.T])
        # A median is some row's own value, so it is rounded before a file holds it.
        spreads = known_mean(np.abs(labels - medians), weights)
        rounded = [round_against(median, spread, 3) for median, spread in zip(medians, spreads)]
        constant = np.array([means, rounded])
        return np.where(np.isnan(constant), centres, constant)

    def losses_of(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's loss under these predictions, which may be the same for all rows."""
        if self.has_log_scale:
            predictions = predictions.clip(0)
        outputs = self.as_outputs(self.for_training(np.nan_to_num(predictions)))
        return self.row_losses(outputs, labels)

    def _to_scale(self, values: np.ndarray) -> np.ndarray:
        """Labels or predictions on the scale that the network learns, before it is standardised."""
        return np.log1p(values) if self.has_log_scale else values

    def _from_scale(self, values: np.ndarray) -> np.ndarray:
        """Such values on the label's own scale again, and within its bounds."""
        if self.has_log_scale:
            values = np.expm1(values.clip(None, LARGEST_LOG1P))
        return values.clip(*self.bounds)

    def _widening(self, predictions: np.ndarray, novelty: Novelty) -> np.ndarray | float:
        """The same distance above the predictions, on the scale that the network learns."""
        if self.has_log_scale:
            return np.log1p(novelty.widening / (1 + predictions))
        return novelty.widening

    def _spread(self, outputs: np.ndarray, predictions: np.ndarray) -> Spread:
        count = self.target_count
        predictions = self._to_scale(predictions)
        low = outputs[:, count : 2 * count] * self.scales + self.centres
        high = outputs[:, 2 * count :] * self.scales + self.centres
        standardised = (predictions - self.centres) / self.scales
        return Spread((predictions - low).clip(0), (high - predictions).clip(0), standardised)

    def _ends_or_nan(
        self, outputs: np.ndarray, coverage: float, novelty: Novelty
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the prediction intervals, which are NaN if the model has none."""
        predictions = self.quantities(outputs)
        if not self.intervals:
            return np.full_like(predictions, np.nan), np.full_like(predictions, np.nan)
        spread = self._spread(outputs, predictions)
        widening = self._widening(predictions, novelty)
        widths = self.intervals.widths(spread, coverage, widening)
        if self.new_value_intervals:
            if_new = self.new_value_intervals.widths(spread, coverage, widening)
            widths = np.where(novelty.is_new, if_new, widths)
        down, up = widths
        middles = self._to_scale(predictions)
        return self._from_scale(middles - down), self._from_scale(middles + up)

    def _in_label_shape(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self.is_flat else values


def as_numbers(task: Task, wanted: str) -> Numbers:
    """The task itself, or for a classifier an error which says that it lacks what is `wanted`."""
    if not isinstance(task, Numbers):
        raise DensefitError(
            f"a {task.kind} model has no {wanted}; predict_proba gives probabilities"
        )
    return task


def has_prediction_intervals(task: Task) -> bool:
    return isinstance(task, Numbers) and task.intervals is not None


def relax_bounds(task: SomeTask, labels: np.ndarray) -> SomeTask:
    """Remove any bound on the predicted numbers that these new training labels lie outside."""
    if not isinstance(task, Numbers):
        return task
    floors, ceilings = task.bounds
    floors = np.where((labels < floors).any(axis=0), -np.inf, floors)
    ceilings = np.where((labels > ceilings).any(axis=0), np.inf, ceilings)
    return replace(task, bounds=np.array([floors, ceilings]))


def _shrunk_bias(errors: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each target's mean error, shrunk towards zero if it is small beside its standard error.

    Without the shrinking, a correction from a few validation rows would only add noise.
    """
    bias = np.nan_to_num(known_mean(errors, weights))
    variance = np.nan_to_num(known_mean((errors - bias) ** 2, weights))
    counts = np.array([effective_rows(weights[~np.isnan(column)]) for column in errors.T])
    noise = (variance + 1e-12 * scales**2) / counts.clip(1)
    return bias * bias**2 / (bias**2 + 4 * noise)
