"""The other ways in which a category may be written, such as 2111 for 02111 or EU for eu.

Python reduces any spelling with `respelled`. An exported graph can only do the part of that which
`_folded` does, so it is given a list of the likely spellings, each folded.
"""

import re
import string
import unicodedata

from densefit.data.numerals import BOOLEANS
from densefit.data.spelling import as_text
from densefit.support.graph import PADDED_NUMBER

_WHOLE = re.compile(r"([+-]?)0*(\d+)(?:[.,]0*)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def respelled(text: str) -> str:
    """Normalise spellings that spreadsheets mix up: 1.0 and 1, 02111 and 2111, TRUE and yes."""
    text = as_text(text).casefold().strip("'")
    if text in BOOLEANS:
        return f"{BOOLEANS[text]:.0f}"
    if text[:1].isalpha():  # Most are words, and need not be tried as numbers.
        return text
    if whole := _WHOLE.fullmatch(text):
        return whole[1].strip("+") + whole[2]
    if _FRACTION.fullmatch(text):
        return text.replace(",", ".").rstrip("0")
    return text


def _folded(text: str) -> str:
    """What a graph's `lower_case` and `unpadded` make of a text."""
    if number := PADDED_NUMBER.fullmatch(text):
        return number[1]
    return text.translate(_ASCII_LOWER)


def likely_spellings(text: str) -> set[str]:
    """The folded spellings of a category. An ASCII word or a whole number has only one."""
    plain = respelled(text)
    spellings = {text, plain}
    if not text.isascii():
        spellings |= {text.lower(), text.upper(), text.title(), text.capitalize()}
        spellings |= {unicodedata.normalize("NFD", spelling) for spelling in spellings}
    if plain[-1:].isdigit():
        spellings |= {f"{plain}.0", f"{plain}0", plain.replace(".", ",")}
        spellings |= {word for word, value in BOOLEANS.items() if f"{value:.0f}" == plain}
    return {_folded(spelling) for spelling in spellings if respelled(spelling) == plain}
