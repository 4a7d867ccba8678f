"""Images that are written out in a table: a column for each pixel, or all pixels in one cell."""

import math
import re
from typing import NamedTuple, Self

import numpy as np

from densefit.data.cells import NumericCells
from densefit.data.headings import words
from densefit.data.numbers import NumberFormat
from densefit.data.table import Table
from densefit.support.errors import DensefitError

_NUMBERED = re.compile(r"(?:pixel|pix|px)[_ .]?(\d+)", re.IGNORECASE)
_PLACED = re.compile(
    r"(?:(?:pixel|pix|px)_?)?(\d+)x(\d+)|(?:pixel|pix|px)_?(\d+)_(\d+)", re.IGNORECASE
)
_PACKED = re.compile(r"\[?\s*(?:[\d.]+[\s,]+){35,}[\d.]+\s*\]?")
_FEWEST_PIXELS = 16
_PICTURE_WORDS = {"pixel", "pixels", "image", "img", "picture"}


class PixelColumns(NamedTuple):
    """The columns that hold an image's pixels, in order, and the image's shape."""

    names: list[str]
    shape: tuple[int, int, int]

    @classmethod
    def find(cls, table: Table) -> Self | None:
        """Look for names such as pixel0 or 1x1, or for cells that hold a whole list of pixels."""
        numbered = []
        placed = []
        for name in table.columns:
            if match := _NUMBERED.fullmatch(name):
                numbered.append((int(match[1]), name))
            elif match := _PLACED.fullmatch(name):
                row, column = map(int, filter(None, match.groups()))
                placed.append((row, column, name))
        if shape := _square(len(numbered)):
            return cls([name for _, name in sorted(numbered)], shape)
        height = len({row for row, _, _ in placed})
        width = len({column for _, column, _ in placed})
        if len(placed) == height * width >= _FEWEST_PIXELS:
            return cls([name for _, _, name in sorted(placed)], (height, width, 1))
        for name, cells in table.columns.items():
            if isinstance(cells, NumericCells) or not len(cells):
                continue
            first = cells.text_at(cells.codes[0])
            if _PACKED.fullmatch(first) and (shape := _square(len(_split(first)))):
                return cls([name], shape)
        return None

    @property
    def are_packed(self) -> bool:
        return len(self.names) == 1

    @property
    def are_called_pixels(self) -> bool:
        """Whether a heading says that packed numbers are a picture, and not any other vector."""
        return self.are_packed and not _PICTURE_WORDS.isdisjoint(words(self.names[0]))

    def images(self, table: Table) -> np.ndarray:
        pixels = np.empty((table.shape[0], math.prod(self.shape)), np.float32)
        if self.are_packed:
            cells = table.columns[self.names[0]]
            for row, text in enumerate(cells.row_texts()):
                levels = _split(text) if _PACKED.fullmatch(text) else []
                if len(levels) != pixels.shape[1]:
                    raise DensefitError(
                        f"row {row + 1} of column {self.names[0]!r} is not {pixels.shape[1]} pixels"
                    )
                pixels[row] = levels
        else:
            for index, name in enumerate(self.names):
                pixels[:, index] = required_numbers(table, name)
        return pixels.reshape(-1, *self.shape)


def required_numbers(table: Table, name: str) -> np.ndarray:
    """A number for each row of a column in which none may be missing, such as pixels or weights."""
    cells = table.columns[name]
    dialect = table.dialect
    decimal = dialect.decimal or ("comma" if dialect.delimiter == ";" else "point")
    numbers = NumberFormat(decimal).read_rows(cells)
    if np.isnan(numbers).any():
        example = cells.text_at(cells.codes[np.isnan(numbers).argmax()])
        raise DensefitError(f"column {name!r} must hold numbers, but has {example!r}")
    return numbers.copy()


def _split(text: str) -> list[str]:
    return text.strip("[]").replace(",", " ").split()


def _square(count: int) -> tuple[int, int, int] | None:
    side = math.isqrt(count)
    return (side, side, 1) if side**2 == count >= _FEWEST_PIXELS else None
