"""Cross-entropy over a softmax, or over independent sigmoid outputs."""

from dataclasses import dataclass
from typing import Literal

from densefit.net.activations import sigmoid
from densefit.support.arrays import Array, namespace

OutputName = Literal["softmax", "sigmoid"]


def log_softmax(scores: Array) -> Array:
    xp = namespace(scores)
    shifted = scores - xp.max(scores, axis=1, keepdims=True)  # So that exp cannot overflow.
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))


def softplus(x: Array) -> Array:
    xp = namespace(x)
    return xp.logaddexp(xp.zeros_like(x), x)


def log_probabilities(scores: Array, output: OutputName) -> Array:
    """Log class probabilities. Sigmoid outputs are scaled to sum to one."""
    return log_softmax(scores if output == "softmax" else -softplus(-scores))


@dataclass(frozen=True)
class CrossEntropy:
    output: OutputName = "softmax"
    smoothing: float = 0.0

    def __call__(
        self, scores: Array, labels: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the mean loss and its derivative by the scores.

        `labels` are class numbers. `weights` multiply the rows' losses and should average 1.
        """
        xp = namespace(scores)
        rows, classes = scores.shape
        one_hot = labels[:, None] == xp.arange(classes, device=scores.device)
        targets = xp.astype(one_hot, scores.dtype) * (1 - self.smoothing) + self.smoothing / classes

        if self.output == "softmax":
            logs = log_softmax(scores)
            losses, error = -targets * logs, xp.exp(logs) - targets
        else:
            losses, error = softplus(scores) - targets * scores, sigmoid(scores) - targets

        share = 1 / rows if weights is None else weights[:, None] / rows
        return xp.sum(losses * share), error * share
