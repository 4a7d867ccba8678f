"""The report's effect plots: partial dependence on a column, beside what was observed.

Partial dependence gives every row the same value in one column. If other columns go together with
that one, this makes rows that never occur, and the model's answers for them can mislead. So the
observed outcomes are always shown too, and a value that another column dictates gets no answer.
For example, having no internet service dictates the value "no online backup".
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from densefit import plots
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.tables.columns import Number
from densefit.model.importance import partial_dependence
from densefit.model.model import Model
from densefit.report.outcome import Outcome
from densefit.report.parts import Figure
from densefit.support.errors import listing
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import Classifier
from densefit.tasks.numbers import Numbers
from densefit.tasks.quantities import leading_quantities, observed_quantity
from densefit.tasks.task import Task
from densefit.tasks.weighting import known_mean, quantile, quantile_bins

_MOST_PLOTS = 8
_MOST_QUANTITIES = 3
_MOST_CATEGORIES = 10
_MOST_VALUES = 24
_MOST_BINS = 12
_ROWS_PER_BIN = 30
_OBSERVED_ROWS = 20_000
_SAMPLED_ROWS = 1000
_ANSWERED_ROWS = 100
_FEWEST_DICTATED = 10  # Fewer rows could match another column by chance.
_EXCEPTIONS = 0.01  # The share of a dictated value's rows that may break the rule.
_SECONDS_PER_DAY = 86_400
_DISAGREEMENT = (
    "The model and the observations differ in direction here. The model puts the observed pattern "
    "down to other columns, or to chance."
)


def effect_figures(outcome: Outcome) -> list[Figure]:
    """A plot for each of the most important columns that has values to compare."""
    if not outcome.model.importances:
        return []
    effects = _Effects.of(outcome)
    figures = []
    for name in outcome.model.importances:
        figure = effects.figure(outcome.dataset.schema.column_names.index(name))
        if figure:
            figures.append(figure)
        if len(figures) == _MOST_PLOTS:
            break
    return figures


@dataclass(frozen=True)
class _Effects:
    model: Model
    schema: Schema
    labelled: Rows  # The rows whose outcomes are shown.

    # Fewer of them, in the order of their predictions. Evenly spaced ones then have nearly the mean
    # prediction of all, so that the curve lies level with the observations.
    sample: Rows
    cells: np.ndarray  # The sample's inputs.
    # Which probabilities or numbers are shown: the same in every plot, so each keeps its colour.
    quantities: list[int]

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        model = outcome.model
        task = model.predictor.task
        labelled = outcome.dataset.labelled
        sample = labelled.weighted_sample(_SAMPLED_ROWS)
        outputs = model.scores(sample.encoded, sample.index)
        # The quantities that lead for most rows. Of two classes, that is only the positive one.
        leading, counts = np.unique(leading_quantities(task, outputs), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_QUANTITIES]
        quantities = leading[commonest].tolist()
        sample = sample[np.argsort(task.quantities(outputs)[:, quantities[0]])]
        observed = labelled.sample(_OBSERVED_ROWS)
        return cls(model, outcome.dataset.schema, observed, sample, sample.inputs(), quantities)

    @property
    def task(self) -> Task:
        return self.model.predictor.task

    def figure(self, column: int) -> Figure | None:
        kind = self.schema.kinds_by_column[column]
        if kind not in ("number", "date", "boolean", "category"):
            return None
        cells = self.labelled.column(column)
        is_line = kind in ("number", "date") and len(np.unique(cells[np.isfinite(cells)])) > 2
        groups = self._ranges(cells) if is_line else self._categories(cells, column)
        if len(groups) < 2:
            return None

        weights = self.labelled.weights
        values = np.array([quantile(cells[rows], 0.5, weights[rows]) for rows in groups])
        column_name = self.schema.column_names[column]
        if is_line:
            dictated = {}
            places, label = self._axis(column, values)
            marks = "Lines are the model, and rings are observed."
        else:
            dictated = self._dictated(column, values)
            places = None
            label = ""  # The title names the column, and its categories need the room.
            marks = "Dots are the model, and bars are observed."
        if len(dictated) == len(values):
            return None
        answers = self._answers(column, values, list(dictated))
        observed = self._observed(groups)
        names = [self.task.output_names[index] for index in self.quantities]
        draw = partial(
            plots.dependence,
            [text or "blank" for text in self.schema.spell(column, values)],
            dict(zip(names, answers)),
            places,
            observed=dict(zip(names, observed)),
            column=label,
            quantity=self._quantity_title(),
            is_share=isinstance(self.task, Classifier),
        )

        sentences = []
        if len(names) > 1:  # The legend then names the quantities, and not the marks.
            sentences.append(marks)
        if dictated:
            sentences.append(self._describe_dictated(column, dictated))
        if _disagree(answers[0], observed[0], np.array([len(rows) for rows in groups])):
            sentences.append(_DISAGREEMENT)
        return Figure(f"Effect of {column_name}", " ".join(sentences), draw)

    def _quantity_title(self) -> str:
        if len(self.quantities) > 1:
            return "rate"
        task = self.task
        (index,) = self.quantities
        target = self.schema.targets[0] if self.schema.targets else ""
        if isinstance(task, Numbers):
            is_named = bool(target) or task.target_count > 1
            return f"mean {task.names[index]}" if is_named else "mean of the target"
        if isinstance(task, Classes) and target:
            return f"rate of {target} = {task.names[index]}"
        return f"rate of {task.output_names[index]!r}"

    @cached_property
    def _codes(self) -> dict[int, np.ndarray]:
        """For each column of few values, the number of each sampled row's value."""
        most = min(_MOST_VALUES, len(self.cells) // _ROWS_PER_BIN)
        found = {}
        for column, cells in enumerate(self.cells.T):
            values, codes = np.unique(cells, return_inverse=True)
            if len(values) <= most:
                found[column] = codes
        return found

    def _dictated(self, column: int, values: np.ndarray) -> dict[float, int]:
        """The values whose rows can be told from one other column, each with that column."""
        found: dict[float, int] = {}
        for value in values.tolist():
            has_value = self.cells[:, column] == value
            rarer = min(has_value.sum(), (~has_value).sum())
            if rarer < _FEWEST_DICTATED:
                continue
            for other, codes in self._codes.items():
                with_value = np.bincount(codes, has_value)
                without_value = np.bincount(codes, ~has_value)
                exceptions = np.minimum(with_value, without_value).sum()
                if other != column and exceptions <= _EXCEPTIONS * rarer:
                    found[value] = other
                    break
        return found

    def _describe_dictated(self, column: int, dictated: dict[float, int]) -> str:
        values = listing(self.schema.spell(column, np.array(list(dictated))), 3)
        other = self.schema.column_names[next(iter(dictated.values()))]
        return (
            f"The model has no dot for {values}, because that value always goes with a "
            f"particular value of {other!r}."
        )

    def _observed(self, groups: list[np.ndarray]) -> np.ndarray:
        """For each quantity, its true mean in each group of rows."""
        labels = self.labelled.labels
        weights = self.labelled.weights
        values = np.column_stack(
            [observed_quantity(self.task, labels, index) for index in self.quantities]
        )
        return np.array([known_mean(values[rows], weights[rows]) for rows in groups]).T

    def _ranges(self, cells: np.ndarray) -> list[np.ndarray]:
        """The rows in each range of a numeric column, or with each value if it has few."""
        known = np.flatnonzero(np.isfinite(cells))
        distinct, bins = np.unique(cells[known], return_inverse=True)
        affordable = max(3, len(known) // _ROWS_PER_BIN)
        if len(distinct) > min(_MOST_VALUES, affordable):
            bins = quantile_bins(
                cells[known], self.labelled.weights[known], min(_MOST_BINS, affordable)
            )
        return [known[bins == number] for number in np.unique(bins)]

    def _categories(self, cells: np.ndarray, column: int) -> list[np.ndarray]:
        """The rows with each of the commonest categories."""
        values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
        commonest_first = values[np.argsort(-counts, kind="stable")]
        values = commonest_first[: 2 * _MOST_CATEGORIES]
        # A category that the model keeps only as a hash has no name to show.
        names = self.schema.spell(column, values)
        named = [value for value, name in zip(values, names) if name != "(other)"]
        return [np.flatnonzero(cells == value) for value in named[:_MOST_CATEGORIES]]

    def _answers(self, column: int, values: np.ndarray, dictated: list[float]) -> np.ndarray:
        """The partial dependence of each quantity that is shown. It is NaN for dictated values."""
        # Rows that have a dictated value cannot be given another one either.
        is_free = ~np.isin(self.cells[:, column], dictated)
        index = self.sample.index[is_free] if is_free.any() else self.sample.index
        positions = (np.arange(_ANSWERED_ROWS) + 0.5) * len(index) / _ANSWERED_ROWS
        spaced = self.sample.encoded[index[positions.astype(int)]]
        answers = partial_dependence(self.model, spaced, column, values)
        answers[np.isin(values, dictated)] = np.nan
        return answers[:, self.quantities].T

    def _axis(self, column: int, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Encoded values as the numbers or dates that the user wrote, and the axis's label."""
        name = self.schema.column_names[column]
        if self.schema.kinds_by_column[column] == "date":
            return (values * _SECONDS_PER_DAY).astype("datetime64[s]"), name
        described = self.schema.columns[column] if self.schema.columns else None
        if not (isinstance(described, Number) and described.format.unit):
            return values, name
        unit = described.format.unit
        if unit == "%":
            values = values * 100
        return values, f"{name} ({unit})"


def _disagree(answers: np.ndarray, observed: np.ndarray, rows: np.ndarray) -> bool:
    """Whether one series tends to be high where the other is low."""
    both = np.isfinite(answers + observed)
    if both.sum() < 2:
        return False
    return bool(np.cov(answers[both], observed[both], aweights=rows[both])[0, 1] < 0)
