"""The weighted mean of the outputs of a model's members.

The members are put into groups once. Each group then takes the rows a piece at a time, computes its
members' features together, and runs their networks. A large job goes to the kernels instead.

Nothing here keeps a buffer, so any number of threads may predict at once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from densefit.engines.choice import can_compile, engine_type
from densefit.engines.engine import KernelPredictor
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.shared_features import SharedFeatures
from densefit.model.member import Member, add_kernel_outputs, pieces
from densefit.net.embeddings import Mixed
from densefit.support.arrays import Array
from densefit.support.thread_pool import open_thread_pool

# A group with more features would leave too few rows in a piece for efficient matrix products.
_MOST_FEATURES_IN_GROUP = 4000
# In one network's multiplications. Opening a thread pool costs more than a smaller job does. Nor is
# the pool then needed to hold BLAS to one thread, since OpenBLAS uses threads only above this.
_MOST_WORK_WITHOUT_POOL = 2**18
# In all the members' multiplications. A smaller job takes NumPy less time than loading the kernels.
_LEAST_WORK_FOR_KERNELS = 5e9
_WORK_FOR_FEATURES = 40_000  # One member's features for one row count as so many multiplications.


@dataclass(frozen=True)
class MemberGroup:
    """Members whose features are computed together. Most kinds of features make a group of one."""

    places: slice  # Of its members among the model's.
    shares: np.ndarray  # Their shares of the whole model's mean.
    features: SharedFeatures | Features
    widest: int  # The most numbers that one row needs at any stage.
    work: int  # The multiplications that its members need for one row.
    most_parameters: int  # In any one of its members.

    @classmethod
    def of(cls, members: Sequence[Member], places: slice) -> "MemberGroup":
        shares = shares_of(members)[places]
        members = members[places]
        features: SharedFeatures | Features = members[0].features
        if len(members) > 1:
            features = SharedFeatures(_shareable_features(members))
        architectures = [member.network.architecture for member in members]
        widest_layer = max(max(architecture.sizes) for architecture in architectures)
        all_outputs = len(members) * architectures[0].sizes[-1]
        # Shared features count for less, since it pays to give their pieces more rows.
        widest = max(features.width // 3, widest_layer, all_outputs)
        weights = sum(architecture.weights_per_row for architecture in architectures)
        work = weights + len(members) * _WORK_FOR_FEATURES
        most_parameters = max(architecture.parameter_count for architecture in architectures)
        return cls(places, shares, features, widest, work, most_parameters)

    def inputs(self, rows: Encoded) -> Iterable[Array | Mixed]:
        """Each member's features for these rows."""
        if isinstance(self.features, SharedFeatures):
            return self.features(rows)
        return [self.features(rows)]


def group_members(members: Sequence[Member]) -> list[MemberGroup]:
    """Put neighbouring members together for as long as they can share their features."""
    groups = []
    start = 0
    for stop in range(1, len(members) + 1):
        if stop == len(members) or not _shareable_features(members[start : stop + 1]):
            groups.append(MemberGroup.of(members, slice(start, stop)))
            start = stop
    return groups


def shares_of(members: Sequence[Member]) -> np.ndarray:
    """Each member's share of the mean. They add up to 1."""
    weights = np.array([member.weight for member in members])
    return weights / weights.sum()


def mean_outputs(
    members: Sequence[Member],
    groups: Sequence[MemberGroup],
    rows: Encoded,
    chosen: np.ndarray,
    views: Sequence[View],
    threads: int | None,
) -> np.ndarray:
    """The mean over the members and the views, in float64, for the rows at the indices `chosen`."""
    totals = np.zeros((len(chosen), members[0].network.architecture.sizes[-1]))

    work = len(chosen) * len(views) * sum(group.work for group in groups)
    kernels = _kernels(members) if work >= _LEAST_WORK_FOR_KERNELS else []
    if kernels:
        with_shares = list(zip(kernels, shares_of(members)))
        with open_thread_pool(threads) as pool:
            add_kernel_outputs(with_shares, rows, chosen, views, totals, pool)
        return totals

    def add_outputs(group: MemberGroup, piece: slice) -> None:
        some_rows = rows.with_cells(rows.cells(chosen[piece]))
        shares = group.shares / len(views)
        for view in views:
            pairs = zip(members[group.places], group.inputs(view.of(some_rows)))
            outputs = np.array([member.forward(inputs) for member, inputs in pairs])
            totals[piece] += np.einsum("m,mro->ro", shares, outputs)

    def pieces_for(group: MemberGroup) -> list[slice]:
        return pieces(len(chosen), max(rows.width, group.widest))

    # Groups take turns, so each row's sum is added up in the same order on every run.
    if len(chosen) * max(group.most_parameters for group in groups) <= _MOST_WORK_WITHOUT_POOL:
        for group in groups:
            for piece in pieces_for(group):
                add_outputs(group, piece)
    else:
        with open_thread_pool(threads) as pool:
            for group in groups:
                pool.map(partial(add_outputs, group), pieces_for(group))
    return totals


def _kernels(members: Sequence[Member]) -> list[KernelPredictor]:
    """A kernel for each member, with its present weights, or none if any member lacks one."""
    if not can_compile():
        return []
    engine = engine_type("fused", "cpu")
    kernels = []
    for member in members:
        kernel = engine.kernel_predictor(member.features, member.network_with_layers)
        if kernel is None:
            return []
        kernels.append(kernel)
    return kernels


def _shareable_features(members: Sequence[Member]) -> list[Expansion]:
    """Their features if those can all be computed as one dense `Expansion`, and otherwise none."""
    expansions = []
    for member in members:
        if not isinstance(member.features, Expansion) or member.features.embeddings:
            return []
        expansions.append(member.features)
    clip_alike = len({expansion.clips for expansion in expansions}) == 1
    are_few = sum(expansion.width for expansion in expansions) <= _MOST_FEATURES_IN_GROUP
    return expansions if clip_alike and are_few else []
