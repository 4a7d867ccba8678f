"""How threads share a run of phases, each cut into the same shares.

A share goes to whichever thread claims it first, and a phase ends when its shares are done. So no
thread waits for one that is slow, asleep or not yet started, and one alone can finish the run.
"""

import ctypes
import sys

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from densefit.backends.fused.compiler import kernel
from densefit.backends.fused.vectors import Typed, address_of

# Windows sleeps a whole tick of 15.6 ms or, told 0, only gives way to a thread that is ready.
# Elsewhere a nap beats a yield, which on a busy machine gives away a whole time slice.
if sys.platform == "win32":
    _system_sleep, _NAP = ctypes.windll.kernel32.Sleep, 0
else:
    _system_sleep, _NAP = ctypes.CDLL(None).usleep, 1
# Kernels call it by name, so that cached code holds no address.
binding.add_symbol("densefit_sleep", ctypes.cast(_system_sleep, ctypes.c_void_p).value)
_sleep = types.ExternalFunction("densefit_sleep", types.void(types.uint32))

_SPINS_BEFORE_NAPPING = 100_000  # About a twentieth of a millisecond.
_COUNTER = ir.IntType(64).as_pointer()


def new_ledger(shares: int) -> np.ndarray:
    """Row 0 counts the shares done, and each other the phases in which one share was claimed.

    Each count has its cache lines to itself.
    """
    return np.zeros((1 + shares, 16), np.int64)


@kernel
def await_phase(ledger: np.ndarray, phase: int) -> int:
    """Wait until this phase has begun, and return the one now under way."""
    shares, spins = len(ledger) - 1, 0
    while True:
        done = _fetch(address_of(ledger, 0))
        if done >= phase * shares:
            return done // shares
        spins += 1
        if spins > _SPINS_BEFORE_NAPPING:
            _sleep(_NAP)


@kernel
def claim(ledger: np.ndarray, share: int, phase: int) -> bool:
    place = address_of(ledger, 1 + share)
    return _fetch(place) == phase and _advance_from(place, phase)


@kernel
def hand_in(ledger: np.ndarray, shares: int) -> None:
    _add(address_of(ledger, 0), shares)


@intrinsic
def _fetch(_typing: object, _address: types.Type) -> Typed:
    def generate(_: BaseContext, builder: ir.IRBuilder, _types: object, values: list) -> ir.Value:
        return builder.load_atomic(builder.inttoptr(values[0], _COUNTER), "acquire", 8)

    return types.int64(types.intp), generate


@intrinsic
def _add(_typing: object, _address: types.Type, _amount: types.Type) -> Typed:
    def generate(_: BaseContext, builder: ir.IRBuilder, _types: object, values: list) -> ir.Value:
        place = builder.inttoptr(values[0], _COUNTER)
        return builder.atomic_rmw("add", place, values[1], "acq_rel")

    return types.int64(types.intp, types.int64), generate


@intrinsic
def _advance_from(_typing: object, _address: types.Type, _expected: types.Type) -> Typed:
    """Add 1 to a count if it is as expected, and say whether it was."""

    def generate(_: BaseContext, builder: ir.IRBuilder, _types: object, values: list) -> ir.Value:
        place, expected = builder.inttoptr(values[0], _COUNTER), values[1]
        following = builder.add(expected, expected.type(1))
        swapped = builder.cmpxchg(place, expected, following, "acq_rel", "monotonic")
        return builder.extract_value(swapped, 1)

    return types.boolean(types.intp, types.int64), generate
