"""Excel and OpenDocument sheets. Their numbers, booleans and dates stay typed."""

import io
from collections.abc import Iterator

from densefit.data.adapter import TableFile
from densefit.data.spelling import as_text
from densefit.data.table import ROW_NUMBERS, TableBatch
from densefit.data.tables.extent import extent_read_on_demand, extents_read_on_opening
from densefit.data.tables.layout import ROWS_TO_JUDGE, find_layout
from densefit.support.errors import DensefitError, listing


class Workbook(TableFile):
    """One sheet of a workbook, as one batch: the first visible sheet, unless `--sheet` is given."""

    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    delimiter = "\t"  # Text in a sheet is read as it would be if the sheet were saved with tabs.

    def batches(self) -> Iterator[TableBatch]:
        rows = self._read_sheet()
        first_rows = [list(map(as_text, row)) for row in rows[:ROWS_TO_JUDGE]]
        layout = find_layout(first_rows, self.options, self.template)
        self.notes.merge(layout.notes)

        def is_data(row: list) -> bool:
            is_header = layout.header and all(as_text(a) == b for a, b in zip(row, layout.header))
            return any(map(as_text, row)) and not is_header

        body = {number: row for number, row in enumerate(rows[layout.start :], 1) if is_data(row)}
        if body:
            yield {
                name: [None if row[index] == "" else row[index] for row in body.values()]
                for index, name in enumerate(layout.names)
                if name
            } | {ROW_NUMBERS: list(body)}

    def _read_sheet(self) -> list[list]:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

        content = self.file.read()
        for extent in extents_read_on_opening(content):
            extent.check()
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        name = self.options.sheet or (shown or workbook.sheet_names)[0]
        if name not in workbook.sheet_names:
            raise DensefitError(f"there is no sheet {name!r}, only {listing(workbook.sheet_names)}")
        if len(shown) > 1 and not self.options.sheet:
            self.notes.warn(
                f"Read the first of {len(shown)} sheets, {name!r}; --sheet picks another"
            )
        extent_read_on_demand(content, name).check()
        return workbook.get_sheet_by_name(name).to_python()
