"""A Numba type for one SIMD register of float32, which keeps a product's sums out of memory."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
VECTOR_BYTES = 4 * LANES

_REGISTER = ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("densefit_vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _REGISTER)


vector = VectorType()


@intrinsic
def zeros(_typing: Any) -> Any:
    return vector(), lambda *_: ir.Constant(_REGISTER, None)


@intrinsic
def address_of(_typing: Any, matrix: Any, row: Any) -> Any:
    """Where a row starts, in bytes. The functions below take such addresses, unchecked."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        return builder.add(builder.ptrtoint(array.data, offset.type), offset)

    return types.intp(matrix, types.intp), generate


@intrinsic
def load(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _REGISTER.as_pointer()), align=4)

    return vector(types.intp), generate


@intrinsic
def store(_typing: Any, address: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[1], builder.inttoptr(values[0], _REGISTER.as_pointer()), align=4)

    return types.void(types.intp, vector), generate


@intrinsic
def spread(_typing: Any, address: Any) -> Any:
    """One number, in every lane."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        number = builder.load(builder.inttoptr(values[0], ir.FloatType().as_pointer()))
        first = builder.insert_element(ir.Constant(_REGISTER, None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(types.intp), generate


@intrinsic
def add_product(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        product = builder.fmul(values[1], values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return vector(vector, vector, vector), generate


@intrinsic
def sum_lanes(_typing: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _REGISTER])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(reduce, [ir.FloatType()(-0.0), values[0]], fastmath=["reassoc"])

    return types.float32(vector), generate
