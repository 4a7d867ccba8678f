"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Not fastmath=True, which would let NaN vanish and hide divergence.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # Kernels allocate nothing. Without reference counts, a slice costs threads no atomics.
    "_nrt": False,
}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that other kernels call."""
    return numba.njit(**_NO_WRAPPERS, **_OPTIONS)(function)


def pasted(function: Callable[..., Any]) -> Any:
    """A kernel that LLVM always inlines, so that its vectors stay in registers."""
    return numba.njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)(function)


def view(function: Callable[..., Any]) -> Any:
    """A kernel that returns an array's view. Without reference counts, Numba must inline it."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It compiles on first use, and is cached where it can be."""
    # Numba's cache notices changes only in the function's own file, but is filed by its name.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return compiled
