"""The memory that the kernels work in, allocated once for a run.

Activations have a row for each unit and a column for each example. A thread that owns a unit
therefore has all that batch normalisation and the weight update need.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from densefit.backends.engine import StepRule
from densefit.backends.fused import orthogonalisation
from densefit.backends.fused.activations import ACTIVATIONS
from densefit.backends.fused.compiler import kernel
from densefit.backends.fused.losses import head_table
from densefit.backends.fused.products import STRIP
from densefit.backends.fused.units import f32
from densefit.backends.fused.updates import UPDATES, call_update
from densefit.backends.fused.vectors import LANES
from densefit.net.blocks import Dense
from densefit.net.network import Network
from densefit.net.optimisers import Muon
from densefit.support.errors import DensefitError

# `activation` and `turn` are the addresses of kernels, or 0. A share has whole `grain`s of units.
# `weights`, `table`, `biases`, `gains`, `sources` and `first_unit` are offsets into the flat
# arrays.
# BLAS gives a layer's weight gradient, and the first layer's sums, unless the layer is `direct`,
# or is `narrow` with a row for each example: with few units, BLAS would mostly repack the inputs.
_COUNTS = (
    "inputs units fan_in tiles embeddings weights table biases gains sources first_unit activation "
    "turn grain"
)
LAYER = np.dtype(
    [(name, np.int64) for name in _COUNTS.split()]
    + [
        ("dropout", f32),
        ("normalised", np.bool_),
        ("direct", np.bool_),
        ("narrow", np.bool_),
    ],
    align=True,
)
LayerRecord = Any  # A row of that type. Only Numba knows its fields as attributes.

_MOST_DIRECT_WEIGHTS = 20_000
_MOST_NARROW_UNITS = 128
_LEAST_UNITS_IN_A_SHARE = 128
_CACHE_LINE = 16  # In float32 numbers.


class Phase(IntEnum):
    COPY = 0
    FORWARD = 1
    LOSS = 2
    BACKWARD = 3
    PASS_DOWN = 4
    LEARN = 5


class Workspace(NamedTuple):
    phases: np.ndarray  # Of one step: each one's kind and layer.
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
    scratch: np.ndarray  # A row for each share.
    shares: int
    strip: int  # Where a share is some of the examples, they come in runs of this many.
    batch_size: int
    heads: np.ndarray
    update: int  # The address of the optimiser's kernel.
    # For embeddings: their kernel's address, and for each share the inputs that the last batch had
    # (their count first), and which those are.
    embeddings: int
    active: np.ndarray
    is_active: np.ndarray


class Run(NamedTuple):
    """Some batches, one after the other."""

    inputs: np.ndarray  # With a row for each feature if `by_feature`, or else for each example.
    by_feature: bool
    # The sparse inputs, as in a CSR matrix.
    starts: np.ndarray
    picks: np.ndarray
    amounts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    coefficients: np.ndarray  # The optimiser's, for each step.
    seed: int
    ledger: np.ndarray
    records: np.ndarray  # For each share and step: the loss, then the squares of the gradients.


def allocate(
    network: Network, optimiser_state: np.ndarray, rule: StepRule, threads: int
) -> Workspace:
    architecture = network.architecture
    blocks = [block for block in architecture.blocks if type(block) is Dense]
    if strangers := [block.name for block in architecture.blocks if type(block) is not Dense]:
        raise DensefitError(
            f"the fused engine has no kernel for the block {strangers[0]}; use backend numpy"
        )
    counting = np.arange(max(rule.batch_size, *architecture.sizes))
    tiles = [np.empty(0, int) if block.sources is None else block.sources for block in blocks]
    layers = _layer_table(
        network, blocks, rule, np.cumsum([len(counting), *(t.size for t in tiles)])
    )
    shares = threads * _shares_for_a_thread(layers, threads)
    turned = layers[layers["turn"] != 0]
    scratch = max(
        [blocks[0].units, *map(orthogonalisation.room_for, turned["grain"], turned["fan_in"])]
    )
    return Workspace(
        _phases(layers),
        layers,
        np.concatenate([counting, *map(np.ravel, tiles)]),
        network.parameters,
        network.gradient,
        optimiser_state,
        network.statistics,
        _padded_rows(layers[0]["inputs"] * layers[0]["direct"], rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        _padded_rows(architecture.unit_count, rule.batch_size),
        np.zeros(architecture.unit_count, f32),
        _padded_rows(shares, scratch),
        shares,
        STRIP if rule.batch_size >= STRIP * threads else LANES,
        rule.batch_size,
        head_table(rule.loss, architecture.placements[-1].units),
        UPDATES.address(rule.optimiser),
        0,
        np.zeros((shares, 1 + blocks[0].embeddings), np.int32),
        np.zeros((shares, blocks[0].embeddings), np.bool_),
    )


@kernel
def update_run(space: Workspace, start: int, stop: int, coefficients: np.ndarray) -> np.float32:
    """Move a run of the parameters, and return their gradient's squared norm."""
    values, gradient = space.parameters[start:stop], space.gradient[start:stop]
    first, last = space.optimiser_state[0][start:stop], space.optimiser_state[-1][start:stop]
    are_weights = start < space.layers[0].biases
    return call_update(space.update, (coefficients, values, gradient, first, last, are_weights))


def aligned_zeros(count: int) -> np.ndarray:
    """NumPy's arrays start anywhere, so that half of all vector loads would straddle two lines."""
    memory = np.zeros(count + _CACHE_LINE, f32)
    start = -memory.ctypes.data // memory.itemsize % _CACHE_LINE
    return memory[start : start + count]


def _phases(layers: np.ndarray) -> np.ndarray:
    phases = [(Phase.COPY, 0)] * bool(layers[0]["direct"])
    phases += [(Phase.FORWARD, index) for index in range(len(layers))] + [(Phase.LOSS, 0)]
    for index in range(len(layers) - 1, 0, -1):
        phases += [(Phase.BACKWARD, index), (Phase.PASS_DOWN, index), (Phase.LEARN, index)]
    return np.array([*phases, (Phase.BACKWARD, 0)], np.int64)


def _shares_for_a_thread(layers: np.ndarray, threads: int) -> int:
    """With several, a quick thread relieves a slow one. But each share reads all of its inputs."""
    widest = layers["units"].max() // threads
    return 1 if threads == 1 else int(np.clip(widest // _LEAST_UNITS_IN_A_SHARE, 1, 4))


def _padded_rows(rows: int, batch_size: int) -> np.ndarray:
    """Rows that start on a cache line and are an odd number of lines long.

    With an even number, one column's lines would all compete for the same places in the cache.
    """
    length = (math.ceil(batch_size / _CACHE_LINE) | 1) * _CACHE_LINE
    return aligned_zeros(rows * length).reshape(rows, length)


def _layer_table(
    network: Network, blocks: list[Dense], rule: StepRule, source_starts: np.ndarray
) -> np.ndarray:
    architecture = network.architecture
    # With AVX-512, BLAS has kernels for small products that beat ours at gradients on short rows.
    rows, is_short = [], LANES == 16 and rule.batch_size <= 4 * LANES
    for index, (block, place) in enumerate(zip(blocks, architecture.placements)):
        is_tiled, (units, fan_in) = block.sources is not None, architecture.shapes[index].weights
        is_small = units * fan_in <= _MOST_DIRECT_WEIGHTS
        is_narrow = index == 0 and units <= _MOST_NARROW_UNITS and fan_in % LANES == 0
        tiles = 1 if block.sources is None else len(block.sources)
        is_turned = isinstance(rule.optimiser, Muon) and rule.optimiser.turns(block)
        record = {
            "inputs": architecture.sizes[index],
            "units": units,
            "fan_in": fan_in,
            "tiles": tiles,
            "embeddings": block.embeddings,
            "weights": place.weights.start,
            "table": place.table.start,
            "biases": place.biases.start,
            "gains": place.gains.start,
            "sources": source_starts[index] if is_tiled else 0,
            "first_unit": place.units.start,
            "activation": ACTIVATIONS.address(block.activation) if block.activation else 0,
            "turn": orthogonalisation.address() if is_turned else 0,
            "grain": units // tiles if is_turned else 1,
            "dropout": block.dropout,
            "normalised": block.batch_norm,
            "direct": is_tiled or (is_small and not is_narrow and not (index and is_short)),
            "narrow": is_narrow,
        }
        rows.append(tuple(record[name] for name in LAYER.names or ()))
    return np.array(rows, LAYER)
