"""The `densefit compare` command, which says which of two models is better."""

import json
from pathlib import Path
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import say
from densefit.cli.results import show_comparison
from densefit.model.settings.config import make_config


@options.command(("target", *options.FILE_SETTINGS))
def compare(
    a: Annotated[Path, typer.Argument(help="A run folder or a model file.", metavar="A")],
    b: Annotated[Path, typer.Argument(help="Another one, or a file of predictions.", metavar="B")],
    data: Annotated[
        str, typer.Argument(help="Labelled rows: new ones, or a run's own.", metavar="DATA")
    ],
    as_json: options.AsJson = False,
    **settings: object,
) -> None:
    """Score two models on the same rows, and say which is better."""
    from densefit.model.compare import is_model

    given = make_config(None, **settings)
    first, second = (
        densefit.load(path, encoder=given.encoder) if is_model(path) else path for path in (a, b)
    )
    comparison = densefit.compare(first, second, data, options=given)
    if as_json:
        print(json.dumps(comparison.summary(), indent=2))
    else:
        show_comparison(comparison, str(a), str(b))
        say(f"{comparison.verdict(str(a), str(b))}.")
