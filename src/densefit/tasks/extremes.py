"""The extreme values of a numeric target: bounds that predictions should keep to, and outliers."""

import numpy as np

from densefit.support.errors import counted
from densefit.support.notices import Notes
from densefit.tasks.weighting import effective_rows

_LEAST_CAPPED_SHARE = 0.01
_FEWEST_CAPPED_ROWS = 10
_CAP_RATIO = 3  # A cap is at least this many times as common as the values next to it.
_NEARLY_FULL = 0.9

_MOST_OUTLIER_SHARE = 0.03
_OUTLIER_GAP = 8  # A long tail thins out gradually, but outliers lie beyond a jump of this factor.
_FEWEST_TO_EXPLAIN = 5


def find_bounds(values: np.ndarray, weights: np.ndarray, unit: str) -> tuple[float, float]:
    """Return the floor and the ceiling, which are infinite for an unbounded target."""
    floor = -_ceiling(-values, weights)
    ceiling = _ceiling(values, weights)
    whole = 100.0 if unit == "%" else 1.0
    # A proportion is bounded by 1, or by 100%. If the values stay well below that, the bound would
    # not matter, and the target may not be a proportion at all.
    if values.min() >= 0 and _NEARLY_FULL * whole <= values.max() <= whole:
        ceiling = min(ceiling, whole)
    return floor + 0.0, ceiling  # Adding 0 turns -0.0 into 0.0, which is written without a sign.


def _ceiling(values: np.ndarray, weights: np.ndarray) -> float:
    """The upper bound that the values show, or infinity.

    If unusually many rows have the largest value, the target is capped there. Otherwise, a target
    that is never positive is bounded by 0.
    """
    distinct, indices = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return float(distinct[0])
    shares = np.bincount(indices, weights) / weights.sum()
    least = max(_LEAST_CAPPED_SHARE, _FEWEST_CAPPED_ROWS / effective_rows(weights))
    if shares[-1] >= max(least, _CAP_RATIO * shares[-4:-1].max()):
        return float(distinct[-1])
    return 0.0 if distinct[-1] <= 0 else np.inf


def warn_of_outliers(
    values: np.ndarray, inputs: np.ndarray | None, name: str, notes: Notes
) -> None:
    """Add a notice if a few values lie far from the rest, unless an input explains them.

    Such values may be real or may be typing errors, so they are never changed.
    """
    distances = np.abs(values - np.median(values))
    ranked = np.sort(distances[distances > 0])
    tail_length = int(_MOST_OUTLIER_SHARE * len(ranked)) + 1
    tail = ranked[-tail_length:]
    gaps = np.flatnonzero(tail[1:] > _OUTLIER_GAP * tail[:-1])
    if not len(gaps):
        return
    is_outlier = distances > tail[gaps[0]]
    if not _explained_by_inputs(is_outlier, inputs):
        notes.warn(
            f"In {name}, found {counted(is_outlier.sum(), 'value')} far beyond all others, such "
            f"as {values[is_outlier][0]:g}. They are taken as real, and move the predicted mean; "
            "correct any that are errors, declare a code with --missing, or use --loss absolute to "
            "predict the median"
        )


def _explained_by_inputs(is_outlier: np.ndarray, inputs: np.ndarray | None) -> bool:
    """Whether, in some input column, most outliers lie in a range that few other rows share."""
    if inputs is None or is_outlier.sum() < _FEWEST_TO_EXPLAIN:
        return False
    low, high = np.quantile(np.nan_to_num(inputs[is_outlier] * 1.0), (0.1, 0.9), axis=0)
    shares_in_range = ((inputs >= low) & (inputs <= high)).mean(axis=0)
    return bool((shares_in_range < 4 * is_outlier.mean()).any())
