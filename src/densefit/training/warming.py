"""Compiling or loading a run's kernels before its clock counts."""

import numpy as np

from densefit.backends.engine import Engine, StepRule
from densefit.features.standard import Standardised
from densefit.features.tables.words import numbers_of
from densefit.net import Network
from densefit.preparation.dataset import Dataset
from densefit.settings.plans import Descent, Plan
from densefit.support.thread_pool import ThreadPool
from densefit.training.hooks import CustomComponents


def warm_up(
    engine_type: type[Engine], plan: Plan, dataset: Dataset, own: CustomComponents, pool: ThreadPool
) -> None:
    """Start a tiny network of the same kinds of part."""
    if not isinstance(plan.driver, Descent) or own.blocks is not None:
        return
    rows, target = numbers_of(dataset.train.rows), dataset.target
    shape = plan.network
    curves = own.activations(shape.activations)
    network = Network.create(
        (1, *[1] * len(curves), target.width),
        dtype=np.float32,
        activation=curves,
        sources=[np.zeros((1, 1), np.int64)] * bool(shape.spatial_prior and shape.tiles),
        embeddings=int(plan.inputs.features == "sparse" and dataset.schema.embeddings > 0),
    )
    loss = target.loss(plan.cost.label_smoothing, own.loss)
    rule = StepRule(loss, plan.driver.build_optimiser(), plan.cost.l2, 2, plan.machine.device)
    engine = engine_type(network.state, rule, pool.alone())
    if plan.inputs.features in ("standard", "centred", "raw") and isinstance(rows, np.ndarray):
        engine.warm_up(Standardised.fit(rows[:2]), rows, bool(plan.augmentation))
    table = np.zeros((1, 1), np.float32)  # Like the features that are kept between epochs.
    engine.warm_up(
        Standardised.fit(table), rows if plan.augmentation else table, bool(plan.augmentation)
    )
