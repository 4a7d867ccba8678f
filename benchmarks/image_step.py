"""Where the time of CIFAR-10's training step goes, and how near it comes to a bare product."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types
from threadpoolctl import threadpool_limits

from benchmarks.pages import machine, table
from benchmarks.steps import milliseconds_per_step, timed
from densefit.data.sources import load_dataset
from densefit.engines.fused.compiler import compiled_apart
from densefit.engines.fused.processor import HAS_BFLOAT16
from densefit.model.settings.config import make_config
from densefit.support.thread_pool import open_thread_pool
from densefit.training.hooks import CustomComponents
from densefit.training.loop import Loop
from densefit.training.member import train_member
from densefit.training.recipes import make_plan
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare

_STEPS, _WORK, _SIDE = 11, 3e12, 1024  # That work is about a budget of 2 E.
_PRODUCTS = ("multiply", "combine_rows", "dot_rows")
# The network is fixed, so that the figures follow the engine and not the recipe.
_NETWORK = {
    "hidden": (2704, 1024, 800, 96),
    "tiles": (13, 8, 5),
    "fan_in": (27, 192, 192),
    "side": 32,
}


def _nothing() -> np.float32:
    """It can stand in for any kernel, since in C a function may ignore its arguments."""
    return np.float32(0)


def profile(loop: Loop) -> dict[str, float]:
    """Milliseconds a step. A part's time is what one thread saves when that part does nothing."""
    engine, pool = loop.engine, loop.engine.pool
    whole, step, batches = engine.space, engine.step, loop.feeder.batches(0, _STEPS)
    rows, muons = step.training, [(layer, layer["muon"].copy()) for layer in step.layers]
    nothing = compiled_apart(_nothing, types.float32()).address

    def train(threads: int = 1, without: str = "") -> None:
        swapped = {
            "products": dict.fromkeys(_PRODUCTS, nothing),
            "adamw": {"update": nothing},
        }
        engine.space = whole._replace(**swapped.get(without, {}))
        step.training = rows[:1] if without == "network" else rows
        for layer, address in muons:
            layer["muon"] = nothing if address and without in ("muon", "products") else address
        engine.pool = pool if threads > 1 else pool.alone()
        engine.train(batches, np.zeros(_STEPS), 0, 0)

    def advance() -> float:
        train(pool.size)  # This puts back whatever was swapped last.
        first, seconds = loop.step, timed(loop.advance)()
        return seconds * _STEPS / (loop.step - first)

    cases: dict[str, Callable[[], float]] = {
        name: timed(partial(train, without=name))
        for name in ("", "network", "products", "muon", "adamw")
    }
    cases |= {"threads": timed(partial(train, pool.size)), "loop": advance}
    # Noise only ever adds time, and would swamp the small differences between medians.
    times = milliseconds_per_step(cases, _STEPS, rounds=20, quantile=0)
    parts = {
        "Augmentation and the compact transform": times["network"],
        # Muon calls the same kernels, so it is left out of both sides.
        "Forward and backward products": times["muon"] - times["products"],
        "Muon": times[""] - times["muon"],
        "AdamW": times[""] - times["adamw"],
    }
    parts["Batch normalisation, activations and the loss"] = times[""] - sum(parts.values())
    return {name: each / pool.size for name, each in parts.items()} | {
        "Waiting, and moving data between cores": times["threads"] - times[""] / pool.size,
        "Python, between calls of the kernels": times["loop"] - times["threads"],
    }


def measure(dataset: Dataset, precision: str) -> dict[str, Any]:
    config = make_config(time=1, precision="float32", **_NETWORK)
    config = make_config(
        make_plan(config, dataset, _WORK).config,
        steps=10**6,
        check_every=10**6,
        precision=precision,
    )
    found, square = {}, np.ones((_SIDE, _SIDE), np.float32)

    def bare() -> float:
        with threadpool_limits(config.threads):
            return timed(lambda: [square @ square for _ in range(20)])() / (20 * 2 * _SIDE**3)

    def supervise(loop: Loop) -> None:
        weights = [np.prod(shape.weights) for shape in loop.engine.network.architecture.shapes]
        work = (6 * sum(weights) - 2 * weights[0]) * config.batch_size

        def useful() -> float:
            first, seconds = loop.step, timed(lambda: [loop.advance() for _ in range(6)])()
            return seconds / (work * (loop.step - first))

        paces = milliseconds_per_step({"step": useful, "bare": bare}, 1)
        found.update({name: 1e-6 / pace for name, pace in paces.items()}, parts=profile(loop))

    with open_thread_pool() as pool:
        train_member(
            make_plan(config, dataset).first,
            dataset.folds[0],
            dataset,
            CustomComponents(),
            pool,
            supervise=supervise,
        )
    return found


def run() -> dict[str, Any]:
    dataset = prepare(load_dataset("cifar10"), make_config())
    precisions = ["float32", *["bfloat16"] * HAS_BFLOAT16]  # An emulation's speed means nothing.
    return {"machine": machine(), "steps": {each: measure(dataset, each) for each in precisions}}


def render(results: dict[str, Any]) -> str:
    steps = results["steps"].values()
    rows = [
        [name, *(f"{each['parts'][name]:.2f} ms" for each in steps)]
        for name in results["steps"]["float32"]["parts"]
    ]
    rows += [
        ["**The whole step**", *(f"**{sum(each['parts'].values()):.2f} ms**" for each in steps)],
        ["Useful products, GFLOP/s", *(f"{each['step']:.0f}" for each in steps)],
        ["One large float32 product in NumPy, GFLOP/s", *(f"{each['bare']:.0f}" for each in steps)],
        ["**Their ratio**", *(f"**{each['step'] / each['bare']:.0%}**" for each in steps)],
    ]
    return f"On {results['machine']}.\n\n{table(['', *results['steps']], rows)}"
