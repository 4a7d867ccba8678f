"""Whole training steps, run by every thread of a team at once.

Each thread owns a share of every layer's units: their forward pass, their gradients and their
update. The loss is shared out by example. The threads meet wherever one needs another's results,
so no sum depends on their timing.
"""

from typing import Any

import numpy as np

from densefit.backends.fused import units
from densefit.backends.fused.compiler import entry_point, kernel, view
from densefit.backends.fused.losses import sigmoid_loss, softmax_loss
from densefit.backends.fused.native import contiguous, meet, multiply
from densefit.backends.fused.products import combine_rows, correlate_rows
from densefit.backends.fused.units import ONE, ZERO, f32
from densefit.backends.fused.updates import apply_update
from densefit.backends.fused.vectors import LANES, address_of, store, zeros
from densefit.backends.fused.workspace import Workspace

LayerRecord = Any  # A row of `Workspace.layers`.


@entry_point
def run_steps(
    space: Workspace,
    member: int,
    inputs: np.ndarray,
    by_feature: bool,
    labels: np.ndarray,
    weights: np.ndarray,
    rates: np.ndarray,
    steps_done: int,
    seed: int,
    records: np.ndarray,
) -> None:
    """`inputs` has a row for each feature if `by_feature`, and otherwise for each example."""
    batch_size, layers = space.batch_size, space.layers
    for step in range(len(rates)):
        rows = slice(step * batch_size, (step + 1) * batch_size)
        batch = inputs[:, rows] if by_feature else inputs[rows].T
        if layers[0].direct:
            _copy_batch(space, member, batch, by_feature)
            meet(space.arrivals, space.members)
        for index in range(len(layers)):
            below = _outputs_below(space, index, batch)
            _forward(space, layers[index], member, below, seed + step)
            meet(space.arrivals, space.members)

        records[step, 0] = _loss(space, member, labels[rows], weights[rows])
        meet(space.arrivals, space.members)

        corrections = (
            f32(1 / (1 - float(space.update.momentum) ** (steps_done + step + 1))),
            f32(1 / (1 - float(space.update.square_momentum) ** (steps_done + step + 1))),
        )
        for index in range(len(layers) - 1, -1, -1):
            _backward_units(space, layers[index], member, seed + step)
            if index > 0:
                meet(space.arrivals, space.members)
                _pass_errors_down(space, layers[index], member)
                meet(space.arrivals, space.members)
            below = _outputs_below(space, index, batch)
            records[step, 1 + index] = _learn(
                space, layers[index], member, below, rates[step], corrections
            )
        meet(space.arrivals, space.members)


@kernel
def _forward(
    space: Workspace, layer: LayerRecord, member: int, below: np.ndarray, seed: int
) -> None:
    start, stop = _share(layer.units, member, space.members)
    while start < stop:
        end, first, size = _tile_end(layer, start, stop), layer.first_unit, space.batch_size
        weights = _weight_rows(space.parameters, layer, start, end)
        block = space.sums[first + start : first + end]
        if layer.direct or layer.first_unit > 0:
            sources, rows = _sources(space, layer, start), space.sources[: end - start]
            columns = 0, _padded_size(space)
            combine_rows(weights, _padded(space, layer), sources, block, rows, columns, False)
        elif _swaps_products(layer, below):
            # With a row for each example, the two products swap roles.
            correlate_rows(weights, below.T, space.sources[:size], layer.fan_in, block)
        else:
            multiply(weights, below, block[:, :size])
        for unit in range(start, end):
            sums, outputs = space.sums[first + unit][:size], space.outputs[first + unit][:size]
            gain, bias = _gain_and_bias(space, layer, unit)
            if layer.normalised:
                scale = units.normalise(sums, space.statistics, first + unit)
                space.norm_scales[first + unit] = scale
            if layer.hidden:
                units.activate(space.activation, sums, gain, bias, outputs)
            else:
                for i in range(len(sums)):
                    outputs[i] = sums[i] + bias
            if layer.dropout:
                units.drop(outputs, layer.dropout, seed, first + unit)
        start = end


@kernel
def _loss(space: Workspace, member: int, labels: np.ndarray, weights: np.ndarray) -> np.float32:
    first, loss = space.layers[-1].first_unit, ZERO
    start, stop = _share(len(labels), member, space.members)
    for row in range(start, stop):
        scores, errors = space.outputs[first:, row], space.errors[first:, row]
        share = weights[row] / f32(len(labels))
        if space.is_softmax:
            loss += softmax_loss(scores, labels[row], space.smoothing, share, errors)
        else:
            loss += sigmoid_loss(scores, labels[row], space.smoothing, share, errors)
    return loss


@kernel
def _backward_units(space: Workspace, layer: LayerRecord, member: int, seed: int) -> None:
    """Turn the errors at the units' outputs into those at their weighted sums."""
    start, stop = _share(layer.units, member, space.members)
    for unit in range(start, stop):
        row = layer.first_unit + unit
        sums, errors = space.sums[row][: space.batch_size], space.errors[row][: space.batch_size]
        gain, bias = _gain_and_bias(space, layer, unit)
        if layer.dropout:
            units.drop(errors, layer.dropout, seed, row)
        if layer.hidden:
            units.activate_backward(space.activation, sums, gain, bias, errors)
        error_sum = units.total(errors)
        space.gradient[layer.biases + unit] = error_sum
        if layer.normalised:
            space.gradient[layer.gains + unit] = units.normalise_backward(
                sums, gain * space.norm_scales[row], error_sum, errors
            )


@kernel
def _pass_errors_down(space: Workspace, layer: LayerRecord, member: int) -> None:
    first, tile_size = layer.first_unit, layer.units // layer.tiles
    above, below = space.errors[first:], space.errors[first - layer.inputs : first]
    overlap = layer.fan_in < layer.inputs or layer.tiles > 1
    if overlap:  # Several tiles add to one row, so the members share out the examples.
        left, right = _share(_padded_size(space) // LANES, member, space.members)
        columns, own = (left * LANES, right * LANES), (0, layer.fan_in)
        for row in range(layer.inputs):
            for column in range(columns[0], columns[1], LANES):
                store(address_of(below, row) + 4 * column, zeros())
    else:
        columns, own = (0, _padded_size(space)), _share(layer.inputs, member, space.members)
    for start in range(0, layer.units, tile_size):
        weights = _weight_rows(space.parameters, layer, start, start + tile_size).T[own[0] : own[1]]
        rows, sources = space.sources[start : start + tile_size], _sources(space, layer, start)
        combine_rows(weights, above, rows, below, sources[own[0] : own[1]], columns, overlap)


@kernel
def _learn(
    space: Workspace,
    layer: LayerRecord,
    member: int,
    below: np.ndarray,
    rate: np.float32,
    corrections: tuple[np.float32, np.float32],
) -> np.float32:
    """Update this member's units, and return their weight gradient's squared norm."""
    start, stop = _share(layer.units, member, space.members)
    _update(space, layer.biases + start, layer.biases + stop, rate, corrections)
    if layer.normalised:
        _update(space, layer.gains + start, layer.gains + stop, rate, corrections)
    norm = ZERO
    while start < stop:
        end = _tile_end(layer, start, stop)
        errors = space.errors[layer.first_unit + start : layer.first_unit + end]
        gradient = _weight_rows(space.gradient, layer, start, end)
        if layer.direct:
            sources = _sources(space, layer, start)
            correlate_rows(errors, _padded(space, layer), sources, _padded_size(space), gradient)
        elif _swaps_products(layer, below):
            examples, rows = space.sources[: space.batch_size], space.sources[: end - start]
            combine_rows(errors, below.T, examples, gradient, rows, (0, layer.fan_in), False)
        else:
            multiply(errors[:, : space.batch_size], below.T, gradient)
        first, last = layer.weights + start * layer.fan_in, layer.weights + end * layer.fan_in
        norm += _update(space, first, last, rate, corrections)
        start = end
    return norm


@kernel
def _update(
    space: Workspace,
    start: int,
    stop: int,
    rate: np.float32,
    corrections: tuple[np.float32, np.float32],
) -> np.float32:
    values, gradient = space.parameters[start:stop], space.gradient[start:stop]
    means, squares = space.optimiser_state[0][start:stop], space.optimiser_state[-1][start:stop]
    are_weights = start < space.layers[0].biases
    return apply_update(
        space.update, values, gradient, means, squares, rate, corrections, are_weights
    )


@kernel
def _copy_batch(space: Workspace, member: int, batch: np.ndarray, by_feature: bool) -> None:
    start, stop = _share(len(batch), member, space.members)
    for feature in range(start, stop):
        source, copy = batch[feature], space.batch[feature]
        if by_feature:  # The same loop, but one that the compiler can vectorise.
            row = contiguous(source, (1, len(source)))[0]
            for i in range(len(row)):
                copy[i] = row[i]
        else:
            for i in range(len(source)):
                copy[i] = source[i]


@view
def _padded(space: Workspace, layer: LayerRecord) -> np.ndarray:
    """A layer's inputs, in the workspace's padded rows."""
    first = layer.first_unit
    return space.outputs[first - layer.inputs : first] if first else space.batch


@view
def _outputs_below(space: Workspace, index: int, batch: np.ndarray) -> np.ndarray:
    return _padded(space, space.layers[index])[:, : space.batch_size] if index else batch


@view
def _sources(space: Workspace, layer: LayerRecord, unit: int) -> np.ndarray:
    first = layer.sources + unit // (layer.units // layer.tiles) * layer.fan_in
    return space.sources[first : first + layer.fan_in]


@view
def _weight_rows(flat: np.ndarray, layer: LayerRecord, start: int, stop: int) -> np.ndarray:
    first = layer.weights + start * layer.fan_in
    return contiguous(flat[first:], (stop - start, layer.fan_in))


@kernel
def _gain_and_bias(space: Workspace, layer: LayerRecord, unit: int) -> tuple[Any, Any]:
    gain = space.parameters[layer.gains + unit] if layer.normalised else ONE
    return gain, space.parameters[layer.biases + unit]


@kernel
def _swaps_products(layer: LayerRecord, below: np.ndarray) -> bool:
    return layer.narrow and below.strides[0] == below.itemsize


@kernel
def _padded_size(space: Workspace) -> int:
    return -(-space.batch_size // LANES) * LANES


@kernel
def _tile_end(layer: LayerRecord, unit: int, stop: int) -> int:
    tile_size = layer.units // layer.tiles
    return min(stop, (unit // tile_size + 1) * tile_size)


@kernel
def _share(count: int, member: int, members: int) -> tuple[int, int]:
    return count * member // members, count * (member + 1) // members
