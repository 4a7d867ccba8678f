"""The smaller training sets of a learning curve. Each contains all the smaller ones."""

from dataclasses import replace

import numpy as np

from densefit.training.splits.dataset import Dataset, NestedSplit, Split

_FEWEST_ROWS = 2


def with_fewer_rows(dataset: Dataset, rows: int) -> Dataset:
    """Cut the first split's training rows to this many, and every other split's in proportion.

    The held-out rows stay, so every size is scored on the same rows and in the same way.
    """
    places = _places_in_line(dataset)
    share = rows / len(dataset.train)

    def cut(split: Split) -> Split:
        count = max(round(share * len(split.train)), _FEWEST_ROWS)
        first = np.argsort(places[split.train.index])[:count]
        return Split(split.train[first], split.validation)

    nested = []
    for validation in dataset.nested:
        splits = tuple(NestedSplit(cut(inner), scored) for inner, scored in validation.splits)
        nested.append(validation._replace(splits=splits))
    return replace(
        dataset,
        splits=tuple(map(cut, dataset.splits)),
        inner_folds=tuple(map(cut, dataset.inner_folds)),
        nested=tuple(nested),
    )


def _places_in_line(dataset: Dataset) -> np.ndarray:
    """For each encoded row, its place in a random order that the smaller sizes take rows in."""
    part = dataset.labelled.sample(len(dataset.labelled))
    if dataset.dependence.why_grouped:
        # More data would bring new groups, so whole groups join in turn.
        _, groups = np.unique(part.groups, return_inverse=True)
        keys = np.random.default_rng(0).random(groups.max() + 1)[groups]
    else:
        # Each stratum's rows are spread evenly along the line.
        strata = dataset.target.strata(part.labels)
        keys = np.empty(len(part))
        for stratum in np.unique(strata):
            is_member = strata == stratum
            keys[is_member] = np.linspace(0, 1, is_member.sum(), endpoint=False)
    places = np.zeros(len(part.rows), int)
    places[part.index[np.argsort(keys, kind="stable")]] = np.arange(len(part))
    return places
