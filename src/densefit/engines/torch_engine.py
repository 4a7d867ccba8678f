"""The reference engine on PyTorch tensors. PyTorch supplies arrays only, never gradients."""

import time
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import torch

from densefit.engines.engine import Engine, StepRule
from densefit.features.augmentation import Moves, resample
from densefit.net.network import NetworkState
from densefit.support.arrays import DenseOrSparse, is_sparse
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import ThreadPool
from densefit.support.torch_limits import torch_limits


def check_device(device: str) -> None:
    if not torch.get_device_module(device).is_available():
        raise DensefitError(
            f"there is no {device} device that PyTorch {torch.__version__} can use here; "
            "leave out --device to train on the CPU"
        )


class TorchRandom:
    """Uniform random numbers that are drawn on the device, for dropout."""

    def __init__(self, device: str, seed: int) -> None:
        self.device, self.seed = device, seed

    @cached_property
    def generator(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(self.seed)

    def random(self, size: tuple[int, ...], /) -> torch.Tensor:
        return torch.rand(size, generator=self.generator, device=self.device)


class TorchEngine(Engine):
    # Each operation has a launch cost on a GPU, so the pieces and runs are much larger.
    piece_size = 30_000_000
    run_work = 1e11

    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        super().__init__(state, rule, pool.alone())

    @classmethod
    def running(cls, pool: ThreadPool) -> AbstractContextManager[None]:
        return torch_limits(pool.running)

    @property
    def has_float64(self) -> bool:
        return self.rule.device != "mps"

    @classmethod
    def image_work_rate(cls, pool: ThreadPool, device: str) -> float:
        """These steps are limited by memory, so measure bandwidth, with a byte as one operation."""
        numbers = torch.zeros(2**25, device=device)
        times = []
        for _ in range(3):
            start = time.perf_counter()
            numbers += 1
            numbers[0].item()  # Reading a value waits for the device.
            times.append(time.perf_counter() - start)
        return 2 * numbers.nbytes / min(times)

    def put(self, array: DenseOrSparse) -> torch.Tensor:
        device = self.rule.device
        if is_sparse(array):
            array = array.toarray()
        dtype = array.dtype.newbyteorder("=")
        if dtype.kind in "bu":  # PyTorch does no arithmetic on booleans or wide unsigned numbers.
            dtype = np.dtype(np.uint8 if dtype.itemsize == 1 else np.int64)
        elif dtype == np.float64 and not self.has_float64:
            dtype = np.dtype(np.float32)
        tensor = torch.from_numpy(np.require(array, dtype, ["C", "W", "E"]))
        # Only CUDA has taken its copy of the source by the time that the call returns.
        return tensor.to(device, non_blocking=device == "cuda")

    def resample(self, images: torch.Tensor, moves: Moves) -> torch.Tensor:
        on_device = moves._replace(
            matrices=self.put(moves.matrices),
            field_choices=self.put(moves.field_choices),
            flips=self.put(moves.flips).bool(),
        )
        return resample(images, on_device)

    def wait(self) -> None:
        torch.get_device_module(self.rule.device).synchronize()

    def random(self, seed: int) -> TorchRandom:
        return TorchRandom(self.rule.device, seed)
