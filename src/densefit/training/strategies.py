"""Ways to spend the rows. Each returns the model's members, and those that held rows out."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from densefit.model.history import Check
from densefit.problem.problem import Split
from densefit.recipes.bags import companion_of
from densefit.settings.config import make_config
from densefit.settings.plans import Plan
from densefit.support.team import Team
from densefit.training.blending import blend
from densefit.training.members import Assignment, Trained, Trainer
from densefit.training.schedules import TIMED_STAGES

# A schedule that runs down learns more slowly than one that is cut off at its best check.
_STRETCH = 1.5


class Result(NamedTuple):
    members: list[Trained]
    judged: list[Trained]
    replay: dict[str, object]  # Settings that repeat what happened.


def train_members(trainer: Trainer, team: Team) -> Result:
    return _folds(trainer, team) if len(trainer.problem.splits) > 1 else _holdout(trainer, team)


def _holdout(trainer: Trainer, team: Team) -> Result:
    """One network. With a refit, another then learns every row, for as long as suited the first."""
    plan, (split,) = trainer.plan, trainer.problem.splits
    first = trainer.train(Assignment(0, split, plan, share=0.5 if plan.refit else 1.0), team)
    if first.was_told_to_stop:
        return Result([first], [first], first.replay | {"refit": False})
    if not (plan.refit and split.validation) or trainer.is_stopping:
        return Result([first], [first], first.replay)
    epochs = refit_epochs(first.history, plan.judging.keep_best)
    unjudged = make_config(plan.config, epochs=epochs, patience=0, keep_best=False, calibrate=False)
    whole = Split(split.train + split.validation, None)
    again = Assignment(1, whole, Plan.of(unjudged), "again, on all rows", 0.5, is_watched=False)
    second = trainer.train(again, team)
    return Result([first if trainer.is_stopping else second], [first], first.replay)


def refit_epochs(history: list[Check], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _STRETCH * min(history, key=lambda check: check.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))


def _folds(trainer: Trainer, team: Team) -> Result:
    """A network for each fold. They train side by side, a core each, and never wait for another."""
    plan, splits, start = trainer.plan, trainer.problem.splits, trainer.clock.seconds
    # The other engines' steps are Python, over which two threads would only quarrel.
    workers, count = team if plan.machine.backend == "fused" else team.alone(), len(splits)
    companion = plan.config.companion and Plan.of(companion_of(plan.config, trainer.problem))
    waiting = [n for n in range(count) if not (n in trainer.states and trainer.states[n].finished)]
    rounds, share = max(1, -(-len(waiting) // workers.size)), 1 / count / (1.25 if companion else 1)

    def train(fold: int) -> list[Trained]:
        """The companion goes first, so that a timed main network can use the time that is left."""
        if trainer.is_stopping and fold and fold not in trainer.states:
            return []
        turn = waiting.index(fold) // workers.size + 1 if fold in waiting else rounds
        main = Assignment(
            fold,
            splits[fold],
            _fold_plan(plan, fold, count, start, turn / rounds),
            f"fold {fold + 1}",
            share,
        )
        assignments = [main]
        if companion:
            smooth = _fold_plan(companion, count + fold, count, start, 1)
            assignments.append(
                Assignment(count + fold, main.split, smooth, main.title, share / 4, False)
            )
        return [trainer.train(each, team.alone()) for each in reversed(assignments)][::-1]

    trained = list(filter(None, workers.map(train, range(count))))
    members = judged = [each[0] for each in trained]
    stages = tuple(steps for each in judged for steps in each.replay.get("stages", ()))  # type: ignore[attr-defined]
    replay = {"stages": stages} if len(stages) == TIMED_STAGES * count else judged[0].replay
    if companion:
        members, judged = blend(judged, [each[1] for each in trained], trainer.problem.target)
    return Result(members, judged, dict(replay))


def _fold_plan(plan: Plan, number: int, folds: int, start: float, share: float) -> Plan:
    """Its own seed, and its own part of a time budget or of the stages that one recorded."""
    driver = plan.driver
    if len(stages := getattr(driver, "stages", ())) == TIMED_STAGES * folds:
        driver = msgspec.structs.replace(
            driver, stages=stages[TIMED_STAGES * number :][:TIMED_STAGES]
        )
    if driver.time:
        driver = msgspec.structs.replace(driver, time=start + share * (driver.time - start))
    return replace(plan, seed=(plan.seed * 128 + number) % 2**62, driver=driver)
