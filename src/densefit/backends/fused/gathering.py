"""The compiled twin of `Standardised`, which also picks the rows, all in one pass."""

import numpy as np

from densefit.backends.fused.compiler import entry_point


@entry_point
def gather_standardised(
    rows: np.ndarray, chosen: np.ndarray, centres: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    for place in range(len(chosen)):
        row, result = rows[chosen[place]], out[place]
        for i in range(len(row)):
            result[i] = (row[i] - centres[i]) * scales[i]
