"""Ways to spend the rows. Each returns the model's members, and those that held rows out."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from densefit.problem.problem import Split
from densefit.settings.config import make_config
from densefit.settings.plans import Plan
from densefit.support.team import Team
from densefit.training.history import Check
from densefit.training.members import Trained, Trainer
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
    first = trainer.train(0, split, plan, team)
    if first.was_told_to_stop:
        return Result([first], [first], first.replay | {"refit": False})
    if not (plan.refit and split.validation) or trainer.is_stopping:
        return Result([first], [first], first.replay)
    epochs = refit_epochs(first.history, plan.judging.keep_best)
    unjudged = make_config(plan.config, epochs=epochs, patience=0, keep_best=False, calibrate=False)
    whole, unwatched = (
        Split(split.train + split.validation, None),
        replace(trainer.own, callbacks=()),
    )
    second = trainer.train(1, whole, Plan.of(unjudged), team, unwatched)
    return Result([first if trainer.is_stopping else second], [first], first.replay)


def refit_epochs(history: list[Check], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _STRETCH * min(history, key=lambda check: check.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))


def _folds(trainer: Trainer, team: Team) -> Result:
    """A network for each fold. They train side by side, a core each, and never wait for another."""
    splits, start = trainer.problem.splits, trainer.clock.seconds
    workers = team if trainer.plan.machine.backend != "torch" else team.alone()
    waiting = [
        number
        for number in range(len(splits))
        if not getattr(trainer.states.get(number), "finished", False)
    ]
    rounds = -(-len(waiting) // workers.size)

    def train(number: int) -> Trained | None:
        if trainer.is_stopping and number and number not in trainer.states:
            return None
        turn = waiting.index(number) // workers.size + 1 if number in waiting else rounds
        plan = _fold_plan(trainer.plan, number, len(splits), start, turn / max(rounds, 1))
        return trainer.train(number, splits[number], plan, team.alone())

    members = list(filter(None, workers.map(train, range(len(splits)))))
    stages = tuple(steps for each in members for steps in each.replay.get("stages", ()))  # type: ignore[attr-defined]
    is_timed = len(stages) == TIMED_STAGES * len(splits)
    return Result(members, members, {"stages": stages} if is_timed else members[0].replay)


def _fold_plan(plan: Plan, number: int, folds: int, start: float, share: float) -> Plan:
    """Its own seed, and its own part of a time budget or of the stages that one recorded."""
    driver = plan.driver
    if len(stages := getattr(driver, "stages", ())) == TIMED_STAGES * folds:
        driver = msgspec.structs.replace(
            driver, stages=stages[TIMED_STAGES * number :][:TIMED_STAGES]
        )
    if driver.time:
        driver = msgspec.structs.replace(driver, time=start + share * (driver.time - start))
    return replace(plan, seed=(plan.seed * 64 + number) % 2**62, driver=driver)
