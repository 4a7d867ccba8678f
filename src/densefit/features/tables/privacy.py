"""Which values a model may store: those that several independent sources share.

A source is a group of rows, such as one person's, or else a single row. Where no groups are known,
one person's rows look like many sources, so values that look like identifiers are never stored.
"""

import re
from collections.abc import Collection

import numpy as np

from densefit.data.headings import words
from densefit.data.split import merged_groups, numbered
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema

LEAST_SOURCES = 5
FEW_VALUES = 10  # This few values are a list of choices, even if they look like codes or names.
_LEAST_IDENTIFIER = 1e6

_EMAIL = r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+"
_PHONE = r"\+\d[\d ().-]{7,}|\(?\d{2,5}\)?[ .-]\d{2,4}[ .-]\d{4}|0\d{3,4} ?\d{3} ?\d{3,4}"
# Without a country code or an area code in brackets, digits may be a barcode or a part's number.
_CERTAIN_PHONE = r"(?:\+\d{1,3}[ -](?:\(\d{1,5}\) ?)?|\(\d{2,5}\) ?)\d(?:[ .-]?\d){6,11}"
_CONTACT_DETAIL = re.compile(f"{_EMAIL}|{_CERTAIN_PHONE}")
_LONG_NUMBER = r"\d(?:[ ()./-]{0,2}\d){4,}"
_IDENTIFIER_IN_TEXT = re.compile(f"{_EMAIL}|{_LONG_NUMBER}")
_IDENTIFIER_IN_CATEGORY = re.compile(rf"{_EMAIL}|{_PHONE}|\d{{7}}|\b\d{{3}}-\d{{4}}\b")
_CODE_OR_FULL_NAME = re.compile(r"\d{3}|^[^\W\d_][\w'.-]*,?(?: [^\W\d_][\w'.-]*){1,3}$")
_PERSONAL_ENDING = re.compile(
    "(email|phone|mobile|address|login|ssn|iban|patient|person|user|customer|client|employee"
    "|author|owner|subject|participant)(name|id|no|nr|number)?"
    "|(first|last|full|given|family|sur|nick)name"
)


def duplicates_as_groups(table: Table) -> np.ndarray:
    """Count duplicate rows as one source, unless there are so many that they arise by chance."""
    hashes = np.zeros(table.shape[0], np.int64)
    factors = np.random.default_rng(0).integers(2**62, size=table.shape[1]) * 2 + 1
    for cells, factor in zip(table.columns.values(), factors):
        keys = cells.row_keys.astype(np.int64, copy=False)
        # Round floats differ only in their high bits, which a product alone would lose.
        hashes += (keys ^ (keys >> 32)) * factor
    distinct, groups = np.unique(hashes, return_inverse=True)
    if len(distinct) > len(groups) / 2:
        return groups
    return np.arange(len(groups))


def tied_by_individual(
    groups: np.ndarray, schema: Schema, rows: Encoded, index: np.ndarray
) -> np.ndarray:
    """The sources of the rows at `index`: their groups, joined where one individual has several."""
    if schema.individual_column is None:
        return groups
    place = schema.column_names.index(schema.individual_column)
    values = rows.column(place, index)
    if schema.kinds_by_column[place] == "category":
        values = np.where(values < 0, np.nan, values)
    _, individuals = np.unique(values, return_inverse=True, equal_nan=False)
    return merged_groups(groups, individuals)


def group_count(groups: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(groups))))


def least_sources(groups: np.ndarray) -> int:
    """How many sources must share a value for it to be stored: 5, or fewer in a tiny table."""
    count = group_count(groups)
    return min(count, int(np.clip(count // 4, 2, LEAST_SOURCES)))


def has_large_source(groups: np.ndarray) -> bool:
    """Whether one source has so many rows that they alone could pass for a common value."""
    ordered = np.sort(groups)
    reach = LEAST_SOURCES - 1
    return bool((ordered[reach:] == ordered[:-reach]).any())


def count_sources(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each code from 0 on, the number of distinct groups among its rows."""
    if groups.min(initial=0) < 0 or groups.max(initial=0) >= 2**31:
        groups = numbered(groups)
    radix = groups.max(initial=0) + 1
    # Sorting is many times quicker than np.unique when most pairs are distinct.
    pairs = np.sort(codes.astype(np.int64) * radix + groups)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.bincount(distinct_pairs // radix)


def are_common_numbers(distinct: np.ndarray, values: np.ndarray, groups: np.ndarray) -> bool:
    """Whether these are short numbers, each shared by enough sources to be stored exactly."""
    if np.abs(distinct).max() >= _LEAST_IDENTIFIER:
        return False
    sources = count_sources(np.searchsorted(distinct, values), groups).min()
    return bool(sources >= LEAST_SOURCES or sources >= least_sources(groups))


def are_contact_details(values: Collection[str]) -> bool:
    """Whether most are e-mail addresses or phone numbers, which are one person's each."""
    return sum(bool(_CONTACT_DETAIL.fullmatch(value)) for value in values) > len(values) / 2


def has_identifier(value: str) -> bool:
    return bool(_IDENTIFIER_IN_CATEGORY.search(value))


def is_personal_header(name: str) -> bool:
    """Whether its last word or two say that a column names people, as `customer_id` does."""
    found = words(name)
    if found == ["name"]:
        return True
    if not found or found[0] in ("is", "has"):
        return False
    endings = (found[-1], "".join(found[-2:]))
    return any(_PERSONAL_ENDING.fullmatch(ending) for ending in endings)


def may_name_people(values: Collection[str]) -> bool:
    """Whether there are many values, and most are numbered codes or are written like full names."""
    if len(values) <= FEW_VALUES:
        return False
    return sum(map(_is_code_or_full_name, values)) > len(values) / 2


def _is_code_or_full_name(value: str) -> bool:
    if not _CODE_OR_FULL_NAME.search(value):
        return False
    later_words = value.split()[1:]
    return not any(word.isalpha() and word.islower() for word in later_words)


def mask_identifiers(text: str) -> str:
    """Replace each e-mail address by a fixed one, and the digits of each long number by zeros."""
    return _IDENTIFIER_IN_TEXT.sub(_mask, text)


def _mask(identifier: re.Match[str]) -> str:
    if "@" in identifier[0]:
        return "x@x.x"
    return re.sub(r"\d", "0", identifier[0])
