"""The memory that the kernels work in, allocated once for a run.

Activations have a row for each unit and a column for each example. A thread that owns a unit
therefore has all that batch normalisation and the weight update need.
"""

import math
from typing import NamedTuple

import numpy as np

from densefit.backends.engine import StepRule
from densefit.backends.fused.units import ACTIVATION_CODES, f32
from densefit.backends.fused.updates import Update
from densefit.backends.fused.vectors import LANES
from densefit.net.network import Network
from densefit.net.optimisers import AdamW

# `weights`, `biases`, `gains`, `sources` and `first_unit` are offsets into the flat arrays.
# BLAS gives a layer's weight gradient, and the first layer's sums, unless the layer is `direct`,
# or is `narrow` with a row for each example: with few units, BLAS would mostly repack the inputs.
_COUNTS = "inputs units fan_in tiles weights biases gains sources first_unit"
LAYER = np.dtype(
    [(name, np.int64) for name in _COUNTS.split()]
    + [
        ("dropout", f32),
        ("normalised", np.bool_),
        ("direct", np.bool_),
        ("narrow", np.bool_),
        ("hidden", np.bool_),
    ],
    align=True,
)

_MOST_DIRECT_WEIGHTS = 20_000
_MOST_NARROW_UNITS = 128
_CACHE_LINE = 16  # In float32 numbers.


class Workspace(NamedTuple):
    layers: np.ndarray
    sources: np.ndarray  # First 0, 1, 2 and so on, which layers without tiles use.
    parameters: np.ndarray
    gradient: np.ndarray
    optimiser_state: np.ndarray
    statistics: np.ndarray
    batch: np.ndarray  # A padded copy of the inputs, if the first layer is direct.
    sums: np.ndarray  # Weighted sums, standardised in normalised layers.
    outputs: np.ndarray
    errors: np.ndarray
    norm_scales: np.ndarray
    arrivals: np.ndarray  # The barrier's count.
    members: int
    batch_size: int
    activation: int
    is_softmax: bool
    smoothing: np.float32
    update: Update


def allocate(
    network: Network, optimiser_state: np.ndarray, rule: StepRule, members: int
) -> Workspace:
    architecture, optimiser = network.architecture, rule.optimiser
    adam = optimiser if isinstance(optimiser, AdamW) else AdamW()
    counting = np.arange(max(rule.batch_size, *architecture.sizes))
    layers = _layer_table(network, rule.batch_size, len(counting))
    return Workspace(
        layers,
        np.concatenate([counting, *map(np.ravel, architecture.sources)]),
        network.parameters,
        aligned_zeros(len(network.parameters)),
        optimiser_state,
        network.statistics,
        _padded_rows(layers[0]["inputs"] * layers[0]["direct"], rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        np.zeros(architecture.unit_count, f32),
        np.zeros(1, np.int64),
        members,
        rule.batch_size,
        ACTIVATION_CODES[architecture.activation],
        rule.loss.output == "softmax",
        f32(rule.loss.smoothing),
        Update(
            isinstance(optimiser, AdamW),
            f32(optimiser.momentum),
            f32(adam.square_momentum),
            f32(adam.epsilon),
            f32(optimiser.weight_decay),
            f32(rule.l2),
        ),
    )


def aligned_zeros(count: int) -> np.ndarray:
    """NumPy's arrays start anywhere, so that half of all vector loads would straddle two lines."""
    memory = np.zeros(count + _CACHE_LINE, f32)
    start = -memory.ctypes.data // memory.itemsize % _CACHE_LINE
    return memory[start : start + count]


def _padded_rows(rows: int, batch_size: int) -> np.ndarray:
    """Rows that start on a cache line and are an odd number of lines long.

    With an even number, one column's lines would all compete for the same places in the cache.
    """
    length = (math.ceil(batch_size / _CACHE_LINE) | 1) * _CACHE_LINE
    return aligned_zeros(rows * length).reshape(rows, length)


def _layer_table(network: Network, batch_size: int, first_source: int) -> np.ndarray:
    architecture, sources = network.architecture, network.architecture.sources
    source_starts = np.cumsum([first_source, *(each.size for each in sources)])
    # With AVX-512, BLAS has kernels for small products that beat ours at gradients on short rows.
    rows, is_short = [], LANES == 16 and batch_size <= 4 * LANES
    for index, (shape, place) in enumerate(zip(architecture.shapes, architecture.placements)):
        is_tiled = index < len(sources)
        is_small = shape.units * shape.fan_in <= _MOST_DIRECT_WEIGHTS
        is_narrow = index == 0 and shape.units <= _MOST_NARROW_UNITS and shape.fan_in % LANES == 0
        record = {
            "inputs": shape.inputs,
            "units": shape.units,
            "fan_in": shape.fan_in,
            "tiles": len(sources[index]) if is_tiled else 1,
            "weights": place.weights.start,
            "biases": place.biases.start,
            "gains": place.gains.start,
            "sources": source_starts[index] if is_tiled else 0,
            "first_unit": place.units.start,
            "dropout": architecture.dropout_after(index),
            "normalised": architecture.batch_norm and not shape.is_output,
            "direct": is_tiled or (is_small and not is_narrow and not (index and is_short)),
            "narrow": is_narrow,
            "hidden": not shape.is_output,
        }
        rows.append(tuple(record[name] for name in LAYER.names or ()))
    return np.array(rows, LAYER)
