"""The cells of one column, dictionary-encoded, with the type that their source gave them."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from numbers import Real
from types import NoneType
from typing import SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.arrow_types import TEXT_TYPES, ArrowColumn, combined, decoded, is_list, plain
from densefit.data.batches import RawColumn
from densefit.data.lists import Vectors, parse_list
from densefit.data.numerals import Numerals, find_numerals, parse_numeral
from densefit.data.plain_dates import PlainDates, find_plain_dates
from densefit.data.spelling import as_text, is_missing
from densefit.support.arrays import has_fractions

_CELLS_TO_TRY = 20


class Cells:
    """A column as its distinct `values`, and for each row the index of its value in `codes`.

    Parsing is slow and values repeat, so callers work on `values` and then index the result with
    `codes` to get a result for each row.
    """

    is_nominal = False  # Whether the source declared the column to be categorical.
    # If the column mixes text with typed numbers: the number for each value, or NaN if it is text.
    typed_numbers: np.ndarray | None = None

    def __init__(
        self,
        values: pa.Array,
        codes: np.ndarray,
        is_nominal: bool = False,
        typed_numbers: np.ndarray | None = None,
    ) -> None:
        self.values = values
        self.codes = codes
        self.type = values.type
        self.is_nominal = is_nominal
        self.typed_numbers = typed_numbers

    @staticmethod
    def from_arrow(column: ArrowColumn) -> "Cells":
        is_nominal = pa.types.is_dictionary(column.type)
        column = decoded(column) if is_nominal else plain(column)
        kind = column.type
        # NumPy has no way to mark a missing integer.
        is_whole = pa.types.is_integer(kind) and not column.null_count
        if not is_nominal and (is_whole or pa.types.is_floating(kind)):
            return NumericCells(column.to_numpy(zero_copy_only=False), kind)
        if _is_vector_type(kind):
            # Vectors seldom repeat, so each row keeps its own.
            return Cells(combined(column), np.arange(len(column), dtype=np.int32))
        if pa.types.is_nested(kind) or pa.types.is_null(kind):
            return Cells.from_objects(column.to_pylist())
        values, codes = _dictionary(column)
        return Cells(values, codes, is_nominal and not pa.types.is_timestamp(kind))

    @staticmethod
    def from_column(column: RawColumn) -> "Cells":
        if not isinstance(column, list):
            return Cells.from_arrow(column)
        if any(isinstance(cell, list | np.ndarray) for cell in column[:_CELLS_TO_TRY]):
            with suppress(pa.ArrowException, TypeError):  # Spelling out vectors would be slow.
                return Cells.from_arrow(pa.array(column, from_pandas=True))
        return Cells.from_objects(column)

    @staticmethod
    def blank(count: int) -> "Cells":
        return Cells(pa.nulls(1, pa.string()), np.zeros(count, np.int32))

    @staticmethod
    def from_objects(cells: Iterable[object]) -> "Cells":
        """Make a column of Python values. If their types differ, `values` holds them as text."""
        cells = list(cells)
        if len(cells) > _CELLS_TO_TRY and set(map(type, cells)) <= {str, float, NoneType}:
            # Arrow is far quicker at text, and refuses any float but the NaN of a missing cell.
            with suppress(pa.ArrowException, UnicodeError):
                return Cells(*_dictionary(pa.array(cells, pa.string(), from_pandas=True)))

        # The type is part of the key, because Python takes 1, 1.0 and True for the same.
        places: dict[tuple[type, object], int] = {}
        keys = ((type(cell), cell) for cell in map(_simple, cells))
        codes = np.array([places.setdefault(key, len(places)) for key in keys], np.int32)
        values = [value for _, value in places]
        types = {kind for kind, _ in places} - {NoneType}
        if types <= {str}:
            return Cells(pa.array(values, pa.string()), codes)
        is_exact = all(abs(value) < 2**53 for value in values if isinstance(value, int))
        if types == {bool} or (types <= {int, float} and is_exact):
            return Cells(pa.array(values), codes)
        numbers = [float(value) if isinstance(value, int | float) else math.nan for value in values]
        texts = pa.array(map(as_text, values), pa.string())
        return Cells(texts, codes, typed_numbers=np.array(numbers))

    @staticmethod
    def from_numpy(cells: np.ndarray) -> "Cells":
        if cells.dtype.kind in "biufMm":
            return Cells.from_arrow(pa.array(cells.astype(cells.dtype.newbyteorder("="))))
        if cells.dtype.kind == "U":  # All of one type, so each distinct text is looked at once.
            cells = np.ascontiguousarray(cells, f"U{max(cells.itemsize // 4, 1)}")
            buffers = [None, pa.py_buffer(cells.view(np.uint8))]
            padded = pa.Array.from_buffers(pa.binary(cells.itemsize), len(cells), buffers)
            codes = padded.dictionary_encode().indices.to_numpy()
            # Codes are given out in order, so a text first occurs where their maximum rises.
            firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
            return Cells.from_objects(cells[firsts].tolist())[codes]
        return Cells.from_objects(cells.tolist())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        codes = self.codes[rows]
        kept = np.bincount(codes, minlength=len(self.values)) > 0
        numbers = None if self.typed_numbers is None else self.typed_numbers[kept]
        renumbered = (np.cumsum(kept, dtype=np.int32) - 1)[codes]
        return Cells(self.values.filter(kept), renumbered, self.is_nominal, numbers)

    def copy(self) -> "Cells":
        """The same cells without their cached parses, whose memory can then be freed."""
        return Cells(self.values, self.codes, self.is_nominal, self.typed_numbers)

    @property
    def is_text(self) -> bool:
        return self.type in TEXT_TYPES

    @property
    def distinct_count(self) -> int:
        """The number of distinct values, among which a blank counts as one."""
        return len(self.values)

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number as it is written, or NaN if it has none. Do not write to it."""
        return self.numerals.values[self.codes]

    @property
    def row_keys(self) -> np.ndarray:
        """An integer for each row, which is equal for equal cells."""
        return self.codes

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows that have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def texts(self) -> list[str]:
        """Each value as text, without spaces around it. Two values may then be equal."""
        # As a Python float, the float32 0.1 would be written 0.10000000149011612.
        is_narrow = self.type == pa.float32()
        values = self.values.to_numpy(False) if is_narrow else self.values.to_pylist()
        return list(map(as_text, values))

    @cached_property
    def numerals(self) -> Numerals:
        """Each value parsed as a number, where it is one."""
        return find_numerals(self.values, self.typed_numbers)

    @cached_property
    def plain_dates(self) -> PlainDates:
        """Each value parsed as a date, where it is written in a usual way."""
        return find_plain_dates(self.values)

    @cached_property
    def lists(self) -> list[list[str] | None]:
        """The items of each value that is a list."""
        return list(map(parse_list, self.texts))

    @cached_property
    def vectors(self) -> Vectors:
        """Each value as a list of numbers, where it is one."""
        if is_list(self.type):
            return Vectors.from_arrow(self.values)
        return Vectors.from_items(self.lists)

    @cached_property
    def holds_lists(self) -> bool:
        """Whether every filled cell is a list. Cells such as [none] alone do not show that."""
        if self.is_nominal or not self.is_text:
            return is_list(self.type)
        some = map(self.text_at, range(min(len(self.values), _CELLS_TO_TRY)))
        if any(parse_list(text) is None and not is_missing(text) for text in some):
            return False
        filled = [items for items, text in zip(self.lists, self.texts) if not is_missing(text)]
        return None not in filled and any(len(items or ()) != 1 for items in filled)

    @property
    def holds_vectors(self) -> bool:
        """Whether the lists are measurements. Whole numbers in lists of any length are labels."""
        if not self.holds_lists:
            return False
        vectors = self.vectors
        if self.is_text and vectors.lengths.tolist() != [len(items or ()) for items in self.lists]:
            return False
        return bool(vectors.common_length) or has_fractions(vectors.matrix)

    def matching(self, codes: list[str]) -> np.ndarray:
        """Mark the values that equal one of these codes, as numbers or else as text."""
        numbers = []
        words = set()
        for code in codes:
            if numeral := parse_numeral(code):
                numbers.append(numeral.value)
            else:
                words.add(code)
        found = np.isin(self.numerals.values, numbers)
        if words:
            found |= [text in words for text in self.texts]
        return found

    def blanked(self, codes: list[str]) -> "Cells":
        """A copy in which the cells that equal one of these codes are empty."""
        if not codes:
            return self
        found = self.matching(codes)
        if not found.any():
            return self
        numbers = self.typed_numbers
        if numbers is not None:
            numbers = np.where(found, np.nan, numbers)
        values = self.values.take(pa.array(np.arange(len(found)), mask=found))
        return Cells(values, self.codes, self.is_nominal, numbers)

    def text_counts(self) -> Counter[str]:
        totals = Counter(dict(zip(self.texts, self.counts.tolist())))
        if len(totals) == len(self.texts):
            return totals
        totals.clear()  # Several values have the same text.
        for text, count in zip(self.texts, self.counts.tolist()):
            totals[text] += count
        return totals

    def text_at(self, index: SupportsIndex) -> str:
        return as_text(self.values[int(index)].as_py())

    def row_texts(self) -> np.ndarray:
        return np.array(self.texts, object)[self.codes]

    def as_given(self) -> np.ndarray:
        """A value for each row, of its original type, with no spaces stripped and no rounding."""
        kind = self.type
        is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        if pa.types.is_floating(kind) or (is_whole and not self.values.null_count):
            return self.values.to_numpy(False)[self.codes]
        values = self.texts if is_list(kind) else self.values.to_pylist()
        objects = np.fromiter(values, object, len(self.values))
        if self.typed_numbers is not None:
            is_float = np.abs(self.typed_numbers) < 2**53
            is_float &= [text not in ("True", "False") for text in objects]
            objects[is_float] = self.typed_numbers[is_float]
        return objects[self.codes]


class NumericCells(Cells):
    """A column that its source typed as numbers, as a data frame or a Parquet file does.

    It needs no parsing, and measurements seldom repeat. So it keeps a number for each row, and
    finds its distinct `values` only if they are asked for.
    """

    def __init__(self, by_row: np.ndarray, kind: pa.DataType) -> None:
        self._by_row = by_row
        self.type = kind

    def __len__(self) -> int:
        return len(self._by_row)

    def __getitem__(self, rows: np.ndarray | slice) -> "NumericCells":
        return NumericCells(self._by_row[rows], self.type)

    def copy(self) -> "NumericCells":
        return NumericCells(self._by_row.copy(), self.type)

    @cached_property
    def values(self) -> pa.Array:
        return self._values_and_codes[0]

    @cached_property
    def codes(self) -> np.ndarray:  # type: ignore[override]
        return self._values_and_codes[1]

    @cached_property
    def _values_and_codes(self) -> tuple[pa.Array, np.ndarray]:
        return _dictionary(pa.array(self._by_row, from_pandas=True))

    @cached_property
    def distinct_count(self) -> int:
        ordered = np.sort(self.row_keys)
        return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))

    @property
    def numbers(self) -> np.ndarray:
        return self._by_row.astype(np.float64, copy=False)

    @property
    def row_keys(self) -> np.ndarray:
        if self._by_row.dtype.kind == "f":
            return self.numbers.view(np.int64)
        return self._by_row.astype(np.int64, copy=False)

    def as_given(self) -> np.ndarray:
        return self._by_row.copy()


def _dictionary(column: ArrowColumn) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in the order in which they first occur, and each row's index in them."""
    encoded = combined(pc.dictionary_encode(column, "encode"))
    return encoded.dictionary, encoded.indices.to_numpy()


def _is_vector_type(kind: pa.DataType) -> bool:
    items = kind.value_type if is_list(kind) else pa.null()
    return pa.types.is_floating(items) or pa.types.is_integer(items)


def _simple(cell: object) -> bool | int | float | str | None:
    """Reduce Python's many types to these four. Any missing value becomes None."""
    if isinstance(cell, str):
        return cell.encode(errors="backslashreplace").decode() if not cell.isascii() else str(cell)
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int):
        return cell
    if isinstance(cell, Real | Decimal):
        return None if math.isnan(cell) else float(cell)
    return as_text(cell) or None


class Tally(Counter[str]):
    """Counts the cells of a column that have some trait, and keeps the first example of each.

    A trait is a word such as "comma" or "unseen". The counts add up over the chunks of a file.
    """

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def note(self, trait: str, cells: Cells, shown_by: np.ndarray) -> None:
        """Count the rows whose values are marked in `shown_by`, a mask over `cells.values`."""
        if shown_by.any():
            self[trait] += int(cells.counts[shown_by].sum())
            self.examples.setdefault(trait, cells.text_at(int(shown_by.argmax())))
