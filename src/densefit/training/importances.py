"""A trained model's permutation importances, which are computed only once they are wanted.

They take a fraction of a second, which is as long as a small table takes to train.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from densefit.model.importance import permutation_importance
from densefit.model.model import Model
from densefit.model.record import ModelRecord
from densefit.training.splits.dataset import Rows

_WORK = 1e10  # Multiplications to spend on importances.


class LazyImportances(Mapping[str, float]):
    """For each column, the rise in loss when it is shuffled, with the largest first.

    This keeps a copy of a sample of the rows. It is pickled as a plain dict, which has none.
    """

    def __init__(self, record: ModelRecord, sample: Rows) -> None:
        self._record = record
        self._rows, self._labels = sample.rows.copy_of(sample.index), sample.labels

    @cached_property
    def _rises(self) -> dict[str, float]:
        rises = permutation_importance(Model(self._record), self._rows, self._labels).tolist()
        return dict(sorted(zip(self._record.schema.column_names, rises), key=lambda pair: -pair[1]))

    def __getitem__(self, column: str) -> float:
        return self._rises[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rises)

    def __len__(self) -> int:
        return self._rows.width

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return dict, (self._rises,)


def lazy_importances(record: ModelRecord, part: Rows) -> LazyImportances | None:
    """The importances of this model on these rows, unless its inputs are images or too many."""
    if not record.schema.is_explainable or not record.target.is_known(part.labels).any():
        return None
    return LazyImportances(record, importance_sample(record, part))


def importance_sample(record: ModelRecord, part: Rows) -> Rows:
    """As many rows as there is time for, drawn in proportion to their weights."""
    weights_per_row = record.members[0].network.architecture.weights_per_row
    work = len(record.schema.column_names) * (weights_per_row + 50_000)
    count = int(np.clip(_WORK / max(work, 1), 50, 2000))
    return part[record.target.is_known(part.labels)].weighted_sample(count)
