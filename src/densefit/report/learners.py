"""The two baselines, a linear model and gradient boosting, each tuned on held-out rows.

Their work is estimated in seconds on one ordinary core, from the size of the data. No clock is
read, so a repeated run gets the same verdict. A learner that exceeds its budget raises
`OverBudgetError`, since comparing with an undertrained baseline would flatter the network.
"""

from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import HuberRegressor, LogisticRegression, PoissonRegressor, Ridge

from densefit.report.baseline_inputs import boosting_inputs, linear_inputs
from densefit.report.evidence import BOOSTING, LINEAR
from densefit.support.arrays import Array
from densefit.tasks.classes import Classes
from densefit.tasks.task import Task
from densefit.training.splits.dataset import Dataset, Rows

_PENALTIES = 1e4 / 5.0 ** np.arange(13)
_PENALTY_PATIENCE, _ROUND_PATIENCE = 2, 20
_USUAL_ITERATIONS = 100  # A learner starts only if its budget covers this many.
_MOST_CELLS = 30_000_000  # The features are copied a few times, at eight bytes a cell.


class OverBudgetError(Exception):
    """The time budget ran out before the baseline had stopped improving."""


@dataclass
class TimeBudget:
    """The estimated seconds that one baseline may use, and those that it has used."""

    seconds: float
    spent: float = 0.0

    def iterations_left(self, cost: float, at_least: int = 1) -> int:
        """How many iterations of this cost remain. It is an error if fewer than `at_least` do."""
        if (count := int((self.seconds - self.spent) / cost)) < at_least:
            raise OverBudgetError
        return count

    def spend(self, cost: float, iterations: int) -> None:
        """Record a fit. One that used all remaining iterations was cut short, which is an error."""
        self.iterations_left(cost, iterations + 1)
        self.spent += cost * iterations


class LabelledRows(NamedTuple):
    inputs: Array
    labels: np.ndarray
    weights: np.ndarray

    def of_classes(self, classes: np.ndarray) -> Self:
        kept = np.isin(self.labels, classes)
        return type(self)(self.inputs[kept], self.labels[kept], self.weights[kept])

    def known(self, objective: "Objective") -> Self:
        """The rows that have this one of several labels. If none has, all count as a label of 0."""
        if (kept := objective.is_known(self.labels)).all():
            return self
        if not kept.any():
            return self._replace(labels=np.zeros_like(self.labels))
        return type(self)(self.inputs[kept], self.labels[kept], self.weights[kept])


class Objective(NamedTuple):
    """What one fit predicts: one of `classes` classes or, if that is 0, a number under `loss`."""

    classes: int = 0
    loss: str = "squared"

    @property
    def outputs(self) -> int:
        """How many functions are fitted: one for each class, or one for two classes or a number."""
        return self.classes if self.classes > 2 else 1

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0 if self.classes else ~np.isnan(labels)

    def constant(self, train: LabelledRows, rows: int) -> np.ndarray:
        """The best constant prediction, repeated for this many rows."""
        _, labels, weights = train
        if self.classes:
            shares = np.bincount(labels, weights, self.classes) / weights.sum()
            return self.over_all_classes(np.tile(shares, (rows, 1)), train, np.arange(self.classes))
        if self.loss == "absolute":
            return np.full(rows, np.quantile(labels, 0.5, weights=weights, method="inverted_cdf"))
        return np.full(rows, np.average(labels, weights=weights))

    def predictions(self, fitted: BaseEstimator, train: LabelledRows, inputs: Array) -> np.ndarray:
        if self.classes:
            return self.over_all_classes(fitted.predict_proba(inputs), train, fitted.classes_)
        return fitted.predict(inputs)

    def over_all_classes(
        self, probabilities: np.ndarray, train: LabelledRows, seen: np.ndarray
    ) -> np.ndarray:
        """Add columns for classes that training lacked, and keep every probability above zero."""
        padded, floor = np.zeros((len(probabilities), self.classes)), 0.1 / len(train.labels)
        padded[:, seen] = probabilities
        return padded * (1 - floor) + floor / self.classes

    def mean_loss(self, predictions: np.ndarray, held: LabelledRows) -> float:
        if self.classes:
            losses = -np.log(predictions[np.arange(len(predictions)), held.labels])
        elif self.loss == "poisson":
            losses = predictions - held.labels * np.log(predictions + 1e-12)
        else:
            losses = np.abs(predictions - held.labels) ** (1 if self.loss == "absolute" else 2)
        return float(np.average(losses, weights=held.weights))


class Learner:
    """A kind of baseline, with its features for some training rows and some held-out rows.

    It has one setting to tune: a penalty, or a number of boosting rounds. A setting of 0 means that
    a constant prediction did best.
    """

    name: ClassVar[str]
    train_inputs: Array
    held_inputs: Array

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        self.budget = budget
        # The size is checked before the features are built, since they could fill the memory.
        if (cells := self.cells(train)) > _MOST_CELLS:
            raise OverBudgetError
        cost = self.iteration_cost(len(train), cells, _function_count(dataset.target))
        budget.iterations_left(cost, _USUAL_ITERATIONS)

    def cells(self, train: Rows) -> int:
        """The number of values in the training rows' features."""
        return len(train) * train.rows.width

    def iteration_cost(self, rows: int, cells: int, outputs: int) -> float:
        """The estimated seconds for one iteration of fitting."""
        raise NotImplementedError

    def tune(
        self, objective: Objective, train: LabelledRows, held: LabelledRows
    ) -> tuple[float, np.ndarray]:
        """Return the setting that is best on the held-out rows, and its predictions for them."""
        raise NotImplementedError

    def refit(self, objective: Objective, train: LabelledRows, setting: float) -> BaseEstimator:
        """Fit with a setting that `tune` chose on other rows."""
        raise NotImplementedError

    def _cost(self, objective: Objective) -> float:
        return self.iteration_cost(
            self.train_inputs.shape[0], self.train_inputs.size, objective.outputs
        )


class Linear(Learner):
    name = LINEAR

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        super().__init__(dataset, train, held, budget)
        self.train_inputs, self.held_inputs = linear_inputs(dataset, train, held)

    def cells(self, train: Rows) -> int:
        sparse = train.rows.sparse  # The linear model reads only its non-zero values.
        return super().cells(train) if sparse is None else sparse.nnz

    def iteration_cost(self, rows: int, cells: int, outputs: int) -> float:
        return 2e-4 + cells * (1.5e-9 + 5e-10 * outputs) + 2e-8 * rows * outputs

    def tune(
        self, objective: Objective, train: LabelledRows, held: LabelledRows
    ) -> tuple[float, np.ndarray]:
        """Weaken the penalty step by step, until the held-out loss has stopped falling."""
        estimator, predictions, losses = self._estimator(objective), [], []
        for penalty in _PENALTIES:
            fitted = self._fit(estimator, objective, train, penalty)
            predictions.append(objective.predictions(fitted, train, held.inputs))
            losses.append(np.nan_to_num(objective.mean_loss(predictions[-1], held), nan=np.inf))
            if len(losses) - 1 - (best := int(np.argmin(losses))) >= _PENALTY_PATIENCE:
                break
        constant = objective.constant(train, len(held.labels))
        if objective.mean_loss(constant, held) <= losses[best]:
            return 0, constant
        return _PENALTIES[best], predictions[best]

    def refit(self, objective: Objective, train: LabelledRows, setting: float) -> BaseEstimator:
        return self._fit(self._estimator(objective), objective, train, setting)

    def _estimator(self, objective: Objective) -> BaseEstimator:
        if objective.classes:
            return LogisticRegression(warm_start=True)
        if objective.loss == "poisson":
            return PoissonRegressor(warm_start=True)
        if objective.loss == "absolute":  # With epsilon near 1, Huber's loss is nearly absolute.
            return HuberRegressor(epsilon=1.05, warm_start=True)
        return Ridge(solver="lsqr", tol=1e-6)

    def _fit(
        self, estimator: BaseEstimator, objective: Objective, train: LabelledRows, penalty: float
    ) -> BaseEstimator:
        if objective.loss == "poisson":  # Its penalty is relative to the mean loss, not the sum.
            penalty /= len(train.labels)
        strength = {"C": 1 / penalty} if objective.classes else {"alpha": penalty}
        cost = self._cost(objective)
        estimator.set_params(max_iter=self.budget.iterations_left(cost), **strength)
        estimator.fit(train.inputs, train.labels, sample_weight=train.weights)
        self.budget.spend(cost, int(np.max(estimator.n_iter_)) + 5)  # Five cover the set-up.
        return estimator


class Boosting(Learner):
    name = BOOSTING

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        super().__init__(dataset, train, held, budget)
        self.train_inputs, self.held_inputs, self.is_category = boosting_inputs(
            dataset, train, held
        )

    def iteration_cost(self, rows: int, cells: int, outputs: int) -> float:
        leaves = min(31, rows / 28 + 1)
        return outputs * (
            3e-4 + leaves * (4e-5 + 1.5e-6 * cells / rows) + 6e-8 * rows + 4e-9 * cells
        )

    def tune(
        self, objective: Objective, train: LabelledRows, held: LabelledRows
    ) -> tuple[float, np.ndarray]:
        """Add trees until the held-out loss has stopped falling, and keep the best round."""
        cost, constant = self._cost(objective), objective.constant(train, len(held.labels))
        # The estimator refuses a held-out class that the training rows lack.
        inputs, labels, weights = held.of_classes(train.labels) if objective.classes else held
        if not weights.any():
            return 0, constant
        fitted = self._estimator(objective, train, self.budget.iterations_left(cost))
        fitted.set_params(early_stopping=True, n_iter_no_change=_ROUND_PATIENCE, tol=1e-6)
        fitted.fit(*train, X_val=inputs, y_val=labels, sample_weight_val=weights)
        self.budget.spend(cost, fitted.n_iter_)
        if not (rounds := int(np.argmax(fitted.validation_score_))):
            return 0, constant
        staged = fitted.staged_predict_proba if objective.classes else fitted.staged_predict
        predictions = next(islice(staged(held.inputs), rounds - 1, None))
        if objective.classes:
            predictions = objective.over_all_classes(predictions, train, fitted.classes_)
        return rounds, predictions

    def refit(self, objective: Objective, train: LabelledRows, setting: float) -> BaseEstimator:
        self.budget.spend(self._cost(objective), int(setting))
        return self._estimator(objective, train, int(setting)).fit(*train)

    def _estimator(self, objective: Objective, train: LabelledRows, rounds: int) -> BaseEstimator:
        settings = {
            "max_iter": rounds,
            "early_stopping": False,
            "categorical_features": self.is_category if self.is_category.any() else None,
            # Without a penalty, the leaves for a rare class take huge values and the fit diverges.
            "l2_regularization": 1.0,
            # The usual 20 rows in a leaf would leave a small table with hardly a split.
            "min_samples_leaf": int(np.clip(len(train.labels) // 20, 1, 20)),
            "random_state": 0,
        }
        if objective.classes:
            return HistGradientBoostingClassifier(**settings)
        loss = "poisson" if objective.loss == "poisson" else f"{objective.loss}_error"
        return HistGradientBoostingRegressor(loss=loss, **settings)


def _function_count(task: Task) -> int:
    """How many functions a baseline must fit, which its cost is estimated from."""
    if isinstance(task, Classes) and task.width > 2:
        return task.width
    return task.target_count
