"""The `densefit train` command, which trains a model and writes its run folder."""

from pathlib import Path
from typing import Annotated, Any

import typer

import densefit
from densefit.cli import options
from densefit.cli.results import show_run


@options.training_command
def train(
    data: Annotated[str | None, typer.Argument(help=options.DATA_HELP, metavar="DATA")] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Carry on a stopped run.", metavar="DIR")
    ] = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Train a model, and write it to a run folder with its report."""
    # An `out` of True asks for a new folder under runs/. A resumed run has its own.
    shared.setdefault("out", resume is None)
    show_run(densefit.train(data, resume=resume, cluster=cluster, **shared), as_json)
