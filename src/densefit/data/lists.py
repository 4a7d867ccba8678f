"""Cells that hold a list: a vector of numbers, or a set of labels.

A text file writes such a cell as [0.1, 0.2] or ['red', 'round'], and PostgreSQL as {red,round}.
These mean the same as a list in Parquet, in JSON or in a data frame.
"""

import ast
import re
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.spelling import is_missing
from densefit.support import limits

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ITEM = re.compile(rf"""({_QUOTED})|([^\s,'"][^,]*)""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_SPACED_NUMBERS = re.compile(r"[-+.\d\se]+|[-+.\d\senaif]*\d[-+.\d\senaif]*")


def parse_list(text: str) -> list[str] | None:
    """The items of a list, or None if this text is not one."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", text[1:-1])
    if "," not in inside and _SPACED_NUMBERS.fullmatch(inside):
        return inside.split()  # NumPy prints an array without commas.
    items = _ITEM.findall(inside)
    if any(bare[:1] in ("[", "{", ":") for _, bare in items):
        return None  # It is a list of lists, or a JSON object.
    return [_unquoted(quoted) if quoted else bare.strip() for quoted, bare in items]


def _unquoted(quoted: str) -> str:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(quoted) if "\\" in quoted else quoted[1:-1]
    return quoted[1:-1]


class Vectors(NamedTuple):
    """Lists of numbers, as a matrix with a row for each. Short rows are padded with NaN."""

    matrix: np.ndarray
    lengths: np.ndarray  # 0 for a cell that is empty, or is no list of numbers.

    @classmethod
    def from_arrow(cls, lists: pa.Array) -> Self:
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        return cls._padded(lists.flatten().to_numpy(False), lengths)

    @classmethod
    def from_items(cls, lists: list[list[str] | None]) -> Self:
        rows = [_numbers(items or []) for items in lists]
        return cls._padded(np.concatenate([[], *rows]), np.array(list(map(len, rows)), int))

    @classmethod
    def _padded(cls, numbers: np.ndarray, lengths: np.ndarray) -> Self:
        longest = int(lengths.max(initial=0))
        limits.COLUMNS.check(longest, "a list of numbers")
        dtype = np.result_type(numbers.dtype, np.float32)
        if (lengths == longest).all():
            return cls(numbers.astype(dtype, copy=False).reshape(len(lengths), longest), lengths)
        size = dtype.itemsize * len(lengths) * longest
        limits.check_memory(size, "a column of lists", "leave it out with --ignore")
        matrix = np.full((len(lengths), longest), np.nan, dtype)
        matrix[np.arange(longest) < lengths[:, None]] = numbers
        return cls(matrix, lengths)

    @property
    def common_length(self) -> int | None:
        """The length of all the lists that are not empty, if they agree."""
        distinct = np.unique(self.lengths[self.lengths > 0])
        return int(distinct[0]) if len(distinct) == 1 else None


def _numbers(items: list[str]) -> np.ndarray:
    with suppress(ValueError):
        return np.array(items, np.float64)
    with suppress(ValueError):
        return np.array(["nan" if is_missing(item) else item for item in items], np.float64)
    return np.empty(0)
