"""The reference engine, on any array library. The others are tested against it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from densefit.engines import probes
from densefit.features.augmentation import Moves, resample
from densefit.features.base import Features
from densefit.features.images.views import View
from densefit.net.embeddings import Mixed
from densefit.net.layers import Random
from densefit.net.losses import CrossEntropy, Loss
from densefit.net.monotone import Bounds
from densefit.net.network import Network, NetworkState
from densefit.net.optimisers import AdamW, Optimiser
from densefit.support.arrays import Array, map_values, namespace, slices
from densefit.support.thread_pool import ThreadPool


@dataclass(frozen=True)
class StepRule:
    """What one training step does."""

    loss: Loss
    optimiser: Optimiser
    l2: float
    batch_size: int
    device: str = "cpu"
    bounds: Bounds | None = None  # The parameters are clipped to these after the update.
    precision: str = "float32"  # Of the factors in the layers' products. Only the kernels vary it.


class Batches(NamedTuple):
    """The rows of several whole batches, one batch after the other."""

    inputs: Array
    targets: Array
    weights: Array


class KernelScorer(Protocol):
    """Scores rows with compiled code and a copy of one network's weights. Threads may share it."""

    def add_scores(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        """Add this share of the rows' scores, averaged over the views, to `totals`."""


def step_work(weights: int, units: int) -> float:
    """Estimate the cost of training on one example, in arithmetic operations.

    Memory traffic is counted as the arithmetic that would take as long.
    """
    return 10 * weights + 300 * units


class Engine:
    """Trains one network, given batches. Subclasses change where and how fast it computes."""

    # Rows are prepared in pieces of about this many numbers. Larger pieces do not fit in the cache,
    # and with smaller ones the threads spend their time waiting for Python's global lock.
    piece_size = 800_000
    # One call of `train` is given at most this many input numbers, and this many multiplications.
    run_size = 6_000_000
    run_work = 4e9

    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        self.rule = rule
        self.pool = pool
        self.network = self._adopt(state)
        self.optimiser_state = rule.optimiser.start(self.network)
        self._bounds = [self.put(bound) for bound in rule.bounds or ()]
        self._buffer: Array = ()

    @classmethod
    def running(cls, pool: ThreadPool) -> AbstractContextManager[None]:
        """A context that sets any library-wide limits which engines of this kind need."""
        return nullcontext()

    @classmethod
    def gains_from_bfloat16(cls) -> bool:
        """Whether products of bfloat16 are quicker than those of float32, here."""
        return False

    @classmethod
    def kernel_scorer(cls, features: Features, network: Network) -> KernelScorer | None:
        """A quicker way to score many rows with this network, if the engine has one."""
        return None

    @property
    def has_float64(self) -> bool:
        return True

    @classmethod
    def image_work_rate(cls, pool: ThreadPool, device: str) -> float:
        """Measure the machine in operations a second, as `step_work` counts them.

        It times real steps, which are partly limited by memory. A bare matrix product would
        overrate a processor with wide vectors.
        """
        return cls._work_rate(probes.image_probe(), pool, device)

    @classmethod
    def table_work_rate(cls, pool: ThreadPool, device: str) -> float:
        """The same for a table's steps, which are so small that Python's overhead sets the pace."""
        return cls._work_rate(probes.table_probe(), pool, device)

    @classmethod
    def _work_rate(cls, probe: probes.Probe, pool: ThreadPool, device: str) -> float:
        rule = StepRule(CrossEntropy(), AdamW(), 0, probes.BATCH_SIZE, device)
        engine, rows = cls(probe.network.state, rule, pool), probes.STEPS * probes.BATCH_SIZE
        dense = engine.put(probe.dense)
        inputs = dense if probe.sparse is None else Mixed(dense, probe.sparse)
        labels, weights = engine.put(np.arange(rows) % 10), engine.put(np.ones(rows, np.float32))
        times = []
        for _ in range(3):
            start = time.perf_counter()
            engine.train(Batches(inputs, labels, weights), np.zeros(probes.STEPS), 0, 0)
            engine.wait()
            times.append(time.perf_counter() - start)
        shape = probe.network.architecture
        return rows * step_work(shape.weights_per_row, sum(shape.sizes[1:])) / min(times)

    def _adopt(self, state: NetworkState) -> Network:
        """Build the network in memory of the kind that this engine computes in."""
        return Network(map_values(self.put, state))

    def put(self, array: np.ndarray) -> Array:
        """Move an array to where the engine computes."""
        return array

    def resample(self, images: Array, moves: Moves) -> Array:
        return resample(images, moves)

    def room_for(self, count: int, width: int) -> Array:
        """A buffer for the features of `count` rows. The next call reuses its memory."""
        if len(self._buffer) < count:
            xp, device = namespace(self.network.parameters), self.network.parameters.device
            self._buffer = xp.empty((count, width), dtype=xp.float32, device=device)
        return self._buffer[:count]

    def deferred_inputs(
        self, features: Features, rows: Array, chosen: np.ndarray, moves: Moves | None
    ) -> object:
        """A stand-in for the dense features of `rows[chosen]`, if `train` can compute them itself.

        Computing each batch just before its step keeps it in cache. Otherwise this returns None.
        """
        return None

    def warm_up(self, features: Features, rows: Array, moves: Moves | None) -> None:
        """Compile or load all that training on such rows will need."""

    def wait(self) -> None:
        """Return when the device has finished all the steps that it was given."""

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> Array:
        """Take one step on each batch, with the matching learning rate in `rates`.

        Return a row for each step: its loss, then the squared norm of each block's weight gradient.
        """
        random, records = self.random(seed), []
        for index, rows in enumerate(slices(len(batches.targets), self.rule.batch_size)):
            batch = Batches(*(part[rows] for part in batches))
            records.append(self._step(batch, float(rates[index]), steps_done + index + 1, random))
        return namespace(records[0]).stack(records)

    def random(self, seed: int) -> Random:
        return np.random.default_rng(seed)

    def _step(self, batch: Batches, rate: float, step: int, random: Random) -> Array:
        network, rule, xp = self.network, self.rule, namespace(batch.weights)
        loss = network.backpropagate(
            batch.inputs, batch.targets, rule.loss, weights=batch.weights, l2=rule.l2, random=random
        )
        with self._keeping_unused_embeddings(batch.inputs):
            rule.optimiser.update(network, self.optimiser_state, rate, step)
        for block, owned in zip(network.architecture.blocks, network.owned):
            block.shrink(owned, rate)
        if self._bounds:
            network.parameters[...] = network.parameters.clip(*self._bounds)
        return xp.stack([loss, *(xp.sum(weights.gradient**2) for weights in network.weights)])

    @contextmanager
    def _keeping_unused_embeddings(self, inputs: Array) -> Iterator[None]:
        """Undo the optimiser's changes to the embeddings that this batch does not use.

        Momentum and weight decay would otherwise move them. The fused engine never visits them.
        """
        architecture = self.network.architecture
        if not (count := max(shape.embeddings for shape in architecture.shapes)):
            yield
            return
        # One block reads the sparse inputs, so its table is all that lies after the weights.
        embeddings = slice(architecture.weights_per_row, architecture.weight_count)
        unused = self.put(np.setdiff1d(np.arange(count), inputs.sparse.indices))
        tables = [
            each[embeddings].reshape(count, -1)
            for each in (self.network.parameters, *self.optimiser_state)
        ]
        before = [table[unused] for table in tables]
        yield
        for table, rows in zip(tables, before):
            table[unused] = rows
