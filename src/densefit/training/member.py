"""Training one member of an ensemble: one spec on one fold.

Every network that densefit trains comes from `train_member`: a single network, each fold's
networks, a refit on all rows, an image network, a round of an update and a pass of `partial_fit`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densefit.features.fitting import FeatureFitter
from densefit.features.images.views import View
from densefit.model.history import HistoryEntry
from densefit.model.member import Member
from densefit.model.settings.specs import Spec
from densefit.net.gates import Gated
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.thread_pool import ThreadPool
from densefit.training import assembly
from densefit.training.clock import Clock
from densefit.training.driver import Driver, Job, OptimiserState
from densefit.training.hooks import CustomComponents
from densefit.training.lbfgs import LbfgsDriver
from densefit.training.linear import PathDriver
from densefit.training.loop import Loop
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold


class TrainedMember(NamedTuple):
    """A member, and how its training went."""

    member: Member
    history: list[HistoryEntry]
    # The kept weights' outputs for the fold's validation rows. There may be no such rows.
    outputs: np.ndarray
    # The same, but cross-fitted, so that choosing the best weights does not flatter them.
    cross_fitted_outputs: np.ndarray
    was_stopped_by_callback: bool
    # How long a run that a clock may have ended went on, so that it can be repeated without one.
    stages: tuple[int, ...]  # The steps in each stage.
    iterations: int  # Of L-BFGS.
    optimiser: OptimiserState | None  # Only after a warm start, since another is then likely.


def train_member(
    spec: Spec,
    fold: Fold,
    dataset: Dataset,
    custom: CustomComponents,
    pool: ThreadPool,
    *,
    views: tuple[View, ...] = (View(),),
    clock: Clock | None = None,
    supervise: Callable[[Driver], None] | None = None,
    fitter: FeatureFitter | None = None,
    earlier: Member | None = None,
    optimiser: OptimiserState | None = None,
) -> TrainedMember:
    """Fit the features, train one network on the fold, and run it on the validation rows.

    Args:
        views: The test-time augmentation that the outputs are averaged over.
        clock: The run's clock, by which a timed spec ends.
        supervise: Runs the driver, and may report progress, write checkpoints or stop it early.
        fitter: Of the fold's training rows, if it is shared with the fold's other members.
        earlier: For a warm start, the weights to carry on from, with their features.
        optimiser: For a warm start, what the optimiser had learnt.
    """
    task = dataset.task
    stored = None
    if dataset.stored:
        stored = (dataset.stored, fold.train)
    if earlier:
        start = earlier
        network = Network(map_arrays(np.copy, earlier.network))
    else:
        if fitter is None:
            fitter = FeatureFitter(dataset.schema, task, fold.train)
        start = untrained_member(spec, dataset, fitter, custom)
        network = Network(start.network)
        fold = assembly.with_added_columns(start.features, fold, fitter)
    # Target encoding takes the sample weights alone, so class weights come in after it.
    fold = fold.weighted(task, spec.class_weight)
    bounds = assembly.bounds_for(spec, dataset, start.features, network)
    if clock is None:
        clock = Clock()
    job = Job(spec, task, fold, start.features, network, custom, pool, clock, stored, bounds)

    driver = _driver_for(job, optimiser)
    if supervise:
        supervise(driver)
    else:
        driver.run(lambda: True)

    monitor = driver.monitor
    weights = monitor.kept_weights()
    outputs = np.empty((0, task.width))
    if fold.validation:
        outputs = monitor.validation_outputs(weights, views)
    weights = map_arrays(to_numpy, weights)
    state = NetworkState(network.architecture, weights.parameters, weights.statistics)
    if isinstance(state.architecture.blocks[0], Gated):
        state = Network(state).folded().state
    return TrainedMember(
        Member(start.features, state, start.weight),
        monitor.findings.history,
        outputs,
        monitor.cross_fitted(outputs, views),
        monitor.findings.was_told_to_stop,
        driver.stages_taken(),
        driver.iterations_taken(),
        driver.optimiser_state() if earlier else None,
    )


def untrained_member(
    spec: Spec, dataset: Dataset, fitter: FeatureFitter, custom: CustomComponents
) -> Member:
    """Features that are fitted to one fold's training rows, and a network's initial weights."""
    features = assembly.fit_features(spec, dataset.schema, fitter)
    return Member(features, assembly.build_network(spec, dataset, features, custom).state)


def _driver_for(job: Job, optimiser: OptimiserState | None) -> Driver:
    if job.spec.takes_steps:
        return Loop(job, optimiser)
    if job.spec.is_solved:
        return PathDriver(job)
    return LbfgsDriver(job)
