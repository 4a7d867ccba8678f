"""Trying a portfolio's specs on a few folds, to find those that are worth training on all of them.

The specs are tried in rounds. The first round has the brief designs. A spec of a later round
follows one of the round before, and is tried only if that one lowered the ensemble's loss enough.

Whether a spec is tried depends only on the rounds before its own. So a run that a time budget cut
short can be repeated, from the list of the specs that it did try.
"""

from itertools import product

import numpy as np

from densefit.training.recipes.portfolio import PORTFOLIO
from densefit.training.selection import Candidates
from densefit.training.trainer import Trainer

_FEWEST_TRIAL_FOLDS = 2
_SPARE_SHARE = 0.03  # Of a time budget, since the work to come is only estimated.


class Trials:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.folds = trainer.folds[: max(_FEWEST_TRIAL_FOLDS, len(trainer.folds) // 3)]
        self.tried = [0]
        self.winners = [0]  # Those that an ensemble of the tried specs would use, and the first.
        self._start = trainer.supervisor.clock.seconds
        self._gains: dict[int, float] = {}

        designs = trainer.plan.designs
        self._predecessors = [_predecessor(designs, spec) for spec in range(len(designs))]
        self._rounds: list[int] = []  # Of each spec.
        for predecessor in self._predecessors:
            self._rounds.append(0 if predecessor is None else self._rounds[predecessor] + 1)

    def run(self) -> None:
        trainer = self.trainer
        first_networks = [(0, fold) for fold in trainer.folds]
        if trainer.plan.request.time:  # These show how long the others will take.
            trainer.train(first_networks)
        for round_number in range(max(self._rounds) + 1):
            added: list[int] = []
            for spec in range(1, len(self._rounds)):
                is_wanted = self._rounds[spec] == round_number and self._is_worth_trying(spec)
                if is_wanted and self._has_time_for([*added, spec]):
                    added.append(spec)
            trainer.train([*first_networks, *product(added, self.folds)])
            if trainer.is_stopping:
                self.tried += added
                return
            self._admit(added)

    def _admit(self, added: list[int]) -> None:
        """Let these specs compete, without the last ones if there is no time to finish them."""
        while added:
            winners = self._winners_among(sorted(self.tried + added))
            if self._fits(self._work_to_finish(winners)):
                self.tried += added
                self.winners = winners
                return
            dropped = added.pop()
            for fold in self.folds:
                del self.trainer.trained[dropped, fold]

    def _winners_among(self, specs: list[int]) -> list[int]:
        """Specs that read the text are judged apart, since weighing may drop them all together."""
        winners = {0}
        for reads_text in (True, False):
            alike = [spec for spec in specs if self.trainer.specs[spec].reads_text == reads_text]
            if alike:
                candidates = Candidates.on_folds(self.trainer, alike, self.folds)
                weights = candidates.select(np.zeros(len(alike)))
                winners.update(alike[place] for place in np.flatnonzero(weights))
        return sorted(winners)

    def _is_worth_trying(self, spec: int) -> bool:
        predecessor = self._predecessors[spec]
        if predecessor is None:
            return True
        if predecessor not in self.tried:
            return False
        designs = self.trainer.plan.designs
        if designs[predecessor] == designs[spec]:  # It repeats a design with other seeds.
            return predecessor in self.winners
        if predecessor not in self._gains:
            self._gains[predecessor] = self._gain_from(predecessor)
        return self._gains[predecessor] > PORTFOLIO[designs[spec]].least_gain

    def _gain_from(self, spec: int) -> float:
        """How much it adds to the rounds before its own or, in the first round, to its peers."""
        specs = self.trainer.specs
        last_round = max(self._rounds[spec] - 1, 0)
        others = []
        for other in sorted(self.tried):
            is_alike = specs[other].reads_text == specs[spec].reads_text
            if other != spec and is_alike and self._rounds[other] <= last_round:
                others.append(other)
        if not others:
            return 1.0
        candidates = Candidates.on_folds(self.trainer, [spec, *others], self.folds)
        return candidates.gain_from(np.arange(1 + len(others)) == 0)

    def _has_time_for(self, added: list[int]) -> bool:
        """Whether these specs can be tried, and the dearest of them finished if it wins."""
        trial_work = len(self.folds) * sum(map(self._work, added))
        dearest = max(added, key=self._work)
        others = [spec for spec in self.winners if spec != self._predecessors[dearest]]
        return self._fits(trial_work + self._work_to_finish([*others, dearest]))

    def _work_to_finish(self, specs: list[int]) -> float:
        trainer = self.trainer
        harder_folds = sum(map(trainer.share_of_steps, trainer.harder_folds))
        work = 0.0
        for spec in specs:
            other_folds = len(trainer.folds) - len(self.folds) if spec else 0
            work += self._work(spec) * (other_folds + harder_folds)
        return work

    def _fits(self, work: float) -> bool:
        """Whether this much more work ends within any time budget, at the speed so far."""
        trainer = self.trainer
        budget = trainer.plan.request.time
        if not budget:
            return True
        now = trainer.supervisor.clock.seconds
        work_done = sum(self._work(spec) for spec, _ in trainer.trained)
        end = now + (now - self._start) * work / work_done + trainer.closing_seconds
        return end <= (1 - _SPARE_SHARE) * budget

    def _work(self, spec: int) -> float:
        return self.trainer.specs[spec].work(self.trainer.dataset.first_train.encoded.width)


def _predecessor(designs: tuple[str, ...], spec: int) -> int | None:
    """The latest earlier spec of the same design, or else the first of the one that it follows."""
    earlier = designs[:spec]
    if designs[spec] in earlier:
        return max(place for place, design in enumerate(earlier) if design == designs[spec])
    if spec and PORTFOLIO[designs[spec]].follows in earlier:
        return earlier.index(PORTFOLIO[designs[spec]].follows)
    return None
