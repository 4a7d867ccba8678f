"""The rows of a large table that are not in its sample: encoded once, and kept on disk.

Networks read them a shard at a time. Each chunk of the table is shuffled and cut into pieces, and a
shard takes its pieces evenly from the whole table. So every shard is like the whole, even if the
table is sorted by class or by date, and reading one takes only a few long reads.

Validation rows all come from the sample. A stored row that would give one of them away, such as a
row about the same person, must not be trained on. So each stored row has some *keys*: its content,
its group, its entity and its time. It is left out of a fold if a key of its own occurs among the
sample's rows, but never among that fold's training rows.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from densefit.data.checksum import DataChecksum
from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import RawRows, Remainder
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.tables.schema import TableSchema
from densefit.support.notices import Notes
from densefit.support.spool import Spool
from densefit.tasks.choice import AnyTask
from densefit.tasks.numbers import relax_bounds
from densefit.training.splits.dependence import Dependence

_PIECES = 64  # In a chunk, and so also in a shard.
_NOT_IN_SAMPLE = -1


class _Piece(NamedTuple):
    """Some rows as they lie on disk."""

    encoded: Encoded
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # As `_Keys.codes` gives them.

    def at(self, places: np.ndarray) -> "_Piece":
        encoded = self.encoded.copy_of(places)
        return _Piece(encoded, self.labels[places], self.weights[places], self.keys[places])


class _Keys:
    """Numbers the keys of any rows by the distinct keys of the sample."""

    def __init__(self, dependence: Dependence, sample: RawRows, encoded: Encoded) -> None:
        self.clock = dependence.times
        self.columns = []
        if dependence.group_column and sample.groups is None:
            self.columns.append(dependence.group_column)
        if dependence.recurring and dependence.recurring.name:
            self.columns.append(dependence.recurring.name)
        # A negative group number marks a row that is tied to no other.
        self.known = [np.unique(values.clip(0)) for values in self._exact_keys(sample, encoded)]
        self.known_times = np.unique(self._times(sample))

    def codes(self, raw_rows: RawRows, encoded: Encoded) -> np.ndarray:
        """A column for each kind of key, with its place among the sample's keys of that kind."""
        columns = []
        for known, values in zip(self.known, self._exact_keys(raw_rows, encoded), strict=True):
            places = _next_places(known, values)
            columns.append(np.where(known[places] == values, places, _NOT_IN_SAMPLE))
        if self.clock:  # A time goes with the sample's next one.
            columns.append(_next_places(self.known_times, self._times(raw_rows)))
        return np.column_stack(columns).astype(np.int32)

    def _exact_keys(self, raw_rows: RawRows, encoded: Encoded) -> list[np.ndarray]:
        keys = [encoded.hashes()]
        if raw_rows.groups is not None:
            keys.append(raw_rows.groups)
        for name in self.columns:
            assert raw_rows.table
            cells = raw_rows.table.cells(name)
            assert cells is not None
            keys.append(group_numbers(cells))
        return keys

    def _times(self, raw_rows: RawRows) -> np.ndarray:
        if not self.clock:
            return np.empty(0)
        assert raw_rows.table
        # An unknown time counts as the earliest, as it does in the folds.
        return np.nan_to_num(self.clock.read(raw_rows.table), nan=-np.inf)


def _next_places(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the place of the first known one that is not below it, or of the last."""
    return np.searchsorted(known, values).clip(None, len(known) - 1)


@dataclass(frozen=True)
class StoredRows:
    pieces: Spool[_Piece]
    sample_keys: np.ndarray  # As `_Piece.keys`, for the sample's rows.
    fingerprint: str
    checksum: DataChecksum

    @classmethod
    def write(
        cls,
        remainder: Remainder,
        sample: RawRows,
        encoded_sample: Encoded,
        dependence: Dependence,
        schema: TableSchema,
        task: AnyTask,
        notes: Notes,
    ) -> tuple[Self, AnyTask]:
        """Also returns the task, without any bound that a stored row lies beyond."""
        keys = _Keys(dependence, sample, encoded_sample)
        # The sample has shown how the table writes its numbers and dates.
        assert sample.table
        reader = schema.reader([sample.table])
        random = np.random.default_rng(0)
        digest = hashlib.sha256()
        pieces = Spool[_Piece]()
        checksum = DataChecksum()
        for _, as_read in remainder.chunks():
            table = schema.take(as_read.inputs)
            raw_rows = replace(as_read, inputs=table, labels=schema.given_labels(as_read.labels))
            encoded = reader.encode(table)
            labels = task.encode(raw_rows.labels, raw_rows.dialect, "the data", Notes())
            weights = raw_rows.row_weights
            chunk = _Piece(encoded, labels.values, weights, keys.codes(raw_rows, encoded))
            used = np.flatnonzero(labels.is_labelled & task.is_known(labels.values) & (weights > 0))
            if not len(used):
                continue
            for places in np.array_split(random.permutation(used), _PIECES):
                pieces.append(chunk.at(places))
            for array in (encoded.hashes(), labels.values, weights):
                digest.update(array.tobytes())
            checksum = checksum.merged(DataChecksum.of(as_read, used))
            task = relax_bounds(task, labels.values[used])
        notes.warn(*reader.training_notices())
        sample_keys = keys.codes(sample, encoded_sample)
        return cls(pieces, sample_keys, digest.hexdigest(), checksum), task

    @property
    def count(self) -> int:
        return self.checksum.rows

    @property
    def shard_count(self) -> int:
        return len(self.pieces) // _PIECES

    def shard(self, number: int, training: Rows) -> Rows:
        """The rows of a shard that may train beside these `training` rows of the sample."""
        pieces = [self.pieces[place] for place in range(number, len(self.pieces), self.shard_count)]
        shard = _Piece(
            Encoded.concatenate([piece.encoded for piece in pieces]),
            np.concatenate([piece.labels for piece in pieces]),
            np.concatenate([piece.weights for piece in pieces]),
            np.concatenate([piece.keys for piece in pieces]),
        )
        is_allowed = np.ones(len(shard.labels), bool)
        for codes, sample_codes in zip(shard.keys.T, self.sample_keys.T):
            may_train = np.zeros(len(sample_codes) + 2, bool)
            may_train[sample_codes[training.index]] = True
            may_train[_NOT_IN_SAMPLE] = True
            is_allowed &= may_train[codes]
        if not is_allowed.all():
            shard = shard.at(np.flatnonzero(is_allowed))
        return Rows.whole(shard.encoded, shard.labels, shard.weights)

    def hashes(self) -> Iterator[np.ndarray]:
        for piece in self.pieces:
            if len(piece.encoded):
                yield piece.encoded.hashes()
