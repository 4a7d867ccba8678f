"""Each column's effect on each row's answer, as Shapley values.

A row's answer is compared with the mean answer for the model's background rows. A column's effect
is the change in the answer when the row's cell replaces the background's, averaged over the orders
in which the columns can be swapped. With few columns every order counts, and otherwise a sample.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from densefit.data.raw_dataset import Inputs
from densefit.data.spelling import as_text
from densefit.features.encoded import Encoded
from densefit.features.tables.columns import UNSEEN
from densefit.model.ensemble_scoring import Ensemble
from densefit.model.explanation import Explanation
from densefit.model.incremental_scoring import IncrementalScorer, SwapSequence
from densefit.model.record import ModelRecord
from densefit.support import limits
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, listing
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.task import Task

_MOST_COLUMNS_FOR_EXACT = 6
_SWAPS = 20  # Each background row gets as many orders as fit in so many swaps, and at least one.
_FEW_COLUMNS = 24  # Up to here, scoring each step from scratch is quicker than incrementally.
_NUMBERS_AT_ONCE = 1_000_000


def explain(
    record: ModelRecord, ensemble: Ensemble, rows: Encoded, inputs: Inputs, of: object
) -> Explanation:
    """Explain `rows`, which were encoded from `inputs`, for the output `of` or the leading one."""
    schema, target, background = record.schema, record.target, record.background
    if background is None or not schema.is_explainable:
        most = limits.EXPLAINED_COLUMNS.most
        raise DensefitError(
            f"explanations need a model of columns, {most:,} at most, not of images"
        )
    names = list(target.output_names)[: len(target.quantity_names)]
    if names == [""]:  # The target is one number, whose name is unknown if it came as an array.
        names = list(schema.targets) or [as_text(of)]
    if of is not None and as_text(of) not in names:
        raise DensefitError(f"of is {of!r}, but the model answers for {listing(names)}")
    rows, count = rows.with_blank_texts(), len(rows)
    baselines = target.quantities(ensemble.scores(rows.with_cells(background))).mean(axis=0)
    outputs, answers, is_up = np.empty(count, int), np.empty(count), np.empty(count, bool)
    for piece in _pieces(count, target.width):
        scores = ensemble.scores(rows[piece])
        outputs[piece] = target.leading_outputs(scores) if of is None else names.index(as_text(of))
        quantities, chosen = target.quantities(scores), target.chosen_outputs(scores)
        places = np.arange(len(scores)), outputs[piece]
        answers[piece] = quantities[places]
        is_up[piece] = (quantities >= baselines if chosen is None else chosen)[places]
    game = _Game(target, ensemble, rows, outputs)
    effects = game.exact if rows.width <= _MOST_COLUMNS_FOR_EXACT else game.sampled
    return Explanation(
        schema.column_names,
        schema.as_written(inputs),
        effects(background),
        np.array(target.quantity_names, object)[outputs],
        baselines[outputs],
        answers,
        np.where(is_up, 1, -1),
        {name: schema.spell(n, background[:, n]) for n, name in enumerate(schema.column_names)},
        schema.kinds_by_column,
        np.array(rows.cells(), np.float64),
    )


@dataclass(frozen=True)
class _Game:
    """The cooperative game whose players are the columns, and whose payoff is a row's answer."""

    target: Task
    ensemble: Ensemble
    rows: Encoded
    outputs: np.ndarray  # For each row, which of the target's quantities is explained.

    def exact(self, background: np.ndarray) -> np.ndarray:
        """Shapley values by their definition, from every subset of the columns."""
        count, width = self.rows.shape
        # Each subset takes its columns from the explained row, and the rest from the background.
        is_in = np.arange(2**width)[:, None] >> np.arange(width) & 1 == 1
        shares = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
        weights = np.where(is_in, 1, -1) * shares[is_in.sum(axis=1, keepdims=True) - is_in]
        effects = np.zeros((count, width))
        for piece in _pieces(count, len(is_in) * max(width, self.target.width)):
            for other in background:
                mixed = np.where(is_in, self._cells(piece)[:, None], other)
                # A swap of equal values changes nothing, and is common among categories.
                bits, is_new = mixed.view(np.uint64), np.ones(mixed.shape[:2], bool)
                is_new[:, 1:] = (bits[:, 1:] != bits[:, :-1]).any(axis=2)
                scores = self.ensemble.scores(self.rows.with_cells(mixed[is_new]))
                effects[piece] += self._payoffs(piece, scores, is_new) @ weights
        return effects / len(background)

    def sampled(self, background: np.ndarray) -> np.ndarray:
        """Shapley values from a few orders of the columns, which are the same for every row.

        In each order, the row's cells are swapped in and then swapped out, which is the same as
        swapping them in in reverse. Such antithetic sampling is exact for the effects of single
        columns and of pairs.
        """
        count, width = self.rows.shape
        random, repeats = np.random.default_rng(0), max(1, _SWAPS // width)
        orders = [(row, random.permutation(width)) for row in background.repeat(repeats, axis=0)]
        effects = np.zeros((count, width))

        def add_effects(score_steps: Callable[[SwapSequence], np.ndarray], piece: slice) -> None:
            for other, ranks in orders:
                swaps = SwapSequence(self._cells(piece), other, ranks)
                changes = np.diff(self._payoffs(piece, score_steps(swaps), swaps.is_new), axis=1)
                effects[piece] += (changes[:, ranks] - changes[:, ranks + width]) / 2

        # An exposure reaches the answer without passing through the first layer.
        is_incremental = (
            width > _FEW_COLUMNS and self.target.exposures(self.rows, np.arange(0)) is None
        )
        if is_incremental and all(map(IncrementalScorer.suits, self.ensemble.scorers)):
            scorers = [IncrementalScorer(each, self.rows) for each in self.ensemble.scorers]
            pieces = _pieces(count, max(each.numbers_per_row for each in scorers))
            with open_thread_pool() as pool:
                pool.map(partial(add_effects, partial(self._incremental_scores, scorers)), pieces)
        else:
            for piece in _pieces(count, (2 * width + 1) * max(width, self.target.width)):
                add_effects(self._fresh_scores, piece)
        return effects / len(orders)

    def _incremental_scores(
        self, scorers: list[IncrementalScorer], swaps: SwapSequence
    ) -> np.ndarray:
        scores = (share * each.scores(swaps) for share, each in zip(self.ensemble.shares, scorers))
        total = np.asarray(sum(scores))
        column = self.target.new_value_column
        if column is None:
            return total
        return self.target.for_new_values(total, swaps.column(column)[swaps.is_new] == UNSEEN)

    def _fresh_scores(self, swaps: SwapSequence) -> np.ndarray:
        mixed = swaps.mixtures(np.arange(swaps.swap_count + 1))
        return self.ensemble.scores(self.rows.with_cells(mixed[swaps.is_new]))

    def _cells(self, piece: slice) -> np.ndarray:
        return np.ascontiguousarray(self.rows.cells(piece), np.float64)

    def _payoffs(self, piece: slice, scores: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """The answer for each row's mixtures, from the scores of those that `is_new` marks."""
        places = np.cumsum(is_new).reshape(is_new.shape) - 1
        return self.target.quantities(scores)[places, self.outputs[piece, None]]


def _pieces(count: int, numbers_per_row: int) -> list[slice]:
    """Runs of rows that are short enough for the working memory to stay small."""
    return slices(count, max(1, _NUMBERS_AT_ONCE // numbers_per_row))
