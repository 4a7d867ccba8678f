"""How rows depend on each other: what the audit finds, and what the splits then allow for."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from densefit.data.split import numbered
from densefit.data.table import Table
from densefit.features.rows import Rows


class Times(NamedTuple):
    """When each row happened, according to one clock."""

    names: tuple[str, ...]  # The columns that hold them. With none, the clock is the file's order.
    values: np.ndarray  # For each encoded row; NaN if unknown.
    # Gives the values for the rows of any table with those columns.
    read: Callable[[Table], np.ndarray]


class Grouping(NamedTuple):
    """Rows that share a value of one column, or that nearly copy each other."""

    name: str  # Of the column. It is empty for near-duplicates.
    groups: np.ndarray  # For each encoded row.
    # Whether new data is more likely to be about other groups than about these.
    expects_new_groups: bool = False


class Dependence(NamedTuple):
    """The findings. With none, the rows are independent but for exact copies."""

    # For each of the audited rows. No split may part the rows of one group.
    groups: np.ndarray = np.empty(0, int)
    # Why the folds keep more than exact copies together, as a clause of a sentence.
    why_grouped: str = ""
    group_column: str = ""  # The column that gave those groups, if one did.
    identifiers: tuple[str, ...] = ()  # Columns that only name individuals, and are no inputs.

    # Each of the next two asks for a harder split beside the folds. If both are set, later rows
    # are enough, since they hold new groups in their true share.
    times: Times | None = None  # Later rows are harder, or the user named this clock.
    recurring: Grouping | None = None  # Rows of new groups are harder than those of known ones.

    # Whether rows of recurring groups nearly copy each other, as new rows then will too.
    expects_near_duplicates: bool = False
    clocks: tuple[Times, ...] = ()  # Every plausible clock, the likeliest first.
    is_audited: bool = False  # Whether any of this was looked for.

    @property
    def has_runs(self) -> bool:
        """Whether neighbouring rows of the file depend on each other."""
        return any(not clock.names for clock in self.clocks)

    def restricted_to(self, rows: Rows) -> Self:
        """The same findings, for a table that has only these rows, with the groups they have."""
        index = rows.index
        clocks = tuple(clock._replace(values=clock.values[index]) for clock in self.clocks)
        times = self.times
        if times:
            times = times._replace(values=times.values[index])
        recurring = self.recurring
        if recurring:
            recurring = recurring._replace(groups=recurring.groups[index])
        groups = numbered(rows.groups)
        return self._replace(groups=groups, clocks=clocks, times=times, recurring=recurring)
