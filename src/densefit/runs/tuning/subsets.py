"""The smaller training sets of a learning curve. Each contains all the smaller ones."""

from dataclasses import replace

import numpy as np

from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold, Folds

_FEWEST_ROWS = 2


def with_fewer_rows(dataset: Dataset, rows: int) -> Dataset:
    """Cut the first fold's training rows to this many, and every other fold's in proportion.

    The validation rows stay, so every size is scored on the same rows and in the same way.
    """
    places = _places_in_line(dataset)
    share = rows / len(dataset.first_train)

    def cut_fold(fold: Fold) -> Fold:
        count = max(round(share * len(fold.train)), _FEWEST_ROWS)
        in_line = np.argsort(places[fold.train.index])
        return replace(fold, train=fold.train[in_line[:count]])

    def cut(folds: Folds) -> Folds:
        return folds.with_folds(map(cut_fold, folds))

    return replace(
        dataset,
        folds=cut(dataset.folds),
        given=cut(dataset.given) if dataset.given else None,
        harder=cut(dataset.harder) if dataset.harder else None,
    )


def _places_in_line(dataset: Dataset) -> np.ndarray:
    """For each encoded row, its place in a random order that the smaller sizes take rows in."""
    rows = dataset.labelled.sample(len(dataset.labelled))
    if dataset.dependence.why_grouped:
        # More data would bring new groups, so whole groups join in turn.
        _, groups = np.unique(rows.groups, return_inverse=True)
        keys = np.random.default_rng(0).random(groups.max() + 1)[groups]
    else:
        # Each stratum's rows are spread evenly along the line.
        strata = dataset.task.strata(rows.labels)
        keys = np.empty(len(rows))
        for stratum in np.unique(strata):
            is_member = strata == stratum
            keys[is_member] = np.linspace(0, 1, is_member.sum(), endpoint=False)
    places = np.zeros(len(rows.encoded), int)
    places[rows.index[np.argsort(keys, kind="stable")]] = np.arange(len(rows))
    return places
