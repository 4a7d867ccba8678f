"""The automatic recipe for tables and matrices. docs/explanation/tables.md gives the reasons.

A table gets the designs of the portfolio, and the held-out rows decide how to weigh them. The
portfolio was not chosen for text, for tiny tables or around a user's own settings. Those get an
ordinary network with batch normalisation, and a small, smooth companion. Without folds there are
too few held-out rows to weigh members, and the first network trains alone.
"""

import numpy as np
from msgspec.structs import replace

from densefit.preparation.dataset import Dataset
from densefit.recipes.optimiser import batch_size_near, tune_optimiser
from densefit.recipes.portfolio import ALONE, PORTFOLIO, USUAL_MEMBERS, Design, narrowed
from densefit.settings.config import DIVERSIFIED, Config, fill, has_length, size_in_bytes
from densefit.settings.specs import steps_per_epoch
from densefit.support.errors import DensefitError

_WIDTH, _COMPANION_WIDTH = 128, 64
_CHECKS = 30
_WEIGHT_COST = 12  # An estimate of the operations for each weight and row. The products take 6.
_MOST_BINS = 800
_FEW_ROWS, _FEW_ROWS_FOR_TEXT = 1500, 2000
_MANY_ROWS = 100_000
_SPARE_WORK = 2.5  # A budget this many times the first design's estimated cost has room for more.
_ROUNDS_OF_PORTFOLIO = 4  # A long budget goes through it again, with other seeds.
# The portfolio's designs would not be themselves under a user's value for one of these.
_STEERING_SETTINGS = (*DIVERSIFIED, "epochs", "stages", "initialiser", "first_activation", "refit")
# With fewer validation rows than this, luck would pick the best check.
_TRUSTED_VALIDATION_ROWS = 200
_COSTLY_SHARE = 0.1  # Holding out this share of the rows costs accuracy that a refit wins back.
_STOPPING_SETTINGS = ("validation", "patience", "keep_best")
_TINY_ROWS, _TINY_COLUMNS, _TINY_STEPS, _TINY_WIDTH = 500, 100, 250, 64


def is_brief_job(config: Config, dataset: Dataset) -> bool:
    """Whether the reference engine would finish before the kernels had compiled."""
    is_sized = has_length(config) or config.hidden is not None or (config.folds or 0) > 10
    return _is_tiny(dataset) and not is_sized


def _is_tiny(dataset: Dataset) -> bool:
    schema = dataset.schema
    is_narrow = 0 < len(schema.column_names) <= _TINY_COLUMNS and "text" not in schema.column_kinds
    return is_narrow and len(dataset.train) <= _TINY_ROWS


def table_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    if _suits_portfolio(config, dataset):
        return _portfolio_recipe(config, dataset, work)
    return _ordinary_recipe(config, dataset, work)


def _suits_portfolio(given: Config, dataset: Dataset) -> bool:
    is_steered = any(getattr(given, name) is not None for name in _STEERING_SETTINGS)
    is_plain_table = (
        dataset.train.rows.dense is not None and "text" not in dataset.schema.column_kinds
    )
    # A network that is alone overfits a small table unless it is regularised much more.
    is_averaged = len(dataset.splits) > 1 or dataset.training_rows > _MANY_ROWS or bool(given.time)
    return is_plain_table and is_averaged and not (is_steered or _is_tiny(dataset))


def _portfolio_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    has_folds = len(dataset.splits) > 1
    names = [name for name, design in PORTFOLIO.items() if _may_join(design, config, dataset)]
    lead = PORTFOLIO[names[0]] if has_folds or dataset.training_rows <= _MANY_ROWS else ALONE
    settings = _design_settings(lead, config, dataset)
    config = fill(config, keep_best=bool(dataset.validation), initialiser="he", lookup_dropout=0.3)
    needed = dataset.network_count * lead.work(dataset)
    if work and (work < _SPARE_WORK * needed or not has_folds):
        # The clock sets the first network's length, and there is no time for others.
        return fill(config, **settings | {"steps": None})
    usual = [name for name in names[1:] if name in list(PORTFOLIO)[:USUAL_MEMBERS]]
    further = (
        (names[1:] + _ROUNDS_OF_PORTFOLIO * [n for n in names if not PORTFOLIO[n].is_solved])
        if work
        else usual
    )
    config = fill(config, diversify=DIVERSIFIED if has_folds else ())
    config = fill(config, members=tuple(further) if config.diversify else ())
    return fill(
        config, **settings | {"steps": settings["steps"] if config.members or not work else None}
    )


def _may_join(design: Design, config: Config, dataset: Dataset) -> bool:
    is_constrained = bool(config.increasing or config.decreasing)
    return design.suits(dataset) and not (is_constrained and design.is_solved)


def _design_settings(design: Design, config: Config, dataset: Dataset) -> dict[str, object]:
    if config.increasing or config.decreasing:
        design = design._replace(activation="relu")
    if config.max_size:
        design = design.within(size_in_bytes(config.max_size), dataset)
    return design.settings(dataset)


def member_config(name: str, config: Config, dataset: Dataset) -> Config:
    """The settings of a further member. It differs from the first only where `diversify` allows."""
    if name == "smooth":
        return _companion_of(config, dataset)
    allowed, settings = config.diversify or (), _design_settings(PORTFOLIO[name], config, dataset)
    if not _may_join(PORTFOLIO[name], config, dataset):
        raise DensefitError(f"the member {name!r} does not suit this table or these settings")
    config = _with_steps(config, settings["steps"])
    return replace(config, **{key: value for key, value in settings.items() if key in allowed})


def _with_steps(config: Config, steps: object) -> Config:
    """A further member has its own length, unless the user gave the epochs or the steps."""
    if "steps" in (config.diversify or ()) or config.stages or (config.time and not config.steps):
        return replace(config, time=None, epochs=None, stages=None, steps=steps)
    return config


def _ordinary_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    rows, columns = dataset.training_rows, dataset.train.rows.width
    is_user_sized = config.hidden is not None or bool(config.epochs or config.steps)
    left_open, has_folds = _left_open(config), len(dataset.splits) > 1
    config = fill(config, refit=_is_worth_refitting(config, dataset))
    batch_size = config.batch_size or batch_size_near(
        max(96 if rows > 300 else 48, 1.2 * rows**0.5)
    )
    config = fill(config, features="sparse", batch_size=batch_size, batch_norm=not config.gates)
    if config.features in ("robust", "sparse") and dataset.train.rows.dense is not None:
        rows_per_bin = 25 if has_folds else 200  # Fine bins overfit a network that is alone.
        bins = min(20, rows // rows_per_bin, _MOST_BINS // columns)
        config = fill(config, bins=bins if bins > 1 else 0)  # One bin would repeat the column.

    steps, width = _usual_steps(dataset, batch_size), _TINY_WIDTH if _is_tiny(dataset) else _WIDTH
    width *= 1 if has_folds else 2
    # The weights that the budget affords each fold's networks, at 1.5 times the usual steps.
    affordable = work and work / dataset.network_count / (1.5 * steps * batch_size * _WEIGHT_COST)
    if affordable:
        width = 32 * round(float(np.clip(affordable**0.5 / 1.5, 64, 512)) / 32)
    depth = len(config.dropout) if isinstance(config.dropout, tuple) else 2
    if config.max_size:
        small = Design((width,) * depth, bins=config.bins or 0).within(
            size_in_bytes(config.max_size), dataset
        )
        width = small.hidden[0]
    config = fill(config, hidden=narrowed((width,) * depth, dataset))
    if not has_length(config):
        config = fill(config, steps=steps)
    steps = config.steps or (config.epochs or 0) * steps_per_epoch(rows, batch_size) or steps
    if not has_folds:
        config = _regularised(config, rows)
    is_hurried = bool(affordable and affordable < 64**2)
    has_companion = has_folds and not (is_user_sized or is_hurried or config.activation == "custom")
    # A single network of the user's size keeps its final weights, unless many rows can choose.
    must_judge = has_folds or not is_user_sized or work or config.patience
    keep_best = len(dataset.validation or ()) >= (1 if must_judge else _TRUSTED_VALIDATION_ROWS)
    config = fill(config, keep_best=keep_best)
    may_stop = config.keep_best and not (is_user_sized or work)
    config = fill(config, diversify=left_open if has_companion or config.members else ())
    # Ridge and lasso regression have no settings that could follow the user's.
    solved = [
        n for n, each in PORTFOLIO.items() if each.is_solved and _may_join(each, config, dataset)
    ]
    further = ["smooth", *solved * (config.diversify == DIVERSIFIED)]
    return fill(
        tune_optimiser(config, rate=0.01, shrinkage=0.0016),
        initialiser="quiet",
        dropout=0.04,
        lookup_dropout=0.3 * (config.features == "sparse"),
        check_every=max(10, steps // _CHECKS),
        # Any sooner would give up on tables that gain only as the rate runs down.
        patience=_CHECKS // 2 + 1 if may_stop else 0,
        members=tuple(further) if config.diversify else (),
    )


def _regularised(config: Config, rows: int) -> Config:
    """Averaging over folds evens out overfitting. A network that is alone needs other means."""
    dropout = 0.4 if rows < _FEW_ROWS else 0.25
    dropout *= min(1, min(config.hidden or (), default=0) / _WIDTH)  # Few units, none to spare.
    return fill(config, dropout=round(dropout, 2), averaging=0.9, label_smoothing=0.05)


def _is_worth_refitting(given: Config, dataset: Dataset) -> bool:
    """Whoever says how to validate or when to stop wants that very model, not a refitted one."""
    is_steered = has_length(given) or any(
        getattr(given, name) is not None for name in _STOPPING_SETTINGS
    )
    is_costly = dataset.validation_share >= _COSTLY_SHARE and not dataset.stored
    return len(dataset.splits) == 1 and not is_steered and is_costly


def _left_open(given: Config) -> tuple[str, ...]:
    """The settings that the user did not give, and that do not depend on one that was given."""
    fixed = {name for name in DIVERSIFIED if getattr(given, name) is not None}
    if given.optimiser not in (None, "adamw"):
        fixed |= {"learning_rate", "momentum", "weight_decay"}
    if given.batch_norm:  # Averaged weights would put a normalised network's outputs off scale.
        fixed |= {"averaging"}
    return tuple(name for name in DIVERSIFIED if name not in fixed)


def _companion_of(config: Config, dataset: Dataset) -> Config:
    """A small, smooth network. It is made from the first one, whose size it follows."""
    rows, kinds = dataset.training_rows, dataset.schema.column_kinds
    steps = round(_usual_steps(dataset, config.batch_size or 1) / (2 if "text" in kinds else 3.5))
    # A few texts are soon memorised, so the companion reads only the other columns, if any.
    skips_text = rows < _FEW_ROWS_FOR_TEXT and kinds != {"text"}
    allowed, main = config.diversify or (), config.hidden or ()
    depth = len(main) if isinstance(config.dropout, tuple) and "dropout" not in allowed else 2
    preferred = {
        "steps": steps,
        "check_every": max(5, steps // 20),
        "patience": 0,
        "hidden": (min([_COMPANION_WIDTH, *main[:1]]), *[_COMPANION_WIDTH] * depth)[:depth],
        "text": () if skips_text else config.text,
        "activation": "tanh" if config.increasing or config.decreasing else "silu",
        "gates": False,
        "batch_norm": False,
        "bins": min(config.bins or 0, 16, rows // 200),
        "dropout": 0.1,
        "averaging": 0.7,
        "optimiser": "adamw",
        "learning_rate": 0.02,
        "momentum": 0.9,
        "weight_decay": 0.12,
    }
    own = {name: value for name, value in preferred.items() if name in allowed}
    return replace(_with_steps(config, steps), **own)


def _usual_steps(dataset: Dataset, batch_size: int) -> int:
    """Larger tables get more steps, but fewer passes. Text is learnt in a few."""
    if _is_tiny(dataset):
        return _TINY_STEPS
    rows = dataset.training_rows
    rows_seen = max(rows, (1300 if "text" in dataset.schema.column_kinds else 4000) * rows**0.5)
    return max(200, round(rows_seen / max(batch_size, 96)))
