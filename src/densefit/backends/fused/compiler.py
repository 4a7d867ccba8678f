"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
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


def view(function: Callable[..., Any]) -> Any:
    """A kernel that returns a view of an array. Without reference counts, it must be inlined."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It compiles on first use, and is cached where it can be."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return compiled
