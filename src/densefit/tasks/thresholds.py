"""Giving a task its positive class and its rule for turning probabilities into decisions."""

import numpy as np
from msgspec.structs import replace

from densefit.support.errors import DensefitError, listing
from densefit.tasks.classes import Classes
from densefit.tasks.decisions import Decision, ThresholdCriterion, Tradeoff
from densefit.tasks.label_sets import BLANK, LabelSets
from densefit.tasks.ranking import Ranking
from densefit.tasks.task import SomeTask, Task

# From the likeliest class, to the class that is likeliest for how common it is.
_POWERS_OF_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


def with_tradeoff(
    task: SomeTask, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> SomeTask:
    """Count these validation rows' hits and false alarms, from which a threshold is chosen."""
    if not isinstance(task, Classes) or task.positive is None:
        return task
    probabilities = task.quantities(outputs)[:, task.positive]
    tradeoff = Tradeoff.of(task.positive, probabilities, labels == task.positive, weights)
    return replace(task, tradeoff=tradeoff)


def with_rule_for_metric(
    task: SomeTask, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> SomeTask:
    """Fit the decisions to the task's metric on these validation rows, after `with_tradeoff`.

    Only macro F1 needs a rule. For accuracy, nothing beats the likeliest class.
    """
    if task.metric != "f1_macro":
        return task
    if isinstance(task, LabelSets):
        return replace(task, decision_offsets=_label_offsets(task, outputs, labels, weights))
    assert isinstance(task, Classes)
    if task.width > 2:
        return replace(task, decision_offsets=_class_offsets(task, outputs, labels, weights))
    if task.tradeoff and task.tradeoff.has_both_classes:
        return with_decision(task, None, "f1_macro")
    return task


def _class_offsets(
    task: Classes, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Divide each probability by a power of its class's share (logit adjustment).

    A free offset for each class would fit the luck of the rare ones, so only the power is chosen.
    """
    plain = replace(task, decision=None, decision_offsets=None)
    shares = plain.with_constant(labels, weights, None).constant
    assert shares is not None

    def score(offsets: np.ndarray) -> float:
        evaluation = replace(plain, decision_offsets=offsets).evaluate(outputs, labels, weights)
        return evaluation.f1_macro

    return max((-power * np.log(shares) for power in _POWERS_OF_SHARES), key=score)


def _label_offsets(
    task: LabelSets, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For calibrated probabilities, the best threshold is half the best F1 (Lipton et al. 2014)."""
    thresholds = np.full(task.width, 0.5)
    for place, flags in enumerate(labels.T):
        ranking = Ranking.of(outputs[:, place], flags == 1, weights * (flags != BLANK))
        if ranking.has_both_classes:
            f1_scores = 2 * ranking.hits / (ranking.flagged + ranking.hits[-1])
            thresholds[place] = f1_scores.max() / 2
    return np.log((1 - thresholds) / thresholds)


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
    if criterion.kind == "f1_macro" and task.width > 2:
        raise DensefitError("decide=f1_macro is for two classes; train with --metric f1_macro")
    name = task.names[task.positive_index]
    if not task.tradeoff:
        raise DensefitError(
            f"this model keeps no held-out scores for {name!r}; give "
            "threshold=P, or train with validation rows and this --positive"
        )
    return task.tradeoff.threshold_for(criterion, name)
