"""What the defaults cost and give, and how cost grows with the data."""

import json
import os
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import densefit
from benchmarks.pages import machine, render_findings
from benchmarks.photos import photograph
from benchmarks.processes import run_densefit
from benchmarks.steps import timed
from densefit.data.sources import load_dataset
from densefit.model.settings.config import make_config
from densefit.runs.train import fit
from densefit.training.splits.prepare import prepare


def default_command(name: str, folder: Path) -> list[str]:
    output, seconds, peak = run_densefit("train", name, "--json", "--out", folder / name)
    metrics = json.loads(output)
    return [
        f"`densefit train {name}`",
        f"{metrics['test']['accuracy']:.2%} on the test set; {seconds:.0f} s in all, "
        f"of which {metrics['seconds']:.0f} s training; peak memory {peak:.0f} MB",
    ]


def long_predictions(folder: Path) -> list[list[str]]:
    adult = Path(os.environ["DENSEFIT_DATA"], "tables/adult-train.csv")
    lines = [line for line in adult.read_text().splitlines(True) if line.strip()]
    run_densefit("train", adult, "--out", folder / "adult", "--no-report")
    rows = []
    for count in (100_000, 500_000):
        (folder / "rows.csv").write_text("".join((lines * 16)[:count]))
        line = "predict", folder / "adult", folder / "rows.csv", "--out", folder / "out.csv"
        seconds, peak = min(run_densefit(*line)[1:] for _ in range(2))
        title = f"`densefit predict` on {count:,} rows of Adult"
        rows.append([title, f"{seconds:.1f} s; peak memory {peak:.0f} MB"])
    return rows


def report_cost(folder: Path) -> list[str]:
    """A process of its own for each, since importing Matplotlib is part of the cost."""
    line = "train", "cifar10", "--steps", "20", "--overwrite", "--out", folder
    without, with_report = (
        min(run_densefit(*line, *extra).seconds for _ in range(3))
        for extra in (["--no-report"], [])
    )
    size = (folder / "report.html").stat().st_size
    return [
        "The report of a CIFAR-10 run",
        f"adds {with_report - without:.1f} s and {size / 1e6:.2f} MB",
    ]


def photos(folder: Path) -> list[str]:
    test, random = load_dataset("mnist").test, np.random.default_rng(0)
    model = densefit.load(folder / "mnist")
    seen = np.concatenate([model.encode(photograph(digit, random)) for digit in test.inputs[:2000]])
    accuracy = model.evaluate(seen, test.labels[:2000]).accuracy
    return ["2,000 MNIST test digits as photos", f"{accuracy:.1%} with the default MNIST model"]


def allocated(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth(title: str, costs: list[tuple[float, float]]) -> list[str]:
    (seconds, memory), (more_seconds, more_memory) = costs
    return [
        title,
        f"{seconds:.2f} s, then {more_seconds:.1f} s ({more_seconds / seconds:.1f} times as long); "
        f"allocates {memory:.0f} MB, then {more_memory:.0f} MB",
    ]


def mapped_epoch(folder: Path, copies: int) -> tuple[float, float]:
    examples = load_dataset("cifar10").train
    mapped = np.lib.format.open_memmap(
        folder / "x.npy", "w+", np.uint8, (copies, *examples.inputs.shape)
    )
    mapped[:] = examples.inputs
    mapped.flush()
    data = load_dataset(mapped.reshape(-1, 32, 32, 3), np.tile(examples.labels, copies))
    config = make_config(epochs=1, hidden=(1024, 256), batch_size=192, shift=2, mirror=True)

    def work() -> None:
        fit(prepare(data, config), config)

    return min(timed(work)() for _ in range(2)), allocated(work)


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [default_command("cifar10", folder), default_command("mnist", folder)]
        # Before this process grows, since a child's peak memory starts from its parent's.
        predictions = long_predictions(folder)
        rows += [photos(folder), report_cost(folder / "report")]
        rows.append(
            growth(
                "One epoch over CIFAR-10, memory-mapped, then ten times the rows",
                [mapped_epoch(folder, n) for n in (1, 10)],
            )
        )
    return {"machine": machine(), "rows": rows + predictions}


render = render_findings
