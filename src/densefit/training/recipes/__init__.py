"""Recipes turn data and a budget into a complete Config. They never override the user."""

from msgspec.structs import replace

from densefit.engines.choice import can_compile
from densefit.model.settings.config import Config, fill, has_length
from densefit.model.settings.specs import Spec, steps_per_epoch
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import available_cores
from densefit.training.recipes.consistency import refuse_conflicts, refuse_unsuited
from densefit.training.recipes.designs import complete_prior
from densefit.training.recipes.images import image_recipe
from densefit.training.recipes.precision import with_precision
from densefit.training.recipes.tables import is_brief_job, member_config, table_recipe
from densefit.training.splits.dataset import Dataset

_RECIPES = {"images": image_recipe, "table": table_recipe, "matrix": table_recipe}


def resolve_machine(config: Config, dataset: Dataset | None = None) -> Config:
    """Choose the threads and the engine. Given the dataset, a tiny job gets the NumPy engine."""
    config = fill(config, recipe="auto", seed=0, threads=available_cores(), device="cpu")
    if config.backend == "fused" and not can_compile():
        raise DensefitError(
            "NUMBA_DISABLE_JIT is set, and the fused engine must compile; use backend numpy"
        )
    is_brief = dataset is not None and is_brief_job(config, dataset)
    is_brief &= config.precision != "bfloat16"
    is_brief |= config.optimiser in ("lbfgs", "ridge", "lasso")
    usual = "numpy" if is_brief or not can_compile() else "fused"
    config = fill(
        config, backend=usual if config.device == "cpu" else "torch", checkpoint_every=30.0
    )
    refuse_conflicts(config)
    return config


def recipe(config: Config, dataset: Dataset, work: float | None) -> tuple[Config, list[Spec]]:
    """The resolved settings, and the specs to train on each split, the most valuable first."""
    config = resolve(config, dataset, work)
    further = [member_config(name, config, dataset) for name in config.members or ()]
    return config, [Spec.of(member) for member in (config, *further)]


def resolve(config: Config, dataset: Dataset, work: float | None) -> Config:
    """`work` is the arithmetic that a time budget allows, in floating-point operations."""
    refuse_unsuited(config, dataset)
    if config.recipe == "auto":
        config = _automatic(config, dataset, work)
    config = _plain(replace(config, folds=len(dataset.splits)), dataset)
    if len(dataset.splits) > 1:
        config = replace(config, validation=0.0)  # A share that was given has chosen the folds.
    config = with_precision(config)
    if config.features == "compact":
        config = fill(config, side=16, whitening=0.35)
    config = complete_prior(config, dataset.train.rows.shape[1:])
    refuse_conflicts(config)
    if config.batch_norm and config.hidden and config.batch_size == 1:
        raise DensefitError("batch normalisation needs batches of 2 or more rows")
    return config


def _automatic(config: Config, dataset: Dataset, work: float | None) -> Config:
    config = fill(config, calibrate=dataset.validation is not None)
    if config.optimiser == "lbfgs":  # It needs a fixed cost, so no dropout or augmentation.
        return fill(config, l2=1e-4)
    if config.optimiser in ("ridge", "lasso"):
        return config
    if config.loss == "custom":
        # Dropout is off in prediction, which would bias a quantile loss or the like.
        config = fill(config, dropout=0.0)
    choose, config = _RECIPES[dataset.schema.kind], fill(config, **dataset.target.preferences)
    schedule = "linear" if config.decay is None else "decay"
    return fill(choose(config, dataset, work), schedule=schedule, square_momentum=0.99)


def _plain(config: Config, dataset: Dataset) -> Config:
    rows = dataset.training_rows
    config = fill(config, optimiser="adamw")
    if config.optimiser in ("ridge", "lasso"):
        config = fill(config, hidden=(), keep_best=True)
    if config.gates:
        config = fill(config, features="sparse", gate_penalty=0.03, factor_decay=0.0)
    if not has_length(config):
        config = fill(config, epochs=200 if config.optimiser == "lbfgs" else 20)
    batch_size = min(config.batch_size or 200, rows)
    return fill(
        replace(config, batch_size=batch_size),
        task=dataset.target.task,
        hidden=(100,),
        activation="relu",
        batch_norm=False,
        gates=False,
        dropout=0.0,
        output="softmax",
        initialiser="he",
        spatial_prior=bool(config.tiles),
        features="sparse" if config.text else "standard",
        bins=0,
        shift=0,
        rotation=0.0,
        scale=0.0,
        mirror=False,
        elastic=0.0,
        views=1,
        learning_rate=0.01 if config.optimiser == "sgd" else 0.001,
        momentum=0.0 if config.optimiser == "sgd" else 0.9,
        square_momentum=0.999,
        weight_decay=0.0,
        l2=0.0,
        schedule="constant" if config.decay is None else "decay",
        decay=0.95,
        warm_up=0.05,
        shuffle=True,
        label_smoothing=0.0,
        class_weight="equal",
        validation=dataset.validation_share,
        check_every=steps_per_epoch(rows, batch_size),
        patience=0,
        keep_best=bool(config.patience),
        averaging=0.0,
        calibrate=False,
        refit=False,
        diversify=(),
        members=(),
        lookup_dropout=0.0,
    )
