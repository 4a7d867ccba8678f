"""How many folds a run has, and what share of the rows it holds out if it has none."""

import numpy as np

from densefit.features.schema import Schema
from densefit.model.settings.config import Config

_FEWEST_ROWS = 10
_FOLDS_BY_ROWS = ((8000, 6), (150_000, 4))  # Up to so many rows, there are so many folds.
# More folds bring no gain, and each would hold out too few rows to compare designs on.
_MOST_FOLDS = 10
_MOST_HELD_OUT_SCORES = 10_000_000  # Folds keep every score of every row.
_SECONDS_FOR_SIX = 0.04  # Times the root of the rows: about what the usual folds take on two cores.
_MOST_VALIDATION_ROWS, _SECONDS_FOR_MOST = 2000, 4


def fold_count(config: Config, schema: Schema, rows: int, outputs: int) -> int:
    """The number of folds for cross-validation. 1 stands for a single network."""
    if config.folds:
        return config.folds
    if _asks_for_one_network(config) or not schema.column_names:
        return 1
    if rows < _FEWEST_ROWS or rows * outputs > _MOST_HELD_OUT_SCORES:
        return 1
    folds = _affordable_folds(config.time, rows) if config.time else _usual_folds(rows)
    if folds > 1 and config.validation:
        return min(round(1 / config.validation), _MOST_FOLDS)
    return folds


def _asks_for_one_network(config: Config) -> bool:
    if config.recipe == "plain" or config.optimiser == "lbfgs":
        return True
    # Every fold holds rows out, so only a single network can train on all of them.
    return bool(config.refit) or config.validation == 0


def _usual_folds(rows: int) -> int:
    for most_rows, folds in _FOLDS_BY_ROWS:
        if rows <= most_rows:
            return folds
    return 1


def _affordable_folds(seconds: float, rows: int) -> int:
    """Longer training soon overfits a table, so time buys more folds."""
    affordable = 6 * seconds / (_SECONDS_FOR_SIX * rows**0.5)
    if affordable < 1.5:
        return 1
    folds = min(max(4, affordable / 1.5), _MOST_FOLDS)
    return 2 * round(folds / 2)  # An even number keeps two cores busy.


def wants_validation(config: Config) -> bool:
    if config.validation is not None:
        return config.validation > 0
    needs_some = config.patience or config.keep_best or config.calibrate or config.decide
    return config.recipe != "plain" or bool(needs_some)


def validation_share(config: Config, rows: int, strata: int, total: int) -> float:
    """The share of `rows` to hold out. They are a sample if the table has a larger `total`."""
    if config.validation is not None:
        return config.validation
    if not wants_validation(config):
        return 0.0
    if total > rows:
        return round(min(0.02 * total / rows, 0.2), 4)
    # Scoring them from every view would take a sixth of a very short budget.
    seconds = float(np.clip(config.time or np.inf, 1, _SECONDS_FOR_MOST))
    wanted = max(_MOST_VALIDATION_ROWS * seconds / _SECONDS_FOR_MOST, 10 * strata)
    return round(min(0.1, max(0.02, wanted / rows)), 4)
