"""The two baselines, each tuned on held-out rows as a competent user would tune it.

Their work is counted in estimated seconds on one ordinary core. No clock is read, so a verdict
repeats. A learner that runs out of its allowance raises `TooCostlyError`, and gives no answer.
"""

from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import HuberRegressor, LogisticRegression, PoissonRegressor, Ridge

from densefit.preparation.dataset import Dataset, Part
from densefit.report.baseline_inputs import boosting_inputs, column_kinds, linear_inputs
from densefit.report.evidence import BOOSTING, LINEAR
from densefit.support.arrays import Array, is_sparse

_PENALTIES = 1e4 / 5.0 ** np.arange(13)
_PENALTY_PATIENCE, _ROUND_PATIENCE = 2, 20
_USUAL_ITERATIONS = 100  # A learner is not even started unless it can afford this many.
_MOST_CELLS = 30_000_000  # The features are copied a few times, at eight bytes a cell.


class TooCostlyError(Exception):
    """The allowance ran out before the baseline had stopped improving."""


@dataclass
class Allowance:
    seconds: float
    spent: float = 0.0

    def affords(self, cost: float, at_least: int = 1) -> int:
        """How many iterations of this cost are left."""
        if (count := int((self.seconds - self.spent) / cost)) < at_least:
            raise TooCostlyError
        return count

    def spend(self, cost: float, iterations: int) -> None:
        """A fit that used every iteration that was left was cut short."""
        self.affords(cost, iterations + 1)
        self.spent += cost * iterations


class Sample(NamedTuple):
    inputs: Array
    labels: np.ndarray
    weights: np.ndarray

    def within(self, classes: np.ndarray) -> Self:
        kept = np.isin(self.labels, classes)
        return type(self)(self.inputs[kept], self.labels[kept], self.weights[kept])


class Objective(NamedTuple):
    """One column of labels to learn: classes, or a number under one of the regression losses."""

    classes: int = 0
    loss: str = "squared"

    @property
    def functions(self) -> int:
        return self.classes if self.classes > 2 else 1

    def constant(self, train: Sample, rows: int) -> np.ndarray:
        """The best answer that ignores the inputs, for so many rows."""
        _, labels, weights = train
        if self.classes:
            shares = np.bincount(labels, weights, self.classes) / weights.sum()
            return self.widened(np.tile(shares, (rows, 1)), train, np.arange(self.classes))
        if self.loss == "absolute":
            return np.full(rows, np.quantile(labels, 0.5, weights=weights, method="inverted_cdf"))
        return np.full(rows, np.average(labels, weights=weights))

    def answers(self, fitted: BaseEstimator, train: Sample, asked: Array) -> np.ndarray:
        if self.classes:
            return self.widened(fitted.predict_proba(asked), train, fitted.classes_)
        return fitted.predict(asked)

    def widened(self, probabilities: np.ndarray, train: Sample, seen: np.ndarray) -> np.ndarray:
        """With a column for every class. One that the training rows lack is not impossible."""
        every, floor = np.zeros((len(probabilities), self.classes)), 0.1 / len(train.labels)
        every[:, seen] = probabilities
        return every * (1 - floor) + floor / self.classes

    def mean_loss(self, answers: np.ndarray, held: Sample) -> float:
        if self.classes:
            losses = -np.log(answers[np.arange(len(answers)), held.labels])
        elif self.loss == "poisson":
            losses = answers - held.labels * np.log(answers + 1e-12)
        else:
            losses = np.abs(answers - held.labels) ** (1 if self.loss == "absolute" else 2)
        return float(np.average(losses, weights=held.weights))


class Learner:
    """Holds the features of some training rows, and of the rows that it is asked about.

    Its setting is a penalty or a number of rounds. A setting of 0 stands for a constant.
    """

    name: ClassVar[str]
    known: Array
    asked: Array

    def __init__(self, dataset: Dataset, train: Part, asked: Part, allowance: Allowance) -> None:
        self.allowance = allowance
        # This comes before the features, which for a table that is far too large fill the memory.
        if (cells := self.cells(dataset, train)) > _MOST_CELLS:
            raise TooCostlyError
        cost = self.iteration_cost(len(train), cells, dataset.target.peer_fits)
        allowance.affords(cost, _USUAL_ITERATIONS)

    def cells(self, dataset: Dataset, train: Part) -> int:
        return len(train) * len(column_kinds(dataset))

    def iteration_cost(self, rows: int, cells: int, functions: int) -> float:
        raise NotImplementedError

    def tune(self, objective: Objective, train: Sample, held: Sample) -> tuple[float, np.ndarray]:
        """The setting that is best on the held-out rows, and its answers for them."""
        raise NotImplementedError

    def refit(self, objective: Objective, train: Sample, setting: float) -> BaseEstimator:
        raise NotImplementedError

    def _cost(self, objective: Objective) -> float:
        return self.iteration_cost(self.known.shape[0], self.known.size, objective.functions)


class Linear(Learner):
    name = LINEAR

    def __init__(self, dataset: Dataset, train: Part, asked: Part, allowance: Allowance) -> None:
        super().__init__(dataset, train, asked, allowance)
        self.known, self.asked = linear_inputs(dataset, train, asked)

    def cells(self, dataset: Dataset, train: Part) -> int:
        return train.rows.size if is_sparse(train.rows) else super().cells(dataset, train)

    def iteration_cost(self, rows: int, cells: int, functions: int) -> float:
        return 2e-4 + cells * (1.5e-9 + 5e-10 * functions) + 2e-8 * rows * functions

    def tune(self, objective: Objective, train: Sample, held: Sample) -> tuple[float, np.ndarray]:
        """Weaken the penalty step by step, until the held-out loss has stopped falling."""
        estimator, answers, losses = self._estimator(objective), [], []
        for penalty in _PENALTIES:
            fitted = self._fit(estimator, objective, train, penalty)
            answers.append(objective.answers(fitted, train, held.inputs))
            losses.append(np.nan_to_num(objective.mean_loss(answers[-1], held), nan=np.inf))
            if len(losses) - 1 - (best := int(np.argmin(losses))) >= _PENALTY_PATIENCE:
                break
        constant = objective.constant(train, len(held.labels))
        if objective.mean_loss(constant, held) <= losses[best]:
            return 0, constant
        return _PENALTIES[best], answers[best]

    def refit(self, objective: Objective, train: Sample, setting: float) -> BaseEstimator:
        return self._fit(self._estimator(objective), objective, train, setting)

    def _estimator(self, objective: Objective) -> BaseEstimator:
        if objective.classes:
            return LogisticRegression(warm_start=True)
        if objective.loss == "poisson":
            return PoissonRegressor(warm_start=True)
        if objective.loss == "absolute":  # This close to 1, Huber's loss is nearly the same.
            return HuberRegressor(epsilon=1.05, warm_start=True)
        return Ridge(solver="lsqr", tol=1e-6)

    def _fit(
        self, estimator: BaseEstimator, objective: Objective, train: Sample, penalty: float
    ) -> BaseEstimator:
        if objective.loss == "poisson":  # It weighs the penalty against the mean loss, not the sum.
            penalty /= len(train.labels)
        strength = {"C": 1 / penalty} if objective.classes else {"alpha": penalty}
        cost = self._cost(objective)
        estimator.set_params(max_iter=self.allowance.affords(cost), **strength)
        estimator.fit(train.inputs, train.labels, sample_weight=train.weights)
        self.allowance.spend(cost, int(np.max(estimator.n_iter_)) + 5)  # Five pay for the set-up.
        return estimator


class Boosting(Learner):
    name = BOOSTING

    def __init__(self, dataset: Dataset, train: Part, asked: Part, allowance: Allowance) -> None:
        super().__init__(dataset, train, asked, allowance)
        self.known, self.asked, self.is_category = boosting_inputs(dataset, train, asked)

    def iteration_cost(self, rows: int, cells: int, functions: int) -> float:
        leaves = min(31, rows / 28 + 1)
        return functions * (
            3e-4 + leaves * (4e-5 + 1.5e-6 * cells / rows) + 6e-8 * rows + 4e-9 * cells
        )

    def tune(self, objective: Objective, train: Sample, held: Sample) -> tuple[float, np.ndarray]:
        """Add trees until the held-out loss has stopped falling, and keep the best round."""
        cost, constant = self._cost(objective), objective.constant(train, len(held.labels))
        # The estimator refuses a held-out class that the training rows lack.
        inputs, labels, weights = held.within(train.labels) if objective.classes else held
        if not weights.any():
            return 0, constant
        fitted = self._estimator(objective, train, self.allowance.affords(cost))
        fitted.set_params(early_stopping=True, n_iter_no_change=_ROUND_PATIENCE, tol=1e-6)
        fitted.fit(*train, X_val=inputs, y_val=labels, sample_weight_val=weights)
        self.allowance.spend(cost, fitted.n_iter_)
        if not (rounds := int(np.argmax(fitted.validation_score_))):
            return 0, constant
        staged = fitted.staged_predict_proba if objective.classes else fitted.staged_predict
        answers = next(islice(staged(held.inputs), rounds - 1, None))
        if objective.classes:
            answers = objective.widened(answers, train, fitted.classes_)
        return rounds, answers

    def refit(self, objective: Objective, train: Sample, setting: float) -> BaseEstimator:
        self.allowance.spend(self._cost(objective), int(setting))
        return self._estimator(objective, train, int(setting)).fit(*train)

    def _estimator(self, objective: Objective, train: Sample, rounds: int) -> BaseEstimator:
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
