"""`Folds`: which rows train and validate each network, and why they were divided so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from densefit.data.fold_labels import FoldLabel
from densefit.features.rows import Rows, joined
from densefit.support.errors import DensefitError
from densefit.tasks.classes import ClassWeight, class_weight_factors
from densefit.tasks.task import Task

# Which rows are held out: none, the user's validation set, random rows, whole groups, later rows,
# all the rows of some values of a column, or the user's own folds. metrics.json shows these words.
FoldKind = Literal["none", "given", "random", "groups", "time", "new entities", "user"]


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
    label: FoldLabel | None = None  # The user's own number or name for the fold.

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
        if not weights.any() and class_weight == "balanced":
            # These rows are all of classes that training lacks, as the user's own folds allow.
            weights = rows.weights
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

    @cached_property
    def overlap(self) -> bool:
        """Whether any row is scored by several folds, as the user's own allow."""
        index = self.scored.index
        return len(np.unique(index)) < len(index)

    @cached_property
    def fitted(self) -> Rows:
        """Each row that any fold trains or validates on, once. They must be of the same array."""
        rows = joined([fold.fitted for fold in self.folds])
        _, firsts = np.unique(rows.index, return_index=True)
        return rows[firsts]

    @property
    def labels(self) -> list[FoldLabel]:
        """What the user knows each fold by. densefit numbers its own from 1."""
        return [
            number if fold.label is None else fold.label
            for number, fold in enumerate(self.folds, start=1)
        ]

    def with_folds(self, folds: Iterable[Fold]) -> Self:
        return replace(self, folds=tuple(folds))
