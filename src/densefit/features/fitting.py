"""Fitting features to the training rows: the one place that chooses them by the kind of input."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.features.rows import Rows
from densefit.features.schema import Schema
from densefit.features.standard import Standardised
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.features.tables.columns import Number
from densefit.features.tables.distributions import Distribution, distributions_of
from densefit.features.tables.encoders import Statistic, Style, fit_expansion
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.generated import GeneratedColumns, choose_generated_columns
from densefit.features.tables.privacy import tied_by_individual
from densefit.features.tables.target_encoding import (
    Outcomes,
    TargetEncoding,
    fit_target_encodings,
)
from densefit.features.weighting import weighted_places
from densefit.tasks.task import Task

# The kinds of features that a model file may hold.
AnyFeatures = Standardised | CompactImage | Expansion | WithAddedColumns

_SAMPLED_CELLS = 8_000_000
_MOST_SAMPLED_ROWS = 40_000
_SAMPLED_IMAGE_CELLS = 2_000_000
# In a sparse matrix with more columns than this, most would be empty in a sample of the rows.
_MOST_SAMPLED_SPARSE_COLUMNS = 1000


class FeatureFitter:
    """Fits features to some training rows, and keeps the work that their networks can share.

    Scales and bin edges are estimated from a sample, which is drawn by the sample weights.
    """

    def __init__(self, schema: Schema, task: Task, train: Rows) -> None:
        self._schema = schema
        self._task = task
        self._all_rows = train
        self._lock = threading.Lock()  # The networks of one fold may train on several threads.
        self._tables: dict[bool, _TrainingTable] = {}  # With and without target encodings.
        self._fitted: dict[Style, Expansion | WithAddedColumns] = {}

    def compact(self, side: int, whitening: float) -> CompactImage:
        train = self._all_rows
        image_count = int(np.clip(_SAMPLED_IMAGE_CELLS // train.encoded.width, 32, 1000))
        sample = train[weighted_places(train.weights, image_count)]
        return CompactImage.fit(sample.inputs(), side, whitening)

    def fit(self, kind: str, style: Style) -> AnyFeatures:
        """`kind` is the setting `features`."""
        train = self._all_rows.influential()
        sparse = train.encoded.sparse
        is_wide = train.encoded.width > _MOST_SAMPLED_SPARSE_COLUMNS
        if style.is_robust and sparse is not None and is_wide:
            return Standardised.fit_sparse(sparse[train.index])
        if not (self._schema.columns or style.is_robust or style.bins):
            sample = train[_sampled_places(train)]
            return Standardised.fit(sample.inputs(), centre=kind != "raw", scale=kind == "standard")

        is_encoded = style.has_embeddings and bool(self._schema.embeddings)
        with self._lock:
            if is_encoded not in self._tables:
                table = _TrainingTable(self._schema, self._task, train, is_encoded)
                self._tables[is_encoded] = table
            if style not in self._fitted:
                self._fitted[style] = self._tables[is_encoded].features(style)
            return self._fitted[style]

    def training_rows(self, features: WithAddedColumns) -> Rows:
        """The rows with the columns that these features add.

        Their target encodings are out of fold, or each row's own label would leak into its inputs.
        """
        train = self._all_rows
        if features.encodings:
            encoded = self._tables[True].train
            if len(encoded) < len(train):  # The rows of negligible weight need encodings too.
                encoded = _with_encodings(train, features.encodings, self._task)
            train = encoded
        if features.generated is None:
            return train
        cells = train.inputs()
        return train.with_cells(np.hstack([cells, features.generated(cells)]))


class _TrainingTable:
    """A table's training rows with any target encodings, and each column's distribution."""

    def __init__(self, schema: Schema, task: Task, train: Rows, is_encoded: bool) -> None:
        self.columns = list(schema.columns)
        if not self.columns:  # The inputs are a matrix.
            self.columns = [Number(name) for name in schema.column_names]
        sampled = _sampled_places(train)
        sources = tied_by_individual(train.groups, schema, train.encoded, train.index)

        self.encodings: tuple[TargetEncoding, ...] = ()
        if is_encoded:
            outcomes = _outcomes(train, task)
            self.encodings = fit_target_encodings(self.columns, train.inputs(), outcomes)
        if self.encodings:
            train = _with_encodings(train, self.encodings, task)
            self.columns += [Statistic("")] * (train.encoded.width - len(self.columns))
        self.train = train

        self.sample = replace(train, groups=sources)[sampled]
        self.strata = task.strata(self.sample.labels)
        self.targets = task.profile(self.sample.labels)
        self.distributions = distributions_of(self.columns, self.sample, self.strata)
        self._generated: dict[int, tuple[GeneratedColumns | None, list[Distribution]]] = {}

    def features(self, style: Style) -> Expansion | WithAddedColumns:
        """Generated columns and target encodings are expanded like the table's own columns."""
        generated = None
        further: list[Distribution] = []
        if style.generated:
            if style.generated not in self._generated:
                self._generated[style.generated] = self._generate(style)
            generated, further = self._generated[style.generated]
        columns = self.columns + [Number("")] * len(further)
        expansion = fit_expansion(columns, self.distributions + further, self.train, style)
        if self.encodings or generated:
            return WithAddedColumns(self.encodings, expansion, generated)
        return expansion

    def _generate(self, style: Style) -> tuple[GeneratedColumns | None, list[Distribution]]:
        generated = choose_generated_columns(
            self.columns,
            self.distributions,
            self.sample,
            self.targets,
            style.generated,
            style.monotone,
        )
        if generated is None:
            return None, []
        sample = self.sample.with_cells(generated(self.sample.inputs()))
        return generated, distributions_of([Number("")] * generated.width, sample, self.strata)


def _sampled_places(train: Rows) -> np.ndarray:
    count = np.clip(_SAMPLED_CELLS // train.encoded.width, 200, _MOST_SAMPLED_ROWS)
    return weighted_places(train.weights, int(count))


def _with_encodings(train: Rows, encodings: Sequence[TargetEncoding], task: Task) -> Rows:
    cells = train.inputs()
    outcomes = _outcomes(train, task)
    further = [encoding.out_of_fold(cells, outcomes) for encoding in encodings]
    return train.with_cells(np.hstack([cells, *further]))


def with_pooled_encodings(
    features: Sequence[AnyFeatures], task: Task, rows: Rows, share: float
) -> list[AnyFeatures]:
    """Give the networks of all folds the same target encodings, fitted to all of their rows.

    Each fold's own would lack many rare categories, and the differences between them would show
    the labels of single rows. Each network trained on this `share` of the rows.
    """
    encoded_columns: set[tuple[int, ...]] = set()
    for of_member in features:
        if isinstance(of_member, WithAddedColumns):
            encoded_columns.update(encoding.columns for encoding in of_member.encodings)
    if not encoded_columns:
        return list(features)

    rows = rows.influential()
    cells = rows.inputs()
    outcomes = _outcomes(rows, task)
    # The counts must be on the scale that the networks learnt, and were calibrated, with.
    outcomes = outcomes._replace(weights=outcomes.weights * share)
    pooled = {columns: TargetEncoding.fit(columns, cells, outcomes) for columns in encoded_columns}

    shared = []
    for of_member in features:
        if isinstance(of_member, WithAddedColumns):
            encodings = tuple(pooled[encoding.columns] for encoding in of_member.encodings)
            of_member = msgspec.structs.replace(of_member, encodings=encodings)
        shared.append(of_member)
    return shared


def _outcomes(train: Rows, task: Task) -> Outcomes:
    return Outcomes.of(task.profile(train.labels), train.weights, train.groups)
