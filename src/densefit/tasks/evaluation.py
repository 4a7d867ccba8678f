"""`Evaluation`, which applies the table in `metrics.py` to some scored rows.

The sentences, tables and charts that present an evaluation are in the `report` package.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_like
from densefit.support.display import html_table
from densefit.support.formatting import decimals, finite, format_number, percent, percent_digits
from densefit.support.progress import printable
from densefit.tasks.metrics import METRICS, Measurement, Metric, error_interval, share_interval
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers, ScoredRows
from densefit.tasks.uncertainty import Comparable, SampleDesign

MOST_SHOWN_TARGETS = 4


class Score(NamedTuple):
    """A metric's value, with its 95% confidence interval."""

    metric: Metric
    value: float
    low: float
    high: float
    guessing: float  # The value that a constant answer gets.

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def title(self) -> str:
        return self.metric.title

    def format(self, value: float) -> str:
        """Write this or a related value, such as an end of the interval, with the same digits."""
        if self.metric.format is percent:
            return f"{value:.{percent_digits(self.value)}%}"
        return self.metric.format(value)

    @property
    def has_interval(self) -> bool:
        """Too few rows or groups leave an end of the interval unbounded."""
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def span(self) -> str:
        return f"{self.format(self.low)} to {self.format(self.high)}"

    @property
    def brief(self) -> str:
        return f"{self.title} {self.format(self.value)}"

    def is_clearly_worse_than(self, other: "Score") -> bool:
        """Whether its whole confidence interval lies on the bad side of the other's."""
        if self.metric.is_error:
            return self.low > other.high
        return self.high < other.low

    def __str__(self) -> str:
        return f"{self.brief} (95%: {self.span})"


class Evaluation:
    """A model's predictions for some rows, with their labels. Metrics are computed on demand.

    `Model.evaluate` returns one. Each task has only its own metrics. In all of them, a row of
    weight k counts as k rows, and only `len` is the plain number of rows.

    Attributes:
        accuracy: For classes or labels, the share of rows that are wholly right.
        balanced_accuracy: For classes, the mean of each class's recall.
        roc_auc: For classes or labels, the area under the ROC curve.
        average_precision: For classes or labels, the area under the precision-recall curve.
        f1: For labels, the micro-averaged F1 score.
        f1_macro: For classes or labels, the mean of each class's or label's F1 score.
        log_loss: For classes or labels, the same as `loss`.
        rmsle: If it is the model's `metric`, the root mean squared error of log(1 + value).
        rmse: For numbers, the root mean squared error.
        mae: For numbers, the mean absolute error.
        r2: For numbers, the share of the variance that is explained.
        coverage: For numbers, the share of true values inside their prediction intervals.
        deviance: Under the Poisson and Tweedie losses, the mean deviance.
        d2: Under those losses, the share of the deviance that is explained.
        loss (float): The mean loss, which for classes and labels is the log loss.
        precision: For classes, the share of each one's predictions that are right.
        recall: For classes, the share of each one's rows that are found.
        support: For classes, the total weight of each one's rows.
    """

    # `__getattr__` gives these. They are declared so that editors and type checkers know them.
    accuracy: float
    balanced_accuracy: float
    roc_auc: float
    average_precision: float
    f1: float
    f1_macro: float
    log_loss: float
    rmsle: float
    rmse: float
    mae: float
    r2: float
    coverage: float
    deviance: float
    d2: float
    precision: np.ndarray
    recall: np.ndarray
    support: np.ndarray

    def __init__(self, scored: ScoredRows) -> None:
        self.scored = scored
        self.definitions: dict[str, Metric] = {}  # The rows of the table that apply, by name.
        for metric in METRICS[type(scored)]:
            if metric.only_if is None or metric.only_if(scored):
                self.definitions[metric.name] = metric
        self._measurements: dict[str, Measurement] = {}

    def measure(self, name: str) -> Measurement:
        """Run the function of the metric with this name, unless that has been done."""
        if name not in self._measurements:
            self._measurements[name] = self.definitions[name].measure(self.scored)
        return self._measurements[name]

    if not TYPE_CHECKING:  # A type checker that saw this method would accept any misspelt name.

        def __getattr__(self, name: str) -> float | np.ndarray:
            # While an evaluation is being unpickled, it has no attributes at all.
            if name in vars(self).get("definitions", ()):
                return self.measure(name).value
            if name in ("precision", "recall", "support"):
                return getattr(self.scored, name)
            if name in ("f1_macro", "log_loss") and not isinstance(self.scored, ScoredNumbers):
                return self.judged_by(name).measure(name).value
            raise AttributeError(f"this evaluation has no {name!r}")

    def __len__(self) -> int:
        return len(self.scored)

    @property
    def loss(self) -> float:
        """The mean loss, with no smoothing or penalty. Early stopping and searches minimise it."""
        return self.scored.mean(self.row_losses)

    @property
    def score(self) -> float:
        """The task's standard metric, which training histories and searches record."""
        value = self.measure(self.score_name).value
        return 0.5 if math.isnan(value) else value  # Labels that never vary have no ROC AUC.

    @property
    def score_name(self) -> str:
        return self.scored.score_name

    @property
    def row_losses(self) -> np.ndarray:
        return self.scored.row_losses

    @property
    def guessing_losses(self) -> np.ndarray:
        return self.scored.guessing_losses

    @property
    def row_weights(self) -> np.ndarray:
        return self.scored.row_weights

    @property
    def sample_design(self) -> SampleDesign:
        return self.scored.sample_design

    @property
    def unscorable_reason(self) -> str | None:
        return self.scored.unscorable_reason

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, "Evaluation"]]) -> "Evaluation":
        """Replace the predictions by cross-fitted ones, given each fold's mask and evaluation."""
        scored_folds = ((rows, fold.scored) for rows, fold in folds)
        return Evaluation(self.scored.with_fold_answers(scored_folds))

    @cached_property
    def scores(self) -> dict[str, Score]:
        """The metrics that have a confidence interval, by name, with the headline first."""
        headline = self.scored.metric or self.scored.headline_name
        if math.isnan(self.measure(headline).value):
            headline = self.score_name
        scores = {}
        for name in self._names_from(headline):
            metric = self.definitions[name]
            interval = metric.interval
            if interval is None and name == self.scored.metric:
                interval = error_interval if metric.is_error else share_interval
            if interval is None:
                continue
            measured = self.measure(name)
            if measured.estimate:
                low, high = interval(self.scored, measured.estimate)
                scores[name] = Score(metric, measured.value, low, high, measured.guessing)
            else:  # These rows cannot measure it, as one class cannot measure ROC AUC.
                scores[name] = Score(metric, math.nan, math.nan, math.nan, measured.guessing)
        return scores

    @property
    def headline(self) -> Score:
        """The model's `metric`, or else the one that suits this data best, such as ROC AUC."""
        return next(iter(self.scores.values()))

    @property
    def shortfall(self) -> float:
        """How far the model's `metric` is from a perfect score. Without a metric, the loss."""
        name = self.scored.metric
        if name is None:
            return self.loss
        value = self.measure(name).value
        if math.isnan(value):  # These rows cannot measure it, as one class cannot measure ROC AUC.
            return self.loss
        return self.definitions[name].shortfall(value)

    def judged_by(self, metric: str | None) -> "Evaluation":
        """The same predictions, with this as the metric that leads."""
        return Evaluation(replace(self.scored, metric=metric))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `score`."""
        if self.measure(self.score_name).estimate is None:
            return 0.0, 1.0
        score = self.scores[self.score_name]
        return score.low, score.high

    def comparables(self) -> dict[str, Comparable]:
        """The metrics by which models are compared, by name, with this model's own loss first."""
        scored = self.scored
        found = {}
        for name in self._names_from(scored.loss_name):
            metric = self.definitions[name]
            if not metric.is_compared:
                continue
            has_threshold = isinstance(scored, ScoredClasses) and scored.decision
            if name == "accuracy" and has_threshold and scored.metric != name:
                continue  # A threshold gives up accuracy on purpose.
            if isinstance(scored, ScoredNumbers) and metric.has_unit and len(scored.names) > 1:
                # Several targets have different units, which cannot be averaged as they are.
                title = f"relative {metric.title}"
                estimate = metric.measure(scored.standardised).estimate
            else:
                title = metric.title
                estimate = self.measure(name).estimate
            if isinstance(scored, ScoredNumbers) and name == "deviance":
                name = f"deviance_{scored.power:g}"  # Each power gives a different metric.
            if estimate:
                found[name] = Comparable(title, estimate, metric.is_error)
        return found

    def summary(self) -> dict[str, object]:
        """The metrics, as they appear in metrics.json."""
        summary: dict[str, object] = {}
        optional = {}  # These come last, so that all of a task's summaries start alike.
        for name, metric in self.definitions.items():
            if metric.only_if:
                optional[name] = finite(self.measure(name).value)
            else:
                summary[name] = finite(self.measure(name).value)
            if name == "loss":
                summary["rows"] = len(self)
                summary["interval"] = [finite(end) for end in self.interval]
        summary["headline"] = self.headline.name
        summary["intervals"] = {
            name: [score.low, score.high] if score.has_interval else None
            for name, score in self.scores.items()
        }
        return summary | self._task_entries() | optional

    def to_dict(self) -> dict[str, float]:
        """The overall metrics as a flat dict of finite numbers, which trackers such as MLflow take.

        A confidence interval's ends are `NAME_low` and `NAME_high`.
        """
        flat = {}
        for name, entry in self.summary().items():
            if isinstance(entry, int | float):
                flat[name] = float(entry)
        for name, score in self.scores.items():
            if score.has_interval:
                flat[f"{name}_low"] = score.low
                flat[f"{name}_high"] = score.high
        return {name: value for name, value in flat.items() if math.isfinite(value)}

    def to_frame(self) -> IntoDataFrame:
        """The same metrics, with the columns `metric` and `value`."""
        flat = self.to_dict()
        columns = {"metric": np.array(list(flat), object), "value": np.array(list(flat.values()))}
        return frame_like(None, columns)

    def by_target(self) -> dict[str, dict[str, float]]:
        """For numbers, each target's own metrics."""
        targets: dict[str, dict[str, float]] = {target: {} for target in self.scored.names}
        for name in self.definitions:
            values = self.measure(name).by_target
            if values is not None:
                for target, value in zip(self.scored.names, values.tolist()):
                    targets[target][name] = value
        return targets

    def __repr__(self) -> str:
        return f"<densefit.Evaluation: {printable(self.line())}>"

    def _repr_html_(self) -> str:
        return html_table(self.line(), ("Metric", "Value"), self.to_dict().items())

    def line(self) -> str:
        """The main metrics in one line."""
        if isinstance(self.scored, ScoredNumbers):
            parts = self._number_line(self.scored)
        else:
            parts = [str(self.headline)]
            if isinstance(self.scored, ScoredLabels):
                parts.append(f"F1 {decimals(self.f1)}")
            parts.append(f"loss {self.loss:.4f}")
        return "  ".join([*parts, f"{len(self):,} rows"])

    def errors_line(self, most: int) -> str:
        """The errors of the first few of several targets, each in its own unit."""
        targets = list(self.by_target().items())
        listed = [f"{name}: {self._errors_text(values)}" for name, values in targets[:most]]
        if len(targets) > most:
            listed.append(f"{len(targets) - most:,} more")
        return ";  ".join(listed)

    def _errors_text(self, values: dict[str, float]) -> str:
        """Those of one target's values that are in its unit."""
        parts = []
        for name, value in values.items():
            metric = self.definitions[name]
            if metric.has_unit and metric.meaning:
                parts.append(f"{metric.title} {metric.format(value)}")
        return "  ".join(parts)

    def _number_line(self, scored: ScoredNumbers) -> list[str]:
        parts = []
        if "deviance" in self.definitions:
            parts.append(f"deviance {format_number(self.deviance)}")
        if "rmsle" in self.definitions:
            parts.append(f"RMSLE {format_number(self.rmsle)}")
        if len(scored.names) == 1:
            [values] = self.by_target().values()
            parts.append(f"{self._errors_text(values)}  R² {self.score:.3f}")
        else:
            parts.append(f"{self.errors_line(MOST_SHOWN_TARGETS)};  mean R² {self.score:.3f}")
        if scored.bounds:
            parts.append(f"90% prediction intervals hold {self.coverage:.1%}")
        return parts

    def _names_from(self, first: str) -> list[str]:
        """The names of the metrics, with this one moved to the front."""
        others = [name for name in self.definitions if name != first]
        return [first, *others]

    def _task_entries(self) -> dict[str, object]:
        """The rest of the summary, such as the figures of each class, label or target."""
        scored = self.scored
        if isinstance(scored, ScoredClasses):
            return {
                "threshold": scored.decision.threshold if scored.decision else None,
                "precision": scored.by_name(scored.precision),
                "recall": scored.by_name(scored.recall),
            }
        if isinstance(scored, ScoredLabels):
            return {"baseline": self.headline.guessing, "labels": _for_json(scored.by_label)}
        if len(scored.names) > 1:
            return {"targets": _for_json(self.by_target())}
        return {}


def _for_json(figures: dict[str, dict[str, float]]) -> dict[str, dict[str, float | None]]:
    """Each label's or target's figures, with None for those that JSON cannot represent."""
    cleaned = {}
    for name, values in figures.items():
        cleaned[name] = {
            key: value if math.isfinite(value) else None for key, value in values.items()
        }
    return cleaned
