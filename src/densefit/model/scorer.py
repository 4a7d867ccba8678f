"""From encoded rows to class scores: features, the network, and the average over views."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion
from densefit.net.network import Network
from densefit.support.arrays import Array, namespace, slices, take_rows
from densefit.support.team import Team

Features = Standardised | CompactImage | Expansion


class View(NamedTuple):
    """A shifted, perhaps mirrored, copy of an image."""

    down: int = 0
    across: int = 0
    mirrored: bool = False

    def sources(self, shape: tuple[int, ...]) -> np.ndarray:
        """Where each number of the flattened copy lies in the flattened image."""
        height, width, channels = shape
        rows = np.clip(np.arange(height) + self.down, 0, height - 1)
        columns = np.clip(np.arange(width) + self.across, 0, width - 1)
        columns = columns[::-1] if self.mirrored else columns
        return (
            (rows[:, None] * width + columns)[..., None] * channels + np.arange(channels)
        ).ravel()


def choose_views(count: int, step: int, mirror: bool) -> tuple[View, ...]:
    shifts = [(0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)][: 5 if step else 1]
    flips = (False, True) if mirror else (False,)
    return tuple(View(y * step, x * step, flip) for y, x in shifts for flip in flips)[:count]


@dataclass(frozen=True)
class Scorer:
    features: Features
    network: Network
    views: tuple[View, ...] = (View(),)

    def __call__(self, rows: Array) -> Array:
        total = sum(self.network.scores(self.features(_seen(rows, view))) for view in self.views)
        return total / len(self.views)

    def in_pieces(self, rows: Array, chosen: Array, team: Team, piece_size: int = 500_000) -> Array:
        """Score the chosen rows a few at a time, so that memory stays small."""
        widest = max(int(np.prod(rows.shape[1:])), *self.network.architecture.sizes)
        pieces = slices(len(chosen), max(16, piece_size // widest)) or [slice(0)]
        scores = team.map(lambda piece: self(take_rows(rows, chosen[piece])), pieces)
        return namespace(scores[0]).concat(scores)


def _seen(images: Array, view: View) -> Array:
    if view == View():
        return images
    xp = namespace(images)
    sources = xp.asarray(view.sources(images.shape[1:]), device=images.device)
    flat = xp.reshape(images, (images.shape[0], -1))
    return xp.reshape(xp.take(flat, sources, axis=1), images.shape)
