"""A column of categories. Only common, impersonal ones are stored by name; the rest are hashed.

Both kinds are matched and learnt alike. A category that only one source has is not stored at all.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.options import Dialect
from densefit.data.spelling import as_text, is_blank
from densefit.features.tables import privacy
from densefit.features.tables.category_spellings import likely_spellings, respelled
from densefit.features.tables.columns import UNSEEN, Column, phrases
from densefit.features.tables.hashing import HashBuckets, HashTable, fit_hash_tables
from densefit.support import limits
from densefit.support.graph import Graph, Value

FEW_CATEGORIES = 32  # Up to this many, one-hot encoding is quicker than embeddings.

# A column with more common values than this might list people who have many rows each.
_MOST_NAMED = 64
_STRAYS = 0.02  # Values that make up no more than this share of the rows are exceptions to a list.
_BLANKS = ("", "NA", "N/A", "?")
_OTHER = "(other)"  # How a category without a stored name is written.
_NEVER_HASHED = ("", _OTHER)
_ALWAYS_NAMED = {respelled(text) for text in (*_BLANKS, _OTHER)}
_UNMATCHED = -2  # A cell that is left to the next way of matching.
# A cell beyond these is not plain, since the patterns that respell it are slow on a long text.
_LONGEST_PLAIN_TEXT = 500
_LARGEST_PLAIN_NUMBER = 2**64


class _RecurringText(NamedTuple):
    """A text that recurs in a column."""

    text: str
    rows: int
    is_common: bool


class Category(Column, frozen=True, tag="category"):
    kind = "category"
    categories: dict[str, int]  # The codes of those that are named.
    hashed: tuple[HashTable | HashBuckets, ...] = ()  # The first table that knows a text decides.
    # Whether training had a fixed list of categories, so that another one deserves a notice.
    is_closed: bool = True
    first_rare_code: int | None = None  # Categories from this code on are shared by few sources.
    names_later_categories: bool = False  # Whether an update may store new categories by name.

    @classmethod
    def fit(cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Self:
        """The common categories get the first codes, the commonest first."""
        values = _recurring_values(cells, groups, privacy.least_sources(groups))
        values = _without_strays(values, len(cells), len(cells))
        common = [value for value in values if value.is_common]
        limits.CATEGORIES.check(len(values), f"column {name!r} (which --ignore leaves out)")
        is_short = len(set(cells.texts)) <= privacy.FEW_VALUES
        is_closed = is_short or len(cells) - _rows(values) <= _STRAYS * len(cells)

        names = _shareable_names(name, common, len(cells))
        # An update may not be able to tell whose rows are whose. One person's many rows would
        # then make their category look common.
        is_impersonal = 0 < len(common) == len(names) and not privacy.has_large_source(groups)
        empty = cls(name, {}, (), is_closed, len(common), is_impersonal)
        return empty._adding(values, names)

    def extended(self, cells: Cells, groups: np.ndarray) -> Self:
        """A copy that also knows the new categories that recur here, with the next codes."""
        is_new = self.encode(cells, Tally()) == UNSEEN
        if not is_new.any():
            return self
        new = in_one_case(cells[is_new])
        values = _recurring_values(new, groups[is_new], privacy.LEAST_SOURCES)
        values = _without_strays(values, len(new), len(cells))
        names = _shareable_names(self.name, values, len(cells), [*self.categories])
        if not self.names_later_categories:
            names = set()
        return self._adding(values, names)

    def _adding(self, values: list[_RecurringText], names: set[str]) -> Self:
        first_code = int(self.known_codes.max(initial=-1)) + 1
        codes = {value.text: code for code, value in enumerate(values, first_code)}
        # A named category matches any spelling, and so would take the cells of its look-alike.
        hidden = {respelled(text) for text in codes if text not in names}
        shown = ({respelled(text) for text in names} - hidden) | _ALWAYS_NAMED
        named = {text: code for text, code in codes.items() if respelled(text) in shown}
        unnamed = {text: code for text, code in codes.items() if text not in named}
        hashed = self.hashed
        if unnamed:
            hashed += tuple(fit_hash_tables(unnamed, len(hashed)))
        return msgspec.structs.replace(self, categories=self.categories | named, hashed=hashed)

    def keeping(self, used: np.ndarray) -> Self:
        """A copy that knows only the categories with these codes."""
        kept = set(used.tolist())
        named = {text: code for text, code in self.categories.items() if code in kept}
        tables = [table.keeping(used) for table in self.hashed]
        hashed = tuple(table for table in tables if (table.codes >= 0).any())
        column = msgspec.structs.replace(self, categories=named, hashed=hashed)
        if self.embeddings and self._has_rare_codes and not column._has_rare_codes:
            # Many of training's own categories are now unknown, so a new one is nothing unusual.
            return msgspec.structs.replace(column, is_closed=False)
        return column

    @cached_property
    def known_codes(self) -> np.ndarray:
        """The codes of all the categories that are stored, by name or by hash."""
        hashed = [table.codes for table in self.hashed]
        codes = np.concatenate([list(self.categories.values()), *hashed])
        return np.unique(codes[codes >= 0]).astype(int)

    @property
    def _has_rare_codes(self) -> bool:
        if self.first_rare_code is None:
            return False
        return any(self.known_codes >= self.first_rare_code)

    @property
    def embeddings(self) -> int:
        count = len(self.known_codes)
        return count if count > FEW_CATEGORIES else 0

    @property
    def takes_strings(self) -> bool:
        return True

    @cached_property
    def codes(self) -> dict[str, int]:
        # The same missing value may be NA or ? in a file and blank in a data frame, so all match.
        for blank in _BLANKS:
            if blank in self.categories:
                return dict.fromkeys(_BLANKS, self.categories[blank]) | self.categories
        return self.categories

    @cached_property
    def _respelled_codes(self) -> dict[str, int]:
        """The codes by normalised spelling, for the spellings that match only one category."""
        spellings = [respelled(text) for text in self.categories]
        matches = Counter(spellings)
        codes = dict.fromkeys(_NEVER_HASHED, int(UNSEEN))
        for spelling, code in zip(spellings, self.categories.values()):
            if matches[spelling] == 1:
                codes[spelling] = code
        return codes

    def _named_code(self, text: str) -> int:
        if text in self.codes:
            return self.codes[text]
        return self._respelled_codes.get(respelled(text), _UNMATCHED)

    def _look_up(self, texts: Sequence[str]) -> np.ndarray:
        """Match each text exactly, or else by another spelling, or else by its hash."""
        codes = np.array([self._named_code(text) for text in texts], np.float64)
        left = np.flatnonzero(codes == _UNMATCHED)
        codes[left] = UNSEEN
        for table in self.hashed:
            if len(left):
                codes[left] = table.look_up([texts[place] for place in left.tolist()])
                left = left[codes[left] == UNSEEN]
        return codes

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        codes = self._look_up(cells.texts)
        surprises.note("unseen", cells, codes == UNSEEN)
        return codes[cells.codes]

    def encode_plain(self, cell: object) -> float | None:
        if is_blank(cell):
            cell = ""
        if not isinstance(cell, str | int):
            return None
        if isinstance(cell, str):
            cell = str(cell)  # A table reads a member of an enum by its name.
        named_code = self.codes.get(str(cell))
        if named_code is not None:
            return named_code
        if _is_huge(cell):
            return None
        code = float(self._look_up([as_text(cell)])[0])
        if code == UNSEEN and self.is_closed:
            return None
        return code

    def findings(self, surprises: Tally) -> list[str]:
        if not self.is_closed:
            return []
        return phrases(surprises, unseen="with a category that the model does not know, such as {}")

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        """Match as `encode` does. Each way of matching overrules those that it comes before."""
        cells = graph.input(input_name, object).trimmed()
        codes: Value | np.ndarray = np.array(UNSEEN)
        for table in reversed(self.hashed):
            codes = _or_else(table.onnx(cells), UNSEEN, codes)
        loose: dict[str, int] = {}
        for text in (*_NEVER_HASHED, *self.categories):
            code = self._respelled_codes.get(respelled(text))
            if code is not None:
                loose |= dict.fromkeys(sorted(likely_spellings(text)), code)
        folded = cells.lower_case()
        if any(map(str.isdigit, loose)):
            folded = folded.unpadded()
        codes = _or_else(folded.look_up(loose, _UNMATCHED), _UNMATCHED, codes)
        return _or_else(cells.look_up(self.codes, _UNMATCHED), _UNMATCHED, codes)

    def spell(self, value: float) -> str:
        for text, code in self.categories.items():
            if code == value:
                return text
        return _OTHER


def _is_huge(cell: str | int) -> bool:
    if isinstance(cell, str):
        return len(cell) > _LONGEST_PLAIN_TEXT
    return abs(cell) > _LARGEST_PLAIN_NUMBER


def in_one_case(cells: Cells) -> Cells:
    """Spell Female, female and FEMALE as the commonest of them. Codes such as aB stay apart."""
    if len(set(map(str.casefold, cells.texts))) == len(cells.texts):
        return cells
    counts = cells.text_counts()
    commonest: dict[str, str] = {}
    usual = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        is_word = len(text) > 2 and not any(map(str.isdigit, text))
        if is_word and text in (text.lower(), text.upper(), text.title(), text.capitalize()):
            usual[text] = commonest.setdefault(text.casefold(), text)
    spelled = [usual.get(text, text) for text in cells.texts]
    if spelled == cells.texts:
        return cells
    return Cells.from_objects(spelled)[cells.codes]


def _recurring_values(cells: Cells, groups: np.ndarray, least_sources: int) -> list[_RecurringText]:
    """The texts that two or more sources have: the common ones and then the others, by size."""
    # Distinct values, such as 1 and 1.0, may have the same text.
    texts = list(dict.fromkeys(cells.texts))
    places = {text: place for place, text in enumerate(texts)}
    by_row = np.array([places[text] for text in cells.texts])[cells.codes]
    rows = np.bincount(by_row)
    sources = privacy.count_sources(by_row, groups)
    values = []
    for place in np.flatnonzero(sources >= min(2, least_sources)):
        is_common = sources[place] >= least_sources or texts[place] in _BLANKS
        values.append(_RecurringText(texts[place], int(rows[place]), is_common))
    values.sort()
    # A rare spelling of a common category is read as that category.
    fits = Counter(respelled(value.text) for value in values if value.is_common)
    values = [value for value in values if value.is_common or fits[respelled(value.text)] != 1]
    if len(values) > _MOST_NAMED:
        # Codes in alphabetical order would help to guess the texts. Only someone who already
        # knows them all can repeat this shuffle.
        digest = hashlib.sha256(repr([value.text for value in values]).encode()).digest()
        np.random.default_rng(list(digest)).shuffle(values)
    return sorted(values, key=lambda value: (not value.is_common, -value.rows))


def _without_strays(
    values: list[_RecurringText], own_rows: int, all_rows: int
) -> list[_RecurringText]:
    """In a column that is otherwise a fixed list, rare values are more private than useful.

    `own_rows` counts the rows in which these values were looked for.
    """
    common = [value for value in values if value.is_common]
    stray_rows = own_rows - _rows(common)
    if stray_rows <= _STRAYS * all_rows:
        return common
    return values


def _rows(values: list[_RecurringText]) -> int:
    return sum(value.rows for value in values)


def _shareable_names(
    heading: str, values: list[_RecurringText], rows: int, known: Sequence[str] = ()
) -> set[str]:
    """The texts that are common and impersonal enough for a model file to hold.

    `rows` is the length of the column, and `known` has the names that it already holds.
    """
    common = [value for value in values if value.is_common]
    texts = [*known, *(value.text for value in common)]
    if privacy.is_personal_header(heading) or privacy.may_name_people(texts):
        return set()
    if len(texts) > _MOST_NAMED:
        common = [value for value in common if value.rows > rows / FEW_CATEGORIES]
    return {value.text for value in common if not privacy.has_identifier(value.text)}


def _or_else(found: Value, no_match: float, otherwise: Value | np.ndarray) -> Value:
    return found.op("Equal", np.array(no_match, np.float64)).op("Where", otherwise, found)
