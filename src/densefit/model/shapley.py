"""Each column's effect on each row's answer, as Shapley values.

A row's answer is compared with the mean answer for the model's background rows. A column's effect
is what swapping its value in changes, averaged over the orders in which columns can be swapped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from densefit.data.raw_dataset import Inputs
from densefit.data.spelling import as_text
from densefit.features.tables.words import Rows, numbers_of, with_blank_texts, with_numbers
from densefit.model.record import ModelRecord
from densefit.model.walks import Walk, Walker
from densefit.support import limits
from densefit.support.arrays import slices, take_rows
from densefit.support.errors import DensefitError, listing
from densefit.support.thread_pool import open_thread_pool
from densefit.targets.target import Answers

_MOST_COLUMNS_FOR_EXACT = 6
_SWAPS = 20  # For each background row and direction, unless there are more columns.
_FEW_COLUMNS = 24  # Up to here, scoring each step afresh is quicker than carrying sums along.
_NUMBERS_AT_ONCE = 1_000_000
_LEADING = 3


@dataclass(frozen=True)
class Explanation:
    """For each row, `baseline + effects.sum(axis=1)` is `answer`."""

    columns: list[str]
    values: np.ndarray  # As the input has them, with a column for each of `columns`.
    effects: np.ndarray  # In the same shape.
    explained: np.ndarray  # Which number of the answer, such as "p_yes" or "prediction".
    baseline: np.ndarray
    answer: np.ndarray
    background: dict[str, list[str]]  # The rows whose mean answer is the baseline.

    @property
    def importances(self) -> dict[str, float]:
        """Each column's mean effect, whatever its sign; the largest first."""
        sizes = np.abs(self.effects).mean(axis=0).tolist()
        return dict(sorted(zip(self.columns, sizes), key=lambda pair: -pair[1]))

    def as_answers(self) -> Answers:
        rows, names = np.arange(len(self.effects)), np.array(self.columns, object)
        ranked, columns = np.argsort(-np.abs(self.effects), axis=1, kind="stable"), {}
        for rank, places in enumerate(ranked.T[:_LEADING], start=1):
            columns[f"reason_{rank}"] = names[places]
            columns[f"value_{rank}"] = self.values[rows, places]
            columns[f"effect_{rank}"] = self.effects[rows, places]
        headers = {name: f"effect_of_{name}" for name in self.columns}
        columns |= {"explained": self.explained, "baseline": self.baseline}
        return Answers(columns | dict(zip(headers.values(), self.effects.T)), {"effects": headers})


def explain(
    record: ModelRecord, score: Callable[[Rows], np.ndarray], rows: Rows, taken: Inputs, of: object
) -> Explanation:
    schema, target, background = record.schema, record.target, record.background
    if background is None or not schema.is_explainable:
        most = limits.EXPLAINED_COLUMNS.most
        raise DensefitError(f"reasons need a model of columns, {most:,} at most, not of images")
    names = list(target.output_names)[: len(target.quantity_names)]
    if of is not None and as_text(of) not in names:
        raise DensefitError(f"of is {of!r}, but the model answers for {listing(names)}")
    rows, count = with_blank_texts(rows), rows.shape[0]
    outputs, answers = np.empty(count, int), np.empty(count)
    for piece in _pieces(count, target.width):
        scores = score(rows[piece])
        outputs[piece] = target.leading_outputs(scores) if of is None else names.index(as_text(of))
        answers[piece] = target.quantities(scores)[np.arange(len(scores)), outputs[piece]]
    game = _Game(record, score, rows, outputs)
    effects = game.exact if rows.shape[1] <= _MOST_COLUMNS_FOR_EXACT else game.sampled
    return Explanation(
        schema.column_names,
        schema.as_written(taken),
        effects(background),
        np.array(target.quantity_names, object)[outputs],
        target.quantities(score(with_numbers(rows, background))).mean(axis=0)[outputs],
        answers,
        {name: schema.spell(n, background[:, n]) for n, name in enumerate(schema.column_names)},
    )


@dataclass(frozen=True)
class _Game:
    """The cooperative game whose players are the columns, and whose payoff is a row's answer."""

    record: ModelRecord
    score: Callable[[Rows], np.ndarray]
    rows: Rows
    outputs: np.ndarray  # For each row, which of the target's quantities is explained.

    def exact(self, background: np.ndarray) -> np.ndarray:
        """Shapley values by their definition, from every subset of the columns."""
        count, width = self.rows.shape
        is_own = np.arange(2**width)[:, None] >> np.arange(width) & 1 == 1
        shares = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
        weights = np.where(is_own, 1, -1) * shares[is_own.sum(axis=1, keepdims=True) - is_own]
        effects = np.zeros((count, width))
        for piece in _pieces(count, len(is_own) * max(width, self.record.target.width)):
            for other in background:
                mixed = np.where(is_own, self._cells(piece)[:, None], other)
                # A swap of equal values changes nothing, and is common among categories.
                bits, is_new = mixed.view(np.uint64), np.ones(mixed.shape[:2], bool)
                is_new[:, 1:] = (bits[:, 1:] != bits[:, :-1]).any(axis=2)
                scores = self.score(with_numbers(self.rows, mixed[is_new]))
                effects[piece] += self._payoffs(piece, scores, is_new) @ weights
        return effects / len(background)

    def sampled(self, background: np.ndarray) -> np.ndarray:
        """Shapley values from a few orders of the columns, which are the same for every row.

        Each order is walked there and back. Such antithetic sampling is exact for the effects of
        single columns and of pairs.
        """
        (count, width), members = self.rows.shape, self.record.members
        random, repeats = np.random.default_rng(0), max(1, _SWAPS // width)
        orders = [(row, random.permutation(width)) for row in background.repeat(repeats, axis=0)]
        effects = np.zeros((count, width))

        def add_effects(score_steps: Callable[[Walk], np.ndarray], piece: slice) -> None:
            for other, turns in orders:
                walk = Walk(self._cells(piece), other, turns)
                changes = np.diff(self._payoffs(piece, score_steps(walk), walk.is_new), axis=1)
                effects[piece] += (changes[:, turns] - changes[:, turns + width]) / 2

        if width > _FEW_COLUMNS and all(map(Walker.suits, members)):
            walkers = [Walker(member, self.rows) for member in members]
            pieces = _pieces(count, max(walker.numbers_per_row for walker in walkers))
            with open_thread_pool() as pool:
                pool.map(partial(add_effects, partial(self._carried_scores, walkers)), pieces)
        else:
            for piece in _pieces(count, (2 * width + 1) * max(width, self.record.target.width)):
                add_effects(self._fresh_scores, piece)
        return effects / len(orders)

    def _carried_scores(self, walkers: list[Walker], walk: Walk) -> np.ndarray:
        weights = np.array([member.weight for member in self.record.members])
        scores = (weight * walker.scores(walk) for weight, walker in zip(weights, walkers))
        return sum(scores) / weights.sum()

    def _fresh_scores(self, walk: Walk) -> np.ndarray:
        mixed = walk.mixtures(np.arange(walk.swap_count + 1))
        return self.score(with_numbers(self.rows, mixed[walk.is_new]))

    def _cells(self, piece: slice) -> np.ndarray:
        return np.ascontiguousarray(take_rows(numbers_of(self.rows), piece), np.float64)

    def _payoffs(self, piece: slice, scores: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """The answer for each row's mixtures, from the scores of those that `is_new` marks."""
        places = np.cumsum(is_new).reshape(is_new.shape) - 1
        return self.record.target.quantities(scores)[places, self.outputs[piece, None]]


def _pieces(count: int, numbers_per_row: int) -> list[slice]:
    return slices(count, max(1, _NUMBERS_AT_ONCE // numbers_per_row))
