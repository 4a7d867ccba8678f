"""The two tutorials' experiments, with their settings and without their mistakes."""

import argparse
import json
from typing import Any, NamedTuple

import numpy as np

import densefit
from benchmarks.pages import table
from densefit.data.sources import load_dataset
from densefit.net import LayerShape


class Row(NamedTuple):
    hidden: tuple[int, ...]
    rate: float
    extras: dict[str, float]
    published: float


ROWS = [
    Row((), 3e-6, {}, 40.3),
    Row((50,), 0.001, {}, 48.3),
    Row((500,), 0.002, {}, 50.3),
    Row((50, 50), 0.015, {}, 51.6),
    Row((500, 500), 0.015, {}, 54.8),
    Row((500,) * 3, 0.06, {}, 54.9),
    Row((500,) * 4, 0.12, {}, 50.9),
    Row((500, 500), 0.015, {"dropout": 0.5}, 57.3),
    Row((500,) * 3, 0.06, {"dropout": 0.5}, 57.4),
    Row((500,) * 4, 0.1, {"dropout": 0.5}, 53.3),
    Row((500, 500), 0.015, {"dropout": 0.5, "l2": 0.02}, 56.4),
    Row((500, 500), 0.015, {"dropout": 0.5, "l2": 0.06}, 57.8),
    Row((500, 500), 0.015, {"dropout": 0.5, "l2": 0.2}, 51.3),
    Row((500,) * 3, 0.06, {"shift": 3, "rotation": 7}, 58.2),
]
_SGD = {"recipe": "plain", "optimiser": "sgd", "progress": False}
_CIFAR = _SGD | {"features": "centred", "batch_size": 200, "decay": 0.95}


def small_start(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    spread = (1 if layer.is_output else 2) / layer.fan_in
    return random.normal(0, spread, (layer.units, layer.fan_in))


def unit_normal(layer: LayerShape, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return random.normal(size=(layer.units, layer.fan_in)), random.normal(size=layer.units)


def cifar_parts() -> tuple[tuple, dict[str, Any]]:
    data = load_dataset("cifar10")
    images, labels = data.train.inputs, data.train.labels
    validation, test = (images[49_000:], labels[49_000:]), (data.test.inputs, data.test.labels)
    return (images[:49_000], labels[:49_000]), {"validation_data": validation, "test": test}


def cifar_row(number: int, row: Row, train: tuple, held_out: dict[str, Any]) -> dict[str, Any]:
    is_long = number >= 8
    result = {"number": number, **row._asdict()}
    try:
        model = densefit.train(
            *train,
            hidden=row.hidden,
            learning_rate=row.rate,
            initialiser=small_start if row.hidden else "zero",
            steps=20_000 if is_long else 10_000,
            check_every=100,
            patience=10 if is_long else 5,
            **held_out | row.extras | _CIFAR,
        )
    except densefit.DivergedError as error:
        return result | {"error": str(error)}
    return result | _figures(model)


def mnist_experiment() -> dict[str, Any]:
    data = load_dataset("mnist")
    order = np.random.default_rng(0).permutation(60_000)
    rows, labels = data.train.inputs.reshape(-1, 784)[order] / 255, data.train.labels[order]
    model = densefit.train(
        rows[:45_000],
        labels[:45_000],
        validation_data=(rows[45_000:], labels[45_000:]),
        test=(data.test.inputs.reshape(-1, 784) / 255, data.test.labels),
        hidden=(50,),
        activation="sigmoid",
        output="sigmoid",
        features="raw",
        initialiser=unit_normal,
        learning_rate=4.0,
        batch_size=100,
        epochs=30,
        shuffle=False,
        **_SGD,
    )
    return {"published": 95.1} | _figures(model)


def softmax_search(train: tuple, held_out: dict[str, Any]) -> dict[str, Any]:
    result = densefit.search(
        *train,
        space={"learning_rate": densefit.LogRange(1e-7, 1e-5), "l2": densefit.Range(0, 0.3)},
        trials=10,
        sampler="random",
        prune=False,
        hidden=(),
        initialiser="zero",
        steps=300,
        **held_out | _CIFAR,
    )
    return result.best.settings


def _figures(model: Any) -> dict[str, float]:
    accuracies = {part: model.metrics[part]["accuracy"] for part in ("train", "validation", "test")}
    return accuracies | {"steps": model.history[-1].step}


def run() -> dict[str, Any]:
    train, held_out = cifar_parts()
    results = {
        "mnist": mnist_experiment(),
        "search": softmax_search(train, held_out),
        "cifar10": [],
    }
    print(results, flush=True)
    for number, row in enumerate(ROWS, start=1):
        results["cifar10"].append(cifar_row(number, row, train, held_out))
        print(results["cifar10"][-1], flush=True)
    return results


def render(results: dict[str, Any]) -> str:
    def figures(result: dict[str, Any]) -> list[str]:
        if "error" in result:
            return [result["published"], "diverged", "", "", ""]
        ours = (f"{100 * result[part]:.1f}" for part in ("validation", "test", "train"))
        return [result["published"], *ours, f"{result['steps']:,}"]

    rows = [
        [
            row["number"],
            ",".join(map(str, row["hidden"])) or "none",
            f"{row['rate']:g}",
            ", ".join(f"{name} {value:g}" for name, value in row["extras"].items()),
            *figures(row),
        ]
        for row in results["cifar10"]
    ]
    rows.append(["MNIST", "50", "4", "sigmoids", *figures(results["mnist"])])
    header = [
        "Row",
        "Hidden layers",
        "Rate",
        "Other",
        "Published, validation %",
        "Validation %",
        "Test %",
        "Training %",
        "Steps",
    ]
    rate = results["search"]["learning_rate"]
    search = f"The softmax search finds a best rate of {rate:.2g}; the tutorial found 3e-06."
    return f"{table(header, rows)}\n\n{search}"


def run_one(name: str) -> dict[str, Any]:
    if name == "mnist":
        return mnist_experiment()
    if name == "search":
        return softmax_search(*cifar_parts())
    return cifar_row(int(name), ROWS[int(name) - 1], *cifar_parts())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run one experiment, and print its figures.")
    parser.add_argument("row", choices=[*map(str, range(1, len(ROWS) + 1)), "mnist", "search"])
    print(json.dumps(run_one(parser.parse_args().row), indent=2))
