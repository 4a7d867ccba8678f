"""The interface through which training, searches and reports read any task's metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, cast

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_like
from densefit.support.display import html_table
from densefit.support.progress import printable
from densefit.tasks.uncertainty import Estimate, SampleDesign
from densefit.tasks.weighting import as_weights, known_mean

if TYPE_CHECKING:
    from densefit.tasks.flagging import Slider

# What readers call each task's standard metric, by its key in `Evaluation.summary`.
SCORE_TITLES = {"accuracy": "accuracy", "r2": "R²", "roc_auc": "ROC AUC"}


class Score(NamedTuple):
    """A metric that is 1 for perfect predictions, with its 95% confidence interval."""

    name: str  # Its key in `Evaluation.summary`.
    title: str
    value: float
    low: float
    high: float
    guessing: float  # The value that a constant answer gets.
    is_share: bool = False  # Whether it is shown as a percentage.

    def format(self, value: float) -> str:
        """Write this or a related value, such as an end of the interval, with the same digits."""
        return f"{value:.{_percent_digits(self.value)}%}" if self.is_share else decimals(value)

    @property
    def span(self) -> str:
        return f"{self.format(self.low)} to {self.format(self.high)}"

    @property
    def brief(self) -> str:
        return f"{self.title} {self.format(self.value)}"

    def __str__(self) -> str:
        return f"{self.brief} (95%: {self.span})"

    def tile(self, meaning: str) -> "Tile":
        context = (
            f"95% confidence interval {self.span}. {guessing_gets(self.format(self.guessing))}"
        )
        return Tile(self.title, self.format(self.value), meaning, context)


class Metric(NamedTuple):
    """A metric in the form in which it can be paired with another model's, on the same rows."""

    title: str
    estimate: Estimate
    is_error: bool = True  # Whether lower is better.


class Subject(NamedTuple):
    """What sentences about a model call its target and its examples."""

    target: str = ""  # The target column, if there is exactly one and it has a name.
    noun: str = "row"

    @property
    def class_name(self) -> str:
        """What to call a classifier's target."""
        return repr(self.target) if self.target else "the class"


class Advice(NamedTuple):
    """Sentences for the verdict, and the settings that they suggest."""

    text: str
    settings: Mapping[str, object] = {}


class Tile(NamedTuple):
    """One score, as the top of the report and the terminal's summary show it."""

    title: str
    figure: str
    meaning: str  # What the score measures, for a reader who has not met it before.
    context: str = ""  # What to compare it with.


class Chart(NamedTuple):
    """A plot for the report, described without importing Matplotlib."""

    title: str
    caption: str
    plot: str  # The name of the function in densefit.plots that draws it.
    arguments: tuple[object, ...]
    is_square: bool = False


class Breakdown(NamedTuple):
    """A table in the report, such as that of the metrics for each class, label or target."""

    title: str
    text: str  # What the columns mean, or what the table shows.
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()  # For each row, its last cell from 0 to 1, or NaN.


class Evaluation:
    """A model's predictions for some rows, with their labels. Metrics are computed on demand.

    `Model.evaluate` returns one. Each task has only its own metrics. In all of them, a row of
    weight k counts as k rows, and only `len` is the plain number of rows.

    Attributes:
        accuracy (float): For classes or labels, the share of rows that are wholly right.
        balanced_accuracy (float): For classes, the mean of each class's recall.
        roc_auc (float): For classes or labels, the area under the ROC curve.
        average_precision (float): For classes or labels, the area under the precision-recall curve.
        f1 (float): For labels, the micro-averaged F1 score.
        rmse (float): For numbers, the root mean squared error.
        mae (float): For numbers, the mean absolute error.
        r2 (float): For numbers, the share of the variance that is explained.
        coverage (float): For numbers, the share of true values inside their prediction intervals.
        deviance (float): Under the Poisson and Tweedie losses, the mean deviance.
        d2 (float): Under those losses, the share of the deviance that is explained.
        loss (float): The mean loss, which for classes and labels is the log loss.
    """

    score_name: ClassVar[str]  # The key of `score` in `summary`.
    guess: ClassVar[str]  # The constant answer in words, such as "the training rows' mean".
    loss_meaning: ClassVar[str] = "How far the probabilities are from what happened (log loss)."
    # The heading of the rows that `mistakes` lists, and a sentence on what to make of them.
    about_mistakes: ClassVar[tuple[str, str]] = (
        "Labels worth checking",
        "The model disagrees most with these labels. Either the label is wrong, or the case "
        "is hard.",
    )
    weights: np.ndarray | None
    groups: np.ndarray | None  # Rows with the same number are not independent.

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<densefit.Evaluation: {printable(self.line())}>"

    def _repr_html_(self) -> str:
        return html_table(self.line(), ("Metric", "Value"), self.to_dict().items())

    def to_dict(self) -> dict[str, float]:
        """The overall metrics as a flat dict of finite numbers, which trackers such as MLflow take.

        A confidence interval's ends are `NAME_low` and `NAME_high`.
        """
        summary = self.summary()
        flat = {
            name: float(each) for name, each in summary.items() if isinstance(each, int | float)
        }
        for name, ends in cast("dict[str, list[float] | None]", summary["intervals"]).items():
            flat |= dict(zip((f"{name}_low", f"{name}_high"), ends or ()))
        return {name: value for name, value in flat.items() if np.isfinite(value)}

    def to_frame(self) -> IntoDataFrame:
        """The same metrics, with the columns `metric` and `value`."""
        found = self.to_dict()
        return frame_like(
            None, {"metric": np.array([*found], object), "value": np.array([*found.values()])}
        )

    if TYPE_CHECKING:  # Each task has only some of these, and a model's task is not in its type.

        @property
        def accuracy(self) -> float: ...
        @property
        def balanced_accuracy(self) -> float: ...
        @property
        def roc_auc(self) -> float: ...
        @property
        def average_precision(self) -> float: ...
        @property
        def f1(self) -> float: ...
        @property
        def rmse(self) -> float: ...
        @property
        def mae(self) -> float: ...
        @property
        def r2(self) -> float: ...
        @property
        def coverage(self) -> float: ...
        @property
        def deviance(self) -> float: ...
        @property
        def d2(self) -> float: ...
        @property
        def interval(self) -> tuple[float, float]: ...

    @cached_property
    def row_weights(self) -> np.ndarray:
        return as_weights(self.weights, len(self))

    @cached_property
    def design(self) -> SampleDesign:
        return SampleDesign(self.row_weights, self.groups)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of a value for each row."""
        return float(np.average(values, weights=self.row_weights))

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        """Replace the predictions by cross-fitted ones, given each fold's mask and evaluation.

        Ranking metrics keep the original scores. They compare rows across folds, and a different
        temperature in each fold would reorder those rows.
        """
        raise NotImplementedError

    @property
    def loss(self) -> float:
        """The mean loss, with no smoothing or penalty. Early stopping and searches minimise it."""
        raise NotImplementedError

    @property
    def row_losses(self) -> np.ndarray:
        """Each row's loss, or NaN for a row that has none, such as one of an unknown class."""
        raise NotImplementedError

    @property
    def guessing_losses(self) -> np.ndarray:
        """Each row's loss under the constant answer that was best for the training rows."""
        raise NotImplementedError

    @property
    def score(self) -> float:
        """The task's standard metric, which training histories and searches record."""
        raise NotImplementedError

    @property
    def headline(self) -> Score:
        """The metric that suits this data best, such as ROC AUC under class imbalance."""
        raise NotImplementedError

    def metrics(self) -> dict[str, Metric]:
        """The metrics by which models are compared, by name, with this model's own loss first.

        None depends on the model's scaling of its target.
        """
        raise NotImplementedError

    @property
    def unscorable_reason(self) -> str | None:
        """What the rows lack, such as a second class, if they cannot test a model; else None."""
        return None

    def mistakes(self, most: int) -> list[tuple[int, str]]:
        """The indices of the worst-predicted rows, each with the model's prediction as text."""
        raise NotImplementedError

    def purpose(self, subject: Subject) -> str:
        """One sentence that says what the model predicts."""
        raise NotImplementedError

    def findings(self, subject: Subject) -> list[str]:
        """How well it does so, in plain sentences of one idea each."""
        raise NotImplementedError

    def threshold_findings(self, subject: Subject) -> list[str]:
        """More such sentences, on the rows that are flagged, if the model has a threshold."""
        return []

    def output_guide(self) -> str:
        """What the columns that `densefit predict` writes mean."""
        raise NotImplementedError

    def class_imbalance_advice(self) -> Advice | None:
        """Advice to set a threshold, if the predictions miss much of a rare class."""
        return None

    def class_weight_advice(self) -> Advice | None:
        """Advice on how class weights have biased the probabilities."""
        return None

    def slider(self) -> "Slider | None":
        return None

    def summary(self) -> dict[str, object]:
        """The metrics, as they appear in metrics.json."""
        raise NotImplementedError

    def line(self) -> str:
        """The main metrics in one line."""
        raise NotImplementedError

    def details(self) -> list[str]:
        """Lines for the terminal, in place of the report's tables."""
        return []

    def tiles(self) -> list[Tile]:
        raise NotImplementedError

    def loss_tile(self) -> Tile:
        guessing = float(known_mean(self.guessing_losses, self.row_weights))
        meaning = f"{self.loss_meaning} Lower is better."
        return Tile("loss", format_loss(self.loss), meaning, guessing_gets(format_loss(guessing)))

    def breakdown(self) -> Breakdown:
        """The metrics of each class, label or target."""
        raise NotImplementedError

    def error_breakdowns(self) -> list[Breakdown]:
        """Further tables, on where the errors lie."""
        return []

    def charts(self) -> list[Chart]:
        raise NotImplementedError

    def decision_boundary_chart(
        self, scores: Callable[[np.ndarray], np.ndarray], points: np.ndarray, caption: str
    ) -> list[Chart]:
        """For a classifier of two numeric inputs, a map of its predictions over the plane."""
        return []


def percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.{_percent_digits(share)}%}"


def _percent_digits(share: float) -> int:
    """Close to 100%, a second decimal is needed to tell good models apart."""
    return 2 if 0.98 < round(share, 6) < 1 else 1


def decimals(score: float) -> str:
    return "–" if np.isnan(score) else f"{score:z.3f}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def format_loss(loss: float) -> str:
    return f"{loss:#.3g}".removesuffix(".")


def guessing_gets(figure: str) -> str:
    return f"Guessing gets {figure}."


def finite(value: float) -> float | None:
    """The value, or None if JSON cannot represent it."""
    return float(value) if np.isfinite(value) else None


def interval_figures(scores: Sequence[Score]) -> dict[str, object]:
    """The `headline` and `intervals` entries of a summary. The first score is the headline."""
    spans = {s.name: [s.low, s.high] if np.isfinite(s.low) else None for s in scores}
    return {"headline": scores[0].name, "intervals": spans}


def worst_rows(
    losses: np.ndarray, is_wrong: np.ndarray, weights: np.ndarray, most: int
) -> list[int]:
    """The indices of the wrong rows with the highest losses, leaving out rows of zero weight."""
    wrong = np.flatnonzero(is_wrong & (weights > 0))
    return wrong[np.argsort(-losses[wrong], kind="stable")[:most]].tolist()
