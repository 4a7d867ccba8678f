"""`Rows`, the labelled rows that are trained on, held out or evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from densefit.data.cells import Cells
from densefit.data.raw_dataset import RawRows
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.features.tables.columns import UNSEEN
from densefit.features.weighting import row_equivalents, systematic_sample
from densefit.support.errors import DensefitError
from densefit.tasks.choice import AnyTask
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import LEAST_EXPOSURE, Numbers
from densefit.tasks.task import EncodedLabels, Novelty, Task


class IdColumn(NamedTuple):
    """The column by which the user knows the rows. It is shown to them, and is never stored."""

    name: str
    cells: Cells

    @classmethod
    def of(cls, raw_rows: RawRows, schema: Schema) -> Self | None:
        """The same column that `densefit predict` would write as the id, if there is one."""
        table = raw_rows.table
        if not table:
            return None
        name = table.find(schema.id_column or "id")
        if not name:
            return None
        return cls(name, table.columns[name].copy())


@dataclass(frozen=True)
class Rows:
    """Some rows of an encoded array, each with its label, its weight and its group.

    Choosing among them copies only the index, so all folds share one array of inputs. An exposure
    is a column of that array, since prediction needs it too.
    """

    encoded: Encoded
    index: np.ndarray  # Which rows of the array these are. The next three follow its order.
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # Rows with the same number are not independent of each other.
    names: np.ndarray  # For every row of the array: its file, or its place in the data.
    ids: IdColumn | None = None  # Also for every row of the array.

    @classmethod
    def of(cls, encoded: Encoded, raw_rows: RawRows, labels: EncodedLabels) -> Self:
        """Those of the encoded rows that have a label and a weight."""
        weights = raw_rows.row_weights
        is_used = labels.is_labelled & (weights > 0)
        if not is_used.any():
            raise DensefitError("every labelled row has a sample weight of zero")
        index = np.arange(len(labels.values))
        groups = index if raw_rows.groups is None else raw_rows.groups
        return cls(encoded, index, labels.values, weights, groups, raw_rows.names)[is_used]

    @classmethod
    def whole(cls, encoded: Encoded, labels: np.ndarray, weights: np.ndarray) -> Self:
        """All the rows of an array, each in a group of its own."""
        index = np.arange(len(encoded))
        return cls(encoded, index, labels, weights, groups=index, names=index)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)  # A mask is slow to apply, so it is applied once.
        return replace(
            self,
            index=self.index[chosen],
            labels=self.labels[chosen],
            weights=self.weights[chosen],
            groups=self.groups[chosen],
        )

    def __add__(self, other: "Rows") -> "Rows":
        return joined([self, other])

    def sample(self, count: int) -> Self:
        """At most this many rows, the same each time, in a random order."""
        order = np.random.default_rng(0).permutation(len(self))
        return self[order[:count]]

    def weighted_sample(self, count: int) -> Self:
        """Draw rows in proportion to their weights, so that the sample needs no weights."""
        if self.weights.min() == self.weights.max():
            return self.sample(count)
        shuffled = self.sample(len(self))
        drawn = shuffled[systematic_sample(shuffled.weights, count)]
        return replace(drawn, weights=np.ones(count)).sample(count)

    def influential(self) -> Self:
        """Without the rows whose weight is too small to teach the model anything."""
        return self[row_equivalents(self.weights) > 0]

    def with_cells(self, cells: np.ndarray) -> Self:
        """The same rows, with these cells in place of `inputs()`."""
        return replace(self, encoded=self.encoded.with_cells(cells), index=np.arange(len(self)))

    def inputs(self) -> np.ndarray:
        return self.encoded.cells(self.index)

    def column(self, place: int) -> np.ndarray:
        return self.encoded.column(place, self.index)

    def for_training(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """What the loss compares the network's outputs with, and each row's weight in it."""
        labels = task.for_training(self.labels)
        if isinstance(task, Numbers):
            return task.as_rates(labels, self.weights, self.exposures(task))
        return labels, self.weights

    def fit_constant(self, task: AnyTask) -> AnyTask:
        """The task, with the constant answer that is best for these rows."""
        return task.with_constant(self.labels, self.weights, self.exposures(task))

    def exposures(self, task: Task) -> np.ndarray | None:
        return relative_exposures(task, self.encoded, self.index)

    def novelty(self, task: Task) -> Novelty:
        """Which rows have a new value. `Predictor.novelty` also knows the training range."""
        return Novelty(has_new_value(task, self.encoded, self.index)[:, None])

    def evaluate(
        self, task: Task, outputs: np.ndarray, novelty: Novelty | None = None
    ) -> Evaluation:
        """Compare these rows' labels with the answers that the task gives for their outputs."""
        if novelty is None:
            novelty = self.novelty(task)
        exposures = self.exposures(task)
        return task.evaluate(outputs, self.labels, self.weights, self.groups, exposures, novelty)

    def with_weights(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights)

    def hashes(self) -> np.ndarray:
        """A number for each row, which is equal for rows with equal inputs."""
        return self.encoded.hashes()[self.index]

    def repeats_by_chance(self, hashes: np.ndarray) -> np.ndarray:
        """For each row, given its hash, whether chance explains that other rows equal it."""
        if self.encoded.images is not None:  # They never do, and selecting them would copy them.
            return np.zeros(len(self), bool)
        return self.encoded[self.index].chance_repeats(hashes)


def joined(parts: Sequence[Rows]) -> Rows:
    """One or more sets of rows of the same array, one after another."""
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        index=np.concatenate([rows.index for rows in parts]),
        labels=np.concatenate([rows.labels for rows in parts]),
        weights=np.concatenate([rows.weights for rows in parts]),
        groups=np.concatenate([rows.groups for rows in parts]),
    )


# Two facts about a row change its answer without passing through the networks.


def relative_exposures(task: Task, rows: Encoded, chosen: np.ndarray) -> np.ndarray | None:
    """A column with each chosen row's exposure over the mean one, if the task has exposures.

    An exposure is a quantity, such as the months that a policy ran, to which a predicted count or
    amount is proportional.
    """
    if not (isinstance(task, Numbers) and task.exposure):
        return None
    place, mean = task.exposure
    return (rows.column(place, chosen) / mean).clip(LEAST_EXPOSURE)[:, None]


def with_exposures(
    task: Task, outputs: np.ndarray, rows: Encoded, chosen: np.ndarray
) -> np.ndarray:
    """Convert a network's outputs, which are for the mean exposure, to each row's own exposure."""
    exposures = relative_exposures(task, rows, chosen)
    if exposures is None:
        return outputs
    log_predictions, quantiles = np.split(outputs, [task.target_count], axis=1)
    return np.hstack([log_predictions + np.log(exposures), quantiles * exposures])


def has_new_value(task: Task, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
    """Which rows have a value, such as a new customer, that makes the answer less certain."""
    if task.new_value_column is None:
        return np.zeros(len(chosen), bool)
    return rows.column(task.new_value_column, chosen) == UNSEEN
