"""The gradient check, which compares backpropagation with central differences.

Nudge one number theta up and down by a small epsilon, and see how the loss L moves:

    dtheta = (L(theta + epsilon) - L(theta - epsilon)) / (2 epsilon),  very nearly
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densefit.net.losses import CrossEntropy, Loss
from densefit.net.network import Network


class GradientErrors(NamedTuple):
    """Relative errors. Right gradients give about 1e-7 or less; wrong ones, 1e-3 or more."""

    parameters: float
    inputs: float


def check_gradients(
    network: Network,
    inputs: np.ndarray,
    labels: np.ndarray,
    loss: Loss = CrossEntropy(),  # noqa: B008
    *,
    weights: np.ndarray | None = None,
    l2: float = 0.0,
    samples: int = 200,
    seed: int = 0,
) -> GradientErrors:
    """Compare backpropagation's gradients with finite differences, in float64 with dropout on.

    The network is left as it was.

    Args:
        network: The network to check.
        inputs: A few rows of its inputs.
        labels: Their targets, in the form that `loss` takes.
        loss: The loss whose gradients are checked.
        weights: A weight for each row.
        l2: The strength of the L2 penalty.
        samples: The most parameters, and the most inputs, to check.
        seed: Seeds the choice of those, and the dropout masks.

    Returns:
        The relative errors of the parameters' gradient and of the inputs'.
    """
    network = network.astype(np.float64)
    # Biases start at zero, which can put a ReLU right on its corner, where it has no derivative.
    is_zero = network.parameters == 0
    network.parameters[is_zero] = np.random.default_rng(seed).normal(0, 0.1, is_zero.sum())
    inputs = np.array(inputs, np.float64, order="C")
    objective = network.objective(inputs, labels, loss, weights=weights, l2=l2, seed=seed)
    parameters = network.parameters.copy()
    _, parameter_gradient = objective(parameters)
    outputs, backward = network.forward(inputs, training=True, random=np.random.default_rng(seed))
    _, output_gradient = loss(outputs, labels, weights)
    input_gradient = backward(output_gradient)

    def compare(values: np.ndarray, gradient: np.ndarray) -> float:
        chosen = np.random.default_rng(seed).permutation(values.size)[:samples]
        measured = [
            _central_difference(lambda: objective(parameters)[0], values, index) for index in chosen
        ]
        size = np.linalg.norm(measured) + np.linalg.norm(gradient[chosen])
        return float(np.linalg.norm(measured - gradient[chosen]) / size) if size else 0.0

    return GradientErrors(
        compare(parameters, parameter_gradient), compare(inputs.ravel(), input_gradient.ravel())
    )


def _central_difference(
    cost: Callable[[], float], values: np.ndarray, index: int, epsilon: float = 1e-6
) -> float:
    centre = values[index]
    values[index] = centre + epsilon
    above = cost()
    values[index] = centre - epsilon
    below = cost()
    values[index] = centre
    return (above - below) / (2 * epsilon)
