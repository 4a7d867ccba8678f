"""`Folds`: which rows train and validate each network, and why they were divided so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from densefit.features.rows import Rows, joined
from densefit.support.errors import DensefitError
from densefit.tasks.classes import ClassWeight, class_weight_factors
from densefit.tasks.task import Task

# Which rows are held out: none, the user's validation set, random rows, whole groups, later rows,
# or all the rows of some values of a column. metrics.json shows these words.
FoldKind = Literal["none", "given", "random", "groups", "time", "new entities"]


@dataclass(frozen=True)
class Fold:
    """The rows of one network.

    The validation rows are held out of training. They stop the network early and they score it,
    and `Monitor` keeps the first job from flattering the second. A harder fold is scored on
    `unseen` rows instead, which are later or of new groups.
    """

    train: Rows
    validation: Rows | None = None
    unseen: Rows | None = None

    @property
    def scored(self) -> Rows | None:
        return self.validation if self.unseen is None else self.unseen

    @property
    def fitted(self) -> Rows:
        """The training and validation rows, which must be of the same array."""
        return self.train + self.validation if self.validation else self.train

    def weighted(self, task: Task, class_weight: ClassWeight) -> "Fold":
        """The training and validation rows, with the class weights multiplied in."""
        train = self._weighted(self.train, task, class_weight)
        if not self.validation:
            return Fold(train, self.validation)
        return Fold(train, self._weighted(self.validation, task, class_weight))

    def _weighted(self, rows: Rows, task: Task, class_weight: ClassWeight) -> Rows:
        training = (self.train.labels, self.train.weights)
        weights = rows.weights * class_weight_factors(task, class_weight, rows.labels, training)
        if not weights.any():
            raise DensefitError("class_weight gives every row a weight of zero")
        # With a mean weight of 1, the optimiser's steps keep their size.
        return replace(rows, weights=(weights / weights.mean()).astype(np.float32))


@dataclass(frozen=True)
class Folds:
    """One way to divide the rows, as a sequence of one or more folds."""

    folds: tuple[Fold, ...]
    kind: FoldKind
    reason: str  # The sentence that the terminal, `inspect`, the report and metrics.json all give.
    columns: tuple[str, ...] = ()  # Those that hold the time, or the values that are new.
    is_headline: bool = True  # For harder folds: whether their score comes before the others'.

    @classmethod
    def without_validation(cls, rows: Rows) -> Self:
        """One fold, which trains on all the rows."""
        return cls((Fold(rows),), "none", "No rows are held out for validation")

    def __len__(self) -> int:
        return len(self.folds)

    def __iter__(self) -> Iterator[Fold]:
        return iter(self.folds)

    def __getitem__(self, place: int) -> Fold:
        return self.folds[place]

    @property
    def scored(self) -> Rows:
        """The scored rows of each fold in turn. Some fold must have any."""
        return joined([fold.scored for fold in self.folds if fold.scored])

    def with_folds(self, folds: Iterable[Fold]) -> Self:
        return replace(self, folds=tuple(folds))
