"""Holding PyTorch to densefit's threads, and to its kind of error."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from densefit.support.errors import DensefitError


@contextmanager
def torch_limits(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    except torch.OutOfMemoryError:
        raise DensefitError(
            "the device is out of memory; use a smaller network, batch or --image-size, or the CPU"
        ) from None
    finally:
        torch.set_num_threads(before)
