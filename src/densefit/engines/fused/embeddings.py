"""The operations for a block's sparse inputs, which touch only the embeddings that a batch uses.

A lookup adds a whole row of embeddings, so these work in `space.by_example`, which has a row for
each example and a column for each unit. It is transposed on the way to and from the usual layout.
"""

from dataclasses import replace

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.dropout import DRAWS, draw, stream
from densefit.engines.fused.operations import Operations
from densefit.engines.fused.scheduling import chunk_range, register_range
from densefit.engines.fused.spans import spans
from densefit.engines.fused.vectors import contiguous, part, prefetch_range, zeros
from densefit.engines.fused.workspace import (
    LayerRecord,
    RunData,
    Workspace,
    apply_gradient,
    transpose,
)
from densefit.net.blocks import Dense

# The processor cannot guess where the next embeddings lie, so they are asked for this far ahead.
_AHEAD = 4


def with_embeddings(operations: Operations, block: Dense) -> Operations:
    """Surround a dense block's operations with those of its embeddings, if it has any."""
    if not block.embeddings:
        return operations
    return replace(
        operations,
        forward=[embedding_sums, sums_by_unit, *operations.forward],
        backward=[*operations.backward, gradients_by_example, update_embeddings],
        lookups=(0, block.units),
    )


def embedding_sums(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """For a chunk of the examples, add up their sparse inputs' embeddings, times their values."""
    start, stop = chunk_range(space.batch_size, chunk, space.chunks)
    prefetch_entries(space, run, step, start, stop)
    for example in range(start, stop):
        _prefetch_embeddings(layer, space, run, step, min(example + _AHEAD, stop - 1))
        sums = space.by_example[example]
        for span in spans(0, layer.units):
            sums[span] = 0
        first, last = entries_of(space, run, step, example)
        for entry in range(first, last - 2 * layer.binned_columns):  # The rest are knots.
            index = run.indices[entry]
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
    transpose(space, space.by_example[:, start:stop], examples, sums)


def gradients_by_example(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Transpose the gradients at a chunk of the units' sums, out of the usual layout."""
    start, stop = register_range(layer.units, chunk, space.chunks)
    units = part(space.indices, start, stop - start)
    gradients = space.output_gradients[layer.first_unit :, : space.batch_size]
    transpose(space, gradients, units, space.by_example[:, start:])


def update_embeddings(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """For a chunk of the units, find the gradient of each embedding in use, and apply it."""
    start, stop = register_range(layer.units, chunk, space.chunks)
    if start >= stop:
        return
    active = space.active[chunk]
    slots = space.slots[chunk]
    table_gradient = contiguous(part(space.gradient, layer.table, 0), (len(slots), layer.units))
    # The gradients take the table's first rows, and so stay in cache. Only a run's last gradient
    # can be seen, so only that is put in its proper place.
    is_last_step = step == len(run.coefficients) - 1
    if is_last_step:
        for index in range(layer.embeddings):
            for span in spans(start, stop):
                table_gradient[index][span] = 0

    count = 0
    for example in range(space.batch_size):
        gradients = space.by_example[example]
        first, last = entries_of(space, run, step, example)
        for entry in range(first, last - 2 * layer.binned_columns):
            index = run.indices[entry]
            if _is_dropped(run, step, example, index):
                continue
            is_new = slots[index] < 0
            if is_new:
                slots[index] = index if is_last_step else count
                active[count] = index
                count += 1
            value = run.values[entry]
            gradient = table_gradient[slots[index]]
            for span in spans(start, stop):
                gradient[span] = value * gradients[span] + (zeros() if is_new else gradient[span])

    for n in range(count):
        later = layer.table + active[min(n + _AHEAD, count - 1)] * layer.units
        prefetch_range(space.optimiser_state[0], later + start, later + stop)
        prefetch_range(space.optimiser_state[-1], later + start, later + stop)
        index = active[n]
        gradient = part(table_gradient[slots[index]], start, stop - start)
        place = layer.table + index * layer.units + start
        apply_gradient(space, place, gradient, run.coefficients[step])
        slots[index] = -1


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
        prefetch_range(run.indices, first, last)
        prefetch_range(run.values, first, last)


@inlined
def _prefetch_embeddings(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, example: int
) -> None:
    first, last = entries_of(space, run, step, example)
    for entry in range(first, last - 2 * layer.binned_columns):
        place = layer.table + run.indices[entry] * layer.units
        prefetch_range(space.parameters, place, place + layer.units)


@inlined
def _is_dropped(run: RunData, step: int, example: int, index: int) -> bool:
    """Streams from 0 up are those of the units."""
    if index >= run.droppable:
        return False
    return draw(stream(run.seed + step, -1 - example) + index) < run.lookup_dropout * DRAWS
