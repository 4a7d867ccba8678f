"""The metrics, tables and charts of regression and its prediction intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.net.losses import Poisson, Tweedie
from densefit.support.errors import listing
from densefit.tasks.error_bands import (
    ErrorBand,
    bands_table,
    describe_bands,
    describe_error,
    error_bands,
)
from densefit.tasks.evaluation import (
    Breakdown,
    Chart,
    Evaluation,
    Metric,
    Score,
    Subject,
    Tile,
    decimals,
    finite,
    format_number,
    guessing_gets,
    interval_figures,
    percent,
    worst_rows,
)
from densefit.tasks.uncertainty import Estimate
from densefit.tasks.weighting import known_mean, quantile

_MOST_CHARTED, _MOST_LISTED = 4, 12


@dataclass(frozen=True, repr=False)
class NumberEvaluation(Evaluation):
    """Arrays have a column for each target, and overall metrics are means over the targets.

    Targets may have different units, so the text that people read gives each target's errors
    separately. A label is NaN where a row lacks it, and then counts in no figure.
    """

    score_name = "r2"
    guess = "the training rows' mean"
    loss_meaning = "The error on a standardised scale, by which models are compared."
    about_mistakes = (
        "Largest errors",
        "The model is furthest off for these rows. Either the value is wrong, or the case is hard.",
    )
    predictions: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    names: Sequence[str]
    # Each row's training loss on the standardised target: the model's, and that of a constant.
    losses: tuple[np.ndarray, np.ndarray]
    bounds: tuple[np.ndarray, np.ndarray] | None  # The ends of the 90% prediction intervals.
    groups: np.ndarray | None = None
    is_median: bool = False  # Whether the model was trained by the absolute error.
    # The training rows' means and medians, for all rows or for each. If None, these rows' own.
    training_means: np.ndarray | None = None
    training_medians: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        predictions, means, medians, lower, upper = np.full((5, *self.predictions.shape), np.nan)
        losses, guessing_losses = np.empty((2, len(self)))
        for rows, fold in folds:
            predictions[rows] = fold.predictions
            means[rows] = fold._guessed_means
            medians[rows] = fold._guessed_medians
            losses[rows], guessing_losses[rows] = fold.losses
            if fold.bounds:
                lower[rows], upper[rows] = fold.bounds
        return replace(
            self,
            predictions=predictions,
            losses=(losses, guessing_losses),
            bounds=None if np.isnan(lower).all() else (lower, upper),
            training_means=means,
            training_medians=medians,
        )

    @property
    def loss(self) -> float:
        return self.mean(self.row_losses)

    @property
    def row_losses(self) -> np.ndarray:
        return self.losses[0]

    @property
    def guessing_losses(self) -> np.ndarray:
        return self.losses[1]

    @property
    def rmse(self) -> float:
        return self._overall("rmse")

    @property
    def mae(self) -> float:
        return self._overall("mae")

    @property
    def r2(self) -> float:
        return self._overall("r2")

    @property
    def coverage(self) -> float:
        return self._overall("coverage")

    @property
    def score(self) -> float:
        return self.r2

    @property
    def headline(self) -> Score:
        return self._r2_score

    @property
    def _r2_score(self) -> Score:
        # R² is 0 for these rows' own mean, so the training rows' mean gets 0 at best.
        guessing = 0.0
        if self._varies.any():
            squares = self._metrics["baseline_rmse"][self._varies] ** 2
            guessing = 1 - float(np.mean(squares / self._variances[self._varies]))
        return Score("r2", "R²", self.r2, *self.interval, guessing)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of R², from that of 1 - R², which is a ratio of two means."""
        if self.unscorable_reason:
            return self.r2, self.r2
        squares = (self.labels - self._means(self.labels)) ** 2
        excess = (self.predictions - self.labels) ** 2 - (1 - self._metrics["r2"]) * squares
        shares = self.row_weights / self.row_weights.sum()
        scored = self._varies
        totals = (self._means(squares) * (shares @ ~np.isnan(squares)))[scored]
        influences = shares * (np.nan_to_num(excess[:, scored]) / totals).mean(axis=1)
        low, high = self.design.ratio_interval(Estimate(1 - self.r2, influences, shares))
        return 1 - high, 1 - low

    def metrics(self) -> dict[str, Metric]:
        """Several targets have different units, so each is divided by its standard deviation."""
        errors = self.predictions - self.labels
        prefix = ""
        if len(self.names) > 1:
            errors = self._relative_errors
            prefix = "relative "
        found = {
            "rmse": Metric(f"{prefix}RMSE", self._mean_estimate(errors**2, power=0.5)),
            "mae": Metric(f"{prefix}MAE", self._mean_estimate(np.abs(errors))),
        }
        return dict(reversed(found.items())) if self.is_median else found

    @property
    def unscorable_reason(self) -> str | None:
        return None if self._varies.any() else "only one value of the target"

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        errors = np.nan_to_num(self._relative_errors)
        rows = worst_rows((errors**2).sum(axis=1), errors.any(axis=1), self.row_weights, most)
        return [
            (row, "; ".join(map(_with_error, self.predictions[row], self.labels[row])))
            for row in rows
        ]

    def purpose(self, subject: Subject) -> str:
        if len(self.names) > 1:
            return (
                f"This model predicts {len(self.names):,} numbers: "
                f"{listing(self.names, _MOST_CHARTED)}."
            )
        what = (
            f"the value of {subject.target!r}"
            if subject.target
            else f"a number for each {subject.noun}"
        )
        return f"This model predicts {what}."

    def findings(self, subject: Subject) -> list[str]:
        sentences = []
        guessing_errors = self._means(np.abs(self.labels - self._guessed_medians))
        for index, name in enumerate(self.names[:_MOST_CHARTED]):
            guessing = float(guessing_errors[index])
            if np.isnan(guessing):  # No row has a value for this target.
                continue
            errors = np.abs(self.predictions[:, index] - self.labels[:, index])
            its = f"Its predictions of {name!r}" if len(self.names) > 1 else "Its predictions"
            sentences += [
                f"{its} are off by {format_number(float(self._means(errors)))} on average.",
                f"Always answering with the median would be off by {format_number(guessing)}.",
                "Nine predictions in ten are within "
                f"{format_number(quantile(errors, 0.9, self.row_weights))} of the true value.",
            ]
        return sentences

    def output_guide(self) -> str:
        return (
            "In predictions, the column 'prediction' holds the answer. The columns 'lower' and "
            "'upper' are the ends of its 90% prediction interval."
            + " Each name ends with that of its target."
            * (len(self.names) > 1)
        )

    def summary(self) -> dict[str, object]:
        metrics = self._metrics
        summary: dict[str, object] = {key: finite(self._overall(key)) for key in metrics}
        summary |= {
            "loss": self.loss,
            "rows": len(self),
            "interval": list(map(finite, self.interval)),
        }
        summary |= interval_figures([self.headline])
        if len(self.names) > 1:
            summary["targets"] = {
                name: {key: finite(each[index]) for key, each in metrics.items()}
                for index, name in enumerate(self.names)
            }
        return summary

    def line(self) -> str:
        intervals = f"  90% prediction intervals hold {self.coverage:.1%}" if self.bounds else ""
        if len(self.names) == 1:
            errors = f"{self._errors(0)}  R²"
        else:
            errors = f"{self._errors_by_name(_MOST_CHARTED)};  mean R²"
        return f"{errors} {self.r2:.3f}{intervals}  {len(self):,} rows"

    def details(self) -> list[str]:
        lines = [
            f"For {name!r}: " * (len(self.names) > 1) + describe_bands(bands)
            for name, bands in self._bands.items()
        ]
        return lines + [self._errors_by_name(_MOST_LISTED)] * (len(self.names) > _MOST_CHARTED)

    def tiles(self) -> list[Tile]:
        metrics, is_single = self._metrics, len(self.names) == 1
        tiles = [
            Tile(
                "RMSE" if is_single else f"RMSE of {name}",
                format_number(metrics["rmse"][index]),
                "The typical error, in the target's units. Large errors count extra.",
                guessing_gets(format_number(metrics["baseline_rmse"][index])),
            )
            for index, name in enumerate(self.names[:_MOST_CHARTED])
        ]
        if is_single:
            tiles.append(
                Tile("MAE", format_number(self.mae), "The mean error, in the target's units.")
            )
        whose = "the target's" if is_single else "each target's"
        tiles.append(
            self._r2_score.tile(
                f"The share of {whose} variance that the model explains"
                f"{'' if is_single else ', averaged'}. 1 is perfect."
            )
        )
        if self.bounds:
            widths = ", ".join(
                format_number(width) + f" for {name}" * (not is_single)
                for name, width in zip(self.names[:_MOST_CHARTED], metrics["width"])
            )
            meaning = "How often the 90% prediction interval holds the true value."
            tiles.append(
                Tile("coverage", percent(self.coverage), meaning, f"Its mean width is {widths}.")
            )
        return tiles

    def breakdown(self) -> Breakdown:
        f = self._metrics
        rows = [
            (
                name,
                format_number(f["rmse"][n]),
                format_number(f["mae"][n]),
                percent(f["coverage"][n]),
                decimals(f["r2"][n]),
            )
            for n, name in enumerate(self.names)
        ]
        header = ("Target", "RMSE", "MAE", "Coverage", "R²")
        text = "RMSE and MAE are in each target's own units. Coverage should be near 90%."
        return Breakdown("Targets", text, header, rows, np.nan_to_num(f["r2"]).clip(0).tolist())

    def error_breakdowns(self) -> list[Breakdown]:
        return [
            bands_table("Where the model errs" + f" for {name}" * (len(self.names) > 1), bands)
            for name, bands in self._bands.items()
        ]

    def charts(self) -> list[Chart]:
        charts = []
        for index, name in enumerate(self.names[:_MOST_CHARTED]):
            if not (known := ~np.isnan(self.labels[:, index])).any():
                continue
            labels, weights = self.labels[known, index], self.row_weights[known]
            columns = self.predictions[known, index], labels, weights
            of = f" for {name}" * (len(self.names) > 1)
            charts += [
                Chart(
                    f"Predicted against true{of}",
                    "Each dot is a row. Above the dashed line, the prediction is too low.",
                    "predicted_against_true",
                    columns,
                ),
                Chart(
                    f"Residuals{of}",
                    "A residual is the true value minus the prediction. Where their mean, the "
                    "solid line, is above zero, the model predicts too low.",
                    "residuals",
                    columns,
                ),
            ]
            if self.bounds:
                caption = (
                    "Rows are grouped by the width of their prediction interval. In each group, "
                    "90% of the intervals should hold the true value."
                )
                ends = (each[known, index] for each in self.bounds)
                arguments = *ends, labels, 0.9, weights
                charts.append(Chart(f"Coverage{of}", caption, "coverage", arguments))
        return charts

    def _errors(self, index: int) -> str:
        rmse, mae = (format_number(self._metrics[key][index]) for key in ("rmse", "mae"))
        return f"RMSE {rmse}  MAE {mae}"

    def _errors_by_name(self, most: int) -> str:
        listed = [f"{name}: {self._errors(index)}" for index, name in enumerate(self.names[:most])]
        return ";  ".join(listed + [f"{len(self.names) - most:,} more"] * (len(self.names) > most))

    @cached_property
    def _bands(self) -> dict[str, list[ErrorBand]]:
        columns = zip(self.names[:_MOST_CHARTED], self.predictions.T, self.labels.T)
        return {
            name: bands
            for name, predictions, labels in columns
            if (bands := error_bands(predictions, labels, self.row_weights, self.groups))
        }

    def _means(self, values: np.ndarray) -> np.ndarray:
        return known_mean(values, self.row_weights)

    def _mean_estimate(self, terms: np.ndarray, power: float = 1.0) -> Estimate:
        """The mean over the targets of a power of each one's mean term."""
        shares = self.row_weights / self.row_weights.sum()
        terms = terms[:, shares @ ~np.isnan(terms) > 0]
        means, known_shares = self._means(terms), shares @ ~np.isnan(terms)
        slopes = power * means.clip(1e-300) ** (power - 1) / known_shares
        influences = shares * (np.nan_to_num(terms - means) * slopes).mean(axis=1)
        return Estimate(float(np.mean(means**power)), influences, shares)

    def _overall(self, metric: str) -> float:
        """The mean over the targets that have labels. R² is only for those that vary."""
        values = self._metrics[metric]
        values = values[self._varies] if metric == "r2" and self._varies.any() else values
        return float(known_mean(values, None))

    @property
    def _varies(self) -> np.ndarray:
        return self._variances > 0

    @cached_property
    def _variances(self) -> np.ndarray:
        # Measured from one of the labels, so that a constant target has a variance of exactly 0.
        heaviest = (self.row_weights[:, None] * ~np.isnan(self.labels)).argmax(axis=0)
        shifted = self.labels - self.labels[heaviest, np.arange(len(heaviest))]
        return self._means((shifted - self._means(shifted)) ** 2)

    @property
    def _relative_errors(self) -> np.ndarray:
        """The errors in standard deviations of their targets."""
        return (self.predictions - self.labels) / np.where(self._varies, self._variances**0.5, 1)

    @property
    def _guessed_means(self) -> np.ndarray:
        return self._means(self.labels) if self.training_means is None else self.training_means

    @property
    def _guessed_medians(self) -> np.ndarray:
        if self.training_medians is None:
            return np.array([quantile(column, 0.5, self.row_weights) for column in self.labels.T])
        return self.training_medians

    @cached_property
    def _metrics(self) -> dict[str, np.ndarray]:
        mean = self._means
        errors = self.predictions - self.labels
        variance = self._variances
        lower, upper = self.bounds or (errors * np.nan,) * 2
        is_covered = np.where(
            np.isnan(lower + errors), np.nan, (lower <= self.labels) & (self.labels <= upper)
        )
        return {
            "rmse": mean(errors**2) ** 0.5,
            "mae": mean(np.abs(errors)),
            "r2": np.where(variance > 0, 1 - mean(errors**2) / np.where(variance, variance, 1), 0),
            "coverage": mean(is_covered),
            "width": mean(upper - lower),
            "baseline_rmse": mean((self._guessed_means - self.labels) ** 2) ** 0.5,
        }


@dataclass(frozen=True, repr=False)
class DevianceEvaluation(NumberEvaluation):
    """Counts and claims are mostly 0, so R² says little. Their score is the deviance."""

    power: float = 1.0  # Of the Tweedie distribution, which at 1 is Poisson's.
    # Each row's loss under these rows' own mean or rate. If None, it is that of guessing.
    null_losses: np.ndarray | None = None

    @property
    def deviance(self) -> float:
        """The mean deviance, in the target's own units."""
        return float(known_mean(self._means(self._deviances), None))

    @property
    def _deviances(self) -> np.ndarray:
        loss = Poisson() if self.power == 1 else Tweedie(self.power)
        return 2 * loss.terms(np.log(self.predictions.clip(1e-30)), self.labels)[0]

    def metrics(self) -> dict[str, Metric]:
        """Deviances of different powers are different metrics, so the name has the power."""
        deviance = Metric("deviance", self._mean_estimate(self._deviances))
        return {f"deviance_{self.power:g}": deviance} | super().metrics()

    @property
    def d2(self) -> float:
        """The share of the deviance that is explained, against one mean, or one rate, for all."""
        return 1 - self.loss / (self.mean(self._null_losses) or np.inf)

    @property
    def _null_losses(self) -> np.ndarray:
        return self.guessing_losses if self.null_losses is None else self.null_losses

    @property
    def headline(self) -> Score:
        if self.unscorable_reason:
            return Score("d2", "deviance explained", self.d2, self.d2, self.d2, 0.0)
        shares = self.row_weights / self.row_weights.sum()
        null_loss = self.mean(self._null_losses)
        influences = shares * (self.row_losses - (1 - self.d2) * self._null_losses) / null_loss
        low, high = self.design.ratio_interval(Estimate(1 - self.d2, influences, shares))
        guessing = 1 - self.mean(self.guessing_losses) / null_loss
        return Score("d2", "deviance explained", self.d2, 1 - high, 1 - low, guessing)

    def summary(self) -> dict[str, object]:
        figures = super().summary() | interval_figures([self.headline, self._r2_score])
        return figures | {"deviance": finite(self.deviance), "d2": finite(self.d2)}

    def line(self) -> str:
        return f"deviance {format_number(self.deviance)}  {super().line()}"

    def tiles(self) -> list[Tile]:
        meaning = "The share of the deviance that the model removes. 1 is perfect."
        deviance = "The error measure that suits counts and claims. Lower is better."
        return [
            self.headline.tile(meaning),
            Tile("deviance", format_number(self.deviance), deviance),
            *super().tiles(),
        ]


def _with_error(prediction: float, label: float) -> str:
    error = prediction - label
    return format_number(prediction) + f" ({describe_error(error)})" * bool(abs(error) > 0)
