"""The fused engine's Python side, which lays out batches and starts the threads."""

import numpy as np

from densefit.backends.engine import Batches, Engine, StepRule
from densefit.backends.fused.gathering import gather_standardised
from densefit.backends.fused.resampling import resample_images
from densefit.backends.fused.scheduling import new_progress
from densefit.backends.fused.step import Step, run_steps
from densefit.backends.fused.updates import coefficient_table
from densefit.backends.fused.workspace import Run, aligned_zeros
from densefit.features.augmentation import Augmentation, Moves
from densefit.features.base import Features
from densefit.features.standard import Standardised
from densefit.net.embeddings import Mixed
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import Array
from densefit.support.thread_pool import ThreadPool

# A thread with fewer multiplications than this to do in a step costs more time than it saves.
_WORK_PER_THREAD = 280_000
_GATHERED_TYPES = (np.uint8, np.float32, np.float64)


class FusedEngine(Engine):
    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        super().__init__(state, rule, pool)
        work = state.architecture.weights_per_row * rule.batch_size
        self.threads = int(np.clip(work // _WORK_PER_THREAD, 1, min(pool.size, rule.batch_size)))
        self.step = Step(self.network, self.optimiser_state, rule, self.threads)
        self.space = self.step.space
        self.operations = self.step.compile(self._empty_run())

    def _adopt(self, state: NetworkState) -> Network:
        parameters, gradient = (aligned_zeros(len(state.parameters)) for _ in range(2))
        parameters[:] = state.parameters
        return Network(NetworkState(state.architecture, parameters, state.statistics), gradient)

    def empty(self, count: int) -> np.ndarray:
        return aligned_zeros(count)

    def resample(self, images: np.ndarray, moves: Moves) -> np.ndarray:
        count, height, width, channels = images.shape
        planes = np.empty((channels, count, height, width), np.float32)
        scratch = np.tile(np.indices((height, width), np.float32).reshape(2, -1), (2, 1))
        columns = np.empty(width, np.uint32)
        resample_images(_exactly(images, np.uint8), *moves, planes, scratch, columns)
        return planes.transpose(1, 2, 3, 0)

    def fill_features(
        self, out: np.ndarray, features: Features, rows: Array, chosen: np.ndarray
    ) -> None:
        is_plain = isinstance(rows, np.ndarray) and rows.flags.c_contiguous
        if isinstance(features, Standardised) and is_plain and rows.dtype in _GATHERED_TYPES:
            flat = np.asarray(rows).reshape(len(rows), -1)
            gather_standardised(flat, chosen, features.centres, features.scales, out)
        else:
            super().fill_features(out, features, rows, chosen)

    def warm_up(self, features: Features, rows: Array, moves_images: bool) -> None:
        run_steps(self.operations, self.space, self._empty_run(), 0)
        if moves_images:
            augmentation, random = Augmentation(shift=1), np.random.default_rng(0)
            fields = augmentation.field_bank(rows.shape[1], rows.shape[2], random)
            self.resample(rows[:1], augmentation.draw(np.zeros(1, bool), fields, random))
        else:
            self.fill_features(self.room_for(2, features), features, rows, np.zeros(2, np.int64))

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> np.ndarray:
        space, run = self.space, self._run(batches, rates, steps_done, seed)
        threads = min(self.threads, self.pool.running)
        self.pool.together(
            lambda n: run_steps(self.operations, space, run, n * space.chunks // threads), threads
        )
        return run.records.sum(axis=0)

    def _empty_run(self) -> Run:
        return self._run(Batches(np.zeros((1, 1)), np.zeros(1), np.zeros(1)), np.zeros(0), 0, 0)

    def _run(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> Run:
        """Convert batches to the exact types and layouts that the operations were compiled for."""
        dense, indptr, indices, values = batches.inputs, *np.zeros((3, 0))
        if isinstance(dense, Mixed):
            sparse = dense.sparse
            dense, indptr, indices, values = dense.dense, sparse.indptr, sparse.indices, sparse.data
        by_feature = dense.flags.f_contiguous
        return Run(
            _exactly(dense.T if by_feature else dense, np.float32),
            by_feature,
            _exactly(indptr, np.int32),
            _exactly(indices, np.int32),
            _exactly(values, np.float32),
            _exactly(batches.targets.reshape(len(batches.weights), -1), np.float32),
            _exactly(batches.weights, np.float32),
            coefficient_table(self.rule.optimiser, self.rule.l2, rates, steps_done),
            int(seed),
            new_progress(self.space.chunks),
            np.zeros((self.space.chunks, len(rates), 1 + len(self.network.owned)), np.float32),
        )


def _exactly(array: np.ndarray, dtype: type) -> np.ndarray:
    return np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
