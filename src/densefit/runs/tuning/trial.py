"""Running one trial of a hyperparameter search, with pruning, and recording its result."""

import math
from typing import Literal

import msgspec
import optuna

from densefit.model.history import HistoryEntry
from densefit.model.settings.config import Config, make_config
from densefit.runs.train import fit
from densefit.support.errors import DensefitError, DivergedError
from densefit.training.recipes import with_compiled_engine
from densefit.training.workers import CancellationObserver, WorkerContext

TrialSettings = dict[str, object]  # The values of the settings that a search varies.

MILESTONES = (0.3, 0.5, 0.7)  # Fractions of the schedule at which a trial may be pruned.
# Only the worst quarter is pruned. A trial with a high learning rate looks bad until its schedule
# lowers the rate, so pruning at the median would lose good trials.
_PRUNER = optuna.pruners.PercentilePruner(75.0, n_startup_trials=5)


class Trial(msgspec.Struct, frozen=True):
    """The result of training with one choice of settings. It is stored in `study.json`."""

    settings: TrialSettings
    state: Literal["complete", "pruned", "diverged", "failed"]
    loss: float | None = None  # On the trials' own validation rows.
    score: float | None = None  # The user's metric, or else the task's standard one.
    milestones: tuple[float, ...] = ()  # The best validation score up to each milestone.
    config: Config | None = None  # As the recipe resolved it for this trial.
    error: str | None = None
    shortfall: float | None = None  # How far the user's metric is from perfect, if there is one.

    @property
    def objective(self) -> float | None:
        """What the search minimises."""
        return self.loss if self.shortfall is None else self.shortfall

    @property
    def rank(self) -> tuple[float, float]:
        """A key that sorts the best trial first. The loss breaks ties in the metric."""
        if self.objective is None or self.loss is None:
            return math.inf, math.inf
        return self.objective, self.loss

    @property
    def intermediate_values(self) -> dict[int, float]:
        """The score at each milestone, reversed because Optuna minimises."""
        return {step: 1 - score for step, score in enumerate(self.milestones)}


class _Pruning(CancellationObserver):
    """Stops a trial that falls behind the completed trials.

    The worker may be on another machine than the search's Optuna study, so it builds a local study
    from the completed trials and asks that study's pruner.
    """

    def __init__(self, context: WorkerContext, completed: list[Trial]) -> None:
        super().__init__(context)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(pruner=_PRUNER, sampler=optuna.samplers.RandomSampler())
        study.add_trials(
            optuna.create_trial(value=trial.loss, intermediate_values=trial.intermediate_values)
            for trial in completed
        )
        self.trial = study.ask()
        self.scores: list[float] = []
        self.milestones: list[float] = []

    def evaluated(self, entry: HistoryEntry) -> None:
        self.scores.append(entry.validation_score or 0.0)

    def progressed(self, done: float, status: str) -> None:
        super().progressed(done, status)
        reached = sum(done >= share for share in MILESTONES)
        while self.scores and len(self.milestones) < reached:
            self.milestones.append(max(self.scores))
            self.trial.report(1 - self.milestones[-1], len(self.milestones) - 1)
            if done < 1 and self.trial.should_prune():
                raise optuna.TrialPruned


def run_trial(
    context: WorkerContext, base: Config, settings: TrialSettings, completed: list[Trial]
) -> Trial:
    """Train with `settings` and score the model, unless it is pruned or fails."""
    pruning = _Pruning(context, completed)
    try:
        config = make_config(base, **settings, threads=context.threads)
        # One compilation serves all the trials, so it pays even for a small table.
        model = fit(context.dataset, with_compiled_engine(config), context.custom, pruning)
    except optuna.TrialPruned:
        return Trial(settings, "pruned", milestones=tuple(pruning.milestones))
    except DivergedError as error:
        return Trial(settings, "diverged", error=str(error))
    except DensefitError as error:
        return Trial(settings, "failed", error=str(error))
    evaluation = model.validate(with_class_weights=True)
    milestones = tuple(pruning.milestones)
    trial = Trial(settings, "complete", evaluation.loss, evaluation.score, milestones, model.config)
    if not base.metric:
        return trial
    as_reported = model.validate()
    score = as_reported.headline.value
    return msgspec.structs.replace(trial, score=score, shortfall=as_reported.shortfall)
