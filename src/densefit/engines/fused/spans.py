"""Loops that take a row of float32 numbers one register at a time.

    for span in spans(0, count):
        totals[span] += factor * row[span]

A span is like a slice of LANES numbers, and indexing a row with it loads or stores a vector (see
`vectors.py`). The last span may be shorter. Its missing lanes are loaded as zeros, and not stored.
The row must be contiguous, and nothing checks that the span lies within it.

LLVM can vectorise a plain loop by itself, but adds checks and remainder loops. On the short rows of
a small network those take longer than the arithmetic, and they are slow to compile.
"""

import operator

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import RefType, _IternextResult, iternext_impl
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from densefit.engines.fused.compiler import IntrinsicDefinition, inlined, intrinsic
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.simd import REGISTER, Simd
from densefit.engines.fused.vectors import vector

# A span is its start, and how many numbers are left from there on. The iterator holds the next one.
_SPAN = ir.LiteralStructType([ir.IntType(64), ir.IntType(64)])


class _SpanType(types.Type):
    pass


class _SpansType(types.SimpleIteratorType):
    pass


@register_model(_SpanType)
class _SpanModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, _SPAN)


@register_model(_SpansType)
class _SpansModel(models.PrimitiveModel):
    """The iterator points to the numbers that are still to come."""

    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, _SPAN.as_pointer())


_span = _SpanType("densefit_span")
_spans = _SpansType("densefit_spans", _span)


@intrinsic
def spans(_typing: object, _start: types.Type, _stop: types.Type) -> IntrinsicDefinition:
    """The spans that cover range(start, stop)."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        start, stop = values
        length = builder.sub(stop, start)
        return cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [start, length]))

    return _spans(types.intp, types.intp), generate


def _next_span(
    _context: BaseContext,
    builder: ir.IRBuilder,
    _types: object,
    values: list[ir.Value],
    result: _IternextResult,
) -> None:
    start, left = cgutils.unpack_tuple(builder, builder.load(values[0]))
    result.set_valid(builder.icmp_signed(">", left, left.type(0)))
    result.yield_(cgutils.pack_struct(builder, [start, left]))
    lanes = start.type(LANES)
    following = cgutils.pack_struct(builder, [builder.add(start, lanes), builder.sub(left, lanes)])
    builder.store(following, values[0])


@inlined
def clear(row: np.ndarray) -> None:
    for span in spans(0, len(row)):
        row[span] = 0


@intrinsic
def within(_typing: object, _chosen: types.Type, _lanes: types.Type) -> IntrinsicDefinition:
    """A vector with zeros in the lanes that a short span lacks, as a sum needs it."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        length = builder.extract_value(values[0], 1)
        simd = Simd(builder)
        kept = cgutils.alloca_once_value(builder, values[1])
        with builder.if_then(builder.icmp_signed("<", length, length.type(LANES)), likely=False):
            builder.store(builder.select(simd.mask(length), values[1], REGISTER(None)), kept)
        return builder.load(kept)

    return vector(_span, vector), generate


@intrinsic
def prefetch_span(_typing: object, row: types.Type, _chosen: types.Type) -> IntrinsicDefinition:
    """Start to bring this span of a row into the cache. The row need not exist."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> None:
        simd = Simd(builder)
        address, _ = _locate(context, simd, signature, values)
        simd.prefetch(address)

    return types.void(row, _span), generate


@infer_global(operator.getitem)
class _Load(AbstractTemplate):
    def generic(self, arguments: tuple[types.Type, ...], _keywords: object) -> Signature | None:
        row, index = arguments
        return vector(row, index) if _is_indexed_by_span(row, index) else None


@infer_global(operator.setitem)
class _Store(AbstractTemplate):
    def generic(self, arguments: tuple[types.Type, ...], _keywords: object) -> Signature | None:
        row, index, _ = arguments
        return types.void(row, index, vector) if _is_indexed_by_span(row, index) else None


def _is_indexed_by_span(row: types.Type, index: types.Type) -> bool:
    is_row = isinstance(row, types.Array) and row.ndim == 1 and row.dtype == types.float32
    return is_row and index == _span


def _load(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    simd = Simd(builder)
    address, length = _locate(context, simd, signature, values)
    loaded = cgutils.alloca_once(builder, REGISTER)
    simd.masked_if_fewer(
        length, LANES, lambda count: builder.store(simd.load(address, count), loaded)
    )
    return builder.load(loaded)


def _store(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> None:
    simd = Simd(builder)
    address, length = _locate(context, simd, signature, values)
    simd.masked_if_fewer(length, LANES, lambda count: simd.store(address, values[2], count))


def _locate(
    context: BaseContext, simd: Simd, signature: Signature, values: list[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    """The address of a span in a row, and how many numbers are left."""
    builder = simd.builder
    row = context.data_model_manager[signature.args[0]].get(builder, values[0], "data")
    start, length = cgutils.unpack_tuple(builder, values[1])
    return simd.at(builder.ptrtoint(row, start.type), start, 4), length


lower_builtin("iternext", _SpansType)(iternext_impl(RefType.UNTRACKED)(_next_span))
lower_builtin(operator.getitem, types.Array, _SpanType)(_load)
lower_builtin(operator.setitem, types.Array, _SpanType, types.Any)(_store)
