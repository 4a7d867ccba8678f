"""Making it safe to fork while other threads train or predict.

A forked child has only the thread that forked, so a lock that any other thread held at that moment
is never released there. Each lock that densefit's work can hold is treated in one of three ways:

- A fork takes densefit's own process-wide locks first, and both processes then release them.
- A fork waits until no thread is in the library code that holds such a lock for a long time.
- The child replaces the locks of `functools.cached_property`, which protect no shared state.
"""

# Fork handlers run in reverse order of registration. These two modules must register theirs first,
# or their locks would be held while a fork waits for a thread that needs them.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from inspect import isclass
from types import FrameType

from densefit.support.garbage import garbage_collection_paused

# Importing a module, compiling a kernel, drawing a figure and listing the loaded libraries each
# hold a process-wide lock.
_LOCKING_PACKAGES = {"importlib", "numba", "llvmlite", "matplotlib", "threadpoolctl"}
# A user's callback might never leave such code, and a fork must not hang for that.
_LONGEST_WAIT_SECONDS = 120
_FIRST_PROCESS = os.getpid()

_locks: list[AbstractContextManager[object]] = []
_forking = threading.local()


def fork_safe_lock() -> AbstractContextManager[object]:
    """Create a lock that every fork acquires first, so that no child inherits it locked.

    Never acquire one of these locks while holding another, since that could deadlock with a fork.
    """
    _locks.append(lock := threading.RLock())
    return lock


def in_forked_child(repair: Callable[[], object]) -> None:
    """Call `repair` in every child that is forked from now on."""
    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(after_in_child=repair)


def openmp_threads(wanted: int) -> int:
    """How many OpenMP threads to use: one in a forked child, where asking for more would hang."""
    return wanted if os.getpid() == _FIRST_PROCESS else 1


def _before_fork() -> None:
    """Acquire all fork-safe locks, at a moment when no other thread holds a library's lock."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while True:
        _forking.held = ExitStack()
        for lock in (taken := list(_locks)):
            _forking.held.enter_context(lock)
        # A module that another thread has just imported may have added a lock.
        if (_are_others_safe() and taken == _locks) or time.monotonic() > deadline:
            return
        _forking.held.close()
        time.sleep(0.01)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


def _are_others_safe() -> bool:
    """Whether all other threads that run densefit's code are outside the locking packages.

    It checks twice, with a pause between, since an extension module such as Arrow's holds a lock of
    its own until just after its import has ended.
    """
    packages = _packages_in_other_threads()
    if packages and not packages & _LOCKING_PACKAGES:
        time.sleep(0.001)
        packages = _packages_in_other_threads()
    return not packages & _LOCKING_PACKAGES


def _packages_in_other_threads() -> set[str]:
    """The packages on other threads' stacks, from their outermost densefit frame inwards."""
    packages: set[str] = set()
    # Python 3.11 can start a collection halfway through creating a frame object. The other thread
    # may then run and return from that frame, which leaves the object pointing at freed memory.
    with garbage_collection_paused():
        for thread, innermost in sys._current_frames().items():
            stack = [_package_of(frame) for frame, _ in traceback.walk_stack(innermost)][::-1]
            if thread != threading.get_ident() and "densefit" in stack:
                packages.update(stack[stack.index("densefit") :])
    return packages


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _unlock_cached_properties() -> None:
    """Replace the locks that, before Python 3.12, a cached property shares among all instances."""
    modules = [each for name, each in sys.modules.items() if name.startswith("densefit.") and each]
    classes = {each for module in modules for each in vars(module).values() if isclass(each)}
    for attribute in (each for kind in classes for each in vars(kind).values()):
        if isinstance(attribute, cached_property) and hasattr(attribute, "lock"):
            attribute.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
in_forked_child(_unlock_cached_properties)
