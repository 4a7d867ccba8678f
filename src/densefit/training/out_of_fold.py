"""Validation outputs, and the cross-fitting that keeps the reported score honest.

A row's outputs come from networks that never trained on it. That is not enough, since the
validation rows also make choices, and a choice always looks good on the rows that made it. So each
choice is made twice. The saved model gets the one that all the validation rows make. In the
reported score, each row gets the one that the other rows make. `cross_fit` does that for all but
the first of these. That choice is made as training goes, so `Monitor` follows two halves itself.

    The choice                                      Where it is cross-fitted
    When a network is at its best                   `Monitor`, in monitor.py
    Each spec's share of the ensemble               `weigh_specs`, in selection.py
    The same, if later rows call for other shares   `weigh_for_later_rows`, in selection.py
    The temperature, intervals and decision rule    `OutOfFold.evaluate`, below
    How many rounds an update trains for            updates/fine_tuning.py

A few coarse choices are not cross-fitted: how the columns are read, the target's scale and bounds,
the audit's findings, which specs survive the trials, whether a text is read, whether later rows set
the shares, and when patience runs out. Nor is the best moment of a network that averages several
views of an image. Harder folds follow the shares of the saved model, or for a second score its
heaviest ones, unless later rows set them. Metrics of ranking use one temperature for all rows,
and if the user's metric is ROC AUC, so do the answers and the other metrics.

Which rows are held out in the first place is decided in splits/.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from densefit.data.fold_labels import FoldLabel
from densefit.features.rows import Rows, has_new_value
from densefit.model.member import Member
from densefit.tasks.choice import AnyTask
from densefit.tasks.classes import Classes, ClassWeight
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import AnswerOptions, Answers
from densefit.tasks.thresholds import with_criterion_of, with_rule_for_metric, with_tradeoff
from densefit.training.splits.folds import Fold, FoldKind, Folds

Choice = TypeVar("Choice")

_MOST_PARTS = 5  # Each part needs a calibration of its own, which takes time.


def cross_fit(
    parts: np.ndarray, fit: Callable[[np.ndarray], Choice]
) -> list[tuple[np.ndarray, Choice]]:
    """For each part, a mask of its items and the choice that the other parts' items make.

    `parts` has a number for each item, which is a row or a whole fold. `fit` is given a mask of the
    items that it may look at.
    """
    return [(parts == part, fit(parts != part)) for part in np.unique(parts)]


def fold_of_each_row(folds: Folds) -> np.ndarray:
    """For each of `folds.scored`, the number of its fold."""
    sizes = [len(fold.scored) if fold.scored else 0 for fold in folds]
    return np.repeat(range(len(sizes)), sizes)


def random_group_folds(groups: np.ndarray, count: int) -> np.ndarray:
    """A random but repeatable fold for each row. Groups stay whole, unless there is only one."""
    if np.ptp(groups):
        _, units = np.unique(groups, return_inverse=True)
    else:
        units = np.arange(len(groups))
    shuffled = np.random.default_rng(0).permutation(units.max() + 1)
    return shuffled[units] % count


@dataclass(frozen=True)
class OutOfFold:
    """The outputs for the scored rows of some folds, each from that fold's own networks."""

    folds: Folds
    outputs: np.ndarray  # For those rows, one fold after another.
    uncalibrated: AnyTask
    class_weight: ClassWeight
    calibrates: bool  # Whether calibration may change the answers.
    first_members: tuple[Member, ...] = ()  # The networks of the first fold.
    # Where `outputs` are cross-fitted, these are from the very weights that the model keeps.
    saved_outputs: np.ndarray | None = None
    # If these rows are only some of those that were held out, they keep their calibrations.
    inherited: list[tuple[np.ndarray, AnyTask]] | None = None

    @cached_property
    def rows(self) -> Rows:
        """The validation rows, with their sample weights and their groups."""
        return self.folds.scored

    @property
    def kind(self) -> FoldKind:
        return self.folds.kind

    @property
    def columns(self) -> tuple[str, ...]:
        return self.folds.columns

    @cached_property
    def fold_numbers(self) -> np.ndarray:
        return fold_of_each_row(self.folds)

    @property
    def calibration_parts(self) -> np.ndarray:
        """Several folds are merged into a few parts, or else the rows are divided at random.

        A row that several folds hold out must be in one part, or it would calibrate itself.
        """
        if np.ptp(self.fold_numbers) and not self.folds.overlap:
            return self.fold_numbers % _MOST_PARTS
        return random_group_folds(self.rows.groups, _MOST_PARTS)

    @cached_property
    def training_weights(self) -> np.ndarray:
        """The sample weights times the class weights, averaging 1."""
        pooled = Fold(self.folds[0].train, self.rows)
        weighted = pooled.weighted(self.uncalibrated, self.class_weight)
        assert weighted.validation
        return weighted.validation.weights

    def calibrated(self, chosen: np.ndarray | slice = slice(None)) -> AnyTask:
        """The task with all that the chosen rows teach. A saved model learns from all of them."""
        return self._with_tradeoff(self.calibrated_without_tradeoff(chosen), chosen)

    def calibrated_without_tradeoff(self, chosen: np.ndarray | slice = slice(None)) -> AnyTask:
        """The temperature, or the offsets and intervals. Only a threshold needs the rest."""
        rows = self.rows[chosen]
        outputs = self.outputs[chosen]
        weights = self.training_weights[chosen]
        if isinstance(self.uncalibrated, Numbers) and self.uncalibrated.new_value_intervals:
            # Rows with a new value have intervals of their own.
            weights = np.where(
                has_new_value(self.uncalibrated, rows.encoded, rows.index), 0, weights
            )
        if not weights.any():
            return self.uncalibrated
        from_folds = len(self.folds) > 1
        return self.uncalibrated.calibrated(
            outputs, rows.labels, weights, self.calibrates, from_folds
        )

    @cached_property
    def evaluation(self) -> Evaluation:
        """The validation figures, without any threshold that `decide` asks for."""
        return self.evaluate()

    def evaluate(self, task: AnyTask | None = None, with_class_weights: bool = False) -> Evaluation:
        """The validation figures, with each row calibrated on the rows of other folds.

        `task` is the model's. Its positive class and its criterion for a threshold apply to every
        fold. Without it, there is no threshold.
        """
        if task is None:
            task = self.calibrated_without_tradeoff()
        rows = self.rows.with_weights(self.training_weights) if with_class_weights else self.rows
        return rows.evaluate(task, self.outputs).with_fold_answers(
            (in_part, rows[in_part].evaluate(part_task, self.outputs[in_part]))
            for in_part, part_task in self._part_tasks(task)
        )

    def evaluate_folds(self, task: AnyTask) -> dict[FoldLabel, Evaluation]:
        """Each fold's own validation figures, in the order of the folds' labels."""
        evaluations = {}
        for number in np.argsort(self.folds.labels):
            of_fold = self.restricted_to(self.fold_numbers == number)
            evaluations[self.folds.labels[number]] = of_fold.evaluate(task)
        return evaluations

    def answers(self, task: AnyTask) -> Answers:
        """For each row, the answer that the validation figures rest on.

        Each fold's probabilities have their own temperature. It is included as a column, so that
        users can put the rows back on one scale.
        """
        columns: dict[str, np.ndarray] = {}
        for in_part, part_task in self._part_tasks(task):
            novelty = self.rows[in_part].novelty(part_task)
            answers = part_task.answers(self.outputs[in_part], AnswerOptions(), novelty)
            part_columns = dict(answers.columns)
            if not isinstance(part_task, Numbers):
                part_columns["temperature"] = np.asarray(part_task.temperature)
            for name, values in part_columns.items():
                if name not in columns:
                    columns[name] = np.empty(len(self.outputs), np.asarray(values).dtype)
                columns[name][in_part] = values
        return Answers(columns, answers.groups)

    def answers_in_data_order(self, task: AnyTask) -> tuple[Rows, dict[str, np.ndarray]]:
        """The rows as the data orders them, and columns of their folds and answers.

        A row that several folds hold out appears once for each, in the order of those folds.
        """
        labels = self.folds.labels
        ranks = np.argsort(np.argsort(labels))
        order = np.lexsort((ranks[self.fold_numbers], self.rows.index))
        columns = {"fold": np.array(labels, object)[self.fold_numbers]} | self.answers(task).columns
        return self.rows[order], {name: values[order] for name, values in columns.items()}

    def with_outputs(self, outputs: np.ndarray, uncalibrated: AnyTask | None = None) -> Self:
        """The same rows with another model's outputs, which are calibrated afresh."""
        if uncalibrated is None:
            uncalibrated = self.uncalibrated
        return replace(
            self, outputs=outputs, uncalibrated=uncalibrated, saved_outputs=None, inherited=None
        )

    def restricted_to(self, is_kept: np.ndarray) -> Self:
        """Some of the rows, each with the same answer as it has among all of them."""
        folds = []
        for number, fold in enumerate(self.folds):
            assert fold.scored
            is_kept_here = is_kept[self.fold_numbers == number]
            if is_kept_here.all():
                folds.append(fold)
            elif is_kept_here.any():
                folds.append(Fold(fold.train, fold.scored[is_kept_here]))
        inherited = []
        for in_part, task in self._calibrations(with_tradeoffs=True):
            if in_part[is_kept].any():
                inherited.append((in_part[is_kept], task))
        return replace(
            self,
            folds=self.folds.with_folds(folds),
            outputs=self.outputs[is_kept],
            saved_outputs=None,
            inherited=inherited,
        )

    def _with_tradeoff(self, task: AnyTask, chosen: np.ndarray | slice) -> AnyTask:
        # Class weights tilt the probabilities, but must not sway a threshold's precision.
        rows = self.rows[chosen]
        outputs = self.outputs[chosen]
        task = with_tradeoff(task, outputs, rows.labels, rows.weights)
        return with_rule_for_metric(task, outputs, rows.labels, rows.weights)

    @cached_property
    def _cross_fitted(self) -> list[tuple[np.ndarray, AnyTask]]:
        if self.uncalibrated.metric == "roc_auc":
            # Several temperatures would disturb the ranking, and a single one cannot flatter it.
            common = self.calibrated_without_tradeoff()
            return cross_fit(self.calibration_parts, lambda _: common)
        return cross_fit(self.calibration_parts, self.calibrated_without_tradeoff)

    @cached_property
    def _cross_fitted_with_tradeoffs(self) -> list[tuple[np.ndarray, AnyTask]]:
        return [(part, self._with_tradeoff(task, ~part)) for part, task in self._cross_fitted]

    def _calibrations(self, with_tradeoffs: bool) -> list[tuple[np.ndarray, AnyTask]]:
        """Masks that cover the rows, each with a task that was calibrated on other rows."""
        if self.inherited is not None:
            return self.inherited
        calibrations = []
        cross_fitted = self._cross_fitted_with_tradeoffs if with_tradeoffs else self._cross_fitted
        for in_part, task in cross_fitted:
            # The baseline of guessing may know only the rows that a row's networks trained on.
            for number in np.unique(self.fold_numbers[in_part]):
                in_both = in_part & (self.fold_numbers == number)
                calibrations.append((in_both, self.folds[number].train.fit_constant(task)))
        return calibrations

    def _part_tasks(self, task: AnyTask) -> list[tuple[np.ndarray, AnyTask]]:
        has_threshold = isinstance(task, Classes) and task.decision is not None
        has_rule = has_threshold or task.metric == "f1_macro"
        return [
            (in_part, with_criterion_of(part_task, task))
            for in_part, part_task in self._calibrations(with_tradeoffs=has_rule)
        ]
