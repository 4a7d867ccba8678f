"""The two baselines, a linear model and gradient boosting, each tuned on held-out rows.

Their work is estimated in seconds on one ordinary core, from the size of the data. No clock is
read, so a repeated run gets the same verdict. A learner that exceeds its budget raises
`OverBudgetError`, since comparing with an undertrained baseline would flatter the network.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import HuberRegressor, LogisticRegression, PoissonRegressor, Ridge

from densefit.features.rows import Rows
from densefit.report.baseline_inputs import boosting_inputs, linear_inputs
from densefit.report.evidence import BOOSTING, LINEAR
from densefit.support.arrays import DenseOrSparse, take_rows
from densefit.tasks.classes import Classes
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task
from densefit.training.splits.dataset import Dataset

_PENALTIES = 1e4 / 5.0 ** np.arange(13)
_PENALTY_PATIENCE = 2
_ROUND_PATIENCE = 20
_USUAL_ITERATIONS = 100  # A learner starts only if its budget covers this many.
_MOST_CELLS = 30_000_000  # The features are copied a few times, at eight bytes a cell.
# Up to these sizes, solving ridge regression exactly is quicker than iterating.
_LARGEST_GRAM_SIDE = 600
_MOST_DENSE_CELLS = 10_000_000


class OverBudgetError(Exception):
    """The time budget ran out before the baseline had stopped improving."""


@dataclass
class TimeBudget:
    """The estimated seconds that one baseline may use, and those that it has used."""

    seconds: float
    spent: float = 0.0

    def iterations_left(self, cost: float, at_least: int = 1) -> int:
        """How many iterations of this cost remain. It is an error if fewer than `at_least` do."""
        count = int((self.seconds - self.spent) / cost)
        if count < at_least:
            raise OverBudgetError
        return count

    def spend(self, cost: float, iterations: int) -> None:
        """Record a fit. One that used all remaining iterations was cut short, which is an error."""
        self.iterations_left(cost, iterations + 1)
        self.spent += cost * iterations


class _FitData(NamedTuple):
    """The arguments of a scikit-learn estimator's `fit`, with one column of labels."""

    inputs: DenseOrSparse
    labels: np.ndarray
    weights: np.ndarray

    @property
    def sample_weight(self) -> np.ndarray | None:
        """None if every weight is 1, since the estimators are then quicker."""
        return None if (self.weights == 1).all() else self.weights

    def where(self, is_kept: np.ndarray) -> Self:
        return type(self)(self.inputs[is_kept], self.labels[is_kept], self.weights[is_kept])


class _Problem(NamedTuple):
    """What one fit predicts: one of `classes` classes or, if that is 0, a number under `loss`."""

    classes: int = 0
    loss: str = "squared"

    @classmethod
    def of(cls, task: Task) -> Self:
        """Each of several labels or numbers is fitted separately."""
        if isinstance(task, Numbers):
            return cls(loss=task.loss_name)
        return cls(classes=task.width if isinstance(task, Classes) else 2)

    @property
    def function_count(self) -> int:
        """How many functions are fitted: one for each class, or one for two classes or a number."""
        return self.classes if self.classes > 2 else 1

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0 if self.classes else ~np.isnan(labels)

    def constant(self, train: _FitData, rows: int) -> np.ndarray:
        """The best constant prediction, repeated for this many rows."""
        _, labels, weights = train
        if self.classes:
            shares = np.bincount(labels, weights, self.classes) / weights.sum()
            return self.over_all_classes(np.tile(shares, (rows, 1)), train, np.arange(self.classes))
        if self.loss == "absolute":
            return np.full(rows, np.quantile(labels, 0.5, weights=weights, method="inverted_cdf"))
        return np.full(rows, np.average(labels, weights=weights))

    def predict(self, fitted: BaseEstimator, train: _FitData, inputs: DenseOrSparse) -> np.ndarray:
        if self.classes:
            return self.over_all_classes(fitted.predict_proba(inputs), train, fitted.classes_)
        return fitted.predict(inputs)

    def over_all_classes(
        self, probabilities: np.ndarray, train: _FitData, seen: np.ndarray
    ) -> np.ndarray:
        """Add columns for classes that training lacked, and keep every probability above zero."""
        padded = np.zeros((len(probabilities), self.classes))
        padded[:, seen] = probabilities
        floor = 0.1 / len(train.labels)
        return padded * (1 - floor) + floor / self.classes

    def mean_loss(self, predictions: np.ndarray, held: _FitData) -> float:
        if self.classes:
            losses = -np.log(predictions[np.arange(len(predictions)), held.labels])
        elif self.loss == "poisson":
            losses = predictions - held.labels * np.log(predictions + 1e-12)
        elif self.loss == "absolute":
            losses = np.abs(predictions - held.labels)
        else:
            losses = (predictions - held.labels) ** 2
        return float(np.average(losses, weights=held.weights))


class BaselineLearner:
    """A kind of baseline, with its features for some training rows and some held-out rows.

    For each column of labels, it has one setting to tune: a penalty, or a number of boosting
    rounds. A setting of 0 means that a constant prediction did best.

    It gives its predictions as the outputs that a network would give, so that the same code can
    calibrate and evaluate both.
    """

    name: ClassVar[str]
    train_inputs: DenseOrSparse
    held_inputs: DenseOrSparse

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        self.task = dataset.task
        self.problem = _Problem.of(dataset.task)
        self.train = train
        self.held = held
        self.budget = budget
        # The size is checked before the features are built, since they could fill the memory.
        cells = self._cell_count()
        if cells > _MOST_CELLS:
            raise OverBudgetError
        functions = self.problem.function_count * self.task.target_count
        budget.iterations_left(self._cost(len(train), cells, functions), _USUAL_ITERATIONS)

    def tune(self) -> tuple[list[float], np.ndarray]:
        """The settings that are best on the held-out rows, and the outputs for those rows."""
        settings = []
        predictions = []
        for train_labels, held_labels in zip(self._columns(self.train), self._columns(self.held)):
            train = self._training_data(train_labels)
            # Rows without this label still need a prediction, but get no say in the tuning.
            is_known = self.problem.is_known(held_labels)
            filled_labels = np.where(is_known, held_labels, train.labels[0])
            held = _FitData(self.held_inputs, filled_labels, self.held.weights * is_known)
            if train.labels.min() < train.labels.max() and held.weights.any():
                setting, predicted = self._tune(train, held)
            else:
                setting = 0.0
                predicted = self._constant(train)
            settings.append(setting)
            predictions.append(predicted)
        return settings, self._as_outputs(predictions)

    def outputs(self, settings: list[float]) -> np.ndarray:
        """The outputs for the held-out rows, with settings that `tune` chose on other rows."""
        predictions = []
        for labels, setting in zip(self._columns(self.train), settings):
            train = self._training_data(labels)
            if setting:
                fitted = self._refit(train, setting)
                predictions.append(self.problem.predict(fitted, train, self.held_inputs))
            else:
                predictions.append(self._constant(train))
        return self._as_outputs(predictions)

    def _tune(self, train: _FitData, held: _FitData) -> tuple[float, np.ndarray]:
        """For one column of labels, the best setting and its predictions."""
        raise NotImplementedError

    def _refit(self, train: _FitData, setting: float) -> BaseEstimator:
        raise NotImplementedError

    def _cost(self, rows: int, cells: int, functions: int) -> float:
        """The estimated seconds for one iteration of fitting."""
        raise NotImplementedError

    def _cell_count(self) -> int:
        """About how many values the training rows' features have."""
        return len(self.train) * self.train.encoded.width

    @property
    def _iteration_cost(self) -> float:
        return self._cost(len(self.train), self.train_inputs.size, self.problem.function_count)

    def _constant(self, train: _FitData) -> np.ndarray:
        return self.problem.constant(train, len(self.held))

    def _columns(self, rows: Rows) -> list[np.ndarray]:
        """The columns of labels, each of which is fitted separately."""
        if isinstance(self.task, Classes):
            return [rows.labels]
        if isinstance(self.task, Numbers):
            return [column.astype(np.float64) for column in self.task.for_training(rows.labels).T]
        return list(rows.labels.T)

    def _training_data(self, labels: np.ndarray) -> _FitData:
        """The rows that have this one of several labels. If none has, all count as a label of 0."""
        train = _FitData(self.train_inputs, labels, self.train.weights)
        is_known = self.problem.is_known(labels)
        if is_known.all():
            return train
        if not is_known.any():
            return train._replace(labels=np.zeros_like(labels))
        return train.where(is_known)

    def _as_outputs(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Convert the predictions for each column of labels to a network's outputs."""
        if isinstance(self.task, Classes):
            (probabilities,) = predictions
            if self.task.output == "softmax":
                return np.log(probabilities)
            return np.log(probabilities / (1 - probabilities))
        if isinstance(self.task, Numbers):
            # The predictions also stand in for the low and the high quantiles.
            return np.tile(self.task.as_outputs(np.column_stack(predictions)), 3)
        logs = np.log(predictions)
        return (logs[..., 1] - logs[..., 0]).T


class LinearLearner(BaselineLearner):
    name = LINEAR

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        super().__init__(dataset, train, held, budget)
        self.train_inputs, self.held_inputs = linear_inputs(dataset, train, held)

    def _cell_count(self) -> int:
        sparse = self.train.encoded.sparse  # The linear model reads only its non-zero values.
        return super()._cell_count() if sparse is None else sparse.nnz

    def _cost(self, rows: int, cells: int, functions: int) -> float:
        return 2e-4 + cells * (1.5e-9 + 5e-10 * functions) + 2e-8 * rows * functions

    def _tune(self, train: _FitData, held: _FitData) -> tuple[float, np.ndarray]:
        """Weaken the penalty step by step, until the held-out loss has stopped falling."""
        predictions = []
        losses = []
        for step, predicted in enumerate(self._path(train, held.inputs)):
            predictions.append(predicted)
            losses.append(np.nan_to_num(self.problem.mean_loss(predicted, held), nan=np.inf))
            best = int(np.argmin(losses))
            if step - best >= _PENALTY_PATIENCE:
                break
        constant = self._constant(train)
        if self.problem.mean_loss(constant, held) <= losses[best]:
            return 0, constant
        return _PENALTIES[best], predictions[best]

    def _path(self, train: _FitData, inputs: DenseOrSparse) -> Iterator[np.ndarray]:
        """The predictions for these inputs under each penalty, from the strongest."""
        rows, columns = train.inputs.shape
        side = min(rows, columns)
        is_ridge = not self.problem.classes and self.problem.loss == "squared"
        if is_ridge and side <= _LARGEST_GRAM_SIDE and rows * columns <= _MOST_DENSE_CELLS:
            # With a copy of the labels for each penalty, one Gram matrix serves them all.
            self.budget.spend(rows * columns * (3e-8 + 5e-11 * side) + 3e-10 * side**3, 1)
            labels = np.tile(train.labels[:, None], len(_PENALTIES))
            dense = take_rows(train.inputs, slice(None))
            yield from Ridge(_PENALTIES).fit(dense, labels, train.sample_weight).predict(inputs).T
            return
        estimator = self._estimator()
        for penalty in _PENALTIES:
            self._fit(estimator, train, penalty)
            yield self.problem.predict(estimator, train, inputs)

    def _refit(self, train: _FitData, setting: float) -> BaseEstimator:
        estimator = self._estimator()
        self._fit(estimator, train, setting)
        return estimator

    def _estimator(self) -> BaseEstimator:
        if self.problem.classes:
            return LogisticRegression(warm_start=True)
        if self.problem.loss == "poisson":
            return PoissonRegressor(warm_start=True)
        if self.problem.loss == "absolute":  # With epsilon near 1, Huber's loss is nearly absolute.
            return HuberRegressor(epsilon=1.05, warm_start=True)
        return Ridge(solver="lsqr", tol=1e-6)

    def _fit(self, estimator: BaseEstimator, train: _FitData, penalty: float) -> None:
        if self.problem.loss == "poisson":  # Its penalty is relative to the mean loss, not the sum.
            penalty /= len(train.labels)
        strength = {"C": 1 / penalty} if self.problem.classes else {"alpha": penalty}
        cost = self._iteration_cost
        estimator.set_params(max_iter=self.budget.iterations_left(cost), **strength)
        estimator.fit(train.inputs, train.labels, train.sample_weight)
        self.budget.spend(cost, int(np.max(estimator.n_iter_)) + 5)  # Five cover the set-up.


class BoostingLearner(BaselineLearner):
    name = BOOSTING

    def __init__(self, dataset: Dataset, train: Rows, held: Rows, budget: TimeBudget) -> None:
        super().__init__(dataset, train, held, budget)
        self.train_inputs, self.held_inputs, self.is_category = boosting_inputs(
            dataset, train, held
        )

    def _cost(self, rows: int, cells: int, functions: int) -> float:
        leaves = min(31, rows / 28 + 1)
        tree = 3e-4 + leaves * (4e-5 + 1.5e-6 * cells / rows) + 6e-8 * rows + 4e-9 * cells
        return functions * tree

    def _tune(self, train: _FitData, held: _FitData) -> tuple[float, np.ndarray]:
        """Add trees until the held-out loss has stopped falling, and keep the best round."""
        stopping = held
        if self.problem.classes:  # The estimator refuses a class that the training rows lack.
            stopping = held.where(np.isin(held.labels, train.labels))
        if not stopping.weights.any():
            return 0, self._constant(train)

        estimator = self._estimator(train, self.budget.iterations_left(self._iteration_cost))
        # Where the classes can be told apart, the log loss creeps towards 0 for thousands of trees.
        tolerance = 1e-4 if self.problem.classes else 1e-6
        estimator.set_params(early_stopping=True, n_iter_no_change=_ROUND_PATIENCE, tol=tolerance)
        estimator.fit(
            train.inputs,
            train.labels,
            train.sample_weight,
            X_val=stopping.inputs,
            y_val=stopping.labels,
            sample_weight_val=stopping.sample_weight,
        )
        self.budget.spend(self._iteration_cost, estimator.n_iter_)
        rounds = int(np.argmax(estimator.validation_score_))
        if not rounds:
            return 0, self._constant(train)

        by_round = (
            estimator.staged_predict_proba if self.problem.classes else estimator.staged_predict
        )
        predictions = next(islice(by_round(held.inputs), rounds - 1, None))
        if self.problem.classes:
            predictions = self.problem.over_all_classes(predictions, train, estimator.classes_)
        return rounds, predictions

    def _refit(self, train: _FitData, setting: float) -> BaseEstimator:
        self.budget.spend(self._iteration_cost, int(setting))
        estimator = self._estimator(train, int(setting))
        return estimator.fit(train.inputs, train.labels, train.sample_weight)

    def _estimator(self, train: _FitData, rounds: int) -> BaseEstimator:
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
        if self.problem.classes:
            return HistGradientBoostingClassifier(**settings)
        loss = "poisson" if self.problem.loss == "poisson" else f"{self.problem.loss}_error"
        return HistGradientBoostingRegressor(loss=loss, **settings)
