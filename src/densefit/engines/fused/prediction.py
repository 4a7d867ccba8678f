"""Kernels that run many rows through one trained network, whose blocks are all `Dense`.

Rows go through all the layers a block at a time, so that their activations stay in cache.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.engines.fused.activations import call_activation, row_activation
from densefit.engines.fused.compact import ChosenImages, compact_block
from densefit.engines.fused.compiler import entry_point, kernel
from densefit.engines.fused.float32 import f32
from densefit.engines.fused.products import SCRATCH_SIZE, call_multiply, multiply_address
from densefit.engines.fused.vectors import contiguous
from densefit.engines.fused.workspace import aligned_zeros, padded_rows
from densefit.features.augmentation import BLOCK
from densefit.net.blocks import Dense
from densefit.net.folding import Trained

ROWS = 192  # In a block. It is a whole number of panels at every width of register.

_LAYER = np.dtype(
    [
        (name, np.int64)
        for name in ("units", "fan_in", "tiles", "weights", "biases", "sources", "activation")
    ]
)


class Layers(NamedTuple):
    """A network's folded blocks as plain arrays. Each layer says where its own numbers start."""

    table: np.ndarray
    parameters: np.ndarray
    indices: np.ndarray  # First 0, 1, 2 and so on; then each tiled layer's sources.
    multiply: int

    @classmethod
    def of(cls, blocks: list[Trained], widest: int) -> Self:
        table = np.zeros(len(blocks), _LAYER)
        parameters: list[np.ndarray] = []
        indices = [np.arange(max(widest, ROWS))]
        for layer, trained in zip(table, blocks):
            block = trained.block
            assert isinstance(block, Dense)
            layer["units"], layer["fan_in"] = trained.weights.shape
            layer["tiles"] = block.tile_count
            layer["weights"] = sum(map(len, parameters))
            layer["biases"] = layer["weights"] + trained.weights.size
            parameters += [trained.weights.ravel(), trained.biases]
            if block.sources is not None:
                layer["sources"] = sum(map(len, indices))
                indices.append(block.sources.ravel())
            if block.activation:
                layer["activation"] = row_activation(block.activation)
        return cls(
            table,
            np.concatenate(parameters, dtype=f32),
            np.concatenate(indices, dtype=np.int64),
            multiply_address("float32"),
        )


class Buffers(NamedTuple):
    """One thread's memory. Its matrices have a row for each unit."""

    values: np.ndarray
    spare: np.ndarray
    packing: np.ndarray

    @classmethod
    def of(cls, widest: int) -> Self:
        rows = widest + 16  # A transposition writes whole squares of registers.
        return cls(padded_rows(rows, ROWS), padded_rows(rows, ROWS), aligned_zeros(SCRATCH_SIZE))


@kernel
def weighted_sums(
    layers: Layers, index: int, inputs: np.ndarray, sums: np.ndarray, packing: np.ndarray
) -> None:
    layer = layers.table[index]
    size = layer.units // layer.tiles
    for tile in range(layer.tiles):
        start = layer.weights + tile * size * layer.fan_in
        weights = contiguous(layers.parameters[start:], (size, layer.fan_in))
        sources = layers.indices[layer.sources + tile * layer.fan_in :]
        arguments = weights, inputs, sources, False, sums[tile * size :], False, packing
        call_multiply(layers.multiply, arguments)


@kernel
def finish(layers: Layers, buffers: Buffers, share: float, totals: np.ndarray) -> None:
    """Go on from the first layer's sums, in `spare`, and add a share of the outputs to `totals`."""
    inputs = buffers.values
    sums = buffers.spare
    count = len(totals)
    for index in range(len(layers.table)):
        layer = layers.table[index]
        if index:
            weighted_sums(layers, index, inputs, sums[:, :count], buffers.packing)
        for unit in range(layer.units):
            bias = layers.parameters[layer.biases + unit]
            row = sums[unit][:count]
            outputs = inputs[unit][:count]  # They are the next layer's inputs.
            if layer.activation:
                call_activation(layer.activation, (row, bias, outputs))
            else:
                for i in range(count):
                    outputs[i] = row[i] + bias
    for unit in range(totals.shape[1]):
        for i in range(count):
            totals[i, unit] += share * inputs[unit, i]


@entry_point
def add_image_outputs(
    inputs: ChosenImages, layers: Layers, buffers: Buffers, share: float, totals: np.ndarray
) -> None:
    """Add a share of each image's outputs to its row of `totals`."""
    for start in range(0, len(totals), ROWS):
        count = min(ROWS, len(totals) - start)
        for n in range(0, count, BLOCK):
            compact_block(inputs, start + n, min(BLOCK, count - n), buffers.values[:, n:], 0)
        weighted_sums(layers, 0, buffers.values, buffers.spare[:, :count], buffers.packing)
        finish(layers, buffers, share, totals[start : start + count])
