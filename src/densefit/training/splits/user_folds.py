"""The user's own folds, from a column of the table or from scikit-learn's `cv`.

They replace densefit's own, and no harder folds are added. A network trains on exactly the rows
that its fold names. What the audit found only gives notices.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from densefit.data.fold_labels import FoldLabel, fold_labels
from densefit.data.frames import is_eager_frame
from densefit.data.labelled_table import group_numbers
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.features.rows import Rows
from densefit.model.settings.config import MOST_FOLDS, Config
from densefit.support.arrays import is_sparse
from densefit.support.errors import DensefitError, counted, listing, one_line
from densefit.support.notices import Notes
from densefit.tasks.classes import Classes
from densefit.tasks.labels import find_labelled
from densefit.training.splits.dependence import Dependence
from densefit.training.splits.folds import Fold, Folds
from densefit.training.splits.reading import Reading

_ALWAYS_TRAINS = -1  # As in scikit-learn's PredefinedSplit.
_HARMLESS_SHARE = 0.01  # So few rows cannot sway a score.
_MOST_UNTRAINED_SHARE = 0.05  # Random splits leave a few rows out of all training by chance.


class Split(NamedTuple):
    """One of the user's folds, as positions among the rows that they gave."""

    label: FoldLabel
    train: np.ndarray
    validation: np.ndarray


def read_splits(
    raw: RawDataset, reading: Reading, request: Config, has_validation_set: bool
) -> list[Split]:
    """The user's folds, if they gave any. `raw` also has the rows that `reading` left out."""
    if not request.has_user_folds:
        return []
    _refuse_clashes(request, has_validation_set)
    if request.fold_column:
        splits = _from_column(reading.raw.train, raw.fold_column)
    else:
        splits = _from_cv(raw, reading, request)

    first = list(islice(splits, MOST_FOLDS + 1))
    if not first:
        raise DensefitError(f"{_setting(request)} holds no rows out")
    if len(first) > MOST_FOLDS:
        raise DensefitError(
            f"{_setting(request)} gives more than {MOST_FOLDS} folds, and each would train its own "
            "networks; to keep groups of rows together, give group_column"
        )
    return first


def user_folds(
    splits: list[Split], rows: Rows, reading: Reading, request: Config, notes: Notes
) -> Folds:
    """Divide the labelled `rows` as the splits say."""
    raw_rows = reading.raw.train
    places = np.full(raw_rows.source_rows, -1)
    places[raw_rows.row_positions[rows.index]] = np.arange(len(rows))

    def rows_at(positions: np.ndarray) -> Rows:
        return rows[places[positions][places[positions] >= 0]]

    folds = []
    for label, train, validation in splits:
        fold = Fold(rows_at(train), rows_at(validation), label=label)
        if not fold.validation:
            notes.warn(f"Left out fold {label!r}, which holds out no row with a label and a weight")
        elif len(fold.train) < 2:
            raise DensefitError(
                f"fold {label!r} leaves {counted(len(fold.train), 'row')} to train on"
            )
        else:
            folds.append(fold)
    if not folds:
        raise DensefitError(f"{_setting(request)} holds out no row with a label and a weight")
    if request.folds not in (None, len(folds)):
        raise DensefitError(
            f"{_setting(request)} gives {counted(len(folds), 'fold')}, but folds is "
            f"{request.folds}; leave folds out"
        )

    # The recipe sizes the networks by the first fold, and tries its designs on the first few.
    # So if the folds differ much, as those of a time series do, the largest goes first.
    most_rows = max(len(fold.train) for fold in folds)
    folds.sort(key=lambda fold: -round(len(fold.train) / most_rows, 1))

    column = reading.raw.fold_column
    source = f"the column {column!r}" if column else "cv"
    reason = f"Validation is on your {counted(len(folds), 'fold')}, from {source}"
    return Folds(tuple(folds), "user", reason, (column,) if column else ())


def _setting(request: Config) -> str:
    return "fold_column" if request.fold_column else "cv"


def _refuse_clashes(request: Config, has_validation_set: bool) -> None:
    for name in ("cv", "validation", "time_column"):
        if name != _setting(request) and getattr(request, name):
            raise DensefitError(
                f"{_setting(request)} and {name} each choose the rows to hold out; give only one"
            )
    if has_validation_set:
        raise DensefitError(
            f"{_setting(request)} and a validation set each choose the rows to score; give only "
            "one, or give that set as the test data"
        )


def _from_column(raw_rows: RawRows, name: str | None) -> Iterator[Split]:
    """Each value of the column is held out in turn. Only the labelled rows need to have one."""
    if raw_rows.folds is None:
        raise DensefitError("fold_column needs a table; for other data, give cv")
    texts, codes = np.unique(raw_rows.folds, return_inverse=True)
    labels = fold_labels(texts.tolist())
    is_blank = np.array([label is None for label in labels])[codes]
    if is_blank.any():
        raise DensefitError(
            f"the fold column {name!r} is empty in {counted(int(is_blank.sum()), 'row')}, first "
            f"in {_row_name(raw_rows, int(is_blank.argmax()))}; give each row a fold, or -1 to "
            "train on it in every fold"
        )
    if len(set(labels)) == 1:
        raise DensefitError(
            f"the fold column {name!r} is {labels[0]!r} in every row; it needs two or more values"
        )

    row_labels = np.array(labels, object)[codes]
    positions = raw_rows.row_positions
    for label in sorted({label for label in labels if label is not None}):
        if str(label) != str(_ALWAYS_TRAINS):
            is_held_out = row_labels == label
            yield Split(label, positions[~is_held_out], positions[is_held_out])


def _row_name(raw_rows: RawRows, place: int) -> str:
    name = raw_rows.names[place]
    return f"the row of {name}" if isinstance(name, str) else f"row {name}"


def _from_cv(raw: RawDataset, reading: Reading, request: Config) -> Iterator[Split]:
    """The folds are numbered from 0, as scikit-learn does. A `PredefinedSplit` has its own."""
    cv = raw.arguments.cv if request.cv == "custom" else request.cv
    if cv is None or isinstance(cv, str):
        raise DensefitError(
            "the folds of these settings came from Python; pass them again as cv=, or give folds"
        )
    try:
        for number, pair in enumerate(_index_pairs(cv, raw, reading)):
            if np.isscalar(pair):
                raise DensefitError("for a fold number in each row, give PredefinedSplit(numbers)")
            train, validation = pair
            label = int(cv.unique_folds[number]) if hasattr(cv, "unique_folds") else number
            split = Split(label, _positions(train, raw.train), _positions(validation, raw.train))
            if np.isin(split.validation, split.train).any():
                raise DensefitError(f"fold {label} trains on rows that it also holds out")
            yield split
    except (ValueError, TypeError, IndexError) as error:
        raise DensefitError(f"cv cannot split the rows: {one_line(error)}") from error


def _index_pairs(cv: object, raw: RawDataset, reading: Reading) -> Iterable[tuple[object, object]]:
    """A splitter sees all of the user's rows, so that it cuts them as it would anywhere else."""
    groups = _groups(raw)
    labels = raw.train.labels
    if len(labels) < raw.train.source_rows or not find_labelled(labels, raw.train.table).all():
        # A splitter would refuse missing labels, so they become a class of their own.
        known = reading.rows.labels
        labels = np.full((raw.train.source_rows, *known.shape[1:]), -1, np.result_type(known, int))
        labels[reading.raw.train.row_positions] = known

    if isinstance(cv, int):
        cv = _usual_splitter(cv, labels, isinstance(reading.task, Classes), groups is not None)
    if hasattr(cv, "split"):
        inputs = raw.arguments.inputs
        if not (is_eager_frame(inputs) or is_sparse(inputs) or isinstance(inputs, np.ndarray)):
            inputs = np.zeros((len(labels), 1))
        return cv.split(inputs, labels, groups)
    assert isinstance(cv, Iterable)
    if raw.train.skipped_rows:
        raise DensefitError(
            "the file has blank lines or other rows that are no data, so indices could mean "
            "different rows; pass a data frame, or give fold_column"
        )
    return cv


def _groups(raw: RawDataset) -> object:
    """The groups by the user's own values, since a splitter's folds depend on how those sort."""
    if raw.arguments.groups is not None or raw.group_cells is None:
        return raw.arguments.groups
    values = fold_labels(raw.group_cells.texts)
    if None in values:  # A splitter would refuse blanks, each of which is a group of its own.
        return group_numbers(raw.group_cells)
    return np.array(values)[raw.group_cells.codes]


def _usual_splitter(count: int, labels: np.ndarray, has_classes: bool, has_groups: bool) -> object:
    """What scikit-learn makes of an integer, except that groups stay whole."""
    from sklearn import model_selection  # It is slow to import.

    splitter = model_selection.check_cv(count, labels, classifier=has_classes)
    if not has_groups:
        return splitter
    if isinstance(splitter, model_selection.StratifiedKFold):
        return model_selection.StratifiedGroupKFold(count)
    return model_selection.GroupKFold(count)


def _positions(indices: object, raw_rows: RawRows) -> np.ndarray:
    """As in NumPy, a mask also chooses rows, and a negative index counts from the end."""
    chosen = np.asarray(indices)
    if chosen.ndim != 1:
        raise DensefitError("each fold must be a pair of arrays of row indices, (train, test)")
    if not chosen.size:
        return np.empty(0, int)
    return np.arange(raw_rows.source_rows)[chosen]


def fold_notices(folds: Folds, reading: Reading, dependence: Dependence) -> list[str]:
    """What may make these folds flatter the model, or weaken it."""
    return [
        *_parted_groups(folds, reading, dependence),
        *_later_rows(folds, dependence),
        *_absent_classes(folds, reading),
        *_untrained_rows(folds),
    ]


def _parted_groups(folds: Folds, reading: Reading, dependence: Dependence) -> Iterator[str]:
    groups = np.zeros(len(reading.rows.encoded), int)
    groups[reading.rows.index] = dependence.groups
    harmless_share = _HARMLESS_SHARE
    if reading.raw.train.groups is not None:
        groups = reading.raw.train.groups
        harmless_share = 0.0
        relation = "share a group with their fold's training rows"
    elif dependence.why_grouped:
        relation = f"belong with their fold's training rows, since {dependence.why_grouped}"
    elif dependence.is_audited:
        relation = "are copies of their fold's training rows"
    else:
        return
    count = _count_parted(folds, groups)
    if count > harmless_share * len(folds.scored):
        yield f"In your folds, {count:,} validation rows {relation}. The score may be too high"

    recurring = dependence.recurring
    if recurring and _count_parted(folds, recurring.groups) > _HARMLESS_SHARE * len(folds.scored):
        what = f"values of {recurring.name!r}" if recurring.name else "groups of similar rows"
        yield f"Your folds score known {what}. New ones are harder, and may score lower"


def _count_parted(folds: Folds, groups: np.ndarray) -> int:
    """How many validation rows share a group with their fold's training rows."""
    count = 0
    for fold in folds:
        assert fold.validation
        count += int(np.isin(groups[fold.validation.index], groups[fold.train.index]).sum())
    return count


def _later_rows(folds: Folds, dependence: Dependence) -> Iterator[str]:
    clock = dependence.times
    if not clock:
        return
    for fold in folds:
        assert fold.validation
        latest = np.nanmax(clock.values[fold.train.index], initial=-np.inf)
        if (clock.values[fold.validation.index] < latest).any():
            order = listing(clock.names) if clock.names else "the order of the rows"
            yield (
                f"Later rows, by {order}, are harder. Your folds train on rows that are later than "
                "those that they score, so the score may be too high for the future"
            )
            return


def _absent_classes(folds: Folds, reading: Reading) -> Iterator[str]:
    if not isinstance(reading.task, Classes):
        return
    for fold in folds:
        assert fold.validation
        absent = np.setdiff1d(fold.validation.labels, fold.train.labels)
        if len(absent):
            names = listing(reading.task.captions(absent))
            yield f"Fold {fold.label!r} trains on no row of {names}, but is scored on some"


def _untrained_rows(folds: Folds) -> Iterator[str]:
    """One fold leaves its validation rows out on purpose, and `refit` can take them back."""
    trained = np.concatenate([fold.train.index for fold in folds])
    untrained = np.setdiff1d(folds.scored.index, trained)
    if len(folds) > 1 and len(untrained) > _MOST_UNTRAINED_SHARE * len(folds.fitted):
        yield (
            f"No fold trains on {len(untrained):,} of the rows, so the model will not learn from "
            "them. For a series, time_column validates forward in time and then learns from every "
            "row"
        )
