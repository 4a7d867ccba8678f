"""The automatic recipe for tables and matrices. docs/explanation/tables.md gives the reasons.

A table gets the designs of the portfolio, and the held-out rows decide how to weigh them. A setting
that the user gives is laid over each design. A run's config holds the first member's settings in
full, the names of the further `members`, and in `diversify` the settings that were left open.
"""

from msgspec.structs import replace

from densefit.model.settings.config import DIVERSIFIED, Config, fill, has_length
from densefit.training.recipes.members import apply_design, is_solvable, network_work
from densefit.training.recipes.portfolio import (
    PORTFOLIO,
    Design,
    has_many_rows,
    is_tiny,
    lineup_for,
)
from densefit.training.splits.dataset import Dataset

_SPARE_WORK = 2.5  # A budget this many times the first design's estimated cost has room for more.
_ROUNDS_OF_PORTFOLIO = 4  # A long budget goes through it again, with other seeds.
_FEWEST_COLUMNS_FOR_LASSO = 40
# With fewer validation rows than this, luck would pick the best check.
_TRUSTED_VALIDATION_ROWS = 200
_COSTLY_SHARE = 0.1  # Holding out this share of the rows costs accuracy that a refit wins back.
_MOST_UNITS_IN_NUMPY = 256


def is_brief_job(config: Config, dataset: Dataset) -> bool:
    """Whether the reference engine would finish before the kernels had compiled."""
    if not is_tiny(dataset) or "text" in dataset.schema.column_kinds or has_length(config):
        return False
    return sum(config.hidden or ()) <= _MOST_UNITS_IN_NUMPY


def table_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    """`work` is the arithmetic that a time budget allows, if there is one."""
    config = fill(config, lookup_dropout=0.3 if config.features in (None, "sparse") else 0.0)
    if len(dataset.splits) == 1:
        return _single_network(config, dataset)
    return _ensemble(config, dataset, work)


def member_config(name: str, config: Config, dataset: Dataset) -> Config:
    """The settings of a further member. It differs from the first only where `diversify` allows."""
    # A time budget limits how many further members are tried, and not how long each one trains.
    given = replace(_as_given(config), time=None, stages=None)
    if "text" in dataset.schema.column_kinds and not PORTFOLIO[name].reads_text:
        given = replace(given, text=())
    return apply_design(PORTFOLIO[name], given, dataset)


def _as_given(config: Config) -> Config:
    """Open again what the first design filled in."""
    return replace(config, **dict.fromkeys(config.diversify or ()))


def _ensemble(given: Config, dataset: Dataset, work: float | None) -> Config:
    left_open = tuple(name for name in DIVERSIFIED if getattr(given, name) is None)
    config = fill(given, diversify=left_open, keep_best=True)
    first = lineup_for(dataset).usual[0]
    config = apply_design(PORTFOLIO[first], config, dataset)
    if config.members is not None:
        # These may come from an earlier run's config, over which the user has laid a setting.
        members = [name for name in config.members if _can_follow(PORTFOLIO[name], config)]
        return replace(config, members=tuple(members))

    first_work = dataset.network_count * network_work(PORTFOLIO[first], given, dataset)
    is_hurried = work is not None and work < _SPARE_WORK * first_work
    if is_hurried or config.activation == "custom" or not config.diversify:
        return replace(config, members=())
    if config.time:  # The time goes to further members, so the first one has its usual length.
        config = fill(config, steps=member_config(first, config, dataset).steps)
    return replace(config, members=_further_members(config, dataset))


def _further_members(config: Config, dataset: Dataset) -> tuple[str, ...]:
    lineup = lineup_for(dataset)
    names = lineup.usual + lineup.further if config.time else lineup.usual
    distinct = _distinct(_worth_trying(names, config, dataset), config, dataset)
    if not config.time:
        return tuple(distinct[1:])
    networks = [name for name in distinct if not PORTFOLIO[name].is_solved]
    return tuple(distinct[1:] + _ROUNDS_OF_PORTFOLIO * networks)


def _worth_trying(names: tuple[str, ...], config: Config, dataset: Dataset) -> list[str]:
    can_solve = is_solvable(dataset) and _can_follow(PORTFOLIO["ridge"], config)
    needless = {"linear"} if can_solve else {"ridge", "lasso"}
    if dataset.train.rows.width < _FEWEST_COLUMNS_FOR_LASSO:
        needless.add("lasso")
    return [name for name in names if name not in needless]


def _can_follow(design: Design, config: Config) -> bool:
    """Whether the design can take the user's settings. Only an exact solution may not."""
    if not design.is_solved:
        return True
    given = _as_given(config)
    is_constrained = given.increasing or given.decreasing
    has_layers = given.hidden or isinstance(given.dropout, tuple)
    needs_network = has_layers or given.optimiser or given.gates
    has_own_features = given.bins or given.features not in (None, "standard")
    return not (is_constrained or needs_network or has_own_features)


def _distinct(names: list[str], config: Config, dataset: Dataset) -> list[str]:
    """Keep the first of any designs that coincide under the user's settings."""
    members = [member_config(name, config, dataset) for name in names]
    return [name for place, name in enumerate(names) if members[place] not in members[:place]]


def _single_network(given: Config, dataset: Dataset) -> Config:
    lineup = lineup_for(dataset)
    name = lineup.alone
    if given.time and not has_many_rows(dataset):
        name = lineup.usual[0]  # The budget may be too short for any other.

    # Whoever says how long to train wants the final weights, unless many rows say otherwise.
    wants_final_weights = bool(given.epochs or given.steps) and not given.patience
    fewest_rows = _TRUSTED_VALIDATION_ROWS if wants_final_weights else 1
    keep_best = len(dataset.validation or ()) >= fewest_rows
    config = fill(given, keep_best=keep_best, refit=_is_worth_refitting(given, dataset))
    return apply_design(PORTFOLIO[name], config, dataset)


def _is_worth_refitting(given: Config, dataset: Dataset) -> bool:
    """Whoever says how to validate or when to stop wants that very model, not a refitted one."""
    stopping = (given.validation, given.patience, given.keep_best)
    if has_length(given) or any(setting is not None for setting in stopping):
        return False
    return dataset.validation_share >= _COSTLY_SHARE and not dataset.stored
