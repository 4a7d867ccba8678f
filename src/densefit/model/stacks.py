"""Running many members of a table's model at once, with the members as one axis of an array.

A small job spends its time in calling NumPy, and not in arithmetic. So members whose layers have
the same sizes, such as one spec's on all the folds, are *stacked*: each layer of theirs is then one
batched matrix product. The features of several stacks are computed together.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import DTypeLike

from densefit.features.encoded import Encoded
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.shared_features import (
    SharedColumns,
    SharedExpansion,
    expansion_without_text,
    split_features,
)
from densefit.features.tables.sparse import CategoryFeatures
from densefit.model.member import Member
from densefit.net.activations import ACTIVATIONS
from densefit.net.blocks import Dense

# With more features, too few rows would fit in the cache for efficient matrix products.
_MOST_FEATURES_TOGETHER = 6000
# Stacking copies the weights, and saves a larger network no share of its time that would matter.
_MOST_PARAMETERS = 1_000_000
# A stack puts all its members' knots on one axis, where closer ones than this would lose digits.
_LEAST_KNOT_GAP = 1e-7


def can_stack(member: Member) -> bool:
    """Whether it is a small, folded network of the usual blocks, on a table without text."""
    expansion = expansion_without_text(member.features)
    architecture = member.network.architecture
    if expansion is None or expansion.width > _MOST_FEATURES_TOGETHER // 3:
        return False
    if expansion.bins and np.diff(expansion.bins.knots).min() < _LEAST_KNOT_GAP:
        return False
    for block in architecture.blocks:
        if type(block) is not Dense or block.batch_norm or block.sources is not None:
            return False
        if block.activation not in (None, *ACTIVATIONS.values()):
            return False
    return architecture.parameter_count <= _MOST_PARAMETERS


def stack_members(members: Sequence[Member], dtype: DTypeLike) -> list["StackedMembers"]:
    """Put the members together for as long as their features can be computed together."""
    groups: list[list[Member]] = []
    for _, clip_alike in groupby(sorted(members, key=_shape), lambda member: _shape(member)[0]):
        room = 0
        for member in clip_alike:
            if member.features.width > room:
                groups.append([])
                room = _MOST_FEATURES_TOGETHER
            groups[-1].append(member)
            room -= member.features.width
    return [StackedMembers(group, dtype) for group in groups]


class StackedMembers:
    """Copies of the weights of some members, in stacks that share their features."""

    def __init__(self, members: Sequence[Member], dtype: DTypeLike) -> None:
        """The members come in the order of their `_shape`."""
        expansions = [_expansion(member) for member in members]
        self._columns = SharedColumns([member.features for member in members])
        added, _ = split_features(members[0].features)
        table_width = expansions[0].standardised.width - sum(part.width for part in added)
        columns = [self._columns.places(number, table_width) for number in range(len(members))]
        self._dense = SharedExpansion(expansions, columns)
        lookups = [_KnotTable(member, own) for member, own in zip(members, columns)]
        all_bins = [bins for of_member in lookups for bins in of_member.bins]
        self._bins = BinFeatures.joined(all_bins) if all_bins else None

        self._stacks: list[_Stack] = []
        start = 0
        for _, alike in groupby(members, _shape):
            own = slice(start, start + len(list(alike)))
            stack = _Stack(members[own], self._dense.places[own], lookups[own], dtype)
            self._stacks.append(stack)
            start = own.stop
        # The most numbers that one row needs at any stage, counted as float32.
        widest_layer = max(stack.widest for stack in self._stacks) * np.dtype(dtype).itemsize // 4
        self.widest = max(self._dense.width, widest_layer)

    def weighted_outputs(self, rows: Encoded) -> np.ndarray:
        """The sum of the members' outputs, each multiplied by its weight."""
        cells = self._columns(rows.cells())
        dense = self._dense(cells)
        knots = shares = np.empty((len(cells), 0))
        if self._bins:
            knots, shares = self._bins.entries(cells)
        total = np.zeros(())
        first_entry = 0
        first_knot = 0
        for stack in self._stacks:
            own = slice(first_entry, first_entry + stack.entry_count)
            total = total + stack.weighted_outputs(
                dense, knots[:, own] - first_knot, shares[:, own]
            )
            first_entry = own.stop
            first_knot += len(stack.table)
        return total


class _KnotTable:
    """A member's sparse features, all as binned columns, and a row of weights for each knot.

    A column of categories has a knot at the code of each embedding. The codes beside those have
    knots with no weights, between which all other categories lie.
    """

    def __init__(self, member: Member, columns: np.ndarray) -> None:
        expansion = _expansion(member)
        embeddings = member.network_with_layers.owned[0].table.value
        self.bins: list[BinFeatures] = []
        tables = []
        for categories in expansion.sparse_features:
            assert isinstance(categories, CategoryFeatures)
            codes = np.unique(categories.codes[:, None] + np.array([-1, 0, 1]))
            table = np.zeros((len(codes), embeddings.shape[1]), embeddings.dtype)
            places = np.searchsorted(codes, categories.codes)
            table[places] = categories.gain * embeddings[: categories.count]
            embeddings = embeddings[categories.count :]
            self.bins.append(BinFeatures.of([columns[categories.column]], [codes]))
            tables.append(table)
        if expansion.bins:
            self.bins.append(expansion.bins.reading(columns))
        self.table = np.concatenate([*tables, embeddings])
        self.entry_count = 2 * sum(len(bins.columns) for bins in self.bins)


class _Stack:
    """Members with the same `_shape`. Each array's first axis runs over them."""

    def __init__(
        self,
        members: Sequence[Member],
        places: Sequence[np.ndarray],
        lookups: Sequence[_KnotTable],
        dtype: DTypeLike,
    ) -> None:
        """`places` says where each member's dense features are among the shared ones."""
        architecture = members[0].network.architecture
        self.widest = len(members) * max(architecture.sizes[1:])
        self._member_weights = np.array([member.weight for member in members])

        # A member with fewer features than the others gets some with weights of zero.
        width = max(map(len, places))
        self._places = np.zeros((len(members), width), int)
        first_weights = np.zeros((len(members), width, architecture.sizes[1]), dtype)
        for number, (member, own_places) in enumerate(zip(members, places)):
            weights = member.network_with_layers.weights[0].value
            self._places[number, : len(own_places)] = own_places
            first_weights[number, : len(own_places)] = weights.T * _expansion(member).gains

        self._weights = [first_weights]
        self._biases = []
        self._activations = []
        for index, block in enumerate(architecture.blocks):
            assert isinstance(block, Dense)
            owned = [member.network_with_layers.owned[index] for member in members]
            if index:
                self._weights.append(np.array([own.weights.value.T for own in owned], dtype))
            self._biases.append(np.array([own.biases.value[None] for own in owned], dtype))
            self._activations.append(block.activation)

        self.table = np.concatenate([of_member.table for of_member in lookups], dtype=dtype)
        self._entry_counts = np.array([of_member.entry_count for of_member in lookups], np.int32)
        self.entry_count = int(self._entry_counts.sum())

    def weighted_outputs(
        self, dense: np.ndarray, knots: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """`dense` has the shared features, and the other two the entries of this stack's bins."""
        values = dense.take(self._places, axis=0).transpose(0, 2, 1)  # Members, rows, features.
        for index, activation in enumerate(self._activations):
            values = values @ self._weights[index]
            if index == 0 and self.entry_count:
                values += self._looked_up(knots, shares)
            values += self._biases[index]
            if activation:
                values = activation.value(values)
        return np.einsum("m,mro->ro", self._member_weights, values)

    def _looked_up(self, knots: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The weighted sums of the sparse features, with the shape (members, rows, units)."""
        from scipy.sparse import csr_array

        # The matrix has a row for each member of the first row, then of the second, and so on.
        shape = (len(knots), len(self._entry_counts))
        starts = np.zeros(shape[0] * shape[1] + 1, np.int32)
        starts[1:].reshape(shape)[:] = self._entry_counts
        starts.cumsum(out=starts)
        entries = (shares.ravel(), knots.ravel(), starts)
        sums = csr_array(entries, (len(starts) - 1, len(self.table))) @ self.table
        return sums.reshape(*shape, -1).transpose(1, 0, 2)


def _expansion(member: Member) -> Expansion:
    expansion = expansion_without_text(member.features)
    assert expansion
    return expansion


def _shape(member: Member) -> tuple[bool, tuple[int, ...], list[str]]:
    """What the members of a stack have in common. Sharing features needs only the first."""
    architecture = member.network.architecture
    activations = [repr(getattr(block, "activation", None)) for block in architecture.blocks]
    return _expansion(member).clips, architecture.sizes[1:], activations
