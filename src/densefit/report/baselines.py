"""Comparing the network with a linear model and gradient boosting, on equal terms or not at all.

A baseline gets the network's splits, rows, weights and columns, and is calibrated on the same rows.
To save time it may be fitted on fewer of the folds, but never on fewer rows or with fewer rounds.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from densefit.engines.engine import step_work
from densefit.report.evidence import Baseline, BaselineComparison
from densefit.report.learners import (
    Boosting,
    LabelledRows,
    Learner,
    Linear,
    Objective,
    OverBudgetError,
    TimeBudget,
)
from densefit.support.forks import openmp_threads
from densefit.tasks.classes import Classes, ClassWeight, class_weight_factors
from densefit.tasks.classifier import temperature_scaled
from densefit.tasks.cross_fitting import random_group_folds
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task
from densefit.training.fit import TrainedModel
from densefit.training.splits.dataset import Dataset, Rows, Split

# Times are estimated seconds on one ordinary core, and are never read from a clock.
_WORK_IN_A_SECOND = 1.5e11
_LEAST_BUDGET = 12.0
_LEAST_FOR_MORE_FOLDS = 2.0
# Tuning on fewer scored rows would flatter a baseline's loss by several percent.
_ROWS_TO_TUNE_AND_SCORE = 1000
_CELLS_FOR_A_THREAD = 500_000  # With fewer, threads spend longer waiting than working.


def compare_with_baselines(model: TrainedModel, dataset: Dataset, part: str) -> BaselineComparison:
    """Fit the baselines, and score them on the rows of `part`: "test" or "validation"."""
    baselines, absent = [], {}
    threads = len(dataset.train) * dataset.train.rows.width // _CELLS_FOR_A_THREAD
    with (
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(openmp_threads(max(1, min(threads, model.config.threads or 1)))),
    ):
        for kind in (Linear, Boosting):
            if kind is Boosting and "text" in dataset.schema.column_kinds:
                absent[kind.name] = "it cannot read text"
                continue
            run = _BaselineRun(kind, model, dataset)
            try:
                baselines.append(run.on_test_rows() if part == "test" else run.on_folds())
            except OverBudgetError:
                absent[kind.name] = "a full fit would take too long"
    return BaselineComparison(baselines, absent)


class _Scored(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class _BaselineRun:
    """Fits one kind of baseline, within a budget that grows with the network's own cost."""

    def __init__(self, kind: type[Learner], model: TrainedModel, dataset: Dataset) -> None:
        self.kind, self.model, self.dataset, self.target = kind, model, dataset, dataset.target
        self.run_seconds = _estimated_seconds(model, dataset)
        self.budget = TimeBudget(_LEAST_BUDGET + self.run_seconds)

    def on_folds(self) -> Baseline:
        """Compare on the validation rows of as many folds as the time allows."""
        held_out = self.model.held_out
        assert held_out
        fitted = [self._validate(0)]
        seconds = max(_LEAST_FOR_MORE_FOLDS, self.run_seconds / 2)
        with suppress(OverBudgetError):
            for place in range(1, len(held_out.splits)):
                if self.budget.spent * (1 + 1 / len(fitted)) > seconds:
                    break
                fitted.append(self._validate(place))
        network = held_out.restricted_to(held_out.folds < len(fitted))
        # The baseline is calibrated and scored by the same code as the network.
        own = replace(
            network, scores=np.concatenate(fitted), uncalibrated=self.target, inherited=None
        )
        return Baseline(
            self.kind.name,
            own.evaluate(self.model.record.target),
            network.evaluate(self.model.record.target),
            network.training_weights,
            len(fitted),
        )

    def on_test_rows(self) -> Baseline:
        """Tune on one split, then fit all the training rows with the settings that it chose."""
        held_out = self.model.held_out
        whole = self.dataset.labelled
        test = self.dataset.test
        assert test
        settings, calibration = self._tune(self.dataset.splits[0] if held_out else _split(whole))
        if held_out and held_out.calibrates and self._inner_split(held_out.splits[-1]):
            # The network was calibrated on the rows of the harder split.
            _, held = self._weighted(held_out.splits[-1])
            calibration = _Scored(self._validate(-1), held.labels, held.weights)
        scores = self._refit(whole, settings, test)
        target = temperature_scaled(self.target, *calibration)
        factors = class_weight_factors(
            target, self._class_weight, test.labels, (whole.labels, whole.weights)
        )
        return Baseline(
            self.kind.name,
            target.evaluate(scores, test.labels, test.weights, test.groups),
            self.model.evaluations["test"],
            test.weights * factors,
            None,
        )

    def _validate(self, place: int) -> np.ndarray:
        """The baseline's scores for the validation rows of the split at this place."""
        assert self.model.held_out
        splits = self.model.held_out.splits
        split = splits[place]
        _, held = self._weighted(split)
        if inner := self._inner_split(split):
            settings, _ = self._tune(inner)
            return self._refit(inner.train, settings, held)
        if len(held) >= _ROWS_TO_TUNE_AND_SCORE:
            _, tuned = self._tune(split)
            return tuned.scores
        settings, _ = self._tune(splits[place - 1] if len(splits) > 1 else _split(split.train))
        return self._refit(split.train, settings, held)

    def _inner_split(self, split: Split) -> Split | None:
        """Under nested validation, the split on which the network stopped early; else None."""
        nested = self.dataset.nested_splits
        return next((each.inner for each in nested if each.scored is split.validation), None)

    def _tune(self, split: Split) -> tuple[list[float], _Scored]:
        """Return the best setting for each column of labels, and the validation rows' scores."""
        train, held = self._weighted(split)
        learner = self.kind(self.dataset, train, held, self.budget)
        tuner = _Tuner(learner, train.weights, held.weights)
        scores = _baseline_outputs(self.target, tuner, np.concatenate([train.labels, held.labels]))
        return tuner.settings, _Scored(scores, held.labels, held.weights)

    def _refit(self, train: Rows, settings: list[float], held: Rows) -> np.ndarray:
        train = Split(train, None).weighted(self.target, self._class_weight).train
        learner = self.kind(self.dataset, train, held, self.budget)
        refitter = _Refitter(learner, train.weights, iter(settings))
        return _baseline_outputs(self.target, refitter, train.labels)

    def _weighted(self, split: Split) -> tuple[Rows, Rows]:
        """Apply class weights, and drop validation rows of classes that the model lacks."""
        assert split.validation
        known = split.validation[self.target.is_known(split.validation.labels)]
        train, held = Split(split.train, known).weighted(self.target, self._class_weight)
        assert held
        return train, held

    @property
    def _class_weight(self) -> ClassWeight:
        return self.model.config.class_weight or "equal"


class _LearnerAdapter:
    """Presents a `Learner` as the `BaselineModel` that `Target.baseline_scores` expects."""

    def __init__(self, learner: Learner, weights: np.ndarray) -> None:
        self.learner, self.weights = learner, weights

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray:
        return self._fit_and_predict(Objective(classes=count), classes)

    def numbers(self, values: np.ndarray, loss: str) -> np.ndarray:
        return self._fit_and_predict(Objective(loss=loss), values.astype(np.float64))

    def _fit_and_predict(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _Tuner(_LearnerAdapter):
    """Tunes on each column of labels, which lists the training rows and then the held-out rows."""

    def __init__(self, learner: Learner, weights: np.ndarray, held_weights: np.ndarray) -> None:
        super().__init__(learner, weights)
        self.held_weights = held_weights
        self.settings: list[float] = []

    def _fit_and_predict(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        train_labels, held_labels = np.split(labels, [len(self.weights)])
        train = LabelledRows(self.learner.train_inputs, train_labels, self.weights).known(objective)
        # Rows without this label still need a prediction, but get no say in the tuning.
        is_known = objective.is_known(held_labels)
        held_labels = np.where(is_known, held_labels, train.labels[0])
        held = LabelledRows(self.learner.held_inputs, held_labels, self.held_weights * is_known)
        setting, predictions = 0.0, objective.constant(train, len(held_labels))
        if train.labels.min() < train.labels.max() and held.weights.any():
            setting, predictions = self.learner.tune(objective, train, held)
        self.settings.append(setting)
        return predictions


class _Refitter(_LearnerAdapter):
    """Fits each column of labels with the setting that a `_Tuner` chose for it."""

    def __init__(self, learner: Learner, weights: np.ndarray, settings: Iterator[float]) -> None:
        super().__init__(learner, weights)
        self.settings = settings

    def _fit_and_predict(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        train, held = (
            LabelledRows(self.learner.train_inputs, labels, self.weights).known(objective),
            self.learner.held_inputs,
        )
        if not (setting := next(self.settings)):
            return objective.constant(train, held.shape[0])
        return objective.predictions(self.learner.refit(objective, train, setting), train, held)


def _split(part: Rows) -> Split:
    """Hold out a fifth of the groups, to tune on when the run has no other rows for that."""
    is_held = random_group_folds(part.groups, 5) == 0
    return Split(part[~is_held], part[is_held])


def _estimated_seconds(model: TrainedModel, dataset: Dataset) -> float:
    """How long the network's training would take on one ordinary core."""
    shape, steps = model.network.architecture, model.history[-1].step if model.history else 0
    rows_seen = steps * (model.config.batch_size or 0) * dataset.network_count
    return rows_seen * step_work(shape.weights_per_row, shape.unit_count) / _WORK_IN_A_SECOND


class BaselineModel(Protocol):
    """A model to compare the network with, such as gradient boosting.

    Each method fits it to one column of labels, and returns its predictions for held-out rows.
    """

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray: ...

    def numbers(self, values: np.ndarray, loss: str) -> np.ndarray: ...


def _baseline_outputs(task: Task, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
    """Fit a baseline, and convert its predictions to the outputs that a network would give.

    The baseline can then be calibrated and evaluated by the same code as the network.
    """
    if isinstance(task, Classes):
        probabilities = baseline.probabilities(labels, task.width)
        if task.output == "softmax":
            return np.log(probabilities)
        return np.log(probabilities / (1 - probabilities))
    if isinstance(task, Numbers):
        columns = task.for_training(labels).T
        predictions = [baseline.numbers(column, task.loss_name) for column in columns]
        # The predictions also stand in for the low and the high quantiles.
        return np.tile(task.as_outputs(np.column_stack(predictions)), 3)
    logs = np.log([baseline.probabilities(flags, 2) for flags in labels.T])
    return (logs[..., 1] - logs[..., 0]).T
