"""Target leakage: columns that seem to have been filled in after the outcome.

Predicting the target well is no evidence of that, since an honest column may do so too. A column
is named only if it also looks like a consequence of the target, in one of three ways:

- It is empty, or holds a placeholder, unless the row has one particular outcome.
- It is a noisy copy: the other columns are related to it only through the target.
- It numbers the rows, which were in the order of their classes at the time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.data.spelling import is_missing
from densefit.tasks.cross_fitting import random_group_folds
from densefit.training.splits.dataset import Dataset

_ROWS, _FEWEST_ROWS = 4000, 40
_MOST_COLUMNS, _MOST_TARGETS = 300, 8
# Levels of R², the fraction of the target's variance that is explained.
_NEARLY_EXACT, _NEARLY_ALL, _MOST, _MUCH, _SOME = 0.99, 0.9, 0.8, 0.4, 0.05
_MOST_EXCEPTIONS = 0.05  # The other outcome's rate in filled rows, over its rate in all rows.
_BEYOND_CHANCE = 3.0  # In standard errors.
_NEIGHBOURS = 3  # How many rows on each side are averaged where few rows share a value.
_EXPECTED_TIES = 5  # If measurements would tie this often, numbers that never do are a counter.


def find_target_leakage(dataset: Dataset) -> list[str] | None:
    """The names of the columns that leak the target, or None if none does."""
    schema, part = dataset.schema, dataset.labelled.sample(_ROWS)
    is_suited = schema.is_explainable and 1 < len(schema.column_names) <= _MOST_COLUMNS
    if not is_suited or len(part) < _FEWEST_ROWS:
        return None
    columns = [
        _Column.of(dataset, index, kind, cells)
        for index, (kind, cells) in enumerate(zip(schema.kinds_by_column, part.inputs().T * 1.0))
    ]
    halves = random_group_folds(part.groups, 2) == 0
    found: set[int] = set()
    for values in dataset.target.profile(part.labels).T[:_MOST_TARGETS].astype(np.float64):
        target = _Target(values, part.weights / part.weights.sum(), halves)
        if np.count_nonzero(target.is_unusual) >= _FEWEST_ROWS / 2:
            found |= target.leaks(columns)
            found |= target.revealing_counters(columns)
    return [schema.column_names[index] for index in sorted(found)] or None


@dataclass(frozen=True)
class _Column:
    """One input column, reduced to what the checks need."""

    kind: str
    ranks: np.ndarray  # Each cell's position among the column's distinct values.
    is_blank: np.ndarray
    is_placeholder: np.ndarray  # The commonest value of a column with many, such as a fee of 0.
    is_counter: bool

    @classmethod
    def of(cls, dataset: Dataset, index: int, kind: str, cells: np.ndarray) -> "_Column":
        values, ranks, counts = np.unique(cells, return_inverse=True, return_counts=True)
        is_blank, is_placeholder = np.isnan(cells), ranks == counts.argmax()
        if kind == "category":
            common = np.argsort(-counts)[:3]
            blanks = common[list(map(is_missing, dataset.schema.spell(index, values[common])))]
            is_blank = np.isin(ranks, blanks)
        is_placeholder &= kind != "category" and len(values) > 2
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
class _Target:
    """One number to predict, or the indicator of one class."""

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

    def revealing_counters(self, columns: list[_Column]) -> set[int]:
        """The counters that give the class. One may honestly explain a number, such as wear."""
        return {
            index
            for index, column in enumerate(columns)
            if self.is_class
            and column.is_counter
            and self._explained(self._residuals(self.values, column.ranks)) > _MOST
        }

    def leaks(self, columns: list[_Column]) -> set[int]:
        """The indices of the columns that were filled in later, or are noisy copies."""
        filled_later, strong = {}, {}
        for index, column in enumerate(columns):
            # A placeholder is suspicious only for classes. For a numeric target a zero can be a
            # real cause: if nothing was sold, nothing was earned.
            empties = [column.is_blank, *[column.is_placeholder] * self.is_class]
            if (explained := max(map(self._explained_by_missingness, empties))) > _MUCH:
                filled_later[index] = explained
            # Only some columns can be noisy copies. A date or a text is not one, and a continuous
            # measurement may legitimately separate two classes.
            elif column.kind not in ("date", "text") and (column.is_discrete or not self.is_class):
                residuals = self._residuals(self.values, column.ranks)
                if (explained := self._explained(residuals)) > _NEARLY_ALL:
                    strong[index] = explained
        if not (filled_later or strong):
            return set()
        rest = [each for n, each in enumerate(columns) if n not in filled_later | strong]
        predictions = self._predicted_from(rest)
        by_the_rest = self._explained(self.values - predictions)
        found = {index for index, alone in filled_later.items() if by_the_rest < min(alone, _MOST)}
        if _SOME < by_the_rest < _MOST:
            found |= {n for n in strong if self._is_noisy_copy(columns[n], strong[n], predictions)}
        return found

    def _explained_by_missingness(self, is_empty: np.ndarray) -> float:
        """The R² of the outcome on whether a cell is empty.

        It is 0 unless nearly all the filled rows have the same outcome.
        """
        outcome = self.is_unusual
        rate, filled = self.shares @ outcome, self.shares @ ~is_empty
        if not (is_empty.any() and 0 < filled < 1 and 0 < rate < 1):
            return 0.0
        rate_if_filled = self.shares @ (outcome & ~is_empty) / filled
        exceptions = min(rate_if_filled / rate, (1 - rate_if_filled) / (1 - rate))
        explained = (rate_if_filled - rate) ** 2 * filled / (1 - filled) / (rate * (1 - rate))
        return explained if exceptions < _MOST_EXCEPTIONS else 0.0

    def _is_noisy_copy(self, column: _Column, explained: float, predictions: np.ndarray) -> bool:
        """Whether a column that predicts the target well is derived from it, and not a cause of it.

        `predictions` are those of the target from the other columns. Given the target, they are
        independent of a copy, but not of a real cause. Given a copy, they still depend on the
        target, unless the copy is nearly exact.
        """
        if self._are_dependent(predictions, column.ranks * 1.0, given=self.values):
            return False
        return explained > _NEARLY_EXACT or self._are_dependent(
            predictions, self.values, column.ranks
        )

    def _are_dependent(self, first: np.ndarray, second: np.ndarray, given: np.ndarray) -> bool:
        """A test of conditional independence, by the covariance of the two residuals."""
        products = self.shares * self._residuals(first, given) * self._residuals(second, given)
        return bool(abs(products.sum()) > _BEYOND_CHANCE * np.sqrt(products @ products))

    def _explained(self, residuals: np.ndarray) -> float:
        variance = self.shares @ (self.values - self.shares @ self.values) ** 2
        return float(1 - self.shares @ residuals**2 / (variance + 1e-300))

    def _residuals(self, values: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Remove from each value its mean among rows with the same or a nearby value of `given`.

        The means come from the other half of the rows, so that no row predicts itself.
        """
        residuals = values.copy()
        for held in (self.halves, ~self.halves):
            known = np.flatnonzero(~held)[np.argsort(given[~held])]
            first, last = (
                np.searchsorted(given[known], given[held], side) for side in ("left", "right")
            )
            neighbours = np.where(last - first < _NEIGHBOURS, _NEIGHBOURS, 0)
            first, last = (first - neighbours).clip(0), (last + neighbours).clip(None, len(known))
            totals, weights = (
                np.append(0, np.cumsum(each[known])) for each in (values * self.shares, self.shares)
            )
            weight = (weights[last] - weights[first]).clip(1e-300)
            residuals[held] -= (totals[last] - totals[first]) / weight
        return residuals

    def _predicted_from(self, columns: list[_Column]) -> np.ndarray:
        """Cross-fitted predictions of the target from these columns, by a small forest."""
        from sklearn.ensemble import ExtraTreesRegressor

        predictions = np.full(len(self.values), self.shares @ self.values)
        inputs = np.array([column.ranks for column in columns]).T
        forest = ExtraTreesRegressor(20, min_samples_leaf=5, max_features=0.5, random_state=0)
        for held in (self.halves, ~self.halves) if columns else ():
            forest.fit(inputs[~held], self.values[~held], self.shares[~held])
            predictions[held] = forest.predict(inputs[held])
        return predictions
