"""Kernels for one unit. Each row holds that unit's values over the batch, and stays in cache."""

import numpy as np

from densefit.backends.fused.compiler import kernel
from densefit.net import activations, layers

RELU, SIGMOID, TANH, GELU = range(4)
ACTIVATION_CODES = {"relu": RELU, "sigmoid": SIGMOID, "tanh": TANH, "gelu": GELU}

# A plain Python number would widen the arithmetic to float64.
f32 = np.float32
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)
GELU_SCALE, GELU_CUBIC = f32(activations.GELU_SCALE), f32(activations.GELU_CUBIC)
NORM_EPSILON, NORM_MOMENTUM = f32(layers.NORM_EPSILON), f32(layers.NORM_MOMENTUM)


@kernel
def tanh(x: np.float32) -> np.float32:
    """Exact to float32 and, unlike the library's, vectorised.

    Lambert's continued fraction gives tanh(x / 2), and the doubling formula does the rest.
    """
    x = f32(9) if x > f32(9) else x
    x = f32(-9) if x < f32(-9) else x
    half, square = HALF * x, f32(0.25) * x * x
    above = half * (f32(135135) + square * (f32(17325) + square * (f32(378) + square)))
    below = f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28)))
    return f32(2) * above * below / (above * above + below * below)


@kernel
def activate(
    kind: int, sums: np.ndarray, gain: np.float32, bias: np.float32, outputs: np.ndarray
) -> None:
    if kind == RELU:
        for i in range(len(sums)):
            x = gain * sums[i] + bias
            outputs[i] = ZERO if x < ZERO else x  # max() would swallow NaN.
    elif kind == GELU:
        for i in range(len(sums)):
            x = gain * sums[i] + bias
            outputs[i] = HALF * x * (ONE + tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x)))
    else:
        # sigmoid(x) = 1/2 + tanh(x/2) / 2
        size, offset = (HALF, HALF) if kind == SIGMOID else (ONE, ZERO)
        for i in range(len(sums)):
            outputs[i] = offset + size * tanh(size * (gain * sums[i] + bias))


@kernel
def activate_backward(
    kind: int, sums: np.ndarray, gain: np.float32, bias: np.float32, errors: np.ndarray
) -> None:
    if kind == RELU:
        for i in range(len(sums)):
            errors[i] *= ONE if gain * sums[i] + bias > ZERO else ZERO
    elif kind == GELU:
        for i in range(len(sums)):
            x = gain * sums[i] + bias
            gate = tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))
            inner_slope = GELU_SCALE * (ONE + f32(3) * GELU_CUBIC * x * x)
            errors[i] *= HALF * (ONE + gate + x * (ONE - gate * gate) * inner_slope)
    else:
        size = HALF if kind == SIGMOID else ONE
        for i in range(len(sums)):
            y = tanh(size * (gain * sums[i] + bias))
            errors[i] *= size * size * (ONE - y * y)


@kernel
def total(row: np.ndarray) -> np.float32:
    result = ZERO
    for i in range(len(row)):
        result += row[i]
    return result


@kernel
def normalise(sums: np.ndarray, statistics: np.ndarray, unit: int) -> np.float32:
    """Standardise the row in place, and return the factor that did it."""
    mean, variance = total(sums) / f32(len(sums)), ZERO
    for i in range(len(sums)):
        variance += (sums[i] - mean) * (sums[i] - mean)
    variance /= f32(len(sums))
    scale = ONE / np.sqrt(variance + NORM_EPSILON)
    for i in range(len(sums)):
        sums[i] = (sums[i] - mean) * scale
    statistics[0, unit] += NORM_MOMENTUM * (mean - statistics[0, unit])
    statistics[1, unit] += NORM_MOMENTUM * (variance - statistics[1, unit])
    return scale


@kernel
def normalise_backward(
    standard: np.ndarray, factor: np.float32, error_sum: np.float32, errors: np.ndarray
) -> np.float32:
    """Pass the errors back in place, and return the gain's gradient."""
    gain_gradient = ZERO
    for i in range(len(errors)):
        gain_gradient += errors[i] * standard[i]
    through_mean, through_variance = error_sum / f32(len(errors)), gain_gradient / f32(len(errors))
    for i in range(len(errors)):
        errors[i] = factor * (errors[i] - through_mean - standard[i] * through_variance)
    return gain_gradient


@kernel
def _scramble(bits: np.uint32) -> np.uint32:
    """The finishing step of MurmurHash3."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel
def drop(row: np.ndarray, rate: np.float32, seed: int, unit: int) -> None:
    """Apply dropout. The mask is a hash of its place, so both passes get it without storing it."""
    start = _scramble(np.uint32(_scramble(np.uint32(seed)) + unit))
    threshold, scale = np.uint32(rate * 2.0**32), ONE / (ONE - rate)
    for i in range(len(row)):
        row[i] *= scale if _scramble(np.uint32(start + np.uint32(i))) >= threshold else ZERO
