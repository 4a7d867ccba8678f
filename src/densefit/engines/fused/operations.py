"""How a block tells the fused engine what to run.

An *operation* is a kernel with the arguments `(layer, space, run, step, chunk)`. For each step it
is called once for each of `space.chunks` chunks, possibly on several threads at once, and does
that chunk's part of the work: usually the units in `chunk_range(layer.units, chunk, space.chunks)`.
All chunks of one operation finish before the next operation starts.

An *emitter* is a Python function that lists the operations of one class of block. See `blocks.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

import numba
import numpy as np
from numba import types

from densefit.engines.engine import StepRule
from densefit.engines.fused.compiler import compiled_apart
from densefit.engines.fused.family import caller
from densefit.engines.fused.pointers import TuplePointer
from densefit.engines.fused.workspace import LayerRecord, RunData, Workspace
from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Shape

Operation = Callable[[LayerRecord, Workspace, RunData, int, int], None]
call_operation = caller(types.void)


class BlockContext(NamedTuple):
    """What an emitter knows about its block's place in the network."""

    is_first: bool  # The first block need not compute the gradient with respect to its inputs.
    shape: Shape
    rule: StepRule


@dataclass(frozen=True)
class Operations:
    """What one block contributes to a training step."""

    # These fill the block's rows of `space.outputs`.
    forward: Sequence[Operation]
    # These start from its rows of `space.output_gradients`. They fill `input_gradients_of` and its
    # part of `space.gradient`, and then call `update_parameters`.
    backward: Sequence[Operation]
    # Each becomes a field of `layer`. An operation becomes its address, for `call_operation`.
    settings: Mapping[str, bool | int | float | Operation] = field(default_factory=dict)
    # Any integers that the kernels need. They start at `space.indices[layer.indices]`.
    indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # How many numbers of `space.scratch[chunk]` an operation may use.
    scratch: int = 0
    # How many numbers all chunks may share, from `space.shared[layer.shared]`.
    shared: int = 0


Emitter = TypeVar("Emitter", bound=Callable[..., Operations])
EMITTERS: dict[type[Block], Callable[[Block, BlockContext], Operations]] = {}


def emits(block_class: type[Block]) -> Callable[[Emitter], Emitter]:
    """Register the emitter for exactly this class. A subclass may compute something else."""

    def register(emitter: Emitter) -> Emitter:
        EMITTERS[block_class] = emitter
        return emitter

    return register


def layer_record(
    architecture: Architecture, index: int, operations: Operations, first_index: int, shared: int
) -> np.ndarray:
    """The `layer` argument of a block's operations, in an array of length 1.

    A setting that is an operation is 0 for now, since compiling it needs this record's type.
    """
    shape = architecture.shapes[index]
    place = architecture.placements[index]
    fields: dict[str, bool | int | float] = {
        "index": index,
        "inputs": architecture.sizes[index],
        "units": shape.outputs,
        "fan_in": shape.weights[1],
        "first_unit": place.units.start,  # Its first row in `space.outputs` and the like.
        "embeddings": shape.embeddings,
        "indices": first_index,
        "shared": shared,
        # Where its parameters start in `space.parameters` and `space.gradient`.
        "weights": place.weights.start,
        "table": place.table.start,
        "biases": place.biases.start,
        "gains": place.gains.start,
    }
    for name, value in operations.settings.items():
        fields[name] = 0 if callable(value) else value
    kinds = {"b": np.bool_, "i": np.int64, "f": np.float32}
    dtype = [(name, kinds[np.asarray(value).dtype.kind]) for name, value in fields.items()]
    return np.array([tuple(fields.values())], np.dtype(dtype, align=True))


def operation_compiler(space: Workspace, run: RunData) -> Callable[[Operation, types.Type], int]:
    """Return a function that gives an operation's address, for a `layer` of a certain type.

    It compiles the operation for arguments like `space` and `run`, or loads it from the cache.
    """
    space_type = TuplePointer(numba.typeof(space))
    run_type = TuplePointer(numba.typeof(run))

    @cache
    def address(operation: Operation, layer_type: types.Type) -> int:
        signature = types.void(layer_type, space_type, run_type, types.intp, types.intp)
        return compiled_apart(operation, signature).address

    return address
