"""Writing SIMD instructions in LLVM's language, for the intrinsics that need many at once.

A *word* is one 32-bit lane of a register. In a product it holds either one float32, or a pair of
bfloat16 numbers that are neighbours along the summed axis.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils

from densefit.engines.fused.processor import HAS_BFLOAT16, LANES

REGISTER = ir.VectorType(ir.FloatType(), LANES)
BITS = ir.VectorType(ir.IntType(32), LANES)
_UPPER_HALF = 0xFFFF0000


class _BFloat(ir.Type):
    """llvmlite lacks this type, but needs only its name."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


_HALVES = ir.VectorType(_BFloat(), 2 * LANES)
_HALF_BITS = ir.VectorType(ir.IntType(16), 2 * LANES)


class Simd:
    """Adds instructions to a function. Addresses and counts are 64-bit integers."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, address: ir.Value, count: ir.Value | int, stride: ir.Value | int = 1) -> ir.Value:
        """The address that lies `count` strides further on."""
        if isinstance(count, int):
            count = address.type(count)
        if isinstance(stride, int):
            stride = address.type(stride)
        return self.builder.add(address, self.builder.mul(count, stride))

    def index(self, table: ir.Value, place: int, count: ir.Value) -> ir.Value:
        """An entry of a table of `count` int64. A place beyond its end gives the last one."""
        builder = self.builder
        last = self.at(count, -1)
        is_beyond = builder.icmp_signed("<", last, last.type(place))
        clamped = builder.select(is_beyond, last, last.type(place))
        return self.entry(table, clamped)

    def entry(self, table: ir.Value, place: ir.Value) -> ir.Value:
        address = self.at(table, place, 8)
        return self.builder.load(self.builder.inttoptr(address, table.type.as_pointer()))

    def load(self, address: ir.Value, count: ir.Value | None = None) -> ir.Value:
        """A register of numbers. Any beyond the first `count` are not read, and become 0."""
        pointer = self.builder.inttoptr(address, REGISTER.as_pointer())
        if count is None:
            return self.builder.load(pointer, align=4)
        arguments = pointer, ir.IntType(32)(4), self.mask(count), REGISTER(None)
        return self.call(f"llvm.masked.load.v{LANES}f32.p0", REGISTER, arguments)

    def store(self, address: ir.Value, lanes: ir.Value, count: ir.Value | None = None) -> None:
        pointer = self.builder.inttoptr(address, REGISTER.as_pointer())
        if count is None:
            self.builder.store(lanes, pointer, align=4)
        else:
            arguments = lanes, pointer, ir.IntType(32)(4), self.mask(count)
            self.call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), arguments)

    def masked_if_fewer(
        self, count: ir.Value, needed: int, write: Callable[[ir.Value | None], None]
    ) -> None:
        """Write some code twice, since masks are seldom needed, and are slow on some processors.

        Even where they cost nothing in cache, they stop the processor from prefetching a long row.
        """
        is_whole = self.builder.icmp_signed(">=", count, count.type(needed))
        with self.builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                write(None)
            with partial:
                write(count)

    def prefetch(self, address: ir.Value) -> None:
        """Start to bring this address into the cache. It need not be a valid one."""
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # To read, to keep, and data.
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), (pointer, *flags))

    def broadcast(self, address: ir.Value) -> ir.Value:
        """The word at this address, in every lane."""
        return self.splat(
            self.builder.load(self.builder.inttoptr(address, ir.FloatType().as_pointer()))
        )

    def shuffle(self, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """Pick lanes from two registers, whose lanes are numbered one after the other."""
        mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.builder.shuffle_vector(left, right, mask)

    def transposed(self, rows: Sequence[ir.Value]) -> list[ir.Value]:
        """Transpose a square of registers, by swapping ever larger blocks across its diagonal."""
        rows = list(rows)
        size = 1
        while size < LANES:
            upper = [n + LANES - size if n & size else n for n in range(LANES)]
            lower = [n + LANES if n & size else n + size for n in range(LANES)]
            for first in (n for n in range(LANES) if not n & size):
                pair = rows[first], rows[first + size]
                rows[first] = self.shuffle(*pair, upper)
                rows[first + size] = self.shuffle(*pair, lower)
            size *= 2
        return rows

    def narrowed(self, first: ir.Value, second: ir.Value, interleaves: bool) -> ir.Value:
        """Round two registers to bfloat16, which keeps their upper 16 bits, and join them in one.

        Their numbers follow each other or, if `interleaves`, alternate. Ties round to even.
        """
        builder = self.builder
        if HAS_BFLOAT16:
            halves = self.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, (second, first))
            halves = builder.bitcast(halves, _HALF_BITS)
        else:
            low = self._upper_halves(builder.bitcast(first, BITS))
            high = self._upper_halves(builder.bitcast(second, BITS))
            halves = self.shuffle(low, high, range(2 * LANES))
        if interleaves:
            halves = self.shuffle(
                halves, halves, [n // 2 + n % 2 * LANES for n in range(2 * LANES)]
            )
        return builder.bitcast(halves, REGISTER)

    def add_product(self, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        product = self.builder.fmul(left, right, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])

    def add_paired_products(self, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        """Add both products of each lane's pairs of bfloat16, to a sum in float32."""
        builder = self.builder
        if HAS_BFLOAT16:
            halves = (builder.bitcast(factor, _HALVES) for factor in (left, right))
            return self.call("llvm.x86.avx512bf16.dpbf16ps.512", REGISTER, (total, *halves))
        # Elsewhere the instruction is emulated, so that its tests and its runs can be repeated.
        bits = [builder.bitcast(factor, BITS) for factor in (left, right)]
        seconds = (builder.bitcast(builder.and_(n, BITS(_UPPER_HALF)), REGISTER) for n in bits)
        firsts = (builder.bitcast(builder.shl(n, BITS(16)), REGISTER) for n in bits)
        return self.add_product(self.add_product(total, *seconds), *firsts)

    def _upper_halves(self, bits: ir.Value) -> ir.Value:
        builder = self.builder
        is_odd = builder.and_(builder.lshr(bits, BITS(16)), BITS(1))
        rounded = builder.add(bits, builder.add(is_odd, BITS(0x7FFF)))
        return builder.trunc(builder.lshr(rounded, BITS(16)), ir.VectorType(ir.IntType(16), LANES))

    def splat(self, number: ir.Value) -> ir.Value:
        empty = ir.VectorType(number.type, LANES)(None)
        first = self.builder.insert_element(empty, number, ir.IntType(32)(0))
        return self.shuffle(first, first, [0] * LANES)

    def mask(self, count: ir.Value) -> ir.Value:
        """True in the first `count` lanes."""
        builder = self.builder
        counts = self.splat(builder.trunc(count, ir.IntType(32)))
        return builder.icmp_signed("<", BITS(list(range(LANES))), counts)

    def call(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, shape, name)
        return self.builder.call(function, arguments)
