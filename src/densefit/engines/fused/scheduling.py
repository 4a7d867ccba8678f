"""Work stealing: how threads divide a sequence of phases between them, without locks.

Every phase is cut into the same number of chunks. A chunk goes to whichever thread claims it first,
and the next phase begins when all chunks are done. No thread therefore waits for one that is asleep
or not yet started, and a single thread can finish the run alone. The boundaries of the chunks are
fixed, so no result depends on which thread computed it, or when.
"""

import ctypes
import sys

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core.base import BaseContext

from densefit.engines.fused.compiler import IntrinsicDefinition, inlined, intrinsic, kernel
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.vectors import address_of

# A thread that has waited long gives up its core. The shortest sleep on Windows is 15.6 ms, so
# there it only yields. Elsewhere it sleeps briefly, since a yield can lose it a whole time slice.
if sys.platform == "win32":
    _system_sleep = ctypes.windll.kernel32.Sleep
    _NAP = 0
else:
    _system_sleep = ctypes.CDLL(None).usleep
    _NAP = 1
# Kernels call it by name, so that cached code holds no address.
binding.add_symbol("densefit_sleep", ctypes.cast(_system_sleep, ctypes.c_void_p).value)
_sleep = types.ExternalFunction("densefit_sleep", types.void(types.uint32))

_SPINS_BEFORE_NAPPING = 100_000  # About a twentieth of a millisecond.
_LEAST_UNITS_IN_A_CHUNK = 128
_COUNTER = ir.IntType(64).as_pointer()


def chunk_count(units: int, threads: int) -> int:
    """Several chunks for each thread let a quick one take over from a slow one.

    But every chunk reads all of its layer's inputs, so small ones waste memory traffic.
    """
    if threads == 1:
        return 1
    return threads * min(max(units // threads // _LEAST_UNITS_IN_A_CHUNK, 1), 4)


def new_progress(chunks: int) -> np.ndarray:
    """The counters that threads share, with a row for each so that no two share a cache line.

    Row 0 counts all the chunks that are done. Row 1 + n is the next phase in which chunk n is free.
    """
    return np.zeros((1 + chunks, 16), np.int64)


@inlined
def divide_up(count: int, size: int) -> int:
    """count / size, rounded up."""
    return -(-count // size)


@kernel
def chunk_range(count: int, chunk: int, chunks: int) -> tuple[int, int]:
    """The start and stop of one chunk, when `count` items are divided evenly."""
    return count * chunk // chunks, count * (chunk + 1) // chunks


@kernel
def register_range(count: int, chunk: int, chunks: int) -> tuple[int, int]:
    """The same, for chunks that are a whole number of registers. One may be empty."""
    first, last = chunk_range(divide_up(count, LANES), chunk, chunks)
    return first * LANES, min(last * LANES, count)


@kernel
def await_phase(progress: np.ndarray, phase: int) -> int:
    """Wait until this phase has begun, and return the one now under way."""
    chunks = len(progress) - 1
    spins = 0
    while True:
        done = _fetch(address_of(progress, 0))
        if done >= phase * chunks:
            return done // chunks
        spins += 1
        if spins > _SPINS_BEFORE_NAPPING:
            _sleep(_NAP)


@kernel
def try_claim(progress: np.ndarray, chunk: int, phase: int) -> bool:
    """Take a chunk of this phase for the calling thread, unless another has taken it."""
    place = address_of(progress, 1 + chunk)
    return _fetch(place) == phase and _advance_from(place, phase)


@kernel
def mark_done(progress: np.ndarray, chunks: int) -> None:
    _add(address_of(progress, 0), chunks)


@intrinsic
def _fetch(_typing: object, _address: types.Type) -> IntrinsicDefinition:
    def generate(
        _: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        return builder.load_atomic(builder.inttoptr(values[0], _COUNTER), "acquire", 8)

    return types.int64(types.intp), generate


@intrinsic
def _add(_typing: object, _address: types.Type, _amount: types.Type) -> IntrinsicDefinition:
    def generate(
        _: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        place = builder.inttoptr(values[0], _COUNTER)
        return builder.atomic_rmw("add", place, values[1], "acq_rel")

    return types.int64(types.intp, types.int64), generate


@intrinsic
def _advance_from(
    _typing: object, _address: types.Type, _expected: types.Type
) -> IntrinsicDefinition:
    """Compare and swap: add 1 to a counter if it is as expected, and say whether it was."""

    def generate(
        _: BaseContext, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
    ) -> ir.Value:
        place = builder.inttoptr(values[0], _COUNTER)
        expected = values[1]
        following = builder.add(expected, expected.type(1))
        swapped = builder.cmpxchg(place, expected, following, "acq_rel", "monotonic")
        return builder.extract_value(swapped, 1)

    return types.boolean(types.intp, types.int64), generate
