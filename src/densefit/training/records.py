"""The last step of training: building the `ModelRecord` that a model's file holds.

Besides the trained members, it needs three summaries of the training rows: the background for
Shapley values, the range outside which new rows are flagged, and the histograms for drift.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from densefit.features.images.views import View
from densefit.features.schemas import AnySchema
from densefit.features.tables.privacy import tied_by_individual
from densefit.model.background import centred_background, draw_background
from densefit.model.ensemble_scoring import Ensemble
from densefit.model.record import Member, ModelRecord
from densefit.model.training_range import TrainingRange
from densefit.support import limits
from densefit.tasks.choice import AnyTask
from densefit.training.extrapolation import fit_extrapolation
from densefit.training.horizons import forecast_horizons
from densefit.training.input_ranges import InputRanges
from densefit.training.reference import fit_reference
from densefit.training.splits.dataset import Rows
from densefit.training.splits.dependence import Dependence

_SCORED_ROWS, _MOST_SCORES = 500, 500_000
_INDEPENDENT = Dependence()


def build_record(
    schema: AnySchema,
    target: AnyTask,
    members: Sequence[Member],
    views: tuple[View, ...],
    trained_on: Rows,
    held_out: tuple[np.ndarray, np.ndarray] | None = None,
    earlier_range: TrainingRange | None = None,
    dependence: Dependence = _INDEPENDENT,
) -> ModelRecord:
    """Build a model's record. `trained_on` has all the rows that any member learnt from.

    After an update it has only the new rows, and `earlier_range` stands for those before them.
    `held_out` has the scores of any held-out rows, and those rows' sample weights.
    """
    sources = tied_by_individual(trained_on.groups, schema, trained_on.rows, trained_on.index)
    trained_on = dataclasses.replace(trained_on, groups=sources)
    ensemble = Ensemble(members, views[:1], target)
    if held_out is None:
        sample = trained_on.sample(_SCORED_ROWS)
        held_out = ensemble.scores(sample.rows, sample.index), sample.weights
    scores, weights = held_out
    # If the file's order is the only clock, it is in `times` alone.
    clocks = [clock.values for clock in (*dependence.clocks, dependence.times) if clock]
    record = ModelRecord(
        schema.pruned([each.features for each in members]),
        target,
        tuple(members),
        views,
        _background(schema, target, ensemble, trained_on, scores, weights),
    )
    return replace(
        record,
        training_range=_training_range(record, trained_on, earlier_range, clocks),
        reference=fit_reference(record.schema, target, trained_on, scores, dependence),
    )


def _background(
    schema: AnySchema,
    target: AnyTask,
    ensemble: Ensemble,
    trained_on: Rows,
    scores: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray | None:
    """Synthetic rows whose mean answer is near the weighted mean of the answers for `scores`."""
    rows, index = trained_on.rows, trained_on.index
    background = draw_background(schema, rows, index, trained_on.weights, trained_on.groups)
    if background is None:
        return None
    some = np.flatnonzero(weights)[:: scores.size // _MOST_SCORES + 1]
    blank = rows.copy_of(index[:1]).with_blank_texts()
    return centred_background(
        background,
        lambda cells: target.quantities(ensemble.scores(blank.with_cells(cells))),
        target.quantities(scores[some]),
        weights[some],
    )


def _training_range(
    record: ModelRecord,
    trained_on: Rows,
    earlier: TrainingRange | None,
    clocks: Sequence[np.ndarray],
) -> TrainingRange | None:
    if trained_on.rows.width > limits.COLUMNS.most or not record.schema.column_names:
        return None
    ranges = InputRanges.fit(record.schema, trained_on, record.target.new_value_column)
    horizons = forecast_horizons(record.schema, trained_on, clocks)
    if earlier:
        ranges = ranges.including(earlier)
        horizons |= earlier.horizons
    lows, highs = ranges.ends
    if not record.target.has_intervals:
        return TrainingRange(lows, highs, horizons=horizons)
    return TrainingRange(lows, highs, fit_extrapolation(record, ranges, trained_on), horizons)
