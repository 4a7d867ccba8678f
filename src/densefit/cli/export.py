"""The `densefit export` command, which writes a saved model as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.support.errors import DensefitError
from densefit.support.files import refuse_inputs, refuse_others_file
from densefit.support.notices import log


@options.command(("positive", "decide"))
def export(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option(help="The file to write.", metavar="FILE.onnx")],
    overwrite: options.Overwrite = False,
    **choices: str,
) -> None:
    """Export a model to ONNX, with its preprocessing and class names."""
    from densefit.model.export import is_own_export
    from densefit.model.model import model_file

    if out.suffix.lower() != ".onnx":
        raise DensefitError(f"{out} does not end in .onnx, the one format that densefit exports")
    refuse_inputs([out], [model_file(model)])
    refuse_others_file(out, is_own_export, overwrite)
    densefit.load(model).decided(**choices).export(out)
    log.info("Saved to %s", out)
