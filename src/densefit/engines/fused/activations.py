"""Each activation as a kernel, which returns f(x) and f'(x) for a vector.

It is inlined into the loops that use it, and LLVM drops whichever result a loop leaves unused.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import types

from densefit.engines.fused.arithmetic import Vector, clip, where
from densefit.engines.fused.compiler import compiled_apart, inlined, specialised
from densefit.engines.fused.family import ROW, Family, caller
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import zeros
from densefit.net.activations import (
    GELU_CUBIC,
    GELU_SCALE,
    Abs,
    ActivationFunction,
    Gelu,
    Relu,
    Sigmoid,
    Silu,
    Tanh,
)

Activation = Callable[[Vector], tuple[Vector, Vector]]
ACTIVATIONS = Family("activation")
_ROW_SIGNATURE = types.void(ROW, types.float32, ROW)
call_activation = caller(types.void, _ROW_SIGNATURE.args)


def row_activation(activation: ActivationFunction) -> int:
    """The address of a kernel `(sums, bias, outputs)` for prediction, for `call_activation`."""
    return compiled_apart(_on_row(ACTIVATIONS.kernel(activation)), _ROW_SIGNATURE).address


@cache
def _on_row(activation: Activation) -> Callable[..., None]:
    @specialised(activation.__name__)
    def activate_row(sums: np.ndarray, bias: np.float32, outputs: np.ndarray) -> None:
        for span in spans(0, len(sums)):
            outputs[span], _ = activation(sums[span] + bias)

    return activate_row


@ACTIVATIONS.add(type(None))
@inlined
def identity(x: Vector) -> tuple[Vector, Vector]:
    return x, zeros() + 1


@ACTIVATIONS.add(Relu)
@inlined
def relu(x: Vector) -> tuple[Vector, Vector]:
    return where(x < 0, 0, x), where(x > 0, 1, 0)  # NaN stays NaN, so that divergence shows.


@ACTIVATIONS.add(Abs)
@inlined
def absolute(x: Vector) -> tuple[Vector, Vector]:
    return abs(x), where(x > 0, 1, where(x < 0, -1, 0))


@ACTIVATIONS.add(Sigmoid)
@inlined
def sigmoid(x: Vector) -> tuple[Vector, Vector]:
    y = 0.5 + 0.5 * _tanh(0.5 * x)
    return y, y * (1 - y)


@ACTIVATIONS.add(Tanh)
@inlined
def tanh(x: Vector) -> tuple[Vector, Vector]:
    y = _tanh(x)
    return y, 1 - y * y


@ACTIVATIONS.add(Gelu)
@inlined
def gelu(x: Vector) -> tuple[Vector, Vector]:
    gate = _tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))
    bend = x * (1 - gate * gate) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)
    return 0.5 * x * (1 + gate), 0.5 * (1 + gate + bend)


@ACTIVATIONS.add(Silu)
@inlined
def silu(x: Vector) -> tuple[Vector, Vector]:
    gate = 0.5 + 0.5 * _tanh(0.5 * x)
    return gate * x, gate * (1 + x * (1 - gate))


@inlined
def _tanh(x: Vector) -> Vector:
    """Lambert's continued fraction gives tanh(x / 2), and the doubling formula does the rest."""
    half = 0.5 * clip(x, -9.0, 9.0)
    square = half * half
    above = half * (135135 + square * (17325 + square * (378 + square)))
    below = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * above * below / (above * above + below * below)
