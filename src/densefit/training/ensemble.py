"""Training an ensemble: every promising spec on every split, weighed by the held-out rows.

The first spec trains on all the splits. Each further one starts on two folds, and goes on to the
others only if it improves on those before it. A single network is one spec on one split.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.model.ensemble_scoring import Ensemble
from densefit.model.history import HistoryEntry
from densefit.model.record import Member, ModelRecord, file_size
from densefit.model.scorer import Scorer
from densefit.model.settings.config import size_in_bytes
from densefit.model.settings.specs import TIMED_STAGES, Spec
from densefit.model.training_summary import room_for_summary
from densefit.net.network import Network
from densefit.training.driver import Replay
from densefit.training.member import Trained
from densefit.training.scheduler import Scheduler, Slot
from densefit.training.selection import Candidates, weights_for_later_rows
from densefit.training.splits.dataset import NestedSplit, Split, joined
from densefit.training.validation import Scored

_TRIAL_FOLDS = 2
# A schedule that runs down to zero learns more slowly than one that is cut off at its best.
_REFIT_STRETCH = 1.5
_CLOSING_SHARE = 0.05  # Of a time budget, for weighing and calibrating the members.
# The most that calibration adds to a file, and what the summaries of each column do.
_CALIBRATION_BYTES, _BYTES_PER_COLUMN = 9500, 300


class TrainedEnsemble(NamedTuple):
    members: list[Member]  # Those of one spec are together, in the order of their splits.
    history: list[HistoryEntry]  # Of the first network.
    replay: Replay
    specs_tried: int  # A time budget may not reach them all.
    was_stopped_by_callback: bool
    scored: list[Scored]  # For each of the dataset's splits, if rows were held out.
    nested: list[Scored]  # For each nested split; none if training was interrupted.


class _Nested(NamedTuple):
    trained: Trained
    scores: np.ndarray  # For the rows that its nested split scores, not those that stopped it.


@dataclass
class EnsembleTrainer:
    runner: Scheduler

    def __post_init__(self) -> None:
        self.dataset, self.supervisor = self.runner.dataset, self.runner.supervisor
        self.config, self.results = self.supervisor.config, self.runner.results

    def train(self, specs: Sequence[Spec]) -> TrainedEnsemble:
        dataset, refits = self.dataset, bool(self.config.refit)
        self.runner.share = 1 / (len(specs) * dataset.network_count + refits)
        tried = self._train_on_splits(specs)
        # After an interruption, the splits that had begun are the first ones.
        folds = list(takewhile(lambda n: Slot(0, n) in self.results, range(len(dataset.splits))))
        kept = self._without_idle_text(specs, self._trained_on(folds, range(tried)), folds)
        weights, by_half = self._select(kept, folds)
        chosen = np.array(kept)[weights > 0].tolist()

        first = self.results[Slot(0, 0)]
        if first.was_stopped_by_callback:
            # The networks that are still to come have no callback that would stop them.
            specs = [spec.for_epochs(math.ceil(first.history[-1].epoch)) for spec in specs]
        nested_networks = self._train_nested(specs, chosen)
        by_nested_split = [weights[weights > 0]] * len(nested_networks)
        if forward := self._weights_for_later_rows(nested_networks, weights[weights > 0]):
            kept = chosen
            weights, by_nested_split = forward
            by_half = [weights, weights]

        scored = [
            _averaged(self._networks(kept, fold), weights, by_half[fold % 2], dataset.splits[fold])
            for fold in folds
        ]
        nested = [
            self._score_nested(networks, own_weights, split)
            for networks, own_weights, split in zip(
                nested_networks, by_nested_split, dataset.nested_splits
            )
        ]
        # The first spec's networks come first, so that `model.network` is the one with the history.
        members = [member for kind in zip(*(each.members for each in scored)) for member in kind]
        is_stopped = first.was_stopped_by_callback or self.supervisor.is_stopping
        if refits and dataset.validation and not is_stopped:
            members = self._refit(specs[0], first) or members

        leading = sorted(
            (t for t in self.results if not t.spec), key=lambda t: (t.is_nested, t.split)
        )
        return TrainedEnsemble(
            members,
            first.history,
            _joined_replay([self.results[task] for task in leading]),
            tried,
            first.was_stopped_by_callback,
            scored if dataset.validation else [],
            nested,
        )

    def score_apart(self, ensemble: TrainedEnsemble, split: Split) -> Scored:
        """The ensemble's scores for the user's validation rows, which had no say in training it."""
        members = tuple(ensemble.members)
        if self.config.max_size:  # The limit may leave room for only one fold's networks.
            members = ensemble.scored[0].members
        assert split.validation
        scores = Ensemble(members, self.runner.views, self.dataset.target).scores(
            split.validation.rows, split.validation.index, threads=self.config.threads
        )
        return Scored(members, split, scores, scores)

    def _train_on_splits(self, specs: Sequence[Spec]) -> int:
        """Return how many of the specs were tried."""
        folds, first = range(len(self.dataset.splits)), specs[0].driver
        if first.time or self.config.stages:
            # The first spec takes whatever time the others leave, so it cannot judge them first.
            tasks = [Slot(spec, fold) for spec in range(len(specs)) for fold in folds]
            self.runner.run(specs, tasks, later=len(self.dataset.nested_splits))
            return len(specs)

        trial, others = folds[:_TRIAL_FOLDS], folds[_TRIAL_FOLDS:]
        tried, waiting = 1, [Slot(0, fold) for fold in folds]
        if self.config.time:  # The first spec's networks tell how long the others will take.
            self.runner.run(specs, waiting)
            waiting = []
        while (wave := self._next_wave(specs, tried)) or waiting:
            self.runner.run(specs, waiting + [Slot(spec, fold) for spec in wave for fold in trial])
            tried, waiting = tried + len(wave), []
            if wave and not self.supervisor.is_stopping:
                promising = self._promising(specs[:tried], trial)
                self.runner.run(specs, [Slot(s, f) for s in wave if s in promising for f in others])
        return tried

    def _promising(self, specs: Sequence[Spec], folds: Sequence[int]) -> list[int]:
        """Specs that read the text are judged apart, since `_without_idle_text` may drop them."""
        promising = []
        for reads_text in (True, False):
            kind = [n for n, spec in enumerate(specs) if spec.inputs.reads_text == reads_text]
            if kind:
                promising += [kind[place] for place in self._candidates(kind, folds).promising()]
        return promising

    def _next_wave(self, specs: Sequence[Spec], tried: int) -> range:
        """The specs to try next: all of them, or as many as the time and the threads allow."""
        if self.supervisor.is_stopping:
            return range(0)
        if not self.config.time:
            return range(tried, len(specs))
        dataset, seconds = self.dataset, self.supervisor.clock.seconds
        work = [spec.work(dataset.train.rows.width) for spec in specs]
        pace = seconds / sum(work[task.spec] for task in self.results)
        going_on = self._trained_on(range(len(dataset.splits)), range(tried))
        # Selection keeps only a few specs, and only those need nested splits.
        needed = sum(sorted(work[spec] for spec in going_on)[-4:]) * len(dataset.nested_splits)
        end = tried
        for spec in range(tried, len(specs))[: max(1, self.runner.slots // _TRIAL_FOLDS)]:
            needed += work[spec] * dataset.network_count
            if seconds + pace * needed > (1 - _CLOSING_SHARE) * self.config.time:
                break
            end += 1
        return range(tried, end)

    def _trained_on(self, folds: Sequence[int], specs: Sequence[int]) -> list[int]:
        return [spec for spec in specs if all(Slot(spec, fold) in self.results for fold in folds)]

    def _networks(self, specs: list[int], split: int, is_nested: bool = False) -> list[Trained]:
        return [self.results[Slot(spec, split, is_nested)] for spec in specs]

    def _candidates(self, specs: Sequence[int], folds: Sequence[int]) -> Candidates:
        target, class_weight = self.dataset.target, self.config.class_weight or "equal"
        weighted = (self.dataset.splits[fold].weighted(target, class_weight) for fold in folds)
        held_out = joined([each.validation for each in weighted if each.validation])
        scores = [np.vstack([self.results[Slot(s, f)].scores for f in folds]) for s in specs]
        return Candidates.of(scores, held_out, target)

    def _without_idle_text(
        self, specs: Sequence[Spec], kept: list[int], folds: list[int]
    ) -> list[int]:
        """Leave out the specs that read the text, if the others do about as well without it."""
        reads_text = np.array([specs[spec].inputs.reads_text for spec in kept])
        if reads_text.all() or not reads_text.any():
            return kept
        if self._candidates(kept, folds).gains_from_text(reads_text):
            return kept
        return np.array(kept)[~reads_text].tolist()

    def _select(self, specs: list[int], folds: list[int]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The specs' weights, and for the even and the odd folds, weights from the other half.

        The validation figures use the latter, or the luckiest spec would flatter them.
        """
        if len(specs) == 1:
            return np.ones(1), [np.ones(1)] * 2
        record = ModelRecord(self.dataset.schema, self.dataset.target, ())
        empty = file_size(record)
        sizes = np.array(
            [
                file_size(msgspec.structs.replace(record, members=(each.member,))) - empty
                for each in self._networks(specs, 0)
            ]
        )
        # One fold's networks must fit a limit. `fit` then keeps as many folds as there is room for.
        width = self.dataset.train.rows.width
        summaries = _CALIBRATION_BYTES + _BYTES_PER_COLUMN * width + room_for_summary(width)
        room = size_in_bytes(self.config.max_size) - empty - summaries
        weights, *by_half = (
            self._candidates(specs, some).select(sizes * len(folds), room * len(folds))
            for some in (folds, folds[1::2] or folds, folds[::2])
        )
        return weights / weights.sum(), [each / weights.sum() for each in by_half]

    def _refit(self, spec: Spec, earlier: Trained) -> list[Member]:
        """Train again on all rows, for as long as suited it before. If interrupted, give none."""
        epochs = refit_epochs(earlier.history, spec.stopping.keep_best)
        spec, everything = spec.for_epochs(epochs).without_validation(), self.dataset.labelled
        trained = self.runner.train_here(spec, Split(everything, None), 1, "again, on all rows")
        return [] if self.supervisor.is_stopping else [trained.member]

    def _train_nested(self, specs: Sequence[Spec], chosen: list[int]) -> list[list[_Nested]]:
        """Train further networks that are only scored, such as on the past alone.

        The result has a list for each nested split, or none if training was interrupted.
        """
        splits = self.dataset.nested_splits
        self.runner.run(specs, [Slot(spec, n, True) for spec in chosen for n in range(len(splits))])
        if self.supervisor.is_stopping:
            return []
        return [
            [self._with_scores(trained, split) for trained in self._networks(chosen, place, True)]
            for place, split in enumerate(splits)
        ]

    def _with_scores(self, trained: Trained, split: NestedSplit) -> _Nested:
        rows, member = split.scored, trained.member
        scorer = Scorer(member.features, Network(member.network), self.runner.views)
        scores = scorer.in_pieces(rows.rows, rows.index, self.runner.pool)
        return _Nested(trained, self.dataset.target.exposed(scores, rows.rows, rows.index))

    def _weights_for_later_rows(
        self, networks: list[list[_Nested]], weights: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]] | None:
        """Other weights, if later rows clearly call for them, as when one spec follows a trend."""
        is_forward = any(nested.kind == "time" for nested in self.dataset.nested)
        if not is_forward or len(networks) < 2 or len(weights) < 2:
            return None
        parts = [split.scored for split in self.dataset.nested_splits]
        scores = [np.vstack([network.scores for network in spec]) for spec in zip(*networks)]
        blocks = np.repeat(range(len(parts)), [len(part) for part in parts])
        return weights_for_later_rows(scores, joined(parts), blocks, weights, self.dataset.target)

    def _score_nested(
        self, networks: list[_Nested], weights: np.ndarray, split: NestedSplit
    ) -> Scored:
        target, trained = self.dataset.target, [network.trained for network in networks]
        rescored = [
            network._replace(scores=scores, cross_fitted_scores=scores)
            for network, scores in networks
        ]
        whole = Split(joined([*filter(None, split.inner)]), split.scored)
        scored = _averaged(rescored, weights, weights, whole)
        if not (self.config.calibrate and (stopping := split.inner.validation)):
            return scored
        own = _averaged(trained, weights, weights, split.inner).scores
        target = target.temperature_scaled(own, stopping.labels, stopping.weights)
        return scored._replace(temperature=target.score_scale)


def refit_epochs(history: list[HistoryEntry], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _REFIT_STRETCH * min(history, key=lambda entry: entry.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))


def _averaged(
    trained: list[Trained], weights: np.ndarray, cross_fitted: np.ndarray, split: Split
) -> Scored:
    """One split's networks with their weights, and the weighted mean of their scores."""
    members = tuple(
        msgspec.structs.replace(each.member, weight=weight)
        for each, weight in zip(trained, weights.tolist())
        if weight
    )
    return Scored(
        members,
        split,
        np.tensordot(weights, [each.scores for each in trained], 1),
        np.tensordot(cross_fitted, [each.cross_fitted_scores for each in trained], 1),
    )


def _joined_replay(trained: list[Trained]) -> Replay:
    """The first network's, but with the stages of every timed one."""
    first = trained[0].replay
    if len(first.stages) != TIMED_STAGES:
        return first
    return first._replace(stages=tuple(steps for each in trained for steps in each.replay.stages))
