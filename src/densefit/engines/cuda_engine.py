"""The PyTorch engine on an NVIDIA GPU, where each step is the replay of a CUDA graph.

A step is some hundreds of small operations, and Python takes longer to launch each one than the GPU
takes to run it. A CUDA graph records the reference engine's step once, and then launches all of it
with one call.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from densefit.engines.engine import Batches, StepRule
from densefit.engines.torch_engine import TorchEngine, TorchRandom
from densefit.net.blocks import Block
from densefit.net.embeddings import Mixed
from densefit.net.losses import Heads
from densefit.net.network import NetworkState
from densefit.support.arrays import slices
from densefit.support.forks import fork_safe_lock
from densefit.support.garbage import garbage_collection_paused
from densefit.support.thread_pool import ThreadPool

# PyTorch allows one capture at a time in a process, and a search trains on several threads.
_CAPTURE_LOCK = fork_safe_lock()

TakeStep = Callable[[Batches, torch.Tensor, torch.Tensor, TorchRandom], torch.Tensor]


class CudaEngine(TorchEngine):
    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        super().__init__(state, rule, pool)
        self._graph: StepGraph | None = None
        # A replay runs no Python. A user's own layer or loss may keep state or branch on values, so
        # it must be called in every step.
        parts = _with_inner_parts(rule.loss, rule.optimiser, *state.architecture.blocks)
        self._is_built_in = all(type(part).__module__.startswith("densefit.") for part in parts)

    def train(
        self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int
    ) -> torch.Tensor:
        # A graph's shapes are fixed, but each batch uses a different number of sparse inputs.
        if isinstance(batches.inputs, Mixed) or not self._is_built_in:
            return super().train(batches, rates, steps_done, seed)
        if not self._graph:
            first = batches.take(slice(self.rule.batch_size))
            changing = self.network.parameters, self.network.statistics, self.optimiser_state
            self._graph = StepGraph(self._step, first, changing)
        numbers = steps_done + 1 + np.arange(len(rates))
        schedule = self.put(np.stack([rates, numbers], axis=1, dtype=np.float64))
        return self._graph.replay(batches, schedule, seed)

    def wait(self) -> None:
        # Waiting for the whole device would spoil a capture that another thread has under way.
        torch.cuda.current_stream().synchronize()


class StepGraph:
    """One captured step. It always reads and writes the same memory, so inputs are copied there."""

    def __init__(self, step: TakeStep, batch: Batches, changing: tuple[torch.Tensor, ...]) -> None:
        """`changing` are the tensors that a step alters. They are left as they were."""
        self._buffers = [torch.clone(part) for part in batch]
        self._batch = Batches(*self._buffers)
        self._rate_and_number = torch.ones(2, dtype=torch.float64, device="cuda")
        self._random = TorchRandom("cuda", 0)
        self._graph = torch.cuda.CUDAGraph()
        rate, number = self._rate_and_number

        # A first step sets up cuBLAS and copies indices to the GPU, which a capture does not allow.
        before = [tensor.clone() for tensor in changing]
        step(self._batch, rate, number, self._random)
        for tensor, values in zip(changing, before):
            tensor.copy_(values)

        # The garbage collector might free an earlier graph, which a capture does not allow either.
        with _CAPTURE_LOCK, garbage_collection_paused():
            self._graph.register_generator_state(self._random.generator)
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._record = step(self._batch, rate, number, self._random)

    def replay(self, batches: Batches, schedule: torch.Tensor, seed: int) -> torch.Tensor:
        """Take a step on each batch. `schedule` has each step's learning rate and its number."""
        self._random.generator.manual_seed(seed)
        records = self._record.new_empty((len(schedule), len(self._record)))
        for index, rows in enumerate(slices(len(batches.targets), len(self._batch.targets))):
            for buffer, part in zip(self._buffers, batches.take(rows)):
                buffer.copy_(part)
            self._rate_and_number.copy_(schedule[index])
            self._graph.replay()
            records[index] = self._record
        return records


def _with_inner_parts(*parts: object) -> Iterator[object]:
    """These parts of a step, with the activations in its blocks and the losses in its heads."""
    for part in parts:
        yield part
        if isinstance(part, Heads):
            yield from _with_inner_parts(*(head.loss for head in part.heads))
        elif isinstance(part, Block):
            activation = getattr(part, "activation", None)
            if activation:
                yield activation
