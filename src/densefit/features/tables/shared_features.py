"""The features of several members of a table's model, computed together.

Members that trained on different folds have much in common, such as the flag of each category and
the target encodings, and this is computed only once. For a single row, whose cost lies in the
number of NumPy calls, a dozen members' features are then about as cheap as one member's.
"""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from densefit.features.base import Features
from densefit.features.standard import Standardised
from densefit.features.tables.added_columns import AddedColumns, WithAddedColumns
from densefit.features.tables.expansion import Expansion, Lines
from densefit.features.tables.sparse import TermFeatures


def split_features(features: Features) -> tuple[Sequence[AddedColumns], Features]:
    """The columns that these features append to the cells, and the features that read them all."""
    if isinstance(features, WithAddedColumns):
        return features.added, features.expansion
    return (), features


def expansion_without_text(features: Features) -> Expansion | None:
    """The `Expansion` that these features end in, if they do and it needs nothing but cells."""
    _, last = split_features(features)
    if not isinstance(last, Expansion):
        return None
    has_text = any(isinstance(part, TermFeatures) for part in last.sparse_features)
    return None if has_text else last


def fingerprint(features: Features | AddedColumns) -> bytes:
    """Equal for equal features. Those of a model that was read from a file are never one object."""
    return msgspec.msgpack.encode(features, enc_hook=lambda array: array.tobytes())


class SharedColumns:
    """A table's columns, and after them each distinct column that any of these features adds."""

    def __init__(self, features: Sequence[Features]) -> None:
        self._added: list[AddedColumns] = []
        # For each of the features, where its added columns are among all the added ones.
        self._places: list[list[int]] = []
        places_by_fingerprint: dict[bytes, range] = {}
        count = 0
        for of_member in features:
            own_places: list[int] = []
            for added in split_features(of_member)[0]:
                key = fingerprint(added)
                if key not in places_by_fingerprint:
                    places_by_fingerprint[key] = range(count, count + added.width)
                    count += added.width
                    self._added.append(added)
                own_places.extend(places_by_fingerprint[key])
            self._places.append(own_places)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        if not self._added:
            return cells
        by_column = [cells.T, *(added(cells).T for added in self._added)]
        return np.concatenate(by_column).T

    def places(self, member: int, table_width: int) -> np.ndarray:
        """Where to find the table's columns, and then those that one of the features adds."""
        added = np.array(self._places[member], int)
        return np.append(np.arange(table_width), table_width + added)

    def for_each(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the features in turn, the cells with its own added columns."""
        shared = self(cells)
        for member, own_places in enumerate(self._places):
            yield shared.T[self.places(member, cells.shape[1])].T if own_places else cells


class SharedExpansion:
    """The distinct dense features of several expansions, before each one's own `gains`."""

    def __init__(self, expansions: Sequence[Expansion], columns: Sequence[np.ndarray]) -> None:
        """`columns[n]` says where the nth expansion's columns are among the cells."""
        # An input is a column with a centre and a scale. `inputs[n]` says where the nth expansion
        # finds each of its columns among the distinct inputs.
        scalings = [
            (own_columns, expansion.standardised.centres, expansion.standardised.scales)
            for expansion, own_columns in zip(expansions, columns)
        ]
        (self._columns, centres, scales), inputs = _distinct(scalings)

        # For each kind of feature, where each expansion finds its own among the shared ones.
        places_by_kind = []
        self.width = 0
        shared_lines = []
        for lines_of_one_kind in zip(*(expansion.lines for expansion in expansions)):
            tables = [
                (own_inputs[lines.columns], lines.origins, lines.slopes)
                for lines, own_inputs in zip(lines_of_one_kind, inputs)
            ]
            fields, places = _distinct(tables)
            shared_lines.append(Lines(*fields))
            places_by_kind.append([self.width + own_places for own_places in places])
            self.width += len(fields[0])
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
        # For each expansion, where its features are among the shared ones.
        self.places = [np.concatenate(own_places) for own_places in zip(*places_by_kind)]

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """A row for each feature, which is then contiguous and so is quick to gather."""
        inputs = cells.T[self._columns]
        with np.errstate(over="ignore"):  # A cell too large for float32 is clipped anyway.
            return self._expansion.dense(inputs.T).T


def _distinct(
    tables: Sequence[tuple[np.ndarray, ...]],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The distinct rows of several tables, and for each table where its rows are among those.

    A table is given, and returned, as one array for each of its fields. `np.unique` does the same
    with `axis=0`, in five times the time.
    """
    fields = [np.concatenate(parts) for parts in zip(*tables)]
    rows = np.column_stack(fields)
    order = np.lexsort(rows.T[::-1])
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    places = np.empty(len(rows), int)
    places[order] = np.cumsum(is_first) - 1
    ends = np.cumsum([len(table[0]) for table in tables])
    return [field[order[is_first]] for field in fields], np.split(places, ends[:-1])
