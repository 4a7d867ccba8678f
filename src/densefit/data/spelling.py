"""Turning a cell of any type into text, and recognising the marks for a missing value."""

import datetime
import json
import math
import unicodedata
from collections.abc import Iterable, Set
from hashlib import blake2b

import numpy as np

SPREADSHEET_ERRORS = frozenset(
    ["#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"]
)
# These mean "missing" among numbers, booleans and dates. Among categories they are text.
_MISSING = SPREADSHEET_ERRORS | frozenset(
    ["", "?", "-", "–", "—", "--", ".", "..", "...", "…", "na", "n/a", "n.a.", "nan",
     "nat", "null", "none", "<na>", "\\n", "missing"]
)  # fmt: skip


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_blank(cell: object) -> bool:
    """Whether this is how Python or a data frame holds a missing value."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: object) -> str:
    """Spell a value the same way whether it came from text, a workbook or a data frame."""
    if isinstance(cell, str):
        if cell.isascii():
            return cell.strip()
        return unicodedata.normalize("NFC", cell.strip().replace("\xa0", " "))
    if isinstance(cell, int):
        return str(cell)
    if isinstance(cell, bytes):
        text = cell.decode(errors="backslashreplace")
        return as_text(text) if text.encode() == cell and text.isprintable() else cell.hex()
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell) if float(cell).is_integer() else cell)
    if isinstance(cell, datetime.timedelta):
        return as_text(cell.total_seconds())
    if isinstance(cell, list | tuple | Set | np.ndarray) and np.iterable(cell):
        items = list(map(as_text, cell))
        return json.dumps(sorted(items) if isinstance(cell, Set) else items, ensure_ascii=False)
    text = str(cell)
    return "" if text in ("None", "<NA>", "NaT") else text


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """An unsigned 64-bit hash of each text, which is the same in every process."""
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")
