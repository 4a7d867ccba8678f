"""Features that are the inputs themselves, centred and scaled."""

from typing import TYPE_CHECKING, Self

import numpy as np

from densefit.features.base import Features
from densefit.support.arrays import Array, namespace
from densefit.support.graph import Value
from densefit.support.rounding import round_up_to_bits

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Standardised(Features, frozen=True, tag="standardised"):
    """Each feature is (cell - centre) * scale."""

    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, centre: bool = True, scale: bool = True) -> Self:
        rows = sample.reshape(len(sample), -1)
        means = rows.mean(axis=0, dtype=np.float64).astype(np.result_type(rows.dtype, np.float32))
        centred = rows - means
        spreads = np.sqrt(np.einsum("rc,rc->c", centred, centred, dtype=np.float64) / len(rows))
        spreads[rows.min(axis=0) == rows.max(axis=0)] = 0
        # All pixels share one scale, because those on a blank edge have almost no variance.
        if sample.ndim > 2:
            spreads[:] = np.sqrt(np.square(spreads).mean())
        centres = means if centre else np.zeros_like(means)
        scales = np.ones_like(spreads)
        if scale:
            scales = 1 / np.where(spreads > 0, spreads, 1)
        return cls(centres, scales.astype(means.dtype))

    @classmethod
    def fit_sparse(cls, rows: "csr_array") -> Self:
        """Scale by the largest absolute value. Standardising would inflate the rare columns."""
        largest = abs(rows).max(axis=0).toarray().ravel().astype(np.float32)
        # The maximum is one row's value, so it is rounded for privacy.
        largest = round_up_to_bits(largest, 8)
        return cls(np.zeros_like(largest), 1 / np.where(largest > 0, largest, 1))

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32))

    @property
    def width(self) -> int:
        return self.centres.shape[0]

    def dense(self, rows: Array) -> Array:
        xp = namespace(rows)
        # Centre before converting to float32, which loses small differences between large values.
        centred = xp.reshape(rows, (rows.shape[0], -1)) - self.centres
        centred *= self.scales
        return xp.astype(centred, xp.float32, copy=False)

    def onnx_dense(self, rows: Value) -> Value:
        centred = rows.astype(self.centres.dtype) - self.centres
        return (centred * self.scales).astype(np.float32).transpose(1, 0)

    def directions(self, columns: np.ndarray) -> np.ndarray:
        return columns

    def source_columns(self) -> np.ndarray:
        return np.arange(self.width)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        return gradients * self.scales
