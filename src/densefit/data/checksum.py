"""A hash of labelled rows, which tells whether two runs had the same data.

Each row gets a hash of its inputs, its label and its weight, and those are added up. So the order
of the rows plays no part, and a table that is read in chunks gets the same hash as a whole one. A
cell counts by its value, so a file and the data frame that is read from it agree.
"""

import hashlib
import zlib
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.arrow_types import is_list
from densefit.data.cells import Cells, NumericCells
from densefit.data.duplicates import row_hashes
from densefit.data.images.pictures import Pictures
from densefit.data.raw_dataset import Inputs, RawRows
from densefit.data.table import Table
from densefit.support.arrays import is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HASH_DIGITS = 16


class DataChecksum(NamedTuple):
    rows: int = 0
    total: int = 0  # The sum of the rows' hashes.

    @classmethod
    def of(cls, raw_rows: RawRows, chosen: np.ndarray | slice = slice(None)) -> Self:
        hashes = _mixed(_input_hashes(raw_rows.inputs))
        hashes = _mixed(hashes + _label_hashes(raw_rows.labels))
        hashes = _mixed(hashes + _number_keys(raw_rows.row_weights))[chosen]
        return cls(len(hashes), int(hashes.sum()))

    def merged(self, other: "DataChecksum") -> "DataChecksum":
        return DataChecksum(self.rows + other.rows, (self.total + other.total) % 2**64)

    @property
    def hash(self) -> str:
        """The sum is never shown, since the difference of two would be the hash of single rows."""
        return hashlib.sha256(f"{self.rows} {self.total}".encode()).hexdigest()[:HASH_DIGITS]


def _input_hashes(inputs: Inputs) -> np.ndarray:
    if isinstance(inputs, Pictures):
        return row_hashes(inputs.images)
    if not isinstance(inputs, Table):
        return _sparse_hashes(inputs) if is_sparse(inputs) else row_hashes(inputs)
    hashes = np.zeros(inputs.shape[0], np.uint64)
    for name, cells in inputs.columns.items():
        digest = hashlib.sha256(name.encode(errors="backslashreplace")).digest()
        # An odd factor loses none of a key's bits.
        hashes += _cell_keys(cells) * (np.frombuffer(digest, "<u8")[0] | np.uint64(1))
    return hashes


def _sparse_hashes(matrix: "csr_array") -> np.ndarray:
    """Only the filled cells are read, since such a matrix may have billions of empty columns."""
    keys = _mixed(_mixed(matrix.indices.astype(np.uint64)) + _number_keys(matrix.data))
    keys[matrix.data == 0] = 0
    running_totals = np.zeros(len(keys) + 1, np.uint64)
    np.cumsum(keys, out=running_totals[1:])
    return np.diff(running_totals[matrix.indptr])


def _label_hashes(labels: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(labels), np.uint64)
    for column in labels.reshape(len(labels), -1).T:
        hashes = _mixed(hashes + _cell_keys(Cells.from_numpy(column)))
    return hashes


def _cell_keys(cells: Cells) -> np.ndarray:
    """An integer for each row, which is equal for equal cells, whatever their source's types."""
    if isinstance(cells, NumericCells):
        return _number_keys(cells.numbers)
    if is_list(cells.type) and cells.holds_vectors:  # Spelling them out would be slow.
        return row_hashes(cells.vectors.matrix.astype(np.float32))[cells.codes]
    if pa.types.is_timestamp(cells.type):
        # A file writes no fraction of a second if it is zero.
        texts = pc.replace_substring_regex(cells.values.cast(pa.string()), r"\.0+$", "")
        cells = Cells(texts, cells.codes)
    numerals = cells.numerals
    keys = _number_keys(numerals.values)
    for place in chain(np.flatnonzero(numerals.unreadable).tolist(), *numerals.units.values()):
        text = cells.texts[place].removesuffix(" 00:00:00")  # A date may be written with a time.
        keys[place] = zlib.crc32(text.encode(errors="backslashreplace"))
    return keys[cells.codes]


def _number_keys(numbers: np.ndarray) -> np.ndarray:
    """Fractions count only to single precision, since parsers differ in the last digits."""
    numbers = numbers.astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32))
    # Zero and NaN each have several bit patterns.
    bits = np.where(np.isnan(rounded), np.nan, rounded + 0.0).view(np.uint64)
    # Round numbers differ only in their high bits, which a product would mostly lose.
    return bits ^ (bits >> np.uint64(32))


def _mixed(keys: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64, after which every bit depends on all the others."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
