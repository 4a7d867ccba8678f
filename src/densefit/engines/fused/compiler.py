"""The decorators that compile kernels with Numba, and their cache on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numba.extending
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Signature

from densefit.engines.fused.linking import WholeKernelCompiler, link_into_callers
from densefit.engines.fused.processor import LANES
from densefit.support.forks import hold_during_forks
from densefit.support.notices import log

Function = TypeVar("Function", bound=Callable[..., object])
# What an intrinsic's definition returns: its signature, and the function that writes its code.
IntrinsicDefinition = tuple[Signature, Callable[..., object]]

_OPTIONS: dict[str, object] = {
    "nogil": True,
    "error_model": "numpy",
    # Not fastmath=True, which would let NaN vanish and hide divergence.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # Kernels allocate nothing. Without reference counts, a slice costs threads no atomics.
    "_nrt": False,
}

hold_during_forks(global_compiler_lock)


def kernel(function: Function) -> Function:
    """A function that other kernels call, with all of its arguments in order."""
    link_into_callers(function, _OPTIONS)
    return function


def inlined(function: Function) -> Function:
    """A kernel that LLVM always inlines, so that its vectors stay in registers."""
    link_into_callers(function, _OPTIONS | {"forceinline": True})
    return function


def view(function: Function) -> Function:
    """A kernel that Numba itself inlines, so that it can return a view or be given a constant."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def specialised(variant: str) -> Callable[[Function], Function]:
    """Name one of the kernels that a function makes. The cache tells them apart by their names."""

    def rename(function: Function) -> Function:
        function.__name__ = f"{function.__name__}_{variant}"
        return function

    return rename


def intrinsic(define: Callable[..., IntrinsicDefinition]) -> Callable[..., Any]:
    """A function for kernels that is written in LLVM's language.

    `define` is given a typing context and the arguments' Numba types. Kernels pass only the
    arguments, and get a result of the type that the definition's signature names.
    """
    return numba.extending.intrinsic(define)


def entry_point(function: Function) -> Function:
    """A kernel that Python calls. It compiles on first use."""
    compiled = numba.njit(pipeline_class=WholeKernelCompiler, **_OPTIONS)(_versioned(function))
    compiled._cache = _ForgivingCache(function)
    return compiled


@cache
def compiled_apart(function: Callable[..., object], signature: Signature) -> CFunc:
    """Compile a kernel that others call by its address, and so need not compile with them."""
    options = {name: value for name, value in _OPTIONS.items() if name != "nogil"}
    types = signature.args, signature.return_type
    compiled = CFunc(_versioned(function), types, {}, options, WholeKernelCompiler)
    compiled._cache = _ForgivingCache(function)
    compiled.compile()
    return compiled


class _ForgivingCache(NullCache):
    """Numba's cache, where it works. A full disk or a damaged file only costs a compile."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._stored = NullCache()
        with suppress(RuntimeError):  # No folder is writable.
            self._stored = FunctionCache(function)
            self._stored._cache_file = _LabelledFiles(self._stored._cache_file)

    def load_overload(self, *key: object) -> object:
        found = None
        try:
            found = self._stored.load_overload(*key)
        except Exception:  # Unpickling answers damage with all sorts of exceptions.
            with suppress(OSError):
                self._stored.flush()
        if found is None:
            _announce_compiling()
        return found

    def save_overload(self, *entry: object) -> None:
        with suppress(Exception):
            self._stored.save_overload(*entry)


class _LabelledFiles:
    """Numba's cache files, with a label in each that says what its code was compiled for.

    Numba writes the index before the code, and reuses the names of files. After a failed write,
    the index can therefore name a file that holds the code for other types or another processor.
    """

    def __init__(self, files: IndexDataCacheFile) -> None:
        self._files = files

    def save(self, key: object, code: object) -> None:
        self._files.save(key, (numba.__version__, key, code))

    def load(self, key: object) -> object:
        entry = self._files.load(key)
        if entry is None:
            return None
        version, label, code = entry
        return code if version == numba.__version__ and label == key else None

    def flush(self) -> None:
        self._files.flush()


@cache
def _announce_compiling() -> None:
    log.info("Compiling kernels for this machine. They are kept for later runs")


def _versioned(function: Function) -> Function:
    """Put a checksum of all kernels' sources in the function's name.

    Numba's cache notices changes only in the function's own file, but it is keyed by that name.
    """
    function.__qualname__ = f"{function.__name__}_{_checksum_of_sources():08x}"
    return function


@cache
def _checksum_of_sources() -> int:
    """Kernels take constants from the reference, and their vectors' width from the processor."""
    kernels = Path(__file__).parent
    package = kernels.parent.parent
    paths = sorted(
        [*kernels.glob("*.py"), *package.glob("net/*.py"), *package.glob("features/*/expansion.py")]
    )
    paths.append(package / "features/augmentation.py")
    return zlib.crc32(b"".join(path.read_bytes() for path in paths), LANES)
