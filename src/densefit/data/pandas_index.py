"""What becomes of a pandas index, in a frame or in anything that pandas wrote.

A source yields each level of an index as a column with a special name. An index of dates then
becomes an ordinary column. Any other is left out, since it usually tells the order of the rows.
"""

import re

import pyarrow as pa

from densefit.data.batches import INDEX_PREFIX, Columns, RawColumn
from densefit.data.cells import Cells
from densefit.data.dates import looks_like_date
from densefit.data.options import ReadOptions, Template
from densefit.support.notices import Notes

UNNAMED_INDEX = "__index_level_0__"
# Arrow and Dask store a level that has no name like this, and other libraries pass the name on.
_UNNAMED = re.compile(r"__index_level_\d+__|__null_dask_index__")
_CELLS_TO_TRY = 20

# For each level, by its special name, the column that it becomes, or None if it is left out.
Levels = dict[str, str | None]


def is_index(name: str) -> bool:
    return name.startswith(INDEX_PREFIX) or bool(_UNNAMED.fullmatch(name))


def holds_dates(cells: RawColumn) -> bool:
    texts = [text for text in Cells.from_column(cells[:_CELLS_TO_TRY]).texts if text]
    return bool(texts) and all(map(looks_like_date, texts))


def with_levels(columns: Columns, levels: Levels) -> Columns:
    """Put the levels that are kept first, as `reset_index` does, and drop the others."""
    kept = {name: columns[key] for key, name in levels.items() if name}
    return kept | {name: cells for name, cells in columns.items() if name not in levels}


def index_levels(
    columns: Columns, options: ReadOptions, template: Template, notes: Notes, is_for_training: bool
) -> Levels:
    """Decide by a source's first batch which levels of its index are columns."""
    levels: Levels = {}
    for key in filter(is_index, columns):
        name = key.removeprefix(INDEX_PREFIX)
        cells = columns[key]
        levels[key] = None
        if name in columns and name != key:
            continue  # The index is a copy of a column.
        is_stored = getattr(cells, "type", None) != pa.null()  # Arrow does not store a range.
        if is_stored and name in (*template.columns, *_named_by_user(options)):
            levels[key] = name
            continue
        is_named = not _UNNAMED.fullmatch(name)
        if not is_named:
            name = "index"
        may_be_input = is_for_training or name in template.columns
        if may_be_input and name not in columns and holds_dates(cells):
            is_copy = any(cells == other for other in columns.values() if other is not cells)
            if not (is_copy and is_for_training):
                levels[key] = name
        elif is_for_training and is_named:
            notes.warn(f"Left out the index {name!r}; reset_index() makes it a column")
    return levels


def _named_by_user(options: ReadOptions) -> list[str | None]:
    names = [options.id_column, options.group_column, options.fold_column, options.time_column]
    for several in (options.targets, options.numeric, options.categorical, options.ignore):
        names.extend(several or ())
    return names
