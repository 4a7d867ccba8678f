"""A training step as a list of operations, and the loop in which threads run that list.

The list holds the filling of the batch, each block's forward operations, the loss, and each block's
backward operations from the last block to the first. Nothing here knows any particular block.
"""

from collections.abc import Iterable

import numpy as np

from densefit.engines.engine import StepRule
from densefit.engines.fused.arithmetic import clip
from densefit.engines.fused.blocks import emit
from densefit.engines.fused.compact import ChosenImages
from densefit.engines.fused.compiler import entry_point
from densefit.engines.fused.float32 import ZERO, f32
from densefit.engines.fused.gathering import ChosenFeatures, ChosenRows
from densefit.engines.fused.losses import call_loss, head_table
from densefit.engines.fused.operations import (
    BlockContext,
    Operation,
    Operations,
    call_operation,
    layer_record,
    operation_address,
)
from densefit.engines.fused.pointers import pointer_maker
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import SCRATCH_SIZE, multiply_address, transpose_address
from densefit.engines.fused.scheduling import (
    await_phase,
    chunk_count,
    chunk_range,
    mark_done,
    register_range,
    try_claim,
)
from densefit.engines.fused.spans import spans
from densefit.engines.fused.tile_products import (
    combine_rows_address,
    dot_rows_address,
    store_rows_address,
    stored_length,
)
from densefit.engines.fused.updates import update_address
from densefit.engines.fused.vectors import part
from densefit.engines.fused.workspace import (
    RUN_DATA,
    WORKSPACE,
    LayerRecord,
    RunData,
    Workspace,
    padded_rows,
)
from densefit.net.architecture import Architecture
from densefit.net.network import Network

ChosenInputs = ChosenFeatures | ChosenRows | ChosenImages
_pointer_to_workspace = pointer_maker(WORKSPACE)
_pointer_to_run = pointer_maker(RUN_DATA)


class Step:
    """One network's operations, with the memory that they work in.

    `training` and `predicting` have a row for each operation in order: its kernel's address, and
    its layer's. The first row is left for the operation that fills the batch, which has no layer.
    Each has a workspace. They share their memory, but prediction always multiplies in float32.
    """

    def __init__(
        self, network: Network, optimiser_state: np.ndarray, rule: StepRule, threads: int
    ) -> None:
        architecture = network.architecture
        blocks = _emit_all(architecture, rule, threads)
        # The tables of operations hold only the addresses of these, so they must be kept alive.
        self.layers: list[np.ndarray] = []
        # 0, 1, 2 and so on come first, for kernels that take a list of rows.
        indices = np.arange(max(rule.batch_size, *architecture.sizes))
        forward: list[tuple[int, int]] = []
        backward: list[tuple[int, int]] = []
        for index, block in enumerate(blocks):
            first_index = len(indices) if block.indices.size else 0
            indices = np.concatenate([indices, block.indices.ravel()])
            previous = self.layers[-1].ctypes.data if self.layers else 0
            layer = layer_record(architecture, index, block, first_index, previous)
            self.layers.append(layer)
            forward = forward + _rows(block.forward, layer)
            backward = _rows(block.backward, layer) + backward
        if rule.bounds:
            backward += _rows([clip_parameters], layer)
        self.training = np.array([(0, 0), *forward, *_rows([compute_loss], layer), *backward])
        self.predicting = np.array([(0, 0), *forward, *_rows([copy_outputs], layer)])

        space = _allocate(network, optimiser_state, rule, threads, blocks, indices)
        stored_rows = 0
        if any(block.stores_rows for block in blocks):
            stored_rows = sum(architecture.sizes)
        self.training_space = _with_products(space, rule.precision, stored_rows)
        self.predicting_space = self.training_space
        if rule.precision != "float32":
            self.predicting_space = _with_products(space, "float32", stored_rows)


def _emit_all(architecture: Architecture, rule: StepRule, threads: int) -> list[Operations]:
    padded = [None, *architecture.blocks, None]
    emitted = []
    for index, block in enumerate(architecture.blocks):
        context = BlockContext(
            previous=padded[index],
            following=padded[index + 2],
            inputs=architecture.sizes[index],
            shape=architecture.shapes[index],
            rule=rule,
            threads=threads,
        )
        emitted.append(emit(block, context))
    return emitted


def _rows(operations: Iterable[Operation], layer: np.ndarray) -> list[tuple[int, int]]:
    place = layer.ctypes.data
    return [(operation_address(operation, layer.dtype), place) for operation in operations]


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
    shared = _pointer_to_workspace(space), _pointer_to_run(run)
    while phase < len(run.coefficients) * count:
        done = 0
        for offset in range(space.chunks):
            chunk = (first_chunk + offset) % space.chunks
            if try_claim(run.progress, chunk, phase):
                address = operations[phase % count, 0]
                layer = operations[phase % count, 1]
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
    first = step * space.batch_size
    targets = run.targets[:, first:]
    weights = part(run.weights, first, space.batch_size)
    start, stop = register_range(space.batch_size, chunk, space.chunks)
    loss = ZERO
    for n in range(len(space.heads)):
        head = space.heads[n]
        outputs = part(space.outputs, head.first_unit, head.outputs)
        gradients = part(space.output_gradients, head.first_unit, head.outputs)
        loss += call_loss(
            head.loss, (outputs, gradients, targets, weights, start, stop, head.first, head.second)
        )
    run.records[chunk, step, 0] = loss


def copy_outputs(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Outside training, this takes the place of the loss and the backward pass."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    for unit in range(start, stop):
        outputs = space.outputs[layer.first_unit + unit]
        copy = part(run.outputs[unit], step * space.batch_size, space.batch_size)
        for span in spans(0, space.batch_size):
            copy[span] = outputs[span]


def clip_parameters(
    _layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Bring some of the parameters back within their bounds."""
    start, stop = chunk_range(len(space.parameters), chunk, space.chunks)
    lows = space.bounds[0]
    highs = space.bounds[1]
    for span in spans(start, stop):
        space.parameters[span] = clip(space.parameters[span], lows[span], highs[span])


def _with_products(space: Workspace, precision: str, stored_rows: int) -> Workspace:
    """Add all that depends on the precision. Kernels that no block needs are not compiled."""
    space = space._replace(multiply=multiply_address(precision))
    if not stored_rows:
        return space
    return space._replace(
        store_rows=store_rows_address(precision),
        combine_rows=combine_rows_address(precision),
        dot_rows=dot_rows_address(precision),
        tile_inputs=padded_rows(stored_rows, stored_length(space.batch_size, precision)),
    )


def _allocate(
    network: Network,
    optimiser_state: np.ndarray,
    rule: StepRule,
    threads: int,
    blocks: list[Operations],
    indices: np.ndarray,
) -> Workspace:
    """A workspace that lacks only what `_with_products` adds."""
    architecture = network.architecture
    batch_size = rule.batch_size
    lookup_rows, lookup_units = max(block.lookups for block in blocks)
    chunks = chunk_count(max(architecture.sizes[1:]), threads)
    embeddings = max(shape.embeddings for shape in architecture.shapes)
    return Workspace(
        parameters=network.parameters,
        gradient=network.gradient,
        optimiser_state=optimiser_state,
        statistics=network.statistics,
        bounds=np.array(rule.bounds or ([], []), f32),
        weight_count=architecture.weight_count,
        update=update_address(rule.optimiser),
        multiply=0,
        store_rows=0,
        combine_rows=0,
        dot_rows=0,
        transpose=transpose_address(),
        heads=head_table(rule.loss, architecture.placements[-1].units),
        batch_size=batch_size,
        # A transposition writes whole squares of registers, so its targets need further rows.
        batch=padded_rows(architecture.sizes[0] + LANES, batch_size),
        sums=padded_rows(architecture.unit_count + LANES, batch_size),
        outputs=padded_rows(architecture.unit_count, batch_size),
        output_gradients=padded_rows(architecture.unit_count, batch_size),
        norm_means=np.zeros(architecture.unit_count, f32),
        norm_scales=np.zeros(architecture.unit_count, f32),
        tile_inputs=padded_rows(0, 0),
        indices=indices,
        by_example=padded_rows(batch_size + LANES, lookup_units),
        by_input=padded_rows(lookup_rows, lookup_units),
        chunks=chunks,
        packing=padded_rows(chunks, SCRATCH_SIZE),
        scratch=padded_rows(chunks, max(block.scratch for block in blocks)),
        active=np.zeros((chunks, embeddings), np.int32),
        slots=np.full((chunks, embeddings), -1, np.int32),
    )
