"""A training step as a list of operations, and the loop in which threads run that list.

The list holds the filling of the batch, each block's forward operations, the loss, and each block's
backward operations from the last block to the first. Nothing here knows any particular block.
"""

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
    Context,
    Operation,
    Operations,
    call_operation,
    layer_record,
    operation_compiler,
)
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import SCRATCH_SIZE, multiply_address
from densefit.engines.fused.references import reference_to
from densefit.engines.fused.scheduling import await_phase, chunk_range, mark_done, try_claim
from densefit.engines.fused.units import ZERO, f32
from densefit.engines.fused.updates import UPDATES
from densefit.engines.fused.workspace import (
    LayerRecord,
    Run,
    Workspace,
    aligned_zeros,
    padded_rows,
)
from densefit.net.network import Network

Inputs = ChosenRows | ChosenImages
_LEAST_UNITS_IN_A_CHUNK = 128


class Step:
    """One network's operations, with the memory that they work in."""

    def __init__(
        self, network: Network, optimiser_state: np.ndarray, rule: StepRule, threads: int
    ) -> None:
        architecture = network.architecture
        self._emitted = emitted = [
            emit(block, Context(index == 0, shape, rule))
            for index, (block, shape) in enumerate(zip(architecture.blocks, architecture.shapes))
        ]
        # 0, 1, 2 and so on come first, for kernels that take a list of rows.
        counting = np.arange(max(rule.batch_size, *architecture.sizes))
        indices = [counting, *(each.indices.ravel() for each in emitted)]
        starts = np.cumsum([len(each) for each in indices])
        shared = np.cumsum([0, *(each.shared for each in emitted)])
        # The table of operations holds only the addresses of these, so they must be kept alive.
        self.layers = [
            layer_record(
                architecture, index, each, starts[index] if each.indices.size else 0, shared[index]
            )
            for index, each in enumerate(emitted)
        ]
        self.space = _allocate(
            network, optimiser_state, rule, threads, emitted, np.concatenate(indices)
        )

    def compile(self, run: Run) -> None:
        """Find each operation's address. `run` only supplies the types of all later runs."""
        self._address = address = operation_compiler(self.space, run)
        blocks = list(zip(self._emitted, self.layers))
        for emitted, layer in blocks:
            for name, value in emitted.settings.items():
                if callable(value):
                    layer[name] = address(value, numba.from_dtype(layer.dtype))
        order = [
            *((each, layer) for emitted, layer in blocks for each in emitted.forward),
            (compute_loss, self.layers[-1]),
            *((each, layer) for emitted, layer in blocks[::-1] for each in emitted.backward),
            *([(clip_parameters, self.layers[0])] if self.space.bounds.size else []),
        ]
        self.rows = [
            (address(operation, numba.from_dtype(layer.dtype)), layer.ctypes.data)
            for operation, layer in order
        ]

    def operations(self, fill_batch: Operation, inputs: Inputs) -> np.ndarray:
        """A row for each operation in order: its kernel's address, and its layer's.

        `fill_batch` comes first, and takes `inputs` in place of a layer.
        """
        return np.array(
            [(self._address(fill_batch, numba.typeof(inputs)), 0), *self.rows], np.int64
        )


@entry_point
def run_steps(
    operations: np.ndarray, inputs: Inputs, space: Workspace, run: Run, first_chunk: int
) -> None:
    """Take all the steps of a run. Every thread calls this, each with its own `first_chunk`.

    A phase is one operation of one step. A thread starts each phase at its own chunk, whose numbers
    are still in its core's cache, and then takes any chunk that no other thread has claimed.
    """
    phase, count = await_phase(run.progress, 0), len(operations)
    shared = reference_to(space), reference_to(run)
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


def compute_loss(_layer: LayerRecord, space: Workspace, run: Run, step: int, chunk: int) -> None:
    """Record the loss of some of the examples, and write its gradient at the network's outputs."""
    rows = slice(step * space.batch_size, (step + 1) * space.batch_size)
    targets, weights = run.targets[rows], run.weights[rows]
    start, stop = chunk_range(len(weights), chunk, space.chunks)
    loss = ZERO
    for head in space.heads:
        outputs = slice(head.first_unit, head.first_unit + head.outputs)
        scores, gradients = space.outputs[outputs], space.output_gradients[outputs]
        loss += call_loss(
            head.loss, (scores, gradients, targets, weights, start, stop, head.first, head.second)
        )
    run.records[chunk, step, 0] = loss


def clip_parameters(
    _layer: LayerRecord, space: Workspace, _run: Run, _step: int, chunk: int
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
        shared=aligned_zeros(sum(each.shared for each in emitted)),
        chunks=chunks,
        column_multiple=PANEL if batch_size >= PANEL * threads else LANES,
        packing=padded_rows(chunks, SCRATCH_SIZE),
        scratch=padded_rows(chunks, max(each.scratch for each in emitted)),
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
