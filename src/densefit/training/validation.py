"""Gathering an ensemble's validation outputs, and calibrating the model on them.

Every run that holds rows out has outputs for its folds. If the audit found that later rows or new
entities are harder, it also has outputs for harder folds, whose networks are never saved.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from densefit.features.tables.columns import UNSEEN
from densefit.model.member import Member
from densefit.model.predictor import Predictor
from densefit.support.errors import listing
from densefit.tasks.choice import AnyTask
from densefit.tasks.classifier import (
    Classifier,
    temperature_of,
    temperature_scaled,
    with_new_value_confidence,
)
from densefit.tasks.numbers import Numbers
from densefit.tasks.prediction_intervals import FEWEST_ROWS
from densefit.tasks.task import Task
from densefit.training.final_model import saved_members
from densefit.training.out_of_fold import OutOfFold
from densefit.training.selection import (
    EnsembleWeights,
    HarderOutputs,
    SpecWeights,
    blend,
    weighted_members,
)
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold, Folds
from densefit.training.trainer import Trainer

_MOST_RESCALING = 3.0
# A temperature from n rows adds about 1 / (2n) to the log loss, by chance alone.
_FEWEST_ROWS_FOR_TEMPERATURE = 50


def validate_on_folds(trainer: Trainer, weights: EnsembleWeights) -> OutOfFold | None:
    """Each fold's validation rows, if any, with the weighted mean of its networks' outputs."""
    if not trainer.dataset.first_validation:
        return None
    fold_numbers = trainer.finished_fold_numbers
    cross_fitted = []
    saved = []
    for fold_number in fold_numbers:
        networks = [trainer.trained[spec_number, fold_number] for spec_number in weights.saved]
        saved.append(blend(weights.saved, [network.outputs for network in networks]))
        outputs = [network.cross_fitted_outputs for network in networks]
        cross_fitted.append(blend(weights.cross_fitted[fold_number], outputs))
    first = trainer.plan.first
    return OutOfFold(
        trainer.dataset.folds.with_folds(trainer.all_folds[: len(fold_numbers)]),
        np.concatenate(cross_fitted),
        trainer.dataset.task,
        first.class_weight,
        first.calibrate,
        first_members=weighted_members(trainer, weights.saved, 0),
        saved_outputs=np.concatenate(saved),
    )


def validate_on_given_rows(
    trainer: Trainer, given: Folds, members_by_fold: Sequence[Sequence[Member]], on_folds: OutOfFold
) -> OutOfFold:
    """The user's own validation rows, which had no say in training the members on their folds."""
    if trainer.plan.request.max_size:  # The limit may leave room for only one fold's networks.
        members_by_fold = [on_folds.first_members]
    dataset = trainer.dataset
    members = saved_members(members_by_fold, dataset)
    predictor = Predictor(dataset.schema, dataset.task, members, trainer.views)
    rows = given.scored
    outputs = predictor.outputs(rows.encoded, rows.index, threads=trainer.plan.first.threads)
    on_given = replace(
        on_folds, folds=given, outputs=outputs, first_members=members, saved_outputs=outputs
    )
    is_too_small = len(rows) < min(_FEWEST_ROWS_FOR_TEMPERATURE, len(on_folds.rows))
    # The random folds of a series would make the model overconfident about later rows.
    if is_too_small and temperature_of(dataset.task) and not dataset.dependence.times:
        return replace(on_given, uncalibrated=_with_saved_scale(on_folds), calibrates=False)
    return on_given


def validate_on_harder_folds(
    trainer: Trainer, weights: EnsembleWeights, harder_outputs: HarderOutputs, usual: OutOfFold
) -> OutOfFold:
    """The unseen rows of the harder folds, whose networks stand in for the saved ones."""
    harder = trainer.dataset.harder
    assert harder
    task = _with_saved_scale(usual)
    outputs = []
    for fold_number in trainer.harder_fold_numbers:
        fold_weights = weights.cross_fitted[fold_number]
        by_spec = [harder_outputs[spec_number, fold_number] for spec_number in fold_weights]
        blended = blend(fold_weights, by_spec)
        # A block of time is too one-sided for a temperature.
        if harder.kind == "new entities" and usual.calibrates:
            blended = blended * _rescaling(trainer, fold_weights, fold_number, task)
        outputs.append(blended)
    first = trainer.harder_fold_numbers[0]
    return OutOfFold(
        harder.with_folds(Fold(fold.fitted, fold.scored) for fold in harder),
        np.concatenate(outputs),
        task,
        usual.class_weight,
        # A harder fold sets the model's confidence, but must not shift its predicted numbers.
        calibrates=usual.calibrates and bool(temperature_of(task)),
        first_members=weighted_members(trainer, weights.cross_fitted[first], first),
    )


def _rescaling(trainer: Trainer, weights: SpecWeights, fold_number: int, saved: AnyTask) -> float:
    """The factor that makes a harder fold's networks as confident as the saved ones.

    It is measured on the rows that stopped them. Those may be few, so it is limited.
    """
    rows = trainer.all_folds[fold_number].validation
    if not rows:
        return 1.0
    networks = [trainer.trained[spec_number, fold_number] for spec_number in weights]
    outputs = blend(weights, [network.outputs for network in networks])
    own = temperature_scaled(trainer.dataset.task, outputs, rows.labels, rows.weights)
    saved_temperature = temperature_of(saved)
    own_temperature = temperature_of(own)
    if not saved_temperature or not own_temperature:
        return 1.0
    return np.clip(saved_temperature / own_temperature, 1 / _MOST_RESCALING, _MOST_RESCALING)


def in_reported_order(usual: OutOfFold, harder: OutOfFold | None) -> tuple[OutOfFold, ...]:
    """The one that gives the headline score comes first."""
    if harder is None:
        return (usual,)
    if harder.folds.is_headline:
        return (harder, usual)
    return (usual, harder)


def calibrate(dataset: Dataset, usual: OutOfFold, harder: OutOfFold | None) -> AnyTask:
    """The saved model's task, calibrated for the kind of row that the reported score is for."""
    if harder:
        if (column := _entity_column(dataset, harder)) is not None:
            return _calibrated_apart(usual, column, harder.calibrated())
        if harder.kind == "time":
            return _calibrated_for_later_rows(harder)
        if harder.folds.is_headline:
            return harder.calibrated()
    return _with_fixed_scale(usual, usual.outputs, _with_saved_scale(usual))


def interval_notices(task: Task) -> list[str]:
    """Which prediction intervals the validation rows were too few to calibrate."""
    if not isinstance(task, Numbers):
        return []
    if not task.intervals:
        return [
            "Too few rows were held out for prediction intervals, so the model has none. A "
            f"90% interval takes {FEWEST_ROWS}, or more if their weights are uneven"
        ]
    names = np.array(task.names)[~task.intervals.is_bounded].tolist()
    if not names:
        return []
    return [
        f"Too few held-out rows have a value for {listing(names)}, so those prediction "
        "intervals are unbounded"
    ]


def _with_saved_scale(usual: OutOfFold, chosen: np.ndarray | slice = slice(None)) -> AnyTask:
    """The task with a temperature or an offset, which must suit the very weights that are saved."""
    assert usual.saved_outputs is not None
    return usual.with_outputs(usual.saved_outputs).calibrated_without_tradeoff(chosen)


def _with_fixed_scale(
    usual: OutOfFold, outputs: np.ndarray, task: AnyTask, chosen: np.ndarray | slice = slice(None)
) -> AnyTask:
    """Keep the task's temperature or offset, and fit the rest to these cross-fitted outputs."""
    return replace(usual.with_outputs(outputs, task), calibrates=False).calibrated(chosen)


def _calibrated_for_later_rows(forward: OutOfFold) -> AnyTask:
    """A task whose temperature lies between those of the random folds and of the forecasts.

    Random folds would leave the model overconfident about later rows. The forecasts alone would
    make it too timid, since their networks knew much less of the past than the saved ones do.
    """
    task = forward.calibrated()
    usual_temperature = temperature_of(forward.uncalibrated)
    if not (isinstance(task, Classifier) and usual_temperature):
        return task
    temperature = math.sqrt(usual_temperature * task.temperature)
    task = msgspec.structs.replace(task, temperature=temperature)
    return _with_fixed_scale(forward, forward.outputs, task)


def _entity_column(dataset: Dataset, harder: OutOfFold) -> int | None:
    """The column by which the model itself can tell a new entity, from a value it never saw."""
    if harder.kind != "new entities":
        return None
    categories = [column.name for column in dataset.schema.columns if column.kind == "category"]
    if not any(name in categories for name in harder.columns):
        return None
    return dataset.schema.column_names.index(harder.columns[0])


def _calibrated_apart(usual: OutOfFold, column: int, for_new_values: AnyTask) -> AnyTask:
    """A task in which rows with a new value in `column` get another calibration."""
    is_new = np.concatenate([_has_new_value(fold, column) for fold in usual.folds])
    task = msgspec.structs.replace(_with_saved_scale(usual, ~is_new), new_value_column=column)
    if isinstance(task, Numbers):
        assert isinstance(for_new_values, Numbers)
        task = msgspec.structs.replace(task, new_value_intervals=for_new_values.intervals)
        return _with_fixed_scale(usual, usual.outputs, task, ~is_new)

    assert isinstance(for_new_values, Classifier)
    confidence = task.temperature / for_new_values.temperature
    task = msgspec.structs.replace(task, new_value_confidence=confidence)
    # A threshold serves both kinds of row, so it is chosen on all of them.
    return _with_fixed_scale(usual, with_new_value_confidence(task, usual.outputs, is_new), task)


def _has_new_value(fold: Fold, column: int) -> np.ndarray:
    """Which validation rows have a category that was not learnt, which takes two training rows."""
    assert fold.scored
    codes, counts = np.unique(fold.train.column(column), return_counts=True)
    learnt = codes[(codes != UNSEEN) & (counts > 1)]
    return ~np.isin(fold.scored.column(column), learnt)
