"""Labelled data as a source gives it, before a schema encodes it or a splitter divides it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from densefit.data.cells import Cells
from densefit.data.images.pictures import Pictures
from densefit.data.options import Dialect, Names
from densefit.data.table import Table
from densefit.support.arrays import DenseOrSparse
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

# A matrix (dense or sparse), images as (count, height, width, channels), Pictures, or a Table.
Inputs: TypeAlias = DenseOrSparse | Pictures | Table


@dataclass(frozen=True)
class RawRows:
    """A training, validation or test set as its source gave it. Encoding turns it into `Rows`."""

    inputs: Inputs
    labels: np.ndarray  # As they were given: a value for each row, or a vector for each row.
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # Rows that share a number stay on one side of a split.
    folds: np.ndarray | None = None  # Each row's cell in the user's column of folds, as text.
    # If these are only some of their source's rows: where each lies in it, and how many it has.
    positions: np.ndarray | None = None
    total: int | None = None

    def __post_init__(self) -> None:
        count = self.inputs.shape[0]
        if not count:
            raise DensefitError("the data has no rows")
        by_name = {"labels": self.labels, "weights": self.weights, "groups": self.groups}
        for name, values in by_name.items():
            if values is not None and len(values) != count:
                raise DensefitError(f"there are {count:,} inputs but {len(values):,} {name}")
        weights = self.weights
        if weights is None:
            return
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any():
            raise DensefitError(
                "sample weights must be one finite number of 0 or more for each row"
            )

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @property
    def row_positions(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.positions is None else self.positions

    @property
    def source_rows(self) -> int:
        return len(self.labels) if self.total is None else self.total

    @property
    def skipped_rows(self) -> int:
        """How many rows of a file, above the last of these, were no data, such as blank lines."""
        if not self.table or self.table.row_numbers is None:
            return 0
        return int(self.table.row_numbers[-1] - 1 - self.row_positions[-1])

    @property
    def names(self) -> np.ndarray:
        """Each picture's path, or each row's number in its file, from 1."""
        if isinstance(self.inputs, Pictures):
            return self.inputs.paths
        if self.table and self.table.row_numbers is not None:
            return self.table.row_numbers
        return np.arange(len(self.labels)) + 1

    @property
    def table(self) -> Table | None:
        """The inputs, if they are a table."""
        return self.inputs if isinstance(self.inputs, Table) else None

    @property
    def dialect(self) -> Dialect:
        """How the source writes numbers and dates, which also holds for the labels."""
        return self.table.dialect if self.table else Dialect()

    def __getitem__(self, rows: np.ndarray) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(
            self.inputs[rows],
            self.labels[rows],
            None if self.weights is None else self.weights[rows],
            None if self.groups is None else self.groups[rows],
            None if self.folds is None else self.folds[rows],
            self.row_positions[rows],
            self.source_rows,
        )


class Arguments(NamedTuple):
    """The very objects that the user passed in Python, which their own splitter expects."""

    inputs: object = None
    groups: object = None
    cv: object = None


class Remainder(NamedTuple):
    """The rows of a large table that are not in its sample."""

    total: int  # The rows in the whole table.
    sampled: np.ndarray  # The positions of the sample's rows in the table.
    distinct_labels: np.ndarray  # Empty if they are too many to be classes.
    # Reads the table again, and yields the other rows in chunks, with their positions.
    chunks: Callable[[], Iterator[tuple[np.ndarray, RawRows]]]


@dataclass(frozen=True)
class RawDataset:
    """A training set, with any validation and test sets that its source brings."""

    train: RawRows
    validation: RawRows | None = None
    test: RawRows | None = None
    name: str = "data"
    columns: Names = ()  # A table's columns, in order, including the targets.
    targets: Names = ()
    weight_column: str | None = None
    group_column: str | None = None
    # A scikit-learn splitter sorts the groups by value, so it needs that column's own cells.
    group_cells: Cells | None = None
    fold_column: str | None = None
    has_nominal_labels: bool = False  # Whether the source declared the labels to be categories.
    is_first_batch: bool = False  # With partial_fit, later batches may fill its empty columns.
    first_index: int = 1  # The number of the first column, in a libsvm file.
    notes: Notes = field(default_factory=Notes)
    remainder: Remainder | None = None  # If `train` is only a sample.
    arguments: Arguments = field(default_factory=Arguments)

    def with_column(self, name: Literal["weights", "groups"], values: np.ndarray) -> Self:
        """Give every training row one of these values, as its "weights" or its "groups"."""

        def with_values(raw_rows: RawRows, own_values: np.ndarray) -> RawRows:
            if name == "weights":
                return replace(raw_rows, weights=own_values)
            return replace(raw_rows, groups=own_values)

        remainder = self.remainder
        if not remainder:
            return replace(self, train=with_values(self.train, values))
        if len(values) != remainder.total:
            raise DensefitError(f"there are {remainder.total:,} inputs but {len(values):,} {name}")

        def chunks() -> Iterator[tuple[np.ndarray, RawRows]]:
            for positions, raw_rows in remainder.chunks():
                yield positions, with_values(raw_rows, values[positions])

        train = with_values(self.train, values[remainder.sampled])
        return replace(self, train=train, remainder=remainder._replace(chunks=chunks))

    @property
    def held_out(self) -> RawRows:
        """The rows to evaluate or predict: the test set if there is one, or else all of them."""
        return self.train if self.test is None else self.test
