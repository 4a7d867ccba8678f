"""The operations of each block in `net/blocks.py`, and the emitter that lists them.

`operations.py` describes what an operation and an emitter are. A dense block works through its
units one tile at a time, so that the rows in use stay in the fastest cache. A tile is a group of
units that read the same inputs (see `net/tiles.py`). A block without tiles counts as one tile.
"""

import numpy as np

from densefit.engines.fused import orthogonalisation
from densefit.engines.fused.compiler import inlined, view
from densefit.engines.fused.embeddings import (
    embedding_sums,
    gradients_by_example,
    sums_by_unit,
    update_embeddings,
)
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
from densefit.engines.fused.outputs import output_settings, units_backward
from densefit.engines.fused.products import call_multiply
from densefit.engines.fused.scheduling import chunk_count, chunk_range
from densefit.engines.fused.spans import prefetch_span, spans
from densefit.engines.fused.vectors import contiguous, part, prefetch_range
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    apply_gradient,
    input_gradients_of,
    inputs_of,
    multiply,
)
from densefit.net.blocks import Block, Dense
from densefit.net.gates import Gated
from densefit.net.muon import Muon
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

    forward: list[Operation] = [dense_forward]
    backward: list[Operation] = [dense_update]
    if not context.is_first:
        input_gradient = dense_input_gradient if block.sources is None else tiled_input_gradient
        # The weights may change only after all threads have used them for the input gradient.
        backward = [units_backward, input_gradient, dense_update]
    if block.embeddings:
        forward = [embedding_sums, sums_by_unit, *forward]
        backward = [*backward, gradients_by_example, update_embeddings]
    return Operations(
        forward,
        backward,
        settings={
            **output_settings(block.activation, block.dropout, block.batch_norm),
            "tiles": block.tile_count,
            "pieces": chunk_count(block.units, context.threads),
            "input_pieces": context.threads if _has_sorted_sources(block) else 1,
            # Muon updates a tile as a whole, so a chunk must not end inside one.
            "unit_multiple": tile_size if uses_muon else 1,
            "muon": orthogonalisation.address() if uses_muon else 0,
        },
        indices=np.empty(0, np.int64) if block.sources is None else block.sources,
        scratch=orthogonalisation.scratch_size(tile_size, fan_in) if uses_muon else 0,
        lookups=(0, block.units if block.embeddings else 0),
    )


def _has_sorted_sources(block: Dense) -> bool:
    """Only then are the sources of a tile that lie in a range of inputs next to each other."""
    return block.sources is None or bool((np.diff(block.sources) >= 0).all())


def dense_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units, from sums = weights @ inputs."""
    inputs = inputs_of(space, layer)
    all_sums = space.sums[:, : space.batch_size]
    start, stop = _unit_range(layer, chunk, space.chunks)
    while start < stop:
        end = _tile_end(layer, start, stop)
        weights = _weight_rows(space, layer, start, end)
        sums = part(all_sums, layer.first_unit + start, end - start)
        factors = weights, inputs, _sources(space, layer, start), False
        target = sums, space.indices, layer.embeddings > 0
        call_multiply(space.multiply, (*factors, *target, space.packing[chunk]))
        call_operation(layer.activate, (layer, space, run, step, start, end))
        start = end


def dense_input_gradient(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Backpropagate from the weighted sums to a chunk of the inputs: weights.T @ gradients."""
    first, last = _pieces_range(layer.inputs, layer.pieces, chunk, space.chunks)
    if first == last:
        return
    weights = _weight_rows(space, layer, 0, layer.units)
    gradients = part(space.output_gradients, layer.first_unit, layer.units)
    result = input_gradients_of(space, layer)[first:last, : space.batch_size]
    multiply(space, chunk, weights.T[first:last], gradients, result, False)


def tiled_input_gradient(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """The same for tiles. Each adds to those of its sources that lie in the chunk."""
    first, last = _pieces_range(layer.inputs, layer.input_pieces, chunk, space.chunks)
    if first == last:
        return
    result = input_gradients_of(space, layer)[:, : space.batch_size]
    tile_size = layer.units // layer.tiles
    cleared = first
    for start in range(0, layer.units, tile_size):
        sources = _sources(space, layer, start)
        left = 0
        right = 0
        needed = cleared
        for n in range(len(sources)):
            left += sources[n] < first
            right += sources[n] < last
            needed = max(needed, min(sources[n] + 1, last))
        if left == right:
            continue
        # Each row is cleared just before the first tile adds to it, and so is fetched only once.
        _clear_rows(result, cleared, needed)
        cleared = needed
        weights = _weight_rows(space, layer, start, start + tile_size)
        gradients = part(space.output_gradients, layer.first_unit + start, tile_size)
        factors = part(weights.T, left, right - left), gradients, space.indices, False
        target = result, part(sources, left, right - left), True
        call_multiply(space.multiply, (*factors, *target, space.packing[chunk]))
    _clear_rows(result, cleared, last)


@inlined
def _clear_rows(matrix: np.ndarray, start: int, stop: int) -> None:
    for row in range(start, stop):
        for span in spans(0, matrix.shape[1]):
            prefetch_span(matrix[row + 16], span)
            matrix[row][span] = 0


def dense_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Find a chunk of the weight gradient, gradients @ inputs.T, and apply it while in cache."""
    inputs = inputs_of(space, layer)
    all_gradients = space.output_gradients[:, : space.batch_size]
    start, stop = _unit_range(layer, chunk, space.chunks)
    reused_gradient = part(space.gradient, layer.weights + start * layer.fan_in, 0)
    while start < stop:
        end = _tile_end(layer, start, stop)
        # The first block has no input gradient to wait for, so it does `units_backward` here too.
        if layer.index == 0:
            call_operation(layer.activate_backward, (layer, space, run, step, start, end))
        first = layer.weights + start * layer.fan_in
        count = (end - start) * layer.fan_in
        gradient = part(space.gradient, first, count)
        if layer.tiles > 1:
            prefetch_range(space.parameters, first, first + count)
            prefetch_range(space.optimiser_state[0], first, first + count)
            # All of a chunk's tiles use the same memory for their gradient, which stays in cache.
            # Only a run's last gradient can be seen, so only that is put in its proper place.
            if step < len(run.coefficients) - 1:
                gradient = part(reused_gradient, 0, count)
        gradients = part(all_gradients, layer.first_unit + start, end - start)
        factors = gradients, inputs, _sources(space, layer, start), True
        target = contiguous(gradient, (end - start, layer.fan_in)), space.indices, False
        call_multiply(space.multiply, (*factors, *target, space.packing[chunk]))
        coefficients = run.coefficients[step]
        if layer.muon:
            norm = call_muon(layer.muon, (space, chunk, first, end - start, gradient, coefficients))
        else:
            norm = apply_gradient(space, first, gradient, coefficients)
        run.records[chunk, step, 1 + layer.index] += norm
        start = end


@view
def _sources(space: Workspace, layer: LayerRecord, unit: int) -> np.ndarray:
    """The indices of the inputs that a unit reads. Without tiles they are 0, 1, 2 and so on."""
    tile = unit // (layer.units // layer.tiles)
    return part(space.indices, layer.indices + tile * layer.fan_in, layer.fan_in)


@view
def _weight_rows(space: Workspace, layer: LayerRecord, start: int, stop: int) -> np.ndarray:
    """These units' weights, as a matrix."""
    weights = contiguous(part(space.parameters, layer.weights, 0), (layer.units, layer.fan_in))
    return part(weights, start, stop - start)


@inlined
def _unit_range(layer: LayerRecord, chunk: int, chunks: int) -> tuple[int, int]:
    start, stop = _pieces_range(layer.units // layer.unit_multiple, layer.pieces, chunk, chunks)
    return start * layer.unit_multiple, stop * layer.unit_multiple


@inlined
def _pieces_range(count: int, pieces: int, chunk: int, chunks: int) -> tuple[int, int]:
    """A small layer has fewer pieces than there are chunks, and some chunks then get nothing."""
    first, last = chunk_range(pieces, chunk, chunks)
    return count * first // pieces, count * last // pieces


@inlined
def _tile_end(layer: LayerRecord, unit: int, stop: int) -> int:
    tile_size = layer.units // layer.tiles
    return min(stop, (unit // tile_size + 1) * tile_size)
