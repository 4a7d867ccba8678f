"""A column of categories. Only common, impersonal ones are stored by name; the rest are hashed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.numerals import BOOLEANS
from densefit.data.options import Dialect
from densefit.data.spelling import as_text
from densefit.features.tables import privacy
from densefit.features.tables.columns import UNSEEN, Column, phrases
from densefit.features.tables.hashing import HashedCategories, ascii_lower
from densefit.support import limits
from densefit.support.graph import Graph, Value

FEW_CATEGORIES = 32  # Up to this many, one-hot encoding is quicker than embeddings.

# A column with more common values than this might list people who have many rows each.
_MOST_NAMED = 64
_STRAYS = 0.02  # Rare categories that cover at most this share of the rows are not hashed.
_BLANKS = ("", "NA", "N/A", "?")
_OTHER = "(other)"  # How a category without a stored name is written.
_NEVER_HASHED = ("", _OTHER)
_WHOLE = re.compile(r"([+-]?)0*(\d+)(?:[.,]0*)?")
_UNMATCHED = -2  # In an ONNX graph, a cell that is left to the next way of matching.


class Category(Column, frozen=True, tag="category"):
    kind = "category"
    categories: dict[str, int]  # The codes of those that are named, the commonest first.
    hashed: HashedCategories | None = None  # These get the next codes, also commonest first.
    # Whether training had a fixed list of categories, so that another one deserves a notice.
    is_closed: bool = True
    first_rare_code: int | None = None  # Categories from this code on are shared by few sources.

    @classmethod
    def fit(cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Self:
        counts = cells.text_counts()
        limits.CATEGORIES.check(len(counts), f"column {name!r} (which --ignore leaves out)")
        ranked = sorted(counts, key=lambda text: (-counts[text], text))
        places = {text: place for place, text in enumerate(ranked)}
        texts, rows = np.array(ranked, object), np.array([counts[text] for text in ranked])
        by_row = np.array([places[text] for text in cells.texts])[cells.codes]
        sources = privacy.count_sources(by_row, groups)
        is_common = sources >= privacy.least_sources(groups)

        is_named = _may_be_named(name, texts, rows, is_common)
        named = cls(name, {text: code for code, text in enumerate(texts[is_named])})
        # A rare spelling of a named category is read as that category.
        is_left = named._named_codes(ranked) == _UNMATCHED
        is_listed = len(texts) <= privacy.FEW_VALUES or (
            rows[is_left & ~is_common].sum() <= _STRAYS * len(cells)
        )
        is_closed = is_listed and not privacy.is_personal_header(name)
        hashed, recurs = None, is_left & (sources > 1)
        # A single category can be learnt as "none of the others".
        if recurs.sum() > 1 and rows[recurs].sum() > _STRAYS * len(cells):
            kept = is_left if len(texts) > FEW_CATEGORIES else recurs
            hashed = HashedCategories.fit(
                texts[kept].tolist(), sources[kept], is_common[kept], len(named.categories)
            )
        first_rare_code = len(named.categories) + int((is_left & is_common).sum())
        return cls(name, named.categories, hashed, bool(is_closed), first_rare_code)

    @property
    def embeddings(self) -> int:
        count = int(self.hashed.codes.max()) + 1 if self.hashed else len(self.categories)
        return count if count > FEW_CATEGORIES else 0

    @property
    def takes_strings(self) -> bool:
        return True

    @property
    def known_codes(self) -> np.ndarray:
        """The codes of all the categories that are stored, by name or by hash."""
        codes = np.append([*self.categories.values()], self.hashed.codes if self.hashed else [])
        return np.unique(codes[codes >= 0]).astype(int)

    @cached_property
    def codes(self) -> dict[str, int]:
        # The same missing value may be NA or ? in a file and blank in a data frame, so all match.
        known = [self.categories[blank] for blank in _BLANKS if blank in self.categories]
        return dict.fromkeys(_BLANKS, known[0]) | self.categories if known else self.categories

    @cached_property
    def _respelled_codes(self) -> dict[str, int]:
        """The codes by normalised spelling, for the spellings that match only one category."""
        loose = {text: respelled(text) for text in self.categories}
        fits = Counter(loose.values())
        return dict.fromkeys(_NEVER_HASHED, int(UNSEEN)) | {
            loose[text]: code for text, code in self.categories.items() if fits[loose[text]] == 1
        }

    def _named_codes(self, texts: Sequence[str]) -> np.ndarray:
        exact, loose = self.codes, self._respelled_codes
        return np.array(
            [exact[t] if t in exact else loose.get(respelled(t), _UNMATCHED) for t in texts],
            np.float64,
        )

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        codes = self._named_codes(cells.texts)
        left = np.flatnonzero(codes == _UNMATCHED)
        codes[left] = self.hashed([cells.texts[n] for n in left]) if self.hashed else UNSEEN
        surprises.note("unseen", cells, codes == UNSEEN)
        return codes[cells.codes]

    def encode_plain(self, cell: object) -> float | None:
        if not isinstance(cell, str | int):
            return None
        if (code := self.codes.get(str(cell))) is not None or not self.hashed:
            return code
        texts = [as_text(cell)]
        if self._named_codes(texts)[0] != _UNMATCHED:
            return None
        found = float(self.hashed(texts)[0])
        return None if found == UNSEEN and self.is_closed else found

    def findings(self, surprises: Tally) -> list[str]:
        return phrases(
            surprises,
            unseen="with a category that the model does not know, such as {}" * self.is_closed,
        )

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        """Match as `encode` does: exactly, or else by another spelling, or else by the hash."""
        cells = graph.input(input_name, object).trimmed()
        lower_case = cells.lower_case()
        spellings = sorted(set(_NEVER_HASHED).union(*map(_spellings, self.categories)))
        loose = {
            ascii_lower(text): code
            for text in spellings
            if (code := self._respelled_codes.get(respelled(text))) is not None
        }
        codes = self.hashed.onnx(lower_case) if self.hashed else np.array(UNSEEN)
        for strings, table in ((lower_case, loose), (cells, self.codes)):
            found = strings.look_up(table, _UNMATCHED)
            codes = found.op("Equal", np.array(_UNMATCHED, np.float64)).op("Where", codes, found)
        assert isinstance(codes, Value)
        return codes

    def spell(self, value: float) -> str:
        return next((text for text, code in self.categories.items() if code == value), _OTHER)

    def extended(self, cells: Cells, groups: np.ndarray) -> Self:
        """A copy that also knows the new categories that recur among these cells.

        Their codes follow all the present ones. The rules on what may be named are those of `fit`.
        """
        is_new = self.encode(cells, Tally()) == UNSEEN
        cells = in_one_case(cells) if self.categories else cells
        texts, by_row = np.unique(np.array(cells.texts, object)[cells.codes], return_inverse=True)
        sources = privacy.count_sources(by_row, groups)
        is_common = sources >= privacy.least_sources(groups)
        is_added = (sources > 1) & (np.bincount(by_row, is_new) > 0) & (texts != _OTHER)
        is_named = is_added & _may_be_named(self.name, texts, np.bincount(by_row), is_common)
        first_code = int(self.known_codes.max(initial=-1)) + 1
        named = {text: code for code, text in enumerate(texts[is_named], start=first_code)}
        hashed, first_code = self.hashed, first_code + len(named)
        if unnamed := texts[is_added & ~is_named].tolist():
            hashed = (hashed or HashedCategories.empty(unnamed)).adding(unnamed, first_code)
        return msgspec.structs.replace(self, categories=self.categories | named, hashed=hashed)

    def keeping(self, used: np.ndarray) -> Self:
        """A copy that knows only the categories with these codes."""
        kept = set(used.tolist())
        return msgspec.structs.replace(
            self,
            categories={text: code for text, code in self.categories.items() if code in kept},
            hashed=self.hashed and self.hashed.keeping(used),
        )


def respelled(text: str) -> str:
    """Normalise spellings that spreadsheets mix up: 1.0 and 1, 02111 and 2111, TRUE and yes."""
    text = as_text(text).casefold().strip("'")
    if whole := _WHOLE.fullmatch(text):
        return whole[1].strip("+") + whole[2]
    if re.fullmatch(r"[+-]?\d*[.,]\d+", text):
        return text.replace(",", ".").rstrip("0")
    return f"{BOOLEANS[text]:.0f}" if text in BOOLEANS else text


def in_one_case(cells: Cells) -> Cells:
    """Spell Female, female and FEMALE as the commonest of them. Codes such as aB stay apart."""
    counts, commonest, usual = cells.text_counts(), dict[str, str](), {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        is_word = len(text) > 2 and not any(map(str.isdigit, text))
        if is_word and text in (text.lower(), text.upper(), text.title(), text.capitalize()):
            usual[text] = commonest.setdefault(text.casefold(), text)
    spelled = [usual.get(text, text) for text in cells.texts]
    return cells if spelled == cells.texts else Cells.from_objects(spelled)[cells.codes]


def _spellings(text: str) -> Iterator[str]:
    """The likely ways to write a category, which an ONNX graph lists in place of `respelled`."""
    plain = respelled(text)
    for case in (text, plain, text.lower(), text.upper(), text.title(), text.capitalize()):
        yield from (case, unicodedata.normalize("NFD", case))
    yield from (f"{plain}.0", plain.replace(".", ","))
    yield from (word for word, value in BOOLEANS.items() if f"{value:.0f}" == plain)


def _may_be_named(
    name: str, texts: np.ndarray, rows: np.ndarray, is_common: np.ndarray
) -> np.ndarray:
    """Which categories are common and impersonal enough for a model file to hold their names."""
    is_blank = np.array([text in _BLANKS for text in texts])
    if privacy.is_personal_header(name) or privacy.may_name_people(texts[is_common]):
        return is_blank
    is_named = is_common & ((is_common.sum() <= _MOST_NAMED) | (rows > rows.sum() / FEW_CATEGORIES))
    is_named[is_named] = [not privacy.has_identifier(text) for text in texts[is_named]]
    return is_named | is_blank
