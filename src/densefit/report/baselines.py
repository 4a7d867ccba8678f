"""Comparing the network with a linear model and gradient boosting, on equal terms or not at all.

A baseline gets the network's folds, rows, weights and columns, and is calibrated on the same rows.
To save time it may be fitted on fewer of the folds, but never on fewer rows or with fewer rounds.
"""

import warnings
from contextlib import suppress

import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

from densefit.engines.engine import step_work
from densefit.features.rows import Rows
from densefit.model.settings.specs import Spec
from densefit.report.evidence import Baseline, BaselineComparison
from densefit.report.learners import (
    BaselineLearner,
    BoostingLearner,
    LinearLearner,
    OverBudgetError,
    TimeBudget,
)
from densefit.support.forks import openmp_threads
from densefit.tasks.classes import class_weight_factors
from densefit.tasks.classifier import temperature_scaled
from densefit.tasks.thresholds import with_rule_for_metric, with_tradeoff
from densefit.training.out_of_fold import OutOfFold, random_group_folds
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold, Folds
from densefit.training.trained_model import TrainedModel

# Times are estimated seconds on one ordinary core, and are never read from a clock.
_WORK_IN_A_SECOND = 1.5e11
_LEAST_BUDGET = 12.0
_LEAST_FOR_MORE_FOLDS = 2.0
# Tuning on fewer scored rows would flatter a baseline's loss by several percent.
_ROWS_TO_TUNE_AND_SCORE = 1000
_CELLS_FOR_A_THREAD = 500_000  # With fewer, threads spend longer waiting than working.


def compare_with_baselines(model: TrainedModel, dataset: Dataset, part: str) -> BaselineComparison:
    """Fit the baselines, and score them on the rows of `part`: "test" or "validation"."""
    baselines = []
    absent = {}
    with (
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(skip_parameter_validation=True),
        threadpool_limits(openmp_threads(_thread_count(model, dataset))),
    ):
        for kind in (LinearLearner, BoostingLearner):
            if kind is BoostingLearner and "text" in dataset.schema.column_kinds:
                absent[kind.name] = "it cannot read text"
                continue
            run = _BaselineRun(kind, model, dataset)
            try:
                baselines.append(run.on_test_rows() if part == "test" else run.on_folds())
            except OverBudgetError:
                absent[kind.name] = "a full fit would take too long"
    return BaselineComparison(baselines, absent)


class _BaselineRun:
    """Fits one kind of baseline, within a budget that grows with the network's own cost."""

    def __init__(self, kind: type[BaselineLearner], model: TrainedModel, dataset: Dataset) -> None:
        self.kind = kind
        self.model = model
        self.dataset = dataset
        self.task = dataset.task
        self.class_weight = Spec.of(model.config).class_weight
        self.run_seconds = _estimated_seconds(model, dataset)
        self.budget = TimeBudget(_LEAST_BUDGET + self.run_seconds)

    def on_folds(self) -> Baseline:
        """Compare on the validation rows of as many folds as the time allows."""
        validation = self.model.validation_result
        assert validation
        folds = self._validated_folds(validation)
        outputs = [self._validate(folds, 0)]
        seconds = max(_LEAST_FOR_MORE_FOLDS, self.run_seconds / 2)
        with suppress(OverBudgetError):
            # A search reports only the first of the harder folds.
            for number in range(1, len(validation.folds)):
                spent_after_this_fold = self.budget.spent * (1 + 1 / number)
                if spent_after_this_fold > seconds:
                    break
                outputs.append(self._validate(folds, number))

        network = validation.restricted_to(validation.fold_numbers < len(outputs))
        # The baseline is calibrated and scored by the same code as the network.
        baseline = network.with_outputs(np.concatenate(outputs), self.task)
        return Baseline(
            self.kind.name,
            baseline.evaluate(self.model.predictor.task),
            network.evaluate(self.model.predictor.task),
            network.training_weights,
            len(outputs),
        )

    def on_test_rows(self) -> Baseline:
        """Tune on one fold, then fit all the training rows with the settings that it chose."""
        validation = self.model.validation_result
        labelled = self.dataset.labelled
        test = self.dataset.test
        assert test
        learner = self._learner(labelled, test)
        fold = self.dataset.validation_folds[0] if validation else _tuning_fold(labelled)
        settings, outputs = self._tune(fold)
        if validation and validation.calibrates:
            folds = self._validated_folds(validation)
            if folds[-1].unseen:  # The network was calibrated on the rows of the harder folds.
                fold = folds[-1]
                outputs = self._validate(folds, -1)
        held = self._scored_rows(fold)
        task = temperature_scaled(self.task, outputs, held.labels, held.weights)
        task = with_tradeoff(task, outputs, held.labels, held.weights)
        task = with_rule_for_metric(task, outputs, held.labels, held.weights)

        test_outputs = learner.outputs(settings)
        training = (labelled.labels, labelled.weights)
        factors = class_weight_factors(task, self.class_weight, test.labels, training)
        return Baseline(
            self.kind.name,
            test.evaluate(task, test_outputs),
            self.model.evaluations["test"],
            test.weights * factors,
            folds=None,
        )

    def _validated_folds(self, validation: OutOfFold) -> Folds:
        """The folds behind these outputs. Only the dataset has harder folds' validation rows."""
        harder = self.dataset.harder
        if harder and harder.kind == validation.kind:
            return harder
        return validation.folds

    def _validate(self, folds: Folds, number: int) -> np.ndarray:
        """The baseline's outputs for the scored rows of the fold with this number."""
        fold = folds[number]
        held = self._scored_rows(fold)
        if not fold.unseen and len(held) >= _ROWS_TO_TUNE_AND_SCORE:
            _, outputs = self._tune(fold)
            return outputs

        learner = self._learner(fold.train, held)  # If it is too costly, no tuning is wasted.
        if fold.unseen:  # The network, too, stopped on other rows than those that score it.
            settings, _ = self._tune(fold)
        elif len(folds) > 1:
            settings, _ = self._tune(folds[number - 1])
        else:
            settings, _ = self._tune(_tuning_fold(fold.train))
        return learner.outputs(settings)

    def _tune(self, fold: Fold) -> tuple[list[float], np.ndarray]:
        """The settings that are best on the fold's validation rows, and the outputs for those."""
        train, held = self._weighted(fold.train, fold.validation)
        return self.kind(self.dataset, train, held, self.budget).tune()

    def _learner(self, train: Rows, held: Rows) -> BaselineLearner:
        train = Fold(train).weighted(self.task, self.class_weight).train
        return self.kind(self.dataset, train, held, self.budget)

    def _scored_rows(self, fold: Fold) -> Rows:
        learnt_from = fold.fitted if fold.unseen else fold.train
        _, scored = self._weighted(learnt_from, fold.scored)
        return scored

    def _weighted(self, train: Rows, held: Rows | None) -> tuple[Rows, Rows]:
        """Apply class weights, and drop held-out rows of classes that the model lacks."""
        assert held
        known = held[self.task.is_known(held.labels)]
        weighted = Fold(train, known).weighted(self.task, self.class_weight)
        assert weighted.validation
        return weighted.train, weighted.validation


def _tuning_fold(rows: Rows) -> Fold:
    """Hold out a fifth of the groups, to tune on when the run has no other rows for that."""
    is_held = random_group_folds(rows.groups, 5) == 0
    return Fold(rows[~is_held], rows[is_held])


def _thread_count(model: TrainedModel, dataset: Dataset) -> int:
    if not model.config.threads:
        return 1
    useful = len(dataset.first_train) * dataset.first_train.encoded.width // _CELLS_FOR_A_THREAD
    return max(1, min(useful, model.config.threads))


def _estimated_seconds(model: TrainedModel, dataset: Dataset) -> float:
    """How long the network's training would take on one ordinary core."""
    if not (model.history and model.config.batch_size):
        return 0.0
    shape = model.network.architecture
    rows_seen = model.history[-1].step * model.config.batch_size * dataset.network_count
    return rows_seen * step_work(shape.weights_per_row, shape.unit_count) / _WORK_IN_A_SECOND
