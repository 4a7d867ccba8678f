"""Measuring a sheet before it is read, to refuse one whose filled cells lie too far apart.

Calamine, which reads workbooks, allocates the whole rectangle around a sheet's filled cells, and
aborts the process if that fails. It cannot be asked for the size first, so this module finds the
filled cells in each of the four formats, without decoding their values. A cell that only has a
style is not filled. Damage ends a scan quietly, since Calamine then reports it better.
"""

import io
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import PurePosixPath
from posixpath import normpath
from string import ascii_uppercase, digits
from typing import IO
from xml.parsers import expat

import olefile

from densefit.data.archives import zip_members
from densefit.support import limits
from densefit.support.errors import DensefitError

Attributes = dict[str, str]

# The types of record in xls ([MS-XLS] 2.3) and in xlsb ([MS-XLSB] 2.3).
_XLS_END = 0x0A
_XLS_PASSWORD = 0x2F
_XLS_SHEET = 0x85
_XLS_RUN_OF_NUMBERS = 0xBD
_XLS_VALUES = frozenset([0x06, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E, _XLS_RUN_OF_NUMBERS])
_XLSB_ROW = 0
_XLSB_VALUES = range(2, 12)
_XLSB_SHEET = 156

_BYTES_PER_CELL = 40  # Calamine's cell takes 32, and its slot in a Python list takes 8.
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
        """Refuse a sheet that a stray cell stretches, or that is too large for the memory."""
        rows = self.last_column_by_row
        columns = self.last_row_by_column
        if not rows:
            return
        height = max(rows) - min(rows) + 1
        width = max(columns) - min(columns) + 1
        if height * width > max(_HARMLESS_CELLS, _MOST_PADDING * len(rows) * len(columns)):
            lowest = (max(rows), rows[max(rows)])
            rightmost = (columns[max(columns)], max(columns))
            stray = lowest if height / len(rows) >= width / len(columns) else rightmost
            raise DensefitError(
                f"cell {_cell_name(*stray)} of sheet {self.sheet!r} lies far from the others, and "
                f"stretches the sheet to {height * width:,} cells; delete it, even if it looks "
                "blank, or save the table as CSV"
            )
        self._check_size(height * width)

    def _check_size(self, cells: int) -> None:
        if cells > _HARMLESS_CELLS:
            what = f"sheet {self.sheet!r}, with {cells:,} cells,"
            limits.UNPACKED.check(_BYTES_PER_CELL * cells, what)
            limits.check_memory(_BYTES_PER_CELL * cells, what, "save the table as CSV")


def _cell_name(row: int, column: int) -> str:
    """A cell's name in a spreadsheet, such as AA3 for row 2 and column 26."""
    letters = ""
    while column >= 0:
        letters = ascii_uppercase[column % 26] + letters
        column = column // 26 - 1
    return f"{letters}{row + 1}"


def extents_read_on_opening(content: bytes) -> list[Extent]:
    """Calamine reads every sheet of an xls or ods file as soon as it opens it."""
    if content.startswith(olefile.MAGIC):
        with suppress(LookupError, struct.error):
            return list(_xls_extents(_xls_stream(content)))
    elif zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if "content.xml" in zip_members(archive):
            return _ods_extents(archive.open("content.xml"))
    return []


def extent_read_on_demand(content: bytes, sheet: str) -> Extent:
    """Calamine reads a sheet of an xlsx or xlsb file only when that sheet is asked for."""
    extent = Extent(sheet)
    with suppress(zipfile.BadZipFile, LookupError, struct.error):
        archive = zipfile.ZipFile(io.BytesIO(content))
        part = sheet_part(archive, sheet)
        if part.endswith(".bin"):
            _scan_xlsb(archive.open(part), extent)
        else:
            scan_xlsx(archive.open(part), lambda row, column, _style: extent.add(row, column))
    return extent


def scan_xml(file: IO[bytes], on_element: Callable[[str, Attributes], None]) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = on_element
    with suppress(expat.ExpatError):
        parser.ParseFile(file)


def _attributes_of(file: IO[bytes], tag: str) -> list[Attributes]:
    """The attributes of each element with this tag. Namespace prefixes are dropped."""
    found = []

    def on_element(name: str, attributes: Attributes) -> None:
        if name.rpartition(":")[2] == tag:
            found.append({key.rpartition(":")[2]: value for key, value in attributes.items()})

    scan_xml(file, on_element)
    return found


def sheet_part(archive: zipfile.ZipFile, sheet: str) -> str:
    """The workbook gives each sheet an id, and its relationships give each id a file."""
    names = {"/" + name.replace("\\", "/").lower(): name for name in archive.namelist()}
    paths = {PurePosixPath(path).name: PurePosixPath(path) for path in names}
    book = paths.get("workbook.bin") or paths["workbook.xml"]
    with archive.open(names[str(book)]) as file:
        if book.suffix == ".bin":
            ids = dict(_xlsb_sheet_ids(file.read()))
        else:
            ids = {element["name"]: element["id"] for element in _attributes_of(file, "sheet")}
    with archive.open(names[str(book.parent / "_rels" / f"{book.name}.rels")]) as file:
        targets = {
            element["Id"]: element["Target"] for element in _attributes_of(file, "Relationship")
        }
    return names[normpath(book.parent / targets[ids[sheet]].lower())]


def scan_xlsx(file: IO[bytes], on_value: Callable[[int, int, str], None]) -> None:
    """Call `on_value` with the row, the column and the style of each filled cell."""
    row = column = -1
    style = "0"

    def on_element(name: str, attributes: Attributes) -> None:
        nonlocal row, column, style
        # A row or a cell that does not say where it is follows the one before.
        match name.rpartition(":")[2]:
            case "v" | "is":
                on_value(row, column, style)
            case "c" if reference := attributes.get("r"):
                letters = reference.rstrip(digits)
                row = int(reference[len(letters) :]) - 1
                column = _column_index(letters)
                style = attributes.get("s", "0")
            case "c":
                column += 1
                style = attributes.get("s", "0")
            case "row":
                row = int(attributes.get("r", row + 2)) - 1
                column = -1

    scan_xml(file, on_element)


@cache
def _column_index(letters: str) -> int:
    powers = enumerate(reversed(letters.upper()))
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in powers) - 1


def _ods_extents(file: IO[bytes]) -> list[Extent]:
    extents: list[Extent] = []
    rows = columns = range(0)

    def following(before: range, count: str) -> range:
        return range(before.stop, before.stop + max(1, int(count)))

    def on_element(name: str, attributes: Attributes) -> None:
        nonlocal rows, columns
        if name == "table:table":
            extents.append(Extent(attributes.get("table:name", "")))
            rows = range(0)
        elif name == "table:table-row":
            rows = following(rows, attributes.get("table:number-rows-repeated", "1"))
            columns = range(0)
        elif name in ("table:table-cell", "table:covered-table-cell"):
            columns = following(columns, attributes.get("table:number-columns-repeated", "1"))
            if any(key.startswith("office:") and "value" in key for key in attributes):
                extents[-1].add_block(rows, columns)

    scan_xml(file, on_element)
    return extents


def _xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0

    def varint() -> int:
        nonlocal offset
        byte = data[offset]
        offset += 1
        return byte if byte < 128 else byte - 128 + 128 * varint()

    while offset < len(data):
        kind = varint()
        size = varint()
        yield kind, data[offset : offset + size]
        offset += size


def _xlsb_sheet_ids(data: bytes) -> Iterator[tuple[str, str]]:
    for kind, body in _xlsb_records(data):
        if kind == _XLSB_SHEET:
            end = 12 + 2 * struct.unpack_from("<I", body, 8)[0]
            yield body[end + 4 :].decode("utf-16-le"), body[12:end].decode("utf-16-le")


def _scan_xlsb(file: IO[bytes], extent: Extent) -> None:
    row = 0
    for kind, body in _xlsb_records(file.read()):
        if kind == _XLSB_ROW:
            (row,) = struct.unpack_from("<I", body)
        elif kind in _XLSB_VALUES:
            extent.add(row, *struct.unpack_from("<I", body))


def _xls_stream(content: bytes) -> bytes:
    """The workbook's records, which an xls file keeps in a stream of an OLE container."""

    def check(*sizes: int) -> None:
        # olefile reads as much as a damaged file claims to hold, going round in circles if need be.
        if max(sizes) > len(content):
            raise ValueError("it states a size that is larger than the file")

    # The header counts the sectors, of at least 512 bytes, in its two allocation tables.
    check(*(512 * count for count in struct.unpack_from("<I16xI", content, 44)))
    with olefile.OleFileIO(io.BytesIO(content)) as container:
        for name in filter(container.exists, ("Workbook", "Book")):
            check(container.get_size(name), container.root.size)
            return container.openstream(name).read()
    return b""


def _xls_records(data: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    while offset + 4 <= len(data):
        kind, size = struct.unpack_from("<HH", data, offset)
        yield kind, data[offset + 4 : offset + 4 + size]
        offset += 4 + size


def _xls_extents(data: bytes) -> Iterator[Extent]:
    def section(start: int) -> Iterator[tuple[int, bytes]]:
        ends = (_XLS_END, _XLS_PASSWORD)  # What follows a password is encrypted.
        return takewhile(lambda record: record[0] not in ends, _xls_records(data, start))

    for sheet in (body for kind, body in section(0) if kind == _XLS_SHEET):
        extent = Extent(sheet[8:].decode("utf-16-le" if sheet[7] == 1 else "latin-1", "replace"))
        for kind, body in section(*struct.unpack_from("<I", sheet)):
            if kind in _XLS_VALUES:
                row, first = struct.unpack_from("<HH", body)
                last = int.from_bytes(body[-2:], "little") if kind == _XLS_RUN_OF_NUMBERS else first
                for column in range(first, last + 1):
                    extent.add(row, column)
        yield extent
