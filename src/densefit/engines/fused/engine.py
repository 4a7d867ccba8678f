"""The fused engine's Python side, which lays out batches and starts the threads."""

from collections.abc import Callable

import numpy as np

from densefit.engines.engine import Batches, Engine, KernelPredictor, StepRule
from densefit.engines.fused.compact import ChosenImages, Scratch, Transform, compact_images
from densefit.engines.fused.gathering import ROW_TYPES, ChosenRows, gather_rows
from densefit.engines.fused.predictors import kernel_predictor
from densefit.engines.fused.processor import IS_BFLOAT16_QUICKER
from densefit.engines.fused.resampling import Taps, resample_images
from densefit.engines.fused.scheduling import new_progress
from densefit.engines.fused.step import ChosenInputs, Step, run_steps
from densefit.engines.fused.updates import coefficient_table
from densefit.engines.fused.workspace import RunData, aligned_zeros, read_only
from densefit.features.augmentation import Moves
from densefit.features.base import Features
from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.net.embeddings import Mixed
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import DenseOrSparse
from densefit.support.thread_pool import ThreadPool

# A thread with fewer multiplications than this to do in a step costs more time than it saves.
_WORK_PER_THREAD = 280_000
_NO_STEPS = np.zeros(0)  # As learning rates, for a call that should only compile.
_FILLERS: dict[type, Callable[..., None]] = {ChosenRows: gather_rows, ChosenImages: compact_images}


class FusedEngine(Engine):
    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        super().__init__(state, rule, pool)
        self.optimiser_state = aligned_zeros(self.optimiser_state.size).reshape(
            self.optimiser_state.shape
        )
        work = state.architecture.weights_per_row * rule.batch_size
        self.threads = int(np.clip(work // _WORK_PER_THREAD, 1, min(pool.size, rule.batch_size)))
        self.step = Step(self.network, self.optimiser_state, rule, self.threads)
        self.space = self.step.space
        self.step.compile(self._run(_one_row(np.zeros((1, 1))), _NO_STEPS, 0, 0))
        self._transform: tuple[Transform, Scratch] | None = None

    @classmethod
    def gains_from_bfloat16(cls) -> bool:
        return IS_BFLOAT16_QUICKER

    @classmethod
    def table_work_rate(cls, pool: ThreadPool, device: str) -> float:
        """No Python runs between these steps, so one rate holds for tables and for images."""
        return cls.image_work_rate(pool, device)

    @classmethod
    def kernel_predictor(cls, features: Features, network: Network) -> KernelPredictor | None:
        return kernel_predictor(features, network)

    def _adopt(self, state: NetworkState) -> Network:
        parameters = aligned_zeros(len(state.parameters))
        gradient = aligned_zeros(len(state.parameters))
        parameters[:] = state.parameters
        return Network(NetworkState(state.architecture, parameters, state.statistics), gradient)

    def resample(self, images: np.ndarray, moves: Moves) -> np.ndarray:
        out = np.empty(images.shape, np.float32)
        taps = Taps.of(images.shape[2], 1)
        resample_images(_exactly(images, np.uint8), moves, taps, out)
        return out

    def deferred_inputs(
        self, features: Features, rows: DenseOrSparse, chosen: np.ndarray, moves: Moves | None
    ) -> ChosenInputs | None:
        if not (isinstance(rows, np.ndarray) and rows.flags.c_contiguous):
            return None
        rows = read_only(rows)
        chosen = _exactly(chosen, np.int64)
        if isinstance(features, Standardised) and not moves and rows.dtype in ROW_TYPES:
            flat = rows.reshape(len(rows), -1)
            return ChosenRows(flat, chosen, features.centres, features.scales)
        if isinstance(features, CompactImage) and rows.dtype == np.uint8:
            if not self._transform:
                transform = Transform.of(features)
                self._transform = transform, transform.scratch(self.space.chunks)
            if not moves:
                moves = Moves.none(len(chosen))
            return ChosenImages(rows, chosen, moves, *self._transform)
        return None

    def warm_up(self, features: Features, rows: DenseOrSparse, moves: Moves | None) -> None:
        inputs = self.deferred_inputs(features, rows, np.zeros(1, np.int64), moves)
        if inputs is not None:
            self.train(_one_row(inputs), _NO_STEPS, 0, 0)
            return
        if moves:
            self.resample(rows[:1], moves)
        self.train(_one_row(np.zeros((1, 1))), _NO_STEPS, 0, 0)

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> np.ndarray:
        run = self._run(batches, rates, steps_done, seed)
        inputs = _dense_inputs(batches)
        operations = self.step.operations(_FILLERS[type(inputs)], inputs)
        threads = min(self.threads, self.pool.running)

        def work(thread: int) -> None:
            first_chunk = thread * self.space.chunks // threads
            run_steps(operations, inputs, self.space, run, first_chunk)

        self.pool.together(work, threads)
        return run.records.sum(axis=0)

    def _run(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> RunData:
        """Convert batches to the exact types and layouts that the operations were compiled for."""
        indptr, indices, values = np.zeros((3, 0))
        if isinstance(batches.inputs, Mixed):
            sparse = batches.inputs.sparse
            indptr, indices, values = sparse.indptr, sparse.indices, sparse.data
        chunks = self.space.chunks
        return RunData(
            indptr=_exactly(indptr, np.int32),
            indices=_exactly(indices, np.int32),
            values=_exactly(values, np.float32),
            targets=_exactly(batches.targets.reshape(len(batches.weights), -1), np.float32),
            weights=_exactly(batches.weights, np.float32),
            coefficients=coefficient_table(self.rule.optimiser, self.rule.l2, rates, steps_done),
            seed=int(seed),
            progress=new_progress(chunks),
            records=np.zeros((chunks, len(rates), 1 + len(self.network.owned)), np.float32),
        )


def _dense_inputs(batches: Batches) -> ChosenInputs:
    """The dense inputs, in a form from which a kernel can fill each batch."""
    dense = batches.inputs.dense if isinstance(batches.inputs, Mixed) else batches.inputs
    if isinstance(dense, ChosenInputs):
        return dense
    assert isinstance(dense, np.ndarray)
    rows = read_only(_exactly(dense, np.float32))
    unchanged = Standardised.identity(rows.shape[1])
    return ChosenRows(rows, np.arange(len(rows)), unchanged.centres, unchanged.scales)


def _one_row(inputs: np.ndarray | ChosenInputs) -> Batches:
    return Batches(inputs, targets=np.zeros(1), weights=np.zeros(1))


def _exactly(array: np.ndarray, dtype: type) -> np.ndarray:
    return np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
