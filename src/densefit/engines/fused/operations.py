"""How a block tells the fused engine what to run.

An *operation* is a kernel with the arguments `(layer, space, run, step, chunk)`. For each step it
is called once for each of `space.chunks` chunks, possibly on several threads at once, and does
that chunk's part of the work: usually the units in `chunk_range(layer.units, chunk, space.chunks)`.
All chunks of one operation finish before the next operation starts. The forward operations also run
on validation rows, when `run.is_training` is false.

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
from densefit.engines.fused.family import ROWS, caller
from densefit.engines.fused.workspace import RUN_DATA, WORKSPACE, LayerRecord, RunData, Workspace
from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Shape

Operation = Callable[[LayerRecord, Workspace, RunData, int, int], None]
# A block may also call kernels by address, with `(layer, space, run, step, start, rows)`. Those
# rows are the outputs, or their gradients, of the units from `start` on.
UnitKernel = Callable[[LayerRecord, Workspace, RunData, int, int, np.ndarray], None]
Setting = bool | int | float | UnitKernel
call_operation = caller(types.void)

# Every layer has the settings of the built-in blocks, so that their records are of one type. An
# operation that several blocks share is then compiled only once.
_USUAL_SETTINGS: dict[str, Setting] = {
    # See `outputs.py`.
    "activate": 0,
    "activate_backward": 0,
    "activation": 0,
    "activation_backward": 0,
    "dropout": 0.0,
    "batch_norm": False,
    # See `blocks.py`.
    "pieces": 1,  # Of its units.
    "muon": 0,
    # See `tiles.py`.
    "tiles": 1,
    "follows_tiles": False,
    "precedes_tiles": False,
    "group_size": 0,
    "links": 0,
    "readers": 0,
    # See `gates.py`.
    "gates": 0,
    "groups": 0,
    "binned_columns": 0,
    "pace": 0.0,
    "gate_penalty": 0.0,
    "factor_decay": 0.0,
}


class BlockContext(NamedTuple):
    """What an emitter knows about its block's place in the network."""

    previous: Block | None
    following: Block | None
    inputs: int
    shape: Shape
    rule: StepRule
    threads: int

    @property
    def is_first(self) -> bool:
        """The first block need not compute the gradient with respect to its inputs."""
        return self.previous is None


@dataclass(frozen=True)
class Operations:
    """What one block contributes to a training step."""

    # These fill the block's rows of `space.outputs`.
    forward: Sequence[Operation]
    # These start from its rows of `space.output_gradients`. They fill `input_gradients_of` and its
    # part of `space.gradient`, and then call `update_parameters`.
    backward: Sequence[Operation]
    # Each becomes a field of `layer`. A kernel becomes its address, for `call_operation`.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # Any integers that the kernels need. They start at `space.indices[layer.indices]`.
    indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # How many numbers of `space.scratch[chunk]` an operation may use.
    scratch: int = 0
    # The shape that it needs of `space.by_input`. `space.by_example` gets as many columns.
    lookups: tuple[int, int] = (0, 0)
    # Whether it needs `space.tile_inputs`, or the kernels in `tile_products.py`.
    stores_rows: bool = False


Emitter = TypeVar("Emitter", bound=Callable[..., Operations])
EMITTERS: dict[type[Block], Callable[[Block, BlockContext], Operations]] = {}


def emits(block_class: type[Block]) -> Callable[[Emitter], Emitter]:
    """Register the emitter for exactly this class. A subclass may compute something else."""

    def register(emitter: Emitter) -> Emitter:
        EMITTERS[block_class] = emitter
        return emitter

    return register


def layer_record(
    architecture: Architecture, index: int, operations: Operations, first_index: int, previous: int
) -> np.ndarray:
    """The `layer` argument of a block's operations, in an array of length 1."""
    shape = architecture.shapes[index]
    place = architecture.placements[index]
    fields: dict[str, bool | int | float] = {
        "index": index,
        "previous": previous,  # The address of the previous block's record, or 0.
        "inputs": architecture.sizes[index],
        "units": shape.outputs,
        "fan_in": shape.weights[1],
        "first_unit": place.units.start,  # Its first row in `space.outputs` and the like.
        "first_input": sum(architecture.sizes[:index]),  # Its first row in `space.tile_inputs`.
        "embeddings": shape.embeddings,
        "indices": first_index,
        # Where its parameters start in `space.parameters` and `space.gradient`.
        "weights": place.weights.start,
        "table": place.table.start,
        "biases": place.biases.start,
        "gains": place.gains.start,
    }
    for name, value in {**_USUAL_SETTINGS, **operations.settings}.items():
        fields[name] = 0 if callable(value) else value
    kinds = tuple((name, np.asarray(value).dtype.kind) for name, value in fields.items())
    record = np.array([tuple(fields.values())], _record_type(kinds))
    # Compiling a kernel needs the record's type, so their addresses come last.
    for name, value in operations.settings.items():
        if callable(value):
            record[name] = operation_address(value, record.dtype, takes_rows=True)
    return record


@cache
def _record_type(kinds: tuple[tuple[str, str], ...]) -> np.dtype:
    exact = {"b": np.bool_, "i": np.int64, "f": np.float32}
    return np.dtype([(name, exact[kind]) for name, kind in kinds], align=True)


@cache
def operation_address(
    operation: Callable[..., None], layer: np.dtype | types.Type, takes_rows: bool = False
) -> int:
    """Compile a kernel for this type of `layer`, or load it from the cache.

    It is an `Operation` or, if it `takes_rows`, a `UnitKernel`.
    """
    layer_type = numba.from_dtype(layer) if isinstance(layer, np.dtype) else layer
    arguments = [layer_type, WORKSPACE, RUN_DATA, types.intp, types.intp]
    if takes_rows:
        arguments.append(ROWS)
    return compiled_apart(operation, types.void(*arguments)).address
