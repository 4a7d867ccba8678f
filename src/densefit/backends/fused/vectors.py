"""A Numba type for one SIMD register of float32, which keeps a product's sums out of memory."""

import os
from collections.abc import Callable

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model

# What an intrinsic returns: its signature, and the function that writes its code.
Typed = tuple[Signature, Callable[..., object]]


def _lanes() -> int:
    """How many float32 numbers fit in a SIMD register of the processor that Numba compiles for.

    LLVM can run any width on any processor, which lets the tests try them all.
    """
    features = config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    named = features.split(",")
    usual = 16 if "+avx512f" in named else 8 if "+avx" in named else 4  # NEON and SSE have 4.
    return int(os.environ.get("DENSEFIT_TEST_LANES", usual))


LANES = _lanes()
VECTOR_BYTES = 4 * LANES

_REGISTER = ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("densefit_vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _REGISTER)


vector = VectorType()


@intrinsic
def zeros(_typing: object) -> Typed:
    return vector(), lambda *_: ir.Constant(_REGISTER, None)


@intrinsic
def address_of(_typing: object, matrix: types.Type, row: types.Type) -> Typed:
    """Where a row starts, in bytes. The functions below take such addresses, unchecked."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> ir.Value:
        array = context.make_array(matrix)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        return builder.add(builder.ptrtoint(array.data, offset.type), offset)

    return types.intp(matrix, types.intp), generate


@intrinsic
def load(_typing: object, address: types.Type) -> Typed:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> ir.Value:
        return builder.load(builder.inttoptr(values[0], _REGISTER.as_pointer()), align=4)

    return vector(types.intp), generate


@intrinsic
def prefetch(_typing: object, address: types.Type) -> Typed:
    """Start to bring this address into the cache, and do not wait for it."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> None:
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # To read, to keep, and data.
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(f.type for f in flags)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), *flags])

    return types.void(types.intp), generate


@intrinsic
def store(_typing: object, address: types.Type, lanes: types.Type) -> Typed:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> None:
        builder.store(values[1], builder.inttoptr(values[0], _REGISTER.as_pointer()), align=4)

    return types.void(types.intp, vector), generate


@intrinsic
def broadcast(_typing: object, address: types.Type) -> Typed:
    """Load the number at this address into every lane."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> ir.Value:
        number = builder.load(builder.inttoptr(values[0], ir.FloatType().as_pointer()))
        first = builder.insert_element(ir.Constant(_REGISTER, None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(types.intp), generate


@intrinsic
def add_product(_typing: object, total: types.Type, left: types.Type, right: types.Type) -> Typed:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> ir.Value:
        product = builder.fmul(values[1], values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return vector(vector, vector, vector), generate


@intrinsic
def store_totals(
    _typing: object, address: types.Type, four: types.Type, count: types.Type
) -> Typed:
    """Store the sum of the lanes of each of the first `count` of four vectors.

    Reducing four vectors together takes fewer shuffles than reducing each alone.
    """

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list
    ) -> None:
        def fold(left: ir.Value, right: ir.Value, firsts: list[int], distance: int) -> ir.Value:
            mask = ir.VectorType(ir.IntType(32), len(firsts))
            halves = (mask([first + shift for first in firsts]) for shift in (0, distance))
            return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))

        a, b, c, d = cgutils.unpack_tuple(builder, values[1])
        # Neighbours within groups of four lanes, which is what processors shuffle cheaply.
        pairs = [group + lane for group in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
        sums = fold(fold(a, b, pairs, 1), fold(c, d, pairs, 1), pairs, 1)
        while (half := sums.type.count // 2) >= 4:
            sums = fold(sums, sums, list(range(half)), half)
        place, wanted = builder.inttoptr(values[0], ir.FloatType().as_pointer()), values[2]
        with builder.if_else(builder.icmp_signed("==", wanted, wanted.type(4))) as (whole, part):
            with whole:
                builder.store(sums, builder.bitcast(place, sums.type.as_pointer()), align=4)
            with part, cgutils.for_range(builder, wanted) as loop:
                number = builder.gep(place, [loop.index])
                builder.store(builder.extract_element(sums, loop.index), number)

    return types.void(types.intp, four, types.intp), generate
