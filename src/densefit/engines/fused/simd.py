"""Writing SIMD instructions in LLVM's language, for the intrinsics that need many at once.

A *word* is one 32-bit lane of a register. In a product it holds either one float32, or a pair of
bfloat16 numbers that are neighbours along the summed axis.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils

from densefit.engines.fused.processor import HAS_BFLOAT16, LANES, VECTOR_BYTES

REGISTER = ir.VectorType(ir.FloatType(), LANES)
BITS = ir.VectorType(ir.IntType(32), LANES)
_UPPER_HALF = 0xFFFF0000
# The quickest shuffles on x86 take the first four, or the last four, of every eight bfloat16.
_UNPACKING_ORDER = sorted(range(2 * LANES), key=lambda place: place % 8 >= 4)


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

    def load_several(self, address: ir.Value, registers: int) -> list[ir.Value]:
        return [self.load(self.at(address, n, VECTOR_BYTES)) for n in range(registers)]

    def store(self, address: ir.Value, lanes: ir.Value, count: ir.Value | None = None) -> None:
        """Store a register, or a shorter vector. Numbers beyond the first `count` are left out."""
        pointer = self.builder.inttoptr(address, lanes.type.as_pointer())
        width = lanes.type.count
        if count is None:
            self.builder.store(lanes, pointer, align=4)
        else:
            arguments = lanes, pointer, ir.IntType(32)(4), self.mask(count, width)
            self.call(f"llvm.masked.store.v{width}f32.p0", ir.VoidType(), arguments)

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

    def unpacked(self, first: ir.Value, second: ir.Value) -> list[ir.Value]:
        """Pair each bfloat16 of one register with the same one of another, in two registers."""
        left = self.builder.bitcast(first, _HALF_BITS)
        right = self.builder.bitcast(second, _HALF_BITS)
        pairs = [lane for place in _UNPACKING_ORDER for lane in (place, place + 2 * LANES)]
        parts = pairs[: 2 * LANES], pairs[2 * LANES :]
        return [self.builder.bitcast(self.shuffle(left, right, lanes), REGISTER) for lanes in parts]

    def ordered_for_unpacking(self, words: ir.Value) -> ir.Value:
        """Rearrange a register of bfloat16, so that `unpacked` puts them back in order."""
        halves = self.builder.bitcast(words, _HALF_BITS)
        lanes = [_UNPACKING_ORDER.index(place) for place in range(2 * LANES)]
        return self.builder.bitcast(self.shuffle(halves, halves, lanes), REGISTER)

    def four_totals(self, registers: Sequence[ir.Value]) -> ir.Value:
        """A short vector with the sum of the lanes of each of four registers."""
        a, b, c, d = registers
        totals = self._add_neighbours(self._add_neighbours(a, b), self._add_neighbours(c, d))
        while totals.type.count > 4:
            half = totals.type.count // 2
            lower = self.shuffle(totals, totals, range(half))
            upper = self.shuffle(totals, totals, range(half, 2 * half))
            totals = self.builder.fadd(lower, upper)
        return totals

    def _add_neighbours(self, first: ir.Value, second: ir.Value) -> ir.Value:
        """Each group of four lanes gets two sums of neighbours from each register's group."""
        places = (0, 2, LANES, LANES + 2)
        evens = [group + place for group in range(0, LANES, 4) for place in places]
        odds = [lane + 1 for lane in evens]
        return self.builder.fadd(
            self.shuffle(first, second, evens), self.shuffle(first, second, odds)
        )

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

    def mask(self, count: ir.Value, width: int = LANES) -> ir.Value:
        """True in the first `count` lanes."""
        builder = self.builder
        counts = self.splat(builder.trunc(count, ir.IntType(32)))
        is_within = builder.icmp_signed("<", BITS(list(range(LANES))), counts)
        return self.shuffle(is_within, is_within, range(width))

    def call(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, shape, name)
        return self.builder.call(function, arguments)
