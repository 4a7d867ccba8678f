from pathlib import Path
from typing import Annotated, Any

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import show_run


@options.command(options.ALL_SETTINGS)
def train(
    data: Annotated[str | None, typer.Argument(help=options.DATA_HELP, metavar="DATA")] = None,
    test: options.Test = None,
    validation_data: options.ValidationData = None,
    config: options.ConfigFile = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[
        Path | None, typer.Option(help="Carry on a stopped run.", metavar="DIR")
    ] = None,
    no_report: options.NoReport = False,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Train a model, and write it to a run folder with its report."""
    model = densefit.train(
        data,
        test=test,
        validation_data=validation_data,
        config=config,
        out=out or resume is None,
        overwrite=overwrite,
        resume=resume,
        report=not no_report,
        **settings,
    )
    show_run(model, as_json)
