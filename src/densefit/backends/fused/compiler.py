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


def kernel(function: Callable[..., Any]) -> Any:
    """A function that other kernels call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A kernel that is pasted into its callers, as one must be to return an array's view."""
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
