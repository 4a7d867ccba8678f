"""Which networks a run trains. A single network is an ensemble of one spec on one fold.

The first spec trains on every fold. Each further one starts on two folds, and goes on to the others
only if it improves on those before it. Once the specs are weighed, the chosen ones also train on
any harder folds. A single network may then train again, on all the rows.
"""

import math
from collections.abc import Sequence
from itertools import product

import msgspec

from densefit.features.rows import with_exposures
from densefit.model.history import HistoryEntry
from densefit.model.member import Member
from densefit.model.settings.config import Config
from densefit.model.settings.specs import TIMED_STAGES
from densefit.training.selection import Candidates, EnsembleWeights, HarderOutputs
from densefit.training.splits.folds import Fold
from densefit.training.trainer import Trainer

_TRIAL_FOLDS = 2
_CLOSING_SHARE = 0.05  # Of a time budget, for weighing and calibrating the members.
_MOST_CHOSEN_SPECS = 4  # Selection seldom keeps more, and only those need harder folds.
# A schedule that runs down to zero learns more slowly than one that is cut off at its best.
_REFIT_STRETCH = 1.5


def train_on_folds(trainer: Trainer) -> int:
    """Train the promising specs on every fold, and return how many specs were tried.

    A time budget may not reach them all.
    """
    spec_count = len(trainer.specs)
    if trainer.plan.first.time or trainer.plan.request.stages:
        # The first spec takes whatever time the others leave, so it cannot judge them first.
        networks = list(product(range(spec_count), trainer.folds))
        trainer.train(networks, later_folds=len(trainer.harder_folds))
        return spec_count

    first_networks = [(0, fold) for fold in trainer.folds]
    if not trainer.plan.request.time:
        _try_specs(trainer, range(1, spec_count), beside=first_networks)
        return spec_count

    # The networks so far tell how long the next ones will take.
    trainer.train(first_networks)
    tried = 1
    while specs := _specs_there_is_time_for(trainer, tried):
        _try_specs(trainer, specs)
        tried += len(specs)
    return tried


def _try_specs(trainer: Trainer, specs: range, beside: Sequence[tuple[int, int]] = ()) -> None:
    """Train these specs on the trial folds, and those that help on the other folds too."""
    trial_folds = trainer.folds[:_TRIAL_FOLDS]
    other_folds = trainer.folds[_TRIAL_FOLDS:]
    trainer.train([*beside, *product(specs, trial_folds)])
    if not specs or trainer.is_stopping:
        return
    promising = _promising(trainer, range(specs.stop), trial_folds)
    going_on = [spec for spec in specs if spec in promising]
    trainer.train(list(product(going_on, other_folds)))


def _promising(trainer: Trainer, specs: range, folds: range) -> list[int]:
    """Specs that read the text are judged apart, since weighing may drop them all together."""
    promising: list[int] = []
    for reads_text in (True, False):
        alike = [spec for spec in specs if trainer.specs[spec].reads_text == reads_text]
        if alike:
            places = Candidates.on_folds(trainer, alike, folds).promising()
            promising.extend(alike[place] for place in places)
    return promising


def _specs_there_is_time_for(trainer: Trainer, tried: int) -> range:
    """The specs to try next: enough to keep the threads busy, if the time budget allows."""
    budget = trainer.plan.request.time
    if not budget or trainer.is_stopping:
        return range(0)
    seconds = trainer.supervisor.clock.seconds
    work = [spec.work(trainer.dataset.first_train.encoded.width) for spec in trainer.specs]
    seconds_per_work = seconds / sum(work[spec] for spec, _ in trainer.trained)

    work_of_kept = sorted(work[spec] for spec in trainer.specs_trained_on(trainer.folds))
    work_to_come = sum(work_of_kept[-_MOST_CHOSEN_SPECS:]) * len(trainer.harder_folds)
    at_once = max(1, trainer.slots // _TRIAL_FOLDS)
    end = min(tried + at_once, len(trainer.specs))
    for spec in range(tried, end):
        work_to_come += work[spec] * len(trainer.all_folds)
        if seconds + seconds_per_work * work_to_come > (1 - _CLOSING_SHARE) * budget:
            return range(tried, spec)
    return range(tried, end)


def train_on_harder_folds(trainer: Trainer, weights: EnsembleWeights) -> HarderOutputs:
    """Train networks that are only scored, such as on the past alone, and return their outputs.

    There are none if the dataset has no harder folds, or if training was interrupted.
    """
    if trainer.first.was_stopped_by_callback:
        # These networks have no callback that would stop them.
        epochs = math.ceil(trainer.first.history[-1].epoch)
        trainer.specs = [spec.for_epochs(epochs) for spec in trainer.specs]
    if not trainer.harder_folds:
        return {}
    specs = list(weights.cross_fitted[trainer.harder_folds[0]])
    trainer.train(list(product(specs, trainer.harder_folds)))
    if trainer.is_stopping:
        return {}

    harder_outputs = {}
    for fold in trainer.harder_folds:
        rows = trainer.all_folds[fold].unseen
        assert rows
        for spec in specs:
            member = trainer.trained[spec, fold].member
            outputs = member.outputs_in_pieces(
                rows.encoded, rows.index, trainer.pool, trainer.views
            )
            outputs = with_exposures(trainer.dataset.task, outputs, rows.encoded, rows.index)
            harder_outputs[spec, fold] = outputs
    return harder_outputs


def refit(trainer: Trainer) -> Member | None:
    """Train the first spec again on all the rows, for as long as suited it before.

    There is no new member if that was not asked for, or if training was stopped.
    """
    if not trainer.plan.refit or not trainer.dataset.first_validation:
        return None
    if trainer.first.was_stopped_by_callback or trainer.is_stopping:
        return None
    spec = trainer.specs[0]
    epochs = refit_epochs(trainer.first.history, spec.keep_best)
    spec = spec.for_epochs(epochs).without_validation()
    all_rows = Fold(trainer.dataset.labelled)
    trained = trainer.train_here(spec, all_rows, number=1, title="again, on all rows")
    if trainer.is_stopping:
        return None
    return trained.member


def refit_epochs(history: list[HistoryEntry], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    best = min(history, key=lambda entry: entry.validation_loss or 0)
    suggested = _REFIT_STRETCH * best.epoch
    if not is_trusted:
        suggested = (suggested * taken) ** 0.5
    return max(1, round(min(taken, suggested)))


def config_to_repeat(trainer: Trainer, specs_tried: int) -> Config:
    """The settings with which a later run repeats this one exactly, without a clock."""
    config = trainer.plan.config
    first = trainer.first
    changes: dict[str, object] = {}
    if len(first.stages) == TIMED_STAGES:
        stages: list[int] = []
        for fold in range(len(trainer.all_folds)):
            if (0, fold) in trainer.trained:
                stages.extend(trainer.trained[0, fold].stages)
        changes["stages"] = tuple(stages)
    elif first.stages:
        changes["stages"] = first.stages
    if config.time and config.steps:
        changes.update(time=None, members=trainer.plan.members[: specs_tried - 1])
    if first.iterations:
        changes.update(time=None, epochs=first.iterations)
    if first.was_stopped_by_callback:
        changes["refit"] = False
    return msgspec.structs.replace(config, **changes)
