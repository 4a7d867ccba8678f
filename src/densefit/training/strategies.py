"""Ways to spend the rows. Each returns the model's members, and those that held rows out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.model.history import HistoryEntry
from densefit.model.record import Member
from densefit.preparation.dataset import Split
from densefit.recipes.bags import companion_of
from densefit.settings.config import make_config
from densefit.settings.plans import Plan
from densefit.support.thread_pool import ThreadPool
from densefit.training.blending import blend_shares
from densefit.training.members import Assignment, Trained, Trainer
from densefit.training.schedules import TIMED_STAGES
from densefit.training.validation import Scored

# A schedule that runs down learns more slowly than one that is cut off at its best check.
_STRETCH = 1.5
_FIRST_NESTED = 100  # In a checkpoint, nested splits' networks are numbered from here.


class Result(NamedTuple):
    members: list[Member]
    history: list[HistoryEntry]  # Of the first network.
    replay: dict[str, object]  # Settings that repeat what happened.
    scored: list[Scored]  # For each of the problem's splits, if rows were held out.
    nested: list[Scored]  # For each nested split; none if training was interrupted.


def train_members(trainer: Trainer, pool: ThreadPool) -> Result:
    return _folds(trainer, pool) if len(trainer.dataset.splits) > 1 else _holdout(trainer, pool)


def _holdout(trainer: Trainer, pool: ThreadPool) -> Result:
    """One network. With a refit, another then learns every row, for as long as suited the first."""
    plan, (split,), nested = trainer.plan, trainer.dataset.splits, trainer.dataset.nested_splits
    count, start = 1 + len(nested), trainer.clock.seconds
    share = 1 / (count + plan.refit)
    own = _part_of(plan, 0, count, start, 1 / count)
    first = saved = trainer.train(Assignment(0, split, own, share=share), pool)
    stopped: dict[str, object] = {}
    if first.was_told_to_stop:  # The other networks have no callback to stop them.
        epochs, stopped = math.ceil(first.history[-1].epoch), {"refit": False}
        plan = Plan.of(make_config(plan.config, epochs=epochs, refit=False))
    if plan.refit and split.validation and not trainer.is_stopping:
        epochs = refit_epochs(first.history, plan.stopping.keep_best)
        unjudged = make_config(
            plan.config, epochs=epochs, patience=0, keep_best=False, calibrate=False
        )
        whole = Split(split.train + split.validation, None)
        again = Assignment(1, whole, Plan.of(unjudged), "again, on all rows", share, False)
        second = trainer.train(again, pool)
        saved = first if trainer.is_stopping else second
    trials = [
        trainer.train(
            Assignment(
                _FIRST_NESTED + place,
                each.inner,
                _part_of(plan, place, count, start, (place + 1) / count),
                _nested_title(place, count - 1),
                share,
                is_watched=False,
            ),
            pool,
        )
        for place, each in enumerate(nested, start=1)
        if not trainer.is_stopping
    ]
    return Result(
        [saved.member],
        first.history,
        _replay([first, *trials], count) | stopped,
        [_blended([first], (1.0,), split, [first.held_out_scores])] if split.validation else [],
        _score_nested(trainer, [[each] for each in trials], (1.0,), pool),
    )


def refit_epochs(history: list[HistoryEntry], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _STRETCH * min(history, key=lambda check: check.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))


def _folds(trainer: Trainer, pool: ThreadPool) -> Result:
    """A network for each fold. They train side by side, a core each, and never wait for another."""
    plan, dataset, start = trainer.plan, trainer.dataset, trainer.clock.seconds
    folds, nested = len(dataset.splits), dataset.nested_splits
    splits = [*dataset.splits, *(each.inner for each in nested)]
    numbers = [*range(folds), *range(_FIRST_NESTED, _FIRST_NESTED + len(nested))]
    # The other engines' steps are Python, over which two threads would only quarrel.
    workers, count = pool if plan.machine.backend == "fused" else pool.alone(), len(splits)
    companion = Plan.of(companion_of(plan.config, dataset)) if plan.config.diversify else None
    states = trainer.states
    waiting = [place for place, n in enumerate(numbers) if not (n in states and states[n].finished)]
    rounds, share = max(1, -(-len(waiting) // workers.size)), 1 / count / (1.25 if companion else 1)

    def train(place: int) -> list[Trained]:
        """The companion goes first, so that a timed main network can use the time that is left."""
        number, split = numbers[place], splits[place]
        if trainer.is_stopping and place and number not in states:
            return []
        turn = waiting.index(place) // workers.size + 1 if place in waiting else rounds
        is_fold = place < folds
        title = f"fold {place + 1}" if is_fold else _nested_title(place - folds + 1, len(nested))
        own = _seeded(_part_of(plan, place, count, start, turn / rounds), number)
        assignments = [Assignment(number, split, own, title, share, is_fold)]
        if companion:
            number += folds if is_fold else len(nested)
            smooth = _seeded(companion, number)
            assignments.append(Assignment(number, split, smooth, title, share / 4, False))
        return [trainer.train(each, pool.alone()) for each in reversed(assignments)][::-1]

    everything = workers.map(train, range(count))
    trained, trials = list(filter(None, everything[:folds])), everything[folds:]
    shares = blend_shares(trained, dataset.target) if companion else (1.0,)
    scored = [
        _blended(networks, shares, networks[0].fold, [each.held_out_scores for each in networks])
        for networks in trained
    ]
    # The main networks come first, so that `model.network` is the one whose history is shown.
    members = [member for kind in zip(*(each.members for each in scored)) for member in kind]
    replay = _replay([each[0] for each in everything if each], count)
    return Result(
        members, trained[0][0].history, replay, scored, _score_nested(trainer, trials, shares, pool)
    )


def _score_nested(
    trainer: Trainer, trials: list[list[Trained]], shares: Sequence[float], pool: ThreadPool
) -> list[Scored]:
    found = []
    for networks, (inner, rows) in zip(
        trials, () if trainer.is_stopping else trainer.dataset.nested_splits
    ):
        scores = [np.array([trainer.score(each, rows, pool)] * 2) for each in networks]
        seen = inner.train + inner.validation if inner.validation else inner.train
        found.append(_blended(networks, shares, Split(seen, rows), scores))
    return found


def _blended(
    networks: list[Trained], shares: Sequence[float], split: Split, scores: list[np.ndarray]
) -> Scored:
    members = tuple(
        msgspec.structs.replace(each.member, weight=share)
        for each, share in zip(networks, shares)
        if share
    )
    return Scored(members, split, *np.tensordot(shares, scores, 1))


def _nested_title(place: int, count: int) -> str:
    return f"nested validation {place} of {count}"


def _replay(mains: list[Trained], count: int) -> dict[str, object]:
    stages = tuple(steps for each in mains for steps in each.replay.get("stages", ()))  # type: ignore[attr-defined]
    return {"stages": stages} if len(stages) == TIMED_STAGES * count else dict(mains[0].replay)


def _part_of(plan: Plan, place: int, count: int, start: float, share: float) -> Plan:
    """With one network's part of a time budget, or of the stages that a timed run recorded."""
    driver = plan.driver
    stages = getattr(driver, "stages", ())
    # A run that had no nested validation recorded stages for its folds alone.
    if len(stages) in (TIMED_STAGES * count, TIMED_STAGES * (plan.config.folds or 1)):
        own = stages[TIMED_STAGES * place % len(stages) :][:TIMED_STAGES]
        driver = msgspec.structs.replace(driver, stages=own)
    if driver.time:
        driver = msgspec.structs.replace(driver, time=start + share * (driver.time - start))
    return replace(plan, driver=driver)


def _seeded(plan: Plan, number: int) -> Plan:
    return replace(plan, seed=(plan.seed * 128 + number) % 2**62)
