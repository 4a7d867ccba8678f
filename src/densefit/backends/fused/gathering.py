"""The kernel for `Standardised` features, which selects rows and scales them in one pass."""

import numpy as np

from densefit.backends.fused.compiler import entry_point
from densefit.backends.fused.vectors import address_of, prefetch

_BYTES_OF_A_ROW, _BYTES_AHEAD = 1024, 2048


@entry_point
def gather_standardised(
    rows: np.ndarray, chosen: np.ndarray, centres: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    fetched = min(rows.strides[0], _BYTES_OF_A_ROW)
    lead = min(_BYTES_AHEAD // fetched, 16)
    for place in range(len(chosen)):
        # The processor cannot guess where the next shuffled rows start.
        upcoming = address_of(rows, chosen[min(place + lead, len(chosen) - 1)])
        for offset in range(0, fetched + 63, 64):
            prefetch(upcoming + offset)
        row, result = rows[chosen[place]], out[place]
        for i in range(len(row)):
            result[i] = (row[i] - centres[i]) * scales[i]
