from pathlib import Path
from typing import Annotated, Any

import typer

from densefit.cli import options
from densefit.settings.config import make_config


@options.command(("id_column", *options.FILE_SETTINGS))
def predict(
    model: options.ModelPath,
    inputs: Annotated[
        list[str], typer.Argument(help="Pictures, folders, tables or arrays.", metavar="INPUT...")
    ],
    out: Annotated[Path | None, typer.Option(help="A .csv or .jsonl file.", metavar="FILE")] = None,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Write JSON Lines, not CSV.")] = False,
    views: options.Views = None,
    save_seen: Annotated[
        Path | None, typer.Option(help="Save each image as the model saw it.", metavar="DIR")
    ] = None,
    **settings: Any,
) -> None:
    """Write a label and class probabilities for each input."""
    from densefit.model.predictions import write_predictions

    write_predictions(model, inputs, out, make_config(**settings), jsonl, views, save_seen)
