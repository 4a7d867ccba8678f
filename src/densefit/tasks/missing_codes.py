"""Cells of a numeric target that may stand for "not measured"."""

import re

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import Names
from densefit.data.raw_dataset import Examples
from densefit.data.table import Table
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.tasks.labels import label_columns

_VARIED = 10  # A column with more distinct numbers than this holds measurements.
_FEWEST_ROWS = 5
_GAP = 2  # A code lies further from the other values than this many times their range.


def find_missing_codes(examples: Examples, names: Names, notes: Notes, can_ask: bool) -> Names:
    """The marks that the inputs have in place of a number, as entries of the setting `missing`.

    A number such as 999 may be a code or a real value, and only the user knows which. If they
    cannot be asked, it is taken as real, with a notice.
    """
    entries = []
    for name, cells in zip(names or [""], label_columns(examples.labels)):
        if not _is_varied(cells):
            continue
        if name and examples.table:
            for mark in _shared_marks(cells, examples.table):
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
