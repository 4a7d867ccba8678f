"""The reference engine, on any array library. The others are tested against it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, cast

import numpy as np

from densefit.engines import probes
from densefit.features.augmentation import Moves, resample
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.net.embeddings import Mixed
from densefit.net.layers import Random
from densefit.net.losses import CrossEntropy, Loss
from densefit.net.monotone import Bounds
from densefit.net.network import Network, NetworkState
from densefit.net.optimisers import AdamW, Optimiser
from densefit.support.arrays import Array, DenseOrSparse, map_values, namespace, slices
from densefit.support.thread_pool import ThreadPool

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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


class DeferredInputs(Protocol):
    """Stands for the dense features of some rows, which the engine computes as it trains."""

    @property
    def chosen(self) -> np.ndarray:
        """The indices of those rows."""


class SparseRows(NamedTuple):
    """Stands for the sparse features `matrix[chosen]`, for an engine that reads them in place."""

    matrix: "csr_array"
    chosen: np.ndarray
    # This share of the features in the first `droppable` columns is left out at random.
    dropout: float = 0.0
    droppable: int = 0


Inputs = Array | Mixed | DeferredInputs


def mixed(dense: Array | DeferredInputs, sparse: "csr_array | SparseRows") -> Mixed:
    """Only an engine that asked for a stand-in gets one here, and no layer ever does."""
    return Mixed(cast(Array, dense), cast("csr_array", sparse))


class Batches(NamedTuple):
    """The rows of several whole batches, one batch after the other."""

    inputs: Inputs
    targets: Array
    weights: Array

    @property
    def computed_inputs(self) -> Array | Mixed:
        """The inputs, for an engine that never defers them."""
        return cast(Array | Mixed, self.inputs)

    def take(self, rows: slice) -> Self:
        return type(self)(self.computed_inputs[rows], self.targets[rows], self.weights[rows])


class KernelPredictor(Protocol):
    """Runs one network with compiled code and a copy of its weights. Threads may share it."""

    def add_outputs(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        """Add this share of the rows' outputs, averaged over the views, to `totals`."""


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
    reads_sparse_rows = False  # Whether it takes `SparseRows`.

    def __init__(self, state: NetworkState, rule: StepRule, pool: ThreadPool) -> None:
        self.rule = rule
        self.pool = pool
        self.network = self._adopt(state)
        self.optimiser_state = rule.optimiser.start(self.network)
        self._bounds = [self.put(bound) for bound in rule.bounds] if rule.bounds else []
        self._buffer: Array = np.empty(0)

    @classmethod
    def running(cls, pool: ThreadPool) -> AbstractContextManager[None]:
        """A context that sets any library-wide limits which engines of this kind need."""
        return nullcontext()

    @classmethod
    def gains_from_bfloat16(cls) -> bool:
        """Whether products of bfloat16 are quicker than those of float32, here."""
        return False

    @classmethod
    def kernel_predictor(cls, features: Features, network: Network) -> KernelPredictor | None:
        """A quicker way to run many rows through this network, if the engine has one."""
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
        engine = cls(probe.network.state, rule, pool)
        rows = len(probe.dense)
        dense = engine.put(probe.dense)
        batches = Batches(
            inputs=dense if probe.sparse is None else Mixed(dense, probe.sparse),
            targets=engine.put(np.arange(rows) % 10),
            weights=engine.put(np.ones(rows, np.float32)),
        )
        times = []
        for _ in range(3):
            start = time.perf_counter()
            engine.train(batches, np.zeros(rows // probes.BATCH_SIZE), 0, 0)
            engine.wait()
            times.append(time.perf_counter() - start)
        architecture = probe.network.architecture
        return rows * step_work(architecture.weights_per_row, architecture.unit_count) / min(times)

    def _adopt(self, state: NetworkState) -> Network:
        """Build the network in memory of the kind that this engine computes in."""
        return Network(map_values(self.put, state))

    def put(self, array: DenseOrSparse) -> Array:
        """Move an array to where the engine computes."""
        return array

    def resample(self, images: Array, moves: Moves) -> Array:
        return resample(images, moves)

    def room_for(self, count: int, width: int) -> Array:
        """A buffer for the features of `count` rows. The next call reuses its memory."""
        if len(self._buffer) < count:
            xp = namespace(self.network.parameters)
            device = self.network.parameters.device
            self._buffer = xp.empty((count, width), dtype=xp.float32, device=device)
        return self._buffer[:count]

    def deferred_inputs(
        self, features: Features, rows: DenseOrSparse, chosen: np.ndarray, moves: Moves | None
    ) -> DeferredInputs | None:
        """A stand-in for the dense features of `rows[chosen]`, if `train` can compute them itself.

        Computing each batch just before its step keeps it in cache. Otherwise this returns None.
        """
        return None

    def sparse_features(self, features: Features, rows: Encoded) -> "csr_array":
        return features.sparse(rows)

    def forward_pass(self, state: NetworkState, inputs: Inputs, batches: int) -> np.ndarray:
        """The outputs for whole batches of deferred inputs, from its network with other weights."""
        raise NotImplementedError

    def warm_up(self, features: Features, rows: DenseOrSparse, moves: Moves | None) -> None:
        """Compile or load all that training on such rows will need."""

    def wait(self) -> None:
        """Return when the device has finished all the steps that it was given."""

    def train(self, batches: Batches, rates: np.ndarray, steps_done: int, seed: int) -> Array:
        """Take one step on each batch, with the matching learning rate in `rates`.

        Return a row for each step: its loss, then the squared norm of each block's weight gradient.
        """
        random = self.random(seed)
        records = []
        for index, rows in enumerate(slices(len(batches.targets), self.rule.batch_size)):
            step = steps_done + index + 1
            records.append(self._step(batches.take(rows), float(rates[index]), step, random))
        return namespace(records[0]).stack(records)

    def random(self, seed: int) -> Random:
        return np.random.default_rng(seed)

    def _step(self, batch: Batches, rate: float, step: int, random: Random) -> Array:
        network, rule, inputs = self.network, self.rule, batch.computed_inputs
        loss = network.backpropagate(
            inputs,
            batch.targets,
            rule.loss.unchecked,
            weights=batch.weights,
            l2=rule.l2,
            random=random,
        )
        with self._keeping_unused_embeddings(inputs):
            rule.optimiser.update(network, self.optimiser_state, rate, step)
        for block, owned in zip(network.architecture.blocks, network.owned):
            block.shrink(owned, rate)
        if self._bounds:
            network.parameters[...] = network.parameters.clip(*self._bounds)
        xp = namespace(batch.weights)
        squared_norms = [xp.sum(weights.gradient**2) for weights in network.weights]
        return xp.stack([loss, *squared_norms])

    @contextmanager
    def _keeping_unused_embeddings(self, inputs: Array | Mixed) -> Iterator[None]:
        """Undo the optimiser's changes to the embeddings that this batch does not use.

        Momentum and weight decay would otherwise move them. The fused engine never visits them.
        """
        architecture = self.network.architecture
        count = max(shape.embeddings for shape in architecture.shapes)
        if count == 0 or not isinstance(inputs, Mixed):
            yield
            return
        # One block reads the sparse inputs, so its table is all that lies after the weights.
        embeddings = slice(architecture.weights_per_row, architecture.weight_count)
        unused = self.put(np.setdiff1d(np.arange(count), inputs.sparse.indices))
        vectors = [self.network.parameters, *self.optimiser_state]
        tables = [vector[embeddings].reshape(count, -1) for vector in vectors]
        before = [table[unused] for table in tables]
        yield
        for table, rows in zip(tables, before):
            table[unused] = rows
