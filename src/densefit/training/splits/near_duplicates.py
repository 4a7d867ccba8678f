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

from densefit.data.split import connected_rows, merged_groups, numbered
from densefit.features.points import Space, fit_spaces
from densefit.features.rows import Rows
from densefit.tasks.task import Task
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
    groupings = []
    for space in fit_spaces(rows.encoded, rows.sample(2000).index, reading.kinds):
        groups = _search(sets, reading.task, space)
        if groups is not None:
            groupings.append(groups)
    return reduce(merged_groups, groupings) if groupings else None


def _search(sets: Sequence[Rows], task: Task, space: Space) -> np.ndarray | None:
    labels = np.concatenate([rows.labels for rows in sets])
    total = len(labels)
    random = np.random.default_rng(0)

    # A few leaves of a sample show quickly whether the full search is needed.
    sample_size = _SAMPLED_NUMBERS // space.width
    chosen = np.sort(random.permutation(total)[:sample_size])
    sample = _points(sets, chosen, space)
    found = _in_a_few_leaves(sample, chosen, space, random)
    if not _give_labels_away(found, as_outcomes(task, labels), len(chosen) / total):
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
    return _without_whole_classes(connected_rows(total, rows, partners), task.strata(labels))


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
    neighbours: np.ndarray  # The nearest first.
    distances: np.ndarray
    counts: np.ndarray  # How many of them lie before a gap, and so are near-duplicates.

    @classmethod
    def of(cls, points: np.ndarray, rows: np.ndarray, space: Space) -> Self:
        points = points - points.mean(axis=0, dtype=np.float64)
        lengths = np.einsum("rd,rd->r", points, points)
        squares = (lengths[:, None] + lengths - 2 * points @ points.T).clip(0) + space.rounding
        np.fill_diagonal(squares, np.inf)
        most = min(_MOST_NEIGHBOURS, len(rows) // 4)
        nearest = np.argpartition(squares, most, axis=1)[:, : most + 1]
        order = np.argsort(np.take_along_axis(squares, nearest, axis=1))
        nearest = np.take_along_axis(nearest, order, axis=1)
        distances = np.sqrt(np.take_along_axis(squares, nearest, axis=1))

        # Among independent points in d dimensions, d * k times the log of the gap after the k-th
        # neighbour is exponential with mean 1 (Levina and Bickel 2004). That gives an estimate of
        # d, and then each gap's p-value, which is corrected for trying every k.
        k = np.arange(1, most + 1)
        gaps = np.diff(np.log(distances), axis=1)
        dimension = np.log(2) / max(np.median(k * gaps), 1e-9)
        is_gap = (gaps >= np.log(_GAP)) & (dimension * k * gaps > np.log(100 * k**2))
        is_gap &= distances[:, :-1] <= space.farthest
        widest = np.where(is_gap, gaps, 0).argmax(axis=1)
        counts = np.where(is_gap.any(axis=1), widest + 1, 0)
        return cls(rows, rows[nearest], distances, counts)

    @property
    def outsiders(self) -> np.ndarray:
        """For each row, the nearest that is no near-duplicate of it."""
        return self.neighbours[np.arange(len(self.rows)), self.counts]

    @property
    def gap_edges(self) -> np.ndarray:
        """For each row with a gap, the distances at which it starts and ends."""
        places = np.flatnonzero(self.counts)
        counts = self.counts[places]
        return np.column_stack([self.distances[places, counts - 1], self.distances[places, counts]])

    def links(self, radius: float) -> np.ndarray:
        """Pairs of rows that are within the radius, or before a gap that starts near it."""
        is_before_gap = np.arange(self.distances.shape[1]) < self.counts[:, None]
        reach = np.where(is_before_gap, _GAP * radius, radius)
        places, ranks = np.nonzero(self.distances <= reach)
        return np.column_stack([self.rows[places], self.neighbours[places, ranks]])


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
    """Whether a row's nearest neighbour predicts its label far better if it may be a duplicate."""
    rows = np.concatenate([leaf.rows for leaf in found])
    nearest = np.concatenate([leaf.neighbours[:, 0] for leaf in found])
    outsiders = np.concatenate([leaf.outsiders for leaf in found])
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
