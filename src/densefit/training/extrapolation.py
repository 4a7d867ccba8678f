"""Measuring how quickly prediction intervals must widen outside the training data.

A network's answers level off beyond the data, while the true values may carry on their trend. So
each column is swept across its training range, with the other columns held as they are in some
training rows. This gives individual conditional expectation (ICE) curves. The intervals then allow
for the steepest slope and the largest curvature of those curves to continue, and for how far the
network's own answers drift beyond the ends of the range.
"""

import numpy as np

from densefit.features.rows import Rows
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Date
from densefit.model.predictor import Predictor
from densefit.model.training_range import Extrapolation
from densefit.support import limits
from densefit.tasks.labels import mean_filled
from densefit.tasks.numbers import as_numbers
from densefit.tasks.task import DEFAULT_COVERAGE
from densefit.training.input_ranges import InputRanges, influential_rows

_STEPS = 6  # The number of steps across a column's range.
_SWEEPS = 600  # The number of curves, which is shared among the columns.
_FEWEST_ROWS = 2
_MOST_ROWS = 32
_WHOLE_PERIODS_IN_DAYS = (364, 7, 1)  # A year of whole weeks, a week and a day.
# These are safety margins. The true curve may go on steepening, and a network understates the
# curvature near the ends of its data.
_SLOPE_FACTOR = 2.0
_CURVATURE_FACTOR = 5.0
# A change counts as noise up to this many half-widths of an interval, over the root of the rows.
_CHANCE_FACTOR = 8.0
_DRIFT_DISTANCE = 8  # Drift is measured this many spans of a column beyond its ends.


def fit_extrapolation(predictor: Predictor, ranges: InputRanges, trained_on: Rows) -> Extrapolation:
    """Measure each column's slope, curvature and drift, for each of the model's targets."""
    task = predictor.task
    rows = influential_rows(trained_on)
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

    def outputs(changed: np.ndarray) -> np.ndarray:
        return predictor.outputs(rows.encoded.with_cells(changed), threads=1)

    def answers(place: int, values: np.ndarray) -> np.ndarray:
        """`values` has a row for each step of the sweep, and a column for each sampled row."""
        changed = np.tile(cells, (len(values), 1))
        changed[:, place] = values.ravel()
        return task.quantities(outputs(changed)).reshape(*values.shape, -1)

    # A column with no bearing on the target still moves the answers a little, as the network has
    # fitted some noise. That much is ignored, or such a column would widen the intervals too.
    lower, upper = as_numbers(task, "prediction intervals").interval(
        outputs(cells), DEFAULT_COVERAGE, sample.novelty(task)
    )
    chance = _CHANCE_FACTOR * (upper - lower).mean(axis=0) / 2 / len(rows) ** 0.5

    columns = predictor.schema.columns
    for place, (low, high) in enumerate(ranges.edges.T):
        if place == task.new_value_column:
            continue  # Its new values have intervals of their own, from validation rows.
        column = columns[place] if columns else None
        if isinstance(column, Category) and column.is_closed:
            # An unknown category may act like any of the known ones.
            codes = np.array([cells[:, place], np.full(len(cells), UNSEEN)])
            known, unknown = answers(place, codes)
            drifts[place] = _SLOPE_FACTOR * _largest(np.array([known - unknown]))
        elif high > low:
            step, values = _sweep(low, high, len(cells), isinstance(column, Date))
            beyond = _DRIFT_DISTANCE * (values[-1] - values[0])
            swept = answers(place, np.vstack([values[0] - beyond, values, values[-1] + beyond]))
            curves = swept[1:-1]
            slopes[place], curvatures[place] = _steepest(curves, step, chance)
            drifts[place] = _largest(np.array([swept[0] - curves[0], swept[-1] - curves[-1]]))
    return Extrapolation(ranges.edges, slopes, curvatures, drifts)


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


def _sweep(low: float, high: float, rows: int, is_date: bool) -> tuple[float, np.ndarray]:
    """The step, and evenly spaced values for each of the rows.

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
    return step, starts + step * np.arange(count + 1)[:, None]
