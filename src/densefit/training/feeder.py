"""Batches for given steps. They depend on the seed and the step alone, so a run can resume."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from densefit.backends.engine import Batches, Engine
from densefit.features.augmentation import Augmentation
from densefit.model.scorer import Features
from densefit.settings.config import Resolved
from densefit.support.arrays import Array, map_arrays, slices, take_rows
from densefit.support.errors import DensefitError
from densefit.training.problem import Part
from densefit.training.schedules import steps_per_epoch

# Takes a copy of some rows and returns altered ones. Several threads may call it at once.
Augment = Callable[[Array, np.random.Generator], Array]

_ORDER, _FLIPS, _FIELDS, _MOVES = range(4)  # Separate streams of random numbers.


def augmentation_of(config: Resolved) -> Augmentation:
    return Augmentation(config.shift, config.rotation, config.scale, config.mirror, config.elastic)


class Feeder:
    def __init__(
        self, part: Part, features: Features, config: Resolved, engine: Engine, own: Augment | None
    ) -> None:
        self.part, self.config, self.engine, self.own_augmentation = part, config, engine, own
        self.rows = engine.put(part.rows)
        self.features = map_arrays(engine.put, features)
        self.steps_per_epoch = steps_per_epoch(len(part), config.batch_size)
        self.row_size = max(int(np.prod(part.rows.shape[1:])), features.width)
        self.augmentation = augmentation_of(config)
        if self.augmentation:
            height, width = part.rows.shape[1:3]
            self.fields = engine.put(
                self.augmentation.field_bank(height, width, self._random(_FIELDS))
            )
        self.flip_phases = self._random(_FLIPS).integers(2, size=len(part), dtype=np.uint8)
        self._order = lru_cache(2)(self._draw_order)

    def batches(self, steps_done: int, count: int) -> Batches:
        size, epoch_rows = self.config.batch_size, self.steps_per_epoch * self.config.batch_size
        start, stop = steps_done * size, (steps_done + count) * size
        places = np.concatenate(
            [
                self._order(epoch)[max(start - epoch * epoch_rows, 0) : stop - epoch * epoch_rows]
                for epoch in range(start // epoch_rows, (stop - 1) // epoch_rows + 1)
            ]
        )
        inputs, chosen = self.engine.room_for(len(places), self.features), self.part.index[places]

        def prepare(piece: slice) -> None:
            if self.augmentation or self.own_augmentation:
                random = self._random(_MOVES, start + piece.start)
                # Mirroring each image on alternate epochs beats tossing a coin (Jordan 2024).
                epochs = (start + np.arange(piece.start, piece.stop)) // epoch_rows
                flips = (self.flip_phases[places[piece]] + epochs) % 2 == 1
                inputs[piece] = self.features(self._augmented(chosen[piece], flips, random))
            else:
                self.engine.fill_features(inputs[piece], self.features, self.rows, chosen[piece])

        self.engine.team.map(prepare, slices(len(places), self._piece_rows(len(places))))
        put = self.engine.put
        return Batches(inputs, put(self.part.labels[places]), put(self.part.weights[places]))

    def _augmented(
        self, chosen: np.ndarray, flips: np.ndarray, random: np.random.Generator
    ) -> Array:
        rows = take_rows(self.rows, self.engine.put(chosen))
        if self.own_augmentation:
            shape, rows = rows.shape, self.own_augmentation(rows, random)
            if getattr(rows, "shape", None) != shape:
                raise DensefitError(f"augment must return an array of shape {tuple(shape)}")
        if self.augmentation:
            rows = self.engine.resample(rows, self.augmentation.draw(flips, self.fields, random))
        return rows

    def _piece_rows(self, rows: int) -> int:
        """Cut into equal pieces, the same number for each thread."""
        pieces = -(-rows * self.row_size // self.engine.piece_size)
        pieces += -pieces % self.engine.team.size if pieces > 1 else 0
        return -(-rows // pieces)

    def _draw_order(self, epoch: int) -> np.ndarray:
        """Every row once. The last batch is filled up with the epoch's first rows."""
        order = self._random(_ORDER, epoch if self.config.shuffle else 0).permutation(
            len(self.part)
        )
        return np.resize(order, self.steps_per_epoch * self.config.batch_size)

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, 1, *stream])
