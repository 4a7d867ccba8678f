"""The time of one Adam step, on the same network and batch."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.pages import machine, table
from densefit import DenseClassifier
from densefit.data.sources import load_dataset
from densefit.model.settings.config import make_config
from densefit.runs.train import fit
from densefit.training.splits.prepare import prepare

# Layer sizes, the batch size, and the steps in a timed epoch.
SHAPES = [
    ((64, 64, 64, 10), 32, 1000),
    ((784, 50, 10), 100, 300),
    ((784, 512, 512, 10), 128, 80),
    ((3072, 500, 500, 500, 10), 200, 30),
]
ROUNDS = 9
PEERS = ("scikit-learn", "PyTorch", "torch.compile", "JAX")

Timer = Callable[[], float]  # Runs one epoch, and returns its seconds.


def timed(epoch: Callable[[], object]) -> Timer:
    def seconds() -> float:
        start = time.perf_counter()
        epoch()
        return time.perf_counter() - start

    return seconds


def densefit_timer(
    inputs: np.ndarray, labels: np.ndarray, sizes: Sequence[int], batch_size: int, **settings: Any
) -> Timer:
    """The second epoch of a real run, with shuffling, standardising and the history."""
    config = make_config(
        recipe="plain", hidden=sizes[1:-1], batch_size=batch_size, epochs=2, **settings
    )
    dataset = prepare(load_dataset(inputs, labels), config)

    def seconds() -> float:
        first, second = fit(dataset, config).history
        return second.seconds - first.seconds

    return seconds


def bare_products(sizes: Sequence[int], batch_size: int, steps: int) -> Callable[[], object]:
    products = []
    for index, (fan_in, units) in enumerate(pairwise(sizes)):
        shapes = (batch_size, fan_in), (fan_in, units), (batch_size, units)
        (x, w, e), outs = ([np.ones(shape, np.float32) for shape in shapes] for _ in range(2))
        products += [(x, w, outs[2]), (x.T, e, outs[1]), (e, w.T, outs[0])][: 3 if index else 2]

    def epoch() -> None:
        for left, right, out in products * steps:
            np.matmul(left, right, out=out)

    return epoch


def random_problem(sizes: Sequence[int], batch_size: int, steps: int) -> tuple:
    random, rows = np.random.default_rng(0), batch_size * steps
    return (
        random.standard_normal((rows, sizes[0]), np.float32),
        random.integers(sizes[-1], size=rows),
        sizes,
        batch_size,
    )


def milliseconds_per_step(
    timers: dict[str, Timer], steps: int, rounds: int = ROUNDS, quantile: float = 0.5
) -> dict[str, float]:
    """Take turns, so that a noisy spell hits all alike. The first round only warms up."""
    times = []
    for _ in range(1 + rounds):
        times.append([])
        for timer in timers.values():
            time.sleep(0.2)  # Lets the last library's threads stop spinning.
            times[-1].append(timer())
    return dict(zip(timers, (1000 * np.quantile(times[1:], quantile, axis=0) / steps).tolist()))


def shape_name(sizes: Sequence[int], batch_size: int) -> str:
    return f"{'-'.join(map(str, sizes))}, {batch_size}"


def measure(sizes: Sequence[int], batch_size: int, steps: int) -> dict[str, float]:
    from sklearn.neural_network import MLPClassifier

    from benchmarks import jax_peer, torch_peer

    dataset = random_problem(sizes, batch_size, steps)
    classifier = MLPClassifier(sizes[1:-1], batch_size=batch_size)
    timers = {
        "densefit": densefit_timer(*dataset),
        "scikit-learn": timed(
            lambda: classifier.partial_fit(*dataset[:2], classes=range(sizes[-1]))
        ),
        "PyTorch": timed(torch_peer.plain_epoch(*dataset)),
        "torch.compile": timed(torch_peer.plain_epoch(*dataset, compiled=True)),
        "JAX": timed(jax_peer.plain_epoch(*dataset)),
        "Bare products": timed(bare_products(sizes, batch_size, steps)),
    }
    return milliseconds_per_step(timers, steps)


def whole_fits() -> dict[str, float]:
    """Seconds for the same ten epochs on MNIST, through `fit` of each library's estimator."""
    from sklearn.neural_network import MLPClassifier

    data = load_dataset("mnist").train
    inputs, labels = data.inputs.reshape(len(data.labels), -1) / np.float32(255), data.labels
    theirs = MLPClassifier((50,), batch_size=100, max_iter=10)
    ours = DenseClassifier(recipe="plain", hidden=(50,), batch_size=100, epochs=10)
    timers = {"densefit": ours, "scikit-learn": theirs}
    with warnings.catch_warnings(action="ignore"):
        fits = {name: timed(partial(each.fit, inputs, labels)) for name, each in timers.items()}
        return milliseconds_per_step(fits, 1000, rounds=3)


def run() -> dict[str, Any]:
    return {
        "machine": machine(),
        "fits": whole_fits(),
        "shapes": {shape_name(*shape[:2]): measure(*shape) for shape in SHAPES},
    }


def render(results: dict[str, Any]) -> str:
    rows = [
        [
            shape,
            *(f"{each:.3g}" for each in times.values()),
            f"{times['scikit-learn'] / times['densefit']:.2f}×",
            f"{min(times[peer] for peer in PEERS) / times['densefit']:.2f}×",
        ]
        for shape, times in results["shapes"].items()
    ]
    header = [
        "Layers, batch",
        "densefit",
        *PEERS,
        "Bare products",
        "scikit-learn's time ÷ densefit's",
        "The fastest peer's time ÷ densefit's",
    ]
    ours, theirs = results["fits"].values()
    return (
        f"Milliseconds a step, on {results['machine']}.\n\n{table(header, rows)}\n\n"
        f"Ten epochs of 784-50-10 on MNIST, in batches of 100, take `DenseClassifier.fit` "
        f"{ours:.2f} s and `MLPClassifier.fit` {theirs:.1f} s, "
        f"which is {theirs / ours:.1f} times as long."
    )
