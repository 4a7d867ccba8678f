"""Extending a trained model's schema and features to new rows, without changing what they meant."""

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.labelled_table import group_numbers
from densefit.data.numbers import Span
from densefit.data.split import merged_groups
from densefit.data.table import Table
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Boolean, Date, Number
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.schema import TableSchema
from densefit.features.tables.sparse import CategoryFeatures
from densefit.features.tables.target_encoding import TargetEncoded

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
    if schema.individual_column and (names := inputs.cells(schema.individual_column)) is not None:
        sources = merged_groups(groups, group_numbers(names))
    columns = []
    for column, values in zip(schema.columns, encoded.T):
        own_sources = groups if column.name == schema.individual_column else sources
        columns.append(_extended(column, inputs.cells(column.source), values, own_sources))
    return replace(schema, columns=tuple(columns))


def new_category_features(old: TableSchema, new: TableSchema) -> tuple[CategoryFeatures, ...]:
    """A sparse feature for each category that only the new schema knows."""
    added = {
        place: np.setdiff1d(after.known_codes, before.known_codes).astype(np.int32)
        for place, (before, after) in enumerate(zip(old.columns, new.columns))
        if isinstance(before, Category) and isinstance(after, Category)
    }
    return tuple(
        CategoryFeatures(place, _NEW_CATEGORY_GAIN, codes)
        for place, codes in added.items()
        if len(codes)
    )


def with_features_first(
    features: Expansion | TargetEncoded, added: tuple[CategoryFeatures, ...]
) -> Expansion | TargetEncoded:
    """Put further sparse features in front of the present ones."""
    if isinstance(features, TargetEncoded):
        return replace(features, expansion=with_features_first(features.expansion, added))
    return replace(features, sparse_features=(*added, *features.sparse_features))


def _extended(
    column: AnyColumn, cells: Cells | None, values: np.ndarray, groups: np.ndarray
) -> AnyColumn:
    if isinstance(column, Category) and cells is not None:
        return column.extended(cells, groups)
    if isinstance(column, Number | Date | Boolean):
        column = replace(column, has_gaps=column.has_gaps or bool(np.isnan(values).any()))
    if isinstance(column, Number | Date) and (span := Span.of(values)):
        # The usual range stays, since it decides how ambiguous cells are read.
        old = column.format.span or span
        span = old._replace(low=min(old.low, span.low), high=max(old.high, span.high))
        column = replace(column, format=replace(column.format, span=span))
    return column
