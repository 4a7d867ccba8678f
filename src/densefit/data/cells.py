"""The cells of one column, dictionary-encoded, with the type that their source gave them."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Self, SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.arrow_types import ArrowColumn, combined, decoded, is_list, plain
from densefit.data.batches import RawColumn
from densefit.data.lists import Vectors, parse_list
from densefit.data.numerals import Numerals, find_numerals, parse_numeral
from densefit.data.spelling import as_text, is_missing

_CELLS_TO_TRY = 20


@dataclass(frozen=True)
class Cells:
    """A column as its distinct `values`, and for each row the index of its value in `codes`.

    Parsing is slow and values repeat, so callers work on `values` and then index the result with
    `codes` to get a result for each row.
    """

    values: pa.Array
    codes: np.ndarray
    is_nominal: bool = False  # Whether the source declared the column to be categorical.
    # If the column mixes text with typed numbers: the number for each value, or NaN if it is text.
    typed_numbers: np.ndarray | None = None

    @classmethod
    def from_arrow(cls, column: ArrowColumn) -> Self:
        is_nominal = pa.types.is_dictionary(column.type)
        column = decoded(column) if is_nominal else plain(column)
        if _is_vector_type(column.type):
            # Vectors seldom repeat, so each row keeps its own.
            return cls(combined(column), np.arange(len(column), dtype=np.int32))
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            return cls.from_objects(column.to_pylist())
        encoded = combined(pc.dictionary_encode(column, "encode"))
        is_nominal &= not pa.types.is_timestamp(column.type)
        return cls(encoded.dictionary, encoded.indices.to_numpy(), is_nominal)

    @classmethod
    def from_column(cls, column: RawColumn) -> Self:
        if not isinstance(column, list):
            return cls.from_arrow(column)
        if any(isinstance(cell, list | np.ndarray) for cell in column[:_CELLS_TO_TRY]):
            with suppress(pa.ArrowException, TypeError):  # Spelling out vectors would be slow.
                return cls.from_arrow(pa.array(column, from_pandas=True))
        return cls.from_objects(column)

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(pa.nulls(1, pa.string()), np.zeros(count, np.int32))

    @classmethod
    def from_objects(cls, cells: Iterable[object]) -> Self:
        """Make a column of Python values. If their types differ, `values` holds them as text."""
        indices: dict[tuple[type, object], int] = {}
        simple = (_simple(cell) for cell in cells)
        codes = np.array([indices.setdefault((type(c), c), len(indices)) for c in simple], np.int32)
        values = [value for _, value in indices]
        types = {kind for kind, _ in indices} - {type(None)}
        is_exact = all(abs(value) < 2**53 for value in values if isinstance(value, int))
        if types <= {str} or types == {bool} or (types <= {int, float} and is_exact):
            return cls(pa.array(values, None if types else pa.string()), codes)
        numbers = [float(v) if isinstance(v, int | float) else math.nan for v in values]
        return cls(pa.array(map(as_text, values), pa.string()), codes, False, np.array(numbers))

    @classmethod
    def from_numpy(cls, cells: np.ndarray) -> Self:
        if cells.dtype.kind in "biufMm":
            return cls.from_arrow(pa.array(cells.astype(cells.dtype.newbyteorder("="))))
        if cells.dtype.kind == "U":  # All of one type, so each distinct text is looked at once.
            cells = np.ascontiguousarray(cells, f"U{max(cells.itemsize // 4, 1)}")
            buffers = [None, pa.py_buffer(cells.view(np.uint8))]
            padded = pa.Array.from_buffers(pa.binary(cells.itemsize), len(cells), buffers)
            codes = padded.dictionary_encode().indices.to_numpy()
            # Codes are given out in order, so a text first occurs where their maximum rises.
            firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
            return cls.from_objects(cells[firsts].tolist())[codes]
        return cls.from_objects(cells.tolist())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        codes = self.codes[rows]
        kept = np.bincount(codes, minlength=len(self.values)) > 0
        numbers = None if self.typed_numbers is None else self.typed_numbers[kept]
        renumbered = (np.cumsum(kept, dtype=np.int32) - 1)[codes]
        return type(self)(self.values.filter(kept), renumbered, self.is_nominal, numbers)

    @property
    def is_text(self) -> bool:
        return self.values.type in (pa.string(), pa.large_string())

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows that have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def texts(self) -> list[str]:
        """Each value as text, without spaces around it. Two values may then be equal."""
        # As a Python float, the float32 0.1 would be written 0.10000000149011612.
        is_narrow = self.values.type == pa.float32()
        values = self.values.to_numpy(False) if is_narrow else self.values.to_pylist()
        return list(map(as_text, values))

    @cached_property
    def numerals(self) -> Numerals:
        """Each value parsed as a number, where it is one."""
        return find_numerals(self.values, self.typed_numbers)

    @cached_property
    def lists(self) -> list[list[str] | None]:
        """The items of each value that is a list."""
        return list(map(parse_list, self.texts))

    @cached_property
    def vectors(self) -> Vectors:
        """Each value as a list of numbers, where it is one."""
        if is_list(self.values.type):
            return Vectors.from_arrow(self.values)
        return Vectors.from_items(self.lists)

    @cached_property
    def holds_lists(self) -> bool:
        """Whether every filled cell is a list. Cells such as [none] alone do not show that."""
        if is_list(self.values.type) or self.is_nominal or not self.is_text:
            return is_list(self.values.type)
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
        return bool(vectors.common_length) or vectors.has_fractions

    def matching(self, codes: list[str]) -> np.ndarray:
        """Mark the values that equal one of these codes, as numbers or else as text."""
        numerals = {code: parse_numeral(code) for code in codes}
        found = np.isin(
            self.numerals.values, [numeral.value for numeral in numerals.values() if numeral]
        )
        if words := {code for code, numeral in numerals.items() if not numeral}:
            found |= [text in words for text in self.texts]
        return found

    def blanked(self, codes: list[str]) -> Self:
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
        return type(self)(values, self.codes, self.is_nominal, numbers)

    def text_counts(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for text, count in zip(self.texts, self.counts.tolist()):
            totals[text] += count
        return totals

    def text_at(self, index: SupportsIndex) -> str:
        return as_text(self.values[int(index)].as_py())

    def row_texts(self) -> np.ndarray:
        return np.array(self.texts, object)[self.codes]

    def as_given(self) -> np.ndarray:
        """A value for each row, of its original type, with no spaces stripped and no rounding."""
        kind = self.values.type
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
        super().__init__()
        self.examples: dict[str, str] = {}

    def note(self, trait: str, cells: Cells, shown_by: np.ndarray) -> None:
        """Count the rows whose values are marked in `shown_by`, a mask over `cells.values`."""
        if shown_by.any():
            self[trait] += int(cells.counts[shown_by].sum())
            self.examples.setdefault(trait, cells.text_at(int(shown_by.argmax())))
