"""A trained model's permutation importances, which are computed only once they are wanted.

They take a fraction of a second, which is as long as a small table takes to train.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from operator import itemgetter

import numpy as np

from densefit.features.rows import Rows
from densefit.model.importance import permutation_importance
from densefit.model.model import Model
from densefit.model.predictor import Predictor

_WORK = 1e10  # Multiplications to spend on importances.


class LazyImportances(Mapping[str, float]):
    """For each column, the rise in loss when it is shuffled, with the largest first.

    This keeps a copy of a sample of the rows. It is pickled as a plain dict, which has none.
    """

    def __init__(self, predictor: Predictor, sample: Rows) -> None:
        self._predictor = predictor
        self._rows = sample.encoded.copy_of(sample.index)
        self._labels = sample.labels

    @cached_property
    def _rises(self) -> dict[str, float]:
        rises = permutation_importance(Model(self._predictor), self._rows, self._labels).tolist()
        by_column = zip(self._predictor.schema.column_names, rises)
        return dict(sorted(by_column, key=itemgetter(1), reverse=True))

    def __getitem__(self, column: str) -> float:
        return self._rises[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rises)

    def __len__(self) -> int:
        return self._rows.width

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return dict, (self._rises,)


def lazy_importances(predictor: Predictor, rows: Rows) -> LazyImportances | None:
    """The importances of this model on these rows, unless its inputs are images or too many."""
    if not predictor.schema.is_explainable or not predictor.task.is_known(rows.labels).any():
        return None
    return LazyImportances(predictor, importance_sample(predictor, rows))


def importance_sample(predictor: Predictor, rows: Rows) -> Rows:
    """As many rows as there is time for, drawn in proportion to their weights."""
    weights_per_row = predictor.members[0].network.architecture.weights_per_row
    work = len(predictor.schema.column_names) * (weights_per_row + 50_000)
    count = int(np.clip(_WORK / max(work, 1), 50, 2000))
    with_known_labels = rows[predictor.task.is_known(rows.labels)]
    return with_known_labels.weighted_sample(count)
