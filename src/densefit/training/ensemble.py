"""Training an ensemble: every spec on every split, weighed by the held-out rows.

A single network is the ensemble of one spec on one split.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.features.images.views import View
from densefit.model.history import HistoryEntry
from densefit.model.record import Member
from densefit.model.scorer import Scorer
from densefit.net.network import Network
from densefit.preparation.dataset import Dataset, NestedSplit, Split, joined
from densefit.settings.specs import TIMED_STAGES, MemberSpec
from densefit.support.thread_pool import ThreadPool
from densefit.training.driver import Replay
from densefit.training.hooks import CustomComponents
from densefit.training.member import Context, Trained, train_member
from densefit.training.selection import select
from densefit.training.supervision import Supervisor
from densefit.training.validation import Scored

# A checkpoint files each network's state under a number. Those of the splits count from 0, and
# those of a refit follow them.
_FIRST_NESTED_NUMBER = 100
# A schedule that runs down to zero learns more slowly than one that is cut off at its best.
_REFIT_STRETCH = 1.5


class TrainedEnsemble(NamedTuple):
    members: list[Member]
    history: list[HistoryEntry]  # Of the first network.
    replay: Replay
    was_stopped_by_callback: bool
    scored: list[Scored]  # For each of the dataset's splits, if rows were held out.
    nested: list[Scored]  # For each nested split; none if training was interrupted.


@dataclass(frozen=True)
class EnsembleTrainer:
    dataset: Dataset
    custom: CustomComponents
    supervisor: Supervisor
    pool: ThreadPool
    views: tuple[View, ...]
    refits: bool

    def train(self, specs: Sequence[MemberSpec]) -> TrainedEnsemble:
        dataset, splits = self.dataset, self.dataset.splits
        by_split = self._train_on_splits(dict(enumerate(specs)), splits, is_nested=False)
        first, weights = by_split[0][0], self._select(by_split)
        scored = [_averaged(each, weights, split) for each, split in zip(by_split, splits)]
        # The first spec's networks come first, so that `model.network` is the one with the history.
        members = [member for kind in zip(*(each.members for each in scored)) for member in kind]

        if first.was_stopped_by_callback:
            # The networks that are still to come have no callback that would stop them.
            specs = [spec.for_epochs(math.ceil(first.history[-1].epoch)) for spec in specs]
        elif self.refits and dataset.validation and not self.supervisor.is_stopping:
            members = self._refit(specs, by_split[0], weights) or members

        # Nested splits train further networks that are only scored, such as on the past alone.
        chosen = {place: spec for place, spec in enumerate(specs) if weights[place]}
        inner = [each.inner for each in dataset.nested_splits]
        by_nested = self._train_on_splits(chosen, inner, is_nested=True)
        nested = [
            self._score_nested(each, weights[weights > 0], split)
            for each, split in zip(by_nested, dataset.nested_splits)
            if not self.supervisor.is_stopping
        ]
        replay = _joined_replay([each for trained in by_split + by_nested for each in trained])
        scored = scored if dataset.validation else []
        return TrainedEnsemble(
            members, first.history, replay, first.was_stopped_by_callback, scored, nested
        )

    def _train_on_splits(
        self, specs: dict[int, MemberSpec], splits: Sequence[Split], is_nested: bool
    ) -> list[list[Trained]]:
        """For each split, a network of each spec. `specs` are keyed by their place in the recipe.

        Folds train side by side with a thread each. A single network gets all the threads.
        """
        supervisor, has_folds = self.supervisor, len(self.dataset.splits) > 1
        # The other engines' steps are Python code, which two threads cannot run at once.
        is_parallel = has_folds and supervisor.config.backend == "fused"
        workers = self.pool if is_parallel else self.pool.alone()
        first_number = _FIRST_NESTED_NUMBER if is_nested else 0
        earlier = len(self.dataset.splits) if is_nested else 0

        # A time budget is shared equally by the splits that are still to be trained.
        waiting = [n for n in range(len(splits)) if not supervisor.is_finished(first_number + n)]
        later = 0 if is_nested else len(self.dataset.nested_splits)
        rounds = max(1, math.ceil(len(waiting) / workers.size) + math.ceil(later / workers.size))
        start, share = supervisor.clock.seconds, self._share / len(specs)

        def train_on(split_index: int) -> list[Trained]:
            has_begun = first_number + split_index in (0, *supervisor.states)
            if supervisor.is_stopping and not has_begun:
                return []
            turn = (
                waiting.index(split_index) // workers.size + 1 if split_index in waiting else rounds
            )
            noun = "nested split" if is_nested else "fold"
            title = f"{noun} {split_index + 1}" if is_nested or has_folds else ""
            trained = {}
            # Specs with a fixed length go first, so that a timed one can use the time that is left.
            for spec_index in sorted(specs, key=lambda index: specs[index].driver.time is not None):
                number = first_number + spec_index * len(splits) + split_index
                spec = specs[spec_index].with_time_until(start, turn / rounds)
                spec = self._with_recorded_stages(spec, earlier + split_index)
                spec = spec.reseeded(number) if has_folds else spec
                is_watched = spec_index == 0 and not is_nested
                pool = self.pool.alone() if has_folds else self.pool
                trained[spec_index] = self._train_one(
                    spec, splits[split_index], number, title, share, pool, is_watched
                )
            return [trained[spec_index] for spec_index in specs]

        # After an interruption, the splits that had begun are the first ones.
        return list(takewhile(bool, workers.map(train_on, range(len(splits)))))

    def _train_one(
        self,
        spec: MemberSpec,
        split: Split,
        number: int,
        title: str,
        share: float,
        pool: ThreadPool,
        is_watched: bool,
    ) -> Trained:
        """Only a network that `is_watched` calls the user's callbacks."""
        custom = self.custom if is_watched else replace(self.custom, callbacks=())
        supervise = partial(self.supervisor.supervise, number=number, title=title, share=share)
        context = Context(self.dataset, custom, pool, self.supervisor.clock, supervise, self.views)
        try:
            return train_member(spec, split, context)
        except BaseException:
            self.supervisor.has_failed = True  # The other members then stop too.
            raise

    @property
    def _share(self) -> float:
        """One split's part of the progress bar."""
        return 1 / (self.dataset.network_count + self.refits)

    def _with_recorded_stages(self, spec: MemberSpec, place: int) -> MemberSpec:
        """A timed run records the stages of all its splits in one list. Take this split's."""
        stages = getattr(spec.driver, "stages", ())
        # A run that had no nested validation recorded stages for its folds alone.
        counts = self.dataset.network_count, len(self.dataset.splits)
        if len(stages) not in (TIMED_STAGES * count for count in counts):
            return spec
        return spec.with_driver(stages=stages[TIMED_STAGES * place % len(stages) :][:TIMED_STAGES])

    def _select(self, by_split: list[list[Trained]]) -> np.ndarray:
        if len(by_split[0]) == 1:
            return np.ones(1)
        target, class_weight = self.dataset.target, self.supervisor.config.class_weight or "equal"
        weighted = (
            each.weighted(target, class_weight) for each in self.dataset.splits[: len(by_split)]
        )
        held_out = joined([each.validation for each in weighted if each.validation])
        scores = [np.concatenate([each.scores for each in kind]) for kind in zip(*by_split)]
        return select(scores, held_out, target)

    def _refit(
        self, specs: Sequence[MemberSpec], earlier: list[Trained], weights: np.ndarray
    ) -> list[Member]:
        """Train the chosen specs again on all rows, each for as long as suited it before.

        Returns no members if training was interrupted.
        """
        everything, title, members = Split(self.dataset.labelled, None), "again, on all rows", []
        for index in np.flatnonzero(weights).tolist():
            epochs = refit_epochs(earlier[index].history, specs[index].stopping.keep_best)
            spec = specs[index].for_epochs(epochs).without_validation()
            number, share = len(specs) + index, self._share * weights[index]
            trained = self._train_one(spec, everything, number, title, share, self.pool, False)
            members.append(msgspec.structs.replace(trained.member, weight=float(weights[index])))
        return [] if self.supervisor.is_stopping else members

    def _score_nested(
        self, trained: list[Trained], weights: np.ndarray, split: NestedSplit
    ) -> Scored:
        rows, rescored = split.scored, []
        for each in trained:
            scorer = Scorer(each.member.features, Network(each.member.network), self.views)
            scores = scorer.in_pieces(rows.rows, rows.index, self.pool)
            rescored.append(each._replace(scores=scores, cross_fitted_scores=scores))
        scored = _averaged(rescored, weights, Split(joined([*filter(None, split.inner)]), rows))
        if not (self.supervisor.config.calibrate and (stopping := split.inner.validation)):
            return scored
        own = _averaged(trained, weights, split.inner).scores
        target = self.dataset.target.temperature_scaled(own, stopping.labels, stopping.weights)
        return scored._replace(temperature=target.score_scale)


def refit_epochs(history: list[HistoryEntry], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _REFIT_STRETCH * min(history, key=lambda entry: entry.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))


def _averaged(trained: list[Trained], weights: np.ndarray, split: Split) -> Scored:
    """One split's networks with their weights, and the weighted mean of their scores."""
    members = tuple(
        msgspec.structs.replace(each.member, weight=weight)
        for each, weight in zip(trained, weights.tolist())
        if weight
    )
    both = [(each.scores, each.cross_fitted_scores) for each in trained]
    return Scored(members, split, *np.tensordot(weights, both, 1))


def _joined_replay(trained: list[Trained]) -> Replay:
    """The first network's, but with the stages of every timed one."""
    first = trained[0].replay
    if len(first.stages) != TIMED_STAGES:
        return first
    return first._replace(stages=tuple(steps for each in trained for steps in each.replay.stages))
