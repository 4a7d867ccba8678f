"""What every reader returns."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from densefit.support.errors import DensefitError

# Images as uint8 (count, height, width, channels), a matrix (dense or sparse), or a Table.
Inputs = Any


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # Rows of one group stay on one side of a split.

    def __post_init__(self) -> None:
        count = self.inputs.shape[0]
        if not count:
            raise DensefitError("the data has no rows")
        for name in ("labels", "weights", "groups"):
            values = getattr(self, name)
            if values is not None and len(values) != count:
                raise DensefitError(f"there are {count:,} inputs but {len(values):,} {name}")

    def __getitem__(self, rows: np.ndarray) -> Self:
        weights, groups = (None if a is None else a[rows] for a in (self.weights, self.groups))
        return type(self)(self.inputs[rows], self.labels[rows], weights, groups)


@dataclass(frozen=True)
class Dataset:
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None
    name: str = "data"
    columns: tuple[str, ...] = ()  # Of a table, in order, with the target among them.
    target: str | None = None
    notes: list[str] = field(default_factory=list)  # What was left out or assumed.

    @property
    def held_out(self) -> Examples:
        """What a trained model is given: the test part if there is one, or else all."""
        return self.test or self.train
