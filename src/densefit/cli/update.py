"""The `densefit update` command, which trains a saved model further, on new rows."""

import json
from pathlib import Path
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import say
from densefit.cli.results import show_comparison
from densefit.support.notices import log


@options.command(("target", "decide", "seed", "threads", "backend", *options.FILE_SETTINGS))
def update(
    model: options.ModelPath,
    data: Annotated[
        str, typer.Argument(help="Labelled rows that it was not trained on.", metavar="DATA")
    ],
    out: Annotated[Path | None, typer.Option(help="The new model's folder.", metavar="DIR")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **settings: str,
) -> None:
    """Adapt a model to new rows, and save the result as a new model."""
    updated = densefit.update(model, data, out=out or True, overwrite=overwrite, **settings)  # type: ignore[arg-type]
    if as_json:
        print(json.dumps(updated.metrics | {"out": str(updated.folder)}, indent=2))
    else:
        show_comparison(updated.comparison, "the old model", "the new model")
        say(f"{updated.metrics['verdict']}.")
    log.info("Saved to %s", updated.folder)
