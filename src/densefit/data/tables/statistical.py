"""The files of Stata, SPSS and SAS, with their value labels and their codes for missing values."""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

import pyarrow as pa

from densefit.data.adapter import TableFile
from densefit.data.batches import RawColumn, TableBatch, rows_per_batch
from densefit.support.errors import import_extra

_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
# To reach a later row of a compressed file, pyreadstat starts from the top, so batches are large.
_USUAL_BATCHES_AT_ONCE = 10

ValueLabels = Mapping[object, str]


class StatisticalFile(TableFile):
    """A labelled value is read as its label, and a value that is declared missing as a blank."""

    suffixes = tuple(_READERS)

    def batches(self) -> Iterator[TableBatch]:
        reader = getattr(import_extra("pyreadstat", "stats"), _READERS[self.file.suffix])
        content = None if self.file.is_plain else self.file.read()

        def read(**options: int) -> tuple:
            file = io.BytesIO(content) if content else str(self.path)
            return reader(file, output_format="dict", **options)

        _, about = read(metadataonly=True)
        labels = about.variable_value_labels or self._labels_in_catalog(about.variable_to_label)
        size = _USUAL_BATCHES_AT_ONCE * rows_per_batch(about.number_columns)
        for start in count(0, size):
            columns, _ = read(row_offset=start, row_limit=size)
            if rows := len(next(iter(columns.values()), ())):
                yield {
                    name: _column(list(cells), labels.get(name), about.variable_measure.get(name))
                    for name, cells in columns.items()
                }
            if rows < size or start + rows == about.number_rows:
                return

    def _labels_in_catalog(self, formats: Mapping[str, str]) -> dict[str, ValueLabels]:
        """SAS keeps its value labels in a second file, under the name of each column's format."""
        catalogs = (self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat"))
        for path in catalogs if self.file.suffix == ".sas7bdat" else ():
            if path.exists():
                _, about = import_extra("pyreadstat", "stats").read_sas7bcat(str(path))
                return {name: about.value_labels.get(each, {}) for name, each in formats.items()}
        return {}


def _column(cells: list[object], labels: ValueLabels | None, measure: str | None) -> RawColumn:
    if labels:
        cells = [labels.get(cell, cell) for cell in cells]
    with suppress(pa.ArrowException):  # It fails if only some of the numbers have labels.
        column = pa.array(cells, from_pandas=True)
        # SPSS calls every column of strings nominal, even one of free text or of dates.
        is_coded = measure == "nominal" and pa.types.is_floating(column.type)
        return column.dictionary_encode() if is_coded else column
    return cells
