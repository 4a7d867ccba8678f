"""The features of several members of a table's model, computed as one `Expansion`.

Members that trained on different folds have many features in common, such as the flag of each
category, and these are computed only once. For a single row, whose cost lies in the number of NumPy
calls, this also makes a dozen members' features about as cheap as one member's.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion, Lines


class SharedFeatures:
    """Gives each expansion's dense features in turn, exactly as it would give them itself."""

    def __init__(self, expansions: Sequence[Expansion]) -> None:
        # An input is a column with a centre and a scale. `inputs[n]` says where the nth expansion
        # finds each of its columns among the distinct inputs.
        scalings = [expansion.standardised for expansion in expansions]
        (self._columns, centres, scales), inputs = _distinct(
            [(np.arange(scaling.width), scaling.centres, scaling.scales) for scaling in scalings]
        )

        # For each kind of feature, where each expansion finds its own among the shared ones.
        places_by_kind = []
        self.width = 0
        shared_lines = []
        for lines_of_one_kind in zip(*(expansion.lines for expansion in expansions)):
            tables = [
                (own_inputs[lines.columns], lines.origins, lines.slopes)
                for lines, own_inputs in zip(lines_of_one_kind, inputs)
            ]
            (columns, origins, slopes), places = _distinct(tables)
            shared_lines.append(Lines(columns, origins, slopes))
            places_by_kind.append([self.width + own_places for own_places in places])
            self.width += len(columns)
        (gaps,), places = _distinct(
            [(own_inputs[expansion.gaps],) for expansion, own_inputs in zip(expansions, inputs)]
        )
        places_by_kind.append([self.width + own_places for own_places in places])
        self.width += len(gaps)

        numbers, piecewise_linear, flags, waves = shared_lines
        self._expansion = Expansion(
            Standardised(centres, scales),
            expansions[0].clips,
            numbers,
            piecewise_linear,
            flags,
            waves,
            gaps,
            gains=np.ones((self.width, 1), np.float32),
        )
        self._places = [np.concatenate(own_places) for own_places in zip(*places_by_kind)]
        self._gains = [expansion.gains for expansion in expansions]

    def __call__(self, rows: Encoded) -> Iterator[np.ndarray]:
        # Transposed, each column and each feature is contiguous, and so is quick to gather.
        inputs = rows.cells().T[self._columns]
        shared = self._expansion.dense(inputs.T).T
        for places, gains in zip(self._places, self._gains):
            features = shared.take(places, axis=0)
            features *= gains
            yield features.T


def _distinct(
    tables: Sequence[tuple[np.ndarray, ...]],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The distinct rows of several tables, and for each table where its rows are among those.

    A table is given, and returned, as one array for each of its fields.
    """
    fields = [np.concatenate(parts) for parts in zip(*tables)]
    _, firsts, places = np.unique(
        np.column_stack(fields), axis=0, return_index=True, return_inverse=True
    )
    ends = np.cumsum([len(table[0]) for table in tables])
    return [field[firsts] for field in fields], np.split(places.ravel(), ends[:-1])
