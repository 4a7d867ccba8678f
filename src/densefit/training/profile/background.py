"""Drawing the background: the synthetic rows against which Shapley values are measured.

The usual background is a sample of the training rows. But a model's file stores this one, and must
reveal nothing about any one person, so it is built from each column's quantiles.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from densefit.features.encoded import BLANK_TEXT, Encoded
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.tables.columns import UNSEEN
from densefit.features.tables.privacy import group_count
from densefit.features.weighting import systematic_sample
from densefit.model.predictor import Predictor

_ROWS = 12
_ROUNDS = 4
_TRIES = 8  # In each round of centring, each pair of rows tries so many exchanges.
_CLOSE_ENOUGH = 0.01  # In standard deviations of the answers.
_FEWEST_GROUPS = 10  # A value that fewer independent rows have counts as personal.
_MOST_OUTPUTS = 500_000
# What replaces a personal value in the kinds of column that cannot be averaged.
_STAND_INS = {"category": UNSEEN, "boolean": np.nan}


def fit_background(
    predictor: Predictor, sample: Rows, cells: Encoded, outputs: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Synthetic rows whose mean answer is near the weighted mean of the answers for `outputs`.

    `cells` are those of the sample.
    """
    if not predictor.schema.is_explainable:
        return None
    task = predictor.task
    stride = outputs.size // _MOST_OUTPUTS + 1
    chosen = np.flatnonzero(weights)[::stride]
    blank = sample.encoded.copy_of(sample.index[:1]).with_blank_texts()

    def answer(rows: np.ndarray) -> np.ndarray:
        return task.quantities(predictor.outputs(blank.with_cells(rows), views=1))

    background = _shuffled_quantiles(predictor.schema, sample, cells)
    return _centred(background, answer, task.quantities(outputs[chosen]), weights[chosen])


def _shuffled_quantiles(schema: Schema, sample: Rows, cells: Encoded) -> np.ndarray:
    """Rows that hold each column's weighted quantiles, with each column shuffled separately.

    No row of the result is a real one, and no cell belongs to only a few groups of rows.
    """
    weights = sample.weights.astype(np.float64)
    groups = sample.groups
    by_column = np.ascontiguousarray(cells.cells().T, np.float64)
    # Data from a few sites has very few groups. Then all of them must share a value.
    fewest = int(np.clip(group_count(groups), 3, _FEWEST_GROUPS))
    background = np.full((_ROWS, len(by_column)), BLANK_TEXT)
    for place, kind in enumerate(schema.kinds_by_column):
        if kind != "text":
            background[:, place] = _shareable_quantiles(
                by_column[place], weights, groups, fewest, kind
            )
        if kind == "category":  # The code of a category that has no stored name must not be kept.
            is_unnamed = np.isin(schema.spell(place, background[:, place]), "(other)")
            background[is_unnamed, place] = UNSEEN
    return np.random.default_rng(0).permuted(background, axis=0)


def _centred(
    background: np.ndarray,
    answer: Callable[[np.ndarray], np.ndarray],
    answers: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Reorder each column, so that the mean answer for these rows is near the mean of `answers`.

    Shuffling breaks the ties between columns, and so a model's mean answer for shuffled rows can be
    far from its mean for real ones. Here, pairs of rows exchange some of their cells whenever that
    brings the two means closer. Each column keeps its values, and no real row is looked at.
    """
    goal = np.average(answers, axis=0, weights=weights)
    spreads = np.average((answers - goal) ** 2, axis=0, weights=weights) ** 0.5
    spreads = np.where(spreads > 0, spreads, np.inf)

    def errors_of(rows: np.ndarray) -> np.ndarray:
        return (answer(rows) - goal) / spreads

    random = np.random.default_rng(0)
    rows = background.copy()
    width = rows.shape[1]
    errors = errors_of(rows)
    for _ in range(_ROUNDS):
        if np.abs(errors.mean(axis=0)).max() < _CLOSE_ENOUGH:
            break
        pairs = random.permutation(len(rows)).reshape(-1, 2)
        # The next three have the shape (pairs, tries, the two rows, columns or answers).
        is_exchanged = random.random((len(pairs), _TRIES, 1, width)) < 0.5
        tries = np.where(is_exchanged, rows[pairs[:, None, ::-1]], rows[pairs[:, None]])
        errors_of_tries = errors_of(tries.reshape(-1, width)).reshape(len(pairs), _TRIES, 2, -1)
        for pair, cells, new_errors in zip(pairs, tries, errors_of_tries):
            total = errors.sum(axis=0)
            of_other_rows = total - errors[pair].sum(axis=0)
            misses = np.linalg.norm(of_other_rows + new_errors.sum(axis=1), axis=1)
            best = misses.argmin()
            # A gain that is only a rounding error would make the rows differ between machines.
            if misses[best] < np.linalg.norm(total) - _CLOSE_ENOUGH:
                rows[pair] = cells[best]
                errors[pair] = new_errors[best]
    return rows


def _shareable_quantiles(
    values: np.ndarray, weights: np.ndarray, groups: np.ndarray, fewest: int, kind: str
) -> np.ndarray:
    """A column's quantiles, with a stand-in for each value that fewer than `fewest` groups have."""
    order = np.argsort(values)
    quantiles = values[order[systematic_sample(weights[order], _ROWS, "right")]]
    filled = order[np.isfinite(values)[order]]
    column = _SortedColumn(values[filled], groups[filled], fewest)
    for value in sorted(set(quantiles[np.isfinite(quantiles)].tolist())):
        if column.is_personal(value):
            stand_in = _STAND_INS[kind] if kind in _STAND_INS else column.average_near(value)
            quantiles[quantiles == value] = stand_in
    return quantiles


@dataclass(frozen=True)
class _SortedColumn:
    """One column's filled cells in ascending order, and the group of each."""

    values: np.ndarray
    groups: np.ndarray
    fewest: int  # The number of groups that must share a value.

    def is_personal(self, value: float) -> bool:
        """Whether some groups have this value, but only a few."""
        slack = abs(value) * 1e-12  # An average may miss a cell by a rounding error alone.
        start = self.values.searchsorted(value - slack)
        stop = self.values.searchsorted(value + slack, side="right")
        groups = self.groups[start:stop]
        # For a common value, the first few rows are nearly always enough to tell.
        if len(set(groups[: 2 * self.fewest].tolist())) >= self.fewest:
            return False
        return 0 < len(set(groups.tolist())) < self.fewest

    def average_near(self, value: float) -> float:
        """Microaggregation: the mean of the nearest values that come from different groups."""
        nearest: dict[int, float] = {}
        for place in self._nearest_first(value):
            if self.groups[place] in nearest:
                continue
            nearest[self.groups[place]] = self.values[place]
            if len(nearest) >= self.fewest:
                mean = sum(nearest.values()) / len(nearest)
                if not self.is_personal(mean):
                    return mean
        # Too few groups have any value, so the column's mean is used, rounded to the leading digit
        # of the column's range.
        spread = np.ptp(self.values)
        if spread == 0:
            spread = abs(value) if value else 1
        return round(self.values.mean(), -int(np.floor(np.log10(spread))))

    def _nearest_first(self, value: float) -> Iterator[int]:
        """The places of all the values, in the order of their distance from this one."""
        above = int(self.values.searchsorted(value))
        below = above - 1
        while below >= 0 and above < len(self.values):
            if value - self.values[below] <= self.values[above] - value:
                yield below
                below -= 1
            else:
                yield above
                above += 1
        yield from range(below, -1, -1)
        yield from range(above, len(self.values))
