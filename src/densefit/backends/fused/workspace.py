"""The memory that the kernels work in, allocated once for a run.

Activations have a row for each unit and a column for each example. A thread that owns a unit
therefore has all that batch normalisation and the weight update need.
"""

from typing import NamedTuple

import numpy as np

from densefit.backends.engine import StepRule
from densefit.backends.fused.units import ACTIVATION_CODES, f32
from densefit.backends.fused.updates import Update
from densefit.net.network import Network
from densefit.net.optimisers import AdamW

# `weights`, `biases`, `gains`, `sources` and `first_unit` are offsets into the flat arrays.
_COUNTS = "inputs units fan_in tiles weights biases gains sources first_unit"
LAYER = np.dtype(
    [(name, np.int64) for name in _COUNTS.split()]
    + [("dropout", f32), ("normalised", np.bool_), ("tiled", np.bool_), ("hidden", np.bool_)],
    align=True,
)


class Workspace(NamedTuple):
    layers: np.ndarray
    sources: np.ndarray
    parameters: np.ndarray
    gradient: np.ndarray
    optimiser_state: np.ndarray
    statistics: np.ndarray
    sums: np.ndarray  # Weighted sums, standardised in normalised layers.
    outputs: np.ndarray
    errors: np.ndarray
    norm_scales: np.ndarray
    windows: np.ndarray  # For each thread, room for one tile's inputs.
    arrivals: np.ndarray  # The barrier's count.
    members: int
    activation: int
    is_softmax: bool
    smoothing: np.float32
    update: Update


def allocate(
    network: Network, optimiser_state: np.ndarray, rule: StepRule, members: int
) -> Workspace:
    architecture, optimiser = network.architecture, rule.optimiser
    adam = optimiser if isinstance(optimiser, AdamW) else AdamW()
    sums, outputs, errors = np.zeros((3, architecture.unit_count, rule.batch_size), f32)
    widest_window = max((sources.shape[1] for sources in architecture.sources), default=0)
    return Workspace(
        _layer_table(network),
        np.concatenate([np.zeros(0, np.int64), *map(np.ravel, architecture.sources)]),
        network.parameters,
        network.gradient,
        optimiser_state,
        network.statistics,
        sums,
        outputs,
        errors,
        np.zeros(architecture.unit_count, f32),
        np.zeros((members, widest_window, rule.batch_size), f32),
        np.zeros(1, np.int64),
        members,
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


def _layer_table(network: Network) -> np.ndarray:
    architecture, sources = network.architecture, network.architecture.sources
    rows = [
        (
            shape.inputs,
            shape.units,
            shape.fan_in,
            len(sources[index]) if index < len(sources) else 1,
            place.weights.start,
            place.biases.start,
            place.gains.start,
            sum(earlier.size for earlier in sources[:index]),
            place.units.start,
            architecture.dropout_after(index),
            architecture.batch_norm and not shape.is_output,
            index < len(sources),
            not shape.is_output,
        )
        for index, (shape, place) in enumerate(zip(architecture.shapes, architecture.placements))
    ]
    return np.array(rows, LAYER)
