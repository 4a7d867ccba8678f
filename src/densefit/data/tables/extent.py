"""Refusing a sheet whose filled cells lie too far apart.

Calamine allocates the whole rectangle around a sheet's filled cells, and aborts the process if
that fails. So the rectangle is measured first.
"""

from dataclasses import dataclass, field
from string import ascii_uppercase

from densefit.support import limits
from densefit.support.errors import DensefitError

_BYTES_PER_CELL = 40  # Calamine's cell takes 32, and its place in a Python list takes 8.
_HARMLESS_CELLS = 2**22  # About 170 MB.
_MOST_PADDING = 4  # A table may have an empty row and column beside each filled one.


@dataclass
class Extent:
    """The rows and columns of one sheet that have a filled cell. Both count from 0."""

    sheet: str
    last_column_by_row: dict[int, int] = field(default_factory=dict)
    last_row_by_column: dict[int, int] = field(default_factory=dict)

    def add(self, row: int, column: int) -> None:
        self.last_column_by_row[row] = column
        self.last_row_by_column[column] = row

    def add_block(self, rows: range, columns: range) -> None:
        self._check_size(len(rows) * len(columns))
        self.last_column_by_row |= dict.fromkeys(rows, columns.stop - 1)
        self.last_row_by_column |= dict.fromkeys(columns, rows.stop - 1)

    def check(self) -> None:
        rows, columns = self.last_column_by_row, self.last_row_by_column
        if not rows:
            return
        height, width = max(rows) - min(rows) + 1, max(columns) - min(columns) + 1
        if height * width > max(_HARMLESS_CELLS, _MOST_PADDING * len(rows) * len(columns)):
            lowest, rightmost = (max(rows), rows[max(rows)]), (columns[max(columns)], max(columns))
            stray = lowest if height / len(rows) >= width / len(columns) else rightmost
            raise DensefitError(
                f"cell {cell_name(*stray)} of sheet {self.sheet!r} lies far from the others, and "
                f"stretches the sheet to {height * width:,} cells; delete it, even if it looks "
                "blank, or save the table as CSV"
            )
        self._check_size(height * width)

    def _check_size(self, cells: int) -> None:
        if cells > _HARMLESS_CELLS:
            what = f"sheet {self.sheet!r}, with {cells:,} cells,"
            limits.UNPACKED.check(_BYTES_PER_CELL * cells, what)
            limits.check_memory(_BYTES_PER_CELL * cells, what, "save the table as CSV")


def cell_name(row: int, column: int) -> str:
    """Such as "AA3", for row 2 and column 26."""
    letters = ""
    while column >= 0:
        letters, column = ascii_uppercase[column % 26] + letters, column // 26 - 1
    return f"{letters}{row + 1}"
