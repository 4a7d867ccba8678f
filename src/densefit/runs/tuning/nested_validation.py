"""Nested validation for a search: some rows are hidden from every trial, to score the winner.

The winning trial's validation loss is the lowest of many noisy estimates, so it is optimistic. A
new split of the same rows would not remove that bias, since the same labels chose the winner.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from densefit.data.raw_dataset import RawDataset
from densefit.model.settings.config import Config, fill
from densefit.support.errors import DensefitError, counted
from densefit.training.splits.dataset import Dataset, Rows, Split, joined
from densefit.training.splits.prepare import NOTHING_APART, prepare_with_validation
from densefit.training.validation import Validation


def _split_to_reserve(dataset: Dataset) -> Split:
    """The first split of the kind that `train` reports. In time, that scores the latest rows."""
    for validation in dataset.nested:
        if validation.leads:
            inner, scored = validation.splits[0]
            return Split(joined([part for part in inner if part]), scored)
    return dataset.splits[0]


class SearchSplit(NamedTuple):
    """A dataset divided into the rows that trials may use and those reserved for the report."""

    inner: Dataset  # The trials train on this, and are ranked on its validation rows.
    reserved: Rows  # Validation rows of the whole dataset, none of which is in `inner`.

    @classmethod
    def of(cls, dataset: Dataset, raw: RawDataset, config: Config) -> Self:
        """Reserve the rows that one split holds out, and split the others as `train` would."""
        train, held = _split_to_reserve(dataset)
        assert held
        if held.rows is not train.rows:
            return cls._halving_validation_data(dataset, held)
        is_kept = np.isin(raw.train.names, train.names[train.index])
        others = replace(raw, train=raw.train[is_kept], test=None)
        # With fewer rows, the task, the clock or the use of folds might be inferred differently.
        config = fill(config, task=dataset.target.kind)
        times = dataset.dependence.times
        if times and len(times.names) == 1:
            config = fill(config, time_column=times.names[0])
        if len(dataset.splits) == 1:
            config = fill(config, folds=1)
        return cls(prepare_with_validation(others, config, NOTHING_APART), held)

    @classmethod
    def _halving_validation_data(cls, dataset: Dataset, held: Rows) -> Self:
        """Rank the trials on half of the user's validation data, and reserve the other half.

        That data may differ from the training data on purpose, so the trials should be ranked on
        it. The halves are stratified, and groups stay whole.
        """
        if len(held) < 2:
            raise DensefitError("a search needs validation data with two or more rows")
        groups = held.groups if np.ptp(held.groups) else np.arange(len(held))
        _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(first_rows))
        strata = dataset.target.strata(held.labels)[first_rows]
        in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        is_ranking = np.isin(groups, in_order[::2])
        inner = replace(dataset, splits=(Split(dataset.train, held[is_ranking]),), test=None)
        return cls(inner, held[~is_ranking])

    @property
    def description(self) -> str:
        return f"{counted(len(self.reserved), 'row')} that no trial was trained or ranked on"

    def reported(self, validation: Validation) -> Validation:
        """Restrict the final model's validation results to the reserved rows."""
        estimates = []
        for estimate in validation.estimates:
            is_reserved = np.isin(estimate.held_out.part.index, self.reserved.index)
            if is_reserved.any():
                held_out = estimate.held_out.restricted_to(is_reserved)
                estimates.append(estimate._replace(held_out=held_out))
        return replace(validation, estimates=tuple(estimates))
