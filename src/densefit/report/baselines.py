"""Comparing the network with a linear model and gradient boosting, on equal terms or not at all.

A baseline gets the network's splits, rows, weights and columns. It is stopped early and calibrated
on the same rows as the network. To save time it may get fewer of the splits, but
never fewer rows or rounds.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from densefit.backends.engine import step_work
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.report.evidence import Baseline, Comparison, Judged, deal_groups
from densefit.report.learners import (
    Allowance,
    Boosting,
    Learner,
    Linear,
    Objective,
    Sample,
    TooCostlyError,
)
from densefit.support.forks import openmp_threads
from densefit.targets.target import ClassWeight, Target
from densefit.training.fit import TrainedModel

# Times are estimated seconds on one ordinary core.
_WORK_IN_A_SECOND = 1.5e11
_LEAST_ALLOWANCE = 12.0
_LEAST_FOR_MORE_FOLDS = 2.0
_CELLS_FOR_A_THREAD = 500_000  # With fewer, threads spend longer waiting than working.


def compare_with_baselines(model: TrainedModel, dataset: Dataset, judged: Judged) -> Comparison:
    baselines, absent = [], {}
    threads = len(dataset.train) * dataset.train.rows.shape[1] // _CELLS_FOR_A_THREAD
    with (
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(openmp_threads(max(1, min(threads, model.config.threads or 1)))),
    ):
        for kind in (Linear, Boosting):
            if kind is Boosting and "text" in dataset.schema.column_kinds:
                absent[kind.name] = "it cannot read text"
                continue
            contest = _Contest(kind, model, dataset)
            try:
                baselines.append(
                    contest.on_test_rows(judged) if judged.name == "test" else contest.on_folds()
                )
            except TooCostlyError:
                absent[kind.name] = "a full fit would take too long"
    return Comparison(baselines, absent)


class _Scored(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class _Contest:
    """One baseline against the network."""

    def __init__(self, kind: type[Learner], model: TrainedModel, dataset: Dataset) -> None:
        self.kind, self.model, self.dataset, self.target = kind, model, dataset, dataset.target
        self.run_seconds = _estimated_seconds(model, dataset)
        self.allowance = Allowance(_LEAST_ALLOWANCE + self.run_seconds)

    def on_folds(self) -> Baseline:
        held_out = self.model.held_out
        assert held_out
        fitted = [self._validate(held_out.splits[0])]
        seconds = max(_LEAST_FOR_MORE_FOLDS, self.run_seconds / 2)
        with suppress(TooCostlyError):
            for split in held_out.splits[1:]:
                if self.allowance.spent * (1 + 1 / len(fitted)) > seconds:
                    break
                fitted.append(self._validate(split))
        chosen = (held_out.folds < len(fitted)) & self.target.is_known(held_out.part.labels)
        part, weights = held_out.part[chosen], held_out.training_weights[chosen]
        scores, rows = (
            np.concatenate([each for each, _ in fitted]),
            (part.labels, weights, part.groups),
        )
        theirs = self._calibrated([each for _, each in fitted]).evaluate(scores, *rows)
        ours = self.model.record.target.evaluate(held_out.scores[chosen], *rows)
        return Baseline(self.kind.name, theirs, ours, weights, part.groups, len(fitted))

    def on_test_rows(self, judged: Judged) -> Baseline:
        """Tune on one split, then fit all the training rows with the settings that it chose."""
        held_out, whole, test = self.model.held_out, self.dataset.labelled, judged.part
        settings, calibration = self._tune(self.dataset.splits[0] if held_out else _split(whole))
        if held_out and held_out.calibrates and self._inner_split(held_out.splits[-1]):
            _, calibration = self._validate(held_out.splits[-1])
        scores = self._refit(whole, settings, test)
        theirs = self._calibrated([calibration]).evaluate(
            scores, test.labels, test.weights, test.groups
        )
        return Baseline(self.kind.name, theirs, judged.evaluation, test.weights, test.groups, None)

    def _validate(self, split: Split) -> tuple[np.ndarray, _Scored]:
        """Scores for a split's validation rows, and those that the network was calibrated on."""
        if not (inner := self._inner_split(split)):
            _, tuned = self._tune(split)
            return tuned.scores, tuned
        settings, tuned = self._tune(inner)
        _, asked = self._weighted(split)
        scored = _Scored(self._refit(inner.train, settings, asked), asked.labels, asked.weights)
        assert self.model.held_out
        return scored.scores, scored if self.model.held_out.calibrates else tuned

    def _inner_split(self, split: Split) -> Split | None:
        """Where the network stopped early, if that was not on the rows that it was scored on."""
        nested = self.dataset.nested_splits
        return next((each.inner for each in nested if each.scored is split.validation), None)

    def _tune(self, split: Split) -> tuple[list[float], _Scored]:
        """The setting that the validation rows choose for each output, and their scores."""
        train, held = self._weighted(split)
        learner = self.kind(self.dataset, train, held, self.allowance)
        tuner = _Tuner(learner, self._loss, train.weights, held.weights)
        scores = self.target.peer_scores(tuner, np.concatenate([train.labels, held.labels]))
        return tuner.settings, _Scored(scores, held.labels, held.weights)

    def _refit(self, train: Part, settings: list[float], asked: Part) -> np.ndarray:
        train = Split(train, None).weighted(self.target, self._class_weight).train
        learner = self.kind(self.dataset, train, asked, self.allowance)
        refitter = _Refitter(learner, self._loss, train.weights, iter(settings))
        return self.target.peer_scores(refitter, train.labels)

    def _calibrated(self, scored: list[_Scored]) -> Target:
        return self.target.tempered(*map(np.concatenate, zip(*scored)))

    def _weighted(self, split: Split) -> tuple[Part, Part]:
        """With class weights, and without validation rows of classes that the model lacks."""
        assert split.validation
        known = split.validation[self.target.is_known(split.validation.labels)]
        train, held = Split(split.train, known).weighted(self.target, self._class_weight)
        assert held
        return train, held

    @property
    def _class_weight(self) -> ClassWeight:
        return self.model.config.class_weight or "equal"

    @property
    def _loss(self) -> str:
        return getattr(self.target, "loss_name", "squared")


class _Peer:
    """Answers a target's questions, one column of labels at a time."""

    def __init__(self, learner: Learner, loss: str, weights: np.ndarray) -> None:
        self.learner, self.loss, self.weights = learner, loss, weights

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray:
        return self._answer(Objective(classes=count), classes)

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return self._answer(Objective(loss=self.loss), values.astype(np.float64))

    def _answer(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _Tuner(_Peer):
    """Its labels are those of the training rows, followed by those of the validation rows."""

    def __init__(
        self, learner: Learner, loss: str, weights: np.ndarray, held_weights: np.ndarray
    ) -> None:
        super().__init__(learner, loss, weights)
        self.held_weights = held_weights
        self.settings: list[float] = []

    def _answer(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        known, asked = np.split(labels, [len(self.weights)])
        train = Sample(self.learner.known, known, self.weights)
        held = Sample(self.learner.asked, asked, self.held_weights)
        setting, answers = 0.0, objective.constant(train, len(asked))
        if known.min() < known.max():
            setting, answers = self.learner.tune(objective, train, held)
        self.settings.append(setting)
        return answers


class _Refitter(_Peer):
    """Uses the settings that a `_Tuner` chose, in the same order."""

    def __init__(
        self, learner: Learner, loss: str, weights: np.ndarray, settings: Iterator[float]
    ) -> None:
        super().__init__(learner, loss, weights)
        self.settings = settings

    def _answer(self, objective: Objective, labels: np.ndarray) -> np.ndarray:
        train, asked = Sample(self.learner.known, labels, self.weights), self.learner.asked
        if not (setting := next(self.settings)):
            return objective.constant(train, asked.shape[0])
        return objective.answers(self.learner.refit(objective, train, setting), train, asked)


def _split(part: Part) -> Split:
    """A fifth of the groups, for a run that held no rows out."""
    is_held = deal_groups(part, 5) == 0
    return Split(part[~is_held], part[is_held])


def _estimated_seconds(model: TrainedModel, dataset: Dataset) -> float:
    shape, steps = model.network.architecture, model.history[-1].step if model.history else 0
    rows_seen = steps * (model.config.batch_size or 0) * dataset.network_count
    return rows_seen * step_work(shape.weights_per_row, shape.unit_count) / _WORK_IN_A_SECOND
