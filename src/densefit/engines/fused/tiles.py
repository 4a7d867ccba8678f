"""The operations of a `Dense` block with tiles (see `net/tiles.py`).

Such layers are wide and do little arithmetic for each number, so memory sets their pace. Each
operation therefore finishes one tile while its rows are in cache, and then stores them once, in the
precision of the products. A tiled block hands its outputs to a following one only in that form. In
return, the following block takes the gradient all the way back to the earlier one's weighted sums.
That gradient is stored over the sums themselves, which are in cache and are needed no longer.
"""

from typing import NamedTuple, TypeGuard

import numpy as np

from densefit.engines.fused.compiler import inlined, kernel, view
from densefit.engines.fused.embeddings import with_embeddings
from densefit.engines.fused.operations import BlockContext, Operation, Operations, call_operation
from densefit.engines.fused.orthogonalisation import muon_address, muon_scratch, update_weights
from densefit.engines.fused.outputs import activate_units, activate_units_backward, output_settings
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.spans import clear, spans
from densefit.engines.fused.tile_products import (
    call_combine_rows,
    call_dot_rows,
    call_store_rows,
)
from densefit.engines.fused.vectors import contiguous, flat, part, prefetch_range
from densefit.engines.fused.workspace import (
    CACHE_LINE,
    Indices,
    LayerRecord,
    Matrix,
    Row,
    RunData,
    Workspace,
    input_gradients_of,
    inputs_of,
    padded_length,
    transpose,
    weight_rows,
)
from densefit.net.blocks import Block, Dense

_USUAL_GROUP = 16  # Of inputs, where they do not come from tiles.
_MARGIN = 32  # Kernels write whole registers, and so may pass the end of a row by this much.
_FOR_RESULTS, _FOR_WEIGHTS, _FOR_KERNELS = range(3)  # The parts of the scratch space.


class Readers(NamedTuple):
    """For each group of a block's inputs, the tiles that read any of them.

    The input gradient is a sum over those tiles' units, so each of its rows is written only once.
    """

    starts: np.ndarray  # Each group's first link, and then the number of links.
    links: np.ndarray  # For each: the tile, and the start and stop of the group among its sources.
    units: np.ndarray  # For each, the tile's units.


def find_readers(sources: np.ndarray, tile_size: int, inputs: int, group_size: int) -> Readers:
    tile_count, fan_in = sources.shape
    # A key names a group and a tile. A stable sort keeps each key's places in order.
    keys = (sources // group_size * tile_count + np.arange(tile_count)[:, None]).ravel()
    order = np.argsort(keys, kind="stable")
    distinct, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    groups, tiles = np.divmod(distinct, tile_count)
    places = order % fan_in
    return Readers(
        starts=np.searchsorted(groups, np.arange(divide_up(inputs, group_size) + 1)),
        links=np.stack([tiles, places[firsts], places[firsts + counts - 1] + 1], axis=1),
        units=tiles[:, None] * tile_size + np.arange(tile_size),
    )


def emit_tiled(block: Dense, context: BlockContext) -> Operations:
    assert block.sources is not None
    batch_size = context.rule.batch_size
    tile_size = block.units // block.tile_count
    fan_in = block.sources.shape[1]
    previous = context.previous
    follows_tiles = _is_chained(block) and _is_chained(previous)
    precedes_tiles = _is_chained(block) and _is_chained(context.following)
    group_size = previous.units // previous.tile_count if _is_chained(previous) else _USUAL_GROUP

    forward: list[Operation] = [tiles_forward]
    if not follows_tiles:
        forward.insert(0, store_inputs)
    backward: list[Operation] = []
    if not precedes_tiles:
        backward.append(tiles_backward)
    if not context.is_first:
        backward.append(tiles_input_gradient)
    backward.append(tiles_update)

    readers = find_readers(block.sources, tile_size, context.inputs, group_size)
    # These lie one after the other in `space.indices`.
    tables = [block.sources, readers.starts, readers.links, readers.units]
    offsets = np.cumsum([table.size for table in tables]).tolist()
    most_readers = int(np.diff(readers.starts).max()) * tile_size
    # Each part of the scratch space is as large as the largest matrix that any of them holds.
    rows = max(tile_size, group_size) + _MARGIN
    columns = max(fan_in, most_readers, padded_length(batch_size)) + _MARGIN
    operations = Operations(
        forward,
        backward,
        settings={
            **output_settings(block.activation, block.dropout, block.batch_norm),
            "muon": muon_address(block, context),
            "tiles": block.tile_count,
            "follows_tiles": follows_tiles,
            "precedes_tiles": precedes_tiles,
            "group_size": group_size,
            "links": offsets[1],
            "readers": offsets[2],
        },
        indices=np.concatenate([table.ravel() for table in tables], dtype=np.int64),
        scratch=max(3 * rows * columns, muon_scratch(tile_size, fan_in)),
        stores_rows=True,
    )
    return with_embeddings(operations, block)


def _is_chained(block: Block | None) -> TypeGuard[Dense]:
    """Whether it can exchange stored rows with a neighbour. Embeddings need ordinary rows."""
    return type(block) is Dense and block.sources is not None and not block.embeddings


def store_inputs(
    layer: LayerRecord, space: Workspace, _run: RunData, _step: int, chunk: int
) -> None:
    """Store a chunk of the inputs, where no tiled block has done so."""
    start, stop = chunk_range(layer.inputs, chunk, space.chunks)
    inputs = part(inputs_of(space, layer), start, stop - start)
    _store(space, inputs, part(space.tile_inputs, layer.first_input + start, stop - start))


def tiles_forward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Compute the outputs of a chunk of the tiles."""
    size = layer.units // layer.tiles
    inputs = part(space.tile_inputs, layer.first_input, layer.inputs)
    outputs = contiguous(_room(space, chunk, _FOR_RESULTS), (size, space.sums.shape[1]))
    room = _room(space, chunk, _FOR_KERNELS)
    first, last = chunk_range(layer.tiles, chunk, space.chunks)
    for tile in range(first, last):
        start = tile * size
        factors = weight_rows(space, layer, start, size), inputs, _sources(space, layer, tile)
        target = part(space.sums, layer.first_unit + start, size), layer.embeddings > 0
        stored = part(space.tile_inputs, layer.first_input + layer.inputs + start, size)
        upcoming = flat(stored)
        call_combine_rows(space.combine_rows, (*factors, space.batch_size, *target, room, upcoming))
        if layer.precedes_tiles:
            call_operation(layer.activate, (layer, space, run, step, start, outputs))
            _store(space, outputs, stored)
        else:
            activate_units(layer, space, run, step, start, start + size)


def tiles_backward(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate a chunk of the tiles to their sums, where no following block has done so."""
    size = layer.units // layer.tiles
    first, last = chunk_range(layer.tiles, chunk, space.chunks)
    for start in range(first * size, last * size, size):
        activate_units_backward(layer, space, run, step, start, start + size)
        gradients = part(space.output_gradients, layer.first_unit + start, size)
        _store(space, gradients, part(space.sums, layer.first_unit + start, size))


def tiles_input_gradient(
    layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int
) -> None:
    """Backpropagate from the weighted sums to a chunk of the groups of inputs."""
    size = layer.units // layer.tiles
    gradients = part(space.sums, layer.first_unit, layer.units)
    starts = part(space.indices, layer.indices + layer.tiles * layer.fan_in, 0)
    all_links = contiguous(part(space.indices, layer.indices + layer.links, 0), (0, 3))
    room = _room(space, chunk, _FOR_KERNELS)
    first, last = chunk_range(divide_up(layer.inputs, layer.group_size), chunk, space.chunks)
    for group in range(first, last):
        start = group * layer.group_size
        count = min(layer.group_size, layer.inputs - start)
        links = part(all_links, starts[group], starts[group + 1] - starts[group])
        first_reader = layer.indices + layer.readers + starts[group] * size
        readers = part(space.indices, first_reader, len(links) * size)
        weights = contiguous(_room(space, chunk, _FOR_WEIGHTS), (count, len(readers)))
        _collect_weights(layer, space, links, start, weights, room)

        result = part(input_gradients_of(space, layer), start, count)
        if layer.follows_tiles:
            result = contiguous(_room(space, chunk, _FOR_RESULTS), result.shape)
        factors = weights, gradients, readers, space.batch_size
        earlier_sums = part(space.sums, layer.first_unit - layer.inputs + start, count)
        call_combine_rows(space.combine_rows, (*factors, result, False, room, flat(earlier_sums)))
        if layer.follows_tiles:
            # This kernel is the same for all layers. It finds the activation in the given record.
            arguments = layer.previous, space, run, step, start, result
            call_operation(layer.activate_backward, arguments)
            _store(space, result, earlier_sums)


@kernel
def _collect_weights(
    layer: LayerRecord, space: Workspace, links: np.ndarray, start: int, out: Matrix, room: Row
) -> None:
    """Fill a row for each input from `start` on with its weight in each of the linked units."""
    size = layer.units // layer.tiles
    by_source = contiguous(room, (layer.fan_in, divide_up(size, LANES) * LANES))
    clear(flat(out))
    for link in range(len(links)):
        tile = links[link, 0]
        first = links[link, 1]
        last = links[link, 2]
        weights = weight_rows(space, layer, tile * size, size)
        transpose(space, weights[:, first:last], part(space.indices, 0, size), by_source)
        for unit in range(size):  # The next group usually reads on from here.
            prefetch_range(weights[unit], last, last + len(out))
        sources = _sources(space, layer, tile)
        for place in range(first, last):
            row = sources[place] - start
            if 0 <= row < len(out):  # Sources that are not sorted may have others in between.
                target = part(out[row], link * size, size)
                for span in spans(0, size):
                    target[span] += by_source[place - first][span]


def tiles_update(layer: LayerRecord, space: Workspace, run: RunData, step: int, chunk: int) -> None:
    """Find the weight gradient of a chunk of the tiles, and apply each while it is in cache."""
    size = layer.units // layer.tiles
    count = size * layer.fan_in
    inputs = part(space.tile_inputs, layer.first_input, layer.inputs)
    first, last = chunk_range(layer.tiles, chunk, space.chunks)
    for tile in range(first, last):
        place = layer.weights + tile * count
        upcoming = (
            part(space.parameters, place, count),
            part(space.optimiser_state[0], place, count),
        )
        # All of a chunk's tiles use the same memory for their gradient, which stays in cache.
        # Only a run's last gradient can be seen, so only that is put in its proper place.
        owner = first if step < len(run.coefficients) - 1 else tile
        numbers = part(space.gradient, layer.weights + owner * count, count)
        gradient = contiguous(numbers, (size, layer.fan_in))
        gradients = part(space.sums, layer.first_unit + tile * size, size)
        factors = gradients, inputs, _sources(space, layer, tile), space.batch_size
        call_dot_rows(space.dot_rows, (*factors, gradient, upcoming))
        update_weights(layer, space, run, step, chunk, tile * size, gradient)


@inlined
def _store(space: Workspace, rows: Matrix, stored: Matrix) -> None:
    call_store_rows(space.store_rows, (rows, space.batch_size, stored))


@view
def _sources(space: Workspace, layer: LayerRecord, tile: int) -> Indices:
    """The indices of the inputs that a tile reads."""
    return part(space.indices, layer.indices + tile * layer.fan_in, layer.fan_in)


@view
def _room(space: Workspace, chunk: int, number: int) -> Row:
    """One of three equal parts of a chunk's scratch space. Each starts on a cache line."""
    scratch = space.scratch[chunk]
    length = len(scratch) // (3 * CACHE_LINE) * CACHE_LINE
    return part(scratch, number * length, length)
