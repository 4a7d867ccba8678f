"""The memory that the kernels work in, and the helpers by which a block finds its part of it.

The layout is the transpose of the reference's: there is a row for each unit and a column for each
example. A thread that works on a unit therefore has, in one contiguous row, all that batch
normalisation and the weight update need.

Rows are padded to a whole number of cache lines, and only their first `batch_size` columns count.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from densefit.engines.fused.compiler import inlined, view
from densefit.engines.fused.float32 import f32
from densefit.engines.fused.losses import HEAD
from densefit.engines.fused.pointers import TuplePointer
from densefit.engines.fused.products import call_multiply, call_transpose
from densefit.engines.fused.updates import call_update
from densefit.engines.fused.vectors import contiguous, part

# One block's sizes, offsets and settings, as a NumPy record; `operations.layer_record` lists its
# fields. Only Numba reads them as attributes, so there is no Python type to name here.
LayerRecord = Any

# These are counts of float32 numbers.
CACHE_LINE = 16
_HUGE_PAGE = 2**19

# Each field below has a type for Numba beside the one for Python.
Bool = Annotated[bool, types.boolean]
Int = Annotated[int, types.int64]
Float = Annotated[float, types.float64]
Row = Annotated[np.ndarray, types.float32[::1]]
Matrix = Annotated[np.ndarray, types.float32[:, ::1]]
Indices = Annotated[np.ndarray, types.int64[::1]]
SparseIndices = Annotated[np.ndarray, types.int32[::1]]


class Workspace(NamedTuple):
    """Everything that lasts from one step to the next. It is allocated once for each engine."""

    parameters: Row
    gradient: Row
    optimiser_state: Matrix
    statistics: Matrix
    bounds: Matrix  # Each parameter's lowest value, then its highest. It may have no columns.
    weight_count: Int  # The parameters before this position are subject to weight decay.
    update: Int  # The address of the optimiser's kernel.
    multiply: Int  # The address of the kernel for matrix products, in the run's precision.
    # The addresses of the kernels in `tile_products.py`, or 0 if no block needs them.
    store_rows: Int
    combine_rows: Int
    dot_rows: Int
    transpose: Int  # The address of the kernel for transposing.
    # The losses, and the output units that each applies to.
    heads: Annotated[np.ndarray, from_dtype(HEAD)[::1]]
    batch_size: Int
    batch: Matrix  # This step's dense inputs, with a row for each feature.
    # These five have a row for each unit of each block.
    sums: Matrix  # The weighted sums. A tiled block later stores their gradients here.
    outputs: Matrix
    output_gradients: Matrix
    norm_means: Row  # What batch normalisation subtracts from the unit's sums.
    norm_scales: Row  # What it then multiplies them by.
    # A row for each input of each block, in the precision of the products; see `tiles.py`.
    tile_inputs: Matrix
    indices: Indices  # First 0, 1, 2 and so on, for use as a range; then each block's own.
    # These two have a column for each unit of the block that looks up embeddings, if there is one.
    by_example: Matrix
    by_input: Matrix
    chunks: Int  # The number of pieces that each operation is cut into, for threads to take.
    # These four have a row for each chunk.
    packing: Matrix  # The scratch space of `multiply`.
    scratch: Matrix
    active: Annotated[np.ndarray, types.int32[:, ::1]]  # The embeddings that the batch uses.
    slots: Annotated[np.ndarray, types.int32[:, ::1]]  # Where each one's gradient is, or else -1.


class RunData(NamedTuple):
    """The data for one call of the kernels: consecutive batches, without their dense inputs."""

    is_training: Bool  # If not, nothing is dropped, and the running statistics are used.
    # The sparse inputs, as the three arrays of a CSR matrix, and each example's row of it.
    indptr: SparseIndices
    indices: SparseIndices
    values: Row
    sparse_rows: Indices
    droppable: Int  # The sparse inputs before this one are subject to dropout.
    lookup_dropout: Float
    targets: Matrix  # A row for each target, and a column for each example.
    weights: Row
    coefficients: Matrix  # A row of `updates.Coefficients` for each step.
    seed: Int
    # The counters by which threads divide the work; see `scheduling`.
    progress: Annotated[np.ndarray, types.int64[:, ::1]]
    # For each chunk and step: the loss, then each block's squared gradient.
    records: Annotated[np.ndarray, types.float32[:, :, ::1]]
    outputs: Matrix  # Outside training, it gets a row for each of the network's outputs.


WORKSPACE = TuplePointer.of(Workspace)
RUN_DATA = TuplePointer.of(RunData)


@view
def inputs_of(space: Workspace, layer: LayerRecord) -> np.ndarray:
    """A block's inputs: the outputs of the block before it, or the batch. Rows are padded."""
    first = layer.first_unit
    if first == 0:
        return part(space.batch, 0, layer.inputs)
    return part(space.outputs, first - layer.inputs, layer.inputs)


@view
def input_gradients_of(space: Workspace, layer: LayerRecord) -> np.ndarray:
    """Where a block writes the gradient with respect to its inputs. The first block has none."""
    return part(space.output_gradients, layer.first_unit - layer.inputs, layer.inputs)


@view
def weight_rows(space: Workspace, layer: LayerRecord, start: int, count: int) -> np.ndarray:
    """The weights of `count` units from `start` on, as a matrix."""
    weights = part(space.parameters, layer.weights + start * layer.fan_in, 0)
    return contiguous(weights, (count, layer.fan_in))


@inlined
def multiply(
    space: Workspace, chunk: int, left: np.ndarray, right: np.ndarray, out: np.ndarray, adds: bool
) -> None:
    """out = left @ right, or += if `adds`. `right` may have more rows and columns than it needs."""
    factors = left, right, space.indices, False
    call_multiply(space.multiply, (*factors, out, adds, space.packing[chunk]))


@inlined
def transpose(space: Workspace, matrix: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = matrix[rows].T. Both of the axes of `out` must be padded to whole registers."""
    call_transpose(space.transpose, (matrix, rows, out))


@inlined
def update_parameters(
    space: Workspace, start: int, stop: int, coefficients: np.ndarray
) -> np.float32:
    """Apply the optimiser to a slice of the parameters, and return its gradient's squared norm."""
    return apply_gradient(space, start, part(space.gradient, start, stop - start), coefficients)


@inlined
def apply_gradient(
    space: Workspace, start: int, gradient: np.ndarray, coefficients: np.ndarray
) -> np.float32:
    """The same, for the parameters from `start` on, with a gradient that may lie anywhere."""
    values = part(space.parameters, start, len(gradient))
    first = part(space.optimiser_state[0], start, len(gradient))
    last = part(space.optimiser_state[-1], start, len(gradient))
    are_weights = start < space.weight_count
    return call_update(space.update, (coefficients, values, gradient, first, last, are_weights))


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that has one type for Numba, whether or not the array is a writable one."""
    plain = np.asarray(array).view()
    plain.flags.writeable = False
    return plain


def aligned_zeros(count: int) -> np.ndarray:
    """Zeros that start on a cache line.

    NumPy's arrays may start anywhere, and half of all vector loads would then straddle two lines.
    """
    # NumPy asks for huge pages for a large array. They spare many address lookups, if aligned.
    alignment = _HUGE_PAGE if count >= 3 * _HUGE_PAGE // 2 else CACHE_LINE
    memory = np.zeros((math.ceil(count / alignment) + 1) * alignment, f32)
    start = -memory.ctypes.data // memory.itemsize % alignment
    return memory[start : start + count]


def padded_rows(rows: int, columns: int) -> np.ndarray:
    """A matrix of zeros whose rows start on a cache line."""
    length = padded_length(columns)
    return aligned_zeros(rows * length).reshape(rows, length)


def padded_length(columns: int) -> int:
    """The length of such a row, which is an odd number of lines.

    With an even number, one column's lines would all compete for the same places in the cache.
    """
    return (math.ceil(columns / CACHE_LINE) | 1) * CACHE_LINE
