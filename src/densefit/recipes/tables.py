"""The automatic recipe for tables and matrices. docs/recipes.md gives the reasons."""

import math

import numpy as np

from densefit.preparation.dataset import Dataset
from densefit.recipes.bags import bag_recipe, layer_widths
from densefit.recipes.optimiser import batch_size_near, tune_optimiser
from densefit.settings.config import Config, fill, has_length
from densefit.settings.specs import steps_per_epoch

_FEW_ROWS = 1500
_MOST_BINS = 1000
# With fewer validation rows than this, luck would pick the best check.
_TRUSTED_VALIDATION_ROWS = 200
_COSTLY_SHARE = 0.1  # Holding out this share of the rows costs accuracy that a refit wins back.
_STEERING = ("validation", "patience", "keep_best")


def table_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    if len(dataset.splits) > 1:
        return bag_recipe(config, dataset, work)
    rows, columns = len(dataset.train), dataset.train.rows.width
    is_small, validation_rows = rows < _FEW_ROWS, len(dataset.validation or ())
    batch_size = config.batch_size or batch_size_near(max(48, 2 * rows**0.5))
    config = fill(config, features="sparse", batch_size=batch_size)
    bins = min(16, rows // 200, _MOST_BINS // columns)
    if (
        bins > 2
        and config.features in ("robust", "sparse")
        and dataset.train.rows.dense is not None
    ):
        config = fill(config, bins=bins)

    # Whoever says how to validate or when to stop wants that very model.
    is_steered = has_length(config) or any(getattr(config, name) is not None for name in _STEERING)
    config = fill(config, refit=not is_steered and dataset.validation_share >= _COSTLY_SHARE)

    epoch_steps = steps_per_epoch(rows, batch_size)
    epochs = int(
        np.clip(5000 // epoch_steps, np.clip(3_000_000 // rows, 3, 10), 40 if is_small else 80)
    )
    if not has_length(config):
        config = fill(config, epochs=epochs)
    width = 128 if is_small else 256
    if work:
        width = 32 * round(
            float(np.clip((work / dataset.network_count / (10 * epochs * rows)) ** 0.5, 64, 1024))
            / 32
        )
    depth = len(config.dropout) if isinstance(config.dropout, tuple) else 2
    config = fill(config, hidden=layer_widths(dataset, width, depth), batch_norm=True)
    narrowness = min(
        1, min(config.hidden or (), default=0) / 128
    )  # A narrow layer has no units to spare.

    # A generous time budget would overfit, so then even a few rows must judge.
    trusted = validation_rows >= (1 if work or config.patience else _TRUSTED_VALIDATION_ROWS)
    return fill(
        tune_optimiser(config, rate=0.012, shrinkage=0.003),
        dropout=round((0.4 if is_small else 0.25) * narrowness, 2),
        label_smoothing=0.05,
        averaging=0.9,
        lookup_dropout=0.3 * (config.features == "sparse"),
        keep_best=trusted,
        check_every=epoch_steps * math.ceil(20 / epoch_steps),
    )
