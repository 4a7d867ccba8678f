"""Choosing the rows to hold out: one validation set, or folds."""

from dataclasses import dataclass

import numpy as np

from densefit.data.cells import Tally
from densefit.data.dataset import Examples
from densefit.data.split import blocks_of_time, choose_folds, choose_validation
from densefit.data.table import Table
from densefit.features.form import Form
from densefit.features.tables.columns import Date, Number
from densefit.features.tables.words import Rows, numbers_of
from densefit.problem.problem import Part, Split
from densefit.settings.config import Config
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

_MOST_VALIDATION_ROWS, _SECONDS_FOR_MOST = 2000, 4
_MOST_HELD_OUT_SCORES = 10_000_000  # Folds keep every score of every row.
_FOLDS_BY_ROWS = ((40, 1), (600, 4), (8000, 6), (150_000, 4))  # Up to so many rows.
_SECONDS_FOR_SIX = 0.04  # Times the root of the rows: about what the usual folds take on two cores.
# Whoever gives one of these wants that very network.
_ASKING_FOR_ONE = (
    "epochs",
    "steps",
    "stages",
    "hidden",
    "validation",
    "patience",
    "keep_best",
    "refit",
)


@dataclass(frozen=True)
class Holding:
    """What a split must respect, for each row of `part`."""

    part: Part
    strata: np.ndarray
    units: np.ndarray  # Rows of one unit are never parted.
    has_groups: bool
    times: np.ndarray | None

    def one_split(self, share: float, seed: int) -> Split:
        if self.times is None:
            held = choose_validation(self.strata, self.units, share, seed, self.has_groups)
        else:
            held = blocks_of_time(self.times, self.units, 1000) >= 1000 * (1 - share)
        return Split(self.part[~held], self.part[held] or None)

    def folds(self, count: int, seed: int) -> tuple[Split, ...]:
        """Fewer than asked for, if there are too few groups."""
        if self.times is None:
            folds = choose_folds(self.strata, self.units, count, seed)
        else:
            folds = blocks_of_time(self.times, self.units, count)
        held = (folds == fold for fold in np.unique(folds[folds >= 0])[::-1])
        return tuple(Split(self.part[~rows], self.part[rows]) for rows in held if (~rows).sum() > 1)


def fold_count(config: Config, form: Form, rows: int, outputs: int) -> int:
    if config.folds:
        return config.folds
    is_particular = any(getattr(config, name) is not None for name in _ASKING_FOR_ONE)
    if (
        is_particular
        or config.recipe == "plain"
        or config.optimiser == "lbfgs"
        or not form.column_names
        or rows * outputs > _MOST_HELD_OUT_SCORES
    ):
        return 1
    folds = next((folds for most, folds in _FOLDS_BY_ROWS if rows <= most), 1)
    if config.time and rows > _FOLDS_BY_ROWS[0][0]:
        # Longer training soon overfits a table, but more members go on helping.
        affordable = 6 * config.time / (_SECONDS_FOR_SIX * rows**0.5)
        folds = (
            1 if affordable < 1.5 else 2 * round(min(max(4, affordable / 1.5), 20, rows / 5) / 2)
        )
    return folds


def validation_share(config: Config, rows: int, strata: int) -> float:
    if config.validation is not None:
        return config.validation
    needs_some = config.patience or config.keep_best or config.calibrate or config.decide
    if config.recipe == "plain" and not needs_some:
        return 0.0
    # Scoring them from every view would take a sixth of a very short budget.
    seconds = float(np.clip(config.time or np.inf, 1, _SECONDS_FOR_MOST))
    wanted = max(_MOST_VALIDATION_ROWS * seconds / _SECONDS_FOR_MOST, 10 * strata)
    return round(min(0.1, max(0.02, wanted / rows)), 4)


def find_times(
    examples: Examples, form: Form, rows: Rows, config: Config, notes: Notes
) -> np.ndarray | None:
    """When each row happened: by the named column, or a date that the rows are in order of."""
    table = examples.inputs
    if config.time_column and not isinstance(table, Table):
        raise DensefitError("time_column needs a table")
    if config.time_column:
        name = table.resolve(config.time_column)
        cells = table.columns[name]
        kind = Date if np.isnan(cells.numerals.values).all() else Number
        times = kind.fit(name, cells, table.dialect).encode(cells, Tally())
        if len(np.unique(times[np.isfinite(times)])) < 2:
            raise DensefitError(f"the time column {name!r} needs two or more dates or numbers")
        notes.tell(f"Validation is by blocks of time, in the order of {name!r}")
        return times
    for place, column in enumerate(
        getattr(form, "columns", ()) if config.audit is not False else ()
    ):
        if isinstance(column, Date) and _is_in_order(times := numbers_of(rows)[:, place]):
            notes.warn(
                f"The rows are in the order of {column.name!r}, so validation is by blocks of time"
            )
            return times
    return None


def _is_in_order(times: np.ndarray) -> bool:
    """Rising or falling, but for a few stragglers."""
    times = times[np.isfinite(times)]
    if len(np.unique(times)) <= 10:
        return False
    ranks = np.searchsorted(np.sort(times), times)
    return bool(abs(np.corrcoef(ranks, np.arange(len(times)))[0, 1]) > 0.98)
