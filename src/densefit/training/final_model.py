"""The last step of training: building the `Predictor` that a model's file holds.

Besides the trained members, it needs three summaries of the training rows: the background for
Shapley values, the range outside which new rows are flagged, and the histograms for drift.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from densefit.features.fitting import with_pooled_encodings
from densefit.features.images.views import View
from densefit.features.rows import Rows
from densefit.features.schemas import AnySchema
from densefit.features.tables.privacy import tied_by_individual
from densefit.model.background import centred_background, draw_background
from densefit.model.member import Member
from densefit.model.model_file import file_size
from densefit.model.predictor import Objective, Predictor
from densefit.model.settings.config import size_in_bytes
from densefit.model.training_range import TrainingRange
from densefit.model.training_summary import room_for_summary
from densefit.support import limits
from densefit.support.errors import DensefitError
from densefit.tasks.choice import AnyTask
from densefit.tasks.numbers import has_prediction_intervals
from densefit.training.drift_histograms import fit_reference
from densefit.training.extrapolation import fit_extrapolation
from densefit.training.horizons import forecast_horizons
from densefit.training.input_ranges import InputRanges
from densefit.training.out_of_fold import OutOfFold
from densefit.training.selection import in_model_order
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.dependence import Dependence
from densefit.training.trainer import Trainer

_SAMPLED_ROWS = 500
_MOST_OUTPUTS = 500_000
_INDEPENDENT = Dependence()


def assemble_model(
    trainer: Trainer,
    dataset: Dataset,
    task: AnyTask,
    members_by_fold: Sequence[Sequence[Member]],
    on_folds: OutOfFold | None,
) -> Predictor:
    """The model of a run, with as many of the folds as `max_size` leaves room for.

    The validation figures are for one fold's networks, so they hold however many are kept.
    """
    request = trainer.plan.request
    first = trainer.plan.first
    has_custom_loss = bool(trainer.custom.loss)
    objective = Objective(first.increasing, first.decreasing, first.class_weight, has_custom_loss)
    if request.max_size:
        task = task.compact()
    members_by_fold = [[member.folded() for member in members] for members in members_by_fold]
    limit = size_in_bytes(request.max_size)
    for predictor in _smaller_and_smaller(dataset, task, members_by_fold, trainer.views, on_folds):
        predictor = replace(predictor, objective=objective, is_unfinished=trainer.is_stopping)
        if not request.max_size:
            return predictor
        size = file_size(predictor)
        if size + room_for_summary(dataset.first_train.encoded.width) <= limit:
            return predictor
    if size > limit:
        raise DensefitError(
            f"even the smallest model of this table takes {size / 1000:,.1f} kB; raise max_size, "
            "or leave out columns of text or of many categories"
        )
    return predictor


def _smaller_and_smaller(
    dataset: Dataset,
    task: AnyTask,
    members_by_fold: Sequence[Sequence[Member]],
    views: tuple[View, ...],
    on_folds: OutOfFold | None,
) -> Iterator[Predictor]:
    """The whole model, then ones with fewer folds, and last one without the drift histograms."""
    validation = None
    if on_folds:
        assert on_folds.saved_outputs is not None
        validation = (on_folds.saved_outputs, on_folds.rows.weights)
    for fold_count in range(len(members_by_fold), 0, -1):
        members = in_model_order(members_by_fold[:fold_count])
        if len(dataset.folds) > 1:
            members = _with_pooled_encodings(members, dataset.for_training())
        predictor = build_predictor(
            dataset.schema,
            task,
            members,
            views,
            dataset.labelled,
            validation,
            None,
            dataset.dependence,
        )
        yield predictor
    yield replace(predictor, reference=None)


def _with_pooled_encodings(members: Sequence[Member], dataset: Dataset) -> list[Member]:
    share = len(dataset.first_train) / len(dataset.labelled)
    own_features = [member.features for member in members]
    pooled = with_pooled_encodings(own_features, dataset.task, dataset.labelled, share)
    return [replace(member, features=features) for member, features in zip(members, pooled)]


def build_predictor(
    schema: AnySchema,
    task: AnyTask,
    members: Sequence[Member],
    views: tuple[View, ...],
    trained_on: Rows,
    validation: tuple[np.ndarray, np.ndarray] | None = None,
    earlier_range: TrainingRange | None = None,
    dependence: Dependence = _INDEPENDENT,
) -> Predictor:
    """Add the summaries to these members. `trained_on` has all the rows that any learnt from.

    After an update it has only the new rows, and `earlier_range` stands for those before them.
    `validation` has the outputs for any validation rows, and those rows' sample weights.
    """
    groups = tied_by_individual(trained_on.groups, schema, trained_on.encoded, trained_on.index)
    trained_on = dataclasses.replace(trained_on, groups=groups)
    with_one_view = Predictor(schema, task, tuple(members), views[:1])
    if validation is None:
        sample = trained_on.sample(_SAMPLED_ROWS)
        validation = (with_one_view.outputs(sample.encoded, sample.index), sample.weights)
    outputs, weights = validation
    # If the file's order is the only clock, it is in `times` alone.
    clocks = [clock.values for clock in (*dependence.clocks, dependence.times) if clock]
    pruned = schema.pruned([member.features for member in members])
    background = _background(with_one_view, trained_on, outputs, weights)
    predictor = Predictor(pruned, task, tuple(members), views, background)
    return replace(
        predictor,
        training_range=_training_range(predictor, trained_on, earlier_range, clocks),
        reference=fit_reference(pruned, task, trained_on, outputs, dependence),
    )


def _background(
    predictor: Predictor, trained_on: Rows, outputs: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Synthetic rows whose mean answer is near the weighted mean of the answers for `outputs`."""
    encoded = trained_on.encoded
    background = draw_background(
        predictor.schema, encoded, trained_on.index, trained_on.weights, trained_on.groups
    )
    if background is None:
        return None
    task = predictor.task
    stride = outputs.size // _MOST_OUTPUTS + 1
    chosen = np.flatnonzero(weights)[::stride]
    blank = encoded.copy_of(trained_on.index[:1]).with_blank_texts()
    return centred_background(
        background,
        lambda cells: task.quantities(predictor.outputs(blank.with_cells(cells))),
        task.quantities(outputs[chosen]),
        weights[chosen],
    )


def _training_range(
    predictor: Predictor,
    trained_on: Rows,
    earlier: TrainingRange | None,
    clocks: Sequence[np.ndarray],
) -> TrainingRange | None:
    if trained_on.encoded.width > limits.COLUMNS.most or not predictor.schema.column_names:
        return None
    ranges = InputRanges.fit(predictor.schema, trained_on, predictor.task.new_value_column)
    horizons = forecast_horizons(predictor.schema, trained_on, clocks)
    if earlier:
        ranges = ranges.including(earlier)
        horizons |= earlier.horizons
    lows, highs = ranges.ends
    if not has_prediction_intervals(predictor.task):
        return TrainingRange(lows, highs, horizons=horizons)
    return TrainingRange(lows, highs, fit_extrapolation(predictor, ranges, trained_on), horizons)
