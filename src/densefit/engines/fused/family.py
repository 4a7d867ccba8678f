"""Families of interchangeable kernels, such as the activations.

A kernel is compiled when it is first used, and is called through its address. Adding one therefore
costs nothing to the runs that do not use it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature

from densefit.engines.fused.compiler import Function, IntrinsicDefinition, intrinsic
from densefit.support.errors import DensefitError

if TYPE_CHECKING:
    from numba.core.base import BaseContext

ROW = types.float32[::1]
ROWS = types.float32[:, ::1]


class Family:
    """Kernels with one signature, each of which implements a class of the reference."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._kernels: dict[type, Callable[..., Any]] = {}

    def add(self, *reference_classes: type) -> Callable[[Function], Function]:
        """Register the kernel for exactly these classes. A subclass may compute something else."""

        def register(function: Function) -> Function:
            self._kernels |= dict.fromkeys(reference_classes, function)
            return function

        return register

    def kernel(self, reference: object) -> Callable[..., Any]:
        if type(reference) not in self._kernels:
            raise DensefitError(
                f"the fused engine has no kernel for the {self._noun} {type(reference).__name__}; "
                "use backend numpy"
            )
        return self._kernels[type(reference)]


def caller(
    result: types.Type, wanted: tuple[types.Type, ...] | None = None
) -> Callable[[int, tuple[object, ...]], np.float32]:
    """Make `call(address, arguments)`, by which one kernel calls another through its address.

    The arguments are cast to the `wanted` types, if those are given.
    """

    @intrinsic
    def call(_typing: object, _address: types.Type, given: types.Tuple) -> IntrinsicDefinition:
        def generate(
            context: "BaseContext", builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            passed = cgutils.unpack_tuple(builder, values[1])
            arguments = [
                context.cast(builder, value, given_type, wanted_type)
                for value, given_type, wanted_type in zip(passed, given, wanted or given)
            ]
            function_type = ir.FunctionType(
                context.get_value_type(result), [argument.type for argument in arguments]
            )
            function = builder.inttoptr(values[0], function_type.as_pointer())
            return builder.call(function, arguments)

        return result(types.intp, given), generate

    return call
