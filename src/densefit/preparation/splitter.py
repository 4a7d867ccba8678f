"""Choosing the rows to hold out, so that validation imitates how the model will be used.

The saved model trains on splits that keep groups together, and learns from the latest rows too.
Rows in time, and entities that may not recur, also get nested validation: further networks are
trained in the same way on part of the rows, and are only scored on the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from densefit.data.split import (
    blocks_of_time,
    choose_folds,
    choose_validation,
    forward_blocks,
    merged_groups,
)
from densefit.preparation.dataset import NestedSplit, NestedValidation, Part, Split
from densefit.preparation.dependence import Dependence
from densefit.preparation.entities import Entities
from densefit.preparation.observations import ranks
from densefit.preparation.times import Times
from densefit.support.errors import DensefitError

_ENTITY_FOLDS = 3
_FEW_TIMES = 100
_PERIODS = 40  # Rows that are close in time are not independent, so each period counts as a group.


@dataclass(frozen=True)
class Splitter:
    part: Part  # With the groups that must stay together.
    strata: np.ndarray
    found: Dependence
    seed: int

    @cached_property
    def cuts_time(self) -> bool:
        """Whether the rows that stop training early are blocks of time, rather than random.

        With many distinct times, a network can look up the label of a row's neighbour in time,
        and randomly held-out rows would reward that. A few dozen months do not let it.
        """
        times = self.found.times
        if not times or len(np.unique(times.values)) <= _FEW_TIMES:
            return False
        # Groups that last throughout all start in the same block.
        return bool(np.unique(blocks_of_time(times.values, self.part.groups, 4)).size >= 4)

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
        times, entities = self.found.times, self.found.recurring
        found = times and self._forward(times, share), entities and self._by_entity(entities, share)
        return tuple(each for each in found if each and each.splits)

    def _folds(self, count: int) -> tuple[Split, ...]:
        if self.found.times and self.cuts_time:
            folds = blocks_of_time(self.found.times.values, self.part.groups, count)
        else:
            folds = choose_folds(self.strata, self.part.groups, count, self.seed)
        held = (folds == fold for fold in np.unique(folds[folds >= 0])[::-1])
        return tuple(Split(self.part[~rows], self.part[rows]) for rows in held if (~rows).sum() > 1)

    def _holding_out(self, share: float, among: np.ndarray) -> Split:
        part = self.part[among]
        if not share:
            return Split(part, None)
        groups, has_groups = merged_groups(part.groups, None), bool(self.found.why_grouped)
        held = choose_validation(self.strata[among], groups, share, self.seed, has_groups)
        if self.found.times and self.cuts_time:
            # A block from the middle, so that the network still learns from the latest rows.
            places = blocks_of_time(self.found.times.values[among], groups, 1000) / 1000
            in_block = ((1 - share) / 2 <= places) & (places < (1 + share) / 2)
            held = in_block if in_block.any() else held
        return Split(part[~held], part[held] or None)

    def _forward(self, times: Times, share: float) -> NestedValidation:
        blocks, groups, splits = forward_blocks(times.values), self.part.groups, []
        periods = replace(self.part, groups=(ranks(times.values) * _PERIODS).astype(int))
        # A group that spans an origin is either scored or trained on, as a coin decides.
        prefers_scoring = np.random.default_rng(self.seed).random(groups.max() + 1)[groups] < 0.5
        for block in np.unique(blocks[blocks > 0])[::-1]:
            past, scored = blocks < block, blocks == block
            spans = np.isin(groups, np.intersect1d(groups[past], groups[scored]))
            past, scored = past & ~(spans & prefers_scoring), scored & ~(spans & ~prefers_scoring)
            if past.sum() > 2 and scored.any():
                rows = self.part if self.found.why_grouped else periods
                splits.append(NestedSplit(self._holding_out(share, past), rows[scored]))
        return NestedValidation("time", times.names, tuple(splits))

    def _by_entity(self, entities: Entities, share: float) -> NestedValidation:
        part = replace(self.part, groups=merged_groups(self.part.groups, entities.groups))
        folds = choose_folds(self.strata, part.groups, _ENTITY_FOLDS, self.seed)
        splits = (
            NestedSplit(self._holding_out(share, folds != fold), part[folds == fold])
            for fold in np.unique(folds[folds >= 0])
            if (folds != fold).sum() > 2
        )
        return NestedValidation(
            "new entities",
            (entities.name,) * bool(entities.name),
            tuple(splits),
            not entities.is_identifier,
        )
