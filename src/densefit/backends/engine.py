"""The reference engine, on any array library. The others are tested against it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.features.augmentation import Moves, resample
from densefit.features.base import Features
from densefit.net.embeddings import Mixed
from densefit.net.layers import Random
from densefit.net.losses import CrossEntropy, Loss
from densefit.net.network import Network, NetworkState
from densefit.net.optimisers import AdamW, Optimiser
from densefit.net.tiles import grid_positions, wire_tiles
from densefit.support.arrays import Array, map_values, namespace, slices, take_rows
from densefit.support.thread_pool import ThreadPool


@dataclass(frozen=True)
class StepRule:
    """What one training step does."""

    loss: Loss
    optimiser: Optimiser
    l2: float
    batch_size: int
    device: str = "cpu"


class Batches(NamedTuple):
    """Whole batches, one after the other."""

    inputs: Array
    targets: Array
    weights: Array


def step_work(weights: int, units: int) -> float:
    """For one example. Memory traffic counts as the arithmetic that would take as long."""
    return 10 * weights + 300 * units


class Engine:
    # Rows are prepared in pieces of about this many numbers. Larger ones spill from the cache, and
    # with smaller ones the threads queue for the interpreter.
    piece_size = 800_000
    # The most input numbers, and weight uses, that one call of `train` is given.
    run_size = 6_000_000
    run_work = 4e9

    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        self.rule = rule
        self.pool = pool
        self.network = self._adopt(state)
        self.optimiser_state = rule.optimiser.start(self.network)
        self._room: Array = ()

    @classmethod
    def running(cls, pool: ThreadPool) -> AbstractContextManager[None]:
        """Whatever must hold while engines of this kind work."""
        return nullcontext()

    @property
    def has_float64(self) -> bool:
        return True

    @classmethod
    def work_rate(cls, pool: ThreadPool, device: str) -> float:
        """Measure the machine in operations a second, as `step_work` counts them.

        It times real steps. Bare products would overrate wide vectors, which memory cannot feed.
        """
        sizes, rows = (576, 1152, 576, 10), 96
        sources = wire_tiles(grid_positions(24, 24), sizes[1:3], (6, 3), (48, 288))
        network = Network.create(sizes, dtype=np.float32, batch_norm=True, sources=sources)
        engine = cls(network.state, StepRule(CrossEntropy(), AdamW(), 0, rows), pool)
        inputs = np.random.default_rng(0).random((sizes[0], 4 * rows), np.float32).T
        batches, times = Batches(inputs, np.arange(4 * rows) % 10, np.ones(4 * rows)), []
        for _ in range(3):
            start = time.perf_counter()
            engine.train(batches, np.zeros(4), 0, 0)
            times.append(time.perf_counter() - start)
        work = step_work(network.architecture.weights_per_row, sum(sizes[1:]))
        return 4 * rows * work / min(times)

    def _adopt(self, state: NetworkState) -> Network:
        return Network(map_values(self.put, state))

    def put(self, array: np.ndarray) -> Array:
        """Move an array to where the engine computes."""
        return array

    def resample(self, images: Array, moves: Moves) -> Array:
        return resample(images, moves)

    def empty(self, count: int) -> Array:
        xp = namespace(self.network.parameters)
        return xp.empty(count, dtype=xp.float32, device=self.network.parameters.device)

    def room_for(self, count: int, features: Features) -> Array:
        """An array for the features of so many rows, to be used until the next call."""
        if len(self._room) < count * features.width:
            self._room = self.empty(count * features.width)
        flat = self._room[: count * features.width]
        # Each kind of features is quickest to store in the order that it is worked out in.
        return flat.reshape(count, -1) if features.is_by_example else flat.reshape(-1, count).T

    def fill_features(
        self, out: Array, features: Features, rows: Array, chosen: np.ndarray
    ) -> None:
        out[...] = features.dense(take_rows(rows, self.put(chosen)))

    def warm_up(self, features: Features, rows: Array, moves_images: bool) -> None:
        """Compile or load all that training on such rows will need."""

    def wait(self) -> None:
        """Return when all the steps handed in are done."""

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> Array:
        """Take a step for each rate.

        Return a row for each step: its loss, then each layer's squared weight gradient.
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
        with self._sparing_idle_lookups(batch.inputs):
            rule.optimiser.update(network, self.optimiser_state, rate, step)
        return xp.stack([loss, *(xp.sum(weights.gradient**2) for weights in network.weights)])

    @contextmanager
    def _sparing_idle_lookups(self, inputs: Array) -> Iterator[None]:
        """A step leaves alone the weights of a sparse input that its batch lacks."""
        if not isinstance(inputs, Mixed):
            yield
            return
        count, run = inputs.sparse.shape[1], self.network.architecture.placements[0].table
        idle = self.put(np.flatnonzero(np.bincount(inputs.sparse.indices, minlength=count) == 0))
        tables = [
            each[run].reshape(count, -1)
            for each in (self.network.parameters, *self.optimiser_state)
        ]
        before = [table[idle] for table in tables]
        yield
        for table, rows in zip(tables, before):
            table[idle] = rows
