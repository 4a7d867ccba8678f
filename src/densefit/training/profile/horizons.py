"""Finding the input columns that run with time, and how far ahead forecasts were validated."""

from collections.abc import Sequence

import numpy as np

from densefit.data.split import forward_blocks
from densefit.features.rows import Rows
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.columns import Date, Number
from densefit.support.rounding import round_significant

_MOST_ROWS = 5000


def forecast_horizons(
    schema: AnySchema, rows: Rows, clocks: Sequence[np.ndarray]
) -> dict[int, float]:
    """The horizon of each such column, by its place and in its own unit.

    They are the dates, and the numbers that never fall as a clock advances, such as a year or a
    counter. Without a clock nothing was tested on later rows, so a date's horizon is zero.
    """
    if not clocks:
        return {place: 0.0 for place, kind in enumerate(schema.kinds_by_column) if kind == "date"}
    sample = rows.sample(_MOST_ROWS)
    times = [clock[sample.index] for clock in clocks]
    horizons = {}
    for place, column in enumerate(schema.columns):
        if not isinstance(column, Number | Date):
            continue
        values = sample.column(place)
        if isinstance(column, Date) or any(_runs_with(values, clock) for clock in times):
            horizons[place] = _longest_advance(values[np.isfinite(values)])
    return horizons


def _runs_with(values: np.ndarray, times: np.ndarray) -> bool:
    """Whether the values rise with these times, and never fall."""
    is_known = np.isfinite(values) & np.isfinite(times)
    values = values[is_known]
    times = times[is_known]
    # Nearly every column falls between some pair of the sampled rows, which saves sorting them.
    if (np.sign(np.diff(values)) * np.diff(times) < 0).any():
        return False
    steps = np.diff(values[np.lexsort((values, times))])
    return bool((steps >= 0).all() and steps.any())


def _longest_advance(times: np.ndarray) -> float:
    """The furthest that a block of forward validation reaches beyond the blocks before it."""
    if not len(times):
        return 0.0
    blocks = forward_blocks(times)
    ends = [times[blocks == block].max() for block in np.unique(blocks)]
    return round_significant(np.diff(ends).max(initial=0), 3)
