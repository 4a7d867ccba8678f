"""Finding rows or images that are slightly altered copies of each other.

Each row becomes a point. Near-duplicates are a few points that are much closer to each other than
to any other, which independent points almost never are. They matter, and are grouped, only if they
also give away each other's labels.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from densefit.data.split import connected_rows, first_rows_of, merged_groups, numbered
from densefit.features.rows import Rows
from densefit.training.splits.points import Space, fit_spaces
from densefit.training.splits.reading import (
    SIGNIFICANT_Z_SCORE,
    Reading,
    as_outcomes,
    z_score,
)

_FEWEST_ROWS = 30
_MOST_NEIGHBOURS = 80  # A set of near-duplicates has at most this many rows.
_GAP = 2.0  # The nearest other point is at least this many times as far away.
_TREES = 4
_LEAF_ROWS = 512
_SAMPLED_LEAVES = 4
_SAMPLED_NUMBERS = 1_500_000
# Real duplicates have the same label, and are grouped once they hide enough of a model's error to
# change its score. Rows that are merely related must hide half of it.
_SAME_LABEL = 0.85
_LEAST_HIDDEN_BY_DUPLICATES = 0.15
_LEAST_HIDDEN_BY_RELATIVES = 0.5


def find_near_duplicates(reading: Reading, others: Rows | None = None) -> np.ndarray | None:
    """A group for each row, and then for each of the others. None if none is needed."""
    rows = reading.rows
    sets = [rows] if others is None else [rows, others]
    if sum(map(len, sets)) < _FEWEST_ROWS:
        return None
    if others is None:
        strata = reading.strata
        outcomes = reading.outcomes
    else:
        labels = np.concatenate([rows.labels, others.labels])
        strata = reading.task.strata(labels)
        outcomes = as_outcomes(reading.task, labels, strata)
    groupings = []
    for space in fit_spaces(rows.encoded, rows.sample(2000).index, reading.kinds):
        groups = _search(sets, outcomes, space)
        if groups is not None:
            groups = _without_whole_classes(groups, strata)
        if groups is not None:
            groupings.append(groups)
    return reduce(merged_groups, groupings) if groupings else None


def _search(sets: Sequence[Rows], outcomes: np.ndarray, space: Space) -> np.ndarray | None:
    total = len(outcomes)
    random = np.random.default_rng(0)

    # A few leaves of a sample show quickly whether the full search is needed.
    sample_size = _SAMPLED_NUMBERS // space.width
    chosen = np.sort(random.permutation(total)[:sample_size])
    sample = _points(sets, chosen, space)
    found = _in_a_few_leaves(sample, chosen, space, random)
    if not _give_labels_away(found, outcomes, len(chosen) / total):
        return None
    control = space.by_chance(sample)
    if control is not None:
        by_chance = _in_a_few_leaves(control, chosen, space, random)
        if _count_with_gap(found) < 2 * _count_with_gap(by_chance):
            return None

    # A gap does not show for every row, but the rows that have one tell how close duplicates are.
    inner, outer = np.concatenate([neighbours.gap_edges for neighbours in found]).T
    radius = min(1.3 * np.quantile(inner, 0.9), np.sqrt(np.median(inner) * np.median(outer)))
    points = _points(sets, np.arange(total), space)
    links = []
    for _ in range(_TREES):
        for leaf in _leaves(points, random):
            links.append(_Neighbours.of(points[leaf], leaf, space).links(radius))
    rows, partners = np.concatenate(links).T
    return connected_rows(total, rows, partners)


def _points(sets: Sequence[Rows], chosen: np.ndarray, space: Space) -> np.ndarray:
    """The points of the chosen rows, which are numbered through all the sets, and sorted."""
    points = []
    start = 0
    for rows in sets:
        places = chosen[(chosen >= start) & (chosen < start + len(rows))] - start
        if len(places):
            points.append(space.points(rows.encoded, rows.index[places]))
        start += len(rows)
    return np.vstack(points)


class _Neighbours(NamedTuple):
    """For each of some rows, the nearest others among them."""

    rows: np.ndarray
    squares: np.ndarray  # The squared distance between each two rows.
    nearest_squares: np.ndarray  # The smallest of each row's, in ascending order.
    counts: np.ndarray  # How many of those lie before a gap, and so are near-duplicates.

    @classmethod
    def of(cls, points: np.ndarray, rows: np.ndarray, space: Space) -> Self:
        squares = _squared_distances(points, space.rounding)
        most = min(_MOST_NEIGHBOURS, len(rows) // 4)
        nearest_squares = np.sort(np.partition(squares, most, axis=1)[:, : most + 1], axis=1)

        # Among independent points in d dimensions, d * k times the log of the gap after the k-th
        # neighbour is exponential with mean 1 (Levina and Bickel 2004). That gives an estimate of
        # d, and then each gap's p-value, which is corrected for trying every k.
        k = np.arange(1, most + 1, dtype=np.float32)
        gaps = np.diff(np.log(nearest_squares.astype(np.float32)), axis=1) / 2
        scaled_gaps = k * gaps
        middle = scaled_gaps.size // 2
        dimension = np.log(2) / max(np.partition(scaled_gaps, middle, axis=None)[middle], 1e-9)
        is_gap = (gaps >= np.log(_GAP)) & (scaled_gaps > np.log(100 * k**2) / dimension)
        is_gap &= nearest_squares[:, :-1] <= space.farthest**2
        widest = np.where(is_gap, gaps, 0).argmax(axis=1)
        counts = np.where(is_gap.any(axis=1), widest + 1, 0)
        return cls(rows, squares, nearest_squares, counts)

    def closest(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the nearest other, and the nearest that is no near-duplicate of it."""
        nearest = self.squares.argmin(axis=1)
        outsiders = nearest.copy()
        places = np.flatnonzero(self.counts)
        after_gap = self.nearest_squares[places, self.counts[places]]
        outsiders[places] = (self.squares[places] == after_gap[:, None]).argmax(axis=1)
        return self.rows[nearest], self.rows[outsiders]

    @property
    def gap_edges(self) -> np.ndarray:
        """For each row with a gap, the distances at which it starts and ends."""
        places = np.flatnonzero(self.counts)
        ends = self.counts[places, None] + np.array([-1, 0])
        return np.sqrt(self.nearest_squares[places[:, None], ends])

    def links(self, radius: float) -> np.ndarray:
        """Pairs that join the rows within the radius, or before a gap that starts near it."""
        reach = np.minimum(self.nearest_squares[:, -1], radius**2)
        places = np.flatnonzero(self.counts)
        before_gap = self.nearest_squares[places, self.counts[places] - 1]
        reach[places] = np.maximum(reach[places], np.minimum(before_gap, (_GAP * radius) ** 2))
        count = len(self.rows)
        close_pairs = np.divmod(np.flatnonzero(self.squares <= reach[:, None]), count)
        # One pair for each row joins the same sets, and takes far less memory than all of them.
        sets = connected_rows(count, *close_pairs)
        return np.column_stack([self.rows, self.rows[first_rows_of(sets)[sets]]])


def _squared_distances(points: np.ndarray, least: float) -> np.ndarray:
    """Between each two points, plus `least`. A point is infinitely far from itself."""
    points = points[:, points.any(axis=0)]
    points = points - points.mean(axis=0, dtype=np.float64)
    # The slight stretch outweighs rounding, which could otherwise make a square negative.
    lengths = (1 + 1e-12) * np.einsum("rd,rd->r", points, points)
    ones = np.ones(len(points))
    # One product gives all three terms of |a|² + |b|² - 2ab.
    left = np.column_stack([points, lengths + least, ones])
    right = np.column_stack([-2 * points, ones, lengths])
    squares = left @ right.T
    np.fill_diagonal(squares, np.inf)
    return squares


def _in_a_few_leaves(
    points: np.ndarray, rows: np.ndarray, space: Space, random: np.random.Generator
) -> list[_Neighbours]:
    leaves = _leaves(points, random)
    stride = math.ceil(len(leaves) / _SAMPLED_LEAVES)
    return [_Neighbours.of(points[leaf], rows[leaf], space) for leaf in leaves[::stride]]


def _count_with_gap(found: list[_Neighbours]) -> int:
    """The number of rows that have near-duplicates."""
    return sum(int(np.count_nonzero(leaf.counts)) for leaf in found)


def _give_labels_away(found: list[_Neighbours], outcomes: np.ndarray, sampled_share: float) -> bool:
    """Whether a row's nearest neighbour predicts its label far better if it may be a duplicate.

    The neighbour takes the place of the audit's usual forest, since it serves images and texts too.
    """
    rows = np.concatenate([leaf.rows for leaf in found])
    nearest, outsiders = np.hstack([leaf.closest() for leaf in found])
    easy_errors = ((outcomes[rows] - outcomes[nearest]) ** 2).sum(axis=1)
    honest_errors = ((outcomes[rows] - outcomes[outsiders]) ** 2).sum(axis=1)
    gains = honest_errors - easy_errors
    if z_score(gains) < SIGNIFICANT_Z_SCORE:
        return False
    # A sample holds only some of each row's duplicates, so it understates their effect.
    hidden_share = gains.sum() / honest_errors.sum() / sampled_share
    agreement = gains.sum() / honest_errors[nearest != outsiders].sum()
    if agreement >= _SAME_LABEL:
        return bool(hidden_share >= _LEAST_HIDDEN_BY_DUPLICATES)
    return bool(hidden_share >= _LEAST_HIDDEN_BY_RELATIVES)


def _without_whole_classes(groups: np.ndarray, strata: np.ndarray) -> np.ndarray | None:
    """A tight cluster that is most of its class is just that class, and will recur."""
    sizes = np.bincount(groups)[groups]
    is_grouped = sizes > 1
    is_class = 2 * sizes > np.bincount(strata)[strata]
    if (is_class & is_grouped).sum() > is_grouped.sum() / 2:
        return None
    groups_of_one = len(groups) + np.arange(len(groups))
    return numbered(np.where(is_class, groups_of_one, groups))


def _leaves(points: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """The leaves of a random projection tree. Close points nearly always share one."""
    depth = max(0, int(np.ceil(np.log2(len(points) / _LEAF_ROWS))))
    directions = random.normal(size=(depth, points.shape[1])).astype(points.dtype)
    leaves = [np.arange(len(points))]
    for heights in directions @ points.T:
        halves = []
        for leaf in leaves:
            middle = len(leaf) // 2
            ordered = leaf[np.argpartition(heights[leaf], middle)]
            halves += [ordered[:middle], ordered[middle:]]
        leaves = halves
    return leaves
