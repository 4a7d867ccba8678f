"""Fitting features to the training rows: the one place that chooses them by the kind of input."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
from msgspec.structs import replace

from densefit.features.encoded import Encoded
from densefit.features.images.compact import CompactImage
from densefit.features.schema import Schema
from densefit.features.standard import Standardised
from densefit.features.tables.columns import Number
from densefit.features.tables.encoders import AllRows, Sample, Statistic, Style, fit_expansion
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

_SAMPLED_CELLS, _SAMPLED_IMAGE_CELLS = 8_000_000, 2_000_000
# In a sparse matrix with more columns than this, most would be empty in a sample of the rows.
_MOST_SAMPLED_SPARSE_COLUMNS = 1000


class LabelledRows(Protocol):
    """The rows at `index`, each with a label, a sample weight and a group. A `Part` is one."""

    @property
    def rows(self) -> Encoded: ...
    @property
    def index(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def weights(self) -> np.ndarray: ...
    @property
    def groups(self) -> np.ndarray: ...
    def __getitem__(self, chosen: np.ndarray) -> Self: ...


def fit_features(
    kind: str,
    schema: Schema,
    target: Task,
    train: LabelledRows,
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
    rows = train.rows
    if kind == "compact":
        sampled = resample(
            train.weights, int(np.clip(_SAMPLED_IMAGE_CELLS // rows.width, 32, 1000))
        )
        return CompactImage.fit(rows.cells(train.index[sampled]), side, whitening)

    train = train[row_equivalents(train.weights) > 0]
    harmonics = 3 if is_gated or is_linear else 1
    is_robust = kind in ("robust", "sparse")
    style = Style(bins, is_robust, kind == "sparse", reads_text, is_gated, harmonics, (*monotone,))
    if style.is_robust and rows.sparse is not None and rows.width > _MOST_SAMPLED_SPARSE_COLUMNS:
        return Standardised.fit_sparse(rows.sparse[train.index])
    sampled = resample(train.weights, max(200, _SAMPLED_CELLS // rows.width))
    if schema.columns or style.is_robust or bins:
        return _fit_table_features(schema, target, train, sampled, style)
    return Standardised.fit(rows.cells(train.index[sampled]), kind != "raw", kind == "standard")


def _fit_table_features(
    schema: Schema, target: Task, train: LabelledRows, sampled: np.ndarray, style: Style
) -> Expansion | TargetEncoded:
    """Target encoding comes first, since the columns that it adds are expanded like the others."""
    columns = list(schema.columns) or [Number(name) for name in schema.column_names]
    rows, index = train.rows, train.index
    encodings: tuple[TargetEncoding, ...] = ()
    if style.has_embeddings and schema.embeddings:
        outcomes = outcomes_of(train, target)
        encodings = fit_target_encodings(columns, rows.cells(index), outcomes)
    if encodings:
        rows = Encoded(append_encodings(encodings, rows.cells(index), outcomes))
        index = np.arange(len(rows))
        columns += [Statistic("")] * (rows.width - len(columns))
    strata = target.strata(train.labels[sampled])
    sources = tied_by_individual(train.groups, schema, rows, index)
    sample = Sample(rows.cells(index[sampled]), strata, sources[sampled])
    whole = AllRows(lambda place: rows.column(place, index), train.groups)
    expansion = fit_expansion(columns, sample, whole, style)
    return TargetEncoded(encodings, expansion) if encodings else expansion


def with_pooled_encodings(
    features: Sequence[AnyFeatures], target: Task, rows: LabelledRows, share: float
) -> list[AnyFeatures]:
    """Give the networks of all folds the same target encodings, fitted to all of their rows.

    Each fold's own would lack many rare categories, and the differences between them would show
    the labels of single rows. Each network trained on this `share` of the rows.
    """
    encoded = [own for own in features if isinstance(own, TargetEncoded)]
    if not encoded:
        return list(features)
    rows = rows[row_equivalents(rows.weights) > 0]
    cells = rows.rows.cells(rows.index)
    outcomes = outcomes_of(rows, target)
    # The counts must be on the scale that the networks learnt, and were calibrated, with.
    outcomes = outcomes._replace(weights=outcomes.weights * share)
    used = {encoding.columns for own in encoded for encoding in own.encodings}
    pooled = {columns: TargetEncoding.fit(columns, cells, outcomes) for columns in used}
    return [
        replace(own, encodings=tuple(pooled[encoding.columns] for encoding in own.encodings))
        if isinstance(own, TargetEncoded)
        else own
        for own in features
    ]


def outcomes_of(train: LabelledRows, target: Task) -> Outcomes:
    return Outcomes.of(target.profile(train.labels), train.weights, train.groups)
