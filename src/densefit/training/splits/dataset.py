"""The rows that a run trains on, validates on and is tested on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from densefit.data.cells import Cells
from densefit.data.raw_dataset import Examples
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.features.schemas import AnySchema
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.task import ClassWeight, EncodedLabels, Task
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.stored_rows import StoredRows


class IdColumn(NamedTuple):
    """The column by which the user knows the rows. It is shown to them, and is never stored."""

    name: str
    cells: Cells

    @classmethod
    def of(cls, examples: Examples, schema: Schema) -> Self | None:
        """The same column that `densefit predict` would write as the id, if there is one."""
        if not ((table := examples.table) and (name := table.find(schema.id_column or "id"))):
            return None
        # A copy has none of the cached parses of the cells, so their memory can be freed.
        return cls(name, replace(table.columns[name]))


@dataclass(frozen=True)
class Rows:
    """Some of the encoded rows, with their labels. Parts share the rows and never copy them."""

    rows: Encoded
    index: np.ndarray  # Which of `rows` belong to this part. The next three follow its order.
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # Rows with the same number are not independent of each other.
    names: np.ndarray  # For every row of the array: its file, or its place in the data.
    ids: IdColumn | None = None  # Also for every row of the array.

    @classmethod
    def of(cls, rows: Encoded, examples: Examples, labels: EncodedLabels) -> Self:
        """The rows that have a label and a weight."""
        count, weights = len(labels.values), examples.row_weights
        used = labels.is_labelled & (weights > 0)
        if not used.any():
            raise DensefitError("every labelled row has a sample weight of zero")
        groups = np.arange(count) if examples.groups is None else examples.groups
        return cls(rows, np.arange(count), labels.values, weights, groups, examples.names)[used]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        index, labels, weights, groups = (each[chosen] for each in self._by_row)
        return type(self)(self.rows, index, labels, weights, groups, self.names, self.ids)

    def __add__(self, other: Self) -> Self:
        """The rows of two parts of the same array."""
        index, labels, weights, groups = map(np.concatenate, zip(self._by_row, other._by_row))
        return type(self)(self.rows, index, labels, weights, groups, self.names, self.ids)

    @property
    def _by_row(self) -> tuple[np.ndarray, ...]:
        return self.index, self.labels, self.weights, self.groups

    def sample(self, count: int) -> Self:
        """At most this many rows, the same each time, in a random order."""
        return self[np.random.default_rng(0).permutation(len(self))[:count]]

    def weighted_sample(self, count: int) -> Self:
        """Draw rows in proportion to their weights, so that the sample needs no weights."""
        if self.weights.min() == self.weights.max():
            return self.sample(count)
        # Systematic sampling gives each row as nearly its share of draws as whole numbers allow.
        part = self.sample(len(self))
        totals = np.cumsum(part.weights, dtype=np.float64)
        drawn = part[np.searchsorted(totals, (np.arange(count) + 0.5) * totals[-1] / count)]
        return replace(drawn, weights=np.ones(count)).sample(count)

    def inputs(self) -> np.ndarray:
        return self.rows.cells(self.index)

    def for_training(self, target: Task) -> tuple[np.ndarray, np.ndarray]:
        """What the loss compares the network's outputs with, and each row's weight in it."""
        exposures = target.exposures(self.rows, self.index)
        return target.per_exposure(target.for_training(self.labels), self.weights, exposures)

    def fit_constant(self, target: AnyTask) -> AnyTask:
        """The target, with the constant answer that is best for these rows."""
        exposures = target.exposures(self.rows, self.index)
        return target.with_constant(self.labels, self.weights, exposures)

    def hashes(self) -> np.ndarray:
        return self.rows.hashes()[self.index]

    def repeats_by_chance(self, hashes: np.ndarray) -> np.ndarray:
        """For each row, given its hash, whether chance explains that other rows equal it."""
        if self.rows.images is not None:  # They never do, and selecting them would copy them.
            return np.zeros(len(self), bool)
        return np.isin(hashes, self.rows[self.index].chance_repeats(hashes))


def joined(parts: Sequence[Rows]) -> Rows:
    """The rows of one or more parts of the same array, in turn."""
    return sum(parts[1:], parts[0])


class Split(NamedTuple):
    """What one network trains on, and the rows that stop it early and score it."""

    train: Rows
    validation: Rows | None

    def weighted(self, target: Task, class_weight: ClassWeight) -> "Split":
        """Multiply in the class weights, and scale to a mean of 1 so that steps keep their size."""

        def weigh(part: Rows) -> Rows:
            training = self.train.labels, self.train.weights
            weights = part.weights * target.row_factors(class_weight, part.labels, training)
            if not weights.any():
                raise DensefitError("class_weight gives every row a weight of zero")
            return replace(part, weights=(weights / weights.mean()).astype(np.float32))

        return Split(weigh(self.train), self.validation and weigh(self.validation))


class NestedSplit(NamedTuple):
    """A network trains and stops early on `inner`, and is then scored on rows that it never met."""

    inner: Split
    scored: Rows


class NestedValidation(NamedTuple):
    """A harder test than random splits give. Its networks are scored, and are not saved."""

    kind: Literal["time", "new entities"]
    columns: tuple[str, ...]
    splits: tuple[NestedSplit, ...]
    leads: bool = True  # Whether its score is the headline, ahead of the folds' score.


@dataclass(frozen=True)
class Dataset:
    """Encoded data with its splits: all that training needs to know about the user's data."""

    name: str
    schema: AnySchema
    target: AnyTask
    splits: tuple[Split, ...]  # One for each fold.
    test: Rows | None
    validation_share: float  # What was asked for, or chosen; 0 with folds or the user's own set.
    notes: Notes  # What was read, inferred and left out.
    dependence: Dependence = Dependence()  # noqa: RUF009
    nested: tuple[NestedValidation, ...] = ()
    # If the table is large, the splits hold only a sample of it, and its other rows are here.
    stored: StoredRows | None = None
    # With the user's own validation set, the networks still train and are weighed on these folds.
    inner_folds: tuple[Split, ...] = ()

    def for_training(self) -> Self:
        """The dataset whose splits are those that the networks train on."""
        if not self.inner_folds:
            return self
        return replace(self, splits=self.inner_folds, inner_folds=())

    @property
    def training_rows(self) -> int:
        """About how many rows a network of the first split trains on."""
        return len(self.train) + (self.stored.count if self.stored else 0)

    @property
    def train(self) -> Rows:
        return self.splits[0].train

    @property
    def validation(self) -> Rows | None:
        return self.splits[0].validation

    @property
    def labelled(self) -> Rows:
        """The rows of the training data, whether they train or validate in the first split."""
        train, validation = self.splits[0]
        return train + validation if validation and validation.rows is train.rows else train

    @property
    def nested_splits(self) -> list[NestedSplit]:
        return [split for validation in self.nested for split in validation.splits]

    @property
    def network_count(self) -> int:
        """How many splits need a network, and so share a time budget."""
        return len(self.splits) + len(self.nested_splits)

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether a stopped run or search is carried on with the same data."""
        stored = self.stored.fingerprint if self.stored else ""
        return _digest(self.target.identity + stored, self.train, self.validation)

    @cached_property
    def test_fingerprint(self) -> str:
        return _digest("", self.test)


def _digest(start: str, *parts: Rows | None) -> str:
    digest = hashlib.sha256(start.encode())
    for part in filter(None, parts):
        for array in (part.hashes(), part.labels, part.weights):
            digest.update(array.tobytes())
    return digest.hexdigest()
