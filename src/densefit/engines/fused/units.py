"""Batch normalisation and dropout for one unit, whose values over the batch lie in one row."""

import numpy as np

from densefit.engines.fused.compiler import kernel
from densefit.net import layers

# A plain Python number would widen the arithmetic to float64.
f32 = np.float32
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
NORM_EPSILON = f32(layers.NORM_EPSILON)
NORM_MOMENTUM = f32(layers.NORM_MOMENTUM)


@kernel
def total(row: np.ndarray) -> np.float32:
    result = ZERO
    for i in range(len(row)):
        result += row[i]
    return result


@kernel
def normalise(sums: np.ndarray, statistics: np.ndarray, unit: int) -> np.float32:
    """Standardise the row in place, update the running statistics, and return 1 / deviation."""
    mean = total(sums) / f32(len(sums))
    variance = ZERO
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
    standard: np.ndarray, factor: np.float32, bias_gradient: np.float32, gradients: np.ndarray
) -> np.float32:
    """Backpropagate through `normalise` in place, and return the gain's gradient."""
    gain_gradient = ZERO
    for i in range(len(gradients)):
        gain_gradient += gradients[i] * standard[i]
    through_mean = bias_gradient / f32(len(gradients))
    through_variance = gain_gradient / f32(len(gradients))
    for i in range(len(gradients)):
        gradients[i] = factor * (gradients[i] - through_mean - standard[i] * through_variance)
    return gain_gradient


@kernel
def _scramble(bits: np.uint32) -> np.uint32:
    """The finishing step of MurmurHash3."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel
def drop(row: np.ndarray, rate: np.float32, seed: int, unit: int) -> None:
    """Apply dropout in place.

    The mask is a hash of the seed, the unit and the example, so the backward pass can compute it
    again and nothing needs to be stored.
    """
    start = _scramble(np.uint32(_scramble(np.uint32(seed)) + unit))
    threshold = np.uint32(rate * 2.0**32)
    scale = ONE / (ONE - rate)
    for i in range(len(row)):
        draw = _scramble(np.uint32(start + np.uint32(i)))
        row[i] *= scale if draw >= threshold else ZERO
