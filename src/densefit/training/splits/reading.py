"""`Reading`: encoded rows with their labels, and the statistics that the audit asks of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.data.duplicates import row_hashes
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.split import numbered
from densefit.data.table import Table
from densefit.features.rows import IdColumn, Rows
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.schema import Reasons
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.task import Task, encode_held_out

# Many columns and many candidates are tried, so a finding must be this many standard errors from
# chance.
SIGNIFICANT_Z_SCORE = 4.0
MOST_COLUMNS = 100  # Of a wide table, the searches look at only so many.

_MOST_PROFILED_STRATA = 10


@dataclass(frozen=True)
class Reading:
    """`Rows`, with the data that they were read from and the schema and task that encoded them."""

    raw: RawDataset
    schema: AnySchema
    task: AnyTask
    rows: Rows
    label_notes: Notes
    column_notes: Notes
    # The schema of the training rows may have to be fitted again, with these two.
    options: ReadOptions = field(default_factory=ReadOptions)
    leaks: Reasons = field(default_factory=dict)  # The columns that copy the target.

    @classmethod
    def of(cls, raw: RawDataset, schema: AnySchema, task: AnyTask, what: str) -> Self:
        """Read data that the schema and the task were not fitted to. `what` names it in notes."""
        raw_rows = raw.train
        label_notes = Notes()
        column_notes = Notes()
        given = schema.given_labels(raw_rows.labels)
        labels = encode_held_out(task, given, raw_rows.dialect, what, label_notes)
        rows = Rows.of(schema.encode(raw_rows.inputs, column_notes), raw_rows, labels)
        rows = replace(rows, ids=IdColumn.of(raw_rows, schema))
        return cls(raw, schema, task, rows, label_notes, column_notes)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[chosen])

    @property
    def notes(self) -> Notes:
        return Notes(self.label_notes).merge(self.column_notes)

    @property
    def unknown_labels(self) -> list[str]:
        """The labels, as they were given, that are not among the task's classes."""
        is_known = self.task.is_known(self.rows.labels)
        labels = self.raw.train.labels[self.rows.index[~is_known]]
        return np.unique(labels.astype(str)).tolist()

    @cached_property
    def table(self) -> Table | None:
        """The source's columns, also those that are no inputs, but for copies of the target."""
        table = self.raw.train.table
        return table.without(self.leaks) if table else None

    @property
    def has_columns(self) -> bool:
        return bool(self.schema.column_names) and self.rows.encoded.dense is not None

    @cached_property
    def kinds(self) -> list[str]:
        """The kind of each input column."""
        return self.schema.kinds_by_column

    def whole_column(self, place: int) -> np.ndarray:
        """The column for every encoded row, whether or not it is one of these."""
        encoded = self.rows.encoded
        return encoded.column(place, np.arange(len(encoded)))

    @cached_property
    def hashes(self) -> np.ndarray:
        return self.rows.hashes()

    @cached_property
    def strata(self) -> np.ndarray:
        return self.task.strata(self.rows.labels)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """A number for each row, which is equal for rows with the very same labels."""
        return numbered(row_hashes(self.rows.labels.reshape(len(self), -1)))

    @cached_property
    def ranked_numbers(self) -> dict[int, np.ndarray]:
        """The ranks of each column of numbers or booleans, by its place."""
        places = [place for place, kind in enumerate(self.kinds) if kind in ("number", "boolean")]
        return {place: ranks(self.rows.column(place)) for place in places[:MOST_COLUMNS]}

    @cached_property
    def outcomes(self) -> np.ndarray:
        return as_outcomes(self.task, self.rows.labels, self.strata)

    @cached_property
    def residuals(self) -> np.ndarray:
        """What a ridge regression on the ranks of the numbers leaves of the outcomes.

        A group or a period may explain little of the target, and yet all that the inputs do not.
        """
        outcomes = self.outcomes - self.outcomes.mean(axis=0)
        if not self.ranked_numbers:
            return outcomes
        columns = np.array(list(self.ranked_numbers.values()))
        columns -= columns.mean(axis=1, keepdims=True)
        penalty = len(columns) / 12 * np.eye(len(columns))
        slopes = np.linalg.solve(columns @ columns.T + penalty, columns @ outcomes)
        return outcomes - columns.T @ slopes


def as_outcomes(task: Task, labels: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The labels as a few columns of numbers, which are close for rows with similar labels."""
    count = strata.max() + 1
    if count > _MOST_PROFILED_STRATA:
        # A profile tells only the commonest classes apart. Random vectors tell all of them.
        vectors = np.random.default_rng(0).normal(size=(count, 8))
        return vectors[strata]
    return np.column_stack([ranks(column) for column in task.profile(labels).T])


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, so that no outlier dominates. Equal values, and all NaNs, share a rank."""
    places = numbered(values)
    counts = np.bincount(places)
    middles = (np.cumsum(counts) - counts / 2) / len(values)
    return middles[places]


def z_score(differences: np.ndarray) -> float:
    """How many standard errors the mean of these independent differences is above zero."""
    return float(differences.sum() / (np.linalg.norm(differences) + 1e-300))
