"""The operations of a narrow first block, which has many inputs and few units.

If threads divided its units, each would have to fetch and pack the whole batch for very little
arithmetic. So here they divide the inputs, as they do when they fill the batch. An input's values,
weights and gradients then stay in one core's cache, and only the sums move between cores.
"""

import numpy as np

from densefit.engines.fused.compiler import view
from densefit.engines.fused.operations import BlockContext, Operations, operation_address
from densefit.engines.fused.outputs import activate_units, output_settings, units_backward
from densefit.engines.fused.products import call_multiply
from densefit.engines.fused.scheduling import chunk_range, register_range
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import contiguous, zeros
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    multiply,
    padded_length,
    update_parameters,
)
from densefit.net.blocks import Block, Dense

_LEAST_INPUTS = 256
_LEAST_INPUTS_PER_UNIT = 6


def is_narrow(block: Dense, context: BlockContext) -> bool:
    least = max(_LEAST_INPUTS, _LEAST_INPUTS_PER_UNIT * block.units)
    is_plain = context.is_first and _is_plain(block)
    return context.threads > 1 and is_plain and context.shape.weights[1] >= least


def _is_plain(block: Block) -> bool:
    return type(block) is Dense and block.sources is None and not block.embeddings


def compile_narrow(first_block: Block, layer: np.dtype) -> None:
    """Compile these operations if a block of this kind would use them, given more inputs."""
    if _is_plain(first_block):
        for operation in (narrow_products, narrow_forward, narrow_update, units_backward):
            operation_address(operation, layer)


def emit_narrow(block: Dense, context: BlockContext) -> Operations:
    return Operations(
        forward=[narrow_products, narrow_forward],
        backward=[units_backward, narrow_update],
        settings=output_settings(block.activation, block.dropout, block.batch_norm),
        scratch=block.units * padded_length(context.rule.batch_size),
    )


def narrow_products(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Compute what a chunk of the inputs adds to the weighted sums."""
    first, last = register_range(layer.inputs, chunk, space.chunks)
    if first < last:
        weights = _weights(space.parameters, layer)
        sums = _partial_sums(space, layer, chunk)[:, : space.batch_size]
        multiply(space, chunk, weights[:, first:last], space.batch[first:last], sums, False)


def narrow_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    for unit in range(start, stop):
        for span in spans(0, space.batch_size):
            total = zeros()
            for other in range(space.chunks):
                first, last = register_range(layer.inputs, other, space.chunks)
                if first < last:
                    total += _partial_sums(space, layer, other)[unit][span]
            space.sums[unit][span] = total
    activate_units(layer, space, run, step, start, stop)


def narrow_update(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the gradient of the weights of a chunk of the inputs, and apply it."""
    first, last = register_range(layer.inputs, chunk, space.chunks)
    gradients = space.output_gradients[: layer.units, : space.batch_size]
    result = _weights(space.gradient, layer)[:, first:last]
    factors = gradients, space.batch[first:last], space.indices, True
    call_multiply(space.multiply, (*factors, result, False, space.packing[chunk]))
    for row in range(layer.weights, layer.weights + layer.units * layer.inputs, layer.inputs):
        norm = update_parameters(space, row + first, row + last, run.coefficients[step])
        run.records[chunk, step, 1] += norm


@view
def _weights(flat: np.ndarray, layer: LayerRecord) -> np.ndarray:
    return contiguous(flat[layer.weights :], (layer.units, layer.inputs))


@view
def _partial_sums(space: Workspace, layer: LayerRecord, chunk: int) -> np.ndarray:
    return contiguous(space.scratch[chunk], (layer.units, space.batch.shape[1]))
