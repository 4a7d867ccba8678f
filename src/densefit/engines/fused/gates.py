"""The operations of the gated block in `net/gates.py`.

Lookups add whole rows of embeddings, so here the sums and their gradients have a row for each
example, and are transposed on the way to and from the usual layout. The block's inputs are cut into
groups: first all dense inputs, and then the knots of each binned column.
"""

import math

import numpy as np

from densefit.engines.fused.activations import ACTIVATIONS
from densefit.engines.fused.compiler import inlined, kernel, view
from densefit.engines.fused.embeddings import add_embeddings, add_row, clear_row, update_embeddings
from densefit.engines.fused.operations import BlockContext, Operations, call_operation
from densefit.engines.fused.outputs import activate, activate_backward
from densefit.engines.fused.processor import LANES, VECTOR_BYTES
from densefit.engines.fused.scheduling import chunk_range
from densefit.engines.fused.units import ONE, ZERO, f32
from densefit.engines.fused.vectors import (
    add_product,
    address_of,
    broadcast,
    contiguous,
    load,
    store,
)
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    inputs_of,
    multiply,
    update_parameters,
)
from densefit.net.gates import Gated
from densefit.support.errors import DensefitError

_PANEL = 2 * LANES  # A lookup adds this many units at a time, so rows are padded to a multiple.


def emit_gated(block: Gated, context: BlockContext) -> Operations:
    if not context.is_first:
        raise DensefitError("the fused engine takes a gated block only as the first")
    rows, _ = context.shape.weights
    padded = math.ceil(block.units / _PANEL) * _PANEL
    return Operations(
        forward=[gated_products, gated_sums, gated_forward],
        backward=[gated_backward, gated_update],
        settings={
            "rows": rows,
            "padded": padded,
            "groups": 1 + len(block.knots),
            "pace": block.pace,
            "gate_penalty": float(block.gate_penalty),
            "factor_decay": float(block.factor_decay),
            "dropout": float(block.dropout),
            "batch_norm": False,
            "activation": ACTIVATIONS.address(block.activation) if block.activation else 0,
            "add_embeddings": add_embeddings if block.embeddings else 0,
            "update_embeddings": update_embeddings if block.embeddings else 0,
        },
        indices=np.cumsum([0, rows - sum(block.knots), *block.knots]),  # Where each group starts.
        scratch=padded,
        shared=(rows + context.rule.batch_size) * padded,
    )


def gated_products(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Fill `_by_input` with the dense inputs' weights and the knots' embeddings."""
    by_input = _by_input(space, layer)
    first_group, last_group = _groups(space, layer, chunk)
    for group in range(first_group, last_group):
        start, stop = _rows_of(space, layer, group, group + 1)
        for row in range(start, stop):
            weights, factors = _weights_and_factors(space.parameters, layer, row)
            gate = layer.pace * space.parameters[layer.gains + row]
            products = by_input[row]
            for unit in range(len(weights)):
                products[unit] = gate * weights[unit] * (factors[unit] if len(factors) else ONE)
            if group > 0 and row > start:
                add_row(products, ONE, by_input[row - 1])
        if group > 0:
            _centre(by_input[start:stop], space.scratch[chunk][: layer.padded])


def gated_sums(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Fill a chunk of `_by_example` with the sums over the dense inputs and the knots."""
    start, stop = chunk_range(space.batch_size, chunk, space.chunks)
    by_input = _by_input(space, layer)
    sums = _by_example(space, layer)
    if start == stop:
        return
    inputs = inputs_of(space, layer).T[start:stop]
    multiply(space, chunk, inputs, by_input[: layer.inputs], sums[start:stop])
    if layer.groups == 1:  # There are no binned columns.
        return
    for example in range(start, stop):
        first, last = _knot_entries(layer, space, run, step, example)
        for offset in range(0, 4 * layer.padded, 2 * VECTOR_BYTES):
            place = address_of(sums, example) + offset
            left = load(place)
            right = load(place + VECTOR_BYTES)
            for entry in range(first, last):
                knot = address_of(by_input, _knot_row(layer, run, entry)) + offset
                value = broadcast(address_of(run.values, entry))
                left = add_product(left, value, load(knot))
                right = add_product(right, value, load(knot + VECTOR_BYTES))
            store(place, left)
            store(place + VECTOR_BYTES, right)


def gated_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the units."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    sums = _by_example(space, layer)
    _transpose(sums[:, start:stop], space.sums[start:stop])
    if layer.add_embeddings:
        call_operation(layer.add_embeddings, (layer, space, run, step, chunk))
    activate(space, layer, start, stop, run.seed + step)


def gated_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate a chunk of the units to their sums, whose gradients replace `_by_example`."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    activate_backward(space, layer, start, stop, run.seed + step)
    gradients = space.output_gradients[start:stop, : space.batch_size]
    _transpose(gradients, _by_example(space, layer)[:, start:stop])
    update_parameters(space, layer.biases + start, layer.biases + stop, run.coefficients[step])
    if layer.update_embeddings:
        call_operation(layer.update_embeddings, (layer, space, run, step, chunk))


def gated_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Replace a chunk's groups in `_by_input` by their gradients, and update their parameters."""
    by_input = _by_input(space, layer)
    gradients = _by_example(space, layer)
    first_group, last_group = _groups(space, layer, chunk)
    if first_group == 0 and last_group > 0:
        multiply(space, chunk, inputs_of(space, layer), gradients, by_input[: layer.inputs])
    if last_group > max(first_group, 1):
        start, stop = _rows_of(space, layer, max(first_group, 1), last_group)
        _knot_gradients(layer, space, run, step, start, stop)
    for group in range(first_group, last_group):
        start, stop = _rows_of(space, layer, group, group + 1)
        if group > 0:
            _centre(by_input[start:stop], space.scratch[chunk][: layer.padded])
            for row in range(stop - 2, start - 1, -1):
                add_row(by_input[row], ONE, by_input[row + 1])
        run.records[chunk, step, 1] += _update_rows(
            layer, space, start, stop, run.coefficients[step]
        )


@kernel
def _knot_gradients(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, start: int, stop: int
) -> None:
    """The gradient of the embeddings in the rows of `_by_input` from `start` to `stop`."""
    by_input = _by_input(space, layer)
    gradients = _by_example(space, layer)
    for row in range(start, stop):
        clear_row(by_input[row])
    for example in range(space.batch_size):
        first, last = _knot_entries(layer, space, run, step, example)
        for offset in range(0, 4 * layer.padded, 2 * VECTOR_BYTES):
            place = address_of(gradients, example) + offset
            left = load(place)
            right = load(place + VECTOR_BYTES)
            for entry in range(first, last):
                row = _knot_row(layer, run, entry)
                if start <= row < stop:
                    knot = address_of(by_input, row) + offset
                    value = broadcast(address_of(run.values, entry))
                    store(knot, add_product(load(knot), value, left))
                    store(knot + VECTOR_BYTES, add_product(load(knot + VECTOR_BYTES), value, right))


@kernel
def _update_rows(
    layer: LayerRecord, space: Workspace, start: int, stop: int, coefficients: np.ndarray
) -> f32:
    """Go from the gradient of the products to that of their three parts, and apply it.

    Returns the squared norm of the weights' gradient.
    """
    by_input = _by_input(space, layer)
    rate = coefficients[-1]
    for row in range(start, stop):
        weights, factors = _weights_and_factors(space.parameters, layer, row)
        weight_gradient, factor_gradient = _weights_and_factors(space.gradient, layer, row)
        gate = layer.pace * space.parameters[layer.gains + row]
        products = by_input[row]
        total = ZERO
        for unit in range(len(weights)):
            through = products[unit] * (factors[unit] if len(factors) else ONE)
            total += through * weights[unit]
            weight_gradient[unit] = through * gate
        for unit in range(len(factors)):
            factor_gradient[unit] = products[unit] * gate * weights[unit]
        space.gradient[layer.gains + row] = layer.pace * total

    update_parameters(space, layer.gains + start, layer.gains + stop, coefficients)
    gates = space.parameters[layer.gains + start : layer.gains + stop]
    pull = layer.gate_penalty
    for row in range(len(gates)):
        gates[row] -= min(max(gates[row], -rate * pull), rate * pull)
    first, last = start * layer.units, stop * layer.units
    if layer.factor_decay:
        place = layer.gains + layer.rows
        update_parameters(space, place + first, place + last, coefficients)
        factors = space.parameters[place + first : place + last]
        kept = ONE - rate * layer.factor_decay
        for i in range(len(factors)):
            factors[i] *= kept
    return update_parameters(space, layer.weights + first, layer.weights + last, coefficients)


@kernel
def _centre(rows: np.ndarray, total: np.ndarray) -> None:
    """Subtract the mean row from each row. `total` is scratch space."""
    clear_row(total)
    for row in range(len(rows)):
        add_row(total, ONE, rows[row])
    for row in range(len(rows)):
        add_row(rows[row], -ONE / f32(len(rows)), total)


@kernel
def _transpose(source: np.ndarray, out: np.ndarray) -> None:
    """Work in squares, so that cache lines on both sides are used up before they are evicted."""
    rows = np.uint64(source.shape[0])
    columns = np.uint64(source.shape[1])
    side = np.uint64(16)
    for top in range(np.uint64(0), rows, side):
        for column in range(columns):
            for row in range(top, min(top + side, rows)):
                out[column, row] = source[row, column]


@view
def _by_input(space: Workspace, layer: LayerRecord) -> np.ndarray:
    return contiguous(space.shared[layer.shared :], (layer.rows, layer.padded))


@view
def _by_example(space: Workspace, layer: LayerRecord) -> np.ndarray:
    first = layer.shared + layer.rows * layer.padded
    return contiguous(space.shared[first:], (space.batch_size, layer.padded))


@view
def _weights_and_factors(
    flat: np.ndarray, layer: LayerRecord, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """One input's part of the flat parameters or gradient. The factors may be empty."""
    weights = layer.weights + row * layer.units
    factors = layer.gains + layer.rows + row * layer.units
    count = layer.units if layer.factor_decay else 0
    return flat[weights : weights + layer.units], flat[factors : factors + count]


@inlined
def _groups(space: Workspace, layer: LayerRecord, chunk: int) -> tuple[int, int]:
    return chunk_range(layer.groups, chunk, space.chunks)


@inlined
def _rows_of(space: Workspace, layer: LayerRecord, first: int, last: int) -> tuple[int, int]:
    return space.indices[layer.indices + first], space.indices[layer.indices + last]


@inlined
def _knot_entries(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, example: int
) -> tuple[np.uint64, np.uint64]:
    """An example's sparse inputs end with two entries for each binned column."""
    last = run.indptr[step * space.batch_size + example + 1]
    return np.uint64(last - 2 * (layer.groups - 1)), np.uint64(last)


@inlined
def _knot_row(layer: LayerRecord, run: RunData, entry: int) -> int:
    return run.indices[entry] - layer.embeddings + layer.inputs
