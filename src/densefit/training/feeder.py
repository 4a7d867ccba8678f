"""Drawing the training batches: shuffling, augmentation, features and dropout of sparse inputs.

The batches depend only on the seed, the step numbers and the number of threads, and not on any
batches drawn before. That is what lets a resumed run continue exactly.
"""

import math
import sys
from typing import TYPE_CHECKING

import numpy as np

from densefit.engines.engine import Batches, DeferredInputs, Engine, SparseRows, mixed
from densefit.features.augmentation import Moves
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.model.settings.specs import steps_per_epoch
from densefit.support.arrays import Array, slices
from densefit.support.errors import DensefitError
from densefit.tasks.classes import class_weight_factors
from densefit.training.driver import Job
from densefit.training.staging import Staged

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ORDER, _FLIPS, _FIELDS, _MOVES, _DROPOUT, _CUSTOM = range(6)  # Separate streams of random numbers.


def feeder_for(job: Job, engine: Engine) -> "MemoryFeeder | ShardFeeder":
    if job.stored:
        return ShardFeeder(job, engine)
    return MemoryFeeder(job, engine, job.fold.train, job.spec.seed)


class MemoryFeeder:
    """Turns rows that are in memory into batches on the engine's device."""

    def __init__(self, job: Job, engine: Engine, rows: Rows, seed: int) -> None:
        self.spec = job.spec
        self.engine = engine
        self.seed = seed
        self.custom_augmentation = job.custom.augment
        self.staged = Staged.of(rows, job.features, engine, may_cache=not job.custom.augment)
        self.targets, self.weights = rows.for_training(job.task)
        self.steps_per_epoch = steps_per_epoch(len(rows), self.spec.batch_size)
        self._rows_per_epoch = self.steps_per_epoch * self.spec.batch_size
        # Of the sparse features, those of categories and words come first, and may be dropped.
        self._droppable = job.features.embeddings - sum(job.features.knots)
        self._row_size = max(rows.encoded.width, job.features.width)
        self._orders: dict[int, np.ndarray] = {}  # Only the latest epoch's is kept.

        self.augmentation = job.spec.augmentation
        if self.augmentation:
            height, width = rows.encoded.shape[1:3]
            fields = self.augmentation.field_bank(height, width, self._random(_FIELDS))
            self._fields = engine.put(fields)
            self._flip_phases = self._random(_FLIPS).integers(2, size=len(rows), dtype=np.uint8)

    def steps_at_hand(self, steps_done: int) -> int:
        """The most steps that one call of `batches` can give. Rows in memory set no limit."""
        return sys.maxsize

    def batches(self, steps_done: int, count: int) -> Batches:
        """The batches of the next `count` steps. They are valid only until the next call."""
        start = steps_done * self.spec.batch_size
        places = self._places(start, start + count * self.spec.batch_size)
        inputs = self._dense_inputs(places, start)
        targets = self.engine.put(self.targets[places])
        weights = self.engine.put(self.weights[places])
        if self.staged.sparse is None:
            return Batches(inputs, targets, weights)
        sparse = self._sparse_inputs(self.staged.sparse, places, start)
        return Batches(mixed(inputs, sparse), targets, weights)

    def _places(self, start: int, stop: int) -> np.ndarray:
        """The rows from `start` to `stop`, where each epoch's order follows the one before."""
        first_epoch = start // self._rows_per_epoch
        last_epoch = (stop - 1) // self._rows_per_epoch
        places = []
        for epoch in range(first_epoch, last_epoch + 1):
            offset = epoch * self._rows_per_epoch
            places.append(self._order(epoch)[max(start - offset, 0) : stop - offset])
        return np.concatenate(places)

    def _order(self, epoch: int) -> np.ndarray:
        """A permutation of the rows, whose last batch is filled up by repeating the first rows."""
        if epoch not in self._orders:
            random = self._random(_ORDER, epoch if self.spec.shuffle else 0)
            order = random.permutation(len(self.staged.places))
            repeated = order.take(np.arange(len(order), self._rows_per_epoch), mode="wrap")
            self._orders = {epoch: np.concatenate([order, repeated])}
        return self._orders[epoch]

    def _dense_inputs(self, places: np.ndarray, start: int) -> Array | DeferredInputs:
        """The dense features, or a stand-in for them if the engine can compute them itself."""
        staged = self.staged
        chosen = staged.places[places]
        moves = self._moves(places, start)
        if not self.custom_augmentation:
            array = staged.encoded.array
            deferred = self.engine.deferred_inputs(staged.features, array, chosen, moves)
            if deferred:
                return deferred
        return self._computed_features(chosen, moves, start)

    def _moves(self, places: np.ndarray, start: int) -> Moves | None:
        if not self.augmentation:
            return None
        # Mirroring each image on alternate epochs beats doing it at random (Jordan 2024).
        epochs = (start + np.arange(len(places))) // self._rows_per_epoch
        flips = (self._flip_phases[places] + epochs) % 2 == 1
        flips = flips.reshape(-1, self.spec.batch_size)
        return self.augmentation.draw(flips, self._fields, self._random(_MOVES, start))

    def _computed_features(self, chosen: np.ndarray, moves: Moves | None, start: int) -> Array:
        """Compute the dense features of the chosen rows, a piece at a time on all threads."""
        features = self.staged.features
        inputs = self.engine.room_for(len(chosen), features.width)

        def compute(piece: slice) -> None:
            cells = self.staged.encoded.cells(self.engine.put(chosen[piece]))
            if self.custom_augmentation:
                shape = cells.shape
                cells = self.custom_augmentation(cells, self._random(_CUSTOM, start + piece.start))
                if getattr(cells, "shape", None) != shape:
                    raise DensefitError(f"augment must return an array of shape {tuple(shape)}")
            if moves:
                cells = self.engine.resample(cells, moves.of(piece))
            inputs[piece] = features.dense(cells)

        self.engine.pool.map(compute, slices(len(chosen), self._piece_rows(len(chosen))))
        return inputs

    def _piece_rows(self, rows: int) -> int:
        """The rows in each piece of work, such that all threads get equally many pieces."""
        pieces = math.ceil(rows * self._row_size / self.engine.piece_size)
        if pieces > 1:
            threads = self.engine.pool.size
            pieces = threads * math.ceil(pieces / threads)
        return math.ceil(rows / pieces)

    def _sparse_inputs(
        self, matrix: "csr_array", places: np.ndarray, start: int
    ) -> "csr_array | SparseRows":
        """Drop sparse inputs at random, without the usual rescaling of those that remain.

        A dropped category then looks just like one that the model does not know.
        """
        if self.engine.reads_sparse_rows:
            return SparseRows(matrix, places, self.spec.lookup_dropout, self._droppable)
        sparse = matrix[places]
        if not (self.spec.lookup_dropout and self._droppable):
            return sparse
        draws = self._random(_DROPOUT, start).random(sparse.nnz, np.float32)
        is_kept = (draws >= self.spec.lookup_dropout) | (sparse.indices >= self._droppable)
        kept = np.flatnonzero(is_kept)
        row_starts = np.searchsorted(kept, sparse.indptr).astype(sparse.indptr.dtype)
        return type(sparse)((sparse.data[kept], sparse.indices[kept], row_starts), sparse.shape)

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1, *stream])


class ShardFeeder:
    """Feeds a table from disk. An epoch takes its shards in a random order, one in each turn.

    Each shard is joined by an equal slice of the sample's training rows, and gets the same number
    of steps. So the batches still depend only on the seed and the step.
    """

    def __init__(self, job: Job, engine: Engine) -> None:
        assert job.stored
        self.job = job
        self.engine = engine
        self.stored, self.sample = job.stored
        self._turn = 0
        self._feeder = self._feeder_in_turn(0)
        self._steps_per_shard = self._feeder.steps_per_epoch
        self.steps_per_epoch = self.stored.shard_count * self._steps_per_shard

    def steps_at_hand(self, steps_done: int) -> int:
        """The steps that are left in this shard."""
        return self._steps_per_shard - steps_done % self._steps_per_shard

    def batches(self, steps_done: int, count: int) -> Batches:
        turn, steps_in_shard = divmod(steps_done, self._steps_per_shard)
        if turn != self._turn:
            del self._feeder  # Two shards' features need not be in memory at once.
            self._feeder = self._feeder_in_turn(turn)
            self._turn = turn
        return self._feeder.batches(steps_in_shard, count)

    def _feeder_in_turn(self, turn: int) -> MemoryFeeder:
        spec = self.job.spec
        if not spec.shuffle:  # Every epoch repeats the first.
            turn %= self.stored.shard_count
        epoch, place = divmod(turn, self.stored.shard_count)
        order = np.random.default_rng([spec.seed, epoch]).permutation(self.stored.shard_count)
        rows = self._shard(int(order[place]))
        return MemoryFeeder(self.job, self.engine, rows, spec.reseeded(turn).seed)

    def _shard(self, number: int) -> Rows:
        """Give the stored rows the added columns and class weights that the sample's have."""
        shard = self.stored.shard(number, self.sample)
        encoded = shard.encoded
        if isinstance(self.job.features, WithAddedColumns):
            encoded = self.job.features.extended(encoded)
        weights = self._with_class_weights(shard) / self._with_class_weights(self.sample).mean()
        sampled = self.job.fold.train[number :: self.stored.shard_count]
        return Rows.whole(
            Encoded.concatenate([sampled.encoded.copy_of(sampled.index), encoded]),
            np.concatenate([sampled.labels, shard.labels]),
            np.concatenate([sampled.weights, weights]).astype(np.float32),
        )

    def _with_class_weights(self, rows: Rows) -> np.ndarray:
        training = (self.sample.labels, self.sample.weights)
        factors = class_weight_factors(
            self.job.task, self.job.spec.class_weight, rows.labels, training
        )
        return rows.weights * factors
