"""Features for the columns of a table: several for each, so that a network sees what trees see."""

from collections.abc import Iterator, Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.features.standard import Standardised
from densefit.features.tables.columns import Kind
from densefit.features.tables.evidence import commonest_classes, relevance, special_values
from densefit.support.arrays import Array, namespace

FAR = 1e4  # Standardised values stop here, so that infinity is just very large.
SOFT_LIMIT = 3.0
MATCH_TOLERANCE = 1e-4
_MOST_CATEGORY_FLAGS = 1000
_PERIODS_IN_DAYS = (1.0, 7.0, 365.2425)
_RAMP_GAIN = 0.12  # Small, so that the network leans on the number and refines with the ramps.
_LEAST_STRESS = 0.2


class Lines(msgspec.Struct, frozen=True):
    """Straight-line functions, each of one column: (value - origin) * slope."""

    columns: np.ndarray
    origins: np.ndarray
    slopes: np.ndarray

    @classmethod
    def collect(cls, lines: Sequence[tuple[int, float, float]]) -> Self:
        columns, origins, slopes = np.array(lines, np.float64).reshape(-1, 3).T
        return cls(columns.astype(np.int64), *np.array([origins, slopes], np.float32)[..., None])

    def __call__(self, by_column: Array) -> Array:
        return (by_column[self.columns] - self.origins) * self.slopes


class Expansion(msgspec.Struct, frozen=True, tag="expansion"):
    standardised: Standardised
    clips: bool  # Whether outliers are bent softly towards SOFT_LIMIT.
    numbers: Lines
    ramps: Lines  # Clipped to -1..1, so that each rises across one bin.
    flags: Lines  # 1 within -1..1: a category, or a number that recurs exactly.
    waves: Lines  # Through a sine: the time of day, week and year.
    gaps: np.ndarray  # The columns that get a flag for "missing".
    gains: np.ndarray  # A last factor for each feature.

    @classmethod
    def fit(
        cls, sample: np.ndarray, labels: np.ndarray, kinds: Sequence[Kind], bins: int, robust: bool
    ) -> Self:
        """`robust` scales by the median and quartiles, and stresses the columns that tell most."""
        sample, labels = sample.astype(np.float64), commonest_classes(labels)
        centres, scales = np.zeros(len(kinds)), np.ones(len(kinds))
        numbers, ramps, flags, waves = [], [], [], []
        for column, kind in enumerate(kinds):
            present = np.isfinite(sample[:, column])
            values = sample[present, column]
            if kind == "category":
                counts = np.bincount(values.astype(np.int64))[:_MOST_CATEGORY_FLAGS]
                flags += [(column, float(code), 2.0) for code in np.flatnonzero(counts)]
                continue
            numbers.append((column, 0.0, 1.0))
            if not len(values) or values.min() == values.max():
                centres[column] = values[0] if len(values) else 0
                continue
            centres[column], scales[column] = _centre_and_scale(values, robust)
            standard = np.clip((values - centres[column]) * scales[column], -FAR, FAR)
            if bins:
                ramps += [(column, *ramp) for ramp in _ramps(standard, bins)]
                special = special_values(standard, labels[present], most=4 * bins)
                flags += [(column, value, 1 / MATCH_TOLERANCE) for value in special]
            if kind == "date":
                waves += [(column, *wave) for wave in _waves(values, scales[column])]

        lines = [Lines.collect(each) for each in (numbers, ramps, flags, waves)]
        gaps = np.flatnonzero(np.isnan(sample).any(axis=0))
        stress = _stress(sample, labels, kinds) if robust else np.ones(len(kinds))
        gains = [size * stress[each.columns] for size, each in zip((1, _RAMP_GAIN, 1, 1), lines)]
        by_feature = np.concatenate([*gains, stress[gaps]], dtype=np.float32)[:, None]
        return cls(Standardised(centres, scales), robust, *lines, gaps, by_feature)  # type: ignore[arg-type, call-arg]

    @property
    def width(self) -> int:
        return self.gains.shape[0]

    def __call__(self, rows: Array) -> Array:
        xp = namespace(rows)
        values = self.standardised(rows).T
        missing = xp.isnan(values)
        values = xp.where(missing, xp.zeros_like(values), values.clip(-FAR, FAR))
        numbers = self.numbers(values)
        features = [
            numbers / xp.sqrt(1 + (numbers / SOFT_LIMIT) ** 2) if self.clips else numbers,
            self.ramps(values).clip(-1, 1),
            xp.astype(xp.abs(self.flags(values)) < 1, xp.float32),
            xp.sin(self.waves(values)),
            xp.astype(missing[self.gaps], xp.float32),
        ]
        return (xp.concat(features) * self.gains).T


def _centre_and_scale(values: np.ndarray, robust: bool) -> tuple[float, float]:
    if not robust:
        return values.mean(), 1 / values.std()
    lower, median, upper = np.quantile(values, (0.25, 0.5, 0.75))
    # A column that is mostly one value has no quartile range; its other values set the scale.
    return median, 1 / (upper - lower or np.median(np.abs(values - median)[values != median]))


def _ramps(values: np.ndarray, bins: int) -> Iterator[tuple[float, float]]:
    """Bins of about equal counts. A very common value counts as no more than one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > 2:
        for _ in range(4):
            counts = np.minimum(counts, max(1, counts.sum() // bins))
        ranks = np.searchsorted(np.cumsum(counts), np.linspace(1, counts.sum(), bins + 1))
        edges = np.unique(distinct[ranks])
        yield from zip((edges[:-1] + edges[1:]) / 2, 2 / np.maximum(np.diff(edges), 1e-6))


def _stress(sample: np.ndarray, labels: np.ndarray, kinds: Sequence[Kind]) -> np.ndarray:
    """A factor for each column. None is near zero: a column may tell only together with others."""

    def groups(values: np.ndarray, kind: Kind) -> np.ndarray:
        if kind == "category":
            return np.minimum(values, 20)
        edges = np.sort(values)[np.linspace(0, len(values) - 1, 9)[1:-1].astype(int)]
        return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")

    found = np.array([relevance(groups(*pair), labels) for pair in zip(sample.T, kinds)])
    found[[kind == "date" for kind in kinds]] = found.max()  # Their cycles would not show here.
    # Where no column stands out from chance, all count alike.
    found += 0.6 * ((labels.max() + 1) / len(labels)) ** 0.5
    return np.maximum(found / found.max(), _LEAST_STRESS)


def _waves(days: np.ndarray, scale: float) -> Iterator[tuple[float, float]]:
    for period in _PERIODS_IN_DAYS:
        if np.ptp(days) > period and np.ptp(days % period) > 0:
            slope = 2 * np.pi / (period * scale)
            yield from ((0.0, slope), (np.pi / 2 / slope, slope))
