"""A kernel for each loss, compiled when a run first uses it.

It is given a row of scores for each output, and works on the examples from `start` to `stop`. It
writes the gradient with respect to their scores, and returns their part of the mean loss. Its last
two arguments are settings, which `_settings` takes from the reference loss.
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
        *((name, np.int64) for name in ("loss", "first_unit", "outputs")),
        ("first", f32),
        ("second", f32),
    ],
    align=True,
)
ROUNDING, LARGEST_LOG = f32(losses.ROUNDING), f32(losses.LARGEST_LOG)
Rows = np.ndarray


def head_table(loss: Loss, outputs: slice) -> np.ndarray:
    """A record for each loss: its kernel's address, its output units and its settings."""
    heads = loss.heads if type(loss) is Heads else (Head(loss, outputs.stop - outputs.start),)
    firsts = np.cumsum([outputs.start, *(head.outputs for head in heads)])
    rows = [
        (LOSSES.address(head.loss), first, head.outputs, *_settings(head.loss))
        for head, first in zip(heads, firsts)
    ]
    return np.array(rows, _HEAD)


def _settings(loss: Loss) -> tuple[float, ...]:
    """The loss's fields in order. A softmax output is 0, and a sigmoid one 1."""
    fields = dataclasses.astuple(loss)  # type: ignore[call-overload]
    return (*(each == "sigmoid" if isinstance(each, str) else each for each in fields), 0, 0)[:2]


@kernel
def _binary(score: f32, wanted: f32) -> tuple[f32, f32]:
    """The binary cross-entropy of one score, and its derivative."""
    small = np.exp(-abs(score))
    term = max(score, ZERO) + np.log1p(small) - wanted * score
    return term, (ONE if score > ZERO else small) / (ONE + small) - wanted


@kernel
def _known(targets: Rows, weights: np.ndarray, row: int, output: int) -> tuple[f32, f32]:
    """A label, and its weight in the batch's mean. One that is NaN is unknown, and has none."""
    label = targets[row, output]
    return (ZERO, ZERO) if np.isnan(label) else (label, weights[row] / f32(len(weights)))


# fmt: off
@LOSSES.add(losses.CrossEntropy)
def cross_entropy(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
                  start: int, stop: int, is_sigmoid: f32, smoothing: f32) -> f32:
    total, classes = ZERO, len(scores)
    for row in range(start, stop):
        factor, label = weights[row] / f32(len(weights)), int(targets[row, 0])
        top, exponents = scores[0, row], ZERO
        if not is_sigmoid:
            for k in range(classes):
                top = max(top, scores[k, row])
            for k in range(classes):
                # The lower limit avoids denormal numbers, which are very slow.
                gradients[k, row] = np.exp(max(scores[k, row] - top, f32(-60)))
                exponents += gradients[k, row]
            total += factor * np.log(exponents)
        for k in range(classes):
            wanted = smoothing / f32(classes) + (ONE - smoothing if k == label else ZERO)
            if is_sigmoid:
                term, derivative = _binary(scores[k, row], wanted)
            else:
                term = wanted * (top - scores[k, row])
                derivative = gradients[k, row] / exponents - wanted
            total, gradients[k, row] = total + factor * term, factor * derivative
    return total


@LOSSES.add(losses.BinaryCrossEntropy)
def binary_cross_entropy(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
                         start: int, stop: int, smoothing: f32, _: f32) -> f32:
    total = ZERO
    for k in range(len(scores)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            wanted = label * (ONE - smoothing) + HALF * smoothing
            term, derivative = _binary(scores[k, row], wanted)
            total, gradients[k, row] = total + factor * term, factor * derivative
    return total


@LOSSES.add(losses.SquaredError)
def squared_error(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
                  start: int, stop: int, _first: f32, _second: f32) -> f32:
    total = ZERO
    for k in range(len(scores)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            excess = scores[k, row] - label
            total, gradients[k, row] = total + factor * HALF * excess * excess, factor * excess
    return total


@LOSSES.add(losses.Quantile, losses.AbsoluteError)
def quantile(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
             start: int, stop: int, level: f32, weight: f32) -> f32:
    total, tilt = ZERO, HALF - level
    for k in range(len(scores)):
        for row in range(start, stop):
            label, factor = _known(targets, weights, row, k)
            factor, excess = weight * factor, scores[k, row] - label
            size = np.sqrt(excess * excess + ROUNDING * ROUNDING)
            total += factor * (HALF * size + tilt * excess)
            gradients[k, row] = factor * (HALF * excess / size + tilt)
    return total


@LOSSES.add(losses.Poisson)
def poisson(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
            start: int, stop: int, _first: f32, _second: f32) -> f32:
    total = ZERO
    for k in range(len(scores)):
        for row in range(start, stop):
            count, factor = _known(targets, weights, row, k)
            derivative = np.exp(min(scores[k, row], LARGEST_LOG)) - count
            total += factor * (derivative + count * (np.log(count + f32(1e-30)) - scores[k, row]))
            gradients[k, row] = factor * derivative
    return total


@LOSSES.add(losses.Tweedie)
def tweedie(scores: Rows, gradients: Rows, targets: Rows, weights: np.ndarray,
            start: int, stop: int, power: f32, _: f32) -> f32:
    total, low, high = ZERO, ONE - power, f32(2) - power
    for k in range(len(scores)):
        for row in range(start, stop):
            amount, factor = _known(targets, weights, row, k)
            log = min(max(scores[k, row], -LARGEST_LOG), LARGEST_LOG)
            expected, observed = np.exp(high * log), amount * np.exp(low * log)
            total += factor * (amount**high / (low * high) - observed / low + expected / high)
            gradients[k, row] = factor * (expected - observed)
    return total
# fmt: on
