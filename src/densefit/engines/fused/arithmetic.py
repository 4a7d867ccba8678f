"""Arithmetic on vectors, lane by lane. A number stands for a vector with it in every lane."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from densefit.engines.fused.compiler import IntrinsicDefinition, inlined, intrinsic
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.simd import BITS, REGISTER, Simd
from densefit.engines.fused.vectors import VectorType, vector

# Vectors exist only within kernels, so there is no Python type to name here.
Vector = Any
_LOG_2 = math.log(2)


class _MaskType(types.Type):
    """The result of comparing vectors, which `where` takes."""


@register_model(_MaskType)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1), LANES))


_mask = _MaskType("densefit_mask")


def _in_every_lane(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, _: types.Type, number: ir.Value
) -> ir.Value:
    return Simd(builder).splat(context.cast(builder, number, kind, types.float32))


def _define(
    operation: Callable[..., object], result: types.Type, write: Callable[..., ir.Value]
) -> None:
    """Make one of Python's operators call `write(builder, *vectors)`, if it is given a vector."""

    class Typing(AbstractTemplate):
        def generic(self, arguments: tuple[types.Type, ...], _keywords: object) -> Signature | None:
            return result(*(vector for _ in arguments)) if vector in arguments else None

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return write(builder, *values)

    infer_global(operation)(Typing)
    lower_builtin(operation, VectorType)(generate)
    lower_builtin(operation, VectorType, VectorType)(generate)


def _comparison(sign: str) -> Callable[..., ir.Value]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


def _llvm_function(name: str) -> Callable[..., ir.Value]:
    return lambda builder, lanes: Simd(builder).call(f"llvm.{name}.v{LANES}f32", REGISTER, [lanes])


lower_cast(types.Number, VectorType)(_in_every_lane)
_define(operator.add, vector, ir.IRBuilder.fadd)
_define(operator.iadd, vector, ir.IRBuilder.fadd)
_define(operator.sub, vector, ir.IRBuilder.fsub)
_define(operator.isub, vector, ir.IRBuilder.fsub)
_define(operator.mul, vector, ir.IRBuilder.fmul)
_define(operator.imul, vector, ir.IRBuilder.fmul)
_define(operator.truediv, vector, ir.IRBuilder.fdiv)
_define(operator.neg, vector, ir.IRBuilder.fneg)
_define(operator.lt, _mask, _comparison("<"))
_define(operator.gt, _mask, _comparison(">"))
_define(operator.eq, _mask, _comparison("=="))
_define(abs, vector, _llvm_function("fabs"))
_define(round, vector, _llvm_function("rint"))
_define(math.sqrt, vector, _llvm_function("sqrt"))
_define(math.log, vector, _llvm_function("log"))


@intrinsic
def where(
    _typing: object, _condition: types.Type, _chosen: types.Type, _otherwise: types.Type
) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return builder.select(*values)

    return vector(_mask, vector, vector), generate


@intrinsic
def total(_typing: object, _lanes: types.Type) -> IntrinsicDefinition:
    """The sum of a vector's lanes."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return Simd(builder).call(name, ir.FloatType(), [ir.FloatType()(-0.0), values[0]])

    return types.float32(vector), generate


@inlined
def clip(x: Vector, low: float, high: float) -> Vector:
    """NaN stays NaN."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


@inlined
def exp(x: Vector) -> Vector:
    """2 to a whole power, times a Taylor series for the rest. Arguments below -60 count as -60.

    That limit avoids denormal numbers, which are very slow.
    """
    x = clip(x, -60.0, 88.0)
    power = round(x * (1 / _LOG_2))
    rest = x - power * _LOG_2
    series = 1 / 24 + rest * (1 / 120 + rest * (1 / 720))
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * series)))
    return series * _power_of_two(power)


@intrinsic
def _power_of_two(_typing: object, _power: types.Type) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        exponent = builder.add(builder.fptosi(values[0], BITS), BITS(127))
        return builder.bitcast(builder.shl(exponent, BITS(23)), REGISTER)

    return vector(vector), generate
