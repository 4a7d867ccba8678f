"""The fused engine's Python side, which lays out batches and starts the threads."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numba
import numpy as np

from densefit.engines.engine import Batches, Engine, Inputs, KernelPredictor, SparseRows, StepRule
from densefit.engines.fused.bins import compile_bins, with_compiled_bins
from densefit.engines.fused.compact import ChosenImages, Scratch, Transform, compact_images
from densefit.engines.fused.gathering import (
    ROW_TYPES,
    ChosenFeatures,
    ChosenRows,
    gather_features,
    gather_rows,
)
from densefit.engines.fused.narrow import compile_narrow
from densefit.engines.fused.operations import operation_address
from densefit.engines.fused.predictors import kernel_predictor
from densefit.engines.fused.processor import IS_BFLOAT16_QUICKER
from densefit.engines.fused.resampling import resample_images
from densefit.engines.fused.scheduling import new_progress
from densefit.engines.fused.step import ChosenInputs, Step, run_steps
from densefit.engines.fused.updates import coefficient_table
from densefit.engines.fused.workspace import (
    RunData,
    Workspace,
    aligned_zeros,
    padded_rows,
    read_only,
)
from densefit.features.augmentation import Moves
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.net.embeddings import Mixed
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import DenseOrSparse
from densefit.support.thread_pool import ThreadPool

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A thread with fewer multiplications than this to do in a step costs more time than it saves.
_WORK_PER_THREAD = 280_000
_NO_STEPS = np.zeros(0)  # As learning rates, for a call that should only compile.
_FILLERS: dict[type, Callable[..., None]] = {
    ChosenFeatures: gather_features,
    ChosenRows: gather_rows,
    ChosenImages: compact_images,
}


class FusedEngine(Engine):
    reads_sparse_rows = True

    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        super().__init__(state, rule, pool)
        averages, count = self.optimiser_state.shape
        padded_state = padded_rows(averages, count)
        self.optimiser_state = padded_state[:, :count]
        work = state.architecture.weights_per_row * rule.batch_size
        self.threads = max(1, min(work // _WORK_PER_THREAD, pool.size, rule.batch_size))
        self.step = Step(self.network, padded_state, rule, self.threads)
        self.space = self.step.training_space
        self._transform: tuple[Transform, Scratch] | None = None
        self._fillers: dict[tuple[np.dtype | None, ...], int] = {}

    @classmethod
    def gains_from_bfloat16(cls) -> bool:
        return IS_BFLOAT16_QUICKER

    @classmethod
    def table_work_rate(cls, pool: ThreadPool, device: str) -> float:
        """Each thread trains networks of its own, since no Python runs between these steps."""
        return pool.running * super().table_work_rate(pool.alone(), device)

    @classmethod
    def kernel_predictor(cls, features: Features, network: Network) -> KernelPredictor | None:
        return kernel_predictor(features, network)

    def _adopt(self, state: NetworkState) -> Network:
        parameters = aligned_zeros(len(state.parameters))
        gradient = aligned_zeros(len(state.parameters))
        parameters[:] = state.parameters
        return Network(NetworkState(state.architecture, parameters, state.statistics), gradient)

    def resample(self, images: np.ndarray, moves: Moves) -> np.ndarray:
        return resample_images(_exactly(images, np.uint8), moves)

    def deferred_inputs(
        self, features: Features, rows: DenseOrSparse, chosen: np.ndarray, moves: Moves | None
    ) -> ChosenInputs | None:
        if not (isinstance(rows, np.ndarray) and rows.flags.c_contiguous):
            return None
        rows = read_only(rows)
        chosen = _exactly(chosen, np.int64)
        if isinstance(features, Standardised) and not moves and rows.dtype in ROW_TYPES:
            flat = rows.reshape(len(rows), -1)
            if rows.dtype == np.float32 and _changes_nothing(features):
                return ChosenFeatures(flat, chosen)
            return ChosenRows(flat, chosen, features.centres, features.scales)
        if isinstance(features, CompactImage) and rows.dtype == np.uint8:
            if not self._transform:
                transform = Transform.of(features)
                self._transform = transform, transform.scratch(self.space.chunks)
            if not moves:
                moves = Moves.none(len(chosen))
            return ChosenImages(rows, chosen, moves, *self._transform)
        return None

    def sparse_features(self, features: Features, rows: Encoded) -> "csr_array":
        """They are given the kernels' types once, which spares every run a copy."""
        matrix = with_compiled_bins(features).sparse(rows).astype(np.float32, copy=False)
        matrix.indices = _exactly(matrix.indices, np.int32)
        matrix.indptr = _exactly(matrix.indptr, np.int32)
        return matrix

    def warm_up(self, features: Features, rows: DenseOrSparse, moves: Moves | None) -> None:
        inputs = self.deferred_inputs(features, rows, np.zeros(1, np.int64), moves)
        if self.step.layers[0]["binned_columns"]:
            compile_bins()
        compile_narrow(self.network.architecture.blocks[0], self.step.layers[0].dtype)
        if inputs is not None:
            self.train(_one_row(inputs), _NO_STEPS, 0, 0)
            return
        if moves:
            self.resample(rows[:1], moves)
        self.train(_one_row(np.zeros((1, 1))), _NO_STEPS, 0, 0)

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> np.ndarray:
        targets = batches.targets.reshape(len(batches.weights), -1)
        run = self._run_data(batches.inputs, len(rates))._replace(
            is_training=True,
            targets=np.array(targets.T, np.float32, order="C"),
            weights=_exactly(batches.weights, np.float32),
            coefficients=coefficient_table(self.rule.optimiser, self.rule.l2, rates, steps_done),
            seed=int(seed),
        )
        self._run(self.step.training, batches.inputs, self.space, run)
        return run.records.sum(axis=0)

    def forward_pass(self, state: NetworkState, inputs: Inputs, batches: int) -> np.ndarray:
        space = self.step.predicting_space._replace(
            parameters=_exactly(state.parameters, np.float32),
            statistics=_exactly(state.statistics, np.float32),
        )
        width = state.architecture.sizes[-1]
        outputs = np.empty((width, batches * self.rule.batch_size), np.float32)
        run = self._run_data(inputs, batches)._replace(outputs=outputs)
        self._run(self.step.predicting, inputs, space, run)
        return np.ascontiguousarray(outputs.T)

    def _run(self, operations: np.ndarray, inputs: Inputs, space: Workspace, run: RunData) -> None:
        dense = _dense_inputs(inputs)
        operations[0, 0] = self._filler_address(dense)
        threads = min(self.threads, self.pool.running)

        def work(thread: int) -> None:
            first_chunk = thread * space.chunks // threads
            run_steps(operations, dense, space, run, first_chunk)

        self.pool.together(work, threads)

    def _filler_address(self, inputs: ChosenInputs) -> int:
        """Finding the inputs' type for Numba takes as long as several steps, so it is done once."""
        kind = tuple(getattr(field, "dtype", None) for field in inputs)
        if kind not in self._fillers:
            self._fillers[kind] = operation_address(_FILLERS[type(inputs)], numba.typeof(inputs))
        return self._fillers[kind]

    def _run_data(self, inputs: Inputs, steps: int) -> RunData:
        """What both kinds of run need, in the exact types that the operations are compiled for."""
        chunks = self.space.chunks
        no_indices = np.empty(0, np.int32)
        no_matrix = np.empty((0, 0), np.float32)
        run = RunData(
            is_training=False,
            indptr=no_indices,
            indices=no_indices,
            values=np.empty(0, np.float32),
            sparse_rows=np.empty(0, np.int64),
            droppable=0,
            lookup_dropout=0.0,
            targets=no_matrix,
            weights=np.empty(0, np.float32),
            coefficients=np.empty((steps, 0), np.float32),
            seed=0,
            progress=new_progress(chunks),
            records=np.zeros((chunks, steps, 1 + len(self.step.layers)), np.float32),
            outputs=no_matrix,
        )
        if not isinstance(inputs, Mixed):
            return run
        sparse = inputs.sparse
        if not isinstance(sparse, SparseRows):
            sparse = SparseRows(sparse, np.arange(sparse.shape[0]))
        return run._replace(
            indptr=_exactly(sparse.matrix.indptr, np.int32),
            indices=_exactly(sparse.matrix.indices, np.int32),
            values=_exactly(sparse.matrix.data, np.float32),
            sparse_rows=_exactly(sparse.chosen, np.int64),
            droppable=int(sparse.droppable),
            lookup_dropout=float(sparse.dropout),
        )


def _dense_inputs(inputs: Inputs) -> ChosenInputs:
    """The dense inputs, in a form from which a kernel can fill each batch."""
    dense = inputs.dense if isinstance(inputs, Mixed) else inputs
    if isinstance(dense, ChosenInputs):
        return dense
    assert isinstance(dense, np.ndarray)
    return ChosenFeatures(read_only(_exactly(dense, np.float32)), np.arange(len(dense)))


def _changes_nothing(features: Standardised) -> bool:
    return not features.centres.any() and bool((features.scales == 1).all())


def _one_row(inputs: np.ndarray | ChosenInputs) -> Batches:
    return Batches(inputs, targets=np.zeros(1), weights=np.zeros(1))


def _exactly(array: np.ndarray, dtype: type) -> np.ndarray:
    exact: np.ndarray = np.ascontiguousarray(array, dtype)
    return exact if exact.flags.writeable else exact.copy()
