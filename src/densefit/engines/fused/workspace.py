"""The memory that the kernels work in, and the helpers by which a block finds its part of it.

The layout is the transpose of the reference's: there is a row for each unit and a column for each
example. A thread that works on a unit therefore has, in one contiguous row, all that batch
normalisation and the weight update need.

Rows are padded to a whole number of cache lines, and only their first `batch_size` columns count.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from densefit.engines.fused.compiler import kernel, view
from densefit.engines.fused.products import call_multiply
from densefit.engines.fused.units import f32
from densefit.engines.fused.updates import call_update

# One block's sizes, offsets and settings, as a NumPy record; `operations.layer_record` lists its
# fields. Only Numba reads them as attributes, so there is no Python type to name here.
LayerRecord = Any

# These are counts of float32 numbers.
CACHE_LINE = 16
_HUGE_PAGE = 2**19


class Workspace(NamedTuple):
    """Everything that lasts from one step to the next. It is allocated once for each engine."""

    parameters: np.ndarray
    gradient: np.ndarray
    optimiser_state: np.ndarray
    statistics: np.ndarray
    bounds: np.ndarray  # Each parameter's lowest value, then its highest. It may have no columns.
    weight_count: int  # The parameters before this position are subject to weight decay.
    update: int  # The address of the optimiser's kernel.
    multiply: int  # The address of the kernel for matrix products, in the run's precision.
    heads: np.ndarray  # The losses, and the output units that each applies to.
    batch_size: int
    batch: np.ndarray  # This step's dense inputs, with a row for each feature.
    # These four have a row for each unit of each block.
    sums: np.ndarray  # The weighted sums, which batch normalisation standardises in place.
    outputs: np.ndarray
    output_gradients: np.ndarray
    norm_scales: np.ndarray  # One over the standard deviation of the unit's sums in this batch.
    indices: np.ndarray  # First 0, 1, 2 and so on, for use as a range; then each block's own.
    shared: np.ndarray  # Where a block's operations leave results for each other.
    chunks: int  # The number of pieces that each operation is cut into, for threads to take.
    column_multiple: int  # A chunk that consists of examples starts at a multiple of this.
    # These four have a row for each chunk.
    packing: np.ndarray  # The scratch space of `multiply`.
    scratch: np.ndarray
    active: np.ndarray  # How many embeddings the last batch used, followed by their indices.
    is_active: np.ndarray  # The same set, as a flag for each embedding.


class RunData(NamedTuple):
    """The data for one call of `train`: consecutive batches, without their dense inputs."""

    # The sparse inputs, as the three arrays of a CSR matrix.
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    coefficients: np.ndarray  # The learning rate and the optimiser's other numbers, for each step.
    seed: int
    progress: np.ndarray  # The counters by which threads divide the work; see `scheduling`.
    records: np.ndarray  # For each chunk and step: the loss, then each block's squared gradient.


@view
def inputs_of(space: Workspace, layer: LayerRecord) -> np.ndarray:
    """A block's inputs: the outputs of the block before it, or the batch."""
    first = layer.first_unit
    rows = space.outputs[first - layer.inputs : first] if first else space.batch[: layer.inputs]
    return rows[:, : space.batch_size]


@view
def input_gradients_of(space: Workspace, layer: LayerRecord) -> np.ndarray:
    """Where a block writes the gradient with respect to its inputs. The first block has none."""
    return space.output_gradients[layer.first_unit - layer.inputs : layer.first_unit]


@kernel
def multiply(
    space: Workspace, chunk: int, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """out = left @ right. Either factor may be a transposed view."""
    transposes = right.strides[1] != right.itemsize
    all_rows = space.indices
    factors = left, right.T if transposes else right, all_rows, transposes
    call_multiply(space.multiply, (*factors, out, all_rows, False, space.packing[chunk]))


@kernel
def update_parameters(
    space: Workspace, start: int, stop: int, coefficients: np.ndarray
) -> np.float32:
    """Apply the optimiser to a slice of the parameters, and return its gradient's squared norm."""
    values, gradient = space.parameters[start:stop], space.gradient[start:stop]
    first = space.optimiser_state[0][start:stop]
    last = space.optimiser_state[-1][start:stop]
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
    """A matrix of zeros whose rows start on a cache line and are an odd number of lines long.

    With an even number, one column's lines would all compete for the same places in the cache.
    """
    length = (math.ceil(columns / CACHE_LINE) | 1) * CACHE_LINE
    return aligned_zeros(rows * length).reshape(rows, length)
