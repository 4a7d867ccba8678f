"""Fine-tuning: training a model's networks further, on new rows alone.

Too little training leaves the model behind the times, and too much makes it forget the far larger
data that it first learnt from. So the networks train in rounds, each at a higher learning rate than
the last, and the held-out new rows choose the round to keep.

Each network trains once on each fold. Its copies start from the same weights and stay close to each
other, so their weights can be averaged (a "model soup", Wortsman et al. 2022). The updated model
thus learns from all of the new rows, and is no larger than before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.features.tables.expansion import Expansion
from densefit.features.tables.extension import with_features_first
from densefit.features.tables.sparse import CategoryFeatures
from densefit.features.tables.target_encoding import TargetEncoded
from densefit.model.ensemble_scoring import Ensemble
from densefit.model.record import Member
from densefit.model.settings.specs import Spec
from densefit.net import Architecture, Dense, Loss, Network
from densefit.net.network import NetworkState
from densefit.support.errors import DensefitError
from densefit.support.progress import ShowProgress
from densefit.tasks.choice import AnyTask
from densefit.tasks.classifier import temperature_of
from densefit.tasks.quantities import observed_quantity
from densefit.training.held_out import HeldOutScores
from densefit.training.member import Context, WarmStart, train_member
from densefit.training.splits.dataset import Dataset, Rows, Split
from densefit.training.splits.observations import ranks
from densefit.training.update_evidence import loss_terms

_RATES = (0.0001, 0.0002, 0.0004, 0.0008, 0.0016, 0.0032, 0.0064, 0.0128)
_PATIENCE = 2  # Rounds without a better loss.
_BLOCKS = 4
_IMPOSSIBLE_SCORE = -50.0


class FineTuned(NamedTuple):
    members: list[Member]
    held_out: HeldOutScores  # From the round that was kept, to calibrate the model on.
    # The same, except that each row's round was chosen on other rows, for the reported figures.
    cross_fitted: HeldOutScores
    rounds: int  # It is 0 if the weights were best left alone.

    def predictions(self) -> np.ndarray:
        """The probabilities or numbers for the held-out rows."""
        return self.held_out.calibrated().quantities(self.held_out.scores)


class _Candidate(NamedTuple):
    members: list[Member]
    held_out: HeldOutScores
    rounds: int
    temperature: float | None
    losses: np.ndarray  # Each held-out row's part of the loss.
    uncalibrated_loss: float

    @classmethod
    def of(
        cls, members: list[Member], held_out: HeldOutScores, rounds: int, custom_loss: Loss | None
    ) -> Self:
        target = held_out.calibrated()
        scored = held_out.scores, held_out.part.labels, held_out.training_weights
        losses = loss_terms(held_out, target.evaluate(*scored), custom_loss)
        uncalibrated_loss = held_out.uncalibrated.evaluate(*scored).loss
        return cls(members, held_out, rounds, temperature_of(target), losses, uncalibrated_loss)

    def scores_like(self, other: "_Candidate") -> np.ndarray:
        """These scores, made to need the same calibration as another round's."""
        scores = self.held_out.scores
        if self.temperature and other.temperature:
            return scores * (other.temperature / self.temperature)
        return scores + (other.held_out.scores - scores).mean(axis=0)


def _choose(candidates: list[_Candidate], rows: np.ndarray | slice) -> _Candidate:
    """The least changed model whose loss on these rows is within a standard error of the best."""
    losses = np.array([candidate.losses[rows] for candidate in candidates])
    excesses = losses - losses[losses.sum(axis=1).argmin()]
    errors = excesses.std(axis=1) / excesses.shape[1] ** 0.5
    return candidates[np.argmax(excesses.mean(axis=1) <= errors)]


@dataclass(frozen=True)
class FineTuner:
    spec: Spec
    context: Context
    show: ShowProgress

    def tune(self, members: Sequence[Member]) -> FineTuned:
        candidates: list[_Candidate] = []
        for rounds, by_fold in enumerate(self._rounds(members)):
            soups = [_soup(copies) for copies in zip(*by_fold)]
            held_out = self._held_out(by_fold)
            candidates.append(_Candidate.of(soups, held_out, rounds, self.context.custom.loss))
            # The first rounds may only learn what calibration could do, which is progress too.
            best = min(candidates, key=lambda candidate: candidate.losses.sum())
            best_raw = min(candidates, key=lambda candidate: candidate.uncalibrated_loss)
            if rounds >= max(best.rounds, best_raw.rounds) + _PATIENCE:
                break

        kept = _choose(candidates, slice(None))
        scores = kept.held_out.scores.copy()
        folds = kept.held_out.cross_fitting_folds
        for fold in np.unique(folds):
            other = _choose(candidates, folds != fold)
            scores[folds == fold] = other.scores_like(kept)[folds == fold]
        return FineTuned(
            kept.members, kept.held_out, replace(kept.held_out, scores=scores), kept.rounds
        )

    def _rounds(self, members: Sequence[Member]) -> Iterator[list[list[Member]]]:
        """Yield each fold's copy of the members: as they were, and then after each round."""
        splits, pool = self.context.dataset.splits, self.context.pool
        # The other engines' steps are Python code, which two threads cannot run at once.
        is_parallel = len(splits) * len(members) > 1 and self.spec.backend == "fused"
        context = replace(self.context, pool=pool.alone()) if is_parallel else self.context
        by_fold = [list(members) for _ in splits]
        yield by_fold
        masks = [_mask_of_absent_outputs(context.dataset.target, split.train) for split in splits]
        tasks = list(product(range(len(splits)), range(len(members))))
        for number, rate in enumerate(_RATES):
            spec = replace(self.spec, learning_rate=rate)

            def train(place: int, spec: Spec = spec, number: int = number) -> None:
                fold, member = tasks[place]
                self.show((number + place / len(tasks)) / len(_RATES), f"round {number + 1}")
                trained = train_member(
                    spec.reseeded(number * len(tasks) + place),
                    Split(splits[fold].train, None),
                    context,
                    WarmStart(_shifted(by_fold[fold][member], masks[fold])),
                )
                by_fold[fold][member] = _shifted(trained.member, -masks[fold])

            (pool if is_parallel else pool.alone()).map(train, range(len(tasks)))
            yield by_fold

    def _held_out(self, by_fold: list[list[Member]]) -> HeldOutScores:
        dataset, threads = self.context.dataset, self.context.pool.size
        scores = [
            Ensemble(members, self.context.views, dataset.target).scores(
                held.rows, held.index, threads=threads
            )
            for members, (_, held) in zip(by_fold, dataset.splits)
            if held
        ]
        class_weight = self.spec.class_weight
        return HeldOutScores(dataset.splits, np.vstack(scores), dataset.target, class_weight, True)


def split_by_time(dataset: Dataset) -> Dataset:
    """If the rows lie in time, hold out stretches of it in place of random rows.

    A random row's neighbours would be in training, and reward a network for memorising them.
    """
    if not dataset.dependence.clocks:
        return dataset
    part = dataset.labelled
    places = ranks(dataset.dependence.clocks[0].values[part.index])
    groups = np.unique(part.groups, return_inverse=True)[1]
    places = (np.bincount(groups, places) / np.bincount(groups))[groups]
    blocks = (ranks(places) * _BLOCKS).astype(int)
    splits = [Split(part[blocks != block], part[blocks == block]) for block in np.unique(blocks)]
    if len(splits) < _BLOCKS:
        return dataset
    return replace(dataset, splits=tuple(splits[: len(dataset.splits)]))


def ready_for_tuning(member: Member, added: tuple[CategoryFeatures, ...]) -> Member:
    """The same function, with batch normalisation folded away and room for new categories.

    Batch normalisation would take its statistics from the new rows, and so undo at the first step
    any real change in their inputs.
    """
    network = Network(member.network).folded()
    if not added:
        return Member(member.features, network.state, member.weight)
    (first, *later), sizes = network.architecture.blocks, network.architecture.sizes
    if type(first) is not Dense:
        raise DensefitError(f"the block {first.name} cannot be given inputs for new categories")
    assert isinstance(member.features, Expansion | TargetEncoded)
    count, start = sum(each.count for each in added), network.architecture.placements[0].table.start
    blocks = [replace(first, embeddings=first.embeddings + count), *later]
    # With an embedding of zeros, a new category starts out as unknown as it was.
    parameters = np.insert(network.parameters, start, np.zeros(count * first.units))
    state = NetworkState(Architecture(sizes[0], blocks), parameters, network.statistics)
    return Member(with_features_first(member.features, added), state, member.weight)


def _mask_of_absent_outputs(target: AnyTask, part: Rows) -> np.ndarray:
    """What to add to the scores in training, so that a class which the rows lack has no gradient.

    The network would otherwise learn that the class is gone.
    """
    mask = np.zeros(target.width, np.float32)
    if target.kind != "regression":
        for output in range(target.width):
            if not (observed_quantity(target, part.labels, output) == 1).any():
                mask[output] = _IMPOSSIBLE_SCORE
    return mask


def _shifted(member: Member, shifts: np.ndarray) -> Member:
    """A network whose scores are higher by these amounts. A custom last block may not allow it."""
    state = member.network
    if not shifts.any() or type(state.architecture.blocks[-1]) is not Dense:
        return member
    parameters = state.parameters.copy()
    parameters[state.architecture.placements[-1].biases] += shifts
    state = NetworkState(state.architecture, parameters, state.statistics)
    return msgspec.structs.replace(member, network=state)


def _soup(copies: Sequence[Member]) -> Member:
    """One network with the mean of the copies' weights."""
    states = [each.network for each in copies]
    parameters = np.mean([each.parameters for each in states], axis=0)
    statistics = np.mean([each.statistics for each in states], axis=0)
    state = NetworkState(states[0].architecture, parameters, statistics)
    return msgspec.structs.replace(copies[0], network=state)
