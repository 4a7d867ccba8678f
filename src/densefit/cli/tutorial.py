"""The `densefit tutorial` command, which repeats the experiments of two classic tutorials."""

from typing import Annotated

import typer

from densefit.cli import options
from densefit.support.notices import log

_ROW = "{:>2}  {:<44}{:>10}{:>10}{:>7}"


@options.command()
def tutorial(
    name: Annotated[str, typer.Argument(help="mnist or cifar10.", metavar="NAME")],
    only: Annotated[
        list[int] | None,
        typer.Option(help="Run only this experiment. Repeat for more.", metavar="N"),
    ] = None,
    data: Annotated[
        str | None, typer.Option(help="Where the images are, to save a download.", metavar="DIR")
    ] = None,
) -> None:
    """Repeat a classic tutorial's experiments, and print each result beside the tutorial's own."""
    from densefit.runs.tutorials import run_tutorial

    log.setLevel("WARNING")  # Each run's description would bury the table.
    for place, (number, experiment, model) in enumerate(run_tutorial(name, only or (), data)):
        if not place:
            print("Accuracy on the tutorial's validation images, and on the test images:")
            print(_ROW.format("", "Hidden layers and settings", "Tutorial", "densefit", "Test"))
        ours = "diverged"
        test = ""
        if model:
            scores = {
                part: f"{evaluation.accuracy:.1%}" for part, evaluation in model.evaluations.items()
            }
            ours = scores["validation"]
            test = scores.get("test", "")
        theirs = f"{experiment.published:.1%}"
        print(_ROW.format(number, experiment.description, theirs, ours, test), flush=True)
