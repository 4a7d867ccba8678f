"""The `densefit tutorial` command, which repeats the experiments of two classic tutorials."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from densefit.cli import options
from densefit.cli.console import is_verbose, say, show_table
from densefit.support.errors import DivergedError
from densefit.support.notices import log

if TYPE_CHECKING:
    from densefit.model.history import HistoryEntry
    from densefit.net import Network
    from densefit.runs.tutorials.lesson import Lesson

_CHOICES = {
    "mnist": "One hidden layer learns to read digits, in about a minute.",
    "mnist --data digits": "The same on small built-in digits, with no download.",
    "cifar10 --only 1 --only 2": "What a hidden layer gains on photographs.",
    "cifar10": "Width, depth, dropout, L2 and augmentation, in about 20 minutes.",
}
_PROGRESS = "{:>7}{:>15}{:>17}{:>21}{:>15}"


@options.command()
def tutorial(
    name: Annotated[
        str | None, typer.Argument(help="mnist or cifar10.", metavar="[NAME]", show_default=False)
    ] = None,
    only: Annotated[
        list[int] | None,
        typer.Option(help="Run only this experiment. Repeat for more.", metavar="N"),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(help="A folder with the images, or digits for a small set.", metavar="DIR"),
    ] = None,
) -> None:
    """Watch a classic tutorial's experiments run, and get their plots."""
    if name is None:
        _show_choices()
        return
    from densefit.runs.folder import Destination
    from densefit.runs.tutorials.experiments import find_tutorial
    from densefit.runs.tutorials.images import load_images
    from densefit.runs.tutorials.lesson import Lesson

    chosen = find_tutorial(name)
    numbers = chosen.in_order(only or ())
    images = load_images(chosen, data)
    destination = Destination(out=True, overwrite=False, inputs=())
    with destination.open(f"{chosen.name}-tutorial") as folder, _without_notes_on_each_run():
        assert folder
        lesson = Lesson(chosen, images, folder)
        say(f"These experiments and their settings come from {chosen.source}.")
        say(
            f"{len(images.training.labels):,} images train each network, and "
            f"{len(images.validation.labels):,} others validate it."
        )
        for number in numbers:
            say()
            if number == chosen.curve_number:
                _show_learning_curve(lesson)
            else:
                _show_experiment(lesson, number)
        if len(lesson.results) > 1:
            _show_results(lesson)


def _show_choices() -> None:
    say("Each experiment asks a question, and trains a network to answer it. Try:")
    say()
    for arguments, purpose in _CHOICES.items():
        say(f"  densefit tutorial {arguments}")
        say(f"      {purpose}")
    say()
    say("To read the code that learns, start with: python -m pydoc densefit.net")


def _show_experiment(lesson: "Lesson", number: int) -> None:
    experiment = lesson.tutorial.experiments[number - 1]
    checks_per_line = lesson.tutorial.checks_per_line

    def is_shown(history: list["HistoryEntry"]) -> bool:
        return len(history) == 1 or len(history) % checks_per_line == 0

    def watch(history: list["HistoryEntry"], network: "Network") -> None:
        if len(history) == 1:
            say(str(network))
            titles = "training cost", "validation cost", "validation accuracy", "gradient norm"
            say(_PROGRESS.format("epoch", *titles))
        if is_shown(history):
            _show_progress(history[-1])

    say(f"Experiment {number}: {experiment.description}")
    say(f"Question: {experiment.question}")
    try:
        history = lesson.run(number, watch)
    except DivergedError:
        say("Training diverged: steps at this rate overshot, and the cost grew instead of falling.")
        return
    if not is_shown(history):
        _show_progress(history[-1])

    result = lesson.results[number]
    if result.best:
        say(f"The weights of epoch {result.best.epoch:.1f} are kept, as they validated best.")
    parts = ", ".join(f"{part} {accuracy:.1%}" for part, accuracy in result.accuracies.items())
    say(f"Accuracy: {parts}")
    say(f"The tutorial's validation accuracy on {lesson.tutorial.name}: {experiment.published:.1%}")
    say(f"Answer: {lesson.answer(number)}")
    say(f"Plots of costs, gradients and weights: {lesson.plots_path(number)}")


def _show_progress(entry: "HistoryEntry") -> None:
    row = _PROGRESS.format(
        f"{entry.epoch:.1f}",
        f"{entry.training_loss:.3f}",
        f"{entry.validation_loss:.3f}",
        f"{entry.validation_score:.1%}",
        f"{entry.gradient_norm:.3g}",
    )
    say(row)


def _show_learning_curve(lesson: "Lesson") -> None:
    say(f"Experiment {lesson.tutorial.curve_number}: experiment 1 on more and more images")
    say("Question: Would still more images help?")
    curve = lesson.learning_curve()
    rows = [
        (f"{point.rows:,}", f"{point.training_score:.1%}", f"{point.validation_score:.1%}")
        for point in curve.points
    ]
    show_table(["images", "training accuracy", "validation accuracy"], rows, has_figures=True)
    say(f"Answer: {curve.reading}")
    say(f"Plots of the learning curve: {lesson.curve_folder / 'curve.png'}")


def _show_results(lesson: "Lesson") -> None:
    rows = []
    parts = next(iter(lesson.results.values())).accuracies
    for number, result in lesson.results.items():
        experiment = lesson.tutorial.experiments[number - 1]
        accuracies = [f"{accuracy:.1%}" for accuracy in result.accuracies.values()]
        rows.append(
            [f"{number:>2} {experiment.description}", *accuracies, f"{experiment.published:.1%}"]
        )
    say()
    say("Accuracies. Each comes from one run, and another run would differ a little.")
    show_table(["experiment", *parts, "tutorial"], rows, has_figures=True)


@contextmanager
def _without_notes_on_each_run() -> Iterator[None]:
    """Each run describes its data and settings again, which would bury the results."""

    def is_news(record: logging.LogRecord) -> bool:
        return is_verbose() or record.module != "progress"

    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)
