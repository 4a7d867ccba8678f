"""The columns of a regression model's outputs.

A network has three outputs for each target: the prediction, the 5% quantile and the 95% quantile.
The answers also depend on a few facts about the row itself. Those follow the network's outputs as
further columns, so that they stay with their row when outputs are sliced, joined or pooled:

1. The row's exposure, if the task has one. `with_exposures` appends it.
2. 1 if the row has a new value in `new_value_column`, or else 0. `mark_new_values` appends it.
3. For each target, how much to widen the interval of a row that lies outside the training data.
   The model appends these when it answers.

Training appends only the first. `NumberOutputs.unpack` is the one place that reads them back.
"""

from typing import NamedTuple, Self

import numpy as np


class NumberOutputs(NamedTuple):
    """Views of the outputs, each with a row for each row of data."""

    point: np.ndarray  # These three have a column for each target.
    low: np.ndarray
    high: np.ndarray
    exposures: np.ndarray | None  # One column, of the exposure over the mean one.
    is_new: np.ndarray  # One column.
    widening: np.ndarray | float

    @classmethod
    def unpack(
        cls, outputs: np.ndarray, targets: int, has_exposure: bool, marks_new_values: bool
    ) -> Self:
        point = outputs[..., :targets]
        low = outputs[..., targets : 2 * targets]
        high = outputs[..., 2 * targets : 3 * targets]
        rest = outputs[..., 3 * targets :]

        exposures = None
        if has_exposure:
            exposures = rest[..., :1]
            rest = rest[..., 1:]
        is_new = np.zeros((outputs.shape[-2], 1), bool)
        if marks_new_values and rest.shape[-1]:
            is_new = rest[..., :1] > 0
            rest = rest[..., 1:]
        widening = rest if rest.shape[-1] else 0.0
        return cls(point, low, high, exposures, is_new, widening)

    def point_with_exposure(self) -> np.ndarray:
        """An exposure multiplies the prediction, of which `point` is then the logarithm."""
        if self.exposures is None:
            return self.point
        return self.point + np.log(self.exposures)
