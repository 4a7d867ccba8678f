"""Measuring how quickly prediction intervals must widen outside the training data.

A network's answers level off beyond the data, while the true values may carry on their trend. So
each column is swept across its training range, with the other columns held as they are in some
training rows. This gives individual conditional expectation (ICE) curves. The intervals then allow
for the steepest slope and the largest curvature of those curves to continue, and for how far the
network's own answers drift beyond the ends of the range.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from densefit.features.rows import Rows
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Date
from densefit.features.tables.inference import AnyColumn
from densefit.model.predictor import Predictor
from densefit.model.training_range import Extrapolation
from densefit.support import limits
from densefit.support.arrays import slices
from densefit.tasks.labels import mean_filled
from densefit.tasks.numbers import as_numbers
from densefit.tasks.task import DEFAULT_COVERAGE
from densefit.training.profile.ranges import InputRanges

_STEPS = 6  # The number of steps across a column's range.
_SWEEPS = 240  # The number of curves, which is shared among the columns.
_FEWEST_ROWS = 2
_MOST_ROWS = 16
_FEWEST_MEMBERS = 4  # With fewer, their noise would pass for drift.
_ROWS_AT_ONCE = 500  # Too few for the kernels, which training would otherwise have to compile.
_WHOLE_PERIODS_IN_DAYS = (364, 7, 1)  # A year of whole weeks, a week and a day.
# These are safety margins. The true curve may go on steepening, and a network understates the
# curvature near the ends of its data.
_SLOPE_FACTOR = 2.0
_CURVATURE_FACTOR = 5.0
# A change counts as noise up to this many half-widths of an interval, over the root of the rows.
_CHANCE_FACTOR = 8.0
_DRIFT_DISTANCE = 8  # Drift is measured this many spans of a column beyond its ends.


class _Sweep(NamedTuple):
    """The values that one column is given in turn, while the other columns stay as they are."""

    place: int
    values: np.ndarray  # A row for each step, and a column for each sampled row.
    step: float | None = None  # Categories have none.


def fit_extrapolation(
    predictor: Predictor, columns: Sequence[AnyColumn], ranges: InputRanges, trained_on: Rows
) -> Extrapolation:
    """Measure each column's slope, curvature and drift, for each of the model's targets."""
    task = predictor.task
    rows = trained_on.influential()
    width = ranges.edges.shape[1]
    slopes, curvatures, drifts = np.zeros((3, width, task.target_count))
    if width > limits.EXPLAINED_COLUMNS.most:
        # Sweeping so many columns would cost more than training, so each gets an equal share.
        spans = np.ptp(ranges.edges, axis=0)[:, None]
        share = _SLOPE_FACTOR * np.ptp(mean_filled(rows.labels), axis=0) / width**0.5
        np.divide(share, spans, out=slopes, where=spans > 0)
        return Extrapolation(ranges.edges, slopes, curvatures, drifts)

    sample = rows.sample(int(np.clip(_SWEEPS // width, _FEWEST_ROWS, _MOST_ROWS)))
    cells = sample.inputs().astype(np.float64)
    # A wide table needs more curves than there is time for, so fewer of its networks are swept.
    stride = min(width * len(sample) // _SWEEPS, len(predictor.members) // _FEWEST_MEMBERS)
    if stride > 1:
        predictor = replace(predictor, members=predictor.members[::stride])

    # A column with no bearing on the target still moves the answers a little, as the network has
    # fitted some noise. That much is ignored, or such a column would widen the intervals too.
    outputs = predictor.outputs(sample.encoded, sample.index, threads=1)
    numbers = as_numbers(task, "prediction intervals")
    lower, upper = numbers.interval(outputs, DEFAULT_COVERAGE, sample.novelty(task))
    chance = _CHANCE_FACTOR * (upper - lower).mean(axis=0) / 2 / len(rows) ** 0.5

    sweeps = []
    for place, (low, high) in enumerate(ranges.edges.T):
        if place == task.new_value_column:
            continue  # Its new values have intervals of their own, from validation rows.
        column = columns[place] if columns else None
        if isinstance(column, Category) and column.is_closed:
            sweeps.append(_Sweep(place, np.array([cells[:, place], np.full(len(cells), UNSEEN)])))
        elif high > low:
            sweeps.append(_sweep_across(place, low, high, len(cells), isinstance(column, Date)))

    for sweep, answers in zip(sweeps, _answers(predictor, sample, sweeps)):
        place = sweep.place
        if sweep.step is None:
            # An unknown category may act like any of the known ones.
            known, unknown = answers
            drifts[place] = _SLOPE_FACTOR * _largest(np.array([known - unknown]))
        else:
            curves = answers[1:-1]
            slopes[place], curvatures[place] = _steepest(curves, sweep.step, chance)
            drifts[place] = _largest(np.array([answers[0] - curves[0], answers[-1] - curves[-1]]))
    return Extrapolation(ranges.edges, slopes, curvatures, drifts)


def _answers(predictor: Predictor, sample: Rows, sweeps: list[_Sweep]) -> Iterator[np.ndarray]:
    """The answers along each sweep, with the shape (steps, rows, targets)."""
    cells = sample.inputs().astype(np.float64)
    for piece in slices(len(sweeps), _ROWS_AT_ONCE // (_STEPS * len(cells))):
        ends = np.cumsum([len(sweep.values) for sweep in sweeps[piece]])
        changed = np.tile(cells, (ends[-1], 1, 1))
        for sweep, own in zip(sweeps[piece], np.split(changed, ends[:-1])):
            own[:, :, sweep.place] = sweep.values
        rows = sample.encoded.with_cells(changed.reshape(-1, cells.shape[1]))
        answers = predictor.task.quantities(predictor.outputs(rows, threads=1))
        yield from np.split(answers.reshape(ends[-1], len(cells), -1), ends[:-1])


def _steepest(curves: np.ndarray, step: float, chance: np.ndarray) -> np.ndarray:
    """The slope and the curvature to allow for, from curves of shape (steps, rows, targets).

    They come from differences over a third of the range or more, since a shorter wiggle is no trend
    that could continue.
    """
    found = []
    for lag in range(max(1, len(curves) // 3), len(curves)):
        changes = curves[lag:] - curves[:-lag]
        bends = changes[lag:] - changes[:-lag]
        slope = (_largest(changes) - chance) / (lag * step)
        curvature = (_largest(bends) - 2 * chance) / (2 * (lag * step) ** 2)
        found.append((_SLOPE_FACTOR * slope, _CURVATURE_FACTOR * curvature))
    return np.max(found, axis=0).clip(0)


def _largest(changes: np.ndarray) -> np.ndarray:
    """The root mean square over the sampled rows, at the step where that is largest."""
    return np.sqrt(np.square(changes).mean(axis=1)).max(axis=0, initial=0)


def _sweep_across(place: int, low: float, high: float, rows: int, is_date: bool) -> _Sweep:
    """Evenly spaced values for each of the rows, between a far lower and a far higher one.

    Dates move by whole periods, so that a seasonal pattern is not taken for a trend.
    """
    span = high - low
    step = span / _STEPS
    count = _STEPS
    periods = [days for days in _WHOLE_PERIODS_IN_DAYS if days < span]
    if is_date and periods:
        period = max(periods)
        step = period * max(1, step // period)
        count = int(span // step)
    starts = low + np.linspace(0, span - count * step, rows)
    values = starts + step * np.arange(count + 1)[:, None]
    beyond = _DRIFT_DISTANCE * (values[-1] - values[0])
    return _Sweep(place, np.vstack([values[0] - beyond, values, values[-1] + beyond]), step)
