"""Each column's effect on each row's answer, as Shapley values.

A row's answer is compared with the mean answer for some background rows, which are the model's own
or the user's. A column's effect is the change in the answer when the row's cell replaces the
background's, averaged over the orders in which the columns can be swapped. With few columns every
order counts, and otherwise a sample.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from densefit.data.raw_dataset import Inputs
from densefit.data.spelling import as_text
from densefit.features.encoded import Encoded
from densefit.features.rows import relative_exposures
from densefit.features.tables.columns import UNSEEN
from densefit.model.explanation import Explanation
from densefit.model.swaps import IncrementalMember, SwapSequence
from densefit.support import limits
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, listing
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.classifier import Classifier, with_new_value_confidence
from densefit.tasks.quantities import leading_quantities

if TYPE_CHECKING:
    from densefit.model.predictor import Predictor

_MOST_COLUMNS_FOR_EXACT = 6
_SWAPS = 20  # Each background row gets as many orders as fit in so many swaps, and at least one.
_FEWEST_STARTS = 12  # A background of fewer rows gets as many orders in all as one of so many.
_FEW_COLUMNS = 24  # Up to here, running each step from scratch is quicker than incrementally.
_NUMBERS_AT_ONCE = 1_000_000


def explain(
    predictor: "Predictor",
    rows: Encoded,
    inputs: Inputs,
    of: object = None,
    reference_group: Encoded | None = None,
) -> Explanation:
    """Explain `rows`, which were encoded from `inputs`, for the quantity `of` or the usual one.

    Any `reference_group` takes the place of the model's own background.
    """
    refuse_unexplainable(predictor)
    schema = predictor.schema
    task = predictor.task
    background = predictor.background
    if reference_group is not None:
        background = np.ascontiguousarray(reference_group.cells(), np.float64)
        # A mixture may have the text of either row, so the terms of both are needed.
        rows = Encoded.concatenate([rows, reference_group])[: len(rows)]
    assert background is not None
    asked = None if of is None else _place_of_quantity(predictor, of)
    rows = rows.with_blank_texts()
    baselines = task.quantities(predictor.outputs(rows.with_cells(background))).mean(axis=0)

    explained = np.empty(len(rows), int)
    answers = np.empty(len(rows))
    is_predicted = np.empty(len(rows), bool)
    for piece in _pieces(len(rows), task.width):
        outputs = predictor.outputs(rows[piece])
        explained[piece] = leading_quantities(task, outputs) if asked is None else asked
        quantities = task.quantities(outputs)
        if isinstance(task, Classifier):
            predicted = task.is_predicted(outputs)
        else:  # A number counts as predicted if it is above its baseline.
            predicted = quantities >= baselines
        places = np.arange(len(outputs)), explained[piece]
        answers[piece] = quantities[places]
        is_predicted[piece] = predicted[places]

    game = _Game(predictor, rows, explained)
    if rows.width <= _MOST_COLUMNS_FOR_EXACT:
        effects = game.exact(background)
    else:
        effects = game.sampled(background)
    return Explanation(
        columns=schema.column_names,
        values=schema.as_written(inputs),
        effects=effects,
        explained=np.array(task.quantity_names, object)[explained],
        baseline=baselines[explained],
        answer=answers,
        direction=np.where(is_predicted, 1, -1),
        background={
            name: schema.spell(place, background[:, place])
            for place, name in enumerate(schema.column_names)
        },
        kinds=schema.kinds_by_column,
        encoded=np.array(rows.cells(), np.float64),
    )


def refuse_unexplainable(predictor: "Predictor") -> None:
    if predictor.background is None or not predictor.schema.is_explainable:
        most = limits.EXPLAINED_COLUMNS.most
        raise DensefitError(
            f"explanations need a model of columns, {most:,} at most, not of images"
        )


def _place_of_quantity(predictor: "Predictor", of: object) -> int:
    """Where the class, label or target that the user named is among the task's quantities."""
    task = predictor.task
    names = list(task.output_names)[: len(task.quantity_names)]
    if names == [""]:
        if not predictor.schema.targets:
            return 0  # The target is one number that came as an array, so any name will do.
        names = list(predictor.schema.targets)
    if as_text(of) not in names:
        raise DensefitError(f"of is {of!r}, but the model answers for {listing(names)}")
    return names.index(as_text(of))


@dataclass(frozen=True)
class _Game:
    """The cooperative game whose players are the columns, and whose payoff is a row's answer."""

    predictor: "Predictor"
    rows: Encoded
    explained: np.ndarray  # For each row, which of the task's quantities is the payoff.

    def exact(self, background: np.ndarray) -> np.ndarray:
        """Shapley values by their definition, from every subset of the columns."""
        count, width = self.rows.shape
        # A subset takes the columns of its number's bits from the explained row, and the rest from
        # the background.
        subsets = np.arange(2**width)[:, None]
        is_in = (subsets >> np.arange(width)) & 1 == 1
        shares = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
        other_columns = is_in.sum(axis=1, keepdims=True) - is_in
        weights = np.where(is_in, 1, -1) * shares[other_columns]

        effects = np.zeros((count, width))
        for piece in _pieces(count, len(subsets) * max(width, self.predictor.task.width)):
            for background_row in background:
                mixtures = np.where(is_in, self._cells(piece)[:, None], background_row)
                # A swap of equal values changes nothing, and is common among categories.
                bits = mixtures.view(np.uint64)
                is_new = np.ones(mixtures.shape[:2], bool)
                is_new[:, 1:] = (bits[:, 1:] != bits[:, :-1]).any(axis=2)
                outputs = self.predictor.outputs(self.rows.with_cells(mixtures[is_new]))
                effects[piece] += self._payoffs(piece, outputs, is_new) @ weights
        return effects / len(background)

    def sampled(self, background: np.ndarray) -> np.ndarray:
        """Shapley values from a few orders of the columns, which are the same for every row.

        In each order, the row's cells are swapped in and then swapped out, which is the same as
        swapping them in in reverse. Such antithetic sampling is exact for the effects of single
        columns and of pairs.
        """
        count, width = self.rows.shape
        random = np.random.default_rng(0)
        repeats = max(1, _SWAPS // width) * math.ceil(_FEWEST_STARTS / len(background))
        starts = background.repeat(repeats, axis=0)
        orders = [random.permutation(width) for _ in starts]
        effects = np.zeros((count, width))

        def add_effects(step_outputs: Callable[[SwapSequence], np.ndarray], piece: slice) -> None:
            for background_row, ranks in zip(starts, orders):
                swaps = SwapSequence(self._cells(piece), background_row, ranks)
                payoffs = self._payoffs(piece, step_outputs(swaps), swaps.is_new)
                changes = np.diff(payoffs, axis=1)
                effects[piece] += (changes[:, ranks] - changes[:, ranks + width]) / 2

        if self._is_incremental():
            members = [IncrementalMember(member, self.rows) for member in self.predictor.members]
            step_outputs = partial(self._incremental_outputs, members)
            pieces = _pieces(count, max(member.numbers_per_row for member in members))
            with open_thread_pool() as pool:
                pool.map(partial(add_effects, step_outputs), pieces)
        else:
            for piece in _pieces(count, (2 * width + 1) * max(width, self.predictor.task.width)):
                add_effects(self._fresh_outputs, piece)
        return effects / len(orders)

    def _is_incremental(self) -> bool:
        """Whether it is both possible and quicker to update the first layer from step to step."""
        if self.rows.width <= _FEW_COLUMNS:
            return False
        if relative_exposures(self.predictor.task, self.rows, np.arange(0)) is not None:
            return False  # An exposure reaches the answer without passing through the first layer.
        return all(IncrementalMember.suits(member) for member in self.predictor.members)

    def _incremental_outputs(
        self, members: list[IncrementalMember], swaps: SwapSequence
    ) -> np.ndarray:
        weights = np.array([member.weight for member in self.predictor.members])
        pairs = zip(weights / weights.sum(), members)
        outputs = np.asarray(sum(share * member.outputs(swaps) for share, member in pairs))
        task = self.predictor.task
        if task.new_value_column is None:
            return outputs
        codes = swaps.column(task.new_value_column)[swaps.is_new]
        return with_new_value_confidence(task, outputs, codes == UNSEEN)

    def _fresh_outputs(self, swaps: SwapSequence) -> np.ndarray:
        mixtures = swaps.mixtures(np.arange(swaps.swap_count + 1))
        return self.predictor.outputs(self.rows.with_cells(mixtures[swaps.is_new]))

    def _cells(self, piece: slice) -> np.ndarray:
        return np.ascontiguousarray(self.rows.cells(piece), np.float64)

    def _payoffs(self, piece: slice, outputs: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """The answer for each row's mixtures, from the outputs of those that `is_new` marks."""
        places = np.cumsum(is_new).reshape(is_new.shape) - 1
        return self.predictor.task.quantities(outputs)[places, self.explained[piece, None]]


def _pieces(count: int, numbers_per_row: int) -> list[slice]:
    """Runs of rows that are short enough for the working memory to stay small."""
    return slices(count, max(1, _NUMBERS_AT_ONCE // numbers_per_row))
