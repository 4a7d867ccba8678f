"""Training one member of an ensemble: one spec on one split.

Every network that densefit trains comes from `train_member`: a single network, each fold's
networks, a refit on all rows, an image network, and a pass of `partial_fit`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.features.images.views import View
from densefit.model.history import HistoryEntry
from densefit.model.record import Member
from densefit.model.settings.specs import Descent, Lbfgs, PenaltyPath, Spec
from densefit.net.gates import Gated
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import map_arrays, to_numpy
from densefit.support.thread_pool import ThreadPool
from densefit.training import assembly
from densefit.training.clock import Clock
from densefit.training.driver import Driver, Job, OptimiserState, Replay
from densefit.training.hooks import CustomComponents
from densefit.training.lbfgs import LbfgsDriver
from densefit.training.linear import PathDriver
from densefit.training.loop import Loop
from densefit.training.splits.dataset import Dataset, Rows, Split

_DRIVERS: dict[type, Callable[..., Driver]] = {
    Descent: Loop,
    Lbfgs: LbfgsDriver,
    PenaltyPath: PathDriver,
}


@dataclass(frozen=True)
class Context:
    """What a member needs besides its spec and its split."""

    dataset: Dataset
    custom: CustomComponents
    pool: ThreadPool
    clock: Clock
    # Runs the driver to its end. It may also report progress, write checkpoints or stop early.
    supervise: Callable[[Driver], None]
    views: tuple[View, ...] = (View(),)  # The test-time augmentation that scores are averaged over.


class WarmStart(NamedTuple):
    """Earlier weights to carry on from, with the features that they were trained on."""

    member: Member
    optimiser: OptimiserState | None = None


class Trained(NamedTuple):
    member: Member
    history: list[HistoryEntry]
    # The kept weights' outputs for the split's validation rows. There may be no such rows.
    scores: np.ndarray
    # The same, but cross-fitted, so that choosing the best weights does not flatter them.
    cross_fitted_scores: np.ndarray
    replay: Replay
    was_stopped_by_callback: bool
    optimiser: OptimiserState | None  # Only after a warm start, since another is then likely.


def train_member(
    spec: Spec, split: Split, context: Context, initial: WarmStart | None = None
) -> Trained:
    """Fit the features, train one network on the split, and score its validation rows."""
    target, stored = context.dataset.target, context.dataset.stored
    on_disk = (stored, split.train) if stored else None
    if initial:
        member = initial.member
        network = Network(map_arrays(np.copy, member.network))
    else:
        member = untrained_member(spec, context.dataset, split.train, context.custom)
        split = assembly.with_target_encodings(member.features, split, target)
        network = Network(member.network)
    # Target encoding takes the sample weights alone, so class weights come in after it.
    split = split.weighted(target, spec.cost.class_weight)
    custom, pool, clock = context.custom, context.pool, context.clock
    bounds = assembly.bounds_for(spec.inputs, context.dataset, member.features, network)
    job = Job(spec, target, split, member.features, network, custom, pool, clock, on_disk, bounds)
    driver = _DRIVERS[type(spec.driver)](job, spec.driver)
    if initial and initial.optimiser:
        driver.optimiser_state = initial.optimiser
    context.supervise(driver)

    monitor, weights = driver.monitor, driver.monitor.chosen()
    scores = np.empty((0, target.width))
    if split.validation:
        scores = monitor.scores(weights, context.views)
    weights = map_arrays(to_numpy, weights)
    state = NetworkState(network.architecture, weights.parameters, weights.statistics)
    if isinstance(state.architecture.blocks[0], Gated):
        state = Network(state).folded().state
    return Trained(
        Member(member.features, state, member.weight),
        monitor.findings.history,
        scores,
        monitor.cross_fitted(scores, context.views),
        driver.replay(),
        monitor.findings.was_told_to_stop,
        driver.optimiser_state if initial else None,
    )


def untrained_member(spec: Spec, dataset: Dataset, train: Rows, custom: CustomComponents) -> Member:
    """Features that are fitted to these rows alone, and a network with its initial weights."""
    features = assembly.fit_features(spec.inputs, dataset, train)
    return Member(features, assembly.build_network(spec, dataset, features, custom).state)
