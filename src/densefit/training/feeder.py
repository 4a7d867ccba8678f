"""Drawing the training batches: shuffling, augmentation, features and dropout of sparse inputs.

The batches depend only on the seed, the step numbers and the number of threads, and not on any
batches drawn before. That is what lets a resumed run continue exactly.
"""

import sys
from typing import TYPE_CHECKING

import numpy as np

from densefit.backends.engine import Batches, Engine
from densefit.net.embeddings import Mixed
from densefit.settings.specs import Descent, steps_per_epoch
from densefit.support.arrays import Array, slices
from densefit.support.errors import DensefitError
from densefit.training.driver import Job
from densefit.training.staging import Staged

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ORDER, _FLIPS, _FIELDS, _MOVES, _DROPOUT = range(5)  # Separate streams of random numbers.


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
        inputs, chosen = self.engine.room_for(len(places), self.features), self.index[places]
        rows = self.rows.array

        def prepare(piece: slice) -> None:
            if self.augmentation or self.custom_augmentation:
                random = self._random(_MOVES, start + piece.start)
                # Mirroring each image on alternate epochs beats doing it at random (Jordan 2024).
                epochs = (start + np.arange(piece.start, piece.stop)) // epoch_rows
                flips = (self.flip_phases[places[piece]] + epochs) % 2 == 1
                inputs[piece] = self.features.dense(self._augmented(chosen[piece], flips, random))
            else:
                self.engine.fill_features(inputs[piece], self.features, rows, chosen[piece])

        self.engine.pool.map(prepare, slices(len(places), self._piece_rows(len(places))))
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

    def _augmented(
        self, chosen: np.ndarray, flips: np.ndarray, random: np.random.Generator
    ) -> Array:
        rows = self.rows.cells(self.engine.put(chosen))
        if self.custom_augmentation:
            shape, rows = rows.shape, self.custom_augmentation(rows, random)
            if getattr(rows, "shape", None) != shape:
                raise DensefitError(f"augment must return an array of shape {tuple(shape)}")
        if self.augmentation:
            rows = self.engine.resample(rows, self.augmentation.draw(flips, self.fields, random))
        return rows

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
