"""The automatic recipe for tables and matrices. docs/recipes.md gives the reasons."""

import math

import numpy as np

from densefit.arrays import is_sparse
from densefit.training.config import Resolved, fill, has_length
from densefit.training.problem import Problem
from densefit.training.recipes.optimiser import tune_optimiser
from densefit.training.schedules import steps_per_epoch

_FEW_ROWS = 1500
_MOST_RAMPS = 1000


def table_recipe(config: Resolved, problem: Problem, work: float | None) -> Resolved:
    rows, columns = len(problem.train), problem.train.rows.shape[1]
    is_small = rows < _FEW_ROWS
    bins = 0 if is_sparse(problem.train.rows) else min(16, rows // 200, _MOST_RAMPS // columns)
    config = fill(config, features="robust", batch_norm=True)
    config = fill(config, bins=bins if bins > 2 and config.features == "robust" else 0)
    config = fill(
        config, batch_size=48 * 2 ** round(math.log2(np.clip(2 * rows**0.5, 48, 400) / 48))
    )
    epoch_steps = steps_per_epoch(rows, config.batch_size)
    epochs = int(np.clip(5000 // epoch_steps, 10, 40 if is_small else 80))

    width = 128 if is_small else 256
    if work:  # A network too large for the budget would get too few steps.
        affordable = (work / (10 * epochs * rows)) ** 0.5
        width = 32 * round(float(np.clip(affordable, 64, 1024)) / 32)
        # A generous budget would overfit, so the best check counts even with few rows to judge.
        config = fill(config, keep_best=problem.validation is not None)
    if not has_length(config):
        config = fill(config, epochs=epochs)
    depth = len(config.dropout) if isinstance(config.dropout, tuple) else 2
    config = fill(config, hidden=(width,) * depth, dropout=0.4 if is_small else 0.25, averaging=0.9)
    config = fill(
        config, label_smoothing=0.05, check_every=epoch_steps * math.ceil(20 / epoch_steps)
    )
    return tune_optimiser(config, rate=0.012, shrinkage=0.003)
