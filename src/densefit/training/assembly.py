"""Building the features and the untrained network that a member's spec describes."""

import numpy as np

from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.fitting import AnyFeatures, FeatureFitter
from densefit.features.images.compact import CompactImage
from densefit.features.images.edges import start_as_edge_detectors
from densefit.features.schema import Schema
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.features.tables.encoders import Style
from densefit.model.settings.specs import Spec
from densefit.net import Architecture, Dense, Gated, Network
from densefit.net.monotone import Bounds, monotone_bounds
from densefit.net.tiles import wire_tiles
from densefit.support import limits
from densefit.tasks.quantities import monotone_directions
from densefit.training.hooks import CustomComponents
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold


def fit_features(spec: Spec, schema: Schema, fitter: FeatureFitter) -> AnyFeatures:
    if spec.features == "compact":
        return fitter.compact(spec.side, spec.whitening)
    directions = schema.directions(spec.increasing, spec.decreasing)
    style = Style(
        bins=spec.bins,
        is_robust=spec.features in ("robust", "sparse"),
        has_embeddings=spec.features == "sparse",
        reads_text=spec.reads_text,
        is_gated=spec.gates,
        harmonics=3 if spec.gates or spec.is_solved else 1,
        generated=spec.generated,
        min_frequency=spec.min_frequency,
        monotone=tuple(np.flatnonzero(directions).tolist()),
    )
    return fitter.fit(spec.features, style)


def with_added_columns(features: Features, fold: Fold, fitter: FeatureFitter) -> Fold:
    """Append any target encodings and generated columns to the rows of a fold."""
    if not isinstance(features, WithAddedColumns):
        return fold
    train = fitter.training_rows(features)
    if not fold.validation:
        return Fold(train)
    extended = features.extended(Encoded(fold.validation.inputs()))
    return Fold(train, fold.validation.with_cells(extended.array))


def build_network(
    spec: Spec, dataset: Dataset, features: Features, custom: CustomComponents
) -> Network:
    outputs = dataset.task.width
    if custom.blocks is not None:
        architecture = Architecture(features.width, [*custom.blocks, Dense(outputs)])
    else:
        sizes = (features.width, *spec.hidden, outputs)
        _check_memory(spec, sizes, features.embeddings)
        sources: tuple[np.ndarray, ...] = ()
        if spec.spatial_prior:
            positions = features.positions(dataset.first_train.encoded.shape[1:])
            sources = wire_tiles(positions, spec.hidden, spec.tiles, spec.fan_in)
        activation = custom.activations(spec.activations)
        architecture = Architecture.dense(
            sizes, activation, spec.batch_norm, spec.dropouts, sources, features.embeddings
        )
        if spec.gates:
            architecture = _with_gates(architecture, spec, features)
    initialiser = custom.initialiser or spec.initialiser
    if initialiser != "edges":
        return Network.create(
            architecture, initialiser=initialiser, seed=spec.seed, dtype=np.float32
        )
    network = Network.create(architecture, seed=spec.seed, dtype=np.float32)
    if isinstance(features, CompactImage) and custom.blocks is None:
        start_as_edge_detectors(network, features)
    return network


def bounds_for(spec: Spec, dataset: Dataset, features: Features, network: Network) -> Bounds | None:
    """The bounds that make a network monotone, if it is to be. This brings it within them."""
    if not (spec.increasing or spec.decreasing):
        return None
    inputs = features.directions(dataset.schema.directions(spec.increasing, spec.decreasing))
    bounds = monotone_bounds(network.architecture, inputs, monotone_directions(dataset.task))
    # Reflecting the weights that have the wrong sign keeps their size, which clipping would not.
    values = network.parameters
    is_within = values == values.clip(*bounds)
    values[...] = np.where(is_within, values, -values).clip(*bounds)
    return bounds


def _with_gates(plain: Architecture, spec: Spec, features: Features) -> Architecture:
    first, *later = plain.blocks
    assert isinstance(first, Dense)
    gated = Gated(
        first.units,
        first.activation,
        first.dropout,
        features.embeddings - sum(features.knots),
        features.knots,
        spec.gate_penalty,
        spec.factor_decay,
        spec.gate_pace,
    )
    return Architecture(features.width, [gated, *later])


def _check_memory(spec: Spec, sizes: tuple[int, ...], embeddings: int) -> None:
    """Refuse a network that would not fit in memory, before any of it is allocated."""
    tiled_fan_in = spec.fan_in if spec.spatial_prior else ()
    fan_in = tiled_fan_in + sizes[len(tiled_fan_in) :]
    weights = sum(inputs * units for inputs, units in zip(fan_in, sizes[1:]))
    weights += embeddings * sizes[1]
    activations = 4 * max(spec.batch_size, 64) * sum(sizes)
    # The parameters, their gradient, the optimiser's state, and copies for checks and files.
    copies_of_weights = 60 if spec.optimiser == "lbfgs" else 12
    numbers = copies_of_weights * weights + activations
    limits.check_memory(4 * numbers, "this network", "use fewer hidden units or a smaller batch")
