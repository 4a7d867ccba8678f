"""The baselines' features: the same information as the network gets, encoded to suit each model.

Each function learns its encoding from `train`, and returns matrices for `train` and `held`.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder

from densefit.support.arrays import Array
from densefit.tasks.cross_fitting import random_group_folds
from densefit.training.splits.dataset import Dataset, Rows

_BINS = 255  # The most values that scikit-learn's boosting tells apart in a column.
_DAYS_IN_A_YEAR = 365.2425
_ENCODING_FOLDS, _PRIOR_ROWS = 5, 5


def linear_inputs(dataset: Dataset, train: Rows, held: Rows) -> tuple[Array, Array]:
    """Standardised numbers, one-hot categories and calendar fields, and the terms of texts."""
    if train.rows.sparse is not None:  # Centring a sparse matrix would make it dense.
        scaler = MaxAbsScaler()
        scaled = scaler.fit_transform(train.rows[train.index].sparse)
        return scaled, scaler.transform(held.rows[held.index].sparse)
    train_count, numbers, codes, blocks = len(train), [], [], []
    for index, (kind, cells) in enumerate(_columns(dataset, train, held)):
        if kind == "text":
            terms = [part.rows.terms(index, part.index) for part in (train, held)]
            blocks.append(sparse.vstack(terms))
        elif kind == "category":
            codes.append(cells)
        else:
            numbers += _standardised(cells, train.weights)
        if kind == "date":
            hour, weekday, day_of_year = _calendar(cells)
            codes += [np.floor(hour), weekday, np.floor(day_of_year * 12 / _DAYS_IN_A_YEAR)]
            numbers += [
                np.nan_to_num(wave(2 * np.pi * day_of_year / _DAYS_IN_A_YEAR))
                for wave in (np.sin, np.cos)
            ]
    if codes:
        table = np.column_stack(codes)
        blocks.append(
            OneHotEncoder(handle_unknown="ignore").fit(table[:train_count]).transform(table)
        )
    dense = np.column_stack(numbers) if numbers else np.zeros((train_count + len(held), 1))
    matrix = sparse.hstack([dense, *blocks], "csr") if blocks else dense
    return matrix[:train_count], matrix[train_count:]


def boosting_inputs(
    dataset: Dataset, train: Rows, held: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Numbers, calendar fields and categories. The third array says which are categories.

    A category with more values than boosting takes is given as its count and a target encoding.
    """
    train_count, numbers, categories = len(train), [], []
    for kind, cells in _columns(dataset, train, held):
        if kind != "category":
            numbers.append(cells)
            if kind == "date":
                # In under two years, trees would take the day of the year for the trend itself.
                known = cells[:train_count][~np.isnan(cells[:train_count])]
                has_cycles = len(known) and np.ptp(known) >= 2 * _DAYS_IN_A_YEAR
                numbers += _calendar(cells)[: 3 if has_cycles else 2]
        elif len(np.unique(cells[:train_count])) <= _BINS:
            categories.append(cells)
        else:
            numbers += _target_encoded(cells, train, dataset.target.profile(train.labels))
    matrix = np.column_stack([*(_binned(cells, train_count) for cells in numbers), *categories])
    return matrix[:train_count], matrix[train_count:], np.arange(matrix.shape[1]) >= len(numbers)


def _columns(dataset: Dataset, train: Rows, held: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's kind, and its cells for the training rows followed by the held-out rows."""
    for kind, *pair in zip(dataset.schema.kinds_by_column, train.inputs().T, held.inputs().T):
        cells = np.concatenate(pair, dtype=np.float64)
        yield kind, np.where(np.isfinite(cells), cells, np.nan)


def _calendar(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hour, the weekday and the day of the year, from days since 1 January 1970."""
    # Rounding to the second keeps a time on the hour from falling into the hour before.
    hours = np.round(days * 86_400) / 3600
    return hours % 24, hours // 24 % 7, days % _DAYS_IN_A_YEAR


def _standardised(cells: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Standardise with mean imputation, adding a missingness flag if training rows need one."""
    is_filled = ~np.isnan(cells)
    known = is_filled[: len(weights)]
    values, weights = cells[: len(weights)][known], weights[known]
    if not weights.any() or values.min() == values.max():
        return [is_filled * 1.0]
    mean = np.average(values, weights=weights)
    spread = np.average((values - mean) ** 2, weights=weights) ** 0.5 or 1.0
    return [np.nan_to_num((cells - mean) / spread), *[is_filled * 1.0] * (not known.all())]


def _target_encoded(cells: np.ndarray, train: Rows, targets: np.ndarray) -> list[np.ndarray]:
    """Each value's count and smoothed mean labels, cross-fitted for the training rows."""
    values, codes = np.unique(cells, return_inverse=True)
    folds = np.full(len(cells), _ENCODING_FOLDS)
    folds[: len(train)] = random_group_folds(train.groups, _ENCODING_FOLDS)

    def total_in_other_folds(per_row: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(values), _ENCODING_FOLDS + 1))
        np.add.at(totals, (codes[: len(train)], folds[: len(train)]), per_row)
        return totals.sum(axis=1)[codes] - totals[codes, folds]

    counts = total_in_other_folds(train.weights)
    deviations = targets - np.average(targets, axis=0, weights=train.weights)
    means = [
        total_in_other_folds(train.weights * each) / (counts + _PRIOR_ROWS) for each in deviations.T
    ]
    return [np.bincount(codes[: len(train)], train.weights, len(values))[codes], *means]


def _binned(cells: np.ndarray, train_count: int) -> np.ndarray:
    """Bin a column as boosting would, since its own binning is very slow with sample weights."""
    known = cells[:train_count][~np.isnan(cells[:train_count])]
    if not len(known):  # Boosting refuses a column whose values are all missing.
        return np.zeros(len(cells))
    distinct = np.unique(known)
    edges = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) > _BINS:
        edges = np.quantile(known, np.linspace(0, 1, _BINS + 1)[1:-1], method="midpoint")
    return np.where(np.isnan(cells), np.nan, np.searchsorted(edges, cells))
