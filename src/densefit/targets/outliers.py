"""Pointing out extreme values of a numeric target, which may be real or may be typing errors."""

import numpy as np

from densefit.support.errors import counted
from densefit.support.notices import Notes

_MOST_SHARE = 0.03
_LEAP = 8  # A long tail thins out gradually. Outliers lie beyond a gap of this factor.
_FEWEST_TO_EXPLAIN = 5


def note_outliers(values: np.ndarray, inputs: np.ndarray | None, called: str, notes: Notes) -> None:
    """Give a notice of the few values that lie far off, and that no input accounts for."""
    distances = np.abs(values - np.median(values))
    ranked = np.sort(distances[distances > 0])
    tail = ranked[-(int(_MOST_SHARE * len(ranked)) + 1) :]
    leaps = np.flatnonzero(tail[1:] > _LEAP * tail[:-1])
    is_wild = distances > (tail[leaps[0]] if len(leaps) else np.inf)
    if is_wild.any() and not _stand_apart(is_wild, inputs):
        notes.warn(
            f"In {called}, found {counted(is_wild.sum(), 'value')} far beyond all others, such "
            f"as {values[is_wild][0]:g}. They are taken as real, and move the predicted mean; "
            "correct any that are errors, or use --loss absolute to predict the median"
        )


def _stand_apart(is_wild: np.ndarray, inputs: np.ndarray | None) -> bool:
    """Whether, in some column, these rows mostly share a stretch of values that few others have."""
    if inputs is None or is_wild.sum() < _FEWEST_TO_EXPLAIN:
        return False
    low, high = np.quantile(np.nan_to_num(inputs[is_wild] * 1.0), (0.1, 0.9), axis=0)
    return bool((((inputs >= low) & (inputs <= high)).mean(axis=0) < 4 * is_wild.mean()).any())
