"""A kernel for each loss, compiled when a run first uses it.

It is given a row for each of the network's outputs, and works on the examples from `start` to
`stop`. It writes the gradient with respect to their outputs, and returns their part of the mean
loss. Its last two arguments are settings, which `_settings` takes from the reference loss.
"""

import dataclasses

import numpy as np
from numba import types

from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.family import ROW, ROWS, Family
from densefit.engines.fused.units import HALF, ONE, ZERO, f32
from densefit.net import losses
from densefit.net.losses import Head, Heads, Loss

LOSSES = Family(
    "loss",
    types.float32(ROWS, ROWS, ROWS, ROW, types.intp, types.intp, types.float32, types.float32),
)
call_loss = LOSSES.caller()

_HEAD = np.dtype(
    [
        ("loss", np.int64),
        ("first_unit", np.int64),
        ("outputs", np.int64),
        ("first", f32),
        ("second", f32),
    ],
    align=True,
)
ROUNDING = f32(losses.ROUNDING)
LARGEST_LOG = f32(losses.LARGEST_LOG)
Matrix = np.ndarray


def head_table(loss: Loss, outputs: slice) -> np.ndarray:
    """A record for each loss: its kernel's address, its output units and its settings."""
    heads = loss.heads if type(loss) is Heads else (Head(loss, outputs.stop - outputs.start),)
    firsts = np.cumsum([outputs.start, *(head.outputs for head in heads)])
    rows = [
        (LOSSES.address(head.loss), first, head.outputs, *_settings(head.loss))
        for head, first in zip(heads, firsts)
    ]
    return np.array(rows, _HEAD)


def _settings(loss: Loss) -> tuple[float, float]:
    """The loss's fields in order, padded with zeros. A softmax output is 0, and a sigmoid one 1."""
    assert dataclasses.is_dataclass(loss), "a loss that has a kernel must be a dataclass"
    settings = [0.0, 0.0]
    for place, value in enumerate(dataclasses.astuple(loss)):
        settings[place] = value == "sigmoid" if isinstance(value, str) else value
    return settings[0], settings[1]


@kernel
def _binary(output: f32, wanted: f32) -> tuple[f32, f32]:
    """The binary cross-entropy of one output, and its derivative."""
    small = np.exp(-abs(output))
    term = max(output, ZERO) + np.log1p(small) - wanted * output
    probability = (ONE if output > ZERO else small) / (ONE + small)
    return term, probability - wanted


@kernel
def _known(targets: Matrix, weights: np.ndarray, row: int, output: int) -> tuple[f32, f32]:
    """A label, and its weight in the batch's mean. One that is NaN is unknown, and has none."""
    label = targets[row, output]
    if np.isnan(label):
        return ZERO, ZERO
    return label, weights[row] / f32(len(weights))


# fmt: off
@LOSSES.add(losses.CrossEntropy)
def cross_entropy(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                  start: int, stop: int, is_sigmoid: f32, smoothing: f32) -> f32:
    total = ZERO
    classes = len(outputs)
    for row in range(start, stop):
        factor = weights[row] / f32(len(weights))
        label = int(targets[row, 0])
        top = outputs[0, row]
        exponents = ZERO
        if not is_sigmoid:
            for k in range(classes):
                top = max(top, outputs[k, row])
            for k in range(classes):
                # The lower limit avoids denormal numbers, which are very slow.
                gradients[k, row] = np.exp(max(outputs[k, row] - top, f32(-60)))
                exponents += gradients[k, row]
            total += factor * np.log(exponents)
        for k in range(classes):
            wanted = smoothing / f32(classes) + (ONE - smoothing if k == label else ZERO)
            if is_sigmoid:
                term, derivative = _binary(outputs[k, row], wanted)
            else:
                term = wanted * (top - outputs[k, row])
                derivative = gradients[k, row] / exponents - wanted
            total += factor * term
            gradients[k, row] = factor * derivative
    return total


@LOSSES.add(losses.BinaryCrossEntropy)
def binary_cross_entropy(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                         start: int, stop: int, smoothing: f32, _: f32) -> f32:
    total = ZERO
    for k in range(len(outputs)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            wanted = label * (ONE - smoothing) + HALF * smoothing
            term, derivative = _binary(outputs[k, row], wanted)
            total += factor * term
            gradients[k, row] = factor * derivative
    return total


@LOSSES.add(losses.SquaredError)
def squared_error(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                  start: int, stop: int, _first: f32, _second: f32) -> f32:
    total = ZERO
    for k in range(len(outputs)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            excess = outputs[k, row] - label
            total += factor * HALF * excess * excess
            gradients[k, row] = factor * excess
    return total


@LOSSES.add(losses.Quantile, losses.AbsoluteError)
def quantile(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
             start: int, stop: int, level: f32, weight: f32) -> f32:
    total = ZERO
    tilt = HALF - level
    for k in range(len(outputs)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            factor = weight * factor
            excess = outputs[k, row] - label
            size = np.sqrt(excess * excess + ROUNDING * ROUNDING)
            total += factor * (HALF * size + tilt * excess)
            gradients[k, row] = factor * (HALF * excess / size + tilt)
    return total


@LOSSES.add(losses.Poisson)
def poisson(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
            start: int, stop: int, _first: f32, _second: f32) -> f32:
    total = ZERO
    for k in range(len(outputs)):
        for row in range(start, stop):
            count, factor = _known(targets, weights, row, k)
            derivative = np.exp(min(outputs[k, row], LARGEST_LOG)) - count
            log_ratio = np.log(count + f32(1e-30)) - outputs[k, row]
            total += factor * (derivative + count * log_ratio)
            gradients[k, row] = factor * derivative
    return total


@LOSSES.add(losses.Tweedie)
def tweedie(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
            start: int, stop: int, power: f32, _: f32) -> f32:
    total = ZERO
    low = ONE - power
    high = f32(2) - power
    for k in range(len(outputs)):
        for row in range(start, stop):
            amount, factor = _known(targets, weights, row, k)
            log = min(max(outputs[k, row], -LARGEST_LOG), LARGEST_LOG)
            expected = np.exp(high * log)
            observed = amount * np.exp(low * log)
            total += factor * (amount**high / (low * high) - observed / low + expected / high)
            gradients[k, row] = factor * (expected - observed)
    return total
# fmt: on
