"""Extending a trained model's schema and features to new rows, without changing what they meant."""

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.labelled_table import group_numbers
from densefit.data.numbers import Span
from densefit.data.split import merged_groups
from densefit.data.table import Table
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Boolean, Date, Number
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.schema import TableSchema
from densefit.features.tables.sparse import CategoryFeatures

# An update moves every weight at about the same slow pace. A new category starts from nothing, so
# its feature is this large in order to catch up.
_NEW_CATEGORY_GAIN = 10.0


def extended_schema(
    schema: TableSchema, inputs: Table, encoded: np.ndarray, groups: np.ndarray
) -> TableSchema:
    """A schema that knows these rows' categories, and is not surprised by their numbers or gaps.

    `encoded` has the same rows, as the present schema reads them.
    """
    sources = groups
    if schema.individual_column:
        individuals = inputs.cells(schema.individual_column)
        if individuals is not None:
            sources = merged_groups(groups, group_numbers(individuals))
    columns = []
    for column, values in zip(schema.columns, encoded.T):
        own_sources = groups if column.name == schema.individual_column else sources
        columns.append(_extended(column, inputs.cells(column.source), values, own_sources))
    return replace(schema, columns=tuple(columns))


def new_category_features(old: TableSchema, new: TableSchema) -> tuple[CategoryFeatures, ...]:
    """A sparse feature for each category that only the new schema knows."""
    features = []
    for place, (before, after) in enumerate(zip(old.columns, new.columns)):
        if isinstance(before, Category) and isinstance(after, Category):
            codes = np.setdiff1d(after.known_codes, before.known_codes).astype(np.int32)
            if len(codes):
                features.append(CategoryFeatures(place, _NEW_CATEGORY_GAIN, codes))
    return tuple(features)


def with_features_first(
    features: Expansion | WithAddedColumns, added: tuple[CategoryFeatures, ...]
) -> Expansion | WithAddedColumns:
    """Put further sparse features in front of the present ones."""
    if isinstance(features, WithAddedColumns):
        return replace(features, expansion=with_features_first(features.expansion, added))
    return replace(features, sparse_features=(*added, *features.sparse_features))


def _extended(
    column: AnyColumn, cells: Cells | None, values: np.ndarray, groups: np.ndarray
) -> AnyColumn:
    if isinstance(column, Category) and cells is not None:
        return column.extended(cells, groups)
    if isinstance(column, Number | Date | Boolean) and np.isnan(values).any():
        column = replace(column, has_gaps=True)
    if isinstance(column, Number | Date):
        span = _widened(column.span, Span.of(values))
        column = replace(column, format=replace(column.format, span=span))
    return column


def _widened(old: Span | None, new: Span | None) -> Span | None:
    """The usual range stays as it was, since it decides how ambiguous cells are read."""
    if old is None:
        return new
    if new is None:
        return old
    return old._replace(low=min(old.low, new.low), high=max(old.high, new.high))
