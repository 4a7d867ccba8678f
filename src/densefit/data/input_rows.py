"""`InputRows`, which puts results for some of the training rows back in the user's order."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_like, without_columns
from densefit.data.raw_dataset import RawRows


class InputRows(NamedTuple):
    """All the rows that were read, including those that training left out."""

    total: int
    positions: np.ndarray  # Of each row that training encoded, among all of them.
    skipped: int = 0  # The rows of a file that are not among them, such as blank lines.
    empty_frame: object = None  # The user's data frame without its columns, if they gave one.

    @classmethod
    def of(cls, encoded: RawRows, inputs: object) -> Self:
        return cls(
            encoded.source_rows,
            encoded.row_positions,
            encoded.skipped_rows,
            without_columns(inputs),
        )

    def frame(self, index: np.ndarray, columns: Mapping[str, np.ndarray]) -> IntoDataFrame:
        """A frame with a row for each input row, given values for the encoded rows at `index`.

        A row that has several values gets the first, and a row that has none is missing.
        """
        positions, firsts = np.unique(self.positions[index], return_index=True)
        spread = {}
        for name, values in columns.items():
            if values.dtype.kind == "f":
                spread[name] = np.full(self.total, np.nan)
            else:
                spread[name] = np.full(self.total, None, object)
            spread[name][positions] = values[firsts]
        return frame_like(self.empty_frame, spread)
