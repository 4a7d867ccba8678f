"""Losses, which compare a network's outputs y with the targets t.

A loss returns its value L and its gradient dy, which is where backpropagation starts. The equations
are for one row. A batch's loss is the mean over its n rows, which divides each row's dy by n.

Start with `CrossEntropy` and `SquaredError`. `Loss` does the averaging for them, and the other
losses are for special kinds of target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from densefit.net import labels
from densefit.net.activations import sigmoid
from densefit.support.arrays import Array, namespace, to_numpy

OutputName = Literal["softmax", "sigmoid"]
# Takes the outputs, the targets and any weights of the rows, and returns L and dy.
LossFunction = Callable[[Array, Array, Array | None], tuple[Array, Array]]

# The pinball loss's corner is rounded over this distance, since L-BFGS needs a smooth gradient.
ROUNDING = 0.01
LARGEST_LOG = 20.0


class Loss:
    """Subclass this and write `terms` for a custom loss."""

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Return each output's term of its row's loss, and the loss's derivative at each output."""
        raise NotImplementedError

    def __call__(
        self, outputs: Array, targets: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the mean loss and its gradient with respect to the outputs.

        `weights` multiply the rows' losses and should average 1. Targets that this loss cannot
        use raise a `DensefitError`.
        """
        targets = labels.as_numbers(targets, rows=outputs.shape[0])
        self.check_targets(to_numpy(targets), width=outputs.shape[1])
        return self.unchecked(outputs, targets, weights)

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        """Refuse numbers that cannot be the targets for rows of `width` outputs."""

    def unchecked(
        self, outputs: Array, targets: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Call the loss on targets that are known to be sound. Checking would stall a GPU."""
        losses, gradients = self.known_terms(outputs, targets)
        factor = 1 / outputs.shape[0] if weights is None else weights[:, None] / outputs.shape[0]
        return namespace(outputs).sum(losses * factor), gradients * factor

    def known_terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """As `terms`, but both are 0 where a target is NaN, which marks a label as unknown."""
        if targets.ndim == 1:  # These are class numbers.
            return self.terms(outputs, targets)
        xp = namespace(targets)
        is_known = ~xp.isnan(targets)
        losses, gradients = self.terms(outputs, xp.where(is_known, targets, xp.zeros_like(targets)))
        heads = losses.shape[1] // targets.shape[1]
        is_known = xp.concat([is_known] * heads, axis=1)
        return losses * is_known, gradients * is_known


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Log loss for classes. It takes class numbers, which count from 0.

        p  = softmax(y) = exp(y) / sum(exp(y))
        L  = -sum(t * log(p))
        dy = p - t

    Here t is 1 for the true class and 0 for the others, and `smoothing` spreads that share of it
    evenly. With `output="sigmoid"`, each class has its own `BinaryCrossEntropy` instead.
    """

    output: OutputName = "softmax"
    smoothing: float = 0.0

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        xp = namespace(outputs)
        classes = outputs.shape[1]
        one_hot = targets[:, None] == xp.arange(classes, device=outputs.device)
        wanted = xp.astype(one_hot, outputs.dtype) * (1 - self.smoothing) + self.smoothing / classes
        if self.output == "sigmoid":
            return BinaryCrossEntropy().terms(outputs, wanted)
        logs = log_softmax(outputs)
        return -wanted * logs, xp.exp(logs) - wanted

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_class_numbers(targets, classes=width)


def log_softmax(outputs: Array) -> Array:
    """log(p), where p = exp(y) / sum(exp(y)) in each row."""
    xp = namespace(outputs)
    shifted = outputs - xp.max(outputs, axis=1, keepdims=True)  # So that exp cannot overflow.
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """Each output is the log odds of its own label, whose target is 0 or 1.

        p  = sigmoid(y)
        L  = -sum(t * log(p) + (1 - t) * log(1 - p))
        dy = p - t

    The targets have a column for each output.
    """

    smoothing: float = 0.0

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        wanted = targets * (1 - self.smoothing) + self.smoothing / 2
        return softplus(outputs) - wanted * outputs, sigmoid(outputs) - wanted

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_one_for_each_output(targets, width, least=0, most=1)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), in a form that cannot overflow."""
    xp = namespace(x)
    return xp.logaddexp(xp.zeros_like(x), x)


def log_probabilities(outputs: Array, kind: OutputName) -> Array:
    """Log class probabilities. Sigmoid outputs are scaled to sum to one."""
    if kind == "softmax":
        return log_softmax(outputs)
    log_sigmoids = -softplus(-outputs)
    return log_softmax(log_sigmoids)


@dataclass(frozen=True)
class SquaredError(Loss):
    """The usual loss for numbers, which is smallest when the output is the targets' mean.

        L  = sum((y - t)^2) / 2
        dy = y - t

    The targets have a column for each output.
    """

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        return (outputs - targets) ** 2 / 2, outputs - targets

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_one_for_each_output(targets, width)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which is smallest when the output is the targets' quantile at `level`.

        L  = sum(|y - t| / 2 + (1/2 - level) * (y - t))
        dy = sign(y - t) / 2 + 1/2 - level

    At a level of 0.9, an output that is too low costs nine times as much as one that is too high.
    """

    level: float
    weight: float = 1.0

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        excess = outputs - targets
        tilt = 0.5 - self.level
        size = (excess**2 + ROUNDING**2) ** 0.5
        losses = size / 2 + tilt * excess
        gradients = excess / size / 2 + tilt
        return self.weight * losses, self.weight * gradients

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_one_for_each_output(targets, width)


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    """L = sum(|y - t|), which is smallest when the output is the targets' median."""

    level: float = 0.5
    weight: float = 2.0


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance, for counts. The output is the logarithm of the mean.

        L  = sum(exp(y) - t + t * (log(t) - y))
        dy = exp(y) - t

    L is zero where the mean, exp(y), equals the count.
    """

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        xp = namespace(outputs)
        means = xp.exp(outputs.clip(None, LARGEST_LOG))
        losses = means - targets + targets * (xp.log(targets + 1e-30) - outputs)
        return losses, means - targets

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_one_for_each_output(targets, width, least=0)


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance, for amounts that are often 0, such as the claims on a policy.

    The output is the logarithm of the mean. The variance grows as the mean to `power`, which lies
    between the Poisson distribution's 1 and the gamma distribution's 2.
    """

    power: float = 1.5

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        xp = namespace(outputs)
        logs = outputs.clip(-LARGEST_LOG, LARGEST_LOG)
        low, high = 1 - self.power, 2 - self.power
        expected = xp.exp(high * logs)
        observed = targets * xp.exp(low * logs)
        losses = targets**high / (low * high) - observed / low + expected / high
        return losses, expected - observed

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        labels.require_one_for_each_output(targets, width, least=0)


class Head(NamedTuple):
    loss: Loss
    outputs: int  # How many of the network's outputs it takes.


@dataclass(frozen=True)
class Heads(Loss):
    """The sum of several losses, each on its own slice of the outputs, with the same targets."""

    heads: tuple[Head, ...]

    def terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        terms = []
        start = 0
        for head in self.heads:
            terms.append(head.loss.terms(outputs[:, start : start + head.outputs], targets))
            start += head.outputs
        losses, gradients = zip(*terms)
        xp = namespace(outputs)
        return xp.concat(losses, axis=1), xp.concat(gradients, axis=1)

    def check_targets(self, targets: np.ndarray, width: int) -> None:
        for head in self.heads:
            head.loss.check_targets(targets, head.outputs)
