"""The `densefit curve` command, which draws a learning curve."""

from typing import Annotated, Any

import typer

import densefit
from densefit.cli import options
from densefit.cli.results import show_run


@options.training_command
def curve(
    data: options.Data,
    points: Annotated[int, typer.Option(help="How many training sizes.", metavar="N")] = 8,
    smallest: Annotated[int | None, typer.Option(help="Rows in the first.", metavar="N")] = None,
    convergence: Annotated[
        bool, typer.Option("--convergence", help="Plot each size's training.")
    ] = False,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Draw learning curves: would more data help, or a larger model?"""
    shared.setdefault("out", True)
    result = densefit.curve(
        data,
        points=points,
        smallest=smallest,
        convergence=convergence,
        cluster=cluster,
        **shared,
    )
    sizes = [point.figures() for point in result.points]
    show_run(result.model, as_json, result.reading, reading=result.reading, points=sizes)
