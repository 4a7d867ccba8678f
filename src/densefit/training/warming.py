"""Compiling or loading an engine's kernels before a time budget starts to count."""

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.features.augmentation import Moves
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View
from densefit.features.standard import Standardised
from densefit.model.settings.specs import Descent, Spec
from densefit.net import Architecture, Dense, Gated, Network
from densefit.net.monotone import Bounds
from densefit.support.thread_pool import ThreadPool
from densefit.training.hooks import CustomComponents
from densefit.training.splits.dataset import Dataset


def warm_up(
    engine_type: type[Engine],
    spec: Spec,
    dataset: Dataset,
    custom: CustomComponents,
    pool: ThreadPool,
) -> None:
    """Start a tiny network that needs the same kernels as the one in `spec`."""
    if not isinstance(spec.driver, Descent) or custom.blocks is not None:
        return
    rows, target, shape = dataset.train.rows, dataset.target, spec.network
    activations = custom.activations(shape.activations)
    network = Network.create(
        (1, *[1] * len(activations), target.width),
        dtype=np.float32,
        activation=activations,
        sources=[np.zeros((1, 1), np.int64)] * bool(shape.spatial_prior and shape.tiles),
        embeddings=int(spec.inputs.features == "sparse" and dataset.schema.embeddings > 0),
    )
    if shape.gates:
        first, *later = network.architecture.blocks
        assert isinstance(first, Dense)
        gated = Gated(first.units, first.activation, embeddings=first.embeddings)
        network = Network.create(Architecture(1, [gated, *later]), dtype=np.float32)
    is_monotone = spec.inputs.increasing or spec.inputs.decreasing
    bounds = Bounds(network.parameters, network.parameters) if is_monotone else None
    loss = target.loss(spec.cost.label_smoothing, custom.loss)
    rule = StepRule(
        loss,
        spec.driver.build_optimiser(),
        spec.cost.l2,
        2,
        spec.machine.device,
        bounds,
        spec.machine.precision,
    )
    engine = engine_type(network.state, rule, pool.alone())
    # The kernel that fills a batch is compiled for each kind of features and each data type. It
    # reads either the encoded rows themselves, or features that were computed as float32.
    moves = Moves.none(1) if spec.augmentation else None
    if spec.inputs.features == "compact":
        compact = CompactImage.fit(rows.cells(slice(2)), 1, 0)
        engine.warm_up(compact, rows.array, moves)
        if scorer := engine.kernel_scorer(
            compact, Network.create((compact.width, 1), dtype=np.float32)
        ):
            scorer.add_scores(rows.cells(slice(1)), [View()], 1.0, np.zeros((1, 1)))
    elif spec.inputs.features in ("standard", "centred", "raw"):
        engine.warm_up(Standardised.fit(rows.cells(slice(2))), rows.array, moves)
    if spec.inputs.features != "compact" or custom.augment:
        engine.warm_up(Standardised.identity(1), np.zeros((1, 1), np.float32), None)
