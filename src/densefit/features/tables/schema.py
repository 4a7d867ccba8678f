"""A table's schema: which columns a model uses, and how each is read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.frames import only_record
from densefit.data.missing import blanked_table, codes_for
from densefit.data.options import Names, ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.sources import as_table
from densefit.data.table import Table
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.pretrained.encoder import Encoder
from densefit.features.schema import Schema
from densefit.features.tables.categories import Category, in_one_case
from densefit.features.tables.columns import Date, Exposure, Number, Text
from densefit.features.tables.inference import (
    AnyColumn,
    as_free_text,
    has_id_heading,
    infer_column,
    infer_items,
)
from densefit.features.tables.privacy import duplicates_as_groups
from densefit.features.weighting import row_equivalents
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes

# For each column that is left out, by name, the reason why.
Reasons = dict[str, str]

# The options with which the user keeps a column that was left out for one of these reasons.
OVERRIDES = {
    "id": "--categorical or --numeric",
    "contact details": "--categorical",
    "free text": "--text or --categorical",
    "a copy of the target": "--categorical or --numeric",
}

# Cells with only these traits are unambiguous, whatever the rest of their file holds.
_BEYOND_DOUBT = {"readable", "point", "comma"}

_ONNX_CONVENTIONS = {
    "number": "The graph does not parse text: give numbers in training's unit, and NaN if missing.",
    "date": "Give dates as days since 1970: in UTC if training's had a time zone, and otherwise by "
    "their own clock.",
    "category": "Categories match in any case and with spaces around them, but not with tabs, line "
    "breaks or no-break spaces around them. An unknown category gives no notice.",
    "hashed": "Hashed categories need the operator com.microsoft.MurmurHash3.",
}


class TableReader:
    """Parses cells as training did, until one is ambiguous, such as 1,234 or 03/04/2025.

    It then surveys the whole file once, so that the result does not depend on where chunks begin.
    """

    def __init__(self, columns: Sequence[AnyColumn], chunks: Iterable[Table]) -> None:
        self.columns = columns
        self.surprises = [Tally() for _ in columns]
        self._unsurveyed: Iterable[Table] | None = chunks

    def encode(self, inputs: Table) -> Encoded:
        if self._unsurveyed is not None and self._is_doubtful(inputs):
            evidence = self._survey(self._unsurveyed)
            self.columns = [c.for_file(e, inputs.dialect) for c, e in zip(self.columns, evidence)]
            self._unsurveyed = None
        rows = np.empty((len(self.columns), inputs.shape[0]))
        pairs = list(zip(self.columns, _cells(self.columns, inputs)))
        for row, (column, cells), tally in zip(rows, pairs, self.surprises):
            row[:] = column.encode(cells, tally)
        bags = {
            n: each.bags(cells) for n, (each, cells) in enumerate(pairs) if isinstance(each, Text)
        }
        return Encoded(rows.T.copy(), bags)

    def notices(self) -> list[str]:
        """A column of lists gets one notice, for the first of its items that has any findings."""
        notices: dict[str, str] = {}
        for column, tally in zip(self.columns, self.surprises):
            if found := column.findings(tally):
                notices.setdefault(
                    column.source, f"Column {column.name!r} has {', and '.join(found)}"
                )
        return list(notices.values())

    def unreadable(self) -> list[AnyColumn]:
        """The columns in which a cell failed to parse, and was taken as missing."""
        return [each for each, tally in zip(self.columns, self.surprises) if tally["unreadable"]]

    def training_notices(self) -> list[str]:
        for tally in self.surprises:
            # These categories were too rare to be kept, and a notice would put one in the report.
            del tally["unseen"]
            del tally["far"], tally["missing"]  # The schema may have been fitted to a sample.
        return self.notices()

    def _is_doubtful(self, table: Table) -> bool:
        return any(set(evidence) - _BEYOND_DOUBT for evidence in self._survey([table]))

    def _survey(self, chunks: Iterable[Table]) -> list[Tally]:
        evidence = [Tally() for _ in self.columns]
        for table in chunks:
            for column, cells, tally in zip(self.columns, _cells(self.columns, table), evidence):
                column.survey(cells, tally)
        return evidence


def _cells(columns: Sequence[AnyColumn], table: Table) -> list[Cells]:
    found = {name: table.cells(name) for name in dict.fromkeys(each.source for each in columns)}
    present = {name: cells for name, cells in found.items() if cells is not None}
    if absent := [name for name in found if name not in present]:
        raise DensefitError(
            f"the model needs columns that are missing: {listing(absent)}{table.hint}"
        )
    return [column.cells_in(present[column.source]) for column in columns]


class TableSchema(Schema, frozen=True, tag="table"):
    kind = "table"
    columns: tuple[AnyColumn, ...]
    left_out: Reasons = {}  # noqa: RUF012

    @classmethod
    def fit(cls, raw: RawDataset, options: ReadOptions, reasons: Reasons, notes: Notes) -> Self:
        """`reasons` has the columns that are already known to be left out."""
        examples = raw.train[row_equivalents(raw.train.row_weights) > 0]
        table = examples.inputs
        if raw.remainder:
            table = replace(table, rows_elsewhere=raw.remainder.total - table.shape[0])
        columns, reasons = infer_columns(table, options, reasons, examples.groups)
        if not columns:
            raise DensefitError(f"no column is left to learn from. {'; '.join(left_out(reasons))}")
        schema = cls(
            tuple(columns),
            source_columns=raw.columns,
            targets=raw.targets,
            id_column=id_column(reasons, options),
            left_out=reasons,
        )
        notes.tell(*_grouped({column.source: f"Read as {kind_name(column)}" for column in columns}))
        if merged := [c.name for c in columns if has_merged_cases(c, examples.inputs, options)]:
            notes.warn(
                f"Categories that differ only in upper and lower case count as one in "
                f"{listing(merged)}; --categorical keeps them apart"
            )
        if unnamed := [c.name for c in columns if _has_unnamed_categories(c, examples.inputs)]:
            notes.tell(f"Rare or personal categories are not stored by name: {listing(unnamed)}")
        note_left_out(reasons, options, notes)
        return schema

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_places(self) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.input_names)}
        return np.array([places[column.source] for column in self.columns])

    @property
    def encoder_name(self) -> str | None:
        texts = (column for column in self.columns if isinstance(column, Text))
        return next((column.encoder.name for column in texts if column.encoder), None)

    @property
    def kinds_by_column(self) -> list[str]:
        return [column.kind for column in self.columns]

    @property
    def value_ranges(self) -> np.ndarray:
        spans = [
            column.format.span if isinstance(column, Number | Date) else None
            for column in self.columns
        ]
        return np.array([(span.low, span.high) if span else (-np.inf, np.inf) for span in spans]).T

    @property
    def embeddings(self) -> int:
        return sum(column.embeddings for column in self.columns)

    @property
    def outside_onnx(self) -> str:
        texts = [column for column in self.columns if isinstance(column, Text)]
        encoding = ", and encoding it," * any(column.encoder is not None for column in texts)
        return bool(texts) * (
            f"Splitting text into terms{encoding} stays outside the graph. In place of "
            f"{listing([column.name for column in texts])}, it takes the inputs 'NAME (terms)' "
            "and 'NAME (amounts)' that model.onnx_terms(data) gives"
        )

    @property
    def onnx_conventions(self) -> str:
        said = []
        for column in self.columns:
            said.append(_ONNX_CONVENTIONS.get(column.kind))
            if isinstance(column, Category) and column.hashed:
                said.append(_ONNX_CONVENTIONS["hashed"])
        return " ".join(dict.fromkeys(filter(None, said)))

    def with_encoder(self, encoder: Encoder) -> Self:
        columns = tuple(
            msgspec.structs.replace(each, encoder=encoder) if isinstance(each, Text) else each
            for each in self.columns
        )
        return msgspec.structs.replace(self, columns=columns)

    def with_encoder_at(self, name: str) -> Self:
        for column in self.columns:
            if isinstance(column, Text) and column.encoder:
                return self.with_encoder(column.encoder.at(name))
        return super().with_encoder_at(name)

    def take(self, raw: object) -> Table:
        if (table := as_table(raw, self.source_columns)) is not None:
            return blanked_table(table, self.missing)
        names = self.input_names
        cells = raw if isinstance(raw, np.ndarray) else np.array(raw, object)
        if cells.shape[1:] != (len(names),):
            raise DensefitError(f"the model takes a table with the columns {listing(names)}")
        return blanked_table(Table(dict(zip(names, map(Cells.from_numpy, cells.T)))), self.missing)

    def encode(self, raw: object, notes: Notes) -> Encoded:
        """One record of ordinary values, as a server gets, is encoded without building a table."""
        record = None if self.missing else only_record(raw)
        cells = record and [each.encode_plain(record.get(each.name)) for each in self.columns]
        if cells and None not in cells:
            return Encoded(np.array([cells], np.float64))
        return super().encode(raw, notes)

    def encode_training(self, inputs: Table, notes: Notes) -> Encoded:
        reader = self.reader([inputs])
        rows = reader.encode(inputs)
        notes.warn(*reader.training_notices())
        return rows

    def reader(self, chunks: Iterable[Table]) -> TableReader:
        return TableReader(self.columns, chunks)

    def as_written(self, inputs: Table) -> np.ndarray:
        return np.column_stack([cells.row_texts() for cells in _cells(self.columns, inputs)])

    def spell(self, place: int, encoded: np.ndarray) -> list[str]:
        return [self.columns[place].spell(value) if value == value else "" for value in encoded]

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        values = []
        for column in self.columns:
            name = f"{column.name} (input)" if column.name in taken_names else column.name
            found, codes = column.onnx_values(graph, name), codes_for(column.name, self.missing)
            if codes and column.name == column.source and not isinstance(column, Text):
                found = column.onnx_blanked(found, name, codes)
            values.append(found.reshape(-1, 1))
        return graph.node("Concat", *values, axis=1)

    def pruned(self, features: Sequence[Features]) -> Self:
        columns = tuple(
            column.keeping(np.concatenate([each.codes_in_use(place) for each in features]))
            if isinstance(column, Category)
            else column
            for place, column in enumerate(self.columns)
        )
        return msgspec.structs.replace(self, columns=columns)


def kind_name(column: AnyColumn) -> str:
    """What the user's own column is, which differs for a column of lists."""
    if column.source == column.name:
        return column.kind
    return "vector" if isinstance(column, Number) else "set of labels"


def has_merged_cases(column: AnyColumn, table: Table, options: ReadOptions) -> bool:
    if not isinstance(column, Category) or (cells := table.columns[column.name]).is_nominal:
        return False
    return column.name not in named_kinds(table, options) and in_one_case(cells) is not cells


def _has_unnamed_categories(column: AnyColumn, table: Table) -> bool:
    if not isinstance(column, Category):
        return False
    named = {text.casefold() for text in column.categories}
    return any(text.casefold() not in named for text in table.columns[column.name].texts)


def named_kinds(table: Table, options: ReadOptions) -> dict[str, type[AnyColumn]]:
    """The columns whose kind the user has set. These are used even if they look useless."""
    asked: dict[type[AnyColumn], Names | None] = {
        Number: options.numeric,
        Category: options.categorical,
        Date: options.dates,
        Text: options.text,
        Exposure: (options.exposure_column,) if options.exposure_column else None,
    }
    return {name: kind for kind, names in asked.items() for name in table.resolve_all(names or ())}


def infer_columns(
    table: Table, options: ReadOptions, reasons: Reasons, groups: np.ndarray | None = None
) -> tuple[list[AnyColumn], Reasons]:
    """Fit the usable columns, and return them with the reasons for leaving out the others."""
    kinds = named_kinds(table, options)
    reasons = dict.fromkeys(table.resolve_all(options.ignore or ()), "ignored") | reasons
    if options.id_column:
        reasons = {table.resolve(options.id_column): "id"} | reasons
    columns, table = list[AnyColumn](), table.without(reasons)
    for name, cells in table.columns.items():
        groups = duplicates_as_groups(table) if groups is None else groups
        found: list[AnyColumn] | AnyColumn | str
        if kinds.get(name, Number) is Number and cells.holds_lists:
            found = infer_items(name, cells, table.dialect, groups)
        elif name in kinds:
            found = kinds[name].fit(name, cells, table.dialect, groups)
        else:
            found = infer_column(name, table, groups)
        if found == "free text" and options.reads_text:
            found = as_free_text(name, cells, table.dialect, groups)
        if isinstance(found, str):
            reasons[name] = found
        else:
            columns += found if isinstance(found, list) else [found]
    limits.COLUMNS.check(len(columns), "the table, with its lists,")
    return columns, reasons


def id_column(reasons: Reasons, options: ReadOptions) -> str | None:
    """The column to copy to the predictions: the user's, or else the id with the plainest name."""
    ids = [name for name, reason in reasons.items() if reason == "id"]
    if options.id_column:
        return ids[0]  # `infer_columns` puts it first.
    return min(ids, key=lambda name: (not has_id_heading(name), len(name), name), default=None)


def left_out(reasons: Reasons) -> list[str]:
    return _grouped({name: f"Left out ({reason})" for name, reason in reasons.items()})


def note_left_out(reasons: Reasons, options: ReadOptions, notes: Notes) -> None:
    asked = {n: why for n, why in reasons.items() if why == "ignored" or n == options.id_column}
    notes.tell(*left_out(asked))
    guessed = {name: why for name, why in reasons.items() if name not in asked}
    for why, line in zip(dict.fromkeys(guessed.values()), left_out(guessed)):
        notes.warn(
            f"{line}; {override} uses such a column" if (override := OVERRIDES.get(why)) else line
        )


def _grouped(titles: dict[str, str]) -> list[str]:
    groups = defaultdict(list)
    for name, title in titles.items():
        groups[title].append(name)
    return [f"{title}: {listing(names, 20)}" for title, names in groups.items()]
