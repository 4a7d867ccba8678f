from pathlib import Path
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.support.errors import DensefitError
from densefit.support.progress import log


@options.command()
def export(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option(help="The file to write.", metavar="FILE.onnx")],
) -> None:
    """Export a model to ONNX, with its preprocessing and class names."""
    if out.suffix.lower() != ".onnx":
        raise DensefitError(f"{out} does not end in .onnx, the one format that densefit exports")
    densefit.load(model).export(out)
    log.info("Saved to %s", out)
