"""The reference engine on PyTorch tensors. PyTorch supplies arrays only, never gradients."""

import time
from typing import Any

import numpy as np
import torch

from densefit.arrays import is_sparse, slices
from densefit.backends.engine import Batches, Engine, StepRule
from densefit.errors import DensefitError
from densefit.features.augmentation import Moves, resample
from densefit.net.network import NetworkState
from densefit.team import Team


def check_device(device: str) -> None:
    if (
        device != "cpu"
        and not (torch.cuda if device == "cuda" else torch.backends.mps).is_available()
    ):
        raise DensefitError(
            f"there is no {device} device that PyTorch {torch.__version__} can use here; "
            "leave out --device to train on the CPU"
        )


class _Random:
    def __init__(self, device: str) -> None:
        self.generator = torch.Generator(device)

    def random(self, size: tuple[int, ...], /) -> torch.Tensor:
        return torch.rand(size, generator=self.generator, device=self.generator.device)


class TorchEngine(Engine):
    # A device wants few, large operations.
    piece_size = 60_000_000
    run_size = 15_000_000
    run_work = 1e12

    def __init__(self, state: NetworkState, rule: StepRule, team: Team) -> None:
        super().__init__(state, rule, team.alone())
        self._random = _Random(rule.device)
        self._captured: _CapturedStep | None = None

    @classmethod
    def work_rate(cls, team: Team, device: str) -> float:
        if device == "cpu":
            return super().work_rate(team, device)
        # On a GPU these steps wait for memory, not for arithmetic.
        numbers, times = torch.zeros(2**26, device=device), []
        for _ in range(4):
            start = time.perf_counter()
            numbers += 1
            torch.accelerator.synchronize()
            times.append(time.perf_counter() - start)
        return _OPERATIONS_PER_BYTE * 2 * numbers.nbytes / min(times)

    def put(self, array: Any) -> torch.Tensor:
        device = self.rule.device
        array = array.toarray() if is_sparse(array) else array
        if device == "mps" and array.dtype == np.float64:
            array = array.astype(np.float32)
        tensor = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"]))
        if device == "cuda" and tensor.nbytes < 2**22:
            return tensor.pin_memory().to(device, non_blocking=True)  # The host does not wait.
        return tensor.to(device)

    def resample(self, images: torch.Tensor, moves: Moves) -> torch.Tensor:
        matrices, choices = self.put(moves.matrices), self.put(moves.field_choices)
        return resample(images, moves._replace(matrices=matrices, field_choices=choices))

    def wait(self) -> None:
        if self.rule.device != "cpu":
            torch.accelerator.synchronize()

    def random(self, seed: int) -> _Random:
        self._random.generator.manual_seed(seed)
        return self._random

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> Any:
        if self.rule.device != "cuda":
            return super().train(batches, rates, steps_done, seed)
        cuts = slices(len(batches.labels), self.rule.batch_size)
        each = [Batches(*(part[rows] for part in batches)) for rows in cuts]
        self._captured = self._captured or _CapturedStep(self, each[0])
        self.random(seed)
        steps = steps_done + 1 + np.arange(len(rates))
        timing = self.put(np.stack([rates, steps], axis=1).astype(np.float32))
        return torch.stack([self._captured(*pair) for pair in zip(each, timing)])


class _CapturedStep:
    """One step as a CUDA graph, so that its hundreds of small kernels cost a single launch."""

    def __init__(self, engine: TorchEngine, example: Batches) -> None:
        self.batch = Batches(*(part.clone() for part in example))
        self.timing = torch.ones(2, device="cuda")
        random, network = engine.random(0), engine.network

        def step() -> torch.Tensor:
            return engine.step(self.batch, self.timing[0], self.timing[1], random)

        # Libraries set themselves up in a first, real step, which is then undone.
        changing = (network.parameters, network.statistics, engine.optimiser_state)
        before = [tensor.clone() for tensor in changing]
        step()
        for tensor, values in zip(changing, before):
            tensor.copy_(values)

        self.graph = torch.cuda.CUDAGraph()
        self.graph.register_generator_state(random.generator)
        with torch.cuda.graph(self.graph):
            self.record = step()

    def __call__(self, batch: Batches, timing: torch.Tensor) -> torch.Tensor:
        for slot, values in zip((*self.batch, self.timing), (*batch, timing)):
            slot.copy_(values)
        self.graph.replay()
        return self.record.clone()


_OPERATIONS_PER_BYTE = 2
