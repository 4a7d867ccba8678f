"""The audit: finding how rows depend on each other, so that validation does not flatter the model.

A clock, a many-valued column, near-duplicates and runs of neighbouring rows each propose a harder
split, and `is_harder` tests it. This file says what follows from a split that is harder.
"""

from dataclasses import replace

import numpy as np

from densefit.data.split import forward_blocks, merged_groups
from densefit.preparation.clocks import find_clocks, named_clock, propose_later_rows
from densefit.preparation.copies import group_copies
from densefit.preparation.dependence import Dependence, Grouping, Times
from densefit.preparation.groupings import Candidate, find_candidates
from densefit.preparation.near_duplicates import find_near_duplicates
from densefit.preparation.observations import Observations
from densefit.preparation.probe import is_harder
from densefit.settings.config import Config

_MOST_ROWS = 200_000
# Groups recur if they account for this share of the latest rows.
_RECURRING_SHARE = 0.8


def audit(
    observed: Observations, has_groups: bool, config: Config
) -> tuple[np.ndarray, Dependence]:
    """Return a group for each row, which no split may part, and the findings.

    If the user gave groups, they are in `observed`, and no others are looked for.
    """
    found = Dependence(is_audited=config.audit is not False)
    hashes = observed.part.hashes()
    groups = group_copies(observed, hashes) if found.is_audited else merged_groups(hashes, None)
    distinct = _one_of_each(groups, hashes)
    if has_groups:
        groups = merged_groups(groups, observed.part.groups)
        group_column = observed.schema.group_column or ""
        found = found._replace(why_grouped="groups were given", group_column=group_column)
    if config.time_column:
        clock = named_clock(observed, config.time_column)
        found = found._replace(times=clock, clocks=(clock,))
    if not found.is_audited:
        return groups, found

    if observed.has_columns and not found.clocks:
        clocks = find_clocks(observed, _named(observed, config.ignore))
        found = found._replace(clocks=tuple(clocks))
    if not has_groups:
        groups, found = _with_groups(observed, distinct, groups, found, config)
    if not found.times:
        grouped = replace(observed, part=replace(observed.part, groups=groups))
        found = found._replace(times=_harder_clock(grouped[distinct], found.clocks, config))
    if found.times:
        # Later rows show by themselves how often a known value recurs.
        found = found._replace(recurring=None)
    return groups, found


def _one_of_each(groups: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A row of each group, in a random order that does not depend on the order of the file."""
    order = np.argsort(hashes, kind="stable")
    _, firsts = np.unique(groups[order], return_index=True)
    return np.random.default_rng(0).permutation(order[np.sort(firsts)])


def _with_groups(
    observed: Observations,
    distinct: np.ndarray,
    copies: np.ndarray,
    found: Dependence,
    config: Config,
) -> tuple[np.ndarray, Dependence]:
    """Look for columns, and then for near-duplicates, whose new groups are harder."""
    sample = observed[distinct[:_MOST_ROWS]]
    columns = []
    if observed.has_columns:
        candidates = find_candidates(sample, _named(observed, config.text))
        columns = [candidate for candidate in candidates if _matters(candidate, config)]

    kept = _named(observed, config.categorical)
    individuals = [c for c in columns if c.marks_individuals and c.name not in kept]
    if individuals:
        identifiers = [candidate for candidate in individuals if candidate.is_code]
        best = (identifiers or individuals)[0]
        found = found._replace(
            why_grouped=f"rows that share a value of {best.name!r} also share their label",
            group_column=best.name,
            identifiers=tuple(candidate.name for candidate in identifiers),
        )
        return merged_groups(copies, _as_grouping(best, found).groups[observed.part.index]), found

    if groupings := [_as_grouping(candidate, found) for candidate in columns]:
        found = found._replace(recurring=max(groupings, key=lambda g: g.expects_new_groups))
    # The rows of a product with a price look like near-duplicates, but its column explains them.
    if any(candidate.has_attribute for candidate in columns):
        return copies, found

    near = _near_duplicates(observed, distinct, copies)
    if near is None:
        return copies, found
    grouping = _as_grouping(near, found)
    if not (near.marks_individuals or (near.has_few_rows_each and grouping.expects_new_groups)):
        return copies, found._replace(recurring=grouping)
    groups = grouping.groups[observed.part.index]
    count = np.count_nonzero(np.bincount(groups)[groups] > 1)
    why = f"{count:,} {observed.schema.noun} are near-duplicates of others"
    return groups, found._replace(why_grouped=why)


def _harder_clock(sample: Observations, clocks: tuple[Times, ...], config: Config) -> Times | None:
    for clock in clocks:
        if is_harder(propose_later_rows(sample, clock), config.threads):
            return clock
    return None


def _matters(column: Candidate, config: Config) -> bool:
    if column.marks_individuals and not column.is_ordered:
        return True  # Nothing is easier than to repeat the label of a known name.
    return is_harder(column.proposal(), config.threads)


def _as_grouping(candidate: Candidate, found: Dependence) -> Grouping:
    groups = np.unique(candidate.values, return_inverse=True, equal_nan=False)[1]
    if any(_recur(groups, clock) for clock in found.clocks):
        expects_new_groups = False
    elif candidate.name:
        expects_new_groups = candidate.has_records
    else:
        expects_new_groups = True
    return Grouping(candidate.name, groups, expects_new_groups)


def _recur(groups: np.ndarray, clock: Times) -> bool:
    """Whether the latest rows are mostly of groups that came before, as in a panel of stores."""
    blocks = forward_blocks(clock.values)
    is_latest = blocks == blocks.max()
    return bool(np.isin(groups[is_latest], groups[~is_latest]).mean() >= _RECURRING_SHARE)


def _near_duplicates(
    observed: Observations, distinct: np.ndarray, copies: np.ndarray
) -> Candidate | None:
    sets = find_near_duplicates([observed[distinct]])
    if sets is None:
        return None
    set_of_copies = np.empty(len(distinct))
    set_of_copies[copies[distinct]] = sets
    values = np.full(len(observed.part.rows), np.nan)
    values[observed.part.index] = set_of_copies[copies]
    return Candidate("", observed[distinct], values)


def _named(observed: Observations, names: tuple[str, ...] | None) -> list[str]:
    if not observed.table:
        return []
    return observed.table.resolve_all(names or ())
