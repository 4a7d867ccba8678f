"""Excel and OpenDocument sheets, read as they are shown. Numbers, booleans and dates stay typed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from densefit.data.adapter import TableFile
from densefit.data.batches import ROW_NUMBERS, Columns, TableBatch
from densefit.data.spelling import as_text
from densefit.data.tables.cell_formats import formatted_cells
from densefit.data.tables.extent import extent_read_on_demand, extents_read_on_opening
from densefit.data.tables.layout import (
    ROWS_TO_JUDGE,
    find_layout,
    find_remarks,
)
from densefit.data.tables.totals import without_totals
from densefit.support.errors import DensefitError, listing

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Grid = list[list[object]]


class Workbook(TableFile):
    """One sheet of a workbook, as one batch: the first visible sheet, unless `--sheet` is given."""

    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    delimiter = "\t"  # Text in a sheet is read as it would be if the sheet were saved with tabs.

    def batches(self) -> Iterator[TableBatch]:
        rows, rows_above = self._sheet
        first_rows = [list(map(as_text, row)) for row in rows[:ROWS_TO_JUDGE]]
        layout = find_layout(first_rows, self.options, self.template, rows_above)
        self.notes.merge(layout.notes)
        body = rows[layout.start :]
        first_line = rows_above + layout.start + 1
        texts = [list(map(as_text, row)) for row in body]
        is_blank = np.array([not any(row) for row in texts], bool)
        is_header = np.array([row == layout.header for row in texts], bool)
        is_lone = np.array([_has_one_text(row) for row in texts], bool)
        is_remark = find_remarks(is_lone, is_blank, is_header, first_line, self.notes)
        kept = np.flatnonzero(~(is_blank | is_header | is_remark)).tolist()
        columns: Columns = {
            name: [None if body[row][index] == "" else body[row][index] for row in kept]
            for index, name in enumerate(layout.names)
            if name
        }
        if not kept:
            return
        columns[ROW_NUMBERS] = [row + 1 for row in kept]
        if self.options.all_rows:
            yield columns
        else:
            yield from without_totals(
                lambda: iter([columns]), lambda row: first_line - 1 + row, self.notes
            )

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            with super().naming_errors():
                yield
        except DensefitError as error:
            raise DensefitError(str(error).removesuffix(self.hint) + self.hint) from None

    @cached_property
    def _sheet(self) -> tuple[Grid, int]:
        """The rows from the first filled cell on, and the number of empty rows above them."""
        from python_calamine import (
            CalamineWorkbook,
            MergedCellsNotSupported,
            SheetTypeEnum,
            SheetVisibleEnum,
        )

        content = self.file.read()
        for extent in extents_read_on_opening(content):
            extent.check()
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [info for info in workbook.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
        names = [info.name for info in sheets]
        shown = [info.name for info in sheets if info.visible == SheetVisibleEnum.Visible]
        name = self.options.sheet or (shown or names)[0]
        if name not in names:
            raise DensefitError(f"there is no sheet {name!r}, only {listing(names)}")
        if others := [other for other in shown if other != name and not self.options.sheet]:
            self.hint = f". That is sheet {name!r}; --sheet picks another: {listing(others)}"
            self.notes.warn(
                f"Read the first of {len(shown)} sheets, {name!r}; --sheet picks another"
            )
        extent_read_on_demand(content, name).check()
        try:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:  # calamine cannot read those of OpenDocument.
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows: Grid = list(map(list, sheet.to_python()))
        top, left = sheet.start or (0, 0)
        for (row, column), spell in formatted_cells(content, name).items():
            cells = rows[row - top] if 0 <= row - top < len(rows) else []
            cell = cells[column - left] if 0 <= column - left < len(cells) else None
            if isinstance(cell, int | float) and not isinstance(cell, bool):
                cells[column - left] = spell(cell)
        _fill_merged_cells(rows, sheet)
        return rows, top


def _has_one_text(row: list[str]) -> bool:
    """Whether one text, perhaps in merged cells, stands in an otherwise empty row."""
    return len(set(row) - {""}) == 1 and row.count("") > 1


def _fill_merged_cells(rows: Grid, sheet: "CalamineSheet") -> None:
    """A merged cell shows its value in all of its rows and columns, but stores it in the first."""
    top, left = sheet.start or (0, 0)
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges or ():
        down = range(len(rows))[max(first_row - top, 0) : max(last_row - top + 1, 0)]
        across = range(sheet.width)[max(first_column - left, 0) : max(last_column - left + 1, 0)]
        for row, column in product(down, across):
            rows[row][column] = rows[down[0]][across[0]]
