"""What held-out losses and the training curve show, before any of it is put into words."""

from typing import NamedTuple, Self

import numpy as np

from densefit.model.history import Check
from densefit.targets.evaluation import Z_95, Evaluation

_MATTERS = 0.02  # A share of the loss.
_TINY_LOSS = 0.02  # Of guessing's. Below it, differences in loss change hardly any answer.


class Gain(NamedTuple):
    """By what share one loss is lower than another on the same rows, and the doubt about that."""

    share: float
    doubt: float

    @classmethod
    def of(
        cls, own: np.ndarray, other: np.ndarray, weights: np.ndarray, floor: float = 1e-12
    ) -> Self:
        known = ~np.isnan(own)
        weights = weights[known] / weights[known].mean()
        gains, scale = (other - own)[known] * weights, np.mean(other[known] * weights) + floor
        return cls(gains.mean() / scale, Z_95 * gains.std() / len(gains) ** 0.5 / scale)

    @property
    def is_clear(self) -> bool:
        return abs(self.share) > max(self.doubt, _MATTERS)


class Rival(NamedTuple):
    """A baseline and the network, on the same held-out rows."""

    name: str
    theirs: Evaluation
    ours: Evaluation
    weights: np.ndarray
    limits: str  # How it was held back to save time, if it was.

    @property
    def gain(self) -> Gain:
        """The network's."""
        floor = _TINY_LOSS * float(self.ours.guessing_losses.mean()) + 1e-12
        return Gain.of(self.ours.row_losses, self.theirs.row_losses, self.weights, floor)

    @property
    def wins(self) -> bool:
        return self.gain.is_clear and self.gain.share < 0

    def figures(self) -> dict[str, object]:
        return {
            "loss": self.theirs.loss,
            "network_loss": self.ours.loss,
            "rows": len(self.ours),
            "limits": self.limits or None,
        }


class Curve(NamedTuple):
    """Changes in the validation loss, as shares of it."""

    climb: float  # From the best check to the one that was kept.
    late_fall: float  # Over the second half of the run.
    has_turned: bool  # Whether training went on well past its best.

    @classmethod
    def of(cls, history: list[Check], kept: Check | None) -> Self:
        losses = np.array([c.validation_loss for c in history if c.validation_loss is not None])
        if len(losses) < 2 or not kept or kept.validation_loss is None:
            return cls(0.0, np.inf, False)
        best, middle = losses.min() + 1e-12, losses[: (len(losses) + 1) // 2].min()
        has_turned = losses.argmin() < 0.7 * len(losses) and losses[-1] > 1.005 * best
        return cls(kept.validation_loss / best - 1, middle / best - 1, bool(has_turned))
