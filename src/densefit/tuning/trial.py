"""One trial of a search, and its record."""

from typing import Any, Literal

import msgspec

from densefit.model.evaluation import Evaluation
from densefit.runs.steps import score_part
from densefit.settings.config import Config, make_config
from densefit.support.errors import DensefitError, DivergedError
from densefit.training.fit import Hooks, fit
from densefit.training.history import Check
from densefit.tuning.workers import Workplace

MILESTONES = (0.3, 0.5, 0.7)  # Shares of the schedule at which a trial may be pruned.


class Trial(msgspec.Struct, frozen=True):
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "diverged", "failed"]
    loss: float | None = None  # On the validation rows; the search minimises it.
    accuracy: float | None = None
    milestones: tuple[float, ...] = ()  # The best validation accuracy by each milestone.
    config: Config | None = None  # Resolved, so that the best trial can be repeated.
    error: str | None = None


class _Pruned(Exception):
    pass


def run_trial(
    workplace: Workplace, base: Config, settings: dict[str, Any], bars: tuple[float, ...]
) -> Trial:
    """Train and score. The trial is pruned at the first milestone where it is under the bar."""
    accuracies: list[float] = []
    reached: list[float] = []

    def record(check: Check, _network: object) -> None:
        accuracies.append(check.validation_accuracy or 0.0)

    def watch(done: float, _status: str) -> None:
        workplace.stop_if_cancelled()
        while len(reached) < len(MILESTONES) and done >= MILESTONES[len(reached)]:
            reached.append(max(accuracies, default=0.0))
            if bars and accuracies and done < 1 and reached[-1] < bars[len(reached) - 1]:
                raise _Pruned

    problem = workplace.problem
    try:
        config = make_config(base, **settings, threads=workplace.threads)
        model = fit(problem, config, Hooks(callbacks=[record], progress=watch))
    except _Pruned:
        return Trial(settings, "pruned", milestones=tuple(reached))
    except DensefitError as error:
        return Trial(
            settings, "diverged" if isinstance(error, DivergedError) else "failed", error=str(error)
        )

    part = problem.weighted(base.class_weight).validation
    assert part
    scored = Evaluation(score_part(model, part).log_probabilities, part.labels, part.weights)
    return Trial(settings, "complete", scored.loss, scored.accuracy, tuple(reached), model.config)
