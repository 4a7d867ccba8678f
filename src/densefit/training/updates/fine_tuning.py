"""Fine-tuning: training a model's networks further, on new rows alone.

Too little training leaves the model behind the times, and too much makes it forget the far larger
data that it first learnt from. So the networks train in rounds, each at a higher learning rate than
the last, and the new validation rows choose the round to keep.

Each network trains once on each fold. Its copies start from the same weights and stay close to each
other, so their weights can be averaged (a "model soup", Wortsman et al. 2022). The updated model
thus learns from all of the new rows, and is no larger than before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.features.images.views import View
from densefit.features.rows import Rows
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.extension import with_features_first
from densefit.features.tables.sparse import CategoryFeatures
from densefit.model.member import Member
from densefit.model.predictor import Predictor
from densefit.model.settings.specs import Spec
from densefit.net import Architecture, Dense, Network
from densefit.net.network import NetworkState
from densefit.support.errors import DensefitError
from densefit.support.progress import ShowProgress
from densefit.tasks.choice import AnyTask
from densefit.tasks.classifier import temperature_of
from densefit.tasks.quantities import observed_quantity
from densefit.training.hooks import CustomComponents
from densefit.training.out_of_fold import OutOfFold, cross_fit
from densefit.training.splits.dataset import Dataset
from densefit.training.updates.evidence import loss_terms
from densefit.training.updates.warm_start import WarmStart, train_further

_RATES = (0.0001, 0.0002, 0.0004, 0.0008, 0.0016, 0.0032, 0.0064, 0.0128)
_PATIENCE = 2  # Rounds without a better loss.
_IMPOSSIBLE_OUTPUT = -50.0


class FineTuned(NamedTuple):
    members: list[Member]
    validation_result: OutOfFold  # From the round that was kept, to calibrate the model on.
    # The same, except that each row's round was chosen on other rows, for the reported figures.
    cross_fitted: OutOfFold
    rounds: int  # It is 0 if the weights were best left alone.

    def predictions(self) -> np.ndarray:
        """The probabilities or numbers for the validation rows."""
        return self.validation_result.calibrated().quantities(self.validation_result.outputs)


class _Round(NamedTuple):
    """The model as it is after so many rounds, and how it does on the validation rows."""

    number: int
    members: list[Member]
    validation_result: OutOfFold
    temperature: float | None
    losses: np.ndarray  # Each validation row's part of the loss.
    uncalibrated_loss: float

    def outputs_like(self, other: "_Round") -> np.ndarray:
        """These outputs, made to need the same calibration as another round's."""
        outputs = self.validation_result.outputs
        if self.temperature and other.temperature:
            return outputs * (other.temperature / self.temperature)
        return outputs + (other.validation_result.outputs - outputs).mean(axis=0)


def _choose_round(rounds: list[_Round], rows: np.ndarray | slice) -> _Round:
    """The least changed model whose loss on these rows is within a standard error of the best."""
    losses = np.array([candidate.losses[rows] for candidate in rounds])
    excesses = losses - losses[losses.sum(axis=1).argmin()]
    errors = excesses.std(axis=1) / excesses.shape[1] ** 0.5
    is_good_enough = excesses.mean(axis=1) <= errors
    return rounds[np.argmax(is_good_enough)]


def _has_stopped_gaining(rounds: list[_Round]) -> bool:
    # The first rounds may only learn what calibration could do, which is progress too.
    best = min(rounds, key=lambda candidate: candidate.losses.sum())
    best_uncalibrated = min(rounds, key=lambda candidate: candidate.uncalibrated_loss)
    return rounds[-1].number >= max(best.number, best_uncalibrated.number) + _PATIENCE


@dataclass(frozen=True)
class FineTuner:
    spec: Spec
    dataset: Dataset  # The new rows.
    custom: CustomComponents
    views: tuple[View, ...]

    def tune(self, members: Sequence[Member], show: ShowProgress) -> FineTuned:
        by_fold = [list(members) for _ in self.dataset.folds]
        rounds = [self._judge(0, by_fold)]
        while len(rounds) <= len(_RATES) and not _has_stopped_gaining(rounds):
            show((len(rounds) - 1) / len(_RATES), f"round {len(rounds)}")
            self._train_round(len(rounds), by_fold)
            rounds.append(self._judge(len(rounds), by_fold))

        kept = _choose_round(rounds, slice(None))
        outputs = kept.validation_result.outputs.copy()
        folds = kept.validation_result.calibration_parts
        for in_fold, chosen in cross_fit(folds, partial(_choose_round, rounds)):
            outputs[in_fold] = chosen.outputs_like(kept)[in_fold]
        cross_fitted = kept.validation_result.with_outputs(outputs)
        return FineTuned(kept.members, kept.validation_result, cross_fitted, kept.number)

    def _train_round(self, number: int, by_fold: list[list[Member]]) -> None:
        """Train each fold's copy of each member further, and put the result in its place."""
        spec = replace(self.spec, learning_rate=_RATES[number - 1])
        shifts = [_absent_outputs(self.dataset.task, fold.train) for fold in self.dataset.folds]
        copies = list(product(range(len(by_fold)), range(len(by_fold[0]))))
        starts = []
        for place, (fold, member) in enumerate(copies):
            shifted = _shifted(by_fold[fold][member], shifts[fold])
            own_spec = spec.reseeded((number - 1) * len(copies) + place)
            starts.append(WarmStart(shifted, self.dataset.folds[fold].train, own_spec))
        results = train_further(starts, self.dataset, self.custom)
        for (fold, member), trained in zip(copies, results):
            by_fold[fold][member] = _shifted(trained.member, -shifts[fold])

    def _judge(self, number: int, by_fold: list[list[Member]]) -> _Round:
        validation = self._validation(by_fold)
        rows = validation.rows.with_weights(validation.training_weights)
        calibrated = validation.calibrated()
        return _Round(
            number,
            [_soup(copies) for copies in zip(*by_fold)],
            validation,
            temperature_of(calibrated),
            loss_terms(validation, rows.evaluate(calibrated, validation.outputs), self.custom.loss),
            rows.evaluate(validation.uncalibrated, validation.outputs).loss,
        )

    def _validation(self, by_fold: list[list[Member]]) -> OutOfFold:
        dataset = self.dataset
        outputs = []
        for members, fold in zip(by_fold, dataset.folds):
            if fold.scored:
                predictor = Predictor(dataset.schema, dataset.task, tuple(members), self.views)
                rows = fold.scored
                outputs.append(
                    predictor.outputs(rows.encoded, rows.index, threads=self.spec.threads)
                )
        return OutOfFold(
            dataset.folds, np.vstack(outputs), dataset.task, self.spec.class_weight, calibrates=True
        )


def ready_for_tuning(member: Member, added: tuple[CategoryFeatures, ...]) -> Member:
    """The same function, with batch normalisation folded away and room for new categories.

    Batch normalisation would take its statistics from the new rows, and so undo at the first step
    any real change in their inputs.
    """
    network = Network(member.network).folded()
    if not added:
        return Member(member.features, network.state, member.weight)
    first, *later = network.architecture.blocks
    if type(first) is not Dense:
        raise DensefitError(f"the block {first.name} cannot be given inputs for new categories")
    assert isinstance(member.features, Expansion | WithAddedColumns)
    count = sum(features.count for features in added)
    start = network.architecture.placements[0].table.start
    blocks = [replace(first, embeddings=first.embeddings + count), *later]
    # With an embedding of zeros, a new category starts out as unknown as it was.
    parameters = np.insert(network.parameters, start, np.zeros(count * first.units))
    architecture = Architecture(network.architecture.sizes[0], blocks)
    state = NetworkState(architecture, parameters, network.statistics)
    return Member(with_features_first(member.features, added), state, member.weight)


def _absent_outputs(task: AnyTask, rows: Rows) -> np.ndarray:
    """What to add to the outputs in training, so that a class that is absent has no gradient.

    The network would otherwise learn that the class is gone.
    """
    shifts = np.zeros(task.width, np.float32)
    if task.kind != "regression":
        for output in range(task.width):
            if not (observed_quantity(task, rows.labels, output) == 1).any():
                shifts[output] = _IMPOSSIBLE_OUTPUT
    return shifts


def _shifted(member: Member, shifts: np.ndarray) -> Member:
    """A network whose outputs are higher by these amounts, unless its last block is custom."""
    state = member.network
    if not shifts.any() or type(state.architecture.blocks[-1]) is not Dense:
        return member
    parameters = state.parameters.copy()
    parameters[state.architecture.placements[-1].biases] += shifts
    state = NetworkState(state.architecture, parameters, state.statistics)
    return msgspec.structs.replace(member, network=state)


def _soup(copies: Sequence[Member]) -> Member:
    """One network with the mean of the copies' weights."""
    states = [member.network for member in copies]
    parameters = np.mean([state.parameters for state in states], axis=0)
    statistics = np.mean([state.statistics for state in states], axis=0)
    mean = NetworkState(states[0].architecture, parameters, statistics)
    return msgspec.structs.replace(copies[0], network=mean)
