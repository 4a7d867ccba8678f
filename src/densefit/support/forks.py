"""Making it safe to fork while other threads train or predict.

A forked child has only the thread that forked, so a lock that any other thread held at that moment
is never released there. Each lock that densefit's work can hold is treated in one of three ways:

- A fork takes densefit's own locks, and the compiler's, and both processes then release them.
- A fork waits briefly for densefit's threads to leave library code whose locks it cannot take.
- The child replaces the locks of `functools.cached_property`, which protect no shared state.
"""

# Fork handlers run in reverse order of registration. These two modules must register theirs first,
# or their locks would be held while a fork waits for a thread that needs them.
import concurrent.futures.thread  # noqa: F401
import inspect
import logging  # noqa: F401
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from types import FrameType

from densefit.support.garbage import garbage_collection_paused

Lock = AbstractContextManager[object]

# Importing a module, calling LLVM, drawing a figure and listing the loaded libraries each hold a
# process-wide lock.
_LOCKING_PACKAGES = {"importlib", "llvmlite", "matplotlib", "threadpoolctl"}
# This is time enough to import PyTorch. A user's callback might never leave such code, as when it
# shows a plot, and a fork must not hang for that.
_LONGEST_WAIT_SECONDS = 10
_CAN_FORK = hasattr(os, "register_at_fork")  # Windows cannot.
_FIRST_PROCESS = os.getpid()

_locks: list[Lock] = []
_forking = threading.local()


def fork_safe_lock() -> Lock:
    """Create a lock that no child inherits locked."""
    lock = threading.RLock()
    hold_during_forks(lock)
    return lock


def hold_during_forks(lock: Lock) -> None:
    """Make every fork acquire this re-entrant lock first.

    Never acquire one of these locks while holding another, since that could deadlock with a fork.
    """
    _locks.append(lock)


def in_forked_child(repair: Callable[[], object]) -> None:
    """Call `repair` in every child that is forked from now on."""
    if _CAN_FORK:
        os.register_at_fork(after_in_child=repair)


def openmp_threads(wanted: int) -> int:
    """How many OpenMP threads to use: one in a forked child, where asking for more would hang."""
    return wanted if os.getpid() == _FIRST_PROCESS else 1


def _acquire_locks() -> None:
    """Acquire all the locks, at a moment when densefit's other threads hold none of a library's."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while True:
        _forking.held = ExitStack()
        taken = list(_locks)
        # The newest come first. They may be held for seconds, while the thread pool's is needed by
        # every prediction.
        for lock in reversed(taken):
            _forking.held.enter_context(lock)
        # A module that another thread has just imported may have added a lock.
        if _are_other_threads_safe() and taken == _locks:
            return
        if time.monotonic() > deadline:
            return
        _forking.held.close()
        time.sleep(0.01)


def _release_locks() -> None:
    # Nothing is held if this module was imported while the fork was already under way.
    getattr(_forking, "held", ExitStack()).close()


def _are_other_threads_safe() -> bool:
    """Whether all other threads that run densefit's code are outside the locking packages.

    It checks twice, with a pause between, since an extension module such as Arrow's holds a lock of
    its own until just after its import has ended.
    """
    packages = _packages_in_other_threads()
    if packages and packages.isdisjoint(_LOCKING_PACKAGES):
        time.sleep(0.001)
        packages = _packages_in_other_threads()
    return packages.isdisjoint(_LOCKING_PACKAGES)


def _packages_in_other_threads() -> set[str]:
    """The packages on other threads' stacks, from their outermost densefit frame inwards."""
    packages: set[str] = set()
    # Python 3.11 can start a collection halfway through creating a frame object. The other thread
    # may then run and return from that frame, which leaves the object pointing at freed memory.
    with garbage_collection_paused():
        for thread, innermost in sys._current_frames().items():
            stack = [_package_of(frame) for frame, _ in traceback.walk_stack(innermost)]
            stack.reverse()
            if thread != threading.get_ident() and "densefit" in stack:
                packages.update(stack[stack.index("densefit") :])
    return packages


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _unlock_cached_properties() -> None:
    """Replace the locks that, before Python 3.12, a cached property shares among all instances."""
    classes: set[type] = set()
    for name, module in sys.modules.items():
        if name.startswith("densefit.") and module is not None:
            classes.update(filter(inspect.isclass, vars(module).values()))
    for owner in classes:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property) and hasattr(attribute, "lock"):
                attribute.lock = threading.RLock()


if _CAN_FORK:
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
in_forked_child(_unlock_cached_properties)
