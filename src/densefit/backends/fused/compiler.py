"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import numba
from numba.core.ccallback import CFunc
from numba.core.typing import Signature

from densefit.backends.fused.vectors import LANES

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Not fastmath=True, which would let NaN vanish and hide divergence.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # Kernels allocate nothing. Without reference counts, a slice costs threads no atomics.
    "_nrt": False,
}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A function that other kernels call."""
    return numba.njit(**_NO_WRAPPERS, **_OPTIONS)(function)


def pasted(function: Function) -> Function:
    """A kernel that LLVM always inlines, so that its vectors stay in registers."""
    return numba.njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)(function)


def view(function: Function) -> Function:
    """A kernel that returns an array's view. Without reference counts, Numba must inline it."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """A kernel that Python calls. It compiles on first use, and is cached where it can be."""
    compiled = numba.njit(**_OPTIONS)(_versioned(function))
    with suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return compiled


@cache
def compiled_apart(function: Callable[..., object], signature: Signature) -> CFunc:
    """A kernel that others call by its address, so that it adds nothing to their compiling."""
    options = {name: value for name, value in _OPTIONS.items() if name != "nogil"}
    try:
        return numba.cfunc(signature, cache=True, **options)(_versioned(function))
    except RuntimeError:  # No folder is writable.
        return numba.cfunc(signature, **options)(function)


def _versioned(function: Function) -> Function:
    """Numba's cache notices changes only in the function's own file, but is filed by its name."""
    function.__qualname__ = f"{function.__name__}_{_checksum_of_sources():08x}"
    return function


@cache
def _checksum_of_sources() -> int:
    """Kernels take constants from the reference, and their vectors' width from the processor."""
    here = Path(__file__).parent
    paths = sorted([*here.glob("*.py"), *(here.parent.parent / "net").glob("*.py")])
    return zlib.crc32(b"".join(map(Path.read_bytes, paths)), LANES)
