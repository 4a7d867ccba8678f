"""The number formats of an xlsx sheet that change what a cell means: 20%, and 02111.

Calamine gives only the stored numbers, 0.2 and 2111, so the formats are read here.
"""

import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress

from densefit.data.tables.extent import Attributes, scan_xlsx, scan_xml, sheet_part

Spelling = Callable[[float], str]

_BUILT_IN = {"9": "0%", "10": "0.00%"}
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')


def formatted_cells(content: bytes, sheet: str) -> dict[tuple[int, int], Spelling]:
    """How to spell each such cell, by its row and column. Other kinds of workbook give none."""
    found = {}
    with suppress(zipfile.BadZipFile, LookupError):
        archive = zipfile.ZipFile(io.BytesIO(content))
        spellings = _spellings_by_style(archive)

        def on_value(row: int, column: int, style: str) -> None:
            if style in spellings:
                found[row, column] = spellings[style]

        if spellings:
            scan_xlsx(archive.open(sheet_part(archive, sheet)), on_value)
    return found


def _spellings_by_style(archive: zipfile.ZipFile) -> dict[str, Spelling]:
    formats = dict(_BUILT_IN)
    styles = list[str]()

    def on_element(name: str, attributes: Attributes) -> None:
        match name.rpartition(":")[2]:
            case "numFmt":
                formats.setdefault(attributes["numFmtId"], attributes["formatCode"])
            case "cellXfs":  # The styles before this are named ones, which cells do not refer to.
                styles.clear()
            case "xf":
                styles.append(attributes.get("numFmtId", "0"))

    scan_xml(archive.open("xl/styles.xml"), on_element)
    spellings = {str(n): _spelling(formats.get(style, "")) for n, style in enumerate(styles)}
    return {style: spelling for style, spelling in spellings.items() if spelling}


def _spelling(code: str) -> Spelling | None:
    if "%" in _LITERAL_TEXT.sub("", code):
        return _percentage
    if re.fullmatch("00+", code):
        return lambda number: f"{number:0{len(code)}.15g}"
    return None


def _percentage(share: float) -> str:
    # With three decimals, the point could be taken for a thousands separator.
    return re.sub(r"\.\d{3}$", r"\g<0>0", f"{100 * share:.15g}") + "%"
