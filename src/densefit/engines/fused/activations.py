"""A kernel for each activation, compiled when a network first uses it.

It is given one unit's sums over the batch, and its argument is x = gain * sums + bias. The forward
pass fills `row` with f(x). The backward pass multiplies the gradients in `row` by f'(x).
"""

import numpy as np
from numba import types

from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.family import ROW, Family
from densefit.engines.fused.units import HALF, ONE, ZERO, f32
from densefit.net import activations
from densefit.net.activations import Abs, Gelu, Relu, Sigmoid, Silu, Tanh

ACTIVATIONS = Family(
    "activation", types.void(ROW, types.float32, types.float32, ROW, types.boolean)
)
call_activation = ACTIVATIONS.caller()

GELU_SCALE = f32(activations.GELU_SCALE)
GELU_CUBIC = f32(activations.GELU_CUBIC)


@kernel
def _tanh(x: np.float32) -> np.float32:
    """A tanh that is exact to float32 and that, unlike the library's, can be vectorised.

    Lambert's continued fraction gives tanh(x / 2), and the doubling formula does the rest.
    """
    x = f32(9) if x > f32(9) else x
    x = f32(-9) if x < f32(-9) else x
    half = HALF * x
    square = f32(0.25) * x * x
    above = half * (f32(135135) + square * (f32(17325) + square * (f32(378) + square)))
    below = f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28)))
    return f32(2) * above * below / (above * above + below * below)


@ACTIVATIONS.add(Relu)
def relu(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        x = gain * sums[i] + bias
        if backwards:
            row[i] *= ONE if x > ZERO else ZERO
        else:
            row[i] = ZERO if x < ZERO else x  # max() would swallow NaN.


@ACTIVATIONS.add(Abs)
def absolute(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        x = gain * sums[i] + bias
        if backwards:
            sign = -ONE if x < ZERO else ZERO
            row[i] *= ONE if x > ZERO else sign
        else:
            row[i] = abs(x)


@ACTIVATIONS.add(Sigmoid)
def sigmoid(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        y = HALF + HALF * _tanh(HALF * (gain * sums[i] + bias))
        row[i] = row[i] * y * (ONE - y) if backwards else y


@ACTIVATIONS.add(Tanh)
def tanh(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        y = _tanh(gain * sums[i] + bias)
        row[i] = row[i] * (ONE - y * y) if backwards else y


@ACTIVATIONS.add(Gelu)
def gelu(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        x = gain * sums[i] + bias
        gate = _tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))
        bend = x * (ONE - gate * gate) * GELU_SCALE * (ONE + f32(3) * GELU_CUBIC * x * x)
        doubled = row[i] * (ONE + gate + bend) if backwards else x * (ONE + gate)
        row[i] = HALF * doubled


@ACTIVATIONS.add(Silu)
def silu(sums: np.ndarray, gain: f32, bias: f32, row: np.ndarray, backwards: bool) -> None:
    for i in range(len(sums)):
        x = gain * sums[i] + bias
        gate = HALF + HALF * _tanh(HALF * x)
        ungated = row[i] * (ONE + x * (ONE - gate)) if backwards else x
        row[i] = gate * ungated
