"""Keeping what a column of numbers says besides its numbers, as in "refused" or "<5".

The column itself reads the first as missing and the second as 5. If other cells are read in the
same way, the model could not tell them apart, so such a text gets a yes/no column of its own.
"""

import msgspec
import numpy as np
import pyarrow.compute as pc

from densefit.data.cells import Cells, NumericCells
from densefit.data.numerals import LIMIT
from densefit.data.spelling import is_blank
from densefit.features.tables import privacy
from densefit.features.tables.columns import Boolean, Number

_MOST_INDICATORS = 10


class Indicator(Boolean, frozen=True, kw_only=True, tag="indicator"):
    """Whether the cell in a column of numbers holds one particular text."""

    column: str
    text: str

    @property
    def source(self) -> str:
        return self.column

    def cells_in(self, source: Cells) -> Cells:
        return Cells.from_numpy(_rows_with(self.text, source))

    def encode_plain(self, cell: object) -> float | None:
        if is_blank(cell) or isinstance(cell, int | float):
            return 0.0
        return None


def with_indicators(column: Number, cells: Cells, groups: np.ndarray) -> list[Number | Indicator]:
    """The column, followed by an indicator for each of the commonest texts that it would lose."""
    if not cells.is_text or privacy.is_personal_header(column.name):
        return [column]
    texts = _texts_to_keep(column, cells, groups)[:_MOST_INDICATORS]
    columns: list[Number | Indicator] = [msgspec.structs.replace(column, indicated=tuple(texts))]
    for text in texts:
        name = f"{column.name}[{text}]"
        columns.append(Indicator(name, has_gaps=False, column=column.name, text=text))
    return columns


def _texts_to_keep(column: Number, cells: Cells, groups: np.ndarray) -> list[str]:
    """Like a category's name, a text is stored only if it is common and impersonal."""
    is_limit = pc.match_substring_regex(cells.values, LIMIT).fill_null(False).to_numpy(False)
    values = column.format.read(cells)
    is_odd = is_limit | (cells.numerals.is_filled & np.isnan(values))
    if not is_odd.any():
        return []
    is_common = privacy.count_sources(cells.codes, groups) >= privacy.least_sources(groups)
    rows_by_text = cells.text_counts()

    kept = set()
    for place in np.flatnonzero(is_odd & is_common):
        text = cells.text_at(place)
        is_read_alike = np.isclose(values, values[place], rtol=0, atol=0, equal_nan=True)
        is_lost = cells.counts[is_read_alike].sum() > rows_by_text[text]
        if is_lost and not privacy.has_identifier(text):
            kept.add(text)
    if privacy.may_name_people(kept):
        return []
    return sorted(kept, key=lambda text: (-rows_by_text[text], text))


def _rows_with(text: str, cells: Cells) -> np.ndarray:
    if isinstance(cells, NumericCells):
        return np.zeros(len(cells), bool)
    return np.array([written == text for written in cells.texts], bool)[cells.codes]
