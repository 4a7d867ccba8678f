"""On a CUDA GPU: agreement with the CPU, a step's time, CIFAR-10 in 20 seconds, and a table."""

from typing import Any

import numpy as np
import torch

import densefit
from benchmarks import steps, suite, torch_peer
from benchmarks.pages import table
from densefit.data.sources import load_dataset

BUDGET = 20


def step_times(sizes: tuple[int, ...], batch_size: int) -> dict[str, float]:
    dataset = steps.random_problem(sizes, batch_size, 300)
    torch.compiler.reset()
    timers = {
        "densefit": steps.densefit_timer(*dataset, device="cuda"),
        "PyTorch eager": steps.timed(torch_peer.plain_epoch(*dataset, "cuda")),
        "torch.compile": steps.timed(torch_peer.plain_epoch(*dataset, "cuda", compiled=True)),
        # Each round captures a new graph, in case torch.compile has freed the cuBLAS workspace
        # that an earlier one used.
        "PyTorch with a CUDA graph": lambda: steps.timed(torch_peer.captured_epoch(*dataset))(),
    }
    return steps.milliseconds_per_step(timers, 300, rounds=5)


def table_seconds(device: str) -> float:
    rows = suite.read("classification", "telco_churn")[0]
    # The quicker of two runs leaves out any compiling.
    return min(densefit.train(*rows, folds=2, members=(), device=device).seconds for _ in range(2))


def run() -> dict[str, Any]:
    data = load_dataset("cifar10")
    on_cpu, on_gpu = (
        densefit.train(data, epochs=2, device=device).metrics["test"]["accuracy"]
        for device in ("cpu", "cuda")
    )
    models = [densefit.train(data, time=BUDGET, device="cuda", seed=seed) for seed in range(3)]
    return {
        "machine": f"{torch.cuda.get_device_name()} with PyTorch {torch.__version__}",
        "two_epochs": [on_cpu, on_gpu],
        "accuracy": np.mean([model.metrics["test"]["accuracy"] for model in models]),
        "seconds": [model.seconds for model in models],
        "table": [table_seconds("cpu"), table_seconds("cuda")],
        "shapes": {
            steps.shape_name(sizes, batch): step_times(sizes, batch)
            for sizes, batch, _ in steps.SHAPES
        },
    }


def render(results: dict[str, Any]) -> str:
    rows = [
        [
            shape,
            *(f"{each:.3g}" for each in times.values()),
            f"{times['PyTorch eager'] / times['densefit']:.1f}×",
        ]
        for shape, times in results["shapes"].items()
    ]
    contenders = next(iter(results["shapes"].values()))
    header = ["Layers, batch", *contenders, "Eager's time ÷ densefit's"]
    (on_cpu, on_gpu), seconds = results["two_epochs"], results["seconds"]
    return (
        f"Milliseconds a step, on an {results['machine']}.\n\n{table(header, rows)}\n\n"
        f"`--time {BUDGET}` gives **{results['accuracy']:.2%}** on CIFAR-10's test set (three "
        f"seeds, {min(seconds):.1f} to {max(seconds):.1f} s). Two epochs with the same settings "
        f"give {on_cpu:.2%} on the CPU and {on_gpu:.2%} on the GPU. The portfolio's first design "
        f"on two folds of `telco_churn` takes {results['table'][0]:.1f} s on the CPU and "
        f"{results['table'][1]:.1f} s on the GPU."
    )
