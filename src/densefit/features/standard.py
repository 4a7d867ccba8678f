"""Features that are the inputs themselves, centred and scaled."""

from typing import Self

import msgspec
import numpy as np

from densefit.support.arrays import Array, namespace


class Standardised(msgspec.Struct, frozen=True, tag="standardised"):
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, centre: bool = True, scale: bool = True) -> Self:
        rows = sample.reshape(len(sample), -1)
        means = rows.mean(axis=0, dtype=np.float64).astype(np.result_type(rows.dtype, np.float32))
        spreads = np.sqrt(np.square(rows - means, dtype=np.float64).mean(axis=0))
        spreads[rows.min(axis=0) == rows.max(axis=0)] = 0
        if sample.ndim > 2:  # One scale for all pixels, or those at a blank edge would blow up.
            spreads[:] = np.sqrt(np.square(spreads).mean())
        scales = 1 / np.where((spreads > 0) & scale, spreads, 1)
        return cls(means * centre, scales.astype(means.dtype))

    @classmethod
    def fit_sparse(cls, rows: Array) -> Self:
        """Scale each column by its largest size. Its deviation would blow up the rare ones."""
        largest = abs(rows).max(axis=0).toarray().ravel().astype(np.float32)
        return cls(np.zeros_like(largest), 1 / np.where(largest > 0, largest, 1))

    @property
    def width(self) -> int:
        return self.centres.shape[0]

    def __call__(self, rows: Array) -> Array:
        xp = namespace(rows)
        # Centring comes before float32, which would round away small steps on a large offset.
        centred = xp.reshape(rows, (rows.shape[0], -1)) - self.centres
        centred *= self.scales
        return xp.astype(centred, xp.float32, copy=False)

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        """Turn slopes by the features into slopes by the flattened inputs."""
        return slopes * self.scales
