"""The loss of one example and its error signal."""

import numpy as np

from densefit.backends.fused.compiler import kernel
from densefit.backends.fused.units import ONE, ZERO, f32


@kernel
def _target(index: int, label: int, classes: int, smoothing: np.float32) -> np.float32:
    return smoothing / f32(classes) + (ONE - smoothing if index == label else ZERO)


@kernel
def softmax_loss(
    scores: np.ndarray, label: int, smoothing: np.float32, share: np.float32, errors: np.ndarray
) -> np.float32:
    top, exponent_sum, loss = scores[0], ZERO, ZERO
    for index in range(len(scores)):
        top = max(top, scores[index])
    for index in range(len(scores)):
        errors[index] = np.exp(max(scores[index] - top, f32(-60)))  # Denormals are slow.
        exponent_sum += errors[index]
    for index in range(len(scores)):
        target = _target(index, label, len(scores), smoothing)
        loss += target * (top - scores[index])
        errors[index] = share * (errors[index] / exponent_sum - target)
    return share * (loss + np.log(exponent_sum))


@kernel
def sigmoid_loss(
    scores: np.ndarray, label: int, smoothing: np.float32, share: np.float32, errors: np.ndarray
) -> np.float32:
    loss = ZERO
    for index in range(len(scores)):
        score, target = scores[index], _target(index, label, len(scores), smoothing)
        small = np.exp(-abs(score))
        loss += max(score, ZERO) + np.log1p(small) - target * score
        errors[index] = share * ((ONE if score > ZERO else small) / (ONE + small) - target)
    return share * loss
