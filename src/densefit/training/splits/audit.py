"""The audit: finding how rows depend on each other, so that validation does not flatter the model.

A clock, a many-valued column and near-duplicates each propose a harder split, and a test says
whether it scores clearly worse. This file says what follows if it does.
"""

from dataclasses import replace

import numpy as np

from densefit.data.split import first_rows_of, forward_blocks, merged_groups, numbered, stable_order
from densefit.model.settings.config import Config
from densefit.training.splits.clocks import (
    RECURRING_SHARE,
    find_clocks,
    named_clock,
    propose_later_rows,
)
from densefit.training.splits.copies import group_copies
from densefit.training.splits.dependence import Dependence, Grouping, Times
from densefit.training.splits.groupings import CandidateGroups, find_candidates
from densefit.training.splits.near_duplicates import find_near_duplicates
from densefit.training.splits.probe import is_harder
from densefit.training.splits.reading import Reading

_MOST_ROWS = 200_000


def audit(reading: Reading, request: Config, is_audited: bool = True) -> Dependence:
    """Unless `is_audited`, the findings are only exact copies and what the user has said.

    If the user gave groups, no others are looked for.
    """
    copies = group_copies(reading) if is_audited else numbered(reading.hashes)
    found = Dependence(copies, is_audited=is_audited)
    has_groups = reading.raw.train.groups is not None
    if has_groups:
        found = found._replace(
            groups=merged_groups(copies, reading.rows.groups),
            why_grouped="groups were given",
            group_column=reading.schema.group_column or "",
        )
    if request.time_column:
        clock = named_clock(reading, request.time_column)
        found = found._replace(times=clock, clocks=(clock,))
    if not is_audited:
        return found

    if reading.has_columns and not found.clocks:
        clocks = find_clocks(reading, _named(reading, request.ignore))
        found = found._replace(clocks=tuple(clocks))
    distinct = _one_of_each(copies, reading.hashes)
    if reading.has_columns and not has_groups:
        found = _audit_columns(reading, distinct, found, request)
    if not found.why_grouped:
        found = _audit_near_duplicates(reading, distinct, found)
    if found.clocks and not found.times:
        rows = replace(reading.rows, groups=found.groups)
        sample = replace(reading, rows=rows[distinct])
        found = found._replace(times=_harder_clock(sample, found.clocks, request))
    return found


def _one_of_each(copies: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """One of each set of copies, in a random order that does not depend on the file's order."""
    order = stable_order(numbered(hashes))
    firsts = first_rows_of(copies[order])
    return np.random.default_rng(0).permutation(order[np.sort(firsts)])


def _audit_columns(
    reading: Reading, distinct: np.ndarray, found: Dependence, request: Config
) -> Dependence:
    """Hold out whole individuals. Any other column whose new values are harder stays an input."""
    candidates = find_candidates(reading[distinct[:_MOST_ROWS]], _named(reading, request.text))
    columns = [column for column in candidates if _new_values_are_harder(column, request)]
    kept = _named(reading, request.categorical)
    individuals = [
        column for column in columns if column.marks_individuals and column.name not in kept
    ]
    if individuals:
        identifiers = [column for column in individuals if column.is_code]
        best = identifiers[0] if identifiers else individuals[0]
        return found._replace(
            groups=merged_groups(found.groups, best.all_groups[reading.rows.index]),
            why_grouped=f"rows that share a value of {best.name!r} also share their label",
            group_column=best.name,
            identifiers=tuple(column.name for column in identifiers),
        )
    if not columns:
        return found

    groupings = [
        Grouping(column.name, column.all_groups, _expects_new_values(column, found))
        for column in columns
    ]
    return found._replace(
        recurring=max(groupings, key=lambda grouping: grouping.expects_new_groups),
        # The rows of a product that has a price look like near-duplicates.
        expects_near_duplicates=any(column.has_attribute for column in columns),
    )


def _audit_near_duplicates(reading: Reading, distinct: np.ndarray, found: Dependence) -> Dependence:
    """Hold out whole sets of them, unless they are rows of things that the model should learn."""
    copies = found.groups
    sample = reading[distinct]
    sets = find_near_duplicates(sample)
    if sets is None:
        return found
    set_of_copies = np.empty(len(distinct))
    set_of_copies[copies[distinct]] = sets
    values = np.full(len(reading.rows.encoded), np.nan)
    values[reading.rows.index] = set_of_copies[copies]
    near = CandidateGroups("", sample, values)

    if not near.marks_individuals:
        if found.expects_near_duplicates:
            return found
        recurs = _recurs(near, found)
        if recurs or not near.has_few_rows_each:
            recurring = Grouping("", near.all_groups, expects_new_groups=not recurs)
            return found._replace(recurring=recurring, expects_near_duplicates=True)
    groups = near.all_groups[reading.rows.index]
    sizes = np.bincount(groups)
    count = sizes[sizes > 1].sum()
    why = f"{count:,} {reading.schema.noun} are near-duplicates of others"
    return found._replace(groups=groups, why_grouped=why, expects_near_duplicates=False)


def _harder_clock(sample: Reading, clocks: tuple[Times, ...], request: Config) -> Times | None:
    for clock in clocks:
        if is_harder(propose_later_rows(sample, clock), request.threads):
            return clock
    return None


def _new_values_are_harder(column: CandidateGroups, request: Config) -> bool:
    if column.marks_individuals and not column.is_ordered:
        return True  # Nothing is easier than to repeat the label of a known name.
    return is_harder(column.proposal(), request.threads)


def _expects_new_values(column: CandidateGroups, dependence: Dependence) -> bool:
    """Both scores are given, so this decides only which of them is the headline."""
    return column.has_recordings or (column.has_records and not _recurs(column, dependence))


def _recurs(candidate: CandidateGroups, dependence: Dependence) -> bool:
    """Whether the latest rows are mostly of groups that came before, as in a panel of stores."""
    groups = candidate.all_groups
    for clock in dependence.clocks:
        blocks = forward_blocks(clock.values)
        is_latest = blocks == blocks.max()
        if np.isin(groups[is_latest], groups[~is_latest]).mean() >= RECURRING_SHARE:
            return True
    return False


def _named(reading: Reading, names: tuple[str, ...] | None) -> list[str]:
    if not reading.table:
        return []
    return reading.table.resolve_all(names or ())
