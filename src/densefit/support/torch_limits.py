"""Running PyTorch within densefit's thread count, with its out-of-memory errors made readable."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from densefit.support.errors import DensefitError
from densefit.support.forks import openmp_threads

# Only CUDA's allocator raises OutOfMemoryError. MPS, the CPU's allocator, CUDA's driver and cuBLAS
# raise a RuntimeError, which can be told from others only by its words.
_OUT_OF_MEMORY = re.compile(
    "out of memory|OutOfMemory|Invalid buffer size|_ALLOC_FAILED"
    "|can't allocate memory|not enough memory"
)


@contextmanager
def torch_limits(threads: int) -> Iterator[None]:
    """Limit PyTorch's threads, and raise a `DensefitError` if the device runs out of memory."""
    before = torch.get_num_threads()
    torch.set_num_threads(openmp_threads(threads))
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise DensefitError(
            "the device is out of memory; use a smaller network, batch or --image-size, or "
            "another --device"
        ) from None
    finally:
        torch.set_num_threads(before)
