"""`Ensemble`: the weighted mean of the outputs of a model's members.

A large job goes to the kernels. Otherwise the members run in NumPy, in groups that compute their
features once, and a few rows at a time. Nothing here keeps a buffer, so any number of threads may
predict at once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from densefit.engines.choice import can_compile, engine_type
from densefit.engines.engine import KernelPredictor
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.features.tables.shared_features import SharedColumns, fingerprint
from densefit.model.member import Member, add_kernel_outputs, pieces
from densefit.model.stacks import StackedMembers, can_stack, stack_members
from densefit.support.thread_pool import open_thread_pool

Copy = TypeVar("Copy")

# In one matrix product's multiplications. Opening a thread pool costs more than a smaller job does.
# Nor is the pool then needed to hold BLAS to one thread, since OpenBLAS uses threads only above it.
_MOST_WORK_WITHOUT_POOL = 2**18
# In all the members' multiplications. A smaller job takes NumPy less time than loading the kernels.
_LEAST_WORK_FOR_KERNELS = 5e9
_WORK_FOR_FEATURES = 40_000  # One member's features for one row count as so many multiplications.


class Ensemble:
    """Runs a model's members.

    BLAS adds in an order that depends on the size of the batch, which in float32 changes the
    seventh digit. An ensemble that `is_batch_invariant` computes in float64, and then rounds to
    float32's precision, which removes all the digits that can differ. It never uses the kernels.
    """

    def __init__(self, members: Sequence[Member], is_batch_invariant: bool = False) -> None:
        self._is_batch_invariant = is_batch_invariant
        self._total_weight = sum(member.weight for member in members)
        architectures = [member.network.architecture for member in members]
        self._output_count = architectures[0].sizes[-1]
        self._most_weights = max(architecture.weights_per_row for architecture in architectures)
        weights = sum(architecture.weights_per_row for architecture in architectures)
        self._work_per_row = weights + len(members) * _WORK_FOR_FEATURES

        copied = members if is_batch_invariant else list(filter(can_stack, members))
        self._groups = _FromWeights(copied, partial(_make_groups, members, is_batch_invariant))
        self._kernels = _FromWeights(members, partial(_make_kernels, members))

    def is_large_job(self, row_count: int) -> bool:
        return row_count * self._work_per_row >= _LEAST_WORK_FOR_KERNELS

    def outputs(
        self, rows: Encoded, chosen: np.ndarray, views: Sequence[View], threads: int | None
    ) -> np.ndarray:
        """The mean over the members and the views, in float64, for the rows at `chosen`."""
        totals = np.zeros((len(chosen), self._output_count))
        if self._is_batch_invariant:
            self._add_by_numpy(rows, chosen, views, threads, totals)
            return totals.astype(np.float32).astype(np.float64)
        if self.is_large_job(len(chosen) * len(views)) and can_compile():
            kernels, columns = self._kernels.get()
            if kernels:
                with open_thread_pool(threads) as pool:
                    add_kernel_outputs(kernels, rows, chosen, views, totals, pool, columns)
                return totals
        self._add_by_numpy(rows, chosen, views, threads, totals)
        return totals

    def _add_by_numpy(
        self,
        rows: Encoded,
        chosen: np.ndarray,
        views: Sequence[View],
        threads: int | None,
        totals: np.ndarray,
    ) -> None:
        divisor = self._total_weight * len(views)

        def add_outputs(group: StackedMembers | _MembersWithSameFeatures, piece: slice) -> None:
            some_rows = rows.with_cells(rows.cells(chosen[piece]))
            for view in views:
                totals[piece] += group.weighted_outputs(view.of(some_rows)) / divisor

        # Groups take turns, so each row's sum is added up in the same order on every run.
        turns = [
            (group, pieces(len(chosen), max(rows.width, group.widest)))
            for group in self._groups.get()
        ]
        if len(chosen) * self._most_weights <= _MOST_WORK_WITHOUT_POOL:
            for group, own_pieces in turns:
                for piece in own_pieces:
                    add_outputs(group, piece)
        else:
            with open_thread_pool(threads) as pool:
                for group, own_pieces in turns:
                    pool.map(partial(add_outputs, group), own_pieces)


def _make_groups(
    members: Sequence[Member], in_float64: bool
) -> "list[StackedMembers | _MembersWithSameFeatures]":
    stackable = []
    by_features: dict[bytes, list[Member]] = {}
    for member in members:
        if can_stack(member):
            stackable.append(member)
        else:
            alike = by_features.setdefault(fingerprint(member.features), [])
            alike.append(member.astype(np.float64) if in_float64 else member)
    stacked = stack_members(stackable, np.float64 if in_float64 else np.float32)
    return [*stacked, *map(_MembersWithSameFeatures, by_features.values())]


def _make_kernels(
    members: Sequence[Member],
) -> tuple[list[tuple[KernelPredictor, float]], SharedColumns]:
    """Each member's kernel and its share of the mean, or none if any member lacks a kernel."""
    engine = engine_type("fused", "cpu")
    columns = SharedColumns([member.features for member in members])
    total_weight = sum(member.weight for member in members)
    kernels = []
    for member in members:
        kernel = engine.kernel_predictor(member.features, member.network_with_layers)
        if kernel is None:
            return [], columns
        kernels.append((kernel, member.weight / total_weight))
    return kernels, columns


class _MembersWithSameFeatures:
    """Members that run one after the other, such as those of images, text or a very wide table."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        # The most numbers that one row needs at any stage. The features count for less, since it
        # pays to give the matrix products more rows.
        widest_layer = max(max(member.network.architecture.sizes[1:]) for member in members)
        self.widest = max(members[0].features.width // 3, widest_layer)

    def weighted_outputs(self, rows: Encoded) -> np.ndarray:
        """The sum of the members' outputs, each multiplied by its weight."""
        inputs = self._members[0].features(rows)
        outputs = np.array([member.forward(inputs) for member in self._members])
        return np.einsum("m,mro->ro", [member.weight for member in self._members], outputs)


class _FromWeights(Generic[Copy]):
    """Something that holds copies of members' weights, and is made again if a user edits those."""

    def __init__(self, members: Sequence[Member], make: Callable[[], Copy]) -> None:
        self._members = members
        self._make = make
        self._made: tuple[list[int], Copy] | None = None

    def get(self) -> Copy:
        checksums = [member.checksum() for member in self._members]
        made = self._made
        if made is None or made[0] != checksums:
            made = (checksums, self._make())
            self._made = made
        return made[1]
