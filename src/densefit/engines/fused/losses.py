"""A kernel for each loss, compiled when a run first uses it.

It is given a row for each of the network's outputs and for each target, and works on the examples
from `start` to `stop`. It writes the gradient with respect to their outputs, and returns their part
of the mean loss. Its last two arguments are settings, which `_settings` takes from the reference.
"""

import dataclasses
import math

import numpy as np
from numba import types

from densefit.engines.fused.arithmetic import Vector, clip, exp, total, where
from densefit.engines.fused.compiler import compiled_apart, inlined
from densefit.engines.fused.family import ROW, ROWS, Family, caller
from densefit.engines.fused.float32 import ONE, f32
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import zeros
from densefit.net import losses
from densefit.net.losses import LARGEST_LOG, ROUNDING, Head, Heads, Loss

LOSSES = Family("loss")
_SIGNATURE = types.float32(
    ROWS, ROWS, types.float32[:, :], ROW, types.intp, types.intp, types.float32, types.float32
)
call_loss = caller(_SIGNATURE.return_type, _SIGNATURE.args)

HEAD = np.dtype(
    [
        ("loss", np.int64),
        ("first_unit", np.int64),
        ("outputs", np.int64),
        ("first", f32),
        ("second", f32),
    ],
    align=True,
)
Matrix = np.ndarray


def head_table(loss: Loss, outputs: slice) -> np.ndarray:
    """A record for each loss: its kernel's address, its output units and its settings."""
    heads = loss.heads if type(loss) is Heads else (Head(loss, outputs.stop - outputs.start),)
    firsts = np.cumsum([outputs.start, *(head.outputs for head in heads)])
    rows = [
        (_address(head.loss), first, head.outputs, *_settings(head.loss))
        for head, first in zip(heads, firsts)
    ]
    return np.array(rows, HEAD)


def _address(loss: Loss) -> int:
    return compiled_apart(LOSSES.kernel(loss), _SIGNATURE).address


def _settings(loss: Loss) -> tuple[float, float]:
    """The loss's fields in order, padded with zeros. A softmax output is 0, and a sigmoid one 1."""
    assert dataclasses.is_dataclass(loss), "a loss that has a kernel must be a dataclass"
    settings = [0.0, 0.0]
    for place, value in enumerate(vars(loss).values()):
        settings[place] = value == "sigmoid" if isinstance(value, str) else value
    return settings[0], settings[1]


@inlined
def _binary(output: Vector, wanted: Vector) -> tuple[Vector, Vector]:
    """The binary cross-entropy of one output, and its derivative."""
    small = exp(-abs(output))
    term = where(output < 0, 0, output) + math.log(1 + small) - wanted * output
    probability = where(output > 0, 1, small) / (1 + small)
    return term, probability - wanted


@inlined
def _known(labels: Vector, weights: Vector, count: int) -> tuple[Vector, Vector]:
    """Labels, and their weights in the batch's mean. One that is NaN is unknown, and has none."""
    is_known = labels == labels
    return where(is_known, labels, 0), where(is_known, weights / count, 0)


# fmt: off
@LOSSES.add(losses.CrossEntropy)
def cross_entropy(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                  start: int, stop: int, is_sigmoid: f32, smoothing: f32) -> f32:
    loss = zeros()
    classes = len(outputs)
    for span in spans(start, stop):
        factor = weights[span] / len(weights)
        labels = targets[0][span]
        top = outputs[0][span]
        exponents = zeros()
        if not is_sigmoid:
            for k in range(classes):
                output = outputs[k][span]
                top = where(output > top, output, top)
            for k in range(classes):
                exponent = exp(outputs[k][span] - top)
                gradients[k][span] = exponent
                exponents += exponent
            loss += factor * math.log(exponents)
        for k in range(classes):
            wanted = smoothing / f32(classes) + where(labels == k, ONE - smoothing, 0)
            if is_sigmoid:
                term, derivative = _binary(outputs[k][span], wanted)
            else:
                term = wanted * (top - outputs[k][span])
                derivative = gradients[k][span] / exponents - wanted
            loss += factor * term
            gradients[k][span] = factor * derivative
    return total(loss)


@LOSSES.add(losses.BinaryCrossEntropy)
def binary_cross_entropy(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                         start: int, stop: int, smoothing: f32, _: f32) -> f32:
    loss = zeros()
    for k in range(len(outputs)):
        for span in spans(start, stop):
            label, factor = _known(targets[k][span], weights[span], len(weights))
            wanted = label * (1 - smoothing) + 0.5 * smoothing
            term, derivative = _binary(outputs[k][span], wanted)
            loss += factor * term
            gradients[k][span] = factor * derivative
    return total(loss)


@LOSSES.add(losses.SquaredError)
def squared_error(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
                  start: int, stop: int, _first: f32, _second: f32) -> f32:
    loss = zeros()
    for k in range(len(outputs)):
        for span in spans(start, stop):
            label, factor = _known(targets[k][span], weights[span], len(weights))
            excess = outputs[k][span] - label
            loss += factor * 0.5 * excess * excess
            gradients[k][span] = factor * excess
    return total(loss)


@LOSSES.add(losses.Quantile, losses.AbsoluteError)
def quantile(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
             start: int, stop: int, level: f32, weight: f32) -> f32:
    loss = zeros()
    tilt = 0.5 - level
    for k in range(len(outputs)):
        for span in spans(start, stop):
            label, factor = _known(targets[k][span], weight * weights[span], len(weights))
            excess = outputs[k][span] - label
            size = math.sqrt(excess * excess + ROUNDING * ROUNDING)
            loss += factor * (0.5 * size + tilt * excess)
            gradients[k][span] = factor * (0.5 * excess / size + tilt)
    return total(loss)


@LOSSES.add(losses.Poisson)
def poisson(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
            start: int, stop: int, _first: f32, _second: f32) -> f32:
    loss = zeros()
    for k in range(len(outputs)):
        for span in spans(start, stop):
            count, factor = _known(targets[k][span], weights[span], len(weights))
            log = outputs[k][span]
            derivative = exp(where(log > LARGEST_LOG, LARGEST_LOG, log)) - count
            loss += factor * (derivative + count * (math.log(count + 1e-30) - log))
            gradients[k][span] = factor * derivative
    return total(loss)


@LOSSES.add(losses.Tweedie)
def tweedie(outputs: Matrix, gradients: Matrix, targets: Matrix, weights: np.ndarray,
            start: int, stop: int, power: f32, _: f32) -> f32:
    loss = zeros()
    low = 1 - power
    high = 2 - power
    for k in range(len(outputs)):
        for span in spans(start, stop):
            amount, factor = _known(targets[k][span], weights[span], len(weights))
            log = clip(outputs[k][span], -LARGEST_LOG, LARGEST_LOG)
            expected = exp(high * log)
            observed = amount * exp(low * log)
            amount_to_high = exp(high * math.log(amount))
            loss += factor * (amount_to_high / (low * high) - observed / low + expected / high)
            gradients[k][span] = factor * (expected - observed)
    return total(loss)
# fmt: on
