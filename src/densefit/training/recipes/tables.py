"""The automatic recipe for tables and matrices. docs/explanation/tables.md gives the reasons.

A table gets the designs of the portfolio, and the held-out rows decide how to weigh them. A setting
that the user gives is laid over each design. A run's config holds the first member's settings in
full, the names of the further `members`, and in `diversify` the settings that were left open.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from densefit.model.settings.config import DIVERSIFIED, Config, has_length
from densefit.model.settings.specs import Spec
from densefit.training.recipes.machine import quickest_precision
from densefit.training.recipes.members import apply_design, is_solvable
from densefit.training.recipes.plan import Plan
from densefit.training.recipes.portfolio import PORTFOLIO, Design, has_many_rows, lineup_for
from densefit.training.splits.dataset import Dataset

_SPARE_WORK = 2.5  # A budget this many times the first design's estimated cost has room for more.
_REPEATS = 2  # A long budget trains the useful designs again, with other seeds.
_FEWEST_COLUMNS_FOR_LASSO = 40
# With fewer validation rows than this, luck would pick the best check.
_TRUSTED_VALIDATION_ROWS = 200
_COSTLY_SHARE = 0.1  # Holding out this share of the rows costs accuracy that a refit wins back.


def table_plan(plan: Plan, dataset: Dataset, work: float | None) -> Plan:
    """`work` is the arithmetic that a time budget allows, if there is one."""
    if len(dataset.folds) == 1:
        return _single_network(plan, dataset)
    return _ensemble(plan, dataset, work)


def member_specs(names: Sequence[str], plan: Plan, dataset: Dataset) -> list[Spec]:
    """The specs of further members. They differ from the first only where `diversify` allows."""
    shared = _shared_settings(plan)
    specs = {}
    for name in dict.fromkeys(names):
        specs[name] = apply_design(PORTFOLIO[name], plan.first, shared, dataset)
    return [specs[name] for name in names]


def _shared_settings(plan: Plan) -> Config:
    """What binds every further member, as if the user had asked for it."""
    # A time budget limits how many further members are tried, and not how long each one trains.
    left_open = dict.fromkeys([*plan.diversify, "time", "stages"])
    return msgspec.structs.replace(plan.config, **left_open)


def _with_first_design(design: Design, plan: Plan, dataset: Dataset, keep_best: bool) -> Plan:
    request = plan.request
    spec = apply_design(design, plan.first, request, dataset)
    spec = replace(
        spec,
        precision=quickest_precision(spec.backend, spec.hidden),
        lookup_dropout=0.3 if spec.features == "sparse" else 0.0,
        keep_best=keep_best,
    )
    chosen = ("gate_pace", "gate_penalty", "factor_decay", "muon_units", "muon_decay")
    return replace(plan, specs=(spec.overridden_by(request),), chosen=chosen)


def _ensemble(plan: Plan, dataset: Dataset, work: float | None) -> Plan:
    request = plan.request
    first = lineup_for(dataset).usual[0]
    plan = _with_first_design(PORTFOLIO[first], plan, dataset, keep_best=True)
    plan = replace(plan, first_design=first)
    if request.diversify is None:
        left_open = tuple(name for name in DIVERSIFIED if getattr(request, name) is None)
        plan = replace(plan, diversify=left_open)
    if request.members is not None:
        # These may come from an earlier run's config, over which the user has laid a setting.
        shared = _shared_settings(plan)
        members = tuple(name for name in request.members if _can_follow(PORTFOLIO[name], shared))
    elif request.activation == "custom" or not plan.diversify:
        members = ()
    else:
        members = _further_members(plan, dataset)

    if work is not None and members and plan.first.time and not request.stages:
        # The time goes to further members if there is enough, and the first has its usual length.
        (untimed,) = member_specs([first], plan, dataset)
        first_work = dataset.network_count * untimed.work(dataset.first_train.encoded.width)
        if work < _SPARE_WORK * first_work:
            return replace(plan, members=())
        usual = replace(plan.first, time=0.0, steps=untimed.steps, patience=untimed.patience)
        plan = plan.with_first(usual)
    return replace(plan, members=members)


def _further_members(plan: Plan, dataset: Dataset) -> tuple[str, ...]:
    lineup = lineup_for(dataset)
    names = lineup.usual + lineup.further if plan.request.time else lineup.usual
    distinct = _distinct(_worth_trying(names, plan, dataset), plan, dataset)
    if not plan.request.time:
        return tuple(distinct[1:])
    networks = [name for name in distinct if not PORTFOLIO[name].is_solved]
    return tuple(distinct[1:] + _REPEATS * networks)


def _worth_trying(names: tuple[str, ...], plan: Plan, dataset: Dataset) -> list[str]:
    can_solve = is_solvable(dataset) and _can_follow(PORTFOLIO["ridge"], _shared_settings(plan))
    needless = {"linear"} if can_solve else {"ridge", "lasso"}
    if dataset.first_train.encoded.width < _FEWEST_COLUMNS_FOR_LASSO:
        needless.add("lasso")
    return [name for name in names if name not in needless]


def _can_follow(design: Design, shared: Config) -> bool:
    """Whether the design can take the user's settings. Only an exact solution may not."""
    if not design.is_solved:
        return True
    is_constrained = shared.increasing or shared.decreasing
    has_layers = shared.hidden or isinstance(shared.dropout, tuple)
    needs_network = has_layers or shared.optimiser or shared.gates
    has_own_features = shared.bins or shared.features not in (None, "standard")
    return not (is_constrained or needs_network or has_own_features)


def _distinct(names: list[str], plan: Plan, dataset: Dataset) -> list[str]:
    """Keep the first of any designs that coincide under the user's settings."""
    specs = member_specs(names, plan, dataset)
    return [name for place, name in enumerate(names) if specs[place] not in specs[:place]]


def _single_network(plan: Plan, dataset: Dataset) -> Plan:
    request = plan.request
    lineup = lineup_for(dataset)
    name = lineup.alone
    if request.time and not has_many_rows(dataset):
        name = lineup.usual[0]  # The budget may be too short for any other.

    # Whoever says how long to train wants the final weights, unless many rows say otherwise.
    wants_final_weights = bool(request.epochs or request.steps) and not request.patience
    fewest_rows = _TRUSTED_VALIDATION_ROWS if wants_final_weights else 1
    keep_best = len(dataset.first_validation or ()) >= fewest_rows
    if request.refit is None:
        plan = replace(plan, refit=_is_worth_refitting(request, dataset))
    return _with_first_design(PORTFOLIO[name], plan, dataset, keep_best)


def _is_worth_refitting(request: Config, dataset: Dataset) -> bool:
    """Whoever says how to validate or when to stop wants that very model, not a refitted one."""
    stopping = (request.validation, request.patience, request.keep_best)
    if has_length(request) or any(setting is not None for setting in stopping):
        return False
    return dataset.validation_share >= _COSTLY_SHARE and not dataset.stored
