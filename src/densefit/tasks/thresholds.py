"""Giving a task its positive class and its decision threshold. Only `Classes` can have them."""

import numpy as np
from msgspec.structs import replace

from densefit.support.errors import DensefitError, listing
from densefit.tasks.classes import Classes
from densefit.tasks.decisions import Decision, ThresholdCriterion, Tradeoff
from densefit.tasks.task import SomeTask, Task


def with_tradeoff(
    task: SomeTask, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> SomeTask:
    """Count these validation rows' hits and false alarms, from which a threshold is chosen."""
    if not isinstance(task, Classes) or task.positive is None:
        return task
    probabilities = task.quantities(outputs)[:, task.positive]
    tradeoff = Tradeoff.of(task.positive, probabilities, labels == task.positive, weights)
    return replace(task, tradeoff=tradeoff)


def with_decision(task: SomeTask, positive: str | None, criterion: str | None) -> SomeTask:
    """Set the positive class, and a threshold by a criterion such as "f1". None keeps either."""
    if not isinstance(task, Classes):
        if positive is not None or criterion:
            raise DensefitError(f"positive and decide are for classification, not {task.kind}")
        return task
    if positive is not None:
        index = int(task.indices_of([positive])[0])
        if index < 0:
            raise DensefitError(
                f"positive is {positive!r}, but the classes are {listing(task.names)}"
            )
        if index != task.positive:
            if task.decision and not criterion:
                criterion = task.decision.criterion
            return with_decision(_with_positive(task, index), None, criterion)
    if not criterion:
        return task
    return replace(task, decision=Decision(criterion, _threshold(task, criterion)))


def with_criterion_of(task: SomeTask, other: Task) -> SomeTask:
    """Take the positive class and the threshold's criterion from another task, if it has them.

    The threshold itself is chosen on this task's own validation rows. If they cannot meet the
    criterion, the nearest threshold is used rather than raising an error.
    """
    if not (isinstance(task, Classes) and isinstance(other, Classes)):
        return task
    changed = task
    if other.positive is not None:
        changed = with_decision(task, other.names[other.positive], None)
    if not other.decision:
        return changed
    criterion = ThresholdCriterion.parse(other.decision.criterion)
    if criterion.kind == "threshold":
        return replace(changed, decision=other.decision)
    if not (changed.tradeoff and changed.tradeoff.has_both_classes):
        return changed
    threshold = changed.tradeoff.nearest_threshold(criterion)
    return replace(changed, decision=replace(other.decision, threshold=threshold))


def decision_facts(task: Task) -> dict[str, object]:
    """The entries for metrics.json, and for the metadata of an export."""
    if not isinstance(task, Classes):
        return {}
    return {
        "positive": None if task.positive is None else task.values[task.positive],
        "decide": task.decision.criterion if task.decision else None,
        "threshold": task.decision.threshold if task.decision else None,
    }


def _with_positive(task: SomeTask, index: int) -> SomeTask:
    """Choose another positive class, and forget what was fitted for the old one."""
    assert isinstance(task, Classes)
    tradeoff = None
    if task.tradeoff and task.width == 2:
        tradeoff = task.tradeoff.for_other_class()
    # Average precision was chosen because the old positive class is rare.
    headline = "roc_auc" if task.headline == "average_precision" else task.headline
    return replace(task, positive=index, headline=headline, tradeoff=tradeoff, decision=None)


def _threshold(task: Classes, text: str) -> float:
    """The threshold that meets the criterion in `text` on the validation rows."""
    if task.positive is None and task.width > 2:
        raise DensefitError(f"decide needs --positive, one of {listing(task.names)}")
    criterion = ThresholdCriterion.parse(text)
    if criterion.kind == "threshold":
        return criterion.value
    name = task.names[task.positive_index]
    if not task.tradeoff:
        raise DensefitError(
            f"this model keeps no held-out scores for {name!r}; give "
            "threshold=P, or train with validation rows and this --positive"
        )
    return task.tradeoff.threshold_for(criterion, name)
