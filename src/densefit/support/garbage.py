"""Keeping the garbage collector out of code that it must not interrupt."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Turn off automatic garbage collection, in the whole process, for the length of the block.

    The caller should hold a fork-safe lock, so that two threads never pause it at once. Otherwise
    the first to finish would turn it back on too soon for the other.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
