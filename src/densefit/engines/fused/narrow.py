"""The operations of a narrow first block, which has many inputs and few units.

If threads divided its units, each would have to fetch and pack the whole batch for very little
arithmetic. So here they divide the inputs, as they do when they fill the batch. An input's values,
weights and gradients then stay in one core's cache, and only the sums move between cores.
"""

import math

import numpy as np

from densefit.engines.fused.activations import ACTIVATIONS
from densefit.engines.fused.compiler import view
from densefit.engines.fused.gathering import column_range
from densefit.engines.fused.operations import BlockContext, Operations
from densefit.engines.fused.outputs import activate, activate_backward
from densefit.engines.fused.scheduling import chunk_range
from densefit.engines.fused.vectors import contiguous
from densefit.engines.fused.workspace import (
    CACHE_LINE,
    LayerRecord,
    RunData,
    Workspace,
    inputs_of,
    multiply,
    update_parameters,
)
from densefit.net.blocks import Dense

_LEAST_INPUTS = 256
_LEAST_INPUTS_PER_UNIT = 6


def is_narrow(block: Dense, context: BlockContext) -> bool:
    is_plain = context.is_first and block.sources is None and not block.embeddings
    least = max(_LEAST_INPUTS, _LEAST_INPUTS_PER_UNIT * block.units)
    return is_plain and context.shape.weights[1] >= least


def emit_narrow(block: Dense, context: BlockContext) -> Operations:
    stride = math.ceil(context.rule.batch_size / CACHE_LINE) * CACHE_LINE
    return Operations(
        forward=[narrow_products, narrow_forward],
        backward=[narrow_backward, narrow_update],
        settings={
            "stride": stride,
            "dropout": float(block.dropout),
            "batch_norm": bool(block.batch_norm),
            "activation": ACTIVATIONS.address(block.activation) if block.activation else 0,
        },
        scratch=block.units * stride,
    )


def narrow_products(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Compute what a chunk of the inputs adds to the weighted sums."""
    first, last = column_range(layer.inputs, chunk, space.chunks)
    if first < last:
        weights = _weights(space.parameters, layer)
        inputs = inputs_of(space, layer)
        sums = _partial_sums(space, layer, chunk)[:, : space.batch_size]
        multiply(space, chunk, weights[:, first:last], inputs[first:last], sums)


def narrow_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    for unit in range(start, stop):
        sums = space.sums[unit][: space.batch_size]
        sums[:] = 0
        for other in range(space.chunks):
            first, last = column_range(layer.inputs, other, space.chunks)
            if first < last:
                part = _partial_sums(space, layer, other)[unit]
                for i in range(len(sums)):
                    sums[i] += part[i]
    activate(space, layer, start, stop, run.seed + step)


def narrow_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate a chunk of the units to their sums, and update their biases and gains."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    activate_backward(space, layer, start, stop, run.seed + step)
    update_parameters(space, layer.biases + start, layer.biases + stop, run.coefficients[step])
    if layer.batch_norm:
        update_parameters(space, layer.gains + start, layer.gains + stop, run.coefficients[step])


def narrow_update(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the gradient of the weights of a chunk of the inputs, and apply it."""
    first, last = column_range(layer.inputs, chunk, space.chunks)
    gradients = space.output_gradients[: layer.units, : space.batch_size]
    result = _weights(space.gradient, layer)[:, first:last]
    multiply(space, chunk, gradients, inputs_of(space, layer)[first:last].T, result)
    for row in range(layer.weights, layer.weights + layer.units * layer.inputs, layer.inputs):
        norm = update_parameters(space, row + first, row + last, run.coefficients[step])
        run.records[chunk, step, 1] += norm


@view
def _weights(flat: np.ndarray, layer: LayerRecord) -> np.ndarray:
    return contiguous(flat[layer.weights :], (layer.units, layer.inputs))


@view
def _partial_sums(space: Workspace, layer: LayerRecord, chunk: int) -> np.ndarray:
    return contiguous(space.scratch[chunk], (layer.units, layer.stride))
