"""How many folds a run has, and what share of the rows it holds out if it has none."""

import numpy as np

from densefit.features.schema import Schema
from densefit.model.settings.config import Config

_FEWEST_ROWS = 10
_FOLDS_BY_ROWS = ((40_000, 6), (150_000, 4))  # Up to so many rows, there are so many folds.
# More folds bring no gain, and each would hold out too few rows to compare designs on.
_MOST_FOLDS = 10
_MOST_HELD_OUT_SCORES = 10_000_000  # Folds keep every score of every row.
# What a time budget affords, in seconds for each root of the rows. Up to so many seconds, the rows
# are cut into so many parts, of which so many are held out by a fold. A short budget does better
# with a few networks that see most of the rows, than with one for each part.
_FOLDS_BY_SECONDS = ((0.015, 7, 2), (0.03, 6, 4), (0.08, 6, 6), (0.15, 8, 8))
_FEWEST_SECONDS_FOR_FOLDS = 0.01  # For a table that would have none by default.
_FEWEST_ROWS_FOR_FEWER_FOLDS = 600
_MOST_VALIDATION_ROWS, _SECONDS_FOR_MOST = 2000, 4


def fold_counts(config: Config, schema: Schema, rows: int, outputs: int) -> tuple[int, int]:
    """How many parts the rows are cut into, and how many of those are each held out by a fold.

    One fold stands for a single network.
    """
    if config.folds and config.folds > 1 and config.validation:
        return round(1 / config.validation), config.folds
    if config.folds:
        return config.folds, config.folds
    if _asks_for_one_network(config) or not schema.column_names:
        return 1, 1
    if rows < _FEWEST_ROWS or rows * outputs > _MOST_HELD_OUT_SCORES:
        return 1, 1
    parts = folds = _usual_folds(rows)
    if config.time:
        parts, folds = _affordable_folds(config.time, rows)
    if folds > 1 and config.validation:
        parts = folds = min(round(1 / config.validation), _MOST_FOLDS)
    return parts, folds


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


def _affordable_folds(seconds: float, rows: int) -> tuple[int, int]:
    """The folds are even in number, which keeps two cores busy."""
    seconds_per_root = seconds / rows**0.5
    if _usual_folds(rows) == 1 and seconds_per_root < _FEWEST_SECONDS_FOR_FOLDS:
        return 1, 1
    for most_seconds, parts, folds in _FOLDS_BY_SECONDS:
        if seconds_per_root <= most_seconds:
            if rows < _FEWEST_ROWS_FOR_FEWER_FOLDS and folds < parts:
                return 4, 4  # Every row is needed to validate on.
            return parts, folds
    return _MOST_FOLDS, _MOST_FOLDS


def wants_validation(config: Config) -> bool:
    if config.validation is not None:
        return config.validation > 0
    needs_some = config.patience or config.keep_best or config.calibrate or config.decide
    return config.recipe != "plain" or bool(needs_some) or config.metric == "f1_macro"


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
