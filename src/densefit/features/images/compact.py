"""The "compact" features of images: downsampled, whitened planes of brightness and colour.

The channels are rotated to their principal components. Each resulting plane goes through a discrete
cosine transform (DCT), loses its high frequencies, has the others rescaled towards equal variance,
and is transformed back into a smaller image. Every step is linear.
"""

from typing import Self

import msgspec
import numpy as np

from densefit.features.base import Features
from densefit.net.tiles import grid_positions
from densefit.support.arrays import Array, namespace
from densefit.support.graph import Value


class Plane(msgspec.Struct, frozen=True):
    """Downsamples and whitens one plane, by a truncated DCT, a gain and an inverse DCT."""

    row_waves: np.ndarray  # (kept rows, image rows)
    column_waves: np.ndarray
    means: np.ndarray  # (kept rows, kept columns, 1)
    gains: np.ndarray
    row_inverse: np.ndarray  # (kept rows, kept rows)
    column_inverse: np.ndarray

    @classmethod
    def fit(cls, planes: np.ndarray, height: int, width: int, whitening: float) -> Self:
        row_waves = _cosine_waves(planes.shape[1])[:height]
        column_waves = _cosine_waves(planes.shape[2])[:width]
        spectra = _spectra(planes, row_waves, column_waves)
        variances = spectra.var(axis=2, keepdims=True)
        # The added floor keeps frequencies that hold only rounding noise from being amplified.
        gains = (variances + 1 + 1e-4 * variances.max()) ** -whitening
        means = spectra.mean(axis=2, keepdims=True)
        row_inverse = _cosine_waves(height).T.copy()
        column_inverse = _cosine_waves(width).T.copy()
        return cls(row_waves, column_waves, means, gains, row_inverse, column_inverse)

    def __call__(self, planes: Array) -> Array:
        """From the shape (images, rows, columns) to (downsampled pixels, images)."""
        xp = namespace(planes)
        height, width, _ = self.means.shape
        spectra = _spectra(planes, self.row_waves, self.column_waves)
        spectra -= self.means
        spectra *= self.gains
        rows = self.row_inverse @ xp.reshape(spectra, (height, -1))
        pixels = self.column_inverse @ xp.reshape(rows, (height, width, -1))
        return xp.reshape(pixels, (height * width, -1))

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        pixels = gradients.reshape(len(gradients), *self.means.shape[:2])
        spectra = self.row_inverse.T @ pixels @ self.column_inverse * self.gains[..., 0]
        return self.row_waves.T @ spectra @ self.column_waves


class CompactImage(Features, frozen=True, tag="compact"):
    colours: np.ndarray  # A row for each plane: the principal components of the channels.
    planes: tuple[Plane, ...]

    @classmethod
    def fit(cls, images: np.ndarray, side: int, whitening: float) -> Self:
        """Fit to a sample. The first plane's longer side is `side`; the others get 0.4 of it."""
        pixels = images.reshape(-1, images.shape[3]).astype(np.float32)
        # An odd step keeps the sample from falling in a few columns of the images.
        step = max(1, len(pixels) // 20_000) | 1
        some = pixels[::step]
        _, directions = np.linalg.eigh(np.atleast_2d(np.cov(some.T, bias=True)))
        colours = directions.T[::-1].astype(np.float32)
        colours *= np.where(colours.sum(axis=1, keepdims=True) < 0, -1, 1)
        mixed = (colours @ pixels.T).reshape(-1, *images.shape[:3])
        shapes = plane_shapes(images.shape[1:], side)
        planes = []
        for levels, (height, width) in zip(mixed, shapes):
            planes.append(Plane.fit(levels, height, width, whitening))
        unscaled = cls(colours, tuple(planes))
        spread = unscaled.dense(images[:200]).std()
        if spread == 0:
            return unscaled
        scaled = [msgspec.structs.replace(plane, gains=plane.gains / spread) for plane in planes]
        return cls(colours, tuple(scaled))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(plane.means.shape[0], plane.means.shape[1]) for plane in self.planes]

    @property
    def width(self) -> int:
        return sum(height * width for height, width in self.shapes)

    def positions(self, image_shape: tuple[int, ...]) -> np.ndarray:
        return np.concatenate([grid_positions(*shape) for shape in self.shapes])

    def dense(self, images: Array) -> Array:
        xp = namespace(images)
        count, height, width, channels = images.shape
        pixels = xp.reshape(xp.astype(images, xp.float32, copy=False), (-1, channels)).T
        mixed = self.colours @ pixels if channels > 1 else pixels
        mixed = xp.reshape(mixed, (channels, count, height, width))
        return xp.concat([plane(levels) for plane, levels in zip(self.planes, mixed)]).T

    def onnx_dense(self, rows: Value) -> Value:
        height = self.planes[0].row_waves.shape[1]
        width = self.planes[0].column_waves.shape[1]
        mixed = rows.reshape(-1, height, width, len(self.planes)) @ self.colours.T
        parts = []
        for channel, plane in enumerate(self.planes):
            spectra = plane.row_waves @ (mixed.take(channel, 3) @ plane.column_waves.T)
            spectra = (spectra - plane.means[..., 0]) * plane.gains[..., 0]
            pixels = plane.row_inverse @ (spectra @ plane.column_inverse.T)
            parts.append(pixels.op("Flatten"))
        return rows.graph.node("Concat", *parts, axis=1).transpose(1, 0)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        ends = np.cumsum([height * width for height, width in self.shapes])
        parts = np.split(gradients, ends[:-1], axis=1)
        by_plane = [plane.pull_back(part) for plane, part in zip(self.planes, parts)]
        by_channel = np.stack(by_plane, axis=3) @ self.colours
        return by_channel.reshape(len(gradients), -1)


def plane_shapes(image_shape: tuple[int, ...], side: int) -> list[tuple[int, int]]:
    height, width, channels = image_shape
    zoom = min(1, side / max(height, width))
    zooms = [zoom] + [0.4 * zoom] * (channels - 1)
    return [(max(1, round(height * zoom)), max(1, round(width * zoom))) for zoom in zooms]


def _spectra(planes: Array, row_waves: Array, column_waves: Array) -> Array:
    """The DCT, from (images, rows, columns) to (row frequencies, column frequencies, images).

    Each product sums over the last axis and puts its result first, so nothing is copied.
    """
    xp = namespace(planes)
    count, height, width = planes.shape
    by_column = column_waves @ xp.reshape(planes, (-1, width)).T
    by_both = row_waves @ xp.reshape(by_column, (-1, height)).T
    return xp.reshape(by_both, (row_waves.shape[0], column_waves.shape[0], count))


def _cosine_waves(size: int) -> np.ndarray:
    """The orthonormal DCT-II matrix."""
    waves = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
