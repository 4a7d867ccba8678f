"""The baselines' features: the same information as the network gets, encoded to suit each model.

Each function learns its encoding from `train`, and returns matrices for `train` and `held`.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder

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

    numbers = []
    categories = []
    sparse_blocks = []
    for index, (kind, cells) in enumerate(_columns(dataset, train, held)):
        if kind == "text":
            terms = [rows.encoded.terms(index, rows.index) for rows in (train, held)]
            sparse_blocks.append(sparse.vstack(terms))
        elif kind == "category":
            categories.append(cells)
        else:
            numbers += _standardised(cells, train.weights)
        if kind == "date":
            hour, weekday, day_of_year = _calendar(cells)
            month = np.floor(day_of_year * 12 / _DAYS_IN_A_YEAR)
            categories += [np.floor(hour), weekday, month]
            angle = 2 * np.pi * day_of_year / _DAYS_IN_A_YEAR
            numbers += [np.nan_to_num(np.sin(angle)), np.nan_to_num(np.cos(angle))]
    if categories:
        table = np.column_stack(categories)
        encoder = OneHotEncoder(handle_unknown="ignore").fit(table[: len(train)])
        sparse_blocks.append(encoder.transform(table))

    dense = np.column_stack(numbers) if numbers else np.zeros((len(train) + len(held), 1))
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
    for kind, cells in _columns(dataset, train, held):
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


def _columns(dataset: Dataset, train: Rows, held: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's kind, and its cells for the training rows followed by the held-out rows."""
    kinds = dataset.schema.kinds_by_column
    for kind, training_cells, held_cells in zip(kinds, train.inputs().T, held.inputs().T):
        cells = np.concatenate([training_cells, held_cells], dtype=np.float64)
        yield kind, np.where(np.isfinite(cells), cells, np.nan)


def _without_nan(cells: np.ndarray) -> np.ndarray:
    return cells[~np.isnan(cells)]


def _calendar(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hour, the weekday and the day of the year, from days since 1 January 1970."""
    # Rounding to the second keeps a time on the hour from falling into the hour before.
    hours = np.round(days * 86_400) / 3600
    return hours % 24, hours // 24 % 7, days % _DAYS_IN_A_YEAR


def _standardised(cells: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Standardise with mean imputation, adding a missingness flag if training rows need one."""
    is_filled = ~np.isnan(cells)
    training_cells = cells[: len(weights)]
    is_known = ~np.isnan(training_cells)
    values = training_cells[is_known]
    weights = weights[is_known]
    if not weights.any() or values.min() == values.max():
        return [is_filled.astype(float)]

    mean = np.average(values, weights=weights)
    variance = np.average((values - mean) ** 2, weights=weights)
    spread = variance**0.5 if variance else 1.0
    columns = [np.nan_to_num((cells - mean) / spread)]
    if not is_known.all():
        columns.append(is_filled.astype(float))
    return columns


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
    known = _without_nan(cells[:train_count])
    if not len(known):  # Boosting refuses a column whose values are all missing.
        return np.zeros(len(cells))
    distinct = np.unique(known)
    edges = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) > _BINS:
        edges = np.quantile(known, np.linspace(0, 1, _BINS + 1)[1:-1], method="midpoint")
    return np.where(np.isnan(cells), np.nan, np.searchsorted(edges, cells))
