"""`TableReader`, which parses the cells of a table. A file, a frame and one record all use it."""

from collections.abc import Iterable, Sequence

import numpy as np

from densefit.data.cells import Cells, NumericCells, Tally
from densefit.data.options import Dialect
from densefit.data.raw_dataset import Inputs
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.tables.columns import Number, Text
from densefit.features.tables.inference import AnyColumn
from densefit.support.errors import DensefitError, listing

# Cells with only these traits are unambiguous, whatever the rest of their file holds.
_BEYOND_DOUBT = {"readable", "point", "comma"}


class TableReader:
    """Parses cells as training did, until one is ambiguous, such as 1,234 or 03/04/2025.

    It then surveys the whole file once, so that the result does not depend on where chunks begin.
    """

    def __init__(self, columns: Sequence[AnyColumn], chunks: Iterable[Inputs]) -> None:
        self._columns = columns
        self._chunks = chunks
        self._has_surveyed = False
        self._surprises = [Tally() for _ in columns]

    def encode(self, inputs: Inputs) -> Encoded:
        assert isinstance(inputs, Table)
        all_cells = cells_for(self._columns, inputs)
        if not self._has_surveyed and self._is_ambiguous(all_cells):
            self._adopt_formats_of_file(inputs.dialect)
        by_column = np.empty((len(self._columns), inputs.shape[0]))
        bags = {}
        for place, cells in enumerate(all_cells):
            column = self._columns[place]
            by_column[place] = column.encode(cells, self._surprises[place])
            if isinstance(column, Text):
                bags[place] = column.bags(cells)
        return Encoded(by_column.T.copy(), bags)

    def notices(self) -> list[str]:
        """A column of lists gets one notice, for the first of its items that has any findings."""
        by_source: dict[str, str] = {}
        for column, surprises in zip(self._columns, self._surprises):
            if not surprises.examples:
                continue
            findings = column.findings(surprises)
            if findings and column.source not in by_source:
                by_source[column.source] = f"Column {column.name!r} has {', and '.join(findings)}"
        return list(by_source.values())

    def training_notices(self) -> list[str]:
        for surprises in self._surprises:
            # These categories were too rare to be kept, and a notice would put one in the report.
            del surprises["unseen"]
            # The schema may have been fitted to a sample, which lacked these.
            del surprises["far"]
            del surprises["missing"]
        return self.notices()

    @property
    def has_unreadable_cells(self) -> bool:
        """Whether any cell failed to parse, and was taken as missing."""
        return any(surprises["unreadable"] for surprises in self._surprises)

    def _is_ambiguous(self, all_cells: list[Cells]) -> bool:
        for column, cells in zip(self._columns, all_cells):
            if isinstance(column, Number) and isinstance(cells, NumericCells):
                continue
            evidence = Tally()
            column.survey(cells, evidence)
            if not _BEYOND_DOUBT.issuperset(evidence):
                return True
        return False

    def _adopt_formats_of_file(self, dialect: Dialect) -> None:
        """Survey all the chunks for how their file writes each column."""
        evidence = [Tally() for _ in self._columns]
        for table in self._chunks:
            assert isinstance(table, Table)
            all_cells = cells_for(self._columns, table)
            for column, cells, tally in zip(self._columns, all_cells, evidence):
                column.survey(cells, tally)
        self._columns = [
            column.for_file(tally, dialect) for column, tally in zip(self._columns, evidence)
        ]
        self._has_surveyed = True
        self._chunks = ()  # They may hold on to rows, and are not needed again.


def cells_for(columns: Sequence[AnyColumn], table: Table) -> list[Cells]:
    """The cells that each of these columns reads."""
    by_source = {}
    absent = []
    for source in dict.fromkeys(column.source for column in columns):
        cells = table.cells(source)
        if cells is None:
            absent.append(source)
        else:
            by_source[source] = cells
    if absent:
        raise DensefitError(
            f"the model needs columns that are missing: {listing(absent)}{table.hint}"
        )
    return [column.cells_in(by_source[column.source]) for column in columns]
