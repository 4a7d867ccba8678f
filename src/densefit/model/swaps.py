"""The outputs that sampled Shapley values need, in time that is linear in the columns.

Permutation sampling starts from a background row, and swaps the explained row's cells in one column
at a time. Each step needs its outputs. From scratch they would take quadratic time, since both the
number of steps and the number of features grow with the columns.

But a swap changes only the features of its own column. So the first layer's weighted sums are
updated from one step to the next, and only the later layers, whose size is fixed, run in full.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.features.encoded import Encoded
from densefit.model.member import Member
from densefit.net import Dense
from densefit.net.embeddings import Mixed


@dataclass(frozen=True)
class SwapSequence:
    """Swaps that turn a background row into each explained row, and then turn it back.

    Both halves take the columns in the same order. Swap `ranks[j]` brings in the explained row's
    cell of column j, and swap `ranks[j] + width` takes it out again. Step n is the mixture of the
    two rows after n swaps. With three columns in their natural order, the seven steps are
    bbb, Rbb, RRb, RRR, bRR, bbR and bbb, where b is the background's cell and R the row's.
    """

    cells: np.ndarray  # The explained rows.
    background: np.ndarray  # One row.
    ranks: np.ndarray  # For each column, its place in the order of swaps.

    @property
    def swap_count(self) -> int:
        return 2 * len(self.ranks)

    def mixtures(self, steps: np.ndarray) -> np.ndarray:
        """The cells at these steps, with the shape (rows, steps, columns)."""
        is_in = self._is_in(self.ranks, steps[:, None])
        return np.where(is_in, self.cells[:, None], self.background)

    def column(self, place: int) -> np.ndarray:
        """One column's cells at every step, with the shape (rows, steps)."""
        is_in = self._is_in(self.ranks[place], np.arange(self.swap_count + 1))
        return np.where(is_in, self.cells[:, [place]], self.background[place])

    def _is_in(self, ranks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Whether columns of these ranks hold the explained row's cells at these steps."""
        return (ranks < steps) & (steps <= ranks + len(self.ranks))

    @cached_property
    def is_new(self) -> np.ndarray:
        """For each row, which steps differ from the one before. Only those need outputs."""
        # Comparing bits makes a missing value equal to itself.
        differs = self.cells.view(np.uint64) != self.background.view(np.uint64)
        in_order = differs[:, np.argsort(self.ranks)]
        return np.hstack([np.ones((len(self.cells), 1), bool), in_order, in_order])


class IncrementalMember:
    """Computes one member's outputs for the steps of swap sequences."""

    def __init__(self, member: Member, rows: Encoded) -> None:
        """`rows` are the explained rows, which know the terms of any texts in the sequences."""
        self._member = member
        self._rows = rows
        self._weights = np.ascontiguousarray(member.network_with_layers.weight_matrix(0).T)
        self._source_columns = member.features.source_columns()
        self._paired_columns = member.features.paired_columns()

    @staticmethod
    def suits(member: Member) -> bool:
        """Whether the network starts with weighted sums, which a custom block need not do.

        Any other network runs every step from scratch, in time that is quadratic in the columns.
        """
        return type(member.network.architecture.blocks[0]) is Dense

    @property
    def numbers_per_row(self) -> int:
        """About how many numbers `outputs` holds at once for each explained row."""
        feature_count, *layer_sizes = self._member.network.architecture.sizes
        width = self._rows.width
        step_count = 2 * width + 1
        stop_count = 3 + 4 * len(self._paired_columns)
        return step_count * max(layer_sizes) + stop_count * max(width, feature_count)

    def outputs(self, swaps: SwapSequence) -> np.ndarray:
        """The network's outputs for the steps that `swaps.is_new` marks."""
        sums = self._first_sums(swaps)[swaps.is_new].astype(self._weights.dtype)
        return self._member.forward(sums, layers=slice(1, None))

    def _first_sums(self, swaps: SwapSequence) -> np.ndarray:
        """The first layer's weighted sums, with the shape (rows, steps, units)."""
        from scipy.sparse import csr_array

        count, width = swaps.cells.shape
        step_count = swaps.swap_count + 1
        stops = self._stops(swaps)
        mixtures = self._rows.with_cells(swaps.mixtures(stops).reshape(-1, width))
        mixture, feature, change = _changes(self._member.features(mixtures), len(stops))
        row, stop = np.divmod(mixture, len(stops))

        # Each change is now assigned to the step at which it happens. The first stop's features
        # all enter at step 0, and any other change lies after the stop before its own.
        earliest = np.append(0, stops[:-1] + 1)[stop]
        latest = stops[stop]
        swapped_in = swaps.ranks[self._source_columns[feature]] + 1
        step = np.where(latest > width, swapped_in + width, swapped_in).clip(earliest, latest)

        shape = (count * step_count, len(self._weights))
        changes_of_features = csr_array((change, (row * step_count + step, feature)), shape)
        changes_of_sums = changes_of_features @ self._weights
        # In float32, a large value would leave its rounding error behind in all later steps.
        sums = changes_of_sums.reshape(count, step_count, -1).astype(np.float64)
        return sums.cumsum(axis=1, out=sums)

    def _stops(self, swaps: SwapSequence) -> np.ndarray:
        """The few steps at which features are computed: the two ends and the middle.

        Between two stops a feature changes once, at its own column's swap. A feature of two columns
        would change twice, so there is also a stop on each side of such a column's swaps.
        """
        width = len(swaps.ranks)
        swaps_in = swaps.ranks[self._paired_columns]
        paired = np.concatenate([swaps_in, swaps_in + width])
        return np.unique(np.concatenate([[0, width, swaps.swap_count], paired, paired + 1]))


def _changes(features: np.ndarray | Mixed, run: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row of features minus the row before it, as sparse (rows, features, values).

    The rows come in runs of `run`, and the first row of each run is kept as it is.
    """
    from scipy.sparse import csr_array, diags_array, hstack

    parts = (features.dense, features.sparse) if isinstance(features, Mixed) else (features,)
    matrix = hstack([csr_array(part) for part in parts], format="csr")
    follows = np.arange(1, matrix.shape[0]) % run > 0
    rows_before = diags_array(follows.astype(matrix.dtype), offsets=-1) @ matrix
    changes = (matrix - rows_before).tocoo()
    return changes.row, changes.col, changes.data
