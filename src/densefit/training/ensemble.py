"""Which networks a run trains. A single network is an ensemble of one spec on one fold.

The specs first compete on a few of the folds (`trials.py`), and the winners go on to the others.
Once the specs are weighed, the chosen ones also train on any harder folds. A single network may
then train again, on all the rows.
"""

import math
from itertools import product

import msgspec

from densefit.features.rows import with_exposures
from densefit.model.history import HistoryEntry
from densefit.model.member import Member
from densefit.model.settings.config import Config
from densefit.model.settings.specs import TIMED_STAGES
from densefit.training.selection import EnsembleWeights, HarderOutputs
from densefit.training.splits.folds import Fold
from densefit.training.trainer import Trainer
from densefit.training.trials import Trials

# A schedule that runs down to zero learns more slowly than one that is cut off at its best.
_REFIT_STRETCH = 1.5


def train_on_folds(trainer: Trainer) -> list[int]:
    """Train the first spec and the useful ones on every fold, and return all that were tried."""
    spec_numbers = list(range(len(trainer.specs)))
    if len(spec_numbers) == 1 or trainer.plan.first.time or trainer.plan.request.stages:
        # A timed first spec takes whatever time the others leave, so it cannot judge them first.
        places = list(product(spec_numbers, trainer.fold_numbers))
        trainer.train(places, later_folds=len(trainer.harder_fold_numbers))
        return spec_numbers

    trials = Trials(trainer)
    trials.run()
    trainer.train(list(product(trials.winners, trainer.fold_numbers)))
    return sorted(trials.tried)


def train_on_harder_folds(trainer: Trainer, weights: EnsembleWeights) -> HarderOutputs:
    """Train networks that are only scored, such as on the past alone, and return their outputs.

    There are none if the dataset has no harder folds, or if training was interrupted.
    """
    if trainer.first.was_stopped_by_callback:
        # These networks have no callback that would stop them.
        epochs = math.ceil(trainer.first.history[-1].epoch)
        trainer.specs = [spec.for_epochs(epochs) for spec in trainer.specs]
    if not trainer.harder_fold_numbers:
        return {}
    spec_numbers = list(weights.cross_fitted[trainer.harder_fold_numbers[0]])
    trainer.train(list(product(spec_numbers, trainer.harder_fold_numbers)))
    if trainer.is_stopping:
        return {}

    harder_outputs = {}
    for fold_number in trainer.harder_fold_numbers:
        rows = trainer.all_folds[fold_number].unseen
        assert rows
        for spec_number in spec_numbers:
            member = trainer.trained[spec_number, fold_number].member
            outputs = member.outputs_in_pieces(
                rows.encoded, rows.index, trainer.pool, trainer.views
            )
            outputs = with_exposures(trainer.dataset.task, outputs, rows.encoded, rows.index)
            harder_outputs[spec_number, fold_number] = outputs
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


def config_to_repeat(trainer: Trainer, specs_tried: list[int]) -> Config:
    """The settings with which a later run repeats this one exactly, without a clock."""
    config = trainer.plan.config
    first = trainer.first
    changes: dict[str, object] = {"data_hash": trainer.dataset.checksum.hash}
    if len(first.stages) == TIMED_STAGES:
        stages: list[int] = []
        for fold_number in range(len(trainer.all_folds)):
            if (0, fold_number) in trainer.trained:
                stages.extend(trainer.trained[0, fold_number].stages)
        changes["stages"] = tuple(stages)
    elif first.stages:
        changes["stages"] = first.stages
    if config.time and config.steps:
        members = tuple(trainer.plan.designs[spec_number] for spec_number in specs_tried[1:])
        changes.update(time=None, members=members)
    if first.iterations:
        changes.update(time=None, epochs=first.iterations)
    if first.was_stopped_by_callback:
        changes["refit"] = False
    return msgspec.structs.replace(config, **changes)
