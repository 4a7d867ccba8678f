from typing import Annotated, Any

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import show_run


@options.command(options.ALL_SETTINGS)
def curve(
    data: options.Data,
    points: Annotated[int, typer.Option(help="How many training sizes.", metavar="N")] = 8,
    smallest: Annotated[int | None, typer.Option(help="Rows in the first.", metavar="N")] = None,
    convergence: Annotated[
        bool, typer.Option("--convergence", help="Plot each size's training.")
    ] = False,
    cluster: options.Cluster = None,
    test: options.Test = None,
    validation_data: options.ValidationData = None,
    config: options.ConfigFile = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    no_report: options.NoReport = False,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Draw learning curves: would more data help, or a larger model?"""
    result = densefit.curve(
        data,
        points=points,
        smallest=smallest,
        convergence=convergence,
        cluster=cluster,
        test=test,
        validation_data=validation_data,
        config=config,
        out=out or True,
        overwrite=overwrite,
        report=not no_report,
        **settings,
    )
    sizes = [dict(zip(point._fields, point[:-1])) for point in result.points]
    show_run(result.model, as_json, result.reading, reading=result.reading, points=sizes)
