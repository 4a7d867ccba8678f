"""Choosing the rows to hold out, so that validation imitates how the model will be used.

The saved model trains on random folds that keep groups together. If the audit found a harder split,
that becomes nested validation: further networks are trained in the same way on part of the rows,
and are only scored on the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from densefit.data.split import choose_folds, choose_validation, forward_blocks, merged_groups
from densefit.support.errors import DensefitError
from densefit.training.splits.dataset import NestedSplit, NestedValidation, Rows, Split
from densefit.training.splits.dependence import Dependence, Grouping
from densefit.training.splits.observations import ranks

_NESTED_FOLDS = 3
_PERIODS = 40  # Rows that are close in time are not independent, so each period counts as a group.


@dataclass(frozen=True)
class Splitter:
    part: Rows  # With the groups that must stay together.
    strata: np.ndarray
    dependence: Dependence
    seed: int

    def choose(self, folds: int, share: float, must_fold: bool) -> tuple[Split, ...]:
        """The folds, if the groups allow two or more; else one split that holds out `share`."""
        if folds > 1 and len(splits := self._folds(folds)) > 1:
            return splits
        if folds > 1 and must_fold:
            raise DensefitError(
                "the rows cannot be cut into folds: too many are copies, or of one group"
            )
        return (self._holding_out(share, np.ones(len(self.part), bool)),)

    def nested(self, share: float) -> tuple[NestedValidation, ...]:
        """`share` of each nested split's training rows are held out, for early stopping."""
        if times := self.dependence.times:
            splits = self._forward(times.values[self.part.index], share)
            validation = NestedValidation("time", times.names, splits)
        elif grouping := self.dependence.recurring:
            splits = self._new_groups(grouping, share)
            columns = (grouping.name,) if grouping.name else ()
            leads = grouping.expects_new_groups
            validation = NestedValidation("new entities", columns, splits, leads)
        else:
            return ()
        return (validation,) if validation.splits else ()

    def _folds(self, count: int) -> tuple[Split, ...]:
        folds = choose_folds(self.strata, self.part.groups, count, self.seed)
        held = (folds == fold for fold in np.unique(folds[folds >= 0])[::-1])
        return tuple(Split(self.part[~rows], self.part[rows]) for rows in held if (~rows).sum() > 1)

    def _holding_out(self, share: float, among: np.ndarray) -> Split:
        part = self.part[among]
        if not share:
            return Split(part, None)
        groups = merged_groups(part.groups, None)
        at_any_size = bool(self.dependence.why_grouped)
        held = choose_validation(self.strata[among], groups, share, self.seed, at_any_size)
        return Split(part[~held], part[held] or None)

    def _forward(self, times: np.ndarray, share: float) -> tuple[NestedSplit, ...]:
        """Score each block of time from the blocks before it, the latest block first."""
        blocks = forward_blocks(times)
        groups = self.part.groups
        scored_rows = self.part
        if not self.dependence.why_grouped:
            scored_rows = replace(self.part, groups=(ranks(times) * _PERIODS).astype(int))
        # A group that spans an origin is either scored or trained on, as a coin decides.
        prefers_scoring = np.random.default_rng(self.seed).random(groups.max() + 1)[groups] < 0.5
        splits = []
        for block in np.unique(blocks[blocks > 0])[::-1]:
            is_past = blocks < block
            is_scored = blocks == block
            spans_origin = np.isin(groups, np.intersect1d(groups[is_past], groups[is_scored]))
            is_past &= ~(spans_origin & prefers_scoring)
            is_scored &= ~(spans_origin & ~prefers_scoring)
            if is_past.sum() > 2 and is_scored.any():
                inner = self._holding_out(share, is_past)
                splits.append(NestedSplit(inner, scored_rows[is_scored]))
        return tuple(splits)

    def _new_groups(self, grouping: Grouping, share: float) -> tuple[NestedSplit, ...]:
        """Score each group with networks that saw none of its rows."""
        groups = merged_groups(self.part.groups, grouping.groups[self.part.index])
        part = replace(self.part, groups=groups)
        folds = choose_folds(self.strata, groups, _NESTED_FOLDS, self.seed)
        return tuple(
            NestedSplit(self._holding_out(share, folds != fold), part[folds == fold])
            for fold in np.unique(folds[folds >= 0])
            if (folds != fold).sum() > 2
        )
