"""Tensors as C expressions for their elements.

A `View` holds the position of each of its elements in a C array. So reshaping, transposing,
broadcasting and picking are done here, by NumPy on those positions, and copy nothing in C.
A `Formula` is arithmetic that has not been stored yet, so a chain of operators becomes one loop.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Rearrangement = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False)
class Array:
    """A constant, a member of the caller's input or output, or a buffer in the workspace."""

    dtype: np.dtype
    size: int
    name: str = ""  # A buffer gets its name and its offset once all statements are known.
    offset: int = 0
    values: np.ndarray | None = None  # Only a constant has them.
    is_scalar: bool = False  # Whether C declares it as one value, which takes no subscript.

    def view(self, *shape: int) -> "View":
        return View(self, np.arange(self.size).reshape(shape))


@dataclass(frozen=True, eq=False)
class View:
    array: Array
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
        return replace(self.rearranged(lambda each: each.take(0, axis)), is_pointer=True)

    def views(self) -> Iterator["View"]:
        yield self

    def code(self, element: Callable[["View"], str]) -> str:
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
        return replace(self, operands=tuple(each.rearranged(change) for each in self.operands))

    def views(self) -> Iterator[View]:
        for operand in self.operands:
            yield from operand.views()

    def code(self, element: Callable[[View], str]) -> str:
        """The expression for one element, given a way to spell the element of each view."""
        return self.template.format(*(each.code(element) for each in self.operands))


Tensor = View | Formula


def strides_of(positions: np.ndarray) -> list[int] | None:
    """The step between positions along each axis, or None if they are not evenly spaced."""
    steps = [np.unique(np.diff(positions, axis=axis)) for axis in range(positions.ndim)]
    if any(len(each) > 1 for each in steps):
        return None
    return [int(each.sum()) for each in steps]
