"""Whole training steps, run by every thread of a team at once.

Each thread owns a share of every layer's units: their forward pass, their gradients and their
update. The loss is shared out by example. The threads meet wherever one needs another's results,
so no sum depends on their timing.
"""

import numpy as np

from densefit.backends.fused import lookups, units
from densefit.backends.fused.activations import call_activation
from densefit.backends.fused.compiler import entry_point, kernel, view
from densefit.backends.fused.losses import call_loss
from densefit.backends.fused.native import contiguous, meet, multiply
from densefit.backends.fused.products import combine_rows, correlate_rows
from densefit.backends.fused.units import ONE, ZERO, f32, share_of
from densefit.backends.fused.vectors import LANES, address_of, store, zeros
from densefit.backends.fused.workspace import LayerRecord, Run, Workspace, update_run


@entry_point
def run_steps(space: Workspace, member: int, run: Run, records: np.ndarray) -> None:
    batch_size, layers = space.batch_size, space.layers
    for step in range(len(run.coefficients)):
        rows, seed = slice(step * batch_size, (step + 1) * batch_size), run.seed + step
        batch = run.inputs[:, rows] if run.by_feature else run.inputs[rows].T
        if layers[0].direct:
            _copy_batch(space, member, batch, run.by_feature)
            meet(space.arrivals, space.members)
        for index in range(len(layers)):
            _sum_inputs(space, layers[index], member, _outputs_below(space, index, batch))
            if layers[index].lookups:
                lookups.call(space, member, run, step, False)
            _activate(space, layers[index], member, seed)
            meet(space.arrivals, space.members)

        records[step, 0] = _loss(space, member, run.targets[rows], run.weights[rows])
        meet(space.arrivals, space.members)

        for index in range(len(layers) - 1, -1, -1):
            _backward_units(space, layers[index], member, seed)
            if index > 0:
                meet(space.arrivals, space.members)
                _pass_errors_down(space, layers[index], member)
                meet(space.arrivals, space.members)
            below, coefficients = _outputs_below(space, index, batch), run.coefficients[step]
            records[step, 1 + index] = _learn(space, layers[index], member, below, coefficients)
            if layers[index].lookups:
                lookups.call(space, member, run, step, True)
        meet(space.arrivals, space.members)


@kernel
def _sum_inputs(space: Workspace, layer: LayerRecord, member: int, below: np.ndarray) -> None:
    start, stop = share_of(layer.units, member, space.members)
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
        start = end


@kernel
def _activate(space: Workspace, layer: LayerRecord, member: int, seed: int) -> None:
    start, stop = share_of(layer.units, member, space.members)
    for unit in range(start, stop):
        row = layer.first_unit + unit
        sums, outputs = space.sums[row][: space.batch_size], space.outputs[row][: space.batch_size]
        gain, bias = _gain_and_bias(space, layer, unit)
        if layer.normalised:
            space.norm_scales[row] = units.normalise(sums, space.statistics, row)
        if layer.activation:
            call_activation(layer.activation, (sums, gain, bias, outputs, False))
        else:
            for i in range(len(sums)):
                outputs[i] = gain * sums[i] + bias
        if layer.dropout:
            units.drop(outputs, layer.dropout, seed, row)


@kernel
def _loss(space: Workspace, member: int, targets: np.ndarray, weights: np.ndarray) -> np.float32:
    start, stop = share_of(len(weights), member, space.members)
    loss = ZERO
    for head in space.heads:
        outputs = slice(head.first_unit, head.first_unit + head.outputs)
        scores, errors = space.outputs[outputs], space.errors[outputs]
        loss += call_loss(
            head.loss, (scores, errors, targets, weights, start, stop, head.first, head.second)
        )
    return loss


@kernel
def _backward_units(space: Workspace, layer: LayerRecord, member: int, seed: int) -> None:
    """Turn the errors at the units' outputs into those at their weighted sums."""
    start, stop = share_of(layer.units, member, space.members)
    for unit in range(start, stop):
        row = layer.first_unit + unit
        sums, errors = space.sums[row][: space.batch_size], space.errors[row][: space.batch_size]
        gain, bias = _gain_and_bias(space, layer, unit)
        if layer.dropout:
            units.drop(errors, layer.dropout, seed, row)
        if layer.activation:
            call_activation(layer.activation, (sums, gain, bias, errors, True))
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
        left, right = share_of(_padded_size(space) // LANES, member, space.members)
        columns, own = (left * LANES, right * LANES), (0, layer.fan_in)
        for row in range(layer.inputs):
            for column in range(columns[0], columns[1], LANES):
                store(address_of(below, row) + 4 * column, zeros())
    else:
        columns, own = (0, _padded_size(space)), share_of(layer.inputs, member, space.members)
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
    coefficients: np.ndarray,
) -> np.float32:
    """Update this member's units, and return their weight gradient's squared norm."""
    start, stop = share_of(layer.units, member, space.members)
    update_run(space, layer.biases + start, layer.biases + stop, coefficients)
    if layer.normalised:
        update_run(space, layer.gains + start, layer.gains + stop, coefficients)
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
        norm += update_run(space, first, last, coefficients)
        start = end
    return norm


@kernel
def _copy_batch(space: Workspace, member: int, batch: np.ndarray, by_feature: bool) -> None:
    start, stop = share_of(len(batch), member, space.members)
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
def _gain_and_bias(space: Workspace, layer: LayerRecord, unit: int) -> tuple[f32, f32]:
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
