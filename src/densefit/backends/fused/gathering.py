"""The compiled twin of `Standardised`, which also picks the rows, all in one pass."""

import numpy as np

from densefit.backends.fused.compiler import entry_point
from densefit.backends.fused.vectors import address_of, prefetch

_BYTES_AHEAD = 1024


@entry_point
def gather_standardised(
    rows: np.ndarray, chosen: np.ndarray, centres: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    for place in range(len(chosen)):
        # The processor cannot guess where the next shuffled row starts.
        upcoming = address_of(rows, chosen[min(place + 2, len(chosen) - 1)])
        for offset in range(0, min(rows.strides[0], _BYTES_AHEAD), 64):
            prefetch(upcoming + offset)
        row, result = rows[chosen[place]], out[place]
        for i in range(len(row)):
            result[i] = (row[i] - centres[i]) * scales[i]
