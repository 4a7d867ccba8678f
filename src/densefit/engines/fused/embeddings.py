"""The operations for a block's sparse inputs, which touch only the embeddings that a batch uses.

Each works on one chunk's units, which are a range of columns of the embedding table.
"""

import numpy as np

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.scheduling import chunk_range
from densefit.engines.fused.units import ZERO
from densefit.engines.fused.workspace import LayerRecord, RunData, Workspace, update_parameters


def add_embeddings(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Add to each example's sums the embeddings of its sparse inputs, times their values."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    totals = space.scratch[chunk][: stop - start]
    sums = space.sums[layer.first_unit + start :]
    for example in range(space.batch_size):
        row = step * space.batch_size + example
        clear_row(totals)
        for entry in range(run.indptr[row], run.indptr[row + 1]):
            if run.indices[entry] >= layer.embeddings:  # The rest are a gated block's knots.
                break
            place = layer.table + start + run.indices[entry] * layer.units
            add_row(totals, run.values[entry], space.parameters[place : place + len(totals)])
        for unit in range(len(totals)):
            sums[unit, example] += totals[unit]


def update_embeddings(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the gradient of each embedding that the batch used, and apply the optimiser to it."""
    start, stop = chunk_range(layer.units, chunk, space.chunks)
    width = stop - start
    first = layer.table + start
    gradients = space.output_gradients[layer.first_unit + start :]
    column = space.scratch[chunk][:width]
    active = space.active[chunk]
    is_active = space.is_active[chunk]

    # Only the embeddings of the previous batch have a gradient to clear.
    for index in active[1 : 1 + active[0]]:
        place = first + index * layer.units
        clear_row(space.gradient[place : place + width])
        is_active[index] = False
    active[0] = 0

    for example in range(space.batch_size):
        row = step * space.batch_size + example
        for unit in range(width):
            column[unit] = gradients[unit, example]
        for entry in range(run.indptr[row], run.indptr[row + 1]):
            index = run.indices[entry]
            if index >= layer.embeddings:
                break
            place = first + index * layer.units
            add_row(space.gradient[place : place + width], run.values[entry], column)
            if not is_active[index]:
                is_active[index] = True
                active[0] += 1
                active[active[0]] = index

    for index in active[1 : 1 + active[0]]:
        place = first + index * layer.units
        update_parameters(space, place, place + width, run.coefficients[step])


@inlined
def add_row(totals: np.ndarray, factor: np.float32, row: np.ndarray) -> None:
    for i in range(len(totals)):
        totals[i] += factor * row[i]


@inlined
def clear_row(row: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = ZERO
