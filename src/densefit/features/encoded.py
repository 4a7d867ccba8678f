"""`Encoded`, the container in which every schema hands over the rows that it has read.

Training, prediction and evaluation all get their inputs in this form, so none of them needs to know
whether the user gave a table, a sparse matrix or images.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from densefit.data.duplicates import chance_repeats, row_hashes
from densefit.support.arrays import DenseOrSparse, is_sparse, take_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Selection = np.ndarray | slice  # Row indices, a boolean mask or a slice.
ALL = slice(None)
BLANK_TEXT = -1.0  # The id of a text with no terms. It is below the ids of all real texts.


@dataclass(frozen=True)
class Bags:
    """The bag of words of each distinct text in one column, to be looked up by the text's id."""

    ids: np.ndarray  # Sorted.
    terms: "csr_array"  # A row of TF-IDF values for each id.

    @classmethod
    def merge(cls, parts: Sequence["Bags"]) -> Self:
        from scipy.sparse import vstack

        ids, places = np.unique(np.concatenate([part.ids for part in parts]), return_index=True)
        return cls(ids, vstack([part.terms for part in parts], format="csr")[places])

    def with_blank(self) -> "Bags":
        from scipy.sparse import csr_array

        no_terms = csr_array((1, self.terms.shape[1]), dtype=np.float32)
        return self.merge([Bags(np.array([BLANK_TEXT]), no_terms), self])

    def __getitem__(self, ids: np.ndarray) -> "csr_array":
        return self.terms[np.searchsorted(self.ids, ids)]


class EncodedArray(np.ndarray):
    """What `Model.encode` gives. The type marks it, so that a network can refuse it as inputs."""

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False, /
    ) -> np.ndarray[Any, Any]:
        """The results of arithmetic are ordinary arrays and numbers, of any shape and type."""
        ordinary = np.asarray(array)
        return ordinary[()] if return_scalar else ordinary


@dataclass(frozen=True, eq=False)
class Encoded:
    """Rows of inputs as numbers, before any scaling or feature engineering.

    The numbers, or cells, are stored in one of three ways, and the property of that name gives
    them while the other two give None:

    - `dense`: a matrix. A table has one cell for each column: a number, a date in days, a
      category's code or a text's id, and NaN where a value is missing.
    - `sparse`: a CSR matrix.
    - `images`: bytes of shape (count, height, width, channels), which may be a memory map.

    The methods work on all three, so callers seldom need those properties. Slicing shares the
    storage, and a method that takes `chosen` reads only the chosen rows.
    """

    array: DenseOrSparse
    # For each text column, by its position, the terms of the texts that its ids stand for.
    bags: Mapping[int, Bags] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: "Encoded | DenseOrSparse") -> "Encoded":
        """Take back whatever `plain` gave out."""
        if isinstance(rows, Encoded):
            return rows
        if isinstance(rows, EncodedArray):
            return cls(np.asarray(rows))
        return cls(rows)

    def plain(self) -> "Encoded | DenseOrSparse":
        """The bare array, for users. Rows with text stay as they are, to keep their terms."""
        if self.bags:
            return self
        if isinstance(self.array, np.ndarray):
            return self.array.view(EncodedArray)
        return self.array

    @property
    def dense(self) -> np.ndarray | None:
        if is_sparse(self.array) or self.array.ndim != 2:
            return None
        return self.array

    @property
    def sparse(self) -> "csr_array | None":
        return self.array if is_sparse(self.array) else None

    @property
    def images(self) -> np.ndarray | None:
        return self.array if self.array.ndim == 4 else None

    @property
    def shape(self) -> tuple[int, ...]:
        """(count, columns), or for images (count, height, width, channels)."""
        return tuple(self.array.shape)

    @property
    def width(self) -> int:
        """The number of cells in a row. Each channel of each pixel counts as one."""
        return math.prod(self.array.shape[1:])

    def __len__(self) -> int:
        return self.array.shape[0]

    def __getitem__(self, chosen: Selection) -> "Encoded":
        """Some of the rows, stored in the same way."""
        return Encoded(self.array[chosen], self.bags)

    def copy_of(self, chosen: np.ndarray) -> "Encoded":
        """Some of the rows, with the terms of their own texts alone."""
        array = self.array[chosen]
        bags = {}
        for place, whole in self.bags.items():
            ids = np.unique(array[:, place])
            bags[place] = Bags(ids, whole[ids])
        return Encoded(array, bags)

    def cells(self, chosen: Selection = ALL) -> np.ndarray:
        """The chosen rows as a dense array. It may share the storage, so do not write to it."""
        return take_rows(self.array, chosen)

    def with_cells(self, cells: DenseOrSparse) -> "Encoded":
        """Any number of other rows, in which the text ids are among those of these rows."""
        return Encoded(cells, self.bags)

    def column(self, place: int, chosen: Selection = ALL) -> np.ndarray:
        """One column of a dense or sparse matrix, as a vector."""
        if is_sparse(self.array):
            return take_rows(self.array[:, [place]], chosen)[:, 0]
        return self.array[chosen, place]

    def terms(self, place: int, chosen: Selection = ALL) -> "csr_array":
        """The bag of words of each chosen row, for the text column at one of the keys of `bags`."""
        ids = self.column(place, chosen)
        return self.bags[place][ids]

    def with_blank_texts(self) -> "Encoded":
        """The same rows, after which `with_cells` also accepts BLANK_TEXT as the id of a text."""
        return Encoded(self.array, {place: bags.with_blank() for place, bags in self.bags.items()})

    def hashes(self) -> np.ndarray:
        """A number for each row, which is equal for equal rows that are stored in the same way."""
        return row_hashes(self.array)

    def chance_repeats(self, hashes: np.ndarray) -> np.ndarray:
        """For each row, given its hash, whether chance explains that other rows equal it."""
        return chance_repeats(self.array, hashes)

    def stored_like(self, other: "Encoded") -> "Encoded":
        """These rows in the layout and data type of the others, so that hashes are comparable."""
        if is_sparse(other.array):
            return Encoded(type(other.array)(self.array))
        return self.with_cells(self.cells().astype(other.array.dtype, copy=False))

    @classmethod
    def concatenate(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """Join rows that one schema has encoded. The result is stored like the first part."""
        first = parts[0]
        arrays = [part.stored_like(first).array for part in parts]
        if is_sparse(first.array):
            from scipy.sparse import vstack

            return cls(vstack(arrays, format="csr"))
        bags = {place: Bags.merge([part.bags[place] for part in parts]) for place in first.bags}
        return cls(np.concatenate(arrays), bags)
