"""Reading a numeric target: its values, any bounds on them, outliers, and codes for "no value"."""

import re

import numpy as np

from densefit.data.cells import Cells
from densefit.data.numbers import NumberFormat
from densefit.data.options import Names
from densefit.data.raw_dataset import RawRows
from densefit.data.table import Table
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.tasks.labels import label_columns
from densefit.tasks.weighting import effective_rows

_LEAST_CAPPED_SHARE = 0.01
_FEWEST_CAPPED_ROWS = 10
_CAP_RATIO = 3  # A cap is at least this many times as common as the values next to it.
_NEARLY_FULL = 0.9

_MOST_OUTLIER_SHARE = 0.03
_OUTLIER_GAP = 8  # A long tail thins out gradually, but outliers lie beyond a jump of this factor.
_FEWEST_TO_EXPLAIN = 5

_VARIED = 10  # A column with more distinct numbers than this holds measurements.
_FEWEST_ROWS = 5
_GAP = 2  # A code lies further from the other values than this many times their range.


def read_numbers(name: str, cells: Cells, number_format: NumberFormat) -> np.ndarray:
    """Parse one column of labels as numbers, and name the first cell that is not a finite one."""
    values = number_format.read(cells)
    is_text = cells.numerals.unreadable | (np.isnan(values) & ~np.isnan(cells.numerals.values))
    is_invalid = is_text | np.isinf(values)
    if is_invalid.any():
        row = int(is_invalid[cells.codes].argmax())
        found = cells.text_at(cells.codes[row])
        raise DensefitError(
            f"{_title(name)} must hold finite numbers, but has {found!r} (first in "
            f"labelled row {row + 1}); if that means no value, name it with --missing"
        )
    # A percentage is predicted as it is written, so 12% is 12 rather than 0.12.
    return values[cells.codes] * (100 if number_format.unit == "%" else 1)


def check_targets(
    names: Names,
    values: np.ndarray,
    inputs: np.ndarray | None,
    loss_for_counts: str | None,
    notes: Notes,
) -> None:
    """Refuse targets that cannot be learnt, and warn of constant ones and of outliers."""
    for name, column in zip(names, values.T):
        if np.isnan(column).all():
            raise DensefitError(f"{_title(name)} has no values")
    is_constant = np.nanmin(values, axis=0) == np.nanmax(values, axis=0)
    for place, name in enumerate(names):
        is_known = ~np.isnan(values[:, place])
        known = values[is_known, place]
        if is_constant[place]:
            _report_constant(name, known, bool(is_constant.all()), notes)
        if loss_for_counts and known.min() < 0:
            raise DensefitError(
                f"the {loss_for_counts} loss is for counts, but {_title(name)} has {known.min():g}"
            )
        own_inputs = inputs if inputs is None or is_known.all() else inputs[is_known]
        _warn_of_outliers(known, own_inputs, _title(name), notes)


def refuse_negative(names: Names, values: np.ndarray, what: str) -> None:
    """RMSLE compares logarithms, so scikit-learn and Kaggle define it for no negative value."""
    for name, column in zip(names, values.T):
        if (column < 0).any():
            raise DensefitError(
                f"rmsle needs values of 0 or more, but in {what} {_title(name)} has "
                f"{np.nanmin(column):g}"
            )


def _report_constant(name: str, values: np.ndarray, are_all_constant: bool, notes: Notes) -> None:
    """A target that never varies is an error, unless there are others to learn."""
    always = f"no variation: it is always {values[0]:g}"
    if are_all_constant:
        cause = "only one sample" if len(values) == 1 else always
        raise DensefitError(f"{_title(name)} has {cause}")
    notes.warn(f"The target {name!r} has {always}, which is what the model will say")


def _title(name: str) -> str:
    return "the target" if name == "0" else f"the target {name!r}"


# Bounds and outliers.


def find_bounds(values: np.ndarray, weights: np.ndarray, unit: str) -> tuple[float, float]:
    """Return the floor and the ceiling, which are infinite for an unbounded target."""
    is_known = ~np.isnan(values)
    values = values[is_known]
    weights = weights[is_known]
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


def _warn_of_outliers(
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


# Cells that may stand for "not measured".


def find_missing_codes(raw_rows: RawRows, names: Names, notes: Notes, can_ask: bool) -> Names:
    """The marks that the inputs have in place of a number, as entries of the setting `missing`.

    A number such as 999 may be a code or a real value, and only the user knows which. If they
    cannot be asked, it is taken as real, with a notice.
    """
    entries = []
    for name, cells in zip(names or [""], label_columns(raw_rows.labels)):
        if not _is_varied(cells):
            continue
        if name and raw_rows.table:
            for mark in _shared_marks(cells, raw_rows.table):
                entries.append(f"{name}={mark}")
        if question := _question(cells, name):
            if can_ask:
                raise DensefitError(question)
            notes.warn(f"Took it as real that {question}")
    return tuple(entries)


def _is_varied(cells: Cells) -> bool:
    numerals = cells.numerals
    return bool(np.isfinite(numerals.values).sum() > max(_VARIED, numerals.unreadable.sum()))


def _marks(cells: Cells) -> set[str]:
    """The texts that are neither numbers nor known signs of a missing value."""
    return {cells.text_at(place) for place in np.flatnonzero(cells.numerals.unreadable)}


def _shared_marks(target: Cells, inputs: Table) -> list[str]:
    """The target's marks, such as "n.d.", that also stand among the numbers of an input."""
    marks = _marks(target)
    if not marks:
        return []
    in_inputs = set()
    for cells in inputs.columns.values():
        if _is_varied(cells):
            in_inputs |= _marks(cells)
    return sorted(marks & in_inputs)


def _question(cells: Cells, name: str) -> str | None:
    """What to ask if a row of nines, or a round negative number, recurs far from the rest."""
    numbers = cells.numerals.values[cells.codes]
    values, rows = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    for end in (0, -1):
        others = np.delete(values, end)
        code = f"{values[end]:.15g}"
        is_nines = re.fullmatch(r"-?99+(\.9+)?", code)
        is_round_and_negative = values[end] < 0 <= others[0] and values[end] % 100 == 0
        is_far = np.abs(others - values[end]).min() > _GAP * np.ptp(others)
        if (is_nines or is_round_and_negative) and is_far and rows[end] >= _FEWEST_ROWS:
            target = f"the target {name!r}" if name else "the target"
            alone = f" (or --missing {name}={code}, for that column alone)" if name else ""
            return (
                f"{target} is {code} in {counted(rows[end], 'row')}, far from its other values; "
                f"say --missing {code} if that means no value{alone}, or --missing none if it is "
                "real"
            )
    return None
