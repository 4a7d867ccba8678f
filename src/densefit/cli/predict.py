"""The `densefit predict` command, which writes a saved model's predictions."""

from pathlib import Path
from typing import Annotated

import typer

from densefit.cli import options
from densefit.model.settings.config import make_config
from densefit.support.errors import DensefitError


@options.command(("positive", "decide", "id_column", *options.FILE_SETTINGS))
def predict(
    model: options.ModelPath,
    inputs: Annotated[
        list[str],
        typer.Argument(help="Tables, databases, pictures, folders or arrays.", metavar="INPUT..."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .jsonl or .parquet file.", metavar="FILE")
    ] = None,
    overwrite: options.Overwrite = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Write JSON Lines, not CSV.")] = False,
    coverage: Annotated[
        float,
        typer.Option(
            help="The share of true values that prediction intervals should hold.", metavar="P"
        ),
    ] = 0.9,
    quantiles: Annotated[
        str, typer.Option(help="Add these quantiles of a number, such as 0.1,0.9.", metavar="P,Q")
    ] = "",
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's effect on each answer.")
    ] = False,
    background: Annotated[
        str | None,
        typer.Option(help="Measure the effects against these rows.", metavar="DATA"),
    ] = None,
    embed: Annotated[
        bool, typer.Option("--embed", help="Add each row's learnt representation.")
    ] = False,
    views: options.Views = None,
    save_seen: Annotated[
        Path | None, typer.Option(help="Save each image as the model saw it.", metavar="DIR")
    ] = None,
    **settings: object,
) -> None:
    """Predict labels with probabilities, or numbers with intervals."""
    from densefit.model.predict_files import PredictOptions, write_predictions
    from densefit.tasks.task import AnswerOptions

    given = make_config(None, **settings)
    if background is not None and not explain:
        raise DensefitError("--background is the reference group of --explain; give both")
    try:
        levels = tuple(map(float, filter(None, quantiles.split(","))))
    except ValueError:
        raise DensefitError(
            f"quantiles cannot be {quantiles!r}: write them as in 0.1,0.9"
        ) from None
    asked = AnswerOptions(coverage, levels, embed)
    chosen = PredictOptions(
        given, given.positive, given.decide, asked, views, save_seen, explain, background
    )
    write_predictions(model, inputs, chosen, out, jsonl, overwrite)
