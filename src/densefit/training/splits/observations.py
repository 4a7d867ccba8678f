"""The labelled rows as plain numbers, in the shape that the searches for dependent rows need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.data.table import Table
from densefit.features.schema import Schema
from densefit.tasks.task import Task
from densefit.training.splits.dataset import Rows

# Many columns and many candidates are tried, so a finding must be this many standard errors from
# chance. It must also explain this share of a model's error, or it would hardly change a score.
SIGNIFICANT, MATERIAL = 4.0, 0.15

MOST_COLUMNS = 100  # Of a wide table, the searches look at only so many.

_MOST_PROFILED_STRATA = 10


@dataclass(frozen=True)
class Observations:
    part: Rows
    schema: Schema
    target: Task
    table: Table | None = None  # All of the source's columns, also those that are no inputs.

    @property
    def has_columns(self) -> bool:
        return bool(self.schema.column_names) and self.part.rows.dense is not None

    @property
    def kinds(self) -> list[str]:
        """The kind of each input column."""
        return self.schema.kinds_by_column

    def column(self, place: int) -> np.ndarray:
        return self.part.rows.column(place, self.part.index)

    def whole_column(self, place: int) -> np.ndarray:
        """The column for every encoded row, whether or not it is one of these."""
        return self.part.rows.column(place, np.arange(len(self.part.rows)))

    @cached_property
    def strata(self) -> np.ndarray:
        return self.target.strata(self.part.labels)

    @cached_property
    def outcomes(self) -> np.ndarray:
        return as_outcomes(self.target, self.part.labels)

    @cached_property
    def residuals(self) -> np.ndarray:
        """What a ridge regression on the ranks of the numbers leaves of the outcomes.

        A group or a period may explain little of the target, and yet all that the inputs do not.
        """
        outcomes = self.outcomes - self.outcomes.mean(axis=0)
        places = [place for place, kind in enumerate(self.kinds) if kind in ("number", "boolean")]
        if not places:
            return outcomes
        numbers = np.column_stack([ranks(self.column(place)) for place in places[:MOST_COLUMNS]])
        numbers -= numbers.mean(axis=0)
        penalty = numbers.shape[1] / 12 * np.eye(numbers.shape[1])
        slopes = np.linalg.solve(numbers.T @ numbers + penalty, numbers.T @ outcomes)
        return outcomes - numbers @ slopes

    def __getitem__(self, chosen: np.ndarray | slice) -> "Observations":
        return Observations(self.part[chosen], self.schema, self.target, self.table)


def as_outcomes(target: Task, labels: np.ndarray) -> np.ndarray:
    """The labels as a few columns of numbers, which are close for rows with similar labels."""
    strata = target.strata(labels)
    if (count := strata.max() + 1) > _MOST_PROFILED_STRATA:
        # A profile tells only the commonest classes apart. Random vectors tell all of them.
        return np.random.default_rng(0).normal(size=(count, 8))[strata]
    return np.column_stack(list(map(ranks, target.profile(labels).T)))


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, so that no outlier dominates. Equal values, and all NaNs, share a rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[places]


def z_score(differences: np.ndarray) -> float:
    """How many standard errors the mean of these independent differences is above zero."""
    return float(differences.sum() / (np.linalg.norm(differences) + 1e-300))
