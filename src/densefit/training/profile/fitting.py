"""Fitting the whole profile. Only the ranges read every row, and the rest share one sample."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from densefit.features.rows import Rows
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.privacy import tied_by_individual
from densefit.model.predictor import Predictor
from densefit.model.training_range import TrainingRange
from densefit.support import limits
from densefit.tasks.numbers import has_prediction_intervals
from densefit.training.profile.background import fit_background
from densefit.training.profile.extrapolation import fit_extrapolation
from densefit.training.profile.histograms import fit_reference
from densefit.training.profile.horizons import forecast_horizons
from densefit.training.profile.ranges import InputRanges
from densefit.training.splits.dependence import Dependence

_FEWEST_SAMPLED_ROWS = 1000
_MOST_SAMPLED_ROWS = 20_000
_MOST_SAMPLED_CELLS = 2_000_000
_PREDICTED_ROWS = 500
_INDEPENDENT = Dependence()


def with_profile(
    predictor: Predictor,
    trained_on: Rows,
    validation: tuple[np.ndarray, np.ndarray] | None = None,
    earlier_range: TrainingRange | None = None,
    dependence: Dependence = _INDEPENDENT,
) -> Predictor:
    """Complete a predictor. `trained_on` has all the rows that any of its members learnt from.

    After an update it has only the new rows, and `earlier_range` stands for those before them.
    `validation` has the outputs for any validation rows, and those rows' sample weights.
    """
    schema = predictor.schema
    groups = tied_by_individual(trained_on.groups, schema, trained_on.encoded, trained_on.index)
    trained_on = dataclasses.replace(trained_on, groups=groups)
    sample = _sample_of(trained_on)
    if validation is None:
        few = sample[:_PREDICTED_ROWS]
        validation = (predictor.outputs(few.encoded, few.index, views=1), few.weights)
    outputs, weights = validation

    # If the file's order is the only clock, it is in `times` alone.
    clocks = [clock.values for clock in (*dependence.clocks, dependence.times) if clock]
    cells = sample.encoded[sample.index]
    if cells.dense is not None:
        cells = cells.with_cells(np.asfortranarray(cells.dense))  # It is read column by column.
    pruned = schema.pruned([member.features for member in predictor.members])
    return predictor.with_fields(
        schema=pruned,
        background=fit_background(predictor, sample, cells, outputs, weights),
        training_range=_fit_range(predictor, pruned, trained_on, earlier_range, clocks),
        reference=fit_reference(
            pruned, predictor.task, sample, cells, len(trained_on), outputs, dependence
        ),
    )


def _sample_of(rows: Rows) -> Rows:
    rows_that_fit = _MOST_SAMPLED_CELLS // rows.encoded.width
    return rows.sample(min(max(rows_that_fit, _FEWEST_SAMPLED_ROWS), _MOST_SAMPLED_ROWS))


def _fit_range(
    predictor: Predictor,
    schema: AnySchema,
    trained_on: Rows,
    earlier: TrainingRange | None,
    clocks: Sequence[np.ndarray],
) -> TrainingRange | None:
    if trained_on.encoded.width > limits.COLUMNS.most or not schema.column_names:
        return None
    ranges = InputRanges.fit(schema, trained_on, predictor.task.new_value_column)
    horizons = forecast_horizons(schema, trained_on, clocks)
    if earlier:
        ranges = ranges.including(earlier)
        horizons |= earlier.horizons
    lows, highs = ranges.ends
    if not has_prediction_intervals(predictor.task):
        return TrainingRange(lows, highs, horizons=horizons)
    extrapolation = fit_extrapolation(predictor, schema.columns, ranges, trained_on)
    return TrainingRange(lows, highs, extrapolation, horizons)
