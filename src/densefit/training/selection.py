"""Weighing an ensemble's specs by their outputs for the validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.features.rows import Rows, joined
from densefit.model.member import Member
from densefit.model.model_file import file_size
from densefit.model.predictor import Predictor
from densefit.model.settings.config import size_in_bytes
from densefit.model.training_summary import room_for_summary
from densefit.tasks.classifier import temperature_of, temperature_scaled
from densefit.tasks.task import Task
from densefit.training.out_of_fold import cross_fit, fold_of_each_row
from densefit.training.splits.folds import Fold
from densefit.training.trainer import Place, Trainer

SpecWeights = dict[int, float]  # By each spec's number. They add up to about 1, and may be 0.
HarderOutputs = dict[Place, np.ndarray]  # Each network's outputs for its fold's unseen rows.

_ROUNDS = 10
_MOST_OUTPUTS = 40_000
# A member must lower the loss by this share, and by a further share for each of its megabytes.
_LEAST_GAIN = 0.0005
_GAIN_PER_MEGABYTE = 0.002
# The required gain is capped. Many categories make every member large, and such a table would
# otherwise keep only one.
_MAX_REQUIRED_GAIN = 0.003
# Reading a text multiplies the file's size, and a member that does may help merely by differing.
# The text must therefore lower the loss by this share, and by as much as so many rows add to it.
_LEAST_GAIN_FROM_TEXT = 0.01
_ROWS_GAINED_BY_CHANCE = 5
# A few blocks of time are weak evidence, and other weights suit the period of training less well.
_LEAST_GAIN_ON_LATER_ROWS = 0.2
# The most that calibration adds to a file, and what the summaries of each column do.
_CALIBRATION_BYTES = 9500
_BYTES_PER_COLUMN = 300


class EnsembleWeights(NamedTuple):
    saved: SpecWeights  # Chosen on all the validation rows, for the model.
    # For each fold, the weights of its validation figures. Its own rows have no say in them, or
    # the luckiest spec would flatter the score. Harder folds follow `saved`. If later rows set the
    # weights (`weigh_for_later_rows`), the two swap: the harder folds' weights are cross-fitted,
    # and the random folds get `saved`.
    cross_fitted: dict[int, SpecWeights]

    @property
    def chosen(self) -> list[int]:
        """The specs that the model keeps."""
        return [spec_number for spec_number, weight in self.saved.items() if weight > 0]


def weigh_specs(trainer: Trainer) -> EnsembleWeights:
    """Weigh the specs that were trained on every fold, by their outputs for those folds."""
    fold_numbers = np.array(trainer.finished_fold_numbers)
    spec_numbers = _without_idle_text(trainer, trainer.specs_trained_on(fold_numbers.tolist()))
    if len(spec_numbers) == 1:
        whole = {spec_numbers[0]: 1.0}
        return EnsembleWeights(whole, dict.fromkeys(range(len(trainer.all_folds)), whole))

    sizes, room = _sizes_and_room(trainer, spec_numbers)

    def weights_from(is_used: np.ndarray) -> np.ndarray:
        candidates = Candidates.on_folds(trainer, spec_numbers, fold_numbers[is_used].tolist())
        for fold_number in fold_numbers[~is_used]:
            candidates = candidates.without_rows_of(trainer.all_folds[fold_number])
        return candidates.by_metric().select(sizes * len(fold_numbers), room * len(fold_numbers))

    on_all_folds = weights_from(np.full(len(fold_numbers), True))
    total = on_all_folds.sum()
    saved = _by_spec(spec_numbers, on_all_folds / total)
    cross_fitted = dict.fromkeys(fold_numbers.tolist(), saved)
    if len(fold_numbers) > 1:
        # Two halves take less time than leaving out each fold in turn, and are enough unless they
        # hold out the same rows.
        parts = fold_numbers if trainer.dataset.folds.overlap else fold_numbers % 2
        for in_part, weights in cross_fit(parts, weights_from):
            for fold_number in fold_numbers[in_part].tolist():
                cross_fitted[fold_number] = _by_spec(spec_numbers, weights / total)
    for fold_number in trainer.harder_fold_numbers:
        cross_fitted[fold_number] = _for_harder_folds(trainer, saved)
    return EnsembleWeights(saved, cross_fitted)


def _for_harder_folds(trainer: Trainer, saved: SpecWeights) -> SpecWeights:
    """A headline score needs every chosen spec. For a second score, the heavier half will do.

    On three tables, even the heaviest spec alone had from 7% less to 8% more error than the whole
    ensemble, while new values were at least 45% harder than known ones.
    """
    assert trainer.dataset.harder
    if trainer.dataset.harder.is_headline:
        return {spec_number: weight for spec_number, weight in saved.items() if weight > 0}
    heaviest: SpecWeights = {}
    for spec_number in sorted(saved, key=lambda spec_number: -saved[spec_number]):
        if sum(heaviest.values()) < 1 / 2:
            heaviest[spec_number] = saved[spec_number]
    total = sum(heaviest.values())
    return {spec_number: weight / total for spec_number, weight in heaviest.items()}


def weigh_for_later_rows(
    trainer: Trainer, usual: EnsembleWeights, harder_outputs: HarderOutputs
) -> EnsembleWeights:
    """Weigh the specs by blocks of later rows, if that clearly beats their `usual` weights.

    Random folds cannot tell which specs extrapolate, as when one of them follows a trend.
    Classes have no trend to follow, and their few blocks would only pick a lucky spec.
    """
    dataset = trainer.dataset
    if dataset.task.kind != "regression":
        return usual
    spec_numbers = usual.chosen
    harder = dataset.harder
    if not harder or harder.kind != "time" or len(harder) < 2 or len(spec_numbers) < 2:
        return usual

    rows = harder.scored
    blocks = fold_of_each_row(harder)
    outputs = []
    for spec_number in spec_numbers:
        pieces = [harder_outputs[spec_number, number] for number in trainer.harder_fold_numbers]
        outputs.append(np.vstack(pieces))

    def weights_from(is_used: np.ndarray) -> np.ndarray:
        used_outputs = [spec_outputs[is_used] for spec_outputs in outputs]
        candidates = Candidates.of(used_outputs, rows[is_used], dataset.task)
        weights = candidates.by_metric().select(np.zeros(len(spec_numbers)))
        return weights / weights.sum()

    def loss(by_block: list[np.ndarray]) -> float:
        row_weights = np.array(by_block)[blocks]
        blended = np.einsum("rs,sro->ro", row_weights, outputs)  # Rows, specs and outputs.
        return Candidates.of([blended], rows, dataset.task).by_metric().loss(np.ones(1))

    by_block = [weights for _, weights in cross_fit(blocks, weights_from)]
    usual_weights = np.array([usual.saved[spec_number] for spec_number in spec_numbers])
    if loss(by_block) > (1 - _LEAST_GAIN_ON_LATER_ROWS) * loss([usual_weights] * len(by_block)):
        return usual

    saved = _by_spec(spec_numbers, weights_from(np.full(len(rows), True)))
    cross_fitted = dict.fromkeys(trainer.finished_fold_numbers, saved)
    for fold_number, weights in zip(trainer.harder_fold_numbers, by_block):
        cross_fitted[fold_number] = _by_spec(spec_numbers, weights)
    return EnsembleWeights(saved, cross_fitted)


def blend(weights: SpecWeights, outputs: Sequence[np.ndarray]) -> np.ndarray:
    """The weighted sum of some specs' outputs, which are in the order of `weights`."""
    return np.tensordot(list(weights.values()), outputs, 1)


def weighted_members(
    trainer: Trainer, weights: SpecWeights, fold_number: int
) -> tuple[Member, ...]:
    """One fold's members with these weights, without those that weigh nothing."""
    members = []
    for spec_number, weight in weights.items():
        if weight:
            member = trainer.trained[spec_number, fold_number].member
            members.append(msgspec.structs.replace(member, weight=weight))
    return tuple(members)


def members_by_fold(trainer: Trainer, weights: SpecWeights) -> list[tuple[Member, ...]]:
    return [weighted_members(trainer, weights, number) for number in trainer.finished_fold_numbers]


def in_model_order(members_by_fold: Sequence[Sequence[Member]]) -> list[Member]:
    """The first spec's networks come first, so that `model.network` is the one with the history."""
    members: list[Member] = []
    for of_one_spec in zip(*members_by_fold):
        members.extend(of_one_spec)
    return members


def _by_spec(spec_numbers: list[int], weights: np.ndarray) -> SpecWeights:
    return dict(zip(spec_numbers, weights.tolist()))


def _without_idle_text(trainer: Trainer, spec_numbers: list[int]) -> list[int]:
    """Leave out the specs that read the text, if the others do about as well without it."""
    reads_text = np.array([trainer.specs[spec_number].reads_text for spec_number in spec_numbers])
    if reads_text.all() or not reads_text.any():
        return spec_numbers
    candidates = Candidates.on_folds(trainer, spec_numbers, trainer.finished_fold_numbers)
    required = _LEAST_GAIN_FROM_TEXT + _ROWS_GAINED_BY_CHANCE / len(candidates.rows)
    if candidates.gain_from(reads_text) > required:
        return spec_numbers
    return [number for number in spec_numbers if not trainer.specs[number].reads_text]


def _sizes_and_room(trainer: Trainer, spec_numbers: list[int]) -> tuple[np.ndarray, float]:
    """The bytes that one network of each spec adds to the file, and what `max_size` leaves them.

    One fold's networks must fit. The model then keeps as many folds as there is room for.
    """
    dataset = trainer.dataset
    empty_size = file_size(Predictor(dataset.schema, dataset.task, ()))
    sizes = []
    for spec_number in spec_numbers:
        member = trainer.trained[spec_number, 0].member
        sizes.append(file_size(Predictor(dataset.schema, dataset.task, (member,))) - empty_size)
    width = dataset.first_train.encoded.width
    summaries = _CALIBRATION_BYTES + _BYTES_PER_COLUMN * width + room_for_summary(width)
    return np.array(sizes), size_in_bytes(trainer.plan.request.max_size) - empty_size - summaries


@dataclass(frozen=True)
class Candidates:
    """Several specs' outputs for the same validation rows, each divided by its own temperature."""

    outputs: np.ndarray
    temperatures: np.ndarray
    rows: Rows
    task: Task
    follows_metric: bool = False

    @classmethod
    def of(cls, outputs: Sequence[np.ndarray], validation: Rows, task: Task) -> Self:
        """If there are very many outputs, evenly spaced rows stand for the others."""
        stride = outputs[0].size // _MOST_OUTPUTS + 1
        rows = validation[::stride]
        stacked = np.array([spec_outputs[::stride] for spec_outputs in outputs], np.float32)
        temperatures = np.ones(len(stacked))
        for place, spec_outputs in enumerate(stacked):
            scaled = temperature_scaled(task, spec_outputs, rows.labels, rows.weights)
            if temperature := temperature_of(scaled):
                temperatures[place] = temperature
        stacked /= temperatures[:, None, None]
        return cls(stacked, temperatures, rows, task)

    @classmethod
    def on_folds(
        cls, trainer: Trainer, spec_numbers: Sequence[int], fold_numbers: Sequence[int]
    ) -> Self:
        task = trainer.dataset.task
        validation = []
        for fold_number in fold_numbers:
            fold = trainer.all_folds[fold_number]
            weighted = fold.weighted(task, trainer.plan.first.class_weight)
            assert weighted.validation
            validation.append(weighted.validation)
        outputs = []
        for spec_number in spec_numbers:
            networks = [trainer.trained[spec_number, number] for number in fold_numbers]
            outputs.append(np.vstack([network.outputs for network in networks]))
        return cls.of(outputs, joined(validation), task)

    def among(self, is_kept: np.ndarray) -> Self:
        return replace(self, outputs=self.outputs[is_kept], temperatures=self.temperatures[is_kept])

    def without_rows_of(self, fold: Fold) -> Self:
        """Leave out any rows that this fold also holds out, unless none would remain."""
        assert fold.validation
        is_kept = ~np.isin(self.rows.index, fold.validation.index)
        if is_kept.all() or not is_kept.any():
            return self
        return replace(self, outputs=self.outputs[:, is_kept], rows=self.rows[is_kept])

    def by_metric(self) -> Self:
        """The same outputs, to be judged by the user's metric too, if there is one."""
        return replace(self, follows_metric=self.task.metric is not None)

    def loss(self, counts: np.ndarray) -> float:
        """The loss of the mean of the outputs, in which each spec counts so many times."""
        return float(self._losses(counts[None])[0])

    def _losses(self, options: np.ndarray) -> np.ndarray:
        """The same for several options at once, each of which is a row of counts."""
        shares = (options / options.sum(axis=1, keepdims=True)).astype(np.float32)
        means = np.tensordot(shares, self.outputs, 1)
        losses = self.task.mean_loss(means, self.rows.labels, self.rows.weights)
        if not self.follows_metric:
            return losses
        # A metric that counts mistakes moves in steps, and alone it would pick a lucky mixture. In
        # a geometric mean the loss steadies it, and still decides among perfect scores.
        shortfalls = [self.rows.evaluate(self.task, outputs).shortfall for outputs in means]
        return np.sqrt(losses * np.clip(shortfalls, 1e-12, None))

    def select(self, sizes: np.ndarray, size_limit: float = np.inf) -> np.ndarray:
        """A weight on each spec's raw outputs, given the bytes that it adds to the model's file.

        This is greedy ensemble selection (Caruana et al. 2004). Each round adds the spec that
        lowers the loss of the average most, and a spec can be added again. One that is never added,
        or that adds too little for its size, gets 0.
        """
        size_limit = max(size_limit, sizes.min())
        counts = np.zeros(len(sizes))
        for _ in range(_ROUNDS):
            options = counts + np.eye(len(sizes))
            options = options[(options > 0) @ sizes <= size_limit]
            counts = options[np.argmin(self._losses(options))]

        for place in np.argsort(counts, kind="stable"):
            others = counts.copy()
            others[place] = 0
            if not counts[place] or not others.any():
                continue
            megabytes = sizes[place] / 1e6
            required = min(_LEAST_GAIN + _GAIN_PER_MEGABYTE * megabytes, _MAX_REQUIRED_GAIN)
            # On few rows so small a gain is luck, which is not worth a large file.
            required += min(megabytes, 1) * _ROWS_GAINED_BY_CHANCE / len(self.rows)
            if self.loss(others) < (1 + required) * self.loss(counts):
                counts = others
        return counts / counts.sum() / self.temperatures

    def gain_from(self, is_added: np.ndarray) -> float:
        """The share by which some of the specs lower the loss of an ensemble of the others."""
        without = self.among(~is_added)._best_loss()
        if not without:
            return 0.0
        return 1 - self._best_loss() / without

    def _best_loss(self) -> float:
        weights = self.select(np.zeros(len(self.outputs)))
        return self.loss(weights * self.temperatures)
