"""A C function's statements, and the constants, buffers and helper functions that they use."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from densefit.model.export.c import syntax
from densefit.model.export.c.tensors import CArray, Formula, Tensor, TensorView, strides_of
from densefit.support.graph import fingerprint


class Program:
    """Collects statements, each of which is run for every element of its operands."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # It starts every name, so that models can share a program.
        self.statements: list[Formula] = []
        self.helpers: dict[str, tuple[str, np.dtype]] = {}
        self._constants: dict[str, CArray] = {}

    def constant(self, values: np.ndarray) -> TensorView:
        flat = values.ravel()
        array = CArray(flat.dtype, flat.size, values=flat)
        return self._constants.setdefault(fingerprint(flat), array).view(*values.shape)

    def buffer(self, dtype: np.dtype, shape: tuple[int, ...]) -> TensorView:
        return CArray(dtype, math.prod(shape)).view(*shape)

    def helper(self, macro: str, dtype: np.dtype) -> str:
        """Have a function of helpers.c.jinja defined for this type, and return its name."""
        name = f"{self.prefix}_{macro}"
        if dtype not in (syntax.STRING, syntax.TEXT):
            name += f"_{dtype.name}"
        self.helpers[name] = macro, dtype
        return name

    def formula(self, template: str, dtype: np.dtype, *operands: Tensor) -> Formula:
        """Broadcast the operands. One that would then be computed many times is stored first."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        broadcast = []
        for operand in operands:
            if math.prod(operand.shape) < math.prod(shape):
                operand = self.stored(operand)
            broadcast.append(operand.rearranged(partial(np.broadcast_to, shape=shape)))
        return Formula(template, tuple(broadcast), dtype)

    def run(self, template: str, *operands: Tensor) -> None:
        statement = self.formula(template, operands[0].dtype, *operands)
        if math.prod(statement.shape):
            self.statements.append(statement)

    def assign(self, target: TensorView, source: Tensor) -> TensorView:
        self.run("{0} = {1};", target, source)
        return target

    def stored(self, tensor: Tensor) -> TensorView:
        """The tensor with its elements in memory."""
        if isinstance(tensor, TensorView):
            return tensor
        return self.assign(self.buffer(tensor.dtype, tensor.shape), tensor)

    def contiguous(self, tensor: Tensor) -> TensorView:
        """The tensor with its elements side by side in row-major order, as helpers take them."""
        view = self.stored(tensor)
        if (np.diff(view.positions.ravel()) == 1).all():
            return view
        values = view.values
        if values is not None:
            return self.constant(values)
        return self.assign(self.buffer(view.dtype, view.shape), view)


def allocate_buffers(statements: list[Formula]) -> dict[np.dtype, int]:
    """Place each buffer in the workspace's array for its type, and return those arrays' sizes.

    A buffer takes the first gap that fits, and frees it after the last statement that uses it.
    """
    uses = [[view.array for view in statement.views()] for statement in statements]
    last_uses = {array: step for step, arrays in enumerate(uses) for array in arrays}
    placed: dict[np.dtype, list[CArray]] = defaultdict(list)
    sizes: dict[np.dtype, int] = {}
    for step, arrays in enumerate(uses):
        for array in arrays:
            if array.name or array.values is not None:
                continue
            live = [other for other in placed[array.dtype] if last_uses[other] >= step]
            for other in sorted(live, key=lambda other: other.offset):
                if array.offset + array.size > other.offset:
                    array.offset = other.offset + other.size
            array.name = f"work->{pool_name(array.dtype)}"
            placed[array.dtype] = [*live, array]
            sizes[array.dtype] = max(sizes.get(array.dtype, 0), array.offset + array.size)
    return sizes


def pool_name(dtype: np.dtype) -> str:
    return {syntax.STRING: "strings", syntax.TEXT: "texts"}.get(dtype, f"{dtype.name}s")


class LoopWriter:
    """Writes statements as loops, and notes the constants that they turn out to need."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.tables: list[CArray] = []

    def loop(self, statement: Formula) -> list[str]:
        """The lines of one loop if that reaches every view in even steps, or else of a nest."""
        flat = statement.rearranged(np.ravel)
        if all(strides_of(view.positions) is not None for view in flat.views()):
            statement = flat
        statement = statement.rearranged(np.squeeze)
        lines = [
            f"for (int32_t i{axis} = 0; i{axis} < {length}; i{axis}++)"
            for axis, length in enumerate(statement.shape)
        ]
        lines.append(statement.code(self._element))
        return ["    " * depth + line for depth, line in enumerate(lines)]

    def _element(self, view: TensorView) -> str:
        array = view.array
        if array.values is not None and array.size == 1 and not view.is_pointer:
            return syntax.literals(array.values)[0]
        if not array.name:
            array.name = f"{self.program.prefix}_table_{len(self.tables)}"
            self.tables.append(array)
        element = array.name if array.is_scalar else f"{array.name}[{self._index(view)}]"
        return f"&{element}" if view.is_pointer else element

    def _index(self, view: TensorView) -> str:
        """Positions that follow no even steps are looked up in a table."""
        start = view.array.offset
        terms = []
        strides = strides_of(view.positions)
        if strides is None:
            terms.append(self._element(self.program.constant(view.positions.astype(np.int32))))
        else:
            start += int(view.positions.flat[0])
            for axis, stride in enumerate(strides):
                if stride:
                    terms.append(f"i{axis}" if stride == 1 else f"{stride} * i{axis}")
        if start or not terms:
            terms.insert(0, str(start))
        return " + ".join(terms)
