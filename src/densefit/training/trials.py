"""Trying a portfolio's specs on a few folds, to find those that are worth training on all of them.

The specs are tried in rounds, which their designs name. The first round has the brief designs. A
spec of a later round follows an earlier one, and is tried only if that one lowered the ensemble's
loss enough. If the run lacks that earlier design, the spec is simply tried.

Whether a spec is tried depends only on the rounds before its own. So a run that a time budget cut
short can be repeated, from the list of the specs that it did try.
"""

from itertools import product

import numpy as np

from densefit.training.recipes import Plan
from densefit.training.recipes.portfolio import LAST_ROUND, PORTFOLIO
from densefit.training.selection import Candidates
from densefit.training.trainer import Trainer

_FEWEST_TRIAL_FOLDS = 2
_SPARE_SHARE = 0.03  # Of a time budget, since the work to come is only estimated.


class Trials:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        fold_count = max(_FEWEST_TRIAL_FOLDS, len(trainer.fold_numbers) // 3)
        self.fold_numbers = trainer.fold_numbers[:fold_count]
        self.tried = [0]
        self.winners = [0]  # Those that an ensemble of the tried specs would use, and the first.
        # A resumed run's networks took their time before it was stopped.
        self._start = 0.0 if trainer.supervisor.states else trainer.supervisor.clock.seconds
        self._dropped_work = 0.0
        self._gains: dict[int, float] = {}

        designs = trainer.plan.designs
        self._predecessors = [_predecessor(designs, number) for number in range(len(designs))]
        self._rounds = [_round(trainer.plan, number) for number in range(len(designs))]

    def run(self) -> None:
        trainer = self.trainer
        first_networks = [(0, fold_number) for fold_number in trainer.fold_numbers]
        if trainer.plan.request.time:  # These show how long the others will take.
            trainer.train(first_networks)
        for round_number in sorted(set(self._rounds)):
            added: list[int] = []
            for spec_number in range(1, len(self._rounds)):
                if self._rounds[spec_number] != round_number:
                    continue
                if self._is_worth_trying(spec_number) and self._has_time_for([*added, spec_number]):
                    added.append(spec_number)
            trainer.train([*first_networks, *product(added, self.fold_numbers)])
            if trainer.is_stopping:
                self.tried += added
                return
            self._admit(added)

    def _admit(self, added: list[int]) -> None:
        """Let these specs compete, without the last ones if there is no time to finish them."""
        while added:
            winners = self._winners_among(sorted(self.tried + added))
            work = self._work_to_finish(winners)
            if work <= self._work_to_finish(self.winners) or self._fits(work):
                self.tried += added
                self.winners = winners
                return
            dropped = added.pop()
            for fold_number in self.fold_numbers:
                del self.trainer.trained[dropped, fold_number]
                self._dropped_work += self._work(dropped)

    def _winners_among(self, spec_numbers: list[int]) -> list[int]:
        """Specs that read the text are judged apart, since weighing may drop them all together."""
        specs = self.trainer.specs
        winners = {0}
        for reads_text in (True, False):
            alike = [number for number in spec_numbers if specs[number].reads_text == reads_text]
            if alike:
                candidates = Candidates.on_folds(self.trainer, alike, self.fold_numbers)
                weights = candidates.select(np.zeros(len(alike)))
                winners.update(alike[place] for place in np.flatnonzero(weights))
        return sorted(winners)

    def _is_worth_trying(self, spec_number: int) -> bool:
        predecessor = self._predecessors[spec_number]
        if predecessor is None:
            return True
        if predecessor not in self.tried:
            return False
        plan = self.trainer.plan
        if plan.repeat_number(spec_number):
            return predecessor in self.winners
        if predecessor not in self._gains:
            self._gains[predecessor] = self._gain_from(predecessor)
        return self._gains[predecessor] > PORTFOLIO[plan.designs[spec_number]].least_gain

    def _gain_from(self, spec_number: int) -> float:
        """How much it adds to the rounds before its own or, in the first round, to its peers."""
        specs = self.trainer.specs
        last_round = max(self._rounds[spec_number] - 1, 1)
        others = []
        for other in sorted(self.tried):
            is_alike = specs[other].reads_text == specs[spec_number].reads_text
            if other != spec_number and is_alike and self._rounds[other] <= last_round:
                others.append(other)
        if not others:
            return 1.0
        candidates = Candidates.on_folds(self.trainer, [spec_number, *others], self.fold_numbers)
        return candidates.gain_from(np.arange(1 + len(others)) == 0)

    def _has_time_for(self, added: list[int]) -> bool:
        """Whether these specs can be tried, and the dearest of them finished if it wins."""
        trial_work = len(self.fold_numbers) * sum(map(self._work, added))
        dearest = max(added, key=self._work)
        others = [number for number in self.winners if number != self._predecessors[dearest]]
        return self._fits(trial_work + self._work_to_finish([*others, dearest]))

    def _work_to_finish(self, spec_numbers: list[int]) -> float:
        trainer = self.trainer
        harder_folds = sum(map(trainer.share_of_steps, trainer.harder_fold_numbers))
        work = 0.0
        for spec_number in spec_numbers:
            other_folds = len(trainer.fold_numbers) - len(self.fold_numbers) if spec_number else 0
            work += self._work(spec_number) * (other_folds + harder_folds)
        return work

    def _fits(self, work: float) -> bool:
        """Whether this much more work ends within any time budget, at the speed so far."""
        trainer = self.trainer
        budget = trainer.plan.request.time
        if not budget:
            return True
        now = trainer.supervisor.clock.seconds
        work_done = sum(self._work(spec_number) for spec_number, _ in trainer.trained)
        work_done += self._dropped_work
        end = now + (now - self._start) * work / work_done + trainer.closing_seconds
        return end <= (1 - _SPARE_SHARE) * budget

    def _work(self, spec_number: int) -> float:
        return self.trainer.specs[spec_number].work(self.trainer.dataset.first_train.encoded.width)


def _round(plan: Plan, spec_number: int) -> int:
    """A design's repeats with other seeds come after all the designs."""
    repeat = plan.repeat_number(spec_number)
    if repeat:
        return LAST_ROUND + repeat
    return PORTFOLIO[plan.designs[spec_number]].round


def _predecessor(designs: tuple[str, ...], spec_number: int) -> int | None:
    """The latest earlier spec of the same design, or else the first of the one that it follows."""
    earlier = designs[:spec_number]
    if designs[spec_number] in earlier:
        return max(place for place, design in enumerate(earlier) if design == designs[spec_number])
    if spec_number and PORTFOLIO[designs[spec_number]].follows in earlier:
        return earlier.index(PORTFOLIO[designs[spec_number]].follows)
    return None
