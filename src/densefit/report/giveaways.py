"""A column that alone gives the answer, as one that is filled in after the outcome does."""

import numpy as np

from densefit.problem.problem import Problem

_ROWS, _FEWEST_ROWS = 4000, 40
_MOST_COLUMNS = 300
# Shares of the target's variance that are explained, on rows that were not fitted to.
_GIVES_THE_ANSWER, _DOES_NOT = 0.78, 0.45


def find_giveaway(problem: Problem) -> str | None:
    names, part = problem.form.column_names, problem.train.sample(_ROWS)
    is_suited = problem.form.is_explainable and 1 < len(names) <= _MOST_COLUMNS
    if not is_suited or len(part) < _FEWEST_ROWS:
        return None
    inputs = np.nan_to_num(part.inputs() * 1.0, nan=-1e30, posinf=1e29, neginf=-1e29)
    truth, cut = problem.target.profile(part.truth), len(part) * 2 // 3
    if np.count_nonzero((truth != np.median(truth, axis=0)).any(axis=1)) < _FEWEST_ROWS / 2:
        return None

    def explained(guesses: np.ndarray) -> float:
        return float(
            1 - np.mean((truth[cut:] - guesses) ** 2) / (truth[cut:].var(axis=0).mean() + 1e-12)
        )

    alone = [
        explained(_by_neighbour(column[:cut], truth[:cut], column[cut:])) for column in inputs.T
    ]
    best, runner_up = np.argsort(alone)[::-1][:2]
    if alone[best] < _GIVES_THE_ANSWER or alone[runner_up] > _DOES_NOT:
        return None
    from sklearn.ensemble import ExtraTreesRegressor

    others = np.argsort(np.argsort(np.delete(inputs, best, axis=1), axis=0), axis=0)
    forest = ExtraTreesRegressor(20, min_samples_leaf=3, max_features=0.5, random_state=0)
    guesses = forest.fit(others[:cut], truth[:cut].squeeze()).predict(others[cut:])
    return names[best] if explained(guesses.reshape(len(guesses), -1)) < _DOES_NOT else None


def _by_neighbour(known: np.ndarray, truth: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The mean truth of the rows with the same value, or if those are few, of the nearest."""
    order = np.argsort(known)
    first, last = (np.searchsorted(known[order], asked, side) for side in ("left", "right"))
    reach = np.where(last - first < 3, 2, 0)
    first, last = (first - reach).clip(0), (last + reach).clip(None, len(known))
    totals = np.cumsum(np.insert(truth[order], 0, 0, axis=0), axis=0)
    return (totals[last] - totals[first]) / (last - first)[:, None]
