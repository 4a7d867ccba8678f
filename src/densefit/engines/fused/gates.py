"""The operations of the gated block in `net/gates.py`.

`space.by_input` has a row for each dense input and each knot. Between steps it holds their weights
and embeddings, which are products of the parameters, and during the update it holds the gradient of
those. The sums are made in `space.by_example`, as `embeddings.py` explains.

The rows are cut into groups, which are updated one at a time while they are in the fastest cache.
A group is some of the dense inputs, or the knots of one binned column.
"""

import numpy as np

from densefit.engines.fused.arithmetic import Vector, clip, total
from densefit.engines.fused.compiler import inlined, kernel
from densefit.engines.fused.embeddings import (
    embedding_sums,
    entries_of,
    gradients_by_example,
    prefetch_entries,
    sums_by_unit,
    update_embeddings,
)
from densefit.engines.fused.float32 import ONE, f32
from densefit.engines.fused.operations import BlockContext, Operation, Operations
from densefit.engines.fused.outputs import output_settings, units_backward, units_forward
from densefit.engines.fused.processor import LANES, VECTOR_BYTES
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.spans import spans
from densefit.engines.fused.updates import read_coefficients
from densefit.engines.fused.vectors import address_of, broadcast, load, part, store, zeros
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    apply_gradient,
    multiply,
    update_parameters,
)
from densefit.net.gates import Gated
from densefit.support.errors import DensefitError

_DENSE_INPUTS_IN_GROUP = 48
_STRIP = 2 * LANES  # A lookup takes this many units at a time, so rows are padded to a multiple.


def emit_gated(block: Gated, context: BlockContext) -> Operations:
    if not context.is_first:
        raise DensefitError("the fused engine takes a gated block only as the first")
    rows, _ = context.shape.weights
    dense_inputs = rows - sum(block.knots)
    dense_starts = np.arange(0, dense_inputs, _DENSE_INPUTS_IN_GROUP)
    starts = np.concatenate([dense_starts, np.cumsum([dense_inputs, *block.knots])])

    forward: list[Operation] = [gated_products]
    backward: list[Operation] = [units_backward, gradients_by_example]
    if block.embeddings:
        forward.append(embedding_sums)
        backward.append(update_embeddings)
    forward.append(gated_sums)
    if block.knots:
        forward.append(add_knots)
        backward.append(knot_gradients)
    return Operations(
        forward=[*forward, sums_by_unit, units_forward],
        backward=[*backward, gated_update],
        settings={
            **output_settings(block.activation, block.dropout, batch_norm=False),
            "gates": rows,
            "groups": len(starts) - 1,
            "binned_columns": len(block.knots),
            "pace": block.pace,
            "gate_penalty": float(block.gate_penalty),
            "factor_decay": float(block.factor_decay),
        },
        indices=starts,
        scratch=2 * int(np.diff(starts).max()) * block.units,
        lookups=(rows, divide_up(block.units, _STRIP) * _STRIP),
    )


def gated_products(
    layer: LayerRecord, space: Workspace, _run: RunData, step: int, chunk: int
) -> None:
    """Fill a chunk of `by_input`, unless the last update has done so and nothing has changed."""
    if step > 0 and space.bounds.size == 0:
        return
    first, last = chunk_range(layer.groups, chunk, space.chunks)
    for group in range(first, last):
        start, stop = _rows_of(space, layer, group)
        _find_products(layer, space, start, stop, ONE)


def gated_sums(layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int) -> None:
    """Compute what the dense inputs add to the sums of a chunk of the examples."""
    start, stop = chunk_range(space.batch_size, chunk, space.chunks)
    inputs = space.batch[: layer.inputs, start:stop].T
    sums = space.by_example[start:stop, : layer.units]
    multiply(space, chunk, inputs, space.by_input, sums, layer.embeddings > 0)


def add_knots(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Add the knots' embeddings to the sums of a chunk of the examples.

    It takes one strip of the units at a time, so that their part of the table stays in cache.
    """
    start, stop = chunk_range(space.batch_size, chunk, space.chunks)
    prefetch_entries(space, run, step, start, stop)
    stride = space.by_input.strides[0]
    for offset in range(0, 4 * layer.units, 4 * _STRIP):
        table = address_of(space.by_input, layer.inputs - layer.embeddings) + offset
        for example in range(start, stop):
            knots, shares = _knot_entries(layer, space, run, step, example)
            sums = address_of(space.by_example, example) + offset
            # Four sums are under way at once, since each addition must wait for the one before.
            left = load(sums)
            right = load(sums + VECTOR_BYTES)
            upper_left = zeros()
            upper_right = zeros()
            for column in range(layer.binned_columns):
                knot = table + run.indices[knots + 2 * column] * stride
                share = broadcast(shares + 8 * column)
                left += share * load(knot)
                right += share * load(knot + VECTOR_BYTES)
                share = broadcast(shares + 8 * column + 4)
                upper_left += share * load(knot + stride)
                upper_right += share * load(knot + stride + VECTOR_BYTES)
            store(sums, left + upper_left)
            store(sums + VECTOR_BYTES, right + upper_right)


def knot_gradients(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Replace the embeddings of a chunk of the binned columns by their gradient."""
    first, last = chunk_range(layer.binned_columns, chunk, space.chunks)
    starts = layer.indices + layer.groups - layer.binned_columns
    stride = space.by_input.strides[0]
    for offset in range(0, 4 * layer.units, 4 * _STRIP):
        for row in range(space.indices[starts + first], space.indices[starts + last]):
            store(address_of(space.by_input, row) + offset, zeros())
            store(address_of(space.by_input, row) + offset + VECTOR_BYTES, zeros())
        table = address_of(space.by_input, layer.inputs - layer.embeddings) + offset
        for example in range(space.batch_size):
            knots, shares = _knot_entries(layer, space, run, step, example)
            gradients = address_of(space.by_example, example) + offset
            left = load(gradients)
            right = load(gradients + VECTOR_BYTES)
            for column in range(first, last):
                knot = table + run.indices[knots + 2 * column] * stride
                _add_to_strip(knot, broadcast(shares + 8 * column), left, right)
                _add_to_strip(knot + stride, broadcast(shares + 8 * column + 4), left, right)


@inlined
def _add_to_strip(address: int, share: Vector, left: Vector, right: Vector) -> None:
    store(address, load(address) + share * left)
    store(address + VECTOR_BYTES, load(address + VECTOR_BYTES) + share * right)


def gated_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Update the parameters of a chunk of the groups, and find their new products."""
    first, last = chunk_range(layer.groups, chunk, space.chunks)
    for n in range(last - first):
        # Every other step goes backwards, and so starts with the groups that are still in cache.
        group = first + n if step % 2 == 0 else last - 1 - n
        start, stop = _rows_of(space, layer, group)
        if start < layer.inputs:
            inputs = space.batch[start:stop, : space.batch_size]
            gradient = space.by_input[start:stop, : layer.units]
            multiply(space, chunk, inputs, space.by_example, gradient, False)
        else:
            _gradient_of_increments(layer, space, start, stop)
        run.records[chunk, step, 1] += _update_rows(layer, space, run, step, chunk, start, stop)
        rate = read_coefficients(run.coefficients[step]).rate
        _find_products(layer, space, start, stop, ONE - rate * layer.factor_decay)


@kernel
def _find_products(layer: LayerRecord, space: Workspace, start: int, stop: int, kept: f32) -> None:
    """V = gate * factor * W. For knots, V holds increments, which are summed and then centred.

    The factors decay on the way, to `kept` times their size.
    """
    are_knots = start >= layer.inputs
    for span in spans(0, layer.units):
        embedding = zeros()
        mean = zeros()
        for row in range(start, stop):
            gate = broadcast(address_of(space.parameters, layer.gains + row))
            weights = part(space.parameters, layer.weights + row * layer.units, layer.units)
            product = layer.pace * gate * weights[span]
            if layer.factor_decay:
                factors = part(space.parameters, _factors(layer, row), layer.units)
                factor = kept * factors[span]
                factors[span] = factor
                product *= factor
            embedding = embedding + product if are_knots else product
            space.by_input[row][span] = embedding
            mean += embedding
        if are_knots:
            mean *= ONE / f32(stop - start)
            for row in range(start, stop):
                space.by_input[row][span] -= mean


@kernel
def _gradient_of_increments(layer: LayerRecord, space: Workspace, start: int, stop: int) -> None:
    """Backpropagate through the centring, and through the cumulative sum from its end."""
    for span in spans(0, layer.units):
        mean = zeros()
        for row in range(start, stop):
            mean += space.by_input[row][span]
        mean *= ONE / f32(stop - start)
        later = zeros()
        for row in range(stop - 1, start - 1, -1):
            gradient = space.by_input[row]
            later += gradient[span] - mean
            gradient[span] = later


@kernel
def _update_rows(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int, start: int, stop: int
) -> f32:
    """Go from the gradient of the products to that of their three parts, and apply it.

    Returns the squared norm of the weights' gradient.
    """
    count = (stop - start) * layer.units
    first_weight = layer.weights + start * layer.units
    first_factor = _factors(layer, start)
    # Scratch space stays in cache. Only a run's last gradient can be seen, so only that is kept.
    weight_gradients = part(space.scratch[chunk], 0, count)
    factor_gradients = part(space.scratch[chunk], count, count)
    if step == len(run.coefficients) - 1:
        weight_gradients = part(space.gradient, first_weight, count)
        factor_gradients = part(space.gradient, first_factor, count)

    for row in range(start, stop):
        offset = (row - start) * layer.units
        gate = layer.pace * space.parameters[layer.gains + row]
        weights = part(space.parameters, first_weight + offset, layer.units)
        factors = part(space.parameters, first_factor + offset, layer.units)
        weight_gradient = part(weight_gradients, offset, layer.units)
        factor_gradient = part(factor_gradients, offset, layer.units)
        product_gradient = space.by_input[row]
        gate_gradient = zeros()
        for span in spans(0, layer.units):
            gradient = product_gradient[span]
            weight = weights[span]
            if layer.factor_decay:
                factor_gradient[span] = gradient * gate * weight
                gradient *= factors[span]
            weight_gradient[span] = gradient * gate
            gate_gradient += gradient * weight
        space.gradient[layer.gains + row] = layer.pace * total(gate_gradient)

    coefficients = run.coefficients[step]
    update_parameters(space, layer.gains + start, layer.gains + stop, coefficients)
    pull = read_coefficients(coefficients).rate * layer.gate_penalty
    for span in spans(layer.gains + start, layer.gains + stop):
        space.parameters[span] -= clip(space.parameters[span], -pull, pull)
    if layer.factor_decay:
        apply_gradient(space, first_factor, factor_gradients, coefficients)
    return apply_gradient(space, first_weight, weight_gradients, coefficients)


@inlined
def _factors(layer: LayerRecord, row: int) -> int:
    """Where a row's factors start among the parameters, if there are any. They follow the gates."""
    return layer.gains + layer.gates + row * layer.units


@inlined
def _rows_of(space: Workspace, layer: LayerRecord, group: int) -> tuple[int, int]:
    return space.indices[layer.indices + group], space.indices[layer.indices + group + 1]


@inlined
def _knot_entries(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, example: int
) -> tuple[int, int]:
    """An example's sparse inputs end with two neighbouring knots for each binned column.

    Returns the place of the first in `run.indices`, and the address of its value.
    """
    _, last = entries_of(space, run, step, example)
    first = last - 2 * layer.binned_columns
    return first, address_of(run.values, first)
