"""Weka's format, which OpenML also uses. Its attributes declare their types."""

import datetime
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple, Self

import pyarrow as pa

from densefit.data.adapter import TableFile
from densefit.data.batches import TableBatch, rows_per_batch
from densefit.data.tables.text import open_text
from densefit.support.errors import DensefitError

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)\s*(.*)", re.IGNORECASE
)
_CELL = re.compile(rf"{_QUOTED}|[^\s,][^\t,]*")
_SPARSE_CELL = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]+)")
_WEIGHT = re.compile(r"(?<=.),\s*\{\s*([-+.\deE]+)\s*\}$")
_NUMERIC_KINDS = ("numeric", "real", "integer")
# Java's letters for the parts of a date, the longest first.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_PARTS |= {"dd": "%d", "d": "%d", "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S"}
_DATE_PARTS |= {"SSS": "%f", "a": "%p", "Z": "%z", "XXX": "%z", "EEE": "%a"}


class _Attribute(NamedTuple):
    name: str
    kind: str  # In lower case. A nominal attribute's is "nominal".
    default: str  # The cell that a sparse row leaves out.
    date_pattern: str

    @classmethod
    def parse(cls, line: str) -> Self:
        if not (match := _ATTRIBUTE.match(line)):
            raise DensefitError(f"cannot read the attribute {line!r}")
        name = _unquoted(match[1])
        kind = match[2].lower()
        if kind.startswith("{"):
            choices = _CELL.findall(match[2][1:-1])
            return cls(name, "nominal", choices[0] if choices else "?", "")
        default = "0" if kind in _NUMERIC_KINDS else "?"
        return cls(name, kind, default, _strptime_pattern(_unquoted(match[3])))

    def column(self, cells: tuple[str, ...]) -> pa.Array:
        texts = [None if cell.strip() == "?" else _unquoted(cell) for cell in cells]
        if self.kind == "date" and self.date_pattern:
            parse = datetime.datetime.strptime
            return pa.array([parse(text, self.date_pattern) if text else None for text in texts])
        column = pa.array(texts, pa.string())
        if self.kind == "nominal":
            return column.dictionary_encode()
        return column.cast(pa.float64()) if self.kind in _NUMERIC_KINDS else column


class Arff(TableFile):
    suffixes = (".arff",)

    def batches(self) -> Iterator[TableBatch]:
        with open_text(self.file, self.options, self.notes) as file:
            lines = _numbered_lines(file)
            attributes = []
            for _, line in lines:
                if line.lower() == "@data":
                    break
                if line.lower().startswith("@attribute"):
                    attributes.append(_Attribute.parse(line))
            rows = (self._row(number, line, attributes) for number, line in lines)
            while batch := list(islice(rows, rows_per_batch(len(attributes)))):
                columns = [
                    attribute.column(cells) for attribute, cells in zip(attributes, zip(*batch))
                ]
                yield pa.record_batch(columns, [attribute.name for attribute in attributes])

    def _row(self, number: int, line: str, attributes: list[_Attribute]) -> list[str]:
        if weight := _WEIGHT.search(line):
            self.notes.warn("The rows' weights in braces are not used; --weight-column takes some")
            line = line[: weight.start()]
        if line.startswith("{"):
            cells = [attribute.default for attribute in attributes]
            for place, cell in _SPARSE_CELL.findall(line):
                cells[int(place)] = cell
        elif len(cells := _CELL.findall(line)) != len(attributes):
            raise DensefitError(
                f"line {number} has {len(cells)} cells where {len(attributes)} are expected"
            )
        return cells


def _numbered_lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    """The lines that hold more than a comment, without it."""
    for number, line in enumerate(file, start=1):
        if content := _BEFORE_COMMENT.findall(line)[0].strip():
            yield number, content


def _strptime_pattern(java_pattern: str) -> str:
    """Java puts literal text in quotes."""
    parts = "'([^']*)'|" + "|".join(_DATE_PARTS)
    return re.sub(parts, lambda part: part[1] or _DATE_PARTS.get(part[0], ""), java_pattern)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if not re.fullmatch(_QUOTED, cell):
        return cell
    return re.sub(r"\\(.)", lambda m: {"n": "\n", "t": "\t", "r": "\r"}.get(m[1], m[1]), cell[1:-1])
