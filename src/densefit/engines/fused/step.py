"""A training step as a list of operations, and the loop in which threads run that list.

The list holds the filling of the batch, each block's forward operations, the loss, and each block's
backward operations from the last block to the first. Nothing here knows any particular block.
"""

from collections.abc import Callable, Iterator

import numba
import numpy as np

from densefit.engines.engine import StepRule
from densefit.engines.fused.blocks import emit
from densefit.engines.fused.compact import ChosenImages
from densefit.engines.fused.compiler import entry_point
from densefit.engines.fused.gathering import ChosenRows
from densefit.engines.fused.losses import call_loss, head_table
from densefit.engines.fused.microkernel import PANEL
from densefit.engines.fused.operations import (
    BlockContext,
    Operation,
    Operations,
    call_operation,
    layer_record,
    operation_compiler,
)
from densefit.engines.fused.pointers import pointer_to
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import SCRATCH_SIZE, multiply_address
from densefit.engines.fused.scheduling import await_phase, chunk_range, mark_done, try_claim
from densefit.engines.fused.units import ZERO, f32
from densefit.engines.fused.updates import UPDATES
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    aligned_zeros,
    padded_rows,
)
from densefit.net.network import Network

ChosenInputs = ChosenRows | ChosenImages
_LEAST_UNITS_IN_A_CHUNK = 128


class Step:
    """One network's operations, with the memory that they work in."""

    def __init__(
        self, network: Network, optimiser_state: np.ndarray, rule: StepRule, threads: int
    ) -> None:
        architecture = network.architecture
        self._emitted = [
            emit(block, BlockContext(index == 0, architecture.shapes[index], rule))
            for index, block in enumerate(architecture.blocks)
        ]
        # The table of operations holds only the addresses of these, so they must be kept alive.
        self.layers = []
        # 0, 1, 2 and so on come first, for kernels that take a list of rows.
        indices = np.arange(max(rule.batch_size, *architecture.sizes))
        first_shared = 0
        for index, emitted in enumerate(self._emitted):
            first_index = len(indices) if emitted.indices.size else 0
            self.layers.append(
                layer_record(architecture, index, emitted, first_index, first_shared)
            )
            indices = np.concatenate([indices, emitted.indices.ravel()])
            first_shared += emitted.shared
        self.space = _allocate(network, optimiser_state, rule, threads, self._emitted, indices)

    def compile(self, run: RunData) -> None:
        """Find each operation's address. `run` only supplies the types of all later runs."""
        self._address = operation_compiler(self.space, run)
        for emitted, layer in zip(self._emitted, self.layers):
            for name, value in emitted.settings.items():
                if callable(value):
                    layer[name] = self._address(value, numba.from_dtype(layer.dtype))
        self.rows = [
            (self._address(operation, numba.from_dtype(layer.dtype)), layer.ctypes.data)
            for operation, layer in self._in_order()
        ]

    def _in_order(self) -> Iterator[tuple[Operation, np.ndarray]]:
        """Each operation that follows the filling of the batch, with its layer."""
        blocks = list(zip(self._emitted, self.layers))
        for emitted, layer in blocks:
            for operation in emitted.forward:
                yield operation, layer
        yield compute_loss, self.layers[-1]
        for emitted, layer in reversed(blocks):
            for operation in emitted.backward:
                yield operation, layer
        if self.space.bounds.size:
            yield clip_parameters, self.layers[0]

    def operations(self, fill_batch: Callable[..., None], inputs: ChosenInputs) -> np.ndarray:
        """A row for each operation in order: its kernel's address, and its layer's.

        `fill_batch` comes first, and takes `inputs` in place of a layer.
        """
        return np.array(
            [(self._address(fill_batch, numba.typeof(inputs)), 0), *self.rows], np.int64
        )


@entry_point
def run_steps(
    operations: np.ndarray, inputs: ChosenInputs, space: Workspace, run: RunData, first_chunk: int
) -> None:
    """Take all the steps of a run. Every thread calls this, each with its own `first_chunk`.

    A phase is one operation of one step. A thread starts each phase at its own chunk, whose numbers
    are still in its core's cache, and then takes any chunk that no other thread has claimed.
    """
    phase = await_phase(run.progress, 0)
    count = len(operations)
    shared = pointer_to(space), pointer_to(run)
    while phase < len(run.coefficients) * count:
        done = 0
        for offset in range(space.chunks):
            chunk = (first_chunk + offset) % space.chunks
            if try_claim(run.progress, chunk, phase):
                address, layer = operations[phase % count]
                if layer:
                    call_operation(address, (layer, *shared, phase // count, chunk))
                else:
                    call_operation(address, (inputs, *shared, phase // count, chunk))
                done += 1
        mark_done(run.progress, done)
        phase = await_phase(run.progress, phase + 1)


def compute_loss(
    _layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Record the loss of some of the examples, and write its gradient at the network's outputs."""
    rows = slice(step * space.batch_size, (step + 1) * space.batch_size)
    targets, weights = run.targets[rows], run.weights[rows]
    start, stop = chunk_range(len(weights), chunk, space.chunks)
    loss = ZERO
    for head in space.heads:
        units = slice(head.first_unit, head.first_unit + head.outputs)
        outputs = space.outputs[units]
        gradients = space.output_gradients[units]
        loss += call_loss(
            head.loss, (outputs, gradients, targets, weights, start, stop, head.first, head.second)
        )
    run.records[chunk, step, 0] = loss


def clip_parameters(
    _layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Bring some of the parameters back within their bounds."""
    start, stop = chunk_range(len(space.parameters), chunk, space.chunks)
    values = space.parameters[start:stop]
    lows, highs = space.bounds[0][start:stop], space.bounds[1][start:stop]
    for i in range(len(values)):
        values[i] = min(max(values[i], lows[i]), highs[i])


def _allocate(
    network: Network,
    optimiser_state: np.ndarray,
    rule: StepRule,
    threads: int,
    emitted: list[Operations],
    indices: np.ndarray,
) -> Workspace:
    architecture, batch_size = network.architecture, rule.batch_size
    chunks = threads * _chunks_per_thread(max(architecture.sizes[1:]), threads)
    embeddings = max(shape.embeddings for shape in architecture.shapes)
    return Workspace(
        parameters=network.parameters,
        gradient=network.gradient,
        optimiser_state=optimiser_state,
        statistics=network.statistics,
        bounds=np.array(rule.bounds or ([], []), f32),
        weight_count=architecture.weight_count,
        update=UPDATES.address(rule.optimiser),
        multiply=multiply_address(rule.precision),
        heads=head_table(rule.loss, architecture.placements[-1].units),
        batch_size=batch_size,
        batch=padded_rows(architecture.sizes[0] + LANES, batch_size),
        sums=padded_rows(architecture.unit_count, batch_size),
        outputs=padded_rows(architecture.unit_count, batch_size),
        output_gradients=padded_rows(architecture.unit_count, batch_size),
        norm_scales=np.zeros(architecture.unit_count, f32),
        indices=indices,
        shared=aligned_zeros(sum(block.shared for block in emitted)),
        chunks=chunks,
        column_multiple=PANEL if batch_size >= PANEL * threads else LANES,
        packing=padded_rows(chunks, SCRATCH_SIZE),
        scratch=padded_rows(chunks, max(block.scratch for block in emitted)),
        active=np.zeros((chunks, 1 + embeddings), np.int32),
        is_active=np.zeros((chunks, embeddings), np.bool_),
    )


def _chunks_per_thread(most_units: int, threads: int) -> int:
    """Several chunks let a quick thread take over from a slow one.

    But every chunk reads all of its layer's inputs, so small ones waste memory traffic.
    """
    if threads == 1:
        return 1
    return int(np.clip(most_units // threads // _LEAST_UNITS_IN_A_CHUNK, 1, 4))
