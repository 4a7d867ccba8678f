"""Test-time augmentation: prediction averages the scores of shifted and mirrored images."""

from typing import NamedTuple, TypeVar

import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.arrays import Array, namespace

Images = TypeVar("Images", Encoded, Array)


class View(NamedTuple):
    """One fixed transform: a shift in pixels, and perhaps a left-right flip."""

    down: int = 0
    across: int = 0
    mirrored: bool = False

    def sources(self, shape: tuple[int, ...]) -> np.ndarray:
        """For each cell of the transformed image, the index of its source. Both are flattened."""
        height, width, channels = shape
        rows = np.clip(np.arange(height) + self.down, 0, height - 1)
        columns = np.clip(np.arange(width) + self.across, 0, width - 1)
        if self.mirrored:
            columns = columns[::-1]
        pixels = rows[:, None] * width + columns
        return (pixels[..., None] * channels + np.arange(channels)).ravel()

    def of(self, images: Images) -> Images:
        """Transform `Encoded` rows or a bare array of images, and return the same type."""
        if self == View():
            return images
        if isinstance(images, Encoded):
            return Encoded(self.of(images.cells()))
        xp = namespace(images)
        sources = xp.asarray(self.sources(images.shape[1:]), device=images.device)
        flat = xp.reshape(images, (images.shape[0], -1))
        return xp.reshape(xp.take(flat, sources, axis=1), images.shape)


def choose_views(count: int, shape: tuple[int, ...], shift: int, mirror: bool) -> tuple[View, ...]:
    """At most `count` transforms, of only those kinds that training's augmentation included."""
    shifts = [(0, 0)]
    if shift:
        step = min(shift, 2 * shift_step(shape))
        shifts += [(step, step), (-step, -step), (step, -step), (-step, step)]
    views = []
    for down, across in shifts:
        views.append(View(down, across))
        if mirror:
            views.append(View(down, across, mirrored=True))
    return tuple(views[:count])


def shift_step(shape: tuple[int, ...]) -> int:
    """The size of a small shift, in pixels: one for every 32 pixels of the shorter side."""
    return max(1, round(min(shape[:2]) / 32))
