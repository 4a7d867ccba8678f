"""The files of Stata, SPSS and SAS, with their value labels and their codes for missing values."""

import codecs
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.adapter import TableFile
from densefit.data.batches import RawColumn, TableBatch, rows_per_batch
from densefit.data.spelling import as_text
from densefit.support.errors import DensefitError, import_extra, listing

if TYPE_CHECKING:
    from pyreadstat import metadata_container as Metadata

# A pattern for a column's display format, the unit that such a column counts, and from when.
_STATA_DATES = [
    (r"%-?t[cC]", "ms", "1960"),
    (r"%-?t?d", "D", "1960"),
    (r"%-?tm", "M", "1960"),
    (r"%-?tq", "3M", "1960"),
]
_SPSS_DATES = [(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", "s", "1582-10-14")]
_SAS_DATES = [
    (r"DATETIME|(DATE|MDY)AMPM|DTDATE|NLDATM|\w+8601D[TNZ]", "s", "1960"),
    (r"(NL|WEEK|WORD)?DAT[EX]|DDMMYY|MM(DD)?YY|YY(MM|MON|Q)|MONYY|\w+8601DA", "D", "1960"),
]
_FORMATS = {
    ".dta": ("read_dta", _STATA_DATES),
    ".sav": ("read_sav", _SPSS_DATES),
    ".zsav": ("read_sav", _SPSS_DATES),
    ".por": ("read_por", _SPSS_DATES),
    ".sas7bdat": ("read_sas7bdat", _SAS_DATES),
    ".xpt": ("read_xport", _SAS_DATES),
}
# To reach a later row of a compressed file, pyreadstat starts from the top, so batches are large.
_USUAL_BATCHES_AT_ONCE = 10
# With more values than this, SPSS itself takes numbers for a measurement.
_MOST_NOMINAL_VALUES = 24


class StatisticalFile(TableFile):
    """A column of codes is read as its labels, and a value that is declared missing as a blank."""

    suffixes = tuple(_FORMATS)

    def batches(self) -> Iterator[TableBatch]:
        for columns in self._chunks():
            yield {name: self._column(name, cells) for name, cells in columns.items()}

    def _read(self, **settings: object) -> tuple[dict[str, list[object]], "Metadata"]:
        reader = getattr(import_extra("pyreadstat", "stats"), _FORMATS[self.file.suffix][0])
        if self.options.encoding and self.file.suffix != ".por":  # That format names its letters.
            settings["encoding"] = codecs.lookup(self.options.encoding).name
        file = str(self.path) if self.file.is_plain else io.BytesIO(self._unpacked)
        try:
            # pyreadstat's own conversion wraps durations at 24 hours, and misses many dates.
            return reader(file, output_format="dict", disable_datetime_conversion=True, **settings)
        except UnicodeDecodeError:
            raise DensefitError("its text is not UTF-8; give its --encoding") from None

    @cached_property
    def _unpacked(self) -> bytes:
        return self.file.read()

    @cached_property
    def _about(self) -> "Metadata":
        return self._read(metadataonly=True)[1]

    def _chunks(self, names: list[str] | None = None) -> Iterator[dict[str, list[object]]]:
        size = _USUAL_BATCHES_AT_ONCE * rows_per_batch(len(self._about.column_names))
        for start in count(0, size):
            columns, _ = self._read(row_offset=start, row_limit=size, usecols=names)
            if rows := len(next(iter(columns.values()), ())):
                yield columns
            if rows < size or start + rows == self._about.number_rows:
                return

    def _column(self, name: str, cells: list[object]) -> RawColumn:
        labels = self._labels.get(name, {})
        if self.template.blanks_labelled_numbers and not labels.keys().isdisjoint(cells):
            return [labels.get(cell, cell) for cell in cells]
        column = pa.array(cells, from_pandas=True)
        shown_as = self._about.original_variable_types.get(name) or ""
        if re.fullmatch(r"%tcHH:MM(:SS)?", shown_as):  # Stata's time of day, in milliseconds.
            return pc.divide(column.cast(pa.float64()), 1000)
        if name in self.template.number_columns and not pa.types.is_string(column.type):
            return column
        for pattern, unit, origin in _FORMATS[self.file.suffix][1]:
            if re.match(pattern, shown_as):
                return _dates(column.cast(pa.float64()).to_numpy(False), unit, origin)
        if name not in self._coded:
            return column
        if labels:
            column = pa.array([labels.get(cell, as_text(cell)) or None for cell in cells])
        # Codes without a label must not pass for quantities.
        return column if self._coded[name] <= labels.keys() else column.dictionary_encode()

    @cached_property
    def _coded(self) -> dict[str, set[object]]:
        """The columns whose values stand for categories, each with its distinct values."""
        nominal = [
            name
            for name, measure in self._about.variable_measure.items()
            if measure == "nominal" and self._about.readstat_variable_types[name] != "string"
        ]
        numeric = {*self.template.number_columns, *(self.options.numeric or ())}
        names = [name for name in {*self._labels, *nominal} if name not in numeric]
        values: dict[str, set[object]] = defaultdict(set)
        for columns in self._chunks(names) if names else ():
            for name, cells in columns.items():
                values[name].update(cell for cell in cells if cell is not None and cell == cell)
        coded = {name: values[name] for name in names if self._is_coded(name, values[name])}
        if mixed := sorted(n for n in names if n not in coded and self._labels_in(n, values[n])):
            self.notes.warn(
                f"Read {listing(mixed)} as numbers, since only a few values have labels; if one "
                "of those means no answer, give it to --missing"
            )
        return coded

    def _is_coded(self, name: str, values: set[object]) -> bool:
        """A measurement may have labels for a few values, such as the ends of a scale."""
        if name not in self._labels:
            is_whole = all(value % 1 == 0 for value in values)  # type: ignore[operator]
            return is_whole and len(values) <= _MOST_NOMINAL_VALUES
        is_input = name in self.template.columns and name not in self.template.targets
        is_text = self._about.readstat_variable_types[name] == "string"
        if is_input or is_text or name in (self.options.categorical or ()):
            return True
        return 2 * len(self._labels_in(name, values)) >= len(values)

    def _labels_in(self, name: str, values: set[object]) -> set[object]:
        return values.intersection(self._labels.get(name, ()))

    @cached_property
    def _labels(self) -> Mapping[str, Mapping[object, str]]:
        """SAS keeps its value labels in a second file, under the name of each column's format."""
        if self.file.suffix == ".sas7bdat":
            for path in self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat"):
                if path.exists():
                    _, catalog = import_extra("pyreadstat", "stats").read_sas7bcat(str(path))
                    formats = self._about.variable_to_label
                    labels = catalog.value_labels
                    return {name: labels[key] for name, key in formats.items() if key in labels}
        by_column = self._about.variable_value_labels
        return {name: dict(labels.items()) for name, labels in by_column.items()}


def _dates(numbers: np.ndarray, unit: str, origin: str) -> pa.Array:
    if unit == "s":  # Seconds may have fractions.
        numbers = np.round(numbers * 1e6)
        unit = "us"
    moments = np.datetime64(origin) + np.floor(numbers).astype(f"timedelta64[{unit}]")
    return pa.array(moments.astype("datetime64[us]"))
