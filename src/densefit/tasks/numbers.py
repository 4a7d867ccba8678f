"""Regression: one or more numbers for each row, each with a prediction interval.

The network has three outputs for each number: the prediction, the 5% quantile and the 95% quantile.
Further scores may follow them, in this order:

- The row's exposure, which the three are multiplied by.
- 1 if the row has a new value in `new_value_column`, and otherwise 0.
- For each number, how much to widen the interval of a row that lies outside the training data.
"""

import json
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.numbers import NumberFormat
from densefit.data.options import Dialect, Names
from densefit.net import losses
from densefit.net.losses import Head, Heads, Loss, Quantile
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.support.rounding import round_against
from densefit.tasks.evaluation import format_number
from densefit.tasks.extremes import find_bounds, warn_of_outliers
from densefit.tasks.labels import label_columns, mean_filled
from densefit.tasks.number_evaluation import DevianceEvaluation, NumberEvaluation
from densefit.tasks.prediction_intervals import FEWEST_ROWS, PredictionIntervals, Widths
from densefit.tasks.task import (
    DEFAULT_COVERAGE,
    AnswerOptions,
    Answers,
    BaselineModel,
    Columnar,
    EncodedLabels,
    Task,
)
from densefit.tasks.weighting import as_weights, effective_rows, known_mean, quantile

NumberLoss = Literal["squared", "absolute", "poisson", "tweedie"]

_LOSSES = {
    "squared": losses.SquaredError(),
    "absolute": losses.AbsoluteError(),
    "poisson": losses.Poisson(),
}
_QUANTILE_WEIGHT = 0.3  # Small, so that learning quantiles costs the prediction little accuracy.
_LOG_LINKED = ("poisson", "tweedie")
_LEAST_EXPOSURE = 1e-9  # Over the mean exposure. It stands in for 0, which has no logarithm.
_STRATA = 10
_NO_INTERVALS = (
    f"this model has no prediction intervals, since fewer than {FEWEST_ROWS} rows were held out or "
    "partial_fit has changed it since; train or fit it with more validation rows"
)


class Numbers(Task, frozen=True, tag="numbers"):
    """The target of regression. The network learns (label - centre) / scale for each column."""

    task = "regression"
    score_name = NumberEvaluation.score_name
    onnx_outputs = ("prediction", "lower", "upper")
    preferences = {"label_smoothing": 0.0}  # noqa: RUF012
    names: Names
    formats: tuple[NumberFormat, ...]
    is_flat: bool  # Whether the labels were a vector, in which case predictions are too.
    loss_name: NumberLoss
    centres: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray  # Added to predictions, to remove the bias that held-out rows show.
    intervals: PredictionIntervals | None = None
    bounds: np.ndarray | None = None  # The floors, then the ceilings. Format 2 has none.
    has_custom_loss: bool = False  # Then the prediction need not be a mean, so it gets no offset.
    tweedie_power: float = 1.5
    exposure: tuple[int, float] | None = None  # Its place among the columns, and its mean.
    new_value_intervals: PredictionIntervals | None = None

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        names: Names,
        dialect: Dialect,
        loss: NumberLoss,
        inputs: np.ndarray | None,
        notes: Notes,
        weights: np.ndarray | None = None,
        has_custom_loss: bool = False,
    ) -> Self:
        """Fit to the training labels. `inputs` serve only to explain any outliers."""
        columns = label_columns(labels)
        names = names or tuple(str(index) for index in range(len(columns)))
        formats = tuple(NumberFormat.fit(c, dialect, name) for name, c in zip(names, columns))
        values = np.column_stack([_read(*each) for each in zip(names, columns, formats)])
        weights, is_known, bounds = as_weights(weights, len(values)), ~np.isnan(values), []
        if empty := [name for name, known in zip(names, is_known.T) if not known.any()]:
            raise DensefitError(f"{_title(empty[0])} has no values")
        is_constant = np.nanmin(values, axis=0) == np.nanmax(values, axis=0)
        for place, (name, known) in enumerate(zip(names, is_known.T)):
            column = values[known, place]
            if is_constant[place]:
                always = f"no variation: it is always {column[0]:g}"
                if is_constant.all():
                    cause = "only one sample" if len(column) == 1 else always
                    raise DensefitError(f"{_title(name)} has {cause}")
                notes.warn(f"The target {name!r} has {always}, which is what the model will say")
            if loss in _LOG_LINKED and column.min() < 0:
                raise DensefitError(
                    f"the {loss} loss is for counts, but {_title(name)} has {column.min():g}"
                )
            own_inputs = inputs if inputs is None or known.all() else inputs[known]
            warn_of_outliers(column, own_inputs, _title(name), notes)
            bounds.append(find_bounds(column, weights[known], formats[place].unit))
        centres = known_mean(values, weights)
        scales = np.where(is_constant, 1, np.sqrt(known_mean((values - centres) ** 2, weights)))
        if loss in _LOG_LINKED:
            centres, scales = 0 * centres, np.where(centres > 0, centres, 1)
        return cls(
            names,
            formats,
            labels.ndim == 1,
            loss,
            centres,
            scales,
            offsets=0 * centres,
            bounds=np.array(bounds).T,
            has_custom_loss=has_custom_loss,
        )

    @property
    def has_intervals(self) -> bool:
        return self.intervals is not None

    @property
    def target_count(self) -> int:
        return len(self.names)

    @property
    def width(self) -> int:
        return 3 * len(self.names)

    @property
    def output_names(self) -> Sequence[str]:
        return [
            name * (len(self.names) > 1) + end
            for end in ("", " low", " high")
            for name in self.names
        ]

    @property
    def description(self) -> str:
        return "regression" + f", of {len(self.names)} numbers" * (len(self.names) > 1)

    @property
    def identity(self) -> str:
        return f"numbers {self.names!r}"

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        columns, values = label_columns(labels), []
        if len(columns) != len(self.names):
            raise DensefitError(
                f"{what} has {len(columns)} numbers for each row, not {len(self.names)}"
            )
        for name, cells, number_format in zip(self.names, columns, self.formats):
            number_format.survey(cells, evidence := Tally())
            values.append(_read(name, cells, number_format.for_file(evidence, dialect, name)))
        encoded = np.column_stack(values)
        return EncodedLabels(encoded, ~np.isnan(encoded).all(axis=1))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        first, count = labels[:, 0], int(np.clip(len(labels) // 20, 1, _STRATA))
        ranks = np.searchsorted(np.sort(first), first) * count // len(first)
        return np.unique(ranks, return_inverse=True)[1]

    def profile(self, labels: np.ndarray) -> np.ndarray:
        return mean_filled(self.for_training(labels))

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.centres) / self.scales).astype(np.float32)

    def exposures(self, rows: Columnar, chosen: np.ndarray) -> np.ndarray | None:
        if not self.exposure:
            return None
        place, mean = self.exposure
        return (rows.column(place, chosen) / mean).clip(_LEAST_EXPOSURE)[:, None]

    def per_exposure(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """These give the same deviance as adding the exposure's logarithm to the score would."""
        if exposures is None:
            return labels, weights
        factors = exposures[:, 0] ** (2 - self._power)
        return (labels / exposures).astype(np.float32), (weights * factors).astype(np.float32)

    def onnx_exposed(self, scores: Value, rows: Value) -> Value:
        if not self.exposure:
            return scores
        place, mean = self.exposure
        exposures = (rows.take([place], 1) / np.array(mean)).op("Max", np.array(_LEAST_EXPOSURE))
        is_point = np.arange(self.width) < len(self.names)
        scores = scores.astype(np.float64)
        return rows.graph.node("Where", is_point, scores + exposures.op("Log"), scores * exposures)

    @property
    def has_squared_loss(self) -> bool:
        return self.loss_name == "squared" and not self.has_custom_loss

    @property
    def has_baselines(self) -> bool:
        return not (self.has_custom_loss or self.exposure or self.loss_name == "tweedie")

    def linear_outputs(
        self, weights: np.ndarray, biases: np.ndarray, spreads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        reach = NormalDist().inv_cdf(0.95) * spreads
        return np.tile(weights, (3, 1)), np.concatenate([biases, biases - reach, biases + reach])

    def output_directions(self) -> np.ndarray:
        return np.repeat([1, np.nan, np.nan], len(self.names))

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        if smoothing:
            raise DensefitError("label_smoothing is for classes and labels, not for regression")
        count = len(self.names)
        quantiles = (Head(Quantile(level, _QUANTILE_WEIGHT), count) for level in (0.05, 0.95))
        return Heads((Head(custom or self._point_loss, count), *quantiles))

    def custom_losses(self, loss: Loss, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Early stopping must use a custom loss itself.

        Judging by the squared error would favour early weights, whose predictions are still near
        the mean, when the custom loss aims at something else, such as a quantile.
        """
        return _row_losses(loss, self._point_scores(scores), self.for_training(labels))

    def calibrated(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        target = self
        # Rows with a new value have intervals of their own.
        weights = np.where(self._is_new(scores)[:, 0], 0, as_weights(weights, len(labels)))
        if not weights.any():
            return self
        # A shift would make predictions no longer proportional to the exposure, and would swamp the
        # small ones, which matter most to a Tweedie deviance.
        if (
            adjusts
            and self.loss_name in ("squared", "poisson")
            and not (self.has_custom_loss or self.exposure)
        ):
            errors = labels - self._predictions(scores)
            bias = np.nan_to_num(known_mean(errors, weights))
            variance = np.nan_to_num(known_mean((errors - bias) ** 2, weights))
            counts = np.array([effective_rows(weights[~np.isnan(each)]) for each in errors.T])
            # The correction shrinks towards zero when the bias is small beside its standard error,
            # so that a few held-out rows do not add noise.
            noise = (variance + 1e-12 * self.scales**2) / counts.clip(1)
            shift = bias * bias**2 / (bias**2 + 4 * noise)
            target = msgspec.structs.replace(self, offsets=self.offsets + shift)
        errors = labels - target._predictions(scores)
        widths, predictions = target._quantile_widths(scores)
        intervals = PredictionIntervals.fit(errors, widths, predictions, weights, from_folds)
        return msgspec.structs.replace(target, intervals=intervals or self.intervals)

    def with_new_values(self, column: int, calibrated: Self) -> Self:
        return msgspec.structs.replace(
            self, new_value_column=column, new_value_intervals=calibrated.intervals
        )

    def for_new_values(self, scores: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        return np.column_stack([scores, is_new])

    def onnx_for_new_values(self, scores: Value, is_new: Value) -> Value:
        columns = scores.astype(np.float64), is_new.astype(np.float64)
        return scores.graph.node("Concat", *columns, axis=1)

    def compact(self) -> Self:
        """A size limit leaves room for one full set of intervals, so a second one is thinned."""
        if not self.new_value_intervals:
            return self
        return msgspec.structs.replace(self, new_value_intervals=self.new_value_intervals.thinned())

    def calibration_notices(self) -> list[str]:
        if not self.intervals:
            return [
                "Too few rows were held out for prediction intervals, so the model has none. A "
                f"90% interval takes {FEWEST_ROWS}, or more if their weights are uneven"
            ]
        names = np.array(self.names)[~self.intervals.is_bounded].tolist()
        if not names:
            return []
        return [
            f"Too few held-out rows have a value for {listing(names)}, so those prediction "
            "intervals are unbounded"
        ]

    def uncalibrated(self) -> Self:
        return msgspec.structs.replace(self, offsets=0 * self.offsets, intervals=None)

    def admitting(self, labels: np.ndarray) -> Self:
        floors, ceilings = self._floors_and_ceilings
        floors = np.where((labels < floors).any(axis=0), -np.inf, floors)
        ceilings = np.where((labels > ceilings).any(axis=0), np.inf, ceilings)
        return msgspec.structs.replace(self, bounds=np.array([floors, ceilings]))

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        """The constant has the targets' means, and below them their medians."""
        medians = np.array([quantile(column, 0.5, weights) for column in labels.T])
        # A median is some row's own value, so it is rounded before a file holds it.
        spreads = known_mean(np.abs(labels - medians), weights)
        rounded = [round_against(median, spread, 3) for median, spread in zip(medians, spreads)]
        constant = np.array([self._mean_rates(labels, weights, exposures), rounded])
        is_unknown = np.isnan(constant)
        return msgspec.structs.replace(self, constant=np.where(is_unknown, self.centres, constant))

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> NumberEvaluation:
        counts = as_weights(weights, len(labels))
        exposures = scores[:, self.width, None] if self.exposure else None
        if self.constant is None:
            fitted = self.with_constant(labels, counts, exposures)
            return fitted.evaluate(scores, labels, weights, groups)
        wanted = self.for_training(labels)

        def losses_of(answers: np.ndarray) -> np.ndarray:
            standardised = self.for_training(np.nan_to_num(answers))
            return _row_losses(self._point_loss, self._as_scores(standardised), wanted)

        rates, medians = self.constant
        amounts = 1 if exposures is None else exposures
        means = rates * amounts
        is_median = self.loss_name == "absolute"
        row_losses = _row_losses(self._point_loss, self._point_scores(scores), wanted)
        both_losses = row_losses, losses_of(medians if is_median else means)
        bounds = self._interval_ends(scores, DEFAULT_COVERAGE) if self.intervals else None
        figures = (
            self._predictions(scores),
            labels,
            weights,
            self.names,
            both_losses,
            bounds,
            groups,
        )
        if not self._has_log_link:
            return NumberEvaluation(*figures, is_median, means, medians)
        null_losses = losses_of(self._mean_rates(labels, counts, exposures) * amounts)
        return DevianceEvaluation(*figures, is_median, means, medians, self._power, null_losses)

    def _mean_rates(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> np.ndarray:
        """Each target's mean, which is for one unit of exposure if the rows have any."""
        return known_mean(*self.per_exposure(labels, weights, exposures))

    def baseline_scores(self, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
        standard = np.column_stack(
            [baseline.numbers(each, self.loss_name) for each in self.for_training(labels).T]
        )
        return np.tile(self._as_scores(standard), 3)

    @property
    def quantity_names(self) -> list[str]:
        return [f"prediction_{name}" for name in self.names] if self.names[1:] else ["prediction"]

    def quantities(self, scores: np.ndarray) -> np.ndarray:
        return self._predictions(scores)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self._in_label_shape(self._predictions(scores))

    def interval(self, scores: np.ndarray, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._interval_ends(scores, coverage)
        return self._in_label_shape(lower), self._in_label_shape(upper)

    def quantiles(self, scores: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        return self._in_label_shape(self._quantiles(scores, levels))

    def answers(self, scores: np.ndarray, options: AnswerOptions) -> Answers:
        predictions = self._predictions(scores)
        bounds = (
            self._interval_ends(scores, options.coverage)
            if self.intervals
            else (predictions * np.nan,) * 2
        )
        found = dict(zip(self.onnx_outputs, (predictions, *bounds)))
        if levels := options.quantiles:
            by_level = self._quantiles(scores, levels).transpose(2, 0, 1)
            found |= {f"q_{level}": each for level, each in zip(levels, by_level)}
        if len(self.names) == 1:
            return Answers({key: each[:, 0] for key, each in found.items()})
        columns = {
            f"{key}_{name}": each[:, index]
            for index, name in enumerate(self.names)
            for key, each in found.items()
        }
        return Answers(columns, {key: {n: f"{key}_{n}" for n in self.names} for key in found})

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        count = len(self.names)
        # If the scores have no widening, the padding supplies one of zero.
        scores = scores.op("Pad", np.array([0, 0, 0, count])).astype(np.float64)
        point, low, high = (scores.take(np.arange(count) + head * count, 1) for head in range(3))
        floors, ceilings = self._floors_and_ceilings
        point = (
            point.op("Min", np.array(losses.LARGEST_LOG)).op("Exp") if self._has_log_link else point
        )
        middle = point * self.scales + (self.centres + self.offsets)
        middle = middle.op("Max", floors).op("Min", ceilings)
        outputs = {"prediction": middle}
        if self.intervals:
            low, high = (head * self.scales + self.centres for head in (low, high))
            down, up = self._onnx_widths(scores, middle, low, high)
            outputs |= {
                "lower": (middle - down).op("Max", floors),
                "upper": (middle + up).op("Min", ceilings),
            }
        for name, value in outputs.items():
            shape = () if self.is_flat else (count,)
            graph.output(name, value.reshape(-1, *shape), np.float64, *shape)
        return {"targets": json.dumps(self.names), "coverage": str(DEFAULT_COVERAGE)}

    def quantity_title(self, output: int, column: str) -> str:
        return f"mean {self.names[output] if column or self.names[1:] else 'of the target'}"

    def observed(self, labels: np.ndarray, output: int) -> np.ndarray:
        return labels[:, output]

    def leading_outputs(self, scores: np.ndarray) -> np.ndarray:
        return np.zeros(len(scores), int)

    def true_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return dict(
            zip([f"true_{name}" for name in self.names] if self.names[1:] else ["true"], labels.T)
        )

    def captions(self, labels: np.ndarray) -> list[str]:
        return [
            "; ".join("blank" if np.isnan(each) else format_number(each) for each in row)
            for row in labels
        ]

    @property
    def _has_log_link(self) -> bool:
        return self.loss_name in _LOG_LINKED

    @property
    def _power(self) -> float:
        return self.tweedie_power if self.loss_name == "tweedie" else 1.0

    @property
    def _point_loss(self) -> Loss:
        return _LOSSES.get(self.loss_name) or losses.Tweedie(self.tweedie_power)

    @property
    def _floors_and_ceilings(self) -> np.ndarray:
        if self.bounds is not None:
            return self.bounds
        # Format 2 stores no bounds, except that a target that was never negative stays so.
        floors = [0.0 if each.span and each.span.low >= 0 else -np.inf for each in self.formats]
        return np.array([floors, [np.inf] * len(floors)])

    def _as_scores(self, standard: np.ndarray) -> np.ndarray:
        """Convert standardised predictions to scores, which are logarithms under Poisson loss."""
        return (
            np.log(standard.clip(_LEAST_EXPOSURE if self.exposure else 0.01))
            if self._has_log_link
            else standard
        )

    def _point_scores(self, scores: np.ndarray) -> np.ndarray:
        point = scores[:, : len(self.names)]
        return point + np.log(scores[:, self.width, None]) if self.exposure else point

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        point = self._point_scores(scores).astype(np.float64)
        point = np.exp(point.clip(None, losses.LARGEST_LOG)) if self._has_log_link else point
        return (point * self.scales + self.centres + self.offsets).clip(*self._floors_and_ceilings)

    def _quantile_widths(self, scores: np.ndarray) -> tuple[Widths, np.ndarray]:
        """Return the distances to the predicted quantiles, and the standardised predictions."""
        exposures = scores[:, self.width, None] if self.exposure else 1
        heads = np.split(scores[:, : self.width] * exposures, 3, axis=1)
        _, low, high = (head * self.scales + self.centres for head in heads)
        middle = self._predictions(scores)
        standardised = (middle - self.centres) / self.scales
        return Widths((middle - low).clip(0), (high - middle).clip(0)), standardised

    def _interval_ends(self, scores: np.ndarray, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        if not self.intervals:
            raise DensefitError(_NO_INTERVALS)
        arguments = *self._quantile_widths(scores), coverage, self._widening(scores)
        down, up = self.intervals.widths(*arguments)
        if self.new_value_intervals:
            new = self.new_value_intervals.widths(*arguments)
            down, up = np.where(self._is_new(scores), new, (down, up))
        middle = self._predictions(scores)
        floors, ceilings = self._floors_and_ceilings
        return np.maximum(middle - down, floors), np.minimum(middle + up, ceilings)

    def _onnx_widths(
        self, scores: Value, middle: Value, low: Value, high: Value
    ) -> tuple[Value, Value]:
        """How far the interval extends below and above `middle`, given the predicted quantiles."""
        assert self.intervals
        # In a graph, the exposure has no column of its own.
        start = self.width if self.new_value_column is None else self.width + 1
        arguments = (
            (middle - low).op("Max", np.array(0.0)),
            (high - middle).op("Max", np.array(0.0)),
            (middle - self.centres) / self.scales,
            scores.take(start + np.arange(len(self.names)), 1),
        )
        down, up = self.intervals.onnx_widths(*arguments)
        if not self.new_value_intervals:
            return down, up
        new_down, new_up = self.new_value_intervals.onnx_widths(*arguments)
        is_new = scores.take([self.width], 1).op("Greater", np.array(0.0))
        return is_new.op("Where", new_down, down), is_new.op("Where", new_up, up)

    def _quantiles(self, scores: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        if not self.intervals:
            raise DensefitError(_NO_INTERVALS)
        if not len(levels) or not all(0 < level < 1 for level in levels):
            raise DensefitError("quantiles must lie between 0 and 1, such as 0.1 and 0.9")
        widths = self._quantile_widths(scores)
        widening = self._widening(scores)
        middle = self._predictions(scores)
        quantiles = []
        for level in levels:
            offsets = self.intervals.offsets(*widths, level, widening)
            if self.new_value_intervals:
                new = self.new_value_intervals.offsets(*widths, level, widening)
                offsets = np.where(self._is_new(scores), new, offsets)
            quantiles.append((middle + offsets).clip(*self._floors_and_ceilings))
        return np.stack(quantiles, -1)

    def _further_scores(self, scores: np.ndarray) -> np.ndarray:
        """The scores after the exposure. Those that training computes have none."""
        start = self.width + 1 if self.exposure else self.width
        return scores[:, start:]

    def _is_new(self, scores: np.ndarray) -> np.ndarray:
        """A column that marks the rows which get `new_value_intervals`."""
        further = self._further_scores(scores)
        if self.new_value_intervals and further.shape[1]:
            return further[:, :1] > 0
        return np.zeros((len(scores), 1), bool)

    def _widening(self, scores: np.ndarray) -> np.ndarray | float:
        start = 0 if self.new_value_column is None else 1
        widening = self._further_scores(scores)[:, start:]
        return widening if widening.shape[1] else 0.0

    def _in_label_shape(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self.is_flat else values


def _row_losses(loss: Loss, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's mean loss over the targets whose values it has."""
    terms, _ = loss.known_terms(scores, labels)
    return terms.sum(axis=1) / (~np.isnan(labels)).sum(axis=1, dtype=terms.dtype)


def _title(name: str) -> str:
    return "the target" if name == "0" else f"the target {name!r}"


def _read(name: str, cells: Cells, number_format: NumberFormat) -> np.ndarray:
    """Parse one column of labels as numbers, and name the first cell that is not a finite one."""
    values = number_format.read(cells)
    is_text = cells.numerals.unreadable | (np.isnan(values) & ~np.isnan(cells.numerals.values))
    if (is_invalid := is_text | np.isinf(values)).any():
        row = int(is_invalid[cells.codes].argmax())
        raise DensefitError(
            f"{_title(name)} must hold finite numbers, but has "
            f"{cells.text_at(cells.codes[row])!r} (first in labelled row {row + 1})"
        )
    # A percentage is predicted as it is written, so 12% is 12 rather than 0.12.
    return values[cells.codes] * (100 if number_format.unit == "%" else 1)
