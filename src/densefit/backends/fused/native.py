"""What Numba lacks: strided BLAS products into given memory."""

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import get_cython_function_address, intrinsic

from densefit.backends.fused.compiler import kernel
from densefit.backends.fused.vectors import Typed

# Kernels call it by name, so that cached code holds no address.
binding.add_symbol(
    "densefit_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
)

_PLAIN, _TRANSPOSED = ord("N"), ord("T")


@intrinsic
def _sgemm(_typing: object, arguments: types.Type) -> Typed:
    """Call BLAS, which takes arrays and numbers alike by address."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _types: object, values: list) -> None:
        addresses = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else cgutils.alloca_once_value(builder, value)
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[0]))
        ]
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(addresses))
        function = cgutils.get_or_insert_function(builder.module, shape, "densefit_sgemm")
        builder.call(function, [builder.bitcast(each, cgutils.voidptr_t) for each in addresses])

    return types.void(arguments), generate


@intrinsic
def contiguous(_typing: object, array: types.Type, shape: types.Type) -> Typed:
    """View the memory from an array's start as a matrix, whose rows loops can vectorise over."""
    matrix = types.Array(array.dtype, 2, "C")

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> ir.Value:
        source = context.make_array(array)(context, builder, values[0])
        sizes = cgutils.unpack_tuple(builder, values[1])
        strides = [builder.mul(sizes[1], source.itemsize), source.itemsize]
        result = context.make_array(matrix)(context, builder)
        layout = {"shape": sizes, "strides": strides, "itemsize": source.itemsize}
        context.populate_array(result, data=source.data, meminfo=None, **layout)
        return result._getvalue()

    return matrix(array, types.UniTuple(types.intp, 2)), generate


@kernel
def _blas_layout(matrix: np.ndarray) -> tuple[int, int]:
    rows, columns = matrix.shape
    if matrix.strides[1] == matrix.itemsize:
        return _PLAIN, max(matrix.strides[0] // matrix.itemsize, columns)
    return _TRANSPOSED, max(matrix.strides[1] // matrix.itemsize, rows)


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out = left @ right. Either factor may be a transposed view."""
    (rows, columns), depth = out.shape, left.shape[1]
    left_form, left_stride = _blas_layout(left)
    right_form, right_stride = _blas_layout(right)
    # BLAS stores by column, so ask it for out.T = right.T @ left.T.
    shape = (right_form, left_form, columns, rows, depth)
    factors = (np.float32(1), right, right_stride, left, left_stride)
    _sgemm(shape + factors + (np.float32(0), out, _blas_layout(out)[1]))
