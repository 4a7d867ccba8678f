"""Whole training steps, run by the threads of a team.

A step is a list of phases, and a phase is cut into shares: of a layer's units, or for the loss, of
the examples. The shares are fixed, so no sum depends on which thread did one, or when.
"""

import numpy as np

from densefit.backends.fused import embeddings, units
from densefit.backends.fused.activations import call_activation
from densefit.backends.fused.compiler import entry_point, kernel, view
from densefit.backends.fused.losses import call_loss
from densefit.backends.fused.native import contiguous, multiply
from densefit.backends.fused.orthogonalisation import call_turn
from densefit.backends.fused.products import combine_rows, correlate_rows
from densefit.backends.fused.sharing import await_phase, claim, hand_in
from densefit.backends.fused.units import ONE, ZERO, f32, share_of
from densefit.backends.fused.vectors import LANES, address_of, store, zeros
from densefit.backends.fused.workspace import LayerRecord, Phase, Run, Workspace, update_run


@entry_point
def run_steps(space: Workspace, run: Run, first_share: int) -> None:
    """A thread starts each phase at its own share, whose numbers are in its core's cache."""
    phase, count = await_phase(run.ledger, 0), len(space.phases)
    while phase < len(run.coefficients) * count:
        done = 0
        for offset in range(space.shares):
            share = (first_share + offset) % space.shares
            if claim(run.ledger, share, phase):
                kind, index = space.phases[phase % count]
                _work(space, run, phase // count, kind, index, share)
                done += 1
        hand_in(run.ledger, done)
        phase = await_phase(run.ledger, phase + 1)


@kernel
def _work(space: Workspace, run: Run, step: int, kind: int, index: int, share: int) -> None:
    rows, seed = slice(step * space.batch_size, (step + 1) * space.batch_size), run.seed + step
    batch = run.inputs[:, rows] if run.by_feature else run.inputs[rows].T
    layer, below = space.layers[index], _outputs_below(space, index, batch)
    if kind == Phase.COPY:
        _copy_batch(space, share, batch, run.by_feature)
    elif kind == Phase.LOSS:
        run.records[share, step, 0] = _loss(space, share, run.targets[rows], run.weights[rows])
    elif kind == Phase.PASS_DOWN:
        _pass_errors_down(space, layer, share)
    else:
        start, stop = share_of(layer.units // layer.grain, share, space.shares)
        start, stop = start * layer.grain, stop * layer.grain
        while start < stop:  # A tile at a time, so that its rows stay in the fastest cache.
            end = _tile_end(layer, start, stop)
            if kind == Phase.FORWARD:
                _sum_inputs(space, layer, start, end, below)
                if layer.embeddings:
                    embeddings.call(space, share, run, step, False)
                _activate(space, layer, start, end, seed)
            if kind == Phase.BACKWARD:
                _backward_units(space, layer, start, end, seed)
            # The first layer passes no errors down, so it can learn at once.
            if kind == Phase.LEARN or (kind == Phase.BACKWARD and index == 0):
                _find_gradient(space, layer, start, end, below)
                norm = _update(space, layer, start, end, share, run.coefficients[step])
                run.records[share, step, 1 + index] += norm
                if layer.embeddings:
                    embeddings.call(space, share, run, step, True)
            start = end


@kernel
def _sum_inputs(
    space: Workspace, layer: LayerRecord, start: int, stop: int, below: np.ndarray
) -> None:
    weights, size = _weight_rows(space.parameters, layer, start, stop), space.batch_size
    block = space.sums[layer.first_unit + start : layer.first_unit + stop]
    if layer.direct or layer.first_unit > 0:
        sources, rows = _sources(space, layer, start), space.sources[: stop - start]
        columns = 0, _padded_size(space)
        combine_rows(weights, _padded(space, layer), sources, block, rows, columns, False)
    elif _swaps_products(layer, below):
        # With a row for each example, the two products swap roles.
        correlate_rows(weights, below.T, space.sources[:size], layer.fan_in, block)
    else:
        multiply(weights, below, block[:, :size])


@kernel
def _activate(space: Workspace, layer: LayerRecord, start: int, stop: int, seed: int) -> None:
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
def _loss(space: Workspace, share: int, targets: np.ndarray, weights: np.ndarray) -> np.float32:
    start, stop = share_of(len(weights), share, space.shares)
    loss = ZERO
    for head in space.heads:
        outputs = slice(head.first_unit, head.first_unit + head.outputs)
        scores, errors = space.outputs[outputs], space.errors[outputs]
        loss += call_loss(
            head.loss, (scores, errors, targets, weights, start, stop, head.first, head.second)
        )
    return loss


@kernel
def _backward_units(space: Workspace, layer: LayerRecord, start: int, stop: int, seed: int) -> None:
    """Turn the errors at the units' outputs into those at their weighted sums."""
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
def _pass_errors_down(space: Workspace, layer: LayerRecord, share: int) -> None:
    first, tile_size = layer.first_unit, layer.units // layer.tiles
    above, below = space.errors[first:], space.errors[first - layer.inputs : first]
    overlap = layer.fan_in < layer.inputs or layer.tiles > 1
    if overlap:  # Several tiles add to one row, so a share is some of the examples.
        size, strip = _padded_size(space), space.strip
        left, right = share_of(-(-size // strip), share, space.shares)
        columns, own = (left * strip, min(right * strip, size)), (0, layer.fan_in)
        if left == right:
            return
        for row in range(layer.inputs):
            for column in range(columns[0], columns[1], LANES):
                store(address_of(below, row) + 4 * column, zeros())
    else:
        columns, own = (0, _padded_size(space)), share_of(layer.inputs, share, space.shares)
    for start in range(0, layer.units, tile_size):
        weights = _weight_rows(space.parameters, layer, start, start + tile_size).T[own[0] : own[1]]
        rows, sources = space.sources[start : start + tile_size], _sources(space, layer, start)
        combine_rows(weights, above, rows, below, sources[own[0] : own[1]], columns, overlap)


@kernel
def _find_gradient(
    space: Workspace, layer: LayerRecord, start: int, stop: int, below: np.ndarray
) -> None:
    errors = space.errors[layer.first_unit + start : layer.first_unit + stop]
    gradient = _weight_rows(space.gradient, layer, start, stop)
    if layer.direct:
        sources = _sources(space, layer, start)
        correlate_rows(errors, _padded(space, layer), sources, _padded_size(space), gradient)
    elif _swaps_products(layer, below):
        examples, rows = space.sources[: space.batch_size], space.sources[: stop - start]
        combine_rows(errors, below.T, examples, gradient, rows, (0, layer.fan_in), False)
    else:
        multiply(errors[:, : space.batch_size], below.T, gradient)


@kernel
def _update(
    space: Workspace, layer: LayerRecord, start: int, stop: int, share: int, numbers: np.ndarray
) -> np.float32:
    """Move these units by the optimiser's numbers, and return their weight gradient's square."""
    update_run(space, layer.biases + start, layer.biases + stop, numbers)
    if layer.normalised:
        update_run(space, layer.gains + start, layer.gains + stop, numbers)
    first, last = layer.weights + start * layer.fan_in, layer.weights + stop * layer.fan_in
    if not layer.turn:
        return update_run(space, first, last, numbers)
    tile = space.parameters[first:last], space.gradient[first:last]
    means, rows = space.optimiser_state[0][first:last], space.sources[: stop - start]
    return call_turn(layer.turn, (numbers, *tile, means, rows, space.scratch[share]))


@kernel
def _copy_batch(space: Workspace, share: int, batch: np.ndarray, by_feature: bool) -> None:
    start, stop = share_of(len(batch), share, space.shares)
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
