"""One trial of a search, and its record."""

from typing import Literal

import msgspec
import optuna

from densefit.model.history import HistoryEntry
from densefit.recipes import resolve_machine
from densefit.settings.config import Config, make_config
from densefit.support.errors import DensefitError, DivergedError
from densefit.training.fit import fit
from densefit.tuning.workers import Cancellable, Workplace

Settings = dict[str, object]  # The values of the settings that a search varies.

MILESTONES = (0.3, 0.5, 0.7)  # Shares of the schedule at which a trial may be pruned.
# Only the worst quarter, since a high rate looks worst just before its schedule runs down.
_PRUNER = optuna.pruners.PercentilePruner(75.0, n_startup_trials=5)


class Trial(msgspec.Struct, frozen=True):
    settings: Settings
    state: Literal["complete", "pruned", "diverged", "failed"]
    loss: float | None = None  # On the trials' own validation rows; the search minimises it.
    score: float | None = None
    milestones: tuple[float, ...] = ()  # The best validation score by each milestone.
    config: Config | None = None  # As the recipe resolved it for this trial.
    error: str | None = None

    @property
    def shortfalls(self) -> dict[int, float]:
        """The milestones as Optuna has them, where lower is better."""
        return {step: 1 - score for step, score in enumerate(self.milestones)}


class _Pruning(Cancellable):
    """A worker may be on another machine, so it asks a study of its own, made of the rivals."""

    def __init__(self, workplace: Workplace, rivals: list[Trial]) -> None:
        super().__init__(workplace)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(pruner=_PRUNER, sampler=optuna.samplers.RandomSampler())
        study.add_trials(
            optuna.create_trial(value=t.loss, intermediate_values=t.shortfalls) for t in rivals
        )
        self.trial = study.ask()
        self.scores: list[float] = []
        self.reached: list[float] = []

    def checked(self, check: HistoryEntry) -> None:
        self.scores.append(check.validation_score or 0.0)

    def progressed(self, done: float, status: str) -> None:
        super().progressed(done, status)
        while self.scores and len(self.reached) < sum(done >= share for share in MILESTONES):
            self.reached.append(max(self.scores))
            self.trial.report(1 - self.reached[-1], len(self.reached) - 1)
            if done < 1 and self.trial.should_prune():
                raise optuna.TrialPruned


def run_trial(workplace: Workplace, base: Config, settings: Settings, rivals: list[Trial]) -> Trial:
    """Train and score. The trial is pruned if it falls behind the rivals, which are complete."""
    pruning = _Pruning(workplace, rivals)
    try:
        config = make_config(base, **settings, threads=workplace.threads)
        # Over many trials, even a small table repays compiling.
        model = fit(workplace.dataset, resolve_machine(config), workplace.own, pruning)
    except optuna.TrialPruned:
        return Trial(settings, "pruned", milestones=tuple(pruning.reached))
    except DensefitError as error:
        return Trial(
            settings, "diverged" if isinstance(error, DivergedError) else "failed", error=str(error)
        )
    scored = model.validate(with_class_weights=True)
    return Trial(
        settings, "complete", scored.loss, scored.score, tuple(pruning.reached), model.config
    )
