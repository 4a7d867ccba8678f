"""Fitting features to the training rows: the one place that chooses them by the kind of input."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.standard import Standardised
from densefit.features.tables.columns import Number
from densefit.features.tables.encoders import Statistic, Style, fit_expansion
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.privacy import tied_by_individual
from densefit.features.tables.target_encoding import (
    Outcomes,
    TargetEncoded,
    TargetEncoding,
    append_encodings,
    fit_target_encodings,
)
from densefit.features.weighting import resample, row_equivalents
from densefit.tasks.task import Task

# The kinds of features that a model file may hold.
AnyFeatures = Standardised | CompactImage | Expansion | TargetEncoded

_SAMPLED_CELLS = 8_000_000
_SAMPLED_IMAGE_CELLS = 2_000_000
# In a sparse matrix with more columns than this, most would be empty in a sample of the rows.
_MOST_SAMPLED_SPARSE_COLUMNS = 1000


def fit_features(
    kind: str,
    schema: Schema,
    task: Task,
    train: Rows,
    *,
    bins: int,
    reads_text: bool,
    is_gated: bool,
    is_linear: bool,
    monotone: np.ndarray,
    side: int,
    whitening: float,
) -> AnyFeatures:
    """`kind` is the setting `features`. `side` and `whitening` apply only to "compact".

    Scales and bin edges are estimated from a sample, which is drawn by the sample weights.
    """
    width = train.encoded.width
    if kind == "compact":
        image_count = int(np.clip(_SAMPLED_IMAGE_CELLS // width, 32, 1000))
        sample = train[resample(train.weights, image_count)]
        return CompactImage.fit(sample.inputs(), side, whitening)

    train = train[row_equivalents(train.weights) > 0]
    style = Style(
        bins=bins,
        is_robust=kind in ("robust", "sparse"),
        has_embeddings=kind == "sparse",
        reads_text=reads_text,
        is_gated=is_gated,
        harmonics=3 if is_gated or is_linear else 1,
        monotone=tuple(monotone),
    )
    sparse = train.encoded.sparse
    if style.is_robust and sparse is not None and width > _MOST_SAMPLED_SPARSE_COLUMNS:
        return Standardised.fit_sparse(sparse[train.index])
    sampled = resample(train.weights, max(200, _SAMPLED_CELLS // width))
    if schema.columns or style.is_robust or bins:
        return _fit_table_features(schema, task, train, sampled, style)
    return Standardised.fit(train[sampled].inputs(), centre=kind != "raw", scale=kind == "standard")


def _fit_table_features(
    schema: Schema, task: Task, train: Rows, sampled: np.ndarray, style: Style
) -> Expansion | TargetEncoded:
    """Target encoding comes first, since the columns that it adds are expanded like the others."""
    columns = list(schema.columns)
    if not columns:  # The inputs are a matrix.
        columns = [Number(name) for name in schema.column_names]
    encodings: tuple[TargetEncoding, ...] = ()
    if style.has_embeddings and schema.embeddings:
        outcomes = outcomes_of(train, task)
        encodings = fit_target_encodings(columns, train.inputs(), outcomes)
        if encodings:
            train = train.with_cells(append_encodings(encodings, train.inputs(), outcomes))
            columns += [Statistic("")] * (train.encoded.width - len(columns))
    sources = tied_by_individual(train.groups, schema, train.encoded, train.index)
    sample = replace(train, groups=sources)[sampled]
    expansion = fit_expansion(columns, train, sample, task.strata(sample.labels), style)
    if encodings:
        return TargetEncoded(encodings, expansion)
    return expansion


def with_pooled_encodings(
    features: Sequence[AnyFeatures], task: Task, rows: Rows, share: float
) -> list[AnyFeatures]:
    """Give the networks of all folds the same target encodings, fitted to all of their rows.

    Each fold's own would lack many rare categories, and the differences between them would show
    the labels of single rows. Each network trained on this `share` of the rows.
    """
    encoded_columns: set[tuple[int, ...]] = set()
    for of_member in features:
        if isinstance(of_member, TargetEncoded):
            encoded_columns.update(encoding.columns for encoding in of_member.encodings)
    if not encoded_columns:
        return list(features)

    rows = rows[row_equivalents(rows.weights) > 0]
    cells = rows.inputs()
    outcomes = outcomes_of(rows, task)
    # The counts must be on the scale that the networks learnt, and were calibrated, with.
    outcomes = outcomes._replace(weights=outcomes.weights * share)
    pooled = {columns: TargetEncoding.fit(columns, cells, outcomes) for columns in encoded_columns}

    shared = []
    for of_member in features:
        if isinstance(of_member, TargetEncoded):
            encodings = tuple(pooled[encoding.columns] for encoding in of_member.encodings)
            of_member = msgspec.structs.replace(of_member, encodings=encodings)
        shared.append(of_member)
    return shared


def outcomes_of(train: Rows, task: Task) -> Outcomes:
    return Outcomes.of(task.profile(train.labels), train.weights, train.groups)
