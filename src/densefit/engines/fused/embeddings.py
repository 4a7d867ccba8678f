"""The operations for a block's sparse inputs, which touch only the embeddings that a batch uses.

A lookup adds a whole row of embeddings, so these work in `space.by_example`, which has a row for
each example and a column for each unit. It is transposed on the way to and from the usual layout.
"""

import numpy as np

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.dropout import DRAWS, draw, stream
from densefit.engines.fused.products import transpose
from densefit.engines.fused.scheduling import chunk_range, register_range
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import address_of, part, prefetch
from densefit.engines.fused.workspace import LayerRecord, RunData, Workspace, update_parameters


def embedding_sums(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """For a chunk of the examples, add up their sparse inputs' embeddings, times their values."""
    start, stop = chunk_range(space.batch_size, chunk, space.chunks)
    prefetch_entries(space, run, step, start, stop)
    for example in range(start, stop):
        sums = space.by_example[example]
        for span in spans(0, layer.units):
            sums[span] = 0
        first, last = entries_of(space, run, step, example)
        for entry in range(first, last):
            index = run.indices[entry]
            if index >= layer.embeddings:  # The rest are a gated block's knots.
                break
            if _is_dropped(run, step, example, index):
                continue
            value = run.values[entry]
            embedding = part(space.parameters, layer.table + index * layer.units, layer.units)
            for span in spans(0, layer.units):
                sums[span] += value * embedding[span]


def sums_by_unit(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Transpose a chunk of the units' sums into the usual layout."""
    start, stop = register_range(layer.units, chunk, space.chunks)
    examples = part(space.indices, 0, space.batch_size)
    sums = part(space.sums, layer.first_unit + start, stop - start)
    transpose(space.by_example[:, start:stop], examples, sums)


def gradients_by_example(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Transpose the gradients at a chunk of the units' sums, out of the usual layout."""
    start, stop = register_range(layer.units, chunk, space.chunks)
    units = part(space.indices, start, stop - start)
    gradients = space.output_gradients[layer.first_unit :, : space.batch_size]
    transpose(gradients, units, space.by_example[:, start:])


def update_embeddings(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """For a chunk of the units, find the gradient of each embedding in use, and apply it."""
    start, stop = register_range(layer.units, chunk, space.chunks)
    if start >= stop:
        return
    active = space.active[chunk]
    is_active = space.is_active[chunk]

    # Only the embeddings of the previous batch have a gradient to clear.
    for n in range(active[0]):
        index = active[1 + n]
        gradient = part(space.gradient, layer.table + index * layer.units, layer.units)
        for span in spans(start, stop):
            gradient[span] = 0
        is_active[index] = False

    count = 0
    for example in range(space.batch_size):
        gradients = space.by_example[example]
        first, last = entries_of(space, run, step, example)
        for entry in range(first, last):
            index = run.indices[entry]
            if index >= layer.embeddings:
                break
            if _is_dropped(run, step, example, index):
                continue
            value = run.values[entry]
            gradient = part(space.gradient, layer.table + index * layer.units, layer.units)
            for span in spans(start, stop):
                gradient[span] += value * gradients[span]
            if not is_active[index]:
                is_active[index] = True
                active[1 + count] = index
                count += 1
    active[0] = count

    for n in range(count):
        # The processor cannot guess where the next embeddings lie.
        later = layer.table + active[1 + min(n + 4, count - 1)] * layer.units
        _prefetch(space.optimiser_state[0], later + start, later + stop)
        _prefetch(space.optimiser_state[-1], later + start, later + stop)
        place = layer.table + active[1 + n] * layer.units
        update_parameters(space, place + start, place + stop, run.coefficients[step])


@inlined
def entries_of(space: Workspace, run: RunData, step: int, example: int) -> tuple[int, int]:
    """Where an example's sparse inputs start and stop, in `run.indices` and `run.values`."""
    row = run.sparse_rows[step * space.batch_size + example]
    return int(run.indptr[row]), int(run.indptr[row + 1])


@inlined
def prefetch_entries(space: Workspace, run: RunData, step: int, start: int, stop: int) -> None:
    """Shuffled examples lie far apart, and asking for all at once lets their delays overlap."""
    for example in range(start, stop):
        first, last = entries_of(space, run, step, example)
        _prefetch(run.indices, first, last)
        _prefetch(run.values, first, last)


@inlined
def _prefetch(row: np.ndarray, start: int, stop: int) -> None:
    for address in range(address_of(row, start), address_of(row, stop) + 63, 64):
        prefetch(address)


@inlined
def _is_dropped(run: RunData, step: int, example: int, index: int) -> bool:
    """Streams from 0 up are those of the units."""
    if index >= run.droppable:
        return False
    return draw(stream(run.seed + step, -1 - example) + index) < run.lookup_dropout * DRAWS
