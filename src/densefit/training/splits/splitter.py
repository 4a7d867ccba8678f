"""Choosing the rows to hold out, so that validation imitates how the model will be used.

The saved model trains on random folds that keep groups together. If the audit found that later rows
or new groups are harder, further networks are trained in the same way on part of the rows, and are
only scored on the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from densefit.data.split import (
    choose_folds,
    choose_validation,
    forward_blocks,
    merged_groups,
    numbered,
)
from densefit.features.rows import Rows
from densefit.support.errors import DensefitError
from densefit.training.splits.dependence import Dependence, Grouping, Times
from densefit.training.splits.folds import Fold, Folds
from densefit.training.splits.reading import ranks

_FOLDS_OF_NEW_GROUPS = 3
_AMPLE_ROWS = 2000
_AMPLE_GROUPS = 100
_PERIODS = 40  # Rows that are close in time are not independent, so each period counts as a group.


@dataclass(frozen=True)
class Splitter:
    """Divides the labelled rows into folds, in the light of what the audit found."""

    rows: Rows  # With the groups that must stay together.
    strata: np.ndarray
    dependence: Dependence
    seed: int

    def folds(self, parts: int, count: int, share: float, must_fold: bool) -> Folds:
        """`count` folds, each of which holds out one of so many `parts` of the rows.

        If that count is 1, or the groups allow no more, there is one fold that holds out `share`.
        """
        if count > 1:
            folds = self._cross_validation(parts)[:count]
            if len(folds) > 1:
                return self._with_reason(folds)
            if must_fold:
                raise DensefitError(
                    "the rows cannot be cut into folds: too many are copies, or of one group"
                )
        every_row = np.ones(len(self.rows), bool)
        return self._with_reason((self._holding_out(share, among=every_row),))

    def given(self, validation: Rows) -> Folds:
        """One fold, which trains on all the rows and is scored on the user's validation set."""
        if not validation:
            return Folds.without_validation(self.rows)
        fold = Fold(self.rows, validation)
        return Folds((fold,), "given", "Validation is on the data that was given for it")

    def harder(self, share: float) -> Folds | None:
        """`share` of each fold's training rows are held out, to stop it early."""
        if self.dependence.times:
            harder = self._later_rows(self.dependence.times, share)
        elif self.dependence.recurring:
            harder = self._new_groups(self.dependence.recurring, share)
        else:
            return None
        if not harder.folds:
            return None
        why_grouped = self.dependence.why_grouped
        if why_grouped:
            reason = f"{harder.reason}. Groups stay whole, since {why_grouped}"
            return replace(harder, reason=reason)
        return harder

    def _cross_validation(self, count: int) -> tuple[Fold, ...]:
        numbers = choose_folds(self.strata, self.rows.groups, count, self.seed)
        folds = []
        for number in reversed(np.flatnonzero(np.bincount(numbers[numbers >= 0]))):
            is_held_out = numbers == number
            if (~is_held_out).sum() > 1:
                folds.append(Fold(self.rows[~is_held_out], self.rows[is_held_out]))
        return tuple(folds)

    def _holding_out(self, share: float, among: np.ndarray) -> Fold:
        rows = self.rows[among]
        if not share:
            return Fold(rows)
        groups = numbered(rows.groups)
        at_any_size = bool(self.dependence.why_grouped)
        is_held_out = choose_validation(self.strata[among], groups, share, self.seed, at_any_size)
        if not is_held_out.any():
            return Fold(rows)
        return Fold(rows[~is_held_out], rows[is_held_out])

    def _with_reason(self, folds: tuple[Fold, ...]) -> Folds:
        if not folds[0].scored:
            return Folds.without_validation(folds[0].train)
        why_grouped = self.dependence.why_grouped
        if why_grouped:
            reason = f"Validation keeps each group of rows on one side, since {why_grouped}"
            return Folds(folds, "groups", reason)

        reason = "Validation is on a random split"
        if len(folds) > 1:
            reason = f"Validation is on {len(folds)} random folds (cross-validation)"
        if self.dependence.is_audited:
            reason += ", since no repeated individuals and no change over time were found"
        return Folds(folds, "random", reason)

    def _later_rows(self, clock: Times, share: float) -> Folds:
        """Score each block of time from the blocks before it, the latest block first."""
        times = clock.values[self.rows.index]
        blocks = forward_blocks(times)
        groups = self.rows.groups
        scored_rows = self.rows
        if not self.dependence.why_grouped:
            scored_rows = replace(self.rows, groups=(ranks(times) * _PERIODS).astype(int))
        # A group that spans an origin is either scored or trained on, as a coin decides.
        coins = np.random.default_rng(self.seed).random(groups.max() + 1)
        prefers_scoring = coins[groups] < 0.5

        folds = []
        for block in reversed(np.unique(blocks[blocks > 0])):
            is_past = blocks < block
            is_scored = blocks == block
            spans_origin = np.isin(groups, groups[is_past]) & np.isin(groups, groups[is_scored])
            is_past &= ~(spans_origin & prefers_scoring)
            is_scored &= ~(spans_origin & ~prefers_scoring)
            if is_past.sum() > 2 and is_scored.any():
                fold = self._holding_out(share, among=is_past)
                folds.append(replace(fold, unseen=scored_rows[is_scored]))

        clock_name = "the order of the rows"
        if clock.names:
            clock_name = " and ".join(map(repr, clock.names))
        reason = (
            f"Validation is forward in time by {clock_name}: networks learn from earlier rows, and "
            "are scored on the blocks of time that follow"
        )
        return Folds(tuple(folds), "time", reason, clock.names)

    def _new_groups(self, grouping: Grouping, share: float) -> Folds:
        """Score groups with networks that saw none of their rows."""
        groups = merged_groups(self.rows.groups, grouping.groups[self.rows.index])
        scored_rows = replace(self.rows, groups=groups)
        numbers = choose_folds(self.strata, groups, _FOLDS_OF_NEW_GROUPS, self.seed)
        folds = []
        for number in np.flatnonzero(np.bincount(numbers[numbers >= 0])):
            is_scored = numbers == number
            if (~is_scored).sum() > 2:
                fold = self._holding_out(share, among=~is_scored)
                folds.append(replace(fold, unseen=scored_rows[is_scored]))
                # A score that is not the headline is not worth further networks once it is steady.
                is_ample = is_scored.sum() >= _AMPLE_ROWS
                has_many_groups = np.count_nonzero(np.bincount(groups[is_scored])) >= _AMPLE_GROUPS
                if is_ample and has_many_groups and not grouping.expects_new_groups:
                    break

        columns = (grouping.name,) if grouping.name else ()
        if grouping.name:
            reason = f"Validation scores both known and new values of {grouping.name!r}"
        else:
            reason = (
                "The rows fall into groups that are much alike. Validation scores both known and "
                "new groups"
            )
        reason += ", since new ones are harder"
        return Folds(tuple(folds), "new entities", reason, columns, grouping.expects_new_groups)
