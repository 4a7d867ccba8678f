"""The `densefit export` command, which writes a saved model as ONNX or as C."""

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
    out: Annotated[Path, typer.Option(help="The file to write: .onnx or .c.", metavar="FILE")],
    overwrite: options.Overwrite = False,
    **choices: str,
) -> None:
    """Export a model to ONNX or to C, with its preprocessing."""
    from densefit.model.export import is_own_export
    from densefit.model.model import find_model_file

    if out.suffix.lower() not in (".onnx", ".c"):
        raise DensefitError(f"{out} must end in .onnx or .c, the formats that densefit exports")
    refuse_inputs([out], [find_model_file(model)])
    refuse_others_file(out, is_own_export, overwrite)
    densefit.load(model).decided(**choices).export(out)
    log.info("Saved to %s", out)
