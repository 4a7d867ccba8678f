"""The rows of a large table that are not in its sample: encoded once, and kept on disk.

Networks read them a shard at a time. Each chunk of the table is shuffled and cut into pieces, and a
shard takes its pieces evenly from the whole table. So every shard is like the whole, even if the
table is sorted by class or by date, and reading one takes only a few long reads.

Validation rows all come from the sample. A stored row that would give one of them away, such as a
row about the same person, must not be trained on. So each stored row has some *keys*: its content,
its group, its entity and its time. It is left out of a split if a key of its own occurs among the
sample's rows, but never among that split's training rows.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from densefit.data.raw_dataset import Examples, Remainder
from densefit.features.encoded import Encoded
from densefit.features.tables.schema import TableSchema
from densefit.support.notices import Notes
from densefit.support.spool import Spool
from densefit.tasks.choice import AnyTask

_PIECES = 64  # In a chunk, and so also in a shard.


class Shard(NamedTuple):
    """Some of the stored rows."""

    rows: Encoded
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # A column for each kind of key, with the codes that `Key.codes` gives.

    def chosen(self, places: np.ndarray) -> "Shard":
        return Shard(self.rows.copy_of(places), *(each[places] for each in self[1:]))


class Key(NamedTuple):
    """Something that ties rows together, as a number for each row."""

    read: Callable[[Examples, Encoded], np.ndarray]
    is_time: bool = False

    def sampled(self, examples: Examples, rows: Encoded) -> np.ndarray:
        """The distinct values. A negative group number marks a row that is tied to no other."""
        values = self.read(examples, rows)
        return np.unique(values if self.is_time else values.clip(0))

    def codes(self, sampled: np.ndarray, examples: Examples, rows: Encoded) -> np.ndarray:
        """Each row's place in `sampled`, or -1. A time goes with the sample's next one."""
        values = self.read(examples, rows)
        places = np.searchsorted(sampled, values).clip(None, len(sampled) - 1)
        return places if self.is_time else np.where(sampled[places] == values, places, -1)


@dataclass(frozen=True)
class StoredRows:
    pieces: Spool[Shard]
    count: int
    sample_keys: np.ndarray  # As `Shard.keys`, for the sample's rows.
    fingerprint: str

    @classmethod
    def write(
        cls,
        remainder: Remainder,
        sample: tuple[Examples, Encoded],
        keys: list[Key],
        schema: TableSchema,
        target: AnyTask,
        notes: Notes,
    ) -> tuple[Self, AnyTask]:
        """Also returns the target, without any bound that a stored row lies beyond."""
        pieces, count, sampled = Spool[Shard](), 0, [key.sampled(*sample) for key in keys]

        def codes(examples: Examples, rows: Encoded) -> np.ndarray:
            found = [key.codes(values, examples, rows) for key, values in zip(keys, sampled)]
            return np.column_stack(found).astype(np.int32)

        # The sample has settled how the table writes its numbers and dates.
        reader, digest = schema.reader([sample[0].inputs]), hashlib.sha256()
        random = np.random.default_rng(0)
        for _, examples in remainder.chunks():
            examples = replace(
                examples,
                inputs=schema.take(examples.inputs),
                labels=schema.given_labels(examples.labels),
            )
            rows = reader.encode(examples.inputs)
            labels = target.encode(examples.labels, examples.dialect, "the data", Notes())
            chunk = Shard(rows, labels.values, examples.row_weights, codes(examples, rows))
            is_used = labels.is_labelled & target.is_known(labels.values) & (chunk.weights > 0)
            if not len(used := np.flatnonzero(is_used)):
                continue
            for places in np.array_split(random.permutation(used), _PIECES):
                pieces.append(chunk.chosen(places))
            for array in (rows.hashes(), labels.values, chunk.weights):
                digest.update(array.tobytes())
            count, target = count + len(used), target.admitting(labels.values[used])
        notes.warn(*reader.training_notices())
        return cls(pieces, count, codes(*sample), digest.hexdigest()), target

    @property
    def shard_count(self) -> int:
        return len(self.pieces) // _PIECES

    def shard(self, number: int, training: np.ndarray) -> Shard:
        """The rows of a shard that may train beside the sample's rows at the indices `training`."""
        pieces = [self.pieces[n] for n in range(number, len(self.pieces), self.shard_count)]
        rows, *others = zip(*pieces)
        shard = Shard(Encoded.concatenate(rows), *map(np.concatenate, others))
        is_allowed = np.ones(len(shard.labels), bool)
        for codes, sampled in zip(shard.keys.T, self.sample_keys.T):
            is_trained_on = np.zeros(len(sampled) + 2, bool)
            is_trained_on[sampled[training]] = is_trained_on[-1] = True
            is_allowed &= is_trained_on[codes]
        return shard if is_allowed.all() else shard.chosen(np.flatnonzero(is_allowed))

    def hashes(self) -> Iterator[np.ndarray]:
        return (piece.rows.hashes() for piece in self.pieces if len(piece.rows))
