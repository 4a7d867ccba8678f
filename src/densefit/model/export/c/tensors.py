"""Tensors as C expressions for their elements.

A `TensorView` holds the position of each of its elements in a C array. So reshaping, transposing,
broadcasting and picking are done here, by NumPy on those positions, and copy nothing in C.
A `Formula` is arithmetic that has not been stored yet, so a chain of operators becomes one loop.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Rearrangement = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False)
class CArray:
    """A constant, a member of the caller's input or output, or a buffer in the workspace."""

    dtype: np.dtype
    size: int
    name: str = ""  # A buffer gets its name and its offset once all statements are known.
    offset: int = 0
    values: np.ndarray | None = None  # Only a constant has them.
    is_scalar: bool = False  # Whether C declares it as one value, which takes no subscript.

    def view(self, *shape: int) -> "TensorView":
        return TensorView(self, np.arange(self.size).reshape(shape))


@dataclass(frozen=True, eq=False)
class TensorView:
    array: CArray
    positions: np.ndarray
    is_pointer: bool = False  # Whether it stands for the elements' addresses.

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.positions.shape

    @property
    def values(self) -> np.ndarray | None:
        """The elements, if they are constant."""
        if self.array.values is None:
            return None
        return np.asarray(self.array.values[self.positions], self.dtype)

    def rearranged(self, change: Rearrangement) -> Self:
        return replace(self, positions=np.asarray(change(self.positions)))

    def pointers(self, axis: int = -1) -> Self:
        """The address of the first element along an axis, in a view without that axis."""
        firsts = self.rearranged(lambda positions: positions.take(0, axis))
        return replace(firsts, is_pointer=True)

    def views(self) -> Iterator["TensorView"]:
        yield self

    def code(self, element: Callable[["TensorView"], str]) -> str:
        return element(self)


@dataclass(frozen=True, eq=False)
class Formula:
    template: str  # C, in which {0} stands for an element of the first operand, and so on.
    operands: tuple["Tensor", ...]  # They all have the formula's shape.
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operands[0].shape

    def rearranged(self, change: Rearrangement) -> Self:
        operands = tuple(operand.rearranged(change) for operand in self.operands)
        return replace(self, operands=operands)

    def views(self) -> Iterator[TensorView]:
        for operand in self.operands:
            yield from operand.views()

    def code(self, element: Callable[[TensorView], str]) -> str:
        """The expression for one element, given a way to spell the element of each view."""
        return self.template.format(*(operand.code(element) for operand in self.operands))


Tensor = TensorView | Formula


def strides_of(positions: np.ndarray) -> list[int] | None:
    """The step between positions along each axis, or None if they are not evenly spaced."""
    strides = []
    for axis in range(positions.ndim):
        steps = np.unique(np.diff(positions, axis=axis))
        if len(steps) > 1:
            return None
        strides.append(int(steps[0]) if len(steps) else 0)
    return strides


def reshaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor.rearranged(lambda positions: positions.reshape(shape))
