"""Drawing the training batches: shuffling, augmentation, features and dropout of sparse inputs.

The batches depend only on the seed, the step numbers and the number of threads, and not on any
batches drawn before. That is what lets a resumed run continue exactly.
"""

import sys
from typing import TYPE_CHECKING

import numpy as np

from densefit.engines.engine import Batches, Engine
from densefit.features.augmentation import Moves
from densefit.model.settings.specs import Descent, steps_per_epoch
from densefit.net.embeddings import Mixed
from densefit.support.arrays import Array, slices
from densefit.support.errors import DensefitError
from densefit.training.driver import Job
from densefit.training.staging import Staged

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ORDER, _FLIPS, _FIELDS, _MOVES, _DROPOUT, _CUSTOM = range(6)  # Separate streams of random numbers.


class Feeder:
    """Turns the training rows of one network into batches on its engine's device."""

    def __init__(self, job: Job, spec: Descent, engine: Engine) -> None:
        part = job.split.train
        self.spec, self.seed, self.engine = spec, job.spec.seed, engine
        self.custom_augmentation, self.augmentation = job.custom.augment, job.spec.augmentation
        self.rows, self.index, self.features, self.sparse = Staged.of(
            part, job.features, engine, may_cache=not job.custom.augment
        )
        self.targets, self.weights = part.for_training(job.target)
        self.droppable = job.features.embeddings - sum(job.features.knots)
        self.steps_per_epoch = steps_per_epoch(len(part), spec.batch_size)
        self.row_size = max(part.rows.width, job.features.width)
        if self.augmentation:
            height, width = part.rows.shape[1:3]
            self.fields = engine.put(
                self.augmentation.field_bank(height, width, self._random(_FIELDS))
            )
        self.flip_phases = self._random(_FLIPS).integers(2, size=len(part), dtype=np.uint8)
        self._orders: dict[int, np.ndarray] = {}

    def steps_at_hand(self, steps_done: int) -> int:
        """The most steps that one call of `batches` can give. Rows in memory set no limit."""
        return sys.maxsize

    def batches(self, steps_done: int, count: int) -> Batches:
        """The batches of the next `count` steps. They are valid only until the next call."""
        size, epoch_rows = self.spec.batch_size, self.steps_per_epoch * self.spec.batch_size
        start, stop = steps_done * size, (steps_done + count) * size
        places = np.concatenate(
            [
                self._order(epoch)[max(start - epoch * epoch_rows, 0) : stop - epoch * epoch_rows]
                for epoch in range(start // epoch_rows, (stop - 1) // epoch_rows + 1)
            ]
        )
        chosen, moves, inputs = self.index[places], self._moves(places, start), None
        if not self.custom_augmentation:
            inputs = self.engine.deferred_inputs(self.features, self.rows.array, chosen, moves)
        inputs = inputs or self._features(chosen, moves, start)
        put = self.engine.put
        mixed = (
            inputs
            if self.sparse is None
            else Mixed(inputs, self._with_dropout(self.sparse[places], start))
        )
        return Batches(mixed, put(self.targets[places]), put(self.weights[places]))

    def _with_dropout(self, sparse: "csr_array", start: int) -> "csr_array":
        """Drop sparse inputs at random, without the usual rescaling of those that remain.

        A dropped category then looks just like one that the model does not know.
        """
        if not (self.spec.lookup_dropout and self.droppable):
            return sparse
        draws = self._random(_DROPOUT, start).random(sparse.nnz, np.float32)
        kept = np.flatnonzero(
            (draws >= self.spec.lookup_dropout) | (sparse.indices >= self.droppable)
        )
        starts = np.searchsorted(kept, sparse.indptr).astype(sparse.indptr.dtype)
        return type(sparse)((sparse.data[kept], sparse.indices[kept], starts), sparse.shape)

    def _moves(self, places: np.ndarray, start: int) -> Moves | None:
        if not self.augmentation:
            return None
        # Mirroring each image on alternate epochs beats doing it at random (Jordan 2024).
        epochs = (start + np.arange(len(places))) // (self.steps_per_epoch * self.spec.batch_size)
        flips = (self.flip_phases[places] + epochs) % 2 == 1
        return self.augmentation.draw(flips, self.fields, self._random(_MOVES, start))

    def _features(self, chosen: np.ndarray, moves: Moves | None, start: int) -> Array:
        """Compute the dense features of the chosen rows, a piece at a time on all threads."""
        engine, inputs = self.engine, self.engine.room_for(len(chosen), self.features.width)

        def prepare(piece: slice) -> None:
            rows = self.rows.cells(engine.put(chosen[piece]))
            if self.custom_augmentation:
                shape, random = rows.shape, self._random(_CUSTOM, start + piece.start)
                rows = self.custom_augmentation(rows, random)
                if getattr(rows, "shape", None) != shape:
                    raise DensefitError(f"augment must return an array of shape {tuple(shape)}")
            inputs[piece] = self.features.dense(
                engine.resample(rows, moves.of(piece)) if moves else rows
            )

        engine.pool.map(prepare, slices(len(chosen), self._piece_rows(len(chosen))))
        return inputs

    def _piece_rows(self, rows: int) -> int:
        """The rows in each piece of work, such that all threads get equally many pieces."""
        pieces = -(-rows * self.row_size // self.engine.piece_size)
        pieces += -pieces % self.engine.pool.size if pieces > 1 else 0
        return -(-rows // pieces)

    def _order(self, epoch: int) -> np.ndarray:
        """A permutation of the rows, whose last batch is filled up by repeating the first rows."""
        if epoch not in self._orders:
            order = self._random(_ORDER, epoch if self.spec.shuffle else 0).permutation(
                len(self.index)
            )
            self._orders = {epoch: np.resize(order, self.steps_per_epoch * self.spec.batch_size)}
        return self._orders[epoch]

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1, *stream])
