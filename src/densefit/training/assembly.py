"""Building the features and the network that a plan describes."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densefit.features.base import Features
from densefit.features.images.compact import CompactImage
from densefit.features.kinds import AnyFeatures
from densefit.features.standard import Standardised
from densefit.features.tables.columns import Number
from densefit.features.tables.encoders import Sample, Statistic, Style, fit_expansion
from densefit.features.tables.target_encoding import (
    Outcomes,
    TargetEncoded,
    TargetEncoding,
    fit_target_encodings,
    widened,
)
from densefit.features.tables.weighting import resample, row_equivalents
from densefit.features.tables.words import numbers_of, with_numbers
from densefit.net import Architecture, Dense, Network
from densefit.net.tiles import grid_positions, wire_tiles
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.settings.plans import InputPlan, Plan
from densefit.support import limits
from densefit.support.arrays import is_sparse
from densefit.targets.target import Target
from densefit.training.hooks import CustomComponents

_SAMPLE_NUMBERS = 8_000_000
_WIDE = 1000  # A sample of a sparse matrix with more columns misses most of them.


def fit_features(plan: InputPlan, dataset: Dataset, train: Part) -> AnyFeatures:
    row_size, is_robust = math.prod(train.rows.shape[1:]), plan.features in ("robust", "sparse")
    if plan.features == "compact":
        part = train[resample(train.weights, int(np.clip(2_000_000 // row_size, 32, 1000)))]
        return CompactImage.fit(part.inputs(), plan.side, plan.whitening)
    train = train[row_equivalents(train.weights) > 0]
    if is_robust and is_sparse(train.rows) and row_size > _WIDE:
        return Standardised.fit_sparse(numbers_of(train.rows)[train.index])
    columns = list(getattr(dataset.schema, "columns", ()))
    encodings: tuple[TargetEncoding, ...] = ()
    if plan.features == "sparse" and dataset.schema.embeddings:
        outcomes = _outcomes(train, dataset.target)
        encodings = fit_target_encodings(columns, train.inputs(), outcomes)
        train = _widened(train, encodings, outcomes)
        columns += [Statistic("")] * (train.rows.shape[1] - len(columns))
    part = train[resample(train.weights, max(200, _SAMPLE_NUMBERS // row_size))]
    if not (columns or is_robust or plan.bins):
        return Standardised.fit(part.inputs(), plan.features != "raw", plan.features == "standard")
    expansion = fit_expansion(
        columns or [Number(name) for name in dataset.schema.column_names],
        Sample(part.inputs(), dataset.target.strata(part.labels), part.groups),
        lambda column: numbers_of(train.rows)[train.index, column],
        Style(plan.bins, is_robust, looks_up=plan.features == "sparse", reads_text=plan.text != ()),
    )
    return TargetEncoded(encodings, expansion) if encodings else expansion


def as_in_training(features: AnyFeatures, split: Split, target: Target) -> tuple[Features, Split]:
    """The training rows get statistics from which their own group's targets are left out.

    `split` has the weights that the features were fitted with, so no class weights yet.
    """
    if not isinstance(features, TargetEncoded):
        return features, split
    train = _widened(split.train, features.encodings, _outcomes(split.train, target))
    validation = split.validation and _widened(split.validation, features.encodings, None)
    return features.expansion, Split(train, validation)


def _outcomes(train: Part, target: Target) -> Outcomes:
    return Outcomes.of(target.profile(train.labels), train.weights, train.groups)


def _widened(part: Part, encodings: Sequence[TargetEncoding], outcomes: Outcomes | None) -> Part:
    if not encodings:
        return part
    rows = with_numbers(part.rows, widened(encodings, part.inputs(), outcomes))
    return replace(part, rows=rows, index=np.arange(len(part)))


def build_network(
    plan: Plan, dataset: Dataset, features: AnyFeatures, own: CustomComponents
) -> Network:
    shape, outputs = plan.network, dataset.target.width
    if own.blocks is not None:
        architecture = Architecture(features.width, [*own.blocks, Dense(outputs)])
    else:
        sizes = (features.width, *shape.hidden, outputs)
        _check_memory(plan, sizes, features.embeddings)
        sources: tuple[np.ndarray, ...] = ()
        if shape.spatial_prior:
            sources = wire_tiles(
                _positions(features, dataset), shape.hidden, shape.tiles, shape.fan_in
            )
        activation = own.activations(shape.activations)
        architecture = Architecture.dense(
            sizes, activation, shape.batch_norm, shape.dropouts, sources, features.embeddings
        )
    initialiser = own.initialiser or shape.initialiser
    return Network.create(architecture, initialiser=initialiser, seed=plan.seed, dtype=np.float32)


def _check_memory(plan: Plan, sizes: tuple[int, ...], embeddings: int) -> None:
    fan_in = plan.network.fan_in if plan.network.spatial_prior else ()
    weights = (
        sum(map(operator.mul, fan_in + sizes[len(fan_in) :], sizes[1:])) + embeddings * sizes[1]
    )
    numbers = plan.driver.copies_of_weights * weights + 4 * max(plan.driver.batch_size, 64) * sum(
        sizes
    )
    limits.check_memory(4 * numbers, "this network", "use fewer hidden units or a smaller batch")


def _positions(features: AnyFeatures, dataset: Dataset) -> np.ndarray:
    if isinstance(features, CompactImage):
        return np.concatenate([grid_positions(*shape) for shape in features.shapes])
    height, width, channels = dataset.train.rows.shape[1:]
    return np.repeat(grid_positions(height, width), channels, axis=0)
