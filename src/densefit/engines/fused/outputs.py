"""From a block's weighted sums to its outputs, and back, one unit at a time.

Batch normalisation, the bias and the activation all happen in one pass over a unit's row.
That pass is compiled for each activation, and is called by its address.
"""

import math
from functools import cache

from densefit.engines.fused.activations import ACTIVATIONS, Activation
from densefit.engines.fused.arithmetic import total, where
from densefit.engines.fused.compiler import inlined, specialised
from densefit.engines.fused.dropout import DRAWS, draws, stream
from densefit.engines.fused.float32 import ONE, ZERO, f32
from densefit.engines.fused.operations import Setting, UnitKernel, call_operation
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.scheduling import chunk_range
from densefit.engines.fused.spans import prefetch_span, spans, within
from densefit.engines.fused.vectors import part, zeros
from densefit.engines.fused.workspace import (
    LayerRecord,
    Matrix,
    Row,
    RunData,
    Workspace,
    update_parameters,
)
from densefit.net import layers
from densefit.net.activations import ActivationFunction

_NORM_EPSILON = f32(layers.NORM_EPSILON)
_NORM_MOMENTUM = f32(layers.NORM_MOMENTUM)
# Rows are taken in blocks. Each pass over a row ends in a slow sum, which then overlaps with the
# next row's pass, and the block is still in the fastest cache for the second pass.
_BLOCK = 8


def output_settings(
    activation: ActivationFunction | None, dropout: float, batch_norm: bool
) -> dict[str, Setting]:
    """The settings of a block that uses these kernels."""
    function = ACTIVATIONS.kernel(activation)
    return {
        "activate": activate,
        "activate_backward": activate_backward,
        "activation": _forward(function),
        "activation_backward": _backward(function),
        "dropout": float(dropout),
        "batch_norm": bool(batch_norm),
    }


def units_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units from their sums."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    activate_units(layer, space, run, step, start, stop)


def units_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate a chunk of the units to their sums, and update their biases and gains."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    activate_units_backward(layer, space, run, step, start, stop)


@inlined
def activate_units(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, start: int, stop: int
) -> None:
    """Call `activate` on these units' own rows of `space.outputs`."""
    outputs = part(space.outputs, layer.first_unit + start, stop - start)
    call_operation(layer.activate, (layer, space, run, step, start, outputs))


@inlined
def activate_units_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, start: int, stop: int
) -> None:
    """Call `activate_backward` on these units' own rows of `space.output_gradients`."""
    gradients = part(space.output_gradients, layer.first_unit + start, stop - start)
    call_operation(layer.activate_backward, (layer, space, run, step, start, gradients))


def activate(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, start: int, outputs: Matrix
) -> None:
    """outputs = dropout(activation(gain * normalised(sums) + bias)), for the units from `start`."""
    for n in range(0, len(outputs), _BLOCK):
        rows = part(outputs, n, min(_BLOCK, len(outputs) - n))
        first = start + n
        if layer.batch_norm:
            for unit in range(first, first + len(rows)):
                _find_normalisation(space, layer.first_unit + unit, run.is_training)
        call_operation(layer.activation, (layer, space, run, step, first, rows))
        if layer.dropout and run.is_training:
            _drop(space, layer, first, rows, run.seed + step)


def activate_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, start: int, gradients: Matrix
) -> None:
    """Backpropagate through `activate` in place, and update the biases and gains."""
    for n in range(0, len(gradients), _BLOCK):
        rows = part(gradients, n, min(_BLOCK, len(gradients) - n))
        first = start + n
        if layer.dropout:
            _drop(space, layer, first, rows, run.seed + step)
        call_operation(layer.activation_backward, (layer, space, run, step, first, rows))
        if layer.batch_norm:
            for place in range(len(rows)):
                _normalise_backward(space, layer, first + place, rows[place])
    stop = start + len(gradients)
    coefficients = run.coefficients[step]
    update_parameters(space, layer.biases + start, layer.biases + stop, coefficients)
    if layer.batch_norm:
        update_parameters(space, layer.gains + start, layer.gains + stop, coefficients)


@cache
def _forward(function: Activation) -> UnitKernel:
    @specialised(function.__name__)
    def forward(
        layer: LayerRecord, space: Workspace, _run: RunData, _step: int, start: int, rows: Matrix
    ) -> None:
        for n in range(len(rows)):
            unit = start + n
            sums = space.sums[layer.first_unit + unit]
            outputs = rows[n]
            upcoming = rows[n + _BLOCK]
            mean, factor, bias = _affine(space, layer, unit)
            for span in spans(0, space.batch_size):
                prefetch_span(upcoming, span)
                outputs[span], _ = function((sums[span] - mean) * factor + bias)

    return forward


@cache
def _backward(function: Activation) -> UnitKernel:
    @specialised(function.__name__)
    def backward(
        layer: LayerRecord, space: Workspace, _run: RunData, _step: int, start: int, rows: Matrix
    ) -> None:
        """Multiply the gradients by the activation's slope, and add up the bias's and gain's."""
        for n in range(len(rows)):
            unit = start + n
            row = layer.first_unit + unit
            sums = space.sums[row]
            gradients = rows[n]
            upcoming_sums = space.sums[row + 2 * _BLOCK]
            upcoming_gradients = rows[n + 2 * _BLOCK]
            mean, factor, bias = _affine(space, layer, unit)
            plain = zeros()
            weighted = zeros()
            for span in spans(0, space.batch_size):
                prefetch_span(upcoming_sums, span)
                prefetch_span(upcoming_gradients, span)
                centred = sums[span] - mean
                _, slope = function(centred * factor + bias)
                gradient = gradients[span] * slope
                gradients[span] = gradient
                plain += gradient
                weighted += gradient * centred
            space.gradient[layer.biases + unit] = total(plain)
            if layer.batch_norm:
                space.gradient[layer.gains + unit] = total(weighted) * space.norm_scales[row]

    return backward


@inlined
def _drop(space: Workspace, layer: LayerRecord, start: int, rows: Matrix, seed: int) -> None:
    """Apply dropout in place, to the outputs or the gradients of the units from `start` on."""
    threshold = layer.dropout * DRAWS
    kept = ONE / (ONE - layer.dropout)
    for n in range(len(rows)):
        values = rows[n]
        place = stream(seed, layer.first_unit + start + n)
        for span in spans(0, space.batch_size):
            values[span] *= where(draws(place) < threshold, 0, kept)
            place += LANES


@inlined
def _normalise_backward(space: Workspace, layer: LayerRecord, unit: int, gradients: Row) -> None:
    """Backpropagate through batch normalisation in place, given the bias and gain gradients."""
    row = layer.first_unit + unit
    sums = space.sums[row]
    mean, factor, _ = _affine(space, layer, unit)
    share = ONE / f32(space.batch_size)
    through_mean = share * space.gradient[layer.biases + unit]
    through_variance = share * space.gradient[layer.gains + unit] * space.norm_scales[row]
    for span in spans(0, space.batch_size):
        correction = through_mean + (sums[span] - mean) * through_variance
        gradients[span] = factor * (gradients[span] - correction)


@inlined
def _affine(space: Workspace, layer: LayerRecord, unit: int) -> tuple[f32, f32, f32]:
    """A unit's mean, factor and bias. Its activation is given (sums - mean) * factor + bias."""
    bias = space.parameters[layer.biases + unit]
    if not layer.batch_norm:
        return ZERO, ONE, bias
    row = layer.first_unit + unit
    gain = space.parameters[layer.gains + unit]
    return space.norm_means[row], gain * space.norm_scales[row], bias


@inlined
def _find_normalisation(space: Workspace, row: int, is_training: bool) -> None:
    """Training uses the batch's statistics, and moves the running ones towards them."""
    mean = space.statistics[0, row]
    variance = space.statistics[1, row]
    if is_training:
        batch_mean, batch_variance = _mean_and_variance(space.sums[row], space.batch_size)
        space.statistics[0, row] = mean + _NORM_MOMENTUM * (batch_mean - mean)
        space.statistics[1, row] = variance + _NORM_MOMENTUM * (batch_variance - variance)
        mean = batch_mean
        variance = batch_variance
    space.norm_means[row] = mean
    space.norm_scales[row] = ONE / math.sqrt(variance + _NORM_EPSILON)


@inlined
def _mean_and_variance(sums: Row, count: int) -> tuple[f32, f32]:
    """One pass is accurate enough if it measures from a number that lies among the others."""
    origin = sums[0]
    distances = zeros()
    squares = zeros()
    for span in spans(0, count):
        distance = within(span, sums[span] - origin)
        distances += distance
        squares += distance * distance
    shift = total(distances) / f32(count)
    return origin + shift, abs(total(squares) / f32(count) - shift * shift)
