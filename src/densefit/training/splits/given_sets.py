"""Reading a validation or test set, without the rows that training has as good as seen."""

from dataclasses import replace

import msgspec
import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.data.sources import load_dataset, options_for
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.support.notices import Notes
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.near_duplicates import find_near_duplicates
from densefit.training.splits.reading import Reading
from densefit.training.splits.stored_rows import StoredRows


def read_given_set(
    source: object,
    included: RawRows | None,
    what: str,
    training: Reading,
    dependence: Dependence,
    notes: Notes,
) -> Rows | None:
    """Read the user's own source, or else the set that came with the training data.

    It is read as a trained model would read it. There may be no such set, or no row left of it.
    """
    raw_rows = included if source is None else _load(source, training, notes)
    if raw_rows is None:
        return None
    given = Reading.of(RawDataset(raw_rows), training.schema, training.task, what)
    for note in given.notes:
        notes.warn(note.text if what in note.text else f"{note.text} ({what})")
    if not dependence.is_audited:
        return given.rows
    return _without_overlap(given, training, dependence, what, notes)


def _load(source: object, training: Reading, notes: Notes) -> RawRows:
    options = msgspec.structs.replace(
        options_for(source, training.options), target=None, weight_column=None, group_column=None
    )
    raw = load_dataset(source, None, options, training.schema.template)
    notes.merge(note for note in raw.notes if note.is_notice)
    return raw.held_out


def _without_overlap(
    given: Reading, training: Reading, dependence: Dependence, what: str, notes: Notes
) -> Rows | None:
    rows = given.rows
    reasons = []
    is_seen = _are_copies(rows, training)
    if is_seen.any():
        reasons.append("copies of training rows")

    groups = _groups_of_both(given, training, dependence.group_column)
    if groups:
        given_groups, training_groups = groups
        rows = replace(rows, groups=given_groups)
        is_shared = np.isin(given_groups, training_groups[training_groups >= 0])
        if (is_shared & ~is_seen).any():
            is_seen |= is_shared
            reasons.append("of groups that are also in the training data")

    rest = np.flatnonzero(~is_seen & given.task.is_known(rows.labels))
    if len(rest) and not dependence.expects_near_duplicates:
        near_duplicates = rest[_are_near_duplicates(rows[rest], training)]
        if len(near_duplicates):
            is_seen[near_duplicates] = True
            reasons.append("near-duplicates of training rows")

    if reasons:
        outcome = "so it gives no score" if is_seen.all() else "the figures are for the rest"
        notes.warn(
            f"{is_seen.sum():,} of {len(rows):,} rows in {what} are {' or '.join(reasons)}; "
            f"{outcome}"
        )
    return None if is_seen.all() else rows[~is_seen]


def without_stored_copies(
    test: Rows, sample: Rows, stored: StoredRows, notes: Notes
) -> Rows | None:
    """Leave out copies of a large table's stored rows, unless its rows repeat by chance."""
    sample_hashes = sample.hashes()
    _, places, counts = np.unique(sample_hashes, return_inverse=True, return_counts=True)
    is_repeated = counts[places] > 1
    if (is_repeated & sample.repeats_by_chance(sample_hashes)).any():
        return test

    test_hashes, places = np.unique(test.hashes(), return_inverse=True)
    is_stored = np.zeros(len(test_hashes), bool)
    for hashes in stored.hashes():
        nearest = test_hashes.searchsorted(hashes).clip(None, len(test_hashes) - 1)
        is_stored[nearest[test_hashes[nearest] == hashes]] = True
    is_copy = is_stored[places]
    if is_copy.any():
        notes.warn(f"Left out {is_copy.sum():,} rows of the test data that copy rows on disk")
    return None if is_copy.all() else test[~is_copy]


def _groups_of_both(
    given: Reading, training: Reading, column: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """The group of each given row and of each training row, if the two can be matched."""
    if given.raw.train.groups is not None and training.raw.train.groups is not None:
        return given.rows.groups, training.rows.groups
    if not (column and given.table and training.table):
        return None
    given_cells = given.table.cells(column)
    training_cells = training.table.cells(column)
    if given_cells is None or training_cells is None:
        return None
    given_groups = group_numbers(given_cells)[given.rows.index]
    training_groups = group_numbers(training_cells)[training.rows.index]
    return given_groups, training_groups


def _are_copies(rows: Rows, training: Reading) -> np.ndarray:
    encoded = rows.encoded.stored_like(training.rows.encoded)
    hashes = encoded.hashes()[rows.index]
    is_repeat = np.isin(hashes, training.hashes)
    if is_repeat.any() and encoded.images is None:
        both = [training.rows.encoded[training.rows.index], encoded[rows.index]]
        by_chance = Encoded.concatenate(both).chance_repeats(np.append(training.hashes, hashes))
        is_repeat &= ~by_chance[len(training) :]
    return is_repeat


def _are_near_duplicates(rows: Rows, training: Reading) -> np.ndarray:
    groups = find_near_duplicates(training, rows)
    if groups is None:
        return np.zeros(len(rows), bool)
    training_groups, given_groups = np.split(groups, [len(training)])
    return np.isin(given_groups, training_groups)
