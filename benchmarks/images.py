"""Test accuracy for a time budget, beside a convolutional network and two dense ones."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import densefit
from benchmarks.pages import DOCS, LEGEND, PLOT_WIDTH, machine, table
from benchmarks.unit import scikit_learn_epochs
from densefit.data.raw_dataset import RawDataset
from densefit.data.sources import load_dataset
from densefit.plots.style import axes_for, log_ticks

Result = dict[str, Any]

# The data, the budget in E, and whether the spatial prior is on.
BUDGETS = [
    ("cifar10", 0.25, True),
    ("cifar10", 1, True),
    ("cifar10", 1, False),
    ("cifar10", 4, True),
    ("cifar10", 10, True),
    ("mnist", 0.5, True),
    ("mnist", 15, True),
]
TITLES = {"cifar10": "CIFAR-10", "mnist": "MNIST"}
PERCEPTRON_EPOCHS = (1, 3, 9)


def seeds_for(budget: float) -> range:
    if budget <= 1:
        return range(3)
    return range(2 if budget <= 4 else 1)


def measure(data: RawDataset, budget: float, unit: float, prior: bool = True) -> Result:
    seconds = budget * unit
    models = [
        densefit.train(data, time=seconds, seed=seed, spatial_prior=prior, progress=False)
        for seed in seeds_for(budget)
    ]
    result = {
        "data": data.name,
        "budget": budget,
        "prior": prior,
        "seconds": np.mean([model.seconds for model in models]),
        "miss": max(abs(model.seconds / seconds - 1) for model in models),
        "accuracy": np.mean([model.metrics["test"]["accuracy"] for model in models]),
        "single": np.mean([model.evaluate(data, views=1).accuracy for model in models]),
        "epochs": np.mean([model.metrics["epochs"] for model in models]),
        "parameters": models[-1].metrics["parameters"],
    }
    print(result, flush=True)
    return result


def measure_convolutional(data: RawDataset, unit: float) -> list[Result]:
    import torch

    from benchmarks import convolutional_peer as peer

    classes, labels = np.unique(data.train.labels, return_inverse=True)
    results = []
    for budget, design in peer.DESIGNS.items():
        # As densefit's compiling is not timed, nor is PyTorch's choice of kernels.
        peer.train(data.train.inputs, labels, design, 0.5)
        runs = []
        accuracies = []
        for seed in seeds_for(budget):
            torch.manual_seed(seed)
            runs.append(peer.train(data.train.inputs, labels, design, budget * unit))
            answers = peer.predict(runs[-1].network, data.test.inputs).argmax(axis=1)
            accuracies.append(np.mean(classes[answers] == data.test.labels))
        result = {
            "budget": budget,
            "seconds": np.mean([run.seconds for run in runs]),
            "accuracy": np.mean(accuracies),
            "epochs": np.mean([run.epochs for run in runs]),
        }
        print(result, flush=True)
        results.append(result)
    return results


def measure_small_sets(cifar10: RawDataset) -> list[Result]:
    usps = load_dataset(Path(os.environ["DENSEFIT_DATA"], "suite/images/usps.npz")).train
    first_test = 7291  # The usual split.
    return [
        _with_defaults(
            "USPS, 7,291 images",
            (usps.inputs[:first_test], usps.labels[:first_test]),
            (usps.inputs[first_test:], usps.labels[first_test:]),
        ),
        _with_defaults(
            "CIFAR-10, its first 5,000 images",
            (cifar10.train.inputs[:5000], cifar10.train.labels[:5000]),
            (cifar10.test.inputs, cifar10.test.labels),
        ),
    ]


def _with_defaults(
    title: str, training: tuple[np.ndarray, np.ndarray], test: tuple[np.ndarray, np.ndarray]
) -> Result:
    models = [densefit.train(*training, seed=seed, progress=False) for seed in range(3)]
    return {
        "title": title,
        "seconds": np.median([model.seconds for model in models]),
        "accuracy": np.mean([model.evaluate(*test).accuracy for model in models]),
    }


def run() -> Result:
    data = {name: load_dataset(name) for name in TITLES}
    baseline = scikit_learn_epochs()
    budgets = [measure(data[name], budget, baseline.unit, prior) for name, budget, prior in BUDGETS]
    small_sets = measure_small_sets(data["cifar10"])

    from benchmarks.torch_peer import base_recipe

    return {
        "machine": machine(),
        "unit": baseline.unit,
        "budgets": budgets,
        "small_sets": small_sets,
        "convolutional": measure_convolutional(data["cifar10"], baseline.unit),
        "perceptron": [base_recipe(data["cifar10"], epochs) for epochs in PERCEPTRON_EPOCHS],
        "scikit-learn": baseline.curve,
    }


def render(results: Result) -> str:
    return "\n\n".join(
        [render_budgets(results), _render_convolutional(results), _render_small_sets(results)]
    )


def render_budgets(results: Result) -> str:
    rows = [
        [
            TITLES[result["data"]] + ("" if result["prior"] else ", no spatial prior"),
            f"{result['budget']:g} E",
            f"{result['seconds']:.1f} s",
            f"{result['miss']:.0%}",
            f"**{result['accuracy']:.2%}**",
            f"{result['single']:.2%}",
            f"{result['epochs']:.0f}",
            f"{result['parameters'] / 1e6:.2f} M",
        ]
        for result in results["budgets"]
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


def _render_convolutional(results: Result) -> str:
    ours = {result["budget"]: result["accuracy"] for result in _on_cifar10(results)}
    rows = [
        [
            f"{peer['budget']:g} E",
            f"{peer['seconds']:.1f} s",
            f"{peer['accuracy']:.2%}",
            f"{peer['epochs']:.1f}",
            f"**{100 * (ours[peer['budget']] - peer['accuracy']):+.1f}**",
        ]
        for peer in results["convolutional"]
    ]
    header = [
        "The convolutional network on CIFAR-10",
        "Took",
        "Test accuracy",
        "Epochs",
        "densefit's lead, in points",
    ]
    return table(header, rows)


def _render_small_sets(results: Result) -> str:
    rows = [
        [result["title"], f"{result['seconds']:.1f} s", f"**{result['accuracy']:.2%}**"]
        for result in results["small_sets"]
    ]
    return table(["A small set, with densefit's defaults", "Took", "Test accuracy"], rows)


def draw(results: Result) -> None:
    curves = {
        "densefit": _curve(_on_cifar10(results)),
        "PyTorch, convolutional": _curve(results["convolutional"]),
        "PyTorch, fully connected": results["perceptron"],
        "scikit-learn": results["scikit-learn"],
    }
    figure = Figure((PLOT_WIDTH, 3.8), layout="constrained")
    ax = axes_for(figure.subplots(), "seconds of training", "CIFAR-10 test accuracy, %")
    for name, curve in curves.items():
        seconds, accuracies = np.array(curve).T
        ax.semilogx(seconds, 100 * accuracies, "o-", label=name)
    log_ticks(ax.xaxis)
    figure.legend(loc="outside lower center", **LEGEND)
    figure.savefig(DOCS / "images/time-to-accuracy.png", dpi=110)


def _on_cifar10(results: Result) -> list[Result]:
    return [
        result for result in results["budgets"] if result["data"] == "cifar10" and result["prior"]
    ]


def _curve(results: list[Result]) -> list[tuple[float, float]]:
    return [(result["seconds"], result["accuracy"]) for result in results]
