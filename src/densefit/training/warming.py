"""Work that a time budget does not cover: loading libraries, and compiling or loading kernels."""

import importlib.util
from collections.abc import Sequence

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.features.augmentation import Moves
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View
from densefit.features.standard import Standardised
from densefit.model.settings.specs import Spec
from densefit.net import Architecture, Dense, Gated, Network
from densefit.net.monotone import Bounds
from densefit.support.thread_pool import ThreadPool
from densefit.training.clock import Clock
from densefit.training.hooks import CustomComponents
from densefit.training.splits.dataset import Dataset


def import_libraries(is_table: bool) -> None:
    """Load the libraries that would otherwise load on first use."""
    # Arrow imports pandas, if that is installed.
    names = ["pandas", "scipy.optimize", "scipy.sparse.csgraph", "scipy.special"]
    if is_table:
        names.append("sklearn.ensemble")  # It tests a table for change over time.
    for name in names:
        if importlib.util.find_spec(name):
            importlib.import_module(name)


def affordable_work(
    engine_type: type[Engine],
    device: str,
    dataset: Dataset,
    pool: ThreadPool,
    clock: Clock,
    budget: float,
) -> float:
    """The floating-point operations that the engine can do in what is left of a time budget."""
    with clock.paused():  # The first steps may compile.
        if dataset.schema.image_shape:
            rate = engine_type.image_work_rate(pool, device)
        else:
            rate = engine_type.table_work_rate(pool, device)
    return rate * max(budget - clock.seconds, 0.01)


def warm_up(
    engine_type: type[Engine],
    specs: Sequence[Spec],
    dataset: Dataset,
    custom: CustomComponents,
    pool: ThreadPool,
) -> None:
    """Load the kernels that these specs need. Many need the same ones, and differ only in size."""
    by_kind = {}
    for spec in specs:
        layers = (spec.gates, spec.bins > 0, frozenset(spec.activations), len(spec.hidden) > 1)
        by_kind[spec.optimiser, spec.features, layers] = spec
    for spec in by_kind.values():
        _warm_up_one(engine_type, spec, dataset, custom, pool)


def _warm_up_one(
    engine_type: type[Engine],
    spec: Spec,
    dataset: Dataset,
    custom: CustomComponents,
    pool: ThreadPool,
) -> None:
    """Start a tiny network that needs the same kernels as the one in `spec`."""
    if not spec.takes_steps or custom.blocks is not None:
        return
    network = _tiny_network(1, spec, dataset, custom)
    bounds = None
    if spec.increasing or spec.decreasing:
        bounds = Bounds(network.parameters, network.parameters)
    loss = dataset.task.loss(spec.label_smoothing, custom.loss)
    rule = StepRule(loss, spec.build_optimiser(), spec.l2, 2, spec.device, bounds, spec.precision)
    engine = engine_type(network.state, rule, pool.alone())

    # The kernel that fills a batch is compiled for each kind of features and each data type. It
    # reads either the encoded rows themselves, or features that were computed as float32.
    rows = dataset.first_train.encoded
    moves = Moves.none(1) if spec.augmentation else None
    if spec.features == "compact":
        compact = CompactImage.fit(rows.cells(slice(2)), 1, 0)
        engine.warm_up(compact, rows.array, moves)
        network = _tiny_network(compact.width, spec, dataset, custom)
        predictor = engine.kernel_predictor(compact, network)
        if predictor:
            predictor.add_outputs(
                rows.cells(slice(1)), [View()], 1.0, np.zeros((1, dataset.task.width))
            )
    elif spec.features in ("standard", "centred", "raw") and not dataset.schema.columns:
        engine.warm_up(Standardised.fit(rows.cells(slice(2))), rows.array, moves)
    if spec.features != "compact" or custom.augment:
        engine.warm_up(Standardised.identity(1), np.zeros((1, 1), np.float32), None)


def _tiny_network(inputs: int, spec: Spec, dataset: Dataset, custom: CustomComponents) -> Network:
    """A network with the spec's kinds of block, and one unit in each hidden layer."""
    activations = custom.activations(spec.activations)
    hidden = [1 for _ in activations]
    sources = []
    if spec.spatial_prior and spec.tiles:
        sources = [np.zeros((1, 1), np.int64) for _ in spec.tiles]
    has_embeddings = spec.features == "sparse" and dataset.schema.embeddings > 0
    network = Network.create(
        (inputs, *hidden, dataset.task.width),
        dtype=np.float32,
        activation=activations,
        sources=sources,
        embeddings=int(has_embeddings),
    )
    if not spec.gates:
        return network
    first, *later = network.architecture.blocks
    assert isinstance(first, Dense)
    knots = (2,) if spec.bins else ()
    gated = Gated(first.units, first.activation, embeddings=first.embeddings, knots=knots)
    return Network.create(Architecture(inputs, [gated, *later]), dtype=np.float32)
