"""Encoded rows as points, among which `near_duplicates.py` looks for close pairs."""

from collections.abc import Sequence

import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.arrays import DenseOrSparse, slices, sorted_quantile

_DIMENSIONS = 96
_NUMBERS_AT_ONCE = 3_000_000
_FEWEST_VALUES = 10  # Independent rows often agree in a column with fewer.
_MOST_LEVELS = 32
_MOST_MEASUREMENTS = 400  # Near-duplicates are close in all of them, so a wide table needs no more.
_THUMBNAIL_SIDE = 8


class Space:
    """One way to give rows coordinates, in which near-duplicates lie close together."""

    width: int  # The number of coordinates.
    rounding: float = 1e-6  # The squared distance that rounding of the values may hide.
    farthest: float = np.inf  # Points that are further apart are never near-duplicates.

    def points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def by_chance(self, points: np.ndarray) -> np.ndarray | None:
        """Similar points without duplicates, if independent points can form tight clusters here."""
        return None


def fit_spaces(rows: Encoded, sample: np.ndarray, kinds: Sequence[str]) -> list[Space]:
    """The ways in which these rows can be compared.

    `sample` are the indices of some training rows, and `kinds` has the kind of each column.
    """
    if rows.images is not None:
        return [_Thumbnails(*rows.shape[1:])]
    if rows.dense is None:
        return [_Terms()]
    measurements = _Measurements(rows, sample, kinds)
    if not measurements.width:
        return []
    whole = _WholeRows(measurements, rows, sample)
    return [measurements, whole] if whole.levels else [measurements]


class _Thumbnails(Space):
    """A few pixels of each image, whatever its brightness and contrast, and whether mirrored."""

    def __init__(self, height: int, width: int, channels: int) -> None:
        side = _THUMBNAIL_SIDE if channels > 1 else 2 * _THUMBNAIL_SIDE - 2
        down = ((np.arange(side) + 0.5) * height / side).astype(int)
        left = ((np.arange(side // 2) + 0.5) * width / side).astype(int)
        # The right half is read from its far edge, so that mirroring only swaps the halves.
        halves = np.array([left, width - 1 - left])
        pixels = down[:, None] * width + halves[:, None]
        self.places = (pixels[..., None] * channels + np.arange(channels)).ravel()
        self.width = len(self.places)

    def points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        flat = rows.array.reshape(len(rows), -1)
        levels = flat[chosen[:, None], self.places].astype(np.float32)
        levels -= levels.mean(axis=1, keepdims=True)
        levels /= np.sqrt(np.einsum("rd,rd->r", levels, levels))[:, None] + 1
        left, right = np.split(levels, 2, axis=1)
        return np.hstack([left + right, np.abs(left - right)])


class _Terms(Space):
    """The entries of a sparse matrix."""

    width = _DIMENSIONS

    def points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        return _hashed(rows[chosen].array)


class _Measurements(Space):
    """The columns that hold many different numbers, standardised, and the terms of any texts.

    Categories are left out. Independent rows often share them, and duplicates may differ in one.
    """

    def __init__(self, rows: Encoded, sample: np.ndarray, kinds: Sequence[str]) -> None:
        cells = rows.cells(sample[: _NUMBERS_AT_ONCE // rows.width])
        ordered = cells.T.copy()
        ordered.sort(axis=1)
        is_measurement = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) >= _FEWEST_VALUES
        # The features that a pretrained encoder gives have no kinds, and are all numbers.
        if kinds:
            is_measurement &= [kind == "number" for kind in kinds]
        places = np.flatnonzero(is_measurement)
        self.others = np.flatnonzero(~is_measurement)
        self.places = places[:: len(places) // _MOST_MEASUREMENTS + 1]
        summaries = np.array([_summary(ordered[place]) for place in self.places]).reshape(-1, 3)
        self.centres, self.scales, resolutions = summaries.T
        self.rounding += float(np.sum((resolutions / self.scales) ** 2))
        self.width = min(len(self.places), _DIMENSIONS)
        if rows.bags:
            self.width += _DIMENSIONS

    def points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        rows_at_once = max(1, _NUMBERS_AT_ONCE // (rows.width + _DIMENSIONS))
        pieces = slices(len(chosen), rows_at_once)
        return np.vstack([self._points(rows, chosen[piece]) for piece in pieces], dtype=np.float32)

    def _points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        numbers = (rows.cells(chosen)[:, self.places] - self.centres) / self.scales
        numbers = numbers.clip(-1e6, 1e6).astype(np.float32)
        numbers[np.isnan(numbers)] = 0
        # Without this, the values in a long tail would look like isolated points.
        numbers = np.arcsinh(numbers)
        if len(self.places) > _DIMENSIONS:
            numbers = numbers @ _hashed(np.eye(len(self.places))).astype(np.float32)
        blocks = [numbers]
        if rows.bags:
            texts = [_hashed(rows.terms(place, chosen)) for place in rows.bags]
            blocks.append(np.sum(texts, axis=0))
        return np.hstack(blocks)


class _WholeRows(Space):
    """The measurements, and a one-hot encoding of the columns with few values.

    One or two measurements alone are too crowded for duplicates to stand out.
    """

    def __init__(self, measurements: _Measurements, rows: Encoded, sample: np.ndarray) -> None:
        self.measurements = measurements
        self.rounding = measurements.rounding
        self.width = measurements.width + _DIMENSIONS
        # Independent rows share all their categories often, so the numbers must nearly agree too.
        self.farthest = self.rounding**0.5 + 0.1 * len(measurements.places) ** 0.5
        others = measurements.others[:_DIMENSIONS]
        self.levels: dict[int, np.ndarray] = {}  # The distinct values of each column, by its place.
        for place in others.tolist():
            levels = np.unique(rows.column(place, sample))
            if 1 < len(levels) <= _MOST_LEVELS:
                self.levels[place] = levels

    def points(self, rows: Encoded, chosen: np.ndarray) -> np.ndarray:
        points = np.zeros((len(chosen), self.width), np.float32)
        numbers, categories = np.hsplit(points, [self.measurements.width])
        numbers[:] = self.measurements.points(rows, chosen)
        every_row = np.arange(len(chosen))
        for place, levels in self.levels.items():
            codes = np.searchsorted(levels, rows.column(place, chosen))
            columns, signs = _hash(place * (_MOST_LEVELS + 1) + np.arange(len(levels) + 1))
            categories[every_row, columns[codes]] += (0.5**0.5 * signs)[codes]
        return points

    def by_chance(self, points: np.ndarray) -> np.ndarray:
        """Give each row the categories of another."""
        numbers, categories = np.hsplit(points, [self.measurements.width])
        return np.hstack([numbers, np.random.default_rng(0).permutation(categories)])


def _summary(ordered: np.ndarray) -> tuple[float, float, float]:
    """The centre, the scale and the usual step between the values of a sorted column.

    The scale comes from the distinct values, so that one very common value cannot make it 0.
    """
    finite = ordered[np.isfinite(ordered)].astype(float)
    distinct = finite[np.append(True, finite[1:] > finite[:-1])]
    scale = (sorted_quantile(distinct, 0.84) - sorted_quantile(distinct, 0.16)) / 2
    steps = np.sort(distinct[1:] - distinct[:-1])
    return sorted_quantile(finite, 0.5), scale, sorted_quantile(steps, 0.5)


def _hashed(rows: DenseOrSparse) -> np.ndarray:
    """Fewer columns with about the same distances between rows, by the hashing trick."""
    from scipy.sparse import csr_array

    matrix = csr_array(rows)
    columns, signs = _hash(matrix.indices)
    shape = (matrix.shape[0], _DIMENSIONS)
    return csr_array((matrix.data * signs, columns, matrix.indptr), shape).toarray()


def _hash(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these columns, the one that it is added to, and its sign there."""
    mixed: np.ndarray = (places.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> 29
    mixed = (mixed * np.uint64(0xBF58476D1CE4E5B9)) >> 40
    return (mixed // 2 % _DIMENSIONS).astype(np.int32), np.where(mixed % 2, 1.0, -1.0)
