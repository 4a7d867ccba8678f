"""Columns of numbers, booleans, dates and text. Categories are in `categories`.

Each kind knows how to parse its cells, and which new cells are unlike training's and so deserve a
notice. Those are counted in a `Tally` called `surprises`.
"""

import math
from functools import cached_property
from typing import ClassVar, Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, NumericCells, Tally
from densefit.data.dates import DateFormat, plain_days, spell_day
from densefit.data.numbers import NumberFormat, Span
from densefit.data.numerals import BOOLEANS, is_currency, is_multiple
from densefit.data.options import Dialect
from densefit.data.spelling import SPREADSHEET_ERRORS, is_blank, is_missing, text_hashes
from densefit.features.encoded import Bags
from densefit.features.pretrained.encoder import Encoder
from densefit.features.tables.list_items import ListItem
from densefit.features.tables.privacy import count_sources, least_sources
from densefit.features.tables.sparse import onnx_terms
from densefit.features.tables.words import Vocabulary
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value

UNSEEN = -1.0  # The code of a category that the model does not know.
_ENCODER_GAIN = 3.0  # The weight of a pretrained embedding, relative to a text's TF-IDF vector.
_ROUNDING_IN_DAYS = 1e-9
_LEAP_YEAR = 366
_MANY = 10  # With this many cells, a problem is systematic rather than a stray error.
_INITIALS = {"y": 1.0, "t": 1.0, "n": 0.0, "f": 0.0}
_NUMBER_TYPES = (int, float)
_FAILED_FORMULAS = SPREADSHEET_ERRORS - {"#n/a"}


class Column(msgspec.Struct, frozen=True, dict=True):
    """Parses each cell into one float64, from which `encoders` then derives the features."""

    kind: ClassVar[str]
    name: str

    @property
    def embeddings(self) -> int:
        """An upper bound on the number of sparse features that this column can give."""
        return 0

    @property
    def source(self) -> str:
        """The column of the user's table that this one is read from."""
        return self.name

    @property
    def is_list_item(self) -> bool:
        """Whether it stands for one item in a column of lists."""
        return False

    @property
    def span(self) -> Span | None:
        """The rounded range of its training values, if they are numbers or dates."""
        return None

    def cells_in(self, source: Cells) -> Cells:
        """Its own cells, given those of its source."""
        return source

    @property
    def takes_strings(self) -> bool:
        """Whether its input to an ONNX graph is text."""
        return False

    def survey(self, cells: Cells, evidence: Tally) -> None:
        """Add to `evidence` what these cells show about how their file writes this column."""

    def for_file(self, evidence: Tally, dialect: Dialect) -> Self:
        """A copy that parses the format which a survey of the whole file has found."""
        return self

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        raise NotImplementedError

    def encode_plain(self, cell: object) -> float | None:
        """A quick way to encode one cell of its source, which may be any object of any size.

        It gives None if the cell needs parsing, or might deserve a notice.
        """
        return None

    def findings(self, surprises: Tally) -> list[str]:
        """Describe what was unlike training, in phrases that complete "Column 'x' has ..."."""
        raise NotImplementedError

    def spell(self, value: float) -> str:
        """Format an encoded value as text, as a file would have it."""
        return ""

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        return graph.input(input_name, np.float64)

    def onnx_blanked(self, values: Value, input_name: str, codes: list[str]) -> Value:
        """Treat the cells that equal one of these codes as empty."""
        blank = self.encode(Cells.blank(1), Tally())
        cells = Value(values.graph, input_name)
        if self.takes_strings:
            is_code = cells.trimmed().look_up(dict.fromkeys(codes, 1), 0)
        else:
            numbers = Cells.from_objects(codes).numerals.values
            is_equal = cells.reshape(-1, 1).op("Equal", numbers)
            is_code = is_equal.astype(np.float64) @ np.ones(len(numbers))
        return is_code.op("Greater", np.array(0.0)).op("Where", blank, values)


class _OrderedColumn(Column, frozen=True, kw_only=True):
    """A column whose values are ordered quantities. A missing one is encoded as NaN."""

    has_gaps: bool = True  # Whether training had missing values.
    item: ListItem | None = None  # If it stands for one item in a column of lists.

    @property
    def source(self) -> str:
        return self.item.column if self.item else self.name

    @property
    def is_list_item(self) -> bool:
        return self.item is not None

    def cells_in(self, source: Cells) -> Cells:
        return self.item.of(source) if self.item else source

    def read(self, cells: Cells, surprises: Tally) -> np.ndarray:
        """Parse each of the distinct values in `cells` into a number."""
        raise NotImplementedError

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        values = self.read(cells, surprises)
        surprises["all"] += len(cells)
        is_gap = np.isnan(values)
        if is_gap.any():
            is_unreadable = self._unreadable(cells, is_gap)
            surprises.note("unreadable", cells, is_unreadable)
            surprises.note("missing", cells, is_gap & ~is_unreadable)
        return values[cells.codes]

    def encode_plain(self, cell: object) -> float | None:
        if self.has_gaps and is_blank(cell):
            return math.nan
        return None

    def findings(self, surprises: Tally) -> list[str]:
        unreadable = f"that cannot be read as a {self.kind}, such as {{}}, taken as missing"
        findings = phrases(surprises, unreadable=unreadable)
        is_all_missing = surprises["missing"] == surprises["all"]
        if not self.has_gaps:
            findings += phrases(surprises, missing="with no value, where training had no gaps")
        elif is_all_missing and surprises["all"] >= 3 * _MANY:
            findings += phrases(surprises, missing="with no value, where training had values")
        return findings

    def _note_failures(self, cells: Cells, values: np.ndarray, evidence: Tally) -> None:
        evidence.note("readable", cells, ~np.isnan(values))
        evidence.note("unreadable", cells, self._unreadable(cells, np.isnan(values)))

    def _unreadable(self, cells: Cells, is_gap: np.ndarray) -> np.ndarray:
        """Which NaNs come from cells that failed to parse, such as #DIV/0!, and not from blanks."""
        is_unreadable = np.zeros_like(is_gap)
        for place in np.flatnonzero(is_gap):
            is_unreadable[place] = not self._is_expected_gap(cells.text_at(place))
        return is_unreadable

    def _is_expected_gap(self, text: str) -> bool:
        return is_missing(text) and text.lower() not in _FAILED_FORMULAS

    def _refuse_if_unreadable(self, evidence: Tally) -> None:
        if evidence["unreadable"] >= _MANY and not evidence["readable"]:
            raise DensefitError(
                f"none of the {evidence['unreadable']:,} filled cells of column {self.name!r} can "
                f"be read as a {self.kind}, as in training; one is "
                f"{evidence.examples['unreadable']!r}"
            )


class Number(_OrderedColumn, frozen=True, tag="number"):
    kind = "number"
    format: NumberFormat = NumberFormat()
    indicated: tuple[str, ...] = ()  # The texts, such as "refused", that each have an `Indicator`.

    @classmethod
    def fit(
        cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray | None = None
    ) -> Self:
        number_format = NumberFormat.fit(cells, dialect, name)
        values = number_format.read_rows(cells)
        return cls(name, number_format, has_gaps=bool(np.isnan(values).any()))

    @property
    def span(self) -> Span | None:
        return self.format.span

    @property
    def _written_scale(self) -> int:
        """What a value is multiplied by when it is written. 45% is encoded as 0.45."""
        return 100 if self.format.unit == "%" else 1

    def survey(self, cells: Cells, evidence: Tally) -> None:
        if isinstance(cells, NumericCells):  # There is only one way to read them.
            evidence["readable"] += int(np.count_nonzero(~np.isnan(cells.numbers)))
            return
        self._note_failures(cells, self.format.read(cells), evidence)
        self.format.survey(cells, evidence)

    def for_file(self, evidence: Tally, dialect: Dialect) -> Self:
        self._refuse_if_unreadable(evidence)
        number_format = self.format.for_file(evidence, dialect, self.name)
        if number_format == self.format:
            return self
        return msgspec.structs.replace(self, format=number_format)

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        span = self._span_of_bare_numbers
        if not (span and isinstance(cells, NumericCells)):
            return super().encode(cells, surprises)
        # Only the numbers that may deserve a notice are looked at.
        values = cells.numbers
        if span.low <= values.min(initial=math.inf) and values.max(initial=-math.inf) <= span.high:
            surprises["all"] += len(values)
            return values
        unusual = cells[np.isnan(values) | span.is_far(values)]
        surprises["all"] += len(values) - len(unusual)
        if len(unusual):
            super().encode(unusual, surprises)
        return values

    def read(self, cells: Cells, surprises: Tally) -> np.ndarray:
        values = self.format.read(cells)
        if self.span:
            surprises.note("far", cells, self.span.is_far(values))
        for unit, places in cells.numerals.units.items():
            if self._is_surprising_unit(unit):
                surprises.note("unit", cells, np.isin(np.arange(len(values)), places))
        return values

    def _is_expected_gap(self, text: str) -> bool:
        return text in self.indicated or super()._is_expected_gap(text)

    def _is_surprising_unit(self, unit: str) -> bool:
        """Whether it is another currency than training's, or a unit where training had none."""
        usual = self.format.unit
        if usual:
            return is_currency(unit) and is_currency(usual) and unit != usual
        if unit == "%" or is_multiple(unit):
            return False
        return self.span is not None

    @cached_property
    def _span_of_bare_numbers(self) -> Span | None:
        """The span, if a typed number is its own value. That is not so among percentages."""
        return None if self.format.unit == "%" else self.span

    def encode_plain(self, cell: object) -> float | None:
        if self.item:
            if not isinstance(cell, list) or len(cell) != self.item.length:
                return None
            cell = cell[int(self.item.key)]
        span = self._span_of_bare_numbers
        if span and isinstance(cell, _NUMBER_TYPES) and span.is_near(cell):
            return float(cell)
        return super().encode_plain(cell)

    def spell(self, value: float) -> str:
        digits = f"{value * self._written_scale:.12g}"
        return digits.replace(".", ",") if self.format.decimal == "comma" else digits

    def findings(self, surprises: Tally) -> list[str]:
        span = self.span or Span(0, 0, 0, 0)
        low = span.low * self._written_scale
        high = span.high * self._written_scale
        trained = f"training's range of {low:.6g} to {high:.6g} {self.format.unit}".strip()
        return super().findings(surprises) + phrases(
            surprises,
            far=f"far outside {trained}, such as {{}}",
            unit="in another unit than in training, such as {}, taken at face value",
        )

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        if self.item and self.item.length:
            return graph.input(self.source, np.float64, self.item.length).take([self.item.key], 1)
        values = super().onnx_values(graph, input_name)
        if self.format.unit != "%":
            return values
        low, high = (np.array(end, np.float64) for end in self.format.bare_percentages)
        shares = values / np.array(100.0)
        is_untypical = shares.op("Less", low).op("Or", shares.op("Greater", high))
        is_fraction = values.op("Abs").op("Less", np.array(1.0)).op("And", is_untypical)
        return is_fraction.op("Where", values, shares)


class Exposure(Number, frozen=True, tag="exposure"):
    """What a row's target is proportional to, such as the years for which a policy ran."""

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        values = super().encode(cells, surprises)
        is_wrong = ~np.isfinite(values) | (values < 0)
        if is_wrong.any():
            found = cells.text_at(cells.codes[is_wrong.argmax()])
            raise DensefitError(
                f"the exposure {self.name!r} must be a number of 0 or more, but has {found!r}"
            )
        return values

    def encode_plain(self, cell: object) -> float | None:
        value = super().encode_plain(cell)
        return value if value is not None and value >= 0 else None


class Boolean(_OrderedColumn, frozen=True, tag="boolean"):
    kind = "boolean"

    is_text: bool = False  # Whether training's cells were words, such as "yes".

    @property
    def takes_strings(self) -> bool:
        return self.is_text

    @classmethod
    def fit(cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Self:
        values = cls(name).read(cells, Tally())
        return cls(name, cells.is_text, has_gaps=bool(np.isnan(values).any()))

    def survey(self, cells: Cells, evidence: Tally) -> None:
        self._note_failures(cells, self.read(cells, Tally()), evidence)

    def for_file(self, evidence: Tally, dialect: Dialect) -> Self:
        self._refuse_if_unreadable(evidence)
        return self

    def read(self, cells: Cells, surprises: Tally) -> np.ndarray:
        values = np.where(np.isin(cells.numerals.values, (0, 1)), cells.numerals.values, np.nan)
        for place in np.flatnonzero(cells.numerals.unreadable):
            values[place] = _INITIALS.get(cells.text_at(place).lower(), np.nan)
        return values

    def encode_plain(self, cell: object) -> float | None:
        if self.item:
            return None
        if isinstance(cell, int) and cell in (0, 1):
            return float(cell)
        if isinstance(cell, str):
            return BOOLEANS.get(cell.lower())
        return super().encode_plain(cell)

    def spell(self, value: float) -> str:
        return "yes" if value >= 0.5 else "no"

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        if not self.is_text:
            return super().onnx_values(graph, input_name)
        words = BOOLEANS | _INITIALS | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
        cells = graph.input(input_name, object).trimmed().lower_case()
        places = cells.look_up(words, 2).astype(np.int64)
        return graph.node("Gather", np.array([0, 1, np.nan]), places)


class Date(_OrderedColumn, frozen=True, tag="date"):
    kind = "date"
    format: DateFormat = DateFormat()

    @classmethod
    def fit(
        cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray | None = None
    ) -> Self:
        date_format = DateFormat.fit(cells, dialect, name)
        days = date_format.read(cells, Tally())
        return cls(name, date_format, has_gaps=bool(np.isnan(days).any()))

    @property
    def span(self) -> Span | None:
        return self.format.span

    def survey(self, cells: Cells, evidence: Tally) -> None:
        self.format.survey(cells, evidence)
        if not evidence["readable"]:
            self._note_failures(cells, self.format.read(cells, Tally()), evidence)

    def for_file(self, evidence: Tally, dialect: Dialect) -> Self:
        if not (evidence["dmy"] or evidence["mdy"]):  # Those may be readable in the other order.
            self._refuse_if_unreadable(evidence)
        date_format = self.format.for_file(evidence, dialect, self.name)
        return msgspec.structs.replace(self, format=date_format)

    def read(self, cells: Cells, surprises: Tally) -> np.ndarray:
        days = self.format.read(cells, surprises)
        if self.span:
            surprises.note("far", cells, self.span.is_far(days, least_margin=_LEAP_YEAR))
        return days

    def encode_plain(self, cell: object) -> float | None:
        days = plain_days(cell)
        if days is not None and self.span and self.span.is_near(days, least_margin=_LEAP_YEAR):
            return days
        return super().encode_plain(cell)

    def spell(self, value: float) -> str:
        return spell_day(value)

    def findings(self, surprises: Tally) -> list[str]:
        span = self.span or Span(0, 0, 0, 0)
        first = spell_day(span.low)
        last = spell_day(span.high)
        return super().findings(surprises) + phrases(
            surprises,
            far=f"far outside training's range of {first} to {last}, such as {{}}",
            zoned="with a time zone where training had none, such as {}, read by their own clock",
        )

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        """The input counts days in UTC, and the features read the clock of training's zone."""
        days = super().onnx_values(graph, input_name)
        if not self.format.zone:
            return days
        changes, offsets = self.format.utc_offsets()
        # The first change lies before all dates, since a zone may have no other.
        starts = np.append(-np.inf, changes - _ROUNDING_IN_DAYS)
        has_begun = days.reshape(-1, 1).op("Greater", starts).astype(np.float64)
        return days + has_begun @ np.diff(offsets, prepend=0)


class Text(Column, frozen=True, tag="text"):
    kind = "text"
    vocabulary: Vocabulary
    encoder: Encoder | None = None  # Its embedding is appended to each text's terms.

    @classmethod
    def fit(cls, name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Self:
        group_of_text = np.zeros(len(cells.values), groups.dtype)
        group_of_text[cells.codes] = groups
        is_common = count_sources(cells.codes, groups) >= least_sources(groups)
        return cls(name, Vocabulary.fit(cells.texts, group_of_text, is_common))

    @property
    def embeddings(self) -> int:
        count = len(self.vocabulary)
        if self.encoder:
            count += self.encoder.width
        return count

    def encode(self, cells: Cells, surprises: Tally) -> np.ndarray:
        return _ids(cells.texts)[cells.codes]

    def bags(self, cells: Cells) -> Bags:
        ids, places = np.unique(_ids(cells.texts), return_index=True)
        texts = [cells.texts[place] for place in places]
        terms = self.vocabulary.bags(texts)
        if self.encoder:
            from scipy.sparse import csr_array, hstack

            is_filled = np.array([text != "" for text in texts])
            embedded = self.encoder(texts) * is_filled[:, None]
            terms = hstack([terms, csr_array(_ENCODER_GAIN * embedded)], format="csr")
        return Bags(ids, terms)

    def findings(self, surprises: Tally) -> list[str]:
        return []

    def onnx_values(self, graph: Graph, input_name: str) -> Value:
        """The graph takes a text's terms in place of its id, so this is a placeholder."""
        # Both inputs are declared here, so that they exist even if no network reads this text.
        _, amounts = onnx_terms(graph, self.name)
        return amounts.op("ReduceSum", np.array([1])).astype(np.float64)


def _ids(texts: list[str]) -> np.ndarray:
    """A hash of each text, which a float64 holds exactly.

    Adding a half keeps the search for duplicates from taking it for a category's code, which
    independent rows may share by chance.
    """
    return (text_hashes(texts) >> 13) + 0.5


def phrases(surprises: Tally, **wordings: str) -> list[str]:
    """A phrase for each of these traits that was counted. In a wording, {} is for an example."""
    found = []
    for trait, wording in wordings.items():
        if surprises[trait]:
            example = repr(surprises.examples[trait])
            found.append(f"{counted(surprises[trait], 'cell')} {wording.replace('{}', example)}")
    return found
