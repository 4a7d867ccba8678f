"""A model's scores along a walk that swaps one column at a time, in time linear in the columns.

Scoring every step afresh would take quadratic time, as both the steps and the first layer's inputs
grow with the columns. But a swap changes only the features of its own column. So the first layer's
sums are carried from step to step, and only the later layers run in full.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.features.base import Features
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.target_encoding import TargetEncoded
from densefit.features.tables.words import Rows, with_numbers
from densefit.model.record import Member
from densefit.net import Dense, Network
from densefit.net.embeddings import Mixed
from densefit.net.layers import Mode


@dataclass(frozen=True)
class Walk:
    """From a background row to each of some rows, and back again in the same order of columns.

    Swap `turns[j]` brings column j in from the row, and swap `turns[j] + width` takes it out. Step
    n is the mixture after n swaps, so the middle step is the row itself.
    """

    cells: np.ndarray  # Of the rows.
    background: np.ndarray
    turns: np.ndarray

    @property
    def swap_count(self) -> int:
        return 2 * len(self.turns)

    def mixtures(self, steps: np.ndarray) -> np.ndarray:
        """The cells at these steps, with the shape (rows, steps, columns)."""
        is_own = (self.turns < steps[:, None]) & (steps[:, None] <= self.turns + len(self.turns))
        return np.where(is_own, self.cells[:, None], self.background)

    @cached_property
    def is_new(self) -> np.ndarray:
        """For each row, which steps differ from the one before. Only those need to be scored."""
        # Comparing bits makes a missing value equal to itself.
        differs = self.cells.view(np.uint64) != self.background.view(np.uint64)
        by_turn = differs[:, np.argsort(self.turns)]
        return np.hstack([np.ones((len(self.cells), 1), bool), by_turn, by_turn])


class Walker:
    """Scores the steps of walks with one member of a model."""

    def __init__(self, member: Member, rows: Rows) -> None:
        self.features, self.rows = member.features, rows
        self.network = Network(member.network).folded()
        self.weights = np.ascontiguousarray(self.network.weight_matrix(0).T)
        self.owners, self.paired = _columns_of(member.features)

    @staticmethod
    def suits(member: Member) -> bool:
        """A first block of the user's own need not start with weighted sums."""
        return type(member.network.architecture.blocks[0]) is Dense

    @property
    def numbers_per_row(self) -> int:
        """About how many numbers `scores` holds at once for each row of a walk."""
        sizes, width = self.network.architecture.sizes, self.rows.shape[1]
        return (2 * width + 1) * max(sizes[1:]) + (3 + 4 * len(self.paired)) * max(width, sizes[0])

    def scores(self, walk: Walk) -> np.ndarray:
        """The network's scores for the steps that `walk.is_new` marks."""
        values = self._first_sums(walk)[walk.is_new].astype(self.weights.dtype)
        for layer in self.network.layers[1:]:
            values, _ = layer.forward(values, Mode())
        return values

    def _first_sums(self, walk: Walk) -> np.ndarray:
        from scipy.sparse import csr_array

        count, width = walk.cells.shape
        # Features are computed at a few steps only. Between two of those, a feature changes at its
        # column's swap. A feature of two columns changes twice, so their swaps are set apart.
        apart = np.concatenate([walk.turns[self.paired], walk.turns[self.paired] + width])
        stops = np.unique(np.concatenate([[0, width, walk.swap_count], apart, apart + 1]))
        features = self.features(with_numbers(self.rows, walk.mixtures(stops).reshape(-1, width)))
        entries, inputs, amounts = _changes(features, len(stops))
        row, stop = np.divmod(entries, len(stops))
        # The first stop's features enter at step 0, and any later change between two stops.
        earliest, latest = np.append(0, stops[:-1] + 1)[stop], stops[stop]
        steps = walk.turns[self.owners[inputs]] + 1 + width * (latest > width)
        places = row * (walk.swap_count + 1) + steps.clip(earliest, latest)
        shape = (count * (walk.swap_count + 1), len(self.weights))
        changes = csr_array((amounts, (places, inputs)), shape) @ self.weights
        # In float32, a large value would leave its rounding error behind in all later steps.
        sums = changes.reshape(count, walk.swap_count + 1, -1).astype(np.float64)
        return sums.cumsum(axis=1, out=sums)


def _changes(features: np.ndarray | Mixed, run: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row of features minus the one before it in its run, as (rows, features, values)."""
    from scipy.sparse import csr_array, diags_array, hstack

    parts = (features.dense, features.sparse) if isinstance(features, Mixed) else (features,)
    matrix = hstack([csr_array(part) for part in parts], format="csr")
    follows = np.arange(1, matrix.shape[0]) % run > 0
    changes = (matrix - diags_array(follows.astype(matrix.dtype), offsets=-1) @ matrix).tocoo()
    return changes.row, changes.col, changes.data


def _columns_of(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """A column that each feature depends on, and the columns of features that depend on two."""
    if isinstance(features, TargetEncoded):
        encodings, (owners, _) = features.encodings, _columns_of(features.expansion)
        # The expansion sees the table's columns, and after them each tabulation's figures.
        further = [each.columns[0] for each in encodings for _ in each.figures.T]
        width = features.expansion.standardised.width - len(further)
        paired = {column for each in encodings if each.columns[1:] for column in each.columns}
        return np.append(np.arange(width), further)[owners], np.array(sorted(paired), int)
    if isinstance(features, Expansion):
        lines = features.numbers, features.piecewise_linear, features.flags, features.waves
        picks = (np.full(each.count, each.column) for each in features.sparse_features)
        owners = np.concatenate([*(each.columns for each in lines), features.gaps, *picks])
        return owners.astype(int), np.empty(0, int)
    assert isinstance(features, Standardised)
    return np.arange(features.width), np.empty(0, int)
