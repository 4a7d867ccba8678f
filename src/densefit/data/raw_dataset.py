"""What every reader returns."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from densefit.data.options import Names
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

# A matrix (dense or sparse), images as (count, height, width, channels), Pictures, or a Table.
Inputs = Array


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: np.ndarray  # As they were given: one for each row, or a row of them.
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # Rows with one number here stay on one side of a split.

    def __post_init__(self) -> None:
        count = self.inputs.shape[0]
        if not count:
            raise DensefitError("the data has no rows")
        for name in ("labels", "weights", "groups"):
            values = getattr(self, name)
            if values is not None and len(values) != count:
                raise DensefitError(f"there are {count:,} inputs but {len(values):,} {name}")
        weights = self.weights
        if weights is not None and not (
            weights.ndim == 1 and np.isfinite(weights).all() and (weights >= 0).all()
        ):
            raise DensefitError(
                "sample weights must be one finite number of 0 or more for each row"
            )

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @property
    def names(self) -> np.ndarray:
        """Each picture's path, or each row's place in its file, from 1."""
        known = getattr(self.inputs, "paths", getattr(self.inputs, "places", None))
        return np.arange(len(self.labels)) + 1 if known is None else known

    def __getitem__(self, rows: np.ndarray) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        weights, groups = (None if a is None else a[rows] for a in (self.weights, self.groups))
        return type(self)(self.inputs[rows], self.labels[rows], weights, groups)


@dataclass(frozen=True)
class RawDataset:
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None
    name: str = "data"
    columns: Names = ()  # Of a table, in order, with the targets among them.
    targets: Names = ()
    weight_column: str | None = None
    group_column: str | None = None
    has_nominal_labels: bool = False  # Their source declared them categories.
    is_first_batch: bool = False  # Later batches may fill the columns that it leaves empty.
    first_index: int = 1  # The number of the first column, in a libsvm file.
    notes: Notes = field(default_factory=Notes)

    @property
    def held_out(self) -> Examples:
        """What a trained model is given: the test part if there is one, or else all."""
        return self.test or self.train
