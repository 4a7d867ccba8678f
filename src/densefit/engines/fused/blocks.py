"""The operations of each block in `net/blocks.py`, and the emitter that lists them.

`operations.py` describes what an operation and an emitter are. Those of an ordinary dense block are
here. The others are in `tiles.py`, `narrow.py` and `gates.py`.
"""

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.embeddings import with_embeddings
from densefit.engines.fused.gates import emit_gated
from densefit.engines.fused.narrow import emit_narrow, is_narrow
from densefit.engines.fused.operations import EMITTERS, BlockContext, Operation, Operations, emits
from densefit.engines.fused.orthogonalisation import muon_address, muon_scratch, update_weights
from densefit.engines.fused.outputs import (
    activate_units,
    activate_units_backward,
    output_settings,
    units_backward,
)
from densefit.engines.fused.products import call_multiply
from densefit.engines.fused.scheduling import chunk_count, chunk_range
from densefit.engines.fused.tiles import emit_tiled
from densefit.engines.fused.vectors import contiguous, part
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    input_gradients_of,
    inputs_of,
    multiply,
    weight_rows,
)
from densefit.net.blocks import Block, Dense
from densefit.net.gates import Gated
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
    if block.sources is not None:
        return emit_tiled(block, context)
    if is_narrow(block, context):
        return emit_narrow(block, context)
    backward: list[Operation] = [dense_update]
    if not context.is_first:
        # The weights may change only after all threads have used them for the input gradient.
        backward = [units_backward, dense_input_gradient, dense_update]
    muon = muon_address(block, context)
    operations = Operations(
        [dense_forward],
        backward,
        settings={
            **output_settings(block.activation, block.dropout, block.batch_norm),
            # Muon updates the weights as a whole.
            "pieces": 1 if muon else chunk_count(block.units, context.threads),
            "muon": muon,
        },
        scratch=muon_scratch(*context.shape.weights) if muon else 0,
        stores_rows=bool(muon),
    )
    return with_embeddings(operations, block)


def dense_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units, from sums = weights @ inputs."""
    start, stop = _pieces_range(layer.units, layer.pieces, chunk, space.chunks)
    if start == stop:
        return
    weights = weight_rows(space, layer, start, stop - start)
    sums = part(space.sums[:, : space.batch_size], layer.first_unit + start, stop - start)
    multiply(space, chunk, weights, inputs_of(space, layer), sums, layer.embeddings > 0)
    activate_units(layer, space, run, step, start, stop)


def dense_input_gradient(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Backpropagate from the weighted sums to a chunk of the inputs: weights.T @ gradients."""
    start, stop = _pieces_range(layer.inputs, layer.pieces, chunk, space.chunks)
    if start == stop:
        return
    weights = part(weight_rows(space, layer, 0, layer.units).T, start, stop - start)
    gradients = part(space.output_gradients, layer.first_unit, layer.units)
    result = part(input_gradients_of(space, layer)[:, : space.batch_size], start, stop - start)
    multiply(space, chunk, weights, gradients, result, False)


def dense_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Find a chunk of the weight gradient, gradients @ inputs.T, and apply it while in cache."""
    start, stop = _pieces_range(layer.units, layer.pieces, chunk, space.chunks)
    if start == stop:
        return
    # The first block has no input gradient to wait for, so it does `units_backward` here too.
    if layer.index == 0:
        activate_units_backward(layer, space, run, step, start, stop)
    count = stop - start
    gradients = part(space.output_gradients[:, : space.batch_size], layer.first_unit + start, count)
    numbers = part(space.gradient, layer.weights + start * layer.fan_in, 0)
    gradient = contiguous(numbers, (count, layer.fan_in))
    factors = gradients, inputs_of(space, layer), space.indices, True
    call_multiply(space.multiply, (*factors, gradient, False, space.packing[chunk]))
    update_weights(layer, space, run, step, chunk, start, gradient)


@inlined
def _pieces_range(count: int, pieces: int, chunk: int, chunks: int) -> tuple[int, int]:
    """A small layer has fewer pieces than there are chunks, and some chunks then get nothing."""
    first, last = chunk_range(pieces, chunk, chunks)
    return count * first // pieces, count * last // pieces
