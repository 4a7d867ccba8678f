"""Leaving out of a validation or test set the rows that training has as good as seen."""

from dataclasses import replace

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.features.encoded import Encoded
from densefit.model.settings.config import Config
from densefit.support.notices import Notes
from densefit.training.splits.dataset import Rows
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.near_duplicates import find_near_duplicates
from densefit.training.splits.observations import Observations
from densefit.training.splits.stored_rows import StoredRows


def without_overlap(
    held: Observations,
    training: Observations,
    found: Dependence,
    has_groups: bool,
    what: str,
    notes: Notes,
) -> Rows | None:
    """`has_groups` says whether the user gave groups for both sets."""
    part = held.part
    overlaps = {"copies of training rows": _are_duplicates(part, training.part)}
    if groups := _groups_of_both(held, training, found.group_column, has_groups):
        held_groups, training_groups = groups
        part = replace(part, groups=held_groups)
        is_shared = np.isin(held_groups, training_groups[training_groups >= 0])
        overlaps["of groups that are also in the training data"] = is_shared

    is_seen = np.zeros(len(part), bool)
    reasons = []
    for reason, is_overlap in overlaps.items():
        if (is_overlap & ~is_seen).any():
            is_seen |= is_overlap
            reasons.append(reason)
    rest = np.flatnonzero(~is_seen & held.target.is_known(part.labels))
    if len(rest) and not found.expects_near_duplicates:
        near_duplicates = rest[_are_near_duplicates(held[rest], training)]
        if len(near_duplicates):
            is_seen[near_duplicates] = True
            reasons.append("near-duplicates of training rows")
    if reasons:
        outcome = "so it gives no score" if is_seen.all() else "the figures are for the rest"
        notes.warn(
            f"{is_seen.sum():,} of {len(part):,} rows in {what} are {' or '.join(reasons)}; "
            f"{outcome}"
        )
    return part[~is_seen] or None


def without_stored_copies(
    test: Rows, sample: Rows, stored: StoredRows, config: Config, notes: Notes
) -> Rows | None:
    """Leave out copies of a large table's stored rows, unless its rows repeat by chance."""
    hashes = sample.hashes()
    _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    if config.audit is False or (sample.repeats_by_chance(hashes) & (counts[places] > 1)).any():
        return test
    own = test.hashes()
    ordered = np.sort(own)
    shared = [h[ordered.take(ordered.searchsorted(h), mode="clip") == h] for h in stored.hashes()]
    if (is_copy := np.isin(own, np.concatenate([own[:0], *shared]))).any():
        notes.warn(f"Left out {is_copy.sum():,} rows of the test data that copy rows on disk")
    return test[~is_copy] or None


def _groups_of_both(
    held: Observations, training: Observations, column: str, has_groups: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The group of each held-out row and of each training row, if the two can be matched."""
    if has_groups:
        return held.part.groups, training.part.groups
    if not (column and held.table and training.table):
        return None
    held_cells = held.table.cells(column)
    training_cells = training.table.cells(column)
    if held_cells is None or training_cells is None:
        return None
    held_groups = group_numbers(held_cells)[held.part.index]
    return held_groups, group_numbers(training_cells)[training.part.index]


def _are_duplicates(part: Rows, training: Rows) -> np.ndarray:
    rows, hashes = part.rows.stored_like(training.rows), training.hashes()
    own = rows.hashes()[part.index]
    is_repeat = np.isin(own, hashes)
    if is_repeat.any() and rows.images is None:
        pooled = Encoded.concatenate([training.rows[training.index], rows[part.index]])
        is_repeat &= ~np.isin(own, pooled.chance_repeats(np.concatenate([hashes, own])))
    return is_repeat


def _are_near_duplicates(held: Observations, training: Observations) -> np.ndarray:
    count = len(training.part)
    groups = find_near_duplicates([training, held])
    return (
        np.zeros(len(held.part), bool)
        if groups is None
        else np.isin(groups[count:], groups[:count])
    )
