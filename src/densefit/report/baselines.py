"""A linear model and gradient boosting, fitted on the network's folds to judge it by.

Their work is capped by an estimate, not by a clock, so that a run's verdict repeats.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from densefit.backends.engine import step_work
from densefit.net.lookups import Mixed
from densefit.problem.problem import Part, Problem, Split
from densefit.report.evidence import Rival
from densefit.settings.plans import InputPlan
from densefit.support.arrays import Array, take_rows
from densefit.training import assembly
from densefit.training.fit import TrainedModel

# Estimated seconds, on one ordinary core.
_LEAST_ALLOWANCE, _SHARE_OF_THE_RUN, _LINEAR_SHARE = 0.7, 0.08, 0.25
_WORK_IN_A_SECOND = 1.5e11
_USUAL_ROUNDS, _FEWEST_ROUNDS = 100, 10
_FEWEST_ROWS, _MOST_ROWS, _MOST_SCORED = 300, 50_000, 5000
_BINS = 253
_MOST_FEATURES = 20_000_000  # Numbers in the linear model's dense inputs.


class _Peer(NamedTuple):
    classifier: BaseEstimator
    regressor: BaseEstimator
    known: Array
    weights: np.ndarray
    asked: Array

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray:
        chances, seen = np.zeros((self.asked.shape[0], count)), np.unique(classes)
        if len(seen) > 1:
            self.classifier.fit(self.known, classes, sample_weight=self.weights)
        chances[:, seen] = self.classifier.predict_proba(self.asked) if len(seen) > 1 else 1
        doubt = 0.1 / len(classes)  # A class that the rows lack must not be impossible.
        return chances * (1 - doubt) + doubt / count

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return self.regressor.fit(self.known, values, sample_weight=self.weights).predict(
            self.asked
        )


class _Effort(NamedTuple):
    rows: int
    folds: int
    rounds: int = _USUAL_ROUNDS


def fit_baselines(model: TrainedModel, problem: Problem, scores: list[np.ndarray]) -> list[Rival]:
    """`scores` are the network's for the held-out rows of each of the problem's splits."""
    shape, steps = model.network.architecture, model.history[-1].step if model.history else 0
    rows_seen = steps * (model.config.batch_size or 0) * len(problem.splits)
    run = rows_seen * step_work(shape.weights_per_row, shape.unit_count) / _WORK_IN_A_SECOND
    seconds = max(_LEAST_ALLOWANCE, _SHARE_OF_THE_RUN * run)
    kinds = (
        ("a linear model", _linear, _linear_effort(model, problem, seconds * _LINEAR_SHARE)),
        ("gradient boosting", _boosting, _boosting_effort(problem, seconds * (1 - _LINEAR_SHARE))),
    )
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return [
            _rival(name, build, effort, model, problem, scores)
            for name, build, effort in kinds
            if effort.folds
        ]


def _rival(
    name: str,
    build: Callable[[Problem, Split, int], _Peer],
    effort: _Effort,
    model: TrainedModel,
    problem: Problem,
    scores: list[np.ndarray],
) -> Rival:
    target, found = problem.target, []
    for split, own in zip(problem.splits[: effort.folds], scores):
        held = split.validation or problem.test
        assert held
        some = np.flatnonzero(target.is_known(held.truth))
        some = some[:: len(some) // _MOST_SCORED + 1]
        chosen = Split(split.train.sample(effort.rows), held[some])
        chosen = chosen.weighted(target, model.config.class_weight or "equal")
        theirs = target.peer_scores(build(problem, chosen, effort.rounds), chosen.train.truth)
        assert chosen.validation
        found.append((own[some], theirs, chosen.validation.truth, chosen.validation.weights))
    own, theirs, truth, weights = map(np.concatenate, zip(*found))
    # Both are calibrated on these rows, so that neither wins by that alone.
    ours, other = (
        target.tempered(each, truth, weights).evaluate(each, truth, weights)
        for each in (own, theirs)
    )
    limits = [f"{effort.rows:,} of the rows"] * (effort.rows < len(problem.train))
    limits += [f"{effort.rounds} rounds"] * (effort.rounds < _USUAL_ROUNDS)
    return Rival(name, other, ours, weights, " and ".join(limits))


def _linear_effort(model: TrainedModel, problem: Problem, seconds: float) -> _Effort:
    width = min(model.network.architecture.sizes[0], 2 * _boosted_width(problem) + 20)
    width += 200 * ("text" in problem.form.column_kinds)
    fixed = 0.02 * problem.target.questions + 4e-6 * problem.form.lookups * problem.target.peer_fits
    a_row = 2e-8 * (width + 60) * (2 + problem.target.peer_fits)
    effort = _affordable(problem, seconds, lambda rows: fixed + a_row * rows)
    return effort._replace(rows=min(effort.rows, _MOST_FEATURES // width))


def _boosting_effort(problem: Problem, seconds: float) -> _Effort:
    """Its own hundred rounds if they fit; else fewer and larger ones, before fewer rows."""
    width, fits = _boosted_width(problem), problem.target.peer_fits

    def a_round(rows: int) -> float:
        leaves = min(31, rows / 28 + 1)
        return fits * (3e-4 + leaves * (4e-5 + 1.5e-6 * width) + rows * (6e-8 + 4e-9 * width))

    rounds = int(seconds / a_round(min(len(problem.train), 5000)))
    rounds = min(max(rounds, _FEWEST_ROUNDS), _USUAL_ROUNDS)
    effort = _affordable(problem, seconds, lambda rows: rounds * a_round(rows))
    return effort._replace(rounds=rounds, folds=effort.folds * bool(width))


def _affordable(problem: Problem, seconds: float, cost: Callable[[int], float]) -> _Effort:
    """All the rows of a few folds, rather than some rows of all."""
    rows = min(len(problem.train), _MOST_ROWS)
    while cost(rows) > seconds and rows > _FEWEST_ROWS:
        rows = int(0.8 * rows)
    folds = min(int(seconds / cost(rows)), len(problem.splits))
    return _Effort(rows + 1 if rows == len(problem.train) else rows, folds)


def _boosted_width(problem: Problem) -> int:
    if not problem.form.column_names:
        return 64 + 9 * (problem.train.rows.shape[3] - 1)
    return problem.train.rows.shape[1] - len(getattr(problem.train.rows, "bags", ()))


def _linear(problem: Problem, split: Split, _rounds: int) -> _Peer:
    known, asked = _features(problem, split)
    return _Peer(LogisticRegression(), Ridge(), known, split.train.weights, asked)


def _boosting(problem: Problem, split: Split, rounds: int) -> _Peer:
    assert split.validation
    kinds = [column.kind for column in getattr(problem.form, "columns", ())]
    used = [place for place, kind in enumerate(kinds) if kind != "text"] or slice(None)
    is_category = np.array([kind == "category" for kind in kinds if kind != "text"], bool)

    if problem.form.column_names:
        known, asked = (part.inputs()[:, used] for part in (split.train, split.validation))
    else:
        known, asked = _features(problem, split)
    flags = is_category if len(is_category) else np.zeros(known.shape[1], bool)
    bins = np.column_stack(list(map(_binned, known.T, asked.T, flags)))
    settings = {
        "max_iter": rounds,
        "learning_rate": min(0.1 * (_USUAL_ROUNDS / rounds) ** 0.5, 0.3),
        "categorical_features": is_category if is_category.any() else None,
        # Its own stopping needs two rows of every class.
        "early_stopping": False,
        "random_state": 0,
    }
    kinds_of_model = (
        HistGradientBoostingClassifier(**settings),
        HistGradientBoostingRegressor(**settings),
    )
    return _Peer(*kinds_of_model, bins[: len(known)], split.train.weights, bins[len(known) :])


def _binned(known: np.ndarray, asked: np.ndarray, is_category: bool) -> np.ndarray:
    """Both, in the bins that boosting would make. With weights, its own binning is very slow."""
    values, filled = np.concatenate([known, asked], dtype=float), np.sort(known[~np.isnan(known)])
    if is_category:
        return np.where(values < 0, _BINS, values).clip(0, _BINS)
    if not len(filled):  # It refuses a column of nothing but gaps.
        return np.zeros(len(values))
    edges = filled[np.linspace(0, len(filled) - 1, _BINS, dtype=int)]
    return np.where(np.isnan(values), np.nan, np.searchsorted(edges, values, "right"))


def _features(problem: Problem, split: Split) -> tuple[Array, Array]:
    """Scaled numbers, flags for categories and words, or an image of 8 x 8."""
    plan = (
        InputPlan("sparse", 0)
        if problem.form.column_names
        else InputPlan("compact", 0, side=8, whitening=0.25)
    )
    fitted = assembly.fit_features(plan, problem, split.train)
    features, (train, held) = assembly.as_in_training(fitted, split, problem.target)
    assert held

    def matrix(part: Part) -> Array:
        found = features(take_rows(part.rows, part.index))
        return (
            sparse.hstack([sparse.csr_array(found.dense), 5 * found.sparse], "csr")
            if isinstance(found, Mixed)
            else found
        )

    return matrix(train), matrix(held)
