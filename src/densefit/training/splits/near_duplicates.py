"""Finding rows or images that are slightly altered copies of each other.

Each row becomes a point. Near-duplicates are a few points that are much closer to each other than
to any other, which independent points almost never are. They matter, and are grouped, only if they
also give away each other's labels.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from densefit.data.split import connected_rows, merged_groups
from densefit.features.points import Space, fit_spaces
from densefit.training.splits.observations import (
    MATERIAL,
    SIGNIFICANT,
    Observations,
    as_outcomes,
    z_score,
)

_MOST_NEIGHBOURS = 80  # A set of near-duplicates has at most this many rows.
_GAP = 2.0  # The nearest other point is at least this many times as far away.
_LEAF_ROWS, _SAMPLED_LEAVES, _TREES = 512, 4, 4
_SAMPLED_NUMBERS, _FEWEST_ROWS = 1_500_000, 30
# Real duplicates have the same label. Rows that are merely related must hide half of the error.
_SAME_LABEL, _HALF = 0.85, 0.5


def find_near_duplicates(sets: Sequence[Observations]) -> np.ndarray | None:
    """A group for each row of these sets, one set after another; None if no grouping is needed."""
    first = sets[0].part
    if sum(len(each.part) for each in sets) < _FEWEST_ROWS:
        return None
    spaces = fit_spaces(first.rows, first.sample(2000).index, sets[0].schema.kinds_by_column)
    found = [groups for space in spaces if (groups := _search(sets, space)) is not None]
    return reduce(merged_groups, found) if found else None


def _search(sets: Sequence[Observations], space: Space) -> np.ndarray | None:
    labels, target = np.concatenate([each.part.labels for each in sets]), sets[0].target
    total, random = len(labels), np.random.default_rng(0)

    def points(chosen: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *(len(each.part) for each in sets)])
        pieces = zip(sets, np.split(chosen, np.searchsorted(chosen, starts[1:-1])), starts)
        return np.vstack(
            [
                space.points(s.part.rows, s.part.index[own - start])
                for s, own, start in pieces
                if len(own)
            ]
        )

    # A few leaves of a sample show quickly whether the full search is needed.
    chosen = np.sort(random.permutation(total)[: _SAMPLED_NUMBERS // space.width])
    sample = points(chosen)

    def some_neighbours(among: np.ndarray) -> list[_Neighbours]:
        leaves = _leaves(among, random)
        leaves = leaves[:: -(-len(leaves) // _SAMPLED_LEAVES)]
        return [_Neighbours.of(among[leaf], chosen[leaf], space) for leaf in leaves]

    found = some_neighbours(sample)
    if not _give_labels_away(found, as_outcomes(target, labels), len(chosen) / total):
        return None
    control = space.by_chance(sample)
    if control is not None and _gaps(found) < 2 * _gaps(some_neighbours(control)):
        return None

    # A gap does not show for every row, but the rows that have one tell how close duplicates are.
    inner, outer = np.concatenate([each.gap_edges for each in found]).T
    radius = min(1.3 * np.quantile(inner, 0.9), np.sqrt(np.median(inner) * np.median(outer)))
    everything = points(np.arange(total))
    searched = (leaf for _ in range(_TREES) for leaf in _leaves(everything, random))
    links = [_Neighbours.of(everything[leaf], leaf, space).links(radius) for leaf in searched]
    return _without_whole_classes(
        connected_rows(total, *np.concatenate(links).T), target.strata(labels)
    )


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
        order = np.argpartition(squares, most, axis=1)[:, : most + 1]
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(squares, order, 1)), 1)
        distances = np.sqrt(np.take_along_axis(squares, order, 1))

        # Among independent points in d dimensions, d * k times the log of the gap after the k-th
        # neighbour is exponential with mean 1 (Levina and Bickel 2004). That gives an estimate of
        # d, and then each gap's p-value, which is corrected for trying every k.
        gaps, k = np.diff(np.log(distances), axis=1), np.arange(1, most + 1)
        dimension = np.log(2) / max(np.median(k * gaps), 1e-9)
        is_gap = (gaps >= np.log(_GAP)) & (dimension * k * gaps > np.log(100 * k**2))
        is_gap &= distances[:, :-1] <= space.farthest
        counts = np.where(is_gap.any(axis=1), np.where(is_gap, gaps, 0).argmax(axis=1) + 1, 0)
        return cls(rows, rows[order], distances, counts)

    @property
    def outsiders(self) -> np.ndarray:
        """For each row, the nearest that is no near-duplicate of it."""
        return self.neighbours[np.arange(len(self.rows)), self.counts]

    @property
    def gap_edges(self) -> np.ndarray:
        """For each row with a gap, the distances at which it starts and ends."""
        own = np.flatnonzero(self.counts)
        return self.distances[own[:, None], self.counts[own, None] + [-1, 0]]

    def links(self, radius: float) -> np.ndarray:
        """Pairs of rows that are within the radius, or before a gap that starts near it."""
        is_before_gap = np.arange(self.distances.shape[1]) < self.counts[:, None]
        own, places = np.nonzero(self.distances <= np.where(is_before_gap, _GAP * radius, radius))
        return np.column_stack([self.rows[own], self.neighbours[own, places]])


def _gaps(found: list[_Neighbours]) -> int:
    """The number of rows that have near-duplicates."""
    return sum(int(np.count_nonzero(each.counts)) for each in found)


def _give_labels_away(found: list[_Neighbours], outcomes: np.ndarray, sampled_share: float) -> bool:
    """Whether a row's nearest neighbour predicts its label far better if it may be a duplicate."""
    rows, nearest, outsiders = map(
        np.concatenate, zip(*((each.rows, each.neighbours[:, 0], each.outsiders) for each in found))
    )
    easy, honest = (
        ((outcomes[rows] - outcomes[each]) ** 2).sum(axis=1) for each in (nearest, outsiders)
    )
    if z_score(honest - easy) < SIGNIFICANT:
        return False
    # A sample holds only some of each row's duplicates, so it understates their effect.
    hidden = (honest - easy).sum() / honest.sum() / sampled_share
    agreement = (honest - easy).sum() / honest[nearest != outsiders].sum()
    return bool(hidden >= (MATERIAL if agreement >= _SAME_LABEL else _HALF))


def _without_whole_classes(groups: np.ndarray, strata: np.ndarray) -> np.ndarray | None:
    """A tight cluster that is most of its class is just that class, and will recur."""
    sizes = np.bincount(groups)[groups]
    is_class = 2 * sizes > np.bincount(strata)[strata]
    if (is_class & (sizes > 1)).sum() > (sizes > 1).sum() / 2:
        return None
    return merged_groups(np.where(is_class, len(groups) + np.arange(len(groups)), groups), None)


def _leaves(points: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """The leaves of a random projection tree. Close points nearly always share one."""
    depth = max(0, int(np.ceil(np.log2(len(points) / _LEAF_ROWS))))
    leaves = [np.arange(len(points))]
    for heights in random.normal(size=(depth, points.shape[1])).astype(points.dtype) @ points.T:
        ordered = (leaf[np.argpartition(heights[leaf], len(leaf) // 2)] for leaf in leaves)
        leaves = [half for leaf in ordered for half in np.split(leaf, [len(leaf) // 2])]
    return leaves
