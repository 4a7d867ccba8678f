"""What Numba lacks: a type for one SIMD register of float32, and direct access to memory."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.extending import models, register_model

from densefit.engines.fused.compiler import IntrinsicDefinition, inlined, intrinsic, view
from densefit.engines.fused.simd import REGISTER, Simd


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("densefit_vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, REGISTER)


vector = VectorType()


@intrinsic
def zeros(_typing: object) -> IntrinsicDefinition:
    return vector(), lambda *_: ir.Constant(REGISTER, None)


@intrinsic
def address_of(_typing: object, matrix: types.Type, row: types.Type) -> IntrinsicDefinition:
    """Where a row starts, in bytes. The functions below take such addresses, unchecked."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        array = context.make_array(matrix)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        return builder.add(builder.ptrtoint(array.data, offset.type), offset)

    return types.intp(matrix, types.intp), generate


@intrinsic
def load(_typing: object, address: types.Type) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return Simd(builder).load(*values)

    return vector(types.intp), generate


@intrinsic
def prefetch(_typing: object, address: types.Type) -> IntrinsicDefinition:
    """Start to bring this address into the cache, and do not wait for it."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> None:
        Simd(builder).prefetch(*values)

    return types.void(types.intp), generate


@inlined
def prefetch_range(row: np.ndarray, start: int, stop: int) -> None:
    """The same for row[start:stop]."""
    for address in range(address_of(row, start), address_of(row, stop) + 63, 64):
        prefetch(address)


@intrinsic
def store(_typing: object, address: types.Type, lanes: types.Type) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> None:
        Simd(builder).store(*values)

    return types.void(types.intp, vector), generate


@intrinsic
def broadcast(_typing: object, address: types.Type) -> IntrinsicDefinition:
    """Load the number at this address into every lane."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return Simd(builder).broadcast(*values)

    return vector(types.intp), generate


@intrinsic
def add_product(
    _typing: object, total: types.Type, left: types.Type, right: types.Type
) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return Simd(builder).add_product(*values)

    return vector(vector, vector, vector), generate


@intrinsic
def contiguous(_typing: object, array: types.Type, shape: types.Type) -> IntrinsicDefinition:
    """View the memory from an array's start as a matrix, whose rows loops can vectorise over."""
    matrix = types.Array(array.dtype, 2, "C")

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        source = context.make_array(array)(context, builder, values[0])
        sizes = cgutils.unpack_tuple(builder, values[1])
        strides = [builder.mul(sizes[1], source.itemsize), source.itemsize]
        result = context.make_array(matrix)(context, builder)
        context.populate_array(
            result,
            data=source.data,
            shape=sizes,
            strides=strides,
            itemsize=source.itemsize,
            meminfo=None,
        )
        return result._getvalue()

    return matrix(array, types.UniTuple(types.intp, 2)), generate


@intrinsic
def as_integers(_typing: object, row: types.Type) -> IntrinsicDefinition:
    """View the memory from a row's start as int64. Numba's own `view` is slow to compile."""
    integers = types.int64[::1]

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        source = context.make_array(row)(context, builder, values[0])
        size = source.itemsize.type(8)
        length = builder.udiv(builder.mul(source.nitems, source.itemsize), size)
        data = builder.bitcast(source.data, size.type.as_pointer())
        result = context.make_array(integers)(context, builder)
        context.populate_array(
            result, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
        )
        return result._getvalue()

    return integers(row), generate


@view
def flat(matrix: np.ndarray) -> np.ndarray:
    """A contiguous matrix as one row."""
    return part(matrix[0], 0, matrix.size)


@intrinsic
def part(
    _typing: object, array: types.Type, _start: types.Type, _count: types.Type
) -> IntrinsicDefinition:
    """array[start : start + count], unchecked. A slice takes much longer to compile and to run."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        whole, start, count = values
        model = context.data_model_manager[array]
        data = model.get(builder, whole, "data")
        shape = model.get(builder, whole, "shape")
        stride = builder.extract_value(model.get(builder, whole, "strides"), 0)
        moved = cgutils.pointer_add(builder, data, builder.mul(start, stride))
        items = count
        for axis in range(1, array.ndim):
            items = builder.mul(items, builder.extract_value(shape, axis))
        result = model.set(builder, whole, moved, "data")
        result = model.set(builder, result, items, "nitems")
        return model.set(builder, result, builder.insert_value(shape, count, 0), "shape")

    return array(array, types.intp, types.intp), generate
