"""Target leakage: columns that seem to have been filled in after the outcome.

Predicting the target well is no evidence of that, since an honest column may do so too. A column
is named only if it also looks like a consequence of the target, in one of three ways:

- It is empty, or holds a placeholder, unless the row has one particular outcome.
- It is a noisy copy: the other columns are related to it only through the target.
- It numbers the rows, which were in the order of their classes at the time.

A measurement that merely separates two classes is therefore never named. Nor is a noisy copy when
no other column predicts the target, because an honest column would look the same.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from densefit.data.spelling import is_missing
from densefit.training.out_of_fold import random_group_folds
from densefit.training.splits.dataset import Dataset

_MOST_ROWS = 4000
_FEWEST_ROWS = 40
_MOST_COLUMNS = 300
_MOST_TARGETS = 8
# Levels of R², the fraction of the target's variance that is explained.
_NEARLY_EXACT = 0.99
_NEARLY_ALL = 0.9
_MOST = 0.8
_MUCH = 0.4
_SOME = 0.05
_MOST_EXCEPTIONS = 0.05  # The other outcome's rate in filled rows, over its rate in all rows.
_BEYOND_CHANCE = 3.0  # In standard errors.
_NEIGHBOURS = 3  # How many rows on each side are averaged where few rows share a value.
_EXPECTED_TIES = 5  # If measurements would tie this often, numbers that never do are a counter.


def find_target_leakage(dataset: Dataset) -> list[str] | None:
    """The names of the columns that leak the target, or None if none does."""
    schema = dataset.schema
    rows = dataset.labelled.sample(_MOST_ROWS)
    is_suited = schema.is_explainable and 1 < len(schema.column_names) <= _MOST_COLUMNS
    if not is_suited or len(rows) < _FEWEST_ROWS:
        return None
    inputs = rows.inputs()
    if not np.issubdtype(inputs.dtype, np.floating):
        inputs = inputs.astype(float)
    columns = [
        _Suspect.of(dataset, index, kind, inputs[:, index])
        for index, kind in enumerate(schema.kinds_by_column)
    ]
    halves = random_group_folds(rows.groups, 2) == 0
    targets = dataset.task.profile(rows.labels)[:, :_MOST_TARGETS].astype(np.float64)
    found: set[int] = set()
    for values in targets.T:
        search = _LeakSearch(values, rows.weights / rows.weights.sum(), halves)
        if np.count_nonzero(search.is_unusual) >= _FEWEST_ROWS / 2:
            found |= search.leaks(columns)
            found |= search.revealing_counters(columns)
    if not found:
        return None
    return [schema.column_names[index] for index in sorted(found)]


@dataclass(frozen=True)
class _Suspect:
    """One input column, reduced to what the checks need."""

    kind: str
    ranks: np.ndarray  # Each cell's position among the column's distinct values.
    is_blank: np.ndarray
    is_placeholder: np.ndarray  # The commonest value of a column with many, such as a fee of 0.
    is_counter: bool

    @classmethod
    def of(cls, dataset: Dataset, index: int, kind: str, cells: np.ndarray) -> Self:
        values, ranks, counts = np.unique(cells, return_inverse=True, return_counts=True)
        is_blank = np.isnan(cells)
        is_placeholder = np.zeros(len(cells), bool)
        if kind == "category":
            common = np.argsort(-counts)[:3]
            names = dataset.schema.spell(index, values[common])
            blanks = [rank for rank, name in zip(common, names) if is_missing(name)]
            is_blank = np.isin(ranks, blanks)
        elif len(values) > 2:
            is_placeholder = ranks == counts.argmax()
        return cls(kind, ranks, is_blank, is_placeholder, kind == "number" and _is_counter(cells))

    @property
    def is_discrete(self) -> bool:
        return self.kind == "category" or self.ranks.max() < 2


def _is_counter(cells: np.ndarray) -> bool:
    """Whether these are whole numbers that never repeat, though they lie close together."""
    if len(np.unique(cells)) < len(cells) or (cells != cells.round()).any():
        return False
    pairs = len(cells) ** 2 / 2
    return bool(pairs / np.ptp(cells) > _EXPECTED_TIES)


@dataclass(frozen=True)
class _LeakSearch:
    """The checks for one target: a number to predict, or the indicator of one class."""

    values: np.ndarray
    shares: np.ndarray  # The rows' weights, which sum to 1.
    halves: np.ndarray  # Each half of the groups is predicted from the other.

    @cached_property
    def is_unusual(self) -> np.ndarray:
        """A mask of the rows without the commonest value: the rarer class, or a non-zero claim."""
        distinct, counts = np.unique(self.values, return_counts=True)
        return self.values != distinct[counts.argmax()]

    @cached_property
    def is_class(self) -> bool:
        return len(np.unique(self.values)) == 2

    def revealing_counters(self, columns: list[_Suspect]) -> set[int]:
        """The counters that give the class. One may honestly explain a number, such as wear."""
        found = set()
        for index, column in enumerate(columns):
            if self.is_class and column.is_counter and self._explained_by(column) > _MOST:
                found.add(index)
        return found

    def leaks(self, columns: list[_Suspect]) -> set[int]:
        """The indices of the columns that were filled in later, or are noisy copies."""
        # These two give the R² of a column alone, by its index.
        filled_later = {}
        strong = {}
        others = []
        for index, column in enumerate(columns):
            by_emptiness = self._explained_by_missingness(column.is_blank)
            # A placeholder is suspicious only for classes. For a numeric target a zero can be a
            # real cause: if nothing was sold, nothing was earned.
            if self.is_class:
                by_placeholder = self._explained_by_missingness(column.is_placeholder)
                by_emptiness = max(by_emptiness, by_placeholder)
            if by_emptiness > _MUCH:
                filled_later[index] = by_emptiness
                continue
            by_value = self._explained_by(column) if self._could_be_copy(column) else 0.0
            if by_value > _NEARLY_ALL:
                strong[index] = by_value
            else:
                others.append(column)
        if not (filled_later or strong):
            return set()

        predictions = self._predicted_from(others)
        by_others = self._explained(self.values - predictions)
        found = {index for index, alone in filled_later.items() if by_others < min(alone, _MOST)}
        if _SOME < by_others < _MOST:
            for index, alone in strong.items():
                if self._is_noisy_copy(columns[index], alone, predictions):
                    found.add(index)
        return found

    def _could_be_copy(self, column: _Suspect) -> bool:
        """A date or a text is no copy, and a measurement may honestly separate two classes."""
        if column.kind in ("date", "text"):
            return False
        return column.is_discrete or not self.is_class

    def _explained_by(self, column: _Suspect) -> float:
        return self._explained(self._residuals(self.values, column.ranks))

    def _explained_by_missingness(self, is_empty: np.ndarray) -> float:
        """The R² of the outcome on whether a cell is empty.

        It is 0 unless nearly all the filled rows have the same outcome.
        """
        outcome = self.is_unusual
        rate = self.shares @ outcome
        filled = self.shares @ ~is_empty
        if not (is_empty.any() and 0 < filled < 1 and 0 < rate < 1):
            return 0.0
        rate_if_filled = self.shares @ (outcome & ~is_empty) / filled
        exceptions = min(rate_if_filled / rate, (1 - rate_if_filled) / (1 - rate))
        explained = (rate_if_filled - rate) ** 2 * filled / (1 - filled) / (rate * (1 - rate))
        return explained if exceptions < _MOST_EXCEPTIONS else 0.0

    def _is_noisy_copy(self, column: _Suspect, explained: float, predictions: np.ndarray) -> bool:
        """Whether a column that predicts the target well is derived from it, and not a cause of it.

        `predictions` are those of the target from the other columns. Given the target, they are
        independent of a copy, but not of a real cause. Given a copy, they still depend on the
        target, unless the copy is nearly exact.
        """
        _, target_ranks = np.unique(self.values, return_inverse=True)
        if self._are_dependent(predictions, column.ranks.astype(float), given=target_ranks):
            return False
        if explained > _NEARLY_EXACT:
            return True
        return self._are_dependent(predictions, self.values, given=column.ranks)

    def _are_dependent(self, first: np.ndarray, second: np.ndarray, given: np.ndarray) -> bool:
        """A test of conditional independence, by the covariance of the two residuals."""
        products = self.shares * self._residuals(first, given) * self._residuals(second, given)
        return bool(abs(products.sum()) > _BEYOND_CHANCE * np.sqrt(products @ products))

    def _explained(self, residuals: np.ndarray) -> float:
        variance = self.shares @ (self.values - self.shares @ self.values) ** 2
        return float(1 - self.shares @ residuals**2 / (variance + 1e-300))

    def _residuals(self, values: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Remove from each value its mean among rows with the same or a nearby rank in `given`.

        The means come from the other half of the rows, so that no row predicts itself.
        """
        residuals = values.copy()
        for held in (self.halves, ~self.halves):
            known = np.flatnonzero(~held)[np.argsort(given[~held])]
            counts = np.bincount(given[known], minlength=len(given))
            ranks = given[held]
            last = counts.cumsum()[ranks]
            first = last - counts[ranks]
            neighbours = np.where(last - first < _NEIGHBOURS, _NEIGHBOURS, 0)
            first = np.maximum(first - neighbours, 0)
            last = np.minimum(last + neighbours, len(known))
            totals = np.append(0, np.cumsum(values[known] * self.shares[known]))
            weights = np.append(0, np.cumsum(self.shares[known]))
            weight = (weights[last] - weights[first]).clip(1e-300)
            residuals[held] -= (totals[last] - totals[first]) / weight
        return residuals

    def _predicted_from(self, columns: list[_Suspect]) -> np.ndarray:
        """Cross-fitted predictions of the target from these columns, by a small forest."""
        from sklearn.ensemble import ExtraTreesRegressor

        predictions = np.full(len(self.values), self.shares @ self.values)
        if not columns:
            return predictions
        inputs = np.array([column.ranks for column in columns]).T
        forest = ExtraTreesRegressor(20, min_samples_leaf=5, max_features=0.5, random_state=0)
        for held in (self.halves, ~self.halves):
            forest.fit(inputs[~held], self.values[~held], self.shares[~held])
            predictions[held] = forest.predict(inputs[held])
        return predictions
