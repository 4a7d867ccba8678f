"""Random numbers for dropout, which are a hash of the seed and of the place that they are for.

The backward pass can then compute the same mask again, and nothing needs to be stored.
"""

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext

from densefit.engines.fused.compiler import IntrinsicDefinition, inlined, intrinsic
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.simd import BITS, REGISTER, Simd
from densefit.engines.fused.vectors import vector

_WORD = ir.IntType(32)
# A draw is a whole number from 0 up to this.
DRAWS = 2**24


@inlined
def stream(seed: int, number: int) -> int:
    """The first place of one of a seed's streams, such as that of a unit."""
    return _hash(_hash(seed) + number)


@inlined
def draw(place: int) -> int:
    return _hash(place) >> 8


@intrinsic
def draws(_typing: object, _place: types.Type) -> IntrinsicDefinition:
    """A vector of the draws for LANES places, from this one on."""

    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        first = Simd(builder).splat(builder.trunc(values[0], _WORD))
        hashes = _scrambled(builder, builder.add(first, BITS(list(range(LANES)))))
        return builder.sitofp(builder.lshr(hashes, BITS(8)), REGISTER)

    return vector(types.intp), generate


@intrinsic
def _hash(_typing: object, _number: types.Type) -> IntrinsicDefinition:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return builder.zext(_scrambled(builder, builder.trunc(values[0], _WORD)), values[0].type)

    return types.intp(types.intp), generate


def _scrambled(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """The finishing step of MurmurHash3, for one word or a register of them."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = builder.xor(bits, builder.lshr(bits, bits.type(shift)))
        bits = builder.mul(bits, bits.type(factor))
    return builder.xor(bits, builder.lshr(bits, bits.type(16)))
