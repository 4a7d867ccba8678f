"""Each column's effect on each row's answer, as Shapley values.

A row's answer is compared with the mean answer for the model's background rows. A column's effect
is what swapping its value in changes, averaged over the orders in which columns can be swapped.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.data.dataset import Inputs
from densefit.data.spelling import as_text
from densefit.features.form import Form
from densefit.features.tables.words import (
    BLANK_TEXT,
    Rows,
    numbers_of,
    with_blank_texts,
    with_numbers,
)
from densefit.model.record import ModelRecord
from densefit.support import limits
from densefit.support.arrays import slices, take_rows
from densefit.support.errors import DensefitError, listing
from densefit.targets.target import Answers

_BACKGROUND_ROWS = 12
_MOST_COLUMNS_FOR_EXACT = 6
_SWAPS = 20  # For each background row and direction, unless there are more columns.
_CELLS_AT_ONCE = 2_000_000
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
    form, target, background = record.form, record.target, record.background
    if background is None or not form.is_explainable:
        most = limits.EXPLAINED_COLUMNS.most
        raise DensefitError(f"reasons need a model of columns, {most:,} at most, not of images")
    rows = with_blank_texts(rows)
    scores, names = score(rows), list(target.output_names)[: len(target.quantity_names)]
    if of is not None and as_text(of) not in names:
        raise DensefitError(f"of is {of!r}, but the model answers for {listing(names)}")
    outputs = target.leading_outputs(scores)
    outputs = outputs if of is None else np.full_like(outputs, names.index(as_text(of)))

    def answer(mixed: Rows) -> np.ndarray:
        return target.quantities(score(mixed))

    return Explanation(
        form.column_names,
        form.as_written(taken),
        shapley_values(answer, rows, outputs, background),
        np.array(target.quantity_names, object)[outputs],
        answer(with_numbers(rows, background)).mean(axis=0)[outputs],
        target.quantities(scores)[np.arange(len(outputs)), outputs],
        {name: form.spell(n, background[:, n]) for n, name in enumerate(form.column_names)},
    )


def draw_background(
    form: Form, rows: Rows, chosen: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> np.ndarray | None:
    """Each column's quantiles, shuffled apart from the others, so that no real row is stored."""
    if not form.is_explainable:
        return None
    sample = take_rows(numbers_of(rows), chosen[:: len(chosen) // 4000 + 1])
    ordered = np.sort(sample, axis=0).astype(np.float64)
    ordered[:, list(getattr(rows, "bags", ()))] = BLANK_TEXT
    places = ((np.arange(_BACKGROUND_ROWS) + 0.5) / _BACKGROUND_ROWS * len(ordered)).astype(int)
    return np.random.default_rng(0).permuted(ordered[places], axis=0)


class _Mixture(NamedTuple):
    """Mixtures of a row with a background row. Effects are `weights` times their answers."""

    is_own: np.ndarray
    weights: np.ndarray


def shapley_values(
    answer: Callable[[Rows], np.ndarray], rows: Rows, outputs: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """`answer` gives a row of quantities, and `outputs` picks one for each of the rows."""
    count, width = rows.shape
    effects = np.zeros((count, width))
    for other, (is_own, weights) in zip(background, _mixtures(width)):
        for piece in slices(count, max(1, _CELLS_AT_ONCE // is_own.size)):
            mixed = np.where(is_own, take_rows(numbers_of(rows), piece)[:, None], other)
            # A swap of equal values changes nothing, and is common among categories.
            bits, is_new = mixed.view(np.uint64), np.ones(mixed.shape[:2], bool)
            is_new[:, 1:] = (bits[:, 1:] != bits[:, :-1]).any(axis=2)
            found = answer(with_numbers(rows, mixed[is_new]))
            places = np.cumsum(is_new).reshape(is_new.shape) - 1
            effects[piece] += found[places, outputs[piece, None]] @ weights
    return effects / len(background)


def _mixtures(width: int) -> Iterator[_Mixture]:
    """One set for each background row in turn. They are the same for every row explained."""
    random = np.random.default_rng(0)
    while True:
        if width <= _MOST_COLUMNS_FOR_EXACT:
            yield _all_subsets(width)
            continue
        orders = [random.permutation(width) for _ in range(max(1, _SWAPS // width))]
        is_own, weights = zip(*map(_there_and_back, orders))
        yield _Mixture(np.vstack(is_own), np.vstack(weights) / len(orders))


def _all_subsets(width: int) -> _Mixture:
    is_own = np.arange(2**width)[:, None] >> np.arange(width) & 1 == 1
    shares = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
    others = is_own.sum(axis=1, keepdims=True) - is_own
    return _Mixture(is_own, np.where(is_own, 1, -1) * shares[others])


def _there_and_back(turns: np.ndarray) -> _Mixture:
    """Swap the columns in by their turns, then out. That is exact for effects of pairs."""
    steps = np.arange(2 * len(turns) + 1)[:, None]
    is_own = (turns < steps) & (steps <= turns + len(turns))
    changes = np.diff(is_own.astype(float), axis=0, prepend=0, append=0)
    return _Mixture(is_own, (changes[:-1] - changes[1:]) / 2)
