"""Fitting a table's schema, and telling the user how each column is read or why it is left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densefit.data.headings import has_id_heading
from densefit.data.options import Names, ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.table import Table
from densefit.features.tables.categories import Category, in_one_case
from densefit.features.tables.columns import Date, Exposure, Number, Text
from densefit.features.tables.indicators import Indicator, with_indicators
from densefit.features.tables.inference import (
    AnyColumn,
    as_free_text,
    infer_column,
    infer_items,
)
from densefit.features.tables.privacy import duplicates_as_groups
from densefit.features.tables.schema import Reasons, TableSchema, kind_name
from densefit.features.weighting import row_equivalents
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

# The options with which the user keeps a column that was left out for one of these reasons.
_OVERRIDES = {
    "id": "--categorical or --numeric",
    "contact details": "--categorical",
    "free text": "--text or --categorical",
    "a copy of the target": "--categorical or --numeric",
}


def fit_table_schema(
    raw: RawDataset, options: ReadOptions, reasons: Reasons, notes: Notes
) -> TableSchema:
    """`reasons` has the columns that are already known to be left out."""
    raw_rows = raw.train[row_equivalents(raw.train.row_weights) > 0]
    table = raw_rows.inputs
    assert isinstance(table, Table)
    if raw.remainder:
        table = replace(table, rows_elsewhere=raw.remainder.total - table.shape[0])
    columns, reasons = infer_columns(table, options, reasons, raw_rows.groups)
    if not columns:
        raise DensefitError(
            f"no column is left to learn from. {'; '.join(_left_out_lines(reasons))}"
        )
    _note_columns(columns, table, options, notes)
    note_left_out(reasons, options, notes)
    return TableSchema(
        tuple(columns),
        source_columns=raw.columns,
        targets=raw.targets,
        id_column=id_column(reasons, options),
        left_out=reasons,
    )


def infer_columns(
    table: Table, options: ReadOptions, reasons: Reasons, groups: np.ndarray | None = None
) -> tuple[list[AnyColumn], Reasons]:
    """Fit the usable columns, and return them with the reasons for leaving out the others."""
    kinds = named_kinds(table, options)
    reasons = dict.fromkeys(table.resolve_all(options.ignore or ()), "ignored") | reasons
    if options.id_column:
        reasons = {table.resolve(options.id_column): "id"} | reasons
    table = table.without(reasons)
    columns: list[AnyColumn] = []
    if groups is None:
        groups = duplicates_as_groups(table)
    for name, cells in table.columns.items():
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
        elif isinstance(found, list):
            columns.extend(found)
        elif type(found) is Number:
            columns.extend(with_indicators(found, cells, groups))
        else:
            columns.append(found)
    limits.COLUMNS.check(len(columns), "the table, with its lists,")
    return columns, reasons


def named_kinds(table: Table, options: ReadOptions) -> dict[str, type[AnyColumn]]:
    """The columns whose kind the user has set. These are used even if they look useless."""
    asked: dict[type[AnyColumn], Names | None] = {
        Number: options.numeric,
        Category: options.categorical,
        Date: options.dates,
        Text: options.text,
        Exposure: (options.exposure_column,) if options.exposure_column else None,
    }
    kinds = {}
    for kind, names in asked.items():
        for name in table.resolve_all(names or ()):
            kinds[name] = kind
    return kinds


def id_column(reasons: Reasons, options: ReadOptions) -> str | None:
    """The column to copy to the predictions: the user's, or else the id with the plainest name."""
    ids = [name for name, reason in reasons.items() if reason == "id"]
    if options.id_column:
        return ids[0]  # `infer_columns` puts it first.
    return min(ids, key=lambda name: (not has_id_heading(name), len(name), name), default=None)


def _note_columns(
    columns: Sequence[AnyColumn], table: Table, options: ReadOptions, notes: Notes
) -> None:
    """Tell the user how each column is read."""
    own = [column for column in columns if not isinstance(column, Indicator)]
    notes.detail(*_grouped({column.source: f"Read as {kind_name(column)}" for column in own}))
    indicators = [column.name for column in columns if isinstance(column, Indicator)]
    if indicators:
        notes.detail(f"Texts among numbers that get yes/no columns: {listing(indicators)}")
    merged = [column.name for column in columns if has_merged_cases(column, table, options)]
    if merged:
        notes.warn(
            f"Categories that differ only in upper and lower case count as one in "
            f"{listing(merged)}; --categorical keeps them apart"
        )
    unnamed = [column.name for column in columns if _has_unnamed_categories(column, table)]
    if unnamed:
        notes.detail(f"Rare or personal categories are not stored by name: {listing(unnamed)}")


def has_merged_cases(column: AnyColumn, table: Table, options: ReadOptions) -> bool:
    if not isinstance(column, Category):
        return False
    cells = table.columns[column.name]
    if cells.is_nominal or column.name in named_kinds(table, options):
        return False
    return in_one_case(cells) is not cells


def _has_unnamed_categories(column: AnyColumn, table: Table) -> bool:
    if not isinstance(column, Category):
        return False
    named = {text.casefold() for text in column.categories}
    return any(text.casefold() not in named for text in table.columns[column.name].texts)


def note_left_out(reasons: Reasons, options: ReadOptions, notes: Notes) -> None:
    """Mention what the user left out, and warn of what densefit did."""
    asked = {}
    guessed = {}
    for name, reason in reasons.items():
        if reason == "ignored" or name == options.id_column:
            asked[name] = reason
        else:
            guessed[name] = reason
    notes.detail(*_left_out_lines(asked))
    distinct_reasons = dict.fromkeys(guessed.values())
    for reason, line in zip(distinct_reasons, _left_out_lines(guessed)):
        if reason in _OVERRIDES:
            line += f"; {_OVERRIDES[reason]} uses such a column"
        notes.warn(line)


def _left_out_lines(reasons: Reasons) -> list[str]:
    return _grouped({name: f"Left out ({reason})" for name, reason in reasons.items()})


def _grouped(titles: dict[str, str]) -> list[str]:
    """A line for each distinct title, which lists the columns that have it."""
    groups = defaultdict(list)
    for name, title in titles.items():
        groups[title].append(name)
    return [f"{title}: {listing(names, 20)}" for title, names in groups.items()]
