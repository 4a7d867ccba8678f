"""The operations of each block in `net/blocks.py`, and the emitter that lists them.

`operations.py` describes what an operation and an emitter are. A dense block works through its
units one tile at a time, so that the rows in use stay in the fastest cache. A tile is a group of
units that read the same inputs (see `net/tiles.py`). A block without tiles counts as one tile.
"""

import numpy as np

from densefit.engines.fused import orthogonalisation
from densefit.engines.fused.activations import ACTIVATIONS
from densefit.engines.fused.compiler import kernel, view
from densefit.engines.fused.embeddings import add_embeddings, update_embeddings
from densefit.engines.fused.gates import emit_gated
from densefit.engines.fused.narrow import emit_narrow, is_narrow
from densefit.engines.fused.operations import (
    EMITTERS,
    BlockContext,
    Operation,
    Operations,
    call_operation,
    emits,
)
from densefit.engines.fused.orthogonalisation import call_muon
from densefit.engines.fused.outputs import activate, activate_backward
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import call_multiply
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.vectors import address_of, contiguous, store, zeros
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    input_gradients_of,
    inputs_of,
    multiply,
    update_parameters,
)
from densefit.net.blocks import Block, Dense
from densefit.net.gates import Gated
from densefit.net.optimisers import Muon
from densefit.support.errors import DensefitError


def emit(block: Block, context: BlockContext) -> Operations:
    """The operations of any block that has an emitter."""
    if type(block) not in EMITTERS:
        raise DensefitError(
            f"the fused engine has no kernel for the block {block.name}; use backend numpy"
        )
    return EMITTERS[type(block)](block, context)


emits(Gated)(emit_gated)


@emits(Dense)
def emit_dense(block: Dense, context: BlockContext) -> Operations:
    if is_narrow(block, context):
        return emit_narrow(block, context)
    optimiser = context.rule.optimiser
    _, fan_in = context.shape.weights
    tile_size = block.units // block.tile_count
    uses_muon = isinstance(optimiser, Muon) and optimiser.orthogonalises(block, context.is_first)
    muon_scratch = orthogonalisation.scratch_size(tile_size, fan_in) if uses_muon else 0
    embedding_scratch = block.units if block.embeddings else 0
    backward: list[Operation]
    if context.is_first:
        backward = [dense_update]
    else:
        # The weights may change only after all threads have used them for the input gradient.
        backward = [dense_backward, dense_input_gradient, dense_update]
    return Operations(
        forward=[dense_forward],
        backward=backward,
        settings={
            "tiles": block.tile_count,
            "dropout": float(block.dropout),
            "batch_norm": bool(block.batch_norm),
            "is_tiled": block.sources is not None,
            # Muon updates a tile as a whole, so a chunk must not end inside one.
            "unit_multiple": tile_size if uses_muon else 1,
            # These are kernels, which are compiled only if needed. Otherwise they are 0.
            "activation": ACTIVATIONS.address(block.activation) if block.activation else 0,
            "muon": orthogonalisation.address() if uses_muon else 0,
            "add_embeddings": add_embeddings if block.embeddings else 0,
            "update_embeddings": update_embeddings if block.embeddings else 0,
        },
        indices=np.empty(0, np.int64) if block.sources is None else block.sources,
        scratch=max(muon_scratch, embedding_scratch),
    )


def dense_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units."""
    start, stop = _unit_range(layer, chunk, space.chunks)
    while start < stop:
        end = _tile_end(layer, start, stop)
        _weighted_sums(space, layer, start, end, chunk)
        if layer.add_embeddings:
            call_operation(layer.add_embeddings, (layer, space, run, step, chunk))
        activate(space, layer, start, end, run.seed + step)
        start = end


def dense_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate from the outputs of a chunk of the units to their weighted sums."""
    start, stop = _unit_range(layer, chunk, space.chunks)
    activate_backward(space, layer, start, stop, run.seed + step)


def dense_input_gradient(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Backpropagate from the weighted sums to the inputs: weights.T @ gradients."""
    size = space.batch_size
    tile_size = layer.units // layer.tiles
    gradients = space.output_gradients[layer.first_unit : layer.first_unit + layer.units, :size]
    result = input_gradients_of(space, layer)[:, :size]
    if not layer.is_tiled:
        first, last = chunk_range(layer.inputs, chunk, space.chunks)
        weights = _weight_rows(space.parameters, layer, 0, layer.units)
        multiply(space, chunk, weights.T[first:last], gradients, result[first:last])
        return
    # Several tiles add to one input's row, so threads divide the examples, not the inputs.
    left, right = chunk_range(divide_up(size, space.column_multiple), chunk, space.chunks)
    examples = slice(left * space.column_multiple, right * space.column_multiple)
    gradients, result = gradients[:, examples], result[:, examples]
    if left == right:
        return
    for row in range(layer.inputs):
        for column in range(0, result.shape[1], LANES):
            store(address_of(result, row) + 4 * column, zeros())
    for start in range(0, layer.units, tile_size):
        weights = _weight_rows(space.parameters, layer, start, start + tile_size)
        factors = weights.T, gradients, space.indices[start:], False
        target = result, _sources(space, layer, start), True
        call_multiply(space.multiply, (*factors, *target, space.packing[chunk]))


def dense_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Compute the weight gradient of a chunk of the units, and apply it while it is in cache."""
    start, stop = _unit_range(layer, chunk, space.chunks)
    while start < stop:
        end = _tile_end(layer, start, stop)
        # The first block has no input gradient to wait for, so it does `dense_backward` here too.
        if layer.index == 0:
            activate_backward(space, layer, start, end, run.seed + step)
        _weight_gradient(space, layer, start, end, chunk)
        norm = _apply_optimiser(space, layer, start, end, chunk, run.coefficients[step])
        run.records[chunk, step, 1 + layer.index] += norm
        if layer.update_embeddings:
            call_operation(layer.update_embeddings, (layer, space, run, step, chunk))
        start = end


@kernel
def _weighted_sums(space: Workspace, layer: LayerRecord, start: int, stop: int, chunk: int) -> None:
    """sums = weights @ inputs, for the units from `start` to `stop`."""
    weights = _weight_rows(space.parameters, layer, start, stop)
    inputs = inputs_of(space, layer)
    sums = space.sums[layer.first_unit + start : layer.first_unit + stop, : space.batch_size]
    if layer.is_tiled:
        factors = weights, inputs, _sources(space, layer, start), False
        call_multiply(space.multiply, (*factors, sums, space.indices, False, space.packing[chunk]))
    else:
        multiply(space, chunk, weights, inputs, sums)


@kernel
def _weight_gradient(
    space: Workspace, layer: LayerRecord, start: int, stop: int, chunk: int
) -> None:
    """weight gradient = gradients @ inputs.T, for the units from `start` to `stop`."""
    units = slice(layer.first_unit + start, layer.first_unit + stop)
    gradients = space.output_gradients[units, : space.batch_size]
    result = _weight_rows(space.gradient, layer, start, stop)
    inputs = inputs_of(space, layer)
    if layer.is_tiled:
        factors = gradients, inputs, _sources(space, layer, start), True
        call_multiply(
            space.multiply, (*factors, result, space.indices, False, space.packing[chunk])
        )
    else:
        multiply(space, chunk, gradients, inputs.T, result)


@kernel
def _apply_optimiser(
    space: Workspace,
    layer: LayerRecord,
    start: int,
    stop: int,
    chunk: int,
    coefficients: np.ndarray,
) -> np.float32:
    """Update these units' parameters, and return the squared norm of their weight gradient.

    `coefficients` are the optimiser's, for this step.
    """
    update_parameters(space, layer.biases + start, layer.biases + stop, coefficients)
    if layer.batch_norm:
        update_parameters(space, layer.gains + start, layer.gains + stop, coefficients)
    first = layer.weights + start * layer.fan_in
    last = layer.weights + stop * layer.fan_in
    if not layer.muon:
        return update_parameters(space, first, last, coefficients)
    weights = space.parameters[first:last]
    gradient = space.gradient[first:last]
    means = space.optimiser_state[0][first:last]
    rows = space.indices[: stop - start]
    return call_muon(
        layer.muon, (coefficients, weights, gradient, means, rows, space.scratch[chunk])
    )


@view
def _sources(space: Workspace, layer: LayerRecord, unit: int) -> np.ndarray:
    """The indices of the inputs that a unit reads."""
    tile = unit // (layer.units // layer.tiles)
    first = layer.indices + tile * layer.fan_in
    return space.indices[first : first + layer.fan_in]


@view
def _weight_rows(flat: np.ndarray, layer: LayerRecord, start: int, stop: int) -> np.ndarray:
    """These units' part of the flat parameters or gradient, as a matrix."""
    first = layer.weights + start * layer.fan_in
    return contiguous(flat[first:], (stop - start, layer.fan_in))


@kernel
def _unit_range(layer: LayerRecord, chunk: int, chunks: int) -> tuple[int, int]:
    start, stop = chunk_range(layer.units // layer.unit_multiple, chunk, chunks)
    return start * layer.unit_multiple, stop * layer.unit_multiple


@kernel
def _tile_end(layer: LayerRecord, unit: int, stop: int) -> int:
    tile_size = layer.units // layer.tiles
    return min(stop, (unit // tile_size + 1) * tile_size)
