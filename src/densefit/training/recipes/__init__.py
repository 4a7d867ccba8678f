"""Recipes choose the settings that the user left open, from the data and the budget.

The user's `Config` is called the request, and no recipe overrides it. Every run starts from the
plain recipe's spec. The automatic recipes for tables and for images then improve on that.
"""

from dataclasses import replace

from densefit.model.settings.config import Config, ScheduleName, fill
from densefit.support.errors import DensefitError
from densefit.training.recipes.consistency import refuse_conflicts, refuse_unsuited
from densefit.training.recipes.images import image_plan
from densefit.training.recipes.machine import choose_machine, with_compiled_engine
from densefit.training.recipes.plain import plain_spec
from densefit.training.recipes.plan import Plan
from densefit.training.recipes.tables import member_specs, table_plan
from densefit.training.splits.dataset import Dataset

__all__ = ["Plan", "choose_machine", "make_plan", "with_compiled_engine"]


def make_plan(request: Config, dataset: Dataset, work: float | None = None) -> Plan:
    """`work` is the arithmetic that a time budget allows, in floating-point operations."""
    machine = choose_machine(request, dataset)
    refuse_unsuited(request, dataset)
    spec = plain_spec(request, dataset, machine)
    plan = Plan(
        request,
        (spec,),
        dataset.task.kind,
        _validation_share(request, dataset),
        refit=bool(request.refit),
        members=request.members or (),
        diversify=request.diversify or (),
    )
    if request.recipe != "plain":
        plan = _automatic(plan, dataset, work)
    # The data has the last word on these two, whatever was asked.
    batch_size = min(plan.first.batch_size, dataset.training_rows)
    plan = plan.with_first(replace(plan.first, batch_size=batch_size, folds=len(dataset.folds)))

    refuse_conflicts(plan.config)
    if plan.first.batch_norm and plan.first.hidden and plan.first.batch_size == 1:
        raise DensefitError("batch normalisation needs batches of 2 or more rows")
    further = member_specs(plan.members, plan, dataset)
    return replace(plan, specs=(plan.first, *further))


def _validation_share(request: Config, dataset: Dataset) -> float:
    if len(dataset.folds) > 1:
        return dataset.validation_share  # It is 0 if the folds hold out every row in turn.
    return dataset.validation_share if request.validation is None else request.validation


def _automatic(plan: Plan, dataset: Dataset, work: float | None) -> Plan:
    request = plan.request
    spec = replace(plan.first, calibrate=dataset.first_validation is not None)
    if spec.optimiser == "lbfgs":  # It needs a fixed cost, so no dropout or augmentation.
        spec = replace(spec, l2=1e-4)
    if not spec.takes_steps:
        return plan.with_first(spec.overridden_by(request))

    # What the loss calls for binds every member, just as a setting of the user's does.
    if request.loss == "custom":
        # Dropout is off in prediction, which would bias a quantile loss or the like.
        request = fill(request, dropout=0.0)
    if dataset.task.kind == "regression":
        request = fill(request, label_smoothing=0.0)

    schedule: ScheduleName = "linear" if request.decay is None else "decay"
    spec = replace(spec, schedule=schedule, square_momentum=0.99)
    plan = replace(plan, request=request, specs=(spec.overridden_by(request),))
    if dataset.schema.kind == "images":
        return image_plan(plan, dataset, work)
    return table_plan(plan, dataset, work)
