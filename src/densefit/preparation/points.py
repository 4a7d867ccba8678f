"""Rows as points, whose distances say how different the rows are."""

import numpy as np

from densefit.features.tables.words import Worded
from densefit.preparation.dataset import Part
from densefit.preparation.observations import Observations
from densefit.support.arrays import Array, is_sparse, slices

_DIMENSIONS = 96
_NUMBERS_AT_ONCE = 3_000_000
_FEWEST_VALUES = 10  # Independent rows often agree in a column with fewer.
_THUMBNAIL_SIDE = 8


class Space:
    width: int
    rounding: float = 1e-6  # The squared distance that rounding of the values may hide.

    @staticmethod
    def of(observed: Observations) -> "Space | None":
        shape = observed.part.rows.shape
        space = _Thumbnails(*shape[1:]) if len(shape) == 4 else _Measurements(observed)
        return space if space.width else None

    def points(self, part: Part) -> np.ndarray:
        raise NotImplementedError


class _Thumbnails(Space):
    """A few pixels of each image, whatever its brightness and contrast, and whether mirrored."""

    def __init__(self, height: int, width: int, channels: int) -> None:
        side = _THUMBNAIL_SIDE if channels > 1 else 2 * _THUMBNAIL_SIDE - 2
        down = ((np.arange(side) + 0.5) * height / side).astype(int)
        left = ((np.arange(side // 2) + 0.5) * width / side).astype(int)
        pixels = down[:, None] * width + np.array([left, width - 1 - left])[:, None]
        self.places = (pixels[..., None] * channels + np.arange(channels)).ravel()
        self.width = len(self.places)

    def points(self, part: Part) -> np.ndarray:
        flat = part.rows.reshape(len(part.rows), -1)
        levels = flat[part.index[:, None], self.places].astype(np.float32)
        levels -= levels.mean(axis=1, keepdims=True)
        levels /= np.sqrt(np.einsum("rd,rd->r", levels, levels))[:, None] + 1
        left, right = np.split(levels, 2, axis=1)
        return np.hstack([left + right, np.abs(left - right)])


class _Measurements(Space):
    """Columns of many different numbers, standardised, and the terms of texts or sparse rows.

    Categories are left out. Independent rows often share them, and copies may differ in one.
    """

    def __init__(self, observed: Observations) -> None:
        rows, self.places = observed.part.rows, np.empty(0, int)
        self.has_terms = is_sparse(rows) or isinstance(rows, Worded)
        if not is_sparse(rows):
            sample = np.sort(observed.sample(2000).part.inputs().astype(float), axis=0)
            steps = np.diff(sample, axis=0)
            is_number = np.isin(observed.kinds, ["number"])
            self.places = np.flatnonzero(is_number & ((steps > 0).sum(axis=0) >= _FEWEST_VALUES))
            sample, steps = sample[:, self.places], steps[:, self.places]
            self.lows, self.centres, self.highs = np.nanquantile(
                sample, (0, 0.5, 1), axis=0
            ).reshape(3, -1)
            self.scales = np.array([_spread(column) for column in sample.T])
            resolutions = np.array([np.median(each[each > 0]) for each in steps.T])
            self.rounding += float(np.sum((resolutions / self.scales) ** 2))
        self.width = min(len(self.places), _DIMENSIONS) + _DIMENSIONS * self.has_terms

    def points(self, part: Part) -> np.ndarray:
        pieces = slices(len(part), max(1, _NUMBERS_AT_ONCE // (len(self.places) + _DIMENSIONS)))
        return np.vstack([self._points(part[piece]) for piece in pieces], dtype=np.float32)

    def _points(self, part: Part) -> np.ndarray:
        if is_sparse(part.rows):
            return _hashed(part.rows[part.index])
        cells = part.inputs()
        numbers = np.nan_to_num((cells[:, self.places] - self.centres) / self.scales)
        numbers = np.arcsinh(
            numbers.clip(-1e6, 1e6)
        )  # A long tail would look like isolated points.
        blocks = [_hashed(numbers) if len(self.places) > _DIMENSIONS else numbers]
        if self.has_terms:
            blocks.append(sum(_hashed(bags[cells[:, n]]) for n, bags in part.rows.bags.items()))
        return np.hstack(blocks)


def _spread(column: np.ndarray) -> float:
    low, high = np.quantile(np.unique(column[np.isfinite(column)]), (0.16, 0.84))
    return float(high - low) / 2


def _hashed(matrix: Array) -> np.ndarray:
    """Fewer columns with about the same distances between rows, by the hashing trick."""
    from scipy.sparse import csr_array

    matrix = csr_array(matrix)
    mixed = (matrix.indices.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9) >> 40
    signed = matrix.data * np.where(mixed % 2, 1.0, -1.0)
    columns = (mixed // 2 % _DIMENSIONS).astype(np.int32)
    return csr_array((signed, columns, matrix.indptr), (matrix.shape[0], _DIMENSIONS)).toarray()
