"""The baselines' features: the same information as the network gets, encoded to suit each model.

Each function learns its encoding from `train`, and returns matrices for `train` and `held`.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from densefit.features.rows import Rows
from densefit.support.arrays import DenseOrSparse
from densefit.training.out_of_fold import random_group_folds
from densefit.training.splits.dataset import Dataset

_BINS = 255  # The most values that scikit-learn's boosting tells apart in a column.
_DAYS_IN_A_YEAR = 365.2425
_ENCODING_FOLDS = 5
_PRIOR_ROWS = 5


def linear_inputs(dataset: Dataset, train: Rows, held: Rows) -> tuple[DenseOrSparse, DenseOrSparse]:
    """Standardised numbers, one-hot categories and calendar fields, and the terms of texts."""
    if train.encoded.sparse is not None:  # Centring a sparse matrix would make it dense.
        scaler = MaxAbsScaler()
        scaled = scaler.fit_transform(train.encoded[train.index].sparse)
        return scaled, scaler.transform(held.encoded[held.index].sparse)

    kinds = np.array(dataset.schema.kinds_by_column)
    cells = _cells(train, held)
    numbers = [_standardised(cells[:, ~np.isin(kinds, ("text", "category"))], train.weights)]
    categories = list(cells[:, kinds == "category"].T)
    for days in cells[:, kinds == "date"].T:
        hour, weekday, day_of_year = _calendar(days)
        month = np.floor(day_of_year * 12 / _DAYS_IN_A_YEAR)
        categories += [np.floor(hour), weekday, month]
        angle = 2 * np.pi * day_of_year / _DAYS_IN_A_YEAR
        numbers += [np.nan_to_num(np.sin(angle)), np.nan_to_num(np.cos(angle))]

    sparse_blocks = []
    for column in np.flatnonzero(kinds == "text").tolist():
        terms = [rows.encoded.terms(column, rows.index) for rows in (train, held)]
        sparse_blocks.append(sparse.vstack(terms))
    if categories:
        table = np.column_stack(categories)
        encoder = OneHotEncoder(handle_unknown="ignore").fit(table[: len(train)])
        sparse_blocks.append(encoder.transform(table))

    dense = np.column_stack(numbers)
    matrix = sparse.hstack([dense, *sparse_blocks], "csr") if sparse_blocks else dense
    return matrix[: len(train)], matrix[len(train) :]


def boosting_inputs(
    dataset: Dataset, train: Rows, held: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Numbers, calendar fields and categories. The third array says which are categories.

    A category with more values than boosting takes is given as its count and a target encoding.
    """
    numbers = []
    categories = []
    for kind, cells in zip(dataset.schema.kinds_by_column, _cells(train, held).T):
        training_cells = cells[: len(train)]
        if kind == "date":
            hour, weekday, day_of_year = _calendar(cells)
            numbers += [cells, hour, weekday]
            # In under two years, trees would take the day of the year for the trend itself.
            days = _without_nan(training_cells)
            if len(days) and np.ptp(days) >= 2 * _DAYS_IN_A_YEAR:
                numbers.append(day_of_year)
        elif kind != "category":
            numbers.append(cells)
        elif len(np.unique(training_cells)) <= _BINS:
            categories.append(cells)
        else:
            numbers += _target_encoded(cells, train, dataset.task.profile(train.labels))

    binned = [_binned(cells, len(train)) for cells in numbers]
    matrix = np.column_stack(binned + categories)
    is_category = np.arange(matrix.shape[1]) >= len(numbers)
    return matrix[: len(train)], matrix[len(train) :], is_category


def _cells(train: Rows, held: Rows) -> np.ndarray:
    """The inputs of the training rows, followed by those of the other rows."""
    cells = np.concatenate([train.inputs(), held.inputs()], dtype=np.float64)
    cells[np.isinf(cells)] = np.nan
    return cells


def _without_nan(cells: np.ndarray) -> np.ndarray:
    return cells[~np.isnan(cells)]


def _calendar(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hour, the weekday and the day of the year, from days since 1 January 1970."""
    # Rounding to the second keeps a time on the hour from falling into the hour before.
    hours = np.round(days * 86_400) / 3600
    return hours % 24, hours // 24 % 7, days % _DAYS_IN_A_YEAR


def _standardised(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Standardise with mean imputation, adding a missingness flag where training rows need one."""
    if not cells.size:
        return np.zeros((len(cells), 1))
    scaler = StandardScaler().fit(cells[: len(weights)], sample_weight=weights)
    standardised = scaler.transform(cells)
    standardised[np.isnan(standardised)] = 0
    is_filled = ~np.isnan(cells)
    has_gaps = ~is_filled[: len(weights)].all(axis=0)
    return np.hstack([standardised, is_filled[:, has_gaps]])


def _target_encoded(cells: np.ndarray, train: Rows, targets: np.ndarray) -> list[np.ndarray]:
    """Each value's count and smoothed mean labels, cross-fitted for the training rows.

    scikit-learn's `TargetEncoder` takes no sample weights, which a fair baseline needs.
    """
    values, codes = np.unique(cells, return_inverse=True)
    training_codes = codes[: len(train)]
    training_folds = random_group_folds(train.groups, _ENCODING_FOLDS)
    # The held-out rows are one more fold, which adds nothing to any total.
    folds = np.full(len(cells), _ENCODING_FOLDS)
    folds[: len(train)] = training_folds

    def total_in_other_folds(per_row: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(values), _ENCODING_FOLDS + 1))
        np.add.at(totals, (training_codes, training_folds), per_row)
        return totals.sum(axis=1)[codes] - totals[codes, folds]

    value_counts = np.bincount(training_codes, train.weights, len(values))
    columns = [value_counts[codes]]
    counts = total_in_other_folds(train.weights)
    deviations = targets - np.average(targets, axis=0, weights=train.weights)
    for deviation in deviations.T:
        columns.append(total_in_other_folds(train.weights * deviation) / (counts + _PRIOR_ROWS))
    return columns


def _binned(cells: np.ndarray, train_count: int) -> np.ndarray:
    """Bin a column as boosting would, since its own binning is very slow with sample weights."""
    known = np.sort(_without_nan(cells[:train_count]))
    if not len(known):  # Boosting refuses a column whose values are all missing.
        return np.zeros(len(cells))
    distinct = np.unique(known)
    edges = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) > _BINS:
        places = np.arange(1, _BINS) * (len(known) - 1) / _BINS
        edges = (known[np.floor(places).astype(int)] + known[np.ceil(places).astype(int)]) / 2
    return np.where(np.isnan(cells), np.nan, np.searchsorted(edges, cells))
