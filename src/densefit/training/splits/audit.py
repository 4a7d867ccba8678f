"""The audit: finding how rows depend on each other, so that validation does not flatter the model.

A clock, a many-valued column and near-duplicates each propose a harder split, and a test says
whether it scores clearly worse. This file says what follows if it does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densefit.data.split import forward_blocks, merged_groups, numbered
from densefit.model.settings.config import Config
from densefit.training.splits.clocks import (
    RECURRING_SHARE,
    find_clocks,
    named_clock,
    propose_later_rows,
)
from densefit.training.splits.copies import group_copies
from densefit.training.splits.dependence import Dependence, Grouping, Times
from densefit.training.splits.groupings import Candidate, find_candidates
from densefit.training.splits.near_duplicates import find_near_duplicates
from densefit.training.splits.observations import Observations
from densefit.training.splits.probe import is_harder

_MOST_ROWS = 200_000


class Audit(NamedTuple):
    groups: np.ndarray  # For each row. No split may part the rows of one group.
    dependence: Dependence


def audit(observed: Observations, has_groups: bool, config: Config) -> Audit:
    """If the user gave groups, they are in `observed`, and no others are looked for."""
    dependence = Dependence(is_audited=config.audit is not False)
    hashes = observed.rows.hashes()
    copies = group_copies(observed, hashes) if dependence.is_audited else numbered(hashes)
    groups = copies
    if has_groups:
        groups = merged_groups(copies, observed.rows.groups)
        group_column = observed.schema.group_column or ""
        dependence = dependence._replace(why_grouped="groups were given", group_column=group_column)
    if config.time_column:
        clock = named_clock(observed, config.time_column)
        dependence = dependence._replace(times=clock, clocks=(clock,))
    if not dependence.is_audited:
        return Audit(groups, dependence)

    if observed.has_columns and not dependence.clocks:
        clocks = find_clocks(observed, _named(observed, config.ignore))
        dependence = dependence._replace(clocks=tuple(clocks))
    distinct = _one_of_each(copies, hashes)
    if observed.has_columns and not has_groups:
        groups, dependence = _audit_columns(observed, distinct, Audit(groups, dependence), config)
    if not dependence.why_grouped:
        groups, dependence = _audit_near_duplicates(observed, distinct, Audit(groups, dependence))
    if not dependence.times:
        rows = replace(observed.rows, groups=groups)
        sample = replace(observed, rows=rows[distinct])
        dependence = dependence._replace(times=_harder_clock(sample, dependence.clocks, config))
    return Audit(groups, dependence)


def _one_of_each(copies: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """One of each set of copies, in a random order that does not depend on the file's order."""
    order = np.argsort(hashes, kind="stable")
    _, firsts = np.unique(copies[order], return_index=True)
    return np.random.default_rng(0).permutation(order[np.sort(firsts)])


def _audit_columns(
    observed: Observations, distinct: np.ndarray, so_far: Audit, config: Config
) -> Audit:
    """Hold out whole individuals. Any other column whose new values are harder stays an input."""
    groups, dependence = so_far
    candidates = find_candidates(observed[distinct[:_MOST_ROWS]], _named(observed, config.text))
    columns = [column for column in candidates if _new_values_are_harder(column, config)]
    kept = _named(observed, config.categorical)
    individuals = [
        column for column in columns if column.marks_individuals and column.name not in kept
    ]
    if individuals:
        identifiers = [column for column in individuals if column.is_code]
        best = identifiers[0] if identifiers else individuals[0]
        dependence = dependence._replace(
            why_grouped=f"rows that share a value of {best.name!r} also share their label",
            group_column=best.name,
            identifiers=tuple(column.name for column in identifiers),
        )
        return Audit(merged_groups(groups, best.all_groups[observed.rows.index]), dependence)
    if not columns:
        return so_far

    groupings = [
        Grouping(column.name, column.all_groups, _expects_new_values(column, dependence))
        for column in columns
    ]
    dependence = dependence._replace(
        recurring=max(groupings, key=lambda grouping: grouping.expects_new_groups),
        # The rows of a product that has a price look like near-duplicates.
        expects_near_duplicates=any(column.has_attribute for column in columns),
    )
    return Audit(groups, dependence)


def _audit_near_duplicates(observed: Observations, distinct: np.ndarray, so_far: Audit) -> Audit:
    """Hold out whole sets of them, unless they are rows of things that the model should learn."""
    copies, dependence = so_far
    sample = observed[distinct]
    sets = find_near_duplicates(sample)
    if sets is None:
        return so_far
    set_of_copies = np.empty(len(distinct))
    set_of_copies[copies[distinct]] = sets
    values = np.full(len(observed.rows.encoded), np.nan)
    values[observed.rows.index] = set_of_copies[copies]
    near = Candidate("", sample, values)

    if not near.marks_individuals:
        if dependence.expects_near_duplicates:
            return so_far
        recurs = _recurs(near, dependence)
        if recurs or not near.has_few_rows_each:
            recurring = Grouping("", near.all_groups, expects_new_groups=not recurs)
            return Audit(
                copies, dependence._replace(recurring=recurring, expects_near_duplicates=True)
            )
    groups = near.all_groups[observed.rows.index]
    sizes = np.bincount(groups)
    count = sizes[sizes > 1].sum()
    why = f"{count:,} {observed.schema.noun} are near-duplicates of others"
    return Audit(groups, dependence._replace(why_grouped=why, expects_near_duplicates=False))


def _harder_clock(sample: Observations, clocks: tuple[Times, ...], config: Config) -> Times | None:
    for clock in clocks:
        if is_harder(propose_later_rows(sample, clock), config.threads):
            return clock
    return None


def _new_values_are_harder(column: Candidate, config: Config) -> bool:
    if column.marks_individuals and not column.is_ordered:
        return True  # Nothing is easier than to repeat the label of a known name.
    return is_harder(column.proposal(), config.threads)


def _expects_new_values(column: Candidate, dependence: Dependence) -> bool:
    """Both scores are given, so this decides only which of them is the headline."""
    return column.has_recordings or (column.has_records and not _recurs(column, dependence))


def _recurs(candidate: Candidate, dependence: Dependence) -> bool:
    """Whether the latest rows are mostly of groups that came before, as in a panel of stores."""
    groups = candidate.all_groups
    for clock in dependence.clocks:
        blocks = forward_blocks(clock.values)
        is_latest = blocks == blocks.max()
        if np.isin(groups[is_latest], groups[~is_latest]).mean() >= RECURRING_SHARE:
            return True
    return False


def _named(observed: Observations, names: tuple[str, ...] | None) -> list[str]:
    if not observed.table:
        return []
    return observed.table.resolve_all(names or ())
