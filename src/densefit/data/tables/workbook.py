"""Excel and OpenDocument sheets. Their numbers, booleans and dates stay typed."""

import io
from collections.abc import Iterator

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import Dialect, ReadOptions, Template
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.data.tables.filled_cells import extent_read_on_demand, extents_read_on_opening
from densefit.data.tables.layout import ROWS_TO_JUDGE, find_layout
from densefit.data.tables.packing import Packed
from densefit.support.errors import DensefitError, listing


def read_workbook(
    packed: Packed, options: ReadOptions, template: Template, _whole: bool
) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    content = packed.read()
    for extent in extents_read_on_opening(content):
        extent.check()
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    name = options.sheet or (shown or workbook.sheet_names)[0]
    if name not in workbook.sheet_names:
        raise DensefitError(f"there is no sheet {name!r}, only {listing(workbook.sheet_names)}")
    extent_read_on_demand(content, name).check()
    rows = workbook.get_sheet_by_name(name).to_python()
    layout = find_layout(
        [list(map(as_text, row)) for row in rows[:ROWS_TO_JUDGE]], options, template
    )
    if len(shown) > 1 and not options.sheet:
        layout.notes.warn(f"Read the first of {len(shown)} sheets, {name!r}; --sheet picks another")

    def is_data(row: list) -> bool:
        is_header = layout.header and all(as_text(a) == b for a, b in zip(row, layout.header))
        return any(map(as_text, row)) and not is_header

    body = {place: row for place, row in enumerate(rows[layout.start :], 1) if is_data(row)}
    columns = {
        name: Cells.from_objects(None if row[place] == "" else row[place] for row in body.values())
        for place, name in enumerate(layout.names)
        if name
    }
    if body:
        yield Table(columns, Dialect(delimiter="\t"), np.array(list(body)), layout.notes)
