"""The report's effect plots: partial dependence on a column, beside what was observed.

Partial dependence gives every row the same value in one column. If other columns go together with
that one, this makes rows that never occur, and the model's answers for them can mislead. So the
observed outcomes are always shown too, and a value that another column dictates gets no answer.
For example, having no internet service dictates the value "no online backup".
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Self

import numpy as np

from densefit import plots
from densefit.features.tables.columns import Number
from densefit.model.importance import partial_dependence
from densefit.report.outcome import Outcome
from densefit.report.parts import Figure
from densefit.support.errors import listing
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import temperature_of
from densefit.tasks.numbers import Numbers
from densefit.tasks.quantities import leading_quantities, observed_quantity
from densefit.tasks.task import Task
from densefit.tasks.weighting import known_mean, quantile, quantile_bins
from densefit.training.splits.dataset import Rows

_MOST_PLOTS, _MOST_OUTPUTS = 8, 3
_MOST_CATEGORIES, _MOST_VALUES, _MOST_BINS, _ROWS_PER_BIN = 10, 24, 12, 30
_OBSERVED_ROWS, _SAMPLED_ROWS, _ANSWERED_ROWS = 20_000, 1000, 100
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
    columns = map(outcome.dataset.schema.column_names.index, outcome.model.importances)
    return list(islice(filter(None, map(_Effects.of(outcome).figure, columns)), _MOST_PLOTS))


@dataclass(frozen=True)
class _Effects:
    outcome: Outcome
    labelled: Rows  # The rows whose outcomes are shown.

    # Fewer of them, in the order of their predictions. Evenly spaced ones then have nearly the mean
    # prediction of all, so that the curve lies level with the observations.
    sample: Rows
    cells: np.ndarray  # The sample's inputs.
    outputs: list[int]  # The same in every plot, so that each keeps its colour.

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        labelled, target = outcome.dataset.labelled, outcome.model.record.target
        sample = labelled.weighted_sample(_SAMPLED_ROWS)
        scores = outcome.model.scores(sample.rows, sample.index)
        # The outputs that lead for most rows. Of two classes, that is only the positive one.
        leading, counts = np.unique(leading_quantities(target, scores), return_counts=True)
        outputs = leading[np.argsort(-counts, kind="stable")[:_MOST_OUTPUTS]].tolist()
        sample = sample[np.argsort(target.quantities(scores)[:, outputs[0]])]
        return cls(outcome, labelled.sample(_OBSERVED_ROWS), sample, sample.inputs(), outputs)

    def figure(self, column: int) -> Figure | None:
        schema, target = self.outcome.dataset.schema, self.outcome.model.record.target
        kind, part = schema.kinds_by_column[column], self.labelled
        if kind not in ("number", "date", "boolean", "category"):
            return None
        cells = part.rows.column(column, part.index)
        is_line = kind in ("number", "date") and len(np.unique(cells[np.isfinite(cells)])) > 2
        groups = self._ranges(cells) if is_line else self._categories(cells, column)
        if len(groups) < 2:
            return None
        values = np.array([quantile(cells[rows], 0.5, part.weights[rows]) for rows in groups])
        dictated = {} if is_line else self._dictated(column, values)
        answers, observed = self._answers(column, values, list(dictated)), self._observed(groups)
        names = [target.output_names[output] for output in self.outputs]
        places, label = (
            self._axis(column, values) if is_line else (None, schema.column_names[column])
        )
        quantity = _quantity_title(target, self.outputs[0], "".join(schema.targets[:1]))
        draw = partial(
            plots.dependence,
            schema.spell(column, values),
            dict(zip(names, answers)),
            places,
            observed=dict(zip(names, observed)),
            column=label,
            quantity="rate" if len(names) > 1 else quantity,
            is_share=temperature_of(target) is not None,
        )
        marks = "Lines are the model, and rings" if is_line else "Dots are the model, and bars"
        sentences = [f"{marks} are observed."] * (len(names) > 1)
        if dictated:
            spelled = listing(schema.spell(column, np.array(list(dictated))), 3)
            other = schema.column_names[next(iter(dictated.values()))]
            sentences.append(
                f"The model has no dot for {spelled}, because that value always goes with a "
                f"particular value of {other!r}."
            )
        if _disagree(answers[0], observed[0], np.array([len(rows) for rows in groups])):
            sentences.append(_DISAGREEMENT)
        return Figure(f"Effect of {schema.column_names[column]}", " ".join(sentences), draw)

    @cached_property
    def _codes(self) -> dict[int, np.ndarray]:
        """For each column of few values, the number of each sampled row's value."""
        most = min(_MOST_VALUES, len(self.cells) // _ROWS_PER_BIN)
        codes = (np.unique(cells, return_inverse=True)[1] for cells in self.cells.T)
        return {column: each for column, each in enumerate(codes) if each.max() < most}

    def _dictated(self, column: int, values: np.ndarray) -> dict[float, int]:
        """The values whose rows can be told from one other column, each with that column."""
        found: dict[float, int] = {}
        for value in values.tolist():
            has_value = self.cells[:, column] == value
            if (rarer := min(has_value.sum(), (~has_value).sum())) < _FEWEST_DICTATED:
                continue
            for other, codes in self._codes.items():
                sides = np.bincount(codes, has_value), np.bincount(codes, ~has_value)
                if other != column and np.minimum(*sides).sum() <= _EXCEPTIONS * rarer:
                    found.setdefault(value, other)
        return found

    def _observed(self, groups: list[np.ndarray]) -> np.ndarray:
        """For each output, its true mean in each group of rows."""
        target, part = self.outcome.model.record.target, self.labelled
        values = np.column_stack(
            [observed_quantity(target, part.labels, each) for each in self.outputs]
        )
        return np.array([known_mean(values[rows], part.weights[rows]) for rows in groups]).T

    def _ranges(self, cells: np.ndarray) -> list[np.ndarray]:
        """The rows in each range of a numeric column, or with each value if it has few."""
        known = np.flatnonzero(np.isfinite(cells))
        distinct, bins = np.unique(cells[known], return_inverse=True)
        affordable = max(3, len(known) // _ROWS_PER_BIN)
        if len(distinct) > min(_MOST_VALUES, affordable):
            bins = quantile_bins(
                cells[known], self.labelled.weights[known], min(_MOST_BINS, affordable)
            )
        return [known[bins == each] for each in np.unique(bins)]

    def _categories(self, cells: np.ndarray, column: int) -> list[np.ndarray]:
        """The rows with each of the commonest categories."""
        values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
        values = values[np.argsort(-counts, kind="stable")[: 2 * _MOST_CATEGORIES]]
        # A category that the model keeps only as a hash has no name to show.
        names = self.outcome.dataset.schema.spell(column, values)
        named = [value for value, name in zip(values, names) if name != "(other)"]
        return [np.flatnonzero(cells == value) for value in named[:_MOST_CATEGORIES]]

    def _answers(self, column: int, values: np.ndarray, dictated: list[float]) -> np.ndarray:
        """The partial dependence of each output that is shown. It is NaN for dictated values."""
        # Rows that have a dictated value cannot be given another one either.
        is_free = ~np.isin(self.cells[:, column], dictated)
        index = self.sample.index[is_free] if is_free.any() else self.sample.index
        spaced = index[
            ((np.arange(_ANSWERED_ROWS) + 0.5) * len(index) / _ANSWERED_ROWS).astype(int)
        ]
        answers = partial_dependence(self.outcome.model, self.sample.rows[spaced], column, values)
        answers[np.isin(values, dictated)] = np.nan
        return answers[:, self.outputs].T

    def _axis(self, column: int, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Encoded values as the numbers or dates that the user wrote, and the axis's label."""
        schema = self.outcome.dataset.schema
        name = schema.column_names[column]
        if schema.kinds_by_column[column] == "date":
            return (values * _SECONDS_PER_DAY).astype("datetime64[s]"), name
        if (
            schema.columns
            and isinstance(each := schema.columns[column], Number)
            and each.format.unit
        ):
            return values * (100 if each.format.unit == "%" else 1), f"{name} ({each.format.unit})"
        return values, name


def _disagree(answers: np.ndarray, observed: np.ndarray, rows: np.ndarray) -> bool:
    """Whether one series tends to be high where the other is low."""
    if (both := np.isfinite(answers + observed)).sum() < 2:
        return False
    return bool(np.cov(answers[both], observed[both], aweights=rows[both])[0, 1] < 0)


def _quantity_title(task: Task, index: int, column: str) -> str:
    """What a plot calls one of the quantities. `column` is the target's name, if it has one."""
    if isinstance(task, Numbers):
        is_named = bool(column) or task.target_count > 1
        return f"mean {task.names[index]}" if is_named else "mean of the target"
    if isinstance(task, Classes) and column:
        return f"rate of {column} = {task.names[index]}"
    return f"rate of {task.output_names[index]!r}"
