"""Test accuracy for a time budget, and how it grows with time beside two other recipes."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import densefit
from benchmarks.pages import DOCS, machine, table
from benchmarks.unit import scikit_learn_epochs
from densefit.data.raw_dataset import RawDataset
from densefit.data.sources import load_dataset
from densefit.plots.style import axes_for

# The data, the budget in E, and whether the spatial prior is on.
BUDGETS = [
    ("cifar10", 0.25, True),
    ("cifar10", 2, True),
    ("cifar10", 2, False),
    ("cifar10", 30, True),
    ("cifar10", 30, False),
    ("mnist", 0.5, True),
    ("mnist", 15, True),
]
TITLES = {"cifar10": "CIFAR-10", "mnist": "MNIST"}
PEER_ACCURACY = 0.64  # The PyTorch recipe is trained for longer until it reaches this.


def measure(data: RawDataset, budget: float, unit: float, prior: bool = True) -> dict[str, Any]:
    runs = []
    for seed in range(3 if budget <= 10 else 1):
        model = densefit.train(
            data, time=budget * unit, seed=seed, spatial_prior=prior, progress=False
        )
        single = model.evaluate(data, views=1).accuracy
        runs.append(
            [model.seconds, model.metrics["test"]["accuracy"], single, model.metrics["epochs"]]
        )
    result = dict(zip(("seconds", "accuracy", "single", "epochs"), np.mean(runs, axis=0).tolist()))
    result["miss"] = max(abs(run[0] / (budget * unit) - 1) for run in runs)
    result |= {
        "data": data.name,
        "budget": budget,
        "prior": prior,
        "parameters": model.metrics["parameters"],
    }
    print(result, flush=True)
    return result


def run() -> dict[str, Any]:
    from benchmarks.torch_peer import base_recipe

    data, baseline = {name: load_dataset(name) for name in TITLES}, scikit_learn_epochs(4)
    budgets = [measure(data[name], budget, baseline.unit, prior) for name, budget, prior in BUDGETS]
    pytorch = []
    for epochs in (2, 8, 18, 27, 40):
        pytorch.append(base_recipe(data["cifar10"], epochs))
        if pytorch[-1][1] >= PEER_ACCURACY:
            break
    peers = {"PyTorch, base recipe": pytorch, "scikit-learn": baseline.curve}
    return {"machine": machine(), "unit": baseline.unit, "budgets": budgets, "peers": peers}


def render_budgets(results: dict[str, Any]) -> str:
    rows = [
        [
            TITLES[each["data"]] + ("" if each["prior"] else ", no spatial prior"),
            f"{each['budget']:g} E",
            f"{each['seconds']:.1f} s",
            f"{each['miss']:.0%}",
            f"**{each['accuracy']:.2%}**",
            f"{each['single']:.2%}",
            f"{each['epochs']:.0f}",
            f"{each['parameters'] / 1e6:.2f} M",
        ]
        for each in results["budgets"]
    ]
    header = [
        "Data",
        "Budget",
        "Took",
        "Worst miss of the budget",
        "Test accuracy",
        "Single view",
        "Epochs",
        "Parameters",
    ]
    return f"On {results['machine']}, with E = {results['unit']:.1f} s.\n\n{table(header, rows)}"


render = render_budgets


def draw(results: dict[str, Any]) -> None:
    figure = Figure((7, 4), layout="constrained")
    ax = axes_for(figure.subplots(), "seconds of training", "CIFAR-10 test accuracy, %")
    for name, curve in _curves(results).items():
        seconds, accuracies = np.array(curve).T
        ax.semilogx(seconds, 100 * accuracies, "o-", label=name)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(frameon=False)
    figure.savefig(DOCS / "images/time-to-accuracy.png", dpi=110)


def _curves(results: dict[str, Any]) -> dict[str, list[tuple[float, float]]]:
    ours = [
        (r["seconds"], r["accuracy"])
        for r in results["budgets"]
        if r["data"] == "cifar10" and r["prior"]
    ]
    return {"densefit": ours} | results["peers"]
