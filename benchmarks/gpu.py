"""On a CUDA GPU: agreement with the CPU, the time of a step, and CIFAR-10 in 20 seconds."""

from typing import Any

import numpy as np
import torch

import densefit
from benchmarks import steps, torch_peer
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
    }
    return steps.milliseconds_per_step(timers, 300)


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
    header = [
        "Layers, batch",
        "densefit, ms",
        "PyTorch eager, ms",
        "`torch.compile`, ms",
        "Against eager",
    ]
    on_cpu, on_gpu = results["two_epochs"]
    return (
        f"On an {results['machine']}, `--time {BUDGET}` gives **{results['accuracy']:.2%}** "
        "on CIFAR-10's "
        f"test set (three seeds, {min(results['seconds']):.1f} to "
        f"{max(results['seconds']):.1f} s). The same "
        f"two epochs give {on_cpu:.2%} on the CPU and {on_gpu:.2%} on the "
        f"GPU.\n\n{table(header, rows)}"
    )
