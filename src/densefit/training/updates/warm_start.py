"""The warm start: members that carry on from their trained weights, on new rows."""

from collections.abc import Sequence
from typing import NamedTuple

from densefit.features.rows import Rows
from densefit.model.member import Member
from densefit.model.settings.specs import Spec
from densefit.support.thread_pool import open_thread_pool
from densefit.training.driver import Driver, OptimiserState
from densefit.training.hooks import CustomComponents
from densefit.training.member import TrainedMember, train_member
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.folds import Fold
from densefit.training.supervision import deferred_signals


class WarmStart(NamedTuple):
    member: Member
    rows: Rows
    spec: Spec
    optimiser: OptimiserState | None = None  # Without it, the optimiser starts afresh.


def train_further(
    starts: Sequence[WarmStart], dataset: Dataset, custom: CustomComponents
) -> list[TrainedMember]:
    """Train a copy of each member. The specs must agree on the engine and the threads."""
    first = starts[0].spec
    with open_thread_pool(first.threads) as pool, deferred_signals() as signals:
        # The other engines' steps are Python code, which two threads cannot run at once.
        is_side_by_side = len(starts) > 1 and first.backend == "fused"
        pool_for_members = pool if is_side_by_side else pool.alone()
        pool_for_steps = pool.alone() if is_side_by_side else pool

        def run_until_interrupted(driver: Driver) -> None:
            driver.run(lambda: not signals)

        def train(start: WarmStart) -> TrainedMember:
            return train_member(
                start.spec,
                Fold(start.rows),
                dataset,
                custom,
                pool_for_steps,
                supervise=run_until_interrupted,
                earlier=start.member,
                optimiser=start.optimiser,
            )

        trained = pool_for_members.map(train, starts)
    if signals:
        raise KeyboardInterrupt
    return trained
