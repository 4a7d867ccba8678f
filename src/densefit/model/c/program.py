"""A C function's statements, and the constants, buffers and helper functions that they use."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from densefit.model.c import syntax
from densefit.model.c.tensors import Array, Formula, Tensor, View, strides_of
from densefit.support.graph import fingerprint


class Program:
    """Collects statements, each of which is run for every element of its operands."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # It starts every name, so that models can share a program.
        self.statements: list[Formula] = []
        self.helpers: dict[str, tuple[str, np.dtype]] = {}
        self._constants: dict[str, Array] = {}

    def constant(self, values: np.ndarray) -> View:
        flat = values.ravel()
        array = Array(flat.dtype, flat.size, values=flat)
        return self._constants.setdefault(fingerprint(flat), array).view(*values.shape)

    def buffer(self, dtype: np.dtype, shape: tuple[int, ...]) -> View:
        return Array(dtype, math.prod(shape)).view(*shape)

    def helper(self, macro: str, dtype: np.dtype) -> str:
        """Have a function of helpers.c.jinja defined for this type, and return its name."""
        name = f"{self.prefix}_{macro}" + ("" if dtype.kind in "OV" else f"_{dtype.name}")
        self.helpers[name] = macro, dtype
        return name

    def formula(self, template: str, dtype: np.dtype, *operands: Tensor) -> Formula:
        """Broadcast the operands. One that would then be computed many times is stored first."""
        shape, broadcast = np.broadcast_shapes(*(each.shape for each in operands)), []
        for each in operands:
            if math.prod(each.shape) < math.prod(shape):
                each = self.stored(each)
            broadcast.append(each.rearranged(partial(np.broadcast_to, shape=shape)))
        return Formula(template, tuple(broadcast), dtype)

    def run(self, template: str, *operands: Tensor) -> None:
        statement = self.formula(template, operands[0].dtype, *operands)
        if math.prod(statement.shape):
            self.statements.append(statement)

    def assign(self, target: View, source: Tensor) -> View:
        self.run("{0} = {1};", target, source)
        return target

    def stored(self, tensor: Tensor) -> View:
        """The tensor with its elements in memory."""
        if isinstance(tensor, View):
            return tensor
        return self.assign(self.buffer(tensor.dtype, tensor.shape), tensor)

    def contiguous(self, tensor: Tensor) -> View:
        """The tensor with its elements side by side in row-major order, as helpers take them."""
        view = self.stored(tensor)
        if (np.diff(view.positions.ravel()) == 1).all():
            return view
        if (values := view.values) is not None:
            return self.constant(values)
        return self.assign(self.buffer(view.dtype, view.shape), view)


def allocate_buffers(statements: list[Formula]) -> dict[np.dtype, int]:
    """Place each buffer in the workspace's array for its type, and return those arrays' sizes.

    A buffer takes the first gap that fits, and frees it after the last statement that uses it.
    """
    uses = [[view.array for view in statement.views()] for statement in statements]
    last_uses = {array: step for step, arrays in enumerate(uses) for array in arrays}
    placed: dict[np.dtype, list[Array]] = defaultdict(list)
    sizes: dict[np.dtype, int] = {}
    for step, arrays in enumerate(uses):
        for array in arrays:
            if array.name or array.values is not None:
                continue
            live = [each for each in placed[array.dtype] if last_uses[each] >= step]
            for other in sorted(live, key=lambda each: each.offset):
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
        self.tables: list[Array] = []

    def loop(self, statement: Formula) -> list[str]:
        """The lines of one loop if that reaches every view in even steps, or else of a nest."""
        flat = statement.rearranged(np.ravel)
        is_flat = all(strides_of(view.positions) is not None for view in flat.views())
        statement = (flat if is_flat else statement).rearranged(np.squeeze)
        lines = [
            f"for (int32_t i{axis} = 0; i{axis} < {length}; i{axis}++)"
            for axis, length in enumerate(statement.shape)
        ]
        lines.append(statement.code(self._element))
        return ["    " * depth + line for depth, line in enumerate(lines)]

    def _element(self, view: View) -> str:
        array = view.array
        if array.values is not None and array.size == 1 and not view.is_pointer:
            return syntax.literals(array.values)[0]
        if not array.name:
            array.name = f"{self.program.prefix}_table_{len(self.tables)}"
            self.tables.append(array)
        subscript = "" if array.is_scalar else f"[{self._index(view)}]"
        return f"{'&' * view.is_pointer}{array.name}{subscript}"

    def _index(self, view: View) -> str:
        """Positions that follow no even steps are looked up in a table."""
        if (strides := strides_of(view.positions)) is None:
            table = self.program.constant(view.positions.astype(np.int32))
            start, terms = view.array.offset, [self._element(table)]
        else:
            start = view.array.offset + int(view.positions.flat[0])
            terms = [
                f"i{axis}" if stride == 1 else f"{stride} * i{axis}"
                for axis, stride in enumerate(strides)
                if stride
            ]
        return " + ".join([str(start), *terms] if start or not terms else terms)
