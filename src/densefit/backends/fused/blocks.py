"""The operations of each block in `net/blocks.py`, and the emitter that lists them.

`operations.py` describes what an operation and an emitter are. A dense block works through its
units one tile at a time, so that the rows in use stay in the fastest cache. A tile is a group of
units that read the same inputs (see `net/tiles.py`). A block without tiles counts as one tile.
"""

import numpy as np

from densefit.backends.fused import orthogonalisation
from densefit.backends.fused.activations import ACTIVATIONS
from densefit.backends.fused.compiler import kernel, view
from densefit.backends.fused.embeddings import add_embeddings, update_embeddings
from densefit.backends.fused.gates import emit_gated
from densefit.backends.fused.native import contiguous, multiply
from densefit.backends.fused.operations import EMITTERS, Context, Operations, call_operation, emits
from densefit.backends.fused.orthogonalisation import call_muon
from densefit.backends.fused.outputs import activate, activate_backward
from densefit.backends.fused.products import combine_rows, correlate_rows
from densefit.backends.fused.scheduling import chunk_range
from densefit.backends.fused.vectors import LANES, address_of, store, zeros
from densefit.backends.fused.workspace import (
    LayerRecord,
    Run,
    Workspace,
    batch_of,
    input_gradients_of,
    inputs_of,
    update_parameters,
)
from densefit.net.blocks import Block, Dense
from densefit.net.gates import Gated
from densefit.net.optimisers import Muon
from densefit.support.errors import DensefitError

_MOST_WEIGHTS_WITHOUT_BLAS = 20_000
_MOST_UNITS_WITHOUT_BLAS = 128


def emit(block: Block, context: Context) -> Operations:
    """The operations of any block that has an emitter."""
    if type(block) not in EMITTERS:
        raise DensefitError(
            f"the fused engine has no kernel for the block {block.name}; use backend numpy"
        )
    return EMITTERS[type(block)](block, context)


emits(Gated)(emit_gated)


@emits(Dense)
def emit_dense(block: Dense, context: Context) -> Operations:
    optimiser, is_first, fan_in = context.rule.optimiser, context.is_first, context.shape.weights[1]
    tiles = block.tile_count
    uses_muon = isinstance(optimiser, Muon) and optimiser.orthogonalises(block, is_first)
    muon_scratch = orthogonalisation.scratch_size(block.units // tiles, fan_in) if uses_muon else 0

    # BLAS computes the weight gradient and the first block's sums, with two exceptions in which it
    # would spend most of its time repacking its inputs, and `products.py` is faster.
    # The first is a first block with few units, if its batch arrives with a row for each example.
    has_few_units = is_first and block.units <= _MOST_UNITS_WITHOUT_BLAS and fan_in % LANES == 0
    # The second is a tiled or small block, although with AVX-512 and a small batch, BLAS has
    # special kernels that beat ours at the gradient.
    blas_wins = not is_first and LANES == 16 and context.rule.batch_size <= 4 * LANES
    is_small = block.units * fan_in <= _MOST_WEIGHTS_WITHOUT_BLAS
    avoids_blas = block.sources is not None or (is_small and not has_few_units and not blas_wins)

    return Operations(
        forward=[dense_forward],
        # The weights may change only after all threads have used them for the input gradient.
        backward=[dense_update]
        if is_first
        else [dense_backward, dense_input_gradient, dense_update],
        settings={
            "tiles": tiles,
            "dropout": float(block.dropout),
            "batch_norm": bool(block.batch_norm),
            "avoids_blas": avoids_blas,
            "has_few_units": has_few_units,
            # Muon updates a tile as a whole, so a chunk must not end inside one.
            "unit_multiple": block.units // tiles if uses_muon else 1,
            # These are kernels, which are compiled only if needed. Otherwise they are 0.
            "activation": ACTIVATIONS.address(block.activation) if block.activation else 0,
            "muon": orthogonalisation.address() if uses_muon else 0,
            "add_embeddings": add_embeddings if block.embeddings else 0,
            "update_embeddings": update_embeddings if block.embeddings else 0,
        },
        indices=np.empty(0, np.int64) if block.sources is None else block.sources,
        scratch=max(muon_scratch, block.units if block.embeddings else 0),
        reads_batch_in_place=not avoids_blas,
    )


def dense_forward(layer: LayerRecord, space: Workspace, run: Run, step: int, chunk: int) -> None:
    """Compute the outputs of a chunk of the units."""
    inputs = _unpadded_inputs(layer, space, run, step)
    start, stop = _unit_range(layer, chunk, space.chunks)
    while start < stop:
        end = _tile_end(layer, start, stop)
        _weighted_sums(space, layer, start, end, inputs)
        if layer.add_embeddings:
            call_operation(layer.add_embeddings, (layer, space, run, step, chunk))
        activate(space, layer, start, end, run.seed + step)
        start = end


def dense_backward(layer: LayerRecord, space: Workspace, run: Run, step: int, chunk: int) -> None:
    """Backpropagate from the outputs of a chunk of the units to their weighted sums."""
    start, stop = _unit_range(layer, chunk, space.chunks)
    activate_backward(space, layer, start, stop, run.seed + step)


def dense_input_gradient(
    layer: LayerRecord, space: Workspace, _run: Run, _step: int, chunk: int
) -> None:
    """Backpropagate from the weighted sums to the inputs: weights.T @ gradients."""
    gradients, result = space.output_gradients[layer.first_unit :], input_gradients_of(space, layer)
    tile_size = layer.units // layer.tiles
    accumulates = layer.fan_in < layer.inputs or layer.tiles > 1
    if accumulates:
        # Several tiles add to one input's row, so threads divide the examples, not the inputs.
        size, multiple = _padded_size(space), space.column_multiple
        left, right = chunk_range(-(-size // multiple), chunk, space.chunks)
        columns, first, last = (left * multiple, min(right * multiple, size)), 0, layer.fan_in
        if left == right:
            return
        for row in range(layer.inputs):
            for column in range(columns[0], columns[1], LANES):
                store(address_of(result, row) + 4 * column, zeros())
    else:
        columns = 0, _padded_size(space)
        first, last = chunk_range(layer.inputs, chunk, space.chunks)
    for start in range(0, layer.units, tile_size):
        weights = _weight_rows(space.parameters, layer, start, start + tile_size).T[first:last]
        rows, sources = space.indices[start : start + tile_size], _sources(space, layer, start)
        combine_rows(weights, gradients, rows, result, sources[first:last], columns, accumulates)


def dense_update(layer: LayerRecord, space: Workspace, run: Run, step: int, chunk: int) -> None:
    """Compute the weight gradient of a chunk of the units, and apply it while it is in cache."""
    inputs = _unpadded_inputs(layer, space, run, step)
    start, stop = _unit_range(layer, chunk, space.chunks)
    while start < stop:
        end = _tile_end(layer, start, stop)
        # The first block has no input gradient to wait for, so it does `dense_backward` here too.
        if layer.index == 0:
            activate_backward(space, layer, start, end, run.seed + step)
        _weight_gradient(space, layer, start, end, inputs)
        norm = _apply_optimiser(space, layer, start, end, chunk, run.coefficients[step])
        run.records[chunk, step, 1 + layer.index] += norm
        if layer.update_embeddings:
            call_operation(layer.update_embeddings, (layer, space, run, step, chunk))
        start = end


@kernel
def _weighted_sums(
    space: Workspace, layer: LayerRecord, start: int, stop: int, inputs: np.ndarray
) -> None:
    """sums = weights @ inputs, for the units from `start` to `stop`."""
    weights, size = _weight_rows(space.parameters, layer, start, stop), space.batch_size
    sums = space.sums[layer.first_unit + start : layer.first_unit + stop]
    if layer.avoids_blas or layer.index > 0:
        sources, rows = _sources(space, layer, start), space.indices[: stop - start]
        columns = 0, _padded_size(space)
        combine_rows(weights, inputs_of(space, layer), sources, sums, rows, columns, False)
    elif _uses_transposed_products(layer, inputs):
        correlate_rows(weights, inputs.T, space.indices[:size], layer.fan_in, sums)
    else:
        multiply(weights, inputs, sums[:, :size])


@kernel
def _weight_gradient(
    space: Workspace, layer: LayerRecord, start: int, stop: int, inputs: np.ndarray
) -> None:
    """weight gradient = gradients @ inputs.T, for the units from `start` to `stop`."""
    gradients = space.output_gradients[layer.first_unit + start : layer.first_unit + stop]
    result = _weight_rows(space.gradient, layer, start, stop)
    if layer.avoids_blas:
        sources = _sources(space, layer, start)
        correlate_rows(gradients, inputs_of(space, layer), sources, _padded_size(space), result)
    elif _uses_transposed_products(layer, inputs):
        examples, rows = space.indices[: space.batch_size], space.indices[: stop - start]
        combine_rows(gradients, inputs.T, examples, result, rows, (0, layer.fan_in), False)
    else:
        multiply(gradients[:, : space.batch_size], inputs.T, result)


@kernel
def _apply_optimiser(
    space: Workspace, layer: LayerRecord, start: int, stop: int, chunk: int, numbers: np.ndarray
) -> np.float32:
    """Update these units' parameters, and return the squared norm of their weight gradient.

    `numbers` are the optimiser's coefficients for this step.
    """
    update_parameters(space, layer.biases + start, layer.biases + stop, numbers)
    if layer.batch_norm:
        update_parameters(space, layer.gains + start, layer.gains + stop, numbers)
    first, last = layer.weights + start * layer.fan_in, layer.weights + stop * layer.fan_in
    if not layer.muon:
        return update_parameters(space, first, last, numbers)
    tile = space.parameters[first:last], space.gradient[first:last]
    means, rows = space.optimiser_state[0][first:last], space.indices[: stop - start]
    return call_muon(layer.muon, (numbers, *tile, means, rows, space.scratch[chunk]))


@view
def _unpadded_inputs(layer: LayerRecord, space: Workspace, run: Run, step: int) -> np.ndarray:
    """The inputs as BLAS takes them. For the first block, that is the batch where it lies."""
    batch = batch_of(space, run, step)
    return inputs_of(space, layer)[:, : space.batch_size] if layer.index else batch


@view
def _sources(space: Workspace, layer: LayerRecord, unit: int) -> np.ndarray:
    """The indices of the inputs that a unit reads."""
    first = layer.indices + unit // (layer.units // layer.tiles) * layer.fan_in
    return space.indices[first : first + layer.fan_in]


@view
def _weight_rows(flat: np.ndarray, layer: LayerRecord, start: int, stop: int) -> np.ndarray:
    """These units' part of the flat parameters or gradient, as a matrix."""
    first = layer.weights + start * layer.fan_in
    return contiguous(flat[first:], (stop - start, layer.fan_in))


@kernel
def _uses_transposed_products(layer: LayerRecord, inputs: np.ndarray) -> bool:
    """Where each example is contiguous in memory, the two kernels of `products.py` swap roles."""
    return layer.has_few_units and inputs.strides[0] == inputs.itemsize


@kernel
def _padded_size(space: Workspace) -> int:
    return -(-space.batch_size // LANES) * LANES


@kernel
def _unit_range(layer: LayerRecord, chunk: int, chunks: int) -> tuple[int, int]:
    start, stop = chunk_range(layer.units // layer.unit_multiple, chunk, chunks)
    return start * layer.unit_multiple, stop * layer.unit_multiple


@kernel
def _tile_end(layer: LayerRecord, unit: int, stop: int) -> int:
    tile_size = layer.units // layer.tiles
    return min(stop, (unit // tile_size + 1) * tile_size)
