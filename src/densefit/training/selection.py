"""Weighing the members of an ensemble by their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from densefit.tasks.task import Task
from densefit.training.splits.dataset import Rows

_ROUNDS = 10
_MOST_SCORES = 60_000
# A member must lower the loss by this share, and by a further share for each of its megabytes.
_LEAST_GAIN, _GAIN_PER_MEGABYTE = 0.0005, 0.002
# The required gain is capped. Many categories make every member large, and such a table would
# otherwise keep only one.
_MAX_REQUIRED_GAIN = 0.003
# Reading a text multiplies the file's size, and a member that does may help merely by differing.
# The text must therefore lower the loss by this share, and by as much as so many rows add to it.
_LEAST_GAIN_FROM_TEXT, _ROWS_GAINED_BY_CHANCE = 0.01, 5
# A few blocks of time are weak evidence, and other weights suit the period of training less well.
_LEAST_GAIN_ON_LATER_ROWS = 0.2
_SHARES_TO_TRY = (0.15, 0.3, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Candidates:
    """Several specs' scores for the same held-out rows, each divided by its own temperature."""

    scores: np.ndarray
    temperatures: np.ndarray
    rows: Rows
    target: Task

    @classmethod
    def of(cls, scores: Sequence[np.ndarray], held_out: Rows, target: Task) -> Self:
        some = slice(None, None, scores[0].size // _MOST_SCORES + 1)
        chosen, rows = np.array([each[some] for each in scores], np.float64), held_out[some]
        scaled = (target.temperature_scaled(each, rows.labels, rows.weights) for each in chosen)
        temperatures = np.array([each.score_scale or 1.0 for each in scaled])
        return cls(chosen / temperatures[:, None, None], temperatures, rows, target)

    def loss(self, counts: np.ndarray) -> float:
        """The loss of the mean of the scores, in which each spec counts so many times."""
        used = np.flatnonzero(counts)
        mean = np.tensordot(counts[used] / counts.sum(), self.scores[used], 1)
        return self.target.evaluate(mean, self.rows.labels, self.rows.weights).loss

    def promising(self) -> list[int]:
        """The first spec, and each later one that improves on the blend of those before it.

        No spec affects the verdict on an earlier one, so a timed run that stopped partway down the
        portfolio can be repeated.
        """
        singles = np.eye(len(self.scores))
        kept, blend, best = [0], singles[0], self.loss(singles[0])
        for place, single in list(enumerate(singles))[1:]:
            mixes = [(1 - share) * blend + share * single for share in _SHARES_TO_TRY]
            losses = list(map(self.loss, mixes))
            if min(losses) < (1 - _LEAST_GAIN) * best:
                kept, blend, best = [*kept, place], mixes[np.argmin(losses)], min(losses)
        return kept

    def gains_from_text(self, reads_text: np.ndarray) -> bool:
        """Whether the specs that read the text clearly improve on an ensemble of the others."""
        others = replace(
            self, scores=self.scores[~reads_text], temperatures=self.temperatures[~reads_text]
        )
        required = _LEAST_GAIN_FROM_TEXT + _ROWS_GAINED_BY_CHANCE / len(self.rows)
        return self._best_loss() < (1 - required) * others._best_loss()

    def _best_loss(self) -> float:
        weights = self.select(np.zeros(len(self.scores)))
        return self.loss(weights * self.temperatures)

    def select(self, sizes: np.ndarray, size_limit: float = np.inf) -> np.ndarray:
        """A weight on each spec's raw scores, given the bytes that it adds to the model's file.

        This is greedy ensemble selection (Caruana et al. 2004). Each round adds the spec that
        lowers the loss of the average most, and a spec can be added again. One that is never added,
        or that adds too little for its size, gets 0.
        """
        singles, counts = np.eye(len(sizes)), np.zeros(len(sizes))
        size_limit = max(size_limit, sizes.min())
        for _ in range(_ROUNDS):
            fitting = (each for each in counts + singles if sizes @ (each > 0) <= size_limit)
            counts = min(fitting, key=self.loss)
        for place in np.argsort(counts, kind="stable"):
            others = counts * (1 - singles[place])
            worth = min(_LEAST_GAIN + _GAIN_PER_MEGABYTE * sizes[place] / 1e6, _MAX_REQUIRED_GAIN)
            if (
                counts[place]
                and others.any()
                and self.loss(others) < (1 + worth) * self.loss(counts)
            ):
                counts = others
        return counts / counts.sum() / self.temperatures


def weights_for_later_rows(
    scores: list[np.ndarray], rows: Rows, blocks: np.ndarray, usual: np.ndarray, target: Task
) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """Weigh the specs by blocks of later rows, if that clearly beats their `usual` weights.

    Random folds cannot tell which specs extrapolate. Besides the weights from all blocks, this
    returns for each block the weights from the other blocks, which do not flatter its score.
    """

    def weights_from(chosen: np.ndarray) -> np.ndarray:
        candidates = Candidates.of([own[chosen] for own in scores], rows[chosen], target)
        weights = candidates.select(np.zeros(len(scores)))
        return weights / weights.sum()

    def loss(by_block: list[np.ndarray]) -> float:
        blended = np.einsum("rs,sro->ro", np.array(by_block)[blocks], scores)
        return Candidates.of([blended], rows, target).loss(np.ones(1))

    by_block = [weights_from(blocks != block) for block in np.unique(blocks)]
    if loss(by_block) > (1 - _LEAST_GAIN_ON_LATER_ROWS) * loss([usual] * len(by_block)):
        return None
    return weights_from(blocks >= 0), by_block
