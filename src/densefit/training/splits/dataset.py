"""`Dataset`, the rows that a run trains on, validates on and is tested on."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from densefit.data.checksum import DataChecksum
from densefit.data.input_rows import InputRows
from densefit.features.rows import Rows
from densefit.features.schema_choice import AnySchema
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.classes import Classes
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.folds import Fold, Folds
from densefit.training.splits.stored_rows import StoredRows


@dataclass(frozen=True)
class Dataset:
    """Encoded data with its folds: all that training needs to know about the user's data."""

    name: str
    schema: AnySchema
    task: AnyTask
    folds: Folds  # The saved networks train on these, and are weighed on them.
    test: Rows | None = None
    validation_share: float = 0.0  # What each fold holds out, if some rows are never held out.
    notes: Notes = field(default_factory=Notes)  # What was read, inferred and left out.
    dependence: Dependence = field(default_factory=Dependence)
    # A harder test than `folds`, if the audit found one. Its networks are scored, but not saved.
    harder: Folds | None = None
    # The user's validation set, which scores the whole ensemble. A single network stops on that
    # set too, so it is then in `folds` instead.
    given: Folds | None = None
    # If the table is large, the folds hold only a sample of it, and its other rows are here.
    stored: StoredRows | None = None
    checksum: DataChecksum = field(default_factory=DataChecksum)  # Of all the labelled rows.
    input_rows: InputRows | None = None

    def without_given_rows(self) -> Self:
        """The dataset as the networks see it, whose first rows are those of `folds`."""
        return replace(self, given=None) if self.given else self

    @property
    def validation_folds(self) -> Folds:
        """The folds on which the saved networks are scored."""
        return self.given or self.folds

    @property
    def reported_folds(self) -> Folds:
        """The folds that give the headline score."""
        if self.harder and self.harder.is_headline:
            return self.harder
        return self.validation_folds

    @property
    def harder_folds(self) -> tuple[Fold, ...]:
        return self.harder.folds if self.harder else ()

    @property
    def split_reason(self) -> str:
        """Which rows validation holds out, and why."""
        return (self.harder or self.validation_folds).reason

    @property
    def has_ordinary_split(self) -> bool:
        """Whether the split is what a user would expect, and so needs no notice."""
        return not self.harder and self.validation_folds.kind != "groups"

    @property
    def first_train(self) -> Rows:
        """The training rows of the first fold."""
        return self.validation_folds[0].train

    @property
    def first_validation(self) -> Rows | None:
        """The validation rows of the first fold."""
        return self.validation_folds[0].scored

    @property
    def labelled(self) -> Rows:
        """The rows of the training data, whether the first fold trains on them or not."""
        if self.validation_folds.kind == "given":
            return self.first_train
        if self.folds.kind == "user":  # A fold of theirs need not have every row.
            return self.folds.fitted
        return self.validation_folds[0].fitted

    @property
    def training_rows(self) -> int:
        """About how many rows a network of the first fold trains on."""
        stored = self.stored.count if self.stored else 0
        return len(self.first_train) + stored

    @property
    def network_count(self) -> int:
        """How many folds need a network, and so share a time budget."""
        return len(self.validation_folds) + len(self.harder_folds)

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether a stopped run or search is carried on with the same data."""
        stored = self.stored.fingerprint if self.stored else ""
        parts = [self.first_train, self.first_validation]
        if self.folds.kind == "user":  # Their other folds do not follow from the first.
            for fold in self.folds.folds[1:]:
                parts += [fold.train, fold.validation]
        return _digest(_task_identity(self.task) + stored, *parts)

    @cached_property
    def test_fingerprint(self) -> str:
        return _digest("", self.test)


def _digest(start: str, *parts: Rows | None) -> str:
    digest = hashlib.sha256(start.encode())
    for rows in parts:
        if rows:
            digest.update(rows.hashes().tobytes())
            digest.update(rows.labels.tobytes())
            digest.update(rows.weights.tobytes())
    return digest.hexdigest()


def _task_identity(task: Task) -> str:
    """Text that identifies the task in a dataset's fingerprint. It must never change."""
    if isinstance(task, Classes):
        return f"Classes(values={task.values!r}, one_hot={task.one_hot!r})"
    if isinstance(task, Numbers):
        return f"numbers {task.names!r}"
    return f"label sets {task.output_names!r}"
