"""Losses. Each returns its value and its gradient, which is where backpropagation starts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from densefit.net.activations import sigmoid
from densefit.support.arrays import Array, namespace

OutputName = Literal["softmax", "sigmoid"]

# The pinball loss's corner is rounded over this distance, since L-BFGS needs a smooth gradient.
ROUNDING = 0.01
LARGEST_LOG = 20.0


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


class Loss:
    """Subclass this and write `terms` for a custom loss."""

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Return each score's term of its row's loss, and the loss's derivative at each score."""
        raise NotImplementedError

    def known_terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """As `terms`, but both are 0 where a target is NaN, which marks a label as unknown."""
        if targets.ndim == 1:  # These are class numbers.
            return self.terms(scores, targets)
        xp = namespace(targets)
        is_known = ~xp.isnan(targets)
        losses, gradients = self.terms(scores, xp.where(is_known, targets, xp.zeros_like(targets)))
        is_known = xp.concat([is_known] * (losses.shape[1] // targets.shape[1]), axis=1)
        return losses * is_known, gradients * is_known

    def __call__(
        self, scores: Array, targets: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the mean loss and its gradient with respect to the scores.

        `weights` multiply the rows' losses and should average 1.
        """
        losses, gradients = self.known_terms(scores, targets)
        factor = 1 / scores.shape[0] if weights is None else weights[:, None] / scores.shape[0]
        return namespace(scores).sum(losses * factor), gradients * factor


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Log loss, over a softmax or over independent sigmoids. The targets are class numbers."""

    output: OutputName = "softmax"
    smoothing: float = 0.0

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        xp, classes = namespace(scores), scores.shape[1]
        one_hot = targets[:, None] == xp.arange(classes, device=scores.device)
        wanted = xp.astype(one_hot, scores.dtype) * (1 - self.smoothing) + self.smoothing / classes
        if self.output == "sigmoid":
            return BinaryCrossEntropy().terms(scores, wanted)
        logs = log_softmax(scores)
        return -wanted * logs, xp.exp(logs) - wanted


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """Each score is the log odds of its own label, whose target is 0 or 1."""

    smoothing: float = 0.0

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        wanted = targets * (1 - self.smoothing) + self.smoothing / 2
        return softplus(scores) - wanted * scores, sigmoid(scores) - wanted


@dataclass(frozen=True)
class SquaredError(Loss):
    """(score - target)^2 / 2, which is smallest when the score is the targets' mean."""

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return (scores - targets) ** 2 / 2, scores - targets


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which is smallest when the score is the targets' quantile at `level`."""

    level: float
    weight: float = 1.0

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        excess, tilt = scores - targets, 0.5 - self.level
        size = (excess**2 + ROUNDING**2) ** 0.5
        return self.weight * (size / 2 + tilt * excess), self.weight * (excess / size / 2 + tilt)


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    """|score - target|, which is smallest when the score is the targets' median."""

    level: float = 0.5
    weight: float = 2.0


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance, for counts. The score is the logarithm of the mean."""

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        xp = namespace(scores)
        means = xp.exp(scores.clip(None, LARGEST_LOG))
        return means - targets + targets * (xp.log(targets + 1e-30) - scores), means - targets


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance, for amounts that are often 0, such as the claims on a policy.

    The score is the logarithm of the mean. The variance grows as the mean to `power`, which lies
    between the Poisson distribution's 1 and the gamma distribution's 2.
    """

    power: float = 1.5

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        xp, logs = namespace(scores), scores.clip(-LARGEST_LOG, LARGEST_LOG)
        low, high = 1 - self.power, 2 - self.power
        expected, observed = xp.exp(high * logs), targets * xp.exp(low * logs)
        return targets**high / (low * high) - observed / low + expected / high, expected - observed


class Head(NamedTuple):
    loss: Loss
    outputs: int


@dataclass(frozen=True)
class Heads(Loss):
    """The sum of several losses, each on its own slice of the outputs, with the same targets."""

    heads: tuple[Head, ...]

    def terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        parts, start = [], 0
        for loss, outputs in self.heads:
            parts.append(loss.terms(scores[:, start : start + outputs], targets))
            start += outputs
        losses, gradients = (namespace(scores).concat(each, axis=1) for each in zip(*parts))
        return losses, gradients
