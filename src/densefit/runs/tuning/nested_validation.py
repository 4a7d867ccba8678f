"""Nested validation for a search: some rows are hidden from every trial, to score the winner.

The winning trial's validation loss is the lowest of many noisy estimates, so it is optimistic. A
new split of the same rows would not remove that bias, since the same labels chose the winner.
"""

from dataclasses import replace

import msgspec
import numpy as np

from densefit.data.raw_dataset import RawDataset
from densefit.features.rows import Rows
from densefit.model.settings.config import Config
from densefit.support.errors import DensefitError
from densefit.training.out_of_fold import OutOfFold
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold
from densefit.training.splits.prepare import prepare_with_validation


def reserve_rows(dataset: Dataset, raw: RawDataset, config: Config) -> tuple[Dataset, Rows | None]:
    """Return a dataset for the trials, and validation rows of the whole one that are not in it.

    The first fold of the kind that `train` reports gives those rows, so in time they are the
    latest. The others are divided by what the audit found in the whole data. The user's own folds
    stay as they are, so no rows are reserved from those.
    """
    if dataset.folds.kind == "user":
        return replace(dataset, test=None), None
    fold = dataset.reported_folds[0]
    assert fold.scored
    if dataset.reported_folds.kind == "given":
        return _halve_validation_data(dataset, fold.scored)

    allowed = fold.train if fold.unseen is None else fold.fitted
    is_allowed = np.isin(raw.train.names, allowed.names[allowed.index])
    others = replace(raw, train=raw.train[is_allowed], test=None)
    # With fewer rows, the task or the use of folds might be inferred differently.
    config = msgspec.structs.replace(config, task=dataset.task.kind)
    if len(dataset.validation_folds) == 1:
        config = msgspec.structs.replace(config, folds=1)
    dependence = None
    # The counts differ for a frequency table, whose rows were replaced by those that they count.
    if len(allowed) == is_allowed.sum():
        dependence = dataset.dependence.restricted_to(allowed[np.argsort(allowed.index)])
    return prepare_with_validation(others, config, dependence=dependence), fold.scored


def on_reserved_rows(validations: tuple[OutOfFold, ...], reserved: Rows) -> tuple[OutOfFold, ...]:
    """Restrict the final model's validation results to the reserved rows."""
    restricted = []
    for validation in validations:
        is_reserved = np.isin(validation.rows.index, reserved.index)
        if is_reserved.any():
            restricted.append(validation.restricted_to(is_reserved))
    return tuple(restricted)


def _halve_validation_data(dataset: Dataset, given: Rows) -> tuple[Dataset, Rows]:
    """Rank the trials on half of the user's validation data, and reserve the other half.

    That data may differ from the training data on purpose, so the trials should be ranked on it.
    The halves are stratified, and groups stay whole.
    """
    if len(given) < 2:
        raise DensefitError("a search needs validation data with two or more rows")
    groups = given.groups if np.ptp(given.groups) else np.arange(len(given))
    _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(first_rows))
    strata = dataset.task.strata(given.labels)[first_rows]
    in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    is_ranking = np.isin(groups, in_order[::2])

    ranking = dataset.validation_folds.with_folds([Fold(dataset.first_train, given[is_ranking])])
    if dataset.given:
        return replace(dataset, given=ranking, test=None), given[~is_ranking]
    return replace(dataset, folds=ranking, test=None), given[~is_ranking]
