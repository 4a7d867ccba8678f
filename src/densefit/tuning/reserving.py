"""Reserving rows that no trial sees, to report on a search's winner.

The winner's loss on the rows that chose it is the least of many noisy figures, and so too low.
Splitting the same rows afresh does not cure that, since the same labels would judge it again.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from densefit.data.raw_dataset import RawDataset
from densefit.preparation.dataset import Dataset, Part, Split
from densefit.preparation.prepare import NOTHING_APART, prepare_with_validation
from densefit.settings.config import Config, fill
from densefit.support.errors import DensefitError, counted
from densefit.training.held_out import HeldOutScores
from densefit.training.validation import Validation


def single_split(dataset: Dataset) -> Split:
    """One split to stand for all: the latest rows against their past, or else the first."""
    for validation in dataset.nested:
        if validation.kind == "time":
            (train, stopping), latest = validation.splits[0]
            return Split(train + stopping if stopping else train, latest)
    return dataset.splits[0]


class SearchRows(NamedTuple):
    inner: Dataset  # What the trials train on, and are ranked on.
    reserved: Part  # Validation rows of the whole problem, none of which is in `inner`.

    @classmethod
    def of(cls, dataset: Dataset, raw: RawDataset, config: Config) -> Self:
        """Reserve the rows that one split holds out, and split the others as `train` would."""
        train, held = single_split(dataset)
        assert held
        if held.rows is not train.rows:
            return cls._sharing_validation_data(dataset, held)
        is_kept = np.isin(raw.train.names, train.names[train.index])
        others = replace(raw, train=raw.train[is_kept], test=None)
        # With fewer rows, the task or the use of folds might be inferred differently.
        config = fill(config, task=dataset.target.task)
        config = fill(config, folds=1) if len(dataset.splits) == 1 else config
        return cls(prepare_with_validation(others, config, NOTHING_APART), held)

    @classmethod
    def _sharing_validation_data(cls, dataset: Dataset, held: Part) -> Self:
        """The user's own validation data may be unlike the training data, so half of it ranks."""
        if len(held) < 2:
            raise DensefitError("a search needs validation data with two or more rows")
        groups = held.groups if np.ptp(held.groups) else np.arange(len(held))
        _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(first_rows))
        strata = dataset.target.strata(held.labels)[first_rows]
        in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        ranks = np.isin(groups, in_order[::2])
        inner = replace(dataset, splits=(Split(dataset.train, held[ranks]),), test=None)
        return cls(inner, held[~ranks])

    @property
    def description(self) -> str:
        return f"{counted(len(self.reserved), 'row')} that no trial was trained or ranked on"

    def reported(self, validation: Validation) -> Validation:
        """The final model's validation, for the reserved rows alone."""
        estimates = (
            each._replace(held_out=self._reserved_scores(each.held_out))
            for each in validation.estimates
        )
        return replace(validation, estimates=tuple(e for e in estimates if e.held_out.splits))

    def _reserved_scores(self, held: HeldOutScores) -> HeldOutScores:
        is_reserved = np.isin(held.part.index, self.reserved.index)
        splits = tuple(
            Split(split.train, split.validation[chosen])
            for fold, split in enumerate(held.splits)
            if split.validation and (chosen := is_reserved[held.folds == fold]).any()
        )
        return replace(held, splits=splits, scores=held.scores[is_reserved])
