"""The audit's one test: does a split score clearly worse than a random one would?

Training networks for every proposed split would take too long, so a small forest stands in for
them. It predicts the same held-out rows twice. The first time it trains on the rows that the split
allows. The second time, some of those are exchanged for the held-out rows' companions, which a
random split would have let it see.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from densefit.data.split import numbered, stable_order
from densefit.support.thread_pool import open_thread_pool
from densefit.tasks.uncertainty import mean_interval
from densefit.training.splits.reading import Reading, ranks

MOST_PROBED_ROWS = 4000
_MOST_ROWS_OF_A_GROUP = 100
_MOST_COLUMNS = 40
_LEAST_GAP = 0.05  # As a share of the error, at the low end of the gap's confidence interval.
_MOST_TREES = 16
_PLAIN_GAP = 0.15  # A few trees are enough to show a gap whose whole interval is above this.
_CYCLES_IN_DAYS = (1.0, 7.0, 365.25)


class Proposal(NamedTuple):
    """A split of a sample of the rows, which may be harder than a random split."""

    sample: Reading  # In a random order.
    # For each fold, a mask of the rows that train and a mask of those that are held out.
    folds: list[tuple[np.ndarray, np.ndarray]]
    # An input that helps only under a random split, such as the time or a value's mean label. The
    # forest goes without it under the proposed split, where it could only mislead.
    clue: np.ndarray | None = None
    # For each row, a part of its outcomes that the forest need not learn.
    levels: np.ndarray | float = 0.0


class _Forest:
    """Extremely randomised trees, which are grown only as they are needed."""

    def __init__(
        self, inputs: np.ndarray, outcomes: np.ndarray, train: np.ndarray, scored: np.ndarray
    ) -> None:
        self.training = (inputs[train].astype(np.float32), outcomes[train])
        self.inputs = inputs[scored].astype(np.float32)
        self.outcomes = outcomes[scored]
        self.predictions: list[np.ndarray] = []  # Of each tree.

    def errors(self, trees: int) -> np.ndarray:
        """The squared error of each scored row, once the forest has this many trees."""
        from sklearn.tree import ExtraTreeRegressor

        seeds = np.random.RandomState(0).randint(2**31 - 1, size=trees)
        for seed in seeds[len(self.predictions) :]:
            tree = ExtraTreeRegressor(min_samples_leaf=3, max_features=0.5, random_state=seed)
            # Checking the inputs would take about as long as growing the tree.
            tree.fit(*self.training, check_input=False)
            predicted = tree.predict(self.inputs, check_input=False)
            self.predictions.append(predicted.reshape(self.outcomes.shape))
        return ((np.mean(self.predictions, axis=0) - self.outcomes) ** 2).sum(axis=1)


def is_harder(proposal: Proposal, threads: int | None) -> bool:
    """Whether the proposed split has a clearly larger error than a random split."""
    harder, easier = _forests(proposal)
    if not harder:
        return False
    with open_thread_pool(threads) as pool:
        for trees in _forest_sizes(len(proposal.sample)):
            errors = pool.map(partial(_Forest.errors, trees=trees), harder + easier)
            hard_errors = np.concatenate(errors[: len(harder)])
            easy_errors = np.concatenate(errors[len(harder) :])
            _, least_gap, most_gap = mean_interval(hard_errors - easy_errors)
            error = hard_errors.mean()
            # A few trees understate a gap, and to miss one would flatter the score. So they
            # clear a split only if the whole interval is too low.
            if least_gap > _PLAIN_GAP * error or most_gap < _LEAST_GAP * error:
                break
    return bool(least_gap > _LEAST_GAP * error)


def _forest_sizes(rows: int) -> list[int]:
    """The trees of a small sample differ more from each other, so it takes more to start with."""
    early = [trees for trees in (2, 4, 8) if trees * rows >= MOST_PROBED_ROWS]
    return [*early, _MOST_TREES]


def whole_groups(groups: np.ndarray) -> np.ndarray:
    """The places of a sample for the probe, in which each row still has its companions."""
    order = stable_order(groups)
    place_in_group = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    rows = order[place_in_group < _MOST_ROWS_OF_A_GROUP]
    priorities = np.random.default_rng(1).permutation(groups.max() + 1)
    rows = rows[stable_order(priorities[groups[rows]])]
    return np.sort(rows[:MOST_PROBED_ROWS])


def _forests(proposal: Proposal) -> tuple[list[_Forest], list[_Forest]]:
    """For each fold, a forest that trains as proposed and one as if at random, on as many rows."""
    inputs = _inputs(proposal.sample)
    inputs_with_clue = inputs
    if proposal.clue is not None:
        # The clue may be one of the inputs, as a date is.
        is_clue = (inputs == proposal.clue[:, :1]).all(axis=0)
        inputs = inputs[:, ~is_clue]
        inputs_with_clue = np.column_stack([inputs, proposal.clue])

    # Half of the held-out rows are scored, and the others are their companions. Groups that are
    # already known to belong together stay whole.
    groups = numbered(proposal.sample.rows.groups)
    coins = np.random.default_rng(0).random(len(groups))
    may_be_scored = coins[groups] < 0.5
    outcomes = proposal.sample.outcomes - proposal.levels
    harder = []
    easier = []
    for is_training, is_held_out in proposal.folds:
        scored = np.flatnonzero(is_held_out & may_be_scored)
        companions = np.flatnonzero(is_held_out & ~may_be_scored)
        train = np.flatnonzero(is_training & ~np.isin(groups, groups[scored]))
        if len(train) > 1 and len(scored):
            mixed = np.concatenate([companions, train])[: len(train)]
            harder.append(_Forest(inputs, outcomes, train, scored))
            easier.append(_Forest(inputs_with_clue, outcomes, mixed, scored))
    return harder, easier


def _inputs(sample: Reading) -> np.ndarray:
    """The ranks of the columns that the networks get, and of the cycles of each date."""
    columns = [np.zeros(len(sample))]  # A forest needs at least one input.
    for place, kind in enumerate(sample.kinds):
        values = sample.rows.column(place)
        if kind != "text":
            columns.append(ranks(values))
        if kind == "date" and np.isfinite(values).any():
            span = np.nanmax(values) - np.nanmin(values)
            columns += [ranks(values % cycle) for cycle in _CYCLES_IN_DAYS if cycle < span / 2]
    inputs = np.column_stack(columns)
    # Of a wide table, the columns that go most with the labels are enough.
    outcomes = sample.outcomes - sample.outcomes.mean(axis=0)
    strengths = np.abs(outcomes.T @ inputs).max(axis=0) / (inputs.std(axis=0) + 1e-6)
    return inputs[:, np.argsort(-strengths)[:_MOST_COLUMNS]]
