"""The accuracies of the experiments that `densefit tutorial` runs, beside the published ones."""

import tempfile
from pathlib import Path

from benchmarks.pages import table
from densefit.runs.tutorials.experiments import CIFAR10, MNIST, Tutorial
from densefit.runs.tutorials.images import load_images
from densefit.runs.tutorials.lesson import Lesson
from densefit.support.errors import DivergedError


def run() -> list[list[str]]:
    return [*_rows(MNIST), *_rows(CIFAR10)]


def render(rows: list[list[str]]) -> str:
    return table(["Experiment", "Settings", "Tutorial", "Validation", "Test"], rows)


def _rows(tutorial: Tutorial) -> list[list[str]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        lesson = Lesson(tutorial, load_images(tutorial, None), Path(folder))
        for number, experiment in enumerate(tutorial.experiments, start=1):
            row = [f"{tutorial.name} {number}", experiment.description]
            row.append(f"{experiment.published:.1%}")
            rows.append(row + _accuracies(lesson, number))
    return rows


def _accuracies(lesson: Lesson, number: int) -> list[str]:
    try:
        lesson.run(number, watcher=lambda _history, _network: None)
    except DivergedError:
        return ["diverged", ""]
    accuracies = lesson.results[number].accuracies
    return [f"{accuracies['validation']:.1%}", f"{accuracies['test']:.1%}"]
