"""Leaving out of a validation or test set the rows that training has as good as seen."""

from dataclasses import replace

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.features.encoded import Encoded
from densefit.preparation.dataset import Part
from densefit.preparation.dependence import Dependence
from densefit.preparation.near_duplicates import find_near_duplicates
from densefit.preparation.observations import Observations
from densefit.preparation.stored_rows import StoredRows
from densefit.settings.config import Config
from densefit.support.notices import Notes


def without_overlap(
    held: Observations,
    training: Observations,
    found: Dependence,
    has_groups: bool,
    what: str,
    notes: Notes,
) -> Part | None:
    """`has_groups` says whether the user gave groups for both sets."""
    part, own = held.part, training.part.groups if has_groups else None
    if found.group_column and not has_groups and held.table and training.table:
        held_cells = held.table.cells(found.group_column)
        training_cells = training.table.cells(found.group_column)
        if held_cells and training_cells:
            part = replace(part, groups=group_numbers(held_cells)[part.index])
            own = group_numbers(training_cells)[training.part.index]

    is_seen = np.zeros(len(part), bool)
    reasons = []

    def leave_out(chosen: np.ndarray, reason: str) -> None:
        if (chosen & ~is_seen).any():
            is_seen[chosen] = True
            reasons.append(reason)

    leave_out(_are_duplicates(part, training.part), "copies of training rows")
    if own is not None:
        is_shared = np.isin(part.groups, own[own >= 0])
        leave_out(is_shared, "of groups that are also in the training data")
    if len(rest := np.flatnonzero(~is_seen & held.target.is_known(part.labels))):
        leave_out(
            np.isin(range(len(part)), rest[_are_near_duplicates(held[rest], training)]),
            "near-duplicates of training rows",
        )
    if reasons:
        outcome = "so it gives no score" if is_seen.all() else "the figures are for the rest"
        notes.warn(
            f"{is_seen.sum():,} of {len(part):,} rows in {what} are {' or '.join(reasons)}; "
            f"{outcome}"
        )
    return part[~is_seen] or None


def without_stored_copies(
    test: Part, sample: Part, stored: StoredRows, config: Config, notes: Notes
) -> Part | None:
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


def _are_duplicates(part: Part, training: Part) -> np.ndarray:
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
